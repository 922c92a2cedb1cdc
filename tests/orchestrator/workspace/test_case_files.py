import json
from unittest.mock import ANY

import pytest

from tests.support.cases import FOLDER, case, load, refused, workbook

CLEAN = [case("001", "1.10", input="a, b"), case("002", "no", input="é\nz")]
CSV = 'id,input,expected\n001,"a, b",1.10\n002,"é\nz",no\n'
JSONL = '{"id": "001", "input": "a, b", "expected": 1.10}\n{"id": "002", "input": "é\\nz", "expected": "no"}\n'
FILES = {
    "c.csv": CSV,
    "c.tsv": 'id\tinput\texpected\n001\ta, b\t1.10\n002\t"é\nz"\tno\n',
    "c.jsonl": JSONL,
    "c.json": "[\n" + JSONL.replace("}\n{", "},\n{") + "]\n",
    "c.yaml": '# two\n- id: 001\n  input: a, b\n  expected: 1.10\n- {id: 002, input: "é\\nz", expected: no}\n',
}
SAVED_AS = {
    "clean": str,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: f"\n\n{text}\n  \n",
    "no last line end": str.rstrip,
    "header": lambda text: text.replace("id", "ID").replace("expected", "Expected"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_cases_however_it_is_saved_or_given(evals, name):
    for saved in SAVED_AS.values():
        assert load(evals, name, saved(FILES[name])) == CLEAN
    (evals.root / FOLDER / name).unlink()
    for saved in SAVED_AS.values():
        assert evals("test-case add --file -", stdin=saved(FILES[name])).data["added"] == 2
        assert evals("test-case list").data == CLEAN
        again = evals("test-case add --file", evals.write(name.upper(), saved(FILES[name]))).data
        assert again == {"created": False, "added": 0, "replaced": 0, "unchanged": 2, "ids": ANY}
        (evals.root / FOLDER / "cases.jsonl").unlink()


@pytest.mark.parametrize(
    "text",
    [
        'id;input;expected\n001;a, b;1.10\n002;"é\nz";no\n',
        'id|input|expected\n001|a, b|1.10\n002|"é\nz"|no\n',
        'sep=;\nid;input;expected\n001;a, b;1.10\n002;"é\nz";no\n',
        FILES["c.tsv"],
        'id, input, expected\n001, "a, b", 1.10\n002, "é\nz", no\n',
        CSV.replace("id,input,expected", ' Id ,INPUT ," Expected\u00a0"'),
        "Cases for March\n\n" + CSV,
        "Cases, March, 2026, final\nID,77\n,,\n" + CSV,
        '"Cases" for March\n' + CSV,
        CSV.replace("\n002", "\n,,\n\n , ,\n002"),
        'id,input,expected,,\n001,"a, b",1.10,,\n002,"é\nz",no\n',
        ',id,input,expected\n0,001,"a, b",1.10\n1,002,"é\nz",no\n',
        'id,,input,expected\n001,,"a, b",1.10,\n002,,"é\nz",no\n',
        CSV.replace("\n002", "\n\ufeffid,input,expected\n002"),
    ],
)
def test_a_table_as_people_save_it(evals, text):
    assert load(evals, "c.csv", text) == CLEAN


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("Quiz\nQuestion;Model Answer\na, b;c\n", [{"question": "a, b", "model_answer": "c"}]),
        ("question,answer\nq,input\nid,r\n", [{"question": "q", "answer": "input"}, {"question": "id", "answer": "r"}]),
        ("id,q,a\n1,input,group\n", [{"q": "input", "a": "group"}]),
        ("input\na;b\nc|d\te\n", [{"input": "a;b"}, {"input": "c|d\te"}]),
        (
            "Quiz,\n\ninput,n\nhello,1\n",
            [{"input": "hello", "n": "1"}],
        ),
        ("Quiz\n\ninput\nhello\n", [{"input": "hello"}]),
        ('input,n\n say "hi" ,5" nail\n', [{"input": ' say "hi" ', "n": '5" nail'}]),
        ("input,n\n" + "x" * 200_000 + ",1\n", [{"input": "x" * 200_000, "n": "1"}]),
    ],
    ids=range(8),
)
def test_the_header_is_told_from_titles_and_data(evals, text, variables):
    assert [row["vars"] for row in load(evals, "c.csv", text)] == variables


