"""Gates, comparisons and rankings that go by a metric."""

import json
import shutil

import pytest

from tests.support.classifiers import answering, labelled, values
from tests.support.scripted import compare, run_all

GOLDENS = ["common"] * 32 + ["rare"] * 8
TAGS = ["other"] * 32 + ["refunds"] * 8
# `blind` never says rare. `noisy` has a lower score than it, and a higher macro-F1.
ANSWERS = {"good": GOLDENS, "blind": ["common"] * 40, "noisy": ["?"] * 9 + GOLDENS[9:]}
BASELINE = "use-cases/u/baselines/main.json"


@pytest.fixture
def suite(evals, server):
    answering(evals, server, **ANSWERS)
    labelled(evals, GOLDENS, TAGS)
    return lambda **config: labelled(evals, GOLDENS, TAGS, **config)


def gate(evals, flags, status):
    run = evals(f"run --use-case u --summary {flags}", status=status).run
    assert run["gate"] == ("failed" if status else "passed")
    return run["gate_detail"]


def test_limits_in_config_and_in_flags(evals, suite):
    suite()
    evals.write(
        "use-cases/u/config.yaml",
        "scorers: [exact, {type: contains, name: recall}]\n"
        "metrics: [macro_f1, pass@2, pass^4, macro_mean]\n"
        "gate: {at_least: {macro_f1: 0.8, scorer.recall: 0.9, tag.refunds: 0.95}, at_most: {latency_p95_ms: 200000}}\n",
    )
    run = evals("run --use-case u --model good --repeat 4 --summary").run
    assert list(run["metrics"])[3:] == ["macro_mean", "scorer.recall", "tag.refunds", "latency_p95_ms"]
    assert run["gate"] == "passed"
    assert gate(evals, "--model blind --metric none --at-least scorer.recall=0.8", 3)["reason"] == (
        "The run's macro_f1 of 0.444 is under 0.8; the run's tag.refunds of 0 is under 0.95."
    )
    gate(evals, "--model blind --metric none --at-least none --at-most cost_per_case=0.02", 0)
    assert "0.02 is over 0.019" in gate(evals, "--model good --metric none --at-most cost_per_case=.019", 3)["reason"]


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        ("--at-least macro-f1=0.8", "unknown_metric", "macro_f1"),
        ("--at-least tag.refund=0.8", "no_value", "tag.refunds"),
        ("--at-least recall.rar=0.8", "no_value", "recall.rare"),
        ("--metric scorer.exatc", "no_value", "scorer.exact"),
        ("--metric pass^3 --repeat 2", "no_value", "--repeat 3"),
        ("--metric pass^k", "unknown_metric", "pass^2"),
        ("--metric pass@0", "unknown_metric", "pass@K"),
        ("--at-least macro_f1=80", "usage", "from 0 to 1"),
        ("--at-most latency_p95_ms=nan", "usage", "0 or more"),
        ("--at-least macro_f1", "usage", "macro_f1=0.8"),
        ("--at-least macro_f1=0.9 --at-most macro_f1=0.8", "usage", "at most 0.8"),
        ("--at-least tag.refunds=0.8 --limit 5", "no_value", "take tag.refunds out of the flags"),
        ("--metric macro_f1 --race", "usage", "goes by the score"),
        ("--metric macro_f1 --metric micro_f1 --baseline main", "usage", "one metric"),
        ("--metric cost_per_case --baseline main --require-noninferior 0.1", "usage", "no upper end"),
    ],
)
def test_what_can_have_no_value_is_refused_before_any_call(evals, server, suite, flags, code, said):
    assert said in json.dumps(evals.fails(f"run --use-case u --model good {flags}", code=code))
    assert not server.seen


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ({"metrics": ["f1"]}, "unknown_metric"),
        ({"metrics": ["tag.refund"]}, "no_value"),
        ({"gate": {"at_least": {"macro_f1": 2}}}, "invalid_config"),
        ({"metrics": ["macro_f1"], "scorers": [{"type": "length", "max": 9}, "exact"]}, "no_value"),
        ({"metrics": ["macro_f1"], "scorers": [{"type": "exact", "negate": True}]}, "no_value"),
    ],
)
def test_a_slip_in_config_has_its_line(evals, server, suite, config, code):
    suite(**config)
    for command in ("validate", "run --use-case u --model good --limit 3"):
        error = evals.fails(command, code=code)
        assert (error["path"], error["line"]) == ("use-cases/u/config.yaml", 1)
    assert not server.seen


