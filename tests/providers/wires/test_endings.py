"""Replies that end in an unusual way, or report an error after they have begun."""

from typing import get_args

import pytest

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Usage
from evalsweep.providers.wires import endings
from tests.support.server import Response, chat_reply, messages_reply
from tests.support.wires import RESPONSES, answering, call, candidate, chunk, model, stream_of

pytestmark = [pytest.mark.usefixtures("evals"), pytest.mark.xdist_group("sdks")]
PRICE = {"input": 1000, "output": 2000}
CONVERSE, GEMINI = {"inputTokens": 10, "outputTokens": 5}, {"promptTokenCount": 20, "totalTokenCount": 20}


def test_every_reason_that_the_sdks_list_has_a_meaning():
    from anthropic.types.beta import BetaStopReason
    from google.genai.types import FinishReason
    from openai.types.chat.chat_completion import Choice
    from openai.types.responses.response import IncompleteDetails

    listed = [
        *get_args(BetaStopReason),
        *(reason.value for reason in FinishReason),
        *get_args(Choice.model_fields["finish_reason"].annotation),
        *get_args(get_args(IncompleteDetails.model_fields["reason"].annotation)[0]),
    ]

    def meaning(reason):
        try:
            return endings.meaning(reason)
        except CallError as error:
            return error.code

    assert {meaning(reason) for reason in listed} == {*endings.USUAL, "no_answer"}


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("gemini", candidate(finishReason="MALFORMED_FUNCTION_CALL")),
        ("chat", chat_reply("q0", finish="function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("messages", messages_reply("q0", stop="schema_enforcement_failed")),
        ("messages", messages_reply("q0", stop="pause_turn")),
        ("responses", RESPONSES | {"status": "queued", "output": []}),
    ],
)
def test_what_is_no_answer_is_neither_scored_nor_cached_nor_retried(evals, server, wire, body):
    server.respond = lambda request: body
    evals.models(m=model(wire, server))
    evals.use_case(1)
    for calls in (1, 2):
        done = evals("run --use-case u", status=None)
        assert (done.results[0]["error"]["code"], done.run["abandoned_calls"], len(server.seen)) == (
            "no_answer",
            1,
            calls,
        )


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("openai", chat_reply("", finish="MALFORMED_FUNCTION_CALL")),
        ("anthropic", messages_reply("", stop="schema_enforcement_failed")),
        ("bedrock", {"stopReason": "malformed_tool_use", "output": {"message": {"content": []}}, "usage": CONVERSE}),
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}], "usageMetadata": GEMINI}),
    ],
)
def test_what_is_no_answer_is_in_the_cost_also_after_a_resume(evals, server, provider, body):
    server.respond = lambda request: body
    evals.models(m={"provider": provider, "base_url": server.url, "params": {"max_tokens": 5}, "price": PRICE})
    evals.use_case(2)
    done = evals("run --use-case u --max-cost 5", status=2)
    assert (done.run["cost_usd"], done.run.get("abandoned_calls", 0)) == (pytest.approx(0.04), 0)
    assert evals("run --resume latest", status=2).data["cost_usd"] == pytest.approx(0.08)


def test_a_judges_reply_that_is_no_answer_is_in_the_judges_cost(evals, server):
    server.respond = lambda request: chat_reply("", finish="MALFORMED_FUNCTION_CALL")
    evals.models(j=server.model(price=PRICE))
    evals.use_case(1, scorers=[{"type": "judge", "model": "j", "rubric": "Is it right?"}])
    done = evals("run --use-case u --model echo", status=2)
    assert done.run["judge_cost_usd"] == pytest.approx(0.02 * len(server.seen)) != 0


def test_a_reply_that_was_cached_before_its_reason_had_a_meaning_is_asked_for_again(evals, served, monkeypatch):
    evals.use_case(1)
    served.respond = lambda request: chat_reply("", finish="MALFORMED_FUNCTION_CALL")
    with monkeypatch.context() as earlier:
        earlier.setattr(endings, "meaning", lambda reason: reason)
        assert evals("run --use-case u").run["failed"] == 1
    served.respond = lambda request: request.prompt
    assert [evals("run --use-case u").run[count] for count in ("passed", "cached")] == [1, 1]


def test_an_unknown_reason_is_warned_of_once_also_from_the_cache(evals, served):
    served.respond = lambda request: chat_reply(request.prompt, finish="novel")
    evals.use_case(3)
    for _ in range(2):
        done = evals("run --use-case u")
        assert [event["code"] for event in done.events if "novel" in event.get("message", "")] == [
            "unknown_finish_reason"
        ]
        assert done.run["passed"] == 3


