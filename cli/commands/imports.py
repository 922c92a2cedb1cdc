"""`evals import`: bringing another tool's suite over."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group
from evalsweep.cli.output import start_views

group("import", "Bring another tool's suite over.", SET_UP)


@command(
    "import promptfoo",
    "evals import promptfoo --file promptfooconfig.yaml --name support",
    output="use_case cases prompts models changes left_out files next",
    errors="unsupported file_not_found invalid_yaml invalid_config unknown_format already_exists limit_exceeded",
    writes=True,
    view=start_views.imported,
)
def promptfoo(
    app: App,
    file: Annotated[str, flags.text("The suite's config, in YAML or JSON.", "FILE", "--file")] = "promptfooconfig.yaml",
    name: Annotated[str | None, flags.text("The use case's name; by default its folder's.", "NAME", "--name")] = None,
    partial: Annotated[bool, flags.switch("--partial", "Leave out what can't be brought over, and list it.")] = False,
    force: flags.Force = False,
) -> Any:
    """Write a promptfoo suite as a use case with its models. It runs none of its code, and copies no key.

    `changes` lists all that will behave differently. If something can't be brought over, nothing is written."""
    from evalsweep.orchestrator.importers.promptfoo.importing import import_suite

    imported = import_suite(app.workspace, file, name, partial, force)
    imported.next = app.with_workspace(imported.next)
    return imported
