"""Detached sweeps, the commands that follow them, and idempotency keys."""

import shlex
import threading

import pytest

from tests.support.batches import Batches
from tests.support.driver import until
from tests.support.server import refusal

KEYED = "run --use-case u --no-cache --idempotency-key nightly"


@pytest.fixture
def held(evals, served):
    """An event that the server waits for before it answers any case but the first."""
    release = threading.Event()

    def respond(request):
        if request.prompt != "q0":
            release.wait(60)
        return request.prompt

    served.respond = respond
    evals.use_case(4)
    yield release
    release.set()


def until_one_is_done(evals):
    until(lambda: evals("sweep show", status=None).envelope.get("data", {}).get("done") == 1)


def asked(server):
    return sorted(request.prompt for request in server.seen)


def test_a_detached_sweep_is_followed_from_later_commands(evals, served, held):
    started = evals.apart("run --use-case u --detach").data  # its pipes close though the worker goes on
    sweep = started["sweep"]
    assert started == {"sweep": sweep, "status": "running", "next": f"evals sweep wait --id {sweep}"}
    until_one_is_done(evals)
    shown = evals("sweep show --id", sweep[:6]).data
    assert (shown["status"], shown["total"], shown["next"]) == ("running", 4, started["next"])
    assert [row["status"] for row in evals("sweep list").data] == ["running"]
    late = evals.fails("sweep wait --timeout 0.05", code="wait_timeout", status=2)
    assert (late["retryable"], late["data"]["status"]) == (True, "running")
    for refused in ("sweep delete --id latest --yes --dry-run", "run --resume latest"):
        evals.fails(refused, code="sweep_running")
    assert evals("sweep prune --before 2999-01-01 --yes").data == {"deleted": 0, "sweeps": []}
    assert evals("sweep cancel --id latest --dry-run").data["status"] == "running"

    held.set()
    assert evals("sweep wait --id", sweep).run["passed"] == 4
    assert asked(served) == ["q0", "q1", "q2", "q3"]
    assert [event["event"] for event in evals("sweep logs").data] == ["start", "end"]
    assert [event["event"] for event in evals("sweep logs --tail 1").data] == ["end"]
    assert evals("sweep cancel --id latest").data == {"sweep": sweep, "cancelled": False, "status": "passed"}


@pytest.mark.parametrize(
    ("answer", "flags", "status"),
    [("wrong", "--fail-under 0.5", 3), (refusal(500), "--retries 0", 2), (refusal(401), "", 1)],
)
def test_wait_exits_as_the_run_would_have(evals, served, answer, flags, status):
    evals.use_case(2)
    served.respond = lambda request: answer
    direct = evals(f"run --use-case u {flags}", status=status).envelope
    evals(f"run --use-case u --detach {flags}")
    waited = evals("sweep wait", status=status).envelope
    assert (waited["code"], waited["data"]["status"]) == (direct["code"], direct["data"]["status"])
    assert waited["data"]["sweep"] != direct["data"]["sweep"]


def test_a_detached_run_still_warns_and_its_next_command_works_from_elsewhere(evals, served, monkeypatch):
    evals.use_case([{"id": "a", "input": "no golden"}])
    monkeypatch.chdir(evals.root.parent)
    started = evals("run --use-case u --detach --workspace workspace")
    assert "no golden or scorer" in started.warnings[0]
    assert evals("", *shlex.split(started.data["next"])[1:]).run["unscored"] == 1


def test_a_mistake_is_reported_before_detaching(evals):
    evals.use_case(1)
    evals.fails("run --use-case u --model openai:gpt-4o --detach", code="missing_key")
    evals.fails("run --resume ''", code="sweep_not_found")
    assert evals("sweep list").data == []


def test_a_killed_process_shows_as_interrupted_and_a_worker_finishes_its_sweep(evals, served, held):
    process = evals.start("run --use-case u --no-cache")
    until_one_is_done(evals)
    assert evals("sweep list").data[0]["status"] == "running"
    process.kill()
    evals.finish(process, status=None)
    assert evals("sweep list").data[0]["status"] == evals("sweep show").data["status"] == "interrupted"
    assert "--resume" in evals.fails("sweep wait", code="interrupted", status=2)["suggestion"]
    held.set()
    evals("run --resume latest --detach --concurrency 2")
    assert evals("sweep wait").run["passed"] == 4
    assert asked(served).count("q0") == 1


