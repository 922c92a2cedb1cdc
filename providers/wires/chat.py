"""OpenAI's Chat Completions, which most services and local servers also speak."""

from collections import defaultdict
from typing import Any

from evalsweep.providers.records import ImagePart, Json, Message, ModelSpec, Reply, Request, Tool, Usage, as_text
from evalsweep.providers.vendors import VENDORS
from evalsweep.providers.wires import params, schemas
from evalsweep.providers.wires.fields import (
    ErrorInReply,
    first_choice,
    optional_list,
    optional_text,
    split_usage,
    token_count,
    tool_call,
)

HEADERS: dict[str, str] = {}
STREAMING: Json = {"stream": True, "stream_options": {"include_usage": True}}
_FINISH = {"model_length": "length", "max_tokens": "length", "function_call": "tool_calls"}
_CACHED_TOKENS = (  # each is a part of `prompt_tokens`, and a service may send more than one
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),  # DeepSeek
    ("cached_tokens",),  # Moonshot
    ("num_cached_tokens",),  # Mistral
    ("prompt_token_details", "cached_tokens"),  # Mistral's other spelling
)


def body(spec: ModelSpec, request: Request) -> Json:
    body: Json = {"model": spec.model, "messages": [_turn(message) for message in request.messages]}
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


def reply(body: Json) -> Reply:
    choice = body["choices"][0]
    finish = _finish_of(choice)
    message = (choice.get("message") or {}) if finish == "content_filter" else choice["message"]
    answer, reasoning = _texts(message)
    calls = [(call["function"], call.get("id")) for call in optional_list(message.get("tool_calls"))]
    return Reply(
        answer,
        reasoning=reasoning or None,
        tool_calls=[tool_call(call["name"], call.get("arguments"), call_id) for call, call_id in calls],
        refusal=optional_text(message.get("refusal")),
        finish_reason=finish and _FINISH.get(finish, finish),
        model=optional_text(body.get("model")),
        usage=_usage(body.get("usage")),
    )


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
        read = max([token_count(usage, *path) for path in _CACHED_TOKENS if path[0] in usage], default=0)
        written = token_count(usage, "prompt_tokens_details", "cache_write_tokens")
    except ValueError:
        return None
    return split_usage(prompt, output + unlisted, read, written, reasoning or unlisted)


class ChatStream:
    """Joins streamed events into the body that an unstreamed call would have had."""

    def __init__(self) -> None:
        self.ended = False  # by `[DONE]` alone, since the usage follows the finish reason
        self._head: Json = {}
        self._finish: str | None = None
        self._texts: dict[str, list[str]] = {"content": [], "reasoning": [], "refusal": []}
        self._calls: dict[Any, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        self._ids: dict[Any, Any] = {}
        self._call: Any = 0

    def add(self, event: Json) -> str:
        groq = event.get("x_groq") or {}
        if groq.get("error"):
            raise ErrorInReply(groq["error"])
        choice = first_choice(event.get("choices"))
        usage = event.get("usage") or groq.get("usage") or choice.get("usage")  # the last is Moonshot's place
        head = {"model": event.get("model"), "usage": usage}
        self._head |= {name: value for name, value in head.items() if value}
        self._finish = _finish_of(choice) or self._finish
        delta = choice.get("delta") or {}
        new = [*_texts(delta), as_text(delta.get("refusal"))]
        for pieces, piece in zip(self._texts.values(), new, strict=True):
            pieces.append(piece)
        return "".join([*new, *map(self._add_call, optional_list(delta.get("tool_calls")))])

    def _add_call(self, call: Json) -> str:
        if call.get("index") is not None or call.get("id"):  # some servers number no call
            self._call = call["id"] if call.get("index") is None else call["index"]
        if call.get("id"):
            self._ids[self._call] = call["id"]
        function = call.get("function") or {}
        name, arguments = as_text(function.get("name")), as_text(function.get("arguments"))
        names, pieces = self._calls[self._call]
        if names != [name]:  # some repeat the name with every piece
            names.extend(filter(None, [name]))
        pieces.append(arguments)
        return name + arguments

    def whole(self) -> Json | None:
        if not self._finish and not (self.ended and (self._calls or any(map(any, self._texts.values())))):
            return None
        calls = [
            {"id": self._ids.get(key), "function": {"name": "".join(name), "arguments": "".join(rest)}}
            for key, (name, rest) in self._calls.items()
        ]
        message = {name: "".join(pieces) for name, pieces in self._texts.items()} | {"tool_calls": calls}
        return self._head | {"choices": [{"message": message, "finish_reason": self._finish}]}


new_stream = ChatStream
