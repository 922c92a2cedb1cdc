"""The example workspace of `evals demo`, and its sweep."""

import shlex
import shutil
from itertools import chain, count
from pathlib import Path

import msgspec

from evalsweep.cli.framework.app import App
from evalsweep.cli.output import compare_views, streams
from evalsweep.orchestrator.analysis.comparison import compare_runs
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.sweeps.launch import Launch
from evalsweep.providers.records import Json

FILES = Path(__file__).with_name("demo_files")
SWEEP = RunOptions(use_case=["triage"], all_models=True, all_prompts=True)


def _is_untouched_demo(folder: Path) -> bool:
    copies = {path: folder / path.relative_to(FILES) for path in FILES.rglob("*") if path.is_file()}
    return all(copy.is_file() and copy.read_bytes() == path.read_bytes() for path, copy in copies.items())


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir())) or _is_untouched_demo(folder)


def _choose(given: str | None) -> Path:
    if given is None:
        return next(filter(_is_free, map(Path, chain(["evals-demo"], (f"evals-demo-{n}" for n in count(2))))))
    if not _is_free(Path(given)):
        raise EvalsError("already_exists", f"{given} holds other files.", "Name a new folder with --dir.")
    return Path(given)


def run(app: App, given: str | None) -> Json:
    folder = _choose(given)
    data: Json = {"workspace": str(folder), "created": not _is_untouched_demo(folder), "simulated": True}
    if app.dry_run:
        return data
    shutil.copytree(FILES, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    app.workspace_path = str(folder)
    data |= msgspec.to_builtins(streams.show(app, Launch(app.workspace, SWEEP), summary=True, file=None))
    first, second = (run["id"] for run in data["runs"] if run["model"] == "sim-large")
    data["comparison"] = compare_views.printed(compare_runs(app.store, first, second))
    real = f"evals run --workspace {shlex.quote(str(folder))} --use-case triage --all-prompts --model claude-haiku-4-5"
    return data | {"next": real}
