"""A use case that is ready to be written: its files, as a person would have laid them out, and its models."""

import json
import re
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec
import yaml

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, conflict
from evalsweep.orchestrator.workspace.config import load_settings, parse_settings, text_or_nothing
from evalsweep.orchestrator.workspace.edits import yaml_edits
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml, reading
from evalsweep.orchestrator.workspace.root import DEVICE_NAME, SETTINGS_FILE, Workspace, check_unlike, checked_name
from evalsweep.providers.records import Json, ModelSpec

ONE_LINE = 165  # characters of JSON, up to which a scorer or a list is written on one line
_REPLACED = ("cases", "prompts")  # what else is in them would join the run. Baselines and labels stay
MOST_YAML_CASES = 2000  # more are written as JSON lines, which are read many times faster


def slug(text: str, most: int = 48) -> str:
    """A name that can be typed, and be a file's. It is blank if the text has no letter or digit."""
    found = re.sub(r"[\W_]+", "-", text.lower()).strip("-")
    if len(found) > most:
        found = found[: most + 1].rpartition("-")[0] or found[:most]
    return f"{found}-1" if DEVICE_NAME.fullmatch(found) else found


def unused(stem: str, taken: Container[str], joint: str = "-") -> str:
    names = (stem if number == 1 else f"{stem}{joint}{number}" for number in count(1))
    return next(name for name in names if name not in taken)


class _Readable(yaml_edits.Dumper):
    """Writes a text of several lines as a block, and a short scorer or list on one line."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_block(self, text: str) -> yaml.ScalarNode:
        if "\n" in text and text.replace("\n", "").isprintable():
            return self.represent_scalar("tag:yaml.org,2002:str", str(text), "|")
        return self.represent_text(text)

    def represent_settings(self, value: Json) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", value, "type" in value and _is_short(value))

    def represent_items(self, value: list[Any]) -> yaml.Node:
        is_flat = not any(isinstance(item, dict | list) for item in value)
        return self.represent_sequence("tag:yaml.org,2002:seq", value, is_flat and _is_short(value))


_Readable.add_representer(str, _Readable.represent_block)
_Readable.add_representer(dict, _Readable.represent_settings)
_Readable.add_representer(list, _Readable.represent_items)


def _is_short(value: Any) -> bool:
    return len(text := json.dumps(value, ensure_ascii=False)) <= ONE_LINE and "\\n" not in text


def as_yaml(value: Any) -> str:
    plain = json.loads(json.dumps(value))
    text = yaml.dump(plain, Dumper=_Readable, sort_keys=False, allow_unicode=True, width=10**6)
    text = re.sub(r"(?<=[^\n]\n)(?=- id: )", "\n", text)  # between cases, unless it would lengthen a block before it
    return text if conversion.native(parse_yaml(text)) == plain else yaml_edits.dump(plain)


@dataclass
class UseCaseDraft:
    """Nothing reaches the workspace before `write`, so an import that fails leaves it as it was."""

    workspace: Workspace
    name: str
    force: bool = False
    files: dict[str, str | bytes] = field(default_factory=dict)  # by their path from the workspace
    models: dict[str, Json] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.folder = f"use-cases/{checked_name('use case', self.name)}"
        self._present = load_settings(self.workspace).models

    def add(self, name: str, content: str | bytes) -> str:
        """Puts a file in the use case's folder, and returns its path from the workspace."""
        self.files[path := f"{self.folder}/{name}"] = content
        return path

    def add_cases(self, rows: list[Json]) -> None:
        if len(rows) > MOST_YAML_CASES:
            self.add("cases/cases.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
        else:
            self.add("cases/cases.yaml", as_yaml(rows))

    def add_model(self, wanted: str, settings: Json) -> str:
        """Returns its name. If the workspace has another model of that name, that one stays as it is."""
        spec, name = conversion.convert(settings, ModelSpec), unused(wanted, self.models)
        if self._present.get(name, spec) != spec and not self._is_ours(self._present[name]):
            others = {other for other, present in self._present.items() if present != spec}
            name = unused(f"{self.name}-{wanted}", {*self.models, *others})
        self.models[name] = msgspec.to_builtins(spec)
        return name

    def _is_ours(self, spec: ModelSpec) -> bool:
        """Whether an earlier import of this use case made it, and it would not work without that one's files."""
        return (spec.function or "").startswith(f"{self.folder}/")

    def write(self) -> None:
        workspace, root = self.workspace, self.workspace.root
        with workspace.editing():
            check_unlike("use case", self.name, workspace.use_cases())
            contents = {name: text.encode() if isinstance(text, str) else text for name, text in self.files.items()}
            found = (path for part in _REPLACED for path in (root / self.folder / part).glob("*") if path.is_file())
            present = set(map(workspace.name_of, found))
            present |= {name for name in contents if (root / name).exists()}
            differing = sorted(name for name in present if contents.get(name) != (root / name).read_bytes())
            if differing and not self.force:
                error = conflict(f"Use case '{self.name}'" if differing[-1].startswith(self.folder) else differing[0])
                error.suggestion = "Add --force to replace it, with any edits to it, or give another --name."
                raise error
            settings = self._settings()
            for name in set(differing) - contents.keys():
                workspace.remove(root / name)
            for name, content in contents.items():
                workspace.write(root / name, content)
            workspace.rewrite(root / SETTINGS_FILE, settings)

    def _settings(self) -> str:
        """The text of evals.yaml with the models in it, and all else as it was."""
        with reading(SETTINGS_FILE):
            text = text_or_nothing(self.workspace.root / SETTINGS_FILE)
            for name, settings in self.models.items():
                present = parse_settings(text).models
                if name not in present:
                    text = yaml_edits.add(text, "models", {name: settings})
                elif msgspec.to_builtins(present[name]) != settings:
                    if not self.force:
                        raise conflict(f"Model '{name}'")
                    text = yaml_edits.replace(text, "models", list(present).index(name), {name: settings})
            return text

    def refuse_secrets(self, secrets: set[str]) -> None:
        """The last guard: a key that the suite also holds in some other place, such as a variable."""
        for name, content in (self.files | {SETTINGS_FILE: json.dumps(self.models)}).items():
            if isinstance(content, str) and any(secret in content for secret in secrets):
                message = f"A key that is typed into the suite would be copied into {name}."
                raise EvalsError("unsupported", message, "Take it out of the suite's prompts, variables and code.")
