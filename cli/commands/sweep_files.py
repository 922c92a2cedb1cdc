"""`evals sweep export` and `evals sweep merge`: moving sweeps between machines as files."""

from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from evalsweep.cli.commands.run_flags import GateFlags
from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import command
from evalsweep.cli.output import views


@command(
    "sweep export",
    "evals sweep export --id latest --output sweep.ndjson",
    output="sweep output status shard done total",
    errors="sweep_not_found bad_path",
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
