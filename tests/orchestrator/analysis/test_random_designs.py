"""Short runs of the simulations in bench/statistics, on designs of their own."""

import itertools
import math

import numpy as np
import pytest

from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.pairing import CaseScore
from evalsweep.orchestrator.analysis.significance import holm, holm_tarone
from tests.support.statistics import designs


def drawn(folder, count):
    return {seed: designs.Design.drawn(folder, seed, most_cases=30) for seed in range(count)}.items()


def test_equal_models_seldom_fail_a_gate(tmp_path):
    failed, sweeps = sum(design.false_alarms(8, seed)[0] for seed, design in drawn(tmp_path, 16))
    assert sweeps > 60 and failed <= 0.05 * sweeps


@pytest.mark.parametrize(("repeats", "skill"), [((1, 10), 0.95), ((10, 1), 0.05)])
def test_unequal_repeats_of_one_model_seldom_fail_a_gate_and_a_real_drop_does(tmp_path, repeats, skill):
    one = designs.UseCaseDesign(np.arange(20), np.zeros(20, bool), "exact", "all or nothing", skill, 1000, 0, 0)
    design, random = designs.Design(tmp_path, [one], repeats), np.random.RandomState(1)
    assert design.false_alarms(60, seed=1)[0][0] <= 3
    one.skill = 0.95
    assert sum(design.failures(*design.draw(random, drop=0.55))[0] for _ in range(20)) >= 18


@pytest.mark.parametrize("broken", [designs.saved_by_a_worse_result, designs.changed_by_an_unchanged_run])
def test_the_properties_of_a_gate(tmp_path, broken):
    times, tries = np.sum([broken(design, seed) for seed, design in drawn(tmp_path, 8)], axis=0)
    assert (times, tries > 20) == (0, True)


def test_a_margin_does_not_rule_out_the_true_difference():
    assert max(designs.drops_ruled_out(seed, 60) for seed in range(6)) <= 0.05


@pytest.mark.parametrize("cases", [6, 9, 14])
def test_of_all_the_ways_that_a_rare_failure_falls_on_three_repeats_at_most_5_per_cent_get_a_verdict(cases):
    """One failure a case, in the baseline's one repeat or in one of the run's two."""
    ids, rate = [f"c{n}" for n in range(cases)], 0.0
    passed, failed, flaky = CaseScore(1, ""), CaseScore(0, ""), CaseScore(0.5, "", repeats=(0, 1))
    for in_baseline in range(cases + 1):
        a, b = (
            dict(zip(ids, itertools.chain([first] * in_baseline, itertools.repeat(rest)), strict=False))
            for first, rest in ((failed, passed), (passed, flaky))
        )
        if Difference.between(a, b, ids, (1, 2)).verdict != "inconclusive":
            rate += math.comb(cases, in_baseline) * 2 ** (cases - in_baseline) / 3**cases
    assert rate <= 0.05


def test_the_correction_is_holms_where_every_test_could_be_as_low_and_ignores_those_that_could_not():
    p_values = [0.04, 0.001, 0.03, 0.5]
    assert holm_tarone(p_values, [1e-9] * 4) == holm(p_values)
    assert holm_tarone([*p_values, 1, 0.0625], [*[1e-9] * 4, 1, 0.0625])[:4] == holm(p_values)
