"""One process's turn at a stored sweep: it puts the parts together, runs them, and records how the sweep ended."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, aclosing, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio
import msgspec

from evalsweep.orchestrator.analysis import changes
from evalsweep.orchestrator.backends import choice
from evalsweep.orchestrator.backends.batch import support as batch
from evalsweep.orchestrator.backends.cluster import LOCAL
from evalsweep.orchestrator.calls.budget import Ledger, check_bounded
from evalsweep.orchestrator.calls.client import Halted
from evalsweep.orchestrator.engine import Engine
from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.events import Emit, Events
from evalsweep.orchestrator.execution.pending import PendingTrials
from evalsweep.orchestrator.execution.scheduler import Scheduler, StopRule, TrialSource
from evalsweep.orchestrator.execution.tools import Toolbox
from evalsweep.orchestrator.execution.trial import Record, TrialRunner
from evalsweep.orchestrator.files import DISK_FULL
from evalsweep.orchestrator.planning import settings
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.scoring.version import SCORING_VERSION
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.index import Index
from evalsweep.orchestrator.store.plan import Plan, RunLimits, now
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.sweeps import endings
from evalsweep.orchestrator.sweeps.endings import Ending, Interrupts
from evalsweep.orchestrator.workspace.formats.parsing import read_text
from evalsweep.providers.secrets.keys import Keys

if TYPE_CHECKING:
    from evalsweep.orchestrator.execution.early_stop import EarlyStop
    from evalsweep.orchestrator.execution.race import Race

TICK, PROGRESS_EVERY, SAVE_EVERY = 0.05, 0.55, 0.5  # seconds


def limits_for(state: SweepState, options: RunOptions) -> RunLimits:
    """The limits that the sweep last ran under, with those that the options change."""
    return msgspec.structs.replace(state.limits, **settings.flagged(options))


def check_runnable(plan: Plan, limits: RunLimits, keys: Keys, options: RunOptions) -> None:
    """Raises what can be known without contacting anything."""
    if plan.imported:
        message = f"Sweep {plan.id} was made elsewhere, so its code and addresses are not trusted here."
        raise EvalsError("imported_sweep", message, "Resume it where it was made, and export it again.")
    batch.check_supported(plan)
    if limits.max_cost is not None:
        for name in plan.called_models():
            check_bounded(name, plan.models[name])
    choice.check(plan, keys, options)


def check_previewable(plan: Plan, limits: RunLimits, keys: Keys, options: RunOptions, notes: list[str]) -> None:
    """As `check_runnable`, but a missing key is only noted, since a dry run is of use before there is one."""
    try:
        check_runnable(plan, limits, keys, options)
    except EvalsError as error:
        if error.code != "missing_key":
            raise
        notes.append(error.message)


class JournalLedger(Ledger):
    """Counts spending in the journal, so that a cap holds across resumes."""

    def __init__(self, state: SweepState, record: Record) -> None:
        self.state, self.record = state, record

    @property
    def spent_usd(self) -> float:
        return self.state.spent_usd

    def hold(self, usd: float) -> None:
        self.record(journal.Held(usd))

    def pay(self, usd: float) -> None:
        """The cost was journaled with its reply."""


class Session:
    """Runs a sweep until it is whole or stopped. Hold the sweep's claim while it does.

    `run` does it all. One who brings trials of their own calls `begin`, `work`, `save` and `close`."""

    scheduler: Scheduler

    def __init__(self, sweep: SweepFolder, keys: Keys, options: RunOptions, emit: Emit, interrupts: Interrupts) -> None:
        self.sweep, self.keys, self.options, self.emit, self.interrupts = sweep, keys, options, emit, interrupts
        self.state = SweepState(sweep)
        self.plan, self.limits = self.state.plan, limits_for(self.state, options)
        check_runnable(self.plan, self.limits, keys, options)
        self.events = Events(sweep.event_log)
        self.writer = journal.Writer(sweep.journal)
        self._unwritten: list[journal.Entry] = []  # what was paid for after the disk filled

    async def run(self, warnings: list[str]) -> Ending:
        with closing(self):
            self._start(warnings)
            error = (cause := await self.work(self._scheduler)) and endings.resumable(cause, self.sweep)
            try:
                self._write_last()
                error = endings.conclude(self.state, error, self.events.warn, self._write, now())
                self.writer.sync()
            except OSError as failure:
                error = endings.resumable(endings.store_failure(failure), self.sweep)
        ending = Ending(self.state.summary(), error)
        self._announce(ending)
        if not (self.interrupts.signals or self.sweep.is_draft):
            with suppress(sqlite3.Error, OSError):  # the next query catches up anyway
                Index(self.sweep.root, self.events.warn).add(self.state)
        return ending

    def begin(self) -> None:
        """Journals that this process has taken the sweep up."""
        self._write(journal.Began(now(), self.limits, self.state.damaged_lines))
        self.writer.reserve()

    def close(self) -> None:
        self.writer.close()

    def _start(self, warnings: list[str]) -> None:
        self.sweep.cancel_marker.unlink(missing_ok=True)
        if damaged := self.state.summary().damaged_lines if self.state.damaged_lines else 0:
            warnings = [*warnings, f"Damaged lines in the journal: {damaged}. What they held is done again."]
        for reopened in self.state.reopenings():
            self._write(reopened)
        self.begin()
        counts = self.state.progress()
        self.events.post(
            "start",
            sweep=self.plan.id,
            total=counts["total"],
            done=counts["done"],
            models=counts["models"],
            **self.plan.variants(),
        )
        for warning in [*warnings, *self._edited_files(), *self._corrected_scorers()]:
            self.events.warn(warning)
        self.emit(self.events.take())

    def _edited_files(self) -> Iterator[str]:
        """Users' code runs from the workspace, so that a fix to it can be resumed with."""
        for name, text in self.plan.files.items():
            with suppress(OSError, UnicodeDecodeError):  # the code's own failure says more
                if read_text(self.sweep.root / name) != text:
                    yield f"{name} has changed since the sweep began. Earlier results stand as they were."

    def _corrected_scorers(self) -> Iterator[str]:
        for run in self.plan.runs:
            tally = self.state.tallies[run.id]
            unfinished = any(map(tally.to_do, range(len(tally.status))))
            results = (result for _, result in self.state.results(run.id))
            if unfinished and changes.scoring_differs(self.sweep, run, results, {self.plan.scoring, SCORING_VERSION}):
                yield (
                    f"Run {run.id} began under scoring version {self.plan.scoring}, and earlier results stand as they"
                    f" were. Once it ends, `evals rescore --run {run.id}` scores them all alike."
                )

    async def work(self, schedule: Callable[[TrialRunner], Scheduler]) -> EvalsError | None:
        """Returns why the sweep is not whole, if it is not."""
        plan, stop_reason = self.plan, partial(self.interrupts.reason, self.sweep)
        async with AsyncExitStack() as stack:
            try:
                backend = await stack.enter_async_context(
                    choice.backend_for(plan, self.keys, self.options, self.events.warn, stop_reason)
                )
            except EvalsError as failure:
                return failure
            ledger = JournalLedger(self.state, self.record)
            engine = Engine(self.sweep.root, self.limits, self.events, ledger, plan.shards)
            await stack.enter_async_context(engine)
            engine.shipped_files = {} if self.options.cluster in (None, LOCAL) else plan.files
            engine.add({name: plan.models[name] for name in plan.called_models()}, backend.connect)
            toolbox = await stack.enter_async_context(aclosing(Toolbox(backend.grader.resources)))
            self.scheduler = schedule(TrialRunner(self.state, engine, backend.grader, toolbox, self.record))
            engine.budget.on_run_out.append(lambda: self.scheduler.stop_calling(endings.over_budget(self.state)))
            async with anyio.create_task_group() as chores:
                for chore in (self._watch, self._show, self._keep_saving):
                    chores.start_soon(chore)
                await self.scheduler.run()
                chores.cancel_scope.cancel()
        if self.scheduler.halted_by and self.scheduler.halted_by.code == "cancelled":
            try:
                await batch.pass_cancel_on(self.state, self.keys, self._write)
            except EvalsError as failure:
                return failure
        return endings.shortfall(self.scheduler)

    def _scheduler(self, runner: TrialRunner) -> Scheduler:
        """Where each way of running plugs in: batch jobs as the source, and early ends and the cap as rules."""
        plan, engine, early = self.plan, runner.engine, self._early_end()
        for decision in early.overdue() if early else ():
            self._write(decision)
        source: TrialSource = PendingTrials(self.state, engine, early.order if early else None)
        rules: list[StopRule] = [early] if early else []
        if plan.batch:
            from evalsweep.orchestrator.backends.batch.jobs import BatchedTrials

            source = BatchedTrials(source, self.state, engine, self.keys, self.record, wait=not self.options.no_wait)
        elif engine.budget.cap and (len(plan.runs) > 1 or plan.judges or plan.use_cases[0].multi_step):
            from evalsweep.orchestrator.execution.admission import CapRule

            rules.append(CapRule(self.state, engine.budget, runner.memory.active))
        return Scheduler(source, runner, rules)

    def _early_end(self) -> "Race | EarlyStop | None":
        """The rule that may end runs before their last case. It also sets the order of the cases."""
        if self.plan.race:
            from evalsweep.orchestrator.execution.race import Race

            return Race(self.state)
        if self.plan.stop_early:
            from evalsweep.orchestrator.execution.early_stop import EarlyStop

            return EarlyStop(self.state, self.events.warn)
        return None

    def _write(self, entry: journal.Entry) -> None:
        self.state.apply(entry, self.writer.append(entry))

    def save(self) -> None:
        """Puts all that `work` did on the disk, or raises `OSError`."""
        self._write_last()
        self.writer.sync()

    def _write_last(self) -> None:
        """Frees the reserve, and writes there what a full disk had no room for."""
        self.writer.use_reserve()
        for entry in self._unwritten:
            self._write(entry)

    def record(self, entry: journal.Entry) -> None:
        """Journals work under way. A journal that can't be written stops the sweep.
        Replies in flight are still waited for, and go into the reserve when nothing else is competing for it."""
        try:
            self._write(entry)
        except OSError as error:
            is_bought = (
                isinstance(entry, journal.Replied | journal.Judged | journal.UserSaid) and not entry.answer.cached
            )
            if is_bought or isinstance(entry, journal.ToolRan) or (isinstance(entry, journal.Held) and entry.usd < 0):
                self._unwritten.append(entry)
            self.scheduler.stop_calling(endings.store_failure(error))
            raise Halted from None

    async def _watch(self) -> None:
        progress_at = time.monotonic()
        while True:
            await anyio.sleep(TICK)
            if reason := self.interrupts.reason(self.sweep):
                self.scheduler.stop(reason, self.interrupts.at_once)
            self.events.fold()
            if time.monotonic() - progress_at >= PROGRESS_EVERY:
                progress_at = time.monotonic()
                self.events.post("progress", **self.state.progress())

    async def _show(self) -> None:
        while True:
            await anyio.sleep(TICK)
            if self.events.outbox:
                size, items = self.events.waiting_characters, self.events.take()
                try:  # in a thread, so that a slow reader can't make paid calls time out
                    with anyio.CancelScope(shield=True):  # or the end of the sweep could drop what was taken
                        await anyio.to_thread.run_sync(self.emit, items)
                except OSError as error:  # a terminal that is closed also sends a signal
                    stop = self.scheduler.stop_calling if error.errno in DISK_FULL else self.scheduler.stop
                    stop(self.interrupts.reason(self.sweep) or endings.closed_pipe(error))
                del items
                self.events.waiting_characters -= size
                self.scheduler.wake()

    async def _keep_saving(self) -> None:
        cache, saved_at = self.scheduler.engine.cache, time.monotonic()
        while True:
            await anyio.sleep(TICK)
            is_due = time.monotonic() - saved_at >= SAVE_EVERY
            if is_due or cache.unwritten_bytes > 2**20:
                with anyio.CancelScope(shield=True):
                    await cache.flush()
                self.scheduler.wake()
            if is_due:
                saved_at = time.monotonic()
                try:
                    await anyio.to_thread.run_sync(self.writer.sync)
                except OSError as error:
                    self.scheduler.stop_calling(endings.store_failure(error))

    def _announce(self, ending: Ending) -> None:
        events, error = self.events, ending.error
        events.fold(final=True)
        if error and error.code == "output_closed":  # the envelope will reach no one
            events.warn(f"{error.message} {error.suggestion}", code=error.code)
        for warning in endings.score_warnings(self.state, ending.summary):
            events.warn(warning)
        can_resume = error and error.exit != Exit.GATE and not endings.would_recur(error)
        unfinished = {"resume": f"evals run --resume {self.plan.id}"} if can_resume else {}
        events.post("end", sweep=self.plan.id, status=ending.summary.status, **self.state.progress(), **unfinished)
        with suppress(OSError):  # a reader that left now has missed nothing that is not stored
            self.emit(events.take())
