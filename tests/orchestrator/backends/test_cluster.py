"""A real `dask scheduler` and two `dask worker` processes, which accept nothing but TLS."""

import gc
import json
import os
import signal
import socket
import sys
import threading
from collections import Counter
from pathlib import Path

import dask.config
import psutil
import pytest
import trustme

from tests.support.agents import PRICED, REFUNDING, shop
from tests.support.cluster import cluster as start_cluster
from tests.support.driver import until
from tests.support.platforms import needs_signals
from tests.support.server import refusal

# Dask does not close an attempt to connect that it gave up on, as it does when the machine is busy.
pytestmark = [pytest.mark.xdist_group("cluster"), pytest.mark.filterwarnings("ignore:unclosed <s:ResourceWarning")]

PYTHON = {"type": "python", "function": "checks.py:score"}
UNWATCHED = {  # Dask's checks on itself, which take more CPU than the tests do
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
WHERE = """
import os, time

def score(output, case):
    time.sleep(0.01)
    return {"score": output == case["expected"], "reason": f"{os.getpid()} {os.getcwd()}"}
"""


def as_variables(settings):
    return {"DASK_" + name.upper().replace(".", "__").replace("-", "_"): str(value) for name, value in settings.items()}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "node.pem")
    roles = {
        f"distributed.comm.tls.{role}.cert": str(folder / "node.pem") for role in ("scheduler", "worker", "client")
    }
    return roles | {"distributed.comm.tls.ca-file": str(folder / "ca.pem"), "distributed.comm.require-encryption": True}


@pytest.fixture(scope="module")
def running(tls, tmp_path_factory):
    environment = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "SYSTEMROOT", "WINE"))}
    environment |= dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path_factory.mktemp("home")))
    environment |= as_variables(tls | UNWATCHED) | {"OMP_NUM_THREADS": "1"}
    with start_cluster(["one", "two"], environment) as started:
        for name in ("one", "two"):
            (started.folder / name / ".env").write_text(f"SERVICE_KEY=key-of-worker-{name}\n")
        yield started


@pytest.fixture
def cluster(running, tls, evals, monkeypatch):
    import distributed  # noqa: F401 (its defaults would be undone with `tls`, if it were first loaded under that)

    for name, value in as_variables(tls).items():
        monkeypatch.setenv(name, value)
    for name in {"one", "two"} - running.processes.keys():
        running.start_worker(name)
    running.wait()
    with dask.config.set(tls):
        yield running
    gc.collect()  # or a later file's test would be blamed for those sockets
    until(lambda: not [path for name in running.processes for path in shipped(running, name)])


@pytest.fixture
def impatient(evals, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "0.3s")


def shipped(cluster, worker):
    return list((cluster.folder / worker).glob("scratch/*/*/evals-*"))


def callers(requests):
    return Counter(request.headers["authorization"].removeprefix("Bearer key-of-worker-") for request in requests)


def comparable(done):
    return {
        (r["model"], r["case"], r["repeat"]): r | {"run": None, "latency_ms": None, "ttft_ms": None}
        for r in done.results
    }


def test_the_results_are_those_of_one_process(evals, server, cluster):
    server.respond = lambda request: refusal(400) if request.prompt == "q3" else request.prompt.replace("5", "é")
    evals.models(m=server.model(**PRICED), app={"provider": "python", "function": "own/app.py:call"})
    evals.write("own/app.py", "from words import KEY\ndef call(messages, case):\n    return case[KEY]")
    evals.write("own/words.py", "KEY = 'input'")
    evals.write("checks.py", "from helper import HALF\ndef score(output, case):\n    return HALF * len(output) / 2")
    evals.write("helper.py", "HALF = 0.5")
    evals.use_case(12, scorers=["exact", PYTHON | {"weight": 2}, {"type": "exact", "extract": "(1)", "negate": True}])
    line = "run --use-case u --all-models --repeat 2 --no-cache --concurrency 2"
    alone, spread = evals(line, status=2), evals.apart(f"{line} --cluster {cluster.address}", status=2)
    assert comparable(spread) == comparable(alone)
    assert {result["status"] for result in spread.results} == {"pass", "fail", "error"}
    assert [run | {"id": 0} for run in spread.data["runs"]] == [run | {"id": 0} for run in alone.data["runs"]]
    assert (spread.events[0]["event"], spread.events[-1]["event"]) == ("start", "end")
    assert ["unparsed" in warning for warning in spread.warnings] == [True] * len(alone.warnings)


