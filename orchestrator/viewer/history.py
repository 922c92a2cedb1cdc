"""A use case's sweeps over time, and the chart of their scores."""

import math
from dataclasses import dataclass
from itertools import groupby

from evalsweep.orchestrator.errors import not_found
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.run_set import predecessor
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.queries import RunFilter, Store

PAGE = 20  # sweeps
TOP, BOTTOM = 12, 192  # of the chart, in pixels. Its width is the page's, so places across it are shares.
MOST_DATES = 7


@dataclass
class PastSweep:
    """A sweep's runs of one use case."""

    id: str
    started_at: str
    git_commit: str | None
    git_dirty: bool
    runs: list[RunSummary]
    x: float = 0.0  # its place in the chart
    is_dated: bool = False  # the chart has room for its date


@dataclass
class TimelinePoint:
    """A run in the chart, with the same model's run before it."""

    run: RunSummary
    x: float
    y: float
    ci: tuple[float, float]
    before: "TimelinePoint | None"


class Timeline:
    """A page of a use case's sweeps, newest first. With no name, it is the use case that was run last."""

    def __init__(self, store: Store, use_case: str | None, model: str | None, page: int) -> None:
        (names,) = store.index.rows(("SELECT use_case, max(started_at) FROM runs GROUP BY 1 ORDER BY 1", ()))
        self.use_cases = [name for name, _ in names]
        if use_case and use_case not in self.use_cases:
            raise not_found("use case", use_case, self.use_cases, "It has no runs. Choose another in the history.")
        self.name = use_case or max(names, key=lambda row: row[1], default=[""])[0]
        runs, _ = store.runs(RunFilter(self.name))
        self.models = list(dict.fromkeys(run.model for run in sorted(runs, key=lambda run: run.started_at or "")))
        self.model = model if model in self.models else None
        self.runs = [run for run in runs if self.model in (None, run.model)]
        by_sweep = [list(some) for _, some in groupby(self.runs, key=lambda run: run.sweep)]
        self.total, self.pages = len(by_sweep), math.ceil(len(by_sweep) / PAGE)
        self.page = max(1, min(page, self.pages))
        shown = by_sweep[(self.page - 1) * PAGE : self.page * PAGE]
        self.sweeps = [_past(store.sweep_of(some[0]).plan, some) for some in shown]
        self.marks = self._lay_out()
        self.ticks = [(_height(tick), f"{tick:g}") for tick in (0, 0.25, 0.5, 0.75, 1)]

    def _lay_out(self) -> list[TimelinePoint]:
        """Sweeps are evenly spaced, since they come in bursts. Only whole runs are joined."""
        marks: dict[str, TimelinePoint] = {}
        count = len(self.sweeps)
        for place, sweep in enumerate(reversed(self.sweeps)):
            sweep.x, sweep.is_dated = (place + 0.5) / count, (count - 1 - place) % math.ceil(count / MOST_DATES) == 0
            earlier = [mark.run for mark in marks.values() if not wording.caveat(mark.run)]
            apart = min(0.012, 0.6 / count / len(sweep.runs))
            for number, run in enumerate(sweep.runs):
                if run.score is not None and run.ci:
                    before = None if wording.caveat(run) else predecessor(run, earlier)
                    x, ci = sweep.x + apart * (number - (len(sweep.runs) - 1) / 2), tuple(map(_height, run.ci))
                    marks[run.id] = TimelinePoint(
                        run, x, _height(run.score), (ci[0], ci[1]), marks[before.id] if before else None
                    )
        return list(marks.values())


def spent(runs: list[RunSummary]) -> str:
    """What these runs paid, judges and simulated users included."""
    parts = [usd for run in runs for usd in (run.cost_usd, run.judge_cost_usd, run.user_cost_usd)]
    known = [*parts, *(run.known_cost_usd for run in runs)]
    return wording.spent(sum(usd for usd in known if isinstance(usd, float)), is_whole=None not in parts)


def _past(plan: Plan, runs: list[RunSummary]) -> PastSweep:
    """The plan is not kept, as it may hold a large baseline."""
    return PastSweep(plan.id, plan.started_at, plan.git_commit, plan.git_dirty, runs)


def _height(score: float) -> float:
    return round(BOTTOM - (BOTTOM - TOP) * score, 1)
