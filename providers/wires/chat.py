"""OpenAI's Chat Completions, which most services and local servers also speak."""

import json
import re

from providers.records import Json, ModelSpec, Reply, Request, ToolCall, Usage, text_of
from providers.vendors import Vendor

HEADERS: dict[str, str] = {}
_THINKING = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)


def path(spec: ModelSpec) -> str:
    return "/chat/completions"


def body(spec: ModelSpec, vendor: Vendor, request: Request) -> Json:
    params = {vendor.cap_param if name == "max_tokens" else name: v for name, v in spec.params.items()}
    body = {"model": spec.model, "messages": request.messages, **params}
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
            for t in request.tools
        ]
    if request.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": request.schema}}
    return body


def reply(body: Json) -> Reply:
    choice = body["choices"][0]
    message = choice["message"]
    text = text_of(message.get("content") or "")
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    if thinking := _THINKING.match(text):
        reasoning, text = thinking[1].strip(), text[thinking.end() :]
    return Reply(
        text,
        reasoning=reasoning,
        tool_calls=[_call(call["function"]) for call in message.get("tool_calls") or ()],
        refusal=message.get("refusal"),
        finish_reason=choice.get("finish_reason"),
        model=body.get("model"),
        usage=_usage(body.get("usage")),
    )


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    return Usage(
        usage["prompt_tokens"] - cached,
        usage["completion_tokens"] - reasoning,
        cache_read_tokens=cached,
        reasoning_tokens=reasoning,
    )


def _call(function: Json) -> ToolCall:
    try:
        return ToolCall(function["name"], json.loads(function["arguments"]))
    except ValueError:
        return ToolCall(function["name"], function["arguments"])
