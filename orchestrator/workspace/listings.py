"""What the list and show commands say about a workspace's files."""

from pathlib import Path

import msgspec

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.workspace import cases, goldens, prompts
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

_MODEL_FIELDS = ("provider", "model", "base_url", "api_key_env", "params", "rpm", "tpm", "concurrency", "price")


def use_cases(workspace: Workspace) -> list[Json]:
    """A broken use case is listed with its error, so that it hides no other."""
    rows = []
    for name in workspace.use_cases():
        try:
            found = use_case(UseCase(workspace, name))
            rows.append({key: found[key] for key in ("name", "description", "cases", "prompts")})
        except EvalsError as error:
            rows.append({"name": name, "error": f"{error.path}: {error}"})
    return rows


def use_case(owner: UseCase) -> Json:
    has_golden = [found.case.expected is not None for found in cases.load(owner)]
    counts = {"cases": len(has_golden), "goldens": sum(has_golden), "prompts": list(prompts.versions(owner))}
    return {"name": owner.name, "description": None, **counts, **msgspec.to_builtins(owner.config)}


def case(one: Case) -> Json:
    fields = {"id": one.id, "vars": one.shown_vars(), "expected": one.expected, "tags": one.tags, "group": one.group}
    optional = {"expected_any": one.accepted(), "scorers": one.scorers, "meta": one.meta, "turns": one.turns}
    fields |= {} if one.tools is None else {"tools": msgspec.to_builtins(one.tools)}
    return fields | {name: value for name, value in optional.items() if value}


def all_goldens(owner: UseCase) -> list[Json]:
    files = goldens.files(owner)
    return [_golden(owner, found, files) for found in cases.load(owner) if found.case.expected is not None]


def golden(owner: UseCase, case_id: str) -> Json:
    found = cases.find(owner, case_id)
    if found.case.expected is None:
        raise EvalsError("golden_not_found", f"Case '{case_id}' has no golden.", "See `evals golden add --help`.")
    return _golden(owner, found, goldens.files(owner))


def _golden(owner: UseCase, found: cases.Located, files: dict[str, Path]) -> Json:
    file = owner.workspace.name_of(files.get(found.case.id, found.file))
    return {"test_id": found.case.id, "expected": found.case.expected, "file": file}


def all_prompts(owner: UseCase) -> list[Json]:
    known = prompts.versions(owner)
    default = prompts.default_version(owner) if known else None
    return [
        {"version": version, "default": version == default, "file": owner.workspace.name_of(path)}
        for version, path in known.items()
    ]


def prompt(owner: UseCase, version: str) -> Json:
    path = prompts.path_of(owner, version)
    return {"version": version, "file": owner.workspace.name_of(path), "content": prompts.read(owner, path)}


def models(workspace: Workspace) -> list[Json]:
    specs = msgspec.to_builtins(Models(workspace).configured)
    return [{"name": name} | {key: spec[key] for key in _MODEL_FIELDS if key in spec} for name, spec in specs.items()]


def scorers(owner: UseCase) -> list[Json]:
    return [
        {"name": label, "type": one["type"], "settings": {k: v for k, v in one.items() if k not in ("name", "type")}}
        for label, one in zip(registry.labels(owner.scorers), owner.config.scorers, strict=True)
    ]
