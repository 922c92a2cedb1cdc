import base64
import json
import os

import msgspec
import pytest

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.workspace import cases, prompts
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.root import Workspace
from tests.support.cases import FOLDER, load
from tests.support.platforms import needs_links

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(40))
PART = {"type": "image", "media_type": "image/png", "data": base64.b64encode(PNG).decode()}
TURNS = [{"role": "user", "content": "Hi {{ x }}"}, {"role": "assistant", "content": "1.10"}]


def messages(evals):
    use_case = UseCase(Workspace(evals.root), "u")
    prompt = prompts.load(use_case, "v1")
    return [msgspec.to_builtins(templates.messages(prompt, found.case)) for found in cases.load(use_case)]


def test_a_files_text_is_a_variable_or_a_golden_and_stays_in_the_snapshot(evals, served):
    evals.use_case([], prompt="{{ doc }}")
    document = evals.write("docs/a b.txt", "\ufeffone {{ x }}\r\ntwo\r\n")
    evals.write(f"{FOLDER}/c.csv", "id,doc,Doc @ File,expected@file\na,,docs\\a b.txt,docs/a b.txt\nb,docs/a b.txt,,\n")
    done = evals("run --use-case u")
    assert {name: (r["output"], r["status"]) for name, r in done.by_case.items()} == {
        "a": ("one {{ x }}\ntwo", "pass"),
        "b": ("docs/a b.txt", "unscored"),
    }
    document.unlink()
    assert rb"one {{ x }}\ntwo" in evals.files()[f".evals/sweeps/{done.data['sweep']}/cases-0.ndjson"]
    error = evals.fails("validate", code="file_not_found")
    assert (error["path"], error["line"]) == (f"{FOLDER}/c.csv", 2)


def test_an_image_is_a_part_where_the_prompt_prints_it(evals):
    evals.use_case(
        [{"photo@image": "a.jpg", "q": "What?"}, {"photo@image": "", "q": "Why?"}], prompt="Look:\n{{ Photo }}\n{{ q }}"
    )
    evals.write("a.jpg", PNG)
    assert messages(evals) == [
        [{"role": "user", "content": [{"type": "text", "text": "Look:"}, PART, {"type": "text", "text": "What?"}]}],
        [{"role": "user", "content": "Look:\n\nWhy?"}],
    ]


def test_an_image_reaches_the_service_and_a_changed_one_is_asked_again(evals, served):
    evals.use_case([{"photo@image": "a.png"}], prompt="{{ photo }}")
    for content in (PNG, PNG, PNG + b"more"):
        evals.write("a.png", content)
        evals("run --use-case u")
    assert len(served.seen) == 2
    assert (
        served.seen[0].body["messages"][0]["content"][0]["image_url"]["url"] == f"data:image/png;base64,{PART['data']}"
    )


def test_a_conversation_becomes_messages_from_a_list_a_cell_or_a_file(evals):
    evals.write(
        "use-cases/u/prompts/v1.yaml",
        [{"role": "system", "content": "Be kind"}, {"role": "user", "content": "{{ past }}\n{{ q }}"}],
    )
    evals.write("chats/a.yaml", "- {role: user, content: 'Hi {{ x }}'}\n- {role: assistant, content: 1.10}\n")
    evals.write(f"{FOLDER}/a.jsonl", json.dumps({"id": 1, "past@chat": TURNS, "q": "Q"}))
    cell = json.dumps(TURNS).replace('"', '""')
    evals.write(f"{FOLDER}/b.csv", f'id,past@chat,q\n2,"{cell}",Q\n3,chats/a.yaml,Q\n4,,Q\n')
    first, last = {"role": "system", "content": "Be kind"}, {"role": "user", "content": "Q"}
    assert messages(evals) == [[first, *TURNS, last]] * 3 + [[first, last]]


def test_as_text_a_conversation_is_a_transcript_and_an_image_its_path():
    case = Case("a", {"past": TURNS, "photo": "a.png"}, images={"photo": PART}, chats=["past"])
    text = templates.render("{{ past }}|{{ past[-1].role }}|{{ photo }}", case)
    assert text == "user: Hi {{ x }}\nassistant: 1.10|assistant|a.png"


def test_a_case_changes_with_its_spelling_and_its_image():
    forms = [
        Case("a", {"n": 1.1}),
        Case("a", {"n": 1.1}, written={"n": "1.10"}),
        Case("a", {"n": 1.1}, images={"n": PART}),
    ]
    assert len({form.content() for form in forms}) == len({form.question() for form in forms}) == 3


