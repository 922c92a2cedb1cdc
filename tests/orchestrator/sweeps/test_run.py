import json
import subprocess
import time

import pytest

from tests.support.driver import needs_git
from tests.support.server import chat_reply


def test_a_sweep_fans_out_over_use_cases_models_prompts_and_repeats(evals, server):
    evals.models(a=server.model("a"), b={"provider": "anthropic", "model": "b", "base_url": server.url})
    for name in ("one", "two"):
        evals.use_case(3, name)
        evals.write(f"use-cases/{name}/prompts/v2.txt", "not {{ input }}")
    done = evals("run --all-use-cases --all-models --all-prompts --repeat 2")
    trials = {(r["use_case"], r["model"], r["prompt"], r["case"], r["repeat"]) for r in done.results}
    assert len(trials) == len(done.results) == len(server.seen) == 48
    assert {(run["prompt"], run["score"], run["status"]) for run in done.data["runs"]} == {
        ("v1", 1.0, "passed"),
        ("v2", 0.0, "failed"),
    }
    assert done.events[0] | {"models": None} == {
        "event": "start",
        "sweep": done.data["sweep"],
        "total": 48,
        "done": 0,
        "models": None,
    }
    assert done.events[-1]["event"] == "end"


def test_results_and_the_envelope_have_the_documented_fields(evals, served):
    evals.use_case([{"id": "001", "input": "a", "expected": "a"}, {"id": "002", "input": "b", "expected": "x"}])
    done = evals("run --use-case u")
    result = done.by_case["001"]
    assert result.pop("latency_ms") >= 0
    assert result == {
        "type": "result",
        "run": done.run["id"],
        "use_case": "u",
        "model": "m",
        "prompt": "v1",
        "case": "001",
        "repeat": 0,
        "status": "pass",
        "score": 1.0,
        "output": "a",
        "scores": [{"name": "exact", "score": 1.0, "pass": True, "reason": "equals 'a'"}],
        "usage": {"input_tokens": 10, "output_tokens": 5},
        "cost_usd": None,
        "attempts": 1,
        "cached": False,
        "steps": 1,
        "stop_reason": "answered",
        "finish_reason": "stop",
        "model_id": "served-model",
    }
    assert [done.envelope[key] for key in ("type", "ok", "action")] == ["summary", True, "run"]
    assert (done.data["status"], done.data["cost_usd"]) == ("failed", None)
    assert (done.run["score"], done.run["ci"], done.run["passed"], done.run["failed"]) == (0.5, [0.0945, 0.9055], 1, 1)


def test_one_model_under_two_names_gives_two_runs_though_replies_come_out_of_order(evals, server):
    def respond(request):
        time.sleep(0.05 if request.prompt == "q0" else 0)
        return f"{request.prompt}@{request.body['temperature']}"

    server.respond = respond
    evals.models(cold=server.model(params={"temperature": 0}), hot=server.model(params={"temperature": 1}))
    evals.use_case(4)
    found = {(r["model"], r["case"]): r["output"] for r in evals("run --use-case u --model cold hot").results}
    assert found == {(name, f"c{n}"): f"q{n}@{heat}" for heat, name in enumerate(["cold", "hot"]) for n in range(4)}


def test_only_what_is_set_is_sent(evals, served):
    evals.use_case(1)
    evals("run --use-case u")
    assert served.seen[0].body == {"model": "m", "messages": [{"role": "user", "content": "q0"}]}


def test_a_flag_beats_the_file_which_beats_the_default(evals, server):
    evals.write("evals.yaml", {"models": {"m": server.model()}, "defaults": {"retries": 2, "concurrency": 3}})
    evals.use_case(1)
    explained = evals("run --use-case u --explain --retries 0").data
    assert explained["settings"]["retries"] == {"value": 0, "source": "flag"}
    assert explained["settings"]["concurrency"] == {"value": 3, "source": "evals.yaml"}
    assert explained["settings"]["timeout"] == {"value": 600, "source": "default"}
    assert explained["request"]["messages"] == [{"role": "user", "content": "q0"}]
    assert not server.seen


def test_a_dry_run_counts_calls_and_changes_nothing(evals, served):
    evals.use_case(5)
    before = evals.files()
    data = evals("run --use-case u --thorough --dry-run").data
    assert (data["total"], data["calls"], data["cache_hits"], data["cost_usd"]) == (15, 15, 0, None)
    assert evals.files() == before
    assert not served.seen


def test_the_fast_sample_is_the_same_whatever_the_order_of_the_file(evals):
    rows = [{"id": f"c{n}", "input": "a", "expected": "a"} for n in range(60)]
    samples = []
    for order in (rows, rows[::-1]):
        evals.use_case(order)
        done = evals("run --use-case u --model echo --fast")
        assert done.run["partial"] is True
        samples.append(set(done.by_case))
    assert samples[0] == samples[1]
    assert len(samples[0]) == 20


