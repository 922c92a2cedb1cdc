"""Lays out the plot of score against cost, or against latency where no cost is known."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.report import Suite

LEFT, RIGHT, TOP, BOTTOM = 36, 504, 12, 176
LINE, LETTER = 12, 6.2  # the room that a label's text needs
Box = tuple[float, float, float, float]


@dataclass
class Point:
    """One run's mark on the chart, in the chart's own coordinates."""

    run: RunSummary
    x: float
    y: float
    ci: tuple[float, float]
    title: str
    label: str = ""  # empty where there is no room, which leaves the tooltip
    label_at: tuple[float, float] = (0, 0)
    label_ends: bool = False  # it stands to the left of the point


@dataclass
class Chart:
    """Score against cost or latency, laid out for the page to draw."""

    measure: str
    axis: str
    points: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    left_out: list[RunSummary]


def lay_out(suite: Suite) -> Chart | None:
    scored = [run for run in suite.runs if run.score is not None]
    costs = {run.id: usd for run in scored if (usd := suite.expenses[run.id].usd_per_thousand) is not None}
    waits = {run.id: ms for run in scored if (ms := suite.expenses[run.id].median_ms) is not None}
    if len(scored) < 2 or not (costs or waits):
        return None
    if costs:
        return _chart("cost", f"Cost of 1,000 {suite.priced} when bought", scored, costs, wording.money)
    return _chart("latency", "Median latency, as no cost is known", scored, waits, wording.duration)


def _chart(
    measure: str, axis: str, runs: list[RunSummary], values: dict[str, float], as_text: Callable[[float], str]
) -> Chart:
    low, high = min(values.values()), max(values.values())
    logarithmic = low > 0 and high / low > 30
    ticks = _decades(low, high) if logarithmic else _steps(high or 1)
    scale: Callable[[float], float] = math.log10 if logarithmic else float

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (scale(value) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0])), 1)

    def y(score: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * score, 1)

    points = []
    for run in runs:
        if run.id in values and run.score is not None and run.ci:
            title = f"{wording.label(run)}: {wording.marked_score(run)}, {as_text(values[run.id])}"
            points.append(Point(run, x(values[run.id]), y(run.score), (y(run.ci[0]), y(run.ci[1])), title))
    _place_labels(points)
    return Chart(
        measure,
        axis + " (log scale)" * logarithmic,
        points,
        [(x(tick), as_text(tick)) for tick in ticks],
        [(y(tick), f"{tick:g}") for tick in (0, 0.25, 0.5, 0.75, 1)],
        [run for run in runs if run.id not in values],
    )


def _decades(low: float, high: float) -> list[float]:
    return [10.0**power for power in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)]


def _steps(high: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(high / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if high / (unit * factor) < 5)
    return [step * count for count in range(math.floor(high / step) + 2)]


def _place_labels(points: list[Point]) -> None:
    """Best runs first, each in the first spot beside its point that is free."""
    taken: list[Box] = [(point.x - 4, point.y - 4, point.x + 4, point.y + 4) for point in points]
    for point in sorted(points, key=lambda point: point.y)[:40]:
        caveat = wording.caveat(point.run)
        text = f"{escaping.clipped(point.run.model, 22)} / {escaping.clipped(point.run.prompt, 12)}"
        text = variants.after(text, point.run.variant)
        text += f" ({caveat})" if caveat else ""
        width = LETTER * len(text)
        for rise, ends in ((rise, ends) for rise in (0, -LINE, LINE) for ends in (False, True)):
            left, middle = point.x - 8 - width if ends else point.x + 8, point.y + rise
            box = (left, middle - LINE / 2, left + width, middle + LINE / 2)
            inside = left >= LEFT and left + width <= RIGHT + 20 and TOP - 6 <= middle <= BOTTOM
            if inside and not any(_overlap(box, other) for other in taken):
                taken.append(box)
                point.label, point.label_ends = text, ends
                point.label_at = (round(point.x - 8 if ends else left, 1), round(middle + 4, 1))
                break


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
