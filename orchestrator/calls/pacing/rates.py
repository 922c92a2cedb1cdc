"""Three ways to know how fast to send: told by the user, told by headers, or learned from 429s.

None does I/O or reads a clock. Each `wait` returns the seconds until a request may go.
"""

import math
from collections import deque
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

    def refund(self, amount: float) -> None:
        if self.free_at is not None:
            self.free_at -= amount / self.rate


class BucketReading(NamedTuple):
    """Where a `HeaderBucket` stood when a request was sent."""

    expected: float  # the level that the response should report, less the corrections so far
    own: float  # all that we had spent
    assumed: float  # all that we took everyone to have spent
    overtakable: float  # what we sent just before, which may reach the service later
    recent: float  # what we spent, with this one, in the time that the quota takes to fill


class HeaderBucket:
    """Our copy of one of the service's token buckets, corrected by each response's headers.

    Its size is the most that was ever seen to remain, so it spends a second's burst or a minute's.
    Where others drain the bucket too, each of our requests stands for theirs as well, so that
    processes which know nothing of each other act as one.

    A window gives back later than a bucket, which looks like a neighbour. So nobody is blamed for
    what we spent ourselves, and where that is just what is missing, we count as a sliding window does.

    A window of a second has moved on before its headers arrive, and each refusal costs a second's wait. So once one
    surprises us, we send evenly at its rate, which any kind of quota takes, unless that is refused too.
    """

    MOST_CROWD = 128
    LONGEST_WINDOW = 300.0  # seconds

    def __init__(self, now: float, quota: Quota, size: float, level: float) -> None:
        self.rate, self.size = quota.per_second, size
        self.level, self.filled_at = min(level, size), now
        self.crowd = 1.0  # what everyone spends for each unit that we do
        self._corrections = self._own = self._assumed = self._just_sent = 0.0
        self._seen = BucketReading(0.0, 0.0, 0.0, 0.0, 0.0)  # of the newest request that was answered
        self._log: deque[tuple[float, float]] = deque()  # when we spent how much of `_recent`
        self._recent, self._is_sliding, self._is_alone = 0.0, False, False
        self._counts_requests, self._surprises, self._surprised_at = quota.unit == "requests", 0, now
        self._is_even, self._even_at = False, now  # and if so, when the next may go

    @property
    def _span(self) -> float:
        return min(1.002 * self.size / self.rate + LATENESS, self.LONGEST_WINDOW)

    def _refill(self, now: float) -> None:
        # A shade slow, because our clock and the network's delay are not the service's.
        self.level = min(self.size, self.level + (now - self.filled_at) * self.rate * 0.99)
        self._just_sent *= math.exp((self.filled_at - now) / 0.05)
        self.filled_at, expired = now, now - self._span
        while self._log and self._log[0][0] <= expired:
            self._recent -= self._log.popleft()[1]

    def empty_until(self, now: float, then: float, amount: float) -> None:
        """The service has room for no more than `amount` before then, as a window has."""
        self._refill(now)
        if then > now:
            self.level = amount - (then - now) * self.rate

    def crowded_out(self, amount: float) -> None:
        """A request that seemed to fit was refused. Even so, one goes every few seconds, to see who is left."""
        has_held = self._is_even and self.filled_at > self._surprised_at + 10
        self._surprises, self._surprised_at = 1 if has_held else self._surprises + 1, self.filled_at
        self._is_even = self._counts_requests and 0.8 < self.size / self.rate < 1.2 and self._surprises <= 2
        if not self._is_alone:
            self.crowd = max(self.crowd, min(2 * self.crowd, 4 * self.rate / amount, self.MOST_CROWD))

    def can_hold(self, amount: float) -> bool:
        """If not, waiting would not help."""
        return amount <= max(self.size, 60 * self.rate, 1)

    def wait(self, now: float, amount: float) -> float:
        self._refill(now)
        if self._is_even:
            return self._even_at - now
        if self._is_sliding:
            return self._log[0][0] + self._span - now if self._log and self._recent + amount > self.size else 0.0
        margin = min(self.size, self.rate) * min(self.crowd - 0.8, 0.5)
        shortfall = min(amount + margin, self.size) - self.level
        return shortfall / self.rate if shortfall > 1e-6 else 0.0

    def spend(self, now: float, amount: float) -> BucketReading:
        self._refill(now)
        if self._is_even:  # a window holds whole requests
            self._even_at = max(self._even_at, now - LATENESS) + 1.025 / min(self.rate, max(1, int(self.size)))
        expected = self.level - amount - self._corrections
        self._log.append((now, amount))
        self._recent += amount
        mark = BucketReading(expected, self._own + amount, self._assumed + amount, self._just_sent, self._recent)
        self.level -= amount * self.crowd
        self._assumed += amount * self.crowd
        self._own += amount
        self._just_sent += amount
        return mark

    def observe(self, now: float, quota: Quota, charged: float, mark: BucketReading | None) -> None:
        self._refill(now)
        is_newest, change = mark is not None and mark.own > self._seen.own, quota.per_second / self.rate
        if self._span < self.LONGEST_WINDOW and not 0.9 < change < 1.1:
            if not is_newest and self._seen.own:  # a slow reply tells of the quota before it changed
                return
            self.size *= change
        self.rate, self.size = quota.per_second, max(self.size, quota.remaining + charged)
        if mark is None or not is_newest:
            return
        error = quota.remaining - (mark.expected + self._corrections)
        if error > 0:  # 0 may stand for a debt
            error = max(0.0, error - mark.overtakable) if quota.remaining else 0.0
        elif error > -1:  # what remains is rounded down
            error = 0.0
        unexplained, slack = self.size - quota.remaining - mark.recent, mark.overtakable + 1 + 0.02 * self.size
        self._is_alone = unexplained <= slack < 0.2 * self.size
        self._is_sliding = self._is_alone and unexplained >= -slack and (self._is_sliding or error < -slack)
        self.level = min(self.size, self.level + error)
        self._corrections += error
        own, everyone = mark.own - self._seen.own, mark.assumed - self._seen.assumed - error
        everyone = min(everyone, own) if self._is_alone else everyone
        weight = 1 - math.exp(-own / max(0.3 * self.rate / self.crowd, 8 * charged, 1))
        self.crowd = min(self.MOST_CROWD, max(1.0, self.crowd + weight * (everyone / own - self.crowd)))
        is_full = charged and quota.remaining + charged >= 0.8 * self.size
        if is_full and (self.crowd > 6 or self.size < 4 * charged):  # it is going to waste, so others have left
            self.crowd = max(1.0, self.crowd / 2)
        elif charged and not (error or quota.remaining):  # an empty bucket shows nothing, so we find out by trying
            self.crowd = max(1.0, 0.98 * self.crowd)
        self._seen = mark


