"""Cases from `sources`, in gzip and Parquet, and through the paths of `columns`."""

import datetime
import decimal
import gzip
import io
import json

import pyarrow
import pytest
from pyarrow import parquet

from evalsweep.orchestrator import errors
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.sources import reading
from tests.support.cases import FOLDER, case, load, workbook
from tests.support.platforms import needs_links

CONFIG = "use-cases/u/config.yaml"
HEADER = ["question", "A", "B", "expected"]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_parquet(rows, **options):
    saved = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else rows, saved, **options)
    return saved.getvalue()


def configure(evals, files, **config):
    for name, content in files.items():
        evals.write(name, content)
    evals.write(CONFIG, config)


def listed(evals, files, **config):
    configure(evals, files, **config)
    return evals("test-case list").data


def test_four_kinds_of_source_share_one_mapping_of_columns(evals):
    qas = [{"id": "s1", "question": "Who?", "answers": [{"text": "Ann"}, {"text": "Anne"}]}]
    files = {
        "data/maths_test.csv": "What is 1+1?,1,2,3,4,B\nAnd 2+2?,1,2,3,4,D\n",
        "data/dev.json": json.dumps({"data": [{"title": "T", "paragraphs": [{"context": "Ann ran.", "qas": qas}]}]}),
        "data/questions.jsonl": lines({"task_id": 7, "turns": ["Hi", "More", "Bye"]}),
        "data/answers.jsonl": lines({"task_id": "7", "answers": [{"text": "Hello"}]}),
        "load.py": "def cases():\n    print('noise')\n    yield {'task_id': 'f', 'turns': ['One']}\n",
        CONFIG: """
sources:
  - {path: 'data/*_test.csv', header: [question, A, B, C, D, expected], tag: file}
  - {path: data/dev.json, rows: 'data[].paragraphs[].qas[]'}
  - {path: data/questions.jsonl, join: data/answers.jsonl}
  - {function: 'load.py:cases'}
columns: {id: task_id, expected@any: 'answers[].text', input: 'turns[0]', later@turns: 'turns[1:]'}
""",
        f"{FOLDER}/own.jsonl": lines({"id": "own", "input": "x"}),
    }
    for name, content in files.items():
        evals.write(name, content)
    own, first, second, squad, joined, yielded = evals("test-case list").data
    assert own == case("own", input="x")
    assert first == case(first["id"], "B", ["maths_test"], question="What is 1+1?", A="1", B="2", C="3", D="4")
    assert second["expected"] == "D"
    assert squad["vars"] == {"title": "T", "context": "Ann ran.", "question": "Who?"}
    assert (squad["id"], squad["expected_any"]) == ("s1", ["Ann", "Anne"])
    assert (joined["id"], joined["vars"]["input"], joined["turns"]) == ("7", "Hi", ["More", "Bye"])
    assert joined["expected_any"] == ["Hello"]
    assert (yielded["id"], yielded["vars"]["input"], "turns" in yielded) == ("f", "One", False)


ROWS = [{"id": "001", "input": "é\n,", "expected": "no"}]
FORMATS = {
    "a.jsonl": lines(*ROWS).encode(),
    "a.json": json.dumps({"cases": ROWS}).encode(),
    "a.yaml": json.dumps(ROWS).encode(),
    "a.csv": '\ufeffid;input;expected\r\n001;"é\n,";no\r\n'.encode(),
    "a.xlsx": workbook(one=[list(ROWS[0]), list(ROWS[0].values())]),
    "a.parquet": as_parquet(ROWS),
}


@pytest.mark.parametrize("name", FORMATS)
def test_any_format_may_be_gzipped_and_is_then_never_rewritten(evals, name):
    assert load(evals, f"{name}.gz", gzip.compress(FORMATS[name])) == [case("001", "no", input="é\n,")]
    evals.fails("test-case delete --id 001 --yes", code="cannot_edit")
    evals("use-case create --name piped")
    assert evals("test-case add --use-case piped --file -", stdin=gzip.compress(FORMATS[name])).data["added"] == 1


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("a.jsonl.gz", gzip.compress(lines(*ROWS).encode())[:-9], "unknown_format"),
        ("a.jsonl.gz", lines(*ROWS).encode(), "unknown_format"),
        ("a.jsonl.gz", gzip.compress(b"\n" * 200_000), "limit_exceeded"),
        ("a.parquet", as_parquet(ROWS)[:-20], "invalid_table"),
        ("a.parquet", as_parquet([{"input": b"\xff"}]), "invalid_table"),
        ("a.parquet", as_parquet([{"input": "x" * 200_000}], compression="zstd"), "limit_exceeded"),
        ("a.parquet", as_parquet([{"id": n, "input": "x" * 9000} for n in range(40)]), "limit_exceeded"),
    ],
    ids=range(7),
)
def test_a_packed_file_that_is_damaged_or_too_large(evals, monkeypatch, name, content, code):
    monkeypatch.setattr(limits, "UNPACKED", 100_000)
    evals.write(f"{FOLDER}/{name}", content)
    assert evals.fails("validate", code=code)["path"] == f"{FOLDER}/{name}"


