"""`prompt optimize`, against a model that does better when its prompt says CAREFUL."""

import json
import re
import signal
import zlib
from collections import Counter

import pytest
import yaml

import evalsweep
from tests.support.platforms import needs_signals
from tests.support.server import chat_reply, refusal

OPTIMIZE = "prompt optimize --use-case u --model m --reflect-with r --version v2"
PRICED = {"price": {"input": 1000, "output": 1000}, "params": {"max_tokens": 5}}
GOOD = "Be CAREFUL.\n{{ input }}"
FIRST = "Answer.\n{{ input }}"


def rows(count):
    return [{"id": f"c{n}", "input": f"<q{n}> " + f"w{n} " * 15, "expected": f"a{n}"} for n in range(count)]


def fence(text):
    return f"Some thoughts.\n```text\n{text}\n```\nDone."


@pytest.fixture
def world(evals, server):
    """`proposals` are the reflecting model's replies, of which the last is repeated."""

    def respond(request):
        said = "\n".join(message["content"] for message in request.body["messages"])
        if request.body["model"] == "r":
            number = int(re.search(r"proposal (\d+)", said)[1])
            return server.proposals[min(number, len(server.proposals)) - 1]
        is_right = zlib.crc32(said.encode()) % 100 < (95 if "CAREFUL" in said else 40)
        usage = {"prompt_tokens": len(said) // 10, "completion_tokens": 1}
        return chat_reply("a" + re.search(r"<q(\d+)>", said)[1] if is_right else "no idea", usage=usage)

    server.respond, server.proposals = respond, [fence(GOOD)]
    evals.models(
        m=server.model("m", **PRICED), r=server.model("r", price={"input": 1, "output": 1}, params={"max_tokens": 500})
    )
    evals.use_case(rows(100), prompt=FIRST)
    return server


def sent_to(server, model):
    return [request for request in server.seen if request.body["model"] == model]


def ids_in(evals, split):
    return {row["id"] for row in evals(f"test-case list --use-case u --split {split}").data}


def test_a_metric_that_needs_repeats_is_no_obstacle(evals, world):
    evals.use_case(rows(100), prompt=FIRST, metrics=["pass^4"])
    assert evals(f"{OPTIMIZE} --max-calls 300").data["verdict"] == "better"


def test_a_better_prompt_is_found_without_the_test_cases_and_written(evals, world):
    found = evals(f"{OPTIMIZE} --max-calls 300").data
    assert (found["verdict"], found["written"], found["calls"]) == ("better", True, len(world.seen))
    assert len(world.seen) <= 300
    assert (evals.root / "use-cases/u/prompts/v2.txt").read_text() == found["content"] == GOOD + "\n"
    assert yaml.safe_load((evals.root / "use-cases/u/config.yaml").read_text()) == {"splits": {"dev": 0.6, "test": 0.4}}

    test = ids_in(evals, "test")
    is_test = [bool({f"c{n}" for n in re.findall(r"<q(\d+)>", one.prompt)} & test) for one in world.seen]
    assert is_test == sorted(is_test) and sum(is_test) == 2 * len(test) == 2 * found["cases"]
    assert all(part in sent_to(world, "r")[0].prompt for part in ("Output: no idea", "Expected: a", "Scorer exact: "))

    compared = evals("compare runs --run-a m/v1 --run-b m/v2 --split test").data
    assert [compared[name] for name in ("delta", "ci", "prompts_tried")] == [found["delta"], found["ci"], 2]
    assert len(evals("query runs").data) == 2
    assert found["cost_per_call_usd"]["delta"] == pytest.approx(found["tokens_per_call"]["delta"] / 1000, abs=1e-4)

    assert evals(f"{OPTIMIZE} --max-calls 300").data == found
    assert evals("run --use-case u --model m --split test").run["cached"] == len(test)
    assert len(world.seen) == found["calls"]
    spent = {row["model"]: row["cost_usd"] for row in evals("query spend --per model").data}
    assert (sum(spent.values()), spent["r"] > 0) == (pytest.approx(found["cost_usd"]), True)
    assert evals("sweep prune --before 2100-01-01 --yes").data["deleted"] == 3


def test_a_prompt_that_is_better_on_dev_alone_is_shown_and_written_only_by_force(evals, world):
    evals.use_case(rows(100), prompt=FIRST, splits={"dev": 0.5, "test": 0.5})
    respond, test = world.respond, {f"<q{case[1:]}>" for case in ids_in(evals, "test")}
    world.respond = lambda request: "no idea" if test & set(request.prompt.split()) else respond(request)
    found = evals(f"{OPTIMIZE} --max-calls 400").data
    assert found["dev_score"]["delta"] > 0
    assert (found["verdict"], found["written"], len(evals("prompt list").data)) == ("inconclusive", False, 1)
    calls = len(world.seen)
    assert evals(f"{OPTIMIZE} --max-calls 400 --force").data["written"]
    assert (evals("prompt show --version v2").data["content"].strip(), len(world.seen)) == (
        found["content"].strip(),
        calls,
    )


def test_a_proposal_that_breaks_a_rule_is_never_run(evals, world):
    evals.use_case(rows(100), prompt=FIRST, splits={"dev": 0.5, "test": 0.5})
    evals.write("use-cases/u/notes.txt", "notes")
    copied = next(row for row in rows(100) if row["id"] in ids_in(evals, "dev"))["input"]
    broken = {
        GOOD: "no prompt in a code fence",
        fence("Be CAREFUL."): "drops the variable `input`",
        fence("CAREFUL {# {{ input }} #}"): "drops the variable `input`",
        fence(GOOD + "{{ expected }}"): "adds the variable `expected`",
        fence(GOOD + "{% if %}"): "not a valid template",
        fence(GOOD + "{{ input.nothing }}"): "not a valid template",
        fence(GOOD + "{% include 'notes.txt' %}"): "reads another file",
        fence(GOOD + "x" * 4000): "the limit is 4,000",
        fence(GOOD + "{% for _ in 'x' * 99 %}{{ input }}{% endfor %}"): "once it is filled in",
        fence(GOOD + copied.upper().replace(" ", "\n")): "copies from a case",
    }
    world.proposals = [*broken, chat_reply(fence(GOOD), finish="length")]
    done = evals(f"{OPTIMIZE} --max-calls 400 --force")
    refusals = [event["message"] for event in done.events if "refused" in event.get("message", "")]
    assert all(why in message for why, message in zip([*broken.values(), "cut off"], refusals, strict=False))
    wanted = {"verdict": "inconclusive", "delta": None, "ci": None, "written": False, "proposals": 20, "refused": 20}
    assert {name: done.data[name] for name in wanted} == wanted
    assert not any("CAREFUL" in request.prompt for request in sent_to(world, "m"))
    assert "refused, since it drops" in sent_to(world, "r")[2].prompt


@pytest.mark.parametrize(
    ("flag", "proposal", "position"), [("", "Be CAREFUL:\n```\nx\n```", 0), ("--message 2", GOOD, 1)]
)
def test_one_message_of_a_chat_is_rewritten(evals, world, flag, proposal, position):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{ input }}"}]
    evals.write("use-cases/u/prompts/v1.5.yaml", messages)
    world.proposals = [fence(proposal)]
    assert evals(f"{OPTIMIZE} --max-calls 200 {flag}").data["prompt"] == "v1.5"
    messages[position]["content"] = proposal
    assert yaml.safe_load((evals.root / "use-cases/u/prompts/v2.yaml").read_text()) == messages


