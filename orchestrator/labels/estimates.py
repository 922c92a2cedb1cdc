"""The pass rate that labelling every result would give, from a random sample of labels and the judge's verdicts.

The results are split by the judge's verdict, and each part's rate is taken from its own labels. So the judge can make
the interval narrower, but not wrong. The interval joins two errors: that of labelling only some of the results, and
that of having only these cases, which is the one in every score's interval."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evalsweep.orchestrator.analysis.significance import Floats
from evalsweep.orchestrator.intervals import mean_interval
from evalsweep.orchestrator.labels.outputs import NO_VERDICT

Whole = NDArray[np.intp]


@dataclass(frozen=True)
class PartlyLabelled:
    """Some results of one run. Each array has an entry for each."""

    verdicts: Whole
    labels: Floats  # 1 or 0, a half where the labellers are split, and NaN outside the random sample
    skipped: NDArray[np.bool_]
    clusters: Whole  # a cluster is a group, or a case that has none

    @cached_property
    def known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.labels)

    @cached_property
    def _parts(self) -> list[tuple[float, int, int]]:
        """For each verdict: its pass rate, its labels, and its results."""
        parts = []
        for verdict in range(NO_VERDICT + 1):
            labels = self.labels[(inside := self.verdicts == verdict) & self.known]
            guess = verdict if verdict != NO_VERDICT else 0.5
            parts.append((float(labels.mean()) if len(labels) else guess, len(labels), int(inside.sum())))
        return parts

    @cached_property
    def filled(self) -> Floats:
        """Each result's label, or else the pass rate of its part."""
        return np.where(self.known, self.labels, np.array([rate for rate, _, _ in self._parts])[self.verdicts])

    @cached_property
    def errors(self) -> tuple[float, float]:
        """How many fewer and more passes there may be: each part's Wilson interval, joined as in Zou's MOVER."""
        down = up = 0.0
        for rate, labels, size in self._parts:
            if labels < size:
                low, high = mean_interval(rate, rate * (1 - rate), labels / (1 - labels / size)) if labels else (0, 1)
                down, up = math.hypot(down, size * (rate - low)), math.hypot(up, size * (high - rate))
        return down, up

    @cached_property
    def skipped_errors(self) -> tuple[float, float]:
        """How many fewer and more there would be if the skipped results all failed, or all passed."""
        if not self.skipped.any():
            return 0.0, 0.0
        low, high = (replace(self, labels=np.where(self.skipped, end, self.labels)).filled.sum() for end in (0.0, 1.0))
        return max(0.0, float(self.filled.sum() - low)), max(0.0, float(high - self.filled.sum()))

    def hidden_variance(self, grouped: bool) -> float:
        """What the clusters' squared sums of `filled` lack of those of the labels that it stands for."""
        alone = sum((size - labels) * rate * (1 - rate) for rate, labels, size in self._parts)
        sizes = np.bincount(self.clusters)
        if not grouped or self.known.all() or not (pairs := float(sizes @ (sizes - 1))):
            return alone
        centred = self.filled - self.filled.mean()
        variance = (float(centred @ centred) + alone) / len(centred)
        seen = float((np.bincount(self.clusters, centred) ** 2).sum() - centred @ centred)
        return alone + max(0.0, self._correlation(centred, variance) * variance * pairs - seen)

    def _correlation(self, centred: Floats, variance: float) -> float:
        """Of two labels in one cluster. It is taken on the high side, and as 1 until there are pairs to tell by."""
        values, clusters = centred[self.known], self.clusters[self.known]
        sizes = np.bincount(clusters)
        if not (pairs := float(sizes @ (sizes - 1))) or not variance:
            return 1.0
        products = float((np.bincount(clusters, values) ** 2).sum() - values @ values)
        return min(1.0, products / pairs / variance + math.sqrt(2 / pairs) * (1 - self.known.mean()))

    def shrinking(self, more: float) -> float:
        """The share of `errors` that is left when the draw has this many more labels."""
        labels, size = max(1, int(self.known.sum())), len(self.labels)
        return math.sqrt(max(0.0, 1 / (labels + more) - 1 / size) / (1 / labels - 1 / size)) if labels < size else 0.0


