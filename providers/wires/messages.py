"""Anthropic's Messages API."""

from typing import Any

from evalsweep.providers.records import ImagePart, Json, Message, ModelSpec, Reply, Request, Usage, as_text, system_of
from evalsweep.providers.wires import endings, history, params, schemas
from evalsweep.providers.wires.fields import optional_text, split_usage, tier_name, token_count, tool_call

HEADERS = {"anthropic-version": "2023-06-01"}  # the later version refuses any temperature
VERTEX_VERSION = "vertex-2023-10-16"  # likewise
STREAMING: Json = {"stream": True}
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
DEFAULT_MAX_TOKENS = 4096  # the API demands a cap
LONGEST_UNSTREAMED = 21_333  # tokens; more may take over ten minutes, in which an idle connection is dropped
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


def body(spec: ModelSpec, request: Request) -> Json:
    turns = []
    for message, results in history.turns(spec, request):
        if message.role != "system":
            turns.append(_assistant_turn(message) if message.native or results else _turn(message))
        if results:
            turns.append({"role": "user", "content": [_result(result) for result in results]})
    body = {"model": spec.model, "max_tokens": DEFAULT_MAX_TOKENS, "messages": turns}
    body |= params.renamed(spec, "max_tokens", stop="stop_sequences")
    if spec.provider == "vertex":
        del body["model"]  # it is in the address
        body.setdefault("anthropic_version", VERTEX_VERSION)
        if history.wants_cache(spec, request):
            params.mark_for_cache(turns)
    elif history.wants_cache(spec, request):
        body["cache_control"] = {"type": "ephemeral"}
    if system := system_of(request):
        body["system"] = system
    if request.tools:
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": schemas.parameters_of(tool)}
            for tool in request.tools
        ]
        params.extend(body, "tools", tools)
    if request.schema is not None:
        wanted = {"type": "json_schema", "schema": schemas.for_anthropic(request.schema)}
        params.merge(body, "output_config", {"format": wanted})
    return body


def _assistant_turn(message: Message) -> Json:
    received = message.native or [
        {"type": "text", "text": message.text},
        *({"type": "tool_use"} for _ in message.tool_calls),
    ]
    blocks = [
        block | {"id": call.id, "name": call.name, "input": history.arguments_object(call)} if call else block
        for block, call in history.with_calls(received, message, lambda block: block["type"] == "tool_use")
        if block["type"] != "text" or as_text(block["text"]).strip()
    ]
    return {"role": "assistant", "content": blocks}


def _result(result: Message) -> Json:
    text = result.text if result.text.strip() else history.NOTHING
    block = {"type": "tool_result", "tool_use_id": result.tool_call_id, "content": text}
    return block | {"is_error": True} if result.is_error else block


def _turn(message: Message) -> Json:
    if isinstance(message.content, str):
        return {"role": message.role, "content": message.content}
    parts = [
        {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.data}}
        if isinstance(part, ImagePart)
        else {"type": "text", "text": part.text}
        for part in message.content
        if isinstance(part, ImagePart) or part.text.strip()  # a blank text block is a 400
    ]
    return {"role": message.role, "content": parts}


def bill(body: Json) -> Reply:
    return Reply("", usage=_usage(body.get("usage")), tier=_tier(body.get("usage")))


def reply(body: Json) -> Reply:
    if not isinstance(blocks := body["content"], list):
        raise TypeError
    reason = optional_text(body.get("stop_reason"))
    answer = "".join(as_text(block["text"]) for block in blocks if block["type"] == "text")
    thinking = "".join(as_text(block.get("thinking")) for block in blocks if block["type"] == "thinking")
    details = body.get("stop_details") or {}
    return Reply(
        answer,
        reasoning=thinking or None,
        tool_calls=[
            tool_call(block["name"], block.get("input"), block.get("id"))
            for block in blocks
            if block["type"] == "tool_use"
        ],
        refusal=as_text(details.get("explanation") or details.get("category") or reason)
        if reason == "refusal"
        else None,
        finish_reason=endings.meaning(reason),
        model=optional_text(body.get("model")),
        usage=_usage(body.get("usage")),
        tier=_tier(body.get("usage")),
    )


