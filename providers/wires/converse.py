"""Amazon Bedrock's Converse API."""

import json
import re
from typing import Any

from evalsweep.providers.records import (
    ImagePart,
    Json,
    Message,
    ModelSpec,
    Reply,
    Request,
    Tool,
    Usage,
    as_text,
    system_of,
)
from evalsweep.providers.wires import endings, history, params, schemas
from evalsweep.providers.wires.fields import (
    optional_list,
    optional_text,
    split_usage,
    tier_name,
    token_count,
    tool_call,
)

HEADERS: dict[str, str] = {}
STREAMING: Json = {}  # the address asks for it
_INFERENCE = {"maxTokens", "temperature", "topP", "stopSequences"}
_TOP_LEVEL = {
    *("system", "inferenceConfig", "toolConfig", "guardrailConfig", "outputConfig", "performanceConfig", "serviceTier"),
    *("additionalModelRequestFields", "additionalModelResponseFieldPaths", "promptVariables", "requestMetadata"),
    "projectIdentifier",
}


def settings(spec: ModelSpec) -> Json:
    """The params, each in its place. Those that Converse does not know, such as `thinking`, go to the model itself."""
    given = params.renamed(spec, "maxTokens", "stopSequences")
    placed = {params.camel(name): value for name, value in given.items() if params.camel(name) in _TOP_LEVEL}
    for name, value in given.items():
        if params.camel(name) in _INFERENCE:
            params.merge(placed, "inferenceConfig", {params.camel(name): value})
        elif params.camel(name) not in _TOP_LEVEL:
            params.merge(placed, "additionalModelRequestFields", {name: value})
    if isinstance(placed.get("serviceTier"), str):
        placed["serviceTier"] = {"type": placed["serviceTier"]}
    return placed


def body(spec: ModelSpec, request: Request) -> Json:
    body: Json = {"messages": _messages(spec, request)} | settings(spec)
    if system := system_of(request):
        body["system"] = [{"text": system}]
    called = dict.fromkeys(call.name for message in request.messages for call in message.tool_calls)
    if tools := request.tools or ([] if "toolConfig" in body else [*map(Tool, called)]):  # calls in history need them
        config = dict(body.get("toolConfig") or {})
        params.extend(config, "tools", [{"toolSpec": _tool_spec(tool)} for tool in tools])
        body["toolConfig"] = config
    if request.schema is not None:
        schema = {"name": "answer", "schema": json.dumps(schemas.for_anthropic(request.schema), ensure_ascii=False)}
        params.merge(body, "outputConfig", {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}})
    return body


def _tool_spec(tool: Tool) -> Json:
    described = {"description": tool.description} if tool.description else {}  # an empty one is refused
    return {"name": tool.name, **described, "inputSchema": {"json": schemas.parameters_of(tool)}}


def _messages(spec: ModelSpec, request: Request) -> list[Json]:
    sent: list[Json] = []
    for message, results in history.turns(spec, request):
        for role, blocks in ((message.role, _blocks(spec, message)), ("user", [_result(spec, one) for one in results])):
            if sent and sent[-1]["role"] == role:  # the roles must alternate
                sent[-1]["content"] += blocks
            elif blocks and role != "system":
                sent.append({"role": role, "content": blocks})
    if sent and history.wants_cache(spec, request) and "claude" in spec.model:
        sent[-1]["content"].append({"cachePoint": {"type": "default"}})
    return sent


def _blocks(spec: ModelSpec, message: Message) -> list[Json]:
    said: list[Json] = [
        {"image": {"format": part.media_type.removeprefix("image/"), "source": {"bytes": part.data}}}
        if isinstance(part, ImagePart)
        else {"text": part.text}
        for part in message.parts
    ]
    received = message.native or [*said, *({"toolUse": {}} for _ in message.tool_calls)]
    blocks = [
        {"toolUse": {"toolUseId": call.id, "name": call.name, "input": history.arguments_object(call)}}
        if call
        else block
        for block, call in history.with_calls(received, message, _is_call)
        if as_text(block.get("text", "none")).strip()  # a blank text is refused, and so is R1's own reasoning
        and not ("reasoningContent" in block and "deepseek.r1" in spec.model)
    ]
    return blocks or [{"text": history.NOTHING}]


