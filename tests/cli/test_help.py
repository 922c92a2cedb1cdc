"""Help at every level, and shell completion."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalsweep.cli.agent import catalogue
from evalsweep.cli.framework import registry
from tests.support.driver import PROGRAM

GROUPS = [name for name, entry in registry.entries("").items() if isinstance(entry, registry.Group)]
LEVELS = ["", *GROUPS, *registry.commands()]
ALL_HELP = """
import json, sys
from evalsweep.cli.main import main
statuses = {main([*level.split(), "--help"]) for level in sys.argv[1:]}
print(json.dumps([list(statuses), list({name.removeprefix("evalsweep.").partition(".")[0] for name in sys.modules})]))
"""


def test_help_at_every_level_loads_nothing_heavy():
    done = subprocess.run([sys.executable, "-c", ALL_HELP, *LEVELS], capture_output=True, check=True)
    statuses, loaded = json.loads(done.stdout.splitlines()[-1])
    assert statuses == [0]
    assert "typer" in loaded
    heavy = {"aiohttp", "rich", "scipy", "orchestrator", "providers", "msgspec", "pydantic", "yaml", "anyio", "mcp"}
    assert heavy & set(loaded) == set()


@pytest.mark.parametrize("level", LEVELS)
def test_help_shows_its_own_level_and_an_example(evals, level):
    text = evals(f"{level} -h").out
    body, examples = text.split("\nExamples:\n")
    assert f"evals {level}" in examples
    rows = set(re.findall(r"^  ([a-z-]+)[ ,]", body, re.MULTILINE))
    if command := registry.commands().get(level):
        flags = [param for param in catalogue.own_params(command) if param.param_type_name == "option"]
        assert rows - {"--json"} == {flag.opts[0] for flag in flags}
        assert all(flag.help for flag in flags)
    else:
        assert {row for row in rows if not row.startswith("-")} == set(registry.entries(level))


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_flags_and_choices(evals):
    expected = {
        "evals swe": "sweep",
        "evals --json sweep wa": "wait",
        "evals run --use-case a b --idem": "--idempotency-key",
        "evals query results --status f": "fail",
        "evals sweep list --format m": "markdown",
        "evals nonsense x": "",
        "evals run --limit many --fas": "--fast",
    }
    script = """
        eval "$(evals completion bash)"
        function=$(complete -p evals | sed 's/.*-F //; s/ .*//')
        for line; do
            COMP_WORDS=($line) && COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            $function evals && echo "${COMPREPLY[*]}"
        done
    """
    environment = os.environ | {"PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script, "-", *expected], env=environment, capture_output=True, check=True)
    assert (done.stdout.decode().splitlines(), done.stderr) == (list(expected.values()), b"")
    assert evals.files() == {}


@pytest.mark.parametrize(("shell", "answer"), [("zsh", '"wait":"Wait for'), ("fish", "wait\tWait for")])
def test_other_shells_get_their_script_and_its_answers(evals, monkeypatch, shell, answer):
    assert f"_EVALS_COMPLETE=complete_{shell}" in evals(f"completion {shell}").out
    monkeypatch.setenv("_EVALS_COMPLETE", f"complete_{shell}")
    monkeypatch.setenv("_TYPER_COMPLETE_ARGS", "evals sweep wa")
    monkeypatch.setenv("_TYPER_COMPLETE_FISH_ACTION", "get-args")
    assert answer in evals("").out


def test_the_workspaces_own_names_are_completed(evals, monkeypatch, tmp_path):
    evals.models(fast={"provider": "echo"}, slow={"provider": "echo"})
    evals.use_case(1, name="triage")
    done = evals("run --use-case triage --model fast")

    def offered(line):
        with monkeypatch.context() as patched:
            patched.setenv("_EVALS_COMPLETE", "complete_bash")
            patched.setenv("COMP_WORDS", line)
            patched.setenv("COMP_CWORD", str(len(line.split(" ")) - 1))
            return evals("").out.split()

    assert offered("evals run --use-case t") == offered("evals use-case show --name ") == ["triage"]
    assert offered("evals run --model ") == ["fast", "slow"]
    assert offered("evals compare runs --run-a ") == ["latest", done.run["id"], "fast/v1"]
    assert offered("evals run --resume s") == [done.data["sweep"]]
    evals.write("evals.yaml", "models: [")
    assert offered("evals run --model ") == []
    monkeypatch.chdir(tmp_path)
    assert offered("evals run --workspace workspace --use-case ") == ["triage"]


def test_help_and_version_are_commands_too(evals):
    for level in ("", "sweep", "sweep wait"):
        assert evals(f"help {level}").out == evals(f"{level} --help").out
    assert evals("sweep help wait").out == evals("sweep wait --help").out
    assert evals("help version").out == evals("--help").out
    assert evals.fails("help swep", code="usage")["alternatives"] == ["sweep"]
    assert evals("version").out == evals("--version").out == evals("version --json").data["version"] + "\n"


def test_a_name_needs_no_flag(evals):
    assert evals("use-case create bar").data == {"name": "bar", "created": True}
    assert evals("use-case create --description baz --force foo").data["name"] == "foo"
    assert [row["id"] for row in evals("list use-cases").data] == ["bar", "foo"]
    sweep = evals.fails("sweep show s123", code="sweep_not_found")
    assert "s123" in sweep["error"]
    for line in ("use-case create one two", "use-case create one --name two", "test-case add cases.csv"):
        evals.fails(line, code="usage")


def test_an_unknown_shell_gets_the_known_ones(evals):
    assert "zsh" in evals.fails("completion csh", code="usage")["alternatives"]