def test_the_advice_on_a_metric_with_no_value_works(evals, suite):
    suite(metrics=["pass@2", "pass^3"], gate={"at_least": {"tag.refunds": 0.5}})
    for given, advised in (("", "--repeat 3"), ("--repeat 3 --limit 2", "--at-least none --metric none")):
        assert f"`{advised}`" in evals.fails(f"run --use-case u --model good {given}", code="no_value")["suggestion"]
        assert evals(f"run --use-case u --model good {given} {advised} --dry-run").data["calls"]


def test_fail_under_is_not_taken_for_a_gate_on_the_metric(evals, suite):
    done = evals("run --use-case u --model blind --metric macro_f1 --fail-under 0.7")
    assert "--at-least macro_f1=X" in json.dumps(done.events)


def test_a_gate_on_a_metric_with_no_value_fails(evals, served):
    evals.write("score.py", "def check(output, case):\n    return {'recall': 1}\n")
    evals.use_case(2, scorers=[{"type": "python", "function": "score.py:check"}])
    evals.fails("run --use-case u --at-most cost_per_case=1", code="unknown_price")
    assert gate(evals, "--at-least scorer.recall=1 --at-least scorer.recal=0", 3)["reason"].startswith(
        "The run has no scorer.recal, as no result has a score named 'recal' (there is: recall"
    )


def test_latency_can_be_gated_with_no_goldens(evals, served):
    evals.use_case([{"input": "q"}])
    gate(evals, "--at-most latency_p95_ms=200000", 0)
    gate(evals, "--at-least pass_rate=0", 3)


def test_a_merge_keeps_the_shards_limits_beside_its_own(evals, suite):
    for shard in "12":
        evals(f"run --use-case u --model blind --shard {shard}/2 --at-least macro_f1=0.8")
        evals(f"sweep export --output ../{shard}")
    merge = "sweep merge --file ../1 --file ../2"
    assert evals(f"{merge} --at-least pass_rate=0.5", status=3).run["gate_detail"]["at_least"].keys() > {"macro_f1"}
    assert evals(f"{merge} --at-least macro_f1=0.4").run["gate"] == "passed"
    evals.fails(f"{merge} --at-least tag.refund=0.4", code="no_value")


def test_compare_and_rankings_go_by_the_metric(evals, suite):
    runs = run_all(evals)
    assert compare(evals, runs["noisy"], runs["blind"]).data["delta"] > 0
    found = compare(evals, runs["noisy"], runs["blind"], "--metric macro_f1 --cases").data
    assert found["delta"] == pytest.approx(values(found["b"])["macro_f1"] - values(found["a"])["macro_f1"], abs=2e-6)
    assert (found["metric"], found["verdict"], found["improved"], found["regressed"]) == ("macro_f1", "worse", 9, 8)
    assert found["ci"][0] < found["delta"] < found["ci"][1] < 0
    assert [row["expected"] for row in found["regressions"]] == ["rare"] * 8
    for metric in ("tag.refunds", "recall.rare"):
        found = compare(evals, runs["good"], runs["blind"], f"--metric {metric}").data
        assert (found["cases"], found["delta"], found["p_value"], found["method"]) == (8, -1, 2 / 2**8, "mcnemar")
    ranked = evals("compare models --metric macro_f1").data["ranking"]
    assert [(row["model"], row["delta"] < 0) for row in ranked] == [("good", False), ("noisy", True), ("blind", True)]
    assert evals.fails("compare models --metric tag.refund", code="no_value")["alternatives"] == ["tag.refunds"]


