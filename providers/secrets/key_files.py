"""Reads the files that hold keys. No message quotes them, as a parser's own would."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from typing import Any

import yaml

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.secrets.credentials import is_variable_name

DOTENV, YAML_FILE, JSON_FILE = ".env", "~/.evals/config.key", "~/.evals/config.json"
_LAYOUTS = {
    DOTENV: "NAME=value lines",
    YAML_FILE: "indented `NAME: value` lines under `global:`",
    JSON_FILE: '{"global": {"NAME": "value"}}',
}


@dataclass
class KeyFile:
    """The names and values in one file of keys. `label` is its name as users know it."""

    label: str
    values: Mapping[str, str] = field(repr=False)
    bad_lines: dict[int, str] = field(default_factory=dict, repr=False)  # of a .env, which other tools read too
    other_sections: list[str] = field(default_factory=list, repr=False)  # beside `global`


def unreadable(label: str, problem: str, line: int | None = None) -> CallError:
    advice = f"Save {label} as UTF-8, with {_LAYOUTS[label]}."
    return CallError(Fault.REFUSED, "invalid_key_file", f"{label} {problem}.", advice, path=label, line=line)


def ignored_sections() -> list[str]:
    """A warning for each section of the user's own files that no key is taken from."""
    with suppress(CallError, RuntimeError):  # a file that can't be read is an error only once a key is needed
        return [
            f"{file.label} has a section{f' `{name}`' * is_variable_name(name.replace('-', '_'))} that is ignored."
            " Keys are read only from under `global`."
            for file in read_all(None)
            for name in file.other_sections[:5]
        ]
    return []


def read_all(root: Path | None) -> Iterator[KeyFile]:
    """Those that exist, the winning one first. With no workspace, only the user's own."""
    for label in _LAYOUTS:
        path = root and root / label if label == DOTENV else Path(label).expanduser()
        if not (path and path.is_file()):
            continue
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise unreadable(label, "is not UTF-8 text") from None
        except OSError as error:
            raise unreadable(label, f"can't be read: {error.strerror}") from None
        yield _dotenv(text) if label == DOTENV else _global(label, text, _yaml if label == YAML_FILE else json.loads)


def _dotenv(text: str) -> KeyFile:
    from dotenv.parser import parse_stream  # `dotenv_values` would log bad lines to standard error

    values, bad_lines = {}, {}
    for binding in parse_stream(StringIO(text)):
        source, line = binding.original
        if binding.error:
            bad_lines[line + source[: -len(source.lstrip())].count("\n")] = source
        elif binding.key and binding.value:
            values[binding.key] = binding.value
    return KeyFile(DOTENV, values, bad_lines)


def _yaml(text: str) -> Any:
    return yaml.load(text, yaml.BaseLoader)  # every value stays text


def _global(label: str, text: str, parse: Callable[[str], Any]) -> KeyFile:
    try:
        content = parse(text) if text.strip() else None
    except json.JSONDecodeError as error:
        raise unreadable(label, "is not valid JSON", error.lineno) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise unreadable(label, "is not valid YAML", mark and mark.line + 1) from None
    if not content or content in ({"global": ""}, {"global": None}):
        return KeyFile(label, {})
    if not isinstance(content, dict) or not isinstance(content.get("global"), dict):
        raise unreadable(label, "has no names and values under `global`")
    values = {name: str(value) for name, value in content["global"].items() if isinstance(value, str | int)}
    return KeyFile(label, values, other_sections=[name for name in content if name != "global"])
