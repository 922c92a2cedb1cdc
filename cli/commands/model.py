"""`evals model`: adding, listing and removing the models in evals.yaml."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group

group("model", "The models in evals.yaml.", SET_UP)
Name = Annotated[str, flags.text("The name that --model and all output use.", "NAME", "--name")]
LIMITS = "Limits and price"


@command(
    "model add",
    "evals model add --name local --provider openai-compatible --model smol --base-url http://127.0.0.1:8000/v1",
    "evals model add --name haiku --provider anthropic --model claude-haiku-4-5 --param max_tokens=200",
    output="name created",
    errors="unknown_provider unknown_key invalid_config already_exists",
    writes=True,
)
def add(
    app: App,
    name: Name,
    provider: Annotated[str, flags.text("Such as openai, anthropic or openai-compatible.", "PROVIDER")],
    model: Annotated[str | None, flags.text("The service's id for it, if that is not the name.", "ID")] = None,
    base_url: Annotated[str | None, flags.text("The service's address.", "URL")] = None,
    api_key_env: Annotated[str | None, flags.text("The variable that holds the key.", "VARIABLE")] = None,
    param: Annotated[list[str] | None, flags.text("A parameter to send: temperature=0.", "KEY=VALUE")] = None,
    setting: Annotated[list[str] | None, flags.text("Any other setting: stream=true.", "KEY=VALUE", "--set")] = None,
    rpm: Annotated[float | None, flags.positive("The most requests a minute.", "N", LIMITS)] = None,
    tpm: Annotated[float | None, flags.positive("The most tokens a minute.", "N", LIMITS)] = None,
    concurrency: Annotated[int | None, flags.count("The most calls at once.", LIMITS)] = None,
    price: Annotated[
        list[str] | None, flags.text("USD per million tokens: input=1 output=4.", "KIND=USD", panel=LIMITS)
    ] = None,
    force: flags.Force = False,
) -> Any:
    """Add a model to evals.yaml. Keys come from the environment, never from a flag."""
    from evalsweep.orchestrator.workspace.edits import config_edits

    settings = flags.pairs("--set", setting, typed=True) | flags.given(
        provider=provider,
        model=model,
        base_url=base_url,
        api_key_env=api_key_env,
        params=flags.pairs("--param", param, typed=True),
        rpm=rpm,
        tpm=tpm,
        concurrency=concurrency,
        price=flags.pairs("--price", flags.split(price), typed=True),
    )
    return {"name": name, "created": config_edits.add_model(app.workspace, name, settings, force)}


@command(
    "model list",
    "evals model list",
    output="name provider model base_url api_key_env params rpm tpm concurrency price",
    columns="name provider model base_url",
)
def list_(app: App) -> Any:
    """List the models in evals.yaml."""
    from evalsweep.orchestrator.workspace import listings

    return listings.models(app.workspace)


@command(
    "model delete",
    "evals model delete --name sim-small --yes",
    output="name deleted",
    errors="model_not_found confirmation_required",
    writes=True,
)
def delete(app: App, name: Name, yes: flags.Yes = False) -> Any:
    """Take a model out of evals.yaml."""
    from evalsweep.orchestrator.workspace.edits import config_edits

    config_edits.model_position(app.workspace, name)
    app.confirm(f"model '{name}'", yes)
    config_edits.delete_model(app.workspace, name)
    return {"name": name, "deleted": True}
