"""One reply in each wire format, whole and as events, and a way to make one call outside a sweep."""

import json
import struct
import zlib
from pathlib import Path

import anyio
import msgspec
from pydantic import TypeAdapter

from evalsweep.providers.connect import connect
from evalsweep.providers.records import Message, ModelSpec, Reply, Request, ToolCall, Usage
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.vendors import pinned
from tests.support.server import Response

KEY = "sk-test-0123456789"
HELLO = Request([Message("user", "hi")])
# What every body below says: 900 of the 1,000 prompt tokens were cached, and 30 of the 50 generated were reasoning.
EXPECTED = Reply(
    "Snow ☃",
    reasoning="Hmm.",
    tool_calls=[ToolCall("look", {"city": "Oslo"}, "t")],
    finish_reason="tool_calls",
    model="served",
    usage=Usage(100, 20, cache_read_tokens=900, reasoning_tokens=30),
)

_CHAT_HEAD = {"id": "c", "created": 1, "model": "served"}
_CHAT_CALL = {"id": "t", "type": "function", "function": {"name": "look", "arguments": '{"city": "Oslo"}'}}
_CHAT_MESSAGE = {"role": "assistant", "content": "Snow ☃", "reasoning": "Hmm.", "tool_calls": [_CHAT_CALL]}
CHAT = _CHAT_HEAD | {
    "object": "chat.completion",
    "choices": [{"index": 0, "finish_reason": "tool_calls", "message": _CHAT_MESSAGE}],
    "usage": {
        "prompt_tokens": 1000,
        "completion_tokens": 50,
        "total_tokens": 1050,
        "prompt_tokens_details": {"cached_tokens": 900},
        "completion_tokens_details": {"reasoning_tokens": 30},
    },
}


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return _CHAT_HEAD | {"object": "chat.completion.chunk", "choices": [choice]}


CHAT_EVENTS = [
    chunk(role="assistant", content=""),
    chunk(reasoning="Hmm."),
    chunk(content="Snow"),
    chunk(content=" ☃"),
    chunk(tool_calls=[_CHAT_CALL | {"index": 0, "function": {"name": "look", "arguments": '{"city"'}}]),
    chunk(tool_calls=[{"index": 0, "function": {"arguments": ': "Oslo"}'}}]),
    chunk("tool_calls"),
    chunk() | {"choices": [], "usage": CHAT["usage"]},
    "[DONE]",
]

_TEXT = {"type": "output_text", "text": "Snow ☃", "annotations": []}
_SAID = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [_TEXT]}
RESPONSES = {
    "id": "r",
    "object": "response",
    "created_at": 1,
    "model": "served",
    "status": "completed",
    "error": None,
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "output": [
        {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        _SAID,
        {"type": "function_call", "call_id": "t", "name": "look", "arguments": '{"city": "Oslo"}'},
    ],
    "usage": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "total_tokens": 1050,
        "input_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 30},
    },
}
_PLACE = {"item_id": "m", "output_index": 0, "content_index": 0}
RESPONSES_EVENTS = [
    event | {"sequence_number": number}
    for number, event in enumerate(
        [
            {
                "type": "response.created",
                "response": RESPONSES | {"status": "in_progress", "output": [], "usage": None},
            },
            {"type": "response.output_item.added", "output_index": 0, "item": _SAID | {"content": []}},
            {"type": "response.content_part.added", **_PLACE, "part": _TEXT | {"text": ""}},
            {"type": "response.output_text.delta", **_PLACE, "delta": "Snow ☃", "logprobs": []},
            {"type": "response.completed", "response": RESPONSES},
        ]
    )
]

_CACHED = {"input_tokens": 100, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 0}
_GENERATED = {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 30}}
MESSAGES = {
    "id": "m",
    "type": "message",
    "role": "assistant",
    "model": "served",
    "stop_reason": "tool_use",
    "content": [
        {"type": "thinking", "thinking": "Hmm.", "signature": "s"},
        {"type": "text", "text": "Snow ☃"},
        {"type": "tool_use", "id": "t", "name": "look", "input": {"city": "Oslo"}},
    ],
    "usage": _CACHED | _GENERATED,
}


def _block(index, emptied, kind, field, *pieces):
    return [
        {"type": "content_block_start", "index": index, "content_block": MESSAGES["content"][index] | emptied},
        *({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: one}} for one in pieces),
        {"type": "content_block_stop", "index": index},
    ]


_OPENING = {"content": [], "stop_reason": None, "usage": _CACHED | {"output_tokens": 1}}
MESSAGES_EVENTS = [
    {"type": "message_start", "message": MESSAGES | _OPENING},
    {"type": "ping"},
    *_block(0, {"thinking": ""}, "thinking_delta", "thinking", "Hmm."),
    *_block(1, {"text": ""}, "text_delta", "text", "Snow", " ☃"),
    *_block(2, {"input": {}}, "input_json_delta", "partial_json", "", '{"city"', ': "Oslo"}'),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": _GENERATED},
    {"type": "message_stop"},
]


