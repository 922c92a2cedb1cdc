"""Starts a sweep in the background, and follows or stops one that another process runs."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec

from orchestrator.errors import EvalsError, Exit
from orchestrator.run import session
from orchestrator.run.events import Emit
from orchestrator.run.options import PACE_FLAGS, RunOptions, flag
from orchestrator.run.stopping import cancel_marker, interrupted
from orchestrator.store import state
from orchestrator.store.state import SweepState, SweepSummary
from orchestrator.store.sweeps import Sweep
from providers.records import Json

LAUNCHER = Path(__file__).parents[2] / "evalsweep.py"
POLL = 0.05


def detach(sweep: Sweep, options: RunOptions) -> None:
    """Returns once the worker has taken up the sweep, so that no later command finds it unattended."""
    command = [sys.executable, "-P", str(LAUNCHER), "run", "--resume", sweep.id, "--workspace", str(sweep.root)]
    for name, value in options.given([*PACE_FLAGS, "no_cache", "cluster", "no_wait"]).items():
        command.append(flag(name) if value is True else f"{flag(name)}={value}")
    size = sweep.journal.stat().st_size
    nowhere = subprocess.DEVNULL
    worker = subprocess.Popen(
        [*command, "--summary", "--quiet"],
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    while worker.poll() is None and sweep.journal.stat().st_size == size:
        time.sleep(POLL / 5)
    if sweep.journal.stat().st_size == size and not sweep.is_running():
        advice = f"See why with `evals run --resume {sweep.id}`."
        raise EvalsError("worker_failed", "The background worker did not start.", advice, Exit.UNFINISHED)
    worker.returncode = worker.returncode or 0  # it outlives us on purpose, which Popen would warn of


def has_stopped(sweep: Sweep, within: float | None) -> bool:
    deadline = time.monotonic() + (float("inf") if within is None else within)
    while sweep.is_running():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL)
    return True


def wait(sweep: Sweep, timeout: float | None) -> SweepSummary:
    """Returns or raises as the run itself did."""
    if not has_stopped(sweep, timeout):
        message = f"Sweep {sweep.id} is still running."
        advice = f"Wait again with `evals sweep wait --id {sweep.id}`."
        summary = SweepState(sweep).summary(running=True)
        raise EvalsError("wait_timeout", message, advice, Exit.UNFINISHED, retryable=True, data=summary)
    return ending(SweepState(sweep))


def ending(found: SweepState) -> SweepSummary:
    if found.ended is None:
        error = interrupted(Exit.UNFINISHED)
        error.suggestion = f"Continue with `evals run --resume {found.plan.id}`."
        return session.outcome(found.summary(), error)
    return session.outcome(found.summary(), EvalsError(**found.ended.error) if found.ended.error else None)


def replay(found: SweepState, emit: Emit) -> SweepSummary:
    """Shows a finished sweep as if it had just run."""
    emit([{"event": "start", "sweep": found.plan.id, "total": found.total, "replayed": True}])
    for run in found.tallies:
        results = (result for _, result in found.results(run))
        while chunk := list(islice(results, 1000)):
            emit([*chunk])
    emit([{"event": "end", "sweep": found.plan.id, "status": found.summary().status}])
    return ending(found)


def overview(sweep: Sweep) -> Json:
    found, running = state.read(sweep)
    plan, counts, summary = found.plan, found.progress(), found.summary(running)
    facts = {"started_at": plan.started_at, "done": counts["done"], "total": counts["total"]}
    extras = {
        "git_commit": plan.git_commit,
        "git_dirty": plan.git_dirty,
        "shard": plan.shard and "/".join(map(str, plan.shard)),
        "error": found.ended and found.ended.error and found.ended.error["message"],
        "next": summary.status in ("interrupted", "error") and f"evals run --resume {sweep.id}",
    }
    return {**msgspec.to_builtins(summary), **facts, **{name: value for name, value in extras.items() if value}}


def cancel(sweep: Sweep, dry_run: bool) -> bool:
    """Whether there was a process to stop."""
    if not state.read(sweep)[1]:
        return False
    if not dry_run:
        cancel_marker(sweep).touch()
        has_stopped(sweep, within=15)
    return True


def logged_events(sweep: Sweep) -> Iterator[Json]:
    log = sweep.folder / session.EVENT_LOG
    for line in log.read_bytes().splitlines()[1:] if log.exists() else ():
        try:
            yield json.loads(line)
        except ValueError:
            continue  # torn by a kill
