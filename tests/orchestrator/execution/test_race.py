import math
import random
import threading
import time

import numpy as np
import pytest

from evalsweep.orchestrator.execution.heats import InStep, PlainHeat, WithinHeat
from evalsweep.orchestrator.execution.ordering import case_order
from tests.support.driver import until
from tests.support.scripted import compare, rows, run_all, script
from tests.support.server import refusal
from tests.support.statistics import samples as simulated
from tests.support.statistics.stops import within_race

ALL = range(1000)


def test_a_loser_is_dropped_marked_and_neither_ranked_nor_gated(evals, server):
    evals.use_case(120)
    script(evals, server, good=[], bad=ALL)
    done = evals("run --use-case u --all-models --race --fail-under 0.9")
    good, bad = done.data["runs"]
    assert (good["passed"], good["gate"], "partial" in good) == (120, "passed", False)
    assert (bad["status"], bad["partial"], "gate" in bad) == ("dropped", True, False)
    assert done.data["saved_calls"] == 240 - len(server.seen) >= 50
    assert "not gated" in done.warnings[0]
    assert [row["reason"] for row in evals("compare models").data["not_ranked"]] == ["dropped"]
    assert len(evals("compare models --partial").data["ranking"]) == 2
    compared = compare(evals, good, bad)
    assert (compared.data["b"]["partial"], "overstated" in compared.warnings[0]) == (True, True)
    evals.fails(f"baseline set --run {bad['id']} --name main", code="partial_run")
    calls = len(server.seen)
    assert evals("run --resume latest").data["runs"] == done.data["runs"]
    assert len(server.seen) == calls


def test_each_use_case_has_its_own_race_among_prompts_with_repeats_and_cached_replies(evals, served):
    for name, loser in (("one", "v1"), ("two", "v2")):
        evals.use_case(40, name)
        evals.write(f"use-cases/{name}/prompts/v2.txt", "{{ input }}")
        evals.write(f"use-cases/{name}/prompts/{loser}.txt", "not {{ input }}")
    for _ in range(2):
        runs = evals("run --all-use-cases --all-prompts --race --repeat 3 --summary").data["runs"]
        assert [run["status"] for run in runs] == ["dropped", "passed", "passed", "dropped"]
    assert runs[1]["cached"] == 120


def test_more_repeats_than_the_lead_do_not_deadlock(evals):
    evals.use_case(6)
    evals.write("use-cases/u/prompts/v2.txt", "{{ input }}")
    runs = evals("run --use-case u --model echo --all-prompts --race --repeat 40 --summary").data["runs"]
    assert [run["passed"] for run in runs] == [240, 240]


def test_a_few_groups_are_too_little_to_drop_on(evals, server):
    evals.use_case(rows(80, group=lambda n: f"g{n % 4}"))
    script(evals, server, good=[], bad=ALL)
    assert run_all(evals, "--race")["bad"]["failed"] == 80


def test_errors_are_no_evidence_and_a_resume_takes_up_the_evidence_so_far(evals, server):
    evals.use_case(100)
    script(evals, server, good=[], bad=ALL, broken={"bad": case_order(100)[6:]})
    assert run_all(evals, "--race", status=2)["bad"]["status"] == "error"
    script(evals, server, good=[], bad=ALL)
    good, bad = evals("run --resume latest").data["runs"]
    assert (good["passed"], bad["status"]) == (100, "dropped")
    assert bad["failed"] < 60


def test_a_run_that_answers_only_what_it_gets_right_drops_no_healthy_one(evals, server):
    evals.use_case(200)
    hard = [n for n in range(200) if n % 5 < 3]
    script(evals, server, healthy=[n for n in range(200) if n % 5], picky=[], broken={"picky": hard})
    assert {name: run["status"] for name, run in run_all(evals, "--race", status=2).items()} == {
        "healthy": "failed",
        "picky": "error",
    }


def test_a_failed_check_is_evidence_where_nothing_else_scores_a_case(evals, server):
    scorers = [{"type": "exact"}, {"type": "contains", "value": "wrong", "negate": True, "weight": 0}]
    evals.use_case(rows(120, expected=lambda n: None if n % 2 else f"q{n}"), scorers=scorers)
    script(evals, server, good=[], bad=range(1, 120, 2))
    assert run_all(evals, "--race")["bad"]["status"] == "dropped"


def test_a_few_errors_do_not_keep_a_winner_from_dropping_a_loser(evals, server):
    evals.use_case(120)
    script(evals, server, good=[], bad=ALL, broken={"good": case_order(120)[:2]})
    assert run_all(evals, "--race --fail-under 0.5", status=2)["bad"]["status"] == "dropped"
    assert "not gated" in evals("report --format markdown").out


def test_a_model_that_is_stopped_holds_up_no_other(evals, served):
    evals.use_case(100)
    evals.models(good=served.model("good"), bad=served.model("bad"), spent=served.model("spent"))
    answers = {"bad": "wrong", "spent": refusal(429, "insufficient_quota")}
    served.respond = lambda request: answers.get(request.body["model"], request.prompt)
    runs = run_all(evals, "--race", status=2)
    assert {name: run["status"] for name, run in runs.items()} == {"good": "passed", "bad": "dropped", "spent": "error"}


