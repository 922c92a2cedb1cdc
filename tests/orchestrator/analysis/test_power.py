from dataclasses import replace

import numpy as np
import pytest

from evalsweep.orchestrator.analysis.gating.power import REDRAWN, Design
from tests.support.scripted import rows, script
from tests.support.statistics import samples
from tests.support.statistics.stops import planned_drops_found

DRY = "run --use-case u --model m --baseline main --dry-run"


def with_baseline(evals, server, cases, wrong):
    evals.use_case(cases)
    script(evals, server, settings={"m": {"price": {"input": 100, "output": 200}}}, m=wrong)
    evals("run --use-case u --model m --summary")
    evals("baseline set --run latest --name main")
    server.seen.clear()


def test_a_dry_run_says_what_can_be_detected_and_prices_more_cases_as_uncached(evals, server):
    with_baseline(evals, server, 200, range(0, 200, 4))
    data = evals(DRY).data
    (power,) = data["power"]
    half, quarter = power["smaller"]
    assert (data["calls"], server.seen, power["cases"]) == (0, [], 200)
    assert power["detectable_at_best"] == pytest.approx(8 / 200, rel=0.1)  # six falls are significant
    assert 0.08 < power["detectable"] == 2 * half["drop"] < 0.12
    assert 500 < half["cases_needed"] < 800 < 3 * half["cases_needed"] < quarter["cases_needed"]
    assert half["cost_usd"] / half["cases_needed"] == pytest.approx(
        evals(f"{DRY} --no-cache").data["cost_usd"] / 200, 0.01
    )
    assert evals(f"{DRY} --tolerance 0.2").data["power"][0]["smaller"][1]["drop"] > 0.2
    assert "can fail on less" in evals(f"{DRY} --strict").data["power"][0]["note"]
    assert "would fail" in evals(f"{DRY} --limit 50").data["power"][0]["note"]
    assert "power" not in evals("run --use-case u --model m --dry-run").data


def test_it_learns_how_much_cases_move_from_an_earlier_run(evals, server):
    with_baseline(evals, server, 100, range(50))
    assumed = evals(DRY).data["power"][0]
    script(evals, server, m=range(1, 51))
    run = evals("run --use-case u --model m --no-cache --summary").run
    seen = evals(DRY).data["power"][0]
    assert (run["id"] in seen["basis"], seen["detectable"] < 0.7 * assumed["detectable"]) == (True, True)


def test_a_few_groups_can_detect_nothing(evals, server):
    with_baseline(evals, server, rows(40, group=lambda n: f"g{n % 4}"), [])
    (power,) = evals(DRY).data["power"]
    assert (power["detectable"], power["smaller"][0]["cases_needed"] > 100) == (None, True)


@pytest.mark.parametrize("cases", [1, 7, 400])
def test_every_baseline_has_an_answer_and_more_cases_never_detect_less(cases):
    for passes in range(0, cases + 1, 1 + cases // 100):
        assumed = Design.of([1.0] * passes + [0.0] * (cases - passes), [None] * cases)
        for design in (assumed, replace(assumed, noise=0)):
            few, many = design.detectable(cases), design.detectable(4 * cases)
            assert few is None or 0 < many <= few <= passes / cases + 1e-6


@pytest.mark.parametrize("kind", [samples.pass_fail, samples.grouped])
def test_the_drop_that_it_names_is_found_about_four_times_in_five(kind):
    (before,), groups = kind(np.random.RandomState(2), [0.7], 300)
    assert 0.7 <= planned_drops_found(before, groups, REDRAWN, 100) <= 0.93
