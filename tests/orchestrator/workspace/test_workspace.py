import os
from unittest.mock import ANY

import pytest

from tests.support.cases import FOLDER
from tests.support.platforms import needs_links

SET_UP = [
    "init",
    "model add --name m --provider mock --param temperature=0",
    "use-case create --name u --description 'About: it' --model m --column expected=answer",
    "test-case add --id 001 --var input=1.10 --expected 1.10 --tag a,b --group g",
    "test-case add --id 002 --input question.txt --scorer contains",
    "golden add --test-id 002 --text two",
    "prompt create --version v1.9.0 --text '{{ input }}'",
    "prompt create --version v1.10.0 --file chat.yaml",
    "scorer add --type exact --name same",
]
CHAT = "- {role: system, content: Be brief}\n- {role: user, content: 'Q: {{ input }}'}\n"
BY_FILES = {
    "evals.yaml": "models:\n  m: {provider: mock, params: {temperature: 0}}\n",
    "use-cases/u/config.yaml": "description: 'About: it'\nmodels: m\ncolumns: {expected: answer}\n"
    "scorers: [{type: exact, name: same}]\n",
    f"{FOLDER}/all.csv": 'id,input,answer,tags,group,scorers\n001,1.10,1.10,"a,b",g,\n002,"one\ntwo",,,,contains\n',
    "use-cases/u/golden/002.md": "two\n",
    "use-cases/u/prompts/v1.9.0.txt": "{{ input }}\n",
    "use-cases/u/prompts/v1.10.0.yaml": CHAT,
}


@pytest.fixture
def given(evals):
    evals.write("question.txt", "one\ntwo\n")
    evals.write("chat.yaml", CHAT)


def own_files(evals):
    return {name: content for name, content in evals.files().items() if not name.startswith(".evals")}


def test_flags_alone_and_files_alone_make_the_same_eval(evals, given):
    for line in SET_UP:
        assert evals(line).data["created"] is True
    for name, text in BY_FILES.items():
        evals.write(f"other/{name}", text)
    views = ["validate", "use-case show --name u", "scorer list", "golden show --test-id 002"]
    for line in (*views, *(f"list {noun}" for noun in ("use-cases", "test-cases", "prompts", "models"))):
        assert evals(line).data == evals(f"{line} --workspace other").data
    run = "run --use-case u --all-prompts --model echo"
    ours, theirs = (
        {(r["prompt"], r["case"]): r["status"] for r in evals(line).results}
        for line in (run, f"{run} --workspace other")
    )
    assert (
        ours
        == theirs
        == {
            ("v1.9.0", "001"): "pass",
            ("v1.9.0", "002"): "pass",
            ("v1.10.0", "001"): "fail",
            ("v1.10.0", "002"): "pass",
        }
    )
    assert [(row["version"], row["default"]) for row in evals("prompt list").data] == [
        ("v1.9.0", False),
        ("v1.10.0", True),
    ]


def test_each_create_is_idempotent_and_has_a_dry_run(evals, given):
    for line in SET_UP:
        before = evals.files()
        assert evals(f"{line} --dry-run").data["created"] is True
        assert evals.files() == before
        evals(line)
        after = own_files(evals)
        assert evals(line).data["created"] is False
        assert own_files(evals) == after
    for name, text in BY_FILES.items():
        evals.write(f"other/{name}", text)
    assert [evals(f"{line} --workspace other").data["created"] for line in SET_UP] == [False] * len(SET_UP)


