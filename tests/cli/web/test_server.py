"""`evals view` as a command, and what its server answers and refuses."""

import base64
import json
import os
import shlex
import socket
import sys
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import anyio
from hypothesis import given
from hypothesis import strategies as st

from evalsweep.cli.agent import mcp_server
from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.viewer import paging, word_index
from tests.support.driver import until
from tests.support.reported import row


def test_it_prints_its_address_opens_it_and_makes_nothing_in_an_empty_folder(evals, tmp_path):
    opener = tmp_path / "opener.py"
    opener.write_text("import pathlib, sys\npathlib.Path(__file__).with_name('opened').write_text(sys.argv[1])")
    with evals.serving("view", env=os.environ | {"BROWSER": shlex.join([sys.executable, str(opener), "%s"])}) as done:
        url = done.data["url"]
        assert (done.envelope["action"], urlsplit(url).hostname) == ("view", "127.0.0.1")
        with build_opener(ProxyHandler({})).open(url) as response:
            assert "No runs yet" in response.read().decode()
        until(lambda: (tmp_path / "opened").exists() and (tmp_path / "opened").read_text() == url)
    assert list(evals.root.iterdir()) == []


def test_a_port_in_use_and_a_call_over_mcp_are_refused(evals):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        evals.fails("view --no-open --port", taken.getsockname()[1], code="port_unavailable")
    evals.fails("view --port 70000", code="usage")
    answer = anyio.run(mcp_server.call, ["--json", "view", "--no-open"])
    assert answer.is_error and "would never return" in answer.content[0].text


def test_it_needs_its_token_its_own_host_and_its_own_origin(evals, viewer):
    evals.use_case([row("c", "private words", "x")], "private")
    run = evals("run --use-case private --model echo").run["id"]
    before, own = evals.files(), viewer.home.netloc
    change = json.dumps({"run": run, "case": "c", "force": True})
    for path, body in (("/", None), ("/api/case", None), ("/api/golden", change)):
        target = viewer.target(path, runs=run, use_case="private", case="c")
        refused = [
            viewer.request(target.rpartition("&")[0], body),
            viewer.request(target[:-1] + "%C3%A9", body),
            viewer.request(target, body, Host=f"elsewhere.example:{viewer.home.port}"),
            viewer.request(target, body, Origin="http://elsewhere.example"),
            viewer.request(target, body, Origin="http://127.0.0.1:1"),
            viewer.request(target, body, Origin="null"),
        ]
        for status, text in refused:
            assert status == 403 and "private" not in text and viewer.home.query not in text
        assert evals.files() == before
        assert viewer.request(target, body, Origin=f"http://{own}")[0] == 200
    assert evals("golden show --test-id c").data["expected"] == "private words"


def test_it_serves_no_file_and_a_bad_request_says_what_to_do(evals, viewer):
    evals.use_case(2)
    evals.write("notes.txt", "private words")
    run = evals("run --use-case u --model echo").run["id"]
    for path in ("/notes.txt", "/../notes.txt", "/%2e%2e/notes.txt", "/.evals/index.db", "/api/golden"):
        status, text = viewer.request(viewer.target(path))
        assert status == 404 and "private" not in text and "from the history" in text
    assert viewer.request(viewer.target("/compare", sweep="../.."))[0] == 404
    for name, fields, code in (
        ("rows", {"rows": "2"}, "usage"),
        ("rows", {"rows": "-1"}, "usage"),
        ("rows", {"rows": "x"}, "usage"),
        ("rows", {"use_case": "../u"}, "use_case_not_found"),
        ("rows", {"runs": ""}, "usage"),
        ("blind", {"run": run, "trial": "-1"}, "output_not_found"),
        ("blind", {"trial": "x"}, "usage"),
        ("queue", {"by": " "}, "invalid_name"),
    ):
        envelope = viewer.ask(name, **{"runs": run, "use_case": "u"} | fields)
        assert (envelope["code"], bool(envelope["suggestion"])) == (code, True), fields
    assert viewer.ask("golden", {"run": run, "case": "c0", "repeat": 1})["code"] == "usage"
    assert viewer.ask("copy", {"run": run, "case": "c0", "target": "../u"})["ok"] is False
    assert viewer.request(viewer.target("/api/label"), b"\xff{")[0] == 400


def test_it_leaves_cases_from_a_function_to_the_command_line(evals, viewer):
    evals.write("load.py", "def cases():\n    open('ran', 'w')\n    yield {'id': 'c', 'input': 'q', 'expected': 'x'}\n")
    evals.use_case([], sources=[{"function": "load.py:cases"}])
    run = evals("run --use-case u --model echo").run["id"]
    (evals.root / "ran").unlink()
    copied = viewer.ask("copy", {"run": run, "case": "c", "target": "u"})
    refused = viewer.ask("golden", {"run": run, "case": "c", "force": True})
    assert (copied["code"], refused["code"], (evals.root / "ran").exists()) == ("code_not_run", "code_not_run", False)
    assert evals(refused["suggestion"].split("`")[1].removeprefix("evals")).data["replaced"] == 1


def test_a_search_reads_only_the_runs_that_are_shown(evals, viewer):
    evals.models(a={"provider": "mock", "params": {"reply": "Alpha"}}, b={"provider": "mock", "params": {"reply": "β"}})
    evals.use_case(9)
    sweep = evals("run --use-case u --all-models").data["sweep"]

    def found(text, columns):
        bits = base64.b64decode(viewer.ask("search", sweep=sweep, use_case="u", q=text, columns=columns)["data"])
        return [place for place in range(9) if int.from_bytes(bits, "little") >> place & 1]

    assert [found("LPH q8 Β", "0,1"), found("lph q8", "1"), found("c3", "")] == [[8], [], [3]]


def test_words_are_indexed_while_the_viewer_is_idle_and_a_search_finishes_the_rest(evals, viewer, monkeypatch):
    evals.use_case(9)
    sweep = evals("run --use-case u --model echo").data["sweep"]
    monkeypatch.setattr(paging, "SLICE_ROWS", 2)
    added, add = [], word_index.WordIndex.add
    monkeypatch.setattr(word_index.WordIndex, "add", lambda index, text: (added.append(text), add(index, text)))
    assert viewer.request(viewer.target("/compare", sweep=sweep))[0] == 200
    until(lambda: added)
    bits = base64.b64decode(viewer.ask("search", sweep=sweep, use_case="u", q="q8", columns="0")["data"])
    assert (int.from_bytes(bits, "little"), len(added)) == (1 << 8, 2 * 9)


@given(st.lists(st.text("abÉe\u0301 \n字", max_size=12), max_size=30), st.text("abée字", min_size=1, max_size=4))
def test_the_word_index_finds_what_reading_every_text_would(texts, wanted):
    index = word_index.WordIndex()
    for number, text in enumerate(texts):
        index.add(text)
        if number % 7 == 3:
            index.flush()
    index.flush()
    found = list(index.holding(wanted))
    index.close()
    assert found == [wanted in word_index.folded(text) for text in texts]


@given(
    st.lists(st.sampled_from(["a", "e\u0301", "👍🏽", "🇳🇴", "👩‍👩‍👧‍👦"]), min_size=20, max_size=60), st.integers(2, 19)
)
def test_clipping_splits_no_character(characters, most):
    text = "".join(characters)
    starts = {"".join(characters[:count]) for count in range(len(characters))}
    start, _, end = escaping.without_middle(text, most, "|").split("|")
    assert {escaping.clipped(text, most)[:-1], start, text.removesuffix(end)} <= starts
