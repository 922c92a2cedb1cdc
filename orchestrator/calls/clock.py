"""The time that lanes go by, which stands still while the process does."""

import asyncio
import time
from collections.abc import Callable

TICK = 0.1  # seconds
PAUSE = 1.0  # a tick this late means that the process was stopped, or the machine asleep


class Clock:
    """Ticks from its first reading until it is closed, and calls each of `on_tick` with the time."""

    def __init__(self) -> None:
        self.on_tick: list[Callable[[float], None]] = []
        self.resumed_at = -1.0  # from the last pause
        self._lost = 0.0
        self._read_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        real = time.monotonic()
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
        elif real - self._read_at > PAUSE:
            self._lost += real - self._read_at
            self.resumed_at = real - self._lost
        self._read_at = real
        return real - self._lost

    def _tick(self) -> None:
        now = self.now()
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
        if now - self.resumed_at > PAUSE:  # replies that came during a pause are read before any deadline is
            for listener in self.on_tick:
                listener(now)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
