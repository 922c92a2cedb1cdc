"""Short runs of the simulations in bench/statistics/metrics.py, and the exactness of the paired test."""

import itertools

import numpy as np
import pytest

from evalsweep.orchestrator.analysis.by_metric.difference import MetricDifference
from evalsweep.orchestrator.metrics.estimates import TOO_FEW, estimate
from evalsweep.orchestrator.metrics.names import parse
from evalsweep.orchestrator.metrics.samples import Sample
from tests.support.statistics import metric_designs

pytestmark = pytest.mark.xdist_group("references")


def plain(values, **more):
    return Sample(np.array(values, float).reshape(len(values), -1), [None] * len(values), [()] * len(values), **more)


def test_intervals_hold_the_true_value(monkeypatch):
    monkeypatch.setattr(metric_designs, "TRUTH", 10_000)
    suites = [metric_designs.Suite(seed) for seed in range(5)]
    for metric in ("macro_f1", "macro_mean", "f1.rarest", "latency_p50_ms", "cost_per_case"):
        assert metric_designs.rate(one for suite in suites for one in suite.covered(metric, 30, seed=1)) >= 0.94


def test_precision_and_recall_have_wilsons_interval():
    from statsmodels.stats.proportion import proportion_confint

    sample = plain([0] * 7 + [1] * 3 + [0] * 5 + [1] * 5, classes=["a", "b"], goldens=np.repeat([0, 1], 10))
    assert estimate(parse("recall.a"), sample).ci == pytest.approx(proportion_confint(7, 10, method="wilson"))
    assert estimate(parse("precision.a"), sample).ci == pytest.approx(proportion_confint(7, 12, method="wilson"))


def test_a_rare_class_that_always_passed_leaves_the_interval_wide():
    goldens = np.repeat([0, 1], [500, 2])
    sample = plain(goldens, classes=["common", "rare"], goldens=goldens)
    assert estimate(parse("macro_f1"), sample).ci[0] < 0.7 < 0.99 < estimate(parse("micro_f1"), sample).ci[0]


@pytest.mark.parametrize(("percent", "cases"), [(50, 20), (95, 72), (99, 3000)])
def test_a_percentiles_interval_is_the_binomials(percent, cases):
    from scipy.stats import binom

    name = parse(f"latency_p{percent}_ms")
    low, high = binom.interval(0.95, cases, percent / 100)
    found = estimate(name, plain(range(1, cases + 1)))
    assert (found.value, found.ci, found.note) == (np.ceil(cases * percent / 100), (low, high + 1), None)
    assert estimate(name, plain(range(5))).note == TOO_FEW


@pytest.mark.parametrize("metric", ["macro_f1", "precision.b", "latency_p50_ms"])
def test_of_all_the_ways_to_swap_groups_between_the_runs_few_get_a_verdict(metric):
    random, name = np.random.RandomState(1), parse(metric)
    groups, goldens = np.repeat(np.arange(8), 3), np.tile([0, 1, 2], 8)
    more = {"classes": ["a", "b", "c"], "goldens": goldens} if name.source == "class" else {}
    good, bad = goldens + 0.0, (goldens + random.randint(1, 3, 24)) % 4.0
    if name.is_amount:
        good, bad = random.rand(24), random.rand(24) + 1
    verdicts = []
    for swapped in itertools.product([False, True], repeat=8):
        sides = (np.where(np.array(swapped)[groups], *pair)[:, None] for pair in ((bad, good), (good, bad)))
        a, b = (Sample(values, [f"g{group}" for group in groups], [()] * 24, **more) for values in sides)
        verdicts.append(MetricDifference.of_samples(name, a, b).verdict)
    assert (verdicts[0], verdicts[-1]) == ("worse", "better")
    assert verdicts.count("inconclusive") >= 0.95 * 2**8


def test_a_precision_that_rests_on_two_predictions_leaves_the_difference_open():
    labels = {"classes": ["a", "b"], "goldens": np.repeat([0, 1], 100)}
    eager, shy = plain([0] * 200, **labels), plain([0] * 2 + [1] * 198, **labels)
    found = MetricDifference.of_samples(parse("precision.a"), eager, shy)
    assert found.delta == 0.5 and found.worst_case < -0.1
