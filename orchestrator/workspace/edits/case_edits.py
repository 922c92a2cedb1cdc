"""Adds and deletes test cases in the user's files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from evalsweep.orchestrator.conversion import as_json, as_text
from evalsweep.orchestrator.errors import EvalsError, conflict
from evalsweep.orchestrator.records.cases import RESERVED, Case, digest
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace import cases, goldens
from evalsweep.orchestrator.workspace.cases import Located
from evalsweep.orchestrator.workspace.columns import Columns
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.edits import yaml_edits
from evalsweep.orchestrator.workspace.formats import gzipped, limits, readers
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, read_lines, read_text, reading
from evalsweep.orchestrator.workspace.formats.tables import Row

ADDED_FILE = "cases.jsonl"


class Given(NamedTuple):
    """A case that is to be added."""

    text: str  # its line in ADDED_FILE
    content: str
    line: int


def from_file(use_case: UseCase, name: str) -> dict[str, Given]:
    columns, label = Columns(use_case), "standard input" if name == "-" else name
    given: dict[str, Given] = {}
    with ExitStack() as stack, reading(label):
        file = readers.given_file(name, stack)
        for found in cases.in_file(columns, file, label):
            if found.is_repeat:  # its number would change as other rows come and go
                id_keys = ("id", columns.renames.get("id"))
                rest = {key: value for key, value in found.row.values.items() if fold(key) not in id_keys}
                found.row.values = {"id": found.case.id, **rest}
            found.case, new = as_stored(columns, found.row)
            if (first := given.setdefault(found.case.id, new)) is not new:
                raise cases.duplicate(found, label, f"line {first.line}")
        if not given:
            raise EvalsError("no_cases", "The file holds no case.", "Add rows to it, below a header if it is a table.")
    if not use_case.config.sources:  # `columns` may be meant for those alone
        columns.check_renames(accept_ours=True)
    return given


def from_values(use_case: UseCase, values: dict[str, Any]) -> dict[str, Given]:
    if re.search(r"^[/\\]|(^|[/\\])\.\.([/\\]|$)", values.get("id", "")):
        raise EvalsError("invalid_name", "An id can't be a path.", "Use an id such as refund-01.")
    case, new = as_stored(Columns(use_case), Row(values, 1))
    return {case.id: new}


def as_stored(columns: Columns, row: Row) -> tuple[Case, Given]:
    """The row under the use case's own column names, and the case that it will be read back as."""
    present, theirs = set(map(fold, row.values)), columns.use_case.config.columns
    names = {fold(ours): name for ours, name in theirs.items() if fold(name) not in present}
    roles = {name: fold(ours) for ours, name in columns.renames.items()}
    values = {
        names.get(fold(key), key): _storable(roles.get(fold(key), fold(key)), value)
        for key, value in row.values.items()
    }
    text = as_json(values)
    case, _ = columns.case(parse_json(text))
    return case, Given(text + "\n", _content(case), row.line)


def _storable(role: str, value: Any) -> Any:
    """JSON has no spelling for YAML's `True`, so where that stands for text, it is stored as text."""
    if role == "scorers" and isinstance(value, dict):
        return registry.settings_of(registry.build(value))
    if role not in RESERVED and not role.endswith(("@chat", "@any")):
        return value
    if isinstance(value, list) and role != "expected":
        return [_storable(role, item) for item in value]
    if isinstance(value, dict) and role != "expected":
        return {key: _storable(role, item) for key, item in value.items()}
    return str(value) if isinstance(value, str) else value


def _content(case: Case) -> str:
    """Equal for a case that is the same but for its file's format."""
    texts = {fold(name): case.written.get(name) or as_text(value) for name, value in case.vars.items()}
    texts |= {fold(name): as_text(value) for name, value in case.vars.items() if isinstance(value, bool)}
    notes = [{fold(name): as_text(value) for name, value in case.meta.items()}, case.accepted()]
    return digest(
        [texts, case.images, case.chats, case.expected, case.tags, case.group, case.scenario(), case.scorers, notes], 24
    )


