import socket
import threading
import time
from collections import Counter

import pytest

from tests.support import fake_service
from tests.support.server import Response, chat_reply, refusal

RUN = "run --use-case u --all-models"


def beside_a_healthy_model(evals, server, trouble, cases=100):
    evals.models(good=server.model("good"), bad=server.model("bad"))
    evals.use_case(cases)
    server.respond = lambda request: request.prompt if b'"good"' in request.raw else trouble


def asked(server, model):
    return sum(request.body["model"] == model for request in server.seen if request.raw)


def test_no_case_is_lost_to_faults(evals, quick):
    with fake_service.running("m:faults=0.2") as service:
        evals.models(m=service.model("m"))
        evals.use_case(300)
        done = evals(RUN)
        stats = service.stats("m")
    assert (done.run["passed"], stats["served"]) == (300, 300)
    assert sum(result["attempts"] for result in done.results) == stats["requests"]
    assert sum(event["count"] for event in done.events if event["event"] == "retry") == stats["faulted"] > 30


def test_retries_are_finite_and_a_resume_retries_only_the_errors(evals, served, quick):
    evals.use_case(3)
    served.respond = lambda request: refusal(503) if request.prompt == "q1" else request.prompt
    done = evals(f"{RUN} --retries 2", status=2)
    assert (done.envelope["code"], done.run["status"], done.run["errors"]) == ("trial_errors", "error", 1)
    assert (done.by_case["c1"]["attempts"], done.by_case["c1"]["error"]["code"]) == (3, "overloaded")
    served.seen.clear()
    served.respond = lambda request: request.prompt
    resumed = evals("run --resume latest")
    assert ([request.prompt for request in served.seen], resumed.run["passed"]) == (["q1"], 3)
    assert resumed.run["id"] == done.run["id"]
    assert Counter(row["status"] for row in evals("query results --run latest").data) == {"pass": 3}


@pytest.mark.parametrize(
    ("trouble", "code", "status"),
    [
        (refusal(401, "invalid_api_key"), "auth_failed", 1),
        (refusal(404, "model_not_found"), "model_not_found", 1),
        (refusal(429, "insufficient_quota"), "quota_exhausted", 2),
        (refusal(429, "rate_limit_exceeded", retry_after=864000), "quota_exhausted", 2),
    ],
)
def test_a_refusal_stops_its_own_lane_at_once(evals, server, trouble, code, status):
    beside_a_healthy_model(evals, server, trouble)
    stopped = evals.fails(RUN, code=code, status=status)
    assert "'bad'" in stopped["error"]
    assert [(run["passed"], run["errors"]) for run in stopped["data"]["runs"]] == [(100, 0), (0, 100)]
    assert asked(server, "bad") < 20


@pytest.mark.parametrize("trouble", [refusal(503), refusal(429)], ids=["503", "429"])
def test_a_model_that_fails_for_ever_is_given_up(evals, server, quick, trouble):
    beside_a_healthy_model(evals, server, trouble, cases=200)
    done = evals(f"{RUN} --retries 2", status=2)
    assert [(run["passed"], run["errors"]) for run in done.data["runs"]] == [(200, 0), (0, 200)]
    assert asked(server, "bad") < 400


def test_a_dead_endpoint_is_named(evals, server, quick):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        evals.models(good=server.model(), bad=server.model(base_url=f"http://{address}/v1"))
        evals.use_case(50)
        stopped = evals.fails(RUN, code="unreachable", status=2)
    assert address in stopped["error"]
    assert stopped["data"]["runs"][0]["passed"] == 50


def test_a_bad_request_fails_only_its_own_trial(evals, served):
    evals.use_case(3)
    served.respond = lambda request: refusal(400, message="too long") if request.prompt == "q0" else request.prompt
    done = evals(RUN, status=2)
    assert (done.run["passed"], done.by_case["c0"]["attempts"]) == (2, 1)


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed(evals, served, status):
    evals.use_case(1)
    times = []

    def respond(request):
        times.append(time.monotonic())
        return refusal(status, retry_after=0.6) if len(times) == 1 else request.prompt

    served.respond = respond
    assert evals(RUN).run["passed"] == 1
    assert times[1] - times[0] >= 0.59


def test_429s_use_up_no_retries_while_the_lane_moves(evals):
    with fake_service.running("m:slots=2,latency=0.02") as service:
        evals.models(m=service.model("m"))
        evals.use_case(40)
        done = evals(f"{RUN} --retries 0")
        assert (done.run["passed"], service.stats("m")["throttled"] > 0) == (40, True)
    assert "throttle" in {event["event"] for event in done.events}


def test_a_reply_that_trickles_for_ever_meets_the_deadline(evals, served, quick):
    def trickle():
        while not served.closing.wait(0.05):
            yield b" "

    evals.use_case(1)
    served.respond = lambda request: Response(200, trickle())
    (result,) = evals(f"{RUN} --timeout 0.3 --retries 1", status=2).results
    assert (result["error"]["code"], result["attempts"]) == ("timeout", 2)


def test_two_names_for_one_model_share_its_ceiling(evals):
    with fake_service.running("m:latency=0.02") as service:
        evals.models(a=service.model("m", concurrency=3), b=service.model("m", params={"seed": 1}))
        evals.use_case(30)
        evals(RUN)
        assert service.stats("m")["peak_in_flight"] == 3


def test_rpm_is_a_ceiling(evals):
    with fake_service.running("m") as service:
        evals.models(m=service.model("m", rpm=100000))
        evals.use_case(21)
        evals(f"{RUN} --rpm 1200")
        stats = service.stats("m")
    assert stats["last_reply_at"] - stats["first_request_at"] > 0.75


def test_a_stuck_model_does_not_hold_up_another(evals, server):
    other_is_done = threading.Event()

    def respond(request):
        if request.body["model"] == "slow":
            assert other_is_done.wait(60)
        elif asked(server, "fast") == 60:
            other_is_done.set()
        return request.prompt

    server.respond = respond
    evals.models(slow=server.model("slow"), fast=server.model("fast"))
    evals.use_case(60)
    assert [run["passed"] for run in evals(RUN).data["runs"]] == [60, 60]


def spent_for_days(reset="7200h"):
    day = {"limit": 1000, "remaining": 0, "reset": reset}
    return {f"x-ratelimit-{name}-requests": value for name, value in day.items()}


def test_a_spent_daily_limit_in_the_headers_stops_the_lane(evals, served):
    def respond(request):
        return Response(200 if len(served.seen) == 1 else 429, chat_reply(request.prompt), spent_for_days())

    served.respond = respond
    evals.use_case(50)
    evals.fails(RUN, code="quota_exhausted", status=2)
    assert len(served.seen) < 20


def test_no_header_stalls_a_lane_that_the_service_still_answers(evals, served):
    served.respond = lambda request: Response(200, chat_reply(request.prompt), spent_for_days())
    evals.use_case(50)
    assert evals(RUN).run["passed"] == 50
