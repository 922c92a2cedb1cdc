"""JMESPath that says what it looked for in vain, where the library would answer null or an empty list.

This alone reads jmespath's syntax tree, which is no promised interface. So pyproject.toml bounds its version.
"""

import math
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from evalsweep.providers.records import Json

_CHAINS = ("subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe")
_TAKE_EXPRESSIONS = ("map", "sort_by", "min_by", "max_by")
MOST_COPIES = 100_000  # of what it reads: each `| [@, @]` doubles them


class BadPath(Exception):
    """Its arguments are the cause, the advice, and any names to try."""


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


class JsonPath:
    """A JMESPath expression. Raises `BadPath` for one that could never be evaluated."""

    def __init__(self, source: str) -> None:
        self.source = source.strip()
        try:
            self._tree: Any = jmespath.compile(self.source).parsed
            copies = _copies(self._tree)
        except RecursionError:
            raise BadPath(f"`{self.source[:60]}…` is nested too deeply.", "Shorten it.") from None
        except (JMESPathError, ValueError):
            advice = "Write a path such as choices[0].text, or a test such as status == 'done'."
            if "{{" in source:
                advice = "Leave out the {{ }} here."
            raise BadPath(f"`{self.source}` is not valid JMESPath.", advice) from None
        if copies > MOST_COPIES:
            raise BadPath(f"`{self.source[:60]}…` makes over {MOST_COPIES:,} copies of what it reads.", "Shorten it.")
        nodes = list(_nodes(self._tree))
        known = Functions.FUNCTION_TABLE
        for node in nodes:
            if node["type"] == "function_expression" and node["value"] not in known:
                names = ranked(node["value"], list(known))[:5]
                raise BadPath(f"JMESPath has no function {node['value']}().", f"Try {names[0]}().", *names)
        self.stems = _stems(self._tree)
        self.roots = {stem[0] for stem in self.stems}
        self.computes = any(
            node["type"] in ("comparator", "function_expression", "filter_projection") for node in nodes
        )
        self.compares = any(node["type"] == "comparator" for node in nodes)
        self.expects_gaps = bool(re.search(r"\|\||not_null\(|[=!]=\s*`?null\b", self.source))

    def search(self, value: Any) -> tuple[Any, list[str]]:
        """What it selects, and the fields that it missed."""
        watcher = _Watcher()
        try:
            return watcher.visit(self._tree, value), watcher.missing()
        except (JMESPathError, TypeError, ValueError, OverflowError):  # a function or a comparison met the wrong type
            return None, watcher.missing() or [self.source]


def ranked(wanted: str, names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: -SequenceMatcher(None, wanted, name[:200]).ratio())


def _nodes(node: Any) -> Iterator[Json]:
    if isinstance(node, dict):  # a slice's children are numbers
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _copies(node: Any, may_be_expression: bool = False) -> int:
    """The most times that its result can hold a value. Raises ValueError for an `&` that would be in the result."""
    if not isinstance(node, dict):
        return 1
    if node["type"] == "expref" and not may_be_expression:
        raise ValueError
    function = node["value"] if node["type"] == "function_expression" else None
    each = [_copies(child, function in _TAKE_EXPRESSIONS) for child in node["children"]]
    if node["type"] in _CHAINS or function == "map":
        return math.prod(each)
    return (sum(each) or 1) * (2 if function == "to_string" else 1)  # which escapes the escapes


def _stems(node: Any) -> set[tuple[str, ...]]:
    """The keys that lead from the top of a value to each part that an expression reads, as (a, b) for a.b[0].c."""
    if node["type"] == "field":
        return {(node["value"],)}
    if node["type"] in ("current", "identity"):
        return {("@",)}
    if node["type"] == "subexpression" and node["children"][0]["type"] == "field":
        fields = list(takewhile(lambda child: child["type"] == "field", node["children"]))
        return {tuple(field["value"] for field in fields)}
    children = [] if node["type"] == "expref" else node["children"][: 1 if node["type"] in _CHAINS else None]
    return {stem for child in children for stem in _stems(child)}
