"""What every report is made from: one reading of a sweep's journal and snapshots."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports.judges import JudgeStanding, standing
from evalsweep.orchestrator.store import journal, state
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.tally import Spend

Trials = list[Result | None]  # one a repeat; None where there is no result


@dataclass(frozen=True)
class Expense:
    """What a run's replies take to buy, so that a cached run looks neither free nor instant."""

    usd_per_thousand: float | None  # a rate, so that a run which stopped early does not look cheap
    median_ms: float | None
    user_usd: float | None  # of the simulated user, in all


class Report:
    """A sweep as it stood when it was read, with a suite for each use case. `only` narrows it to those runs."""

    def __init__(self, store: Store, sweep: SweepFolder, only: Collection[str] | None = None) -> None:
        self.store = store
        self.state, self.running = state.read(sweep)
        self.plan, self.summary = self.state.plan, self.state.summary(self.running)
        self.summary.warn_of_damage(store.index.warn)
        self.summary.runs = [run for run in self.summary.runs if only is None or run.id in only]
        for run in self.summary.runs:
            run.sweep, run.started_at = self.plan.id, self.plan.started_at
        self.is_narrowed = len(self.summary.runs) < len(self.plan.runs)
        positions = range(len(self.plan.use_cases))
        self.suites = [suite for position in positions if (suite := Suite(self, position)).runs]

    @cached_property
    def judges(self) -> JudgeStanding:
        scored = [run.id for run in self.summary.runs if run.score is not None]
        return standing(self.store, self.state.sweep, scored, self.state)

    def forget_judges(self) -> None:
        """For when a label has changed."""
        vars(self).pop("judges", None)

    @property
    def results(self) -> int:
        return sum(map(finished, self.summary.runs))


class Suite:
    """One use case's part of the sweep."""

    def __init__(self, report: Report, position: int) -> None:
        self.report, self.position, self.plan = report, position, report.plan.use_cases[position]
        ids = {run.id for run in report.plan.runs if run.use_case == position}
        self.runs = [run for run in report.summary.runs if run.id in ids]

    def cases(self, runs: list[RunSummary] | None = None) -> Iterator[tuple[Case, list[Trials]]]:
        """Each case with every run's trials. Those of other shards are left out."""
        for case, found in self.scored(runs):
            yield case, [[entry.result if entry else None for entry in entries] for entries in found]

    def scored(
        self, runs: list[RunSummary] | None = None, order: Sequence[int] | None = None
    ) -> Iterator[tuple[Case, list[list[journal.Scored | None]]]]:
        """As `cases`, with each result's trace. `order` has the positions of the cases to read."""
        stored, repeat = self.report.state, self.report.plan.repeat
        columns = [stored.result_at[run.id] for run in runs or self.runs]

        def offsets(position: int) -> list["array[int]"]:
            return [column[position * repeat : (position + 1) * repeat] for column in columns]

        positions = range(self.plan.cases) if order is None else order
        wanted = (at for position in positions for trials in offsets(position) for at in trials if at)
        entries = journal.results_at(stored.sweep.journal, wanted)
        for position, case in stored.sweep.cases(self.position, order):
            found = [[next(entries) if at else None for at in trials] for trials in offsets(position)]
            if self.report.plan.includes(case.id):
                yield case, found

    @property
    def priced(self) -> str:
        """What a cost for each thousand counts."""
        return "trials" if self.plan.multi_step else "replies"

    @cached_property
    def expenses(self) -> dict[str, Expense]:
        return {run.id: _expense(run, (result for _, result in self.report.state.results(run.id))) for run in self.runs}


def _expense(run: RunSummary, results: Iterator[Result]) -> Expense:
    spend, for_user, waits = Spend(), Spend(), array("q")
    for result in results:
        if result.user_price_usd is not None:
            for_user.add(result.user_price_usd)
        if result.output is not None:
            spend.add(result.price_usd)
            if result.latency_ms is not None:
                waits.append(result.latency_ms)
    return Expense(
        None if spend.usd is None else 1000 * spend.known / spend.calls,
        median_low(waits) if waits else None,
        None if run.user_cost_usd is None else for_user.usd,
    )


def finished(run: RunSummary) -> int:
    return run.passed + run.failed + run.errors + run.unscored
