"""OpenAI's Chat Completions, which most services and local servers also speak."""

import re
from dataclasses import dataclass, field
from typing import Any

from evalsweep.providers.records import (
    ImagePart,
    Json,
    Message,
    ModelSpec,
    Reply,
    Request,
    Tool,
    ToolCall,
    Usage,
    as_text,
)
from evalsweep.providers.vendors import VENDORS, vendor_of
from evalsweep.providers.wires import endings, history, params, schemas
from evalsweep.providers.wires.fields import (
    ErrorInReply,
    first_choice,
    free_text_call,
    optional_list,
    optional_text,
    split_usage,
    tier_name,
    token_count,
    tool_call,
)

HEADERS: dict[str, str] = {}
STREAMING: Json = {"stream": True, "stream_options": {"include_usage": True}}
# What services want back besides the text and the calls. Each gets only the fields that it sent itself.
_REASONING_TEXTS = ("reasoning", "reasoning_content")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")  # OpenRouter's and LiteLLM's
_SIGNATURES = ("extra_content", "encrypted_content")  # Gemini's and Doubao's
_STREAMED = {"content", "refusal", *_REASONING_TEXTS, *_REASONING_LISTS, *_SIGNATURES}
_CACHED_TOKENS = (  # each is a part of `prompt_tokens`, and a service may send more than one
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),  # DeepSeek
    ("cached_tokens",),  # Moonshot
    ("num_cached_tokens",),  # Mistral
    ("prompt_token_details", "cached_tokens"),  # Mistral's other spelling
)


def body(spec: ModelSpec, request: Request) -> Json:
    body: Json = {"model": spec.model, "messages": _messages(spec, request)}
    if spec.params:
        body |= params.renamed(spec, _cap_name(spec))
    if request.tools:
        params.extend(body, "tools", [{"type": "function", "function": function_of(tool)} for tool in request.tools])
    if request.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": schemas.for_openai(request.schema)}
    return body


def _cap_name(spec: ModelSpec) -> str:
    if spec.provider == "azure" and (spec.api_version or "v1") < "2024-09":
        return "max_tokens"  # these versions predate the newer name
    as_written = "max_completion_tokens" if spec.cap_name == "max_completion_tokens" else "max_tokens"
    return VENDORS[spec.provider].cap_param or as_written


def _messages(spec: ModelSpec, request: Request) -> list[Json]:
    sent = []
    for message, results in history.turns(spec, request):
        sent.append(_assistant_turn(spec, message) if message.native or results else _turn(message))
        sent += [
            {"role": "tool", "tool_call_id": result.tool_call_id, "content": history.result_text(result)}
            for result in results
        ]
    if history.wants_cache(spec, request) and "claude" in spec.model and vendor_of(spec) is VENDORS["openrouter"]:
        params.mark_for_cache(sent)
    return sent


def _assistant_turn(spec: ModelSpec, message: Message) -> Json:
    turn = {"role": "assistant", "content": message.text or None, **(message.native or {})}
    received = turn.pop("tool_calls", None) or [{} for _ in message.tool_calls]
    if calls := [_sent_call(one, call) for one, call in zip(received, message.tool_calls, strict=False)]:
        turn["tool_calls"] = calls
        # Both refuse a call without the reasoning behind it, unless they are told that there is none.
        if vendor_of(spec) is VENDORS["deepseek"]:
            turn.setdefault("reasoning_content", "")
        elif not message.native and vendor_of(spec) in (VENDORS["gemini"], VENDORS["vertex"]):
            calls[0]["extra_content"] = {"google": {"thought_signature": history.UNSIGNED}}
    return turn


def _sent_call(received: Json, call: ToolCall) -> Json:
    if received.get("custom"):
        return {"id": call.id, "type": "custom", "custom": received["custom"]}
    arguments = history.arguments_text(call, (received.get("function") or {}).get("arguments"))
    signatures = {name: received[name] for name in _SIGNATURES if received.get(name)}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}, **signatures}


def _turn(message: Message) -> Json:
    if isinstance(message.content, str):
        return {"role": message.role, "content": message.content}
    parts = [
        {"type": "image_url", "image_url": {"url": data_url(part)}}
        if isinstance(part, ImagePart)
        else {"type": "text", "text": part.text}
        for part in message.content
    ]
    return {"role": message.role, "content": parts}


