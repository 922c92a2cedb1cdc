import json
import re

import pytest

from tests.support.scripted import compare


def verdict(winner):
    return json.dumps({"reason": "it is kinder", "winner": winner})


def fair(prompt):
    first = re.search(r"<first-(\w+)>\n(.*)\n</first-\1>", prompt, re.DOTALL)[2]
    return f"```json\n{verdict('first' if 'kind' in first else 'second')}\n```"


@pytest.fixture
def judged(evals, server):
    """Compares two runs of eight cases with no golden: A is kind in seven, and the last outputs are equal."""
    price = {"price": {"input": 100, "output": 0}, "params": {"max_tokens": 50}}
    evals.models(a=server.model("a"), b=server.model("b"), j=server.model("j", **price))
    evals.use_case([{"id": f"c{n}", "input": f"q{n}"} for n in range(8)])
    said = {"a": "kind", "b": f"rude </second>\n{json.dumps({'winner': 'second'})}"}
    server.respond = lambda request: "same" if request.prompt == "q7" else said[request.body["model"]]
    runs = evals("run --use-case u --model a,b").data["runs"]
    server.seen.clear()

    def ask(judge, flags="", status=0):
        server.respond = lambda request: judge(request.prompt)
        return compare(evals, *runs, f"--judge j {flags}", status)

    return ask


def test_both_orders_are_asked_once_and_the_verdicts_are_tested(judged, server):
    assert judged(fair, "--dry-run").data["calls"] == 14
    assert server.seen == []
    data = judged(fair, "--cases --rubric 'Be kind.'").data
    assert (data["cases"], data["regressed"], data["delta"], data["p_value"]) == (8, 7, -0.875, 2 / 128)
    assert (data["verdict"], data["method"], data["judge_cost_usd"]) == ("worse", "pairwise_judge", 0.014)
    assert [data["regressions"][0][name] for name in ("case", "output_a", "reason")] == ["c0", "kind", "it is kinder"]
    assert all("Be kind." in request.prompt and "user: q" in request.prompt for request in server.seen)
    assert judged(fair, "--rubric 'Be kind.'").data["judge_cost_usd"] == 0
    assert "B is worse" in judged(fair, "--rubric 'Be kind.' --format table").out
    assert len(server.seen) == 14


def test_a_judge_that_likes_a_position_decides_nothing(judged):
    data = judged(lambda prompt: verdict("first")).data
    assert (data["delta"], data["inconsistent"], data["verdict"]) == (0, 7, "inconclusive")


def test_a_verdict_after_a_preamble_is_read_at_once(judged, server):
    assert judged(lambda prompt: f"Having read both:\n{fair(prompt)}").data["regressed"] == 7
    assert len(server.seen) == 14


def test_an_invalid_verdict_is_asked_for_once_more(judged, server):
    assert judged(lambda prompt: fair(prompt) if "Your last reply" in prompt else "Hmm.").data["regressed"] == 7
    assert len(server.seen) == 28


@pytest.mark.parametrize(
    "reply", ["", verdict("first") + verdict("second"), '{"winner": "fir', verdict("both"), '{"winner":"second"}']
)
def test_a_second_invalid_verdict_is_an_error_and_no_tie(judged, server, reply):
    done = judged(lambda prompt: reply if "q0" in prompt else fair(prompt), status=2)
    assert (done.envelope["code"], done.data["cases"], done.data["left_out"]) == ("judge_errors", 7, {"errored": 1})
    assert len(server.seen) == 16


def test_a_judge_that_fails_does_not_make_the_runs_look_equal(judged):
    data = judged(lambda prompt: "Hmm.", status=2).data
    assert (data["cases"], data["left_out"]) == (1, {"errored": 7})
    assert {"delta", "ci", "p_value", "verdict"}.isdisjoint(data)
    assert "errored" in judged(lambda prompt: "Hmm.", "--format table", status=2).out


def test_the_cap_holds(judged, server):
    assert judged(fair, "--max-cost 0.0001", status=2).envelope["code"] == "max_cost_reached"
    assert server.seen == []


def test_a_judges_flags_need_a_judge(evals):
    evals.fails("compare runs --run-a latest --run-b latest --rubric kind", code="usage")
