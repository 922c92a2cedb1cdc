"""Writes case files, and reads back what the product makes of them."""

import io

import openpyxl

FOLDER = "use-cases/u/cases"


def load(evals, name, content):
    evals.write(f"{FOLDER}/{name}", content)
    return evals("test-case list").data


def refused(evals, name, content, code):
    """Returns the line and the message."""
    evals.write(f"{FOLDER}/{name}", content)
    envelope = evals.fails("validate", code=code)
    assert envelope["path"] == f"{FOLDER}/{name}"
    return envelope.get("line"), envelope["error"]


def case(case_id, expected=None, tags=(), group=None, **variables):
    return {"id": case_id, "vars": variables, "expected": expected, "tags": list(tags), "group": group}


def workbook(adjust=lambda book: None, **sheets):
    """A cell is a value, or a value and its number format."""
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for line, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                cell = sheet.cell(line, column)
                cell.value, cell.number_format = value if isinstance(value, tuple) else (value, "General")
    adjust(book)
    book.save(saved)
    return saved.getvalue()
