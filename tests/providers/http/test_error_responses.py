"""How each error is classified, and how each rate header is read."""

import json
import time
from email.utils import formatdate

import pytest

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http import rate_headers
from evalsweep.providers.http.error_responses import classify
from evalsweep.providers.records import Quota
from tests.support.server import Response, chat_reply, refusal
from tests.support.wires import EVENTS, RESPONSES, WIRES, call, chunk, model, stream_of

THROTTLED, SPENT = (Fault.THROTTLED, "rate_limited"), (Fault.EXHAUSTED, "quota_exhausted")
BUSY, BROKEN = (Fault.OVERLOADED, "overloaded"), (Fault.TRANSIENT, "server_error")
TOO_LARGE, FILTERED = (Fault.REJECTED, "request_too_large"), (Fault.REJECTED, "content_filtered")
BAD_REQUEST, BAD_PARAM = (Fault.REJECTED, "bad_request"), (Fault.REFUSED, "bad_parameter")
BAD_KEY, NO_MODEL = (Fault.REFUSED, "auth_failed"), (Fault.REFUSED, "model_not_found")
PARAMS = ("temperature", "top_p", "max_tokens", "n", "thinking_config")
BILLING = (
    *("insufficient_quota", "credit_balance_exhausted", "billing_hard_limit_reached"),
    *("organization_spend_limit_exceeded", "project_spend_limit_exceeded", "organization_usage_limit_exceeded"),
)


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def gemini_quota(quota_id, limit=15):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "14s"}]
    return error(f"You exceeded your current quota. limit: {limit}\n", status="RESOURCE_EXHAUSTED", details=details)


def classified(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return classify(status, headers, body if isinstance(body, str) else json.dumps(body), "MY_KEY", PARAMS)


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        *((status, "", BUSY) for status in (408, 498, 503, 504, 529)),
        *((status, "<html>Bad gateway</html>", BROKEN) for status in (409, 500, 502)),
        *((429, error(code=code), SPENT) for code in BILLING),
        (429, error(code="rate_limit_exceeded"), THROTTLED),
        (429, error(code="slow_down"), THROTTLED),
        (429, error("Request too large for m on tokens per min", code="rate_limit_exceeded"), TOO_LARGE),
        (413, error("Request too large for model"), TOO_LARGE),
        (429, error(details={"error_code": "enforced_spend_limit_reached"}), SPENT),
        (400, error("Your credit balance is too low."), SPENT),
        (400, error("You have reached your specified API usage limits."), SPENT),
        (402, error(), SPENT),
        (429, gemini_quota("GenerateRequestsPerMinutePerProject"), THROTTLED),
        (429, [gemini_quota("GenerateRequestsPerDayPerProject")], SPENT),
        (429, gemini_quota("GenerateRequestsPerMinutePerProject", limit=0), SPENT),
        (400, error(details=[{"reason": "API_KEY_INVALID"}]), BAD_KEY),
        (403, error("Your input was flagged by moderation: 'five per day'", code=403), FILTERED),
        (429, error("Rate limit exceeded: free-models-per-day"), SPENT),
        (429, error("Limit reached on tokens per day (TPD)"), SPENT),
        (429, error("Limit reached on tokens per day (TPD). Please try again in 4m2s."), THROTTLED),
        (429, error("Please retry after 86400 seconds."), SPENT),
        (400, error("Bad text: 'take two per day'"), BAD_REQUEST),
        (400, error(code="content_filter"), FILTERED),
        (401, error(), BAD_KEY),
        (403, error(), BAD_KEY),
        (404, error("model: claude-3-5-sonnet", type="not_found_error"), NO_MODEL),
        (404, {"error": "model 'x' not found"}, NO_MODEL),
        (404, error(code="DeploymentNotFound"), NO_MODEL),
        (400, error(code="model_decommissioned"), NO_MODEL),
        (400, error("x is not a valid model ID"), NO_MODEL),
        (400, error("Unsupported value: 'temperature' does not support 0 with this model."), BAD_PARAM),
        (400, error("`temperature` and `top_p` cannot both be specified for this model."), BAD_PARAM),
        (400, error("Unrecognized request argument supplied: max_completion_tokens"), BAD_PARAM),
        (400, error('Unknown name "thinkingConfig"'), BAD_PARAM),
        (400, error("Function tools are not supported here. Please use /v1/responses instead."), BAD_PARAM),
        (400, error("Unsupported image in a message"), BAD_REQUEST),  # the param `n` is in it only as a letter
        (400, error("This model does not support assistant message prefill."), BAD_REQUEST),
        (400, error("max_tokens must be less: the maximum context length is 4096"), TOO_LARGE),
        (400, error(code=400, type="exceed_context_size_error"), TOO_LARGE),
        (307, "", (Fault.REFUSED, "redirected")),
        (407, "", (Fault.REFUSED, "invalid_proxy")),
    ],
)
def test_each_error_is_classified(status, body, kind):
    found = classified(status, body)
    assert (found.fault, found.code) == kind


