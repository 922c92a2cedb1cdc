"""One process's turn at a stored sweep, from taking it up to recording how it ended."""

import importlib.util
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import asdict, replace

import anyio
import msgspec

from evalsweep.orchestrator.analysis import gates
from evalsweep.orchestrator.backends import backend
from evalsweep.orchestrator.backends.batch import support
from evalsweep.orchestrator.calls.budget import check_bounded
from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.events import Emit, Events
from evalsweep.orchestrator.execution.scheduler import Runner
from evalsweep.orchestrator.execution.stopping import Stopper, cancel_marker, store_failure
from evalsweep.orchestrator.planning import settings
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.index import Index
from evalsweep.orchestrator.store.plan import Plan, RunLimits, now
from evalsweep.orchestrator.store.state import SweepState, SweepSummary
from evalsweep.orchestrator.workspace.formats.parsing import read_text
from evalsweep.providers.secrets.keys import Keys

EVENT_LOG = "events.ndjson"


def pace_for(state: SweepState, options: RunOptions) -> RunLimits:
    return msgspec.structs.replace(state.pace, **settings.flagged(options))


def check_runnable(plan: Plan, pace: RunLimits, keys: Keys, options: RunOptions) -> None:
    if plan.imported:
        message = f"Sweep {plan.id} was made elsewhere, so its code and addresses are not trusted here."
        raise EvalsError("imported_sweep", message, "Resume it where it was made, and export it again.")
    support.check_supported(plan)
    if pace.max_cost is not None:
        for name in plan.called_models():
            check_bounded(name, plan.models[name])
    backend.check(plan, keys, options.cluster)


def run(
    sweep: SweepFolder, keys: Keys, options: RunOptions, emit: Emit, stopper: Stopper, notes: list[str]
) -> SweepSummary:
    """Hold the sweep's claim. Raises `EvalsError`, with the summary as its data, unless all went well."""
    state = SweepState(sweep)
    pace = pace_for(state, options)
    check_runnable(state.plan, pace, keys, options)
    cancel_marker(sweep).unlink(missing_ok=True)
    events = Events(sweep.folder / EVENT_LOG)
    with closing(journal.Writer(sweep.journal)) as writer:

        def record(entry: journal.Entry) -> None:
            state.apply(entry, writer.append(entry))

        async def work() -> EvalsError | None:
            chosen = backend.chosen(state.plan, keys, options.cluster, events.warn, lambda: stopper.reason(sweep))
            async with AsyncExitStack() as stack:
                try:
                    where = await stack.enter_async_context(chosen)
                except EvalsError as failure:
                    return failure
                runner = Runner(state, writer, where, events, emit, stopper, keys, wait_for_batches=not options.no_wait)
                await runner.run()
                if runner.halted_by and runner.halted_by.code == "cancelled" and state.open_batches():
                    try:
                        await support.pass_cancel_on(state, keys, record)
                    except EvalsError as failure:
                        return failure
                return runner.shortfall()

        record(journal.Began(now(), pace))
        counts = state.progress()
        events.post("start", sweep=sweep.id, total=counts["total"], done=counts["done"], models=counts["models"])
        for note in [*notes, *_edits_since(state.plan, sweep)]:
            events.warn(note)
        emit(events.take())
        error = anyio.run(work, backend_options={"use_uvloop": importlib.util.find_spec("uvloop") is not None})
        try:
            error = _conclude(state, error, events, record)
            writer.sync()
        except OSError as failure:
            error = _resumable(store_failure(failure), sweep)
    summary = state.summary()
    _announce_end(state, summary, error, events, emit)
    if not stopper.signals:
        with suppress(sqlite3.Error, OSError):  # the next query catches up anyway
            Index(sweep.root, events.warn).add(state)
    return outcome(summary, error)


def _edits_since(plan: Plan, sweep: SweepFolder) -> Iterator[str]:
    """Users' code runs from the workspace, so that a fix to it can be resumed with."""
    for name, text in plan.files.items():
        with suppress(OSError, UnicodeDecodeError):  # the code's own failure says more
            if read_text(sweep.root / name) != text:
                yield f"{name} has changed since the sweep began. Earlier results stand as they were."


def _conclude(
    state: SweepState, error: EvalsError | None, events: Events, record: Callable[[journal.Entry], None]
) -> EvalsError | None:
    for gated in gates.decide(state, events.warn) if _is_gated(state.plan) else ():
        record(gated)
    error = _resumable(error, state.sweep) if error else gates.failure(state)
    record(journal.Ended(now(), asdict(replace(error, data=None)) if error else None))
    return error


def _is_gated(plan: Plan) -> bool:
    return not plan.shard and any(use_case.gate for use_case in plan.use_cases)  # shards are gated once merged


def _resumable(error: EvalsError, sweep: SweepFolder) -> EvalsError:
    if "--resume" not in error.suggestion and error.code not in ("model_not_found", "bad_parameter", "redirected"):
        error.suggestion = f"{error.suggestion} Continue with `evals run --resume {sweep.id}`.".strip()
    return error


def _announce_end(
    state: SweepState, summary: SweepSummary, error: EvalsError | None, events: Events, emit: Emit
) -> None:
    events.fold(final=True)
    if error and error.code == "output_closed":  # the envelope will reach no one
        events.warn(f"{error.message} {error.suggestion}", code=error.code)
    if truncated := sum(run.truncated for run in summary.runs):
        events.warn(f"{truncated} replies were cut off at the token limit. Raise max_tokens.")
    unfinished = {"resume": f"evals run --resume {state.plan.id}"} if error and error.exit != Exit.GATE else {}
    events.post("end", sweep=state.plan.id, status=summary.status, **state.progress(), **unfinished)
    with suppress(OSError):  # a reader that left now has missed nothing that is not stored
        emit(events.take())


def outcome(summary: SweepSummary, error: EvalsError | None) -> SweepSummary:
    if error:
        error.data = summary
        raise error
    return summary