def add(use_case: UseCase, given: dict[str, Given], force: bool) -> dict[str, int]:
    """All or nothing. Returns how many were added, replaced and already there."""
    workspace, target = use_case.workspace, use_case.folder / "cases" / ADDED_FILE
    with workspace.editing():
        workspace.use_case(use_case.name)  # it may have been deleted while this waited
        pending, changed = dict(given), []
        for found in cases.as_written(Columns(use_case)):
            if found.case.id not in given:
                continue
            if given[found.case.id].content == _content(found.case):
                del pending[found.case.id]
            elif force or found.in_source:
                check_editable(use_case, found)
                changed.append(found)
            else:
                raise conflict(f"Case '{found.case.id}'").at(workspace.name_of(found.file), found.row.line)
        counts = {
            "added": len(pending) - len(changed),
            "replaced": len(changed),
            "unchanged": len(given) - len(pending),
        }
        edits = dict(_without(use_case, [found for found in changed if found.file != target]))
        if pending:
            lines = list(read_lines(target)) if target.exists() else []
            for found in (found for found in changed if found.file == target):
                lines[found.row.line - 1] = pending.pop(found.case.id).text
            lines += ["\n"] * (bool(lines) and not lines[-1].endswith("\n"))
            # Written first, so that a crash leaves a duplicate to be reported and not a lost case.
            workspace.rewrite(target, "".join([*lines, *(new.text for new in pending.values())]))
        _apply(use_case, edits)
    return counts


def delete(use_case: UseCase, case_id: str) -> None:
    with use_case.workspace.editing():
        _apply(use_case, dict(_without(use_case, [cases.find(use_case, case_id)])))
        if golden := goldens.files(use_case).get(case_id):
            use_case.workspace.remove(golden)


def check_editable(use_case: UseCase, found: Located) -> None:
    name = use_case.workspace.name_of(found.file)
    if found.in_source or gzipped.is_gzipped(found.file) or found.file.suffix.lower() == ".parquet":
        message = f"Case '{found.case.id}' comes from {name}, which is read as it lies and never rewritten."
        advice = "Correct a golden with `evals golden update`. To leave cases out, filter them with a source's `rows`."
        raise EvalsError("cannot_edit", message, advice, path=name, line=found.row.line)


def _apply(use_case: UseCase, edits: dict[Path, str | None]) -> None:
    for file, text in edits.items():
        if text is None:
            use_case.workspace.remove(file)
        else:
            use_case.workspace.rewrite(file, text)


def _without(use_case: UseCase, doomed: Iterable[Located]) -> Iterator[tuple[Path, str | None]]:
    """The text that each affected file would have without these cases, or None where no file is left."""
    by_file = defaultdict(list)
    for found in doomed:
        check_editable(use_case, found)
        by_file[found.file].append(found.row)
    for file, rows in by_file.items():
        with reading(use_case.workspace.name_of(file)):
            text = _cut(file, rows, Columns(use_case).clues)
        yield file, text


def _cut(file: Path, rows: list[Row], clues: readers.Clues) -> str | None:
    if rows[0].sheet is not None:
        message = "An .xlsx file is never rewritten, as that could lose its formulas and formats."
        advice = f"Change row {rows[0].line} of the sheet '{rows[0].sheet}' in a spreadsheet program."
        raise EvalsError("cannot_edit", message, advice, line=rows[0].line)
    if rows[0].last_line is not None:
        gone = {number for row in rows for number in range(row.line, (row.last_line or 0) + 1)}
        return "".join(line for number, line in enumerate(read_lines(file), 1) if number not in gone)
    text = read_text(file, limits.DOCUMENT)
    positions, wrapper = {row.position for row in rows if row.position is not None}, rows[0].wrapper
    if file.suffix.lower() == ".json":
        return _cut_json(text, positions, wrapper)
    if wrapper is None and len(positions) == len(rows):
        return yaml_edits.remove(text, None, list, *positions)
    if sum(1 for _ in readers.rows(file, clues)) > len(rows):
        if wrapper is not None:
            return yaml_edits.remove(text, wrapper, list, *positions)
        advice = "Delete it in an editor, or write the cases as one list."
        raise EvalsError("cannot_edit", "The file holds several YAML documents.", advice, line=rows[0].line)
    return None


def _cut_json(text: str, positions: set[int], wrapper: str | None) -> str | None:
    spans = [(start, end) for _, start, end in readers.json_items(text, wrapper)]
    before, after = text[: spans[0][0]], text[spans[-1][1] :]
    kept = [number for number in range(len(spans)) if number not in positions]
    if not kept:
        return "[]\n" if "[" in before and wrapper is None else None
    # Each but the last keeps the comma and the space that follow it.
    items = [text[spans[number][0] : spans[number + 1][0]] for number in kept[:-1]]
    return "".join([before, *items, text[slice(*spans[kept[-1]])], after])
