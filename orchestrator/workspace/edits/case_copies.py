"""Copies cases, such as those that failed in a run, into a use case."""

from collections.abc import Iterable

import msgspec

from evalsweep.orchestrator.conversion import Plain
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.scorers.code import OwnCode
from evalsweep.orchestrator.workspace.columns import Columns
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.edits import case_edits
from evalsweep.orchestrator.workspace.formats.parsing import parse_json
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.providers.records import Json


def copies(cases: Iterable[Case], target: UseCase) -> dict[str, case_edits.Given]:
    """The cases as `case_edits.add` takes them."""
    columns, given = Columns(target), {}
    for case in cases:
        try:
            stored, given[case.id] = case_edits.as_stored(columns, Row(row_of(case, target), 1))
            _check_same(case, stored)
        except EvalsError as error:
            error.message, error.line = f"Case '{case.id}' can't be copied to '{target.name}': {error}", None
            raise
    return given


def _check_same(case: Case, stored: Case) -> None:
    """The other use case's `columns` may take the id, the golden or a variable from another column than it had."""
    changed = [name for name in ("id", "expected") if getattr(stored, name) != getattr(case, name)]
    if changed := changed + [name for name, value in case.vars.items() if stored.vars.get(name, value) != value]:
        advice = f"Take `{changed[0]}` out of that use case's `columns`, or copy to a use case that has none."
        raise EvalsError("invalid_case", f"its `{changed[0]}` would be read from another column there.", advice)


def row_of(case: Case, target: UseCase) -> Json:
    """The row that `target` reads as this case. The text of a NAME@file is in the row, and an image is its path."""
    row: Json = {"id": case.id}
    for name, value in case.vars.items():
        column = name + "@image" * (name in case.images) + "@chat" * (name in case.chats)
        read = parse_json if isinstance(value, list | dict) else Plain
        row[column] = read(case.written[name]) if name in case.written else value
    golden = parse_json(case.expected) if case.listed and case.expected else case.expected
    optional = {
        "expected@any" if case.listed == "any" else "expected": golden,
        "tags": case.tags or None,
        "group": case.group,
        "scorers": [_scorer(settings, target) for settings in case.scorers or ()] or None,
        "initial@state": case.new_state(),
        "later@turns": case.turns or None,
        "own@tools": msgspec.to_builtins(case.tools),
    }
    return row | case.meta_columns() | {name: value for name, value in optional.items() if value is not None}


def _scorer(settings: Json, target: UseCase) -> Json | str:
    """By its name if `target` has the same scorer, or if it is code, which a case can only name."""
    scorer = registry.build(settings, types=registry.STORED_TYPES)
    label, known = scorer.name or scorer.type, registry.labels(target.scorers)
    if label in known and (isinstance(scorer, OwnCode) or scorer == registry.build_for_case(label, target.scorers)):
        return label
    if isinstance(scorer, OwnCode) or scorer.type not in registry.TYPES:
        advice = f"Define a scorer named '{label}' in the config.yaml of '{target.name}'."
        raise EvalsError("unknown_scorer", f"its scorer '{label}' is code, which a case can't carry.", advice)
    return settings
