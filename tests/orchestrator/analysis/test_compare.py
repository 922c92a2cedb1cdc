import itertools
import json
import re

import pytest

from tests.support.scripted import compare, rows, run_all, script


def test_a_real_drop_is_called_worse_with_its_counts_and_what_differed(evals, server):
    evals.use_case(rows(30, tags=lambda n: ["low" if n < 15 else "high"]))
    price = {"price": {"input": 1000, "output": 0}}
    script(evals, server, a=[29], b=range(10), settings={"a": price, "b": {"params": {"temperature": 1}}})
    a, b = run_all(evals).values()
    data = compare(evals, a, b, "--all").data
    assert (data["cases"], data["delta"], data["improved"], data["regressed"]) == (30, -0.3, 1, 10)
    assert (data["verdict"], data["method"], data["p_value"]) == ("worse", "mcnemar", 24 / 2048)
    assert data["ci"][0] < -0.3 < data["ci"][1] < 0
    assert data["differs"] == ["model", "params"]
    assert data["differences"]["params"] == {"a": {}, "b": {"temperature": 1}}
    assert (data["a"]["cost_usd"], data["b"]["cost_usd"], data["b"]["ci"]) == (0.3, None, b["ci"])
    assert data["a"]["latency_ms"]["p50"] <= data["a"]["latency_ms"]["p95"]
    assert data["by_tag"]["low"] == {"cases": 15, "a": 1.0, "b": 0.3333, "delta": -0.6667}
    assert data["by_scorer"]["exact"]["delta"] == -0.3
    assert compare(evals, b, a).data["verdict"] == "better"
    listed = compare(evals, a, b, "--cases").data["regressions"]
    assert [(row["case"], row["output_a"], row["output_b"]) for row in listed] == [
        (f"c{n}", f"q{n}", "wrong") for n in range(10)
    ]
    assert len(compare(evals, a, b, "--limit 3 --format csv").out.splitlines()) == 4
    shown = compare(evals, a, b, "--cases --format table").out
    assert "B is worse than A: -0.3" in shown and "wrong" in shown


def test_five_regressions_in_twenty_are_inconclusive_and_it_says_what_would_settle_it(evals, server):
    evals.use_case(20)
    script(evals, server, a=[], b=range(5))
    data = compare(evals, *run_all(evals).values()).data
    assert (data["verdict"], data["p_value"], data["ci"][1] >= 0) == ("inconclusive", 0.0625, True)
    assert data["note"] == "20 cases can detect a difference of about 0.39; about 39 would settle one of 0.25."
    assert (data["detectable"], data["cases_needed"]) == (0.39, 39)


def test_cases_pair_by_id_and_those_left_out_are_counted(evals, server):
    evals.use_case(10)
    script(evals, server, a=[], b=[5], broken={"b": [3]})
    a = evals("run --use-case u --model a").run
    cases = rows(11)[1:]
    cases[0]["expected"], cases[1]["input"] = "new", "edited q2"
    evals.use_case(cases[::-1])
    data = compare(evals, a, evals("run --use-case u --model b", status=2).run).data
    assert data["left_out"] == {"unmatched": 2, "edited": 2, "errored": 1}
    assert (data["cases"], data["regressed"], data["b"]["score"], data["b"]["status"]) == (6, 1, 0.833333, "error")


def test_runs_with_nothing_in_common_are_refused(evals, served):
    evals.use_case([{"id": "c", "input": "x"}])
    evals("run --use-case u")
    assert "--judge" in evals.fails("compare runs --run-a latest --run-b latest", code="no_common_cases")["suggestion"]
    evals.fails("compare models", code="no_whole_run")


def test_a_group_is_one_piece_of_evidence(evals, server):
    evals.use_case(rows(30, group=lambda n: f"g{n // 10}"))
    script(evals, server, a=[], b=range(20))
    data = compare(evals, *run_all(evals).values()).data
    assert (data["groups"], data["method"], data["p_value"], data["verdict"]) == (3, "sign_flip", 0.5, "inconclusive")


def test_repeats_are_averaged_and_flaky_cases_are_named(evals, served):
    evals.use_case(4)
    a = evals("run --use-case u --repeat 4").run
    turns = itertools.count()
    served.respond = lambda r: "no" if r.prompt == "q0" or (r.prompt == "q1" and next(turns) % 2) else r.prompt
    data = compare(evals, a, evals("run --use-case u --repeat 4 --no-cache").run, "--cases").data
    assert (data["cases"], data["delta"], data["p_value"], data["method"]) == (4, -0.375, 0.5, "sign_flip")
    assert [data["b"][name] for name in ("k", "pass_at_k", "pass_all_k", "flaky")] == [4, 0.75, 0.5, 1]
    assert data["flaky_cases"] == ["c1"]
    assert [(row["case"], row["output_b"]) for row in data["regressions"]] == [("c0", "no"), ("c1", "no")]


def test_an_edited_prompt_and_scorers_are_named(evals, served):
    evals.use_case(2)
    a = evals("run --use-case u").run
    evals.use_case(2, prompt="{{ input }} ", scorers=[{"type": "exact", "ignore_case": True}])
    assert compare(evals, a, evals("run --use-case u").run).data["differs"] == ["prompt_text", "scorers"]