def test_quick_replies_are_no_evidence_until_those_before_them_are_in():
    heat, started = PlainHeat(["a", "b"], [None] * 1000), {"a": 0, "b": 0}
    for place in range(1, 30):
        heat.finish("a", place, 1.0), heat.finish("b", place, 0.0)
    assert (heat.drops(started), heat.limit("a") > 60) == ([], True)
    heat.finish("a", 0, 1.0), heat.finish("b", 0, math.nan)
    assert (heat.drops(started), heat.limit("a")) == ([("b", "a")], 1000)


@pytest.mark.parametrize("seed", range(5))
def test_the_race_ends_in_whatever_order_replies_come(seed):
    chance, cases = random.Random(seed), 400
    skill = {"a": 0.9, "b": 0.85, "c": 0.3}
    heat, started, in_flight = PlainHeat(list(skill), [None] * cases), dict.fromkeys(skill, 0), []
    while any(entrant.done < cases for entrant in heat.live.values()):
        for run in heat.live:
            in_flight += [(run, place) for place in range(started[run], min(heat.limit(run), cases))]
            started[run] = max(started[run], min(heat.limit(run), cases))
        run, place = in_flight.pop(chance.choice([-1, -1, chance.randrange(len(in_flight))]))
        if run in heat.live:
            heat.finish(run, place, float(chance.random() < skill[run]))
            heat.drops(started)
    assert "a" in heat.live


@pytest.mark.parametrize("margin", [None, 0.05])
@pytest.mark.parametrize("seed", range(6))
def test_a_gated_race_drops_the_same_runs_in_whatever_order_replies_come(seed, margin):
    chance, cases, outcomes = random.Random(seed), 60 + 30 * seed, []
    skills = {"a": 0.9, "b": 0.7, "c": 0.45}
    scores = {run: [float(chance.random() < skill) for _ in range(cases)] for run, skill in skills.items()}
    for slow in skills:
        heat = InStep(WithinHeat([*skills], cases, margin) if margin else PlainHeat([*skills], [None] * cases))
        started, in_flight, drops = dict.fromkeys(skills, 0), [], []
        while in_flight or any(started[run] < cases for run in heat.live):
            for run in heat.live:
                in_flight += [(run, place) for place in range(started[run], min(heat.limit(run), cases))]
                started[run] = max(started[run], min(heat.limit(run), cases))
            in_flight.sort(key=lambda call: (call[0] != slow, chance.random()))
            run, place = in_flight.pop()
            heat.finish(run, place, scores[run][place])
            drops += heat.drops(started)
        assert all(started[loser] < cases for loser, _ in drops)
        outcomes.append((drops, heat.winner))
    assert outcomes == outcomes[:1] * 3


def test_speed_does_not_decide_whether_a_loser_is_gated(evals, server):
    """The case that shows it to be beaten comes last, by when it could have started all the others."""
    evals.use_case(70)
    script(evals, server, good=[], bad=ALL)
    answer, late = server.respond, f"q{case_order(70)[3]}"
    server.respond = lambda seen: (seen.prompt == late and time.sleep(0.7), answer(seen))[1]
    assert run_all(evals, "--race --fail-under 0.9")["bad"]["status"] == "dropped"


def test_eight_models_take_under_30_per_cent_of_the_calls():
    calls, wrong = simulated.races(simulated.pass_fail, simulated.LADDER, 2000, 15)
    assert (calls <= 0.3, wrong) == (True, 0)


@pytest.mark.parametrize(
    ("kind", "models"), [(simulated.pass_fail, 2), (simulated.pass_fail, 4), (simulated.grouped, 2)]
)
def test_a_tie_is_seldom_broken(kind, models):
    assert simulated.races(kind, [0.7] * models, 300, 120)[1] <= 0.05


def test_a_race_of_one_says_so(evals):
    evals.use_case(2)
    assert "only one run" in evals("run --use-case u --model echo --race").warnings[0]


def test_within_ends_the_race_names_the_winner_and_counts_the_dollars(evals, server):
    evals.use_case(200)
    priced = {name: {"price": {"input": 100, "output": 200}} for name in ("good", "twin", "bad")}  # $0.002 a call
    script(evals, server, settings=priced, bad=ALL, good=[], twin=[])
    data = evals("run --use-case u --all-models --race --within 0.2 --summary").data
    (winner,) = (run for run in data["runs"] if run["status"] != "dropped")
    assert (data["winner"], winner["status"], winner["partial"], winner["failed"]) == (winner["id"], "stopped", True, 0)
    assert data["saved_calls"] == 600 - len(server.seen) > 400
    assert data["saved_usd"] == pytest.approx(0.002 * data["saved_calls"])
    assert "more than 0.2 above" in data["races"][0]["note"] in evals("report --format markdown").out.replace("\\", "")
    assert evals("sweep show --id latest").data["winner"] == winner["id"]
    resumed = evals("run --resume latest --summary").data
    assert (resumed["winner"], max(run["passed"] for run in resumed["runs"])) == (winner["id"], 200)
    evals.fails("run --use-case u --all-models --within 0.2", code="usage")


