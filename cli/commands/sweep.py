"""`evals sweep`: following, stopping, moving and deleting sweeps."""

from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from evalsweep.cli.commands.run_flags import GateFlags
from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import RUN, command, group
from evalsweep.cli.output import footers, views

group("sweep", "Follow, stop, move and delete sweeps.", RUN)


@command(
    "sweep list",
    "evals sweep list",
    output="sweep started_at status use_cases models runs cost_usd known_cost_usd passed failed note",
    columns="sweep started_at status use_cases models runs cost_usd note",
)
def list_(app: App) -> Any:
    """List the sweeps, newest first."""
    return [
        {
            "sweep": summary.sweep,
            "started_at": started_at,
            "status": summary.status,
            "use_cases": sorted({run.use_case for run in summary.runs}),
            "models": sorted({run.model for run in summary.runs}),
            "runs": len(summary.runs),
            "cost_usd": summary.cost_usd,
            **({"known_cost_usd": summary.known_cost_usd} if summary.known_cost_usd else {}),
            "passed": sum(run.passed for run in summary.runs),
            "failed": sum(run.failed for run in summary.runs),
            **({"note": summary.note} if summary.note else {}),
        }
        for started_at, summary in app.store.sweeps()
    ]


@command(
    "sweep show",
    "evals sweep show --id latest",
    output=f"{views.SWEEP_FIELDS} {views.RUN_FIELDS} done total git_commit git_dirty shard error next",
    rows="runs",
    view=views.sweep,
    footer=footers.sweep,
)
def show(app: App, sweep_id: flags.SweepId = "latest") -> Any:
    """Show a sweep's progress and scores, running or not."""
    from evalsweep.orchestrator.sweeps import background

    overview = background.overview(app.store.sweep(sweep_id))
    overview.warn_of_damage(app.warn)
    return overview


@command(
    "sweep wait",
    "evals sweep wait --id latest --timeout 60",
    output=f"{views.SWEEP_FIELDS} {views.RUN_FIELDS}",
    errors="wait_timeout damaged_journal interrupted cancelled trial_errors max_cost_reached batch_pending gate_failed",
    rows="runs",
    view=views.sweep,
    footer=footers.sweep,
)
def wait(
    app: App,
    sweep_id: flags.SweepId = "latest",
    timeout: Annotated[float | None, flags.positive("Give up after this long, with exit 2.", "SECONDS")] = None,
) -> Any:
    """Wait for a sweep to end, and exit as its run would have."""
    from evalsweep.orchestrator.sweeps import background

    ending = app.wait(background.wait(app.store.sweep(sweep_id), timeout))
    ending.summary.warn_of_damage(app.warn)
    return ending.checked()


@command(
    "sweep logs",
    "evals sweep logs --id latest",
    output="event sweep status total done failed errors models variants model job count code message resume",
    columns="event model count status done total message",
)
def logs(
    app: App, sweep_id: flags.SweepId = "latest", tail: Annotated[int, flags.count("How many of the last events.")] = 20
) -> Any:
    """Show a sweep's starts, retries, throttles, warnings and ends."""
    from collections import deque

    from evalsweep.orchestrator.sweeps import background

    return list(map(app.event_in_workspace, deque(background.logged_events(app.store.sweep(sweep_id)), tail)))


@command(
    "sweep note",
    "evals sweep note --id latest --text 'Shorter system prompt'",
    output="sweep note",
    writes=True,
)
def note(
    app: App,
    sweep_id: flags.SweepId,
    text: Annotated[str, flags.text("The new note; '' removes it.", "TEXT", "--text")],
) -> Any:
    """Change the note of a sweep and its runs."""
    from evalsweep.orchestrator.store.folders import checked_note
    from evalsweep.providers.secrets.keys import Keys

    sweep, checked = app.store.sweep(sweep_id), checked_note(text, Keys(app.workspace.root))
    if not app.dry_run:
        sweep.set_note(checked)
    return {"sweep": sweep.id, "note": checked}


@command(
    "sweep cancel",
    "evals sweep cancel --id latest",
    output="sweep cancelled status",
    errors="wait_timeout batch_unconfirmed",
    writes=True,
)
def cancel(app: App, sweep_id: flags.SweepId) -> Any:
    """Stop a sweep, and its batch jobs. It can be resumed."""
    from evalsweep.orchestrator.sweeps import background

    sweep = app.store.sweep(sweep_id)
    cancelled = app.wait(background.cancel(sweep, app.workspace))
    return {"sweep": sweep.id, "cancelled": cancelled, "status": background.overview(sweep).status}


