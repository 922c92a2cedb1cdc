"""What is sent back to a service after its model has called tools."""

import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalsweep.orchestrator.calls import pricing
from evalsweep.providers.errors import CallError
from evalsweep.providers.http.service import WIRES as FORMATS
from evalsweep.providers.records import Message, ModelSpec, Price, Reply, Request, Tool, ToolCall
from tests.support.server import Response, chat_reply
from tests.support.wires import (
    BODIES,
    KEY,
    MESSAGES,
    MESSAGES_EVENTS,
    RESPONSES,
    WIRES,
    answering,
    assert_fits,
    call,
    candidate,
    chunk,
    model,
    stream_of,
)

ASK = Message("user", "Weather?")
TOOLS = [Tool("look", "Looks.")]
FIRST = Request([ASK], TOOLS, multi_step=True)
OSLO, ROME = {"city": "Oslo"}, {"city": "Rome"}
pytestmark = [pytest.mark.usefixtures("vendor_keys"), pytest.mark.xdist_group("sdks")]


def follow_up(server, settings):
    """The body that answers the calls in the server's reply, which is stored and read back in between."""
    reply = msgspec.json.decode(msgspec.json.encode(call(settings, FIRST)), type=Reply)
    results = [
        Message("tool", f"r{n}", tool_call_id=one.id, name=one.name, is_error=n == 1)
        for n, one in enumerate(reply.tool_calls)
    ]
    call(settings, Request([ASK, reply.as_message(), *results], TOOLS, multi_step=True))
    return server.seen[1].body


def body_for(wire, *messages, **settings):
    provider = {"messages": "anthropic", "gemini": "gemini"}.get(wire, "openai")
    spec = ModelSpec(**{"provider": provider, "model": "m"} | settings)
    return FORMATS[wire].body(spec, Request([ASK, *messages], TOOLS, multi_step=True))


def function(call_id, arguments, name="look", **more):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **more}


def test_chat_sends_back_what_its_sdk_would(server, stream):
    import openai
    from openai.types.chat import CompletionCreateParams

    calls = [function("a", '{"city":  "Oslo"}'), function("b", '{"city": "Rome"}')]
    events = [
        chunk(role="assistant", content="Wait."),
        *(chunk(tool_calls=[one | {"index": n}]) for n, one in enumerate(calls)),
    ]
    whole = chat_reply("Wait.", finish="tool_calls", tool_calls=calls)
    server.respond = lambda request: stream_of([*events, chunk("tool_calls"), "[DONE]"]) if stream else whole
    ours = follow_up(server, model("chat", server, stream=stream))
    server.respond = lambda request: whole
    with openai.OpenAI(base_url=f"{server.url}/v1") as client:
        message = client.chat.completions.create(model="m", messages=[]).choices[0].message
        results = [
            {"role": "tool", "tool_call_id": i, "content": text} for i, text in [("a", "r0"), ("b", "Error: r1")]
        ]
        client.chat.completions.create(model="m", messages=[message, *results])
    assert ours["messages"][1:] == server.seen[-1].body["messages"]
    assert_fits(CompletionCreateParams, ours)


SIGNED = {"extra_content": {"google": {"thought_signature": "sig"}}}
DETAIL = {"type": "reasoning.text", "index": 0, "format": "f"}
SEALED = {"type": "reasoning.encrypted", "index": 0, "data": "x"}


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


@pytest.mark.parametrize(
    ("deltas", "kept"),
    [
        ([{"reasoning_content": "H"}, {"reasoning_content": "m", "channel": "x"}], {"reasoning_content": "Hm"}),
        ([{"content": "<think>H"}, {"content": "m</think>So"}], {"content": "<think>Hm</think>So"}),
        (
            [
                {"reasoning": "H", "reasoning_details": [DETAIL | {"text": "H", "signature": ""}]},
                {"reasoning": "m", "reasoning_details": [DETAIL | {"text": "m"}]},
                {"reasoning_details": [DETAIL | {"signature": "sig"}, SEALED, SEALED]},
            ],
            {"reasoning_details": [DETAIL | {"text": "Hm", "signature": "sig"}, SEALED, SEALED]},
        ),
        (
            [{"content": [thinking("H")]}, {"content": [thinking("m")]}, {"content": "S"}, {"content": "o"}],
            {"content": [thinking("Hm"), {"type": "text", "text": "So"}]},
        ),
    ],
)
def test_streamed_reasoning_goes_back_in_the_field_that_it_came_in(server, deltas, kept):
    called = chunk("tool_calls", tool_calls=[function("a", "{}", index=0, **SIGNED)])
    server.respond = lambda request: stream_of([*(chunk(**delta) for delta in deltas), called, "[DONE]"])
    turn = follow_up(server, model("chat", server, stream=True))["messages"][1]
    assert turn == {"role": "assistant", "content": None, "tool_calls": [function("a", "{}", **SIGNED)]} | kept