def test_parquet_values_read_as_their_json_would(evals, monkeypatch):
    columns = {
        "id": [1],
        "small": pyarrow.array([0.1], pyarrow.float32()),
        "price": [decimal.Decimal("1.10")],
        "day": [datetime.date(2024, 2, 1)],
        "nested": [{"list": [1, 2]}],
        "expected": [float("nan")],
        "__index_level_0__": [9],
    }
    assert load(evals, "a.parquet", as_parquet(pyarrow.table(columns))) == [
        case("1", small=0.1, price="1.10", day="2024-02-01", nested={"list": [1, 2]})
    ]
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    assert "evalsweep[parquet]" in evals.fails("validate", code="missing_extra")["suggestion"]


@pytest.mark.parametrize(
    "content",
    [
        "Why?,x,y,B\n",
        "\ufeffWhy?;x;y;B\r\n\r\n",
        "Why?, x, y, B\n",
        "Why?\tx\ty\tB",
        "Question,a,b,Expected\nWhy?,x,y,B\n",
        workbook(one=[["Why?", "x", "y", "B"]]),
    ],
    ids=range(6),
)
def test_a_given_header(evals, content):
    name = "data/a.xlsx" if isinstance(content, bytes) else f"{FOLDER}/a.csv"  # which is then read only as a source
    (found,) = listed(evals, {name: content}, sources=[{"path": name, "header": HEADER}])
    assert (found["vars"], found["expected"]) == ({"question": "Why?", "A": "x", "B": "y"}, "B")


@pytest.mark.parametrize("row", ["Why?,x,B\n", "Why?,x,y,z,B\n"])
def test_a_header_of_another_width_is_refused(evals, row):
    configure(evals, {"a.csv": row}, sources=[{"path": "a.csv", "header": HEADER}])
    assert "`header` names 4" in evals.fails("validate", code="invalid_table")["error"]


def test_a_title_is_no_case(evals):
    configure(evals, {"a.csv": "Quiz,,,\nWhy?,x,y,B\n"}, sources=[{"path": "a.csv", "header": HEADER}])
    assert "title" in evals.fails("validate", code="invalid_table")["error"]


@pytest.mark.parametrize("prompt", [None, "{{ question }} {{ A }} {{ B }}"])
def test_a_first_row_that_looks_like_data(evals, prompt):
    table = "Which is red?,blood,grass,B\nWhich is green?,blood,grass,A\n"
    if prompt:
        evals.write("use-cases/u/prompts/v1.txt", prompt)
    configure(evals, {"a.csv": table}, sources=[{"path": "a.csv"}])
    assert "`header`" in evals.fails("test-case list", code="invalid_table")["error"]
    configure(evals, {f"{FOLDER}/a.csv": table})
    assert "`header: [" in evals("test-case list").warnings[0]
    assert "`header: [" in evals("test-case add --dry-run --file a.csv").warnings[0]
    if prompt:
        assert "`header: [" in evals.fails("run --use-case u --model echo", code="undefined_variable")["suggestion"]


def test_a_header_of_the_users_own_names_is_not_doubted(evals):
    configure(evals, {"a.csv": "country,capital\nPeru,Lima\n"}, sources=[{"path": "a.csv"}])
    assert evals("test-case list").warnings == []


def test_plain_tsv(evals):
    files = {"a.txt": 'id\tinput\n1\t"Hi," he said\n2\t"quoted"\n3\t"open\n'}
    configure(evals, files, sources=[{"path": "a.txt", "format": "tsv"}])
    assert "quoting: false" in evals.fails("validate", code="invalid_table")["suggestion"]
    evals.write(CONFIG, "sources: [{path: a.txt, format: tsv, quoting: off}]")
    assert [one["vars"]["input"] for one in evals("test-case list").data] == ['"Hi," he said', '"quoted"', '"open']


