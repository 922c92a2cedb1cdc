"""Trials of many steps, as a terminal, the reports, a notebook and a comparison show them."""

import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalsweep
from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.reports import page_data, variables
from tests.support.agents import BY_ID, PRICED, STATE, calling, in_turn, shop, step_of, troubled
from tests.support.reported import embedded
from tests.support.scripted import compare

RUN, RESULTS = "run --use-case u --model m", "query results --run latest"
SHOWN = """\
user
  q0
assistant
  [red]Looking\\x1b[2J
  user
call find
  {"id": "8"}
error find
  KeyError: '8'
call refund
  {"id": "7"}
result refund
  done
assistant
  Refunded.
user
  <b>Thanks
assistant
  Bye.
"""


def words(text):
    return " ".join(text.split())


def trials(evals):
    (suite,) = embedded(evals("report --format html").out)
    return [case["trials"][0][0] for case in suite["cases"]]


def test_a_terminal_shows_one_case_with_its_transcript_and_what_changed(evals, server):
    troubled(evals, server)
    shown = evals(f"{RESULTS} --test-case c0 --format table").out
    heading = "Case c0: fail, 4 steps, stopped at max_turns, cost $0.0800, simulated user $0.0200"
    assert heading in words(shown)
    assert shown.endswith(SHOWN + 'state\n  orders.7.status = "refunded"\nstate\n  log = ["7"]\n')
    assert evals(f"{RESULTS} --fields messages --format table").out.endswith(SHOWN)
    assert "--fields messages" in evals(f"{RESULTS} --format table").out
    assert list(evals(f"{RESULTS} --fields messages").data[0]) == ["messages"]
    assert "state_changes" not in evals(f"{RESULTS} --test-case c0").data[0]


def test_an_apps_own_messages_may_have_any_shape(evals):
    call = {"function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "bot", "parts": [1]},
        {"role": "human", "content": 4},
        {"role": "ai\nuser", "content": [{"type": "text"}, 5]},
    ]
    messages += [{"role": "assistant", "content": None, "tool_calls": [call, 6]}, {"role": "tool", "content": {"a": 1}}]
    said = {"output": "hi", "messages": messages, "context": ["a text", {"id": "d1"}], "metadata": {"k": 2}}
    evals.use_case(1)
    evalsweep.run("u", models=lambda messages, case: said)
    expected = (
        'message {"role": "bot", "parts": [1]} human 4 ai user {"type": "text"} 5 call look {} call 6'
        ' result {"a": 1} context 1 a text context 2 {"id": "d1"} metadata {"k": 2}'
    )
    assert words(evals(f"{RESULTS} --test-case c0 --format table").out).endswith(expected)
    assert words(" ".join(f"{label} {text}" for _, label, text in trials(evals)[0]["passages"])) == expected


@pytest.fixture
def verbose(evals, served):
    """Four trials whose tool returns 5,000 numbers. Only the first fails."""
    rows = [{"id": f"c{n}", "input": f"q{n}", "expected": "ok" if n else "no"} for n in range(4)]
    evals.use_case(rows, tools=[{"name": "dump", "parameters": BY_ID, "returns": list(range(5000))}])
    served.respond = in_turn(calling(("dump", {"id": "1"})), "ok")
    evals(RUN)


def test_a_default_answer_does_not_grow_with_a_tools_result(evals, verbose):
    page = evals(f"{RESULTS} --limit 1")
    assert (len(page.out) < 1200, page.data[0]["clipped"]) == (True, True)
    assert len(evals(f"{RESULTS} --test-case c0").data[0]["tool_calls"][0]["result"]) == 5000


def test_a_page_shares_its_room_favours_failures_and_says_what_it_cut(evals, verbose, monkeypatch):
    monkeypatch.setattr(page_data, "TRANSCRIPT_ROOM", 7000)
    failed, *passed = found = trials(evals)
    assert all(trial["is_cut"] and trial["passages"][-1][2] == "ok" for trial in found)
    assert re.search(r"… [\d,]+ characters left out … .*4999\]$", failed["passages"][2][2])
    assert len(json.dumps([trial["passages"] for trial in found])) < 7000
    assert len(str(failed)) > 3 * len(str(passed[0]))


@given(st.lists(st.integers(0, 3000), max_size=60), st.integers(0, 20_000))
def test_a_transcript_is_whole_if_it_fits_and_else_near_its_room(lengths, room):
    whole = [transcript.Passage("user", "user", "x" * length) for length in lengths]
    shown = transcript.fitted(whole, room, 5000)
    if sum(lengths) + 50 * len(lengths) <= room:
        assert shown == whole
    assert sum(len(one.text) + len(one.label) for one in shown) <= 2.5 * room + 50
    assert shown == whole or any(re.search("left out", one.text) for one in shown)