def _is_call(block: Json) -> bool:
    return "toolUse" in block and block["toolUse"].get("type") != "server_tool_use"


def _result(spec: ModelSpec, result: Message) -> Json:
    is_flagged = result.is_error and re.search("claude|nova", spec.model)  # other models refuse a status
    text = result.text if is_flagged else history.result_text(result)
    block = {"toolUseId": result.tool_call_id, "content": [{"text": text if text.strip() else history.NOTHING}]}
    return {"toolResult": block | {"status": "error"} if is_flagged else block}


def bill(body: Json) -> Reply:
    return Reply("", usage=_usage(body.get("usage")), tier=tier_name((body.get("serviceTier") or {}).get("type")))


def reply(body: Json) -> Reply:
    blocks, reason = native(body), optional_text(body.get("stopReason"))
    finish = endings.meaning(reason)
    cited = (block.get("citationsContent", {}).get("content") or [block] for block in blocks)
    thoughts = (block.get("reasoningContent", {}).get("reasoningText", {}).get("text") for block in blocks)
    uses = [block["toolUse"] for block in blocks if _is_call(block)]
    return Reply(
        "".join(as_text(part.get("text")) for parts in cited for part in parts),
        reasoning="".join(map(as_text, thoughts)) or None,
        tool_calls=[tool_call(use["name"], use.get("input"), use.get("toolUseId")) for use in uses],
        refusal=reason if finish == "content_filter" else None,
        finish_reason=finish,
        usage=_usage(body.get("usage")),
        tier=tier_name((body.get("serviceTier") or {}).get("type")),
    )


def native(body: Json) -> list[Json]:
    return optional_list(body["output"]["message"]["content"])


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict) or usage.get("inputTokens") is None or usage.get("outputTokens") is None:
        return None
    try:
        read, written = token_count(usage, "cacheReadInputTokens"), token_count(usage, "cacheWriteInputTokens")
        prompt = token_count(usage, "inputTokens") + read + written  # the input leaves the cache out
        return split_usage(prompt, token_count(usage, "outputTokens"), read, written)
    except ValueError:
        return None


class ConverseStream:
    """Joins streamed events into the body that an unstreamed call would have had."""

    def __init__(self) -> None:
        self.ended = self.is_cut = False
        self._head: Json = {}
        self._starts: dict[Any, Json] = {}  # these two are by the block's index
        self._pieces: dict[Any, dict[str, list[str]]] = {}

    def add(self, event: Json) -> str:
        kind, index = event["type"], event.get("contentBlockIndex", 0)
        if kind in ("messageStop", "metadata"):
            self._head |= event
            self.ended = "stopReason" in self._head and "usage" in self._head
        elif kind == "contentBlockStart":
            self._starts[index] = event["start"]
            self._pieces.setdefault(index, {})
        elif kind == "contentBlockDelta":
            delta = event["delta"]
            new = {"answer": delta.get("text"), **delta.get("toolUse", {}), **delta.get("reasoningContent", {})}
            for name, piece in new.items():
                if piece is not None:
                    self._pieces.setdefault(index, {}).setdefault(name, []).append(as_text(piece))
            return "".join(map(as_text, new.values()))
        return ""

    def whole(self) -> Json | None:
        if "stopReason" not in self._head:
            return None
        return self._head | {"output": {"message": {"content": [self._block(index) for index in self._pieces]}}}

    def _block(self, index: Any) -> Json:
        fields = {name: "".join(pieces) for name, pieces in self._pieces[index].items()}
        if use := self._starts.get(index, {}).get("toolUse"):
            return {"toolUse": use | {"input": tool_call("", fields.get("input"), None).arguments}}
        if "redactedContent" in fields:
            return {"reasoningContent": fields}
        if fields.keys() & {"text", "signature"}:
            return {"reasoningContent": {"reasoningText": {"text": "", **fields}}}
        return {"text": fields.get("answer", "")}


new_stream = ConverseStream
