"""The tool loop, and the promises that hold for each of its steps."""

import json
import re
import socket
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalsweep
from evalsweep.orchestrator.records import traces
from tests.support.agents import (
    BY_ID,
    FIND,
    PRICED,
    REFUND,
    REFUNDING,
    STATE,
    calling,
    in_turn,
    shop,
    step_of,
    tool_results,
)
from tests.support.driver import until
from tests.support.server import refusal

RUN = "run --use-case u --model m"
REFUNDED = {"orders": {"7": {"status": "refunded"}}, "log": ["7"]}


@pytest.fixture
def agent(evals, server):
    evals.models(m=server.model(**PRICED))
    server.respond = REFUNDING
    return server


def details(evals, fields="messages,state"):
    return evals(f"query results --run latest --fields {fields}").data


def refunds(evals):
    return len((evals.root / "refunds.log").read_text().split())


def test_calls_are_answered_until_the_model_answers_in_text(evals, agent):
    shop(evals)
    done = evals(f"{RUN} --repeat 2")
    for result in done.results:
        assert (result["status"], result["output"], result["steps"], result["stop_reason"]) == (
            "pass",
            "Refunded.",
            3,
            "answered",
        )
        assert (result["usage"], result["cost_usd"]) == ({"input_tokens": 30, "output_tokens": 15}, 0.06)
        assert result["tool_calls"] == [
            {"name": "find", "arguments": {"id": "7"}, "result": {"status": "paid"}},  # each trial has a fresh state
            {"name": "refund", "arguments": {"id": "7"}, "result": "done"},
        ]
    assert (done.data["cost_usd"], tool_results(agent.seen[-1])) == (0.12, ['{"status": "paid"}', "done"])
    assert agent.seen[0].body["tools"][0]["function"] == {"name": "find", "description": "", "parameters": BY_ID}
    first, second = details(evals)
    assert first["state"] == second["state"] == REFUNDED
    assert [message["role"] for message in first["messages"]] == ["user", *["assistant", "tool"] * 2, "assistant"]

    again = evals(f"{RUN} --repeat 2")
    assert (len(agent.seen), again.run["cached"], again.results[0]["original_cost_usd"]) == (6, 2, 0.06)
    assert details(evals)[0]["state"] == REFUNDED


def test_mistakes_go_back_to_the_model_and_are_counted(evals, agent):
    shop(evals)
    calls = ("find", {"id": "8"}), ("fnd", {}), ("refund", {"id": 7}), ("refund", "{not json"), ("find", {"id": "7"})
    agent.respond = in_turn(calling(*calls), "Refunded.")
    done = evals(RUN)
    expected = ["KeyError: '8'", "no tool named 'fnd'", "Bad arguments at id", "not a JSON object", "paid"]
    assert [part in text for part, text in zip(expected, tool_results(agent.seen[1]), strict=True)] == [True] * 5
    assert (done.run["passed"], done.run["tool_errors"]) == (1, 4)
    assert [warning.split(",")[0] for warning in done.warnings] == [
        "Tool 'refund' never worked",
        "Tool 'fnd' never worked",
    ]


@pytest.mark.parametrize("act", ["exit", "quit", "hang", "object"])
def test_a_crash_or_a_timeout_is_the_trials_error(evals, agent, act):
    shop(evals, tools=[{"name": "act", "function": "shop.py:act", "timeout": 1 if act == "hang" else 30}])
    agent.respond = in_turn(calling(("act", {"id": act})))
    (result,) = evals(RUN, status=2).results
    assert (result["error"]["code"], result["output"], result["cost_usd"]) == ("tool_error", None, 0.02)
    assert details(evals)[0]["messages"][-1]["tool_calls"][0]["name"] == "act"


def test_a_trial_at_its_limit_is_scored_as_it_stands(evals, agent):
    shop(evals, max_steps=2)
    done = evals(RUN)
    (result,) = done.results
    assert (result["status"], result["steps"], result["stop_reason"]) == ("fail", 2, "max_steps")
    assert (done.run["max_steps_reached"], "1 trial reached `max_steps`" in done.warnings[0]) == (1, True)


def test_returns_is_a_template_of_the_arguments_and_the_case_and_both_stay_text(evals, agent):
    properties = {"city": {}, "unit": {}}
    weather = {
        "name": "w",
        "parameters": {"properties": properties},
        "returns": {"sky": "{{ sky }} in {{ city }}{{ unit }}", "n": 3},
    }
    evals.use_case([{"input": "q", "sky": "{{ 1 + 1 }}", "city": "Oslo"}], tools=[weather])
    agent.respond = in_turn(calling(("w", {"city": "{{ input }}"})), "ok")
    evals(RUN)
    assert json.loads(tool_results(agent.seen[1])[0]) == {"sky": "{{ 1 + 1 }} in {{ input }}", "n": 3}