def test_an_apps_session_stays_on_one_worker(evals, cluster):
    evals.write(
        "app.py", "N = {}\ndef call(m, c, session):\n    N[session] = N.get(session, 0) + 1\n    return N[session]"
    )
    evals.models(m={"provider": "python", "function": "app.py:call", "concurrency": 2})
    evals.use_case([{"input": f"q{n}", "later@turns": ["b", "c"], "expected": "3"} for n in range(12)])
    assert evals(f"run --use-case u --cluster {cluster.address}").run["passed"] == 12


def test_each_worker_uses_its_own_key_files_and_thread(evals, server, cluster, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "key-of-the-driver")
    server.respond = lambda request: request.headers["authorization"]
    evals.models(m=server.model(api_key_env="SERVICE_KEY"))
    evals.write("checks.py", WHERE)
    evals.use_case(30, scorers=[PYTHON])
    done = evals(f"run --use-case u --cluster {cluster.address}")
    assert set(callers(server.seen)) == {"one", "two"}
    assert {result["output"] for result in done.results} == {"Bearer ***"}
    places = [Path(reason.partition(" ")[2]) for reason in {result["scores"][0]["reason"] for result in done.results}]
    assert sorted(place.relative_to(cluster.folder).parts[0] for place in places) == ["one", "two"]
    assert not any(place.exists() for place in places)


def test_a_judge_is_asked_through_the_drivers_lanes_cache_and_budget(evals, server, cluster):
    server.respond = lambda request: request.prompt if request.body["model"] == "m" else JUDGED
    evals.models(m=server.model(**PRICED), j=server.model("j", api_key_env="SERVICE_KEY", **PRICED))
    evals.use_case(5, scorers=[{"type": "judge", "model": "j", "rubric": "Is polite"}, "exact"])
    first, second = (evals(f"run --use-case u --model m --cluster {cluster.address}") for _ in range(2))
    assert (first.run["passed"], first.data["judge_cost_usd"], first.data["cost_usd"]) == (5, 0.1, 0.2)
    assert (second.run["passed"], second.data["cost_usd"], len(server.seen)) == (5, 0.0, 10)


JUDGED = json.dumps({"reason": "fine", "pass": True})


def test_a_killed_worker_costs_only_its_unreported_calls_and_a_new_one_joins(evals, server, cluster):
    release = server.hold_after(20)
    evals.models(m=server.model(api_key_env="SERVICE_KEY", concurrency=4))
    evals.write("checks.py", WHERE)
    evals.use_case(60, scorers=[PYTHON])
    process = evals.start(f"run --use-case u --cluster {cluster.address}")
    until(lambda: len(server.seen) > 20 and callers(server.seen[20:])["two"])
    cluster.kill("two")
    stale = shipped(cluster, "two")
    cluster.start_worker("two")
    cluster.wait()
    until(lambda: set(shipped(cluster, "two")) - set(stale))
    assert not any(path.exists() for path in stale)
    release.set()
    done = evals.finish(process)
    assert (done.run["passed"], len(done.results)) == (60, 60)
    assert 60 < sum(result["attempts"] for result in done.results) <= 64
    assert 60 < len(server.seen) <= sum(result["attempts"] for result in done.results)
    assert {event["code"] for event in done.events if event["event"] == "retry"} == {"worker_lost"}


def test_scoring_that_a_worker_took_with_it_is_redone_without_a_call(evals, served, cluster):
    stuck = evals.root / "stuck"
    evals.write(
        "checks.py",
        f"import os, time\ndef score(output, case):\n    if '/two/' in os.getcwd().replace(os.sep, '/'):\n"
        f"        open({str(stuck)!r}, 'w').close()\n        time.sleep(600)\n    return True",
    )
    evals.use_case(12, scorers=[PYTHON | {"timeout": 600}])
    process = evals.start(f"run --use-case u --cluster {cluster.address}")
    until(lambda: stuck.exists() and len(served.seen) == 12)
    until(lambda: evals("sweep show").data["done"] == 10)
    cluster.kill("two")
    cluster.start_worker("two")
    assert (evals.finish(process).run["passed"], len(served.seen)) == (12, 12)


def test_a_killed_driver_resumes_with_the_cluster_or_without(evals, server, cluster):
    evals.models(m=server.model(concurrency=2))
    evals.write("checks.py", WHERE)
    evals.use_case(30, scorers=[PYTHON])
    for flags, calls in (("--use-case u --no-cache", 8), ("--resume latest", 18)):
        server.hold_after(calls)
        process = evals.start(f"run {flags} --cluster {cluster.address}")
        until(lambda calls=calls: len(server.seen) > calls)
        assert shipped(cluster, "one")
        process.kill()
        evals.finish(process, status=None)
        until(lambda: not shipped(cluster, "one") and not shipped(cluster, "two"))
    server.respond = lambda request: request.prompt
    assert evals("run --resume latest").run["passed"] == 30
    assert len(server.seen) <= 30 + 2 * 2