@pytest.mark.parametrize(
    ("row", "prompt", "code"),
    [
        ({"p@image": "a.txt"}, "{{ p }}", "invalid_case"),
        ({"p@file": "a.png"}, "{{ p }}", "not_utf8"),
        ({"p@file": "use-cases"}, "{{ p }}", "file_not_found"),
        ({"p@file": "x" * 5000}, "{{ p }}", "file_not_found"),
        ({"p@file": "a\x00.txt"}, "{{ p }}", "invalid_case"),
        ({"p@file": ["a.txt"]}, "{{ p }}", "invalid_case"),
        ({"p@file": "a.txt", "p": "too"}, "{{ p }}", "invalid_case"),
        ({"id@file": "a.txt"}, "hi", "invalid_case"),
        ({"p@chat": [{"role": "robot", "content": "x"}]}, "{{ p }}", "invalid_case"),
        ({"p@chat": "hello"}, "{{ p }}", "invalid_case"),
        ({"p@chat": []}, "{{ p }}", "invalid_template"),
        ({"p@image": "a.png"}, "{{ p[:12] }}", "invalid_template"),
    ],
)
def test_a_bad_attachment_is_refused(evals, row, prompt, code):
    evals.use_case([row], prompt=prompt)
    evals.write("a.txt", "text")
    evals.write("a.png", PNG)
    evals.fails("validate", code=code)


def test_an_image_outside_a_user_message_is_refused(evals):
    evals.write("a.png", PNG)
    evals.write(f"{FOLDER}/c.csv", "p@image\na.png\n")
    evals.write("use-cases/u/prompts/v1.yaml", [{"role": "system", "content": "{{ p }}"}])
    assert "role system" in evals.fails("validate", code="invalid_template")["error"]


@pytest.mark.parametrize("by_link", [False, pytest.param(True, marks=needs_links)])
@pytest.mark.parametrize("key", ["x@file", "x@image", "expected@file"])
def test_a_case_reads_nothing_outside_the_workspace_and_no_secret(evals, key, by_link):
    outside = evals.root.parent / "private.txt"
    outside.write_text("hush")
    private = [".env", ".env.local", "prod.env", ".evals/note.txt", "sub/.git/config", "evals.yaml", "adapters/a.yaml"]
    for name in private:
        evals.write(name, "# hush")
    paths = [str(outside), "../private.txt", "..\\private.txt", "C:/private.txt", *private, "sub/../.env"]
    if by_link:
        os.symlink(outside, evals.root / "link.txt")
        os.symlink(evals.root.parent, evals.root / "up")
        os.symlink(evals.root / ".env", evals.root / "notes.txt")
        paths = ["link.txt", "up/private.txt", "notes.txt"]
    for path in paths:
        evals.use_case([{key: path}])
        assert "hush" not in str(evals.fails("test-case list", code="outside_workspace"))


@needs_links
@pytest.mark.parametrize("name", ["cases/more.csv", "golden/c0.md", "prompts/v2.txt"])
def test_a_linked_file_may_not_lead_outside_or_to_a_secret(evals, name):
    evals.use_case(1)
    (evals.root.parent / "private.txt").write_text("id,input\nz,hush\n")
    link = evals.write(f"use-cases/u/{name}", "")
    for target, status in (
        ("../private.txt", 1),
        (evals.write(".env", "A=1"), 1),
        (evals.write("ok.txt", "input\nz"), 0),
    ):
        link.unlink()
        os.symlink(evals.root / target, link)
        assert evals("validate", status=status).envelope.get("code") == ("outside_workspace" if status else None)


def test_a_cell_that_looks_like_a_path_is_text(evals):
    evals.write("a.txt", "hush")
    assert load(evals, "c.csv", "input,to@example.org\nfile://a.txt,@a.txt\n")[0]["vars"] == {
        "input": "file://a.txt",
        "to@example.org": "@a.txt",
    }


@pytest.mark.parametrize("scorer", [{"type": "exec", "command": "touch ran"}, {"type": "python", "function": "a.py:f"}])
def test_a_case_carries_no_command(evals, scorer):
    evals.write("a.py", "open('ran', 'w').close()")
    for given in ([scorer], json.dumps([scorer])):
        evals.use_case([{"input": "a", "scorers": given}])
        evals.fails("run --use-case u --model echo", code="invalid_case")
    assert not (evals.root / "ran").exists()