@pytest.mark.parametrize(
    ("flags", "cases"),
    [
        ("--tag odd", {"1", "3"}),
        ("--test-case 0 3", {"0", "3"}),
        ("--limit 2", {"0", "1"}),
        ("--tag odd --limit 1", {"1"}),
    ],
)
def test_filters(evals, flags, cases):
    evals.use_case([{"id": n, "input": "a", "expected": "a", "tags": ["odd"] * (n % 2)} for n in range(4)])
    assert set(evals(f"run --use-case u --model echo {flags}").by_case) == cases


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--use-case v", "use_case_not_found"),
        ("--use-case u --model n", "model_not_found"),
        ("--use-case u --prompt v9", "prompt_not_found"),
        ("--use-case u --tag none", "tag_not_found"),
        ("--use-case u --test-case c0 c9", "test_case_not_found"),
        ("--use-case u --model m claude-haiku-4-5", "missing_key"),
        ("--use-case u --fields nothing", "unknown_field"),
        ("--use-case u --output use-cases", "bad_path"),
        ("--use-case u --limit 0", "usage"),
        ("--use-case u --fail-under 80", "usage"),
        ("--use-case u --rpm nan", "usage"),
        ("--use-case u --fast --thorough", "usage"),
        ("--use-case u --modle m", "usage"),
    ],
)
def test_a_mistake_stops_the_run_before_any_call(evals, served, flags, code):
    evals.use_case(2)
    assert evals.fails(f"run {flags}", code=code)["action"] == "run"
    assert not served.seen
    assert evals("sweep list").data == []


def test_the_highest_prompt_version_is_the_default(evals):
    evals.use_case(1)
    for version in ("v1.9.0", "v1.10.0", "v1.10.0-draft"):
        evals.write(f"use-cases/u/prompts/{version}.txt", "{{ input }}")
    assert evals("run --use-case u --model echo").run["prompt"] == "v1.10.0"


def test_an_empty_answer_is_scored_and_a_case_with_no_golden_is_not(evals, served):
    served.respond = lambda request: chat_reply(None, finish="length")
    evals.use_case([{"id": "a", "input": "a", "expected": "a"}, {"id": "b", "input": "b"}])
    done = evals("run --use-case u")
    assert {case: result["status"] for case, result in done.by_case.items()} == {"a": "fail", "b": "unscored"}
    assert (done.run["score"], done.run["unscored"], done.run["truncated"]) == (0.0, 1, 2)


def test_output_files_hold_what_a_pipe_gets(evals):
    evals.use_case(2)
    piped = evals("run --use-case u --model echo --output out.ndjson")
    assert (evals.root / "out.ndjson").read_text() == piped.out
    done = evals("run --use-case u --model echo --output out.json")
    assert json.loads((evals.root / "out.json").read_text()) == {"results": done.results, **done.envelope}
    evals.fails("run --use-case nothing --output out.ndjson", code="use_case_not_found")
    assert (evals.root / "out.ndjson").read_text() == piped.out
    assert not list(evals.root.glob(".*.tmp"))


def test_summary_quiet_and_fields_narrow_the_output(evals):
    evals.use_case(2)
    brief = evals("run --use-case u --model echo --summary --quiet")
    assert (len(brief.lines), brief.err) == (1, "")
    assert evals("run --use-case u --model echo --summary --fields model,score").run == {"model": "echo", "score": 1}
    narrow = evals("--fields case,status run --use-case u --model echo")
    assert narrow.by_case["c1"] == {"type": "result", "case": "c1", "status": "pass"}


@needs_git
def test_a_run_records_its_inputs_and_the_commit(evals, served):
    evals.use_case(1)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.test"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"]):
        subprocess.run([*git, *words], check=True)
    first = evals("run --use-case u")
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""
    evals("use-case delete --name u --yes")
    evals("rebuild")
    shown = evals("sweep show --id latest").data
    assert shown["git_commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert shown["runs"] == first.data["runs"]
    assert shown["runs"][0]["model_ids"] == ["served-model"]


def test_the_demo_sweeps_simulated_models_in_a_new_folder(evals):
    data = evals("demo").data
    assert (data["workspace"], data["created"], data["simulated"]) == ("evals-demo", True, True)
    assert [run["passed"] + run["failed"] for run in data["runs"]] == [40] * 4
    assert (data["comparison"]["b"]["prompt"], data["comparison"]["verdict"]) == ("v2", "better")
    assert evals("demo").data["created"] is False
    edited = evals.write("evals-demo/use-cases/triage/prompts/v1.txt", "mine")
    assert evals("demo --dry-run").data["workspace"] == "evals-demo-2"
    evals.fails("demo --dir evals-demo", code="already_exists")
    assert edited.read_text() == "mine"


def test_a_runaway_template_fails_only_its_own_trial(evals, monkeypatch):
    monkeypatch.setattr("evalsweep.orchestrator.templates.sandbox.SECONDS", 0.1)
    rows = [{"id": name, "n": n, "expected": "done"} for name, n in (("calm", 1), ("wild", 99999))]
    evals.use_case(rows, prompt="{% for a in range(n) %}{% for b in range(n) %}{% endfor %}{% endfor %}done")
    done = evals("run --use-case u --model echo", status=2)
    assert (done.by_case["calm"]["status"], done.by_case["wild"]["error"]["code"]) == ("pass", "template_limit")
