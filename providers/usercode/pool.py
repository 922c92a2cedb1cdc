"""Calls a user's function in reused child processes, or their command in a new one each time.

A child takes one call at a time, so killing it harms no other call, and the code need not be thread-safe.
"""

import json
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from evalsweep.providers import stopwatch
from evalsweep.providers.errors import SESSION_LOST
from evalsweep.providers.records import Json
from evalsweep.providers.usercode import child as script
from evalsweep.providers.usercode import javascript, locate
from evalsweep.providers.usercode.processes import LARGEST_ANSWER, Child, CodeError, Launcher, too_large

SHORTEST_LOAD, FAREWELL = 30.0, 2.0  # seconds for imports, and for exit handlers
_TEXT_OR_NAN = re.compile(r'("(?:[^"\\]++|\\.)*+")|NaN')
_LOAD_ADVICE = {
    "python": "Correct the file. If it needs your own packages, set `python` to their interpreter.",
    "javascript": "Correct the file, and install the packages that it imports. TypeScript needs Node 22.18 or later.",
}


def _timeout_error(name: str, seconds: float | None) -> CodeError:
    return CodeError("timeout", f"{name} was killed after {seconds:g} s.", "Raise its `timeout`.")


def session_lost(name: str) -> CodeError:
    message = f"The process in which {name} kept this trial's session has ended, through a crash or a timeout."
    return CodeError(SESSION_LOST, message, "Resume the sweep, which starts such a trial again.")


class _Worker:
    """The blocking side of one child that has a function loaded."""

    def __init__(self, child: Child, name: str, launcher: Launcher) -> None:
        self.child, self.name, self.keys = child, name, launcher.keys
        self.greeting: Json | None = None
        self.is_killed = False
        self._loading = threading.Lock()

    def load(self) -> Json:
        with self._loading:  # the thread of a cancelled call may still be waiting
            self.greeting = self.greeting or self._receive(script.LOADED)
            return self.greeting

    @property
    def parameters(self) -> list[str]:
        assert self.greeting
        return list(self.greeting["value"])

    def ask(self, call: bytes) -> Json:
        assert self.child.process.stdin
        call_id = os.urandom(8).hex().encode()
        with suppress(OSError):  # it has died, and `_receive` says how
            self.child.process.stdin.write(b"%s %s\n" % (call_id, call))
            self.child.process.stdin.flush()
        return self._receive(call_id)

    def _receive(self, call_id: bytes) -> Json:
        """The answer to that call. Whatever else is on the pipe is passed over."""
        while (line := self.child.stdout.readline(LARGEST_ANSWER)) and not line.startswith(call_id):
            pass
        if len(line) == LARGEST_ANSWER:
            raise too_large(self.name)
        if not line.endswith(b"\n"):
            raise self.child.exit_error(self.name, self.keys)
        try:
            return dict(self.keys.scrub(json.loads(line.removeprefix(call_id))))
        except (ValueError, TypeError, RecursionError):
            raise CodeError("code_failed", f"{self.name} gave an answer that can't be read.") from None


def user_error(code: str, opening: str, answer: Json) -> CodeError:
    path, line = answer.get("path"), answer.get("line")
    message = f"{opening}{f' at {path}:{line}' if path else ''}: {answer['error']}"
    return CodeError(code, message, path=path, line=line, status=answer["status"], traceback=answer.get("traceback"))


def resolved(offered: Json, parameters: list[str]) -> Json:
    """An argument that is costly to make is offered as a callable, and made only for a function that names it."""
    kept = {name: one for name, one in offered.items() if name in parameters or not callable(one)}
    return {name: one() if callable(one) else one for name, one in kept.items()}


def _child_command(root: Path, function: str, python: str | None, language: str = "python") -> list[str]:
    """Starts a child that loads the function."""
    if language == "javascript":
        program = [javascript.node(root), str(javascript.CHILD)]
    else:
        program = [locate.interpreter(python, root), "-u", script.__file__]
    return [*program, *locate.split_function(function, language)]


def yielded_by(launcher: Launcher, function: str, python: str | None, timeout: float) -> Iterator[str]:
    """The JSON of each value that a function yields, with null for NaN. It blocks, for up to `timeout` at a time."""
    worker = _Worker(launcher.start(_child_command(launcher.root, function, python)), function, launcher)

    def kill() -> None:
        worker.is_killed = True
        worker.child.end()

    def answer_to(ask: Callable[[], Json]) -> Any:
        (timer := threading.Timer(min(timeout, threading.TIMEOUT_MAX), kill)).start()
        try:
            answer = ask()
        except (CodeError, ValueError) as error:
            raise _timeout_error(function, timeout) if worker.is_killed else error from None
        finally:
            timer.cancel()
        if "error" in answer:
            raise user_error("code_failed", f"{function} failed", answer)
        return answer["value"]

    try:
        answer_to(worker.load)
        while texts := answer_to(partial(worker.ask, script.NEXT_ROWS)):
            for text in texts:
                yield _TEXT_OR_NAN.sub(lambda found: found[1] or "null", text) if "NaN" in text else text
    finally:
        worker.child.end()


