"""The mean difference between two runs on the same cases: its interval, p-value and verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE, counted, rounded
from evalsweep.orchestrator.analysis.significance import Floats, sign_flip
from evalsweep.orchestrator.intervals import Z
from evalsweep.providers.records import Json

Z_POWER = Z + 0.8416  # found four times in five
FEWEST = 6  # differences, all one way, that can be significant


@dataclass
class Difference:
    """B's scores less A's, held as clusters. A cluster is a group, or a case that has none."""

    sums: Floats  # of B's scores less A's
    sizes: Floats  # in cases
    improved: int
    regressed: int

    @classmethod
    def of(cls, differences: ArrayLike, groups: Sequence[str | None] = ()) -> "Difference":
        values = _denoised(differences)
        clusters = cluster_numbers(groups) if any(groups) else np.arange(len(values))
        sums, sizes = _denoised(np.bincount(clusters, values)), np.bincount(clusters).astype(float)
        return cls(sums, sizes, int((values > 0).sum()), int((values < 0).sum()))

    @cached_property
    def cases(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def delta(self) -> float:
        mean = math.fsum(self.sums) / self.cases
        return mean if abs(mean) >= NOISE else 0.0

    @cached_property
    def p_value(self) -> float:
        return sign_flip(self.sums) if self.delta else 1.0

    @property
    def verdict(self) -> str:
        return "inconclusive" if self.p_value >= ALPHA else "better" if self.delta > 0 else "worse"

    @cached_property
    def ci(self) -> tuple[float, float]:
        """Rounded, and clear of zero exactly when the test says so."""
        return self._lower_end(1), 0.0 - self._lower_end(-1)

    def _lower_end(self, sign: int) -> float:
        delta, bound = sign * self.delta, _lower_bound(sign * self.sums, self.sizes)
        zero_is_ruled_out = delta > 0 and self.p_value < ALPHA
        bound = max(bound, delta / 1000) if zero_is_ruled_out else min(bound, 0.0)  # just clear of zero, at any scale
        return min(rounded(bound, 4), rounded(delta))

    def fields(self) -> Json:
        return {
            "cases": self.cases,
            **({"groups": len(self.sums)} if len(self.sums) < self.cases else {}),
            "delta": rounded(self.delta),
            "ci": self.ci,
            "p_value": self.p_value,
            "verdict": self.verdict,
            "improved": self.improved,
            "regressed": self.regressed,
        }

    def outlook(self) -> Json:
        """What an inconclusive comparison could have found, and what would settle it."""
        if self.verdict != "inconclusive":
            return {}
        moved = float(np.abs(self.sums).sum())
        squares = float((self.sums**2).sum())
        step = squares / moved if moved else float((self.sizes**2).sum()) / self.cases  # of a typical difference
        spread = Z_POWER * math.sqrt(squares / self.cases)
        found = max(spread / math.sqrt(self.cases) + step / self.cases, Z_POWER**2 * step / self.cases)
        detectable = float(f"{min(1.0, found):.2g}") if len(self.sums) >= FEWEST else None
        target = abs(self.delta) or min(0.1, (detectable or 1) / 2)
        # The two terms of `found`, solved for the number of cases.
        root = (spread + math.sqrt(spread**2 + 4 * target * step)) / (2 * target)
        needed = math.ceil(max(root**2, Z_POWER**2 * step / target, 1.2 * self.cases))
        unit = 10 ** max(0, len(str(needed)) - 2)
        needed = math.ceil(needed / unit) * unit
        power = f"can detect a difference of about {detectable:g}" if detectable else "can't detect any difference"
        sample = counted(self.cases, "case")
        sample += f" in {counted(len(self.sums), 'group')}" * (len(self.sums) < self.cases)
        note = f"{sample} {power}; about {needed:,} would settle one of {target:.2g}."
        return {"detectable": detectable, "cases_needed": needed, "note": note}


def cluster_numbers(groups: Sequence[str | None]) -> list[int]:
    numbers: dict[str | int, int] = {}
    return [numbers.setdefault(group or position, len(numbers)) for position, group in enumerate(groups)]


def _denoised(values: ArrayLike) -> Floats:
    """Equal differences get one float, however they were reached."""
    return np.asarray(values, dtype=float).round(12)


def _lower_bound(sums: Floats, sizes: Floats) -> float:
    """Gaffke's bound: the 2.5% point of the mean under random exponential weights, once a cluster that
    wholly regressed is added for what the sample may have missed.

    For passes and fails, the chance that this mean is under zero is McNemar's one-sided p-value, so the
    bound inverts that test. The chance is found by a saddlepoint approximation, which needs no sampling."""
    from scipy.optimize import brentq

    usual = float((sizes**2).sum() / sizes.sum())
    kinds, counts = np.unique(np.append(sums + 1j * sizes, -usual + 1j * usual), return_counts=True)
    sums, sizes = kinds.real, kinds.imag
    centre = float((counts * sums).sum() / (counts * sizes).sum())
    if centre < -1 + 1e-7:
        return -1.0

    def excess(bound: float) -> float:
        """By how much the normal score of that chance is beyond Z."""
        gaps = sums - bound * sizes
        tilt = brentq(lambda t: (counts * gaps / (1 + t * gaps)).sum(), 0, (1 - 1e-12) / -gaps.min())
        distance = math.sqrt(2 * (counts * np.log1p(tilt * gaps)).sum())
        curved = tilt * math.sqrt((counts * (gaps / (1 + tilt * gaps)) ** 2).sum())
        return float(distance + math.log(curved / distance) / distance - Z)

    error = math.sqrt((counts * (sums - centre * sizes) ** 2).sum()) / float((counts * sizes).sum())
    lowest, highest = -1 + (centre + 1) * 1e-6, centre - min(error, centre + 1) / 20
    return float(brentq(excess, lowest, highest, xtol=1e-10)) if excess(lowest) > 0 else -1.0
