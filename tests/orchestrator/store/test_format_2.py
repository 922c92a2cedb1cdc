"""Every version must open what format 2 stored. The fixtures are never made again."""

import json
from pathlib import Path

import pytest

from tests.orchestrator.store.test_formats import narrowed

FIXTURES = Path(__file__).parents[2] / "fixtures/format-2"
SWEEPS, SEARCH = (json.loads((FIXTURES / f"{name}.json").read_bytes()) for name in ("sweeps", "search"))
ANSWERS = list(map(json.loads, (FIXTURES / "answers.ndjson").read_bytes().splitlines()))  # to commands, at the time
QUIZ = "run --use-case quiz --model pupil --param max_tokens=10"


def answers_about(sweep):
    """Those that give its results, and its runs."""
    results, runs = (answer for answer in ANSWERS if answer["sweep"] == sweep)
    return results, runs


def assert_answers(evals, answers):
    for answer in answers:
        assert narrowed(evals(answer["command"]).data, answer["data"]) == answer["data"], answer["command"]


def scores(results):
    return {(one["case"], one["repeat"]): (one["status"], one["score"], one["output"]) for one in results}


def test_the_store_and_the_labels_open_whole_and_unchanged(stored):
    before = stored.files()
    assert_answers(stored, ANSWERS)
    for sweep in SWEEPS.values():
        assert stored(f"sweep logs --id {sweep}").data[0]["event"] == "start"
        assert sweep in stored(f"report --sweep {sweep} --format html").out
    for sweep in ("gated", "stopped"):
        stored.fails(f"sweep wait --id {SWEEPS[sweep]}", code="gate_failed", status=3)
    manuals = [
        row["vars"]["manual"] for row in stored(f"query results --sweep {SWEEPS['app']} --all --fields vars").data
    ]
    assert manuals == ["Refunds take 30 days.\n" * 1460] * 2
    assert stored.files() == before


def test_a_sweep_that_was_killed_between_steps_goes_on_from_them(stored):
    journal = stored.root / ".evals/sweeps" / SWEEPS["unfinished"] / "journal.ndjson"
    done = stored(f"run --resume {SWEEPS['unfinished']}")
    unbroken = [result for result in answers_about("steps")[0]["data"] if result["repeat"] == 0]
    assert scores(done.results) == scores(unbroken)
    entries = map(json.loads, journal.read_bytes().splitlines()[1:])
    assert sum(entry["type"] == "reply" for entry in entries) == sum(result["steps"] for result in unbroken)


def test_a_run_that_was_stopped_early_is_finished(stored):
    done = stored(f"run --resume {SWEEPS['stopped']}", status=3)
    assert (len(done.results), done.run["failed"], done.run["gate_detail"]["regressed"]) == (8, 24, 24)


def test_a_search_gives_its_verdict_again_and_buys_nothing(stored):
    (stored.root / "use-cases/many/prompts/v2.txt").unlink()
    spent = stored("query spend").data
    assert narrowed(stored(SEARCH["command"]).data, SEARCH["data"]) == SEARCH["data"]
    assert stored("query spend").data == spent


def test_the_cache_still_answers_steps_users_judges_and_grids(stored):
    done = stored("run --use-case shop --model clerk --repeat 2")
    assert (done.run["cached"], done.data["cost_usd"]) == (4, 0)
    assert scores(done.results) == scores(answers_about("steps")[0]["data"])
    data = stored(QUIZ).data
    assert ([run["cached"] for run in data["runs"]], data["cost_usd"]) == ([8, 8], 0)


def test_the_workspace_gives_the_same_cases_prompts_and_scores_and_its_labels_serve_a_new_run(clone):
    assert clone("validate").data["warnings"] == []
    assert scores(clone("run --use-case help --model app").results) == scores(answers_about("app")[0]["data"])
    detail = clone(f"{QUIZ} --var shots=2 --baseline main --metric macro_f1 --strict").run["gate_detail"]
    assert (detail["metric"], detail["cases"], detail["delta"]) == ("macro_f1", 8, 0)
    (labels,) = (answer["data"] for answer in ANSWERS if answer["command"].startswith("label list"))
    assert narrowed(clone("label list --run latest").data, labels) == labels
    asked = "query results --run latest --split test --all --fields case,expected,rendered_prompt"
    then = answers_about("gated")[0]["data"]
    assert clone(asked).data == [{name: one[name] for name in ("case", "expected", "rendered_prompt")} for one in then]


@pytest.mark.parametrize("sweep", ["steps", "gated", "stopped"])
def test_an_export_is_imported_whole(evals, sweep):
    evals("sweep merge --file", FIXTURES / f"exports/{sweep}.ndjson", status=0 if sweep == "steps" else 3)
    assert_answers(evals, answers_about(sweep))
