"""The setting `of`: which part of a trial is scored, which part of a golden it is held to, and how it reads as text."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from evalsweep.orchestrator.errors import near
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.traces import FIELDS
from evalsweep.providers.records import Json, Message, ToolCall, as_text

if TYPE_CHECKING:
    from evalsweep.providers.json_paths import JsonPath

# A call or a message has these only where they apply, so their absence is no slip in a path.
_OPTIONAL = {*ToolCall.__struct_fields__, *Message.__struct_fields__} - {"id", "native"}


@lru_cache(maxsize=256)
def compiled(path: str) -> "JsonPath":
    """Raises ValueError for a path that could find nothing in any trial."""
    from evalsweep.providers.json_paths import BadPath, JsonPath

    try:
        found = JsonPath(path)
    except BadPath as error:
        advice = 'Write a path such as turns[-1] or state.orders."7".status, with a key that is no word in quotes.'
        raise ValueError(f"In `of`: {error.args[0]} {error.args[1] if error.args[2:] else advice}") from None
    if (unknown := found.roots - {*FIELDS, "@"}) or not found.roots:
        name = min(unknown, default=path)
        raise ValueError(f"In `of`: a trial has no `{name}`. Start with one of: {', '.join(near(name, FIELDS, 9))}.")
    return found


def select(path: str, trial: Json) -> Any:
    """None if it finds nothing. An empty list is something, unless it comes of a key that nothing has."""
    query = compiled(path)
    found, missing = query.search(trial)
    excused = _OPTIONAL if query.roots <= {"tool_calls", "messages"} else set()
    return None if set(missing) - excused and not query.expects_gaps else found


def with_golden_at(path: str, case: Case) -> Case:
    """A golden such as `{"tool_calls": […], "state": {…}}` describes the trial, and each scorer is held to its part."""
    if not (case.expected or "").lstrip().startswith("{"):
        return case
    try:
        golden = msgspec.json.decode(case.expected or "")
    except (msgspec.DecodeError, RecursionError):
        return case
    has_steps = isinstance(golden.get("tool_calls"), list) or isinstance(golden.get("state"), dict)
    if not (has_steps and golden.keys() <= {"output", "tool_calls", "state"}):
        return case
    part = select(path, golden) if compiled(path).roots <= {*golden, "@"} else None
    return case.with_golden(as_text(part) or None)


def readable(value: Any, between: str = "\n") -> str:
    """A list is its items, one after another. A mapping looks like JSON, but no text in it is escaped."""
    if isinstance(value, list):
        return between.join(readable(item, between) for item in value)
    return value if isinstance(value, str) else _unescaped(value)


def _unescaped(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}": {_unescaped(item)}' for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_unescaped, value))}]"
    return f'"{value}"' if isinstance(value, str) else json.dumps(value)