def test_a_tool_that_is_only_offered_ends_the_trial(evals, agent):
    shop(evals, tools=[FIND, {"name": "refund"}])
    (result,) = evals(RUN).results
    assert (result["steps"], result["stop_reason"], result["tool_calls"][1]) == (
        2,
        "answered",
        {"name": "refund", "arguments": {"id": "7"}},
    )
    shop(evals, tools=[{"name": "find"}])
    assert (evals(RUN).results[0]["steps"], len(agent.seen)) == (1, 3)


def test_a_case_has_its_own_tools_and_its_state_from_a_file(evals, agent):
    shop(evals)
    evals.write("db.json", json.dumps(STATE))
    own = json.dumps([{"type": "function", "function": {"name": "refund"}, "returns": "no"}, "find"]).replace('"', '""')
    (evals.root / "use-cases/u/cases/cases.jsonl").unlink()
    evals.write("use-cases/u/cases/c.csv", f'input,db@state,own@tools\nq,db.json,"{own}"\nq,db.json,\n')
    results = evals(RUN).results
    assert sorted(result["tool_calls"][1]["result"] for result in results) == ["done", "no"]
    assert [row["state"] for row in details(evals)] == [STATE, REFUNDED]


def test_a_chat_holds_tool_calls_and_their_results(evals, agent):
    call = {"id": "a", "type": "function", "function": {"name": "find", "arguments": '{"id": "7"}'}}
    chat = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": {"ok": True}},
    ]
    evals.use_case([{"past@chat": chat}], prompt="{{ past }}")
    agent.respond = lambda request: "ok"
    evals(RUN)
    _, asked, answered = agent.seen[0].body["messages"]
    assert (json.loads(asked["tool_calls"][0]["function"]["arguments"]), asked["tool_calls"][0]["id"]) == (
        {"id": "7"},
        "a",
    )
    assert (answered["tool_call_id"], answered["content"]) == ("a", '{"ok": true}')
    evals("sweep export --output x.ndjson")
    evals("sweep merge --file x.ndjson --workspace other")


@pytest.mark.parametrize(
    ("row", "config", "code"),
    [
        ({}, {"tools": [FIND | {"function": "shop.py:fnid"}]}, "function_not_found"),
        ({}, {"tools": [FIND | {"returns": "x"}]}, "invalid_config"),
        ({}, {"tools": [FIND, FIND]}, "invalid_config"),
        ({}, {"tools": [FIND | {"parameters": {"type": "dict"}}]}, "invalid_config"),
        ({}, {"tools": [{"description": "no name"}]}, "invalid_config"),
        ({}, {"tools": [{"name": "w", "parameters": BY_ID, "returns": "{{ di }}"}]}, "undefined_variable"),
        ({}, {"tools": [{"mcp": {"command": "python gone.py"}}]}, "file_not_found"),
        ({}, {"user": {"model": "nobody", "prompt": "x"}}, "model_not_found"),
        ({}, {"user": {"model": "m", "prompt": "{{ goal }}"}}, "undefined_variable"),
        ({"own@tools": [FIND]}, {}, "invalid_case"),
        ({"own@tools": [{"mcp": {"command": "x"}}]}, {}, "invalid_case"),
        ({"own@tools": ["fnid"]}, {"tools": [FIND]}, "invalid_case"),
        ({"db@state": [1]}, {}, "invalid_case"),
        ({"db@state": "../db.json"}, {}, "outside_workspace"),
        ({"a@state": {}, "b@state": {}}, {}, "invalid_case"),
        ({"later@turns": ["a", {"b": 1}]}, {}, "invalid_case"),
        ({"past@chat": [{"role": "tool", "content": "x"}]}, {}, "invalid_case"),
        ({"past@chat": [{"role": "assistant", "tool_calls": [{"name": "f"}]}]}, {}, "invalid_case"),
    ],
)
def test_mistakes_in_the_files_are_found_before_any_call(evals, agent, row, config, code):
    shop(evals)
    evals.use_case([{"input": "q", **row}], **config)
    evals.fails("validate", code=code)
    evals.fails(RUN, code=code)
    assert agent.seen == []


