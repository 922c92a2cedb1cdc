"""JMESPath over users' rows and documents, whose values stay as they were written."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from evalsweep.orchestrator.conversion import Plain, native
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import parse_json


class DataPath:
    """One expression, from `columns`, `rows` or `--column`."""

    def __init__(self, source: str) -> None:
        from evalsweep.providers.json_paths import BadPath, JsonPath

        try:
            self.path = JsonPath(source)
        except BadPath as error:
            message, advice, *names = error.args
            raise EvalsError("invalid_config", message, advice, alternatives=names) from None
        self._entered = {root for root in self.path.roots if re.search(rf'{re.escape(root)}"?[.\[]', source)}

    @classmethod
    def unless_name(cls, text: str) -> "DataPath | None":
        """None for a text that can only be a column's name."""
        if not re.fullmatch(r"[\w\s-]*", text):
            with suppress(EvalsError):
                return cls(text)
        return None

    def search(self, value: Any) -> tuple[Any, list[str]]:
        """What it selects, and the fields that it missed."""
        if not self.path.computes:
            return self.path.search(value)
        originals: dict[int, Any] = {}
        try:
            found, missed = self.path.search(typed := _typed(value, originals))
            restored = _restored(found, originals)
        except RecursionError:
            raise limits.too_deep() from None
        del typed  # kept until now, so that no new object could take the identity of one of its parts
        return restored, missed

    def in_row(self, values: dict[str, Any]) -> tuple[Any, list[str]]:
        """As `search`. A column is found whatever its letter case, and a cell that holds JSON can be entered."""
        roots = self.path.roots
        columns = {fold(key): key for key in values}
        scope = dict(values) if "@" in roots else {}
        for root in roots:
            if (key := root if root in values else columns.get(fold(root))) is not None:
                scope[root] = cell = values[key]
                if root in self._entered and isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
                    with suppress(EvalsError):
                        scope[root] = parse_json(cell)
        return self.search(scope) if scope or not roots or self.path.expects_gaps else (None, sorted(roots))

    def rows_in(self, document: Any) -> Iterator[dict[str, Any]]:
        """The objects that it selects, each with the plain values of the objects around it, but for their ids."""
        is_one_of_a_list = isinstance(document, dict) and self.path.source.startswith(("[?", "[]", "[*]"))
        found = self.search([document] if is_one_of_a_list else document)[0]
        items = found if isinstance(found, list) else [] if found is None else [found]
        if not all(isinstance(item, dict) for item in items):
            advice = "Select a list of objects. `[]` flattens a list of lists, as in data[].questions[]."
            raise EvalsError("invalid_case", f"`rows: {self.path.source}` selects something that is no object.", advice)
        around = _surroundings(document, set(map(id, items)))
        texts = (value for plain in around.values() for value in plain.values() if isinstance(value, str))
        if sum(map(len, texts)) > limits.UNPACKED:
            what = f"With the texts around each row, what `rows: {self.path.source}` selects"
            raise limits.too_large(what, limits.UNPACKED, "Select fewer rows, or only their own keys: `[].{id: id}`.")
        for item in items:
            own = set(map(fold, item))
            yield {key: value for key, value in around.get(id(item), {}).items() if fold(key) not in own} | item


def _typed(value: Any, originals: dict[int, Any]) -> Any:
    """A copy in which numbers are numbers. `originals` leads from the identity of each part back to what was read."""
    if isinstance(value, dict):
        copy: Any = {key: _typed(item, originals) for key, item in value.items()}
    elif isinstance(value, list):
        copy = [_typed(item, originals) for item in value]
    elif not isinstance(value, Plain):
        return value
    elif not isinstance(copy := native(value), float):
        return copy
    originals[id(copy)] = value
    return copy


def _restored(value: Any, originals: dict[int, Any]) -> Any:
    if id(value) in originals:
        return originals[id(value)]
    if isinstance(value, dict):
        return {key: _restored(item, originals) for key, item in value.items()}
    return [_restored(item, originals) for item in value] if isinstance(value, list) else value


def _surroundings(document: Any, wanted: set[int]) -> dict[int, dict[str, Any]]:
    """By the identity of each wanted object, the plain values of those around it. The nearest wins."""
    found: dict[int, dict[str, Any]] = {}
    waiting: list[tuple[Any, dict[str, Any]]] = [(document, {})]
    while waiting and len(found) < len(wanted):
        value, around = waiting.pop()
        if id(value) in wanted:
            found[id(value)] = around
            continue
        if isinstance(value, dict):
            plain = {key: item for key, item in value.items() if not isinstance(item, list | dict)}
            around = around | {key: item for key, item in plain.items() if fold(key) != "id"}
        items = value.values() if isinstance(value, dict) else value
        waiting += ((item, around) for item in items if isinstance(item, list | dict))
    return found
