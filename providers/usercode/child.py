"""The script that loads a user's function and answers calls to it, one JSON line each way.

It may run under the user's own interpreter, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import importlib
import inspect
import json
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).resolve()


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
    return {**found, "status": status if isinstance(status, int) else None}


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers
        return value.tolist()
    raise TypeError(f"it returned a {type(value).__name__}, which is not JSON data")


class Function:
    def __init__(self, function: Any) -> None:
        self.function = function
        self.names = list(inspect.signature(function).parameters)
        self.loop: Any = None  # one for all calls, since the user's clients are tied to it

    def __call__(self, arguments: list[Any], offered: dict[str, Any]) -> Any:
        wanted = {name: offered[name] for name in self.names[len(arguments) :] if name in offered}
        value = self.function(*arguments, **wanted)
        if not inspect.isawaitable(value):
            return value
        if self.loop is None:
            import asyncio

            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(value)


def main() -> None:
    root, file, name = Path.cwd(), Path(sys.argv[1]), sys.argv[2]
    sys.argv[:] = [str(file)]
    # The pipes move out of the way, so that whatever the user's code reads or prints can't touch them.
    with open(os.dup(0), "rb") as calls, open(os.dup(1), "wb") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

        def send(answer: dict[str, Any]) -> None:
            answers.write(json.dumps(answer, default=plain).encode() + b"\n")
            answers.flush()

        try:
            function = Function(getattr(load(Path(os.path.abspath(file)), root), name))
        except BaseException as error:
            send(failure(error, root))
            return
        send({"value": None})
        for line in calls:
            try:
                send({"value": function(*json.loads(line))})
            except BaseException as error:  # sys.exit() too
                send(failure(error, root))


if __name__ == "__main__":
    main()
