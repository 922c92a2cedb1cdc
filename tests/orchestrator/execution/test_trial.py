"""A trial of several steps. No setting makes one yet, so these tests give the trial its follow-up."""

import pytest

from evalsweep.orchestrator.execution.trial import Trial
from evalsweep.providers.records import Message, Request
from tests.support.server import refusal


@pytest.fixture(autouse=True)
def three_steps(evals, server, monkeypatch):
    def next_request(trial):
        if len(trial.steps) == 3:
            return None
        return Request([Message("user", trial.steps[-1].reply.text + "+")]) if trial.steps else trial.request

    monkeypatch.setattr(Trial, "next_request", next_request)
    evals.models(m=server.model(price={"input": 1000, "output": 2000}))
    evals.use_case([{"id": "a", "input": "q", "expected": "q++"}])


def test_the_last_reply_is_scored_and_the_steps_are_summed_and_cached(evals, server):
    (result,) = evals("run --use-case u").results
    assert (result["status"], result["usage"]) == ("pass", {"input_tokens": 30, "output_tokens": 15})
    assert (result["cost_usd"], result["attempts"]) == (pytest.approx(0.06), 3)
    (again,) = evals("run --use-case u").results
    assert (again["cached"], again["cost_usd"], again["original_cost_usd"]) == (True, 0, pytest.approx(0.06))
    assert len(server.seen) == 3


def test_a_resume_buys_only_the_steps_that_are_missing(evals, server):
    server.respond = lambda request: refusal(400) if request.prompt == "q++" else request.prompt
    (stopped,) = evals("run --use-case u --no-cache", status=2).results
    assert (stopped["status"], stopped["output"], stopped["cost_usd"]) == ("error", None, pytest.approx(0.04))
    server.respond = lambda request: request.prompt
    done = evals("run --resume latest")
    assert [request.prompt for request in server.seen] == ["q", "q+", "q++", "q++"]
    assert (done.run["passed"], done.data["cost_usd"], done.results[0]["cost_usd"]) == (1, 0.06, pytest.approx(0.06))