def test_model_armor_is_a_filter(server):
    server.respond = lambda request: {"candidates": [{"finishReason": "MODEL_ARMOR"}]}
    reply = call(model("gemini", server))
    assert (reply.finish_reason, reply.refusal) == ("content_filter", "MODEL_ARMOR")


def test_a_turn_that_the_service_paused_to_run_its_own_tools_goes_on(server):
    server.respond = lambda request: messages_reply(
        str(len(server.seen)), stop="end_turn" if server.seen[2:] else "pause_turn"
    )
    settings = model("messages", server, params={"tools": [{"type": "web_search_20250305", "name": "web_search"}]})
    reply = call(settings)
    assert (reply.text, reply.finish_reason, reply.usage) == ("123", "stop", Usage(30, 15))
    said = [{"type": "text", "text": text} for text in "12"]
    assert server.seen[2].body["messages"][1:] == [{"role": "assistant", "content": said}]
    server.respond = lambda request: messages_reply("a", stop="pause_turn")
    with pytest.raises(CallError, match="pause_turn"):
        call(settings)


def test_compacting_the_context_is_in_the_usage_also_across_a_pause(server):
    def respond(request):
        body = messages_reply("a", stop="end_turn" if server.seen[1:] else "pause_turn")
        steps = [
            {"type": "compaction", "input_tokens": 1000, "output_tokens": 100},
            body["usage"] | {"type": "message"},
        ]
        return body | {"usage": body["usage"] | {"iterations": steps}}

    server.respond = respond
    settings = model("messages", server, params={"tools": [{"type": "web_search_20250305", "name": "web_search"}]})
    assert call(settings).usage == Usage(2020, 210)


def test_a_background_job_is_refused_before_any_call(evals, server):
    evals.models(m=model("responses", server, params={"background": True}))
    evals.use_case(1)
    assert "background" in evals.fails("run --use-case u", code="invalid_model")["error"]
    assert not server.seen


def test_an_error_after_the_cap_loses_neither_the_reply_nor_its_usage(server):
    last = chunk() | {
        "error": {"code": 400, "message": "At the limit"},
        "usage": {"prompt_tokens": 4, "completion_tokens": 2},
    }
    server.respond = lambda request: stream_of([chunk("length", content="Cut"), last, "[DONE]"])
    reply = call(model("chat", server, stream=True))
    assert (reply.text, reply.finish_reason, reply.usage) == ("Cut", "length", Usage(4, 2))
    server.respond = lambda request: stream_of([chunk(content="Cut"), last, "[DONE]"])
    with pytest.raises(CallError, match="At the limit"):
        call(model("chat", server, stream=True))


def failure(server, response, wire="chat"):
    server.respond = lambda request: response
    with pytest.raises(CallError) as raised:
        call(model(wire, server))
    return raised.value


def test_a_bad_image_inside_a_200_fails_its_own_trial_at_once(server):
    from openai.types.responses.response_error import ResponseError

    codes = [code for code in get_args(ResponseError.model_fields["code"].annotation) if "image" in code]
    bodies = [RESPONSES | {"status": "failed", "error": {"code": code, "message": "No"}} for code in codes]
    assert {failure(server, body, "responses").fault for body in bodies} == {Fault.REJECTED}


def test_errors_in_other_vendors_words(server):
    assert (
        failure(server, Response(400, {"code": "invalid-argument", "error": "Incorrect API key provided."})).code
        == "auth_failed"
    )
    assert failure(server, Response(400, {"error": {"type": "too_many_prompt_tokens"}})).code == "request_too_large"
    for raw in ("Busy upstream", '{"error": {"message": "Busy upstream"}}', {"message": "Busy upstream"}):
        body = {"error": {"code": 429, "message": "Provider returned error", "metadata": {"raw": raw}}}
        assert failure(server, Response(429, body)).message == "HTTP 429: Provider returned error: Busy upstream"


@pytest.mark.parametrize(
    ("given", "sent"), [(None, "none"), (False, "none"), ({"more": 1}, {"include_usage": True, "more": 1})]
)
def test_stream_options_can_be_left_out_or_added_to(server, given, sent):
    server.respond = answering("chat")
    call(model("chat", server, stream=True, params={"stream_options": given}))
    assert (server.seen[0].body["stream"], server.seen[0].body.get("stream_options", "none")) == (True, sent)


def test_geminis_labels_stand_at_the_top(server):
    server.respond = answering("gemini")
    call(model("gemini", server, params={"labels": {"team_name": "a"}}))
    assert (server.seen[0].body["labels"], "generationConfig" in server.seen[0].body) == ({"team_name": "a"}, False)
