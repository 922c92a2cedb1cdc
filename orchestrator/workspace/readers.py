"""Reads the rows of a case file."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import EvalsError
from orchestrator.shapes import line_of
from orchestrator.templates import fold
from orchestrator.workspace.parsing import ENCODING, parse_json, parse_yaml, read_text


@dataclass(slots=True)
class Row:
    values: dict[str, Any]
    line: int
    last_line: int | None = None  # set where a row is whole lines, which can be cut out


def rows(path: Path) -> Iterator[Row]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        advice = f"Save it as one of {' '.join(READERS)}, or move it out of cases/."
        raise EvalsError("unknown_format", f"{path.name} is not a case file.", advice)
    return reader(path)


def _row(value: Any, line: int, last_line: int | None = None) -> Row:
    if not isinstance(value, dict):
        advice = 'Write each case as keys and values, such as {"input": "..."}.'
        raise EvalsError("invalid_case", "A case must be an object.", advice, line=line)
    return Row(value, line, last_line)


def _json_lines(path: Path) -> Iterator[Row]:
    with path.open(encoding=ENCODING) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield _row(parse_json(line.rstrip(), number), number, number)


def _listed(document: Any) -> Iterator[Row]:
    for item in document if isinstance(document, list) else [document] if document else []:
        yield _row(item, line_of(item) or 1)


def _table(path: Path) -> Iterator[Row]:
    with path.open(encoding=ENCODING, newline="") as file:
        reader = csv.reader(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        header = [fold(name) for name in next(reader, [])]
        line = reader.line_num + 1
        for cells in reader:
            if any(cells):
                yield Row(dict(zip(header, cells, strict=True)), line, reader.line_num)
            line = reader.line_num + 1


READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": lambda path: _listed(parse_json(read_text(path))),
    ".yaml": lambda path: _listed(parse_yaml(read_text(path))),
    ".yml": lambda path: _listed(parse_yaml(read_text(path))),
    ".csv": _table,
    ".tsv": _table,
}
