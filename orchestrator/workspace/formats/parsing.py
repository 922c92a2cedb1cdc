"""Reads users' text, YAML and JSON, keeping values as written and lines for messages."""

import io
import json
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NoReturn

from evalsweep.orchestrator.conversion import Plain, as_json
from evalsweep.orchestrator.errors import EvalsError, first_repeated, usage
from evalsweep.orchestrator.files import BAD_PATH
from evalsweep.orchestrator.workspace.formats import gzipped, limits, yaml_values
from evalsweep.providers.wires.fields import is_too_deep, may_be_too_deep

ENCODING = "utf-8-sig"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Gives whatever goes wrong inside the name of the file."""
    try:
        yield
    except EvalsError as error:
        raise error.at(name) from None
    except UnicodeDecodeError as error:
        raise not_utf8(error.object.count(b"\n", 0, error.start) + 1).at(name) from None
    except OSError as error:
        if error.errno not in BAD_PATH:
            raise
        message = f"Can't read {name}: {error.strerror}."
        raise EvalsError("file_not_found", message, "Check the file's path.", path=name) from None


def not_utf8(line: int) -> EvalsError:
    advice = "Save it as UTF-8. In Excel, choose 'CSV UTF-8', or use the .xlsx file itself."
    return EvalsError("not_utf8", "The file is not UTF-8 text.", advice, line=line)


def read_bytes(file: IO[bytes], most: int) -> bytes:
    content = bytearray()
    while piece := file.read(1 << 20):  # read(most) would set all of `most` aside first
        content += piece
        if len(content) > most:
            raise limits.too_large("The file", most, "Shorten it. Cases in .jsonl or .csv may fill a file of any size.")
    return bytes(content)


def _text(file: IO[bytes], most: int) -> str:
    return read_bytes(file, most).decode(ENCODING).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, most: int = limits.CASE) -> str:
    with gzipped.open_bytes(path) as file:
        return _text(file, most)


def read_lines(path: Path) -> Generator[str, None, None]:
    """One line at a time, so that a file may be of any size."""
    try:
        with io.TextIOWrapper(gzipped.open_bytes(path), encoding=ENCODING) as file:
            number = 0
            while line := file.readline(limits.CASE + 1):
                number += 1
                if len(line) > limits.CASE:
                    raise limits.case_too_large(number)
                yield line
    except UnicodeDecodeError as error:
        # The error holds the block that was being decoded, which starts in the line after the last one read.
        raise not_utf8(number + 1 + error.object.count(b"\n", 0, error.start)) from None


def standard_input() -> IO[bytes]:
    if sys.stdin is None or sys.stdin.isatty():
        raise usage("Nothing is piped to standard input.", "Pipe the text in, or name a file.")
    return sys.stdin.buffer


def read_given(name: str) -> str:
    """The text of a file named by a flag, where `-` is standard input."""
    with reading("standard input" if name == "-" else name):
        return _text(standard_input(), limits.CASE) if name == "-" else read_text(Path(name))


def parse_yaml(text: str) -> Any:
    found = [(value, line) for value, line, _ in yaml_values.documents(text) if value is not None]
    if len(found) > 1:
        raise EvalsError("invalid_yaml", "There is more than one document.", "Remove the `---`.", line=found[1][1])
    return found[0][0] if found else None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        key = first_repeated(key for key, _ in pairs)
        raise EvalsError("invalid_json", f"'{key}' is given twice.", "Remove one.")
    return found


def _constant(word: str) -> NoReturn:
    raise EvalsError("invalid_json", f"{word} is not JSON.", f'Write null for no value, or "{word}" for the text.')


def _integer(text: str) -> int | Plain:
    return Plain(text) if text == "-0" else int(text)  # the one whole number that `int` would respell


_JSON = json.JSONDecoder(parse_float=Plain, parse_int=_integer, parse_constant=_constant, object_pairs_hook=_object)


def json_at(text: str, start: int, line: int) -> tuple[Any, int]:
    """The value that begins at `start`, which is on `line`, and where it ends."""
    try:
        value, end = _JSON.raw_decode(text, start)
        if _SURROGATE.search(text, start, end):
            as_json(value)  # fails for one that has no partner
        if may_be_too_deep(text[start:end]) and is_too_deep(value):  # what reads it next may recurse
            raise limits.too_deep()
        return value, end
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 1]
        message = f"Bad JSON at column {error.colno}{found and f', at {found!r}'}: {error.msg.removesuffix(' at')}."
        advice = "Correct that line. JSON has no comments, code fences or trailing commas, and its quotes are straight."
        raise EvalsError("invalid_json", message, advice, line=line + text.count("\n", start, error.pos)) from None
    except EvalsError as error:
        error.line = line
        raise
    except RecursionError:
        raise limits.too_deep(line) from None
    except UnicodeEncodeError:
        message = "An escape such as \\ud800 is half a character."
        raise EvalsError("invalid_json", message, "Remove it, or add its other half.", line=line) from None
    except ValueError:
        raise EvalsError("invalid_json", "A number is too long.", "Put it in quotes.", line=line) from None


def parse_json(text: str, first_line: int = 1) -> Any:
    start = len(text) - len(text.lstrip())
    value, end = json_at(text, start, first_line + text.count("\n", 0, start))
    if end < len(text) and not text[end:].isspace():
        message = f"Bad JSON: {text[end:].strip()[:20]!r} follows the value."
        raise EvalsError("invalid_json", message, "Remove it.", line=first_line + text.count("\n", 0, end))
    return value