def test_the_default_output_is_small_however_many_tags_there_are(evals, server):
    evals.use_case(rows(40, tags=lambda n: [f"ein-längeres-etikett-{n}", f"t{n % 7}"]))
    names = [f"a-vendor-and-a-long-model-name-2026-12-0{n}" for n in (1, 2)]
    price = {name: {"price": {"input": 0.123, "output": 4.567}} for name in names}
    script(evals, server, settings=price, **{names[0]: [1], names[1]: [2, 3]})
    a, b = run_all(evals, "--repeat 2").values()
    done = compare(evals, a, b)
    assert len(done.out.encode()) < 1200
    assert len(done.data["by_tag"]) + done.data["omitted"]["by_tag"] == 47
    assert len(compare(evals, a, b, "--all").data["by_tag"]) == 47


@pytest.mark.xdist_group("references")
def test_a_ranking_marks_ties_and_the_cheapest_by_what_cached_replies_once_cost(evals, server):
    from statsmodels.stats.multitest import multipletests

    evals.use_case(30)
    prices = {name: {"price": {"input": usd, "output": 0}} for name, usd in [("top", 90), ("near", 50), ("poor", 1)]}
    script(evals, server, poor=range(20), top=[], near=range(2), settings=prices)
    run_all(evals)
    assert evals("run --use-case u --model top").run["cached"] == 30
    evals("run --use-case u --model poor --limit 25")
    data = evals("compare models --use-case u").data
    assert [(row["model"], row["tied_with_best"], row["cheapest"], row["cost_usd"]) for row in data["ranking"]] == [
        ("top", True, False, 0.027),
        ("near", True, True, 0.015),
        ("poor", False, False, 0.0003),
    ]
    expected = multipletests([2 / 2**2, 2 / 2**20, 2 / 2**18], method="holm")[1]
    assert [row["p_holm"] for row in data["ranking"][1:]] == pytest.approx(expected[:2], rel=1e-6)
    assert (data["cases"], evals("compare models --partial").data["cases"]) == (30, 25)
    shown = evals("compare models --format table").out
    assert re.findall(r"  (best|tied|worse) ", shown) == ["best", "tied", "worse"]
    assert "Cheapest of the best: near with v1" in shown


def test_a_lone_significant_pair_among_many_is_a_tie_after_correction(evals, server):
    evals.use_case(12)
    script(evals, server, a=[], b=range(6), c=range(3))
    runs = run_all(evals)
    assert compare(evals, runs["a"], runs["b"]).data["verdict"] == "worse"
    data = evals("compare models").data
    assert ([row["tied_with_best"] for row in data["ranking"]], data["cheapest"]) == ([True] * 3, None)


def test_rankings_set_like_against_like_and_say_what_they_leave_out(evals, server):
    evals.use_case(4)
    evals.write("use-cases/u/prompts/v2.txt", "Please {{ input }}")
    script(evals, server, a=[], b=[0], c=[], d=[], broken={"d": range(3)})
    evals("run --use-case u --model c --limit 2")
    evals.fails("compare models", code="no_whole_run")
    evals("run --use-case u --model a,b,d --prompt v1", status=2)
    evals("run --use-case u --model a --prompt v2")
    data = evals("compare models").data
    assert [(row["model"], row["prompt"]) for row in data["ranking"]] == [("a", "v1"), ("b", "v1")]
    assert {row["model"]: row["reason"] for row in data["not_ranked"]} == {"c": "partial", "d": "mostly errors"}
    assert {(row["prompt"], row["rank"]) for row in evals("compare prompts").data["ranking"]} == {("v1", 1), ("v2", 1)}
    assert [row["prompt"] for row in evals("compare prompts --model b").data["ranking"]] == ["v1"]
    assert evals.fails("compare models --prompt v11", code="prompt_not_found")["alternatives"] == ["v1"]
    evals.fails("compare models --use-case uu", code="use_case_not_found")


def test_new_outputs_in_a_scored_column_are_no_edit(evals):
    runs = []
    for output in ("a", "b"):
        evals.use_case([{"id": "c", "input": "q", "expected": "a", "said": output}])
        runs.append(evals("rescore --column said").run)
    assert json.dumps(compare(evals, *runs, "--fields delta,left_out").data) == '{"delta": -1.0, "left_out": {}}'


def test_a_ranking_leaves_out_other_scorers_and_names_an_edited_prompt(evals, server):
    evals.use_case(10)
    script(evals, server, good=[], bad=range(9))
    good = evals("run --use-case u --model good").run
    evals.use_case(10, scorers=[{"type": "regex", "value": "."}])
    evals("run --use-case u --model bad")
    ranked = evals("compare models")
    assert [row["model"] for row in ranked.data["ranking"]] == ["bad"]
    assert [(row["model"], row["reason"]) for row in ranked.data["not_ranked"]] == [("good", "other scorers")]
    assert "rescore" in ranked.warnings[0]
    assert evals("compare models --partial").data["differs"] == ["scorers"]
    evals(f"rescore --run {good['id']}")
    ranked = evals("compare models")
    assert (len(ranked.data["ranking"]), "differs" in ranked.data, ranked.warnings) == (2, False, [])
    evals.write("use-cases/u/prompts/v1.txt", "Say {{ input }}")
    evals("run --use-case u --model bad")
    ranked = evals("compare models")
    assert (ranked.data["differs"], "prompt_text" in ranked.warnings[0]) == (["prompt_text"], True)


def test_a_rankings_costs_are_at_each_runs_price_and_for_one_repeat(evals, server):
    evals.use_case(4)
    for usd in (1, 1000):
        evals.models(**{name: server.model(price={"input": usd, "output": 0}) for name in "ab"})
        evals("run --use-case u --model a --repeat 3")
    assert evals("run --use-case u --model b").run["cached"] == 4
    assert [row["cost_usd"] for row in evals("compare models").data["ranking"]] == [0.04, 0.04]
