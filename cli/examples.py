"""The use cases of `evals init --example`. Each has a folder of files, and an evals.yaml of its simulated models."""

import re
import shlex
from pathlib import Path

import msgspec

from evalsweep.cli.framework.app import App
from evalsweep.orchestrator.errors import conflict
from evalsweep.orchestrator.workspace.config import parse_settings, text_or_nothing
from evalsweep.orchestrator.workspace.edits import config_edits, yaml_edits
from evalsweep.orchestrator.workspace.formats.parsing import reading
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import SETTINGS_FILE, Workspace, check_unlike
from evalsweep.providers.records import Json
from evalsweep.providers.vendors import SIMULATED

FILES = Path(__file__).with_name("example_files")
CONFIG = "config.yaml"
_SIMULATED_NAME = re.compile(r"simulated-[\w-]+")
_COMMAND = re.compile(r"^# +(evals .*)", re.MULTILINE)  # config.yaml opens with what to try


def write(app: App, workspace: Workspace, name: str, model: str | None, force: bool) -> Json:
    """`model` takes the place of all the simulated ones: the model under test, the judge and the user."""
    paths = (path for path in (FILES / name).rglob("*.*") if path.suffix != ".pyc")
    shipped = {path.relative_to(FILES / name).as_posix(): path.read_text(encoding="utf-8") for path in sorted(paths)}
    settings = shipped.pop(SETTINGS_FILE)
    is_simulated = model is None or Models(workspace).resolve(model).provider in SIMULATED
    files = shipped if model is None else shipped | {CONFIG: _with_model(shipped[CONFIG], model)}
    folder = workspace.root / "use-cases" / name
    check_unlike("use case", name, workspace.use_cases())
    changed = [part for part in files if _differs(workspace, folder / part, files[part])]
    for part in changed:
        if not force and (folder / part).exists() and _differs(workspace, folder / part, shipped[part]):
            raise conflict(workspace.name_of(folder / part))
    added = _add_models(workspace, settings, force) if model is None else config_edits.init(workspace)
    for part in changed:
        workspace.write(folder / part, files[part])
    first, *later = map(app.with_workspace, _COMMAND.findall(files[CONFIG]))
    data = {"created": added or bool(changed), "use_case": name, "simulated": is_simulated, "next": first}
    real = {"real": app.again("init", "--example", name, "--model", "claude-haiku-4-5")} if model is None else {}
    return data | {"then": later} | real


def _with_model(config: str, model: str) -> str:
    def line_with_model(line: str) -> str:
        if line.startswith("#"):
            return _SIMULATED_NAME.sub(lambda _: shlex.quote(model), line)
        return _SIMULATED_NAME.sub(lambda _: yaml_edits.dump([model], flow=True).strip()[1:-1], line)

    return "".join(map(line_with_model, config.splitlines(keepends=True)))


def _differs(workspace: Workspace, path: Path, text: str) -> bool:
    with reading(workspace.name_of(path)):
        return text_or_nothing(path) != text


def _add_models(workspace: Workspace, settings: str, force: bool) -> bool:
    """A new evals.yaml is the example's own, with its comments. One that is in use gains the models."""
    path, wanted = workspace.root / SETTINGS_FILE, parse_settings(settings).models
    if not all(_differs(workspace, path, unused) for unused in ("", config_edits.STARTER)):
        workspace.write(path, settings)
        return True
    added = [config_edits.add_model(workspace, name, msgspec.to_builtins(spec), force) for name, spec in wanted.items()]
    return any(added)