class LearnedRate:
    """Requests a second, unlimited until the first 429.

    A quota of any kind is spent at the end of each spell of 429s, so what was accepted between two such ends is its
    rate. We go just under that, then ever faster, to find out whether the limit has risen, a neighbour has left, or
    there never was one. A figure that the next one bears out is trusted for longer.
    """

    SAMPLE = 12  # accepted requests that make a measurement
    SLOWEST = 0.1
    LONGEST_GAP = 6.0  # seconds between the calls that probe a spell

    def __init__(self) -> None:
        self.base: float | None = None
        self._recent, self._sent_at = 0.0, -math.inf  # sends in about the last second
        self._start: tuple[int, float] | None = None  # of this measurement: the requests accepted until then, and when
        self._end = (-1, 0.0)  # the same at the last 429
        self._is_measured = True  # so the next spell starts a new measurement
        self._spell_at = self._pace = 0.0  # when the last spell began, and how fast we were going
        self._before = 0.0  # the measurement before this one
        self._measured = 0.0
        self._was_long = False  # the spell at its start
        self._falls: list[float] = []  # measurements, each lower than the one before
        self._growing_from, self._trust = 0.0, 1.0
        self._free_at, self._slack = 0.0, 0.0
        self._verdict_takes = 0.0  # seconds to wait after a probe, in which it would be refused

    def rate(self, now: float) -> float:
        if self.base is None:
            return math.inf
        age = max(0.0, now - self._growing_from) / self._trust
        return self.base * (1 + 0.025 * math.expm1(1.6 * min(age, 20)))

    def wait(self, now: float) -> float:
        return 0.0 if self.base is None else self._free_at - now

    def spend(self, now: float) -> None:
        self._recent = self._recent * math.exp(self._sent_at - now) + 1
        self._sent_at = now
        if self.base is not None:
            gap = 1 / self.rate(now)
            self._free_at = max(max(self._free_at, now - self._slack) + gap, now + self._verdict_takes - LATENESS)
            self._slack, self._verdict_takes = max(LATENESS, self._slack - gap / 2), 0.0

    def slow_down(self, now: float, accepted: int, sent_at: float, asked: float) -> None:
        """A request that went at the present rate got a 429, after `accepted` others in all. `asked` is a wait."""
        is_overtaken = self.base is not None and sent_at - self._end[1] < 4 * (now - sent_at)
        is_new_spell = accepted > self._end[0] + 3 * is_overtaken  # calls that go together arrive in any order
        if is_new_spell:
            self._begin_spell(sent_at, accepted)
        self._end = (accepted, sent_at + asked * (asked > 1))  # a wait of 1 s may stand for any shorter one
        spell = self._end[1] - self._spell_at
        self.base = max(self.SLOWEST, self._estimate(accepted, spell))
        lasted = sent_at - self._spell_at
        gap = max(
            min(1 / self.base, max(1.0, 0.5 / self.base)),
            lasted * (0.3 if self._pace > 10 else 1),
            min(2 * lasted, 0.3),
        )
        resume_at = max(sent_at + min(gap, self.LONGEST_GAP), now + asked)
        self._growing_from = resume_at
        self._slack = 0.7 * min(resume_at - sent_at, 1.0) * is_new_spell  # what a bucket gains meanwhile is ours
        self._free_at = resume_at - self._slack * (asked > 0)
        self._verdict_takes = 0.0 if is_new_spell else 1.5 * (now - sent_at) + LATENESS

    def _begin_spell(self, sent_at: float, accepted: int) -> None:
        if self._is_measured:
            self._was_long = self._end[0] >= 0 and self._end[1] - self._spell_at >= 3
        self._spell_at, self._pace = sent_at, min(self.rate(sent_at), self._recent * (1 if self.base is None else 1.5))
        self._pace = min(self._pace, accepted or 1)
        if self._is_measured and self._end[0] >= 0:
            self._start, self._before = self._end, self._measured
            is_fall = self._falls and self._measured < 0.98 * self._falls[-1]
            self._falls = [*self._falls, self._measured] if is_fall else [self._measured]

    def _estimate(self, accepted: int, spell: float) -> float:
        """Also sets how long the estimate is trusted."""
        if self._start is None:
            self._measured, guess = 0.0, 0.7 * self._pace / (1 + min(spell, 3.0) / 2)
        else:
            count, elapsed = accepted - self._start[0], max(self._end[1] - self._start[1], 1e-6)
            self._is_measured, self._measured = count >= self.SAMPLE, count / elapsed
            if len(self._falls) >= 3 and self._is_measured and self._measured < 0.98 * self._falls[-1]:
                guess, self._falls = 2 * self._falls[0], []  # slowing down has not helped: pace is not the cause
            elif spell < 3 < elapsed and 1 < self._pace > 4 * self._measured and count:
                guess = self._pace / 2  # we were not asking for all that we could get
            elif self._is_measured and (spell < 3 or self._was_long or self._measured > 0.7 * self._before > 0):
                rate = 0.96 * min(self._measured, 2 * self._pace)
                is_borne_out = abs(self._measured - self._before) < 0.1 * rate
                self._trust = min(max(2.0, 30 / rate), 40.0) if is_borne_out else max(0.8, 4 / rate)
                return rate
            elif spell < 3 or self._pace < 1:
                guess = max(min(0.85 * self._pace, (count + 1) / elapsed), self._pace / 4)
            else:
                guess = self._pace / 2  # one long spell may have been a passing storm
        self._trust = max(0.25, min((3 if self._start else 1) / guess, 1.0 if spell > 10 else math.inf))
        return guess