@pytest.mark.parametrize("cap", ["--max-calls 32", "--max-calls 70", "--max-cost 0.9", "--max-cost 2"])
def test_a_cap_covers_the_search_and_the_test(evals, world, cap):
    found = evals(f"{OPTIMIZE} {cap}").data
    flag, most = cap.split()
    assert 0 < (len(world.seen) if flag == "--max-calls" else found["cost_usd"]) <= float(most)
    assert found["cases"] >= 6


@needs_signals
def test_a_resume_buys_nothing_twice_and_ends_as_an_unbroken_search(evals, world):
    world.proposals = [fence("Reply.\n{{ input }}"), fence(GOOD), fence("So.\n" + GOOD)]
    line, respond = f"{OPTIMIZE} --max-calls 300", world.respond
    evals.models(m=world.model("m", cache=False, concurrency=1), r=world.model("r", cache=False))
    unbroken, calls = evals(f"{line} --version v0").data, len(world.seen)
    for path in sorted((evals.root / ".evals").rglob("*"), reverse=True):
        path.rmdir() if path.is_dir() else path.unlink()
    world.seen.clear()
    processes = []
    for after, how in ((45, signal.SIGINT), (100, signal.SIGKILL), (calls - 20, signal.SIGTERM)):

        def stopping(request, after=after, how=how):
            if len(world.seen) == after:
                processes[-1].send_signal(how)
                world.closing.wait(0.3)  # or the last calls could end before the signal is seen
            return respond(request)

        world.respond = stopping
        processes.append(evals.start(line))
        done = evals.finish(processes[-1], status=None)
        assert how == signal.SIGKILL or "same command" in done.envelope["suggestion"]
    found = evals(line).data
    assert [found[name] for name in ("content", "delta", "calls")] == [unbroken["content"], unbroken["delta"], calls]
    assert len(world.seen) - calls in (0, 1)  # the call that was in flight at the kill


