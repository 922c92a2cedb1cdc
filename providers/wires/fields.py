"""Reads the fields of a reply. Services bend their own formats, and a `Reply` holds only the types that it declares."""

import json
from typing import Any

import msgspec

from evalsweep.providers.records import Json, ToolCall, Usage, as_text

DEEPEST_REPLY = 100
_USUAL_TIERS = ("auto", "standard", "standard_only", "on_demand", "batch", "unspecified")
MOST_TOKENS = 10**10  # more is no count, and sums of such would overflow the index


class ErrorInReply(Exception):
    """An error that a service sent inside a 200. Its argument is the service's error object."""


class TooDeep(Exception):
    """A reply is nested deeper than can be stored."""


def decode(written: str) -> Any:
    try:
        value = json.loads(written)  # msgspec would refuse a lone surrogate, and with it a reply that was paid for
    except RecursionError:
        raise TooDeep from None
    if may_be_too_deep(written) and is_too_deep(value):
        raise TooDeep
    return value


def may_be_too_deep(written: str) -> bool:
    return written.count("{") + written.count("[") > DEEPEST_REPLY


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST_REPLY):
        children = (child for one in level for child in (one.values() if isinstance(one, dict) else one))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True


def optional_text(value: Any) -> str | None:
    return value if value and isinstance(value, str) else None


def optional_list(value: Any) -> list[Any]:
    """A list that may be left out."""
    if value is not None and not isinstance(value, list):
        raise TypeError
    return value or []


def first_choice(choices: Any) -> Json:
    """In an event of a stream, the piece of the first choice, if it has one."""
    return next((choice for choice in optional_list(choices) if not choice.get("index")), {})


def tool_call(name: Any, arguments: Any, call_id: Any) -> ToolCall:
    if not isinstance(name, str):
        raise TypeError
    written = as_text(arguments)
    try:
        parsed = msgspec.json.decode(written or "{}")
    except (ValueError, RecursionError):
        return ToolCall(name, written, optional_text(call_id))
    return ToolCall(name, written if is_too_deep(parsed) else parsed, optional_text(call_id))


def free_text_call(name: Any, text: Any, call_id: Any) -> ToolCall:
    """The call of one of OpenAI's custom tools, whose input is any text."""
    if not isinstance(name, str):
        raise TypeError
    return ToolCall(name, as_text(text), optional_text(call_id))


def token_count(usage: Any, *path: str) -> int:
    """A count that is 0 when left out. Raises `ValueError` for anything but a whole number."""
    for name in path:
        if not isinstance(usage, dict):
            raise ValueError
        if (usage := usage.get(name)) is None:
            return 0
    if isinstance(usage, str):
        usage = float(usage)
    if type(usage) not in (int, float) or not 0 <= usage <= MOST_TOKENS or usage % 1:
        raise ValueError
    return int(usage)


def split_usage(prompt: int, output: int, read: int = 0, written: int = 0, reasoning: int = 0) -> Usage | None:
    """From totals that include their parts. Counts that can't be true give None, and so an unknown cost."""
    if not prompt or written > prompt:
        return None
    if read > prompt:  # Grok on Azure counts cached tokens beside the prompt's
        prompt += read
    elif read + written > prompt:  # Gemini through OpenRouter reads the tokens that it has just written
        written = max(0, written - read)
    reasoning = min(reasoning, output)  # some services only estimate it
    return Usage(prompt - read - written, output - reasoning, read, written, reasoning)


def tier_name(stated: Any, region: Any = None) -> str | None:
    """One name for what services call their usual tier, and after it any region that has a price of its own."""
    name = (optional_text(stated) or "").lower().removeprefix("on_demand_")
    name = "default" if name in _USUAL_TIERS else name
    if optional_text(region) not in (None, "global", "not_available"):
        return f"{name or 'default'}/{region}"
    return name or None
