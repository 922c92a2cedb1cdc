"""Lays out the plot of score against cost, or against latency where no cost is known."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.run_set import Column, RunSet

LEFT, RIGHT, TOP, BOTTOM = 36, 504, 12, 176
LINE, LETTER = 12, 6.2  # the room that a label's text needs
LONGEST_LABEL = 36
Box = tuple[float, float, float, float]


@dataclass
class Point:
    """One run's mark on the chart, in the chart's own coordinates."""

    column: Column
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
    left_out: list[Column]


def lay_out(runs: RunSet) -> Chart | None:
    scored = [column for column in runs.own if column.run.score is not None]
    costs = {one.id: usd for one in scored if (usd := one.expense.usd_per_thousand) is not None}
    waits = {one.id: ms for one in scored if (ms := one.expense.median_ms) is not None}
    if len(scored) < 2 or not (costs or waits):
        return None
    if costs:
        return _chart("cost", f"Cost of 1,000 {runs.newest.priced} when bought", scored, costs, wording.money)
    return _chart("latency", "Median latency, as no cost is known", scored, waits, wording.duration)


def _chart(
    measure: str, axis: str, columns: list[Column], values: dict[str, float], as_text: Callable[[float], str]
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
    for column in columns:
        if (run := column.run).id in values and run.score is not None and run.ci:
            title = f"{column.label}: {wording.marked_score(run)}, {as_text(values[run.id])}"
            points.append(Point(column, x(values[run.id]), y(run.score), (y(run.ci[0]), y(run.ci[1])), title))
    _place_labels(points)
    return Chart(
        measure,
        axis + " (log scale)" * logarithmic,
        points,
        [(x(tick), as_text(tick)) for tick in ticks],
        [(y(tick), f"{tick:g}") for tick in (0, 0.25, 0.5, 0.75, 1)],
        [column for column in columns if column.id not in values],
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
    names = short_names([point.column.label for point in points])
    for point in sorted(points, key=lambda point: point.y)[:40]:
        caveat, text = wording.caveat(point.column.run), names[point.column.label]
        text += f" ({caveat})" if caveat else ""
        width = LETTER * len(text)
        for rise, ends in ((rise, ends) for rise in (0, -LINE, LINE, -2 * LINE, 2 * LINE) for ends in (False, True)):
            left, middle = point.x - 8 - width if ends else point.x + 8, point.y + rise
            box = (left, middle - LINE / 2, left + width, middle + LINE / 2)
            inside = left >= LEFT and left + width <= RIGHT + 20 and TOP - 6 <= middle <= BOTTOM
            if inside and not any(_overlap(box, other) for other in taken):
                taken.append(box)
                point.label, point.label_ends = text, ends
                point.label_at = (round(point.x - 8 if ends else left, 1), round(middle + 4, 1))
                break


def short_names(labels: list[str]) -> dict[str, str]:
    """Each label in few characters, and no two alike: a long one loses the words that most others have too."""
    words = {label: re.findall(r"[^\W_]+[\W_]*|[\W_]+", label) for label in labels}
    shared = Counter(word for some in words.values() for word in set(some))
    short = {}
    for label, some in words.items():
        kept = list(some)
        for place in sorted(range(len(some)), key=lambda place: (-shared[some[place]], place)):
            if len(_joined(kept)) <= LONGEST_LABEL or shared[some[place]] == 1:
                break
            kept[place] = "…"
        short[label] = escaping.clipped(_joined(kept), LONGEST_LABEL)
    alike = Counter(short.values())
    return {label: name if alike[name] == 1 else label for label, name in short.items()}


def _joined(words: list[str]) -> str:
    return re.sub("…+", "…", "".join(words))


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
