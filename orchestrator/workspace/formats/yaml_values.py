"""Builds values from YAML's events, which keep each value's spelling and line, and can be stopped at a limit."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import yaml

from evalsweep.orchestrator.conversion import Mapping, Plain
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.formats import limits

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_VALUE = 32  # what a value counts for beside its text, in characters
_FALSE_SPACE = re.compile(r"[ -]*(?:[\w@]+:)?\xa0")
_STRAYS = {"\t": "a tab can't indent a line", "`": "a backtick, as of a code fence, can't start a value"}


def documents(text: str, split_lists: bool = False) -> Iterator[tuple[Any, int, bool]]:
    """Each document with its line, or each item of one that is a list, and whether it is such an item."""
    builder = _Builder(text)
    try:
        yield from builder.documents(split_lists)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(max(0, error.character))))) + 1
        advice = 'Remove the character, or write it in double quotes as an escape, such as "\\e".'
        raise EvalsError("invalid_yaml", f"Bad YAML: {error.reason}.", advice, line=line) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        read = text[: error.problem_mark.index] if error.problem_mark else ""
        if (
            sum(map(read.count, "[{")) - sum(map(read.count, "]}")) > limits.DEPTH
        ):  # libyaml's look-ahead got there first
            raise limits.too_deep(line) from None
        for mark in filter(None, (error.context_mark, error.problem_mark)):
            builder.check_spaces(mark.line + 1)
        cause = _STRAYS.get(builder.line(line).lstrip(" ")[:1], error.problem)
        advice = "Indent with spaces, and quote values that hold ': ' or start with { [ * & ! % or @."
        raise EvalsError("invalid_yaml", f"Bad YAML: {cause}.", advice, line=line) from None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _bad(event: Any, message: str, advice: str) -> EvalsError:
    return EvalsError("invalid_yaml", message, advice, line=_line(event))


class _Builder:
    """Makes values of the YAML parser's events, within limits on size and depth."""

    def __init__(self, text: str) -> None:
        self.text = str(text)  # the C loader refuses a subclass such as `Plain`
        self.events: Iterator[Any] = yaml.parse(self.text, _LOADER)
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self.size = self.aliased = self.deepest = 0

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.splitlines()

    def line(self, number: int) -> str:
        return "".join(self._lines[number - 1 : number])

    def check_spaces(self, line: int) -> None:
        """Text copied from a web page has no-break spaces, which YAML takes for letters."""
        if _FALSE_SPACE.match(self.line(line)):
            message = "Bad YAML: a no-break space (U+00A0) stands for a space."
            raise EvalsError("invalid_yaml", message, "Type that line's spaces again.", line=line) from None

    def documents(self, split_lists: bool) -> Iterator[tuple[Any, int, bool]]:
        for event in self.events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            is_list = split_lists and isinstance(event, yaml.SequenceStartEvent)
            for first in self._inside() if is_list else [event]:
                self.size = 0
                yield self._value(first, 0), _line(first), is_list

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self.size, self.deepest = self.size + size, max(self.deepest, depth)
        if depth > limits.DEPTH:
            raise limits.too_deep(_line(event))
        if self.size > limits.CASE or self.aliased > limits.DOCUMENT:
            most = limits.CASE if self.size > limits.CASE else limits.DOCUMENT
            advice = "Shorten it, or use fewer aliases."
            raise limits.too_large("With aliases written out, this YAML", most, advice, _line(event))

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _bad(
                    event, f"The alias *{event.anchor} has no anchor above it.", "Quote text that starts with *."
                )
            value, size, height = self.anchors[event.anchor or ""]
            self.aliased += size
            self._grow(event, size, depth + height)
            return value
        if event.anchor is None:
            return self._written(event, depth)
        size, deepest, self.deepest = self.size, self.deepest, 0
        value = self._written(event, depth)
        self.anchors[event.anchor] = value, self.size - size, self.deepest - depth
        self.deepest = max(self.deepest, deepest)
        return value

    def _written(self, event: Any, depth: int) -> Any:
        if event.tag is not None and event.tag not in _STANDARD_TAGS:
            raise _bad(event, f"The tag {event.tag} is not supported.", "Quote text that starts with !.")
        if isinstance(event, yaml.ScalarEvent):
            self._grow(event, _VALUE + len(event.value), depth)
            if event.style or (event.tag and event.tag.endswith(":str")):
                return event.value
            if "\xa0" in event.value:
                self.check_spaces(_line(event))
            return None if event.value in _NULLS else Plain(event.value)
        self._grow(event, _VALUE, depth)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(item, depth + 1) for item in self._inside()]
        return self._mapping(Mapping(_line(event)), depth + 1)

    def _mapping(self, found: Mapping, depth: int) -> Mapping:
        for key in self._inside():
            if not isinstance(key, yaml.ScalarEvent):
                raise _bad(key, "A key must be plain text.", "Put quotes around a value that starts with {{.")
            if key.value in found.lines:
                raise _bad(key, f"'{key.value}' is given twice.", "Remove one, or start a new item with '- '.")
            self._value(key, depth)
            value = self._value(next(self.events), depth)
            if key.value != "<<" or key.style:
                found[key.value], found.lines[key.value] = value, _line(key)
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise _bad(key, "`<<` can only merge a mapping.", "Point it at an anchor of keys and values.")
                found.update({name: item for name, item in base.items() if name not in found})
        return found
