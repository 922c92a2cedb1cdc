"""What a sweep's journal adds up to. A live run and a later reader apply the same entries."""

import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from typing import cast

from msgspec import Struct

from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.results import Answer, Result, total
from evalsweep.orchestrator.records.summaries import GateDetail, Metric, RaceWin, RunStatus, RunSummary
from evalsweep.orchestrator.store import formats, journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.journal import (
    Abandoned,
    Batched,
    Began,
    Decision,
    Dropped,
    Ended,
    Entry,
    Gated,
    Held,
    Judged,
    Reopened,
    Replied,
    Scored,
    Step,
    Stopped,
    UserSaid,
    Won,
)
from evalsweep.orchestrator.store.plan import RunPlan
from evalsweep.orchestrator.store.tally import ELSEWHERE, ERROR, FAIL, PENDING, Grouping, Tally, known_part
from evalsweep.providers.records import Json

_WORST_FIRST: tuple[RunStatus, ...] = ("running", "interrupted", "error", "stopped", "failed", "passed", "dropped")


class SweepSummary(Struct, omit_defaults=True, kw_only=True):
    """A sweep's status, spending and runs."""

    sweep: str
    status: RunStatus
    cost_usd: float | None  # all that was spent, judges and simulated users included
    known_cost_usd: float | None = None  # where `cost_usd` is None: the part of it that is known, if any is
    judge_cost_usd: float | None = None
    user_cost_usd: float | None = None
    abandoned_calls: int = 0  # timed out, so perhaps billed but not in the cost
    saved_calls: int = 0  # by --race or --stop-early
    saved_usd: float | None = None  # about what those would have cost, if that is known
    winner: str | None = None  # of --race --within, where one use case was raced
    races: list[RaceWin] = []  # the winner of each use case, and what was shown of it
    damaged_lines: int = 0  # of the journal, that no resume has made up for
    note: str | None = None
    runs: list[RunSummary]

    def warn_of_damage(self, warn: Callable[[str], None]) -> None:
        if self.damaged_lines:
            lines = "a damaged line" if self.damaged_lines == 1 else f"{self.damaged_lines} damaged lines"
            advice = f"`evals run --resume {self.sweep}` makes up for that."
            warn(f"The journal of sweep {self.sweep} has {lines}, so results or costs may be missing. {advice}")


