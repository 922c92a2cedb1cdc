"""How many calls to keep in flight. No I/O and no clock."""

import math
from statistics import fmean, median

FIRST_SIZE = 8  # a bad key costs no more requests than this
COHORT = 16


class AdaptiveConcurrency:
    """Doubles each round trip until the service pushes back, and then grows gently.

    It judges cohorts of consecutive calls. A queue in the server slows even a cohort's fastest
    reply, which a long tail of latencies does not. Longer answers do too, so a cut is an experiment:
    if replies get no faster, it is undone.
    """

    def __init__(self, most: int) -> None:
        self.most = most
        self.size = float(min(FIRST_SIZE, most))
        self.cut_before = 0  # calls up to this number were sent under an older size
        self._doubling_until = math.inf
        self._calm = 0  # replies since the last cut
        self._usual = math.inf  # latency without a queue
        self._experiment: tuple[float, float] | None = None  # the latency and the size before the cut
        self._begin_cohort(0, FIRST_SIZE)

    def _begin_cohort(self, first: int, count: int = COHORT) -> None:
        self._cohort = range(first, first + count)
        self._latencies: list[float] = []
        self._depths: list[int] = []
        self._overloads = 0

    def cut(self, size: float, sent: int) -> None:
        self.size = max(1.0, min(size, self.size))
        if self._calm or self._doubling_until == math.inf:  # an outage is one setback, not many
            self._doubling_until = self.size
        self._calm, self.cut_before = 0, sent
        self._begin_cohort(sent)

    def reopen(self) -> None:
        """The last cut was made for the wrong reason."""
        self._doubling_until = math.inf

    def finished(self, number: int, depth: int, sent: int, latency: float | None, overload: bool) -> None:
        """`depth` calls were in flight when this one went. A failure has no latency."""
        if latency is not None and number >= self.cut_before:
            self._calm += 1
            if 2 * depth >= self.size and not self._experiment and not self._is_slow(latency):
                step = 1.0 if self.size < self._doubling_until else min(1.0, self._calm / 600)
                self.size = min(self.most, self.size + step)
        if number not in self._cohort:
            return
        self._depths.append(depth)
        self._overloads += overload
        if latency is not None:
            self._latencies.append(latency)
        if len(self._depths) >= 0.75 * len(self._cohort):  # a hung call must not hold up the verdict
            self._judge(sent)

    def _is_slow(self, latency: float) -> bool:
        return latency > 2 * self._usual + 0.02

    def _judge(self, sent: int) -> None:
        latencies, depth, overloads = self._latencies, fmean(self._depths), self._overloads
        overloaded = 2 * overloads >= len(self._depths)
        self._begin_cohort(sent)
        if overloaded:
            self.cut(min(depth, self.size) / 2, sent)
        elif len(latencies) >= 4:
            self._judge_latency(min(latencies), median(latencies), depth, sent)

    def _judge_latency(self, fastest: float, typical: float, depth: float, sent: int) -> None:
        experiment, self._experiment = self._experiment, None
        if experiment and fastest > 0.8 * experiment[0]:
            self._usual, self.size = typical, experiment[1]
            self.reopen()
        elif self._is_slow(fastest):
            self._experiment = (fastest, self.size)
            self.cut(depth / 2, sent)
        else:
            self._usual = min(self._usual, typical)
