"""The rules that end runs early, played on a table of scores. Every run starts all the calls that it may before any
reply comes, which is the dearest way for them to go. bench/statistics runs more rounds than the tests."""

from dataclasses import dataclass, field

import numpy as np

from evalsweep.orchestrator.analysis.gating.forecast import Forecaster
from evalsweep.orchestrator.analysis.gating.power import Design
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.execution.early_stop import GatedRun, by_whole_groups
from evalsweep.orchestrator.execution.heats import WithinHeat
from evalsweep.orchestrator.execution.ordering import case_order
from evalsweep.orchestrator.intervals import cluster_numbers
from evalsweep.orchestrator.records.summaries import Gate
from tests.support.statistics.samples import race


def within_race(table: np.ndarray, margin: float, random, repeat: int = 1) -> tuple[float, bool]:
    """The share of calls made, and whether the winner is more than `margin` behind. A row of `table` is a run."""
    heat = WithinHeat([str(run) for run in range(len(table))], table.shape[1], margin, repeat)
    calls, _ = race(heat, table[:, random.permutation(table.shape[1])])
    scores = table.mean(axis=1)
    return calls / table.size, scores.max() - scores[int(heat.winner)] > margin + 1e-9


@dataclass
class Played:
    stopped_after: int | None
    fails: bool
    calls: float  # their share
    rounds: int  # the time that it takes, in replies, if all are as quick and the service has no limit


@dataclass
class GatedPair:
    """A baseline's scores, a run's, and the gate between them."""

    before: np.ndarray
    after: np.ndarray
    groups: list[str | None] = field(default_factory=list)
    gate: Gate = field(default_factory=Gate)
    repeat: int = 1

    def __post_init__(self):
        gate, change = self.gate, Difference.of(self.after - self.before, self.groups)
        self.fails = (
            (change.verdict == "worse" and -change.delta > gate.tolerance + 1e-12)
            or (gate.require_noninferior is not None and change.worst_case <= -gate.require_noninferior)
            or self.after.mean() < (gate.fail_under or 0) - 1e-12
        )

    def stop_early(self, random) -> tuple[float, bool]:
        """The share of calls made, and whether the verdict is not the whole run's."""
        played = self.play(random)
        return played.calls, played.fails != self.fails

    def play(self, random=None) -> Played:
        """In a random order, or else in the command's own."""
        shuffled = (lambda count: random.permutation(count).argsort()) if random else case_order
        order, starts = by_whole_groups(self.groups or [None] * len(self.before), shuffled)
        run = GatedRun(Forecaster(self.gate, self.before[order], starts), self.repeat)
        rounds = round_ends = 0
        for place, score in enumerate(self.after[order].tolist()):
            started = min(run.limit, run.cases)
            if place == round_ends:
                rounds, round_ends = rounds + 1, started
            run.finish(place, score)
            if settled := run.look():
                return Played(settled[0], bool(settled[1].fails), started / run.cases, rounds)
        return Played(None, self.fails, 1.0, rounds)


def planned_drops_found(before: np.ndarray, groups: list[str | None], redrawn: float, rounds: int) -> float | None:
    """How often the gate fails on the drop that a dry run calls detectable, if there is one.

    A `redrawn` share of the clusters take the scores of others of their size, and then some fall to 0."""
    if not (drop := Design.of(before.tolist(), groups).detectable(len(before))):
        return None
    random, clusters, found = np.random.RandomState(1), np.array(cluster_numbers(groups)), 0
    sums, sizes = np.bincount(clusters, before), np.bincount(clusters)
    for _ in range(rounds):
        others = sums.copy()
        for size in np.unique(sizes):
            others[sizes == size] = random.choice(sums[sizes == size], (sizes == size).sum())
        after = np.where(random.rand(len(sums)) < redrawn, others, sums)
        after *= random.rand(len(sums)) >= drop / before.mean()
        found += Difference((after - sums).round(12), sizes.astype(float), 0, 0).verdict == "worse"
    return found / rounds
