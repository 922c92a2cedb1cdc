"""Installs the package outside the checkout, beside only the dependencies that it declares.

No index is contacted: the dependencies are linked from the environment that runs the tests.
"""

import json
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

import pytest
from packaging.requirements import Requirement

from evalsweep import __version__
from tests.support.driver import needs_git

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-build-isolation"]
IMPORT_ALL = """
import importlib, pkgutil
import evalsweep
for module in pkgutil.walk_packages(evalsweep.__path__, "evalsweep."):
    if not any(part in module.name for part in ("cluster", "mcp", "pytest", "__main__")):
        importlib.import_module(module.name)
"""


def link(requirements, site, extras=("",)):
    for requirement in map(Requirement, requirements):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            continue
        found = metadata.distribution(requirement.name)
        new = [name for name in {file.parts[0] for file in found.files} - {".."} if not (site / name).exists()]
        for name in new:
            (site / name).symlink_to(found.locate_file(name))
        if new or requirement.extras:
            link(found.requires or (), site, ("", *requirement.extras))


def install(folder, source, requirements):
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (site / "__pycache__").mkdir()
    link([*PROJECT["project"]["dependencies"], *requirements], site)
    subprocess.run([*PIP, "--python", folder / "bin/python", "install", *OFFLINE, source], check=True)

    def run(*words, status=0):
        done = subprocess.run([folder / "bin/evals", *words], capture_output=True, text=True, input="", check=False)
        assert done.returncode == status, (done.stdout, done.stderr)
        return done.stdout.splitlines()[-1] if done.stdout else ""

    run.python = folder / "bin/python"
    return run


def try_the_packaged_files(evals, installed):
    subprocess.run([installed.python, "-c", IMPORT_ALL], check=True)
    assert __version__ in installed("--version")
    assert json.loads(installed("demo", "--dir", "."))["data"]["comparison"]["verdict"] == "better"
    installed("report", "--output", "report.html")
    assert "sim-large" in (evals.root / "report.html").read_text()
    installed("skill", "--install", "skills")
    evals.write("checks.py", "def score(output, case):\n    return output == 'billing'\n")
    scorers = [{"type": "python", "function": "checks.py:score"}, {"type": "json", "schema": {"type": "object"}}]
    evals.write("use-cases/triage/config.yaml", {"scorers": scorers})
    (run,) = json.loads(installed("rescore", "--run", "latest"))["data"]["runs"]
    assert run["errors"] == 0
    assert run["by_scorer"]["python"]["score"] > 0


def test_a_wheel_without_extras(evals, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    installed = install(tmp_path / "env", next(tmp_path.glob("*.whl")), [])
    try_the_packaged_files(evals, installed)
    for words in (["mcp"], ["run", "--use-case", "triage", "--model", "echo", "--cluster", "local"]):
        assert json.loads(installed(*words, status=1))["code"] == "missing_extra"


@needs_git
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_git_url_with_extras(evals, tmp_path):
    extras = PROJECT["project"]["optional-dependencies"]
    requirements = [*PROJECT["build-system"]["requires"], *extras["mcp"], *extras["cluster"]]
    installed = install(
        tmp_path / "env", f"evalsweep[mcp,cluster] @ git+file://localhost{quote(str(ROOT))}", requirements
    )
    try_the_packaged_files(evals, installed)
    installed("mcp")
    line = installed("run", "--use-case", "triage", "--model", "echo", "--limit", "2", "--cluster", "local")
    assert json.loads(line)["data"]["runs"][0]["errors"] == 0
