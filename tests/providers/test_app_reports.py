"""What the user's own app is told of a trial, and what it may return besides its answer."""

import json
from pathlib import Path

import pytest
from msgspec import UNSET

from evalsweep.providers.errors import CallError
from evalsweep.providers.records import AppReport, Message, Request, ToolCall
from tests.support.platforms import CAT
from tests.support.wires import KEY, call

SAID = [Message("user", "hi"), Message("assistant", "yes", native={"signature": "s"}), Message("user", "more")]
PLAIN = [{"role": one.role, "content": one.content} for one in SAID]
IN_TRIAL = Request(SAID, multi_step=True, session="s1", state={"cart": [1]})
PYTHON = {"provider": "python", "function": "app.py:call"}
EXEC = {"provider": "exec", "command": "python app.py", "args": {"stdout": "json"}}
CALLS = [
    {"name": "a", "arguments": {}, "result": None, "error": None},
    {"name": "b", "arguments": {}, "result": None, "error": {"key": KEY}},
    {"name": "c", "arguments": {}},
]
READ_CALLS = [("a", None, None), ("b", UNSET, '{"key": "***"}'), ("c", UNSET, None)]
REPORTED = {"context": [{"id": KEY}], "messages": PLAIN, "state": {"n": 0}, "metadata": 0}


@pytest.fixture(autouse=True)
def key(evals, monkeypatch):
    monkeypatch.setenv("APP_KEY", KEY)


def returning(settings, value):
    printed = f"print({json.dumps(value)!r})"
    Path("app.py").write_text(printed if settings is EXEC else f"def call(messages, case): return {value!r}")
    return call(settings)


def adapter(server, output, body="{{ prompt }}"):
    request = {"url": server.url, "json": body, "headers": {"x-key": "${APP_KEY}"}}
    definition = {"path": "a.yaml", "lines": {}, "adapter": {"pipeline": [{"request": request}], "output": output}}
    return {"provider": "adapter", "definition": definition}


@pytest.mark.parametrize("settings", [PYTHON, EXEC])
def test_what_an_app_reports_is_kept_without_keys(settings):
    reply = returning(settings, {"output": "ok", "tool_calls": CALLS, "sources": [], **REPORTED})
    assert reply.report == AppReport(**REPORTED | {"context": [{"id": "***"}]}, ignored_keys=["sources"])
    assert [(one.name, one.result, one.error) for one in reply.tool_calls] == READ_CALLS


def test_a_report_that_cannot_be_used_fails_no_trial():
    deep = json.loads("[" * 150 + "]" * 150)
    calls = [{"name": "a", "arguments": {}, "output": 1}]
    reply = returning(EXEC, {"output": "ok", "context": 7, "messages": ["hi"], "state": deep, "tool_calls": calls})
    assert (reply.text, reply.tool_calls) == ("ok", [ToolCall("a", {}, "call_0")])
    assert [key.split()[0] for key in reply.report.ignored_keys] == [
        "tool_calls[].output",
        "context",
        "messages",
        "state",
    ]
    assert returning(EXEC, {"output": "ok", "context": "one"}).report == AppReport(context=["one"])
    assert returning(EXEC, {"output": "ok", "context": None}).report is None


def test_apps_get_the_session_and_the_state_only_where_there_are_some(server):
    Path("app.py").write_text(
        "def call(messages, case, state=7, session=8): return {'output': [messages, state, session]}"
    )
    assert json.loads(call(PYTHON, IN_TRIAL).text) == [PLAIN, {"cart": [1]}, "s1"]
    assert json.loads(call(PYTHON).text)[1:] == [7, 8]
    Path("app.py").write_text("def call(messages, case, session, state): return {'output': [session, state]}")
    assert call(PYTHON).text == "[null, null]"
    alone, in_trial = (
        json.loads(call({"provider": "exec", "command": CAT}, one).text) for one in (Request(SAID), IN_TRIAL)
    )
    assert list(alone) == ["messages", "case", "params", "tools", "schema"]
    assert in_trial == alone | {"messages": PLAIN, "session": "s1", "state": {"cart": [1]}}
    server.respond = lambda request: request.body
    echoing = adapter(server, "@", ["{{ messages }}", "{{ session }}", "{{ state.cart || state }}"])
    assert json.loads(call(echoing, IN_TRIAL).text) == [PLAIN, "s1", [1]]
    assert json.loads(call(echoing).text)[1:] == [None, None]


def test_an_adapter_selects_what_its_app_reports(server):
    server.respond = lambda request: {
        "text": "ok",
        "tool_calls": [one | {"arguments": "{}"} for one in CALLS],
        **REPORTED,
    }
    reply = call(adapter(server, {name: name for name in ("text", "tool_calls", *REPORTED)}))
    assert reply.report == AppReport(**REPORTED | {"context": [{"id": "***"}]})
    assert [(one.name, one.result, one.error) for one in reply.tool_calls if one.arguments == {}] == READ_CALLS
    for name in ("context", "messages", "tool_calls"):
        with pytest.raises(CallError, match="`state` is not a list"):
            call(adapter(server, {"text": "text", name: "state"}))
