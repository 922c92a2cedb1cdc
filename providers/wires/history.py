"""Puts a conversation with tool calls into the shape that every service demands.

Each call has an id of its own, and is followed by one result, in the calls' order. What is changed in a message depends
only on those before it, so a longer history starts as the shorter one did, as prompt caches and signatures need.
"""

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from evalsweep.providers.records import Json, Message, ModelSpec, Request, ToolCall

NOTHING = "(empty)"  # for a text that may be neither blank nor left out
UNSIGNED = "skip_thought_signature_validator"  # what Gemini takes as the signature of a call that it did not write
_USUAL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


class Turn(NamedTuple):
    """A message, and the tool messages that answer its calls."""

    message: Message
    results: list[Message]


def turns(spec: ModelSpec, request: Request) -> list[Turn]:
    """The request's messages, ready to be written in any format."""
    given: list[Turn] = []
    for message in request.messages:
        if message.role != "tool":
            given.append(Turn(message, []))
        elif given and len(given[-1].results) < len(given[-1].message.tool_calls):
            given[-1].results.append(message)
        else:  # it answers no call
            given.append(Turn(Message("user", message.text or NOTHING), []))
    taken: set[str] = set()
    for position, turn in enumerate(given):
        if turn.message.tool_calls:
            given[position] = _answered(
                turn, _MISTRAL_ID if re.search("(?i)[sx]tral", spec.model) else _USUAL_ID, taken
            )
        elif request.multi_step and turn.message.role == "assistant" and not turn.message.text.strip():
            given[position] = Turn(Message("assistant", NOTHING), [])
    return given


def _answered(turn: Turn, valid: re.Pattern[str], taken: set[str]) -> Turn:
    calls, results = [], []
    for call, result in zip(turn.message.tool_calls, _in_order(turn), strict=True):
        call_id = call.id
        if not call_id or call_id in taken or not (turn.message.native or valid.fullmatch(call_id)):
            call_id = next(made for number in count(len(taken)) if (made := f"call{number:05}") not in taken)
        taken.add(call_id)
        calls.append(replace(call, id=call_id))
        results.append(replace(result, tool_call_id=call_id, name=call.name))
    return Turn(replace(turn.message, tool_calls=calls), results)


def _in_order(turn: Turn) -> list[Message]:
    """A result for each call: the one with its id, or else with its name, or else the next."""
    calls, left = turn.message.tool_calls, list(turn.results)
    found: dict[int, Message] = {}
    tests: list[Callable[[ToolCall, Message], bool]] = [
        lambda call, result: bool(call.id) and call.id == result.tool_call_id,
        lambda call, result: call.name == result.name,
        lambda call, result: True,
    ]
    for fits in tests:
        for position, call in enumerate(calls):
            if position not in found and (result := next((one for one in left if fits(call, one)), None)):
                found[position] = result
                left.remove(result)
    unanswered = Message("tool", "This call was not run.", is_error=True)
    return [found.get(position, unanswered) for position in range(len(calls))]


def with_calls(
    items: list[Json], message: Message, is_call: Callable[[Json], object]
) -> Iterator[tuple[Json, ToolCall | None]]:
    """Each item of a turn as it was received, with the message's call for one that is a call."""
    calls = iter(message.tool_calls)
    for item in items:
        if not is_call(item):
            yield item, None
        elif call := next(calls, None):
            yield item, call


def arguments_object(call: ToolCall) -> Json:
    """Services refuse arguments that are no JSON object, even those that their own model wrote."""
    return call.arguments if isinstance(call.arguments, dict) else {"invalid_arguments": call.arguments}


def arguments_text(call: ToolCall, as_received: object = None) -> str:
    if isinstance(call.arguments, dict) and isinstance(as_received, str) and as_received:
        return as_received
    return msgspec.json.encode(arguments_object(call)).decode()


def result_text(result: Message) -> str:
    """For a format that has no flag for an error."""
    is_unmarked = result.is_error and not result.text.lower().startswith("error")
    return f"Error: {result.text}" if is_unmarked else result.text


def wants_cache(spec: ModelSpec, request: Request) -> bool:
    """Whether to ask for the prompt to be cached, of a service that must be asked."""
    return request.multi_step and spec.prompt_cache and not re.search("'(cache_control|cachePoint)'", str(spec.params))
