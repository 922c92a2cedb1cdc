"""Reads the rows of a case file."""

import re
from collections.abc import Callable, Iterator, Set
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.formats import limits, tables, yaml_values
from evalsweep.orchestrator.workspace.formats.parsing import json_at, not_utf8, parse_json, read_lines, read_text
from evalsweep.orchestrator.workspace.formats.rows import Row

_SPACE = re.compile(r"[\s\ufeff]*")
_WRAPPERS = {"cases", "test_cases", "tests", "examples", "data", "rows"}


def rows(path: Path, known: Set[str]) -> Iterator[Row]:
    """`known` holds column names by which a table's header can be told from a title."""
    reader = READERS.get(path.suffix.lower())
    if reader is None or path.is_dir():
        advice = f"Move it out of cases/, or save it there as one of {' '.join(READERS)}."
        raise EvalsError("unknown_format", f"{path.name} is not a case file.", advice)
    return reader(path, known)


def suffix_for(start: bytes) -> str:
    """The format of a file with no name, from its first bytes."""
    if start.startswith(b"PK\x03\x04"):
        return ".xlsx"
    lines = [line.strip() for line in start.removeprefix(b"\xef\xbb\xbf").splitlines()]
    first = next((line for line in lines if line and not line.startswith(b"#")), b"")
    if first.startswith(b"{") and first.endswith(b"}"):
        return ".jsonl"
    if first.startswith((b"{", b"[")):
        return ".json"
    return ".yaml" if re.match(rb"(-|---|[\w@]+:)(\s|$)", first) else ".csv"


def _case(value: Any, line: int) -> dict[str, Any]:
    if not isinstance(value, dict):
        advice = 'Write each case as keys and values, such as {"input": "..."}. A list of them goes in a .json file.'
        raise EvalsError("invalid_case", "A case must be an object.", advice, line=line)
    return value


def _lone_case(value: Any, line: int) -> dict[str, Any]:
    """A document that is one case, and not a wrapper that would make all its cases count as one."""
    case = _case(value, line)
    lists = (key for key, item in case.items() if isinstance(item, list) and item and isinstance(item[0], dict))
    wrapper = next((key for key in lists if key in _WRAPPERS), None)
    is_keyed = len(case) > 1 and all(isinstance(item, dict) for item in case.values())
    if (wrapper or is_keyed) and case.keys().isdisjoint(("id", "input", "expected")):
        message = f"The cases are inside `{wrapper}`." if wrapper else "The cases are a mapping, not a list."
        advice = "Make the list of cases the whole file. If this is one case, give it an `id`."
        raise EvalsError("invalid_case", message, advice, line=line)
    return case


def _json_lines(path: Path, known: Set[str]) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if text := line.strip().lstrip("\ufeff"):  # joined files have a mark in the middle
            if text[0] != "{" or text[-1] != "}":
                _explain(text, number)
            yield Row(parse_json(text, number), number, number)


def _explain(text: str, number: int) -> None:
    if "\x00" in text[:2]:
        raise not_utf8(number)
    if text in ("{", "[") or text.startswith("[{"):
        advice = "Put each case on one line, or name the file .json."
        raise EvalsError("invalid_json", "This line is not one whole case.", advice, line=number)
    _case(parse_json(text, number), number)


def json_items(text: str) -> Iterator[tuple[Row, int, int]]:
    """The items of a list, or objects one after another, each with its start and end."""

    def skip(index: int) -> int:
        return _SPACE.match(text, index).end()  # type: ignore[union-attr]

    def fault(index: int, message: str) -> EvalsError:
        return EvalsError("invalid_json", message, "Correct that line.", line=text.count("\n", 0, index) + 1)

    at, counted, line, position = skip(0), 0, 1, 0
    if is_list := text.startswith("[", at):
        at = skip(at + 1)
    while at < len(text) and not (is_list and text[at] == "]"):
        line, counted = line + text.count("\n", counted, at), at
        value, end = json_at(text, at, line)
        if end - at > limits.CASE:
            raise limits.case_too_large(line)
        yield Row((_case if is_list else _lone_case)(value, line), line, None, position), at, end
        at, position = skip(end), position + 1
        if is_list and text.startswith(",", at):
            at = skip(at + 1)
        elif is_list and not text.startswith("]", at):
            raise fault(at, "Bad JSON: a ',' or ']' is missing.")
    if is_list and (at == len(text) or skip(at + 1) < len(text)):
        raise fault(at, "Bad JSON: the list must end, and the file with it.")


def _json(path: Path, known: Set[str]) -> Iterator[Row]:
    for row, _, _ in json_items(read_text(path, limits.DOCUMENT)):
        yield row


def _yaml(path: Path, known: Set[str]) -> Iterator[Row]:
    found = yaml_values.documents(read_text(path, limits.DOCUMENT), split_lists=True)
    for position, (value, line, is_item) in enumerate(found):
        if value is not None:
            yield Row(_case(value, line), line, None, position) if is_item else Row(_lone_case(value, line), line)


def _workbook(path: Path, known: Set[str]) -> Iterator[Row]:
    from evalsweep.orchestrator.workspace.formats import workbooks

    return workbooks.rows(path, known)


READERS: dict[str, Callable[[Path, Set[str]], Iterator[Row]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".csv": tables.delimited,
    ".tsv": tables.delimited,
    ".xlsx": _workbook,
}