@pytest.mark.parametrize(
    ("status", "headers", "fault"),
    [
        (402, {"retry_after": "2"}, Fault.THROTTLED),
        (429, {"retry_after": "864000"}, Fault.EXHAUSTED),
        (500, {"x_should_retry": "false"}, Fault.REJECTED),
        (400, {"x_should_retry": "true"}, Fault.TRANSIENT),
    ],
)
def test_headers_overrule_the_status(status, headers, fault):
    assert classified(status, error(), **headers).fault is fault


@pytest.mark.parametrize("body", [error("Why."), [error("Why.")], {"error": "Why."}, {"detail": "Why."}, " Why.\n"])
def test_the_message_is_found_in_every_shape_of_body(body):
    assert classified(400, body).message == "HTTP 400: Why."


def test_advice_names_what_to_change():
    assert "MY_KEY" in classified(401, error()).message
    assert "api: responses" in classified(404, error("This model is only supported in v1/responses.")).suggestion


@pytest.mark.parametrize(
    ("body", "headers", "wait"),
    [
        ("", {"retry_after_ms": "250", "retry_after": "9"}, 0.25),
        (error("Try again in 9s."), {"retry_after": "1.5"}, 1.5),
        ("", {"retry_after": formatdate(1_800_000_030, usegmt=True)}, 30),
        ("", {"retry_after": formatdate(1_700_000_000, usegmt=True)}, 0),
        *(("", {"retry_after": nonsense}, None) for nonsense in ("soon", "-1", "nan", "inf", "")),
        (gemini_quota("PerMinute"), {}, 14),
        (error("Please try again in 1m2.5s. See the docs."), {}, 62.5),
        (error("Please try again in 20ms."), {}, 0.02),
        (error("Please retry after 6 seconds."), {}, 6),
        (error(metadata={"headers": {"X-RateLimit-Reset": "1800000040000"}}), {}, 40),
    ],
)
def test_each_wait_hint_is_read(monkeypatch, body, headers, wait):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)
    assert classified(429, body, **headers).retry_after == wait


def openai_limit(unit, limit, remaining, reset):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"x-ratelimit-{name}-{unit}": str(value) for name, value in values.items()}


def anthropic_limit(unit, limit, remaining):
    values = {"limit": limit, "remaining": remaining, "reset": "2020-01-01T00:00:00Z"}
    return {f"anthropic-ratelimit-{unit}-{name}": str(value) for name, value in values.items()}


@pytest.mark.parametrize(
    ("headers", "quotas"),
    [
        (
            openai_limit("requests", 600, 599, "100ms") | openai_limit("tokens", 6000, 5000, "10s"),
            [Quota("requests", 10, 599), Quota("tokens", 100, 5000)],
        ),
        (
            openai_limit("tokens", 6000, 5000, "10s") | openai_limit("project-tokens", 600, 500, "10s"),
            [Quota("tokens", 10, 500)],
        ),
        (openai_limit("requests", 200, 164, "6m0s"), [Quota("requests", 0.1, 164)]),
        (openai_limit("requests", 60, 0, "42"), [Quota("requests", 1, 0)]),
        (openai_limit("tokens", -1, -1, 0) | openai_limit("requests", 0, 0, 0), []),
        (openai_limit("tokens", "many", 1, "x") | openai_limit("images", 5, 5, "1s"), []),
        (anthropic_limit("requests", 60, 59), [Quota("requests", 1, 59)]),
        (anthropic_limit("tokens", 6000, 5000), [Quota("tokens", 100, 5000)]),
        (
            anthropic_limit("tokens", 6600, 6000)
            | anthropic_limit("input-tokens", 6000, 5000)
            | anthropic_limit("output-tokens", 600, 0),
            [Quota("input-tokens", 100, 5000), Quota("output-tokens", 10, 0)],
        ),
        *(
            (openai_limit("requests", 120, 119, reset) | {"x-ratelimit-renewalperiod-requests": period}, [quota])
            for reset, period, quota in [(500, "60", Quota("requests", 2, 119)), (1, "10", Quota("requests", 12, 119))]
        ),
        (
            openai_limit("req-minute", 120, 99, "") | openai_limit("tokens-minute", 6000, 5000, ""),
            [Quota("requests", 2, 99), Quota("tokens", 100, 5000)],
        ),
        (openai_limit("tokens", "5e-324", 1, "1s"), []),
        (openai_limit("requests", 100, 1, "9" * 308 + "d"), []),
        ({}, []),
    ],
)
def test_each_rate_header_is_read(headers, quotas):
    assert rate_headers.quotas(headers) == quotas