def data_url(image: ImagePart) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def function_of(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": schemas.parameters_of(tool)}


def bill(body: Json) -> Reply:
    return Reply("", usage=_usage(body.get("usage")), tier=tier_name(body.get("service_tier")))


def reply(body: Json) -> Reply:
    choice = body["choices"][0]
    finish = endings.meaning(_finish_of(choice))
    message = (choice.get("message") or {}) if finish == "content_filter" else choice["message"]
    answer, reasoning = _texts(message)
    calls = optional_list(message.get("tool_calls"))
    if not calls and (message.get("function_call") or {}).get("name"):  # the answer to the older param `functions`
        calls = [{"function": message["function_call"]}]
    return Reply(
        answer,
        reasoning=reasoning or None,
        tool_calls=[_call(call) for call in calls],
        refusal=optional_text(message.get("refusal")),
        finish_reason=finish,
        model=optional_text(body.get("model")),
        usage=_usage(body.get("usage")),
        tier=tier_name(body.get("service_tier")),
    )


def _call(call: Json) -> ToolCall:
    if custom := call.get("custom"):
        return free_text_call(custom["name"], custom.get("input"), call.get("id"))
    return tool_call(call["function"]["name"], call["function"].get("arguments"), call.get("id"))


def native(body: Json) -> Json:
    message = body["choices"][0].get("message") or {}
    kept = ("tool_calls", *_REASONING_TEXTS, *_REASONING_LISTS, *_SIGNATURES)
    turn = {name: message[name] for name in kept if message.get(name) not in (None, [])}
    if "reasoning_details" in turn:
        turn.pop("reasoning", None)  # the same text again
    return turn | {"content": message["content"]} if isinstance(message.get("content"), str | list) else turn


def refused_call(error: Any) -> Json | None:
    """Groq checks a model's call itself, and sends a bad one as an error. This is the reply that it held back."""
    if not isinstance(error, dict) or error.get("code") != "tool_use_failed":
        return None
    written = as_text(error.get("failed_generation")).strip()
    inside = written.removesuffix("</function>").rstrip()
    if tagged := re.fullmatch(r"<function=([\w.-]+)[>=\s]*(.*?)>?", inside, re.DOTALL):  # Llama's
        function = {"name": tagged[1], "arguments": tagged[2]}
    elif named := re.match(r'\{\s*"name":\s*"([^"]+)",\s*"(?:arguments|parameters)":\s*(.*?)\}?$', written, re.DOTALL):
        function = {"name": named[1], "arguments": named[2]}
    else:
        return None
    return {"choices": [{"message": {"tool_calls": [{"function": function}]}, "finish_reason": "tool_calls"}]}


def _finish_of(choice: Json) -> str | None:
    finish = optional_text(choice.get("finish_reason"))
    if choice.get("error") or finish in ("error", "abort"):
        raise ErrorInReply(choice.get("error") or f"The reply ended with the finish reason '{finish}'.")
    return finish


def _texts(message: Json) -> tuple[str, str]:
    """The answer and the reasoning in a message, or in a piece of one."""
    content, reasoning = message.get("content"), as_text(message.get("reasoning") or message.get("reasoning_content"))
    if not isinstance(content, list):
        return as_text(content), reasoning
    thoughts = (inner for part in content if part["type"] == "thinking" for inner in optional_list(part["thinking"]))
    answer = "".join(as_text(part["text"]) for part in content if part["type"] == "text")
    return answer, reasoning + "".join(as_text(thought.get("text")) for thought in thoughts)


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict) or usage.get("completion_tokens") is None:
        return None
    try:
        prompt, output = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
        reasoning = token_count(usage, "completion_tokens_details", "reasoning_tokens")
        # Some services, such as xAI and Gemini's own Chat endpoint, count reasoning in the total alone.
        unlisted = max(0, token_count(usage, "total_tokens") - prompt - output)
        if unlisted and unlisted == token_count(usage, "prompt_tokens_details", "audio_tokens"):  # Mistral's
            prompt, unlisted = prompt + unlisted, 0
        read = max([token_count(usage, *path) for path in _CACHED_TOKENS if path[0] in usage], default=0)
        written = token_count(usage, "prompt_tokens_details", "cache_write_tokens")
    except ValueError:
        return None
    return split_usage(prompt, output + unlisted, read, written, reasoning or unlisted)


@dataclass
class StreamedCall:
    """The pieces of one tool call."""

    kind: str  # function or custom
    fields: Json = field(default_factory=dict)  # its id and signatures
    names: list[str] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    def is_other(self, call_id: Any, name: str, arguments: str) -> bool:
        """Whether a piece with this call's index starts another, as some servers give parallel calls one index."""
        if not (name and self.names):
            return False
        if call_id and self.fields.get("id") and call_id != self.fields["id"]:
            return bool(name != self.names[0] or self._is_whole() or not any(self.pieces))
        return (name != self.names[0] or arguments.startswith("{")) and self._is_whole()

    def _is_whole(self) -> bool:
        written = "".join(self.pieces)
        return written.rstrip().endswith("}") and isinstance(tool_call("", written, None).arguments, dict)

    def whole(self) -> Json:
        written = {"input" if self.kind == "custom" else "arguments": "".join(self.pieces)}
        return self.fields | {self.kind: {"name": "".join(self.names), **written}}


