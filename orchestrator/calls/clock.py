"""The time that lanes go by, which stands still while the process does."""

import asyncio
import threading
import time
from collections.abc import Callable

TICK = 0.1  # seconds
PAUSE = 1.0  # so long with no sign of life means that the process was stopped, or the machine asleep


class Clock:
    """Ticks from its first reading until it is closed, and calls each of `on_tick` with the time."""

    def __init__(self) -> None:
        self.on_tick: list[Callable[[float], None]] = []
        self.resumed_at = -1.0  # from the last pause
        self._lost = self._alive_at = self._ticked_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._closed = threading.Event()

    def now(self) -> float:
        real = time.monotonic()
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(TICK, self._tick)
            threading.Thread(target=self._show_life, daemon=True).start()
        elif (silence := real - self._alive_at) > PAUSE:
            self._lost += silence
            self.resumed_at = real - self._lost
        self._alive_at = real
        return real - self._lost

    def _show_life(self) -> None:
        """In a thread, since a model that blocks the event loop is slow, and not paused."""
        while not self._closed.wait(TICK):
            if (real := time.monotonic()) - self._alive_at <= PAUSE:
                self._alive_at = real

    def _tick(self) -> None:
        now, before = self.now(), self._ticked_at
        self._timer, self._ticked_at = asyncio.get_running_loop().call_later(TICK, self._tick), now
        if now - before < PAUSE < now - self.resumed_at:  # replies that came meanwhile are read before any deadline
            for listener in self.on_tick:
                listener(now)

    def close(self) -> None:
        self._closed.set()
        if self._timer:
            self._timer.cancel()
