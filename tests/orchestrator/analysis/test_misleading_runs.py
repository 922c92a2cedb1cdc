"""Set-ups that once gave a believable wrong verdict."""

import itertools
import json
import re
import shlex
import shutil
from collections import defaultdict

import pytest

from tests.support.scripted import compare, rows, run_all, script
from tests.support.server import refusal

PATH = "use-cases/u/baselines/main.json"


def pin(evals, flags=""):
    run = evals(f"run --use-case u --summary {flags}").run
    evals("baseline set --run latest --name main --force")
    return run


def follow(evals, advice):
    """Runs the commands that a message gives, and returns the outcome of the last."""
    commands = re.findall(r"`evals (.*?)`", advice)
    assert commands, advice
    return [evals("", *shlex.split(command)) for command in commands][-1]


def slipping(server, every):
    """Each case is answered wrongly once in `every` calls, the first time on its second call."""
    calls = defaultdict(itertools.count)
    server.respond = lambda request: "wrong" if next(calls[request.prompt]) % every == 1 else request.prompt


def forget(path, *names):
    """Makes a plan or a baseline one that the first release wrote."""
    content = {name: value for name, value in json.loads(path.read_text()).items() if name not in names}
    if "cases" in content:
        content["cases"] = {case: entry[:2] for case, entry in content["cases"].items()}
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("old_file", [False, True])
def test_more_repeats_than_the_baseline_are_no_regression_and_a_real_drop_still_is(evals, served, old_file):
    evals.use_case(20)
    before = pin(evals)
    if old_file:
        forget(evals.root / PATH, "scoring", "repeat")
        shutil.rmtree(evals.root / ".evals")
    slipping(served, 10)
    after = evals("run --use-case u --summary --repeat 10 --no-cache --baseline main").run
    assert (after["gate_detail"]["regressed"], after["gate_detail"]["p_value"] > 0.2) == (20, True)
    if not old_file:
        assert compare(evals, before, after).data["p_value"] == after["gate_detail"]["p_value"]
        assert compare(evals, after, before).data["verdict"] == "inconclusive"
    slipping(served, 2)
    evals("run --use-case u --summary --repeat 4 --no-cache --baseline main", status=3)


@pytest.mark.parametrize("kept", ["file", "store", "neither"])
def test_fewer_repeats_than_the_baseline_are_no_improvement(evals, served, kept):
    evals.use_case(20)
    slipping(served, 10)
    pin(evals, "--repeat 10")
    if kept != "file":
        forget(evals.root / PATH, "scoring", "repeat")
        assert evals("baseline set --run latest --name main").data["created"] is False
    if kept != "store":
        shutil.rmtree(evals.root / ".evals")
    detail = evals("run --use-case u --summary --no-cache --baseline main").run["gate_detail"]
    assert (detail["improved"], detail["p_value"] > 0.2) == (20, True)


def test_more_repeats_of_a_steady_model_add_no_evidence(evals, server):
    evals.use_case(20)
    script(evals, server, a=[], b=range(3))
    pin(evals, "--model a")
    assert evals("run --use-case u --model b --repeat 5 --baseline main").run["gate_detail"]["p_value"] == 0.25


def test_latest_passes_over_each_models_failed_run_and_not_to_another_model(evals, server):
    evals.use_case(10)
    script(evals, server, a=[], b=range(8))
    first = run_all(evals)
    script(evals, server, a=range(8), b=range(8))
    second = run_all(evals, "--baseline latest --no-cache", status=3)
    third = run_all(evals, "--baseline latest --no-cache", status=3)
    assert [run["gate_detail"]["baseline_run"] for run in third.values()] == [first["a"]["id"], second["b"]["id"]]


def test_latest_is_not_found_among_failed_runs(evals, server):
    evals.use_case(3)
    script(evals, server, m=[0])
    evals("run --use-case u --fail-under 0.9", status=3)
    assert "failed its gate" in evals.fails("run --use-case u --baseline latest", code="baseline_not_found")["error"]


