"""Suites and models drawn at random, and how often a metric's interval and paired test are right about them."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from evalsweep.orchestrator.analysis.by_metric.difference import MetricDifference
from evalsweep.orchestrator.metrics.estimates import TOO_FEW, estimate
from evalsweep.orchestrator.metrics.names import parse
from evalsweep.orchestrator.metrics.samples import Sample

METRICS = (
    *("macro_f1", "micro_f1", "f1.rarest", "precision.rarest", "recall.rarest", "macro_mean", "tag.rarest"),
    *("pass_rate", "pass@2", "pass^2", "latency_p50_ms", "latency_p95_ms", "cost_per_case"),
)
TRUTH = 100_000  # trials that a true value is measured on


@dataclass(eq=False)
class Model:
    bars: np.ndarray  # by class: a trial is right if its difficulty is under this
    mistakes: np.ndarray  # by class: the cumulative chances of each wrong answer
    slowness: float


class Suite:
    """Its classes, tags and groups stay as they are. Each draw has new cases of those kinds."""

    def __init__(self, seed):
        self.seed, random = seed, np.random.RandomState(seed)
        self.cases = int(np.exp(random.uniform(np.log(12), np.log(400))))
        self.repeat, self.other_repeat = random.choice([1, 1, 2, 4, 8]), random.choice([0, 0, 2, 5])
        largest = random.choice([1, 1, 4, 10])
        self.groups = np.repeat(np.arange(self.cases), random.randint(1, largest + 1, self.cases))[: self.cases]
        self.goldens, self.tags = self._labels(random, 30), self._labels(random, 12)
        self.by_group, self.by_case, self.shared = random.uniform(0.2, 0.95, 3)  # shares of the difficulty's variance
        self.skew = random.uniform(0.2, 1.2)  # of the logarithm of a latency or a cost
        self.model, self.other_model = self._model(random), self._model(random)
        self._populations = {}

    def __str__(self):
        kinds = f"{self.goldens.max() + 1} classes, {self.tags.max() + 1} tags"
        return f"seed {self.seed}: {self.cases} cases in {self.groups[-1] + 1} groups, {kinds}, {self.repeat} repeats"

    def _labels(self, random, most):
        """From even to very uneven, and either scattered or much the same within a group. The last is the rarest."""
        count = random.randint(2, min(most, self.cases // 3) + 1)
        shares = np.arange(1.0, count + 1) ** -random.uniform(0, 2.5)
        labels = np.repeat(
            np.arange(count), 1 + np.sort(random.multinomial(self.cases - count, shares / shares.sum()))[::-1]
        )
        return labels if random.rand() < 0.5 else random.permutation(labels)

    def _model(self, random):
        count = self.goldens.max() + 1
        bars = NormalDist().inv_cdf(random.uniform(0.3, 0.98)) + random.normal(0, random.uniform(0, 0.8), count)
        mistakes = random.gamma(0.5, size=(count, count + 1)) * (1 - np.eye(count, count + 1)) + 1e-12
        return Model(bars, np.cumsum(mistakes, axis=1) / mistakes.sum(axis=1, keepdims=True), random.uniform(0.8, 1.25))

    def has(self, metric):
        return parse(metric).k <= self.repeat

    def draw(self, random, runs, copies=1):
        """For each (model, repeats), its samples by source. The runs share the cases and part of their difficulty."""
        goldens, tags = np.tile(self.goldens, copies), np.tile(self.tags, copies)
        groups = (self.groups + self.cases * np.arange(copies)[:, None]).ravel()

        def mixed(share, first, second):
            return np.sqrt(share) * first + np.sqrt(1 - share) * second

        def of_cases():
            return mixed(self.by_group, random.randn(groups[-1] + 1)[groups], random.randn(len(groups)))[:, None]

        classes = [*map(str, range(goldens.max())), "rarest"]
        names = [*((str(tag),) for tag in range(tags.max())), ("rarest",)]
        labels = list(map(str, groups)), [names[tag] for tag in tags]
        common, found = of_cases(), []
        for model, repeat in runs:
            hard = mixed(self.by_case, mixed(self.shared, common, of_cases()), random.randn(len(groups), repeat))
            right = hard < model.bars[goldens][:, None]
            wrong = (random.rand(groups[-1] + 1)[groups][:, None] > model.mistakes[goldens]).sum(axis=1)
            amounts = Sample(model.slowness * np.exp(self.skew * hard), *labels)
            passes = Sample(right.astype(float), *labels)
            said = Sample(np.where(right, goldens[:, None], wrong[:, None]).astype(float), *labels, classes, goldens)
            found.append({"class": said, "score": passes, "pass": passes, "latency_ms": amounts, "cost_usd": amounts})
        return found

    def truth(self, metric, model):
        if model not in self._populations:
            copies = TRUTH // (self.cases * self.repeat)
            (self._populations[model],) = self.draw(np.random.RandomState(0), [(model, self.repeat)], copies)
        return estimate(name := parse(metric), self._populations[model][name.source]).value

    def covered(self, metric, rounds, seed):
        """Whether the interval held the true value in each round. None where it says that it has too few cases."""
        random, name, truth = np.random.RandomState([self.seed, seed]), parse(metric), self.truth(metric, self.model)
        found = (estimate(name, self.draw(random, [(self.model, self.repeat)])[0][name.source]) for _ in range(rounds))
        return [None if one.note == TOO_FEW else one.ci[0] <= truth <= one.ci[1] for one in found]

    def _differences(self, metric, other, rounds, seed):
        random, name = np.random.RandomState([self.seed, seed]), parse(metric)
        for _ in range(rounds):
            a, b = self.draw(random, [(self.model, self.repeat), (other, self.other_repeat or self.repeat)])
            yield MetricDifference.of_samples(name, a[name.source], b[name.source])

    def difference_covered(self, metric, rounds, seed):
        truth = self.truth(metric, self.other_model) - self.truth(metric, self.model)
        return [
            None if TOO_FEW in (one.a.note, one.b.note) else one.fields()["ci"][0] <= truth <= one.fields()["ci"][1]
            for one in self._differences(metric, self.other_model, rounds, seed)
        ]

    def false_alarms(self, metric, rounds, seed):
        """Whether two models that are as good got a verdict, in each round."""
        return [one.verdict != "inconclusive" for one in self._differences(metric, self.model, rounds, seed)]


def rate(outcomes):
    known = [one for one in outcomes if one is not None]
    return sum(known) / len(known) if known else None