def test_the_budget_holds_across_workers(evals, server, cluster):
    evals.models(m=server.model(api_key_env="SERVICE_KEY", **PRICED))
    evals.use_case(100)
    error = evals.fails(f"run --use-case u --max-cost 1 --cluster {cluster.address}", code="max_cost_reached", status=2)
    assert 0.8 < error["data"]["cost_usd"] == pytest.approx(0.02 * len(server.seen))
    assert error["data"]["cost_usd"] <= 1
    assert set(callers(server.seen)) == {"one", "two"}


def test_a_ceiling_is_one_for_all_workers(evals, server, cluster):
    release = server.hold_after(0)
    evals.models(m=server.model(api_key_env="SERVICE_KEY", concurrency=3))
    evals.use_case(12)
    held = []

    def let_go():
        until(lambda: len(server.seen) >= 3)
        server.closing.wait(0.2)  # for any call too many to arrive
        held.extend(server.seen)
        release.set()

    threading.Thread(target=let_go).start()
    assert evals(f"run --use-case u --cluster {cluster.address}").run["passed"] == 12
    assert sorted(callers(held).values()) == [1, 2]


def test_throttles_and_timeouts_reach_the_drivers_retry_loop(evals, served, cluster):
    def respond(request):
        if len(served.seen) == 2:
            served.closing.wait()
        return refusal(429, retry_after_ms=10) if len(served.seen) == 1 else request.prompt

    served.respond = respond
    evals.use_case(1)
    done = evals(f"run --use-case u --timeout 1 --cluster {cluster.address}")
    assert done.results[0]["attempts"] == len(served.seen) == 3
    assert {event["event"] for event in done.events} >= {"throttle", "retry"}


def test_a_detached_sweep_uses_the_cluster(evals, server, cluster):
    evals.models(m=server.model(api_key_env="SERVICE_KEY"))
    evals.use_case(4)
    evals(f"run --use-case u --detach --cluster {cluster.address}")
    assert evals("sweep wait").run["passed"] == 4


def test_a_workers_missing_key_is_named_and_a_typed_one_is_not_sent(evals, server, cluster, monkeypatch):
    monkeypatch.setenv("ONLY_HERE_KEY", "key-of-the-driver")
    evals.models(m=server.model(api_key_env="ONLY_HERE_KEY"), typed=server.model(headers={"x-api-key": "typed-in-123"}))
    evals.use_case(2)
    error = evals.fails(f"run --use-case u --model m --cluster {cluster.address}", code="missing_key")["error"]
    assert error.startswith("On worker tls://127.0.0.1:")
    assert "ONLY_HERE_KEY" in error
    error = evals.fails(f"run --use-case u --model typed --cluster {cluster.address}", code="missing_key")["error"]
    assert "never sent" in error
    assert not server.seen


def test_another_version_is_refused(evals, cluster, monkeypatch):
    from evalsweep.orchestrator.backends.cluster import scheduler

    evals.use_case(1)
    line = f"run --use-case u --model echo --cluster {cluster.address}"
    theirs = scheduler.VERSION
    monkeypatch.setattr(scheduler, "VERSION", "99.0")
    assert f"has evalsweep {theirs}, and this" in evals.fails(line, code="cluster_mismatch")["error"]
    monkeypatch.setattr(scheduler, "PYTHON", "3.99")
    assert "runs Python 3.99" in evals.fails(line, code="cluster_mismatch")["error"]


def test_a_worker_without_evalsweep_is_left_out_if_it_comes_late_and_refused_at_the_start(evals, served, cluster):
    release = served.hold_after(0)
    evals.use_case(2)
    process = evals.start(f"run --use-case u --cluster {cluster.address}")
    until(lambda: served.seen)
    evals.write("hidden/sitecustomize.py", "import sys\nsys.modules['evalsweep'] = None")
    cluster.start_worker("bare", PYTHONPATH=str(evals.root / "hidden"))
    try:
        until(lambda: "It is left out" in evals("sweep logs").out)
        release.set()
        assert evals.finish(process).run["passed"] == 2
        error = evals.fails(f"run --use-case u --cluster {cluster.address}", code="cluster_mismatch")
    finally:
        cluster.kill("bare")
    assert "can't import evalsweep" in error["error"]