def test_a_retry_of_failures_gives_no_verdict_against_the_run_that_chose_them(evals, server):
    evals.use_case(30)
    script(evals, server, m=range(15), other=range(15, 30))
    a = evals("run --use-case u --model m").run
    cached = evals("run --use-case u --model m").run
    rescored = evals(f"rescore --run {a['id']}").run
    script(evals, server, m=[0, *range(15, 30)], other=range(15, 30))
    b = evals(f"run --only-failed {a['id']} --no-cache").run
    for pair in ((b, a), (rescored, b), (cached, b), (a, evals(f"rescore --run {b['id']}").run), (a, b)):
        data = compare(evals, *pair).data
        assert (data["verdict"], data["p_value"], data["ci"], data["cases"]) == ("inconclusive", 1, [-1, 1], 15)
    named = evals(f"compare runs --run-a {a['id']} --run-b m/v1")
    assert (named.data["b"]["id"], "only some" in named.warnings[0]) == (rescored["id"], True)
    settled = follow(evals, data["note"]).data
    assert (settled["cases"], settled["improved"], settled["regressed"]) == (30, 14, 15)
    assert compare(evals, a, evals("run --use-case u --model other --limit 15").run).data["verdict"] == "better"


def test_a_retry_is_not_ranked_or_gated_against_its_source_even_from_the_first_release(evals, server):
    evals.use_case(20)
    script(evals, server, a=range(19), b=[])
    a = evals("run --use-case u --model a").run
    done = evals(f"run --only-failed {a['id']} --model b --baseline {a['id']}", status=3)
    assert "no verdict" in done.run["gate_detail"]["reason"]
    assert [row["model"] for row in evals("compare models --partial").data["not_ranked"]] == ["b"]
    forget(evals.root / ".evals/sweeps" / done.data["sweep"] / "plan.json", "scoring", "only_failed")
    assert compare(evals, a, done.run).data["verdict"] == "inconclusive"


def test_a_suite_too_small_to_test_warns_first_and_fails_if_every_group_fell(evals, server):
    evals.use_case(rows(20, group=lambda n: f"g{n % 5}"))
    script(evals, server, good=[], bad=range(20), mostly=[n for n in range(20) if n % 5])
    pin(evals, "--model good")
    assert "5 groups, too few" in evals("run --use-case u --model bad --baseline main --dry-run").data["warnings"][0]
    done = evals("run --use-case u --model bad --baseline main", status=3)
    assert "5 groups, too few" in done.warnings[0]
    assert re.match("Every group fell .* no statistical test", done.run["gate_detail"]["reason"])
    evals("run --use-case u --model mostly --baseline main")
    evals("run --use-case u --model bad --baseline main --tolerance 1")


def test_runs_that_all_collapse_do_not_save_each_other(evals, server):
    evals.use_case(6)
    script(evals, server, good=[], bad=range(6), worse=range(6))
    pin(evals, "--model good")
    done = evals("run --use-case u --model bad,worse --baseline main", status=3)
    assert ([run["gate"] for run in done.data["runs"]], "among 2 gated" in done.warnings[0]) == (["failed"] * 2, True)


def test_a_check_counts_on_cases_that_nothing_else_scores(evals, server):
    scorers = [{"type": "exact"}, {"type": "contains", "value": "wrong", "negate": True, "weight": 0}]
    evals.use_case(rows(30, expected=lambda n: f"q{n}" if n < 10 else None), scorers=scorers)
    script(evals, server, good=[], slip=[20], bad=range(10, 30))
    pin(evals, "--model good")
    detail = evals("run --use-case u --model good --baseline main --strict").run["gate_detail"]
    assert detail["cases"] == 10
    evals("run --use-case u --model slip --baseline main --strict", status=3)
    assert evals("run --use-case u --model bad --baseline main", status=3).run["gate_detail"]["regressed"] == 20
    pin(evals, "--model bad")
    assert evals("run --use-case u --model good --baseline main").run["gate_detail"]["improved"] == 20
    ranked = evals("compare models").data
    assert ([row["model"] for row in ranked["ranking"]], ranked["cases"]) == (["good", "slip", "bad"], 30)
    assert evals("compare runs --run-a good/v1 --run-b bad/v1").data["verdict"] == "worse"


def test_a_third_runs_gaps_do_not_reorder_two_others(evals, server):
    evals.use_case(20)
    script(evals, server, a=[18, 19], b=range(9), c=[], broken={"c": range(9)})
    run_all(evals, status=2)
    done = evals("compare models")
    assert ([row["model"] for row in done.data["ranking"]], done.data["cases"]) == (["a", "b"], 20)
    assert [(row["model"], row["reason"]) for row in done.data["not_ranked"]] == [("c", "errors")]
    assert "--partial" in done.warnings[0]
    assert "a / v1 ranks first" in evals("report --format markdown").out.replace("\\", "")
    evals.use_case(rows(20)[9:])
    evals("run --use-case u --model c")
    data = evals("compare models").data
    assert ([row["model"] for row in data["ranking"]], data["not_ranked"][0]["reason"]) == (["a", "b"], "other cases")


