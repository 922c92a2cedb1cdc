import pytest

from tests.support.driver import until
from tests.support.server import chat_reply, refusal


def rows(**goldens):
    return [{"id": name, "input": name, "expected": golden} for name, golden in goldens.items()]


def statuses(done):
    return {case: result["status"] for case, result in done.by_case.items()}


def test_stored_outputs_meet_todays_goldens_and_scorers_with_no_call(evals, server):
    evals.models(m=server.model(price={"input": 1000, "output": 0}))
    server.respond = lambda request: chat_reply(f"{request.prompt}{len(server.seen)}", finish="length")
    evals.use_case(rows(a="a", b="x"))
    old = evals("run --use-case u --repeat 2 --concurrency 1")
    evals.models()
    evals.use_case(rows(b="x", a="a"), prompt="new", scorers=["contains", {"type": "cost", "max_usd": 0.01}])
    evals.write("use-cases/u/golden/b.md", "b")
    new = evals("rescore --run", old.run["id"])

    def kept(done):
        return {(r["case"], r["repeat"]): (r["output"], r["usage"], r["latency_ms"]) for r in done.results}

    assert (kept(new), len(server.seen)) == (kept(old), 4)
    assert [new.run[name] for name in ("model", "prompt", "score", "cost_usd", "truncated")] == ["m", "v1", 1, 0, 4]
    again = evals("rescore --run latest")
    assert {(r["status"], r["cost_usd"], r["original_cost_usd"]) for r in again.results} == {("pass", 0, 0.01)}
    assert [run["score"] for run in evals("query runs").data] == [1, 1, 0]


def test_an_output_is_never_scored_against_another_question(evals, served):
    evals.use_case(rows(same="same", changed="changed", gone="gone"))
    old = evals("run --use-case u").run["id"]
    evals.use_case([*rows(new="new", same="same"), {"id": "changed", "input": "other", "expected": "changed"}])
    done = evals("rescore --run", old)
    assert (statuses(done), done.run["partial"]) == ({"same": "pass"}, True)
    assert "1 of today's 3" in done.warnings[0]
    evals.use_case(rows(new="new"))
    evals.fails("rescore --run", old, code="no_cases")
    assert len(served.seen) == 3


def test_a_failed_call_stays_an_error_even_on_resume(evals, served):
    served.respond = lambda request: refusal(400) if request.prompt == "b" else request.prompt
    evals.use_case(rows(a="a", b="b"))
    evals("run --use-case u", status=2)
    assert statuses(evals("rescore --run latest", status=2)) == {"a": "pass", "b": "error"}
    evals("run --resume latest", status=2)
    assert len(served.seen) == 2


def test_replies_that_a_killed_sweep_never_scored_are_scored(evals, served):
    evals.write(
        "checks.py", "import time\ndef score(output, case):\n    open('began', 'w').close()\n    time.sleep(99)"
    )
    evals.use_case(1, scorers=[{"type": "python", "function": "checks.py:score"}])
    process = evals.start("run --use-case u")
    until((evals.root / "began").exists)
    process.kill()
    evals.finish(process, None)
    evals.use_case(1)
    assert evals("rescore --run latest").run["passed"] == len(served.seen) == 1


def test_only_a_judge_is_called_and_it_sees_the_prompt_of_the_time(evals, served):
    evals.use_case(2, prompt="old {{ input }}")
    evals("run --use-case u --model echo")
    served.respond = lambda request: '{"reason": "no", "pass": false}'
    evals.use_case(2, prompt="new {{ input }}", scorers=[{"type": "judge", "model": "m", "rubric": "Good"}])
    before = evals.files()
    assert evals("rescore --run latest --dry-run").data["total"] == 2
    assert (evals.files(), served.seen) == (before, [])
    assert evals("rescore --run latest --fail-under 0.5", status=3).run["failed"] == 2
    assert ["user: old q" in seen.prompt for seen in served.seen] == [True, True]


@pytest.mark.parametrize("flags", ["--limit 2", "--shard 1/2"])
def test_part_of_a_use_case_stays_partial(evals, flags):
    evals.use_case(8)
    old = evals(f"run --use-case u --model echo {flags}")
    new = evals("rescore --run latest")
    assert (statuses(new), new.run["partial"]) == (statuses(old), True)


def test_a_column_is_scored_as_written_with_no_model_or_prompt(evals):
    evals.write("use-cases/u/cases/log.csv", "id,Bot Reply,expected\na,1.10,1.10\nb,0,0\nc,,x\nd,TRUE,TRUE\ne,no,yes\n")
    done = evals("rescore --column bot_reply --as prod")
    assert {case: (r["output"], r["status"]) for case, r in done.by_case.items()} == {
        "a": ("1.10", "pass"),
        "b": ("0", "pass"),
        "c": ("", "fail"),
        "d": ("TRUE", "pass"),
        "e": ("no", "fail"),
    }
    assert [done.run[name] for name in ("model", "prompt", "cost_usd")] == ["prod", "recorded", None]
    evals.write("use-cases/u/golden/e.md", "no")
    assert evals("rescore --run latest").run["score"] == 0.8
    assert evals.fails("rescore --column bot_repl", code="column_not_found")["alternatives"] == ["bot_reply"]


def test_a_case_without_the_column_is_an_error(evals):
    evals.use_case([{"id": "a", "said": {"n": 1}, "expected": {"n": 1}}, {"id": "b", "expected": "x"}])
    assert statuses(evals("rescore --column said", status=2)) == {"a": "pass", "b": "error"}


def test_tag_and_limit_choose_some_of_the_outputs_and_make_the_run_partial(evals):
    rows = [{"id": f"c{n}", "input": "x", "expected": "x", "tags": ["odd" if n % 2 else "even"]} for n in range(6)]
    evals.use_case(rows)
    run = evals("run --use-case u --model echo --test-case c2 c3 c4 c5").run["id"]
    for flags, cases in {
        f"--run {run} --limit 1": ["c2"],
        f"--run {run} --tag odd": ["c3", "c5"],
        "--column input --tag odd --limit 2": ["c1", "c3"],
    }.items():
        done = evals(f"rescore {flags}")
        assert (sorted(done.by_case), done.run["partial"]) == (cases, True)
    assert "partial" not in evals("rescore --column input --limit 6").run
    for source in (f"--run {run}", "--column input"):
        assert evals.fails(f"rescore {source} --tag od", code="tag_not_found")["alternatives"] == ["odd"]
