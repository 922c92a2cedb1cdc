"""Drawing, adding, listing and deleting labels, and the files that hold them."""

import hashlib
import itertools
import json
import shutil
import subprocess

import openpyxl
import pytest

from evalsweep.orchestrator.labels.labelling import Labelling, NewLabel
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.workspace.root import Workspace
from tests.support.driver import needs_git
from tests.support.labelled import SCORER, add, answers, drawn, labelled, recorded, rows_of, stored, truth, write_rows
from tests.support.server import chat_reply, refusal


def cases_of(rows):
    return [row["case"] for row in rows]


def count(evals, run):
    return evals(f"compare labels --run {run}").data["labels"]


def test_a_sheet_shows_the_question_and_the_output_and_no_verdict(evals):
    run = recorded(evals, ["liked", "=1+1"], expected=["e0", "e1"], **{"human@meta": ["yes", "no"]})
    rows = sorted(drawn(evals, run, 1000), key=lambda row: row["case"])
    blank = {"repeat": "0", "label": "", "note": ""}
    assert [{name: row[name] for name in row if name != "key"} for row in rows] == [
        {"case": "c0", "input": "q0", "expected": "e0", "output": "liked", **blank},
        {"case": "c1", "input": "q1", "expected": "e1", "output": "'=1+1", **blank},
    ]


def test_a_draw_is_remembered_and_grows_only_by_what_has_no_label(evals):
    run = recorded(evals, answers(tp=60))
    first = drawn(evals, run, 20)
    assert cases_of(first) != [f"c{n}" for n in range(20)]
    assert drawn(evals, run, 20) == first
    add(evals, run, first[:15])
    second = drawn(evals, run, 20)
    assert second[:5] == first[15:]
    assert len({*cases_of(first), *cases_of(second)}) == 35
    assert drawn(evals, run, 20, "--by", "bob") == first
    assert len(drawn(evals, run, 60)) == 60
    assert drawn(evals, recorded(evals, answers(tp=60)), 20) != first


def test_a_sheet_with_work_in_it_is_not_written_over(evals):
    run, again = recorded(evals, answers(tp=9)), "label sample --run latest --count 3 --output sheet.csv"
    write_rows(evals.root / "sheet.csv", [row | {"label": "no"} for row in drawn(evals, run, 3)])
    assert "sheet-1.csv" in evals(again).warnings[0]
    evals.fails("label sample --run latest --output sheet.xlsx", code="usage")
    (evals.root / "sheet-1.csv").replace(evals.root / "sheet.csv")
    assert evals("label add --run latest --file sheet.csv --by ann").data["added"] == 3
    recorded(evals, answers(tn=9))
    assert evals(again).warnings == []
    assert [row["label"] for row in rows_of(evals.root / "sheet.csv")] == [""] * 3


