"""What a metric reads of a run's trials, and what each case adds to it.

Every metric but a percentile is a weighted mean of its cases. For an F1, a trial is worth 1 if it is right, and weighs
as much as it counts for its golden's class and its predicted class together."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from evalsweep.orchestrator.metrics.classes import position_of
from evalsweep.orchestrator.metrics.names import MetricName, NoValue
from evalsweep.orchestrator.records.summaries import NO_CLASS

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]


@dataclass
class Sample:
    """One reading of each trial, such as its score, its latency or the class that it predicted."""

    values: Floats  # a row for each case and a column for each repeat; NaN where there is no reading
    groups: Sequence[str | None]
    tags: Sequence[tuple[str, ...]]
    classes: Sequence[str] = ()  # if there are any, values are positions in them, with one more for no class
    goldens: Positions = field(default_factory=lambda: np.zeros(0, np.intp))

    def of_cases(self, rows: Sequence[int]) -> "Sample":
        return Sample(
            self.values[list(rows)],
            [self.groups[row] for row in rows],
            [self.tags[row] for row in rows],
            self.classes,
            self.goldens[list(rows)] if self.classes else self.goldens,
        )

    def holding(self, values: Floats, classes: Sequence[str] = ()) -> "Sample":
        """These cases with another run's values, which are positions in its `classes` if it has any."""
        if self.classes and list(classes) != list(self.classes):
            ours = [position_of(name, self.classes) for name in classes]
            table = np.array([len(self.classes) if at is None else at for at in (*ours, None)])
            values = np.where(np.isnan(values), np.nan, table[np.nan_to_num(values).astype(np.intp)])
        return replace(self, values=values)

    @property
    def counts(self) -> Positions:
        """How many readings each case has."""
        return np.asarray((~np.isnan(self.values)).sum(axis=1))

    def means(self) -> Floats:
        """Each case's mean over its repeats, or 0 if it has none."""
        return np.asarray(np.nansum(self.values, axis=1) / np.maximum(self.counts, 1))

    def trials(self) -> tuple[Positions, Positions, Positions]:
        """The case, the golden and the predicted class of each trial that has a class."""
        rows, columns = np.nonzero(~np.isnan(self.values))
        return rows, self.goldens[rows], self.values[rows, columns].astype(np.intp)

    def confusion(self) -> dict[str, dict[str, int]]:
        """The number of trials, by golden and then by predicted class."""
        names, (_, goldens, predicted) = [*self.classes, NO_CLASS], self.trials()
        counts = Counter(zip(goldens.tolist(), predicted.tolist(), strict=True))
        found: dict[str, dict[str, int]] = {}
        for golden, said in sorted(counts, key=lambda cell: (names[cell[0]], -counts[cell], names[cell[1]])):
            found.setdefault(names[golden], {})[names[said]] = counts[golden, said]
        return found


class ClassWeights:
    """How a class metric weighs a trial, which depends on the counts of all the trials of these samples."""

    def __init__(self, name: MetricName, samples: Sequence[Sample]) -> None:
        classes = samples[0].classes
        counts = np.zeros((3, len(classes) + 1))
        for sample in samples:
            _, goldens, predicted = sample.trials()
            trials = (goldens, predicted, goldens[goldens == predicted])
            counts += (
                np.array([np.bincount(one, minlength=len(classes) + 1) for one in trials]) / sample.values.shape[1]
            )
        golden, said, right = counts
        counted = (golden > 0).astype(float)
        if name.subject:
            counted *= np.arange(len(counted)) == position_of(name.subject, classes)
            if not counted.any():
                raise NoValue(f"no scored case has the class '{name.subject}'")
        seen = np.where(golden > 0, golden + said, 1.0)
        self.as_golden = counted / seen if name.kind == "macro_f1" else counted * (name.kind != "precision")
        self.as_predicted = counted / seen if name.kind == "macro_f1" else counted * (name.kind != "recall")
        total = float(self.as_golden @ golden + self.as_predicted @ said)
        overall = float((self.as_golden + self.as_predicted) @ right) / (total or 1.0)
        self._levels = 2 * right / seen if name.kind == "macro_f1" else np.full(len(seen), overall)

    def terms(self, sample: Sample) -> tuple[Floats, Floats, Floats]:
        """Each case's weighted score, its weight, and how far it pulls the metric up, on the scale of the weights."""
        rows, goldens, predicted = sample.trials()
        as_golden, as_predicted, right = self.as_golden[goldens], self.as_predicted[predicted], goldens == predicted
        weights = as_golden + as_predicted
        pulls = weights * right - as_golden * self._levels[goldens] - as_predicted * self._levels[predicted]
        cases, repeat = sample.values.shape
        sums, weights, pulls = (np.bincount(rows, each, cases) / repeat for each in (weights * right, weights, pulls))
        return sums, weights, pulls


def terms(name: MetricName, sample: Sample) -> tuple[Floats, Floats]:
    """Each case's weighted value, and its weight. The metric is the ratio of their sums."""
    if not (counts := sample.counts).any():
        raise NoValue("no trial has a result")
    if sample.classes:
        return ClassWeights(name, [sample]).terms(sample)[:2]
    weights = (counts >= name.k).astype(float)
    if name.kind == "tag":
        weights *= [name.subject in tags for tags in sample.tags]
    elif name.kind == "macro_mean":
        sizes = Counter(tag for tags, weight in zip(sample.tags, weights, strict=True) if weight for tag in tags)
        weights *= [sum(1 / (sizes[tag] or 1) for tag in tags) for tags in sample.tags]
    if not weights.any():
        lacking = {"tag": f"the tag '{name.subject}'", "macro_mean": "a tag"}
        raise NoValue(f"no scored case has {lacking.get(name.kind, f'{name.k} scored repeats')}")
    values = _chances(name, sample) if name.kind in ("pass@", "pass^") else sample.means()
    return weights * values, weights


def _chances(name: MetricName, sample: Sample) -> Floats:
    """For each case, the chance that any (pass@K) or all (pass^K) of K of its repeats, drawn at random, passed."""

    def chance(repeats: int, passes: int) -> float:
        ways = math.comb(repeats, name.k) or 1
        if name.kind == "pass^":
            return math.comb(passes, name.k) / ways
        return 1 - math.comb(repeats - passes, name.k) / ways

    kinds, places = np.unique(sample.counts + 1j * np.nansum(sample.values, axis=1), return_inverse=True)
    return np.array([chance(int(kind.real), int(kind.imag)) for kind in kinds])[places]
