import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import beside
from evalsweep.orchestrator.analysis.significance import holm
from evalsweep.orchestrator.intervals import score_interval
from tests.support.statistics import samples as simulated

pytestmark = pytest.mark.xdist_group("references")


def of_counts(improved, regressed, cases):
    return Difference.of([1] * improved + [-1] * regressed + [0] * (cases - improved - regressed))


@pytest.mark.parametrize("cases", [1, 2, 7, 20, 250])
def test_passes_and_fails_get_wilsons_interval(cases):
    from statsmodels.stats.proportion import proportion_confint

    for passed in range(cases + 1):
        found = score_interval([1.0] * passed + [0.0] * (cases - passed), [None] * cases)
        assert found == pytest.approx(proportion_confint(passed, cases, method="wilson"), abs=1e-9)


def test_equal_fractional_scores_leave_room_for_an_unseen_failure_and_tight_ones_are_not_treated_as_coins():
    low, high = score_interval([0.8] * 10, [None] * 10)
    assert low < 0.6 and 0.85 < high < 1
    low, high = score_interval([0.78, 0.82] * 500, [None] * 1000)
    assert 0.795 < low < 0.8 < high < 0.805


def test_copies_in_a_group_count_once_and_groups_never_narrow_an_interval():
    from statsmodels.stats.proportion import proportion_confint

    copies = score_interval([1.0] * 70 + [0.0] * 30, [f"g{n // 10}" for n in range(100)])
    assert copies == pytest.approx(proportion_confint(7, 10, method="wilson"))
    low, high = score_interval([1.0, 0.0] * 50, [f"g{n // 2}" for n in range(100)])
    assert (low, high) == pytest.approx(proportion_confint(50, 100, method="wilson"))


def test_a_plain_run_loads_no_numpy():
    code = "import sys, evalsweep.orchestrator.sweeps.launch; print({'numpy', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


@pytest.mark.parametrize(("improved", "regressed"), [(0, 0), (0, 5), (6, 0), (4, 4), (20, 9), (69, 10), (5200, 5000)])
def test_the_p_value_of_passes_and_fails_is_mcnemars(improved, regressed):
    from statsmodels.stats.contingency_tables import mcnemar

    expected = mcnemar([[10, improved], [regressed, 10]], exact=True).pvalue
    assert of_counts(improved, regressed, improved + regressed + 20).p_value == pytest.approx(expected, rel=1e-6)


def test_the_sign_flip_test_matches_a_listing_of_every_flip():
    differences = np.array([1, 1, 2, -1, 3, 3, 0, 2, -2, 1, 3]) / 3
    sums = np.array(list(itertools.product([1, -1], repeat=11))) @ differences
    assert Difference.of(differences).p_value == pytest.approx(np.mean(abs(sums) >= differences.sum() - 1e-9))


@pytest.mark.parametrize("cases", [60, 100_000])
def test_many_fractional_differences_agree_with_the_t_test_in_any_order(cases):
    from scipy import stats

    noise = np.random.RandomState(3).normal(0, 0.2, cases)
    differences = (noise - noise.mean() + 0.4 / cases**0.5).clip(-1, 1)
    found, expected = Difference.of(differences), stats.ttest_1samp(differences, 0)
    assert found.p_value == pytest.approx(expected.pvalue, abs=0.006)
    assert found.p_value == Difference.of(-differences[::-1]).p_value
    assert found.ci == pytest.approx(tuple(expected.confidence_interval()), abs=3 / cases)


@pytest.mark.parametrize("cases", [1, 5, 20, 1000])
def test_with_no_difference_seen_the_interval_is_clopper_and_pearsons(cases):
    from statsmodels.stats.proportion import proportion_confint

    reach = proportion_confint(0, cases, method="beta")[1]
    assert of_counts(0, 0, cases).ci == pytest.approx((-reach, reach), rel=0.02)


def test_where_every_case_differs_the_interval_is_clopper_and_pearsons():
    from statsmodels.stats.proportion import proportion_confint

    low, high = proportion_confint(30, 40, method="beta")
    assert of_counts(30, 10, 40).ci == pytest.approx((2 * low - 1, 2 * high - 1), abs=0.001)


