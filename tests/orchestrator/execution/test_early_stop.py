import threading
import xml.etree.ElementTree as xml

import numpy as np
import pytest

import evalsweep
from evalsweep.orchestrator.execution.ordering import case_order
from tests.support.scripted import rows, script
from tests.support.statistics import samples
from tests.support.statistics.stops import GatedPair

CASES = 200
OLD = range(0, CASES, 2)  # the baseline's failures
GATED = "run --use-case u --baseline main --stop-early --summary"
PRICED = {"price": {"input": 100, "output": 200}}  # $0.002 a call


def with_baseline(evals, server, cases=CASES, flags="", broken=None, **wrong):
    evals.use_case(cases)
    script(evals, server, broken, dict.fromkeys(wrong, PRICED), old=OLD, **wrong)
    evals(f"run --use-case u --model old --summary {flags}")
    evals("baseline set --run latest --name main")
    server.seen.clear()


def test_a_worse_run_fails_early_is_no_baseline_and_is_finished_by_a_resume(evals, server, caplog):
    with_baseline(evals, server, new=range(CASES))
    done = evals(f"{GATED} --model new", status=3)
    run, calls = done.run, len(server.seen)
    assert (done.envelope["code"], run["status"], run["partial"]) == ("gate_failed", "stopped", True)
    assert run["stopped_after"] <= calls == CASES - run["pending"] == CASES - done.data["saved_calls"] < 60
    assert done.data["saved_usd"] == pytest.approx(0.002 * run["pending"])
    assert f"Stopped after {run['stopped_after']} of 200 cases" in run["gate_detail"]["reason"]
    assert "p_value" not in run["gate_detail"]
    assert evals("sweep wait --id latest", status=3).envelope["code"] == "gate_failed"
    evals.fails("baseline set --run latest --name other --partial", code="partial_run")
    evals.fails(f"run --use-case u --model new --baseline {run['id']}", code="partial_run")
    assert [row["reason"] for row in evals("compare models").data["not_ranked"]] == ["stopped"]
    assert "stopped early" in evals("compare runs --run-a old/v1 --run-b latest").warnings[0]
    evalsweep.compare("old/v1", "latest")
    assert "stopped early" in caplog.text
    assert evals("run --resume latest --dry-run").data["calls"] == run["pending"]
    whole = evals("run --resume latest --summary", status=3).run
    assert (whole["failed"], len(server.seen), whole["gate_detail"]["cases"]) == (CASES, CASES, CASES)
    assert not {"partial", "stopped_after", "pending"} & whole.keys()
    evals("baseline set --run latest --name other")


def test_a_better_run_passes_early_on_every_surface(evals, server):
    with_baseline(evals, server, new=[])
    run = evals(f"{GATED} --model new").run
    assert (run["gate"], run["stopped_after"] < 60) == ("passed", True)
    assert evals("query runs --status stopped").data[0]["gate"] == "passed"
    suites = xml.fromstring(evals("report --format junit").out)
    assert (suites.get("errors"), suites.get("skipped")) == ("0", str(run["pending"]))
    markdown = evals("report --format markdown").out
    assert ("stopped early, partial" in markdown, "Unfinished" in markdown) == (True, False)
    evals("sweep export --id latest --output one.ndjson")
    merge = "sweep merge --file one.ndjson --workspace ../home"
    assert evals(merge).run["stopped_after"] == run["stopped_after"]
    assert "unfinished" in evals(f"{merge} --strict", status=3).envelope["error"]  # it was not forecast
    sweep = evalsweep.run("u", model="new", baseline="main", stop_early=True, quiet=True)
    sweep.assert_passed()
    assert (sweep.runs[0].stopped_after, sweep.saved_calls > 100) == (run["stopped_after"], True)


def test_neither_cached_nor_quick_replies_change_where_it_stops(evals, server):
    """It mends all that the baseline failed, but breaks more, and those replies come last."""
    mended, broken = range(0, CASES, 8), range(1, CASES, 2)
    with_baseline(evals, server, new=set(range(CASES)) - set(mended))
    expected = evals(f"{GATED} --model new --no-cache", status=3).run["gate_detail"]
    cases = np.arange(CASES)
    assert expected["cases"] == GatedPair(cases % 2.0, 1.0 * np.isin(cases, mended)).play().stopped_after
    evals("run --use-case u --model new --summary --test-case", *(f"c{n}" for n in OLD))
    answer = server.respond
    server.respond = lambda seen: (int(seen.prompt[1:]) in broken and threading.Event().wait(0.02), answer(seen))[1]
    assert evals(f"{GATED} --model new", status=3).run["gate_detail"] == expected


@pytest.mark.parametrize(
    ("wrong", "flags", "status", "words"),
    [
        ([*OLD, *range(1, CASES, 8)], "--tolerance 0.5", 0, "pass"),
        ([1, 3, 5, 7, 9, 11, 13, 15], "--strict", 3, "strict"),
        (range(0, CASES, 4), "--fail-under 0.97", 3, "score under 0.97"),
        (range(1, CASES, 2), "--require-noninferior 0.001 --tolerance 0.5", 3, "not rule out"),
    ],
)
def test_the_other_settings_of_the_gate_count(evals, server, wrong, flags, status, words):
    with_baseline(evals, server, new=wrong)
    run = evals(f"{GATED} --model new {flags}", status=status).run
    assert (run["status"], words in run["gate_detail"]["reason"]) == ("stopped", True)
    evals("run --resume latest --summary", status=status)


