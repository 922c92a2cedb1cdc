"""Turns rows into test cases, one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import EvalsError, not_found
from orchestrator.records import Case, digest
from orchestrator.scoring import registry
from orchestrator.shapes import Plain, as_text, native
from orchestrator.templates import fold
from orchestrator.workspace import goldens, readers
from orchestrator.workspace.config import UseCase
from orchestrator.workspace.parsing import reading
from orchestrator.workspace.readers import Row
from orchestrator.workspace.root import visible

RESERVED = ("id", "expected", "tags", "group", "scorers")


@dataclass(slots=True)
class Located:
    case: Case
    file: Path
    row: Row


def to_case(use_case: UseCase, row: Row) -> Case:
    renames = {fold(theirs): ours for ours, theirs in use_case.config.columns.items()}
    reserved: dict[str, Any] = {}
    case = Case("", {})
    for key, value in row.values.items():
        name = renames.get(fold(key), key.strip())
        if fold(name) in RESERVED:
            reserved[fold(name)] = value
            continue
        case.vars[name] = native(value)
        if isinstance(value, Plain) and as_text(case.vars[name]) != value:
            case.written[name] = str(value)
    case.id = (_text(reserved.get("id")) or "").strip() or digest(case.vars)
    case.expected = _text(reserved.get("expected"))
    case.group = (_text(reserved.get("group")) or "").strip() or None
    case.tags = list(dict.fromkeys(as_text(tag).strip() for tag in _items(reserved.get("tags"))))
    if own := _items(reserved.get("scorers")):
        case.scorers = [registry.settings_of(registry.build_for_case(one, use_case.scorers)) for one in own]
    return case


def _text(value: Any) -> str | None:
    text = "" if value is None else as_text(value)
    return text if text.strip() else None


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list) else [] if value is None else [value]


def in_file(use_case: UseCase, file: Path, name: str) -> Iterator[Located]:
    with reading(name):
        for row in readers.rows(file):
            try:
                yield Located(to_case(use_case, row), file, row)
            except EvalsError as error:
                raise error.at(name, row.line) from None


def as_written(use_case: UseCase) -> Iterator[Located]:
    """Every case, without golden files applied."""
    seen: set[str] = set()
    for file in visible(use_case.folder / "cases"):
        name = use_case.workspace.name_of(file)
        for found in in_file(use_case, file, name):
            if found.case.id in seen:
                message = f"Two cases have the id '{found.case.id}'."
                advice = "Give each case an id of its own. Rows with no id must differ in a variable."
                raise EvalsError("duplicate_id", message, advice, path=name, line=found.row.line)
            seen.add(found.case.id)
            yield found


def load(use_case: UseCase) -> Iterator[Located]:
    golden_files = goldens.files(use_case)
    for found in as_written(use_case):
        if path := golden_files.get(found.case.id):
            found.case.expected = _text(goldens.read(use_case, path))
        yield found


def find(use_case: UseCase, case_id: str) -> Located:
    ids = []
    for found in load(use_case):
        if found.case.id == case_id:
            return found
        ids.append(found.case.id)
    raise not_found("test case", case_id, ids[:5000], f"See `evals test-case list --use-case {use_case.name}`.")
