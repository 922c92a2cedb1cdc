"""OpenAI's Responses API."""

from typing import Any

from evalsweep.providers.records import (
    ImagePart,
    Json,
    Message,
    ModelSpec,
    Reply,
    Request,
    ToolCall,
    Usage,
    as_text,
    system_of,
)
from evalsweep.providers.vendors import VENDORS, vendor_of
from evalsweep.providers.wires import endings, history, params, schemas
from evalsweep.providers.wires.chat import data_url, function_of
from evalsweep.providers.wires.fields import (
    ErrorInReply,
    free_text_call,
    optional_list,
    optional_text,
    split_usage,
    tier_name,
    token_count,
    tool_call,
)

HEADERS: dict[str, str] = {}
STREAMING: Json = {"stream": True}
_CALLS = ("function_call", "custom_tool_call")


def body(spec: ModelSpec, request: Request) -> Json:
    turns: list[Json] = []
    for message, results in history.turns(spec, request):
        if message.native or results:
            turns += _items(spec, message, results)
        elif message.role != "system":
            turns.append(_turn(message))
    # Unlike Chat, this API keeps every exchange on the vendor's side unless it is told not to.
    body = {"model": spec.model, "input": turns, "store": False, **params.renamed(spec, "max_output_tokens")}
    if "reasoning_effort" in body:
        params.merge(body, "reasoning", {"effort": body.pop("reasoning_effort")})
    if system := system_of(request):
        body["instructions"] = system
    if request.tools:
        # Left unset, `strict` would make optional arguments required, which no other format does.
        params.extend(body, "tools", [{"type": "function", **function_of(t), "strict": False} for t in request.tools])
    if request.schema is not None:
        params.merge(body, "text", {"format": {"type": "json_schema", **schemas.for_openai(request.schema)}})
    return body


def _items(spec: ModelSpec, message: Message, results: list[Message]) -> list[Json]:
    """An assistant's turn, and the results of its calls."""
    said = [_turn(message)] if message.text else []
    received = message.native or [*said, *({"type": "function_call"} for _ in message.tool_calls)]
    items = []
    for item, call in history.with_calls(_resendable(spec, received), message, lambda item: item["type"] in _CALLS):
        items.append({name: value for name, value in item.items() if value is not None})
        if call:
            items[-1] |= {"call_id": call.id, "name": call.name}
        if call and item["type"] == "function_call":
            items[-1]["arguments"] = history.arguments_text(call, item.get("arguments"))
    if vendor_of(spec) is VENDORS["deepseek"]:  # it refuses calls with other items between them
        items.sort(key=lambda item: item["type"] in _CALLS)
    calls = [item for item in items if item["type"] in _CALLS]
    return items + [
        {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": history.result_text(result)}
        for call, result in zip(calls, results, strict=False)
    ]


def _resendable(spec: ModelSpec, items: list[Json]) -> list[Json]:
    """Without reasoning that led to nothing, or that is only the id of what the service did not store."""
    while items and items[-1]["type"] == "reasoning":
        items = items[:-1]
    lost = [
        one for one in items if one["type"] == "reasoning" and not (one.get("encrypted_content") or one.get("content"))
    ]
    if not lost or spec.params.get("store"):
        return items
    # An item's id would have the service look for the reasoning before it.
    return [item if item["type"] == "reasoning" else item | {"id": None} for item in items if item not in lost]


def _turn(message: Message) -> Json:
    kind = "output_text" if message.role == "assistant" else "input_text"
    parts = [
        {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        if isinstance(part, ImagePart)
        else {"type": kind, "text": part.text}
        for part in message.parts
    ]
    content = message.content if isinstance(message.content, str) else parts
    return {"type": "message", "role": message.role, "content": content}


def bill(body: Json) -> Reply:
    return Reply("", usage=_usage(body.get("usage")), tier=tier_name(body.get("service_tier")))


def reply(body: Json) -> Reply:
    status = body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        endings.meaning(status)  # a job that is still queued must not be started again
        raise ErrorInReply(f"The response's status is '{status}'.")
    if not isinstance(output := body["output"], list):
        raise TypeError
    messages = [item for item in output if item["type"] == "message"]
    # A model may talk about its work before it answers.
    final = [item for item in messages if item.get("phase") == "final_answer"]
    thoughts = [item for item in output if item["type"] == "reasoning" or (final and item.get("phase") == "commentary")]
    answer = "".join(_texts(final or messages, "output_text"))
    reasoning = _texts(thoughts, "reasoning_text", "summary_text", "output_text")
    calls = [_call(item) for item in output if item["type"] in _CALLS]
    finish = "tool_calls" if calls else "stop"
    if status == "incomplete":
        finish = endings.meaning((body.get("incomplete_details") or {}).get("reason")) or "length"
    return Reply(
        answer,
        reasoning="\n\n".join(reasoning) or None,
        tool_calls=calls,
        refusal="".join(_texts(messages, "refusal")) or None,
        finish_reason=finish,
        model=optional_text(body.get("model")),
        usage=_usage(body.get("usage")),
        tier=tier_name(body.get("service_tier")),
    )


def _call(item: Json) -> ToolCall:
    if item["type"] == "custom_tool_call":
        return free_text_call(item["name"], item.get("input"), item.get("call_id"))
    return tool_call(item["name"], item.get("arguments"), item.get("call_id"))


def native(body: Json) -> list[Json]:
    return [item for item in body["output"] if optional_text(item["type"])]


def _texts(output: list[Json], *kinds: str) -> list[str]:
    parts = (
        part for item in output for part in optional_list(item.get("content")) or optional_list(item.get("summary"))
    )
    return [
        as_text(part["refusal" if part["type"] == "refusal" else "text"]) for part in parts if part["type"] in kinds
    ]


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict) or usage.get("output_tokens") is None:
        return None
    try:
        return split_usage(
            token_count(usage, "input_tokens"),
            token_count(usage, "output_tokens"),
            token_count(usage, "input_tokens_details", "cached_tokens"),
            token_count(usage, "input_tokens_details", "cache_write_tokens"),
            token_count(usage, "output_tokens_details", "reasoning_tokens"),
        )
    except ValueError:
        return None


class ResponsesStream:
    """Joins streamed events into the body that an unstreamed call would have had."""

    def __init__(self) -> None:
        self.ended = self.is_cut = False
        self._response: Json | None = None
        self._items: list[Json] = []

    def add(self, event: Json) -> str:
        kind = as_text(event.get("type"))
        if kind == "error":
            raise ErrorInReply(event)
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self._response, self.ended = {"status": kind.removeprefix("response."), **event["response"]}, True
        return as_text(event.get("delta"))

    def whole(self) -> Json | None:
        if not (self._response and self._items):
            return self._response
        # The last event may lack the output, or the encrypted part of its reasoning.
        signed = {item.get("id"): item for item in self._items if item.get("encrypted_content")}
        output = optional_list(self._response.get("output")) or self._items
        return self._response | {"output": [signed.get(item.get("id") or "", item) for item in output]}


new_stream = ResponsesStream
