"""Two-sided p-values for paired differences, and Holm's correction."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evalsweep.orchestrator.analysis.rounding import ALPHA

Floats = NDArray[np.float64]
SEED, DRAWS = 20261225, 19_999
MOST_EXACT = 200_000  # different sums that are worth listing
MOST_FLIPPED = 128  # sizes of difference. Smaller ones each hold under 1% of the variance, so their sum is normal.


def sign_flip(differences: Floats) -> float:
    """The chance of a sum this far from zero, if each difference were as likely to have the other sign.

    Where all differences have one size, that is the exact McNemar test."""
    sizes, counts = np.unique(np.abs(differences[differences != 0]), return_counts=True)
    # Sums that equal the one seen count against it, whatever float error does to them.
    seen = abs(math.fsum(differences)) - 1e-9 * float(sizes.max(initial=0))
    if seen <= 0:
        return 1.0
    is_listed = len(sizes) == 1 or np.log1p(counts).sum() <= math.log(MOST_EXACT)
    return _reported((_listed if is_listed else _sampled)(sizes, counts, seen))


def _listed(sizes: Floats, counts: NDArray[np.intp], seen: float) -> float:
    sums, chances = np.zeros(1), np.ones(1)
    for size, count in zip(sizes, counts, strict=True):
        sums = np.add.outer(sums, size * (2 * np.arange(count + 1) - count)).ravel()
        chances = np.multiply.outer(chances, _binomial(int(count))).ravel()
    return float(f"{chances[np.abs(sums) >= seen].sum():.12g}")  # so that float error decides no later rounding


def _binomial(count: int) -> Floats:
    """The chance of each number of heads in `count` tosses, worked out from the middle so that nothing overflows.

    Loading scipy for it would take 16 MB."""
    heads = np.arange((count + 1) // 2, count)
    upper = np.cumprod(np.append(1.0, (count - heads) / (heads + 1)))
    ways = np.append(upper[::-1][: (count + 1) // 2], upper)
    return np.asarray(ways / ways.sum())


def _sampled(sizes: Floats, counts: NDArray[np.intp], seen: float) -> float:
    random = np.random.RandomState(SEED)  # unlike `default_rng`, the same in every version of numpy
    small, large = slice(-MOST_FLIPPED), slice(-MOST_FLIPPED, None)
    sums = random.normal(0, math.sqrt((counts[small] * sizes[small] ** 2).sum()), DRAWS)
    for size, count in zip(sizes[large], counts[large], strict=True):
        ups = random.randint(0, 2, DRAWS, np.bool_) if count == 1 else random.binomial(count, 0.5, DRAWS)
        sums += size * (2.0 * ups - count)
    return (int((np.abs(sums) >= seen).sum()) + 1) / (DRAWS + 1)


def holm(p_values: Sequence[float], tests: int = 0) -> list[float]:
    """The corrected values, in the order given. `tests` may count further ones, which are taken as 1."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for step, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (max(tests, len(p_values)) - step) * p_values[position])
        corrected[position] = _reported(highest)
    return corrected


def holm_tarone(p_values: Sequence[float], least: Sequence[float]) -> list[float]:
    """Holm's correction, in which a test counts against a p-value only if it could have been as low (Tarone).

    `least` has the lowest p-value that each test could have given. One that could never be significant never counts."""
    corrected, highest = [1.0] * len(p_values), 0.0
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    for step, position in enumerate(order):
        own = p_values[position]
        rivals = sum(least[other] < ALPHA and _reported(least[other]) <= own for other in order[step + 1 :])
        highest = max(highest, (1 + rivals) * own)
        corrected[position] = _reported(highest)
    return corrected


def _reported(chance: float) -> float:
    """Rounded before anything is decided, so that a verdict follows from the number shown."""
    return float(f"{min(1.0, max(chance, 1e-300)):.7g}")
