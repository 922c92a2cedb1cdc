"""Tables and messages for a person. Only a terminal loads this, as rich is slow to import."""

import re
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.summaries import STEP_COUNTS
from evalsweep.orchestrator.reports.outcomes import for_people, split_note
from evalsweep.providers.records import Json

LONGEST_CELL = 120
_GREEN, _RED, _YELLOW = ("pass", "passed", "better"), ("fail", "failed", "worse"), ("error", "interrupted")
COLOURS = dict.fromkeys(_GREEN, "green") | dict.fromkeys(_RED, "red") | dict.fromkeys(_YELLOW, "yellow")
_WHOLE = ("id", "run", "sweep", "score", "ci", "status", "cost_usd", "started_at")  # never wrapped or cut
_WORD = re.compile(r" *(?:(?:`[^`]*`|\S)+?(?= |$)(?<!\bevals)|evals .*|\S+)")  # a command counts as one word


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str, style: str = "", stderr: bool = False) -> None:
    screen = console(stderr)
    screen.print(Text(wrapped(text, screen.width), style), soft_wrap=True)


def wrapped(text: str, width: int) -> str:
    """Breaks prose between words. A command stays on one line, so that it can be copied."""
    lines = []
    for paragraph in escaping.printable(text).split("\n"):
        lines.append("")
        for word in _WORD.findall(paragraph):
            if lines[-1] and cell_len(lines[-1] + word) > width:
                lines.append(word.lstrip())
            else:
                lines[-1] += word
    return "\n".join(lines)


def formatted(name: str, value: Any) -> str:
    if value is None:
        return "-"
    is_number = type(value) in (int, float)
    if name == "ci" and isinstance(value, list | tuple):
        return f"{value[0]:.3f} to {value[1]:.3f}"
    if name.endswith("_usd") and is_number:
        if 0 < value < 0.0001:  # it would round to nothing
            return f"${value:.10f}".rstrip("0")
        return f"${value:.4f}" if 0 < value < 1 else f"${value:.2f}"
    if name == "variant" and isinstance(value, dict):
        return escaping.printable(variants.text(value))
    if name == "started_at":
        return f"{value[:10]} {value[11:16]}Z"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name in ("score", "delta", "pass_rate", "flip_rate") and is_number:
        return f"{value:.3f}" if round(value, 3) not in (0, 1) or value in (0, 1) else f"{value:.6f}".rstrip("0")
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}"
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return escaping.printable(", ".join(value))
    return escaping.printable(escaping.plain(value))


def empty_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")


def table(rows: Sequence[Json], columns: Sequence[str] = (), whole: bool = False) -> None:
    """Of `columns`, only those that some row has a value for. The last ones make way on a narrow screen.
    A long text is clipped, unless `whole`."""
    rows = [for_people(row) for row in rows]
    names = [name for name in columns if any(row.get(name) not in (None, [], {}) for row in rows)]
    names = names or list(dict.fromkeys(name for row in rows for name in row))
    texts = {name: [_cell(name, row, whole) for row in rows] for name in names}
    if not rows:
        return
    widths = {name: max(len(name), *(text.cell_len for text in texts[name])) for name in names}
    least = {name: width if name in _WHOLE else min(width, 12) for name, width in widths.items()}
    if "variant" in least:  # a line for each setting at the most
        least["variant"] = min(30, max(cell_len(word) for text in texts["variant"] for word in text.plain.split()))
    screen, hidden = console(), list[str]()
    while columns and len(names) > 3 and sum(least[name] + 2 for name in names) - 2 > screen.width:
        hidden.insert(0, names.pop())
    fits = sum(least[name] + 2 for name in names) - 2 <= screen.width  # otherwise all fold, or digits would be cut
    grid = empty_table()
    for name in names:
        kinds = {type(row[name]) for row in rows if row.get(name) is not None}
        side: Any = "right" if kinds and kinds <= {int, float} else "left"
        unbroken = fits and least[name] == widths[name]
        grid.add_column(Text(escaping.printable(name)), justify=side, no_wrap=unbroken, overflow="fold")
    for position in range(len(rows)):
        grid.add_row(*(texts[name][position] for name in names))
    screen.print(grid)
    if "score" in names and any(row.get("partial") for row in rows):
        say("* over only some of the cases", "dim")
    if hidden:
        say(f"No room for {', '.join(hidden)}; --json has all.", "dim")


def steps_table(runs: Sequence[Json]) -> None:
    """Limits reached, tool errors and the simulated user's cost, apart so that a narrow screen drops none."""
    counts = [name for name in STEP_COUNTS if any(run.get(name) for run in runs)]
    if names := [*counts, *["user_cost_usd"] * any(run.get("user_cost_usd") is not None for run in runs)]:
        say("")
        table(
            [{"id": run["id"]} | {name: run.get(name, 0 if name in counts else None) for name in names} for run in runs]
        )


def split_notes(rows: Sequence[Json]) -> None:
    """For runs, a comparison or a ranking."""
    for note in dict.fromkeys(split_note(row["split"], row.get("prompts_tried")) for row in rows if "split" in row):
        say(note)


def _cell(name: str, row: Json, whole: bool) -> Text:
    text = formatted(name, row.get(name))
    text = text.expandtabs(4) if whole else escaping.clipped(" ".join(text.split()), LONGEST_CELL)
    colour = COLOURS.get(text, "") if name in ("status", "gate", "verdict") else ""
    return Text(text + "*" * (name == "score" and bool(row.get("partial"))), colour)


def show(data: Any, columns: Sequence[str] = (), rows: str | None = None, whole: bool = False) -> None:
    if isinstance(data, list):
        return table(data, columns, whole) if data else say("None found.")
    data = dict(for_people(data))
    warnings = data.pop("warnings") if isinstance(data.get("warnings"), list) else []
    tables = {name: value for name, value in data.items() if _is_table(value)}
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in data.items():
        if name not in tables and value not in ([], {}):
            grid.add_row(Text(escaping.printable(name)), Text(formatted(name, value)))
    if grid.row_count:
        console().print(grid)
    for name, value in tables.items():
        say(f"\n{name}", "bold")
        table(value, columns if name == rows else (), whole)
    for warning in warnings:
        say(f"\n{warning}", "yellow")
    return None


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def located(problem: Json) -> str:
    place = ":".join(str(problem[name]) for name in ("path", "line") if name in problem)
    step = f" ({problem['step']})" if "step" in problem else ""
    return f"{place}{step}: {problem['error']}" if place else str(problem["error"])


def show_error(envelope: Json) -> None:
    say(f"Error: {located(envelope)}", "red", stderr=True)
    if unmentioned := [name for name in envelope["alternatives"] if name not in envelope["suggestion"]]:
        say(f"Choices: {', '.join(unmentioned)}", stderr=True)
    say(envelope["suggestion"], stderr=True)
