"""Starts a sweep in the background, and follows or stops one that another process runs."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice

import anyio
import msgspec

from evalsweep.orchestrator.backends.batch import support
from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.events import Emit
from evalsweep.orchestrator.planning.options import LIMIT_FLAGS, RunOptions, flag
from evalsweep.orchestrator.store import state
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.state import SweepState, SweepSummary
from evalsweep.orchestrator.sweeps.endings import Ending, interrupted, would_recur
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

EVALS = [sys.executable, "-P", "-m", "evalsweep"]  # -P keeps the current folder off the import path
POLL, STOPS_WITHIN = 0.05, 30.0  # seconds


class SweepOverview(SweepSummary, omit_defaults=True, kw_only=True):
    """What `evals sweep show` says of a sweep, running or not."""

    started_at: str
    done: int
    total: int
    git_commit: str | None = None
    git_dirty: bool = False
    shard: str | None = None
    error: str | None = None
    next: str | None = None  # the command to go on with


def suggested(sweep: SweepFolder, words: str) -> str:
    """A command that ends in the sweep's id, and works from the current folder."""
    elsewhere = ["--workspace", str(sweep.root)] * (Workspace.find(None).root != sweep.root)
    return shlex.join(["evals", *words.split(), sweep.id, *elsewhere])


async def detach(sweep: SweepFolder, options: RunOptions) -> None:
    """Returns once the worker has taken up the sweep, so that no later command finds it unattended."""
    command = [*EVALS, "run", "--resume", sweep.id, "--workspace", str(sweep.root)]
    for name, value in options.given([*LIMIT_FLAGS, "no_cache", "cluster", "no_wait"]).items():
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
        await anyio.sleep(POLL / 5)
    if sweep.journal.stat().st_size == size and not sweep.is_running():
        advice = f"See why with `{suggested(sweep, 'run --resume')}`."
        raise EvalsError("worker_failed", "The background worker did not start.", advice, Exit.UNFINISHED)
    worker.returncode = worker.returncode or 0  # it outlives us on purpose, which Popen would warn of


async def has_stopped(sweep: SweepFolder, within: float | None) -> bool:
    deadline = time.monotonic() + (float("inf") if within is None else within)
    while sweep.is_running():
        if time.monotonic() >= deadline:
            return False
        await anyio.sleep(POLL)
    return True


async def wait(sweep: SweepFolder, timeout: float | None) -> Ending:
    """Ends as the run itself did, or with `wait_timeout`."""
    if not await has_stopped(sweep, timeout):
        message = f"Sweep {sweep.id} is still running."
        advice = f"Wait again with `{suggested(sweep, 'sweep wait --id')}`."
        summary = SweepState(sweep).summary(running=True)
        return Ending(summary, EvalsError("wait_timeout", message, advice, Exit.UNFINISHED, retryable=True))
    return ending(SweepState(sweep))


def ending(found: SweepState) -> Ending:
    """As the journal tells it. Whatever its last line says, a sweep with trials to do is no success."""
    summary, ended = found.summary(), found.ended
    error = EvalsError(**ended.error) if ended and ended.error else None
    if ended is None:
        error = interrupted(Exit.UNFINISHED)
    elif (not error or error.exit == Exit.GATE) and summary.status in ("interrupted", "error"):
        message = f"The journal of sweep {found.plan.id} is damaged, and has lost results since the sweep ended."
        error = EvalsError("damaged_journal", message, "", Exit.UNFINISHED, retryable=True)
    else:
        return Ending(summary, error)
    error.suggestion = f"Continue with `{suggested(found.sweep, 'run --resume')}`."
    return Ending(summary, error)


def replay(found: SweepState, emit: Emit) -> Ending:
    """Shows a finished sweep's results and end as if it had just run."""
    for run in found.tallies:
        results = (result for _, result in found.results(run))
        while chunk := list(islice(results, 20)):
            emit([*chunk])
    emit([{"event": "end", "sweep": found.plan.id, "status": found.summary().status, **found.progress()}])
    return ending(found)


def overview(sweep: SweepFolder) -> SweepOverview:
    found, running = state.read(sweep)
    plan, counts, summary = found.plan, found.progress(), found.summary(running)
    error = EvalsError(**found.ended.error) if found.ended and found.ended.error else None
    return SweepOverview(
        **msgspec.structs.asdict(summary),
        started_at=plan.started_at,
        done=counts["done"],
        total=counts["total"],
        git_commit=plan.git_commit,
        git_dirty=plan.git_dirty,
        shard="/".join(map(str, plan.shard)) if plan.shard else None,
        error=error.message if error else None,
        next=None if error and not running and would_recur(error) else _next_step(sweep, summary.status),
    )


def _next_step(sweep: SweepFolder, status: str) -> str | None:
    words = {"running": "sweep wait --id", "interrupted": "run --resume", "error": "run --resume"}.get(status)
    return words and suggested(sweep, words)


async def cancel(sweep: SweepFolder, workspace: Workspace) -> bool:
    """Whether there was anything to stop."""
    was_running = sweep.is_running()
    if workspace.dry_run:
        return was_running or has_jobs(sweep)
    if was_running:
        await _stop(sweep)
    # A live process has passed the cancel on by now, unless that failed, which must not look like success.
    return (has_jobs(sweep) and await support.cancel_jobs(sweep, Models(workspace).keys)) or was_running


def has_jobs(sweep: SweepFolder) -> bool:
    """Whether a provider holds batch jobs that were neither collected nor cancelled."""
    try:
        return sweep.plan.batch and any(not job.cancelled for job in SweepState(sweep).open_batches())
    except EvalsError:  # a damaged sweep can still be deleted
        return False


async def _stop(sweep: SweepFolder) -> None:
    deadline = time.monotonic() + STOPS_WITHIN
    while True:
        sweep.cancel_marker.touch()  # again each time, as a process that is only starting clears it
        if await has_stopped(sweep, within=4 * POLL):
            return
        if time.monotonic() >= deadline:
            message = f"Sweep {sweep.id} was told to stop, but is still running."
            advice = f"Wait for it with `{suggested(sweep, 'sweep wait --id')}`."
            raise EvalsError("wait_timeout", message, advice, Exit.UNFINISHED, retryable=True)


def logged_events(sweep: SweepFolder) -> Iterator[Json]:
    log = sweep.event_log
    for line in log.read_bytes().splitlines()[1:] if log.exists() else ():
        try:
            yield json.loads(line)
        except ValueError:
            continue  # torn by a kill