def test_tiny_gains_do_not_rule_out_a_drop(evals):
    evals.write("checks.py", "def score(output, case):\n    return float(output)\n")
    evals.use_case(6, prompt="0.5", scorers=[{"type": "python", "function": "checks.py:score"}])
    pin(evals, "--model echo")
    evals.write("use-cases/u/prompts/v1.txt", "0.501")
    run = evals("run --use-case u --model echo --baseline main --require-noninferior 0.02", status=3).run
    assert run["gate_detail"]["could_miss"] == pytest.approx(0.46, abs=0.01)


def test_unchanged_use_cases_do_not_save_a_regression(evals, served):
    for name in "abcd":
        evals.use_case(30, name, prompt=f"{name} {{{{ input }}}}")
    served.respond = lambda request: request.prompt[2:]
    sweep = evals("run --all-use-cases --summary").data["sweep"]
    served.respond = lambda request: "wrong" if re.fullmatch("a q[0-6]", request.prompt) else request.prompt[2:]
    runs = evals(f"run --all-use-cases --summary --no-cache --baseline {sweep}", status=3).data["runs"]
    assert [(run["gate"], run["gate_detail"]["p_holm"]) for run in runs[:2]] == [("failed", 0.015625), ("passed", 1)]


def test_an_edited_scorer_is_named_and_the_advice_remakes_the_baseline(evals, served):
    evals.write("checks.py", "from rule import SCORE\ndef score(output, case):\n    return SCORE\n")
    evals.write("rule.py", "SCORE = 0.5\n")
    evals.use_case(8, scorers=[{"type": "python", "function": "checks.py:score"}])
    before = pin(evals)
    evals.write("rule.py", "SCORE = 1.0  # kinder\n")
    done = evals("run --use-case u --baseline main --no-cache")
    assert "rule.py" in done.warnings[0] and done.warnings[0] in done.run["gate_detail"]["reason"]
    assert compare(evals, before, done.run).data["differs"] == ["files"]
    follow(evals, done.warnings[0])
    again = evals("run --use-case u --baseline main --no-cache")
    assert (again.run["gate_detail"]["delta"], again.warnings) == (0, [])


def test_an_edited_model_is_not_answered_from_the_cache_even_on_a_resume(evals):
    evals.models(app={"provider": "python", "function": "app.py:answer", "cache": True})
    evals.write("app.py", "import words\ndef answer(prompt, case):\n    return words.SAID\n")
    evals.use_case(2)

    def outputs(said, command="run --use-case u", status=0):
        evals.write("words.py", said)
        return {(result["output"], result["cached"]) for result in evals(command, status=status).results}

    assert outputs("SAID = 'one'") == {("one", False)}
    assert outputs("SAID = 'one'") == {("one", True)}
    assert outputs("SAID = 'three'") == {("three", False)}
    assert outputs("", status=2) == {(None, False)}
    assert outputs("SAID = 'mended'", "run --resume latest") == {("mended", False)}
    assert outputs("", status=2) == {(None, False)}


@pytest.mark.parametrize("in_store", [True, False])
def test_a_corrected_scorer_is_named_where_a_score_moved(evals, served, in_store):
    evals.use_case([{"id": f"c{n}", "input": str(n), "expected": str(n)} for n in range(8)], scorers=["number"])
    first = evals("run --use-case u --summary")
    forget(evals.root / ".evals/sweeps" / first.data["sweep"] / "plan.json", "scoring")
    evals("baseline set --run latest --name main")
    assert evals("run --use-case u --baseline main --no-cache").warnings == []
    served.respond = lambda request: "99"
    if in_store:
        assert compare(evals, first.run, evals("run --use-case u --no-cache").run).data["differs"] == [
            "scoring_version"
        ]
    else:
        shutil.rmtree(evals.root / ".evals")
    reason = evals("run --use-case u --baseline main --no-cache", status=3).run["gate_detail"]["reason"]
    assert "scoring version 1" in reason and ("rescore" in reason) == in_store
    assert follow(evals, reason).data["score"] == in_store
    assert json.loads((evals.root / PATH).read_text())["scoring"] == 2


