"""Finds a table's header and separator, and reads the rows below it."""

import csv
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.errors import EvalsError, first_repeated
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import not_utf8, read_lines

HEAD = 30  # the header is looked for in this many rows that are not blank
SEPARATORS = (",", "\t", ";", "|")
Cells = Sequence[str]
Record = tuple[Cells, int, int]  # with its first and last line


@dataclass(slots=True)
class Row:
    """One case as a file of any format holds it."""

    values: dict[str, Any]
    line: int
    last_line: int | None = None  # set where a row is whole lines, which can be cut out
    position: int | None = None  # set where a row is an item of a list
    sheet: str | None = None
    wrapper: str | None = None  # the key of that list, where it is not the whole file
    is_short: bool = False  # it leaves out its last cells
    may_be_several: bool = False  # it would be several rows, if its quotes were plain text


@dataclass(frozen=True)
class TableForm:
    """What a source says of its tables."""

    header: Sequence[str] = ()
    quoting: bool = True


def name_of(cell: str) -> str:
    return fold(cell.replace("\ufeff", "")) if len(cell) < 1000 else cell


def extent(cells: Cells) -> int:
    """The width without the blank cells at the end."""
    return next((number for number in range(len(cells), 0, -1) if cells[number - 1].strip()), 0)


def find_header(records: Sequence[Record], known: Set[str]) -> tuple[int, int]:
    """Which row is the header, and how many of the `known` names it has. Rows above it are a title."""
    head = [cells for cells, _, _ in records[:HEAD]]
    scores = [len(known & set(map(name_of, cells))) for cells in head]
    widths = [extent(cells) for cells in head]
    width = widths[scores.index(max(scores))]
    best = next((number for number, score in enumerate(scores) if score and widths[number] == width), 0)
    # One known word may be data, unless the rows above are narrower, or are one cell with a blank row below.
    has_gap = best == width == 1 and records[1][1] > records[0][2] + 1
    if scores[best] > 1 or (scores[best] and (has_gap or all(other < width for other in widths[:best]))):
        return best, scores[best]
    wide = next((number for number, width in enumerate(widths) if width > 1), 0)
    below = head[wide + 1 :]
    return (wide if below and all(len(cells) == len(head[wide]) for cells in below) else 0), 0


def under_header(header: Sequence[str], records: Iterator[Record], sheet: str | None = None) -> Iterator[Row]:
    """The rows of a table whose header is given. A first row that has those very names is passed over."""
    if first := next(records, None):
        cells, line, _ = first
        if extent(cells) > len(header) or (sheet is None and len(cells) < len(header)):
            message = f"`header` names {len(header)} columns, and this row has {extent(cells)}."
            raise EvalsError("invalid_table", message, "Give `header` a name for each column.", line=line)
        if extent(cells) == 1 and len(header) > 2:
            message = f"The first row has only the cell {cells[0][:40]!r}, as a title would."
            raise EvalsError("invalid_table", message, "With `header`, every row is a case. Delete it.", line=line)
        if list(map(name_of, cells)) != list(map(name_of, header)):
            records = chain([first], records)
        spelling = {name_of(name): name.strip() for name in header}
        for row in to_rows((header, 0, 0), records, sheet):
            row.values = {spelling[name]: value for name, value in row.values.items()}
            yield row


def to_rows(header: Record, records: Iterable[Record], sheet: str | None = None) -> Iterator[Row]:
    names = [name_of(cell) for cell in header[0]]
    named = [name for name in names if name]
    if repeated := first_repeated(named):
        advice = "Rename one. If this line is not the header, add one above it, or give its source a `header`."
        raise EvalsError("invalid_table", f"Two columns are named '{repeated[:60]}'.", advice, line=header[1] or None)
    width, is_plain, titles = len(names), len(named) == len(names), header[0][1:]
    for cells, line, last_line in records:
        if titles and cells[1:] == titles and name_of(cells[0]) == names[0]:  # from joining two files
            continue
        if is_plain and len(cells) == width:
            yield Row(dict(zip(names, cells, strict=True)), line, last_line, None, sheet)
        else:
            values = _uneven(names, header[1], cells, line, sheet is not None)
            yield Row(values, line, last_line, None, sheet, is_short=sheet is None and len(cells) < extent(names))


def _uneven(names: list[str], header_line: int, cells: Cells, line: int, in_sheet: bool) -> dict[str, str]:
    width, header = extent(names), f"the header on line {header_line}" if header_line else "`header`"
    # A footer, a code fence or a line with another separator is not a case that leaves out its last cells.
    is_stray = len(cells) == 1 < width and (names[0] == "id" or _is_no_cell(cells[0], width))
    if not in_sheet and (is_stray or extent(cells) > len(names)):
        count = f"{len(cells)} cells" if len(cells) > 1 else f"only the cell {cells[0][:40]!r}"
        message = f"This row has {count}, and {header} has {width}."
        advice = 'Give it a cell for each column, and put "quotes" around text that holds a separator or a line break.'
        raise EvalsError("invalid_table", message, advice, line=line)
    values = dict.fromkeys(filter(None, names), "")
    for number, cell in enumerate(cells):
        if number < width and names[number]:
            values[names[number]] = cell
        elif cell.strip() and not (number == 0 and cell.isdecimal()):  # pandas and R number their rows so
            message = f"Column {number + 1} holds {cell[:40]!r}, but has no name in {header}."
            raise EvalsError("invalid_table", message, "Name the column, or empty it.", line=line)
    return values


