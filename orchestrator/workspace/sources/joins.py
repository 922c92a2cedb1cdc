"""Adds to each row of a source the columns that other files hold for its id."""

import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.conversion import as_json, as_text
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace.columns import Columns, text_or_none
from evalsweep.orchestrator.workspace.formats import readers
from evalsweep.orchestrator.workspace.formats.data_paths import DataPath
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, reading
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.sources import files
from evalsweep.orchestrator.workspace.sources.settings import Join

VALUE = "value"  # the column for what a mapping such as {"q1": "Paris"} gives each id


class RowIds:
    """Finds a row's id before it is a case: in the column `by`, or else where `columns` says."""

    def __init__(self, columns: Columns, by: str | None, advice: str) -> None:
        self.names, self._advice = [by] if by else [columns.theirs("id"), "id"], advice
        self._path = DataPath.unless_name(self.names[0])

    def find(self, values: dict[str, Any]) -> tuple[str | None, str] | None:
        """The column that holds the id, unless it is nested, and the id."""
        if self._path and (key := text_or_none(self._path.in_row(values)[0])):
            return None, key.strip()
        for wanted in self.names:
            for column, value in values.items():
                if fold(column) == fold(wanted) and (key := text_or_none(value)):
                    return column, key.strip()
        return None

    def of(self, row: Row) -> tuple[str | None, str]:
        if found := self.find(row.values):
            return found
        message, names = f"This row has no '{self.names[0]}'.", near(self.names[0], row.values)
        raise EvalsError("column_not_found", message, self._advice, alternatives=names, line=row.line)


class Joiner:
    """Holds the rows of one `join` by their ids, in a temporary database so that they may be many. Close it."""

    def __init__(self, columns: Columns, join: Join) -> None:
        self.use_case, self.join, self.name = columns.use_case, join, ", ".join(join.path)
        advice = "Name the column that both files have, as in `join: {path: FILE, by: COLUMN}`."
        self._ids = RowIds(columns, join.by, f"{advice} A table with no header needs `header`.")
        self._clues = replace(columns.clues, columns={*columns.clues.columns, fold(self._ids.names[0])})
        self._matched, self._unmatched, self._first_unmatched = 0, 0, ""
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE partners (id TEXT PRIMARY KEY, columns TEXT)")

    def load(self) -> None:
        workspace = self.use_case.workspace
        for file in files.matching(workspace, self.join.path):
            with reading(workspace.name_of(file)):
                for key, values, line in self._partners(file):
                    try:
                        self._database.execute("INSERT INTO partners VALUES (?, ?)", (key, as_json(values)))
                    except sqlite3.IntegrityError:
                        message, advice = f"Two rows to join have the id '{key}'.", "Keep one row for each id."
                        raise EvalsError("duplicate_id", message, advice, line=line) from None

    def _partners(self, file: Path) -> Iterator[tuple[str, dict[str, Any], int]]:
        name = self.join.name
        is_document = files.suffix_of(file, self.join) in (".json", ".yaml", ".yml")
        if is_document and (by_id := self._mapping(file)) is not None:
            for key, value in by_id.items():
                yield key.strip(), value if isinstance(value, dict) and not name else {name or VALUE: value}, 1
            return
        for row in files.rows(file, self.join, self._clues):
            column, key = self._ids.of(row)
            values = {other: value for other, value in row.values.items() if other != column}
            yield key, {name: values} if name else values, row.line

    def _mapping(self, file: Path) -> dict[str, Any] | None:
        """The file's one object, if its keys are ids: as opposed to a row, or a wrapper of rows."""
        found = readers.documents(file, files.suffix_of(file, self.join))
        whole, second = next(found, (None, 0))[0], next(found, None)
        if self.join.rows:
            whole = DataPath(self.join.rows).search(whole)[0]
        if second or not isinstance(whole, dict) or self._ids.find(whole):
            return None
        firsts = (value[0] for value in whole.values() if isinstance(value, list) and value)
        return None if any(isinstance(first, dict) and self._ids.find(first) for first in firsts) else whole

    def extend(self, row: Row) -> Row:
        key = self._ids.of(row)[1]
        found = self._database.execute("SELECT columns FROM partners WHERE id = ?", (key,)).fetchone()
        if found is None:
            self._unmatched, self._first_unmatched = self._unmatched + 1, self._first_unmatched or key
            return row
        self._matched += 1
        own = {fold(column): value for column, value in row.values.items()}
        for column, value in parse_json(found[0]).items():
            if fold(column) not in own:
                row.values[column] = value
            elif as_text(own[fold(column)]) != as_text(value):
                message = f"For the id '{key}', this row and {self.name} differ in '{column}'."
                advice = "Keep them apart with `join: {path: FILE, name: other}`, and read it as `other.COLUMN`."
                raise EvalsError("invalid_case", message, advice, line=row.line)
        return row

    def check_matches(self) -> None:
        """After the last row."""
        if self._unmatched and not self._matched:
            theirs = self._database.execute("SELECT id FROM partners ORDER BY rowid LIMIT 1").fetchone()
            message = f"No id of the source, such as '{self._first_unmatched}', is in {self.name}, "
            message += f"whose first is '{theirs[0]}'." if theirs else "which has no row."
            raise EvalsError("invalid_config", message, "Join another file, or name the shared column with `by`.")
        if self._unmatched:
            cause = f"{self.name} has no row for {self._unmatched:,} of the ids, such as '{self._first_unmatched}'."
            advice = "Those lack its columns, unless `columns` gives a default, as in `value || ''`."
            self.use_case.doubt(f"join {self.name}", f"{cause} {advice}")

    def close(self) -> None:
        self._database.close()