@pytest.mark.parametrize(("reply", "is_named"), [("[THINK]{}[/THINK]no", True), ("{}.</think>no", True), ("no", False)])
def test_reasoning_that_is_now_cut_is_named_whatever_the_scorer(evals, served, reply, is_named):
    evals.use_case(8, scorers=[{"type": "regex"}])
    first = evals("run --use-case u --summary")
    forget(evals.root / ".evals/sweeps" / first.data["sweep"] / "plan.json", "scoring")
    evals("baseline set --run latest --name main")
    served.respond = lambda request: reply.format(request.prompt)
    run = evals("run --use-case u --baseline main --no-cache", status=3).run
    assert ("scoring version 1" in run["gate_detail"]["reason"]) == is_named
    assert ("scoring_version" in compare(evals, first.run, run).data.get("differs", [])) == is_named


def test_a_sweep_of_an_older_scoring_version_is_found_by_its_key_and_resumed_with_a_warning(evals, served):
    evals.use_case([{"id": "c", "input": "1", "expected": "1"}], scorers=["number"])
    pin(evals)
    served.respond = lambda request: refusal(400, "context_length_exceeded", "too long")
    command = "run --use-case u --no-cache --baseline main --idempotency-key k"
    path = evals.root / ".evals/sweeps" / evals(command, status=2).data["sweep"] / "plan.json"
    plan = json.loads(path.read_text())
    reference = plan["use_cases"][0]["baseline"]
    del plan["scoring"], reference["held_to"], reference["in_store"], reference["runs"][0]["repeat"]
    path.write_text(json.dumps(plan))
    served.respond = lambda request: "1"
    assert evals(command, status=2).data["sweep"] == plan["id"]
    done = evals("run --resume latest")
    assert follow(evals, next(warning for warning in done.warnings if "version 1" in warning)).run["score"] == 1


def test_shards_of_two_scoring_versions_do_not_merge(evals, served):
    evals.use_case(8)
    for number in (1, 2):
        sweep = evals(f"run --use-case u --shard {number}/2").data["sweep"]
        if number == 1:
            forget(evals.root / ".evals/sweeps" / sweep / "plan.json", "scoring")
        evals(f"sweep export --id {sweep} --output {number}.ndjson")
    assert "scoring" in evals("sweep merge --file 1.ndjson --file 2.ndjson", status=1).envelope["error"]


@pytest.mark.parametrize("order", ["good,poor", "poor,good"])
def test_prompts_are_ranked_on_the_best_model(evals, server, order):
    evals.use_case(4)
    evals.write("use-cases/u/prompts/v2.txt", "Please {{ input }}")
    script(evals, server, good=[], poor=range(3))
    evals(f"run --use-case u --model {order} --all-prompts")
    done = evals("compare prompts")
    assert ({row["model"] for row in done.data["ranking"]}, "on good," in done.warnings[0]) == ({"good"}, True)
    assert evals("compare prompts --model poor").warnings == []


@pytest.mark.parametrize(
    "command", ["sweep list --format table", "query runs --format markdown", "report --format markdown"]
)
def test_people_read_counts_and_the_bare_word_is_a_gates(evals, server, command):
    evals.use_case(8)
    script(evals, server, m=[0, 1])
    assert evals("run --use-case u --fail-under 0.5").run["status"] == "failed"
    assert "2 of 8 failed" in evals(command).out
    evals.use_case([{"id": "c", "input": "q1"}])
    assert evals("run --use-case u").run["status"] == "passed"
    assert "nothing scored" in evals(command).out and "nothing scored" in evals("sweep show --format table").out


@pytest.mark.parametrize("errors", [0, 9])
def test_a_partial_ranking_leaves_out_a_run_that_would_reorder_two_others(evals, server, errors):
    evals.use_case(20)
    script(evals, server, broken={"c": range(20 - errors, 20)}, a=range(2), b=range(11, 20), c=[], d=range(12))
    evals("run --use-case u --model a b")
    evals("run --use-case u --model d --limit 18")
    evals("run --use-case u --model c" + " --limit 11" * (not errors), status=2 if errors else 0)
    data = evals("compare models --partial").data
    assert ([row["model"] for row in data["ranking"]], data["cases"]) == (["a", "b", "d"], 18)
    assert [row["model"] for row in data["not_ranked"]] == ["c"]