steps = st.sampled_from([-1, -1 / 3, 0, 0, 1e-7, 0.01, 1 / 3, 1, 1]) | st.floats(-1, 1)


@given(st.lists(st.tuples(steps, st.sampled_from([None, None, "g", "h"]), st.integers(1, 12)), min_size=1, max_size=12))
@example([(1, None, 6), (0, None, 200_000)])
@example([(1e-7, None, 30)])
@example([(-1, None, 30)])
@example([(-1 + 1e-6, None, 3)])
@example([(-1, "g", 5000), (1, None, 1)])
@example([(0.1, None, 1), (0.2, None, 1), (-0.3, None, 1)])
def test_the_difference_its_interval_the_p_value_and_the_verdict_agree(blocks):
    differences, groups = zip(*((value, group) for value, group, count in blocks for _ in range(count)), strict=True)
    difference = Difference.of(differences, groups)
    shown = difference.fields()
    low, high = shown["ci"]
    assert -1 <= low <= shown["delta"] <= high <= 1
    assert shown["verdict"] == ("better" if low > 0 else "worse" if high < 0 else "inconclusive")
    assert (shown["p_value"] < 0.05) == (shown["verdict"] != "inconclusive") == (not difference.outlook())
    assert Difference.of([-value for value in differences], groups).ci == (-high, -low)
    assert difference.outlook().get("cases_needed", np.inf) > shown["cases"]


def test_the_outlook_is_about_right():
    outlook, random = of_counts(12, 8, 100).outlook(), np.random.RandomState(1)

    def power(delta, cases):
        draws = random.multinomial(cases, [0.1 + delta / 2, 0.1 - delta / 2, 0.8], 400)
        return np.mean([of_counts(up, down, cases).verdict == "better" for up, down, _ in draws])

    assert 0.72 < power(outlook["detectable"], 100) < 0.92
    assert 0.72 < power(0.04, outlook["cases_needed"]) < 0.92
    assert of_counts(5, 0, 5).outlook()["detectable"] is None


@pytest.mark.parametrize("p_values", [[0.03], [0.04, 0.001, 0.03, 0.5], [0.02, 0.02, 0.9, 0.6]])
def test_holm(p_values):
    from statsmodels.stats.multitest import multipletests

    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1], rel=1e-6)


def test_a_number_is_never_rounded_onto_the_line():
    assert [beside(0.04999, 0.05, 2), beside(0.79996, 0.8), beside(2 / 3, 0.5)] == ["0.04999", "0.79996", "0.667"]


@pytest.mark.parametrize("cases", simulated.SIZES)
@pytest.mark.parametrize("kind", simulated.KINDS)
def test_coverage_and_false_alarms(kind, cases):
    assert simulated.score_coverage(kind, cases, 100 if kind is simulated.pass_fail else 40) >= 0.94
    assert simulated.difference_coverage(kind, cases, 4) >= 0.94
    assert simulated.false_alarms(kind, cases, 8 if kind is simulated.fractional else 20) <= 0.05


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [([1], [cases]) for cases in (6, 17, 44, 200)]
    + [([1 / 3, 2 / 3, 1], [24, 7, 2]), ([1, 3, 7], [9, 4, 3]), (np.linspace(0.1, 0.9, 9) ** 2, [1] * 9)],
)
def test_of_all_the_ways_that_equal_models_can_differ_at_most_5_per_cent_get_a_verdict(sizes, counts):
    """Summed and not sampled: the rate is so near 5% that a short simulation would land on either side."""
    sizes, rate = np.divide(sizes, max(sizes)), 0.0
    for ups in itertools.product(*(range(count + 1) for count in counts)):
        differences = np.concatenate([np.repeat(sizes, ups), np.repeat(-sizes, np.subtract(counts, ups))])
        if Difference.of(differences).verdict != "inconclusive":
            rate += math.prod(map(math.comb, counts, ups)) / 2 ** sum(counts)
    assert 0.02 < rate <= 0.05


def test_a_gate_catches_a_drop_of_ten_points_on_500_cases():
    assert simulated.drops_caught(500, 300) >= 0.99