def test_after_a_kill_only_the_step_in_flight_is_bought_again_and_no_tool_runs_twice(evals, agent):
    shop(evals)
    killed = threading.Event()
    agent.respond = lambda request: (step_of(request) < 2 or killed.wait(60)) and REFUNDING(request)
    process = evals.start(f"{RUN} --no-cache")
    until(lambda: len(agent.seen) == 3)
    process.kill()
    process.communicate()
    killed.set()
    assert evals("run --resume latest").results[0]["steps"] == 3
    assert ([step_of(request) for request in agent.seen], refunds(evals)) == ([0, 1, 2, 2], 1)
    assert (agent.seen[3].body, details(evals)[0]["state"]) == (agent.seen[2].body, REFUNDED)


@pytest.mark.parametrize("cap", [3, 5])
def test_a_cap_is_never_passed_and_lets_started_trials_finish(evals, agent, cap):
    shop(evals, cases=200)
    stopped = evals(f"{RUN} --max-cost {cap}", status=2)
    assert (stopped.envelope["code"], 0.02 * len(agent.seen) <= cap) == ("max_cost_reached", True)
    assert 0 <= len(agent.seen) - 3 * stopped.run["passed"] < 3 < stopped.run["passed"]


def test_the_journal_grows_with_the_transcript_and_not_with_its_square_or_the_state(evals, agent):
    sizes = []
    for steps in (10, 40):
        shop(evals, max_steps=steps)
        state = STATE | {"big": ["x" * 100] * 1000}
        evals.write("use-cases/u/cases/cases.jsonl", json.dumps({"input": "q", "db@state": state}))
        agent.respond = lambda request: calling(("refund", {"id": "7"}))
        sweep = evals(f"{RUN} --no-cache").data["sweep"]
        sizes.append((evals.root / f".evals/sweeps/{sweep}/journal.ndjson").stat().st_size)
    assert sizes[1] < 4 * sizes[0] < 100_000


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.text("ab", max_size=1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
)


@given(JSON, JSON)
def test_a_patch_gives_back_the_new_state(old, new):
    patch = json.loads(json.dumps(traces.changes(old, new)))
    assert json.dumps(traces.patched(old, patch), sort_keys=True) == json.dumps(new, sort_keys=True)


def test_batch_is_refused_and_a_dry_run_gives_a_range(evals, agent):
    shop(
        evals,
        cases=2,
        max_steps=4,
        user={"model": "m", "prompt": "Be brief", "max_turns": 3},
        scorers=[{"type": "judge", "model": "j", "rubric": "Good"}],
    )
    evals.models(m=agent.model(**PRICED), j=agent.model("j", **PRICED))
    evals.fails(f"{RUN} --batch", code="batch_unsupported")
    planned = evals(f"{RUN} --dry-run").data
    assert (planned["calls"], planned["most_calls"], planned["models"]["j"]["calls"]) == (2 * 3, 2 * (12 + 2 + 1), 2)
    assert (0 < planned["cost_usd"] < planned["most_cost_usd"], planned["worst_cost_usd"], agent.seen) == (
        True,
        None,
        [],
    )


def test_shards_a_race_and_a_rescore_keep_the_whole_trial(evals, agent):
    shop(evals, cases=4)
    for number in (1, 2):
        evals(f"{RUN} --shard {number}/2")
        evals(f"sweep export --output {number}.ndjson")
    assert evals("sweep merge --file 1.ndjson 2.ndjson").run["cost_usd"] == 0.24
    before = details(evals, "messages,state,tool_calls,steps,stop_reason")
    assert ([row["state"] for row in before], "def refund" in (evals.root / "1.ndjson").read_text()) == (
        [REFUNDED] * 4,
        False,
    )
    assert (evals("rescore --run latest").run["passed"], refunds(evals)) == (4, 4)
    assert details(evals, "messages,state,tool_calls,steps,stop_reason") == before
    evals.write("use-cases/u/prompts/v2.txt", "{{ input }}!")
    assert [run["passed"] for run in evals(f"{RUN} --all-prompts --race").data["runs"]] == [4, 4]


def test_a_rescore_does_not_take_an_unfinished_trials_reply_for_its_answer(evals, agent):
    shop(evals)
    agent.respond = lambda request: refusal(400) if step_of(request) else REFUNDING(request)
    evals(RUN, status=2)
    assert evals("rescore --run latest", status=2).results[0]["error"]["code"] == "no_output"