def _tier(usage: Any) -> str | None:
    if not isinstance(usage, dict):
        return None
    return tier_name("fast" if usage.get("speed") == "fast" else usage.get("service_tier"), usage.get("inference_geo"))


def continuation(sent: Json, received: Json) -> Json | None:
    """The request that goes on with a turn which the service paused while it ran tools of its own."""
    if received.get("stop_reason") != "pause_turn" or not _runs_tools(sent):
        return None
    return sent | {"messages": [*sent["messages"], {"role": "assistant", "content": native(received)}]}


def _runs_tools(sent: Json) -> bool:
    return "mcp_servers" in sent or any("input_schema" not in tool for tool in sent.get("tools") or ())


def joined(paused: Json, rest: Json) -> Json:
    """One reply from two parts of a turn."""
    first, second = paused.get("usage") or {}, rest.get("usage") or {}
    sums = {name: count + (second.get(name) or 0) for name, count in first.items() if type(count) is int}
    usage = second | sums | {"iterations": _compactions(first) + _compactions(second)} if first and second else None
    return rest | {"content": [*paused["content"], *rest["content"]], "usage": usage}


def native(body: Json) -> list[Json]:
    return [
        block | {"input": tool_call("", block["input"], None).arguments}
        if "input" in block
        else block  # a stream's is text
        for block in body["content"]
    ]


def _compactions(usage: Json) -> list[Json]:
    """What summarising the context used. It is billed, and left out of the counts at the top."""
    steps = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
    return [step for step in steps if isinstance(step, dict) and step.get("type") == "compaction"]


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict) or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    try:
        parts = [usage, *_compactions(usage)]
        fresh, read, written, output = (sum(token_count(part, name) for part in parts) for name in _COUNTS)
        prompt = fresh + read + written  # here alone the input leaves the cache out
        thinking = token_count(usage, "output_tokens_details", "thinking_tokens")
        return split_usage(prompt, output, read, written, thinking)
    except ValueError:
        return None


class MessagesStream:
    """Joins streamed events into the body that an unstreamed call would have had."""

    def __init__(self) -> None:
        self.ended = self.is_cut = False
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[Any, tuple[Json, list[str]]] = {}

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                self._message = dict(event["message"])
                # Its output count is only a start, which must not pass for the total.
                self._usage = {**(self._message.get("usage") or {}), "output_tokens": None}
            case "content_block_start":
                self._blocks[event["index"]] = (dict(event["content_block"]), [])
            case "content_block_delta" if field := _DELTAS.get(event["delta"]["type"]):
                piece = as_text(event["delta"][field])
                kind = "tool_use" if field == "partial_json" else field
                self._blocks.setdefault(event["index"], ({"type": kind}, []))[1].append(piece)
                return piece
            case "content_block_delta" if event["index"] in self._blocks:
                block, delta = self._blocks[event["index"]][0], event["delta"]
                if delta["type"] == "signature_delta":
                    block["signature"] = as_text(block.get("signature")) + delta["signature"]
                elif delta["type"] == "citations_delta":
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case "message_delta":
                self._message |= event["delta"]
                self._usage |= {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
            case "message_stop":
                self.ended = True
        return ""

    def whole(self) -> Json | None:
        if not self.ended or not self._message:
            return None
        for block, pieces in self._blocks.values():
            if block["type"] in ("text", "thinking"):
                block[block["type"]] = as_text(block.get(block["type"])) + "".join(pieces)
            elif any(pieces):
                block["input"] = "".join(pieces)
        return self._message | {"content": [block for block, _ in self._blocks.values()], "usage": self._usage}


new_stream = MessagesStream
