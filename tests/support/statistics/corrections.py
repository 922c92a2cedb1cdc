"""Simulated runs with a judge and a random sample of labels, for measuring the corrected intervals."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from evalsweep.orchestrator.labels import agreement
from evalsweep.orchestrator.labels.estimates import Corrected, PartlyLabelled, Term


def sampled(random, verdicts, truths, clusters, labels):
    known = np.full(len(truths), np.nan)
    chosen = random.choice(len(truths), min(labels, len(truths)), replace=False)
    known[chosen] = truths[chosen]
    return PartlyLabelled(verdicts.astype(np.intp), known, np.zeros(len(truths), bool), clusters)


def holds(interval, value):
    return interval[0] - 1e-9 <= value <= interval[1] + 1e-9


@dataclass(frozen=True)
class JudgedDesign:
    """A suite, a judge and a number of labels."""

    rate: float
    labels: int
    cases: int
    true_positives: float
    true_negatives: float
    repeat: int = 1
    group: int = 1  # cases in a group, on average
    alike: float = 0.0  # the share of an output's quality, and of the judge's luck with it, that its cluster has
    broken: float = 0.0  # the share of bad outputs on which the judge gives no verdict

    @classmethod
    def drawn(cls, seed):
        random = np.random.RandomState(seed)

        def pick(*options):
            return options[random.randint(len(options))]

        judges = [tuple(random.uniform(0.6, 0.99, 2).round(2).tolist())] * 5
        judge = pick(*judges, (1.0, 0.0), (0.99, 0.98), (0.98, 0.3), (0.5, 0.5))
        return cls(
            round(random.uniform(0.5, 0.95), 2),
            pick(50, 50, 50, 70, 100, 200),
            pick(60, 150, 300, 1000, 3000),
            *judge,
            repeat=pick(1, 1, 1, 3, 5),
            group=pick(1, 1, 1, 4, 10),
            alike=pick(0.2, 0.6, 0.95),
            broken=pick(0.0, 0.0, 0.0, 0.3),
        )

    def _clusters(self, random):
        """Each case's. Groups are of uneven sizes."""
        if self.group == 1:
            return np.arange(self.cases)
        return np.unique(random.randint(self.cases // self.group, size=self.cases), return_inverse=True)[1]

    def _latent(self, random, clusters):
        shared, own = random.randn(clusters.max() + 1)[clusters], random.randn(len(clusters))
        return self.alike**0.5 * shared + (1 - self.alike) ** 0.5 * own

    def _judged(self, random, truths, clusters):
        lines = (
            NormalDist().inv_cdf(np.clip(p, 1e-9, 1 - 1e-9)) for p in (self.true_positives, 1 - self.true_negatives)
        )
        verdicts = (self._latent(random, clusters) < np.where(truths, *lines)).astype(int)
        return np.where(~truths & (random.rand(len(truths)) < self.broken), 2, verdicts)

    def run(self, random):
        clusters = self._clusters(random).repeat(self.repeat)
        truths = self._latent(random, clusters) < NormalDist().inv_cdf(self.rate)
        return truths, sampled(random, self._judged(random, truths, clusters), truths, clusters, self.labels)

    def coverage(self, rounds, seed=0):
        """How often the interval holds the true rate, and how often the one that labelling the whole run gives."""
        random, held = np.random.RandomState(seed), np.zeros(2)
        for _ in range(rounds):
            truths, results = self.run(random)
            interval = Corrected.rate(results).interval()
            held += holds(interval, self.rate), holds(interval, truths.mean())
        return held / rounds

    def difference_coverage(self, rounds, seed=0, drop=0.0):
        """Run B passes `drop` less often than A, and the judge is more lenient with it."""
        random, held = np.random.RandomState(seed), 0
        for _ in range(rounds):
            groups, cases = self._clusters(random), np.arange(self.cases).repeat(self.repeat)
            clusters, terms = groups[cases], []
            difficulty = self._latent(random, clusters)
            for sign, rate, lenience in ((-1, self.rate, 0.0), (1, self.rate - drop, 0.2)):
                quality = 0.8 * difficulty + 0.6 * self._latent(random, clusters)
                truths = quality < NormalDist().inv_cdf(rate)
                verdicts = np.where(random.rand(len(truths)) < lenience, 1, self._judged(random, truths, clusters))
                terms.append(Term(sampled(random, verdicts, truths, clusters, self.labels), sign / self.repeat, cases))
            held += holds(Corrected(terms, groups, lowest=-1.0).interval(), -drop)
        return held / rounds

    def kappa_coverage(self, rounds, seed=0):
        """Of the rounds in which there is a kappa, for a judge that always gives a verdict."""
        both, passed = self.rate * self.true_positives, (1 - self.rate) * (1 - self.true_negatives)
        chance = self.rate * (both + passed) + (1 - self.rate) * (1 - both - passed)
        kappa = (both + 1 - self.rate - passed - chance) / (1 - chance)
        random, held = np.random.RandomState(seed), []
        for _ in range(rounds):
            _, results = self.run(random)
            columns = (
                one[results.known].tolist() for one in (results.labels == 1, results.verdicts == 1, results.clusters)
            )
            if ci := agreement.between(
                [agreement.Rated(a, b, f"{at}") for a, b, at in zip(*columns, strict=True)]
            ).kappa_ci:
                held.append(holds(ci, round(kappa, 4)))
        return float(np.mean(held))
