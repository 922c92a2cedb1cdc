"""OpenAI's Responses API."""

from typing import Any

from evalsweep.providers.records import ImagePart, Json, Message, ModelSpec, Reply, Request, Usage, as_text, system_of
from evalsweep.providers.wires import params, schemas
from evalsweep.providers.wires.chat import data_url, function_of
from evalsweep.providers.wires.fields import (
    ErrorInReply,
    optional_list,
    optional_text,
    split_usage,
    token_count,
    tool_call,
)

HEADERS: dict[str, str] = {}
STREAMING: Json = {"stream": True}


def body(spec: ModelSpec, request: Request) -> Json:
    turns = [_turn(message) for message in request.messages if message.role != "system"]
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


def reply(body: Json) -> Reply:
    status = body.get("status") or "completed"
    if status not in ("completed", "incomplete"):
        raise ErrorInReply(f"The response's status is '{status}'.")
    if not isinstance(output := body["output"], list):
        raise TypeError
    messages = [item for item in output if item["type"] == "message"]
    # A model may talk about its work before it answers.
    final = [item for item in messages if item.get("phase") == "final_answer"]
    thoughts = [item for item in output if item["type"] == "reasoning" or (final and item.get("phase") == "commentary")]
    answer = "".join(_texts(final or messages, "output_text"))
    reasoning = _texts(thoughts, "reasoning_text", "summary_text", "output_text")
    calls = [
        tool_call(item["name"], item.get("arguments"), item.get("call_id"))
        for item in output
        if item["type"] == "function_call"
    ]
    finish = "tool_calls" if calls else "stop"
    if status == "incomplete":
        reason = optional_text((body.get("incomplete_details") or {}).get("reason")) or "max_output_tokens"
        finish = "length" if reason == "max_output_tokens" else reason
    return Reply(
        answer,
        reasoning="\n\n".join(reasoning) or None,
        tool_calls=calls,
        refusal="".join(_texts(messages, "refusal")) or None,
        finish_reason=finish,
        model=optional_text(body.get("model")),
        usage=_usage(body.get("usage")),
    )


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
        self.ended = False
        self._response: Json | None = None

    def add(self, event: Json) -> str:
        kind = as_text(event.get("type"))
        if kind == "error":
            raise ErrorInReply(event)
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self._response, self.ended = {"status": kind.removeprefix("response."), **event["response"]}, True
        return as_text(event.get("delta"))

    def whole(self) -> Json | None:
        return self._response


new_stream = ResponsesStream
