"""Reads the rows of a case file."""

import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.conversion import as_json
from evalsweep.orchestrator.errors import EvalsError, require_extra
from evalsweep.orchestrator.workspace.formats import gzipped, limits, tables, wrappers, yaml_values
from evalsweep.orchestrator.workspace.formats.data_paths import DataPath
from evalsweep.orchestrator.workspace.formats.parsing import (
    json_at,
    not_utf8,
    parse_json,
    read_lines,
    read_text,
    standard_input,
)
from evalsweep.orchestrator.workspace.formats.tables import Row, TableForm

TABLES = (".csv", ".tsv", ".xlsx")
_SPACE = re.compile(r"[\s\ufeff]*")


@dataclass(frozen=True)
class Clues:
    """The names by which a header is told from a title, and one case from a wrapper of several."""

    columns: Set[str] = frozenset()  # the reserved ones, `input`, and those that `columns` maps
    variables: Callable[[], Set[str]] = frozenset  # gives those that the prompts read
    suffix: str | None = None  # in place of the file's own
    table: TableForm = field(default_factory=TableForm)


def suffix_of(path: Path) -> str:
    """That of its format, so `.csv` for a.csv.gz."""
    return (path.with_suffix("") if gzipped.is_gzipped(path) else path).suffix.lower()


def stem_of(path: Path) -> str:
    return (path.with_suffix("") if gzipped.is_gzipped(path) else path).stem


def rows(path: Path, clues: Clues, selector: str | None = None) -> Iterator[Row]:
    """`selector` is a JMESPath to the rows, within a JSON or YAML document or else within each row."""
    reader = READERS.get(suffix := clues.suffix or suffix_of(path))
    if reader is None or path.is_dir():
        advice = f"Move it out of cases/, or save it as one of {' '.join(READERS)}. A source can name its `format`."
        raise EvalsError("unknown_format", f"{path.name} is not a case file.", advice)
    if (clues.table.header or not clues.table.quoting) and suffix not in TABLES:
        message = f"{path.name} is not read as a table, so `header` and `quoting` mean nothing for it."
        raise EvalsError("invalid_config", message, "Remove them, or give the source a `format` such as csv.")
    if selector and reader in (_json, _yaml):
        return _in_documents(documents(path, suffix), DataPath(selector))
    return selected(reader(path, clues), selector)


def selected(found: Iterator[Row], selector: str | None) -> Iterator[Row]:
    if not selector:
        return found
    path = DataPath(selector)
    return (Row(values, row.line, sheet=row.sheet) for row in found for values in path.rows_in(row.values))


def documents(path: Path, suffix: str) -> Iterator[tuple[Any, int]]:
    """The whole values in a JSON or YAML file, each with its size at most."""
    text = read_text(path, limits.DOCUMENT)
    if suffix != ".json":
        yield from ((value, len(text)) for value, _, _ in yaml_values.documents(text) if value is not None)
        return
    at, line = 0, 1
    while (start := _skip(text, at)) < len(text):
        value, end = json_at(text, start, line + text.count("\n", at, start))
        yield value, end - start
        at, line = end, line + text.count("\n", at, end)


def _in_documents(found: Iterator[tuple[Any, int]], selector: DataPath) -> Iterator[Row]:
    """A row's `line` is its number."""
    numbers = count(1)
    for document, size in found:
        for values in selector.rows_in(document) if isinstance(document, list | dict) else ():
            row = Row(values, next(numbers))
            if size > limits.CASE and len(as_json(values)) > limits.CASE:
                raise limits.case_too_large(row.line)
            yield row


def given_file(name: str, stack: ExitStack) -> Path:
    """The file that a flag names. A pipe's content, as for `-`, is put in one that is named for its format."""
    if Path(name).suffix:
        return Path(name)
    source = standard_input() if name == "-" else stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
    start = source.read(1 << 16)
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "piped" + _suffix_for(start))
    with path.open("wb") as file:
        file.write(start)
        shutil.copyfileobj(source, file)
    return path


def _suffix_for(start: bytes) -> str:
    """The format of a file with no name, from its first bytes."""
    if start.startswith(b"PK\x03\x04"):
        return ".xlsx"
    if start.startswith(b"PAR1\x15"):
        return ".parquet"
    if start.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            return (
                _suffix_for(zlib.decompressobj(wbits=31).decompress(start, len(start) + 65_536).lstrip(b"\x1f")) + ".gz"
            )
    lines = [line.strip() for line in start.removeprefix(b"\xef\xbb\xbf").splitlines()]
    first, *others = [line for line in lines if line and not line.startswith(b"#")] or [b""]
    if first.startswith(b"{") and first.endswith(b"}") and others:
        return ".jsonl"
    if first.startswith((b"{", b"[")):
        return ".json"
    return ".yaml" if re.match(rb"(-|---|[\w@]+:)(\s|$)", first) else ".csv"


