"""Google's generateContent."""

from typing import Any

from evalsweep.providers.records import ImagePart, Json, Message, ModelSpec, Reply, Request, Usage, as_text, system_of
from evalsweep.providers.wires import endings, history, params, schemas
from evalsweep.providers.wires.fields import (
    first_choice,
    optional_list,
    optional_text,
    split_usage,
    tier_name,
    token_count,
    tool_call,
)

HEADERS: dict[str, str] = {}
STREAMING: Json = {}  # the address asks for it
_OUTSIDE_CONFIG = {
    "safetySettings",
    "tools",
    "toolConfig",
    "systemInstruction",
    "cachedContent",
    "serviceTier",
    "store",
    "labels",
    "modelArmorConfig",
    "cacheControl",
    "continuationToken",
}


def settings(spec: ModelSpec) -> Json:
    """The params, each in its place. Most belong in `generationConfig`, and may be written with or without it."""
    named = {
        params.camel(name): value for name, value in params.renamed(spec, "maxOutputTokens", "stopSequences").items()
    }
    nested = named.pop("generationConfig", None)
    if "n" in named:
        named["candidateCount"] = named.pop("n")
    config = {params.camel(name): value for name, value in nested.items()} if isinstance(nested, dict) else {}
    config |= {name: value for name, value in named.items() if name not in _OUTSIDE_CONFIG}
    outside = {name: value for name, value in named.items() if name in _OUTSIDE_CONFIG}
    return outside | {"generationConfig": config} if config else outside


def body(spec: ModelSpec, request: Request) -> Json:
    contents = []
    for message, results in history.turns(spec, request):
        if message.native or results:
            contents += _exchange(message, results)
        elif message.role != "system":
            contents.append(_turn(message))
    body = {"contents": contents} | settings(spec)
    if system := system_of(request):
        params.merge(body, "systemInstruction", {"parts": [{"text": system}]})
    if request.tools:
        functions = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": schemas.parameters_of(tool)}
            for tool in request.tools
        ]
        params.extend(body, "tools", [{"functionDeclarations": functions}])
    if request.schema is not None:
        wanted = {"responseMimeType": "application/json", "responseJsonSchema": request.schema}
        params.merge(body, "generationConfig", wanted)
    return body


def _exchange(message: Message, results: list[Message]) -> list[Json]:
    """The model's turn, and the results of its calls. A call has an id only if the service gave it one."""
    parts, responses = list[Json](), list[Json]()
    received = message.native or _unsigned(message)
    for part, call in history.with_calls(received, message, lambda part: part.get("functionCall")):
        if not call:
            parts.append(part)
            continue
        named = {"id": call.id, "name": call.name} if part["functionCall"].get("id") else {"name": call.name}
        parts.append(part | {"functionCall": named | {"args": history.arguments_object(call)}})
        result = results[len(responses)]
        response = {"error" if result.is_error else "output": result.text}
        responses.append({"functionResponse": named | {"response": response}})
    return [{"role": role, "parts": some} for role, some in (("model", parts), ("user", responses)) if some]


def _unsigned(message: Message) -> list[Json]:
    calls: list[Json] = [{"functionCall": {"name": call.name}} for call in message.tool_calls]
    calls[0]["thoughtSignature"] = history.UNSIGNED
    return [{"text": message.text}, *calls] if message.text else calls


def _turn(message: Message) -> Json:
    parts = [
        {"inlineData": {"mimeType": part.media_type, "data": part.data}}
        if isinstance(part, ImagePart)
        else {"text": part.text}
        for part in message.parts
    ]
    return {"role": "model" if message.role == "assistant" else "user", "parts": parts}


def bill(body: Json) -> Reply:
    return Reply("", usage=_usage(body.get("usageMetadata"), answered=False), tier=_tier(body.get("usageMetadata")))


def reply(body: Json) -> Reply:
    blocked = _block_reason(body)
    candidate = {} if blocked else body["candidates"][0]
    parts, reason = _parts(candidate), optional_text(candidate.get("finishReason"))
    if not (parts or reason or blocked):
        raise ValueError
    functions = [part["functionCall"] for part in parts if part.get("functionCall")]
    finish = "content_filter" if blocked else endings.meaning(reason)
    answer = "".join(as_text(part.get("text")) for part in parts if not part.get("thought"))
    usage = body.get("usageMetadata")
    return Reply(
        answer,
        reasoning="".join(as_text(part.get("text")) for part in parts if part.get("thought")) or None,
        tool_calls=[tool_call(function["name"], function.get("args"), function.get("id")) for function in functions],
        refusal=(blocked or reason) if finish == "content_filter" else None,
        finish_reason="tool_calls" if functions and finish == "stop" else finish,
        model=optional_text(body.get("modelVersion")),
        usage=_usage(usage, answered=bool(answer or functions)),
        tier=_tier(usage),
    )


def native(body: Json) -> list[Json]:
    """The parts, with a stream's pieces of text joined. A signature stays on the part that carried it."""
    parts: list[Json] = []
    for part in _parts(first_choice(body.get("candidates"))):
        if part.keys() - {"text", "thought"}:
            parts.append(part)
        elif parts and parts[-1] | {"text": ""} == part | {"text": ""}:
            parts[-1] = part | {"text": as_text(parts[-1].get("text")) + as_text(part.get("text"))}
        elif part.get("text"):
            parts.append(part)
    return parts


def _block_reason(body: Json) -> str | None:
    return optional_text((body.get("promptFeedback") or {}).get("blockReason"))


def _parts(candidate: Json) -> list[Json]:
    return optional_list((candidate.get("content") or {}).get("parts"))


def _tier(usage: Any) -> str | None:
    return tier_name(usage.get("serviceTier") or usage.get("trafficType")) if isinstance(usage, dict) else None


def _usage(usage: Any, answered: bool) -> Usage | None:
    try:
        prompt = token_count(usage, "promptTokenCount")
        all_input, thoughts = (
            prompt + token_count(usage, "toolUsePromptTokenCount"),
            token_count(usage, "thoughtsTokenCount"),
        )
        output = max(
            token_count(usage, "candidatesTokenCount") + thoughts, token_count(usage, "totalTokenCount") - all_input
        )
        cached = token_count(usage, "cachedContentTokenCount")
        adds_up = token_count(usage, "totalTokenCount") == all_input + output
    except ValueError:
        return None
    if not prompt or (answered and output == thoughts and not adds_up):  # a count was left out that can't be 0
        return None
    return split_usage(all_input, output, cached, reasoning=thoughts)


class GeminiStream:
    """Joins streamed events into the body that an unstreamed call would have had."""

    def __init__(self) -> None:
        self.ended = False  # there is no last event, and the usage may follow the finish reason
        self.is_cut = False
        self._head: Json = {}
        self._parts: list[Json] = []
        self._finish: Any = None

    def add(self, event: Json) -> str:
        self._head |= event
        candidate = first_choice(event.get("candidates"))
        self._finish = candidate.get("finishReason") or self._finish
        self._parts += (parts := _parts(candidate))
        return "".join(as_text(part.get("text", part.get("functionCall"))) for part in parts)

    def whole(self) -> Json | None:
        if not self._finish and not _block_reason(self._head):
            return None
        return self._head | {"candidates": [{"content": {"parts": self._parts}, "finishReason": self._finish}]}


new_stream = GeminiStream