def test_a_row_that_two_files_share_counts_in_each(evals):
    files = {"d/art_test.csv.gz": gzip.compress(b"Why?,x,y,B\n"), "d/law_test.csv.gz": gzip.compress(b"Why?,x,y,A\n")}
    source = {"path": ["d/*_test.csv.gz", "d/**/*_test.csv.gz"], "header": HEADER, "tag": "wildcard", "tags": "all"}
    configure(evals, files | {"d/.x_test.csv.gz": ""}, sources=[source])
    outcome = evals("test-case list")
    first, second = outcome.data
    assert (first["tags"], second["tags"], second["id"]) == (["art", "all"], ["law", "all"], first["id"] + "-2")
    assert "repeat" in outcome.warnings[0]


def test_ids_that_two_files_share_and_the_advice(evals):
    files = {"a.csv": "id,input\n1,x\n", "b.csv": "id,input\n1,y\n"}
    configure(evals, files, sources=[{"path": "*.csv"}])
    assert "{source_id: id}" in evals.fails("validate", code="duplicate_id")["suggestion"]
    assert len(listed(evals, {}, sources=[{"path": "*.csv"}], columns={"source_id": "id"})) == 2


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ({"path": "none/*.csv"}, "file_not_found"),
        ({"path": "use-cases"}, "file_not_found"),
        ({"path": "../home/a.jsonl"}, "outside_workspace"),
        ({"path": "../home/*.jsonl"}, "outside_workspace"),
        pytest.param({"path": "link*"}, "outside_workspace", marks=needs_links),
        ({"path": "a.jsonl", "join": ".env"}, "outside_workspace"),
        ({"path": "./*d.jsonl"}, "invalid_config"),
        ({"path": "a.jsonl", "rows": "items[]"}, "no_cases"),
        ({"path": "a.jsonl", "heder": ["a"]}, "unknown_key"),
        ({"path": "a.jsonl", "rows": "items["}, "invalid_config"),
        ({"path": "a.jsonl", "header": False}, "invalid_config"),
        ({"path": "a.jsonl", "function": "a.py:f"}, "invalid_config"),
        ({"tag": "file"}, "invalid_config"),
    ],
    ids=str,
)
def test_a_bad_source_is_refused_at_its_line(evals, source, code):
    outside = evals.write("../home/a.jsonl", lines(*ROWS))
    if source.get("path") == "link*":
        (evals.root / "link.jsonl").symlink_to(outside)
    configure(evals, {"a.jsonl": lines(*ROWS), "good.jsonl": lines({"id": 1}), ".env": ""})
    evals.write(CONFIG, f"sources:\n  - {{path: good.jsonl}}\n  - {json.dumps(source)}\n")
    envelope = evals.fails("validate", code=code)
    assert (envelope["path"], envelope["line"]) == (CONFIG, 3)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.yaml"])
def test_rows_can_filter_by_number_and_values_stay_as_written(evals, name):
    rows = ['{"id": 1, "score": 0.9, "input": 1.10}', '{"id": 2, "score": 0.25, "input": 2}']
    content = "\n".join(rows) if name == "a.jsonl" else f"[{', '.join(rows)}]"
    sources = [{"path": name, "rows": "[?score > `0.5`]"}]
    assert listed(evals, {name: content}, sources=sources, columns={"expected": "max([score, input])"}) == [
        case("1", "1.10")
    ]


def test_rows_within_each_line_take_the_values_around_them(evals):
    row = {"id": "p", "passage": "P", "note": "outer", "other": [1], "qs": [{"q": "a", "Note": "inner"}, {"q": "b"}]}
    found = listed(evals, {"a.jsonl": lines(row)}, sources=[{"path": "a.jsonl", "rows": "qs"}])
    assert [one["vars"] for one in found] == [
        {"passage": "P", "q": "a", "Note": "inner"},
        {"passage": "P", "q": "b", "note": "outer"},
    ]


QUESTIONS = {"q.csv": "qid,input\n1,a\n2,b\n"}


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("j.jsonl", lines({"qid": 2, "value": "B"}, {"id": 1, "value": "A", "input": "a"}, {"qid": 3}), {}),
        ("j.json", '{"2": "B", "1": "A"}', {}),
        ("j.json", '{"2": {"value": "B"}, "1": {"value": "A"}}', {}),
        ("j.json", '{"version": 1, "got": {"2": "B", "1": "A"}}', {"rows": "got"}),
        ("j.json", '{"answers": [{"qid": 1, "value": "A"}, {"qid": 2, "value": "B"}]}', {}),
        ("j.tsv", "b\tB\na\tA\n", {"header": ["input", "value"], "by": "input"}),
    ],
    ids=range(6),
)
def test_join(evals, name, content, settings):
    sources = [{"path": "q.csv", "join": {"path": name, **settings}}]
    found = listed(evals, QUESTIONS | {name: content}, sources=sources, columns={"id": "qid", "expected": "value"})
    assert found == [case("1", "A", input="a"), case("2", "B", input="b")]


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        ([{"qid": 1, "x": 1}, {"qid": "1", "x": 2}], "duplicate_id"),
        ([{"qid": 9, "x": 1}], "invalid_config"),
        ([{"key": 1, "x": 1}], "column_not_found"),
        ([{"qid": 1, "input": "other"}], "invalid_case"),
    ],
)
def test_a_join_that_does_not_fit(evals, rows, code):
    files = QUESTIONS | {"j.jsonl": lines(*rows)}
    configure(evals, files, sources=[{"path": "q.csv", "join": "j.jsonl"}], columns={"id": "qid"})
    evals.fails("validate", code=code)


