"""Writes workspaces, and measures a command from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EVALS = str(Path(sys.executable).with_name("evals"))
_LEFT_OUT = ("_PROXY", "_API_KEY", "PYTHONDONTWRITEBYTECODE")  # an installed package has its bytecode
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.upper().endswith(_LEFT_OUT)}


def question(number: int, mark: str = "") -> str:
    return f"{mark}Question {number}: repeat this line."


def add_use_case(root: Path, name: str, cases: int, mark: str = "") -> None:
    """Cases that the service's echo passes."""
    folder = root / "use-cases" / name
    for part in ("cases", "prompts"):
        (folder / part).mkdir(parents=True)
    (folder / "prompts/v1.txt").write_text("{{ input }}")
    rows = ({"id": f"c{n}", "input": question(n, mark), "expected": question(n, mark)} for n in range(cases))
    with (folder / "cases/cases.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


@contextmanager
def workspace(cases: int, **models: dict[str, Any]) -> Iterator[Path]:
    """A temporary one, with the use case `u`."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "evals.yaml").write_text(json.dumps({"models": models}))
        add_use_case(root, "u", cases)
        yield root


@dataclass
class Measured:
    status: int
    started_at: float  # by the clock that the service reports in
    seconds: float
    cpu_seconds: float  # its children's included
    peak_mb: float
    last_line: str

    @property
    def data(self) -> Any:
        return json.loads(self.last_line)["data"]


def measure(command: list[str], folder: Path, **variables: str) -> Measured:
    """Output goes to a file, so that reading it takes no core from what is measured."""
    with tempfile.TemporaryFile() as out:
        started_at, started = time.time(), time.monotonic()
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=folder, stdout=out, env=ENVIRONMENT | variables, **quiet)
        _, status, used = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - started, os.waitstatus_to_exitcode(status)
        out.seek(max(0, out.seek(0, os.SEEK_END) - 100_000))
        lines = out.read().decode(errors="replace").splitlines() or [""]
    peak_mb = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measured(process.returncode, started_at, seconds, used.ru_utime + used.ru_stime, peak_mb, lines[-1])


def evals(root: Path, line: str, status: int = 0) -> Measured:
    done = measure([EVALS, *line.split()], root)
    if done.status != status:
        raise RuntimeError(f"`evals {line}` exited with {done.status}: {done.last_line}")
    return done


def sweep(root: Path, cases: int, flags: str = "", use_case: str = "u") -> Measured:
    """A figure counts only if every case passed."""
    done = evals(root, f"run --use-case {use_case} {flags}")
    if any(run["passed"] != cases for run in done.data["runs"]):
        raise RuntimeError(f"Not all of the {cases} cases passed: {done.last_line}")
    return done
