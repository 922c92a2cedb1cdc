"""A use case's test cases, one at a time."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from evalsweep.orchestrator.conversion import Mapping
from evalsweep.orchestrator.errors import EvalsError, not_found
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.workspace import goldens
from evalsweep.orchestrator.workspace.columns import Columns, text_or_none
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats import headers, readers
from evalsweep.orchestrator.workspace.formats.parsing import reading
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.root import visible
from evalsweep.orchestrator.workspace.sources.settings import Source


@dataclass(slots=True)
class Located:
    """A case, and where it is written."""

    case: Case
    file: Path
    row: Row
    is_repeat: bool = False  # of an earlier row with no id
    in_source: bool = False  # as opposed to cases/


def in_file(
    columns: Columns, file: Path, name: str, rows: Iterable[Row] | None = None, earlier: Counter[int] | None = None
) -> Iterator[Located]:
    """The file's cases, or those of `rows` as if the file held them.

    A row with no id that repeats an earlier one is a case too, whose id ends in its number, as in `-2`. Nobody edits
    a source, so there the row may be in another file or have another golden: `earlier` counts those of all sources."""
    repeats = Counter[int]() if earlier is None else earlier
    short: list[int] = []
    repeated: list[int] = []
    with reading(name):
        for row in _own_rows(columns, file, name) if rows is None else rows:
            try:
                case, has_id = columns.case(row.values)
            except EvalsError as error:
                if error.path is None and not isinstance(row.values, Mapping):  # its line was counted within a cell
                    error.line = None
                if row.sheet:
                    error.message = f"Sheet '{row.sheet}': {error}"
                raise error.at(name, row.line) from None
            found = Located(case, file, row, in_source=earlier is not None)
            if not has_id:
                repeats[key := hash((case.id, None if found.in_source else case.expected))] += 1
                if repeats[key] > 1:
                    case.id, found.is_repeat = f"{case.id}-{repeats[key]}", True
                    repeated.append(row.line)
            if row.is_short:
                short.append(row.line)
            if row.may_be_several:
                cause = f"quotes make one case of lines {row.line} to {row.last_line}, each of which looks like a row"
                advice = "If quotes are plain text there, list the file under `sources` with `quoting: false`."
                columns.use_case.doubt("quotes", f"in {name}, {cause}. {advice}")
            yield found
    if short:
        cause = "rows leave out their last cells, which are taken as blank. A line break in a cell needs quotes"
        columns.use_case.doubt("short", f"in {name}, {cause}. See {_lines(short)}.")
    if repeated:
        cause = "rows repeat earlier ones, and each counts as a case of its own"
        columns.use_case.doubt("repeated", f"in {name}, {cause}. See {_lines(repeated)}.")


def _own_rows(columns: Columns, file: Path, name: str) -> Iterator[Row]:
    rows = readers.rows(file, columns.clues)
    if first := next(rows, None):
        if readers.suffix_of(file) in readers.TABLES and (doubt := columns.doubt_about_header(first.values)):
            columns.use_case.doubt("header", f"in {name}, {doubt} {headers.ADVICE}")
        yield first
        yield from rows


def in_source(columns: Columns, source: Source, earlier: Counter[int]) -> Iterator[Located]:
    from evalsweep.orchestrator.workspace.sources import reading as sources

    use_case, total = columns.use_case, 0
    for file in sources.read(columns, source):
        name, before = use_case.workspace.name_of(file.path), total
        for found in in_file(columns, file.path, name, file.rows, earlier):
            found.case.tags, total = list(dict.fromkeys([*found.case.tags, *file.tags])), total + 1
            yield found
        if total == before:
            use_case.doubt(name, f"{name} holds no case.")
    if not total:
        cause = f"`rows: {source.rows}` finds nothing in" if source.rows else "There is no row in"
        message = f"{cause} {source.function or ', '.join(source.path)}."
        raise EvalsError("no_cases", message, "Correct the source, or remove it.")


def _lines(numbers: list[int]) -> str:
    return f"line {numbers[0]}" + f" and {len(numbers) - 1:,} more" * (len(numbers) > 1)


def _in_folder(columns: Columns) -> Iterator[Located]:
    workspace = columns.use_case.workspace
    if (rows := columns.use_case.given_rows) is not None:
        yield from in_file(columns, workspace.root / "cases", "cases", rows)
        return
    files, sources = visible(columns.use_case.folder / "cases"), columns.use_case.config.sources
    if sources:
        from evalsweep.orchestrator.workspace.sources.reading import claimed_files

        claimed = claimed_files(columns.use_case)
        files = [file for file in files if file not in claimed]
    for file in files:
        workspace.data_file(file)
        name, is_empty = workspace.name_of(file), True
        for found in in_file(columns, file, name):
            is_empty = False
            yield found
        if is_empty:  # as a failed export leaves it, beside files that still give a score
            columns.use_case.doubt(name, f"{name} holds no case.")
    earlier = Counter[int]()
    for position, source in enumerate(sources):
        with columns.use_case.setting("sources", position):
            yield from in_source(columns, source, earlier)


def as_written(columns: Columns) -> Iterator[Located]:
    """Every case, without golden files applied. Only a hash of each id is kept in memory."""
    seen = _Hashes()
    for count, found in enumerate(_in_folder(columns)):
        for other in () if seen.add(found.case.id) else islice(_in_folder(columns), count):
            if other.case.id == found.case.id:
                name_of = columns.use_case.workspace.name_of
                raise duplicate(found, name_of(found.file), f"{name_of(other.file)}:{other.row.line}")
        yield found


class _Hashes:
    """A set of texts' hashes in about 10 bytes each, where a set of a million ids would take 100 MB."""

    def __init__(self) -> None:
        self._buckets = [array("q") for _ in range(256)]

    def add(self, text: str) -> bool:
        """Whether the hash is new."""
        bucket = self._buckets[(found := hash(text)) % 256]
        if (at := bisect_left(bucket, found)) < len(bucket) and bucket[at] == found:
            return False
        bucket.insert(at, found)
        return True


