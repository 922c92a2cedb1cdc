"""All that happened in a trial besides its last answer: the transcript, the state, and what an app retrieved."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.records.cases import Case
from evalsweep.providers.records import Json, Message, Reply, Request

StopReason = Literal["answered", "max_steps", "max_turns", "user_done"]
Keys = list[str | int]
Patch = list[list[Any]]  # each is [keys, value], which sets a place in JSON data, or [keys], which deletes it

FIELDS = ("output", "turns", "messages", "tool_calls", "state", "context", "metadata", "steps", "stop_reason")


class Trace(Struct, omit_defaults=True):
    """It leaves out what the case and the prompt already hold, so it grows only with what the trial added."""

    messages: list[Json] = []  # those after the prompt's
    is_whole: bool = False  # `messages` is an app's own transcript, and no prompt goes before it
    state: Patch = []  # from the case's
    context: list[Any] | None = None
    metadata: Any = None
    steps: int = 1
    stop_reason: StopReason = "answered"


def view(case: Case, request: Request | None, reply: Reply, trace: Trace | None) -> Json:
    """The trial as scorers, rubrics and queries see it: plain data under the names of `FIELDS`.
    `request` is the trial's first, and `reply` its last answer with all the trial's tool calls."""
    trace = trace or Trace([plain(reply.as_message())])
    prompt = [plain(message) for message in request.messages] if request and not trace.is_whole else []
    said = (message.get("content") for message in trace.messages if message.get("role") == "assistant")
    turns = [text for text in said if text and isinstance(text, str)]
    return {
        "output": reply.text,
        "turns": [*turns, reply.text] if trace.is_whole and reply.text and turns[-1:] != [reply.text] else turns,
        "messages": prompt + trace.messages,
        "tool_calls": msgspec.to_builtins([call.without_id() for call in reply.tool_calls]),
        "state": patched(case.new_state(), msgspec.to_builtins(trace.state)),
        "context": trace.context or [],
        "metadata": trace.metadata,
        "steps": trace.steps,
        "stop_reason": trace.stop_reason,
    }


def plain(message: Message) -> Json:
    """A message of a transcript, without an image's bytes or the vendor's own form of the turn."""
    found: Json = msgspec.to_builtins(msgspec.structs.replace(message, native=None))
    for part in () if isinstance(message.content, str) else found["content"]:
        part.pop("data", None)
    return found


def changes(old: Any, new: Any, keys: Keys | None = None) -> Patch:
    """The patch that makes `new` of `old`."""
    keys = keys or []
    if msgspec.json.encode(old) == msgspec.json.encode(new):  # `==` would take true for 1
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [[[*keys, key]] for key in old if key not in new]
        kept = (change for key in new if key in old for change in changes(old[key], new[key], [*keys, key]))
        return [*gone, *kept, *([[*keys, key], value] for key, value in new.items() if key not in old)]
    if isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
        kept = (change for at, item in enumerate(old) for change in changes(item, new[at], [*keys, at]))
        return [*kept, *([[*keys, at], new[at]] for at in range(len(old), len(new)))]
    return [[keys, new]]


def patched(data: Any, patch: Patch) -> Any:
    """Changes `data` in place, and returns it or what replaced it."""
    for keys, *value in patch:
        if not keys:
            data = value[0]
            continue
        parent = data
        for key in keys[:-1]:
            parent = parent[key]
        if not value:
            del parent[keys[-1]]
        elif isinstance(parent, list) and keys[-1] == len(parent):
            parent.append(value[0])
        else:
            parent[keys[-1]] = value[0]
    return data