@pytest.mark.parametrize("ids", ["ab", ["", ""], "aa"])
@pytest.mark.parametrize("in_pieces", [False, True])
def test_parallel_calls_that_share_an_index_stay_apart(server, ids, in_pieces):
    pieces = []
    for call_id, arguments in zip(ids, map(json.dumps, (OSLO, ROME)), strict=True):
        pieces.append(function(call_id, arguments[:4] if in_pieces else arguments, index=0))
        pieces += [{"index": 0, "function": {"arguments": arguments[4:]}}] * in_pieces
    server.respond = lambda request: stream_of([*(chunk(tool_calls=[one]) for one in pieces), chunk("stop"), "[DONE]"])
    reply = call(model("chat", server, stream=True))
    assert [one.without_id() for one in reply.tool_calls] == [ToolCall("look", OSLO), ToolCall("look", ROME)]


def test_older_and_custom_calls_are_read_and_answered(server, stream):
    custom = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "1"}}
    for message, wanted in [
        ({"function_call": {"name": "look", "arguments": json.dumps(OSLO)}}, ToolCall("look", OSLO, "call_0")),
        ({"tool_calls": [custom]}, ToolCall("sql", "1", "a")),
    ]:
        whole, events = chat_reply(None, **message), [chunk("stop", **message), "[DONE]"]
        server.respond = lambda request, whole=whole, events=events: stream_of(events) if stream else whole
        assert call(model("chat", server, stream=stream)).tool_calls == [wanted]
    server.seen.clear()
    item = {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "1"}
    server.respond = lambda request: RESPONSES | {"output": [item]}
    sent = follow_up(server, model("responses", server))
    assert sent["input"][1:] == [item, {"type": "custom_tool_call_output", "call_id": "a", "output": "r0"}]


THOUGHT = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}
ITEMS = [
    THOUGHT,
    RESPONSES["output"][1] | {"phase": "commentary"},
    *({"type": "function_call", "id": f"fc_{n}", "call_id": n, "name": "look", "arguments": "{ }"} for n in "ab"),
]


def test_responses_sends_back_what_its_sdk_would(server, stream):
    import openai
    from openai.types.responses import ResponseCreateParams

    whole = RESPONSES | {"output": ITEMS}
    unsealed = whole | {"output": [THOUGHT | {"encrypted_content": None}, *ITEMS[1:]]}
    events = [{"type": "response.output_item.done", "item": item} for item in ITEMS]
    events.append({"type": "response.completed", "response": unsealed})
    server.respond = lambda request: stream_of(events) if request.body.get("stream") else whole
    ours = follow_up(server, model("responses", server, stream=stream))
    results = [
        {"type": "function_call_output", "call_id": i, "output": t} for i, t in [("a", "r0"), ("b", "Error: r1")]
    ]
    with openai.OpenAI(base_url=f"{server.url}/v1") as client:
        client.responses.create(model="m", input=[*client.responses.create(model="m", input="").output, *results])
    assert ours["input"][1:] == server.seen[-1].body["input"]
    assert_fits(ResponseCreateParams, ours)


def test_reasoning_that_the_service_could_not_find_again_is_left_out(server):
    server.respond = lambda request: RESPONSES | {"output": [THOUGHT | {"encrypted_content": None}, ITEMS[2], THOUGHT]}
    sent = follow_up(server, model("responses", server))["input"]
    assert sent[1:-1] == [{"type": "function_call", "call_id": "a", "name": "look", "arguments": "{ }"}]