def test_a_sheet_is_read_as_spreadsheets_save_it(evals):
    ids = ["001", "1", "1e5", "3-4", "=A1", "12345678901234567890", "é"]
    saved_as = dict(zip(ids, ["1", "1", "1.00E+05", "04-Mar", "'=A1", "1.23457E+19", "é"], strict=True))
    words = dict(zip(ids, ["PASS", " no", "1.0", "0", "Yes", "FALSE", ""], strict=True))
    run = recorded(evals, answers(tp=7), id=ids)
    rows = {row["case"].removeprefix("'"): row for row in drawn(evals, run, 9)}
    filled = [rows[one] | {"case": saved_as[one], "label": words[one], "note": f"on; {one}"} for one in ids]
    write_rows(evals.root / "sheet.csv", filled, delimiter=";")
    done = evals(f"label add --run {run} --file sheet.csv --by ann")
    assert (done.data["added"], done.data["drawn"], done.data["skipped"]) == (6, 6, 1)
    wanted = {one: (label, f"on; {one}") for one, label in zip(ids[:6], ["pass", "fail"] * 3, strict=True)}
    assert {label["case"]: (label["label"], label["note"]) for label in stored(evals)} == wanted
    book = openpyxl.Workbook()
    for cells in [[name.title() for name in filled[0]], *(list(row.values()) for row in filled)]:
        book.active.append([{"1.0": 1, "FALSE": False}.get(cell, cell) for cell in cells])
    book.save(evals.root / "sheet.xlsx")
    assert evals(f"label add --run {run} --file sheet.xlsx --by Ann").data["unchanged"] == 6


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("case,label\nc0,pass\nc1,maybe\n", "invalid_label", 3),
        ("case,label\nc0,pass\nc9,pass\n", "test_case_not_found", 3),
        ("case,repeat,label\nc0,1,pass\n", "no_output", 2),
        ("case,repeat,label\nc0,first,pass\n", "invalid_label", 2),
        ("case,output,label\nc0,something else,pass\n", "other_output", 2),
        ("key,case,label\nk0123,c0,pass\n", "other_output", 2),
        ("case,verdict\nc0,pass\n", "column_not_found", 2),
        ("case,label\nc0,\n", "invalid_label", None),
        ("case,label,note\nc0,pass," + "n" * 2001, "limit_exceeded", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_sheet_is_refused_whole(evals, text, code, line):
    recorded(evals, answers(tp=2))
    assert evals.fails("label add --run latest --by ann --file -", stdin=text, code=code).get("line") == line
    assert evals("label list").data == []


def test_a_row_whose_key_is_another_cases_is_refused(evals):
    run = recorded(evals, answers(tp=2))
    first, second = drawn(evals, run, 2)
    assert add(evals, run, [first | {"case": second["case"]}], status=1).envelope["code"] == "invalid_label"


def test_a_row_with_no_key_must_show_the_runs_own_output(evals):
    run = recorded(evals, ["-5", "1.10", "true", "two\r\nlines"])
    rows = [{"case": f"c{n}", "output": cell} for n, cell in enumerate(["-5", "1.1", "TRUE", "two\nlines"])]
    assert add(evals, run, rows).data["added"] == 4
    assert add(evals, run, [{"case": "c0", "output": "5"}], status=1).envelope["code"] == "other_output"


def test_a_long_output_keeps_its_end_within_a_spreadsheets_cell(evals):
    (row,) = labelled(evals, recorded(evals, ["x" * 50_000 + " good"]), 1)
    assert (len(row["output"]) < 32_767, stored(evals)[0]["label"]) == (True, "pass")


def test_results_that_come_after_the_draw_are_not_taken_to_be_like_the_others(evals, served):
    served.respond = lambda request: "good" if int(request.prompt[1:]) < 40 else refusal(400)
    evals.use_case(80, scorers=[SCORER])
    evals("run --use-case u --model m --retries 0", status=None)
    labelled(evals, "latest", 40)
    served.respond = lambda request: "good" if int(request.prompt[1:]) < 40 else "bad"
    evals("run --resume latest")
    done = evals("compare labels --run latest")
    assert (done.data["corrected"]["ci"][0] < 0.6, "skipped" in done.warnings[0]) == (True, True)
    labelled(evals, "latest", 40)
    assert evals("compare labels --run latest").data["corrected"]["score"] == 0.5


def test_a_label_serves_any_run_with_that_output_of_that_question(evals):
    outputs = answers(tp=4)
    first = recorded(evals, outputs)
    rows = labelled(evals, first, 4)
    assert count(evals, recorded(evals, outputs, column="other", expected=list("abcd"), spare=list("wxyz"))) == 4
    changed = recorded(evals, [outputs[0] + ".", *outputs[1:]], input=["q0", "another question", "q2", "q3"])
    assert cases_of(evals(f"label list --run {changed}").data) == ["c2", "c3"]
    assert add(evals, changed, rows, status=1).envelope["code"] == "other_output"
    assert count(evals, recorded(evals, [outputs[1], outputs[0]])) == 0
    assert count(evals, first) == 4


def test_repeats_with_one_output_are_labelled_once_and_failed_calls_never(evals, served):
    numbers = itertools.count()
    replies = {"q0": lambda: "same", "q1": lambda: f"good {next(numbers)}", "q2": lambda: refusal(400)}
    served.respond = lambda request: replies[request.prompt]()
    evals.use_case(3, scorers=[SCORER])
    evals("run --use-case u --model m --repeat 3 --retries 0", status=None)
    assert sorted(cases_of(labelled(evals, "latest", 100))) == ["c0", "c1", "c1", "c1"]
    data = evals("compare labels --run latest").data
    assert (data["labels"], data["corrected"]["score"]) == (4, 0.5)
    one = "label add --run latest --by bob --label pass --test-case"
    evals(f"{one} c0")
    evals.fails(f"{one} c1", code="usage")
    evals.fails(f"{one} c2", code="no_output")
    evals(f"{one} c1 --repeat 2")
    assert evals("label delete --run latest --test-case c1 --repeat 2 --yes").data == {"deleted": 2}
    torn = "case,repeat,label\nc0,0,pass\nc0,1,fail\nc1,0,pass\n"
    done = evals("label add --run latest --by cy --file -", stdin=torn)
    assert (done.data["added"], "both pass and fail" in done.warnings[0]) == (1, True)


def test_the_same_words_after_other_tool_calls_are_another_output(evals, served):
    evals.use_case(1, tools=[{"name": "refund"}], scorers=[SCORER])

    def run(amount, call_id):
        call = {"id": call_id, "type": "function", "function": {"name": "refund", "arguments": f'{{"usd": {amount}}}'}}
        served.respond = lambda request: chat_reply("Done.", tool_calls=[call])
        return evals("run --use-case u --model m --no-cache").run["id"]

    (row,) = labelled(evals, run(5, "a"), 1)
    assert row["transcript"] == 'call refund: {"usd": 5}'
    assert (count(evals, run(5, "b")), count(evals, run(500, "a"))) == (1, 0)


def test_a_meta_column_labels_the_outputs_in_its_rows(evals):
    outputs, line = answers(tp=4), "label add --run {} --by ann --column human@meta"
    run = recorded(evals, outputs, **{"Human@meta": [1, "no", None, True]})
    assert evals(line.format(run)).data["added"] == 3
    run = evals(f"rescore --run {run}").run["id"]
    recorded(evals, [*outputs[:3], "rewritten"], **{"human@meta": [0, 0, 0, 0]})
    assert evals(line.format(run)).warnings == []
    assert [label["label"] for label in stored(evals)] == ["fail", "fail", "fail", "pass"]
    assert evals.fails(f"label add --run {run} --by a --column humn", code="column_not_found")["alternatives"]


def test_the_hashes_in_committed_files_keep_their_meaning(evals):
    run = recorded(evals, ["Lima"])
    output, asked = (hashlib.sha256(text).hexdigest() for text in (b'"Lima"', b'[{"input":"q0"},{},{},[]]'))
    label = {"case": "c0", "output_hash": output[:16], "label": "pass", "by": "ann", "by_model": False}
    label |= {"at": "2026-01-01T00:00:00.000000Z", "input_hash": asked[:12], "columns": ["input"]}
    evals.write("use-cases/u/labels/by-ann.jsonl", json.dumps(label))
    assert count(evals, run) == 1


def test_labels_are_listed_replaced_and_deleted(evals):
    labelled(evals, recorded(evals, answers(tp=25)), 25)
    one = "label add --run latest --test-case c1 --by 'openai/gpt-5' --by-model --note why --label"
    assert (evals(f"{one} pass").data["added"], evals(f"{one} 0").data["replaced"]) == (1, 1)
    (row,) = evals("label list --by openai/gpt-5").data
    assert (row["case"], row["label"], row["by_model"], row["note"], row["drawn"]) == ("c1", "fail", True, "why", False)
    page = evals("label list").envelope
    assert (len(page["data"]), page["total"], len(evals(page["next"].removeprefix("evals ")).data)) == (20, 26, 6)
    evals.fails("label delete --yes", code="usage")
    evals.fails("label delete --by nobody --yes", code="label_not_found")
    assert evals("label delete --test-case c1 --yes").data["deleted"] == 2
    assert evals("label delete --by ann --yes").data["deleted"] == 24
    assert list(evals.root.glob("use-cases/u/labels/*.jsonl")) == []


@needs_git
def test_two_branches_that_label_and_draw_merge_without_a_conflict(evals):
    def git(line):
        words = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *line.split()]
        subprocess.run(words, cwd=evals.root, check=True, capture_output=True)

    run, seen = recorded(evals, answers(tp=40, tn=40)), set()
    git("init -b main")
    git("add use-cases")
    git("commit -m start")
    for branch, label in (("one", "pass"), ("two", "fail")):
        git(f"checkout -b {branch} main")
        seen.update(cases_of(labelled(evals, run, 10)))
        evals(f"label add --run {run} --by bob --test-case c0 --label {label}")
        git("add use-cases")
        git("commit -m labels")
    git("merge one")
    assert [label["label"] for label in evals("label list --by bob").data] == ["fail"]
    assert evals(f"compare labels --run {run} --by ann").data["corrected"]["labels"] == len(seen) > 10
    evals("label delete --by bob --yes")
    assert evals("label list --by bob").data == []


