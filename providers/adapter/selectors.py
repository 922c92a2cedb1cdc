"""JMESPath that says what it looked for in vain, where the library would answer null or an empty list.

This alone reads jmespath's syntax tree, which is no promised interface. So pyproject.toml bounds its version.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from evalsweep.providers.adapter.definition import Location
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Json

MOST_ALTERNATIVES, MOST_SEARCHED = 12, 300
_CHAINS = ("subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe")


class _Watcher(TreeInterpreter):
    """Evaluates an expression, and notes which of its fields were there."""

    def __init__(self) -> None:
        super().__init__()
        self.sought: dict[int, str] = {}
        self.found: set[int] = set()

    def visit_field(self, node: Any, value: Any) -> Any:
        self.sought[id(node)] = node["value"]
        if not isinstance(value, dict) or node["value"] not in value:
            return None
        self.found.add(id(node))
        return value[node["value"]]

    def missing(self) -> list[str]:
        """Fields that nothing had. One that only some items of a list lack is not missing."""
        return [name for node, name in self.sought.items() if node not in self.found]


class Selector:
    """A JMESPath expression from an adapter file, which blames its own line when it finds nothing."""

    def __init__(self, source: str, location: Location) -> None:
        self.source, self.location = source.strip(), location
        try:
            self._tree: Any = jmespath.compile(self.source).parsed
        except JMESPathError:
            advice = "Write a path such as choices[0].text, or a test such as status == 'done'."
            if "{{" in source:
                advice = "Leave out the {{ }} here."
            raise location.invalid(f"`{self.source}` is not valid JMESPath.", advice) from None
        nodes = list(_nodes(self._tree))
        known = Functions.FUNCTION_TABLE
        for node in nodes:
            if node["type"] == "function_expression" and node["value"] not in known:
                names = ranked(node["value"], list(known))[:5]
                raise location.invalid(f"JMESPath has no function {node['value']}().", f"Try {names[0]}().", *names)
        self.roots = _roots(self._tree)
        self._compares = any(node["type"] == "comparator" for node in nodes)
        self._expects_gaps = bool(re.search(r"\|\||not_null\(|[=!]=\s*`?null\b", self.source))

    def search(self, value: Any) -> tuple[Any, list[str]]:
        """What it selects, and the fields that it missed."""
        watcher = _Watcher()
        try:
            return watcher.visit(self._tree, value), watcher.missing()
        except (JMESPathError, TypeError, ValueError):  # a function or a comparison met the wrong type
            return None, watcher.missing() or [self.source]

    def pick(self, value: Any, nullable: bool = False) -> Any:
        found, missing = self.search(value)
        if (missing and not self._expects_gaps) or (found is None and not nullable):
            raise self.failure(value, "selects nothing" if missing else "is null")
        return found

    def holds(self, value: Any, strict: bool = False) -> bool:
        """If `strict`, comparing a field that is not there is an error, as it could never come true."""
        found, missing = self.search(value)
        if strict and missing and self._compares and not self._expects_gaps:
            error = self.failure(value, f"compares `{missing[0]}`, which is not there")
            error.suggestion = f"{error.suggestion} Text goes in single quotes: status == 'done'."
            raise error
        return found is not False and found not in (None, "", [], {})

    def failure(self, value: Any, problem: str) -> CallError:
        names = ranked(self.source, fields_of(value))[:MOST_ALTERNATIVES]
        message = f"`{self.source}` {problem}."
        if not names:
            message += f" The value is: {json.dumps(value, ensure_ascii=False)}"
            advice = 'To take the whole value, write "@".'
        elif names[0] == self.source:
            advice = f"Select another field, or give a default: {self.source} || ''"
        else:
            advice = f"Use a field that is there, such as {names[0]}."
        return self.location.mark(CallError(Fault.REJECTED, "selector_failed", message, advice, names))


def fields_of(value: Any) -> list[str]:
    """Selectors of a value's leaves, the shallowest first. A list's first item stands for the rest."""
    leaves: list[str] = []
    queue = deque([("", value)])
    while queue and len(leaves) < MOST_SEARCHED:
        path, item = queue.popleft()
        if isinstance(item, dict) and item:
            queue.extend((f"{path}.{_quoted(key)}".lstrip("."), inner) for key, inner in item.items())
        elif isinstance(item, list) and item:
            queue.append((f"{path}[0]", item[0]))
        elif path:
            leaves.append(path)
    return leaves


def ranked(wanted: str, names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: -SequenceMatcher(None, wanted, name[:200]).ratio())


def _quoted(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def _nodes(node: Any) -> Iterator[Json]:
    if isinstance(node, dict):  # a slice's children are numbers
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _roots(node: Any) -> set[str]:
    """The names that an expression reads from the top of its value."""
    if node["type"] == "field":
        return {node["value"]}
    if node["type"] in ("current", "identity"):
        return {"@"}
    children = [] if node["type"] == "expref" else node["children"][: 1 if node["type"] in _CHAINS else None]
    return {name for child in children for name in _roots(child)}