@dataclass(frozen=True)
class Term:
    """One run's part in an estimate. Each of its results counts for `weight` cases, less than 0 to subtract them."""

    results: PartlyLabelled
    weight: float
    cases: Whole  # each result's, as a position in the estimate's `clusters`
    share: float = 1.0  # of the run's results, and so of any further labels, that are among these


class Corrected:
    """A mean over cases, of one run's labels or of the difference between two runs' labels."""

    def __init__(self, terms: Sequence[Term], clusters: Whole, lowest: float = 0.0) -> None:
        """`clusters` has each case's. `lowest` is the least that the mean could be; the most is 1."""
        self.terms, self.cases, self.lowest = terms, len(clusters), lowest
        values = np.zeros(self.cases)
        for term in terms:
            values += term.weight * np.bincount(term.cases, term.results.filled, self.cases)
        self.value = min(1.0, max(lowest, float(values.mean())))
        ends = [self._case_interval(values, np.arange(self.cases), grouped=False)]
        if len(np.unique(clusters)) < self.cases:
            ends.append(self._case_interval(values, clusters, grouped=True))
        self._case_errors = self.value - min(low for low, _ in ends), max(high for _, high in ends) - self.value

    @classmethod
    def rate(cls, results: PartlyLabelled) -> "Corrected":
        return cls([Term(results, 1.0, np.arange(len(results.labels)))], results.clusters)

    def _case_interval(self, values: Floats, clusters: Whole, grouped: bool) -> tuple[float, float]:
        """As `score_interval` would give it, if every result had its label."""
        squares = float((np.bincount(clusters, values - self.value) ** 2).sum())
        for term in self.terms:
            has_repeats = abs(term.weight) < 1
            squares += term.weight**2 * term.results.hidden_variance(grouped or has_repeats)
        sizes, span = float((np.bincount(clusters) ** 2).sum()), 1 - self.lowest
        mean = (self.value - self.lowest) / span
        low, high = mean_interval(mean, min(squares / sizes / span**2, mean * (1 - mean)), self.cases**2 / sizes)
        return self.lowest + span * low, self.lowest + span * high

    def interval(self, more: int = 0) -> tuple[float, float]:
        """The 95% interval. With `more` labels in each run, the skipped ones first, what it is expected to be."""
        reaches = []
        for side in (0, 1):
            error, allowance = self._case_errors[side], 0.0
            for term in self.terms:
                results, end, scale = term.results, side if term.weight > 0 else 1 - side, abs(term.weight) / self.cases
                error = math.hypot(error, scale * results.errors[end] * results.shrinking(more * term.share))
                still_skipped = max(0.0, 1 - more * term.share / max(1, int(results.skipped.sum())))
                allowance += scale * results.skipped_errors[end] * still_skipped
            reaches.append(error + allowance)
        return max(self.lowest, self.value - reaches[0]), min(1.0, self.value + reaches[1])


def interval(estimates: Sequence[Corrected], more: int = 0) -> tuple[float, float]:
    """The one that holds all of theirs. They estimate the same thing, so `more` labels draw them together."""
    first, lows, highs = estimates[0], [], []
    left = max((term.results.shrinking(more * term.share) for term in first.terms), default=0.0)
    for estimate in estimates:
        (low, high), shift = estimate.interval(more), (first.value - estimate.value) * (1 - left)
        lows.append(low + shift)
        highs.append(high + shift)
    return min(lows), max(highs)


def width(estimates: Sequence[Corrected], more: int) -> float:
    low, high = interval(estimates, more)
    return high - low


def labels_needed(estimates: Sequence[Corrected], wanted: float, unlabelled: int) -> int | None:
    """How many more of a run's `unlabelled` results would give that width. None if all of them would not."""
    more = bisect_left(range(unlabelled + 1), True, key=lambda more: width(estimates, more) <= wanted)
    return more if more <= unlabelled else None