def test_a_gated_winner_is_run_whole_and_each_use_case_has_its_own(evals):
    for name in ("one", "two"):
        evals.use_case(60, name, **({"gate": {"fail_under": 0.9}} if name == "one" else {}))
        evals.write(f"use-cases/{name}/prompts/v2.txt", "not {{ input }}")
    data = evals("run --all-use-cases --model echo --all-prompts --race --within 0.02 --summary").data
    assert [run["status"] for run in data["runs"]] == ["passed", "dropped", "stopped", "dropped"]
    assert [race["winner"] for race in data["races"]] == [run["id"] for run in data["runs"][::2]]
    assert (data["runs"][0]["gate"], "winner" in data) == ("passed", False)


def test_no_run_wins_over_one_whose_cases_are_errors_until_they_are_resumed(evals, server):
    evals.use_case(60)
    script(evals, server, fair=range(0, 60, 2), best=[], broken={"best": case_order(60)[4:]})
    assert "winner" not in evals("run --use-case u --all-models --race --within 0.02", status=2).data
    script(evals, server, fair=range(0, 60, 2), best=[])
    data = evals("run --resume latest --summary").data
    assert [run["model"] for run in data["runs"] if run["id"] == data["winner"]] == ["best"]


def test_a_race_that_was_killed_after_its_last_result_still_gets_its_winner(evals, server):
    evals.use_case(10)
    script(evals, server, good=[], fair=[1])
    winner = evals("run --use-case u --all-models --race --within 0.02 --summary").data["winner"]
    (journal,) = evals.root.glob(".evals/sweeps/s*/journal.ndjson")
    journal.write_bytes(journal.read_bytes().partition(b'{"type":"won"')[0])
    assert evals("run --resume latest --summary").data["winner"] == winner


@pytest.mark.parametrize("flags", ["--race", "--race --within 0.02"])
def test_a_model_that_does_not_answer_holds_up_no_drop_among_the_others(evals, server, flags):
    """The drop takes more cases than a run may be ahead by."""
    evals.use_case(160)
    script(evals, server, good=[], bad=range(0, 160, 4), slow=ALL)
    answer, dropped = server.respond, threading.Event()
    server.respond = lambda seen: (seen.body["model"] == "slow" and dropped.wait(), answer(seen))[1]
    process = evals.start(f"run --use-case u --all-models --summary {flags}")
    try:
        until(lambda: any(b'"dropped"' in path.read_bytes() for path in evals.root.glob(".evals/sweeps/s*/journal*")))
    finally:
        dropped.set()
    assert [run["status"] == "dropped" for run in evals.finish(process).data["runs"]] == [False, True, True]


def test_cases_on_which_every_run_erred_are_no_ties(evals, server):
    evals.use_case(60)
    order = case_order(60)
    script(evals, server, lucky=order[4:], best=order[:2], broken=dict.fromkeys(("lucky", "best"), order[4:]))
    data = evals("run --use-case u --all-models --race --within 0.02 --summary", status=2).data
    assert ("winner" in data, [run["status"] for run in data["runs"]]) == (False, ["error", "error"])


def test_quick_runs_wait_for_a_slow_one_that_is_about_to_beat_them():
    heat = PlainHeat(["a", "b", "slow"], [None] * 1000)
    for place in range(100):
        heat.finish("a", place, 0.0), heat.finish("b", place, 0.0)
    assert heat.limit("a") > 100
    for place in range(8):
        heat.finish("slow", place, 1.0)
    assert heat.limit("a") < 100
    for place in range(100, 108):  # now one of them is about to drop the other
        heat.finish("a", place, 1.0), heat.finish("b", place, 0.0)
    assert min(heat.limit("a"), heat.limit("b")) > 108


def test_cases_that_have_no_score_earn_no_margin():
    """Of the 100 that count, `a` loses 10: twice the margin, but a fifth of it if all 1,000 counted."""
    heat, started = WithinHeat(["a", "b"], 1000, 0.05), {"a": 1000, "b": 1000}
    heat.unmeasured = {place for place in range(1000) if place % 10}
    for place in range(1000):
        for run, score in (("a", float(place % 100 != 90)), ("b", 1.0)):
            heat.finish(run, place, math.nan if place % 10 else score)
        if not heat.winner:
            heat.drops(started)
    assert heat.winner == "b"


def test_a_run_just_beyond_the_margin_seldom_wins():
    random = np.random.RandomState(1)
    table = np.array([random.permutation(150) < passes for passes in (90, 82, 82)], float)
    assert np.mean([within_race(table, 0.05, random)[1] for _ in range(150)]) <= 0.05
