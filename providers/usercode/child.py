"""The script that loads a user's function and answers calls to it, one JSON line each way.

Each call starts with an id, and its answer starts with the same. The parent ignores any other line.
It may run under the user's own interpreter, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import importlib
import inspect
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).resolve()
LOADED = b"evalsweep-loaded"  # the id of the first answer, which has the function's parameters or why it did not load
NEXT_ROWS = b"next-rows"  # in place of a call's arguments


def load(file: Path, root: Path) -> ModuleType:
    top = file.parent
    while (top / "__init__.py").is_file() and top.name.isidentifier() and top != root:
        top = top.parent
    sys.path[:] = [str(top), str(root), *(entry for entry in sys.path if Path(entry).resolve() != HERE.parent)]
    if top != file.parent:
        sys.path.append(str(file.parent))
        return importlib.import_module(".".join(file.relative_to(top).with_suffix("").parts))
    # Run from its source, as a script is: its name need not be one that `import` accepts.
    folders = file.parent.relative_to(root).parts if file.is_relative_to(root) else ()
    module = ModuleType(".".join([*folders, file.stem]))
    module.__file__, module.__package__ = str(file), ".".join(folders)
    sys.modules.setdefault(module.__name__, module)
    exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), module.__dict__)
    return module


def failure(error: BaseException, root: Path) -> dict[str, Any]:
    found: dict[str, Any] = {"error": f"{type(error).__name__}: {error}"}
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_relative_to(root) and path != HERE and "site-packages" not in path.parts:
            found.update(path=path.relative_to(root).as_posix(), line=frame.lineno)
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    told = traceback.TracebackException.from_exception(error)
    told.stack[:] = [frame for frame in told.stack if frame.filename != __file__]
    found["traceback"] = "".join(told.format()).replace(f'File "{root}{os.sep}', 'File "')
    return {**found, "status": status if isinstance(status, int) else None}


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers
        return value.tolist()
    raise TypeError(f"it returned a {type(value).__name__}, which is not JSON data")


def plain_or_date(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' blanks
        return None
    return value.isoformat() if hasattr(value, "isoformat") else plain(value)


@contextmanager
def tool_outcome(state: Any) -> Iterator[dict[str, Any]]:
    """What a tool's call comes to: its `result` or the `error` that it raised, and the `state` as it left it."""
    outcome = {"state": state}
    try:
        yield outcome
    except Exception as error:
        outcome["error"] = f"{type(error).__name__}: {error}"


def tool_arity(function: Any) -> int:
    """A tool that has no use for the state may leave it out."""
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    return 2 if inspect.Parameter.VAR_POSITIONAL in kinds else min(2, len(kinds))


def wanted(parameters: list[inspect.Parameter], offered: dict[str, Any]) -> dict[str, Any]:
    """Those of `offered` that are named. In a trial with no session or state, each is its default, or else None."""
    required = [one.name for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    absent: dict[str, Any] = {
        name: None for name in ("session", "state") if name in required and "params" in offered
    }  # of a model
    return {**absent, **{one.name: offered[one.name] for one in parameters if one.name in offered}}


class Function:
    """The user's function, plain or async. It is passed those of the offered arguments that it names."""

    loop: Any = None  # one for all calls, since the user's clients are tied to it

    def __init__(self, function: Any) -> None:
        self.function = function
        self.parameters = list(inspect.signature(function).parameters.values())
        self.rows: Iterator[Any] | None = None

    def next_rows(self) -> list[str]:
        """Some more of what a source yields. Each is made JSON at once, since it may fill one dict again and again."""
        if self.rows is None:
            given = self([], {})
            self.rows = iter(given.to_dict("records") if hasattr(given, "iloc") else given)  # a DataFrame
        texts: list[str] = []
        size, began = 0, time.monotonic()
        for row in self.rows:
            texts.append(json.dumps(row, default=plain_or_date))
            size += len(texts[-1])
            if size > 100_000 or time.monotonic() > began + 0.1:
                break
        return texts

    def __call__(self, arguments: list[Any], offered: dict[str, Any], as_tool: bool = False) -> Any:
        if as_tool:
            with tool_outcome(arguments[1]) as outcome:
                outcome["result"] = self(arguments[: tool_arity(self.function)], offered)
            return outcome
        value = self.function(*arguments, **wanted(self.parameters[len(arguments) :], offered))
        if not inspect.isawaitable(value):
            return value
        if self.loop is None:
            import asyncio

            Function.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(value)


def disconnect(pipes: list[int]) -> None:
    """Takes the pipes from a fork's copy, which would otherwise hold them open after their owner has died."""
    with open(os.devnull, "r+b") as nothing:
        while pipes:  # only once, as the copy may give their numbers to other files
            os.dup2(nothing.fileno(), pipes.pop(), inheritable=False)


def exit_status(raised: BaseException | None) -> int:
    """The status with which a script would have ended, for the code that waits for its fork."""
    code = raised.code if isinstance(raised, SystemExit) else raised
    return code if isinstance(code, int) else int(code is not None)


def main() -> None:
    root, file, name, pid = Path.cwd(), Path(sys.argv[1]), sys.argv[2], os.getpid()
    sys.argv[:] = [str(file)]
    # The pipes move out of the way, so that whatever the user's code reads or prints can't touch them.
    with open(os.dup(0), "rb") as calls, open(os.dup(1), "wb") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(disconnect, [calls.fileno(), answers.fileno()]))

        def answer(call_id: bytes, work: Callable[[], Any]) -> None:
            raised = None
            try:
                line = json.dumps({"value": work()}, default=plain)
            except BaseException as error:  # sys.exit() too
                raised, line = error, json.dumps(failure(error, root))
            if os.getpid() != pid:  # a fork's copy has come back from the user's code, and must neither answer nor read
                os._exit(exit_status(raised))
            answers.write(b"\n%s %s\n" % (call_id, line.encode()))  # the first break ends any stray output
            answers.flush()

        loaded: list[ModuleType] = []

        @cache
        def function(name: str) -> Function:
            return Function(getattr(loaded[0], name))

        def parameters() -> list[str]:
            loaded.append(load(Path(os.path.abspath(file)), root))
            return [one.name for one in function(name).parameters]

        def call(name: str, *arguments: Any) -> Any:
            return function(name)(*arguments)

        answer(LOADED, parameters)
        for line in calls if loaded else ():
            call_id, _, arguments = line.partition(b" ")
            is_for_rows = arguments.strip() == NEXT_ROWS
            answer(call_id, function(name).next_rows if is_for_rows else partial(call, *json.loads(arguments)))


if __name__ == "__main__":
    main()
