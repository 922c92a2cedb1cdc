"""The workspace files that make up a function or a command: what a plan records and a cluster ships."""

import ast
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from evalsweep.providers.usercode import locate

LARGEST_FILE = 2**21  # bytes


def of_function(function: str, root: Path) -> list[str]:
    return _with_imports([root / locate.split_function(function)[0]], root)


def of_command(command: str | list[str], root: Path) -> list[str]:
    """Scripts alone, since any other file that a command names may hold keys."""
    words = locate.split_command(command)
    scripts = [root / word for word in words if _is_script(root / word)]
    for flag, module in pairwise(words):
        if flag == "-m":
            scripts += _along(root, [*module.split("."), "__main__"])
    return _with_imports(scripts, root)


def _is_script(path: Path) -> bool:
    return os.path.isfile(path) and (path.suffix in locate.SCRIPTS or (_text(path) or "").startswith("#!"))


def _text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig") if path.stat().st_size <= LARGEST_FILE else None
    except (OSError, ValueError):
        return None


def _with_imports(entries: list[Path], root: Path) -> list[str]:
    root = Path(os.path.abspath(root))
    entries = [path for entry in entries if (path := Path(os.path.abspath(entry))).is_relative_to(root)]
    # Every folder that the child may put on its path, and the packages that it imports on the way in.
    bases = {root, *(folder for entry in entries for folder in entry.parents if folder.is_relative_to(root))}
    waiting = entries + [base / "__init__.py" for base in bases - {root}]
    return reachable(waiting, root, lambda path: _imported(path, bases))


def reachable(waiting: list[Path], root: Path, needed: Callable[[Path], Iterable[Path]]) -> list[str]:
    """Those of the files that are in the workspace, with all that they need in turn."""
    found: set[Path] = set()
    while waiting:
        path = Path(os.path.abspath(waiting.pop()))
        if path not in found and path.is_relative_to(root) and _text(path) is not None:
            found.add(path)
            waiting += needed(path)
    return sorted(path.relative_to(root).as_posix() for path in found)


def _imported(path: Path, bases: set[Path]) -> Iterator[Path]:
    try:
        tree = locate.parse(path)
    except (SyntaxError, ValueError):  # a script in another language
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            for base in path.parents[level - 1 : level] if level else bases:
                for alias in node.names:
                    yield from _along(base, f"{module}.{alias.name}".split(".") if module else alias.name.split("."))


def _along(folder: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing a dotted name from this folder could run."""
    for part in parts:
        yield folder / f"{part}.py"
        folder /= part
        if not os.path.isdir(folder):
            return
        yield folder / "__init__.py"