def _is_no_cell(text: str, width: int) -> bool:
    return text.startswith("```") or any(text.count(separator) == width - 1 for separator in "\t;|")


def _records(lines: Iterable[str], separator: str, spaced: bool, skipped: int, form: TableForm) -> Iterator[Record]:
    size, has_ended = 0, False  # these tell apart the faults for which the csv module has one error

    def counted() -> Iterator[str]:
        nonlocal size, has_ended
        for text in lines:
            size += len(text)
            yield text
        has_ended = True

    reader = csv.reader(counted(), delimiter=separator, skipinitialspace=spaced, strict=True, quoting=_quoting(form))
    line = skipped + 1
    try:
        for cells in reader:
            last_line = skipped + reader.line_num
            if size > limits.CASE:
                raise limits.case_too_large(line)
            if cells and (cells[0].strip() or extent(cells)):
                yield cells, line, last_line
            line, size = last_line + 1, 0
    except csv.Error:
        if size > limits.CASE:
            raise limits.case_too_large(line) from None
        cause = "is never closed" if has_ended else "has more text after its closing quote"
        advice = 'Put quotes around the whole cell, and write each quote inside it twice: "say ""hi"" now".'
        advice += " If quotes are plain text in this file, give its source `quoting: false`."
        raise EvalsError("invalid_table", f"A cell that starts with a quote {cause}.", advice, line=line) from None


def _fit(lines: list[str], separator: str, known: Set[str], form: TableForm) -> tuple[tuple[int, bool, int], int, bool]:
    """How well a separator fits, the line of the header under it, and whether a space follows each separator."""
    head: list[Record] = []
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=_quoting(form))
        line = 1
        for cells in reader:
            if extent(cells):
                head.append((cells, line, reader.line_num))
            line = reader.line_num + 1
    if not head:
        return (-1, False, 0), len(lines) + 1, False
    if form.header:
        first = lines[head[0][1] - 1]
        spaced = form.quoting and first.count(f"{separator} ") == first.count(separator) > 0
        return (sum(len(cells) == len(form.header) for cells, _, _ in head), False, 0), 1, spaced
    position, score = find_header(head, known)
    header, line, _ = head[position]
    is_even = len(header) > 1 and all(len(record[0]) == len(header) for record in head[position:-1])
    spaced = len(header) > 1 and lines[line - 1].count(f"{separator} ") >= len(header) - 1
    return (score, is_even, len(header)), line, spaced


def _quoting(form: TableForm) -> Any:
    return csv.QUOTE_MINIMAL if form.quoting else csv.QUOTE_NONE


def _head(lines: Iterator[str]) -> list[str]:
    kept: list[str] = []
    filled = size = 0
    for line in lines:
        kept.append(line)
        filled, size = filled + bool(line.strip(",;|\t \n")), size + len(line)
        if filled >= HEAD or size > 1_000_000:
            break
    return kept


def delimited(path: Path, known: Set[str], form: TableForm, prefers_tab: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.CASE))  # csv has no limit for one reader alone
    with closing(read_lines(path)) as lines:
        head = _head(lines)
        separators = sorted(SEPARATORS, key=lambda one: one != "\t") if prefers_tab else SEPARATORS
        if head and "\x00" in head[0]:  # UTF-16 with no mark, or not text at all
            raise not_utf8(1)
        if head and head[0].lower().startswith("sep=") and head[0][4:5] in SEPARATORS:  # Excel's own hint
            separators, head[0] = [head[0][4]], "\n"
        fits = {separator: _fit(head, separator, known, form) for separator in separators}
        separator = max(fits, key=lambda one: fits[one][0])
        _, line, spaced = fits[separator]
        records = _records(chain(islice(head, line - 1, None), lines), separator, spaced, line - 1, form)
        if form.header:
            rows = under_header(form.header, records)
        elif header := next(records, None):
            if not form.quoting and all(len(name) > 1 and name[0] == name[-1] == '"' for name in header[0]):
                message = "The header's names are in quotes, which `quoting: false` would keep in every cell."
                raise EvalsError("invalid_table", message, "Remove `quoting` from the source.", line=header[1])
            rows = to_rows(header, records)
        else:
            return
        yield from map(_checked_for_stray_quotes, rows) if separator == "\t" else rows


def _checked_for_stray_quotes(row: Row) -> Row:
    """In plain TSV, a text that starts with a quote takes in every row down to one that ends with a quote."""
    if row.last_line != row.line and (tabs := len(row.values) - 1):
        lines = "\t".join(row.values.values()).split("\n")
        row.may_be_several = all(line.count("\t") == tabs for line in lines if line.strip())
    return row
