"""Three ways to know how fast to send: told by the user, told by headers, or learned from 429s.

None does I/O or reads a clock. Each `wait` returns the seconds until a request may go.
"""

import math
from typing import NamedTuple

from evalsweep.providers.records import Quota

LATENESS = 0.02  # a timer that fires this late costs no throughput


class Ceiling:
    """A configured limit, spread evenly, since a service may enforce 60 a minute as 1 a second."""

    def __init__(self, per_minute: float) -> None:
        self.rate = per_minute / 60
        self.free_at: float | None = None

    def wait(self, now: float) -> float:
        return 0.0 if self.free_at is None else self.free_at - now

    def spend(self, now: float, amount: float) -> None:
        start = now if self.free_at is None else max(self.free_at, now - LATENESS)
        self.free_at = start + amount / self.rate


class BucketReading(NamedTuple):
    """Where a `HeaderBucket` stood when a request was sent."""

    expected: float  # the level that the response should report, less the corrections so far
    own: float  # all that we had spent
    assumed: float  # all that we took everyone to have spent
    overtakable: float  # what we sent just before, which may reach the service later


class HeaderBucket:
    """Our copy of one of the service's token buckets, corrected by each response's headers.

    Its size is the most that was ever seen to remain, so it spends a second's burst or a minute's.
    Where others drain the bucket too, each of our requests stands for theirs as well, so that
    processes which know nothing of each other act as one.
    """

    MOST_CROWD = 32

    def __init__(self, now: float, quota: Quota, size: float, level: float) -> None:
        self.rate, self.size = quota.per_second, size
        self.level, self.filled_at = min(level, size), now
        self.crowd = 1.0  # what everyone spends for each unit that we do
        self._corrections = self._own = self._assumed = self._just_sent = 0.0
        self._seen = BucketReading(0.0, 0.0, 0.0, 0.0)  # of the newest request that was answered

    def _refill(self, now: float) -> None:
        # A shade slow, because our clock and the network's delay are not the service's.
        self.level = min(self.size, self.level + (now - self.filled_at) * self.rate * 0.99)
        self._just_sent *= math.exp((self.filled_at - now) / 0.05)
        self.filled_at = now

    def wait(self, now: float, amount: float) -> float:
        self._refill(now)
        margin = min(self.size, self.rate) * min(self.crowd - 0.8, 0.5)
        shortfall = min(amount + margin, self.size) - self.level
        return shortfall / self.rate if shortfall > 1e-6 else 0.0

    def spend(self, now: float, amount: float) -> BucketReading:
        self._refill(now)
        expected = self.level - amount - self._corrections
        mark = BucketReading(expected, self._own + amount, self._assumed + amount, self._just_sent)
        self.level -= amount * self.crowd
        self._assumed += amount * self.crowd
        self._own += amount
        self._just_sent += amount
        return mark

    def observe(self, now: float, quota: Quota, charged: float, mark: BucketReading | None) -> None:
        self._refill(now)
        self.rate, self.size = quota.per_second, max(self.size, quota.remaining + charged)
        if mark is None or mark.own <= self._seen.own:
            return
        error = quota.remaining - (mark.expected + self._corrections)
        if error > 0:  # 0 may stand for a debt
            error = max(0.0, error - mark.overtakable) if quota.remaining else 0.0
        self.level = min(self.size, self.level + error)
        self._corrections += error
        own, everyone = mark.own - self._seen.own, mark.assumed - self._seen.assumed - error
        weight = 1 - math.exp(-own / max(0.3 * self.rate / self.crowd, 8 * charged, 1))
        self.crowd = min(self.MOST_CROWD, max(1.0, self.crowd + weight * (everyone / own - self.crowd)))
        self._seen = mark


class LearnedRate:
    """Requests a second, unlimited until the first 429.

    A service's bucket is empty at each 429, so what it accepted between two of them is its rate. We go
    just under that, then ever faster, to find out whether the limit has risen or a neighbour has left.
    """

    SAMPLE = 12  # accepted requests that make a measurement
    SLOWEST = 0.05

    def __init__(self) -> None:
        self.base: float | None = None
        self._recent, self._sent_at = 0.0, -math.inf  # sends in about the last second
        self._first, self._first_at, self._refused = 0, 0.0, 0  # the 429 that began this measurement, and those since
        self._growing_from, self._patience = 0.0, 1.0
        self._free_at, self._slack = 0.0, 0.0
        self._falls: list[float] = []  # measurements, each lower than the one before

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
        gap = 1 / self.rate(now)
        self._free_at = max(self._free_at, now - self._slack) + gap
        self._slack = max(LATENESS, self._slack - gap / 2)

    def count_refusal(self, number: int) -> None:
        self._refused += number > self._first

    def slow_down(self, number: int, sent_at: float, resume_at: float) -> None:
        """Request `number`, which went at the present rate, got a 429 that was counted."""
        accepted, elapsed = number - self._first - self._refused, max(sent_at - self._first_at, 1e-6)
        rate, most = self.rate(sent_at), (accepted + 2) / elapsed
        if self.base is not None and accepted >= max(self.SAMPLE, 2 * self._refused) and most < 2 * rate:
            self.base = self._measured(accepted / elapsed)
            self._patience = max(1.0, (30 if accepted > 24 else 6) / self.base)  # a rough figure is tested sooner
        else:
            guess = 0.7 * self._recent if self.base is None else max(min(0.8 * rate, most), rate / 4)
            self.base = max(guess, self.SLOWEST)
            self._patience = max(0.25, 4 / self.base)
        if accepted >= self.SAMPLE or rate == math.inf:
            self._first, self._first_at, self._refused = number, sent_at, 0
        self._growing_from = resume_at
        self._slack = 0.7 * (resume_at - sent_at)  # what the bucket gains in a pause is ours to spend
        self._free_at = max(resume_at - self._slack, sent_at + 1 / self.base)

    def _measured(self, rate: float) -> float:
        self._falls = [*self._falls, rate] if self._falls and rate < 0.98 * self._falls[-1] else [rate]
        if len(self._falls) <= 3:
            return 0.96 * rate
        # Slowing down has not helped, so these 429s are not about our pace.
        before, self._falls = self._falls[0], []
        return 2 * before
