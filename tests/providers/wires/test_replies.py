"""Odd, hostile and huge replies: each is stored whole or refused clearly."""

import gzip
import json
import os
import threading
import tracemalloc
from contextlib import AbstractContextManager
from pathlib import Path

import anyio
import msgspec
import pytest

from evalsweep.providers.connect import scrub_error, scrub_reply
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http import streaming
from evalsweep.providers.http.service import Service
from evalsweep.providers.records import Message, ModelSpec, Reply, Request, ToolCall, Usage
from evalsweep.providers.secrets.keys import Keys
from tests.support.fuzzing import damaged, spliced, trials
from tests.support.server import Response, chat_reply, messages_reply, refusal
from tests.support.wires import (
    BODIES,
    CHAT_EVENTS,
    CONVERSE,
    CONVERSE_EVENTS,
    EVENTS,
    EXPECTED,
    HELLO,
    RESPONSES,
    WIRES,
    answering,
    call,
    candidate,
    chunk,
    event_bytes,
    frame,
    model,
    stream_of,
)

pytestmark = pytest.mark.usefixtures("evals")  # for its clean environment
SPECS = {
    "chat": ModelSpec(provider="openrouter"),
    "responses": ModelSpec(provider="openai", api="responses"),
    "messages": ModelSpec(provider="anthropic"),
    "gemini": ModelSpec(provider="gemini"),
    "converse": ModelSpec(provider="bedrock", model="m"),
}


def service_for(wire):
    """For parsing alone: it reads no key and opens no connection."""
    keys = Keys(Path("nowhere"))
    own = {"base_url": "http://127.0.0.1:9", "headers": {"authorization": "none"}}
    return Service(msgspec.structs.replace(SPECS[wire], **own), keys), keys


class Received(AbstractContextManager):
    """A 200 that arrives in exactly these chunks, which a socket would join."""

    status, is_success = 200, True

    def __init__(self, chunks, kind="application/json"):
        self.chunks, self.headers = iter(chunks), {"content-type": kind}

    async def read_chunk(self, limit):
        return next(self.chunks, b"")

    async def read(self):
        return b"".join(self.chunks)

    def __exit__(self, *failure):
        pass


def calling(arguments):
    return chat_reply("Sure.", tool_calls=[{"function": {"name": "f", "arguments": arguments}}])


def said(*parts, **more):
    return {"type": "message", "content": [*parts], **more}


def text(words):
    return {"type": "output_text", "text": words}


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
FILTERED = {"text": "", "finish_reason": "content_filter"}
CUT = {"text": "", "finish_reason": "length"}


