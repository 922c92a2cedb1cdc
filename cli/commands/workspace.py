"""`evals init` and `evals validate`: starting a workspace, and checking its files."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import START, command


@command(
    "init",
    "evals init",
    output="workspace created",
    writes=True,
    section=START,
)
def init(app: App) -> Any:
    """Make this folder a workspace."""
    from evalsweep.orchestrator.workspace.edits import config_edits
    from evalsweep.orchestrator.workspace.root import Workspace

    workspace = Workspace.find(app.workspace_path, app.dry_run, upward=False)
    return {"workspace": str(workspace.root), "created": config_edits.init(workspace)}


@command(
    "validate",
    "evals validate",
    output="valid models use_cases warnings",
    errors="unknown_key invalid_config invalid_yaml invalid_case duplicate_id undefined_variable unknown_scorer "
    "invalid_table invalid_json invalid_template not_utf8 unknown_format column_not_found "
    "too_few_examples outside_workspace limit_exceeded",
    section=START,
)
def validate(
    app: App, use_case: Annotated[list[str] | None, flags.text("Only these use cases.", "NAME")] = None
) -> Any:
    """Check every file as a run would, with no call and no key."""
    from evalsweep.orchestrator.workspace import checks

    return checks.validate(app.workspace, flags.split(use_case) or app.workspace.use_cases())
