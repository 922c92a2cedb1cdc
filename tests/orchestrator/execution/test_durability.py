import json
import random
import signal
import time
from collections import Counter

import pytest

from tests.support import fake_service
from tests.support.driver import until
from tests.support.platforms import KILLED, needs_rlimits, needs_signals
from tests.support.server import refusal

RUN = "run --use-case u --no-cache"


def journal_of(evals):
    return next(evals.root.glob(".evals/sweeps/s*/journal.ndjson"), None)


def stored(evals, kind):
    lines = journal_of(evals).read_bytes().split(b"\n")[1:-1] if journal_of(evals) else []
    return [entry for entry in map(json.loads, lines) if entry["type"] == kind]


def test_kills_at_random_points_under_faults_leave_one_result_a_trial(evals):
    dice, trials, in_flight = random.Random(7), 600, 8
    with fake_service.running("m:faults=0.05,latency=0.01") as service:
        evals.models(m=service.model("m"))
        evals.use_case(trials // 2)
        line, kills = f"{RUN} --repeat 2 --concurrency {in_flight} --summary", sorted(dice.sample(range(1, 500), 4))
        for point in kills:
            process = evals.start(line)
            until(lambda point=point: service.stats("m")["served"] >= point and journal_of(evals))
            process.kill()
            evals.finish(process, status=KILLED)
            assert evals("query runs").data[0]["status"] == "interrupted"
            line = "run --resume latest --summary"
        assert evals(line).run["passed"] == trials
        assert service.stats("m")["served"] <= trials + len(kills) * in_flight
    for kind in ("reply", "result"):
        assert Counter(entry["trial"] for entry in stored(evals, kind)) == Counter(range(trials))


def test_a_resume_uses_the_saved_plan_and_pays_for_no_stored_reply(evals, served):
    evals.use_case(4)
    first = evals(RUN)
    lines = journal_of(evals).read_bytes().splitlines(keepends=True)
    replies = [line for line in lines if b'"type":"reply"' in line]
    journal_of(evals).write_bytes(b"".join([*lines[:2], *replies[:3], replies[3][:30]]))
    evals.use_case([{"id": "new", "input": "x", "expected": "y"}], prompt="changed")
    served.seen.clear()
    resumed = evals(f"run --resume {first.data['sweep'][:5]}")
    assert (len(served.seen), resumed.data["runs"]) == (1, first.data["runs"])
    assert evals("run --resume latest").results == []
    evals.fails("run --resume latest --model echo", code="usage")


@needs_signals
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 143)])
def test_the_first_signal_keeps_the_calls_in_flight_and_starts_no_more(evals, served, name, status):
    evals.use_case(30)
    release = served.hold_after(0)
    process = evals.start(f"{RUN} --concurrency 4")
    until(lambda: len(served.seen) == 4)
    process.send_signal(signal.Signals[name])
    time.sleep(0.5)
    release.set()
    stopped = evals.finish(process, status)
    assert (len(stopped.results), len(served.seen), stopped.run["status"]) == (4, 4, "interrupted")
    assert f"evals run --resume {stopped.data['sweep']}" in stopped.envelope["suggestion"]
    assert (evals("run --resume latest").run["passed"], len(served.seen)) == (30, 30)


