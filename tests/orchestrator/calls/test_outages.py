"""A service that is down, told apart from cases that are bad, through the real command."""

import os
import signal
import threading
import time
from collections import Counter

import pytest

from tests.support.driver import until
from tests.support.platforms import needs_rlimits, needs_signals
from tests.support.scripted import rows
from tests.support.server import Response, refusal

RUN = "run --use-case u"
pytestmark = pytest.mark.usefixtures("quick")


def number(request):
    return int(request.prompt.split()[0][1:])


def asked(server):
    return Counter(request.prompt for request in server.seen)


def go_down(server, trouble, seconds, fewest=1):
    """From case 20. Returns the requests that meet the outage, which lasts for the `fewest` on a slow machine."""
    met, began = [], []

    def respond(request):
        if number(request) >= 20:  # and not by arrival, or a later call could be answered after the first failure
            began.append(time.monotonic())
            if began[-1] - began[0] < seconds or len(met) < fewest:
                met.append(request)
                return trouble
        return request.prompt

    server.respond = respond
    return met


@pytest.mark.parametrize(("status", "flags"), [(503, "--retries 0"), (429, "--retries 0"), (500, "")])
def test_an_outage_is_waited_out_with_few_calls_and_costs_no_trial(evals, served, status, flags):
    evals.use_case(80)
    met = go_down(served, refusal(status), seconds=0.8, fewest=6 if status == 429 else 15)  # 429s slow the pace
    done = evals(f"{RUN} --concurrency 4 {flags}")
    assert (done.run["passed"], len(served.seen) - len(met)) == (80, 80)
    assert len(met) < 30
    assert {event["model"] for event in done.events if event["event"] == "waiting"} == {"m"}


def test_patience_ends_and_a_resume_finishes(evals, served):
    evals.use_case(80)
    evals.write("evals.yaml", {"models": {"m": served.model()}, "defaults": {"patience": 0.4}})
    go_down(served, refusal(503), seconds=600)
    assert "--patience" in evals.fails(f"{RUN} --concurrency 4", code="overloaded", status=2)["suggestion"]
    served.respond = lambda request: request.prompt
    assert evals("run --resume latest --patience 5").run["passed"] == 80


def test_a_retry_after_is_waited_for_within_patience_whatever_the_message_says(evals, served):
    evals.use_case(30)
    go_down(served, refusal(429, message="Limit reached on tokens per day", retry_after=0.3), seconds=0.2)
    assert evals(RUN).run["passed"] == 30
    served.respond = lambda request: refusal(429, retry_after=30)
    evals.fails(f"{RUN} --no-cache --patience 20", code="quota_exhausted", status=2)


@needs_signals
@pytest.mark.parametrize("trouble", [refusal(503), refusal(429, retry_after=300)], ids=["503", "429"])
def test_ctrl_c_ends_a_wait_and_leaves_the_trials_to_do(evals, served, trouble):
    evals.use_case(80)
    met = go_down(served, trouble, seconds=600)
    process = evals.start(f"{RUN} --concurrency 4")
    until(lambda: len(met) > (0 if trouble.status == 429 else 14))
    process.send_signal(signal.SIGINT)
    run = evals.finish(process, 130).run
    assert (run["errors"], run["passed"] + run["pending"]) == (0, 80)


@pytest.mark.parametrize("bad", [range(25), range(20, 45), range(48, 60)], ids=["first", "middle", "last"])
def test_a_block_of_bad_cases_is_not_a_dead_service(evals, served, bad):
    evals.use_case(60)
    served.respond = lambda request: refusal(500) if number(request) in bad else request.prompt
    for line in (f"{RUN} --concurrency 4 --retries 1", "run --resume latest"):
        served.seen.clear()
        (run,) = evals.fails(line, code="trial_errors", status=2)["data"]["runs"]
        assert (run["passed"], run["errors"]) == (60 - len(bad), len(bad))
        assert max(asked(served).values()) == 2


def test_a_service_that_fails_each_request_at_first_is_not_dead(evals, served):
    evals.use_case(30)
    served.respond = lambda request: refusal(500) if asked(served)[request.prompt] < 3 else request.prompt
    assert evals(RUN).run["passed"] == 30


