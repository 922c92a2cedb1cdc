"""Kills children whose parent has died. Run as a script, it reads `+PID` and `-PID` lines until the pipe closes.

It is a process of its own because a command can't be taught to watch its parent, and a busy function can't either.
Windows needs none: see `windows_jobs`.
"""

import os
import signal
import sys
from contextlib import suppress


def kill_tree(pid: int) -> None:
    """Kills a process that leads its own group, with all that it started."""
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
        os.killpg(pid, signal.SIGKILL)


def main() -> None:
    alive: set[int] = set()
    for line in sys.stdin:
        (alive.add if line.startswith("+") else alive.discard)(int(line[1:]))
    for pid in alive:
        kill_tree(pid)


if __name__ == "__main__":
    main()
