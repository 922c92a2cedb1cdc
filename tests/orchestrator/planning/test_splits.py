import pytest

import evalsweep
from evalsweep.orchestrator.records.splits import divide

SPLITS = {"dev": 0.6, "test": 0.4}
RUN = "run --use-case u --model echo"


def rows(count, **more):
    return [
        {"id": f"c{n}", "input": f"q{n}", "expected": f"q{n}"} | {name: make(n) for name, make in more.items()}
        for n in range(count)
    ]


def ids(evals, split):
    return {case["id"] for case in evals(f"test-case list --split {split}").data}


@pytest.fixture
def suite(evals):
    evals.use_case(rows(40), splits=SPLITS)
    evals.write("use-cases/u/prompts/v2.txt", "{{ input }}!")
    return evals


def test_splits_divide_the_cases_and_additions_move_none(evals):
    evals.use_case(rows(300), splits=SPLITS)
    dev, test = ids(evals, "dev"), ids(evals, "test")
    assert not dev & test
    assert (len(dev | test), len(test)) == (300, pytest.approx(120, abs=25))
    evals.use_case(rows(400)[::-1], splits={"train": 0.3, "test": 0.4, "dev": 0.3})
    assert ids(evals, "test") & (dev | test) == test


def test_the_hash_never_changes():
    test = divide(SPLITS)["test"]
    assert [n for n in range(12) if test.holds(f"c{n}", None)] == [1, 2, 3, 4, 8, 10]


def test_a_group_stays_together(evals):
    evals.use_case(rows(100, group=lambda n: f"g{n // 5}"), splits=SPLITS)
    dev, test = ({int(case[1:]) // 5 for case in ids(evals, name)} for name in SPLITS)
    assert dev
    assert test
    assert not dev & test


def test_a_whole_split_is_not_partial(suite):
    whole = suite(f"{RUN} --prompt v1 --split dev")
    assert set(whole.by_case) == ids(suite, "dev")
    assert (whole.run["split"], "partial" in whole.run, "prompts_tried" in whole.run) == ("dev", False, False)
    assert suite("baseline set --run latest --name main").data["split"] == "dev"
    assert suite(f"{RUN} --split dev --limit 3").run["partial"]
    assert [run["split"] for run in suite("query runs --split dev").data] == ["dev", "dev"]
    assert suite("query runs --split test").data == []


@pytest.mark.parametrize("splits", [{"dev": 0.6, "test": 0.6}, {"dev": 60, "test": 40}, {"dev": 1, "test": 0}, ["dev"]])
def test_shares_must_divide_the_cases(evals, splits):
    evals.use_case(splits=splits)
    assert evals.fails(RUN, code="invalid_config")["line"] == 1


def test_an_unknown_or_empty_split_is_refused(evals):
    evals.use_case(1)
    assert "splits:" in evals.fails(f"{RUN} --split dev", code="split_not_found")["suggestion"]
    evals.use_case(1, splits={"dev": 0.999, "test": 0.001})
    assert evals.fails(f"{RUN} --split tset", code="split_not_found")["alternatives"] == ["test"]
    evals.fails(f"{RUN} --split test", code="no_cases")


def test_a_split_is_ranked_only_against_its_like(suite):
    dev = suite(f"{RUN} --all-prompts --split dev").data["runs"]
    suite.fails("compare prompts --split test", code="run_not_found")
    test = suite(f"{RUN} --prompt v1 --split test").run
    ranked = suite("compare prompts --split dev").data
    assert [row["id"] for row in ranked["ranking"]] == [run["id"] for run in dev]
    assert (ranked["split"], ranked["cases"], ranked["left_out"]) == ("dev", len(ids(suite, "dev")), {})
    newest = suite("compare prompts --partial").data
    assert [row["id"] for row in newest["ranking"]] == [test["id"]]
    assert [(row["prompt"], row["reason"]) for row in newest["not_ranked"]] == [("v2", "other split")]
    suite.fails("compare runs --run-a echo/v1 --run-b echo/v2", code="no_common_cases")
    assert suite("compare runs --run-a echo/v1 --run-b echo/v2 --split dev").data["a"]["id"] == dev[0]["id"]
    suite.fails(f"compare runs --run-a {test['id']} --run-b echo/v2 --split dev", code="usage")


def test_a_run_of_all_the_cases_is_cut_down(suite):
    suite(f"{RUN} --all-prompts --repeat 2")
    test = ids(suite, "test")
    assert {row["case"] for row in suite("query results --run echo/v1 --split test --all").data} == test
    for command in ("runs --run-a echo/v1 --run-b echo/v2", "prompts"):
        data = suite(f"compare {command} --split test").data
        assert (data["cases"], data["left_out"], data["prompts_tried"]) == (len(test), {}, 2)
    assert evalsweep.compare("echo/v1", "echo/v2", split="test").cases == len(test)
    rescored = suite("rescore --run echo/v1 --split test")
    assert (set(rescored.by_case), rescored.run["split"], "partial" in rescored.run) == (test, "test", False)
    again = suite("rescore --run latest")
    assert (again.run["split"], "partial" in again.run, again.warnings) == ("test", False, [])


def test_results_on_test_count_the_prompts_tried(suite):
    suite(f"{RUN} --all-prompts --split dev")
    first = suite(f"{RUN} --prompt v1 --split test --idempotency-key k").run
    assert first["prompts_tried"] == suite(f"{RUN} --prompt v1 --split test").run["prompts_tried"] == 1
    assert evalsweep.run("u", models="echo", prompts="v2", split="test").runs[0].prompts_tried == 2
    suite.write("use-cases/u/prompts/v2.txt", "{{ input }}?")
    assert suite(f"{RUN} --prompt v2 --split test").run["prompts_tried"] == 3
    assert {run["prompts_tried"] for run in suite("query runs --split test").data} == {3}
    assert "3 prompt versions have been tried" in suite("report --format markdown").out
    assert suite(f"{RUN} --prompt v1 --split test --idempotency-key k").run["id"] == first["id"]


def test_a_gate_holds_a_split_to_the_same_cases(suite):
    suite(f"{RUN} --prompt v1")
    suite("baseline set --run latest --name main")
    dev = suite(f"{RUN} --prompt v1 --split dev --baseline main").run
    assert (dev["gate"], dev["gate_detail"]["cases"]) == ("passed", len(ids(suite, "dev")))
    suite.fails(f"{RUN} --split test --baseline {dev['id']}", code="usage")
    worse = suite(f"{RUN} --prompt v2 --split test --baseline latest", status=3).run
    assert worse["gate_detail"]["regressed"] == len(ids(suite, "test"))
    assert suite(f"{RUN} --prompt v1 --baseline latest").run["gate_detail"]["cases"] == 40