def test_several_joins_are_kept_apart_by_name_and_a_gap_is_reported(evals):
    files = QUESTIONS | {"old.json": '{"1": "x", "2": "y"}', "new.jsonl": lines({"qid": 1, "input": "z"})}
    joins = [{"path": "old.json", "name": "old"}, {"path": "new.jsonl", "name": "new"}]
    configure(evals, files, sources=[{"path": "q.csv", "join": joins}], columns={"id": "qid"})
    outcome = evals("test-case list")
    assert outcome.data[0]["vars"] == {"input": "a", "old": "x", "new": {"input": "z"}}
    assert "no row for 1 of the ids, such as '2'" in outcome.warnings[0]


def test_a_function_may_fill_one_dict_again_and_again(evals):
    code = "def rows():\n    row = {'expected': float('nan')}\n    for row['id'] in range(3):\n        yield row\n"
    assert listed(evals, {"load.py": code}, sources=[{"function": "load.py:rows"}]) == [case(n) for n in "012"]


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("yield {'id': 1}; 1 / 0", "code_failed", "load.py:3: ZeroDivisionError"),
        ("yield {'id': 1}; os._exit(0)", "code_failed", "exited"),
        ("return {'id': 1}", "invalid_case", "not a dict"),
        ("return []", "no_cases", "no row"),
        ("time.sleep(60)", "timeout", "killed"),
        ("return ({'id': n} for n in itertools.count())", "limit_exceeded", "over 50 rows"),
    ],
)
def test_a_function_that_fails_never_gives_part_of_its_cases(evals, monkeypatch, body, code, words):
    monkeypatch.setattr(reading, "MOST_ROWS", 50)
    source = {"function": "load.py:rows", "timeout": 0.3 if code == "timeout" else 60}
    configure(evals, {"load.py": f"import itertools, os, time\ndef rows():\n    {body}\n"}, sources=[source])
    assert words in evals.fails("test-case list", code=code)["error"]


def test_commands_never_rewrite_a_source(evals):
    files = {"a.jsonl": lines({"id": "a", "turns": ["q"], "expected": "old"})}
    configure(evals, files, sources=[{"path": "a.jsonl"}], columns={"input": "turns[0]", "later@turns": "turns"})
    evals.fails("test-case delete --id a", code="cannot_edit")
    evals.fails("test-case add --id a --var input=new --force", code="cannot_edit")
    evals("test-case add --file -", stdin="id,input\nb,mine\n")
    evals("golden update --test-id a --text new")
    found = evals("test-case list").data
    assert [(one["id"], one["vars"]["input"], one["expected"]) for one in found] == [
        ("b", "mine", None),
        ("a", "q", "new"),
    ]
    assert evals("test-case show --id a").data["file"] == "a.jsonl"
    assert evals("use-case show --name u").data["sources"] == [{"path": ["a.jsonl"]}]
    evals("use-case delete --name u --yes")
    assert (evals.root / "a.jsonl").read_text() == files["a.jsonl"]


