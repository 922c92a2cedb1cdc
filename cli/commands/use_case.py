"""`evals use-case`: creating, showing and deleting the tasks under test."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group

group("use-case", "Tasks under test.", SET_UP)
Name = Annotated[str, flags.text("The use case's name.", "NAME", "--name")]


@command(
    "use-case create",
    "evals use-case create --name summaries --description 'Summarise a ticket'",
    output="name created",
    errors="invalid_name already_exists",
    writes=True,
)
def create(
    app: App,
    name: Name,
    description: Annotated[str | None, flags.text("What it tests.", "TEXT")] = None,
    model: Annotated[list[str] | None, flags.text("The models that a run takes by default.", "MODEL")] = None,
    prompt: Annotated[str | None, flags.text("The prompt that a run takes by default.", "VERSION")] = None,
    column: Annotated[list[str] | None, flags.text("A column's other name: expected=answer.", "OURS=YOURS")] = None,
    force: flags.Force = False,
) -> Any:
    """Create a use case, with no case or prompt yet."""
    from evalsweep.orchestrator.workspace.edits import config_edits

    columns = flags.pairs("--column", column)
    settings = flags.given(description=description, models=flags.split(model), prompt=prompt, columns=columns)
    return {"name": name, "created": config_edits.create_use_case(app.workspace, name, settings, force)}


@command(
    "use-case list",
    "evals use-case list",
    output="id name description cases prompts error",
    columns="name description cases prompts error",
)
def list_(app: App) -> Any:
    """List the use cases."""
    from evalsweep.orchestrator.workspace import listings

    return [{"id": row["name"], **row} for row in listings.use_cases(app.workspace)]


@command(
    "use-case show",
    "evals use-case show --name triage",
    output="name description cases prompts goldens models prompt sources columns examples shuffle "
    "scorers case_scorers transforms metrics tools max_steps user schema gate splits grid",
    errors="use_case_not_found",
)
def show(app: App, name: Name) -> Any:
    """Show a use case's settings, and what it holds."""
    from evalsweep.orchestrator.workspace import listings

    return listings.use_case(app.use_case(name))


@command(
    "use-case delete",
    "evals use-case delete --name triage --yes",
    output="name deleted",
    errors="use_case_not_found confirmation_required",
    writes=True,
)
def delete(app: App, name: Name, yes: flags.Yes = False) -> Any:
    """Delete a use case and its files. Its stored runs stay."""
    from evalsweep.orchestrator.workspace.edits import config_edits

    app.workspace.use_case(name)
    app.confirm(f"use case '{name}' and all its files", yes)
    config_edits.delete_use_case(app.workspace, name)
    return {"name": name, "deleted": True}
