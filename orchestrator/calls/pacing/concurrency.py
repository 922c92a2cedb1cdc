"""How many calls to keep in flight. No I/O and no clock."""

import math
from statistics import fmean, median

FIRST_SIZE = 8  # a bad key costs no more requests than this
COHORT = 16
FEW_SLOTS = 100  # a first refusal with fewer in flight is put down to their number, as that is cheap to test


class AdaptiveConcurrency:
    """Grows with each prompt reply, and shrinks when replies queue or most calls are turned away.

    It judges cohorts of consecutive calls. A queue in the server slows even a cohort's fastest reply, and in
    proportion to the calls in flight. Longer answers can look the same, so a cut is an experiment: unless replies
    get faster in proportion, it is undone.
    """

    def __init__(self, most: int) -> None:
        self.most = most
        self.size = float(min(FIRST_SIZE, most))
        self._cut_before = 0  # calls up to this number were sent under an older size
        self._trouble_at = math.inf  # the size at which the service last pushed back
        self._calm = 0  # replies since then
        self._usual, self._usual_depth = math.inf, 1.0  # latency without a queue, and the most in flight that had it
        self._experiment: tuple[float, float] | None = None  # the latency and the size before the cut
        self._begin_cohort(0, FIRST_SIZE)

    def _begin_cohort(self, first: int, count: int = COHORT) -> None:
        self._cohort = range(first, first + count)
        self._latencies: list[float] = []
        self._depths: list[int] = []
        self._overloads = 0

    def cut(self, size: float, sent: int) -> None:
        self._trouble_at = min(self.size, 2 * size)
        self.size = max(1.0, min(size, self.size))
        self._calm, self._cut_before = 0, sent
        self._begin_cohort(sent)

    def open_to(self, size: float) -> None:
        """The service says that it takes this many, which stands until it shows otherwise."""
        if self._trouble_at == math.inf:
            self.size = max(self.size, min(self.most, size))

    def finished(self, number: int, depth: int, sent: int, latency: float | None, overload: bool = False) -> None:
        """`depth` calls were in flight when this one went. A failure has no latency."""
        if latency is not None and number >= self._cut_before and not self._experiment:
            self._grow(depth, latency)
        if number not in self._cohort:
            return
        self._depths.append(depth)
        self._overloads += overload
        if latency is not None:
            self._latencies.append(latency)
        if len(self._depths) >= 0.75 * len(self._cohort):  # a hung call must not hold up the verdict
            self._judge(sent, is_answering=latency is not None)

    def _grow(self, depth: int, latency: float) -> None:
        self._calm += 1
        if self._is_slow(latency):
            return
        if latency < 1.5 * self._usual < math.inf:
            self._usual_depth = max(depth, self._usual_depth)
        if depth > self._trouble_at:
            self._trouble_at = math.inf
        if self._trouble_at < math.inf:
            step = 1.0 if 2 * self.size < self._trouble_at else min(1.0, self._calm / 200)
        else:
            step = 3.0 if depth >= FIRST_SIZE and latency < 1.25 * self._usual < math.inf else 1.0
        self.size = max(self.size, min(self.most, self.size + step, (1 + max(step, 1)) * depth))

    def _is_slow(self, latency: float) -> bool:
        return latency > 2 * self._usual + 0.02

    def _judge(self, sent: int, is_answering: bool) -> None:
        latencies, depth, overloads = self._latencies, fmean(self._depths), self._overloads
        overloaded = is_answering and 2 * overloads >= len(self._depths)  # an outage says nothing of the size
        self._begin_cohort(sent)
        if overloaded:
            self.cut(min(depth, self.size) / 2, sent)
        elif len(latencies) >= 4:
            self._judge_latency(min(latencies), median(latencies), depth, sent)

    def _judge_latency(self, fastest: float, typical: float, depth: float, sent: int) -> None:
        experiment, self._experiment = self._experiment, None
        if experiment and not 0.15 * experiment[0] < fastest < 0.8 * experiment[0]:
            self._usual, self._usual_depth, self.size, self._trouble_at = typical, depth, experiment[1], math.inf
        elif not self._is_slow(fastest):
            self._usual_depth = depth if typical < self._usual / 2 else max(depth, self._usual_depth)
            self._usual = min(self._usual, typical)
        elif fastest > 3 * self._usual * max(1.0, depth / self._usual_depth):  # more than a queue would explain
            self._usual, self._usual_depth = typical, depth
        elif 2 * depth >= self.size:
            self._experiment = (fastest, self.size)
            self.cut(depth / 2, sent)


class Slots:
    """The most calls that a service holds at once. It shows when calls are turned away twice at the same depth.

    One more is soon tried, and then ever more. Each time that the same limit is met, it is trusted for longer.
    """

    def __init__(self) -> None:
        self.count: int | None = None
        self.full_at = 0  # where it turned every further call away, which makes any refusal near there count
        self._met_at = 0.0
        self._trust, self._doubling = 0.0, 0.3  # seconds
        self.held: int | None = None  # at the last refusal
        self._replies = 0

    def wait(self, now: float, in_flight: int) -> float:
        if self.count is None or in_flight < self.count:
            return 0.0
        return self._met_at + self._trust + self._doubling * math.log2(in_flight - self.count + 1) - now

    def explains(self, now: float, held: int, replies: int, spread: float, latency: float) -> bool:
        """A call was turned away with `held` others in flight, give or take `spread`. `replies` counts all so far."""
        if self.held is None:
            is_again = held < FEW_SLOTS
        else:
            is_again = replies > self._replies and abs(held - self.held) <= spread
        is_same = held > 0 and (0 <= held - self.count <= 2 + spread if self.count else is_again)
        self.full_at *= held > 0.7 * self.full_at
        is_same |= 0 < held < 1.3 * self.full_at
        self.held, self._replies = held, replies
        if is_same:
            self.limit_to(now, held, latency)
        else:
            self.count = None
        return is_same

    @property
    def is_proven(self) -> bool:
        return self.count is not None and self._trust > 0.5

    def also_refused(self, held: int) -> None:
        """Refusals of calls that went together come back in any order, and the shallowest tells most."""
        self.held = min(held, self.held or 0)
        self.count = self.count and max(1, min(held, self.count))

    def ramp_from(self, now: float, count: int, latency: float) -> None:
        self.count, self._met_at, self._trust, self._doubling = count, now, 0.0, min(0.3, latency or 0.3)

    def limit_to(self, now: float, count: int, latency: float) -> None:
        self._trust = min(max(1.0, 40 * latency / count), max(0.5, 3 * self._trust)) if self.count else 0.5
        self.count, self._met_at, self._doubling = count, now, 0.3