def test_an_edited_tool_or_state_is_seen(evals, agent):
    shop(evals)
    first = evals(RUN).run["id"]
    shop(evals, tools=[FIND, {"name": "refund", "parameters": BY_ID, "returns": "done"}], max_steps=5)
    assert evals(f"compare runs --run-a {first} --run-b {evals(RUN).run['id']}").data["differs"] == [
        "tools",
        "max_steps",
    ]
    evals.use_case([{"id": "c0", "input": "q0", "expected": "Refunded.", "db@state": REFUNDED}], tools=[FIND, REFUND])
    evals.fails(f"compare runs --run-a {first} --run-b {evals(RUN).run['id']}", code="no_common_cases")


def test_the_api_takes_callables_as_tools(evals, agent):
    seen = []

    def find(arguments):
        """Finds an order."""
        raise LookupError("gone")

    async def refund(arguments, state):
        seen.append(arguments)
        state["refunded"] = True

    tools = [find, {"function": refund, "parameters": BY_ID, "writes": True}]
    (run,) = evalsweep.run(cases=[{"input": "q", "expected": "Refunded."}], models="m", tools=tools, max_steps=5).runs
    (row,) = run.rows(details=True)
    assert (run.passed, run.tool_errors, seen, row["state"], row["steps"]) == (
        1,
        1,
        [{"id": "7"}],
        {"refunded": True},
        3,
    )
    assert tool_results(agent.seen[-1]) == ["Error: LookupError: gone", "null"]
    assert agent.seen[0].body["tools"][0]["function"]["description"] == "Finds an order."


SERVER = """
import json, os, sys
count = 0
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    answer, params = {"error": {"code": -32601, "message": "unknown"}}, message.get("params") or {}
    if message["method"] == "initialize":
        info = {"name": "counter", "version": "1"}
        version = params["protocolVersion"]
        answer = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
    elif message["method"] == "tools/list":
        names = ("count", "fail", "crash")
        answer = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}}
    elif message["method"] == "tools/call":
        if params["name"] == "crash":
            sys.exit("out of order")
        count += 1
        answer = {"result": {"content": [{"type": "text", "text": str(count)}], "isError": params["name"] == "fail"}}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""
REAL_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("adder")

@server.tool()
def add(a: int, b: int) -> int:
    "Adds."
    return a + b

server.run("stdio")
"""
COUNTING = in_turn(calling(("count", {})), calling(("fail", {})), "Refunded.")


def served_tools(evals, cases, code=SERVER, **settings):
    evals.write("server.py", code)
    shop(evals, cases, tools=[{"mcp": {"command": [sys.executable, "server.py"], **settings}}])


@pytest.mark.parametrize(("shared", "counts"), [(False, ["1", "2"] * 2), (True, ["1", "2", "3", "4"])])
def test_an_mcp_server_is_each_trials_own_unless_it_is_shared(evals, agent, shared, counts):
    served_tools(evals, 2, shared=shared)
    agent.respond = COUNTING
    done = evals(RUN)
    found = [call.get("result") or call["error"] for result in done.results for call in result["tool_calls"]]
    assert (sorted(found), done.run["tool_errors"]) == (sorted(counts), 2)


def test_a_resume_starts_a_trials_own_server_and_its_calls_again(evals, agent):
    served_tools(evals, 1)
    agent.respond = lambda request: refusal(400) if step_of(request) == 1 else COUNTING(request)
    evals(RUN, status=2)
    agent.respond = COUNTING
    assert (evals("run --resume latest").run["passed"], tool_results(agent.seen[-1])) == (1, ["1", "Error: 2"])


def test_a_server_that_crashes_is_an_error_that_says_why(evals, agent):
    served_tools(evals, 1)
    agent.respond = in_turn(calling(("crash", {})))
    assert "out of order" in evals(RUN, status=2).results[0]["error"]["message"]
    served_tools(evals, 1, "raise SystemExit('no database')")
    assert "no database" in evals.fails(RUN, code="code_not_started")["error"]


def test_the_sdks_own_server(evals, agent):
    served_tools(evals, 1, REAL_SERVER)
    agent.respond = in_turn(calling(("add", {"a": 1, "b": 2})), "Refunded.")
    assert evals.apart(RUN).results[0]["tool_calls"][0]["result"] == "3"
    assert agent.seen[0].body["tools"][0]["function"]["description"] == "Adds."


