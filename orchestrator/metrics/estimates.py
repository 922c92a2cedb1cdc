"""A metric's value on a sample, with its 95% interval."""

import math
from collections.abc import Sequence

import numpy as np

from evalsweep.orchestrator.intervals import cluster_numbers, mean_interval, score_interval
from evalsweep.orchestrator.metrics.names import MetricName, NoValue
from evalsweep.orchestrator.metrics.samples import Floats, Sample, terms
from evalsweep.orchestrator.records.summaries import Metric

TAIL = 0.025
TOO_FEW = "there are too few cases to bound it, so the true value may lie beyond the interval"


def estimate(name: MetricName, sample: Sample) -> Metric:
    """Unrounded. Raises `NoValue` if no case bears on the metric."""
    if name.kind == "latency":
        return percentile(name.percentile, sample)
    sums, weights = terms(name, sample)
    if not weights.any():
        return Metric(0.0, (0.0, 1.0), f"no output was '{name.subject}', which counts as 0")
    rows = np.flatnonzero(weights)
    sums, weights, groups = sums[rows], weights[rows], [sample.groups[row] for row in map(int, rows)]
    value = math.fsum(sums) / math.fsum(weights)
    if name.is_amount:
        low, high = _amount_interval(sums, groups)
    elif sample.classes or name.kind == "macro_mean":
        low, high = _weighted_interval(sums, weights, groups)
        if name.kind in ("precision", "f1"):  # any group of the suite might have been taken for this class
            sizes = np.bincount(cluster_numbers(sample.groups), sample.counts > 0)
            usual = float((sizes**2).sum() / sizes.sum())
            low = min(low, _weighted_interval(sums, weights, groups, missed=usual)[0]) if usual > 1 else low
    else:
        low, high = score_interval(sums.tolist(), groups)
    note = None
    if name.k > 1 and (short := int(np.count_nonzero(sample.counts)) - len(rows)):
        note = f"it leaves out the cases with under {name.k} scored repeats ({short:,})"
    return Metric(value, (min(low, value), max(high, value)), note)


def _weighted_interval(
    sums: Floats, weights: Floats, groups: Sequence[str | None], missed: float = 0.0
) -> tuple[float, float]:
    """Wilson's construction. What the sample missed is taken to weigh as much as the cases that sway it most, or
    `missed` if that is more. So a class or a tag with few cases widens the interval even if they all passed. Groups can
    only widen it."""
    mean, ends = float(sums.sum() / weights.sum()), list[float]()
    for clusters in (np.arange(len(sums)), cluster_numbers(groups)):
        shares = np.bincount(clusters, weights) / weights.sum()
        residuals = np.bincount(clusters, sums) / weights.sum() - mean * shares
        count = 1 / max(float((shares**3).sum() / (shares**2).sum()), missed / float(weights.sum()))
        ends += mean_interval(mean, float((residuals**2).sum()) * count, count)
    return min(ends), max(ends)


def _amount_interval(means: Floats, groups: Sequence[str | None]) -> tuple[float, float]:
    """As for a score, on a scale that reaches beyond the largest amount by as much as the amounts differ."""
    least, span = float(means.min()), float(np.ptp(means))
    start = max(0.0, least - span)
    width = least + 2 * span - start
    low, high = score_interval(((means - start) / width).tolist(), groups) if span else (0.0, 0.0)
    return start + low * width, start + high * width


def percentile(percent: float, sample: Sample) -> Metric:
    """By nearest rank, so it is a value that was seen. So are the interval's ends, whose ranks the binomial gives.
    A case's repeats, and a group's cases, count as one draw."""
    ordered = np.sort(sample.values[~np.isnan(sample.values)])
    if not len(ordered):
        raise NoValue("no trial has a result")
    sizes, share = np.bincount(cluster_numbers(sample.groups), sample.counts), percent / 100
    draws = int(sizes.sum() ** 2 / (sizes**2).sum() + 1e-9)
    below = np.arange(draws)
    logs = np.cumsum([0.0, *np.log((draws - below) / (below + 1) * share / (1 - share))]) + draws * math.log1p(-share)
    chances = np.cumsum(np.exp(logs))  # that at most so many draws are under the true percentile
    lowest, highest = int((chances <= TAIL).sum()), int((chances < 1 - TAIL).sum()) + 1

    def ranked(rank: float) -> float:
        return float(ordered[min(max(math.ceil(rank - 1e-9), 1), len(ordered)) - 1])

    each = len(ordered) / draws
    ends = ranked((lowest - 1) * each + 1), ranked(highest * each)
    return Metric(ranked(share * len(ordered)), ends, TOO_FEW if lowest < 1 or highest > draws else None)
