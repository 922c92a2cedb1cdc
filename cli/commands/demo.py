"""`evals demo`: an example that runs offline."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import START, command
from evalsweep.cli.output import views


@command(
    "demo",
    "evals demo",
    output=f"workspace created simulated {views.SWEEP_FIELDS} {views.RUN_FIELDS} comparison next",
    errors="already_exists",
    writes=True,
    section=START,
    rows="runs",
    view=views.demo,
)
def demo(
    app: App,
    folder: Annotated[str | None, flags.text("A new folder for it; by default evals-demo.", "DIR", "--dir")] = None,
) -> Any:
    """Write a small example into a new folder, and sweep it offline on simulated models."""
    from evalsweep.cli import demo

    return demo.run(app, folder or app.workspace_path)
