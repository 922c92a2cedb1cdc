"""`evals init` and `evals validate`: starting a workspace, and checking its files."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import START, command
from evalsweep.cli.output import views

EXAMPLES = "classifier rag agent conversation judge"


@command(
    "init",
    "evals init",
    "evals init --example rag",
    "evals init --example conversation --model claude-haiku-4-5",
    output="workspace created use_case simulated next then real",
    errors="already_exists model_not_found",
    writes=True,
    section=START,
    view=views.init,
)
def init(
    app: App,
    example: Annotated[str | None, flags.choice("With a use case that runs offline.", EXAMPLES)] = None,
    model: Annotated[str | None, flags.text("A real model for the example, its judge and its user.", "MODEL")] = None,
    force: flags.Force = False,
) -> Any:
    """Make this folder a workspace, empty or with an example."""
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.workspace.edits import config_edits
    from evalsweep.orchestrator.workspace.root import Workspace

    workspace = Workspace.find(app.workspace_path, app.dry_run, upward=False)
    if example:
        from evalsweep.cli import examples

        return {"workspace": str(workspace.root)} | examples.write(app, workspace, example, model, force)
    if model is not None or force:
        raise usage("--model and --force are for an example.", "Add `--example classifier`, or leave them out.")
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
