"""Creates workspaces and use cases, and adds and deletes their models and scorers."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, conflict, not_found
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.workspace.config import (
    UseCase,
    load_settings,
    parse_config,
    parse_settings,
    text_or_nothing,
)
from evalsweep.orchestrator.workspace.edits import yaml_edits
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml, reading
from evalsweep.orchestrator.workspace.root import SETTINGS_FILE, Workspace, check_unlike, checked_name
from evalsweep.providers.records import Json, ModelSpec

STARTER = """\
# `evals model add --help` shows how to add a model; so does this example.
# models:
#   local:
#     provider: openai-compatible
#     model: my-model
#     base_url: http://127.0.0.1:8000/v1
#     params: {temperature: 0, max_tokens: 200}
"""


def init(workspace: Workspace) -> bool:
    with workspace.editing():
        if (workspace.root / SETTINGS_FILE).exists():
            return False
        workspace.write(workspace.root / SETTINGS_FILE, STARTER)
        if not workspace.dry_run:
            (workspace.root / "use-cases").mkdir(exist_ok=True)
        return True


def _edit(workspace: Workspace, path: Path, change: Callable[[str], str], check: Callable[[str], object]) -> None:
    with reading(workspace.name_of(path)):
        edited = change(text_or_nothing(path))
        check(edited)
        workspace.rewrite(path, edited)


def create_use_case(workspace: Workspace, name: str, settings: Json, force: bool) -> bool:
    """`settings` holds the keys of config.yaml that were given; others are left as they are."""
    folder = workspace.root / "use-cases" / checked_name("use case", name)

    def change(text: str) -> str:
        for key, value in settings.items():
            if key in (keys := list(parse_yaml(text) or {})):
                text = yaml_edits.replace(text, None, keys.index(key), {key: value})
            else:
                text = yaml_edits.add(text, None, {key: value})
        return text

    with workspace.editing():
        check_unlike("use case", name, workspace.use_cases())
        if name in workspace.use_cases():
            config = UseCase(workspace, name).config
            settings = {key: value for key, value in settings.items() if getattr(config, key) != value}
            if not settings:
                return False
            if not force:
                raise conflict(f"Use case '{name}'")
        _edit(workspace, folder / "config.yaml", change, parse_config)
        if not workspace.dry_run:
            for part in ("cases", "golden", "prompts"):
                (folder / part).mkdir(exist_ok=True)
        return True


def delete_use_case(workspace: Workspace, name: str) -> None:
    with workspace.editing():
        workspace.remove(workspace.use_case(name))


def add_model(workspace: Workspace, name: str, settings: Json, force: bool) -> bool:
    if not name.strip() or "," in name or not name.isprintable():
        raise EvalsError("invalid_name", f"{name!r} can't be the name of a model.", "Use one without commas.")
    spec = conversion.convert(settings, ModelSpec)
    with workspace.editing():
        models = load_settings(workspace).models
        if models.get(name) == spec:
            return False
        if name in models and not force:
            raise conflict(f"Model '{name}'")

        def change(text: str) -> str:
            entry = {name: msgspec.to_builtins(spec)}
            if name in models:
                return yaml_edits.replace(text, "models", list(models).index(name), entry)
            return yaml_edits.add(text, "models", entry)

        _edit(workspace, workspace.root / SETTINGS_FILE, change, parse_settings)
        return True


def model_position(workspace: Workspace, name: str) -> int:
    names = list(load_settings(workspace).models)
    if name not in names:
        raise not_found("model", name, names, "See `evals model list`.")
    return names.index(name)


def delete_model(workspace: Workspace, name: str) -> None:
    with workspace.editing():
        position = model_position(workspace, name)
        path = workspace.root / SETTINGS_FILE
        _edit(workspace, path, lambda text: yaml_edits.remove(text, "models", dict, position), parse_settings)


def add_scorer(workspace: Workspace, use_case: str, settings: Json, force: bool) -> bool:
    scorer = registry.build(settings)
    with workspace.editing():
        owner = UseCase(workspace, use_case)
        if scorer in owner.scorers:
            return False
        # A second scorer of one type is added beside the first, unless it is forced or has that one's name.
        labels, label = registry.labels(owner.scorers), scorer.name or (scorer.type if force else None)
        replaced = labels.index(label) if label in labels else None
        if replaced is not None and not force:
            raise conflict(f"Scorer '{scorer.name}'")

        def change(text: str) -> str:
            if replaced is not None:
                return yaml_edits.replace(text, "scorers", replaced, [registry.settings_of(scorer)])
            return yaml_edits.add(text, "scorers", [registry.settings_of(scorer)])

        _edit(workspace, owner.config_path, change, parse_config)
        return True


def scorer_position(owner: UseCase, name: str) -> int:
    labels = registry.labels(owner.scorers)
    if name not in labels:
        raise not_found("scorer", name, labels, f"See `evals scorer list --use-case {owner.name}`.")
    return labels.index(name)


def delete_scorer(workspace: Workspace, use_case: str, name: str) -> None:
    with workspace.editing():
        owner = UseCase(workspace, use_case)
        position = scorer_position(owner, name)
        path = owner.config_path
        _edit(workspace, path, lambda text: yaml_edits.remove(text, "scorers", list, position), parse_config)
