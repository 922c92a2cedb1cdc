"""A run's metrics and its confusion matrix as rows of text, the same in a terminal and in every report.

They take a run as its JSON, which is what a terminal view is given."""

from collections import Counter
from collections.abc import Mapping, Sequence

from evalsweep.orchestrator.records.summaries import NO_CLASS
from evalsweep.providers.records import Json

Rows = list[list[str]]  # the first has the headings
Confusion = Mapping[str, Mapping[str, int]]
MOST_CLASSES, MOST_MISTAKES = 12, 10


def figure(name: str, value: float | None) -> str:
    """Only a perfect share is written 1.000, and only none at all 0.000."""
    if value is None:
        return "no value"
    if name.startswith("latency_"):
        return f"{value:,.0f} ms"
    if name == "cost_per_case":
        return "$" + (f"{value:,.4f}" if value >= 0.01 else f"{float(f'{value:.3g}'):.12f}".rstrip("0").rstrip("."))
    return f"{min(max(value, 0.001), 0.999) if 0 < value < 1 else value:.3f}"


def interval(name: str, ci: Sequence[float] | None) -> str:
    return " to ".join(figure(name, end) for end in ci or ())


def shown(run: Json) -> dict[str, Json]:
    """The metrics that were asked for and, with repeats, pass^k."""
    always = {f"pass^{run['k']}": {"value": run["pass_all_k"], "ci": None}} if "pass_all_k" in run else {}
    return {**always, **run.get("metrics", {})}


def metric_rows(runs: Mapping[str, Json]) -> Rows:
    """`runs` are by the names to show. Each metric's rows are together, and empty columns are left out."""
    found = {label: run.get("metrics", {}) for label, run in runs.items()}
    rows = [["metric", "run", "value", "95% interval", "note"]]
    for name in dict.fromkeys(name for metrics in found.values() for name in metrics):
        for label, one in ((label, metrics[name]) for label, metrics in found.items() if name in metrics):
            figures = figure(name, one["value"]), interval(name, one["ci"])
            rows.append([name, label * (len(runs) > 1), *figures, one.get("note", "")])
    return [list(row) for row in zip(*(one for one in zip(*rows, strict=True) if any(one[1:])), strict=True)]


def confusion_rows(confusion: Confusion, as_matrix: bool = True) -> Rows:
    """A row for each golden and a column for each prediction or, with many classes, the commonest mistakes."""
    if as_matrix and len(confusion) <= MOST_CLASSES:
        others = {said for row in confusion.values() for said in row} - confusion.keys()
        columns = [*confusion, *sorted(others, key=lambda said: (said == NO_CLASS, said))]
        counts = ([golden, *(f"{row.get(said, 0):,}" for said in columns)] for golden, row in confusion.items())
        return [["expected \\ predicted", *columns], *counts]
    wrong = Counter(
        {(golden, said): n for golden, row in confusion.items() for said, n in row.items() if said != golden}
    )
    rows = [[*cell, f"{count:,}"] for cell, count in wrong.most_common(MOST_MISTAKES)]
    rest = wrong.total() - sum(count for _, count in wrong.most_common(MOST_MISTAKES))
    return [["expected", "predicted", "mistakes"], *rows, *[["all others", "", f"{rest:,}"]] * (rest > 0 or not rows)]
