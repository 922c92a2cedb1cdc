"""How often two sets of verdicts agree, with intervals in which the outputs of one group or case count together."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evalsweep.orchestrator.analysis.significance import SEED, Floats
from evalsweep.orchestrator.intervals import cluster_numbers, score_interval
from evalsweep.orchestrator.records.labels import Agreement, Interval

RESAMPLES = 4000


class Rated(NamedTuple):
    """Whether each of two passed one output."""

    first: bool
    second: bool
    cluster: str | None  # None for an output that stands alone


def between(rated: Sequence[Rated]) -> Agreement:
    agreement, agreement_ci = share_agreeing(rated)
    kappa, kappa_ci = _kappa(rated)
    return Agreement(labels=len(rated), agreement=agreement, agreement_ci=agreement_ci, kappa=kappa, kappa_ci=kappa_ci)


def share_agreeing(rated: Sequence[Rated]) -> tuple[float | None, Interval | None]:
    if not rated:
        return None, None
    agreeing = [float(one.first == one.second) for one in rated]
    low, high = score_interval(agreeing, [one.cluster for one in rated])
    return round(sum(agreeing) / len(rated), 4), (round(low, 4), round(high, 4))


def _kappa(rated: Sequence[Rated]) -> tuple[float | None, Interval | None]:
    """The interval is a Bayesian bootstrap of the clusters. For what the sample may have missed, its lower end adds
    half a cluster of each kind of disagreement, and its upper end half a cluster of each kind of agreement."""
    if len({verdict for one in rated for verdict in one[:2]}) < 2:  # chance alone would agree every time
        return None, None
    clusters = np.array(cluster_numbers([one.cluster for one in rated]))
    cells = np.array([2 * one.first + one.second for one in rated])
    tables = np.bincount(4 * clusters + cells, minlength=4 * (clusters.max() + 1)).reshape(-1, 4).astype(float)
    sizes, random = tables.sum(axis=1), np.random.RandomState(SEED)
    missed = random.gamma(0.5, size=(RESAMPLES, 4)) * (sizes @ sizes / sizes.sum())
    resampled, agreeing = np.zeros((RESAMPLES, 4)), np.array([1, 0, 0, 1])
    for table, count in sorted(Counter(map(tuple, tables)).items()):
        resampled += np.outer(random.gamma(count, size=RESAMPLES), table)
    kappa = float(_kappas(tables.sum(axis=0, keepdims=True))[0])
    low = float(np.quantile(_kappas(resampled + missed * (1 - agreeing)), 0.025))
    high = float(np.quantile(_kappas(resampled + missed * agreeing), 0.975))
    return round(kappa, 4) + 0.0, (round(min(low, kappa), 4), round(max(high, kappa), 4))


def _kappas(tables: Floats) -> Floats:
    neither, second, first, both = tables.T
    by_chance = (both + first) * (first + neither) + (both + second) * (second + neither)
    return np.asarray(2 * (both * neither - first * second) / by_chance)