def test_cancel_stops_a_sweep_for_every_holder_of_its_key_until_it_is_resumed(evals, served):
    pace = threading.Event()

    def respond(request):
        pace.wait(0.2)
        return request.prompt

    served.respond = respond
    evals.use_case(200)
    line = f"{KEYED} --concurrency 1"
    sweep = evals(f"{line} --detach").data["sweep"]
    follower = evals.start(line, bufsize=0)
    assert sweep.encode() in follower.stderr.readline()
    assert evals("sweep cancel --id", sweep).data == {"sweep": sweep, "cancelled": True, "status": "interrupted"}
    assert evals.finish(follower, status=130).envelope["code"] == "cancelled"
    evals.fails("sweep wait", code="cancelled", status=130)
    pace.set()
    assert evals("run --resume latest --concurrency 16").run["passed"] == len(served.seen) == 200


def test_one_key_in_several_processes_at_once_makes_one_sweep(evals, served):
    evals.use_case(4)
    processes = [evals.start(KEYED, *flags) for flags in ([], ["--detach"], [], ["--detach"])]
    outcomes = [evals.finish(process) for process in processes]
    assert len({outcome.data["sweep"] for outcome in outcomes}) == len(evals("sweep list").data) == 1
    assert [len(outcome.results) for outcome in outcomes] == [4, 0, 4, 0]
    assert asked(served) == ["q0", "q1", "q2", "q3"]


def test_a_key_returns_the_same_results_and_exit_status_with_no_call_and_no_api_key(evals, server, monkeypatch):
    evals.models(m=server.model(api_key_env="M_KEY"))
    evals.use_case([{"id": "a", "input": "x", "expected": "y"}])
    monkeypatch.setenv("M_KEY", "secret-value")
    first = evals(f"{KEYED} --fail-under 1", status=3)
    monkeypatch.delenv("M_KEY")
    again = evals(f"{KEYED} --fail-under 1", status=3)
    assert (again.lines, len(server.seen)) == (first.lines, 1)
    assert [event["event"] for event in again.events] == ["start", "end"]


def test_a_key_takes_up_a_sweep_whose_process_was_killed(evals, served, held):
    process = evals.start(KEYED)
    until_one_is_done(evals)
    process.kill()
    evals.finish(process, status=None)
    held.set()
    assert evals(KEYED).run["passed"] == 4
    assert (len(evals("sweep list").data), asked(served).count("q0")) == (1, 1)


def test_a_key_with_other_settings_or_inputs_is_an_error(evals, served):
    evals.use_case(2)
    evals(KEYED)
    for flags in ("--limit 1", "--repeat 2", "--model echo", "--fail-under 0.5", "--max-cost 1", "--shard 1/2"):
        evals.fails(f"{KEYED} {flags}", code="idempotency_conflict")
    evals.write("use-cases/u/prompts/v1.txt", "Now {{ input }}")
    evals.fails(f"{KEYED} --detach", code="idempotency_conflict")
    evals.fails("run --use-case u --idempotency-key ''", code="usage")
    assert len(served.seen) == 2


def test_batch_jobs_are_spared_by_prune_and_collected_by_their_key(evals, server):
    evals.models(m=server.model(provider="openai"))
    evals.use_case(2)
    batches = Batches(server)
    batches.held = True
    evals.fails(f"{KEYED} --batch --no-wait", code="batch_pending", status=2)
    assert evals("sweep prune --before 2999-01-01 --yes").data["deleted"] == 0
    assert "billed" in evals("sweep delete --id latest --dry-run").warnings[0]
    assert evals("sweep cancel --id latest --dry-run").data["cancelled"] is True
    batches.held = False
    assert (evals(f"{KEYED} --batch --no-wait").run["passed"], len(batches.jobs)) == (2, 1)


def test_delete_and_prune_remove_only_what_was_named(evals):
    evals.use_case(1)
    old, middle, new = (evals("run --use-case u --model echo").data["sweep"] for _ in range(3))
    evals.fails("sweep delete --id", old, code="confirmation_required")
    evals.fails("sweep prune --before 2999-01-01", code="confirmation_required")
    assert evals("sweep prune --before 1d").data["deleted"] == 0
    evals("sweep delete --yes --id", old)
    rows = evals("sweep list").data
    assert [row["sweep"] for row in rows] == [new, middle]
    assert evals("sweep prune --yes --before", rows[0]["started_at"]).data == {"deleted": 1, "sweeps": [middle]}
    assert [run["sweep"] for run in evals("query runs").data] == [new]
