"""Gets one model's replies into the journal through batch jobs. The scheduler then has them scored.

A job is journaled, and the journal synced, before it is sent. One that has no id is looked for in the
service's list before its trials are sent again, so no kill makes a job be paid for twice.
"""

import os
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import anyio
from msgspec.structs import replace

from evalsweep.orchestrator.backends.batch.support import api_for
from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.client import Halted, ModelClient, warn_of_ending
from evalsweep.orchestrator.engine import Engine
from evalsweep.orchestrator.execution.admission import Levels, first_request
from evalsweep.orchestrator.execution.scheduler import TrialSource
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.execution.trial import Record
from evalsweep.orchestrator.records.results import Answer, Failure
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.journal import Batched
from evalsweep.orchestrator.store.plan import now
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.batches.base import BatchApi, Status, Undecided
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import ModelSpec, Reply
from evalsweep.providers.secrets.keys import Keys

T = TypeVar("T")
Key = tuple[str, int]  # a run, and a trial's number
FIRST_POLL, SLOWEST_POLL = 0.2, 60.0
SETTLING = 10.0  # seconds that a service may take to list a job whose sender died


@dataclass
class Draft:
    """A job that is being put together."""

    job: Batched
    lines: list[bytes]
    size: int = 0


def _in_batch(spec: ModelSpec) -> ModelSpec:
    return replace(spec, price=spec.price and pricing.in_batch(spec.price))


class CapShares:
    """Keeps one model's jobs from taking the part of a cost cap that would bring the others to the same cases."""

    def __init__(self, state: SweepState) -> None:
        self.levels = Levels(state)
        self._finished = dict(self.levels.begun)
        self._usd = {
            run.model: pricing.worst_cost(_in_batch(state.plan.models[run.model]), first_request(state, run)) or 0.0
            for run in state.plan.runs
        }

    def reach(self, run: str, passed: int) -> None:
        """So many of the run's unfinished trials have a reply, or are in a job."""
        self.levels.begun[run] = max(self.levels.begun[run], self._finished[run] + passed)

    def leave(self, model: str) -> None:
        """It will send no more jobs."""
        self._usd[model] = 0.0

    def owed(self, model: str) -> float:
        return self.levels.owed(model, self._usd.__getitem__)


class BatchedTrials:
    """A `TrialSource` that yields a model's trials once batch jobs have answered them, or have given up on them.
    Without `wait`, it only sends the jobs and collects those that are done."""

    def __init__(
        self, pending: TrialSource, state: SweepState, engine: Engine, keys: Keys, record: Record, wait: bool
    ) -> None:
        self.pending, self.state, self.engine = pending, state, engine
        self.keys, self.record, self.wait = keys, record, wait
        self.shares = CapShares(state)

    async def __call__(self, model: str) -> AsyncGenerator[Trial]:
        client = self.engine.clients[model]
        jobs = BatchJobs(self.state, client, api_for(client.spec, self.keys), self.pending, self.record, self.shares)
        await jobs.fill(self.wait)
        self.shares.leave(model)
        async with aclosing(self.pending(model)) as trials:
            async for trial in trials:
                if not trial.needs_call or jobs.gave_up(trial):
                    yield trial


