"""A queue in front of one quota, and the deadlines of the calls that it has let go."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from evalsweep.orchestrator.calls.clock import Clock
from evalsweep.orchestrator.calls.pacing.health import History
from evalsweep.orchestrator.calls.pacing.limiter import Limiter, Load, Ticket
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Reply
from evalsweep.providers.stopwatch import Stopwatch

QUEUED = 8  # calls that it is worth having at the door
LONGEST_PREPARATION = 60.0  # seconds, or the timeout if that is longer


class Signal:
    """Wakes whoever is waiting, and costs next to nothing when no one is."""

    def __init__(self) -> None:
        self._event: asyncio.Event | None = None

    async def wait(self) -> None:
        self._event = self._event or asyncio.Event()
        await self._event.wait()

    def fire(self) -> None:
        if self._event:
            self._event.set()
            self._event = None


@dataclass(slots=True, eq=False)
class Waiter:
    """A call in the lane's queue."""

    load: Load
    history: History
    check: Callable[[], None]
    joined_after: int  # so many calls had been sent
    turn: "asyncio.Future[Ticket]"


@dataclass(slots=True, eq=False)
class Flight:
    """A call on its way. Make it inside `deadline`, which the lane sets off."""

    ticket: Ticket
    timed_from: float
    deadline: asyncio.Timeout = field(default_factory=lambda: asyncio.timeout(None))
    preparation: Stopwatch = field(default_factory=Stopwatch)


class Lane:
    """Calls go first come, first served, when the limiter allows. One timer serves them all."""

    def __init__(self, limiter: Limiter, clock: Clock, timeout: float) -> None:
        self.limiter, self.health, self.clock, self.timeout = limiter, limiter.health, clock, timeout
        self.room = Signal()  # the queue got shorter
        self.idle = Signal()
        self._queue: deque[Waiter] = deque()
        self._flights: set[Flight] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        clock.on_tick.append(self._expire)

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self.limiter.in_flight)

    @property
    def has_room(self) -> bool:
        """While the service is down, there is room for one request that it has not seen, to probe it with."""
        if self.health.is_down:
            sent = self.limiter.sent
            return not any(waiter.joined_after == sent and not waiter.history.failures for waiter in self._queue)
        return len(self._queue) < QUEUED

    async def enter(self, load: Load, history: History, check: Callable[[], None]) -> Flight:
        """Waits for a turn. `check` raises if the call is no longer wanted. Follow it with `leave`."""
        check()
        now = self.clock.now()
        if not self._queue and not self.limiter.wait(now, load):
            ticket = self.limiter.start(now, load, history)
        else:
            ticket = await self._queue_up(load, history, check)
            ticket.sent_at = self.clock.now()
        flight = Flight(ticket, ticket.sent_at)
        self._flights.add(flight)
        return flight

    async def _queue_up(self, load: Load, history: History, check: Callable[[], None]) -> Ticket:
        waiter = Waiter(load, history, check, self.limiter.sent, asyncio.get_running_loop().create_future())
        self._queue.append(waiter)
        if len(self._queue) == 1:
            self._dispatch()
        try:
            ticket = await waiter.turn
            check()
        except BaseException:
            if not waiter.turn.cancel() and not waiter.turn.cancelled() and not waiter.turn.exception():
                self.limiter.failed(self.clock.now(), waiter.turn.result(), None)
            self._dispatch()
            raise
        return ticket

    def leave(self, flight: Flight, outcome: Reply | CallError | None) -> float:
        """Returns the call's latency in seconds. `outcome` is None if it was cancelled."""
        self._flights.remove(flight)
        now, ticket = self.clock.now(), flight.ticket
        latency = max(0.0, now - ticket.sent_at - flight.preparation.seconds)
        if isinstance(outcome, Reply):
            self.limiter.succeeded(now, ticket, outcome, latency if ticket.sent_at > self.clock.resumed_at else None)
        else:
            self.limiter.failed(now, ticket, outcome)
        self._dispatch()
        return latency

    def wake(self) -> None:
        """Sends away the waiting calls that are no longer wanted."""
        self._queue = deque(filter(_is_wanted, self._queue))
        self._dispatch()
        self.idle.fire()

    def _dispatch(self) -> None:
        queue, now = self._queue, self.clock.now()
        while queue:
            waiter = self._probe() if self.health.is_down else queue[0]
            if _is_wanted(waiter):
                if wait := self.limiter.wait(now, waiter.load):
                    self._dispatch_at(now, now + wait)
                    break
                waiter.turn.set_result(self.limiter.start(now, waiter.load, waiter.history))
            queue.remove(waiter)
        if self.has_room:
            self.room.fire()
        if not self.is_busy:
            self.idle.fire()

    def _probe(self) -> Waiter:
        """The newest of those that have failed least, since the scheduler brings it from elsewhere in the suite."""
        sign = -1 if self.health.wants_repeat else 1
        return min(reversed(self._queue), key=lambda one: (one.history.is_suspect, sign * one.history.failures))

    def _dispatch_at(self, now: float, then: float) -> None:
        if then < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = then
            self._timer = asyncio.get_running_loop().call_later(max(then - now, 0.001), self._ring)

    def _ring(self) -> None:
        self._timer_at = math.inf
        self._dispatch()

    def _expire(self, now: float) -> None:
        for flight in self._flights:
            flight.timed_from = max(flight.timed_from, self.limiter.queued_until(flight.ticket))
            allowed = self.timeout + flight.preparation.seconds
            if flight.preparation.is_under_way:
                allowed = max(allowed, LONGEST_PREPARATION)
            if now - flight.timed_from >= allowed and flight.deadline.when() is None:
                flight.deadline.reschedule(0)


def _is_wanted(waiter: Waiter) -> bool:
    """If not, it is told why."""
    if waiter.turn.done():
        return False
    try:
        waiter.check()
    except Exception as reason:
        waiter.turn.set_exception(reason)
        return False
    return True
