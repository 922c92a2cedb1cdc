import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

RUN = "run --use-case u --model echo"


def folder_of(evals, outcome):
    return evals.root / ".evals/sweeps" / outcome.data["sweep"]


@pytest.mark.parametrize("harm", ["missing", "garbage", "cut", "stale"])
def test_the_index_is_made_again(evals, harm):
    evals.use_case(3)
    evals(RUN)
    index = evals.root / ".evals/index.db"
    older = index.read_bytes()
    evals(RUN)
    before = evals("query runs").data, evals("query results --run latest").data
    index.unlink()
    if harm != "missing":
        index.write_bytes({"garbage": b"x" * 9000, "cut": older[:5000], "stale": older}[harm])
    assert (evals("query runs").data, evals("query results --run latest").data) == before
    assert evals("rebuild").data == {"sweeps": 2, "runs": 2}


def test_sweeps_copied_in_or_removed_by_hand_are_noticed(evals, tmp_path):
    evals.use_case(1)
    folder = folder_of(evals, evals(RUN))
    shutil.move(folder, tmp_path / "aside")
    assert evals("query runs").data == []
    shutil.move(tmp_path / "aside", folder)
    assert len(evals("query runs").data) == 1


def test_run_filters(evals):
    evals.use_case(2)
    evals.write("use-cases/u/prompts/v2.txt", "no")
    evals(f"{RUN} --all-prompts")
    expected = {
        "--prompt v2": ["v2"],
        "--score-min 0.5": ["v1"],
        "--score-max 0": ["v2"],
        "--status failed": ["v2"],
        "--model other": [],
        "--since 1h --use-case u": ["v1", "v2"],
        "--since 2999-01-01": [],
    }
    assert {flags: [run["prompt"] for run in evals(f"query runs {flags}").data] for flags in expected} == expected


def test_every_stored_file_carries_its_format(evals):
    evals.use_case(1)
    for path in folder_of(evals, evals(RUN)).iterdir():
        text = path.read_text()
        assert json.loads(text if path.suffix == ".json" else text.partition("\n")[0])["format"] == 1


@pytest.mark.parametrize("name", ["plan.json", "journal.ndjson", "cases-0.ndjson"])
def test_a_newer_format_is_refused_by_name_and_left_untouched(evals, name):
    evals.use_case(1)
    path = folder_of(evals, done := evals(RUN)) / name
    path.write_text(path.read_text().replace('"format": 1', '"format": 9').replace('"format":1', '"format":9'))
    before = evals.files()
    evals("rebuild")
    assert "format 9" in evals.fails(f"run --resume {done.data['sweep']}", code="newer_format")["error"]
    evals.fails("run --resume latest", code="newer_format")
    evals.fails(f"query results --run {done.run['id']}", code="newer_format")
    assert "format 9" in evals("query runs").warnings[0]
    evals("sweep prune --before 2999-01-01 --yes")
    assert evals.files() == before


def test_a_damaged_sweep_hides_no_other(evals):
    evals.use_case(1)
    (folder_of(evals, evals(RUN)) / "plan.json").write_text("{")
    good = evals(RUN)
    evals("rebuild")
    assert [run["id"] for run in evals("query runs").data] == [good.run["id"]]


def test_a_journal_with_damaged_bytes_resumes_to_one_result_a_trial(evals):
    evals.use_case(4)
    journal = folder_of(evals, evals(f"{RUN} --no-cache")) / "journal.ndjson"
    whole = journal.read_bytes()
    places = st.integers(whole.index(b"\n") + 1, len(whole))

    @given(places, st.integers(0, 600), st.sampled_from([b"", b"\0" * 40, b"\n", b"\xff\xfe", b"[" * 5000, b'"']))
    def check(start, length, filler):
        journal.write_bytes(whole[:start] + filler + whole[start + length :])
        evals("run --resume latest")
        assert len(evals("query results --run latest").data) == 4

    check()


def test_a_score_that_damage_put_out_of_range_is_not_counted(evals):
    evals.use_case(2)
    journal = folder_of(evals, evals(RUN)) / "journal.ndjson"
    journal.write_bytes(journal.read_bytes().replace(b'"score":1.0', b'"score":7.0', 1))
    (run,) = evals("query runs").data
    assert (run["score"], run["pending"]) == (1.0, 1)
    assert evals("run --resume latest").run["passed"] == 2


def test_a_run_is_named_by_model_and_prompt_and_latest_says_which_it_took(evals):
    evals.models(**{"vendor/a": {"provider": "echo"}, "b": {"provider": "echo"}})
    evals.use_case(1)
    evals("run --use-case u --all-models")
    first, second = evals("run --use-case u --all-models").data["runs"]

    def named(name):
        done = evals("query results --run", name)
        return done.data[0]["run"], done.warnings

    assert (named("vendor/a/v1"), named("u/b/v1")) == ((first["id"], []), (second["id"], []))
    run, (warning,) = named("latest")
    assert (run, "u/vendor/a/v1" in warning, "u/b/v1" in warning) == (first["id"], True, True)
    assert "same run" in evals("compare runs --run-a b/v1 --run-b b/v1").warnings[0]
    evals.use_case(1, name="other")
    evals("run --use-case other --model b")
    evals.fails("query results --run b/v1", code="ambiguous_id")
    evals.fails("query results --run b/v2", code="run_not_found")