@pytest.mark.parametrize(
    ("name", "content", "code", "line", "cause"),
    [
        ("c.csv", "id,Input,input \n1,a,b\n", "invalid_table", 1, "Two columns are named 'input'"),
        ("c.csv", "id,,expected\n1,a,b\n", "invalid_table", 2, "Column 2 holds 'a'"),
        ("c.csv", 'id,input\n1,"a\nb"\n2,c, d\n', "invalid_table", 4, "3 cells"),
        ("c.csv", "input,expected\na,b\nc;d\n", "invalid_table", 3, "only the cell 'c;d'"),
        ("c.csv", "question\nplain\nyes, or no\n", "invalid_table", 3, "2 cells"),
        ("c.csv", 'id,input\n1,"a\n2,b\n', "invalid_table", 2, "never closed"),
        ("c.tsv", 'id\tinput\n1\t"a" he said\n', "invalid_table", 2, "after its closing quote"),
        (
            "c.csv",
            ("id,input\n" + "".join(f"{n},a\n" for n in range(4000)) + "x,é\n").encode("cp1252"),
            "not_utf8",
            4002,
            "UTF-8",
        ),
        ("c.csv", CSV.encode("utf-16"), "not_utf8", 1, "UTF-8"),
        ("c.csv", "id,input\n1,a\n".encode("utf-16-le"), "not_utf8", 1, "UTF-8"),
        ("c.yaml", "- id: a\n  input: é\n".encode("cp1252"), "not_utf8", 2, "UTF-8"),
        ("c.jsonl", '{"id": 7}\n\n{"id": "7"}\n', "duplicate_id", 3, "c.jsonl:1"),
        ("c.csv", "input,expected\na,1\na,2\n", "duplicate_id", 3, "c.csv:2"),
        ("c.jsonl", '{"id": 1}\n{"id": 2,}\n', "invalid_json", 2, "column"),
        ("c.jsonl", '{"id": 1} {"id": 2}\n', "invalid_json", 1, "follows the value"),
        ("c.jsonl", '{\n"id": 1\n}\n', "invalid_json", 1, "one whole case"),
        ("c.jsonl", '{"expected": 1, "expected": 2}\n', "invalid_json", 1, "'expected' is given twice"),
        ("c.jsonl", '{"expected": 1, "Expected": 2}\n', "invalid_case", 1, "the same column"),
        ("c.jsonl", '{"id": 1}\n{"expected": NaN}\n', "invalid_json", 2, "NaN"),
        ("c.jsonl", '{"input": "\\ud800"}\n', "invalid_json", 1, "half a character"),
        ("c.jsonl", '{"input": ' + "9" * 5000 + "}\n", "invalid_json", 1, "too long"),
        ("c.jsonl", '"text"\n', "invalid_case", 1, "an object"),
        ("c.jsonl", '{"id": [1]}\n', "invalid_case", 1, "`id`"),
        ("c.json", '[\n{"id": 1}\n{"id": 2}]', "invalid_json", 3, "missing"),
        ("c.json", '[\n{"id": 1},\n', "invalid_json", 3, "must end"),
        ("c.json", '[\n{"id": 1},\n{"id":\n oops}]', "invalid_json", 4, "column"),
        ("c.json", '{"train": [{"q": "a"}], "test": [{"q": "b"}]}', "invalid_case", 1, "`train` or `test`"),
        ("c.json", '{"id": "suite", "cases": [{"input": "a"}]}', "invalid_case", 1, "unclear"),
        ("c.yaml", "ticket: a\norders: [{sku: 1}]\n", "invalid_case", 1, "unclear"),
        ("c.json", '{"data": {"cases": [{"input": "a"}]}}', "invalid_case", 1, "inside `data`"),
        ("c.yaml", "name: a\nquestions: [b, c]\n", "invalid_case", 1, "inside `questions`"),
        ("c.csv", "input,expected,expected@any\na,b,c\n", "invalid_case", 2, "given twice"),
        ("c.csv", "input,answers@any\na,b\n", "invalid_case", 2, "Only `expected`"),
        ("c.csv", "input,expected@any\na,[b\n", "invalid_case", 2, "no list"),
        ("c.csv", "input,note,note@meta\na,b,c\n", "invalid_case", 2, "both"),
        ("c.yaml", "a: {input: x}\nb: {input: y}\n", "invalid_case", 1, "a mapping"),
        ("c.yaml", "- id: a\n  input: x\n  id: b\n", "invalid_yaml", 3, "twice"),
        ("c.yaml", "- id: a\n  input: {{ x }}\n", "invalid_yaml", 2, "key"),
        ("c.yaml", "- input: !!python/name:os.getcwd\n", "invalid_yaml", 1, "tag"),
        ("c.yaml", "- id: a\n- input: \x1b[0m\n", "invalid_yaml", 2, "characters"),
        ("c.yaml", "- &loop {input: *loop}\n", "invalid_yaml", 1, "alias"),
        ("c.csv", 'id,scorers\n1,exact\n2,"[{type: exakt}]"\n', "unknown_scorer", 3, "exakt"),
        ("c.xls", "old", "unknown_format", None, "not a case file"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_an_unclear_file_is_refused_with_its_line_and_cause(evals, name, content, code, line, cause):
    found_line, message = refused(evals, name, content, code)
    assert (found_line, cause in message) == (line, True), message


def test_values_reach_the_model_and_the_scorer_as_written(evals):
    written = ["0", "false", "no", "1.10", "001", "1e3", "12:30", "2026-01-02", "True", "0x1F", "[1.10, 2]", "1_000"]
    evals.write(f"{FOLDER}/c.yaml", "".join(f"- input: {text}\n  expected: {text}\n" for text in written))
    evals.write("use-cases/u/prompts/v1.txt", "{{ input }}")
    done = evals("run --use-case u --model echo")
    assert sorted(result["output"] for result in done.results) == sorted(written)
    assert (done.run["passed"], done.run["score"]) == (len(written), 1)


def test_a_list_is_one_case_and_a_blank_golden_is_unscored(evals):
    evals.use_case([{"id": "a", "input": ["x", "é"], "expected": 0}, {"id": "b", "input": "x", "expected": None}])
    evals.write(f"{FOLDER}/more.csv", "id,input,expected\nc,x,\nd,x, \n")
    results = evals("run --use-case u --model echo").by_case
    assert {name: result["status"] for name, result in results.items()} == {"a": "fail"} | dict.fromkeys(
        "bcd", "unscored"
    )
    assert results["a"]["output"] == '["x", "é"]'


def test_an_id_comes_from_the_content_in_any_format_and_position(evals):
    forms = {
        "c.csv": "Input,n,note,expected\nb,2,,x\na,1.10,,y\n",
        "c.jsonl": '{"n": 1.10, "input": "a"}\n{"input": "b", "n": 2}\n',
        "c.xlsx": workbook(s=[["input", "n"], ["a", (1.1, "0.00")], ["b", 2]]),
    }
    ids = []
    for name, content in forms.items():
        ids.append({row["vars"]["input"]: row["id"] for row in load(evals, name, content)})
        (evals.root / FOLDER / name).unlink()
    assert ids[0] == ids[1] == ids[2]
    assert len(load(evals, "c.jsonl", '{"n": 1.10}\n{"n": 1.1}\n')) == 2


def test_tags_groups_and_scorers_fit_in_a_cell(evals):
    rows = load(
        evals, "c.csv", 'id,tags,group,scorers\n1,"a, b;a",g,\n2,"[""a, b""]",,"[{type: contains, value: 1.10}]"\n'
    )
    assert [(row["tags"], row["group"]) for row in rows] == [(["a", "b"], "g"), (["a, b"], None)]
    assert rows[1]["scorers"] == [{"type": "contains", "value": ["1.10"]}]


def test_json_and_yaml_may_hold_one_case_or_several_documents(evals):
    evals.write(f"{FOLDER}/a.json", json.dumps({"id": "a", "data": [{"k": 1}]}, indent=2))
    evals.write(f"{FOLDER}/b.json", '{"id": "b"}\n{"id": "c"}\n')
    for ignored in (".DS_Store", "~$c.xlsx", "README.md", "c.csv.bak", "empty.csv", "empty.json", "empty.yaml"):
        evals.write(f"{FOLDER}/{ignored}", "" if ignored.startswith("empty") else b"\xff")
    rows = load(evals, "d.yml", "---\n&base {id: d, n: 1}\n---\n<<: *base\nid: e\n")
    assert [row["id"] for row in rows] == list("abcde")
    assert rows[-1]["vars"] == {"n": 1}


def test_columns_renames_and_a_mapped_column_wins(evals):
    evals.write(
        "use-cases/u/config.yaml", {"columns": {"id": "Q Id", "expected": "Answer", "input": "q", "group": "topic"}}
    )
    rows = load(evals, "c.csv", "Title\nq id,id,Q,ANSWER,expected,topic\n007,1,a,right,wrong,t\n")
    assert rows == [case("007", "right", group="t", input="a", topic="t")]


@pytest.mark.parametrize(
    ("mapping", "hint"), [("expected: answr", "Correct"), ("answer: expected", "`expected: answer`")]
)
def test_a_mapping_that_names_no_column_stops_the_run(evals, served, mapping, hint):
    evals.use_case([{"input": "a", "answer": "a"}])
    evals.write("use-cases/u/config.yaml", f"description: d\ncolumns:\n  {mapping}\n")
    error = evals.fails("run --use-case u", code="column_not_found")
    assert (error["path"], error["line"], error["alternatives"][0]) == ("use-cases/u/config.yaml", 3, "answer")
    assert hint in error["suggestion"]
    assert served.seen == []


@pytest.mark.parametrize(
    ("name", "content", "code", "line", "cause"),
    [
        ("c.csv", "```csv\nid,input\n1,a\n```\n", "invalid_table", 4, "only the cell '```'"),
        ("c.json", '```json\n[{"input": "a"}]\n```\n', "invalid_json", 1, "at '`'"),
        ("c.jsonl", '{"input": "a"}\n// more\n', "invalid_json", 2, "at '/'"),
        ("c.yaml", "```yaml\n- input: a\n```\n", "invalid_yaml", 1, "code fence"),
        ("c.yaml", "- id: 1\n\tinput: a\n", "invalid_yaml", 2, "a tab"),
        ("c.yaml", "- input:\xa0a\n", "invalid_yaml", 1, "no-break space"),
        ("c.yaml", "- id: 1\n  input:\xa0a\n  expected: b\n", "invalid_yaml", 2, "no-break space"),
        ("c.yaml", "id: 1\n\xa0\xa0input: a\n", "invalid_yaml", 2, "no-break space"),
        ("c.yaml", "- h@chat: unquoted words\n", "invalid_case", 1, "not a list"),
    ],
)
def test_a_pasted_file_is_refused_with_the_stray_character(evals, name, content, code, line, cause):
    found, message = refused(evals, name, content, code)
    assert (found, cause in message) == (line, True), message


def test_a_no_break_space_in_a_value_and_minus_zero_stay_as_written(evals):
    load(evals, "a.yaml", "- id: a\n  input: Note:\xa0oui\xa0!\n  expected: |\n    Note:\xa0non")
    first, second = load(evals, "b.jsonl", '{"id": "b", "input": -0, "expected": -0}')
    assert (first, second) == (case("a", "Note:\xa0non", input="Note:\xa0oui\xa0!"), case("b", "-0", input="-0"))


def test_an_added_case_keeps_true_where_it_is_text(evals):
    text = """
    - id: True
      tags: [True]
      turns@chat: [{role: user, content: True}]
      scorers: [{type: exact, value: True, negate: False}, contains]
      expected: TRUE
    """
    written = load(evals, "c.yaml", text)
    (evals.root / FOLDER / "c.yaml").rename(evals.root / "c.yaml")
    evals("test-case add --file c.yaml")
    assert evals("test-case list").data == written
    assert (written[0]["tags"], written[0]["scorers"][0]) == (["True"], {"type": "exact", "value": "True"})


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("c.json", '{"v": [1], "x": "[", "questions": [\n{"id": "a", "q": 1},\n{"id": "b", "q": 2}\n], "n": 2}', 3),
        ("c.json", '{"qs": [{"id": "a", "q": 1}, {"id": "b", "q": 2}]}', 1),
        ("c.yaml", "# kept\nname: Quiz\nqs:\n  - {id: a, q: 1}\n  - id: b\n    q: 2\n", 5),
    ],
)
def test_a_wrapped_list_is_its_cases_which_can_be_added_and_deleted(evals, name, text, line):
    assert load(evals, name, text) == [case("a", q=1), case("b", q=2)]
    assert evals("test-case show --id b").data["line"] == line
    assert evals("test-case add --file -", stdin=text).data["unchanged"] == 2
    evals("test-case delete --id a --yes")
    assert evals("test-case list").data == [case("b", q=2)]
    assert (evals.root / FOLDER / name).read_text().startswith(text[:8])
    evals("test-case delete --id b --yes")
    assert evals("test-case list").data == []


@pytest.mark.parametrize(
    "document",
    [
        {"input": "a", "examples": [{"input": "b"}, {"input": "c"}]},
        {"id": "a", "question": "b", "tests": [{"input": 1}, {"input": 2}]},
        {"question": "a", "passages": [{"text": "b"}, {"text": "c"}]},
        {"messages": [{"role": "user", "content": "a"}, {"role": "user", "content": "b"}]},
        {"docs": [{"text": "a"}, {"text": "b"}]},
        {"ticket": "a", "orders": [{"sku": 1}, {"sku": 2}]},
    ],
)
def test_an_object_with_a_cases_own_keys_is_one_case(evals, document):
    evals.write("use-cases/u/prompts/v1.txt", "{{ ticket }} {{ docs }}")
    assert len(load(evals, "c.json", json.dumps(document))) == 1


def test_repeated_and_short_rows_load_with_one_warning(evals):
    text = "input,expected,note\nleak,fuel,\nfire,engine\nleak,fuel,\nice\nleak,fuel,\n"
    rows = load(evals, "c.csv", text)
    first = rows[0]["id"]
    assert [rows[2]["id"], rows[4]["id"], rows[1]["vars"]["note"]] == [f"{first}-2", f"{first}-3", ""]
    evals.write("use-cases/u/prompts/v1.txt", "{{ input }}")
    warnings = evals("validate").data["warnings"]
    assert [warning.rpartition("See ")[2] for warning in warnings[-2:]] == ["line 3 and 1 more.", "line 4 and 1 more."]
    (evals.root / FOLDER / "c.csv").unlink()
    added = evals("test-case add --file -", stdin=text)
    assert (added.data["added"], len(added.warnings), evals("test-case list").data) == (5, 2, rows)
    assert evals("test-case add --file -", stdin=text).data["unchanged"] == 5


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl", '{"id": "a", "input": "True", "answers": ["x, y", true, 1.10, "True", ""]}'),
        ("c.yaml", "- {id: a, input: 'True', expected: other, answers: ['x, y', true, 1.10, True]}"),
        ("c.csv", "id,input,answers\na,True,\"['x, y', true, 1.10, 'True']\"\n"),
    ],
)
def test_accepted_answers_in_any_format(evals, name, text):
    evals.write("use-cases/u/config.yaml", "columns: {expected@any: answers}")
    evals.write("use-cases/u/prompts/v1.txt", "{{ input }}")
    (row,) = load(evals, name, text)
    assert (row["expected_any"], row["vars"]) == (["x, y", "true", "1.10", "True"], {"input": "True"})
    (evals.root / FOLDER / name).rename(evals.root / name)
    evals("test-case add --file", name)
    assert evals("run --use-case u --model echo").run["score"] == 1
    evals("golden update --test-id a --text '[other'")
    assert evals("run --use-case u --model echo").run["score"] == 0