@pytest.mark.parametrize(("flags", "attempts", "status"), [("", 10, 0), ("--retries 8", 9, 2), ("--retries 0", 1, 2)])
def test_a_passing_error_gets_a_last_try_unless_retries_are_set(evals, served, flags, attempts, status):
    evals.use_case(5)
    served.respond = lambda request: (
        refusal(500) if number(request) == 0 and asked(served)["q0"] < 10 else request.prompt
    )
    done = evals(f"{RUN} {flags}", status=status)
    assert (len(done.results), done.by_case["c0"]["attempts"]) == (5, attempts)


def test_one_rejection_from_all_over_the_suite_stops_the_model(evals, served):
    evals.use_case(300)
    served.respond = lambda request: refusal(400, message=f"Roles must alternate (request {len(served.seen)})")
    assert "Roles must alternate" in evals.fails(RUN, code="bad_request", status=2)["error"]
    assert len(served.seen) < 60
    assert {number(request) // 100 for request in served.seen} == {0, 1, 2}


def test_rejections_of_most_of_the_suite_do_not_stop_a_slow_model(evals, served):
    def respond(request):
        if number(request) < 100:
            return refusal(400)
        time.sleep(0.3 * (len(served.seen) < 50))
        return request.prompt

    evals.use_case(130)
    served.respond = respond
    for line in (RUN, "run --resume latest"):
        assert evals.fails(line, code="trial_errors", status=2)["data"]["runs"][0]["passed"] == 30


@pytest.mark.parametrize(
    "answer",
    [
        refusal(429, message="Quota exceeded: input_token_count, limit: 1000\nPlease retry in 48.9s."),
        refusal(429, "RateLimitReached", retry_after_ms=10),
    ],
    ids=["gemini", "azure"],
)
@pytest.mark.parametrize("place", [0, 20])
def test_a_prompt_larger_than_the_token_quota_fails_alone(evals, served, answer, place):
    cases = rows(40)
    cases[place]["input"] = "word " * 5000
    evals.use_case(cases)
    served.respond = lambda request: answer if len(request.prompt) > 100 else request.prompt
    done = evals(RUN, status=2)
    assert (done.run["passed"], done.by_case[f"c{place}"]["error"]["code"]) == (39, "request_too_large")
    assert len(served.seen) <= 41


def test_a_call_that_times_out_is_bought_twice_at_most_and_counted(evals, served):
    evals.use_case(4)
    served.respond = lambda request: served.closing.wait() and Response() if number(request) == 1 else request.prompt
    done = evals(f"{RUN} --timeout 1", status=2)
    assert (asked(served)["q1"], done.data["abandoned_calls"], done.run["abandoned_calls"]) == (2, 2, 2)
    assert any("--timeout" in warning for warning in done.warnings)
    assert evals("sweep show").data["abandoned_calls"] == 2


def test_our_own_queue_at_a_one_slot_server_causes_no_timeout(evals, served):
    slot = threading.Lock()

    def respond(request):
        with slot:
            time.sleep(0.2)
        return request.prompt

    evals.use_case(12)
    served.respond = respond
    assert (evals(f"{RUN} --timeout 1.2").run["passed"], len(served.seen)) == (12, 12)


@needs_signals
def test_a_pause_of_the_process_is_neither_a_timeout_nor_latency(evals, served):
    stopped = threading.Event()
    evals.use_case(4)
    served.respond = lambda request: stopped.wait() and request.prompt
    process = evals.start(f"{RUN} --timeout 1.5")
    until(lambda: len(served.seen) == 4)
    os.kill(process.pid, signal.SIGSTOP)
    stopped.set()
    time.sleep(2)
    os.kill(process.pid, signal.SIGCONT)
    done = evals.finish(process)
    assert len(served.seen) == 4
    assert max(result["latency_ms"] for result in done.results) < 1500


def test_a_python_models_import_is_neither_a_timeout_nor_latency(evals):
    evals.write("app.py", "import time\ntime.sleep(1)\ndef call(messages, case): return case['input']")
    evals.models(app={"provider": "python", "function": "app.py:call"})
    evals.use_case(1)
    (result,) = evals(f"{RUN} --timeout 0.8").results
    assert (result["attempts"], result["latency_ms"] < 800) == (1, True)


@needs_rlimits
def test_a_low_limit_on_open_files_loses_no_trial(evals, served):
    import resource

    evals.use_case(300)
    served.respond = lambda request: time.sleep(0.1) or request.prompt
    done = evals.apart(RUN, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80)))
    assert (done.run["passed"], len(served.seen)) == (300, 300)
