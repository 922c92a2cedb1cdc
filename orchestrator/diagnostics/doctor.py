"""Looks over keys, models and the workspace. A fault in one is a finding, and hides no other."""

import importlib.util
import platform
import subprocess
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.calls.client import Call
from evalsweep.orchestrator.engine import Engine
from evalsweep.orchestrator.errors import EvalsError, from_call
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.store.folders import sweep_ids
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.orchestrator.workspace import adapters, checks
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import SETTINGS_FILE, Workspace
from evalsweep.providers.connect import connect
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Message, ModelSpec, Request
from evalsweep.providers.secrets.credentials import is_variable_name, redacted
from evalsweep.providers.secrets.key_files import DOTENV, ignored_sections
from evalsweep.providers.secrets.keys import KEY_VARIABLE, Keys, variables_in
from evalsweep.providers.vendors import VENDORS, host_of, key_name_for

EXTRAS = {  # each extra's module
    "mcp": "mcp",
    "cluster": "distributed",
    "aws": "botocore",
    "math": "math_verify",
    "optimize": "gepa",
    "parquet": "pyarrow",
}
QUESTION = "Reply with the word OK."


class Problem(Struct, omit_defaults=True):
    """A fault, with the fields of the error that a run would give."""

    code: str
    error: str
    suggestion: str
    path: str | None = None
    line: int | None = None
    step: str | None = None


class ModelCheck(Struct, omit_defaults=True):
    """One model, and the variables that it needs."""

    name: str
    provider: str | None
    needs: list[str]
    status: str  # ready, answered, or an error's code
    latency_ms: int | None = None


class KeyCheck(Struct, omit_defaults=True):
    """Where a key was found, and never its value."""

    name: str
    source: str | None
    overrides: list[str] = []  # the other places that have it


class Diagnosis(Struct, kw_only=True):
    """What a workspace has, and what is wrong with it."""

    healthy: bool
    workspace: str
    has_settings: bool
    use_cases: int
    adapters: int
    sweeps: int
    python: str
    extras: dict[str, bool]
    keys: list[KeyCheck]
    models: list[ModelCheck]
    problems: list[Problem]
    warnings: list[str]


class Doctor:
    """Gathers what `evals doctor` says about one workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.keys = workspace, Keys(workspace.root)
        self.problems: list[Problem] = []
        self.warnings = ignored_sections()
        self.unanswered: list[EvalsError] = []
        self.models: dict[str, ModelCheck] = {}

    async def examine(self, only: list[str] | None, ping_seconds: float | None) -> Diagnosis:
        """Raises, with the findings as its data, if a model that was pinged did not answer."""
        try:
            await self._examine_models(Models(self.workspace, strict=False), only, ping_seconds)
        except (EvalsError, CallError) as error:
            self.unanswered.append(self._note(error))
        keys, use_cases = self._found_keys(), self._use_cases()
        data = Diagnosis(
            healthy=not self.problems,
            workspace=str(self.workspace.root),
            has_settings=(self.workspace.root / SETTINGS_FILE).is_file(),
            use_cases=use_cases,
            adapters=len(adapters.files(self.workspace)),
            sweeps=len(sweep_ids(self.workspace.root)),
            python=platform.python_version(),
            extras={extra: importlib.util.find_spec(module) is not None for extra, module in EXTRAS.items()},
            keys=keys,
            models=list(self.models.values()),
            problems=self.problems,
            warnings=list(dict.fromkeys(self.warnings)),
        )
        if ping_seconds and self.unanswered:
            worst = min(self.unanswered, key=lambda error: error.exit)
            worst.data = data
            raise worst
        return data

    def _note(self, error: EvalsError | CallError, model: str | None = None) -> EvalsError:
        error = from_call(error, model) if isinstance(error, CallError) else error
        problem = Problem(error.code, redacted(error.message), error.suggestion, error.path, error.line, error.step)
        if problem not in self.problems:
            self.problems.append(problem)
        return error

    async def _examine_models(self, models: Models, only: list[str] | None, ping_seconds: float | None) -> None:
        limits = RunLimits(timeout=ping_seconds or RunLimits().timeout)
        async with Engine(self.workspace.root, limits, Events()) as engine, anyio.create_task_group() as tasks:
            for name in dict.fromkeys(only or models.configured):
                tasks.start_soon(self._examine_model, engine, models, name, bool(ping_seconds))
        for adapter in models.adapters.values():
            if isinstance(adapter, EvalsError):
                self._note(adapter)

    async def _examine_model(self, engine: Engine, models: Models, name: str, ping: bool) -> None:
        known = models.configured.get(name)
        row = self.models[name] = ModelCheck(name, known.provider if known else None, [], "ready")
        try:
            spec = models.resolve(name)
            row.provider, row.needs = spec.provider, _needs(spec, models.keys)
            # Without its limits, which would make two names of one model wait for each other.
            unpaced = replace(spec, rpm=None, tpm=None)
            engine.add({name: unpaced}, lambda name, spec: connect(spec, models.keys, self.workspace.root))
            if ping:
                request = Request([Message("user", QUESTION)], case={"id": "doctor", "input": QUESTION})
                answer = await engine.clients[name].attempt(Call(request))
                row.status, row.latency_ms = "answered", answer.latency_ms
        except (EvalsError, CallError) as error:
            row.status = error.code
            self.unanswered.append(self._note(error, name))

    def _found_keys(self) -> list[KeyCheck]:
        """Those that a model needs, found or not, and then any other that is there."""
        needed = [name for row in self.models.values() for name in row.needs]
        usual = [name for vendor in VENDORS.values() for name in vendor.key_envs]
        try:
            sources = self.keys.sources
        except CallError as error:
            self._note(error)
            return []
        for file in self.keys.files:
            usual += [name for name in file.values if file.label != DOTENV or KEY_VARIABLE.search(name)]
            self.warnings += [f"Line {line} of {file.label} can't be read, and is ignored." for line in file.bad_lines]
        if DOTENV in sources and _git_would_take(self.workspace.root, DOTENV):
            self.warnings.append("Git does not ignore .env. Add it to .gitignore.")
        rows = []
        for name in dict.fromkeys(filter(is_variable_name, needed + usual)):
            places = [label for label, values in sources.items() if values.get(name, "").strip()]
            if places or name in needed:
                rows.append(KeyCheck(name, places[0] if places else None, places[1:]))
        return rows

    def _use_cases(self) -> int:
        names = self.workspace.use_cases()
        for name in names:
            try:
                self.warnings += checks.validate(self.workspace, [name])["warnings"]
            except (EvalsError, CallError) as error:
                self._note(error)
        return len(names)


def _needs(spec: ModelSpec, keys: Keys) -> list[str]:
    key = key_name_for(spec, host_of(spec.base_url), keys) if spec.provider in VENDORS else None
    return list(dict.fromkeys(filter(None, [key, *variables_in(spec)])))


def _git_would_take(root: Path, name: str) -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(["git", "check-ignore", name], cwd=root, capture_output=True, timeout=5, check=False)
        return done.returncode == 1  # 128 outside a repository
    return False
