"""The workflows of docs/ci.md: linted, and their commands run as a runner would."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import reported
from tests.support.shell import bash
from tests.test_docs import BLOCK, ROOT

BLOCKS = BLOCK.findall((ROOT / "docs" / "ci.md").read_text(encoding="utf-8"))
WORKFLOWS = {Path(path).name: text for path, _, text in BLOCKS if path.startswith(".github/")}


def job(evals, workflow, name, **variables):
    """Each step's exit status, without installing."""
    variables["GITHUB_STEP_SUMMARY"] = str(evals.root / "summary.md")
    statuses = {}
    for step in yaml.safe_load(WORKFLOWS[workflow])["jobs"][name]["steps"]:
        if "run" in step and step["name"] != "Install" and ("if" in step or not any(statuses.values())):
            statuses[step["name"]], _ = bash(evals, step["run"], **variables)
    return statuses


@pytest.fixture
def clone(evals, served):
    """A fresh clone with a baseline, whose model has since become worse."""
    evals.use_case(12)
    evals("run --use-case u")
    evals("baseline set --run latest --name main")
    shutil.rmtree(evals.root / ".evals")
    served.seen.clear()
    served.respond = lambda request: "wrong"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("name", ["evals.yml", "evals-matrix.yml"])
def test_actionlint_accepts(name):
    done = subprocess.run(["actionlint", "-"], input=WORKFLOWS[name], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_job_reports_its_failed_gate_and_a_second_attempt_resumes(evals, served, clone):
    assert job(evals, "evals.yml", "evals") == {"Run": 3, "Report": 0}
    assert "Gate failed" in (evals.root / "summary.md").read_text(encoding="utf-8")
    assert sorted(os.listdir(evals.root / "reports")) == ["junit.xml", "report.html"]
    assert list(evals.root.glob(".evals/cache.db*"))
    (sweep,) = evals("sweep list").data
    reported.cut_after(evals, sweep["sweep"], results=5)
    assert job(evals, "evals.yml", "evals") == {"Run": 3, "Report": 0}
    assert (evals("sweep list").data, len(served.seen)) == ([sweep], 12)


def test_shards_are_merged_and_gated_as_one_sweep(evals, served, clone):
    for shard in "12":
        assert job(evals, "evals-matrix.yml", "shard", SHARD=shard, SHARDS="2") == {"Run": 0, "Export": 0}
        shutil.rmtree(evals.root / ".evals")
    assert job(evals, "evals-matrix.yml", "merge") == {"Merge and gate": 3, "Report": 0}
    summary = (evals.root / "summary.md").read_text(encoding="utf-8")
    assert ("12 results" in summary, "Gate failed" in summary, "partial" in summary) == (True, True, False)
    assert len(served.seen) == 12
