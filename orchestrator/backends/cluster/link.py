"""The driver's side of the stream to one worker."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from evalsweep.orchestrator.backends.cluster.protocol import Begin, Cancel, Channel, Complete, Finish, Measure

Job = Begin | Complete | Measure
AHEAD = 0.1  # seconds of scoring that a worker is handed in advance


class WorkerLost(Exception):
    """The worker went away with the job, which it may have done."""


class Link:
    """Sends jobs to one worker, matches its answers to them, and counts those still open."""

    def __init__(self, name: str, threads: int, comm: Any, on_room: Callable[[], None]) -> None:
        self.name, self.threads, self.channel, self.on_room = name, threads, Channel(comm), on_room
        self.calls = self.scorings = 0
        self._open: dict[int, tuple[Job, asyncio.Future[Any]]] = {}
        self._numbers = itertools.count(1)
        self._scored_at: deque[float] = deque()

    def spare_scorings(self) -> int:
        """Quick scorers are sent in bulk. Slow ones wait on the driver, for whichever worker is free first."""
        since = time.monotonic() - AHEAD
        while self._scored_at and self._scored_at[0] < since:
            self._scored_at.popleft()
        return 2 * self.threads + len(self._scored_at) - self.scorings

    def start(self, job: Job, answer: "asyncio.Future[Any]") -> None:
        """Cancelling `answer` cancels the job."""
        number = next(self._numbers)
        self._open[number] = job, answer
        self.calls += isinstance(job, Complete)
        self.scorings += isinstance(job, Measure)
        self.channel.send(number, job)
        answer.add_done_callback(lambda _: self._cancel(number))

    def _cancel(self, number: int) -> None:
        if number in self._open:
            self._close(number)
            self.channel.send(number, Cancel())
            self.on_room()

    def _close(self, number: int) -> "asyncio.Future[Any]":
        job, answer = self._open.pop(number)
        self.calls -= isinstance(job, Complete)
        if isinstance(job, Measure):
            self.scorings -= 1
            self._scored_at.append(time.monotonic())
        return answer

    def finish(self) -> None:
        self._open.clear()  # so that no `Cancel` follows
        self.channel.send(0, Finish())

    async def run(self) -> None:
        """Hands out answers until the stream closes."""
        flushing = asyncio.create_task(self.channel.keep_flushing())
        try:
            while batch := await self.channel.receive():
                for number, outcome in batch:
                    if number in self._open and not (answer := self._close(number)).done():
                        answer.set_result(outcome)
                self.on_room()
        finally:
            flushing.cancel()
            self.channel.comm.abort()
            for number in list(self._open):
                if not (answer := self._close(number)).done():
                    answer.set_result(WorkerLost(self.name))