def duplicate(found: Located, name: str, first_place: str) -> EvalsError:
    message = f"Two cases have the id '{found.case.id}'. The first is at {first_place}."
    advice = "Give each case an id of its own. Rows with no id must differ in a variable, or be alike and in one file."
    if found.in_source:
        advice = "Read each row once. To ignore the files' ids, add `columns: {source_id: id}`, or map `id` to others."
    return EvalsError("duplicate_id", message, advice, path=name, line=found.row.line)


def load(use_case: UseCase) -> Iterator[Located]:
    columns = Columns(use_case, use_case.rows_have_our_names)
    golden_files = goldens.files(use_case) if use_case.given_rows is None else {}
    shuffler, indexes = None, _IndexGoldens(use_case)
    if use_case.config.shuffle:
        from evalsweep.orchestrator.workspace.shuffling import Shuffler

        shuffler = Shuffler(use_case)
    for found in as_written(columns):
        if path := golden_files.get(found.case.id):
            found.case = found.case.with_golden(text_or_none(goldens.read(use_case, path)))
        indexes.see(found.case)
        if shuffler:
            try:
                found.case = shuffler.shuffled(found.case)
            except EvalsError as error:
                raise error.at(use_case.workspace.name_of(found.file), found.row.line) from None
        yield found
    columns.check_renames(accept_ours=use_case.given_rows is not None)
    indexes.finish()
    if shuffler:
        shuffler.finish()


class _IndexGoldens:
    """Notices goldens that count the choices from 1, which read from 0 would give a believable wrong score."""

    def __init__(self, use_case: UseCase) -> None:
        self.use_case, self.counts = use_case, Counter[int]()
        self.applies = any(
            one["type"] == "multiple-choice" and "first_index" not in one for one in use_case.config.scorers
        )

    def see(self, case: Case) -> None:
        if self.applies and (text := (case.expected or "").strip().removesuffix(".0")).isdecimal() and len(text) < 3:
            self.counts[int(text)] += 1

    def finish(self) -> None:
        if self.counts.total() >= 10 and not self.counts[0]:
            cause = "no golden is 0, yet multiple-choice takes 0 for A"
            self.use_case.doubt("index", f"{cause}. If they count from 1, give it `first_index: 1`; if not, 0.")


def find(use_case: UseCase, case_id: str) -> Located:
    ids: list[str] = []
    for found in load(use_case):
        if found.case.id == case_id:
            return found
        if len(ids) < 5000:
            ids.append(found.case.id)
    raise not_found("test case", case_id, ids, f"See `evals test-case list --use-case {use_case.name}`.")
