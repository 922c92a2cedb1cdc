"""Starts a sweep in the background, and follows or stops one that another process runs."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice

import msgspec

from evalsweep.orchestrator.backends.batch import support
from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.events import Emit
from evalsweep.orchestrator.execution.stopping import cancel_marker, interrupted
from evalsweep.orchestrator.planning.options import PACE_FLAGS, RunOptions, flag
from evalsweep.orchestrator.store import state
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.state import SweepState, SweepSummary
from evalsweep.orchestrator.sweeps import session
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

EVALS = [sys.executable, "-P", "-m", "evalsweep"]  # -P keeps the current folder off the import path
POLL, STOPS_WITHIN = 0.05, 30.0  # seconds


def suggested(sweep: SweepFolder, words: str) -> str:
    """A command that ends in the sweep's id, and works from the current folder."""
    elsewhere = ["--workspace", str(sweep.root)] * (Workspace.find(None).root != sweep.root)
    return shlex.join(["evals", *words.split(), sweep.id, *elsewhere])


def detach(sweep: SweepFolder, options: RunOptions) -> None:
    """Returns once the worker has taken up the sweep, so that no later command finds it unattended."""
    command = [*EVALS, "run", "--resume", sweep.id, "--workspace", str(sweep.root)]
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
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # on Windows, a hidden console of its own
    )
    while worker.poll() is None and sweep.journal.stat().st_size == size:
        time.sleep(POLL / 5)
    if sweep.journal.stat().st_size == size and not sweep.is_running():
        advice = f"See why with `{suggested(sweep, 'run --resume')}`."
        raise EvalsError("worker_failed", "The background worker did not start.", advice, Exit.UNFINISHED)
    worker.returncode = worker.returncode or 0  # it outlives us on purpose, which Popen would warn of


def has_stopped(sweep: SweepFolder, within: float | None) -> bool:
    deadline = time.monotonic() + (float("inf") if within is None else within)
    while sweep.is_running():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL)
    return True


def wait(sweep: SweepFolder, timeout: float | None) -> SweepSummary:
    """Returns or raises as the run itself did."""
    if not has_stopped(sweep, timeout):
        message = f"Sweep {sweep.id} is still running."
        advice = f"Wait again with `{suggested(sweep, 'sweep wait --id')}`."
        summary = SweepState(sweep).summary(running=True)
        raise EvalsError("wait_timeout", message, advice, Exit.UNFINISHED, retryable=True, data=summary)
    return ending(SweepState(sweep))


def ending(found: SweepState) -> SweepSummary:
    if found.ended is None:
        error = interrupted(Exit.UNFINISHED)
        error.suggestion = f"Continue with `{suggested(found.sweep, 'run --resume')}`."
        return session.outcome(found.summary(), error)
    return session.outcome(found.summary(), EvalsError(**found.ended.error) if found.ended.error else None)


def replay(found: SweepState, emit: Emit) -> SweepSummary:
    """Shows a finished sweep's results and end as if it had just run."""
    for run in found.tallies:
        results = (result for _, result in found.results(run))
        while chunk := list(islice(results, 1000)):
            emit([*chunk])
    emit([{"event": "end", "sweep": found.plan.id, "status": found.summary().status, **found.progress()}])
    return ending(found)


def overview(sweep: SweepFolder) -> Json:
    found, running = state.read(sweep)
    plan, counts, summary = found.plan, found.progress(), found.summary(running)
    facts = {"started_at": plan.started_at, "done": counts["done"], "total": counts["total"]}
    extras = {
        "git_commit": plan.git_commit,
        "git_dirty": plan.git_dirty,
        "shard": plan.shard and "/".join(map(str, plan.shard)),
        "error": found.ended and found.ended.error and found.ended.error["message"],
        "next": next_step(sweep, summary.status),
    }
    return {**msgspec.to_builtins(summary), **facts, **{name: value for name, value in extras.items() if value}}


def next_step(sweep: SweepFolder, status: str) -> str | None:
    words = {"running": "sweep wait --id", "interrupted": "run --resume", "error": "run --resume"}.get(status)
    return words and suggested(sweep, words)


def cancel(sweep: SweepFolder, workspace: Workspace) -> bool:
    """Whether there was anything to stop."""
    was_running = sweep.is_running()
    if workspace.dry_run:
        return was_running or has_jobs(sweep)
    if was_running:
        _stop(sweep)
    # A live process has passed the cancel on by now, unless that failed, which must not look like success.
    return (has_jobs(sweep) and support.cancel_jobs(sweep, Models(workspace).keys)) or was_running


def has_jobs(sweep: SweepFolder) -> bool:
    """Whether a provider holds batch jobs that were neither collected nor cancelled."""
    try:
        return sweep.plan.batch and any(not job.cancelled for job in SweepState(sweep).open_batches())
    except EvalsError:  # a damaged sweep can still be deleted
        return False


def _stop(sweep: SweepFolder) -> None:
    deadline = time.monotonic() + STOPS_WITHIN
    while True:
        cancel_marker(sweep).touch()  # again each time, as a process that is only starting clears it
        if has_stopped(sweep, within=4 * POLL):
            return
        if time.monotonic() >= deadline:
            message = f"Sweep {sweep.id} was told to stop, but is still running."
            advice = f"Wait for it with `{suggested(sweep, 'sweep wait --id')}`."
            raise EvalsError("wait_timeout", message, advice, Exit.UNFINISHED, retryable=True)


def logged_events(sweep: SweepFolder) -> Iterator[Json]:
    log = sweep.folder / session.EVENT_LOG
    for line in log.read_bytes().splitlines()[1:] if log.exists() else ():
        try:
            yield json.loads(line)
        except ValueError:
            continue  # torn by a kill