@pytest.mark.parametrize(
    ("wire", "body", "fields"),
    [
        ("chat", chat_reply(None, finish="length"), CUT),
        ("chat", chat_reply(0), {"text": "0"}),
        ("chat", chat_reply(False), {"text": "false"}),
        ("chat", chat_reply({"a": "é"}), {"text": '{"a": "é"}'}),
        ("chat", chat_reply("4", reasoning_content="hm"), {"text": "4", "reasoning": "hm"}),
        ("chat", chat_reply("<think>\nhm\n</think>\n\n4"), {"text": "4", "reasoning": "hm"}),
        ("chat", chat_reply("hm\n</think>\n\n4"), {"text": "4", "reasoning": "hm"}),
        ("chat", chat_reply("<think>hm, 4", finish="length"), CUT | {"reasoning": "hm, 4"}),
        ("chat", chat_reply("Close <think> with </think>."), {"text": "Close <think> with </think>."}),
        ("chat", chat_reply([THOUGHT, {"type": "text", "text": "4"}]), {"text": "4", "reasoning": "hm"}),
        ("chat", chat_reply(None, refusal="I can't."), {"text": "", "refusal": "I can't."}),
        ("chat", {"choices": [{"finish_reason": "content_filter"}]}, FILTERED),
        ("chat", chat_reply("4", finish="novel", model=7), {"finish_reason": "novel", "model": None}),
        ("chat", calling(""), {"text": "Sure.", "tool_calls": [ToolCall("f", {})]}),
        ("chat", calling({"a": 1}), {"tool_calls": [ToolCall("f", {"a": 1})]}),
        *(
            ("chat", calling(not_json), {"tool_calls": [ToolCall("f", not_json)]})
            for not_json in ('{"a": ', '{"a": NaN}', "[1e999]", "[" * 300 + "]" * 300, "[" * 50_000)
        ),
        ("responses", RESPONSES | {"status": "incomplete", "output": []}, CUT),
        (
            "responses",
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": []},
            FILTERED,
        ),
        ("responses", {"output": [said({"type": "refusal", "refusal": "No."})]}, {"text": "", "refusal": "No."}),
        (
            "responses",
            {"output": [said(text("hm"), phase="commentary"), {"type": "new"}, said(text("4"), phase="final_answer")]},
            {"text": "4", "reasoning": "hm", "finish_reason": "stop"},
        ),
        ("messages", {"content": [{"type": "redacted_thinking"}], "stop_reason": "max_tokens"}, CUT),
        ("messages", messages_reply("", stop="model_context_window_exceeded"), CUT),
        ("messages", messages_reply("", stop="refusal") | {"stop_details": {"explanation": "No."}}, {"refusal": "No."}),
        ("gemini", {"candidates": [{"finishReason": "MAX_TOKENS"}]}, CUT),
        ("gemini", candidate(finishReason="CONTINUATION"), CUT),
        ("gemini", candidate(finishReason="SAFETY"), FILTERED | {"refusal": "SAFETY"}),
        ("gemini", {"promptFeedback": {"blockReason": "BLOCKLIST"}}, FILTERED | {"refusal": "BLOCKLIST"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_parts_of_a_reply_are_kept_apart(evals, wire, body, fields):
    reply = service_for(wire)[0].parse(body)
    assert {name: getattr(reply, name) for name in fields} == fields


@pytest.mark.parametrize("wire", WIRES)
def test_scorers_see_the_answer_alone_and_all_of_the_reply_is_stored(evals, server, wire):
    server.respond = answering(wire)
    evals.models(m=model(wire, server, stream=True))
    evals.use_case([{"input": "a", "expected": "Snow ☃"}])
    evals("run --use-case u")
    (stored,) = evals("query results --run latest --all").data
    assert (stored["status"], stored["output"], stored["reasoning"]) == ("pass", "Snow ☃", "Hmm.")
    assert stored["tool_calls"] == [{"name": "look", "arguments": {"city": "Oslo"}}]
    assert (stored["finish_reason"], stored["ttft_ms"] <= stored["latency_ms"]) == ("tool_calls", True)


@pytest.mark.parametrize(("cap", "finish"), [(50, "length"), (51, "stop"), (None, "stop")])
def test_a_response_that_a_local_server_calls_completed_at_the_cap_was_cut(evals, server, cap, finish):
    server.respond = lambda request: RESPONSES | {"output": [said(text("Once upon"))]}
    assert call(model("responses", server, params={"max_tokens": cap})).finish_reason == finish


def test_odd_replies_are_scored_with_no_retry_and_survive_a_rebuild(evals, served):
    replies = {
        "cut": chat_reply(None, finish="length"),
        "zero": chat_reply(0),
        "half": chat_reply("a\ud800b", reasoning="\udfff", tool_calls=[{"function": {"name": "\ud800"}}]),
        "typed": chat_reply("x", model=["m"], finish=7, usage={"prompt_tokens": "9", "completion_tokens": 2.0}),
    }
    served.respond = lambda request: replies[request.prompt]
    goldens = {"cut": "x", "zero": 0, "half": "a\ufffdb", "typed": "x"}
    evals.use_case([{"id": name, "input": name, "expected": golden} for name, golden in goldens.items()])
    done = evals("run --use-case u")
    assert (done.run["passed"], done.run["failed"], done.run["truncated"], len(served.seen)) == (3, 1, 1, 4)
    assert done.by_case["typed"]["usage"] == {"input_tokens": 9, "output_tokens": 2}
    evals("rebuild")
    stored = {row["case"]: row["output"] for row in evals("query results --run latest").data}
    assert stored == {"cut": "", "zero": "0", "half": "a\ufffdb", "typed": "x"}


def test_the_c_locale_changes_nothing(evals, served):
    def respond(request):
        if request.prompt == "bad 🙃":
            return Response(400, '{"error": {"message": "no 🚫"}}')
        return Response(200, json.dumps(chat_reply(request.prompt), ensure_ascii=False))

    served.respond = respond
    evals.use_case(0)
    evals.write("use-cases/u/cases/cases.jsonl", '{"input": "é 🙂", "expected": "é 🙂"}\n{"input": "bad 🙃"}\n')
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = evals.apart("run --use-case u", env=plain, status=None)
    found = {row["status"]: row["output"] or row["error"]["message"] for row in done.results}
    assert found == {"pass": "é 🙂", "error": "HTTP 400: no 🚫"}
    again = evals("run --use-case u", status=done.status)
    assert {row["status"]: row["output"] or row["error"]["message"] for row in again.results} == found


def test_a_stream_may_be_cut_anywhere_and_hold_comments_and_unknown_events(evals):
    written = b"".join([b": waiting\n\n", b"event: ping\ndata: -\n\n", *map(event_bytes, [{"new": 1}, *CHAT_EVENTS])])
    crlf = written.replace(b"\n", b"\r\n")

    service, _ = service_for("chat")
    body, _ = anyio.run(streaming.gather, Received(bytes([byte]) for byte in crlf), service.wire.new_stream(), 0)
    assert service.parse(body) == EXPECTED


def test_a_stream_ends_at_its_last_event_though_the_server_holds_on(evals, server):
    released = threading.Event()

    def events():
        yield chunk(content="a") | {"choices": [{"index": 1, "delta": {"content": "other choice"}}]}
        yield chunk("stop", content="a\u2028b") | {"x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 1}}}
        yield "[DONE]"
        server.closing.wait(30)
        released.set()

    server.respond = lambda request: stream_of(events())
    reply = call(model("chat", server, stream=True))
    assert (reply.text, reply.usage, released.is_set()) == ("a\u2028b", Usage(3, 1), False)


def test_the_first_token_is_timed_and_not_the_events_before_it(evals, monkeypatch):
    clock = [0.0]

    def paced():
        for clock[0], event in enumerate(CHAT_EVENTS, 1):
            yield event_bytes(event)

    monkeypatch.setattr(streaming, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    stream = service_for("chat")[0].wire.new_stream()
    assert anyio.run(streaming.gather, Received(paced()), stream, 0.5)[1] == 1500


@pytest.mark.parametrize(
    ("wire", "params", "streams"),
    [
        ("messages", {"max_tokens": 21_333}, False),
        ("messages", {"max_tokens": 21_334}, True),
        ("chat", {"max_tokens": 64_000}, False),
        ("chat", {"stream": True}, True),
    ],
)
def test_a_long_anthropic_reply_is_streamed_unasked(evals, server, wire, params, streams):
    server.respond = answering(wire)
    assert call(model(wire, server, params=params)).text == EXPECTED.text
    assert server.seen[0].body.get("stream", False) is streams


def test_a_server_that_will_not_stream_is_still_understood(evals, server):
    reply = call(model("chat", server, stream=True))
    assert (reply.text, reply.ttft_ms) == ("hi", None)


def endless(piece):
    while True:
        yield piece


def packed(megabytes):
    return gzip.compress(b" " * (megabytes * 2**20), 1)


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (lambda: Response(200, endless(b" " * 2**20)), "reply_too_large"),
        (lambda: Response(500, endless(b" " * 2**20)), "reply_too_large"),
        (lambda: Response(200, packed(40), {"content-encoding": "gzip"}), "reply_too_large"),
        (lambda: Response(200, gzip.compress(packed(1)), {"content-encoding": "gzip, gzip"}), "bad_reply"),
        (lambda: stream_of(endless(event_bytes(chunk(content="a" * 2**20)))), "reply_too_large"),
        (lambda: stream_of(endless(b":" + b"a" * 2**20 + b"\n")), "reply_too_large"),
        (lambda: Response(200, "[" * 10**6), "reply_too_deep"),
        (lambda: calling(json.loads("[" * 101 + "]" * 101)), "reply_too_deep"),
        (lambda: stream_of(['{"a":' * 10**5]), "reply_too_deep"),
    ],
)
def test_a_reply_past_a_limit_is_refused_in_bounded_memory(evals, server, sent, code):
    response = sent()
    server.respond = lambda request: response
    tracemalloc.start()
    try:
        with pytest.raises(CallError) as caught:
            call(model("chat", server, stream=True))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (caught.value.fault, caught.value.code, caught.value.maybe_billed) == (Fault.REJECTED, code, True)
    assert peak < 100 * 2**20


def test_a_reply_past_a_limit_fails_only_its_own_trial(evals, served):
    fine = Response(200, gzip.compress(json.dumps(chat_reply("q1")).encode()), {"content-encoding": "gzip"})
    served.respond = lambda request: Response(200, "[" * 10**5) if request.prompt == "q0" else fine
    evals.use_case(2)
    done = evals("run --use-case u", status=None)
    assert (done.by_case["c0"]["error"]["code"], done.by_case["c1"]["status"]) == ("reply_too_deep", "pass")
    assert len(served.seen) == 2


def test_an_error_body_of_any_depth_is_still_classified(evals, server):
    for response in (Response(503, "[" * 10**5), refusal(503, message=json.loads("[" * 500 + "]" * 500))):
        server.respond = lambda request, response=response: response
        with pytest.raises(CallError) as caught:
            call(model("chat", server))
        assert caught.value.code == "overloaded"


WORDS = ["text", "thinking", "tool_use", "message", "refusal", "error", "function_call", "\ud800", "1e999", "٣", ""]


def assert_stored_or_refused(wire, response):
    service, keys = service_for(wire)
    service.streams = True

    async def answer(request):
        return response

    service.http.open = answer
    try:
        reply = scrub_reply(anyio.run(service.complete, Request(HELLO.messages, multi_step=True)), keys)
    except CallError as error:
        assert scrub_error(error, keys).message.encode()
    else:
        stored = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
        assert msgspec.json.encode(stored) == msgspec.json.encode(reply)
        results = [Message("tool", "done", tool_call_id=one.id) for one in reply.tool_calls]
        assert service.body(Request([*HELLO.messages, stored.as_message(), *results], multi_step=True))
        assert not reply.usage or min(msgspec.structs.astuple(reply.usage)) >= 0


@pytest.mark.parametrize("wire", SPECS)
def test_a_damaged_reply_can_be_stored_and_sent_back_or_is_a_call_error(wire):
    def check(dice):
        body = damaged(dice, BODIES.get(wire, CONVERSE), WORDS)
        assert_stored_or_refused(wire, Received([json.dumps(body).encode()]))

    trials(60, check)


@pytest.mark.parametrize("wire", SPECS)
def test_a_damaged_stream_can_be_stored_and_sent_back_or_is_a_call_error(wire):
    def check(dice):
        def changed(event):
            return damaged(dice, event, WORDS) if dice.random() < 0.2 else event

        if wire == "converse":
            content = b"".join(frame(kind, changed(event)) for kind, event in CONVERSE_EVENTS)
        else:
            lines = (one if one == "[DONE]" else json.dumps(changed(one)) for one in EVENTS[wire])
            content = "".join(f"data: {line}\n\n" for line in lines).encode()
        content = spliced(dice, content, [b"\n", b"\r", b"\xff", b"data:"]) if dice.random() < 0.3 else content
        size = dice.choice([7, 100, 10_000])
        chunks = [content[at : at + size] for at in range(0, len(content), size)]
        assert_stored_or_refused(wire, Received(chunks, "text/event-stream"))

    trials(60, check)


@pytest.mark.parametrize(
    "cached",
    [
        {"prompt_cache_hit_tokens": 900, "prompt_cache_miss_tokens": 100},
        {"prompt_cache_hit_tokens": 900, "prompt_tokens_details": {"cached_tokens": 900}},
        {"cached_tokens": 900, "prompt_tokens_details": None},
        {"num_cached_tokens": 900, "prompt_tokens_details": {"cached_tokens": 0}},
        {"prompt_token_details": {"cached_tokens": 900}},
    ],
)
def test_cached_tokens_are_counted_once_under_any_services_name(server, cached):
    usage = {"prompt_tokens": 1000, "completion_tokens": 5, **cached}
    last = {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop", "usage": usage}]}
    server.respond = lambda request: stream_of([last]) if "stream" in request.body else chat_reply("hi", usage=usage)
    for stream in (False, True):
        assert call(model("chat", server, stream=stream)).usage == Usage(100, 5, cache_read_tokens=900)