def test_a_driver_with_no_certificate_is_turned_away(evals, running, impatient):
    evals.use_case(1)
    for address in (running.address, running.address.replace("tls:", "tcp:")):
        done = evals.apart(f"run --use-case u --model echo --cluster {address}", status=2)
        assert done.envelope["code"] == "cluster_unreachable"


def test_a_scheduler_that_is_absent_or_silent_does_not_hang(evals, impatient, monkeypatch):
    evals.use_case(1)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        line = f"run --use-case u --model echo --cluster 127.0.0.1:{own.getsockname()[1]}"
        absent = evals.apart(line, status=2)
        own.listen()
        monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "2s")
        silent = evals.apart(line, status=2).envelope
    assert (silent["code"], silent["error"].endswith("did not answer")) == ("cluster_unreachable", True)
    resume = f"evals run --resume {absent.data['sweep']}"
    assert (absent.envelope["code"], absent.events[-1]["resume"]) == ("cluster_unreachable", resume)
    waited = evals.fails(f"sweep wait --id {absent.data['sweep']}", code="cluster_unreachable", status=2)
    assert waited["data"] == absent.data
    assert evals(resume.removeprefix("evals ")).run["passed"] == 1


@needs_signals
def test_ctrl_c_ends_the_wait_for_a_scheduler(evals, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "600s")
    evals.use_case(1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        process = evals.start(f"run --use-case u --model echo --cluster 127.0.0.1:{silent.getsockname()[1]}")
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            done = evals.finish(process, status=130)
    assert (done.run["status"], done.events[-1]["event"]) == ("interrupted", "end")


def test_a_bad_address_and_a_missing_extra_are_explained(evals, monkeypatch):
    evals.use_case(1)
    evals.fails("run --use-case u --model echo --cluster nowhere", code="usage")
    monkeypatch.setitem(sys.modules, "distributed", None)
    error = evals.fails("run --use-case u --model echo --cluster local", code="missing_extra")
    assert "evalsweep[cluster]" in error["suggestion"]
    assert evals("sweep list").data == []


@needs_signals
def test_a_local_cluster_keeps_to_loopback_sees_the_keys_and_outlasts_ctrl_c(evals, server):
    release = server.hold_after(0)
    evals.write(".env", "SERVICE_KEY=key-in-the-workspace")
    evals.models(m=server.model(api_key_env="SERVICE_KEY", headers={"x-api-key": "typed-in-123"}, concurrency=2))
    evals.use_case(2000)  # more than can finish before the signal is noticed
    process = evals.start("run --use-case u --cluster local", start_new_session=True)
    until(lambda: len(server.seen) == 2)
    nodes = psutil.Process(process.pid).children(recursive=True)
    listening = [[one.laddr.ip for one in node.net_connections() if one.status == "LISTEN"] for node in nodes]
    assert len(nodes) >= 2
    assert listening == [["127.0.0.1"]] * len(nodes)
    os.killpg(process.pid, signal.SIGINT)
    release.set()
    done = evals.finish(process, status=130)
    assert done.run["passed"] == len(server.seen)
    assert (done.warnings, [node for node in nodes if node.is_running()]) == ([], [])
    sent = server.seen[0].headers
    assert (sent["authorization"], sent["x-api-key"]) == ("Bearer key-in-the-workspace", "typed-in-123")


def test_a_tool_loop_is_as_in_one_process(evals, server, cluster):
    server.respond = REFUNDING
    evals.models(m=server.model(**PRICED))
    evals.write("checks.py", "def score(output, case, trial):\n    return trial['state']['log'] == ['7']")
    shop(evals, cases=3, scorers=["exact", PYTHON])
    line = "run --use-case u --no-cache"
    alone, spread = evals(line), evals.apart(f"{line} --cluster {cluster.address}")
    assert comparable(spread) == comparable(alone)
    assert [(result["status"], result["steps"]) for result in spread.results] == [("pass", 3)] * 3


def test_a_sweep_stops_when_no_worker_is_left_and_none_starts_without_one(evals, served, cluster, monkeypatch):
    """It comes last, or both workers would have to be started again."""
    served.hold_after(4)
    evals.use_case(8)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "2s")
    process = evals.start(f"run --use-case u --retries 1 --concurrency 4 --cluster {cluster.address}")
    until(lambda: len(served.seen) > 4)
    cluster.kill("one")
    cluster.kill("two")
    assert "has no worker" in evals.finish(process, status=2).envelope["error"]
    assert evals.apart(f"run --resume latest --cluster {cluster.address}", status=2).envelope["code"] == "no_workers"
    served.respond = lambda request: request.prompt
    assert evals("run --resume latest").run["passed"] == 8
