import pytest

import evalsweep

# The echo passes a case unless a mark is added. `a` spoils the first 10 cases, and `b` the first 2, which `a` hides.
PROMPT = "{{ input }}{% if (a and n < 10) or (b and n < 2) %}!{% endif %}"
RUN = "run --use-case u --model echo --summary"


def suite(evals, prompt=PROMPT, group=lambda n: None):
    rows = [
        {"id": f"c{n}", "n": n, "input": "xy"[n % 2], "expected": "xy"[n % 2], "group": group(n)} for n in range(40)
    ]
    evals.use_case(rows, prompt=prompt)


def effects(evals, flags=""):
    return {row["setting"]: row for row in evals(f"compare grid {flags}").data["effects"]}


def test_an_effect_is_the_mean_over_matched_pairs(evals):
    suite(evals)
    evals(f"{RUN} --var a=0,1 b=0,1")
    done = evals("compare grid --use-case u")
    assert [(row["variant"], row["score"]) for row in done.data["ranking"]][:2] == [
        ({"a": 0, "b": 0}, 1),
        ({"a": 0, "b": 1}, 0.95),
    ]
    a, b = done.data["effects"]
    assert [a[name] for name in ("setting", "against", "value", "pairs", "delta")] == ["a", 0, 1, 2, -0.225]
    assert (a["verdict"], a["range"], a["p_holm"]) == ("worse", [-0.25, -0.2], pytest.approx(2 * 2 / 2**10, rel=0.02))
    assert a["ci"][0] < -0.225 < a["ci"][1] < 0 < b["ci"][1]
    assert (b["delta"], b["verdict"], done.data["pareto"]) == (-0.025, "inconclusive", [])
    assert "cost is unknown" in done.warnings[0]
    assert evalsweep.compare_grid("u").effects[0].delta == -0.225


def test_more_runs_of_the_same_cases_are_no_more_evidence(evals):
    suite(evals, group=lambda n: f"g{n // 5}")
    evals(f"{RUN} --var a=0,1 b=0 --param seed=1,2,3,4")
    pair = evals("compare runs --run-a echo/v1@a=0,seed=1 --run-b echo/v1@a=1,seed=1").data
    effect = effects(evals)["a"]
    assert (effect["pairs"], effect["ci"], effect["verdict"]) == (4, pair["ci"], "inconclusive")


def test_a_grid_with_holes_does_not_mix_its_settings(evals):
    suite(evals)
    first = evals(f"{RUN} --var a=0 b=0,1").data["sweep"]
    evals(f"{RUN} --var a=1 b=1 --repeat 2")
    found = effects(evals)
    assert {name: (row["pairs"], abs(row["delta"])) for name, row in found.items()} == {"a": (1, 0.2), "b": (1, 0.05)}
    assert list(effects(evals, f"--sweep {first}")) == ["b"]


def test_pareto_has_the_runs_that_nothing_beats_on_both(evals):
    def model(price, wrong):
        rules = [{"when": "x", "say": "x"}, {"when": "y", "say": "x" if wrong else "y"}]
        return {"provider": "mock", "price": {"input": price, "output": price}, "params": {"rules": rules}}

    evals.models(good=model(5, False), dear=model(9, False), cheap=model(1, True), poor=model(6, True))
    suite(evals, "{{ input }}")
    evals("run --use-case u --all-models --summary")
    evals("run --use-case u --all-models --summary")  # from the cache, which must not make them free
    data = evals("compare grid").data
    assert [row["model"] for row in data["ranking"] if row["id"] in data["pareto"]] == ["good", "cheap"]
    assert [(row["value"], row["delta"], row["cost_delta_usd"] > 0) for row in data["effects"]] == [
        ("dear", 0, True),
        ("cheap", -0.5, False),
        ("poor", -0.5, True),
    ]


@pytest.mark.parametrize("metric", ["macro_f1", "pass_rate", "recall.x", "precision.x"])
def test_an_effect_on_a_metric_is_the_mean_of_its_pairs(evals, metric):
    suite(evals, "{{ 'x' if (a and n < 20) else 'y' if (b and n > 25) else input }}")
    evals(f"{RUN} --var a=0,1 b=0,1")
    pairs = [
        evals(f"compare runs --metric {metric} --run-a echo/v1@a=0,b={b} --run-b echo/v1@a=1,b={b}").data
        for b in (0, 1)
    ]
    effect = effects(evals, f"--metric {metric}")["a"]
    assert effect["delta"] == pytest.approx(sum(pair["delta"] for pair in pairs) / 2, abs=1e-5)
    assert effect["ci"] == pytest.approx([sum(pair["ci"][end] for pair in pairs) / 2 for end in (0, 1)], abs=0.04)


def test_a_setting_edited_between_sweeps_is_named(evals):
    suite(evals, "{{ input }}")
    for seed, reply in ((1, "x"), (2, "y")):
        evals.models(m={"provider": "mock", "params": {"reply": reply}})
        evals(f"run --use-case u --param seed={seed}")
    assert evals("compare grid").data["differs"] == ["params"]
