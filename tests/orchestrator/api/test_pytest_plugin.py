import subprocess
import sys

import pytest

TESTS = """
import sys
import pytest

@pytest.fixture(scope="module")
def shared(evals):
    return evals.run("u", models="echo")

def test_passes(shared, tmp_path, monkeypatch):
    shared.assert_passed()

@pytest.mark.asyncio
async def test_fails(evals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (await evals.arun("u", models={"app": lambda messages, case: "q0"}, fail_under=0.9)).assert_passed()

def test_has_no_ids(evals):
    evals.run(cases=[{"input": "Why?", "expected": "So."}], models="echo").assert_passed()

def test_mistake(evals):
    evals.run("u", models="echo", at_least={"faithfulness": 0.9})
"""
UNRELATED = """
import sys

def test_nothing_of_evalsweep_is_loaded():
    assert not {"msgspec", "evalsweep.orchestrator.errors"} & sys.modules.keys()
"""


def run_pytest(*words):
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "--assert=plain", *words]
    command += ["--basetemp", "../temporary"]  # or it would spend its time deleting the folders of earlier runs
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("flags", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_the_fixture_runs_in_pytests_root_and_scores_are_in_the_summary(evals, flags):
    evals.use_case()
    evals.write("pytest.ini", "")
    evals.write("checks/test_it.py", TESTS)
    printed = run_pytest("checks", *flags).stdout
    failure, _, summary = printed.partition("= evals =")
    assert "3 failed, 1 passed" in summary
    assert "checks/test_it.py::test_passes\n  u / echo / v1 1.000, 95% interval" in summary
    assert summary.count("u / app / v1 0.333, 95% interval 0.061 to 0.792, gate failed") == 1
    assert "The score 0.333 is under 0.9" in failure
    assert "case c1: exact: expected 'q1', got 'q0'" in failure
    assert " (input 'Why?'): exact: " in failure
    assert "scorer.faithfulness" in failure.partition("There is no metric")[2]
    assert "functions.py" not in failure


def test_other_test_runs_load_and_print_nothing_more(evals):
    evals.write("test_other.py", UNRELATED)
    done = run_pytest()
    assert (done.returncode, "evalsweep" in done.stdout, "= evals =" in done.stdout) == (0, True, False)
