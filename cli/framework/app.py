"""What a command is given: the global flags, and the workspace and store that they lead to."""

import re
import shlex
import sys
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from evalsweep.cli.framework.registry import Command

if TYPE_CHECKING:
    from evalsweep.orchestrator.store.queries import Store
    from evalsweep.orchestrator.workspace.config import UseCase
    from evalsweep.orchestrator.workspace.root import Workspace

T = TypeVar("T")
_SUGGESTED = re.compile(r"`(evals (?!demo|describe|search)(?:(?!--workspace|--help)[^`])+)`")


@dataclass
class Text:
    """A command's answer that is printed as it is, with no JSON envelope around it."""

    content: str


@dataclass
class App:
    """One use of the command line: its arguments, its global flags, and the workspace and store that it acts on."""

    argv: list[str]
    command: Command | None = None
    level: str = ""  # the words of the command that were understood
    json: bool = False
    format: str | None = None
    fields: list[str] = field(default_factory=list)
    quiet: bool = False
    verbose: bool = False
    workspace_path: str | None = None
    dry_run: bool = False
    copy_to: Any = None  # the `RunFile` of `run --output`, which gets the envelope too
    streamed: bool = False  # rows were printed as they came
    _warned: set[str] = field(default_factory=set)

    @property
    def style(self) -> str:
        """How standard output is written."""
        return "json" if self.json else self.format or ("table" if sys.stdout.isatty() else "json")

    @property
    def watched(self) -> bool:
        """Whether a person is reading standard error."""
        return not self.json and self.format != "json" and sys.stderr.isatty()

    @cached_property
    def workspace(self) -> "Workspace":
        from evalsweep.orchestrator.workspace.root import Workspace

        found = Workspace.find(self.workspace_path, self.dry_run)
        if self.command and not self.command.writes:  # an empty answer would hide a mistyped path
            found.root.stat()
        return found

    @cached_property
    def store(self) -> "Store":
        from evalsweep.orchestrator.store.queries import Store

        return Store(self.workspace.root, self.warn)

    def use_case_name(self, name: str | None) -> str:
        """With no name, that of the only one there is."""
        return self.workspace.only_use_case() if name is None else name

    def use_case(self, name: str | None) -> "UseCase":
        from evalsweep.orchestrator.workspace.config import UseCase

        return UseCase(self.workspace, self.use_case_name(name))

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a command's asynchronous part. This is the only place where the command line starts an event loop."""
        import asyncio

        new_loop = asyncio.new_event_loop if sys.platform == "win32" else import_module("uvloop").new_event_loop
        with asyncio.Runner(loop_factory=new_loop) as runner:
            # Not `runner.run`, under which Ctrl-C would wait for the end of work that never awaits, such as planning.
            return runner.get_loop().run_until_complete(work)

    def warn(self, message: str) -> None:
        from evalsweep.cli.output import events

        if message not in self._warned:
            self._warned.add(message)
            events.show({"event": "warning", "message": self.in_workspace(message)}, self.watched)

    def confirm(self, what: str, yes: bool) -> None:
        from evalsweep.orchestrator.errors import EvalsError
        from evalsweep.orchestrator.escaping import printable

        if yes or self.dry_run:
            return
        if self.watched and sys.stdin is not None and sys.stdin.isatty():
            sys.stderr.write(f"Delete {printable(what)}? [y/N] ")
            sys.stderr.flush()
            if sys.stdin.readline().strip().lower() in ("y", "yes"):
                return
        raise EvalsError("confirmation_required", f"This would delete {what}.", "Add --yes to confirm.")

    def again(self, *words: str) -> str:
        """A command to suggest, in the same workspace."""
        return self.with_workspace(shlex.join(["evals", *words]))

    def with_workspace(self, line: str) -> str:
        """With our --workspace, if we were given one, after each of the commands that `&&` joins."""
        flag = f" --workspace {shlex.quote(self.workspace_path)}" if self.workspace_path else ""
        return re.sub(r"(?= && evals )|\Z", lambda _: flag, line)

    def in_workspace(self, advice: str) -> str:
        """The advice with --workspace added to its commands, if they would otherwise act on another one."""
        if not (self.workspace_path and _SUGGESTED.search(advice)):
            return advice
        from evalsweep.orchestrator.workspace.root import Workspace

        with suppress(OSError, RuntimeError):  # the current folder is gone, or the path has no meaning
            if Workspace.find(self.workspace_path) == Workspace.find(None):
                return advice
        return _SUGGESTED.sub(lambda command: f"`{self.with_workspace(command[1])}`", advice)

    def event_in_workspace(self, event: dict[str, Any]) -> dict[str, Any]:
        """Likewise for the commands in a sweep's event."""
        if event["event"] == "warning":
            return event | {"message": self.in_workspace(event["message"])}
        return event | {"resume": self.with_workspace(event["resume"])} if "resume" in event else event