def test_on_the_pass_rate_the_figures_are_those_of_the_score(evals, suite):
    runs = run_all(evals)
    plain, by_metric = (compare(evals, runs["blind"], runs["noisy"], f).data for f in ("", "--metric pass_rate"))
    for field in ("delta", "ci", "p_value", "improved", "regressed", "method", "cases_needed"):
        assert by_metric[field] == plain[field]


def test_a_group_is_one_piece_of_evidence(evals, server):
    answering(evals, server, **ANSWERS)
    labelled(evals, GOLDENS, TAGS, [f"g{n // 4}" for n in range(40)])
    runs = run_all(evals)
    for metric in ("macro_f1", "macro_mean", "f1.rare", "precision.common"):
        assert compare(evals, runs["good"], runs["blind"], f"--metric {metric}").data["p_value"] == 0.5


def test_less_is_better_for_a_cost(evals, server, suite):
    evals.models(good=server.model("good", price={"input": 1, "output": 0}), noisy=server.model("noisy"))
    evals("run --use-case u --all-models")
    evals("baseline set --run good/v1 --name main --metric cost_per_case")
    evals.models(blind=server.model("blind", price={"input": 1.5, "output": 0}))
    flags = "--model blind --baseline main --metric cost_per_case"
    detail = gate(evals, f"{flags} --tolerance 0.4", 3)
    assert detail["ci"][0] > 0 and detail["delta"] == pytest.approx(5e-6) and "could_miss" not in detail
    assert detail["reason"].endswith("tolerance of 40%.")
    gate(evals, f"{flags} --tolerance 0.5", 0)
    assert evals("compare runs --run-a blind/v1 --run-b good/v1 --metric cost_per_case").data["verdict"] == "better"
    ranking = evals("compare models --metric cost_per_case").data
    assert [(row["model"], row["delta"]) for row in ranking["ranking"]] == [("good", 0), ("blind", 5e-6)]
    assert ranking["not_ranked"][0]["reason"] == "no cost_per_case"


def test_a_baseline_file_holds_what_its_metrics_need(evals, suite):
    evals("run --use-case u --model noisy")
    evals("baseline set --run latest --name main")
    assert "readings" not in (evals.root / BASELINE).read_text()
    flags = "--model blind --baseline main --metric"
    gate(evals, "--model blind --baseline main", 0)
    from_store = gate(evals, f"{flags} macro_f1", 3)
    assert from_store["reason"].startswith("The run is significantly worse than baseline main (macro_f1 -0.474, p =")
    evals("baseline set --run noisy/v1 --name full --metric macro_f1 --metric pass@1")
    assert evals("baseline set --run noisy/v1 --name full --metric macro_f1 --metric pass@1").data["created"] is False
    assert "?" not in (evals.root / "use-cases/u/baselines/full.json").read_text()
    shutil.rmtree(evals.root / ".evals")
    assert "--metric macro_f1" in evals.fails(f"run --use-case u {flags} macro_f1", code="no_value")["suggestion"]
    assert gate(evals, f"{flags} tag.refunds", 3)["cases"] == 8
    suite(gate={"baseline": "full", "metric": "macro_f1"})
    for repeat in (1, 2):
        from_file = gate(evals, f"--model blind --repeat {repeat}", 3)
        assert [from_file[one] for one in ("delta", "ci", "p_value")] == [
            from_store[one] for one in ("delta", "ci", "p_value")
        ]
    evals.fails("run --use-case u --model blind --repeat 2 --metric pass^2", code="no_value")


def test_a_bad_reading_in_a_baseline_file_is_refused(evals, suite):
    evals("run --use-case u --model good --metric pass_rate")
    evals("baseline set --run latest --name main")
    content = json.loads((evals.root / BASELINE).read_text())
    content["readings"]["pass"]["c0"] = [7]
    evals.write(BASELINE, json.dumps(content))
    evals.fails("run --use-case u --model good --baseline main", code="invalid_baseline")
