"""The entries of `columns` that are JMESPaths into a row."""

from dataclasses import dataclass
from typing import Any

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace.formats.data_paths import DataPath

DERIVED = "\x00"  # starts the key under which a row is given what a path found


@dataclass
class _ColumnPath:
    """One path, and what it has found so far."""

    selector: DataPath
    is_secret: bool = False  # it gives a golden or a @meta column
    has_found: bool = False
    never_there: set[str] | None = None  # the fields that it missed in every row where it found something


class ColumnPaths:
    """Gives each row a column for each path that finds something in it. A column of that very name wins."""

    def __init__(self, columns: dict[str, str]) -> None:
        self._paths: dict[str, _ColumnPath] = {}
        for ours, theirs in columns.items():
            if selector := DataPath.unless_name(theirs):
                path = self._paths.setdefault(fold(theirs), _ColumnPath(selector))
                path.is_secret |= fold(ours).partition("@")[0] == "expected" or fold(ours).endswith("@meta")
        self._renamed = set(map(fold, columns.values()))
        self.roots = {fold(root) for path in self._paths.values() for root in path.selector.path.roots}

    def __bool__(self) -> bool:
        return bool(self._paths)

    def applied(self, values: dict[str, Any]) -> dict[str, Any]:
        """What a golden or a @meta column is taken from is left out, or it would reach apps and judges after all."""
        columns, found, rest = set(map(fold, values)), {}, values
        for name, path in self._paths.items():
            if name in columns:
                path.has_found = True
                continue
            value, missed = path.selector.in_row(values)
            if value is None:
                continue
            found[DERIVED + name] = value
            roots = path.selector.path.roots
            if _holds_something(value) and not (roots and roots <= set(missed)):  # as opposed to its default
                path.has_found = True
                path.never_there = set(missed) if path.never_there is None else path.never_there.intersection(missed)
            for stem in path.selector.path.stems if path.is_secret else ():
                if fold(stem[0]) not in self._renamed and fold(stem[0]) not in ("id", "tags", "group"):
                    rest = _without(rest, stem)
        return rest | found

    def has_found(self, name: str) -> bool:
        return name in self._paths and self._paths[name].has_found and not self._lacking(name)

    def _lacking(self, name: str) -> set[str]:
        path = self._paths[name]
        return set() if path.selector.path.expects_gaps else path.never_there or set()

    def why_not(self, theirs: str) -> str:
        """The end of the sentence that says that an entry of `columns` found nothing."""
        if fold(theirs) in self._paths:
            lacking = self._lacking(fold(theirs))
            return f"no case has '{min(lacking)}'." if lacking else "no case has that column, or anything at that path."
        try:
            if any(mark in theirs for mark in ".[({"):
                DataPath(theirs)
        except EvalsError as error:
            return f"no case has that column. {error}"
        return "no case has that column."


def _holds_something(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(item is not None for item in (value.values() if isinstance(value, dict) else value))
    return True


def _without(values: dict[str, Any], stem: tuple[str, ...]) -> dict[str, Any]:
    """A copy that lacks what these keys lead to, and any mapping that this leaves empty."""
    kept = {}
    for key, value in values.items():
        if fold(key) != fold(stem[0]):
            kept[key] = value
        elif stem[1:] and isinstance(value, dict) and (inner := _without(value, stem[1:])):
            kept[key] = inner
    return kept