def test_groq_counts_requests_by_the_day_and_a_wait_hint_on_a_reply_is_ignored(evals, server):
    headers = openai_limit("requests", 43200, 43199, "2s") | openai_limit("tokens", 6000, 10, "59.9s")
    server.respond = lambda request: Response(200, chat_reply("a"), headers | {"retry-after": "864000"})
    reply = call({"provider": "groq", "base_url": server.url})
    assert reply.quotas == [Quota("requests", 0.5, 43199), Quota("tokens", 100, 10)]


def failure_of(server, wire, sent, **settings):
    server.respond = lambda request: sent
    with pytest.raises(CallError) as caught:
        call(model(wire, server, **settings))
    return caught.value


@pytest.mark.parametrize(
    ("wire", "body", "kind"),
    [
        ("chat", error(code=429), THROTTLED),
        ("chat", error(code="402"), SPENT),
        ("chat", {"error": "it broke"}, BROKEN),
        ("chat", chat_reply("half", finish="error"), BROKEN),
        ("chat", {"choices": [{"error": {"code": 503}, "message": {"content": "half"}}]}, BUSY),
        ("chat", {"choices": None}, (Fault.TRANSIENT, "bad_reply")),
        ("responses", RESPONSES | {"status": "failed"} | error(code="invalid_prompt"), BAD_REQUEST),
        ("responses", RESPONSES | {"status": "in_progress"}, BROKEN),
        ("messages", {"type": "error"} | error(type="overloaded_error"), BUSY),
        ("gemini", [error(code=503)], BUSY),
    ],
)
def test_an_error_inside_a_200_is_an_error(evals, server, wire, body, kind):
    found = failure_of(server, wire, body)
    assert (found.fault, found.code) == kind


@pytest.mark.parametrize(
    ("wire", "last", "kind"),
    [
        ("chat", error(code=429), THROTTLED),
        ("chat", chunk() | {"x_groq": {"error": "over capacity"}}, BROKEN),
        ("chat", chunk("error"), BROKEN),
        ("responses", {"type": "error", "code": "rate_limit_exceeded", "message": "No."}, THROTTLED),
        ("responses", {"type": "response.failed", "response": error(code="server_error")}, BROKEN),
        ("messages", {"type": "error"} | error(type="overloaded_error"), BUSY),
        ("gemini", error(code=503), BUSY),
    ],
)
def test_an_error_in_the_middle_of_a_stream_is_an_error_that_may_be_billed(evals, server, wire, last, kind):
    found = failure_of(server, wire, stream_of([*EVENTS[wire][:3], last]), stream=True)
    assert (found.fault, found.code, found.maybe_billed) == (*kind, True)


@pytest.mark.parametrize("wire", WIRES)
def test_a_stream_that_is_refused_or_stops_short_is_never_an_answer(evals, server, wire):
    refused = failure_of(server, wire, refusal(429, retry_after="3"), stream=True)
    assert (refused.fault, refused.retry_after, refused.maybe_billed) == (Fault.THROTTLED, 3, False)
    for length in (0, 3):
        cut = failure_of(server, wire, stream_of(EVENTS[wire][:length]), stream=True)
        assert (cut.fault, cut.code, cut.maybe_billed) == (Fault.TRANSIENT, "connection_lost", True)