def test_a_strict_gate_passes_only_when_whole(evals, server):
    with_baseline(evals, server, cases=60, new=[])
    assert evals(f"{GATED} --model new --strict").run["passed"] == 60


def test_groups_are_taken_whole_with_all_their_repeats(evals, server):
    with_baseline(evals, server, rows(120, group=lambda n: f"g{n // 2}"), "--repeat 2", new=range(CASES))
    assert "--repeat 2" in evals.fails(f"{GATED} --model new", code="usage")["suggestion"]
    cases = evals(f"{GATED} --model new --repeat 2", status=3).run["stopped_after"]
    asked = [int(seen.prompt[1:]) // 2 for seen in server.seen]
    assert {asked.count(group) for group in case_order(60)[: cases // 2]} == {4}


def test_a_few_large_groups_give_no_early_verdict(evals, server):
    with_baseline(evals, server, rows(100, group=lambda n: f"g{n // 20}"), new=range(80))
    done = evals(f"{GATED} --model new")
    assert (len(server.seen), "too few groups to stop early" in " ".join(done.warnings)) == (100, True)


def test_a_run_with_an_error_or_too_few_of_the_baselines_cases_never_passes(evals, server):
    with_baseline(evals, server, cases=100, broken={"new": case_order(100)[3:4]}, new=[], sound=[])
    run = evals(f"{GATED} --model new", status=2).run
    assert (run["gate"], run["passed"]) == ("failed", 99)
    assert "under 90%" in evals(f"{GATED} --model sound --limit 80", status=3).envelope["error"]


def test_a_stopped_run_counts_in_the_correction_of_one_that_goes_on(evals, server):
    """Six regressions give p = 0.03, which fails alone and passes beside a run that is no different on the whole."""
    swapped = [n for n in range(CASES) if (n % 2 == 0) != (n < 100)]
    with_baseline(evals, server, near=[*OLD, *range(1, 13, 2)], other=swapped)
    other, near = evals(f"{GATED} --model other near --tolerance 0.02").data["runs"]
    assert (other["status"], near["gate_detail"]["p_holm"]) == ("stopped", 0.0625)


def test_a_sweep_that_was_cut_short_still_stops_early_when_resumed(evals, server):
    with_baseline(evals, server, new=range(CASES))
    evals.models(new=server.model("new", params={"max_tokens": 5}, **PRICED))
    evals.fails(f"{GATED} --model new --max-cost 0.02", code="max_cost_reached", status=2)
    assert evals("run --resume latest --max-cost 5 --summary", status=3).run["status"] == "stopped"


@pytest.mark.parametrize("flags", ["--baseline latest --stop-early", "--race --within 0.02 --all-prompts"])
def test_use_cases_are_taken_side_by_side(evals, served, flags):
    """Few cases of each go at once, so taking them in turn would multiply the time."""
    for name in ("one", "two"):
        evals.use_case(40, name, name + " {{ input }}")
        evals.write(f"use-cases/{name}/prompts/v2.txt", name + ": {{ input }}")
    evals("run --all-use-cases --model echo --summary")
    evals(f"run --all-use-cases --model m --concurrency 1 --summary {flags}")
    assert {seen.prompt[:3] for seen in served.seen[:8]} == {"one", "two"}


def test_a_verdict_that_is_far_off_lets_many_cases_go_at_once():
    before = np.arange(3000) % 2.0
    after = np.where(np.arange(3000) % 10 < 2, 1 - before, before)
    after[3:600:10] = 0  # a drop of 0.02 among many changes, which is near the line
    random = np.random.RandomState(1)
    assert np.mean([GatedPair(before, after).play(random).rounds for _ in range(3)]) < 20


@pytest.mark.parametrize(
    "flags",
    [
        "--race",
        "--batch",
        "--shard 1/2",
        "--only-failed latest",
        "--baseline none",
        "--at-least pass_rate=0.5",
        "--metric pass_rate",
    ],
)
def test_what_it_cannot_honour_is_refused_before_any_call(evals, server, flags):
    with_baseline(evals, server, cases=4)
    assert "--stop-early" in evals.fails(f"{GATED} --model old --no-cache {flags}", code="usage")["error"]
    assert not server.seen


@pytest.mark.parametrize("kind", samples.KINDS)
def test_the_verdict_is_nearly_always_the_whole_runs(kind):
    random, outcomes = np.random.RandomState(1), []
    for after in np.linspace(0.5, 0.8, 10):
        (old, new), groups = kind(random, [0.7, after], 1000 if kind is samples.grouped else 300)
        outcomes.append(GatedPair(old, new, groups).stop_early(random))
    calls, wrong = np.sum(outcomes, axis=0)
    assert (calls / 10 < 0.65, wrong <= 1) == (True, True)
