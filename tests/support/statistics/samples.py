"""Simulated scores, and how often the statistics are right about them. bench/statistics runs more rounds."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.execution.heats import Heat, PlainHeat
from evalsweep.orchestrator.intervals import score_interval

SIZES = (20, 50, 200)
SCORES = [step / 20 for step in range(1, 20)]
OWN_LUCK = 0.2  # the share of cases whose difficulty is a model's own, and not the case's
LADDER = [0.5 + 0.05 * step for step in range(8)]
Sample = tuple[np.ndarray, list[str | None]]  # a row of case scores for each model, and the cases' groups
Kind = Callable[[np.random.RandomState, Sequence[float], int], Sample]


def luck(random, models: int, cases: int) -> np.ndarray:
    """Uniform from 0 to 1, and mostly shared: what is hard for one model tends to be hard for another."""
    own = random.rand(models, cases) < OWN_LUCK
    return np.where(own, random.rand(models, cases), random.rand(cases))


def pass_fail(random, scores, cases) -> Sample:
    return (luck(random, len(scores), cases) < np.c_[scores]).astype(float), [None] * cases


def fractional(random, scores, cases) -> Sample:
    return luck(random, len(scores), cases) ** (1 / np.c_[scores] - 1), [None] * cases


def three_repeats(random, scores, cases) -> Sample:
    return random.binomial(3, fractional(random, scores, cases)[0]) / 3, [None] * cases


def grouped(random, scores, cases) -> Sample:
    """Groups of 1 to 7 cases, nine in ten of which go as their group does."""
    groups = np.repeat(np.arange(cases), random.randint(1, 8, cases))[:cases]
    together, apart = pass_fail(random, scores, cases)[0][:, groups], pass_fail(random, scores, cases)[0]
    return np.where(random.rand(cases) < 0.9, together, apart), [f"g{group}" for group in groups]


KINDS: list[Kind] = [pass_fail, fractional, three_repeats, grouped]


@cache
def _of_counts(improved: int, regressed: int, cases: int) -> Difference:
    return Difference.of([1] * improved + [-1] * regressed + [0] * (cases - improved - regressed))


def difference(kind: Kind, random, before: float, after: float, cases: int) -> Difference:
    (a, b), groups = kind(random, [before, after], cases)
    return (
        _of_counts(int((b > a).sum()), int((b < a).sum()), cases) if kind is pass_fail else Difference.of(b - a, groups)
    )


def share(rounds: int, holds: Callable[[np.random.RandomState, float], bool]) -> float:
    """How often something holds, over true scores from 0.05 to 0.95."""
    random = np.random.RandomState(1)
    return sum(bool(holds(random, score)) for score in SCORES for _ in range(rounds)) / (rounds * len(SCORES))


def score_coverage(kind: Kind, cases: int, rounds: int) -> float:
    def covers(random, score):
        (scores,), groups = kind(random, [score], cases)
        low, high = score_interval(scores.tolist(), groups)
        return low <= score <= high

    return share(rounds, covers)


def difference_coverage(kind: Kind, cases: int, rounds: int) -> float:
    def covers(random, score):
        low, high = difference(kind, random, score, 0.8 * score, cases).ci
        return low <= -0.2 * score <= high

    return share(rounds, covers)


def false_verdicts(kind: Kind, cases: int, rounds: int) -> float:
    """Verdicts of better or worse on equal models."""
    return share(rounds, lambda random, score: difference(kind, random, score, score, cases).verdict != "inconclusive")


def false_alarms(kind: Kind, cases: int, rounds: int) -> float:
    """Failed gates on equal models."""
    return share(rounds, lambda random, score: difference(kind, random, score, score, cases).verdict == "worse")


def drops_caught(cases: int, rounds: int) -> float:
    random = np.random.RandomState(1)
    return sum(difference(pass_fail, random, 0.8, 0.7, cases).verdict == "worse" for _ in range(rounds)) / rounds


def race(heat: Heat, scores: np.ndarray) -> tuple[int, set[int]]:
    """The calls made and the runs dropped, where every run starts all that it may before any reply comes.

    The heat's runs are named by their rows."""
    rows, started = scores.tolist(), dict.fromkeys(heat.live, 0)
    for place in range(heat.cases):
        started |= dict.fromkeys(heat.live, min(heat.limit(next(iter(heat.live))), heat.cases))
        for run in heat.live:
            heat.finish(run, place, rows[int(run)][place])
        heat.drops(started)
        if heat.winner:
            break
    return sum(started.values()), {int(run) for run in started if run not in heat.live}


def races(kind: Kind, scores: Sequence[float], cases: int, rounds: int) -> tuple[float, float]:
    """The mean share of calls made, and the share of races in which a run with the best true score was dropped."""
    random, calls, wrong = np.random.RandomState(1), 0, 0
    for _ in range(rounds):
        table, groups = kind(random, scores, cases)
        order = random.permutation(cases)
        heat = PlainHeat([str(run) for run in range(len(scores))], [groups[position] for position in order])
        made, dropped = race(heat, table[:, order])
        calls += made
        wrong += any(math.isclose(scores[run], max(scores)) for run in dropped)
    return calls / (rounds * len(scores) * cases), wrong / rounds