def test_messages_sends_back_what_its_sdk_would(server, stream):
    import anthropic
    from anthropic.types import MessageCreateParams

    more = [{"type": "redacted_thinking", "data": "x"}, {"type": "tool_use", "id": "u", "name": "look", "input": {}}]
    events = [*MESSAGES_EVENTS]
    events[2] = events[2] | {"content_block": {"type": "thinking", "thinking": "", "signature": ""}}
    events.insert(
        4, {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "s"}}
    )
    events[-2:-2] = [{"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(more, 3)]
    whole = MESSAGES | {"content": [*MESSAGES["content"], *more]}
    server.respond = lambda request: stream_of(events) if request.body.get("stream") else whole
    ours = follow_up(server, model("messages", server, stream=stream))
    results = [
        {"type": "tool_result", "tool_use_id": "t", "content": "r0"},
        {"type": "tool_result", "tool_use_id": "u", "content": "r1", "is_error": True},
    ]
    with anthropic.Anthropic(base_url=server.url) as client:
        asked = {"model": "m", "max_tokens": 9}
        content = client.messages.create(**asked, messages=[]).content
        turns = [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        client.messages.create(**asked, messages=turns)
    assert ours["messages"][1:] == server.seen[-1].body["messages"]
    assert ours["cache_control"] == {"type": "ephemeral"}
    assert_fits(MessageCreateParams, ours)


@pytest.mark.parametrize("ids", [[{}, {}], [{"id": "a"}, {"id": "b"}]])
def test_gemini_sends_back_what_its_sdk_would(server, stream, ids):
    from google import genai
    from google.genai import types

    calls = [{"functionCall": {"name": "look", "args": OSLO, **one}} for one in ids]
    calls[0]["thoughtSignature"] = "c2ln"
    whole = candidate({"text": "Wait."}, *calls, finishReason="STOP")
    events = [*map(candidate, [{"text": "Wa"}, {"text": "it."}, *calls]), candidate({"text": ""}, finishReason="STOP")]
    server.respond = lambda request: stream_of(events) if "sse" in request.path else whole
    ours = follow_up(server, model("gemini", server, stream=stream))
    results = [
        types.Part(function_response=types.FunctionResponse(name="look", response=response, **one))
        for one, response in zip(ids, [{"output": "r0"}, {"error": "r1"}], strict=True)
    ]
    with genai.Client(api_key=KEY, http_options={"base_url": server.url}) as client:
        content = client.models.generate_content(model="m", contents="?").candidates[0].content
        client.models.generate_content(model="m", contents=[content, types.UserContent(results)])
    assert ours["contents"][1:] == server.seen[-1].body["contents"]


@pytest.mark.parametrize("wire", WIRES)
def test_a_turn_is_kept_only_for_a_trial_of_many_steps_and_without_keys(server, wire):
    server.respond = lambda request: json.loads(json.dumps(BODIES[wire]).replace("Oslo", KEY))
    assert call(model(wire, server)).native is None
    kept = str(call(model(wire, server), FIRST).native)
    assert "***" in kept
    assert KEY not in kept
    assert "cache_control" not in server.seen[0].body


def exchanged(wire, body):
    """The id and arguments of each call in a body, and the id and text of each result."""
    if wire == "chat":
        calls = [
            (c["id"], json.loads(c["function"]["arguments"])) for m in body["messages"] for c in m.get("tool_calls", ())
        ]
        return calls, [(m["tool_call_id"], m["content"]) for m in body["messages"] if m["role"] == "tool"]
    if wire == "responses":
        calls = [(i["call_id"], json.loads(i["arguments"])) for i in body["input"] if "arguments" in i]
        return calls, [(i["call_id"], i["output"]) for i in body["input"] if "output" in i]
    blocks = [block for turn in body["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    calls = [(b["id"], b["input"]) for b in blocks if b["type"] == "tool_use"]
    return calls, [(b["tool_use_id"], b["content"]) for b in blocks if b["type"] == "tool_result"]


IDS = st.sampled_from([None, "", "a", "call_0", "call00001", "no spaces!", "x" * 99])
CALLS = st.builds(ToolCall, st.just("look"), st.sampled_from([OSLO, {}, '{"cut', [1], None]), IDS)


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
@given(steps=st.lists(st.lists(CALLS, max_size=3), min_size=1, max_size=3))
def test_any_history_becomes_one_that_services_accept(wire, steps):
    messages, texts, before = [], [], []
    for calls in steps:
        results = [Message("tool", f"r{len(texts) + n}", tool_call_id=one.id) for n, one in enumerate(calls)]
        texts += [result.text for result in results]
        messages += [Message("assistant", "", calls), *(results or [ASK])]
        body = body_for(wire, *messages)
        turns = body.get("messages") or body["input"]
        assert turns[: len(before)] == before
        before = turns
    calls, results = exchanged(wire, body)
    assert results == [(call_id, text) for (call_id, _), text in zip(calls, texts, strict=True)]
    assert len(dict(calls)) == len(calls)
    assert all(re.fullmatch(r"[\w-]{1,40}", call_id) and isinstance(given, dict) for call_id, given in calls)
    assert all(turn.get("content", "none") or turn["tool_calls"] for turn in turns)


def test_history_from_a_case_follows_each_vendors_rule():
    from anthropic.types import MessageCreateParams
    from openai.types.chat import CompletionCreateParams
    from openai.types.responses import ResponseCreateParams

    calls = [ToolCall("look", OSLO, "call_a"), ToolCall("look", ROME, "call_b"), ToolCall("pay", {})]
    results = [Message("tool", "Warm", tool_call_id="call_b"), Message("tool", "Cold", tool_call_id="call_a")]
    history = [Message("assistant", "Wait.", calls), *results]
    asked, answered = (turn["parts"] for turn in body_for("gemini", *history)["contents"][1:])
    assert [part.get("thoughtSignature") for part in asked] == [None, "skip_thought_signature_validator", None, None]
    assert [part["functionResponse"] for part in answered] == [
        {"name": "look", "response": {"output": "Cold"}},
        {"name": "look", "response": {"output": "Warm"}},
        {"name": "pay", "response": {"error": "This call was not run."}},
    ]
    for_mistral, _ = exchanged("chat", body_for("chat", *history, model="mistral-small"))
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", call_id) for call_id, _ in for_mistral)
    assert body_for("chat", *history, provider="deepseek")["messages"][1]["reasoning_content"] == ""
    assert "reasoning_content" not in body_for("chat", *history)["messages"][1]
    compatible = body_for("chat", *history, base_url="https://generativelanguage.googleapis.com/v1beta/openai")
    assert "skip_thought" in str(compatible["messages"][1]["tool_calls"][0]["extra_content"])
    for wire, kind in [
        ("chat", CompletionCreateParams),
        ("responses", ResponseCreateParams),
        ("messages", MessageCreateParams),
    ]:
        assert_fits(kind, body_for(wire, *history))


def test_the_prompt_cache_is_asked_for_where_it_must_be():
    assert "cache_control" not in body_for("messages", prompt_cache=False)
    hour = {"type": "ephemeral", "ttl": "1h"}
    assert body_for("messages", params={"cache_control": hour})["cache_control"] == hour
    assert "cache_control" not in body_for("messages", params={"system": [{"text": "a", "cache_control": hour}]})
    marked = [{"type": "text", "text": "Weather?", "cache_control": {"type": "ephemeral"}}]
    assert body_for("chat", provider="openrouter", model="anthropic/claude-x")["messages"][0]["content"] == marked
    assert "cache_control" not in str(body_for("chat", provider="openrouter", model="openai/gpt-x"))


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        ('{"name": "look", "arguments": {"town": 1}}', {"town": 1}),
        ('{"name": "look", "arguments": {"town"}}', '{"town"}'),
        ('<function=look>{"town": 1}</function>', {"town": 1}),
    ],
)
def test_a_call_that_groq_refuses_goes_back_to_the_model(server, stream, written, arguments):
    error = {"error": {"code": "tool_use_failed", "message": "Bad call", "failed_generation": written}}
    server.respond = lambda request: stream_of([error]) if stream else Response(400, error)
    settings = model("chat", server, stream=stream)
    assert call(settings, FIRST).tool_calls == [ToolCall("look", arguments, "call_0")]
    with pytest.raises(CallError, match="Bad call"):
        call(settings)


@pytest.mark.parametrize("wire", WIRES)
def test_the_worst_cost_covers_every_byte_of_a_loop(server, wire):
    server.respond = answering(wire)
    native = json.loads(json.dumps(call(model(wire, server), FIRST).native).replace("Snow", "x" * 9000))
    history = [
        Message("assistant", "", [ToolCall("look", {"city": "y" * 9000}, "c")]),
        Message("tool", "z" * 9000, tool_call_id="c"),
        Message("assistant", "Snow", [ToolCall("look", OSLO, "t")], native=native),
    ]
    request, sent = Request([ASK, *history], TOOLS, multi_step=True), len(json.dumps(body_for(wire, *history)))
    spec = ModelSpec(provider="openai", price=Price(1e6, 0))
    assert pricing.worst_cost(spec, request) > sent > 27_000
    assert 27_000 < 4 * pricing.likely_prompt_tokens(request) < 28_000
    assert 27_000 < request.size < 28_000


def test_a_mock_calls_tools_and_then_answers():
    rules = [
        {"when": r"order (\w+)", "call": {"name": "find", "arguments": {"id": r"#\1"}}},
        {"when": "damaged", "call": [{"name": "refund"}, {"name": "mail"}], "say": "Done: {{ result }}"},
    ]
    settings, messages, seen = {"provider": "mock", "params": {"rules": rules}}, [Message("user", "My order A7?")], []
    while (reply := call(settings, Request(messages, multi_step=True))).tool_calls:
        seen.append([one.without_id() for one in reply.tool_calls])
        messages += [reply.as_message(), *(Message("tool", "damaged", tool_call_id=one.id) for one in reply.tool_calls)]
    assert seen == [[ToolCall("find", {"id": "#A7"})], [ToolCall("refund", {}), ToolCall("mail", {})]]
    assert reply.text == "Done: damaged"
    assert call({"provider": "echo"}, Request(messages)).text == "damaged"
