"""Runs of one use case side by side, from one sweep or several: a column for each run, and a row for each case."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from evalsweep.orchestrator.analysis import changes
from evalsweep.orchestrator.analysis.gating import references
from evalsweep.orchestrator.analysis.gating.baselines import Baseline
from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.intervals import score_interval
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.findings import Standings
from evalsweep.orchestrator.reports.judges import JudgeStanding
from evalsweep.orchestrator.reports.report import Expense, Report, Suite
from evalsweep.orchestrator.store.journal import Scored
from evalsweep.orchestrator.store.queries import RunFilter
from evalsweep.orchestrator.workspace.prompts import version_order

ABSENT = -1  # the position of a case in a sweep that lacks it


@dataclass(eq=False)
class Column:
    """A run, with the name that tells it from the others beside it."""

    id: str
    label: str
    number: int  # its place among the columns
    run: RunSummary
    suite: Suite

    @property
    def expense(self) -> Expense:
        return self.suite.expenses[self.id]


@dataclass(eq=False)
class BaselineColumn:
    """What a gate held some of the runs to. Its outputs are at hand if its run is still in the store."""

    id: str
    label: str
    number: int
    baseline: Baseline
    gated: list[Column]
    stored: Suite | None

    @cached_property
    def figures(self) -> tuple[float, tuple[float, float]] | None:
        """Its score and interval."""
        cases = [case for case in self.baseline.cases.values() if not case.gap]
        scores = [case.score for case in cases]
        return (fmean(scores), score_interval(scores, [case.group for case in cases])) if cases else None


class Cell(NamedTuple):
    """One column's part of a row: the case as that run asked it, and each repeat's result if it has one."""

    suite: Suite
    case: Case
    entries: list[Scored | None]


class RunSet:
    """`suites` are of one use case. The oldest sweep's runs come first, and the newest sweep's cases."""

    def __init__(self, suites: Iterable[Suite]) -> None:
        self.suites = sorted(suites, key=lambda suite: suite.report.plan.started_at)
        self.newest = self.suites[-1]
        self.name, self.store = self.newest.plan.name, self.newest.report.store
        runs = [(run, suite) for suite in self.suites for run in suite.runs]
        labels = _labels([run for run, _ in runs])
        self.own = [Column(run.id, labels[n], n, run, suite) for n, (run, suite) in enumerate(runs)]
        self.by_id = {column.id: column for column in self.own}
        self.standings = Standings(self.suites, lambda run: self.by_id[run.id].label)
        self.baselines = self._baselines()
        self.rows: dict[str, int] = {}  # by the case's id
        self._positions = {suite: self._place(suite, adds_rows=True) for suite in reversed(self.suites)}
        self._positions |= {one.stored: self._place(one.stored) for one in self.baselines if one.stored}

    def _baselines(self) -> list[BaselineColumn]:
        found: dict[str, BaselineColumn] = {}
        for suite in self.suites:
            if not (reference := references.of(suite.plan)):
                continue
            for run in suite.runs:
                baseline = reference.for_run(run)
                if (key := f"baseline-{baseline.run}") not in found:
                    name = variants.after(f"{baseline.model} / {baseline.prompt}", baseline.variant)
                    label = f"baseline {reference.name} ({name})"
                    number = len(self.own) + len(found)
                    found[key] = BaselineColumn(key, label, number, baseline, [], self._stored(baseline.run))
                found[key].gated.append(self.by_id[run.id])
        return list(found.values())

    def _stored(self, run_id: str) -> Suite | None:
        run = next((run for run in self.store.runs(RunFilter(self.name))[0] if run.id == run_id), None)
        return Report(self.store, self.store.sweep_of(run), only=[run_id]).suites[0] if run else None

    def _place(self, suite: Suite, adds_rows: bool = False) -> "array[int]":
        """For each row so far, the position of its case in this suite."""
        positions = array("i", [ABSENT]) * len(self.rows)
        for position, case in suite.report.state.sweep.cases(suite.position):
            if not suite.report.plan.includes(case.id):
                continue
            if case.id in self.rows:
                positions[self.rows[case.id]] = position
            elif adds_rows:
                self.rows[case.id] = len(self.rows)
                positions.append(position)
        return positions

    def read(self, rows: Sequence[int]) -> Iterator[list[Cell | None]]:
        """Each row's cells: the runs', then the baselines'. A column that lacks the case has None."""
        streams = [self._cells(suite, rows) for suite in (*self.suites, *(one.stored for one in self.baselines))]
        return ([cell for part in parts for cell in part] for parts in zip(*streams, strict=True))

    def _cells(self, suite: Suite | None, rows: Sequence[int]) -> Iterator[Sequence[Cell | None]]:
        if suite is None:
            yield from ([None] for _ in rows)
            return
        known = self._positions[suite]
        positions = array("i", (known[row] if row < len(known) else ABSENT for row in rows))
        found = suite.scored(order=array("i", (position for position in positions if position != ABSENT)))
        for position in positions:
            if position == ABSENT:
                yield [None] * len(suite.runs)
            else:
                case, trials = next(found)
                yield [Cell(suite, case, entries) for entries in trials]

    @cached_property
    def winners(self) -> list[Column]:
        """Of each race: the run that `--within` named, or else the only one that was not dropped."""
        found = []
        for suite in self.suites:
            state = suite.report.state
            raced = [tally for tally in state.tallies.values() if tally.run.use_case == suite.position]
            left = [tally.run.id for tally in raced if not tally.dropped]
            won = state.won.get(suite.position)
            winner = won.run if won else left[0] if len(raced) > len(left) == 1 else None
            found += [column for column in self.own if column.id == winner]
        return found

    @property
    def sentences(self) -> list[str]:
        """What the runs show, in words."""
        found = [f"{column.label} won the race." for column in self.winners]
        report = self.newest.report
        if report.plan.race and len(self.suites) == 1 < len(self.own) and not (found or report.is_narrowed):
            left = counted(sum(run.status != "dropped" for run in self.newest.runs), "run")
            found.append(f"The race has no single winner: {left} are left.")
        return found + self.standings.sentences

    def scorer_notices(self) -> list[str]:
        """Runs of other sweeps may have been scored another way, which nothing in their names shows."""
        newest = changes.scorers_of(self.newest.plan)
        if not (others := [column for column in self.own if changes.scorers_of(column.suite.plan) != newest]):
            return []
        return [
            f"The newest run's scorers are not those of {'; '.join(column.label for column in others)}, so the scores"
            f" measure different things. `evals rescore --run {others[0].id}` gives that run today's scorers."
        ]

    def judge_notices(self) -> list[str]:
        """What the table of scores, which has the corrected ones, does not say of these runs' judges."""
        sweeps = [suite.report.judges for suite in self.suites]
        checks = [check for one in sweeps for run, check in one.checks.items() if run in self.by_id]
        uncorrected = JudgeStanding(
            [run for one in sweeps for run in one.unchecked if run in self.by_id],
            {check.run: check for check in checks if not check.corrected},
            list(dict.fromkeys(problem for one in sweeps for problem in one.problems)),
        )
        return uncorrected.notices() + [warning for check in checks if check.corrected for warning in check.warnings]

    def reference(self, column: Column) -> Column | BaselineColumn | None:
        """What a run's regressions are counted against, unless the reader picks another."""
        if baseline := next((one for one in self.baselines if column in one.gated), None):
            return baseline
        earlier = predecessor(column.run, [other.run for other in self.own])
        return self.by_id[earlier.id] if earlier else None


