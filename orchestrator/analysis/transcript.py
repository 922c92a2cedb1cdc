"""A trial's messages, state changes and context as labelled texts, for a terminal, a page or a judge."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.escaping import clipped, plain, without_middle
from evalsweep.orchestrator.records.traces import Patch
from evalsweep.providers.records import Json

Kind = Literal["user", "assistant", "call", "result", "error", "state", "context", "other"]
LIMITS = ("max_steps", "max_turns")  # the stop reasons of a trial that was scored as it stood
LONGEST_LABEL = 60
_ENDINGS = {
    "answered": "answered",
    "max_steps": "stopped at max_steps",
    "max_turns": "stopped at max_turns",
    "user_done": "the user ended it",
}
_SPEAKERS: dict[str, Kind] = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}
_SHORTEST, _AROUND = 80, 45  # characters: the least that is kept of a text, and what a passage takes besides its own


class Passage(Struct, array_like=True):
    """One thing that was said or done."""

    kind: Kind
    label: str
    text: str


def ending(steps: int | None, stop_reason: str | None) -> str:
    """Such as "3 steps, the user ended it"."""
    return ", ".join(filter(None, [counted(steps, "step") if steps else "", _ENDINGS.get(stop_reason or "")]))


def of_trial(trial: Json, state_changes: Patch) -> list[Passage]:
    """`trial` has any of `messages`, `tool_calls`, `context` and `metadata`."""
    found = list(of_messages(trial.get("messages") or ()))
    if not any(passage.kind == "call" for passage in found):  # an app's own messages may leave its calls out
        found += (passage for call in msgspec.to_builtins(trial.get("tool_calls") or ()) for passage in _call(call))
    for keys, *value in state_changes:
        change = f"= {json.dumps(value[0], ensure_ascii=False)}" if value else "was removed"
        found.append(Passage("state", "state", f"{'.'.join(map(str, keys))} {change}".lstrip()))
    found += (Passage("context", f"context {n}", plain(item)) for n, item in enumerate(trial.get("context") or (), 1))
    if trial.get("metadata") is not None:
        found.append(Passage("other", "metadata", plain(trial["metadata"])))
    return found


def of_messages(messages: Iterable[Any]) -> Iterator[Passage]:
    """An app's own messages may have any shape. One that is not a role with content or calls is given as JSON."""
    for message in messages:
        role = message.get("role") if isinstance(message, dict) else None
        if not (isinstance(role, str) and message.keys() & {"content", "tool_calls"}):
            yield Passage("other", "message", plain(message))
            continue
        text, calls = _content(message.get("content")), message.get("tool_calls") or []
        if role == "tool":
            kind: Kind = "error" if message.get("is_error") else "result"
            yield _of_tool(kind, message.get("name"), text.removeprefix("Error: ") if kind == "error" else text)
        elif text or not calls:
            yield Passage(_SPEAKERS.get(role, "other"), clipped(role, LONGEST_LABEL), text)
        for call in calls if isinstance(calls, list) else [calls]:
            yield from _call(call)


def _content(content: Any) -> str:
    def part(one: Any) -> str:
        if isinstance(one, dict) and one.get("type") in ("image", "image_url"):
            return "(an image)"
        return plain(one["text"] if isinstance(one, dict) and one.get("type") == "text" and "text" in one else one)

    return "\n".join(map(part, content)) if isinstance(content, list) else plain(content)


def _call(call: Any) -> Iterator[Passage]:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):  # as OpenAI spells it
        call = call["function"]
    if not (isinstance(call, dict) and "name" in call and "arguments" in call):
        yield Passage("call", "call", plain(call))
        return
    yield _of_tool("call", call["name"], plain(call["arguments"]))
    if call.get("error") is not None:
        yield _of_tool("error", call["name"], plain(call["error"]))
    elif "result" in call:
        yield _of_tool("result", call["name"], plain(call["result"]))


def _of_tool(kind: Kind, name: Any, text: str) -> Passage:
    return Passage(kind, clipped(f"{kind} {plain(name)}".rstrip(), LONGEST_LABEL), text)


def fitted(passages: list[Passage], room: int, longest: int) -> list[Passage]:
    """In about `room` characters, saying what was cut: the middles of the longest texts, then the middle passages."""
    least = [_AROUND + len(one.label) + min(len(one.text), _SHORTEST) for one in passages]
    if (total := sum(least)) > room:
        kept = len(passages) * room // total
        head, tail = passages[: kept // 2], passages[len(passages) - (kept - kept // 2) :]
        gap = Passage("other", "…", f"{len(passages) - kept:,} of {len(passages):,} entries are left out")
        return [*(_cut(one, _SHORTEST) for one in head), gap, *(_cut(one, _SHORTEST) for one in tail)]
    room -= sum(_AROUND + len(one.label) for one in passages)
    for done, length in enumerate(sorted(len(one.text) for one in passages)):
        if length > (share := room // (len(passages) - done)):
            longest = min(longest, share)
            break
        room -= length
    return [_cut(one, longest) for one in passages]


def _cut(passage: Passage, most: int) -> Passage:
    return replace(passage, text=without_middle(passage.text, most))