@pytest.mark.parametrize(
    ("change", "view", "seen"),
    [
        ("model add --name m --provider echo", "model list", "echo"),
        ("use-case create --name u --description new", "use-case list", "new"),
        ("test-case add --id 001 --var input=new --expected x", "test-case show --id 001", "new"),
        ("golden add --test-id 001 --text new", "golden list", "new"),
        ("prompt create --version v1.10.0 --text new", "prompt show --version v1.10.0", "new"),
        ("scorer add --type regex --value new --name same", "scorer list", "new"),
    ],
)
def test_a_create_that_differs_needs_force(evals, change, view, seen):
    for name, text in BY_FILES.items():
        evals.write(name, text)
    evals.fails(change, code="already_exists")
    assert own_files(evals) == {name: text.encode() for name, text in BY_FILES.items()}
    assert evals(f"{change} --force").data["created"] is True
    assert seen in evals(view).out
    assert evals("validate").data["use_cases"] == [{"name": "u", "cases": 2, "prompts": 2}]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("model delete --name m", "model_not_found"),
        ("scorer delete --name same", "scorer_not_found"),
        ("golden delete --test-id 002", "golden_not_found"),
        ("test-case delete --id 002", "test_case_not_found"),
        ("prompt delete --version v1.9.0", "prompt_not_found"),
        ("use-case delete --name u", "use_case_not_found"),
    ],
)
def test_a_delete_needs_yes(evals, line, code):
    for name, text in BY_FILES.items():
        evals.write(name, text)
    before = evals.files()
    evals.fails(line, code="confirmation_required")
    evals(f"{line} --dry-run")
    assert evals.files() == before
    assert evals(f"{line} --yes").data["deleted"] is True
    evals.fails(f"{line} --yes", code=code)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("c.jsonl", '{"id":"a"}\n\n{"id": "b"}\n{"id":"c", "n":1.10}', '{"id":"a"}\n\n{"id":"c", "n":1.10}'),
        (
            "c.csv",
            '\ufeffTitle\r\nid;input\r\na;"x"\r\nb;"1\r\n2"\r\nc;y\r\n',
            '\ufeffTitle\r\nid;input\r\na;"x"\r\nc;y\r\n',
        ),
        ("c.tsv", "id\tinput\nb\tx", "id\tinput\n"),
        ("c.json", '[\n\t{"id": "a"},\n\t{"id": "b"},\n\t{"id": "c"}\n]\n', '[\n\t{"id": "a"},\n\t{"id": "c"}\n]\n'),
        ("c.json", '[{"id": "a", "t": "\\ud83d\\ude00"}, {"id": "b"}]', '[{"id": "a", "t": "\\ud83d\\ude00"}]'),
        ("c.json", '[{"id": "b"}]', "[]\n"),
        ("c.json", '{"id": "b", "input": "x"}', None),
        (
            "c.yaml",
            "# é🙂\n- id: a # one\n- # x-y\n  id: b\n  t: |\n    - x\n# end\n- id: c\n",
            "# é🙂\n- id: a # one\n# end\n- id: c\n",
        ),
        ("c.yaml", "[{id: a}, {id: b}]\r\n", "[{id: a}]\r\n"),
        ("c.yaml", "id: b\ninput: x\n", None),
    ],
)
def test_deleting_a_case_leaves_the_rest_of_its_file(evals, name, before, after):
    path, golden = evals.write(f"{FOLDER}/{name}", before), evals.write("use-cases/u/golden/b.md", "x")
    evals("test-case delete --id b --yes")
    assert (path.read_bytes().decode() if path.exists() else None, golden.exists()) == (after, False)


@pytest.mark.parametrize(
    "text",
    [
        "- &b {id: b}\n- {<<: *b, id: c}\n",
        "id: a\n---\nid: b\n",
        "- id: a\n---\n- id: b\n",
        "- id: a\n- id: b\n---\n- id: c\n",
    ],
)
def test_a_case_that_cannot_be_cut_out_safely_is_left(evals, text):
    path = evals.write(f"{FOLDER}/c.yaml", text)
    evals.fails("test-case delete --id b --yes", code="cannot_edit")
    assert path.read_text() == text


def test_adding_a_file_is_all_or_nothing_and_replaces_in_place(evals):
    evals.use_case(3)
    evals.write(f"{FOLDER}/more.yaml", "[{id: x, input: a}, {id: y, input: a}, {id: z, input: a}]")
    evals.write("use-cases/u/golden/c0.md", "kept")
    evals.write("new.csv", "id,input,expected\nfresh,q,a\nc0,changed,a\nc1,q1,q1\ny,b,\nz,b,\n")
    before = own_files(evals)
    evals.fails("test-case add --file new.csv", code="already_exists")
    assert evals.fails("test-case add --file -", stdin="id,input\nn,a\nn,b\n", code="duplicate_id")["line"] == 3
    evals.fails("test-case add --file -", stdin="id,input\n", code="no_cases")
    evals.fails("test-case add --file gone.csv", code="file_not_found")
    assert own_files(evals) == before
    done = evals("test-case add --file new.csv --force")
    assert done.data == {"created": True, "added": 1, "replaced": 3, "unchanged": 1, "ids": ANY}
    assert "c0" in done.warnings[0]
    assert [row["id"] for row in evals("test-case list").data] == ["c0", "c1", "c2", "fresh", "y", "z", "x"]


def test_a_golden_file_wins_until_it_is_deleted(evals):
    evals.use_case(1)
    evals("golden update --test-id c0 --file -", stdin="\ufeffnew\r\n")
    assert evals("golden show --test-id c0").data == {
        "test_id": "c0",
        "expected": "new",
        "file": "use-cases/u/golden/c0.md",
    }
    assert evals("run --use-case u --model echo").run["score"] == 0
    evals("golden delete --test-id c0 --yes")
    assert evals("run --use-case u --model echo").run["score"] == 1


def test_a_chat_prompt_is_sent_as_its_messages(evals, served):
    evals.use_case(1)
    evals("prompt create --version v2 --chat --file -", stdin="\ufeff" + CHAT)
    evals("run --use-case u")
    assert served.seen[0].body["messages"] == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Q: q0"},
    ]
    assert evals.fails("prompt create --version v3 --text", "a\n{{ b", code="invalid_template")["line"] == 2
    evals.fails("prompt create --version v3 --chat --text '[{role: robot, content: x}]'", code="invalid_config")


@pytest.mark.parametrize("name", ["prompts/v2.md", "golden/c0.txt", "cases/more.txt", "cases/old/a.csv"])
def test_a_file_that_would_be_passed_over_is_reported(evals, name):
    evals.use_case(1)
    evals.write(f"use-cases/u/{name}", "x")
    assert f"use-cases/u/{name}".startswith(evals.fails("run --use-case u --model echo", code="unknown_format")["path"])


