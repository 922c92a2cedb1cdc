"""Makes one row of those that share an id, such as the recorded trials of one task."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from evalsweep.orchestrator.conversion import as_json
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace.columns import Columns
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, reading
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.sources.files import SourceFile
from evalsweep.orchestrator.workspace.sources.joins import RowIds

_BY_FIRST_ROW = """
SELECT first.file, id, first.line, later.columns
FROM (SELECT id, min(rowid) AS position, file, line FROM rows GROUP BY id) AS first JOIN rows AS later USING (id)
ORDER BY first.position, later.rowid"""


def collected(columns: Columns, found: Iterator[SourceFile], names: list[str]) -> Iterator[SourceFile]:
    """Each row stands where the first of its id did, with a list in each of the named columns."""
    ids, files = RowIds(columns, None, "Say which column is the id, as in `columns: {id: task}`."), []
    with closing(sqlite3.connect("", check_same_thread=False)) as database:  # temporary, and on disk once it is large
        database.execute("CREATE TABLE rows (id TEXT, file INTEGER, line INTEGER, columns TEXT)")
        for number, file in enumerate(found):
            files.append(file)
            with reading(columns.use_case.workspace.name_of(file.path)):
                records = ((ids.of(row)[1], number, row.line, as_json(row.values)) for row in file.rows)
                database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", records)
        for number, stored in groupby(database.execute(_BY_FIRST_ROW), key=lambda record: record[0]):
            merged = (_merged(_rows(alike), key, names) for key, alike in groupby(stored, lambda record: record[1]))
            yield SourceFile(files[number].path, merged, files[number].tags)


def _rows(records: Iterator[tuple[int, str, int, str]]) -> list[Row]:
    rows, size = [], 0
    for _, _, line, text in records:
        if (size := size + len(text)) > limits.CASE:
            raise limits.case_too_large(line)
        rows.append(Row(parse_json(text), line))
    return rows


def _merged(rows: list[Row], key: str, names: list[str]) -> Row:
    values: dict[str, Any] = {}
    for column in dict.fromkeys(column for row in rows for column in row.values):
        each = [row.values.get(column) for row in rows]
        if fold(column) in map(fold, names):
            values[column] = each
        elif len(set(map(as_json, each))) > 1:
            message, advice = f"The rows with the id '{key}' differ in '{column}'.", f"Add {column} to `collect`."
            raise EvalsError("invalid_case", message, advice, line=rows[0].line)
        else:
            values[column] = each[0]
    if lacking := next((name for name in names if fold(name) not in map(fold, values)), None):
        message, known = f"The rows with the id '{key}' have no '{lacking}' to collect.", near(lacking, values)
        raise EvalsError("column_not_found", message, "Correct `collect`.", alternatives=known, line=rows[0].line)
    return Row(values, rows[0].line)
