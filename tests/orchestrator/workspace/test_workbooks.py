from datetime import date, datetime, time, timedelta

import pytest

from tests.support.cases import FOLDER, case, load, refused, workbook

HEADER = ["id", "input", "expected"]


def test_cells_read_as_they_were_typed(evals):
    cells = [
        (7, "7"),
        (7.0, "7"),
        (0, "0"),
        (-2.5, "-2.5"),
        (0.1 + 0.2, "0.3"),
        (1e-7, "0.0000001"),
        (123456789012345, "123456789012345"),
        ((1, "000"), "001"),
        ((1.1, "0.00"), "1.10"),
        ((3.14159, "0.00"), "3.14159"),
        ((0.07, "0%"), "7%"),
        ((1234.5, "$#,##0.00"), "1234.5"),
        ("001", "001"),
        (False, "FALSE"),
        ((date(2026, 1, 2), "dd/mm/yyyy"), "2026-01-02"),
        ((datetime(2026, 1, 2, 3, 4, 5), "yyyy-mm-dd h:mm:ss"), "2026-01-02 03:04:05"),
        ((time(12, 30), "h:mm"), "12:30"),
        ((timedelta(hours=26, seconds=5), "[h]:mm:ss"), "26:00:05"),
        ("a_x000D_\nb", "a\nb"),
    ]
    rows = load(evals, "c.xlsx", workbook(s=[HEADER, *([n, "q", cell] for n, (cell, _) in enumerate(cells))]))
    assert [(row["id"], row["expected"]) for row in rows] == [(str(n), text) for n, (_, text) in enumerate(cells)]


def test_a_false_cell_is_false_in_a_template(evals):
    evals.write(f"{FOLDER}/c.xlsx", workbook(s=[["id", "vip"], ["a", True], ["b", False]]))
    evals.write("use-cases/u/prompts/v1.txt", "{{ vip }}{% if vip %}!{% endif %}")
    assert {r["case"]: r["output"] for r in evals("run --use-case u --model echo").results} == {
        "a": "TRUE!",
        "b": "FALSE",
    }


def test_a_title_margins_blank_rows_and_merged_cells(evals):
    rows = [
        [],
        [None, "March"],
        [None, " ID", "Input", "Expected"],
        [None, 1, "a", "x"],
        [None, 2, "b"],
        [],
        [None, 3, "c"],
    ]
    content = workbook(lambda book: book["s"].merge_cells("D4:D5"), s=rows)
    assert load(evals, "c.xlsx", content) == [
        case("1", "x", input="a"),
        case("2", "x", input="b"),
        case("3", input="c"),
    ]
    assert evals("test-case show --id 3").data["line"] == 7


def test_every_visible_sheet_of_cases_is_read(evals):
    def hide(book):
        book["old"].sheet_state = "hidden"

    sheets = {
        "notes": [["Ask first"], ["#REF!"]],
        "a": [HEADER, [1, "q"]],
        "old": [HEADER, [1, "r"]],
        "b": [HEADER, [2, "s"]],
        "empty": [],
    }
    assert [row["id"] for row in load(evals, "c.xlsx", workbook(hide, **sheets))] == ["1", "2"]


def test_a_workbook_can_be_piped(evals):
    evals("use-case create --name u")
    evals("test-case add --file -", stdin=workbook(s=[HEADER, [(1, "000"), "q", True]]))
    assert evals("test-case list").data == [case("001", "TRUE", input="q")]


@pytest.mark.parametrize(
    ("sheets", "line", "cause"),
    [
        ({"s": [HEADER, [1, "q", "#DIV/0!"]]}, 2, "Sheet 's': Cell C2 holds the error #DIV/0!"),
        ({"s": [HEADER, [1, "q", "a"], [2, "q", "=1+1"]]}, 3, "The formula in C3 has no saved value"),
        ({"s": [HEADER, [1, "q", "a", None, "stray"]]}, 2, "Column 5 holds 'stray'"),
        ({"s": [HEADER, [1, "q"]], "more": [["question", "answer"], ["q", "a"]]}, None, "sheet 'more'"),
    ],
)
def test_an_unclear_workbook_is_refused(evals, sheets, line, cause):
    found_line, message = refused(evals, "c.xlsx", workbook(**sheets), "invalid_table")
    assert (found_line, cause in message) == (line, True), message


@pytest.mark.parametrize("content", [b"", b"id,input\n", workbook(s=[HEADER])[:-100]], ids=range(3))
def test_a_damaged_workbook_is_refused(evals, content):
    assert "damaged" in refused(evals, "c.xlsx", content, "invalid_table")[1]


def test_a_workbook_is_never_rewritten(evals):
    evals.write(f"{FOLDER}/c.xlsx", workbook(s=[HEADER, [1, "q", "a"]]))
    evals("golden update --test-id 1 --text b")
    before = evals.files()
    assert "row 2 of the sheet 's'" in evals.fails("test-case delete --id 1 --yes", code="cannot_edit")["suggestion"]
    evals.fails("test-case add --id 1 --var input=r --force", code="cannot_edit")
    assert evals.files() == before
