"""Reads the cases of an .xlsx file."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence, Set
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import openpyxl  # type: ignore[import-untyped]
from openpyxl.utils import range_boundaries  # type: ignore[import-untyped]

from evalsweep.orchestrator.conversion import Plain
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.formats import gzipped, limits, tables
from evalsweep.orchestrator.workspace.formats.tables import Record, Row

# openpyxl's streaming reader reports neither of these.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3}[0-9]+:[A-Z]{1,3}[0-9]+)"')
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # how Excel saves the characters that XML can't hold
_PADDED = re.compile(r"(0+)(?:\.(0+))?(%?)")


class _Broken(str):
    """What is wrong with a cell. It is an error only in a case's row."""

    __slots__ = ()


def rows(path: Path, known: Set[str], header: Sequence[str]) -> Iterator[Row]:
    """Of several sheets, those with a known column are read, and those with one column are taken for notes."""
    sheets = {name: records for name, records in _read(path).items() if records}
    if header:
        for name, records in sheets.items():
            yield from map(_whole, tables.under_header(header, iter(records), name))
        return
    headers = {name: tables.find_header(found, known) for name, found in sheets.items()}
    chosen = [name for name, (_, score) in headers.items() if score]
    others = [name for name in sheets if name not in chosen]
    unclear = [name for name in others if len(sheets[name]) > 1 and len(sheets[name][headers[name][0]][0]) > 1]
    if unclear and len(chosen + unclear) > 1:
        message = f"Can't tell whether the sheet '{unclear[-1]}' holds cases."
        advice = "Hide the sheets that hold none, or give each that does a column `id`, `input` or `expected`."
        raise EvalsError("invalid_table", message, advice)
    for name in chosen or unclear or others:
        position = headers[name][0]
        try:
            yield from map(_whole, tables.to_rows(sheets[name][position], sheets[name][position + 1 :], name))
        except EvalsError as error:
            error.message = f"Sheet '{name}': {error.message}"
            raise


def _whole(row: Row) -> Row:
    row.last_line = None
    for value in row.values.values():
        if isinstance(value, _Broken):
            advice = "Correct the cell in a spreadsheet program, and save the file there."
            raise EvalsError("invalid_table", str(value), advice, line=row.line)
    if sum(map(len, row.values.values())) > limits.CASE:
        raise limits.case_too_large(row.line)
    return row


def _read(path: Path) -> dict[str, list[Record]]:
    with gzipped.seekable(path) as file, warnings.catch_warnings(action="ignore"):  # about features that openpyxl drops
        try:
            _check_size(file)
            book, budget = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False), _SizeCount()
            return {one.title: list(_records(one, budget)) for one in book.worksheets if one.sheet_state == "visible"}
        except (EvalsError, MemoryError):
            raise
        except Exception:  # a damaged workbook makes openpyxl raise nearly anything
            message = "The file is not an .xlsx workbook, or is damaged, or has a password."
            raise EvalsError("invalid_table", message, "Save it again as .xlsx, with no password.") from None


class _SizeCount:
    """Counts what the sheets stand for: the gaps between cells, and a shared text each time that it is used."""

    cells = characters = 0

    def spend(self, cells: int, characters: int = 0) -> None:
        self.cells, self.characters = self.cells + cells, self.characters + characters
        if self.cells > limits.CELLS:
            advice = "Delete the empty rows and columns around the table, or save it as CSV."
            raise EvalsError(limits.CODE, f"The workbook spans more than {limits.CELLS:,} cells.", advice)
        if self.characters > limits.DOCUMENT:
            raise limits.too_large("Unpacked, the workbook", limits.DOCUMENT, "Split it, or save it as CSV.")


def _check_size(file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        _SizeCount().spend(0, sum(part.file_size for part in archive.infolist()))  # zipfile reads no more than that
        elements = 0
        for part in archive.infolist():
            with archive.open(part) as content:
                while part.filename.endswith((".xml", ".rels")) and (piece := content.read(1 << 20)):
                    elements += piece.count(b"<") - piece.count(b"</")
        _SizeCount().spend(elements // 4)  # a cell takes up to four


def _records(sheet: Any, budget: _SizeCount) -> Iterator[Record]:
    with sheet._get_source() as source:  # private, so pyproject.toml bounds the version
        xml = source.read()
    uncalculated: dict[int, list[tuple[int, str]]] = {}
    for name in map(bytes.decode, _UNCALCULATED.findall(xml)):
        column, line, _, _ = range_boundaries(name)
        uncalculated.setdefault(line, []).append((column, _Broken(f"The formula in {name} has no saved value.")))
    merges: dict[int, list[tuple[int, int]]] = {}
    for name in map(bytes.decode, _MERGED.findall(xml)):
        column, top, _, bottom = range_boundaries(name)
        budget.spend(max(0, bottom - top))
        merges.setdefault(top, []).append((column, bottom))
    inherited: dict[int, list[tuple[int, str]]] = {}  # a cell merged downwards holds its value in each row
    sheet.reset_dimensions()  # some programs state them wrongly
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = [_text(cell) for cell in row]
        for column, text in (*inherited.pop(line, ()), *uncalculated.get(line, ())):
            cells += [""] * (column - len(cells))
            cells[column - 1] = text
        budget.spend(len(cells) or 1, sum(map(len, cells)))
        for column, bottom in merges.get(line, ()):
            for below in range(line + 1, bottom + 1) if column <= len(cells) else ():
                inherited.setdefault(below, []).append((column, cells[column - 1]))
        if width := tables.extent(cells):
            yield cells[:width], line, line


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str() if cell.data_type == "e":
            return _Broken(f"Cell {cell.coordinate} holds the error {value}.")
        case str():
            return _CONTROL.sub(lambda found: chr(int(found[1], 16)), value).replace("\r\n", "\n")
        case bool():
            return Plain("TRUE" if value else "FALSE")
        case int() | float():
            return _number(value, cell.number_format)
        case datetime.datetime() if value.time() == datetime.time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
        case datetime.timedelta():
            seconds = round(value.total_seconds())
            return f"{'-' * (seconds < 0)}{abs(seconds) // 3600}:{abs(seconds) // 60 % 60:02}:{abs(seconds) % 60:02}"
        case datetime.datetime() | datetime.time() if not value.second and "s" not in cell.number_format.lower():
            return value.isoformat(timespec="minutes").replace("T", " ")
    return str(value)


def _number(value: float, style: str) -> str:
    """With the 15 digits that a spreadsheet keeps. A format such as 000, 0.00 or 0% pads it, but never rounds."""
    padding = _PADDED.fullmatch(style)
    before, after, percent = padding.groups("") if padding else ("", "", "")
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}").scaleb(2 if percent else 0)
    whole, _, decimals = f"{abs(number):f}".partition(".")
    decimals = decimals.rstrip("0").ljust(len(after), "0")
    return f"{'-' * (number < 0)}{whole.zfill(len(before))}{'.' * bool(decimals)}{decimals}{percent}"