class FunctionPool:
    """Calls a function in up to `size` child processes, which are kept for further calls.

    `timeout` counts from the moment that a child has the call. Without one, the caller cancels.
    A function that takes a `session` may keep it in memory, so all of a session's calls go to one child.
    """

    def __init__(
        self,
        launcher: Launcher,
        function: str,
        python: str | None,
        size: int,
        timeout: float | None = None,
        language: str = "python",
    ) -> None:
        self.launcher, self.name, self.timeout = launcher, function, timeout
        self.language, self.argv = language, _child_command(launcher.root, function, python, language)
        self.slots = anyio.Semaphore(size, fast_acquire=True)
        self._idle: list[_Worker] = []
        self._sessions: dict[str, _Worker] = {}
        self._freed: dict[_Worker, anyio.Event] = {}  # of the busy children that a session waits for
        self._has_loaded = False
        self._unloadable: CodeError | None = None

    async def call(
        self,
        arguments: list[Any],
        offered: Json | None = None,
        as_tool: bool = False,
        is_follow_up: bool = False,
        function: str | None = None,
    ) -> Any:
        """Those of `offered` that the function names as parameters are passed too. A tool gives a `tool_outcome`.

        `function` is another of the same file, to call in place of the pool's own."""
        name, offered = function or self.name, offered or {}
        async with self.slots:
            with stopwatch.preparing():
                worker, answer = await self._worker_for(offered.get("session"), is_follow_up), None
            try:
                worker.name, wanted = name, worker.parameters if name == self.name else list(offered)
                call = json.dumps([name.rpartition(":")[2], arguments, resolved(offered, wanted), as_tool]).encode()
                with anyio.move_on_after(self.timeout):
                    answer = await self.launcher.wait_for(partial(worker.ask, call))
            finally:
                if answer is None:
                    worker.child.end()
                    worker.is_killed = True
                self._release(worker)
        if answer is None:
            raise _timeout_error(name, self.timeout)
        if "error" in answer:
            raise user_error("code_failed", f"{name} failed", answer)
        return answer["value"]

    async def _worker_for(self, session: str | None, is_follow_up: bool) -> _Worker:
        if session and is_follow_up and (own := self._sessions.get(session)):
            while own.child.process.poll() is None and not own.is_killed:
                if own in self._idle:
                    self._idle.remove(own)
                    return own
                await self._freed.setdefault(own, anyio.Event()).wait()
            raise session_lost(self.name)
        worker = await self._loaded_worker()
        if session and "session" in worker.parameters:
            if is_follow_up:
                self._release(worker)
                raise session_lost(self.name)
            self._sessions[session] = worker
        return worker

    def _release(self, worker: _Worker) -> None:
        if not worker.is_killed:
            self._idle.append(worker)
        if freed := self._freed.pop(worker, None):
            freed.set()

    async def _loaded_worker(self) -> _Worker:
        if self._unloadable:
            raise CodeError(**vars(self._unloadable))
        while self._idle and self._idle[-1].child.process.poll() is not None:
            self._idle.pop().child.end()
        worker = self._idle.pop() if self._idle else _Worker(self.launcher.start(self.argv), self.name, self.launcher)
        try:
            await self._load(worker)
        except CodeError as error:
            worker.child.end()
            if not self._has_loaded:  # it would fail in the same way for every trial
                error.code, self._unloadable = "code_not_loaded", error
            raise
        except BaseException:
            self._idle.insert(0, worker)  # its imports go on, for the next call
            raise
        self._has_loaded = True
        return worker

    async def _load(self, worker: _Worker) -> None:
        greeting = worker.greeting
        if greeting is None:
            allowed = self.timeout and max(self.timeout, SHORTEST_LOAD)
            with anyio.move_on_after(allowed):
                greeting = await self.launcher.wait_for(worker.load)
            if greeting is None:
                raise _timeout_error(f"The import of {self.name}", allowed)
        if "error" in greeting:
            error = user_error("code_failed", f"{self.name} can't be loaded", greeting)
            error.suggestion = _LOAD_ADVICE[self.language]
            raise error

    async def aclose(self) -> None:
        workers, self._idle = self._idle, []
        loaded = [worker.child.process for worker in workers if worker.greeting]
        for process in loaded:
            with suppress(OSError):
                assert process.stdin
                process.stdin.close()
        with anyio.move_on_after(FAREWELL, shield=True):
            for process in loaded:
                await self.launcher.wait_for(process.wait)
        for worker in workers:
            worker.child.end()


class CommandPool:
    """Runs a command once for each call, with no shell. The input is never part of the command."""

    def __init__(self, launcher: Launcher, command: str | list[str], size: int, timeout: float | None = None) -> None:
        self.launcher, self.timeout = launcher, timeout
        program, *arguments = locate.split_command(command)
        self.name = f"`{' '.join([program, *arguments])[:60]}`"
        self.argv = [locate.program(program, launcher.root), *arguments]
        self.slots = anyio.Semaphore(size, fast_acquire=True)

    async def call(self, given: str) -> str:
        """What it prints for this standard input."""
        async with self.slots:
            with tempfile.TemporaryFile() as stdin:  # a pipe would block while the command's own output is unread
                stdin.write(given.encode(errors="replace"))
                stdin.seek(0)
                child = self.launcher.start(self.argv, stdin)
            try:
                with anyio.move_on_after(self.timeout):
                    return await self.launcher.wait_for(partial(self._output, child))
            finally:
                child.end()
        raise _timeout_error(self.name, self.timeout)

    def _output(self, child: Child) -> str:
        child.output = printed = child.stdout.read(LARGEST_ANSWER)
        if len(printed) == LARGEST_ANSWER:
            raise too_large(self.name)
        if child.process.wait():
            raise child.exit_error(self.name, self.launcher.keys)
        return str(self.launcher.keys.scrub(printed.decode("utf-8-sig", errors="replace")))

    async def aclose(self) -> None:
        pass