def _case(value: Any, line: int) -> dict[str, Any]:
    if not isinstance(value, dict):
        advice = 'Write each case as keys and values, such as {"input": "..."}. A list of them goes in a .json file.'
        raise EvalsError("invalid_case", "A case must be an object.", advice, line=line)
    return value


def _one_of_several(value: Any, line: int) -> dict[str, Any]:
    """A document with others after it, which is one case."""
    wrappers.refuse_hidden_cases(case := _case(value, line), line)
    return case


def _json_lines(path: Path, clues: Clues) -> Iterator[Row]:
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


def _skip(text: str, index: int) -> int:
    return _SPACE.match(text, index).end()  # type: ignore[union-attr]


def _start_of(text: str, wanted: str) -> int:
    """Where a key's value starts, in a text that is known to be a JSON object with that key."""
    at = _skip(text, 0)
    while True:
        key, end = json_at(text, _skip(text, at + 1), 1)
        start = _skip(text, _skip(text, end) + 1)
        if key == wanted:
            return start
        at = _skip(text, json_at(text, start, 1)[1])


def json_items(text: str, wrapper: str | None = None) -> Iterator[tuple[Row, int, int]]:
    """The items of a list, or objects one after another, each with its start and end."""

    def fault(index: int, message: str) -> EvalsError:
        return EvalsError("invalid_json", message, "Correct that line.", line=text.count("\n", 0, index) + 1)

    at, counted, line, position = _skip(text, 0) if wrapper is None else _start_of(text, wrapper), 0, 1, 0
    if is_list := text.startswith("[", at):
        at = _skip(text, at + 1)
    while at < len(text) and not (is_list and text[at] == "]"):
        line, counted = line + text.count("\n", counted, at), at
        value, end = json_at(text, at, line)
        yield Row(_case(value, line), line, None, position, wrapper=wrapper), at, end
        at, position = _skip(text, end), position + 1
        if is_list and text.startswith(",", at):
            at = _skip(text, at + 1)
        elif is_list and not text.startswith("]", at):
            raise fault(at, "Bad JSON: a ',' or ']' is missing.")
    if is_list and wrapper is None and (at == len(text) or _skip(text, at + 1) < len(text)):
        raise fault(at, "Bad JSON: the list must end, and the file with it.")


def _json(path: Path, clues: Clues) -> Iterator[Row]:
    text = read_text(path, limits.DOCUMENT)
    items, is_list = json_items(text), text.startswith("[", _skip(text, 0))
    head = [] if is_list else list(islice(items, 2))
    if len(head) == 1:
        key = wrappers.key_of_cases(head[0][0].values, clues.columns, clues.variables, head[0][0].line)
        if key is not None:
            head, items, is_list = [], json_items(text, key), True
    for row, start, end in chain(head, items):
        if end - start > limits.CASE:
            raise limits.case_too_large(row.line)
        if not is_list and len(head) > 1:
            _one_of_several(row.values, row.line)
        yield row


def _yaml(path: Path, clues: Clues) -> Iterator[Row]:
    documents = yaml_values.documents(read_text(path, limits.DOCUMENT), split_lists=True)
    found = ((position, *one) for position, one in enumerate(documents) if one[0] is not None)
    head = list(islice(found, 2))
    for position, value, line, is_item in chain(head, found):
        if is_item:
            yield Row(_case(value, line), line, None, position)
        elif len(head) > 1:
            yield Row(_one_of_several(value, line), line)
        elif (key := wrappers.key_of_cases(_case(value, line), clues.columns, clues.variables, line)) is None:
            yield Row(value, line)
        else:
            yield from (Row(item, item.line, None, n, wrapper=key) for n, item in enumerate(value[key]))


def _table(path: Path, clues: Clues) -> Iterator[Row]:
    return tables.delimited(path, clues.columns, clues.table, (clues.suffix or suffix_of(path)) == ".tsv")


def _workbook(path: Path, clues: Clues) -> Iterator[Row]:
    from evalsweep.orchestrator.workspace.formats import workbooks

    return workbooks.rows(path, clues.columns, clues.table.header)


def _parquet(path: Path, clues: Clues) -> Iterator[Row]:
    require_extra("parquet", "pyarrow", "A .parquet file")
    from evalsweep.orchestrator.workspace.formats import parquet

    return parquet.rows(path)


READERS: dict[str, Callable[[Path, Clues], Iterator[Row]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".csv": _table,
    ".tsv": _table,
    ".xlsx": _workbook,
    ".parquet": _parquet,
}
