"""`evals doctor`: checking that the models can be reached."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import START, command


def _view(data: Any) -> None:
    from evalsweep.cli.output import terminal

    extras = [extra if installed else f"{extra} (not installed)" for extra, installed in data["extras"].items()]
    shown = {name: value for name, value in data.items() if name not in ("problems", "warnings")}
    terminal.show(shown | {"extras": extras, "keys": data["keys"] or "none found"})
    for warning in data["warnings"]:
        terminal.say(f"\n{warning}", "yellow")
    for problem in data["problems"]:
        terminal.say(f"\n{terminal.located(problem)}", "red")
        terminal.say(problem["suggestion"])


@command(
    "doctor",
    "evals doctor",
    "evals doctor --ping --model sim-small",
    output="healthy workspace has_settings use_cases adapters sweeps python extras keys models problems warnings",
    errors="missing_key key_command_failed auth_failed unreachable timeout model_not_found",
    spends=True,
    section=START,
    rows="models",
    view=_view,
)
def doctor(
    app: App,
    ping: Annotated[bool, flags.switch("--ping", "Ask each model one short question, which is billed.")] = False,
    model: Annotated[list[str] | None, flags.text("These models, in place of those in evals.yaml.", "MODEL")] = None,
    timeout: Annotated[float, flags.positive("Seconds to wait for an answer; by default 30.", "S")] = 30.0,
) -> Any:
    """Show which keys were found where, and what is missing.

    It never shows a key's value, and calls nothing without --ping.
    """
    from evalsweep.orchestrator.diagnostics.doctor import Doctor

    return app.wait(Doctor(app.workspace).examine(flags.split(model), timeout if ping else None))
