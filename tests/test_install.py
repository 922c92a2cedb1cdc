"""Installs the package outside the checkout, beside only the dependencies that it declares.

No index is contacted: the dependencies are linked from the environment that runs the tests.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

import pytest
from packaging.requirements import Requirement

from evalsweep import __version__
from tests.support.driver import needs_git
from tests.support.platforms import WINDOWS, needs_links

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
PYTHON = "python.exe" if WINDOWS else "python"
OFFLINE = ["--no-index", "--no-build-isolation"]
FOLDERS = ("cli", "orchestrator", "providers")
IMPORT_ALL = """
import importlib, pkgutil
import evalsweep
of_extras, scripts = ("cluster", "mcp", "parquet", "pytest"), ("latex_child", "promptfoo_cases", "__main__")
for module in pkgutil.walk_packages(evalsweep.__path__, "evalsweep."):
    if not any(part in module.name for part in of_extras + scripts):
        importlib.import_module(module.name)
"""
USE_THE_API = """
import cli, evalsweep
sweep = evalsweep.run(cases=[{"input": "?", "expected": "billing"}], prompt="{{ input }}", models=[cli.answer])
assert sweep.runs[0].score == 1
"""
pytestmark = pytest.mark.xdist_group("install")  # a group starts first, and these are the longest
needs_checkout = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")


def build(target, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    (built,) = folder.iterdir()
    return built


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    return build("sdist", ROOT, tmp_path_factory.mktemp("sdist"))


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
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": folder}))
    (site / "__pycache__").mkdir()
    link([*PROJECT["project"]["dependencies"], *requirements], site)
    subprocess.run([*PIP, "--python", scripts / PYTHON, "install", *OFFLINE, source], check=True)

    def run(*words, status=0):
        done = subprocess.run([scripts / "evals", *words], capture_output=True, text=True, input="", check=False)
        assert done.returncode == status, (done.stdout, done.stderr)
        return done.stdout.splitlines()[-1] if done.stdout else ""

    run.python, run.site = scripts / PYTHON, site
    return run


def try_the_packaged_files(evals, installed):
    subprocess.run([installed.python, "-c", IMPORT_ALL], check=True)
    assert __version__ in installed("--version")
    assert json.loads(installed("demo", "--dir", "."))["data"]["comparison"]["verdict"] == "better"
    installed("report", "--output", "report.html")
    assert "sim-large" in (evals.root / "report.html").read_text(encoding="utf-8")
    installed("skill", "--install", "skills")
    evals.write("checks.py", "def score(output, case):\n    return output == 'billing'\n")
    scorers = [{"type": "python", "function": "checks.py:score"}, {"type": "json", "schema": {"type": "object"}}]
    evals.write("use-cases/triage/config.yaml", {"scorers": scorers})
    (run,) = json.loads(installed("rescore", "--run", "latest"))["data"]["runs"]
    assert run["errors"] == 0
    assert run["by_scorer"]["python"]["score"] > 0
    installed("init", "--example", "rag")
    assert json.loads(installed("run", "--use-case", "rag"))["data"]["runs"][0]["gate"] == "passed"


def test_the_wheel_holds_all_of_evalsweep_and_nothing_else(tmp_path):
    names = set(contents(build("wheel", ROOT, tmp_path)))
    assert {name.partition("/")[0] for name in names} == {"evalsweep", f"evalsweep-{__version__}.dist-info"}
    assert {"evalsweep/py.typed", "evalsweep/cli/agent/guide.md", "evalsweep/cli/demo_files/evals.yaml"} <= names
    source = {
        Path(folder, name).relative_to(ROOT / "src").as_posix()
        for folder, _, files in os.walk(ROOT / "src/evalsweep", followlinks=True)
        for name in files
        if not name.endswith(".pyc")
    }
    assert {name for name in names if name.startswith("evalsweep/")} == source


def test_the_sdist_holds_no_links(sdist):
    with tarfile.open(sdist) as archive:
        assert {member.type for member in archive} == {tarfile.REGTYPE}


@needs_git
@needs_checkout
def test_a_checkout_whose_links_are_text_files_gives_the_same_wheel(tmp_path):
    wheels = []
    for links in ("true", "false"):
        clone = tmp_path / links
        subprocess.run(["git", "clone", "--quiet", "--config", f"core.symlinks={links}", ROOT, clone], check=True)
        wheels.append(contents(build("wheel", clone, clone / "dist")))
    assert all((tmp_path / "false/src/evalsweep" / name).is_file() for name in FOLDERS)
    assert wheels[0] == wheels[1]


@needs_links
def test_a_wheel_from_the_sdist_without_extras(evals, sdist, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--no-deps", "--no-cache-dir", "--wheel-dir", tmp_path, sdist], check=True)
    installed = install(tmp_path / "env", next(tmp_path.glob("*.whl")), [])
    try_the_packaged_files(evals, installed)
    for words in (["mcp"], ["run", "--use-case", "triage", "--model", "echo", "--cluster", "local"]):
        assert json.loads(installed(*words, status=1))["code"] == "missing_extra"


@needs_git
@needs_checkout
@needs_links
def test_a_git_url_with_extras_beside_a_users_own_cli_and_providers(evals, tmp_path, monkeypatch):
    extras = PROJECT["project"]["optional-dependencies"]
    requirements = [*PROJECT["build-system"]["requires"], *extras["mcp"], *extras["cluster"]]
    installed = install(
        tmp_path / "env", f"evalsweep[mcp,cluster] @ git+file://localhost{quote(str(ROOT))}", requirements
    )
    committed = subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD", *FOLDERS], cwd=ROOT, text=True)
    assert [name for name in committed.splitlines() if not (installed.site / "evalsweep" / name).is_file()] == []
    subprocess.run([installed.python, "-c", IMPORT_ALL], check=True)
    evals.write("checks.py", "def score(output, case):\n    return output == 'billing'\n")
    evals.use_case(2, "triage", scorers=[{"type": "python", "function": "checks.py:score"}])
    evals.write("cli.py", "from providers import WORD\n\ndef answer(messages, case):\n    return WORD\n")
    evals.write("providers/__init__.py", "WORD = 'billing'\n")
    monkeypatch.setenv("PYTHONPATH", str(evals.root))
    subprocess.run([installed.python, "-c", USE_THE_API], check=True)
    evals.models(own={"provider": "python", "function": "cli.py:answer"})
    (run,) = json.loads(installed("run", "--use-case", "triage", "--model", "own", "--limit", "2"))["data"]["runs"]
    assert run["by_scorer"]["python"]["score"] == 1
    installed("mcp")
    line = installed("run", "--use-case", "triage", "--model", "echo", "--limit", "2", "--cluster", "local")
    assert json.loads(line)["data"]["runs"][0]["errors"] == 0
