"""Three ways to know how fast to send: told by the user, told by headers, or learned from 429s.

None does I/O or reads a clock. Each `wait` returns the seconds until a request may go.
"""

import math

from providers.records import Quota


class Ceiling:
    """A configured limit, spread evenly, since a service may enforce 60 a minute as 1 a second."""

    LATENESS = 0.02  # a timer that fires this late costs no throughput

    def __init__(self, per_minute: float) -> None:
        self.rate = per_minute / 60
        self.free_at: float | None = None

    def wait(self, now: float) -> float:
        return 0.0 if self.free_at is None else self.free_at - now

    def spend(self, now: float, amount: float) -> None:
        start = now if self.free_at is None else max(self.free_at, now - self.LATENESS)
        self.free_at = start + amount / self.rate


class Mirror:
    """Our copy of one of the service's token buckets, corrected by each response's headers.

    Its size is the most that was ever seen to remain, so it spends a second's burst or a minute's.
    """

    def __init__(self, now: float, quota: Quota, size: float, level: float) -> None:
        self.rate, self.size = quota.per_second, size
        self.level, self.filled_at = min(level, size), now
        self.corrections = 0.0
        self.newest_ticket = -1

    def _refill(self, now: float) -> None:
        # A shade slow, because our clock and the network's delay are not the service's.
        self.level = min(self.size, self.level + (now - self.filled_at) * self.rate * 0.99)
        self.filled_at = now

    def wait(self, now: float, amount: float) -> float:
        self._refill(now)
        margin = min(0.2 * self.size, 0.25 * self.rate)
        shortfall = min(amount + margin, self.size) - self.level
        return shortfall / self.rate if shortfall > 1e-6 else 0.0

    def spend(self, now: float, amount: float) -> float:
        """Returns the level that this request's response should report, for `observe`."""
        self._refill(now)
        self.level -= amount
        return self.level - self.corrections

    def observe(self, now: float, quota: Quota, ticket: int, charged: float, expected: float | None) -> None:
        self._refill(now)
        self.rate, self.size = quota.per_second, max(self.size, quota.remaining + charged)
        if expected is None or ticket < self.newest_ticket:
            return
        error = quota.remaining - (expected + self.corrections)
        if error < 0 or quota.remaining > 0:  # 0 may stand for a debt
            self.level = min(self.size, self.level + error)
            self.corrections += error
        self.newest_ticket = ticket


class LearnedRate:
    """Requests a second, unlimited until the first 429.

    A service's bucket is empty at each 429, so what it accepted between two of them is its rate. We go
    just under that, then ever faster, to find out whether the limit has risen or a neighbour has left.
    """

    def __init__(self) -> None:
        self.base: float | None = None
        self.measured = 0.0
        self._recent, self._sent_at = 0.0, -math.inf  # sends in about the last second
        self._accepted, self._counted_from = 0, 0.0
        self._growing_from, self._patience = 0.0, 1.0
        self._free_at = 0.0

    def rate(self, now: float) -> float:
        if self.base is None:
            return math.inf
        age = max(0.0, now - self._growing_from) / self._patience
        return self.base * (1 + 0.05 * (age + age**3))

    def wait(self, now: float) -> float:
        return 0.0 if self.base is None else self._free_at - now

    def spend(self, now: float) -> None:
        self._recent = self._recent * math.exp(self._sent_at - now) + 1
        self._sent_at = now
        self._accepted += 1
        self._free_at = max(self._free_at, now - 0.5) + 1 / self.rate(now)

    def refund(self) -> None:
        self._accepted -= 1

    def slow_down(self, now: float, pause: float) -> None:
        elapsed = now - self._counted_from
        if self.base is None:
            self.base, self._accepted, self._counted_from = max(0.7 * self._recent, 0.5), 0, now
        elif elapsed > 0 and (self._accepted >= 20 or (self._accepted >= 3 and elapsed >= 5)):
            # The estimate falls slowly, or 429s that come at random would talk it down to nothing.
            self.measured = max(self._accepted / elapsed, self.measured * 0.5 ** (elapsed / 10))
            self.base, self._patience = 0.95 * self.measured, max(1.0, 40 / self.measured)
            self._accepted, self._counted_from = 0, now
        else:
            self.base = max(0.75 * self.rate(now), self.measured / 2 or 0.5)
            self._patience = 1.0
        self._growing_from = now + pause
        self._free_at = now + 1 / self.base
