"""Decides which trial starts next, and when no more do. It feeds each model only as fast as its lane takes calls."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, closing
from functools import partial
from typing import Protocol

import anyio

from evalsweep.orchestrator.calls.client import Halted
from evalsweep.orchestrator.calls.lane import QUEUED, Signal
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.execution.trial import TrialRunner
from evalsweep.orchestrator.execution.workers import Workers
from evalsweep.orchestrator.records.results import Failure
from evalsweep.orchestrator.store import journal

TrialSource = Callable[[str], AsyncGenerator[Trial]]  # a model's trials, in the order to start them

GRACE = 5.0  # seconds for the calls in flight, once the sweep is stopped
MOST_WAITING = 2000  # trials of one model that wait for a retry or a scorer, and results that wait to be shown


class StopRule(Protocol):
    """Watches results as they come, and may hold a run back or end it early."""

    def may_start(self, trial: Trial) -> bool:
        """Asked once the trial has room, and no earlier rule holds it. If not, it is asked again as trials end."""

    def observe(self, run: str, trial: int) -> Sequence[journal.Entry]:
        """Called once the trial's result is in the state. Returns what it has decided, to be journaled."""


class Scheduler:
    """Starts the trials of `source` as far as the lanes and `rules` allow, and has `runner` do each."""

    def __init__(self, source: TrialSource, runner: TrialRunner, rules: Sequence[StopRule] = ()) -> None:
        self.source, self.runner, self.rules = source, runner, rules
        self.state, self.engine, self.events = runner.state, runner.engine, runner.engine.events
        self.halted_by: EvalsError | None = None
        self.last_failure: Failure | None = None
        self._is_stopping = False
        self._memory, self._active = runner.memory, runner.memory.active
        clients = self.engine.clients
        self._room = {
            run.model: clients[run.model].lane.room if run.model in clients else Signal()
            for run in self.state.plan.runs
        }
        self._work = anyio.CancelScope()

    async def run(self) -> None:
        with self._work:
            async with anyio.create_task_group() as tasks:
                with closing(Workers(tasks, isolated=bool(self.state.plan.callables()))) as workers:
                    async with anyio.create_task_group() as feeders:
                        for model in self._room:
                            feeders.start_soon(self._feed, workers, model)

    def stop_calling(self, reason: EvalsError) -> None:
        """Starts no more calls. Those in flight finish, and replies that are at hand are still scored."""
        self.halted_by = self.halted_by or reason
        self.engine.halt()
        self.wake()

    def stop(self, reason: EvalsError, at_once: bool = False) -> None:
        """Starts no more trials. Calls in flight are paid for, so unless `at_once` they get a moment to finish."""
        self._is_stopping = True
        self._work.deadline = min(self._work.deadline, anyio.current_time() + (0 if at_once else GRACE))
        self.stop_calling(reason)

    def wake(self) -> None:
        """Has every model look again whether its next trial may start."""
        for room in self._room.values():
            room.fire()

    async def _feed(self, workers: Workers, model: str) -> None:
        count, client = 0, self.engine.clients.get(model)
        async with aclosing(self.source(model)) as trials:
            async for trial in trials:
                if count % QUEUED == 0 or (client and client.lane.health.is_down):
                    await anyio.lowlevel.checkpoint()  # lets the last few reach the lane and be counted
                count += 1
                if not await self._turn(trial):
                    return
                if self.state.tallies[trial.run.id].to_do(trial.number):
                    self._memory.start(model, size := trial.size)
                    workers.start(partial(self._do, trial, size))

    async def _turn(self, trial: Trial) -> bool:
        """Waits until the trial may start. False if it never will."""
        needs_call = trial.needs_call
        while not (self._is_stopping or (self.halted_by and needs_call)):
            if self._has_room(trial.run.model, needs_call):
                if not (self.rules and self._is_held(trial)):
                    return True
                if self.halted_by:
                    break
            await self._room[trial.run.model].wait()
        return False

    def _is_held(self, trial: Trial) -> bool:
        is_wanted = self.state.tallies[trial.run.id].to_do(trial.number)
        return is_wanted and not all(rule.may_start(trial) for rule in self.rules)

    def _has_room(self, model: str, needs_call: bool) -> bool:
        if len(self.events.outbox) > MOST_WAITING or not self._memory.fits(model):
            return False
        if not needs_call:
            return self._active[model] < MOST_WAITING
        client = self.engine.clients[model]
        is_open = client.stopped_by is not None or client.lane.has_room
        return is_open and self._active[model] < client.lane.limiter.window.size + MOST_WAITING

    async def _do(self, trial: Trial, size: int) -> None:
        try:
            result = await self.runner.run(trial)
            self.events.add(result)
            self.last_failure = result.error or self.last_failure
            for rule in self.rules:
                for decision in rule.observe(trial.run.id, trial.number):
                    self.runner.record(decision)
        except Halted:
            pass
        finally:
            self._memory.end(trial.run.model, size)
            if self.rules:
                self.wake()
            else:
                self._room[trial.run.model].fire()
