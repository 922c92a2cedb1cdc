"""The 95% interval of a mean score. Every run ends here, so it does not load numpy."""

import itertools
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def score_interval(scores: Sequence[float], groups: Sequence[str | None]) -> tuple[float, float]:
    """`scores` has one mean a case, and `groups` each case's group, if it has one.

    For passes and fails with no groups, this is Wilson's interval exactly."""
    count = len(scores)
    mean = math.fsum(scores) / count
    low, high = mean_interval(mean, math.fsum((score - mean) ** 2 for score in scores) / count, count)
    sizes = Counter(group for group in groups if group is not None)
    if len(sizes) == sizes.total():
        return low, high
    residuals: defaultdict[str | int, float] = defaultdict(float)
    for position, (score, group) in enumerate(zip(scores, groups, strict=True)):
        residuals[position if group is None else group] += score - mean
    squared_sizes = count + sum(size * (size - 1) for size in sizes.values())
    variance = math.fsum(residual**2 for residual in residuals.values()) / squared_sizes
    grouped = mean_interval(mean, variance, count**2 / squared_sizes)  # uneven groups count as fewer even ones
    return min(low, grouped[0]), max(high, grouped[1])


def mean_interval(mean: float, variance: float, count: float) -> tuple[float, float]:
    """Of the mean of `count` independent values from 0 to 1 that have this variance."""
    return mean - _reach(mean, variance, count), mean + _reach(1 - mean, variance, count)


def _reach(room: float, variance: float, count: float) -> float:
    """How far the true mean may lie towards the end of the scale that is `room` away.

    As in Wilson's interval, a candidate mean is tested with the variance that it would bring: that of
    the scores seen, mixed with enough scores at that end. So equal scores never give a width of zero."""
    if room < 1e-12:
        return max(room, 0.0)
    spare = Z**2 * (room - variance / room)
    scale = count + Z**2
    return min(room, (spare + math.sqrt(spare**2 + 4 * scale * Z**2 * variance)) / (2 * scale))


def cluster_numbers(groups: Iterable[str | None]) -> Sequence[int]:
    """Each case's cluster, counted from 0. A cluster is a group, or a case that has none."""
    fresh = itertools.count()
    of_group = defaultdict[str, int](fresh.__next__)
    return array("q", (of_group[group] if group else next(fresh) for group in groups))
