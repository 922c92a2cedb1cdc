"""Reads users' text, YAML and JSON, keeping values as written and lines for messages."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import EvalsError
from orchestrator.shapes import Mapping, Plain

ENCODING = "utf-8-sig"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Gives whatever goes wrong inside the name of the file."""
    try:
        yield
    except EvalsError as error:
        raise error.at(name) from None
    except UnicodeDecodeError:
        advice = "Save it as UTF-8. In Excel, choose 'CSV UTF-8', or use the .xlsx file itself."
        raise EvalsError("not_utf8", f"{name} is not UTF-8 text.", advice, path=name) from None
    except RecursionError:
        raise EvalsError("limit_exceeded", f"{name} is nested too deeply.", "Flatten it.", path=name) from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        message = f"Can't read {name}: {error.strerror}."
        raise EvalsError("file_not_found", message, "Check the file's path.", path=name) from None


def read_text(path: Path) -> str:
    return path.read_text(encoding=ENCODING)


def read_given(name: str) -> str:
    """The text of a file named by a flag, where `-` is standard input."""
    with reading("standard input" if name == "-" else name):
        if name != "-":
            return read_text(Path(name))
        if sys.stdin is None or sys.stdin.isatty():
            raise EvalsError("usage", "Nothing is piped to standard input.", "Pipe the text in, or name a file.")
        return sys.stdin.buffer.read().decode(ENCODING).replace("\r\n", "\n")


def parse_yaml(text: str) -> Any:
    try:
        node = yaml.compose(text, _LOADER)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        message = f"Bad YAML: {getattr(error, 'problem', None) or error}"
        advice = "Indent with spaces, and quote values that hold ': ' or start with { [ * & ! % or @."
        raise EvalsError("invalid_yaml", message, advice, line=mark and mark.line + 1) from None
    return None if node is None else _value(node)


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node)
    if node.tag.endswith(":null"):
        return None
    return node.value if getattr(node, "style", None) else Plain(node.value)


def _mapping(node: yaml.MappingNode) -> Mapping:
    found = Mapping(node.start_mark.line + 1)
    for key, item in node.value:
        line, value = key.start_mark.line + 1, _value(item)
        if key.tag.endswith(":merge"):
            for base in value if isinstance(value, list) else [value]:
                found.update({name: v for name, v in dict(base).items() if name not in found})
        elif not isinstance(key, yaml.ScalarNode):
            advice = "Put quotes around a value that starts with {{."
            raise EvalsError("invalid_yaml", "A key must be plain text.", advice, line=line)
        elif key.value in found.lines:
            raise EvalsError("invalid_yaml", f"'{key.value}' is given twice.", "Remove one.", line=line)
        else:
            found[key.value], found.lines[key.value] = value, line
    return found


_JSON = json.JSONDecoder(parse_float=Plain, parse_constant=Plain)


def parse_json(text: str, first_line: int = 1) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        message = f"Bad JSON at column {error.colno}: {error.msg}."
        raise EvalsError("invalid_json", message, "Correct that line.", line=first_line + error.lineno - 1) from None