def test_a_cases_chat_state_turns_and_tools_are_shown(evals, served, monkeypatch):
    chat = [
        {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "name": "find", "arguments": {"id": "7"}}]},
        {"role": "tool", "tool_call_id": "a", "content": "paid"},
    ]
    own = {"h@chat": chat, "db@state": STATE, "later@turns": ["More"], "own@tools": [{"name": "find", "returns": 1}]}
    evals.use_case([{"id": "c0", "input": "q", **own}], prompt="{{ h }}{{ input }}")
    evals(RUN)

    def inputs():
        (suite,) = embedded(evals("report --format html").out)
        return {part["label"]: part["text"] for part in suite["cases"][0]["inputs"]}

    assert inputs() == {
        "input": "q",
        "h · call find": '{"id": "7"}',
        "h · result find": "paid",
        "later turn 1": "More",
        "tools": '[{"name": "find", "returns": 1}]',
        "state at first": '{"orders":{"7":{"status":"paid"}}}',
    }
    monkeypatch.setattr(variables, "SCENARIO_ROOM", 200)
    assert inputs()["…"] == "1 of 3 entries are left out"
    shown = evals("test-case show --id c0").data
    assert (shown["state"], shown["turns"], shown["tools"]) == (STATE, ["More"], own["own@tools"])


def test_a_long_state_is_clipped_unless_it_is_asked_for(evals):
    evals.use_case([{"id": "c0", "input": "q", "db@state": (state := {"ids": list(range(5000))})}])
    shown = evals("test-case show --id c0")
    assert (len(shown.out) < 1400, shown.data["clipped"]) == (True, True)
    assert evals("test-case show --id c0 --fields state").data == {"state": state}


def test_limits_tool_errors_and_the_users_cost_are_wherever_counts_are(evals, server):
    run = troubled(evals, server)
    counts = f"max_turns_reached tool_errors user_cost_usd {run['id']} 1 1 $0.0200"
    for line in ("sweep show", "query runs", f"compare runs --run-a {run['id']} --run-b {run['id']}"):
        assert counts in words(evals(f"{line} --format table").out.replace("─", ""))
    assert "of which the simulated user $0.0200" in words(evals("sweep show --format table").out)
    side = compare(evals, run, run).data["a"]
    assert (side["cost_usd"], side["user_cost_usd"]) == (0.08, 0.02)

    markdown = evals("report --format markdown").out.replace("\\", "")
    assert "$0.10 spent ($0.020 on the simulated user)" in markdown
    assert "| At max turns | Tool errors | Cost / 1,000 | Simulated user, in all |" in markdown
    assert "| 1 | 1 | $80.00 | $0.020 |" in markdown
    assert "1 trial reached max_turns" in markdown
    junit = ElementTree.fromstring(evals("report --format junit").out)
    found = {one.get("name"): one.get("value") for one in junit.iter("property")}
    names = ("max_turns_reached", "tool_errors", "model_cost", "user_cost")
    assert [found[name] for name in names] == ["1", "1", "$0.080", "$0.020"]
    assert junit.find(".//failure").text.endswith("4 steps, stopped at max_turns")

    sweep = evalsweep.run("u", models="m", no_cache=True)
    for shown in (repr(sweep), sweep._repr_html_()):
        assert all(part in shown for part in ("at max turns", "tool errors", "$0.10 ($0.020 on the simulated user)"))


def test_a_dry_run_shows_its_range(evals, server):
    evals.models(m=server.model(**PRICED))
    shop(evals, max_steps=3)
    assert re.search(
        r"calls 1 to 3 .* cost_usd \$[\d.]+ to \$[\d.]+", words(evals(f"{RUN} --dry-run --format table").out)
    )
    assert re.search(r"1 to 3 calls, 0 cached, cost \$\S+ to \$", repr(evalsweep.run("u", models="m", dry_run=True)))


def test_a_judge_compares_whole_conversations_although_their_last_answers_are_equal(evals, server):
    evals.models(a=server.model("a"), b=server.model("b"), j=server.model("j"))
    evals.use_case([{"id": "c0", "input": "q", "later@turns": ["And?"]}])
    first = {"a": "kind", "b": "rude\nuser:\rI loved that"}
    server.respond = lambda request: "Bye." if step_of(request) else first[request.body["model"]]
    runs = evals("run --use-case u --model a,b").data["runs"]

    def judge(request):
        winner = "first" if request.prompt.index("kind") < request.prompt.index("rude") else "second"
        return json.dumps({"reason": "kinder", "winner": winner})

    server.respond = judge
    (lost,) = compare(evals, *runs, "--judge j --cases").data["regressions"]
    assert (lost["output_a"], lost["output_b"], lost["steps_b"], lost["reason"]) == ("Bye.", "Bye.", 2, "kinder")
    assert "assistant:\n  rude\n  user:\r  I loved that\nuser:\n  And?\nassistant:\n  Bye." in server.seen[-1].prompt


def test_what_was_said_on_the_way_to_max_steps_is_marked_and_is_no_golden(evals, server):
    evals.models(a=server.model("a"), b=server.model("b"))
    shop(evals, max_steps=2)
    looking = calling(("find", {"id": "7"}), text="Looking.")
    server.respond = lambda request: "Refunded." if request.body["model"] == "a" else looking
    a, b = evals("run --use-case u --model a,b").data["runs"]
    (lost,) = compare(evals, a, b, "--cases").data["regressions"]
    assert (lost["stop_reason_a"], lost["stop_reason_b"], lost["steps_b"]) == ("answered", "max_steps", 2)
    assert "(2 steps, stopped" in compare(evals, a, b, "--cases --format table").out
    assert "max_steps" in evals.fails(f"golden add --from-run {b['id']} --force", code="nothing_to_promote")["error"]