@needs_signals
def test_a_run_under_nohup_or_with_no_reader_of_its_events_goes_on(evals, served):
    evals.use_case(3)
    release = served.hold_after(0)
    process = evals.start(RUN, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    until(lambda: served.seen)
    process.stderr.close()
    process.send_signal(signal.SIGHUP)
    release.set()
    with process:
        assert (len(process.stdout.readlines()), process.wait()) == (4, 0)


@needs_signals
def test_the_second_signal_leaves_though_calls_hang(evals, served):
    evals.use_case(5)
    served.hold_after(0)
    process = evals.start(RUN)
    until(lambda: served.seen)
    process.send_signal(signal.SIGINT)
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert evals.finish(process, 130).run["pending"] == 5


@needs_signals
def test_a_signal_cuts_a_back_off_short(evals, served):
    evals.use_case(1)
    served.respond = lambda request: refusal(503, retry_after=119)
    process = evals.start(RUN)
    until(lambda: served.seen)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    assert (evals.finish(process, 130).run["errors"], len(served.seen)) == (0, 1)


def test_a_closed_pipe_stops_the_sweep_and_loses_nothing(evals, served):
    evals.use_case(100)
    release = served.hold_after(1)
    process = evals.start(f"{RUN} --rpm 3000")
    process.stdout.readline()
    process.stdout.close()
    release.set()
    process.stdout = None
    stopped = evals.finish(process, 2)
    assert "evals run --resume" in stopped.warnings[-1]
    assert (evals("run --resume latest --rpm 1000000").run["passed"], len(served.seen)) == (100, 100)


@needs_rlimits
def test_a_full_disk_stops_the_sweep_resumably(evals, served):
    import resource

    evals.use_case(100)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    stopped = evals.apart(f"{RUN} --concurrency 2", status=2, preexec_fn=limit_files)
    assert stopped.envelope["code"] == "write_failed"
    assert "--resume" in stopped.envelope["suggestion"]
    assert evals("run --resume latest").run["passed"] == 100
    assert len(served.seen) <= 102


def test_two_processes_cannot_run_one_sweep(evals, served):
    evals.use_case(3)
    release = served.hold_after(0)
    process = evals.start(RUN)
    until(lambda: served.seen)
    evals.fails("run --resume latest", code="sweep_running")
    assert evals("query runs").data[0]["status"] == "running"
    release.set()
    assert (evals.finish(process).run["passed"], len(served.seen)) == (3, 3)


def test_eight_runs_at_once_on_a_new_store_all_finish_whole(evals, served):
    evals.use_case(20)
    processes = [evals.start("run --use-case u --summary") for _ in range(8)]
    assert [evals.finish(process).warnings for process in processes] == [[]] * 8
    assert [run["passed"] for run in evals("query runs").data] == [20] * 8


def test_only_failed_calls_afresh_for_what_failed(evals, served):
    evals.use_case(4)
    served.respond = lambda request: {"q1": "wrong", "q2": refusal(400)}.get(request.prompt, request.prompt)
    evals("run --use-case u", status=2)
    served.seen.clear()
    served.respond = lambda request: request.prompt
    again = evals("run --only-failed latest")
    assert sorted(request.prompt for request in served.seen) == ["q1", "q2"]
    assert (again.run["passed"], again.run["partial"]) == (2, True)


def test_a_resume_takes_a_key_that_was_named_since_but_only_for_the_same_address(evals, served, monkeypatch):
    evals.use_case(3)
    monkeypatch.setenv("NEW_KEY", "the-right-key")
    served.respond = lambda request: request.prompt if "authorization" in request.headers else refusal(401)
    assert "--resume" in evals.fails("run --use-case u", code="auth_failed")["suggestion"]
    evals.models(m=served.model(api_key_env="NEW_KEY", base_url=f"{served.url}/other/v1"))
    unchanged = evals("run --resume latest", status=1)
    assert (unchanged.envelope["code"], "has been edited" in unchanged.warnings[0]) == ("auth_failed", True)
    evals.models(m=served.model(api_key_env="NEW_KEY"))
    assert evals("run --resume latest").run["passed"] == 3


def test_only_failed_keeps_the_repeats_and_takes_the_runs_own_use_case(evals, served):
    served.respond = lambda request: "wrong" if request.prompt == "q1" else request.prompt
    evals.use_case(3)
    evals.use_case(1, name="other")
    run = evals("run --use-case u --repeat 3").run["id"]
    assert [result["case"] for result in evals(f"run --use-case u --only-failed {run}").results] == ["c1"] * 3
    assert len(evals(f"run --all-use-cases --only-failed {run} --repeat 1").results) == 1
    evals.fails(f"run --use-case other --only-failed {run}", code="usage")