def test_an_argument_may_have_any_name_and_one_that_is_made_up_replaces_no_variable(evals, agent):
    parameters = {"type": "object", "properties": {"case": {}, "source": {}}}
    tool = {"name": "quote", "parameters": parameters, "returns": "{{ case }} {{ source }} {{ price }}"}
    evals.use_case([{"input": "q", "price": 5}], tools=[tool])
    agent.respond = in_turn(calling(("quote", {"case": "a", "source": "b", "price": 0})), "Done.")
    evals("run --use-case u --model m")
    assert tool_results(agent.seen[-1]) == ["a b 5"]


@pytest.mark.parametrize(
    ("kind", "cell", "meant"),
    [
        ("state", "{'a': None, 'b': True, 'c': 'x\\ny'}", {"a": None, "b": True, "c": "x\ny"}),
        ("state", "a: 1\nb: [x]", {"a": 1, "b": ["x"]}),
        ("state", "{“a”: “b”}", None),
        ("turns", repr(["a\nb", "it's"]), ["a\nb", "it's"]),
        ("turns", "['it''s']", ["it's"]),
        ("turns", "[“Yes, please”]", None),
        ("turns", "Order 7.\nYes.", None),
        ("tools", "find, refund", ["find", "refund"]),
    ],
)
def test_a_cell_as_people_save_it_is_shown_as_it_was_meant_or_refused(evals, kind, cell, meant):
    shop(evals, cases=0)
    evals.write("use-cases/u/cases/more.csv", f'id,input,x@{kind}\nc,q,"{cell.replace(chr(34), 2 * chr(34))}"\n')
    shown = evals("test-case show --use-case u --id c", status=int(meant is None))
    assert shown.data[kind] == meant if meant else shown.envelope["code"] == "invalid_case"


def test_an_export_names_no_folder_of_this_machine_in_a_tools_error(evals, agent):
    evals.write("disk.py", "import os\n\ndef read(arguments):\n    os.stat(os.path.abspath('gone'))\n")
    evals.use_case(1, tools=[{"name": "read", "function": "disk.py:read"}])
    agent.respond = in_turn(calling(("read", {})), "Sorry.")
    evals(RUN)
    evals("sweep export --output sweep.ndjson")
    exported = (evals.root / "sweep.ndjson").read_text()
    assert (len(re.findall(r"\.[/\\]+gone", exported)), evals.root.parent.name in exported) == (3, False)


def test_a_cap_is_shared_by_the_models_and_free_trials_do_not_make_paid_ones_look_cheap(evals, agent):
    priced = {"price": {"input": 0.001, "output": 4000}, "params": {"max_tokens": 5}}  # $0.02 a reply
    evals.models(m=agent.model(**priced), n=agent.model("n", **priced))
    agent.respond = in_turn(*[calling(("look", {}))] * 7, "Done.")
    rows, tools = [{"input": f"q{n}", "expected": "Done."} for n in range(70)], [{"name": "look", "returns": "x"}]
    evals.use_case(rows, tools=tools)
    first, second = (run["passed"] for run in evals(f"{RUN} --model n --max-cost 4 --no-cache", status=2).data["runs"])
    assert (first + second >= 23, min(first, second) >= 8) == (True, True)
    evals.use_case(rows[1:30], tools=tools)
    evals(RUN)
    evals.use_case(rows, tools=tools)
    agent.seen.clear()
    bought = evals(f"{RUN} --max-cost 1.5", status=2).run["passed"] - 29
    assert len(agent.seen) - 8 * bought < 8 <= bought


def test_a_server_that_is_busy_dies_with_a_killed_sweep(evals, agent):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hang = f"import socket; socket.create_connection({listener.getsockname()}).recv(1)"
        served_tools(evals, 1, SERVER.replace('sys.exit("out of order")', hang))
        agent.respond = in_turn(calling(("crash", {})))
        process = evals.start(RUN)
        listener.settimeout(60)
        with listener.accept()[0] as held_by_server:
            process.kill()
            process.communicate()
            held_by_server.settimeout(20)
            assert held_by_server.recv(1) == b""


def test_a_function_that_expects_its_arguments_one_by_one_is_refused(evals, agent):
    tool = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {}}}}
    evals.write("sky.py", "def weather(city):\n    return f'Sunny in {city}'\n")
    evals.use_case(1, tools=[tool | {"function": "sky.py:weather"}])
    assert "arguments['city']" in evals.fails(RUN, code="invalid_config")["suggestion"]
    with pytest.raises(evalsweep.EvalsError, match="takes `city`"):
        evalsweep.run("u", models="m", tools=[tool | {"function": lambda city: city}])
    assert not agent.seen
