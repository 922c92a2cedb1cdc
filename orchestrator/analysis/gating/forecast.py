"""Predicts what a gate would say of a whole run, from its first cases in a random order."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE
from evalsweep.orchestrator.analysis.significance import SEED, Floats
from evalsweep.orchestrator.intervals import Z
from evalsweep.orchestrator.records.summaries import Gate

# The share of the ways a run could go on that may end in the other verdict. It grows with the share of the cases that
# are done, since early on a few more of them cost little and tell much.
RISK_GROWTH, MOST_RISK = 0.04, 0.0125
DRAWS, FIRST_DRAWS = 4000, 200  # such ways. The first few are enough to see that most runs must go on.
PRIOR = 0.5  # clusters' worth of belief, in each stratum, in a whole fall and in a whole rise (Jeffreys)
FEWEST = 16  # clusters that can be compared, before the first look
LAST_LOOK = 0.9  # of the cases. Later there is little to save, and the whole run's verdict is exact.
PACE, MOST_PACE = 0.2, 0.6  # see `open_until`. More is quicker, and wastes more calls when a run does stop.

Condition = Literal["baseline", "strict", "require_noninferior", "fail_under"]


@dataclass
class Outlook:
    """The likelier verdict of the whole run."""

    fails: Condition | None  # None if the gate passes
    doubt: float  # the chance of the other verdict, at most
    is_certain: bool  # enough to stop on
    p_value: float  # the likeliest of the whole run
    moved: int  # and about how many of its clusters would change


class Forecaster:
    """Forecasts one run's gate. Cases are known by their place in the order, in which a group's are together.

    `before` has the baseline's scores, with NaN for a case that can't be compared, and `starts` has the first place
    of each cluster, which is a group or a case that has none. `tests` is the number of runs that are gated together."""

    def __init__(self, gate: Gate, before: Floats, starts: NDArray[np.intp], tests: int = 1) -> None:
        self.gate, self.before, self.starts, self.tests = gate, before, starts, tests
        self.ends = np.append(starts[1:], len(before))
        self.paired = np.add.reduceat(~np.isnan(before), starts, dtype=float)  # cases of each cluster
        self.base = np.add.reduceat(np.nan_to_num(before), starts)
        # What the baseline passed can only fall, and a large group moves the mean more, so each kind is its own urn.
        size = np.floor(np.log2(self.ends - starts) / 2)
        kinds = 4 * size + (self.paired > 0) + (2 * self.base > self.paired)
        self._strata = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]

    def looks(self) -> list[int]:
        """The numbers of cases after which to ask. They are fixed, so that the timing of replies changes nothing."""
        found, compared = [], np.cumsum(self.paired)
        clusters = int(np.searchsorted(np.cumsum(self.paired > 0), FEWEST)) + 1
        while clusters < len(self.ends) and compared[clusters - 1] <= LAST_LOOK * compared[-1]:
            found.append(int(self.ends[clusters - 1]))
            clusters += max(2, clusters // 20)
        return found

    def outlook(self, after: Floats, counted: Floats) -> Outlook:
        """From the scores up to a look. `counted` is the same, with NaN where a case is not in the run's score."""
        starts = self.starts[: np.searchsorted(self.starts, len(after))]
        differences = np.nan_to_num(after - self.before[: len(after)]).round(12)
        changes = np.add.reduceat(differences, starts).round(12)
        surplus = np.add.reduceat(np.nan_to_num(counted - (self.gate.fail_under or 0.0)), starts)
        allowed = self._risk(len(after))
        for draws, risk in ((FIRST_DRAWS, 2 * allowed + 3 / FIRST_DRAWS), (DRAWS, allowed)):
            random = np.random.default_rng(SEED)
            fails, passes, p_value = self._test(changes, random, draws)
            chances: dict[Condition, tuple[float, float]] = {"baseline": (fails, passes)}
            if self.gate.strict:  # any case to come may regress
                chances["strict"] = (float((differences < -NOISE).any()), 0.0)
            if (margin := self.gate.require_noninferior) is not None:
                chances["require_noninferior"] = self._margin(margin, changes, random, draws)
            if (floor := self.gate.fail_under) is not None:
                chances["fail_under"] = self._floor(floor, surplus, random, draws)
            likeliest = max(chances, key=lambda name: chances[name][0])
            if_failed, if_passed = 1 - chances[likeliest][0], sum(1 - passes for _, passes in chances.values())
            if (doubt := min(if_failed, if_passed)) > risk:
                break
        moved = round(np.count_nonzero(changes) * len(self.starts) / len(changes))
        return Outlook(likeliest if if_failed < if_passed else None, doubt, doubt <= allowed, p_value, moved)

    def open_until(self, cases: int, doubt: float) -> int:
        """Up to how many cases a verdict that has this doubt after `cases` is unlikely to be settled.

        A forecast's variance goes as 1 / cases - 1 / all. The further it is from certain, in standard deviations, the
        greater the share of that which must go first."""
        risk, total, z_of = self._risk(cases), len(self.before), NormalDist().inv_cdf
        gap = z_of(min(max(doubt, risk), 0.5)) - z_of(risk)
        share = min(PACE * gap**2, MOST_PACE)
        return int(min(1 / ((1 - share) / cases + share / total), LAST_LOOK * total))

    def _risk(self, cases: int) -> float:
        return min(RISK_GROWTH * cases / len(self.before), MOST_RISK)

    def _test(self, changes: Floats, random: np.random.Generator, draws: int) -> tuple[float, float, float]:
        """The chances of failing and of passing however the other gated runs go, and the median p-value."""
        total, squares, _ = self._whole(changes, -self.base, self.paired - self.base, random, draws)
        sizes = np.abs(changes[changes != 0])
        step = sizes.min() if len(sizes) else 1.0  # for the continuity of the normal approximation to the test
        z = np.maximum(0, np.abs(total) - step) / np.sqrt(np.maximum(squares, NOISE))
        is_drop = -total > (self.gate.tolerance + NOISE) * self.paired.sum()
        fails, may_fail = is_drop & (z > -NormalDist().inv_cdf(ALPHA / 2 / self.tests)), is_drop & (z > Z)
        return float(fails.mean()), 1 - float(may_fail.mean()), 2 * NormalDist().cdf(-np.median(z))

    def _margin(self, margin: float, changes: Floats, random: np.random.Generator, draws: int) -> tuple[float, float]:
        """Gaffke's bound is above -margin if a sum with exponential weights is above 0 in 97.5% of cases. That point
        of the sum is found from its first three cumulants (Cornish and Fisher)."""
        room = margin * self.paired
        values = changes + room[: len(changes)]
        whole = self._whole(values, room - self.base, room + self.paired - self.base, random, draws)
        missed = (margin - 1) * self.paired.max()
        total, squares, cubes = (sums + missed**power for power, sums in enumerate(whole, 1))
        holds = float((total - Z * np.sqrt(squares) + (Z**2 - 1) / 3 * cubes / np.maximum(squares, NOISE) > 0).mean())
        return 1 - holds, holds

    def _floor(self, floor: float, surplus: Floats, random: np.random.Generator, draws: int) -> tuple[float, float]:
        """Only the change from the baseline's surplus over the floor is forecast, as that varies less."""
        known, sizes = self.base - floor * self.paired, self.ends - self.starts
        values = surplus - known[: len(surplus)]
        total = self._whole(values, -floor * sizes - known, (1 - floor) * sizes - known, random, draws)[0]
        holds = float((total + known.sum() >= -NOISE * len(self.before)).mean())
        return 1 - holds, holds

    def _whole(self, seen: Floats, lowest: Floats, highest: Floats, random: np.random.Generator, draws: int) -> Floats:
        """Draws of the sums of all clusters' values, their squares and their cubes, given the first clusters' values
        and the bounds of each. The rest come from a Pólya urn, which for passes and fails is the beta-binomial."""
        sums = np.tile(_powers(seen).sum(axis=0), (draws, 1))
        for stratum in self._strata:
            first, rest = np.split(stratum, [np.searchsorted(stratum, len(seen))])
            if len(rest):
                counts, powers = _binned(seen[first])
                bounds = [_powers(bound[rest]).mean(axis=0) for bound in (lowest, highest)]
                shares = random.dirichlet(np.append(counts, [PRIOR, PRIOR]), draws)
                sums += random.multinomial(len(rest), shares) @ np.vstack([powers, *bounds])
        return sums.T


def _powers(values: Floats) -> Floats:
    return np.column_stack([values, values * values, values * values * values])


def _binned(values: Floats) -> tuple[Floats, Floats]:
    """The number of values in each narrow bin, and the means of their powers, so that an urn has few colours."""
    width = float(values.std()) / 2 if len(values) else 0.0
    bins = np.unique(np.round(values / width) if width > math.sqrt(NOISE) else 0 * values, return_inverse=True)[1]
    counts = np.bincount(bins).astype(float)
    return counts, np.column_stack([np.bincount(bins, power) / counts for power in _powers(values).T])