@pytest.mark.parametrize(
    ("line", "code"),
    [("<<<<<<< HEAD", "invalid_label"), ('{"case": 1}', "invalid_label"), ('{"format":9}', "newer_format")],
)
def test_a_broken_label_file_is_named_with_its_line(evals, line, code):
    labelled(evals, recorded(evals, answers(tp=1)), 1)
    path = evals.root / "use-cases/u/labels/by-ann.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert count(evals, "latest") == 1
    path.write_bytes(path.read_bytes() + line.encode())
    assert evals.fails("compare labels --run latest", code=code)["path"] == "use-cases/u/labels/by-ann.jsonl"


def test_an_open_run_labels_one_at_a_time_undoes_and_sees_other_writers(evals):
    run = recorded(evals, answers(tp=5, tn=5))
    labelling = Labelling(Workspace(evals.root), Store(evals.root, print), run)
    trials = labelling.draw(4, "ann")
    for shown in labelling.outputs.blind(trials):
        labelling.save([NewLabel(shown.trial, truth({"output": shown.output}))], "ann", from_draw=True)
    assert (labelling.undo(trials[3], "ann"), labelling.undo(trials[3], "ann")) == (1, 0)
    assert (labelling.drawn(), labelling.draw(1, "ann")) == (trials, trials[3:])
    assert evals(f"compare labels --run {run}").data["corrected"]["labels"] == 3
    shutil.rmtree(evals.root / "use-cases/u/labels")
    assert (labelling.labels(), labelling.drawn()) == ({}, [])