class BatchJobs:
    """Sends, polls and collects the jobs of one model."""

    def __init__(
        self,
        state: SweepState,
        client: ModelClient,
        api: BatchApi,
        pending: TrialSource,
        record: Record,
        shares: CapShares,
    ) -> None:
        self.state, self.client, self.api, self.pending, self.record = state, client, api, pending, record
        self.shares = shares
        self.failures: dict[Key, CallError] = {}  # of trials that are given up
        self.attempts: Counter[Key] = Counter()
        self._most = api.MOST_REQUESTS
        self._queue_is_small = False
        self._unsent = True  # some trials may be in no job
        self._starved = 0.0  # the worst cost of the next trial, if the budget has no room for it
        self._missed_since: dict[str, float] = {}

    def jobs(self) -> list[Batched]:
        return [job for job in self.state.open_batches() if job.model == self.client.name]

    def gave_up(self, trial: Trial) -> bool:
        """Gives the trial its failure, unless it is left for a later resume."""
        key = trial.run.id, trial.number
        if fault := self.failures.get(key):
            trial.failure, trial.attempts = Failure(fault.code, fault.message), self.attempts[key]
        return fault is not None

    def _in_jobs(self) -> set[Key]:
        return {(run, number) for job in self.jobs() for run, numbers in job.trials.items() for number in numbers}

    async def fill(self, wait: bool) -> None:
        """Returns when every trial has a reply or is given up, or, without `wait`, once all are sent."""
        client, pause, paid = self.client, FIRST_POLL, self._paid()
        async with aclosing(self.api):
            try:
                while not client.is_over:
                    with client.budget.expecting(refund=True):
                        await self._step()
                    is_last_hope = self._starved and not self._owed()  # or one that is behind may use what is left
                    if is_last_hope and not client.budget.is_open and not self.state.open_batches():
                        client.budget.run_out()
                    unsettled = self._unsent or not all(job.id for job in self.jobs())
                    if not (unsettled or (wait and (self.jobs() or self._starved))) or (not wait and pause > SETTLING):
                        return
                    if self._starved and paid < (paid := self._paid()):  # a cap takes many rounds of jobs
                        pause = FIRST_POLL
                    with client.budget.expecting(refund=bool(self.jobs())):
                        await client.sleep(pause)
                    pause = min(SLOWEST_POLL, pause * 1.3)
            except CallError as error:
                client.stop(error)
            except Halted:
                pass

    async def _step(self) -> None:
        for job in self.jobs():
            await self._check(job)
        has_room = self._starved and self.client.budget.left > self._starved + self._owed()
        if (self._unsent or has_room) and not (self._queue_is_small and self.jobs()):
            self._unsent, self._starved = False, 0.0
            await self._send_the_rest()

    def _paid(self) -> int:
        """How many replies the sweep has, of any model."""
        return sum(tally.spend.calls for tally in self.state.tallies.values())

    def _owed(self) -> float:
        return self.shares.owed(self.client.name)

    async def _persist(self, step: Callable[[], Awaitable[T]]) -> T:
        """Retries a step that is safe to repeat. Only a service that has taken a job is waited for."""
        return await self.client.retrying(partial(self._once, step), patient=bool(self.state.batch_ids()))

    async def _once(self, step: Callable[[], Awaitable[T]]) -> T:
        with anyio.move_on_after(self.state.limits.timeout), self.api.expecting():
            return await step()
        raise CallError(Fault.OVERLOADED, "timeout", "The batch API did not answer in time.", maybe_billed=True)

    async def _send_the_rest(self) -> None:
        spec, budget, passed = _in_batch(self.client.spec), self.client.budget, Counter[str]()
        draft, taken = self._draft(), self._in_jobs() | self.failures.keys()
        async with aclosing(self.pending(self.client.name)) as trials:
            async for trial in trials:
                passed[run := trial.run.id] += 1
                if not (trial.request and trial.needs_call) or (run, trial.number) in taken:
                    self.shares.reach(run, passed[run])
                    continue
                line = self.api.line(f"{draft.job.token}-{run}-{trial.number}", trial.request)
                if draft.lines and (len(draft.lines) >= self._most or draft.size + len(line) >= self.api.MOST_BYTES):
                    await self._send(draft)
                    if self._queue_is_small or self.client.is_over:
                        return None
                    draft = self._draft()
                    line = self.api.line(f"{draft.job.token}-{run}-{trial.number}", trial.request)
                worst = (budget.cap is not None and pricing.worst_cost(spec, trial.request)) or 0.0
                if worst and worst + self._owed() > budget.left:
                    self._starved = worst
                    return await self._send(draft)
                # Held at once: other models draw on the budget while this one reads the cache.
                draft.job.held_usd += worst
                budget.drafted += worst
                self.shares.reach(run, passed[run])
                draft.job.trials.setdefault(run, []).append(trial.number)
                draft.lines.append(line)
                draft.size += len(line) + 1
        return await self._send(draft)

    def _draft(self) -> Draft:
        return Draft(Batched(os.urandom(6).hex(), self.client.name, now(), {}), [])

    async def _send(self, draft: Draft) -> None:
        job = draft.job
        self.client.budget.drafted -= job.held_usd
        if not draft.lines or self.client.is_over:
            return
        self.record(job := replace(job, at=now()))
        try:
            found = await self._once(partial(self.api.create, job.token, draft.lines))
        except CallError as error:
            self.client.events.count("retry", job.model, error)
            if error.maybe_billed or error.fault in (Fault.TRANSIENT, Fault.OVERLOADED):
                return  # it may exist all the same, which `_check` finds out
            self._close(job, {}, error)
            await self.client.sleep(error.retry_after or 0.0)
            return
        self.record(replace(job, id=found))
        self.client.events.post("batch", model=job.model, job=found, status="submitted", count=job.requests)

    async def _check(self, job: Batched) -> None:
        found = job.id
        if not found:
            try:
                found = await self._persist(partial(self.api.find, job.token, job.requests, self.state.batch_ids()))
            except Undecided:
                return
            if not found:
                self._missed(job)
                return
            self.record(job := replace(job, id=found))
        status = await self._persist(partial(self.api.status, found))
        if status.ended:
            faults = await self._persist(partial(self._collect, job, status))
            self._close(job, faults, status.missing)
            self.client.events.post("batch", model=job.model, job=found, status="ended", count=job.requests)

    def _missed(self, job: Batched) -> None:
        missed_for = time.monotonic() - self._missed_since.setdefault(job.token, time.monotonic())
        age = (datetime.now(UTC) - datetime.fromisoformat(job.at)).total_seconds()
        if missed_for >= SETTLING or age >= self.state.limits.timeout + SETTLING:
            self._close(job, {}, CallError(Fault.TRANSIENT, "batch_failed", "The batch job never reached the service."))

    async def _collect(self, job: Batched, status: Status) -> dict[Key, CallError]:
        """Can be repeated: a trial that has its reply is passed over."""
        wanted = {f"{job.token}-{run}-{n}": (run, n) for run, numbers in job.trials.items() for n in numbers}
        faults = {}
        for path in status.results:
            async for custom_id, outcome in self.api.results(path):
                if not (key := wanted.get(custom_id)) or self.state.reply_at[key[0]][key[1]]:
                    continue
                if isinstance(outcome, Reply):
                    self._keep(key, outcome, job)
                else:
                    faults[key] = outcome
        return faults

    def _price(self, reply: Reply, job: Batched) -> float | None:
        return pricing.batch_price(self.client.spec.price, reply, datetime.fromisoformat(job.at))

    def _keep(self, key: Key, reply: Reply, job: Batched) -> None:
        warn_of_ending(self.client.events, self.client.spec, reply)
        self.record(journal.Replied(*key, Answer(reply, None, self._price(reply, job), self.attempts[key] + 1)))

    def _close(self, job: Batched, faults: dict[Key, CallError], missing: CallError | None) -> None:
        unknown = False
        for (run, _), failure in faults.items():
            usd = self._price(failure.bill, job) if failure.bill else None
            unknown |= failure.maybe_billed and usd is None
            if failure.bill:
                self.record(journal.Abandoned(run, usd))
        for run, numbers in job.trials.items():
            for number in numbers:
                if job.held_usd:
                    unknown |= any(
                        isinstance(step, journal.Replied) and step.answer.price_usd is None
                        for step in self.state.stored_steps(run, number)
                    )
                if not self.state.reply_at[run][number] and (fault := faults.get((run, number), missing)):
                    self._failed((run, number), fault, job)
        if missing and missing.code == "batch_queue_full":
            self._most = max(1, job.requests // 2) if len(self.jobs()) == 1 else self._most
            self._queue_is_small = True
        self._unsent = True
        self.record(replace(job, trials={}, closed=True, held_usd=job.held_usd if unknown else 0.0))

    def _failed(self, key: Key, fault: CallError, job: Batched) -> None:
        self.attempts[key] += 1
        if fault.fault.stops_model:
            self.client.stop(fault)
        if job.cancelled:  # by an earlier `sweep cancel`, which this resume overrules
            return
        retry = fault.fault.worth_retrying and fault.code != "batch_cancelled"
        if retry and self.attempts[key] <= self.state.limits.retries:
            self.client.events.count("retry", job.model, fault)
        else:
            self.failures[key] = fault
