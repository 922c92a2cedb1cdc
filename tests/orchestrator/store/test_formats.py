"""Every version must open what format 1 stored. The fixtures are never made again."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures/format-1"
SWEEPS = json.loads((FIXTURES / "sweeps.json").read_text())
RUNS, RESULTS = (
    [json.loads(line) for line in (FIXTURES / f"{name}.ndjson").read_bytes().splitlines()]
    for name in ("runs", "results")
)


def narrowed(found, then):
    """Without the fields that later versions have added."""
    if isinstance(found, dict) and isinstance(then, dict):
        return {key: narrowed(found[key], then[key]) for key in then if key in found}
    if isinstance(found, list) and isinstance(then, list) and len(found) == len(then):
        return list(map(narrowed, found, then))
    return found


def assert_holds(evals, runs):
    assert narrowed(evals("query runs --all").data, runs) == runs
    for run in runs:
        results = [result for result in RESULTS if result["run"] == run["id"]]
        assert narrowed(evals(f"query results --run {run['id']} --all").data, results) == results


def test_the_store_opens_whole_and_unchanged(stored):
    before = stored.files()
    assert_holds(stored, RUNS)
    for sweep in SWEEPS.values():
        assert stored(f"sweep logs --id {sweep}").data[0]["event"] == "start"
        assert sweep in stored(f"report --sweep {sweep} --format html").out
    stored.fails(f"sweep wait --id {SWEEPS['gated']}", code="gate_failed", status=3)
    assert stored.files() == before


def test_an_unfinished_sweep_resumes(stored):
    (before,) = (run for run in RUNS if run["sweep"] == SWEEPS["unfinished"])
    done = stored(f"run --resume {SWEEPS['unfinished']} --max-cost 1")
    assert 0 < len(done.results) == before["pending"] < 6
    assert (done.run["passed"], done.run["failed"]) == (5, 1)


def test_the_cache_still_answers(stored):
    runs = stored("run --use-case refunds --model good --all-prompts --repeat 2").data["runs"]
    assert [(run["cached"], run["judge_cost_usd"]) for run in runs] == [(12, 0), (12, 0)]


def test_the_workspace_gives_the_cases_and_scores_of_its_baseline(clone):
    assert clone("validate").data["warnings"] == []
    assert [adapter["name"] for adapter in clone("adapter list").data] == ["service"]
    detail = clone("run --use-case refunds --model good --baseline main --strict").run["gate_detail"]
    assert (detail["cases"], detail["delta"]) == (6, 0)
    clone.fails("run --use-case refunds --model poor --baseline main --strict", code="gate_failed", status=3)


def test_the_export_is_imported_whole(evals):
    evals("sweep merge --file", FIXTURES / "export.ndjson")
    assert_holds(evals, [run for run in RUNS if run["sweep"] == SWEEPS["plain"]])