LOG = {
    "id": "r1",
    "request": {"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "Hi"}]},
    "response": {"choices": [{"message": {"content": "Hello"}}]},
    "review": {"right": "Hello", "verdict": "good", "team": "help"},
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_nested_logs_are_rescored(evals, name):
    cells = ",".join('"{}"'.format(json.dumps(value).replace('"', '""')) for value in list(LOG.values())[1:])
    content = lines(LOG) if name == "a.jsonl" else f"id,Request,response,review\nr1,{cells}\n"
    reply = "response.choices[0].message.content"
    columns = {"input": "request.messages[?role=='user'] | [-1].content", "expected": "review.right", "reply": reply}
    (found,) = listed(evals, {f"{FOLDER}/{name}": content}, columns=columns | {"tags": "review.team"})
    assert (found["vars"]["input"], found["tags"]) == ("Hi", ["help"])
    assert evals("rescore --use-case u --column reply").run["score"] == 1
    assert evals("rescore --use-case u --column", reply).run["score"] == 1
    evals.fails("rescore --use-case u --column response.text", code="column_not_found")


def test_what_a_golden_or_a_label_is_taken_from_is_no_variable(evals):
    columns = {"expected": "review.right", "verdict@meta": "review.verdict"}
    (found,) = listed(evals, {f"{FOLDER}/a.jsonl": lines(LOG)}, columns=columns)
    assert (found["vars"]["review"], found["meta"]) == ({"team": "help"}, {"verdict": "good"})
    evals.fails("rescore --use-case u --column review.verdict", code="column_not_found")


def test_a_column_wins_over_a_path_of_its_name(evals):
    rows = lines({"id": 1, "a.b": "flat", "a": {"b": "deep"}}, {"id": 2, "a": {"b": "deep"}})
    found = listed(evals, {f"{FOLDER}/a.jsonl": rows}, columns={"input": "a.b"})
    assert [one["vars"]["input"] for one in found] == ["flat", "deep"]


@pytest.mark.parametrize(
    "path",
    [
        "review.wrong",
        "request.messages[].text",
        "request.messages[5]",
        "[review.right, revue]",
        "review[",
        "a.b || 'x'",
    ],
)
def test_a_path_that_finds_nothing(evals, path):
    configure(evals, {f"{FOLDER}/a.jsonl": lines(LOG)}, columns={"expected@any": path})
    envelope = evals.fails("validate", code="column_not_found")
    assert (envelope["path"], envelope["line"], path in envelope["error"]) == (CONFIG, 2, True)


def test_recorded_trials_are_collected_and_scored_as_repeats(evals):
    files = {
        "t0.jsonl": lines(*({"task": task, "reward": 1, "expected": 1} for task in "abc")),
        "t1.jsonl": lines({"task": "b", "reward": 0, "expected": 1}, {"task": "a", "reward": 1, "expected": 1}),
    }
    found = listed(evals, files, sources=[{"path": "t*.jsonl", "collect": "reward"}], columns={"id": "task"})
    assert found == [case("a", "1", reward=[1, 1]), case("b", "1", reward=[1, 0]), case("c", "1", reward=[1])]
    results = evals("rescore --use-case u --column reward --as-repeats", status=None).results
    assert sorted((one["case"], one["repeat"], one["status"]) for one in results) == [
        ("a", 0, "pass"),
        ("a", 1, "pass"),
        ("b", 0, "pass"),
        ("b", 1, "fail"),
        ("c", 0, "pass"),
        ("c", 1, "error"),
    ]
    evals.fails("rescore --use-case u --column reward[0] --as-repeats", code="invalid_case")
    configure(evals, {}, sources=[{"path": "t*.jsonl", "collect": "expected"}], columns={"id": "task"})
    assert evals.fails("validate", code="invalid_case")["suggestion"] == "Add reward to `collect`."


def test_quotes_that_may_be_read_the_wrong_way_are_noticed(evals):
    def warnings(text):
        configure(evals, {"a.tsv": "input\texpected\n" + text}, sources=[{"path": "a.tsv"}])
        return " ".join(evals("validate").data["warnings"])

    assert "lines 2 to 4" in warnings('"Stop\tx\nhe said\ty\nat 5"\tz\n')
    assert "quoting" not in warnings('"def f():\n\treturn"\tx\n"two\nlines"\ty\n')
    configure(evals, {"a.tsv": '"input"\t"expected"\n"a"\t"b"\n'}, sources=[{"path": "a.tsv", "quoting": False}])
    assert "quoting" in evals.fails("validate", code="invalid_table")["suggestion"]


def test_the_advice_for_missing_outputs_is_no_resume_and_no_repeat_flag(evals):
    files = {"q.jsonl": lines({"id": 1, "expected": "a"}, {"id": 2, "expected": "b"}), "said.json": '{"1": "a"}'}
    sources = [{"path": "q.jsonl", "join": "said.json"}]
    configure(evals, files, sources=sources)
    done = evals("rescore --column value", status=2)
    assert ("--resume" in done.out + done.err, "COLUMN || ''" in done.out) == (False, True)
    configure(evals, files, sources=sources, columns={"reply": "value || ''"})
    assert evals("rescore --column reply").run["score"] == 0.5
    configure(evals, files, sources=sources, metrics=["pass^2"])
    assert "--as-repeats" in evals.fails("rescore --column value", code="no_value")["suggestion"]