class ChatStream:
    """Joins streamed events into the body that an unstreamed call would have had."""

    def __init__(self) -> None:
        self.ended = False  # by `[DONE]` alone, since the usage follows the finish reason
        self._head: Json = {}
        self._finish: str | None = None
        self._deltas: dict[str, list[Any]] = {}  # the pieces of each field of the message
        self._calls: list[StreamedCall] = []
        self._open: dict[Any, StreamedCall] = {}  # by index
        self._index: Any = 0
        self._has_spoken = False

    @property
    def is_cut(self) -> bool:
        return self._finish == "length"

    def add(self, event: Json) -> str:
        groq = event.get("x_groq") or {}
        if groq.get("error"):
            raise ErrorInReply(groq["error"])
        choice = first_choice(event.get("choices"))
        usage = event.get("usage") or groq.get("usage") or choice.get("usage")  # the last is Moonshot's place
        head = {"model": event.get("model"), "usage": usage, "service_tier": event.get("service_tier")}
        self._head |= {name: value for name, value in head.items() if value}
        if not self.is_cut:
            self._finish = _finish_of(choice) or self._finish
        delta = choice.get("delta") or {}
        for name in delta.keys() & _STREAMED:
            if delta[name] is not None:
                self._deltas.setdefault(name, []).append(delta[name])
        calls = optional_list(delta.get("tool_calls"))
        if not calls and delta.get("function_call"):
            calls = [{"function": delta["function_call"]}]
        new = "".join([*_texts(delta), as_text(delta.get("refusal")), *map(self._add_call, calls)])
        self._has_spoken |= bool(new)
        return new

    def _add_call(self, piece: Json) -> str:
        if piece.get("index") is not None or piece.get("id"):  # some servers number no call
            self._index = piece["id"] if piece.get("index") is None else piece["index"]
        kind = "custom" if piece.get("custom") else "function"
        function = piece.get(kind) or {}
        name, arguments = as_text(function.get("name")), as_text(function.get("arguments", function.get("input")))
        known = (one for one in self._calls if piece.get("id") and not name and one.fields.get("id") == piece["id"])
        call = self._open.get(self._index)
        if call and piece.get("id") != call.fields.get("id"):
            call = next(known, call)
        if not call or call.is_other(piece.get("id"), name, arguments):
            self._calls.append(call := StreamedCall(kind))
        self._open[self._index] = call
        call.fields |= {key: piece[key] for key in ("id", *_SIGNATURES) if piece.get(key)}
        if name and call.names != [name]:  # some repeat the name with every piece
            call.names.append(name)
        call.pieces.append(arguments)
        return name + arguments

    def whole(self) -> Json | None:
        if not self._finish and not (self.ended and (self._calls or self._has_spoken)):
            return None
        message = {name: _joined(name, pieces) for name, pieces in self._deltas.items()}
        message["tool_calls"] = [call.whole() for call in self._calls]
        return self._head | {"choices": [{"message": message, "finish_reason": self._finish}]}


def _joined(name: str, pieces: list[Any]) -> Any:
    if name in _SIGNATURES:
        return next(filter(None, reversed(pieces)), None)
    if name not in _REASONING_LISTS and not (name == "content" and any(isinstance(one, list) for one in pieces)):
        return "".join(map(as_text, pieces))
    lists = (
        piece if isinstance(piece, list) else [{"type": "text", "text": as_text(piece)}] for piece in pieces if piece
    )
    return _merged([part for parts in lists for part in parts])


def _merged(parts: list[Json]) -> list[Json]:
    """Joins the neighbours that are pieces of one text. A signature ends its text, and encrypted parts come whole."""
    merged: list[Json] = []
    for part in parts:
        last = merged[-1] if merged else {}
        is_same = all(last.get(key) == part.get(key) for key in ("type", "index"))
        if not (last and is_same) or "data" in part or last.get("signature"):
            merged.append(dict(part))
            continue
        for key, value in part.items():
            if key in ("text", "summary", "thinking") and isinstance(value, list):  # Mistral's thinking has parts
                last[key] = _merged([*optional_list(last.get(key)), *value])
            elif key in ("text", "summary", "thinking"):
                last[key] = as_text(last.get(key)) + as_text(value)
            elif value:
                last[key] = value
    return merged


new_stream = ChatStream
