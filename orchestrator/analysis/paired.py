"""The mean difference between two runs on the same cases: its interval, p-value and verdict."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median_low

import numpy as np
from numpy.typing import ArrayLike

from evalsweep.orchestrator.analysis.pairing import CaseScore, Scores, groups_of
from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE, counted, least_p_value, rounded
from evalsweep.orchestrator.analysis.significance import SEED, Floats, sign_flip
from evalsweep.orchestrator.intervals import Z, cluster_numbers
from evalsweep.providers.records import Json

Z_POWER = Z + 0.8416  # found four times in five
FEWEST = 6  # differences, all one way, that can be significant
THINNINGS = 21  # ways in which the run with more repeats is cut down to the other's number


@dataclass
class Difference:
    """B's scores less A's, held as clusters. A cluster is a group, or a case that has none."""

    sums: Floats  # of B's scores less A's
    sizes: Floats  # in cases
    improved: int
    regressed: int
    thinned: Sequence[Floats] = ()  # `sums` again for each thinning, where the runs' numbers of repeats differ
    sign: int = 1  # -1 if less is better. Everything here is then turned round, except in `fields`.

    @classmethod
    def between(
        cls,
        a: Scores,
        b: Scores,
        ids: Sequence[str],
        repeats: tuple[int, int] = (1, 1),
        groups: Sequence[str | None] = (),
    ) -> "Difference":
        """On these cases. `repeats` has each run's number of them. `groups`, by sorted id, beat the runs' own."""
        ids = sorted(ids)  # so that the thinnings don't depend on the order of the cases
        first, second, groups = [a[case] for case in ids], [b[case] for case in ids], groups or groups_of([a, b], ids)
        before, after = (np.array([case.score for case in run]) for run in (first, second))
        difference = cls.of(after - before, groups)
        fewer, more = sorted(repeats)
        longer = first if repeats[0] == more else second
        if fewer < more and any(case.repeats for case in longer):
            changes = (after - means if longer is first else means - before for means in _thinned(longer, more, fewer))
            clusters = np.array(cluster_numbers(groups))
            difference.thinned = [denoised(np.bincount(clusters, denoised(values))) for values in changes]
        return difference

    @classmethod
    def of(cls, differences: ArrayLike, groups: Sequence[str | None] = ()) -> "Difference":
        values = denoised(differences)
        clusters = cluster_numbers(groups) if any(groups) else np.arange(len(values))
        sums, sizes = denoised(np.bincount(clusters, values)), np.bincount(clusters).astype(float)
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
        """A mean of ten repeats less a single one is skewed even for one model, and the sign-flip test needs
        symmetry. Equal numbers of repeats restore it, so each thinning gives a valid p-value. Their median uses
        every repeat, and is under any level at most twice as often as that level (Rüger's inequality)."""
        if not self.delta:
            return 1.0
        samples = self.thinned or [self.sums]
        return median_low(sign_flip(sums) if self.delta * math.fsum(sums) > 0 else 1.0 for sums in samples)

    @property
    def least_p_value(self) -> float:
        """The lowest that the p-value could have been, had the same clusters all moved one way."""
        return min(self.p_value, least_p_value(int(np.count_nonzero(self.sums))))

    @property
    def verdict(self) -> str:
        return "inconclusive" if self.p_value >= ALPHA else "better" if self.delta > 0 else "worse"

    @cached_property
    def ci(self) -> tuple[float, float]:
        """Rounded, and clear of zero exactly when the test says so."""
        return self._lower_end(1), 0.0 - self._lower_end(-1)

    def _lower_end(self, sign: int) -> float:
        usual = float((self.sizes**2).sum() / (self.sizes.sum() or 1))
        delta, bound = sign * self.delta, self._bound(sign, usual)
        zero_is_ruled_out = delta > 0 and self.p_value < ALPHA
        bound = max(bound, delta / 1000) if zero_is_ruled_out else min(bound, 0.0)  # just clear of zero, at any scale
        return min(rounded(bound, 4), rounded(delta))

    def _bound(self, sign: int, missed: float) -> float:
        """The lower bound of `sign` times the difference, allowing for a cluster of this size that was not seen."""
        return _lower_bound(sign * self.sums, self.sizes, missed)

    @cached_property
    def worst_case(self) -> float:
        """The lowest true difference that is not ruled out, which a gate can rely on.

        Unlike `ci`, it never follows the test, which can't see a rare large drop behind small gains. And it
        allows for the largest cluster to be the one that falls."""
        return min(self.ci[0], rounded(self._bound(1, float(self.sizes.max())), 4))

    def reported(self, objection: str | None = None) -> Json:
        """The fields of a comparison's record. With an `objection` to how the cases were chosen, there is no test."""
        if objection:
            return self.fields() | {"ci": (-1.0, 1.0), "p_value": 1.0, "verdict": "inconclusive", "note": objection}
        return self.fields() | self.outlook()

    def fields(self) -> Json:
        return {
            "cases": self.cases,
            **({"groups": len(self.sums)} if len(self.sums) < self.cases else {}),
            "delta": rounded(self.sign * self.delta),
            "ci": tuple(sorted(self.sign * end + 0.0 for end in self.ci)),
            "p_value": self.p_value,
            "verdict": self.verdict,
            "improved": self.improved,
            "regressed": self.regressed,
        }

    def outlook(self) -> Json:
        """What an inconclusive comparison could have found, and what would settle it."""
        if self.verdict != "inconclusive":
            return {}
        samples = np.array(self.thinned or [self.sums])
        moved, squares = float(np.abs(samples).sum(axis=1).mean()), float((samples**2).sum(axis=1).mean())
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


def _thinned(scores: Sequence[CaseScore], repeat: int, kept: int) -> Iterator[Floats]:
    """Each case's mean over `kept` of its repeats, for each of the seeded ways to choose them."""
    random = np.random.RandomState(SEED)
    means, varied = np.array([case.score for case in scores]), [at for at, case in enumerate(scores) if case.repeats]
    table = np.array([scores[at].repeats for at in varied]).reshape(len(varied), repeat)
    for _ in range(THINNINGS):
        # Drawn for every case, so that a change to one case leaves the choices for the others as they were.
        chosen = random.rand(len(scores), repeat)[varied].argsort(axis=1)[:, :kept]
        means[varied] = np.take_along_axis(table, chosen, axis=1).mean(axis=1)
        yield means.copy()


def denoised(values: ArrayLike) -> Floats:
    """Equal differences get one float, however they were reached."""
    return np.asarray(values, dtype=float).round(12)


def _lower_bound(sums: Floats, sizes: Floats, missed: float) -> float:
    """Gaffke's bound: the 2.5% point of the mean under random exponential weights, once a cluster of `missed` cases
    that wholly regressed is added for what the sample may have missed.

    For passes and fails, the chance that this mean is under zero is McNemar's one-sided p-value, so the
    bound inverts that test. The chance is found by a saddlepoint approximation, which needs no sampling."""
    kinds, counts = np.unique(np.append(sums + 1j * sizes, -missed + 1j * missed), return_counts=True)
    sums, sizes = kinds.real, kinds.imag
    centre = float((counts * sums).sum() / (counts * sizes).sum())
    if centre < -1 + 1e-7:
        return -1.0

    def excess(bound: float) -> float:
        """By how much the normal score of that chance is beyond Z."""
        gaps = sums - bound * sizes
        tilt = _root(lambda t: (counts * gaps / (1 + t * gaps)).sum(), 0, (1 - 1e-12) / -gaps.min())
        distance = math.sqrt(2 * (counts * np.log1p(tilt * gaps)).sum())
        curved = tilt * math.sqrt((counts * (gaps / (1 + tilt * gaps)) ** 2).sum())
        return float(distance + math.log(curved / distance) / distance - Z)

    error = math.sqrt((counts * (sums - centre * sizes) ** 2).sum()) / float((counts * sizes).sum())
    lowest, highest = -1 + (centre + 1) * 1e-6, centre - min(error, centre + 1) / 20
    return _root(excess, lowest, highest) if excess(lowest) > 0 else -1.0


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    """Where it changes sign between the two, by Ridders' method. Loading scipy.optimize would take 22 MB."""
    at_low, at_high, guess = function(low), function(high), math.inf
    while True:
        at_middle = function(middle := (low + high) / 2)
        step = at_middle and at_middle / math.sqrt(at_middle**2 - at_low * at_high)
        guess, last = middle + (middle - low) * step * math.copysign(1, at_low), guess
        if abs(guess - last) <= 1e-12 * (1 + abs(guess)) or not (at_guess := function(guess)):
            return float(guess)
        points = sorted([(low, at_low), (middle, at_middle), (guess, at_guess), (high, at_high)])
        (low, at_low), (high, at_high) = next((a, b) for a, b in pairwise(points) if a[1] * b[1] <= 0)
