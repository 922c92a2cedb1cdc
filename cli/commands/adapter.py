"""`evals adapter`: your own HTTP service as a model."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group

group("adapter", "Your own HTTP service as a model.", SET_UP)
Name = Annotated[str, flags.text("The adapter, as in adapters/NAME.yaml.", "NAME", "--name")]
CASE = "What to send"


@command(
    "adapter create",
    "evals adapter create --name app",
    "evals adapter create --name rag --url http://127.0.0.1:8000/ask",
    output="name path created next",
    errors="invalid_name invalid_url key_not_allowed already_exists",
    writes=True,
)
def create(
    app: App,
    name: Name,
    url: Annotated[str | None, flags.text("The address to call; with none, the adapter echoes.", "URL")] = None,
    force: flags.Force = False,
) -> Any:
    """Write a working adapter to edit."""
    from evalsweep.orchestrator.workspace import adapters

    path, created = adapters.create(app.workspace, name, url, force)
    return {"name": name, "path": path, "created": created, "next": app.again("adapter", "test", "--name", name)}


@command(
    "adapter list",
    "evals adapter list",
    output="name path description args steps error",
    columns="name steps args description error",
)
def list_(app: App) -> Any:
    """List the adapters. A broken one is listed with its error."""
    from evalsweep.orchestrator.workspace import adapters

    return adapters.listing(app.workspace)


@command(
    "adapter test",
    "evals adapter test --name helpdesk --input 'Where is my parcel?'",
    output="name model output reasoning tool_calls context messages state metadata usage cost_usd latency_ms steps",
    errors="adapter_not_found invalid_adapter missing_argument missing_key undefined_variable selector_failed"
    " poll_timeout host_not_allowed unsafe_value not_found auth_failed unreachable timeout",
    spends=True,
)
def test(
    app: App,
    name: Name,
    model: Annotated[str | None, flags.text("The model whose args to use, if several use it.", "MODEL")] = None,
    arg: Annotated[list[str] | None, flags.text("A value for one of its args.", "NAME=VALUE")] = None,
    timeout: Annotated[float, flags.positive("Seconds for all the steps.", "SECONDS")] = 60.0,
    text: Annotated[str | None, flags.text("The prompt; by default Hello.", "TEXT", "--input", panel=CASE)] = None,
    var: Annotated[list[str] | None, flags.text("A variable of the case.", "NAME=VALUE", panel=CASE)] = None,
    use_case: Annotated[str | None, flags.text("Send this use case's first case.", "NAME", panel=CASE)] = None,
    test_case: Annotated[str | None, flags.text("Send this case.", "ID", panel=CASE)] = None,
) -> Any:
    """Run an adapter once. A failure names the line to change."""
    from evalsweep.orchestrator.conversion import native
    from evalsweep.orchestrator.diagnostics import adapter_check
    from evalsweep.orchestrator.errors import usage

    variables, args = flags.pairs("--var", var), native(flags.pairs("--arg", arg, typed=True))
    if use_case is None and test_case is None:
        request = adapter_check.typed_request("Hello" if text is None else text, variables)
    elif text is None:
        request = adapter_check.stored_request(app.use_case(use_case), test_case, variables)
    else:
        raise usage("--input does not go with a stored case.", "Leave out --input, or --use-case and --test-case.")
    return app.wait(adapter_check.try_once(app.workspace, name, model, args, request, timeout))


@command(
    "adapter delete",
    "evals adapter delete --name helpdesk --yes",
    output="name deleted",
    errors="adapter_not_found confirmation_required",
    writes=True,
)
def delete(app: App, name: Name, yes: flags.Yes = False) -> Any:
    """Delete an adapter's file."""
    from evalsweep.orchestrator.workspace import adapters

    adapters.path_of(app.workspace, name)
    app.confirm(f"adapter '{name}'", yes)
    adapters.delete(app.workspace, name)
    return {"name": name, "deleted": True}
