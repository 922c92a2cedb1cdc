"""A queue in front of one quota."""

import math
import time
from collections.abc import Callable

import anyio

from evalsweep.orchestrator.calls.pacing.limiter import Limiter, Load, Ticket
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.error_responses import LONGEST_WAIT
from evalsweep.providers.records import Reply


class Signal:
    """Wakes whoever is waiting, and costs next to nothing when no one is."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    async def wait(self, seconds: float = math.inf) -> None:
        event = self._event = self._event or anyio.Event()
        if seconds == math.inf:
            await event.wait()
            return
        with anyio.move_on_after(max(seconds, 0.001)):
            await event.wait()

    def fire(self) -> None:
        if self._event:
            self._event.set()
            self._event = None


class Lane:
    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter
        self.waiting = 0
        self.room = Signal()  # the queue got shorter
        self._changed = Signal()
        self._head = anyio.Lock(fast_acquire=True)

    async def enter(self, load: Load, check: Callable[[], None]) -> Ticket:
        """Waits for a turn, first come first served. `check` raises if the call is no longer wanted."""
        self.waiting += 1
        try:
            async with self._head:
                while True:
                    check()
                    now = time.monotonic()
                    if not (wait := self.limiter.wait(now, load)):
                        return self.limiter.start(now, load)
                    if LONGEST_WAIT < wait < math.inf and self.limiter.quota_wait(now, load) > LONGEST_WAIT:
                        message = f"The service's headers allow no call for {wait:.0f} s."
                        raise CallError(Fault.EXHAUSTED, "quota_exhausted", message, "Wait until it renews.")
                    await self._changed.wait(wait)
        finally:
            self.waiting -= 1
            self.room.fire()

    def leave(self, ticket: Ticket, outcome: Reply | CallError | None) -> None:
        if isinstance(outcome, Reply):
            self.limiter.succeeded(time.monotonic(), ticket, outcome)
        else:
            self.limiter.failed(time.monotonic(), ticket, outcome)
        self._changed.fire()

    def wake(self) -> None:
        self._changed.fire()
        self.room.fire()
