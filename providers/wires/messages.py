"""Anthropic's Messages API."""

from providers.records import Json, ModelSpec, Reply, Request, Usage, text_of
from providers.vendors import Vendor

HEADERS = {"anthropic-version": "2023-06-01"}  # the later version refuses any temperature
DEFAULT_MAX_TOKENS = 4096  # the API demands a cap
_FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


def path(spec: ModelSpec) -> str:
    return "/v1/messages"


def body(spec: ModelSpec, vendor: Vendor, request: Request) -> Json:
    turns = [message for message in request.messages if message["role"] != "system"]
    body = {"model": spec.model, "max_tokens": DEFAULT_MAX_TOKENS, "messages": turns, **spec.params}
    if system := [text_of(m["content"]) for m in request.messages if m["role"] == "system"]:
        body["system"] = "\n\n".join(system)
    return body


def reply(body: Json) -> Reply:
    blocks = body["content"]
    reason = body.get("stop_reason") or ""
    return Reply(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        reasoning="".join(block["thinking"] for block in blocks if block["type"] == "thinking") or None,
        finish_reason=_FINISH.get(reason, reason or None),
        model=body.get("model"),
        usage=_usage(body.get("usage")),
    )


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return Usage(
        usage["input_tokens"],
        usage["output_tokens"] - thinking,
        cache_read_tokens=usage.get("cache_read_input_tokens") or 0,
        cache_write_tokens=usage.get("cache_creation_input_tokens") or 0,
        reasoning_tokens=thinking,
    )
