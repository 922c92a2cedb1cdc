"""The 95% interval of a mean score."""

import math
from collections.abc import Sequence
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def wilson(share: float, cases: float) -> tuple[float, float]:
    centre = share + Z**2 / (2 * cases)
    spread = Z * math.sqrt(share * (1 - share) / cases + Z**2 / (4 * cases**2))
    scale = 1 + Z**2 / cases
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def score_interval(scores: Sequence[float], groups: Sequence[str | None]) -> tuple[float, float]:
    """`scores` has one mean a case, and `groups` each case's group, if it has one."""
    clusters = len({group for group in groups if group is not None}) + sum(g is None for g in groups)
    return wilson(math.fsum(scores) / len(scores), clusters)
