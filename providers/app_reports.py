"""Reads what the user's own app returns besides its answer."""

from collections.abc import Iterable
from typing import Any

from msgspec import UNSET, Struct

from evalsweep.providers.records import AppReport, Json, ToolCall, as_text
from evalsweep.providers.wires.fields import DEEPEST_REPLY, is_too_deep

REPORTED = ("context", "messages", "state", "metadata")


class ReturnedCall(Struct):
    """A tool call in what an app returns. It has a `result` or an `error` if the app ran the tool."""

    name: str
    arguments: Any
    id: Any = None
    result: Any = UNSET
    error: Any = None

    def as_call(self) -> ToolCall:
        error = as_text(self.error) if self.error else None
        result = UNSET if (error and self.result is None) or is_too_deep(self.result) else self.result
        arguments = as_text(self.arguments) if is_too_deep(self.arguments) else self.arguments
        return ToolCall(self.name, arguments, as_text(self.id) or None, result, error)


def unusable(key: str, value: Any) -> str | None:
    """What is wrong with the value under one of the `REPORTED` keys."""
    if is_too_deep(value):
        return f"is nested deeper than {DEEPEST_REPLY} levels"
    if key == "context" and not isinstance(value, list | str | None):
        return "is not a list"
    if key == "messages" and value is not None:
        is_transcript = isinstance(value, list) and all(isinstance(one, dict) and "role" in one for one in value)
        return None if is_transcript else "is not a list of messages, each with a role"
    return None


def report_of(returned: Json, unknown: Iterable[str] = ()) -> AppReport | None:
    """A value that can't be used is ignored as an `unknown` key is, since the answer is good without it."""
    report = AppReport(ignored_keys=list(unknown))
    for key in REPORTED:
        value = returned.get(key)
        if problem := unusable(key, value):
            report.ignored_keys.append(f"{key} (which {problem})")
        else:
            setattr(report, key, [value] if key == "context" and isinstance(value, str) else value)
    return None if report == AppReport() else report
