"""Adds and deletes test cases in the user's files."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orchestrator.errors import EvalsError, conflict
from orchestrator.shapes import JSON_NUMBER, Plain, native
from orchestrator.workspace import cases, goldens, readers, yaml_edits
from orchestrator.workspace.cases import Located
from orchestrator.workspace.config import UseCase
from orchestrator.workspace.parsing import ENCODING, read_given, read_text, reading
from orchestrator.workspace.readers import Row

ADDED_FILE = "cases.jsonl"


def from_file(use_case: UseCase, name: str) -> list[Located]:
    if name != "-":
        return list(cases.in_file(use_case, Path(name), name))
    text = read_given(name)
    suffix = {"{": ".jsonl", "[": ".json", "-": ".yaml"}.get(text.lstrip()[:1], ".csv")
    with tempfile.TemporaryDirectory() as folder:
        piped = Path(folder, f"piped{suffix}")
        piped.write_text(text, encoding="utf-8")
        return list(cases.in_file(use_case, piped, "standard input"))


def from_values(use_case: UseCase, values: dict[str, Any]) -> list[Located]:
    if re.search(r"^[/\\]|(^|[/\\])\.\.([/\\]|$)", values.get("id", "")):
        raise EvalsError("invalid_name", "An id can't be a path.", "Use an id such as refund-01.")
    row = Row({use_case.config.columns.get(key, key): value for key, value in values.items()}, 1)
    return [Located(cases.to_case(use_case, row), Path(), row)]


def add(use_case: UseCase, given: list[Located], force: bool) -> dict[str, int]:
    """All or nothing. Returns how many were added, replaced and already there."""
    new: dict[str, Located] = {}
    for found in given:
        if new.setdefault(found.case.id, found) is not found:
            message, advice = f"Two cases have the id '{found.case.id}'.", "Give each case an id of its own."
            raise EvalsError("duplicate_id", message, advice, path=str(found.file), line=found.row.line)
    if not new:
        raise EvalsError("no_cases", "The file holds no case.", "Add rows to it.")
    target = use_case.folder / "cases" / ADDED_FILE
    with use_case.workspace.editing():
        old = {found.case.id: found for found in cases.as_written(use_case) if found.case.id in new}
        changed = {id_: found for id_, found in old.items() if found.case != new[id_].case}
        if changed and not force:
            raise conflict(f"Case '{next(iter(changed))}'")
        lines = [_json_line(found.row) for id_, found in new.items() if id_ in changed or id_ not in old]
        edits = _without(use_case, changed.values())
        if lines:
            kept = edits.pop(target) if target in edits else read_text(target) if target.exists() else ""
            # Written first, so that a crash leaves a duplicate to be reported and not a lost case.
            use_case.workspace.write(target, "".join([kept, "\n" * (kept[-1:] not in "\r\n"), *lines]))
        for file, text in edits.items():
            use_case.workspace.write(file, text)
    return {"added": len(new) - len(old), "replaced": len(changed), "unchanged": len(old) - len(changed)}


def delete(use_case: UseCase, case_id: str) -> None:
    with use_case.workspace.editing():
        for file, text in _without(use_case, [cases.find(use_case, case_id)]).items():
            use_case.workspace.write(file, text)
        if golden := goldens.files(use_case).get(case_id):
            use_case.workspace.remove(golden)


def _json_line(row: Row) -> str:
    def spelt(value: Any) -> str:
        if isinstance(value, Plain) and JSON_NUMBER.fullmatch(value):
            return value
        return json.dumps(native(value), ensure_ascii=False)

    return "{" + ", ".join(f"{spelt(key)}: {spelt(value)}" for key, value in row.values.items()) + "}\n"


def _without(use_case: UseCase, doomed: Iterable[Located]) -> dict[Path, str]:
    """The text that each affected file would have without these cases."""
    by_file = defaultdict(list)
    for found in doomed:
        by_file[found.file].append(found.row)
    edits = {}
    for file, rows in by_file.items():
        with reading(use_case.workspace.name_of(file)):
            edits[file] = _cut(file, rows)
    return edits


def _cut(file: Path, rows: list[Row]) -> str:
    if rows[0].last_line is not None:
        gone = {number for row in rows for number in range(row.line, (row.last_line or 0) + 1)}
        with file.open(encoding=ENCODING, newline="") as lines:
            return "".join(line for number, line in enumerate(lines, 1) if number not in gone)
    text = read_text(file)
    positions = [position for position, row in enumerate(readers.rows(file)) if row in rows]
    for position in reversed(positions):
        text = yaml_edits.remove(text, None, position)
    return text