@command(
    "sweep delete",
    "evals sweep delete --id latest --yes",
    output="sweep deleted",
    errors="sweep_running confirmation_required",
    writes=True,
)
def delete(app: App, sweep_id: flags.SweepId, yes: flags.Yes = False) -> Any:
    """Delete a sweep and its runs."""
    from evalsweep.orchestrator.sweeps import background

    sweep = app.store.sweep(sweep_id)
    if background.has_jobs(sweep):
        app.warn("Its batch jobs go on and are billed, and can't be collected once it is deleted.")
    app.confirm(f"sweep {sweep.id} and its runs", yes)
    if not app.dry_run:
        sweep.delete()
    else:
        with sweep.claimed():  # refuses a running sweep, as the delete would
            pass
    return {"sweep": sweep.id, "deleted": True}


@command(
    "sweep prune",
    "evals sweep prune --before 30d --yes",
    output="deleted sweeps drafts",
    errors="confirmation_required sweep_running",
    writes=True,
)
def prune(
    app: App,
    before: Annotated[str, flags.text("A date, or an age such as 30d.", "DATE")],
    yes: flags.Yes = False,
) -> Any:
    """Delete the sweeps that began before a date, unless they are running or have batch jobs out.

    It also removes searches for a prompt, and the drafts that killed processes left."""
    from evalsweep.orchestrator.store import searches
    from evalsweep.orchestrator.store.folders import remove_leftovers
    from evalsweep.orchestrator.sweeps import background

    moment = flags.moment("--before", before)
    old = [sweep for sweep in app.store.idle_before(moment) if not background.has_jobs(sweep)]
    old += searches.idle_before(app.workspace.root, moment)
    if old:
        app.confirm(f"{len(old)} sweeps and their runs", yes)
    for sweep in () if app.dry_run else old:
        sweep.delete()
    drafts = remove_leftovers(app.workspace.root, app.dry_run)
    return {"deleted": len(old), "sweeps": [sweep.id for sweep in old]} | ({"drafts": drafts} if drafts else {})


@command(
    "sweep export",
    "evals sweep export --id latest --output sweep.ndjson",
    output="sweep output status shard done total",
    errors="bad_path",
    writes=True,
)
def export(
    app: App, output: Annotated[str, flags.text("The file to write.", "FILE")], sweep_id: flags.SweepId = "latest"
) -> Any:
    """Write a sweep to one file, with no keys, code or addresses."""
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.exports import export_file
    from evalsweep.orchestrator.files import replacing
    from evalsweep.orchestrator.sweeps import background
    from evalsweep.providers.secrets.keys import Keys

    sweep, path = app.store.sweep(sweep_id), Path(output)
    if output == "-":
        raise usage("An export goes to a file.", "Name one, such as --output sweep.ndjson.")
    if path.is_dir():
        raise IsADirectoryError(21, "Is a directory", output)
    shown = background.overview(sweep)
    shown.warn_of_damage(app.warn)
    if not app.dry_run:
        with replacing(path) as file:
            export_file.write(sweep, Keys(app.workspace.root), file)
    return {"output": output} | {name: getattr(shown, name) for name in ("sweep", "status", "shard", "done", "total")}


@command(
    "sweep merge",
    "evals sweep export --output sweep.ndjson && evals sweep merge --file sweep.ndjson",
    output=f"{views.SWEEP_FIELDS} {views.RUN_FIELDS} shards created updated",
    errors="invalid_export newer_format export_too_large plan_mismatch missing_shards duplicate_shard sweep_conflict"
    " unfinished_shards gate_failed",
    writes=True,
    rows="runs",
    view=views.sweep,
    footer=footers.sweep,
)
def merge(
    app: App,
    file: Annotated[list[str], flags.text("Every shard's export, or one whole sweep's.", "FILE")],
    gates: GateFlags,
) -> Any:
    """Join exported shards into one sweep, or import a whole one, and apply its gates."""
    from evalsweep.orchestrator.exports import merging
    from evalsweep.orchestrator.exports.export_file import Export
    from evalsweep.orchestrator.planning.options import GATE_FLAGS, RunOptions

    with ExitStack() as stack:
        exports = [Export(_rereadable(name, stack), "standard input" if name == "-" else name) for name in file]
        return merging.merge(app.workspace, exports, RunOptions(**asdict(gates)).given(GATE_FLAGS), app.warn).checked()


def _rereadable(name: str, stack: ExitStack) -> Path:
    """An export is read more than once, so what comes through a pipe is copied first."""
    import shutil
    import tempfile

    from evalsweep.orchestrator.workspace.formats.parsing import standard_input

    if name != "-" and not Path(name).is_fifo():
        return Path(name)
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "export")
    with copy.open("wb") as file, nullcontext(standard_input()) if name == "-" else open(name, "rb") as source:
        shutil.copyfileobj(source, file)
    return copy