def candidate(*parts, **more):
    return {"modelVersion": "served", "candidates": [{"content": {"role": "model", "parts": [*parts]}, **more}]}


_THOUGHT, _CALL = (
    {"text": "Hmm.", "thought": True},
    {"functionCall": {"id": "t", "name": "look", "args": {"city": "Oslo"}}},
)
_COUNTS = {"promptTokenCount": 1000, "cachedContentTokenCount": 900, "totalTokenCount": 1050}
_METADATA = {"usageMetadata": _COUNTS | {"candidatesTokenCount": 20, "thoughtsTokenCount": 30}}
GEMINI = candidate(_THOUGHT, {"text": "Snow ☃"}, _CALL, finishReason="STOP") | _METADATA
GEMINI_EVENTS = [
    candidate(_THOUGHT) | {"usageMetadata": {"promptTokenCount": 1000}},
    candidate({"text": "Snow"}),
    candidate({"text": " ☃"}),
    candidate(_CALL, finishReason="STOP") | _METADATA,
]

BLOCKS = [
    {"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": "sig"}}},
    {"reasoningContent": {"redactedContent": "c2VhbGVk"}},
    {"text": "Snow ☃"},
    {"toolUse": {"toolUseId": "t", "name": "look", "input": {"city": "Oslo"}}},
    {"toolUse": {"toolUseId": "u", "name": "wait", "input": {}}},
]
COUNTS = {"usage": {"inputTokens": 100, "cacheReadInputTokens": 900, "outputTokens": 50, "totalTokens": 1050}}
CONVERSE = {"output": {"message": {"role": "assistant", "content": BLOCKS}}, "stopReason": "tool_use", **COUNTS}


def frame(kind, payload, sort="event"):
    fields = {f":{sort}-type": kind, ":message-type": sort, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in fields.items()
    )
    body = headers + json.dumps(payload).encode()
    start = struct.pack(">II", len(body) + 16, len(headers))
    start += zlib.crc32(start).to_bytes(4)
    return start + body + zlib.crc32(start + body).to_bytes(4)


def _delta(index, **piece):
    return ("contentBlockDelta", {"contentBlockIndex": index, "delta": piece, "p": "padding"})


def _start(index, call_id, name):
    return (
        "contentBlockStart",
        {"contentBlockIndex": index, "start": {"toolUse": {"toolUseId": call_id, "name": name}}},
    )


CONVERSE_EVENTS = [
    ("messageStart", {"role": "assistant"}),
    *(_delta(0, reasoningContent=piece) for piece in ({"text": "Hm"}, {"text": "m."}, {"signature": "sig"})),
    _delta(1, reasoningContent={"redactedContent": "c2VhbGVk"}),
    *(_delta(2, text=piece) for piece in ("Snow", " ☃")),
    _start(3, "t", "look"),
    *(_delta(3, toolUse={"input": piece}) for piece in ('{"city"', ': "Oslo"}')),
    _start(4, "u", "wait"),
    ("messageStop", {"stopReason": "tool_use"}),
    ("metadata", COUNTS),
]


BODIES = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES, "gemini": GEMINI}
EVENTS = {"chat": CHAT_EVENTS, "responses": RESPONSES_EVENTS, "messages": MESSAGES_EVENTS, "gemini": GEMINI_EVENTS}
WIRES = list(BODIES)


def model(wire, server, **settings):
    """An entry for evals.yaml."""
    own = {
        "chat": {"provider": "openai", "base_url": f"{server.url}/v1"},
        "responses": {"provider": "openai", "base_url": f"{server.url}/v1", "api": "responses"},
        "messages": {"provider": "anthropic", "base_url": server.url},
        "gemini": {"provider": "gemini", "base_url": server.url},
    }
    return {"model": "m", **own[wire], **settings}


def event_bytes(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n".encode()


def stream_of(pieces):
    """Events, or bytes to send as they are."""
    written = (piece if isinstance(piece, bytes) else event_bytes(piece) for piece in pieces)
    return Response(200, written, {"content-type": "text/event-stream"})


def answering(wire):
    """For `server.respond`."""

    def respond(request):
        streams = request.body.get("stream") or "alt=sse" in request.path
        return stream_of(EVENTS[wire]) if streams else BODIES[wire]

    return respond


def assert_fits(kind, body):
    """The SDKs send whatever they are given, so the body is also held to their declared types."""

    def consumed(value):  # pydantic checks an Iterable only as it is read
        if isinstance(value, dict):
            return {name: consumed(item) for name, item in value.items()}
        return [consumed(item) for item in value] if hasattr(value, "__iter__") and type(value) is not str else value

    adapter = TypeAdapter(kind)
    assert consumed(adapter.validate_python(body)) == body


def provider_for(settings):
    """Use it under the `evals` fixture, which hides the machine's own keys and proxies."""
    keys = Keys(Path.cwd())
    return connect(pinned("m", msgspec.convert(settings, ModelSpec), keys), keys, Path.cwd())


def call(settings, request=HELLO):
    async def once():
        provider = provider_for(settings)
        try:
            return await provider.complete(request)
        finally:
            await provider.aclose()

    return anyio.run(once)
