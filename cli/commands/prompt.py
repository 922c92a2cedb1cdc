"""`evals prompt`: the versions of a use case's prompt."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group
from evalsweep.cli.output import compare_views

group("prompt", "The versions of a use case's prompt.", SET_UP)
Version = Annotated[str, flags.text("The version's name, such as v2.", "VERSION", "--version")]


@command(
    "prompt create",
    "evals prompt create --use-case triage --version v3 --text 'Which team should take this? {{ input }}'",
    output="version created",
    errors="invalid_template invalid_name already_exists",
    writes=True,
)
def create(
    app: App,
    version: Version,
    use_case: flags.UseCaseName = None,
    file: Annotated[str | None, flags.text("A template, a .yaml list of messages, or -.", "FILE")] = None,
    content: Annotated[str | None, flags.text("The template itself.", "TEXT", "--text")] = None,
    chat: Annotated[bool, flags.switch("--chat", "Read it as a YAML list of {role, content}.")] = False,
    force: flags.Force = False,
) -> Any:
    """Add a prompt version: a Jinja2 template of the cases' variables."""
    from evalsweep.orchestrator.workspace import prompts
    from evalsweep.orchestrator.workspace.formats.parsing import reading

    owner, template = app.use_case(use_case), flags.file_or_text(file, content)
    is_chat = chat or (file or "").lower().endswith(prompts.CHAT_SUFFIXES)
    with reading(file or "--text"):
        prompts.parse(version, template, is_chat)
    return {"version": version, "created": prompts.create(owner, version, template, is_chat, force)}


@command(
    "prompt optimize",
    "evals prompt optimize --use-case triage --model sim-small --reflect-with sim-large --version v3 --max-calls 50",
    output="use_case model prompt version verdict delta ci p_value cases score dev_score cost_per_call_usd"
    " tokens_per_call written content proposals refused calls cost_usd sweep prompts_tried note"
    " message dev_cases test_cases warnings",
    errors="model_not_found prompt_not_found missing_extra already_exists split_not_found no_cases unknown_price"
    " trial_errors max_cost_reached interrupted",
    writes=True,
    spends=True,
    view=compare_views.optimization,
)
def optimize(
    app: App,
    model: Annotated[str, flags.text("The model that the prompt is for.", "MODEL", "--model")],
    reflect_with: Annotated[str, flags.text("The model that proposes prompts.", "MODEL")],
    version: Annotated[str, flags.text("The new version's name.", "VERSION", "--version")],
    use_case: flags.UseCaseName = None,
    prompt: Annotated[str | None, flags.text("The version to begin with; by default the highest.", "VERSION")] = None,
    max_calls: Annotated[int | None, flags.count("The most calls, the test's included.")] = None,
    max_cost: Annotated[float | None, flags.positive("Never spend more than this.", "USD")] = None,
    message: Annotated[int | None, flags.count("Which message to rewrite; by default the system's.")] = None,
    max_chars: Annotated[int | None, flags.count("Its longest; by default 4,000, or twice its length.")] = None,
    seed: Annotated[int, flags.count("Another seed makes another search.", least=0)] = 0,
    force: Annotated[
        bool, flags.switch("--force", "Write the candidate, though it is not shown to be better.")
    ] = False,
) -> Any:
    """Search for a better prompt on the dev split, and write it if it wins on the test split.

    The same command again takes up a search where it stopped."""
    from contextlib import ExitStack

    from evalsweep.cli.output.streams import SweepPrinter, catch_signals
    from evalsweep.orchestrator.optimize.optimizer import Optimizer
    from evalsweep.orchestrator.optimize.options import OptimizeOptions

    options = OptimizeOptions(
        use_case=app.use_case(use_case).name,
        model=model,
        reflect_with=reflect_with,
        version=version,
        prompt=prompt,
        max_calls=max_calls,
        max_cost=max_cost,
        message=message,
        max_chars=max_chars,
        seed=seed,
        force=force,
    )
    with ExitStack() as stack:
        stream = SweepPrinter(app, True, stack)
        return app.wait(Optimizer(app.workspace, options).start(stream.emit, lambda: catch_signals(stack)))


@command(
    "prompt list",
    "evals prompt list --use-case triage",
    output="version default file",
)
def list_(app: App, use_case: flags.UseCaseName = None) -> Any:
    """List a use case's prompt versions, lowest first."""
    from evalsweep.orchestrator.workspace import listings

    return listings.all_prompts(app.use_case(use_case))


@command(
    "prompt show",
    "evals prompt show --use-case triage --version v2",
    output="version file content",
    errors="prompt_not_found",
)
def show(app: App, version: Version, use_case: flags.UseCaseName = None) -> Any:
    """Show a prompt version's template."""
    from evalsweep.orchestrator.workspace import listings

    return listings.prompt(app.use_case(use_case), version)


@command(
    "prompt delete",
    "evals prompt delete --use-case triage --version v1 --yes",
    output="version deleted",
    errors="prompt_not_found confirmation_required",
    writes=True,
)
def delete(app: App, version: Version, use_case: flags.UseCaseName = None, yes: flags.Yes = False) -> Any:
    """Delete a prompt version."""
    from evalsweep.orchestrator.workspace import prompts

    owner = app.use_case(use_case)
    prompts.path_of(owner, version)
    app.confirm(f"prompt '{version}'", yes)
    prompts.delete(owner, version)
    return {"version": version, "deleted": True}