class SweepState:
    """Where each trial of a sweep stands. It keeps a few bytes for each, and finds outputs by their offsets."""

    def __init__(self, sweep: SweepFolder) -> None:
        self.sweep, self.plan = sweep, sweep.plan
        groupings = [_grouping(sweep, position) for position in range(len(self.plan.use_cases))]
        self.tallies: dict[str, Tally] = {}
        self.limits = self.plan.limits
        self.held_usd = 0.0
        self.gates: dict[str, Gated] = {}
        self.won: dict[int, Won] = {}  # by use case
        self.batches: dict[str, Batched] = {}
        self.ended: Ended | None = None
        self.damaged_lines = self._made_up_for = 0
        # Offsets in the journal, or 0 for none.
        self.reply_at: dict[str, array[int]] = {}
        self.result_at: dict[str, array[int]] = {}
        for run in self.plan.runs:
            self.add_run(run, groupings[run.use_case])
        self._steps_at: dict[tuple[str, int], list[int]] = {}  # of unfinished trials that have more than a reply
        self._judged: dict[tuple[str, int], dict[str, Answer]] = {}
        self._measured: dict[str, tuple[dict[str, Metric], dict[str, dict[str, int]]]] = {}  # by run, until a result
        self._last_read = 0
        self.catch_up()

    def catch_up(self) -> None:
        """Applies the lines that were added since it last read the journal. The sweep's own writer has no need to."""
        try:
            for offset, entry in journal.read(self.sweep.journal, self._last_read):
                self._last_read = offset
                if entry and self._belongs(entry):
                    self.apply(entry, offset)
                else:
                    self.damaged_lines += 1
        except FileNotFoundError:
            raise formats.damaged(str(self.sweep.journal)) from None

    def add_run(self, run: RunPlan, grouping: Grouping) -> Tally:
        """Makes room for a run of the plan."""
        tally = self.tallies[run.id] = Tally(self.plan, run, grouping)
        self.reply_at[run.id], self.result_at[run.id] = (array("q", [0]) * len(tally.status) for _ in range(2))
        return tally

    def _belongs(self, entry: Entry) -> bool:
        if isinstance(entry, Step | Judged | Scored):
            run = entry.result.run if isinstance(entry, Scored) else entry.run
            if run not in self.tallies or not 0 <= entry.trial < len(self.tallies[run].status):
                return False
            if isinstance(entry, Scored) and entry.in_reply:  # it is lost with the reply that it refers to
                return entry.reply_at in self.step_offsets(run, entry.trial)
            return True
        if isinstance(entry, Batched):
            sizes = {run: len(tally.status) for run, tally in self.tallies.items()}
            fitting = all(0 <= n < sizes.get(run, 0) for run, numbers in entry.trials.items() for n in numbers)
            return fitting and entry.model in self.plan.models
        return not isinstance(entry, Abandoned | Decision | Gated) or entry.run in self.tallies

    def apply(self, entry: Entry, offset: int = 0) -> None:
        self._remember(offset, entry)
        match entry:
            case Replied():
                self.tallies[entry.run].pay("model", entry.answer)
            case Scored():
                self.tallies[entry.result.run].add(entry.trial, entry.result)
                self._measured.pop(entry.result.run, None)
            case Judged():
                self.tallies[entry.run].pay("judge", entry.answer)
            case UserSaid():
                self.tallies[entry.run].pay("user", entry.answer)
            case Held():
                self.held_usd += entry.usd
            case Abandoned(usd=None):
                self.tallies[entry.run].abandoned_calls += 1
            case Abandoned():
                self.tallies[entry.run].spends[entry.role].add(entry.usd)
            case Batched():
                before = self.batches.get(entry.token)
                self.held_usd += entry.held_usd - (before.held_usd if before else 0.0)
                self.batches[entry.token] = entry
            case Dropped():
                self.tallies[entry.run].dropped = True
            case Won():
                self.won[self.plan.run(entry.run).use_case] = entry
            case Stopped():
                self.tallies[entry.run].stop = entry
            case Reopened():
                self.tallies[entry.run].stop, self.tallies[entry.run].reopened = None, True
            case Gated():
                self.gates[entry.run] = entry
            case Began():
                self.limits, self.ended, self.gates = entry.limits, None, {}
                self._made_up_for = entry.damaged_lines
            case Ended():
                self.ended = entry

    def _remember(self, offset: int, entry: Entry) -> None:
        if isinstance(entry, Replied) and not entry.step:
            self.reply_at[entry.run][entry.trial] = offset
            self._steps_at.pop((entry.run, entry.trial), None)
        elif isinstance(entry, Step) and entry.step is not None:
            earlier = self.step_offsets(entry.run, entry.trial)
            if entry.step <= len(earlier):  # or else one before it was lost
                self._steps_at[entry.run, entry.trial] = [*earlier[: entry.step], offset]
        elif isinstance(entry, Judged) and entry.key:
            self._judged.setdefault((entry.run, entry.trial), {})[entry.key] = entry.answer
        elif isinstance(entry, Scored):
            self.result_at[entry.result.run][entry.trial] = offset
            if entry.result.status != "error":
                self._steps_at.pop((entry.result.run, entry.trial), None)
                self._judged.pop((entry.result.run, entry.trial), None)

    def step_offsets(self, run: str, trial: int) -> list[int]:
        """Where the journal has the steps of an unfinished trial."""
        return self._steps_at.get((run, trial)) or ([first] if (first := self.reply_at[run][trial]) else [])

    def stored_steps(self, run: str, trial: int) -> list[Step]:
        """The steps that an unfinished trial already has."""
        offsets = self.step_offsets(run, trial)
        return [cast(Step, entry) for entry in journal.read_at(self.sweep.journal, offsets)] if offsets else []

    def was_sent_in_vain(self, run: str, trial: int) -> bool:
        """Whether an unfinished trial has an error from calls of its own, and not from its model being stopped."""
        offset = self.result_at[run][trial]
        return bool(offset) and next(journal.results_at(self.sweep.journal, [offset])).result.attempts > 0

    def stored_verdict(self, run: str, trial: int, key: str) -> Answer | None:
        return self._judged.get((run, trial), {}).get(key)

    def scored(self, run: str) -> Iterator[Scored]:
        """Each trial's latest result with its trace, in the cases' order."""
        return journal.results_at(self.sweep.journal, filter(None, self.result_at[run]))

    def results(self, run: str) -> Iterator[tuple[int, Result]]:
        """Each trial's number and latest result, in the cases' order."""
        return ((entry.trial, entry.result) for entry in self.scored(run))

    def open_batches(self) -> list[Batched]:
        return [job for job in self.batches.values() if not job.closed]

    def batch_ids(self) -> set[str]:
        return {job.id for job in self.batches.values() if job.id}

    @property
    def total(self) -> int:
        return sum(len(tally.status) - tally.status.count(ELSEWHERE) for tally in self.tallies.values())

    @property
    def spent_usd(self) -> float:
        """What counts against a cap: known costs, and calls whose cost never arrived."""
        return self.held_usd + sum(tally.known_usd for tally in self.tallies.values())

    def progress(self) -> Json:
        models: dict[str, Counter[str]] = {}
        for tally in self.tallies.values():
            count = tally.status.count
            pending = count(PENDING)
            done = len(tally.status) - count(ELSEWHERE) - pending
            total = done if tally.is_cut_off else done + pending
            counts = models.setdefault(tally.run.model, Counter())
            counts.update(done=done, total=total, failed=count(FAIL), errors=0 if tally.dropped else count(ERROR))
        overall = {
            name: sum(counts[name] for counts in models.values()) for name in ("done", "total", "failed", "errors")
        }
        return {**overall, "models": {model: dict(counts) for model, counts in models.items()}}

    def reopenings(self) -> list[Reopened]:
        """What a resume begins with: a sweep that ended with nothing else pending has its stopped runs finished."""
        if not self.ended or any(PENDING in tally.status for tally in self.tallies.values() if not tally.is_cut_off):
            return []
        return [Reopened(run) for run, tally in self.tallies.items() if tally.stopped]

    def _race_win(self, won: Won) -> RaceWin:
        run, within = self.plan.run(won.run), self.plan.within or 0.0
        use_case, rivals = (
            self.plan.use_cases[run.use_case],
            sum(one.use_case == run.use_case for one in self.plan.runs),
        )
        name = variants.after(f"{self.plan.model_name(run)}/{run.prompt}", run.variant)
        chosen = "chosen " * bool(use_case.partial or use_case.split)
        shown = (
            f"With 95% confidence, none of the {rivals} runs would score {f'more than {within:g} ' * bool(within)}above"
            f" {name} on all {use_case.cases:,} {chosen}cases of '{use_case.name}'. That was shown after"
            f" {won.cases:,} of them, and holds for these cases only."
        )
        return RaceWin(use_case.name, won.run, within, won.cases, shown)

    def measured(self, run: str) -> tuple[dict[str, Metric], dict[str, dict[str, int]]]:
        """The run's metrics, unrounded, and its confusion matrix."""
        if not self.plan.use_cases[self.tallies[run].run.use_case].metrics:
            return {}, {}
        if run not in self._measured:
            from evalsweep.orchestrator.store.readings import Readings  # numpy is slow to load

            self._measured[run] = Readings(self.sweep, self.tallies[run], self.result_at[run]).measure()
        return self._measured[run]

    def summary(self, running: bool = False) -> SweepSummary:
        runs = [tally.summary(running) for tally in self.tallies.values()]
        for run in runs:
            metrics, run.confusion = self.measured(run.id)
            run.metrics = {name: metric.rounded() for name, metric in metrics.items()}
            if gated := self.gates.get(run.id):
                run.gate, run.gate_detail = gated.outcome, gated.detail
            is_short = run.errors or (run.pending and not run.stopped_after)
            if run.gate == "passed" and is_short:  # what it was decided on has been damaged since
                run.gate, run.gate_detail = "failed", GateDetail(reason="The run has lost results since it was gated.")
        judges = [tally.judge_spend for tally in self.tallies.values() if tally.judge_spend.calls]
        users = [tally.user_spend for tally in self.tallies.values() if tally.user_spend.calls]
        spends = [tally.spend for tally in self.tallies.values() if tally.spend.calls] + judges + users
        races = [self._race_win(won) for _, won in sorted(self.won.items())]
        raced = sum(runs > 1 for runs in Counter(run.use_case for run in self.plan.runs).values())
        return SweepSummary(
            sweep=self.plan.id,
            status="running" if running else min((run.status for run in runs), key=_WORST_FIRST.index),
            cost_usd=total([spend.usd for spend in spends]),
            known_cost_usd=known_part(spends),
            judge_cost_usd=total([spend.usd for spend in judges]),
            user_cost_usd=total([spend.usd for spend in users]),
            abandoned_calls=sum(tally.abandoned_calls for tally in self.tallies.values()),
            saved_calls=sum(tally.saved_calls for tally in self.tallies.values()),
            saved_usd=total([tally.saved_usd for tally in self.tallies.values() if tally.saved_calls]),
            winner=races[0].winner if races and raced == 1 else None,
            races=races,
            damaged_lines=max(0, self.damaged_lines - self._made_up_for),
            note=self.sweep.note,
            runs=runs,
        )


def read(sweep: SweepFolder) -> tuple[SweepState, bool]:
    """The state, and whether a process is still at work on it."""
    running = sweep.is_running()  # asked first: a sweep that ends in between is then read whole
    state = SweepState(sweep)
    return state, running and state.ended is None


def _grouping(sweep: SweepFolder, use_case: int) -> Grouping:
    grouping = Grouping()
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for position, case in sweep.cases(use_case):
        grouping.groups.append(case.group and sys.intern(case.group))
        grouping.tags.append(shared.setdefault(tuple(case.tags), tuple(case.tags)))
        if not sweep.plan.includes(case.id):
            grouping.elsewhere.append(position)
    if len(grouping.groups) != sweep.plan.use_cases[use_case].cases:
        raise formats.damaged(str(sweep.folder))
    return grouping
