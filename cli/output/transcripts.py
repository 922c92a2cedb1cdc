"""A trial's transcript on a terminal."""

import textwrap

from rich.text import Text

from evalsweep.cli.output import terminal
from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.escaping import printable
from evalsweep.providers.records import Json

_STYLES = {"user": "cyan", "assistant": "green", "call": "magenta", "error": "red", "state": "yellow"}


def show(result: Json, fields: Json, trial: Json) -> None:
    """A heading for the result, then `fields` as they are, then the transcript of what `trial` has."""
    terminal.say(f"\n{_heading(result)}", "bold")
    terminal.show(fields, whole=True)
    screen = terminal.console()
    width = max(screen.width - 2, 20)
    for passage in transcript.of_trial(trial, trial.get("state_changes", [])):
        screen.print(Text(" ".join(printable(passage.label).split()), f"bold {_STYLES.get(passage.kind, 'blue')}"))
        lines = printable(passage.text).expandtabs(4).splitlines()
        rows = (row for line in lines for row in textwrap.wrap(line, width, break_on_hyphens=False) or [""])
        screen.out("".join(f"  {row}\n" for row in rows), end="")  # indented, so that no line can pass for a label


def _heading(result: Json) -> str:
    name = f"Case {result['case']}" + f", repeat {result['repeat']}" * bool(result["repeat"])
    facts = [result["status"], transcript.ending(result.get("steps"), result.get("stop_reason"))]
    costs = {"cost": result.get("cost_usd"), "simulated user": result.get("user_cost_usd")}
    facts += [f"{label} {terminal.formatted('cost_usd', usd)}" for label, usd in costs.items() if usd is not None]
    return f"{name}: {', '.join(filter(None, facts))}"
