"""The run loop: feeds each model its trials, and journals replies and results as they come."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from evalsweep.orchestrator.backends.backend import Backend
from evalsweep.orchestrator.backends.batch import support
from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.calls.client import Call, Halted
from evalsweep.orchestrator.calls.lane import Signal
from evalsweep.orchestrator.engine import Callers
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.events import Emit, Events
from evalsweep.orchestrator.execution import trials
from evalsweep.orchestrator.execution.race import Race
from evalsweep.orchestrator.execution.stopping import Stopper, closed_pipe, over_budget, store_failure
from evalsweep.orchestrator.execution.trials import Trial
from evalsweep.orchestrator.records.results import Answer, Failure, Result
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.cache import Cache
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Reply, Request
from evalsweep.providers.secrets.keys import Keys

if TYPE_CHECKING:
    from evalsweep.orchestrator.backends.batch.jobs import BatchJobs

TICK, PROGRESS_EVERY, GRACE = 0.05, 0.55, 5.0  # seconds
QUEUED = 8  # trials that wait at a lane's door
MOST_WAITING = 2000  # trials of one model that wait for a retry or a scorer, and results that wait to be shown


class Runner:
    def __init__(
        self,
        state: SweepState,
        writer: journal.Writer,
        place: Backend,
        events: Events,
        emit: Emit,
        stopper: Stopper,
        keys: Keys,
        wait_for_batches: bool,
    ) -> None:
        self.keys, self.wait_for_batches = keys, wait_for_batches
        self.state, self.plan, self.writer, self.place = state, state.plan, writer, place
        self.events, self.emit, self.stopper = events, emit, stopper
        self.cache = Cache(state.sweep.root, state.pace.cache_days, events.warn)
        self.budget = Budget(
            state.pace.max_cost and state.pace.max_cost / self.plan.shards,
            lambda: state.spent_usd,
            lambda usd: self.record(journal.Held(usd)),
            lambda: self.halt(over_budget(state)),
        )
        models = {name: (self.plan.models[name], provider) for name, provider in place.providers.items()}
        self.callers = Callers(models, state.pace, self.budget, self.cache, events, self.plan.shards)
        self.race = Race(state) if self.plan.race else None
        self.halted_by: EvalsError | None = None
        self.last_failure: Failure | None = None
        self._active: Counter[str] = Counter()
        self._room = {
            run.model: Signal() if run.source else self.callers[run.model].lane.room for run in self.plan.runs
        }
        self._work = anyio.CancelScope()

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as chores:
                for chore in (self._watch, self._show, self._save):
                    chores.start_soon(chore)
                with self._work:
                    async with anyio.create_task_group() as tasks:
                        for model in self._room:
                            tasks.start_soon(self._feed, tasks, model)
                chores.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self.cache.aclose()

    def halt(self, reason: EvalsError) -> None:
        """Starts no more calls. Those in flight are paid for, so they get a moment to finish."""
        if self.halted_by:
            return
        self.halted_by = reason
        if reason.code != "max_cost_reached":
            self._work.deadline = anyio.current_time() + GRACE
        for caller in self.callers.values():
            caller.halt()
        self._wake_feeders()

    def record(self, entry: journal.Entry) -> None:
        try:
            offset = self.writer.append(entry)
            if isinstance(entry, journal.Batched):
                self.writer.sync()
        except OSError as error:
            self.halt(store_failure(error))
            raise Halted from None
        self.state.apply(entry, offset)

    async def _feed(self, tasks: TaskGroup, model: str) -> None:
        batcher = await self._batched(model) if self.plan.batch else None
        for chunk in trials.in_chunks(trials.unfinished(self.state, model)):
            hits = await self.cache.get([trial.key for trial in chunk if trial.key and not trial.answer])
            for count, trial in enumerate(chunk):
                if count % QUEUED == 0:
                    await anyio.lowlevel.checkpoint()  # lets the last few reach the lane and be counted
                hit = hits.get(trial.key or "")
                needs_call = not (hit or trial.answer or trial.failure)
                if batcher and needs_call and not batcher.gave_up(trial):
                    continue
                while not self._is_stopping and self._must_wait(trial, needs_call and not batcher):
                    await self._room[model].wait()
                if self._is_stopping or (self.halted_by and needs_call and not batcher):
                    return
                if self._is_wanted(trial):
                    self._active[model] += 1
                    tasks.start_soon(self._try, trial, hit)

    @property
    def _is_stopping(self) -> bool:
        """Replies that batch jobs brought are still scored once the budget has run out."""
        return bool(self.halted_by and not (self.plan.batch and self.halted_by.code == "max_cost_reached"))

    async def _batched(self, model: str) -> "BatchJobs":
        from evalsweep.orchestrator.backends.batch.jobs import BatchJobs

        caller = self.callers[model]
        batcher = BatchJobs(self.state, caller, support.api_for(caller.spec, self.keys), self.cache, self.record)
        await batcher.fill(self.wait_for_batches)
        return batcher

    def _is_wanted(self, trial: Trial) -> bool:
        return not self.state.tallies[trial.run.id].dropped

    def _must_wait(self, trial: Trial, needs_call: bool) -> bool:
        model = trial.run.model
        if self.race and self._is_wanted(trial) and not self.race.may_start(trial.run.id, trial.number):
            return True
        if len(self.events.outbox) > MOST_WAITING:
            return True
        if not needs_call or not (caller := self.callers.get(model)):
            return self._active[model] >= MOST_WAITING
        # A model that has yet to answer gets few trials to fail on.
        waiting = min(MOST_WAITING, 24 + caller.replies)
        return caller.lane.waiting >= QUEUED or self._active[model] >= caller.lane.limiter.window.size + waiting

    async def _try(self, trial: Trial, hit: Answer | None) -> None:
        try:
            result = await self._result(trial, hit)
            self.record(journal.Scored(trial.number, result))
            self.events.outbox.append(result)
            self.last_failure = result.error or self.last_failure
            if self.race:
                for dropped in self.race.observe(trial.run.id, trial.number):
                    self.record(dropped)
                self._wake_feeders()
        except Halted:
            pass
        finally:
            self._active[trial.run.model] -= 1
            self._room[trial.run.model].fire()

    async def _result(self, trial: Trial, hit: Answer | None) -> Result:
        if hit:
            hit.price_usd = pricing.repriced(self.plan.models[trial.run.model].price, hit, self.plan.batch)
            self._keep(trial, hit)
        elif trial.answer and trial.key and not trial.answer.cached:  # from a batch, or a process that was killed
            self.cache.put(trial.key, trial.run.model, trial.answer)
        if trial.failure and not trial.answer:
            return trials.result_of(self.plan, trial, trial.failure, trial.attempts)
        if not trial.answer and trial.request:
            call = Call(trial.request, partial(self._keep, trial), partial(self._is_wanted, trial))
            try:
                await self.callers[trial.run.model].ask(call)
            except CallError as error:
                return trials.result_of(self.plan, trial, Failure(error.code, error.message), call.attempts)
        assert trial.answer
        scorers = self.plan.use_cases[trial.run.use_case].scorers
        ask = partial(self._ask_for_scorer, trial)
        grade = await self.place.grader.grade(scorers, trial.case, trial.answer, trial.request, ask)
        return trials.result_of(self.plan, trial, grade)

    def _keep(self, trial: Trial, answer: Answer) -> None:
        trial.answer = answer
        if trial.key and not answer.cached:
            self.cache.put(trial.key, trial.run.model, answer)
        self.record(journal.Replied(trial.run.id, trial.number, answer))

    async def _ask_for_scorer(
        self, trial: Trial, model: str, request: Request, usable: Callable[[Reply], bool]
    ) -> Answer:
        key = trials.cache_key(self.plan.models[model], request)

        def keep(answer: Answer) -> None:
            self.record(journal.Judged(trial.run.id, trial.number, key if usable(answer.reply) else None, answer))

        stored = self.state.stored_verdict(trial.run.id, trial.number, key)
        return stored or await self.callers.ask_once(model, request, usable, keep)

    def _wake_feeders(self) -> None:
        for room in self._room.values():
            room.fire()

    async def _watch(self) -> None:
        progress_at = time.monotonic()
        while True:
            await anyio.sleep(TICK)
            if reason := self.stopper.reason(self.state.sweep):
                self.halt(reason)
            if self.stopper.at_once:
                self._work.cancel()
            self.events.fold()
            if time.monotonic() - progress_at >= PROGRESS_EVERY:
                progress_at = time.monotonic()
                self.events.post("progress", **self.state.progress())

    async def _show(self) -> None:
        while True:
            await anyio.sleep(TICK)
            if self.events.outbox:
                try:
                    # In a thread, so that a slow reader can't make paid calls time out.
                    await anyio.to_thread.run_sync(lambda: self.emit(self.events.take()))
                except OSError as error:
                    self.halt(closed_pipe(error))
                self._wake_feeders()

    async def _save(self) -> None:
        while True:
            await anyio.sleep(0.5)
            with anyio.CancelScope(shield=True):
                await self.cache.flush()
            try:
                await anyio.to_thread.run_sync(self.writer.sync)
            except OSError as error:
                self.halt(store_failure(error))

    def shortfall(self) -> EvalsError | None:
        """Why the sweep is not whole, the cause that the user must act on first."""
        stops = [from_call(c.stopped_by, name) for name, c in self.callers.items() if c.stopped_by]
        counts = self.state.progress()
        if not counts["errors"] and counts["done"] == counts["total"]:
            return None
        if self.halted_by and self.halted_by.exit > Exit.GATE:
            return self.halted_by
        if causes := sorted([*filter(None, [self.halted_by]), *stops], key=lambda cause: cause.exit):
            return causes[0]
        if jobs := self.state.open_batches():
            message = f"{sum(job.requests for job in jobs)} trials are in batch jobs, which can take 24 hours."
            return EvalsError("batch_pending", message, "", Exit.UNFINISHED, retryable=True)
        last = f" The last: {self.last_failure.message}" if self.last_failure else ""
        message = f"{counts['errors']} of {counts['total']} trials ended in an error.{last}"
        advice = ""
        if self.last_failure and self.last_failure.code == "scorer_error":
            advice = "After changing a scorer's or a judge's settings, use `evals rescore --run RUN`."
        return EvalsError("trial_errors", message, advice, Exit.UNFINISHED, retryable=True)
