"""`evals try`."""

from tests.support.server import refusal

TRY = "try --model b a"


def two_models(evals, server, **config):
    price = {"input": 1, "output": 2}
    evals.models(a=server.model("a", price=price), b=server.model("b", price=price))
    evals.use_case(prompt="Q: {{ input }}", **config)
    server.respond = lambda request: f"{request.body['model']} [red]heard {request.prompt}"


def test_replies_come_in_the_order_named_and_no_run_is_stored_gated_or_judged(evals, server):
    judge = {"type": "judge", "model": "a", "rubric": "Says {{ expected }}"}
    two_models(evals, server, scorers=[judge], gate={"fail_under": 1, "baseline": "none-such"})
    done = evals(TRY, "--var", "input=x, {{ y }}")
    assert [(one["output"], one["status"]) for one in done.data["replies"]] == [
        ("b [red]heard Q: x, {{ y }}", "unscored"),
        ("a [red]heard Q: x, {{ y }}", "unscored"),
    ]
    assert (done.data["cost_usd"], done.err, len(server.seen)) == (0.00004, "", 2)
    assert evals("query runs").data == evals("sweep list").data == list((evals.root / ".evals/sweeps").iterdir()) == []

    shown = evals(TRY, "--var", "input=x, {{ y }}", "--format", "table").out
    assert any("b [red]heard" in line and "a [red]heard" in line for line in shown.splitlines())
    assert (shown.count("cached"), len(server.seen)) == (2, 2)


def test_a_case_is_scored_unless_its_question_is_changed(evals):
    evals.use_case()

    def reply(flags):
        (only,) = evals(f"try --model echo {flags}").data["replies"]
        return only["output"], only["status"]

    assert reply("--test-case c1") == ("q1", "pass")
    assert reply("--test-case c1 --var Input=other") == ("other", "unscored")
    assert reply("--var input=a --expected b") == ("a", "fail")


def test_a_model_that_fails_hides_no_other_and_a_slip_costs_nothing(evals, server):
    two_models(evals, server)
    evals.fails(TRY, code="usage")
    assert evals.fails(f"{TRY} --var inptu=x", code="undefined_variable")["alternatives"] == ["inptu"]
    assert not server.seen
    server.respond = lambda request: refusal(400) if request.body["model"] == "b" else "fine"
    envelope = evals.fails(f"{TRY} --var input=x", code="trial_errors", status=2)
    assert [one["output"] for one in envelope["data"]["replies"]] == [None, "fine"]
    assert "resume" not in envelope["suggestion"]
