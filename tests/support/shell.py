"""Runs a bash script whose `evals` is answered in this process, which spares a start of Python for each command."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

# Each call leaves its words and input in a folder, names that on descriptor 3, and waits on 4 for the exit status.
PRELUDE = """
exec 3>&1 4<&0 </dev/null >&2
evals() {
  local call status
  call=$(mktemp -d "$CALLS/XXXXXX")
  printf '%s\\0' "$@" > "$call/words"
  cat > "$call/in"
  echo "$call" >&3
  read -r status <&4
  cat "$call/out"
  cat "$call/err" >&2
  return "$status"
}
"""


def bash(evals, script, **variables):
    """The exit status, and all that was printed. The script's `cd` and `export` don't reach `evals`."""
    for program in ("bash", *["jq"] * (" jq " in script)):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    with tempfile.TemporaryDirectory() as calls, Path(calls, "printed").open("w+", encoding="utf-8") as printed:
        command, pipe = ["bash", "-euo", "pipefail", "-c", PRELUDE + script], subprocess.PIPE
        environment = os.environ | variables | {"CALLS": calls}
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=printed, env=environment, text=True) as shell:
            for line in shell.stdout:
                call = Path(line.rstrip("\n"))
                words = (call / "words").read_text(encoding="utf-8").split("\0")[:-1]
                done = evals("", *words, stdin=(call / "in").read_bytes(), status=None)
                (call / "out").write_bytes(done.out.encode())
                (call / "err").write_bytes(done.err.encode())
                print(int(done.status), file=shell.stdin, flush=True)
        printed.seek(0)
        return shell.returncode, printed.read()