def _labels(runs: list[RunSummary]) -> list[str]:
    """Runs of one name are told apart by their times or, within one minute, by their ids."""
    named = [wording.label(run) for run in runs]
    timed = [f"{name}, {wording.short_time(run.started_at or '')}" for name, run in zip(named, runs, strict=True)]
    alike = Counter(named + timed)
    return [
        name if alike[name] == 1 else with_time if alike[with_time] == 1 else f"{name}, {run.id}"
        for run, name, with_time in zip(runs, named, timed, strict=True)
    ]


def predecessor(run: RunSummary, others: Sequence[RunSummary]) -> RunSummary | None:
    """The same model's run of the same prompt in an earlier sweep, or else of its nearest earlier prompt."""

    def age(one: RunSummary) -> tuple[object, ...]:
        return one.started_at or "", version_order(one.prompt)

    def likeness(other: RunSummary) -> tuple[object, ...]:
        return other.variant == run.variant, other.prompt == run.prompt, age(other)

    alike = (other for other in others if other.model == run.model and other.split == run.split)
    own_age = age(run)
    return max((other for other in alike if age(other) < own_age), key=likeness, default=None)


def run_sets(reports: Iterable[Report]) -> list[RunSet]:
    """One for each use case."""
    by_name: dict[str, list[Suite]] = {}
    for suite in (suite for report in reports for suite in report.suites):
        by_name.setdefault(suite.plan.name, []).append(suite)
    return [RunSet(suites) for suites in by_name.values()]