def test_a_refused_key_stops_the_search_and_loses_nothing(evals, world):
    respond = world.respond
    world.respond = lambda request: refusal(401) if request.body["model"] == "r" else respond(request)
    evals.fails(f"{OPTIMIZE} --max-calls 200", code="auth_failed")
    world.respond = respond
    assert evals(f"{OPTIMIZE} --max-calls 200 ").data["verdict"] == "better"
    assert max(Counter(request.raw for request in sent_to(world, "m")).values()) == 1


def test_a_candidates_errors_on_the_test_count_against_it(evals, world):
    evals.use_case(rows(100), prompt=FIRST, splits={"dev": 0.5, "test": 0.5}, gate={"fail_under": 1})
    respond, bad = world.respond, {f"<q{case[1:]}>" for case in sorted(ids_in(evals, "test"))[:4]}

    def failing(request):
        is_bad = "CAREFUL" in request.prompt and any(mark in request.prompt for mark in bad)
        return refusal(400, "context_length_exceeded") if is_bad else respond(request)

    world.respond = failing
    found = evals(f"{OPTIMIZE} --max-calls 300").data
    assert (found["cases"], "0 on 4 cases" in found["note"]) == (len(ids_in(evals, "test")), True)
    assert found["score"]["after"] <= 1 - 4 / found["cases"] + 1e-4


def test_cases_that_always_fail_hold_up_the_verdict_once_and_count_as_calls(evals, world):
    respond, line = world.respond, f"{OPTIMIZE} --max-calls 400"

    def filtering(request):
        is_bad = request.body["model"] == "m" and re.search(r"<q\d*[05]>", request.prompt)
        return refusal(400, "content_filter") if is_bad else respond(request)

    world.respond = filtering
    evals.fails(line, code="trial_errors", status=2)
    found, answered = evals(line).data, [case for case in ids_in(evals, "test") if case[-1] not in "05"]
    assert (found["verdict"], found["cases"], found["calls"]) == ("better", len(answered), len(world.seen))
    assert (evals(f"{line} --force").data, len(world.seen)) == (found, found["calls"])


def test_one_rejected_reflection_does_not_end_the_search(evals, world):
    world.proposals = ["No fence.", refusal(400, "content_filter"), fence(GOOD)]
    done = evals(f"{OPTIMIZE} --max-calls 300")
    assert done.data["verdict"] == "better" and any("no proposal 2" in warning for warning in done.warnings)


