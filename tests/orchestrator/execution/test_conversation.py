"""Scripted turns, a simulated user, and apps that keep a session or report what they did."""

import pytest

import evalsweep
from tests.support.agents import PRICED, REFUNDING, calling, shop, step_of
from tests.support.server import chat_reply, refusal

RUN = "run --use-case u --model m"
USER = {"model": "sim", "prompt": "You want {{ input }}.", "max_turns": 3}


@pytest.fixture
def talk(evals, server):
    """`m` numbers its replies, and `sim` says what `talk.user` gives for the number of replies that it has heard."""
    evals.models(m=server.model(**PRICED), sim=server.model("sim", **PRICED))
    server.agent, server.user = lambda request: f"reply {step_of(request) + 1}", lambda heard: f"more {heard}"
    server.respond = lambda request: (
        server.agent(request) if request.body["model"] == "m" else server.user(step_of(request))
    )
    return server


def said(request):
    return [(message["role"], message["content"]) for message in request.body["messages"]]


@pytest.mark.parametrize("turns", [["b", "c"], '["b", "c"]', [{"role": "user", "content": "b"}, "c"]])
def test_each_later_turn_follows_the_models_real_reply(evals, talk, turns):
    evals.use_case([{"input": "a", "later@turns": turns, "expected": "reply 3"}])
    (result,) = evals(RUN).results
    assert (result["status"], result["steps"], result["stop_reason"]) == ("pass", 3, "answered")
    assert [text for _, text in said(talk.seen[-1])] == ["a", "reply 1", "b", "reply 2", "c"]


def test_a_cell_with_one_message_is_one_turn_and_a_blank_one_is_none(evals, talk):
    evals.use_case(
        [
            {"id": "one", "input": "a", "later@turns": "Yes, see my notes.json"},
            {"id": "none", "input": "a", "later@turns": ""},
        ]
    )
    assert {case: result["steps"] for case, result in evals(RUN).by_case.items()} == {"one": 2, "none": 1}


def test_a_simulated_user_goes_on_to_its_limit_and_its_cost_is_apart(evals, talk):
    evals.use_case([{"input": "a", "expected": "reply 3"}], user=USER)
    done = evals(RUN)
    (result,) = done.results
    assert (result["status"], result["stop_reason"], result["cost_usd"], result["user_cost_usd"]) == (
        "pass",
        "max_turns",
        0.06,
        0.04,
    )
    assert (done.run["cost_usd"], done.run["user_cost_usd"], done.run["max_turns_reached"]) == (0.06, 0.04, 1)
    assert (done.data["cost_usd"], done.data["user_cost_usd"]) == (0.1, 0.04)
    assert (evals(RUN).data["cost_usd"], len(talk.seen)) == (0, 5)
    assert (evals(f"{RUN} --repeat 2").run["cached"], len(talk.seen)) == (1, 10)  # a repeat has a user of its own

    first = done.run["id"]
    evals.use_case([{"input": "a", "expected": "reply 3"}], user=USER | {"prompt": "Be rude."})
    assert evals(f"compare runs --run-a {first} --run-b {evals(RUN).run['id']}").data["differs"] == ["user"]


def test_the_user_sees_only_what_a_user_would_and_ends_the_talk(evals, talk):
    shop(evals, user=USER)
    (evals.root / "use-cases/u/prompts/v1.txt").unlink()
    evals.write(
        "use-cases/u/prompts/v1.yaml",
        [{"role": "system", "content": "Secret"}, {"role": "user", "content": "{{ input }}"}],
    )
    talk.agent, talk.user = REFUNDING, lambda heard: "Thanks. ###STOP###"
    (result,) = evals(RUN).results
    assert (result["status"], result["steps"], result["stop_reason"]) == ("pass", 3, "user_done")
    rules, _, *seen = said(talk.seen[-1])
    assert ("You want q0." in rules[1], seen) == (True, [("assistant", "q0"), ("user", "Looking.\n\nRefunded.")])
    assert "tools" not in talk.seen[-1].body


def test_max_steps_counts_for_each_turn_and_the_user_may_open(evals, talk):
    shop(evals, user=USER, max_steps=2)
    (evals.root / "use-cases/u/prompts/v1.txt").unlink()
    evals.write("use-cases/u/prompts/v1.yaml", [{"role": "system", "content": "Help"}])
    talk.agent = lambda request: "ok" if step_of(request) % 2 else calling(("find", {"id": "7"}))
    (result,) = evals(RUN).results
    assert (result["steps"], result["stop_reason"], said(talk.seen[1])[1]) == (6, "max_turns", ("user", "more 0"))