def test_validate_warns_and_list_survives_a_broken_use_case(evals):
    evals.use_case([{"input": "a"}])
    evals.write("use-cases/u/golden/typo.md", "x")
    assert evals("validate").data["warnings"] == [
        "Use case 'u' has 1 cases with nothing to score them by.",
        "Use case 'u' has goldens of no case: typo.",
        "If a column holds the answers, add `columns: {expected: ITS_NAME}` to config.yaml.",
    ]
    evals.write("use-cases/bad/config.yaml", "nope: 1")
    assert ["error" in row for row in evals("use-case list").data] == [True, False]


def test_commands_at_once_lose_nothing(evals):
    evals("use-case create --name u")
    lines = [
        "test-case add --id c{0} --var input=q",
        "model add --name m{0} --provider mock",
        "scorer add --type contains --value {0}",
    ]
    for process in [evals.start(line.format(number)) for number in range(3) for line in lines]:
        evals.finish(process)
    assert [len(evals(f"{noun} list").data) for noun in ("test-case", "model", "scorer")] == [3, 3, 3]


@pytest.mark.parametrize("name", ["..", "../../../x", "..\\x", "a/../../../../x", "ABSOLUTE", "", "nul", "x" * 300])
def test_no_name_or_id_leads_out_of_the_workspace(evals, name):
    name = str(evals.root.parent / "x") if name == "ABSOLUTE" else name
    evals.use_case([{"id": name or "a", "input": "q"}])
    for line in ("use-case create --name", "prompt create --text a --version"):
        evals.fails(line, name, code="invalid_name")
    for line in (
        "use-case delete --yes --name",
        "prompt delete --yes --version",
        "prompt show --version",
        "test-case list --use-case",
    ):
        evals(line, name, status=1)
    evals("golden add --text a --test-id", name, status=None)
    assert sorted(path.name for path in evals.root.parent.iterdir()) == ["home", "workspace"]
    written = own_files(evals).keys() - {
        f"{FOLDER}/cases.jsonl",
        "use-cases/u/config.yaml",
        "use-cases/u/prompts/v1.txt",
    }
    assert {os.path.dirname(path) for path in written} <= {"use-cases/u/golden"}


@needs_links
def test_nothing_is_written_or_deleted_through_a_link_that_leads_outside(evals):
    outside = evals.root.parent / "outside"
    kept = evals.write("../outside/prompts/v1.txt", "a").resolve()
    (evals.root / "use-cases").mkdir()
    os.symlink(outside, evals.root / "use-cases/u")
    for line in (
        "prompt create --version v2 --text a",
        "prompt delete --version v1 --yes",
        "test-case add --var input=a",
        "scorer add --type exact",
    ):
        evals.fails(line, code="outside_workspace")
    evals("use-case delete --name u --yes")
    assert [path for path in outside.rglob("*") if path.is_file()] == [kept]


def test_names_that_are_one_file_on_other_systems_are_refused(evals):
    evals.use_case(1)
    evals.fails("use-case create --name U", code="invalid_name")
    evals.fails("prompt create --version V1 --text a", code="invalid_name")


def test_the_workspace_is_found_by_flag_then_variable_then_upward(evals, monkeypatch):
    for folder in (".", "by-flag", "by-variable"):
        evals("init --workspace", folder)
        evals("use-case create --name", folder.strip(".") or "top", "--workspace", folder)
    monkeypatch.chdir(evals.root / "use-cases/top")
    assert evals("use-case list").data[0]["name"] == "top"
    monkeypatch.setenv("EVALS_WORKSPACE", str(evals.root / "by-variable"))
    assert evals("use-case list").data[0]["name"] == "by-variable"
    assert evals("use-case list --workspace ../../by-flag").data[0]["name"] == "by-flag"


@pytest.mark.parametrize(
    ("row", "doubt"),
    [
        ("Total,,12,", "case 'Total' at use-cases/u/cases/c.csv:3"),
        ("note,,,checked in May", "case 'note' at use-cases/u/cases/c.csv:3"),
        ("b,,12,x", None),
    ],
)
def test_validate_doubts_an_empty_export_and_a_row_that_is_no_case(evals, row, doubt):
    evals.use_case([], prompt="{{ input }} {{ amount }}", scorers=[{"type": "length", "max": 9}])
    evals.write(f"{FOLDER}/c.csv", f"id,Input,amount,expected\na,Hi,12,x\n{row}\n")
    *rows, empty = evals("validate").data["warnings"]
    assert empty == f"Use case 'u': {FOLDER}/cases.jsonl holds no case."
    assert [doubt in warning for warning in rows] == [True] * bool(doubt)
    assert evals("run --use-case u --model echo").warnings == [*rows, empty]


def test_a_second_scorer_of_a_type_is_added_unless_it_is_forced_in_place_of_the_first(evals):
    evals.use_case(1)
    for flags in ("--value a", "--value b", "--value c --force"):
        assert "type" not in evals(f"scorer add --type regex {flags}").envelope
    assert [one["settings"]["value"] for one in evals("scorer list").data] == ["c", "b"]
