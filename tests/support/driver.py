"""Drives the command line in a workspace, as a user's script would."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
import yaml

from evalsweep.cli.main import main
from tests.support.platforms import KILLED, WINDOWS

PROGRAM = str(Path(sys.executable).with_name("evals"))
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def envelope(self):
        return self.lines[-1]

    @property
    def data(self):
        return self.envelope["data"]

    @property
    def run(self):
        (only,) = self.data["runs"]
        return only

    @property
    def results(self):
        return [line for line in self.lines if line.get("type") == "result"]

    @property
    def by_case(self):
        return {result["case"]: result for result in self.results}

    @property
    def events(self):
        return [json.loads(line) for line in self.err.split("\n") if line]

    @property
    def warnings(self):
        return [event["message"] for event in self.events if event["event"] == "warning"]


class Driver:
    """`evals("run --use-case u", extra_word)` splits its first argument as a shell would, and asserts
    the exit status. It runs in this process; `start` and `apart` run the installed program."""

    def __init__(self, root):
        self.root = root

    def __call__(self, line, *words, status=0, stdin=b""):
        out, err = io.TextIOWrapper(io.BytesIO()), io.TextIOWrapper(io.BytesIO())
        piped = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
        with redirect_stdout(out), redirect_stderr(err), mock.patch("sys.stdin", piped):
            found = main([*shlex.split(line), *map(str, words)])
        out.flush(), err.flush()
        return _checked(Outcome(found, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()), status)

    def fails(self, line, *words, code, status=1, **options):
        """Returns the envelope of an error."""
        envelope = self(line, *words, status=status, **options).envelope
        assert (envelope["ok"], envelope["code"]) == (False, code), envelope
        assert envelope["suggestion"]
        return envelope

    def start(self, line, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.root}
        return subprocess.Popen([PROGRAM, *shlex.split(line), *map(str, words)], **pipes | options)

    def finish(self, process, status=0):
        try:
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
        return _checked(Outcome(process.returncode, (out or b"").decode(), (err or b"").decode()), status)

    def apart(self, line, *words, status=0, **options):
        return self.finish(self.start(line, *words, **options), status)

    @contextmanager
    def serving(self, *words, **options):
        """Gives what a command that serves has printed, and then stops it, which it must take quietly."""
        process = self.start("", *words, **options)
        try:
            yield Outcome(0, process.stdout.readline().decode(), "")
        finally:
            process.terminate()
            rest = self.finish(process, KILLED if WINDOWS else 0)  # where `terminate` is a kill
        assert (rest.out, rest.err) == ("", "")

    def write(self, name, content):
        """Text and bytes are written as they are, and anything else as YAML."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else yaml.safe_dump(content, sort_keys=False)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def models(self, **specs):
        self.write("evals.yaml", {"models": specs})

    def use_case(self, cases=3, name="u", prompt="{{ input }}", **config):
        """`cases` is a list of rows, or a number of rows that an echo passes."""
        if isinstance(cases, int):
            cases = [{"id": f"c{n}", "input": f"q{n}", "expected": f"q{n}"} for n in range(cases)]
        self.write(f"use-cases/{name}/cases/cases.jsonl", "".join(json.dumps(row) + "\n" for row in cases))
        self.write(f"use-cases/{name}/prompts/v1.txt", prompt)
        self.write(f"use-cases/{name}/config.yaml", config or "")

    def drop_latency(self):
        """Makes the demo's simulated models answer at once."""
        self.write("evals.yaml", re.sub(r"latency: \S+", "latency: 0", (self.root / "evals.yaml").read_text("utf-8")))

    def files(self):
        """Every file's content, apart from locks and the index, which hold nothing of their own."""
        paths = (path for path in self.root.rglob("*") if path.is_file())
        kept = (path for path in paths if "locks" not in path.parts and not path.name.startswith("index.db"))
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in kept}


def _checked(outcome, status):
    assert status is None or outcome.status == status, (outcome.status, outcome.out[-1500:], outcome.err[-1500:])
    return outcome


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
