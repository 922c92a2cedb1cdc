"""Runs' metrics and confusion matrices, laid out for a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from evalsweep.cli.output import terminal
from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.reports import metric_tables
from evalsweep.orchestrator.reports.metric_tables import Rows
from evalsweep.providers.records import Json

MOST_MATRICES = 4


def with_columns(runs: Sequence[Json]) -> tuple[list[Json], list[str]]:
    """The runs with a field for each of their metrics and for pass^k, and the names of those fields."""
    added = [
        {name: metric_tables.figure(name, one["value"]) for name, one in metric_tables.shown(run).items()}
        for run in runs
    ]
    names = dict.fromkeys(name for fields in added for name in fields if name != "score")
    return [fields | run for run, fields in zip(runs, added, strict=True)], list(names)


def show(runs: Sequence[Json]) -> None:
    if rows := metric_tables.metric_rows({run["id"]: run for run in runs}):
        terminal.say("")
        _print(rows)
    with_classes = [run for run in runs if run.get("confusion")]
    for run in with_classes[:MOST_MATRICES]:
        rows = metric_tables.confusion_rows(run["confusion"])
        width = sum(max(cell_len(_cell(text).plain) for text in column) + 2 for column in zip(*rows, strict=True))
        terminal.say(f"\nConfusion matrix of {run['id']} ({run['model']}, {run['prompt']})", "bold")
        _print(metric_tables.confusion_rows(run["confusion"], as_matrix=width <= terminal.console().width))
    if len(with_classes) > MOST_MATRICES:
        terminal.say("`evals report` and --json have the other runs' confusion matrices.", "dim")
    if any(run.get("metrics") and run.get("gate") for run in runs):
        terminal.say("")


def _cell(text: str) -> Text:
    return Text(escaping.printable(escaping.clipped(" ".join(text.split()), terminal.LONGEST_CELL)))


def _print(rows: Rows) -> None:
    """Not through `terminal.table`, which would take a class named `score` or `status` for that field."""
    grid = terminal.empty_table()
    for heading, *cells in zip(*rows, strict=True):
        is_count = all(cell.replace(",", "").isdecimal() for cell in cells)
        grid.add_column(_cell(heading), justify="right" if is_count else "left", overflow="fold")
    for row in rows[1:]:
        grid.add_row(*map(_cell, row))
    terminal.console().print(grid)
