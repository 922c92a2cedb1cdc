"""`evals demo`, `init`, `validate` and `doctor`: starting a workspace, and checking it."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import START, command
from evalsweep.cli.output import start_views, views

EXAMPLES = "classifier rag agent conversation judge"


@command(
    "demo",
    "evals demo",
    output=f"workspace created simulated {views.SWEEP_FIELDS} {views.RUN_FIELDS} comparison next",
    errors="already_exists",
    writes=True,
    section=START,
    rows="runs",
    view=start_views.demo,
)
def demo(
    app: App,
    folder: Annotated[str | None, flags.text("A new folder for it; by default evals-demo.", "DIR", "--dir")] = None,
) -> Any:
    """Write a small example into a new folder, and sweep it offline on simulated models."""
    from evalsweep.cli import demo

    return demo.run(app, folder or app.workspace_path)


@command(
    "init",
    "evals init",
    "evals init --example rag",
    "evals init --example conversation --model claude-haiku-4-5",
    output="workspace created use_case simulated next then real",
    errors="already_exists model_not_found",
    writes=True,
    section=START,
    view=start_views.init,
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


@command(
    "doctor",
    "evals doctor",
    "evals doctor --ping --model sim-small",
    output="healthy workspace has_settings use_cases adapters sweeps python extras keys models problems warnings",
    errors="missing_key key_command_failed auth_failed unreachable timeout model_not_found",
    spends=True,
    section=START,
    rows="models",
    view=start_views.doctor,
)
def doctor(
    app: App,
    ping: Annotated[bool, flags.switch("--ping", "Ask each model one short question, which is billed.")] = False,
    model: Annotated[list[str] | None, flags.text("These models, in place of those in evals.yaml.", "MODEL")] = None,
    timeout: Annotated[float, flags.positive("Seconds to wait for an answer.", "SECONDS")] = 30.0,
) -> Any:
    """Show which keys were found where, and what is missing.

    It never shows a key's value, and calls nothing without --ping.
    """
    from evalsweep.orchestrator.diagnostics.doctor import Doctor

    found = app.wait(Doctor(app.workspace).examine(flags.split(model), timeout if ping else None))
    for problem in found.problems:
        problem.suggestion = app.in_workspace(problem.suggestion)
    return found