def test_a_dear_reflecting_model_is_allowed_for(evals, world):
    dear = world.model("r", price={"input": 1, "output": 1000}, params={"max_tokens": 1000})
    evals.models(m=world.model("m", **PRICED), r=dear)
    found = evals(f"{OPTIMIZE} --max-cost 1").data
    assert (found["proposals"], "Raise the cap" in found["note"]) == (0, True)
    found = evals(f"{OPTIMIZE} --max-cost 2.2").data
    assert found["proposals"] and found["cost_usd"] <= 2.2


def test_a_candidate_that_knows_a_test_case_by_heart_is_not_tested(evals, world):
    evals.use_case(rows(100), prompt=FIRST, splits={"dev": 0.5, "test": 0.5})
    known = next(row for row in rows(100) if row["id"] in ids_in(evals, "test"))["input"]
    world.proposals = [fence(GOOD + known.partition(">")[2])]
    found = evals(f"{OPTIMIZE} --max-calls 300").data
    assert (found["verdict"], found["written"], "copies from a test" in found["note"]) == ("inconclusive", False, True)


def test_a_dev_case_that_repeats_a_test_case_is_sealed_too(evals, world):
    evals.use_case([*rows(60), *(row | {"id": row["id"] + "b"} for row in rows(60))], prompt=FIRST)
    assert any("left out" in warning for warning in evals(f"{OPTIMIZE} --max-calls 300").warnings)
    shown = {f"c{n}" for request in sent_to(world, "r") for n in re.findall(r"<q(\d+)>", request.prompt)}
    assert shown and shown.isdisjoint(case.removesuffix("b") for case in ids_in(evals, "test"))


def test_an_agents_transcripts_and_a_judges_reasons_are_learnt_from(evals, world):
    rules = [{"when": "CAREFUL", "say": "fine"}, {"when": "<q", "call": {"name": "look"}, "say": "saw {{ result }}"}]
    verdicts = [{"when": "fine", "say": json.dumps({"reason": "ok", "pass": True})}]
    judge = {"rules": verdicts, "reply": json.dumps({"reason": "too hasty", "pass": False}), "max_tokens": 50}
    evals.models(
        m={"provider": "mock", "params": {"rules": rules, "max_tokens": 50}, "price": PRICED["price"]},
        j={"provider": "mock", "params": judge, "price": {"input": 1, "output": 1}},
        r=world.model("r", **PRICED),
    )
    scorers = [{"type": "judge", "model": "j", "rubric": "Good?"}]
    evals.use_case(rows(40), prompt=FIRST, tools=[{"name": "look", "returns": "a wall"}], scorers=scorers)
    found = evalsweep.optimize("u", model="m", reflect_with="r", version="v2", max_calls=400, max_cost=50)
    assert (found.verdict, found.delta, found.calls <= 400) == ("better", 1, True)
    assert all(part in world.seen[0].prompt for part in ("[result look] a wall", "too hasty"))


def test_splits_of_other_names_are_refused(evals, world):
    evals.use_case(rows(100), prompt=FIRST, splits={"train": 0.5, "test": 0.5})
    assert "Rename" in evals.fails(f"{OPTIMIZE} --max-calls 99", code="split_not_found")["suggestion"]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", "usage"),
        ("--max-calls 20", "usage"),
        ("--max-calls 99 --message 2", "usage"),
        ("--max-calls 99 --version v1 --force", "already_exists"),
        ("--max-calls 99 --version v0 --force", "already_exists"),
        ("--max-calls 99 --version ../v3", "invalid_name"),
        ("--max-calls 99 --reflect-with nobody", "model_not_found"),
        ("--max-cost 1 --reflect-with openai-compatible:x", "unknown_price"),
    ],
)
def test_a_mistake_changes_nothing_and_costs_nothing(evals, world, flags, code):
    evals.write("use-cases/u/prompts/v0.txt", "{{ input }}")
    before = {name: text for name, text in evals.files().items() if not name.startswith(".evals")}
    evals.fails(f"{OPTIMIZE} {flags}", code=code)
    assert (before.items() <= evals.files().items(), world.seen) == (True, [])
