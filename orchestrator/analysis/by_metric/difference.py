"""The paired test of a metric, and the interval of its difference.

The metric's change is split into what each case adds to it, and those go through the sign-flip test as scores do. For
an F1 or a percentile, a case's part is worked out from both runs' results pooled. Swapping a group's results between
the runs leaves that pool as it was, and only changes the sign of the group's part, so the test is exact."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evalsweep.orchestrator.analysis.paired import THINNINGS, Difference, denoised
from evalsweep.orchestrator.analysis.significance import SEED
from evalsweep.orchestrator.intervals import cluster_numbers
from evalsweep.orchestrator.metrics.estimates import estimate, percentile
from evalsweep.orchestrator.metrics.names import MetricName
from evalsweep.orchestrator.metrics.samples import ClassWeights, Floats, Positions, Sample, terms
from evalsweep.orchestrator.records.summaries import Metric
from evalsweep.providers.records import Json


@dataclass(kw_only=True)
class MetricDifference(Difference):
    """How much better B's metric is than A's. `sizes` has the most that each cluster could have changed it."""

    name: MetricName
    a: Metric
    b: Metric
    rows: Positions  # the cases that bear on the metric
    fell: Positions  # and those that got worse

    @classmethod
    def of_samples(cls, name: MetricName, a: Sample, b: Sample) -> "MetricDifference":
        """Of the same cases, with the same labels. Raises `NoValue`."""
        first, second, sign = estimate(name, a), estimate(name, b), -1 if name.is_amount else 1
        parts, rooms, moves = _parts(name, a, b)
        rows = np.flatnonzero(rooms) if rooms.any() else np.flatnonzero(b.counts)
        clusters = cluster_numbers(b.groups[row] for row in map(int, rows))

        def summed(values: Floats) -> Floats:
            return denoised(np.bincount(clusters, denoised(sign * values[rows] * len(rows))))

        moves = denoised(sign * moves[rows])
        return cls(
            summed(parts),
            np.bincount(clusters, rooms[rows] * len(rows)).round(12).astype(float),
            int((moves > 0).sum()),
            int((moves < 0).sum()),
            [summed(_parts(name, *pair)[0]) for pair in _thinned(a, b)],
            sign=sign,
            name=name,
            a=first,
            b=second,
            rows=rows,
            fell=rows[moves < 0],
        )

    @cached_property
    def cases(self) -> int:
        return len(self.rows)

    @cached_property
    def delta(self) -> float:
        return float(denoised(self.sign * ((self.b.value or 0.0) - (self.a.value or 0.0)))) + 0.0

    def _bound(self, sign: int, missed: float) -> float:
        # These rest on other trials in each run, so the runs' own intervals are joined as if they were independent.
        if self.name.kind in ("latency", "precision"):
            ends = (self.a, sign != self.sign), (self.b, sign == self.sign)
            reaches = (one.ci[not is_low] - (one.value or 0.0) for one, is_low in ends if one.ci)
            return sign * self.delta - math.hypot(*reaches)
        if not (room := float(self.sizes.sum())):
            return 0.0 if self.name.is_amount else -1.0
        bound = sign * self.delta + (room * super()._bound(sign, missed) - sign * float(self.sums.sum())) / self.cases
        return bound if self.name.is_amount else max(bound, -1.0)

    def outlook(self) -> Json:
        return {} if self.name.is_amount else super().outlook()


def _parts(name: MetricName, a: Sample, b: Sample) -> tuple[Floats, Floats, Floats]:
    """For each case: its part of the metric's change, the most that this could be, and the change in its own value."""
    if a.classes:
        pooled = ClassWeights(name, [a, b])
        (_, before, pull_a), (_, after, pull_b) = pooled.terms(a), pooled.terms(b)
        total = float((before + after).sum()) / 2 or 1.0
        right_a, right_b = ((one.values == one.goldens[:, None]).mean(axis=1) for one in (a, b))
        return (pull_b - pull_a) / total, np.maximum(before, after) / total, right_b - right_a
    moves = b.means() - a.means()
    if name.kind == "latency":  # what lies well below or above the percentile does not move it
        low, high = percentile(name.percentile, a.holding(np.hstack([a.values, b.values]))).ci or (0.0, 0.0)
        before, after = (one.holding(one.values.clip(low, high)).means() for one in (a, b))
        return (after - before) / len(moves), (b.counts > 0) / len(moves), moves
    (before, weights), (after, _) = terms(name, a), terms(name, b)
    largest = max(before.max(), after.max()) if name.is_amount else 1.0
    return (after - before) / weights.sum(), largest * weights / weights.sum(), after - before


def _thinned(a: Sample, b: Sample) -> Iterator[tuple[Sample, Sample]]:
    """The runs with the same number of repeats, in each of the seeded ways. See `Difference.p_value`."""
    fewer, random = min(a.values.shape[1], b.values.shape[1]), np.random.RandomState(SEED)

    def cut(sample: Sample) -> Sample:
        chosen = random.rand(*sample.values.shape).argsort(axis=1)[:, :fewer]
        return replace(sample, values=np.take_along_axis(np.sort(sample.values, axis=1), chosen, axis=1))

    for _ in range(THINNINGS if a.values.shape != b.values.shape else 0):
        yield cut(a), cut(b)