@pytest.mark.parametrize("failure", [refusal(400), "", chat_reply("I wou", finish="length")])
def test_the_users_failure_is_an_error_and_a_resume_goes_on_from_it(evals, talk, failure):
    evals.use_case([{"input": "a", "expected": "reply 3"}], user=USER)
    talk.user = lambda heard: failure if heard == 2 else "more"
    (result,) = evals(RUN, status=2).results
    assert (result["status"], result["score"], result["error"]["code"]) == ("error", None, "user_error")
    talk.user = lambda heard: "more"
    assert (evals("run --resume latest").run["passed"], len(talk.seen)) == (1, 6)


APP = """
def call(messages, case, session=None, state=None):
    state = {"turns": (state or {}).get("turns", 0) + 1, "sessions": [*(state or {}).get("sessions", []), session]}
    return {"output": f"turn {state['turns']} of {len(messages)}", "state": state}
"""


def test_an_app_keeps_a_session_and_its_state_for_each_trial(evals):
    evals.write("app.py", APP)
    evals.models(m={"provider": "python", "function": "app.py:call", "cache": True})
    evals.use_case([{"input": "a", "later@turns": ["b"], "expected": "turn 2 of 3"}])
    assert [evals(f"{RUN} --repeat 2").run[name] for name in ("passed", "cached")] == [2, 0]
    first, second = (row["state"]["sessions"] for row in evals("query results --run latest --fields state").data)
    assert (len(set(first)), len({*first, *second})) == (1, 2)


def test_what_an_app_reports_is_stored_apart_from_its_answer(evals):
    report = {
        "context": [{"id": "d1", "text": "Paris"}],
        "messages": [{"role": "assistant", "content": "Hmm"}],
        "state": {"n": 1},
        "metadata": {"index": "v2"},
    }
    calls = [{"name": "search", "arguments": {}, "result": "Paris"}, {"name": "log", "arguments": {}, "error": "down"}]

    def app(messages, case):
        return {"output": "Lyon", "tool_calls": calls, "sources": [], **report}

    sweep = evalsweep.run(cases=[{"input": "q", "expected": "Paris"}], models=app, scorers="contains")
    assert (sweep.runs[0].failed, any("`sources`" in warning for warning in sweep.warnings)) == (1, True)
    (row,) = evals("query results --run latest --fields output,tool_calls,context,messages,state,metadata").data
    assert row == {"output": "Lyon", "tool_calls": calls, **report}


def test_an_apps_unanswered_calls_go_through_the_loop(evals):
    def app(messages, case):
        if messages[-1]["role"] == "tool":
            return messages[-1]["content"]
        return {"output": "", "tool_calls": [{"name": "w", "arguments": {"city": "Oslo"}}]}

    tools = [{"name": "w", "returns": "Sunny in {{ city }}"}]
    evalsweep.run(cases=[{"input": "q", "expected": "Sunny in Oslo"}], models=app, tools=tools).assert_passed()


REMEMBERING = """
import os, time
SAID = {}

def call(messages, case, session):
    time.sleep(0.01)
    if messages[-1]["content"] == "c" and os.path.exists("broken"):
        raise ValueError("down")
    SAID[session] = SAID.get(session, "") + messages[-1]["content"]
    return SAID[session]
"""


@pytest.mark.parametrize("is_resumed", [False, True])
def test_an_app_that_keeps_its_sessions_in_memory_never_forgets_a_turn(evals, is_resumed):
    evals.write("app.py", REMEMBERING)
    evals.models(m={"provider": "python", "function": "app.py:call", "concurrency": 3})
    evals.use_case([{"input": f"{n}", "later@turns": ["b", "c"], "expected": f"{n}bc"} for n in range(30)])
    if is_resumed:
        broken = evals.write("broken", "")
        evals(RUN, status=2)
        broken.unlink()
    ran = evals("run --resume latest" if is_resumed else RUN)
    assert (ran.run["passed"], {result["steps"] for result in ran.results}) == (30, {3})


def test_a_callables_session_starts_again_in_a_resume(evals):
    said, is_down = {}, True

    def app(messages, case, session):
        said[session] = said.get(session, "") + messages[-1]["content"]
        if is_down and len(messages) > 1:
            raise ValueError("down")
        return said[session]

    evalsweep.run(cases=[{"input": "a", "later@turns": ["b"], "expected": "ab"}], models=app, scorers="exact")
    is_down = False
    assert evalsweep.run(resume="latest", models=app).runs[0].passed == 1


def test_a_rerun_pays_nothing_for_the_user_of_an_app_that_says_the_same(evals, talk):
    evals.write("app.py", "def call(messages, case):\n    return 'Hello.'\n")
    evals.models(m={"provider": "python", "function": "app.py:call"}, sim=talk.model("sim", **PRICED))
    evals.use_case(2, user=USER)
    assert [evals(RUN).run["user_cost_usd"] for _ in range(2)] == [0.08, 0]


