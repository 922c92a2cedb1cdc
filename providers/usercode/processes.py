"""Starts child processes, and sees to it that each one ends."""

import math
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, TypeVar

import anyio

from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode import reaper, windows_jobs

T = TypeVar("T")
LARGEST_ANSWER = 32 * 2**20  # bytes
KEPT_OUTPUT = 2**16


@dataclass(eq=False)
class CodeError(Exception):
    """The user's code can't be started, or did not answer."""

    code: str
    message: str
    suggestion: str = "Correct the code."
    alternatives: tuple[str, ...] = ()
    path: str | None = None
    line: int | None = None
    status: int | None = None  # a command's exit status, or the HTTP status that an exception carried
    traceback: str | None = None

    def __str__(self) -> str:
        return self.message


def too_large(name: str) -> CodeError:
    return CodeError("limit_exceeded", f"{name} answered with over {LARGEST_ANSWER >> 20} MB.")


class Child:
    """A running child process, and the end of what it printed to standard error.

    It uses plain pipes and threads, since uvloop's pipes are sockets, which a script can't open as /dev/stdin.
    """

    def __init__(self, process: subprocess.Popen[bytes], kill: Callable[[], object]) -> None:
        assert process.stdout
        self.process, self.stdout, self._kill = process, process.stdout, kill
        self._printed = b""
        self.output = b""  # all of a command's standard output, once it has been read
        self._drained, self._ended = threading.Event(), threading.Event()
        threading.Thread(target=self._tend, daemon=True).start()

    def _tend(self) -> None:
        stderr: Any = self.process.stderr
        while piece := stderr.read1():
            self._printed += piece
            if len(self._printed) > KEPT_OUTPUT:  # cut between words, since half a key would not be masked
                self._printed = b"".join(self._printed[-KEPT_OUTPUT:].split(None, 1)[1:])
        self._drained.set()
        self._ended.wait()
        with suppress(OSError), self.process:  # closes the pipes and collects the exit status
            pass

    def printed(self, keys: Keys) -> str:
        """Its standard output if it is a command, and its standard error. Ask once it has ended."""
        self._drained.wait(1)
        return str(keys.scrub((self.output + self._printed).decode(errors="replace")))

    def exit_error(self, name: str, keys: Keys) -> CodeError:
        """Blocks until it has exited."""
        status = self.process.wait()
        self._drained.wait(1)
        printed = " ".join(keys.scrub(self._printed.decode(errors="replace")).split())[-240:]
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return CodeError("code_failed", f"{name} {how}" + (f": {printed}" if printed else "."), status=status)

    def end(self) -> None:
        if not self._ended.is_set():
            self._kill()
            self._ended.set()


class Launcher:
    """Starts child processes in the workspace, with the user's keys in their environment."""

    def __init__(self, root: Path, keys: Keys) -> None:
        self.root, self.keys = root, keys
        self.started: list[Child] | None = None  # set it to a list to have the children kept there
        self._reaper: subprocess.Popen[bytes] | None = None

    @cached_property
    def environment(self) -> dict[str, str]:
        self.keys.hide_all()
        found = {"PYTHONIOENCODING": "utf-8"}
        for values in reversed(self.keys.sources.values()):
            found |= {str(name): str(value) for name, value in values.items() if value is not None}
        return {name: self.keys.setting(name) or value for name, value in found.items()}

    @cached_property
    def _threads(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(math.inf)  # the pools set the limits

    def start(self, words: list[str], stdin: int | IO[bytes] = subprocess.PIPE) -> Child:
        pipe = subprocess.PIPE
        try:
            start = partial(
                subprocess.Popen, words, stdin=stdin, stdout=pipe, stderr=pipe, cwd=self.root, env=self.environment
            )
            child = self._start_apart(start)
        except (OSError, ValueError) as error:
            advice = "Check that it is a program, or a script whose first line names its interpreter."
            raise CodeError("code_not_started", f"Can't start {words[0]}: {error}", advice) from None
        if self.started is not None:
            self.started.append(child)
        return child

    def _start_apart(self, start: Callable[..., subprocess.Popen[Any]]) -> Child:
        """So that it can be killed with all that it starts, and the terminal's Ctrl-C passes it by."""
        if sys.platform == "win32":
            process = start(creationflags=windows_jobs.CREATION_FLAGS)
            return Child(process, windows_jobs.confine(process))
        self._start_reaper()
        process = start(start_new_session=True)
        self._tell_reaper(f"+{process.pid}")

        def kill() -> None:
            reaper.kill_tree(process.pid)
            self._tell_reaper(f"-{process.pid}")

        return Child(process, kill)

    @contextmanager
    def guarding(self, pid: int) -> Iterator[None]:
        """For a child that a library started in a group of its own: it is killed if this process dies while inside."""
        self._start_reaper()
        self._tell_reaper(f"+{pid}")
        try:
            yield
        finally:
            self._tell_reaper(f"-{pid}")

    def _start_reaper(self) -> None:
        command, nothing = [sys.executable, "-I", "-S", reaper.__file__], subprocess.DEVNULL
        self._reaper = self._reaper or subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=nothing, stderr=nothing, start_new_session=True
        )

    def _tell_reaper(self, line: str) -> None:
        if self._reaper and self._reaper.stdin:
            with suppress(OSError):
                self._reaper.stdin.write(f"{line}\n".encode())

    async def wait_for(self, blocking: Callable[[], T]) -> T:
        """A cancelled wait leaves its thread behind, which ends when the child does."""
        return await anyio.to_thread.run_sync(blocking, abandon_on_cancel=True, limiter=self._threads)

    def close(self) -> None:
        if process := self._reaper:
            self._reaper = None
            process.communicate()

    async def aclose(self) -> None:
        if self._reaper:
            with anyio.CancelScope(shield=True):
                await self.wait_for(self.close)
