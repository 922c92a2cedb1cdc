"""Shows runs as a table, in plain text or in a notebook, and a notebook's progress bars."""

import html
import sys
from collections.abc import Sequence
from typing import Any

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.providers.records import Json


def name(run: RunSummary) -> str:
    return escaping.printable(f"{run.use_case} / {wording.label(run)}")


def line(run: RunSummary) -> str:
    """The run's name, score and gate."""
    interval = f", 95% interval {wording.interval(run.ci)}" if run.ci else ""
    metrics = escaping.printable("".join(f", {metric} {figure}" for metric, figure in wording.figures(run).items()))
    return f"{name(run)} {wording.marked_score(run)}{interval}{metrics}" + (f", gate {run.gate}" if run.gate else "")


def _table(runs: Sequence[RunSummary]) -> list[list[str]]:
    """A row of headings and one for each run, without the columns that are empty."""
    if not runs:
        return []
    counts = wording.count_columns(list(runs))
    metrics = dict.fromkeys(metric for run in runs for metric in wording.figures(run))
    rows = [["id", "use case", "model", "prompt", "score", "95% interval", *metrics, *counts, "gate"]]
    for run in runs:
        labels = [
            run.id,
            run.use_case,
            run.model,
            wording.prompt_label(run),
            wording.marked_score(run),
            wording.interval(run.ci),
        ]
        labels += [wording.figures(run).get(metric, "") for metric in metrics]
        figures = (f"{getattr(run, field):,}" for field in counts.values())
        rows.append([*map(escaping.printable, labels), *figures, run.gate or ""])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def as_text(runs: Sequence[RunSummary], facts: list[str]) -> str:
    rows = _table(runs)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, *map(escaping.printable, facts)])


def as_html(runs: Sequence[RunSummary], facts: list[str]) -> str:
    rows = [
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for number, row in enumerate(_table(runs))
        for tag in ["td" if number else "th"]
    ]
    table = f"<table><thead><tr>{rows[0]}</tr></thead><tr>{'</tr><tr>'.join(rows[1:])}</tr></table>" if rows else ""
    paragraphs = "".join(f"<p>{html.escape(fact)}</p>" for fact in facts)
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{paragraphs}</div>'  # or a $ would start a formula


class NotebookProgress:
    """A bar for each model, in the output of the cell that is running. Outside a notebook it shows nothing."""

    def __init__(self, wanted: bool) -> None:
        ipython: Any = sys.modules.get("IPython")
        in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
        self._handle = ipython.display.display({}, raw=True, display_id=True) if wanted and in_notebook else None

    def show(self, event: Json) -> None:
        if self._handle and "models" in event:
            models = event["models"].items()
            bars = (
                f'<div><progress value="{counts["done"]}" max="{counts["total"]}"></progress>'
                f" {html.escape(_counts(model, counts))}</div>"
                for model, counts in models
            )
            text = "\n".join(_counts(model, counts) for model, counts in models)
            self._handle.update({"text/html": "".join(bars), "text/plain": text}, raw=True)

    def close(self) -> None:
        if self._handle:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)


def _counts(model: str, counts: Json) -> str:
    setbacks = "".join(f", {counts[kind]:,} {kind}" for kind in ("failed", "errors") if counts[kind])
    return f"{escaping.printable(model)}: {counts['done']:,} of {counts['total']:,}{setbacks}"