def test_a_user_that_was_cached_or_rescored_is_compared_and_reported_at_its_price(evals, talk):
    evals.use_case([{"input": "a", "expected": "reply 3"}], user=USER)
    bought = evals(RUN).run["id"]
    for again in (RUN, f"rescore --run {bought}"):
        (result,) = evals(again).results
        assert (result["user_cost_usd"], result["original_user_cost_usd"]) == (0, 0.04)
        compared = evals(f"compare runs --run-a {bought} --run-b latest").data
        assert [compared[side]["user_cost_usd"] for side in "ab"] == [0.04, 0.04]
        assert all("$0.040" in evals(f"report --format {kind}").out for kind in ("markdown", "html"))


def test_what_an_app_reports_is_journaled_once_and_read_whole(evals):
    told = {"context": ["A PASSAGE"], "messages": [{"role": "user", "content": "A TURN"}], "metadata": {"n": "A NOTE"}}
    evals.write("app.py", f"def call(messages, case):\n    return {told | {'output': 'q0'}}\n")
    evals.models(m={"provider": "python", "function": "app.py:call"})
    evals.use_case(1)
    shown, elsewhere = "query results --run latest --fields context,messages,metadata", evals.root.parent / "home"
    for line in ("rescore --run latest", RUN):
        evals(RUN)
        journal = evals.root / ".evals/sweeps" / evals(line).data["sweep"] / "journal.ndjson"
        assert [journal.read_text().count(text) for text in ("A PASSAGE", "A TURN", "A NOTE")] == [1, 1, 1]
        assert evals(shown).data == [told]

    journal.write_text(journal.read_text().replace('"reply"', '"r????"', 1))  # the result goes with its reply
    assert evals("sweep show").run["pending"] == 1
    evals("run --resume latest")
    evals("sweep export --output sweep.ndjson")
    evals("sweep merge --file sweep.ndjson --workspace", elsewhere)
    assert evals(shown, "--workspace", elsewhere).data == [told]


def test_the_least_that_a_cached_conversation_may_cost_is_nothing(evals, talk):
    evals.use_case([{"input": "a", "later@turns": ["b"]}], user=USER)
    evals(RUN)
    estimate = evals(f"{RUN} --dry-run").data
    assert (estimate["calls"], estimate["cost_usd"], evals(RUN).data["cost_usd"]) == (0, 0, 0)


def test_a_gate_says_when_the_simulated_user_has_changed(evals, talk):
    cases = [{"input": "a", "expected": "reply 3"}]
    evals.use_case(cases, user=USER)
    evals(RUN)
    evals("baseline set --run latest --name main")
    assert not [warning for warning in evals(f"{RUN} --baseline main").warnings if "simulated user" in warning]
    evals.use_case(cases, user=USER | {"prompt": "You are in a hurry."})
    assert [warning for warning in evals(f"{RUN} --baseline main").warnings if "simulated user" in warning]


@pytest.mark.parametrize(
    "scorer",
    [
        {"type": "retrieval", "relevant": "docs"},
        {"type": "judge", "model": "m", "preset": "faithfulness"},
        {"type": "judge", "model": "m", "rubric": "It follows from {{ trial.context }}"},
    ],
)
def test_a_scorer_of_the_context_refuses_a_model_that_has_none_before_any_call(evals, talk, scorer):
    evals.use_case([{"input": "a", "docs": ["d1"]}], scorers=[scorer])
    assert ("`context`" in evals.fails(RUN, code="invalid_config")["error"], talk.seen) == (True, [])


def test_what_a_retrieving_tool_returns_is_the_context_also_when_scored_again(evals, served):
    tools = [
        {"name": "search", "returns": [{"id": "{{ q }}"}, {"id": "faq"}], "retrieves": True},
        {"name": "open", "returns": {"id": "page"}, "retrieves": True},
        {"name": "clock", "returns": {"id": "noon"}},
    ]
    rows = [{"id": name, "input": name, "docs": ["d1", "page", "noon", "d9"]} for name in ("looks", "guesses")]
    evals.use_case(rows, tools=tools, scorers=[{"type": "retrieval", "relevant": "docs"}])
    calls = calling(("search", {"q": "d1"}), ("search", "not JSON"), ("clock", {}), ("open", {}))
    served.respond = lambda request: calls if request.prompt == "looks" else "Done."
    for line in ("run --use-case u", "rescore --run latest"):
        assert {name: one["score"] for name, one in evals(line).by_case.items()} == {"looks": 0.5, "guesses": 0}
    (found,) = evals("query results --run latest --test-case looks --fields context").data
    assert found["context"] == [{"id": "d1"}, {"id": "faq"}, {"id": "page"}]
