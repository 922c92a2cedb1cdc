"""`evals prompt`: the versions of a use case's prompt."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group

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
    "prompt list",
    "evals prompt list --use-case triage",
    output="version default file",
    errors="use_case_not_found",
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
