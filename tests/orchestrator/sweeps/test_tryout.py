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
    evals.use_case(scorers=["contains"])

    def reply(flags):
        (only,) = evals(f"try --model echo {flags}").data["replies"]
        return only["output"], only["status"]

    assert reply("--test-case c1") == ("q1", "pass")
    assert reply("--test-case c1 --var Input=other") == ("other", "unscored")
    assert reply("--var input=a --expected b") == ("a", "fail")
    assert reply("--var input=ab Expected=b") == ("ab", "pass")


def test_a_model_that_fails_hides_no_other_and_a_slip_costs_nothing(evals, server):
    two_models(evals, server)
    evals.fails(TRY, code="usage")
    assert evals.fails("try --var input=x", code="model_required")["suggestion"] == "Add `--model a b`."
    assert evals.fails(f"{TRY} --var inptu=x", code="undefined_variable")["suggestion"] == "Add `--var input=TEXT`."
    assert evals.fails(f"{TRY} --test-case c0 --var inptu=x", code="idle_setting")["alternatives"] == ["input"]
    assert not server.seen
    server.respond = lambda request: refusal(400) if request.body["model"] == "b" else "fine"
    envelope = evals.fails(f"{TRY} --var input=x", code="trial_errors", status=2)
    assert [one["output"] for one in envelope["data"]["replies"]] == [None, "fine"]
    assert "resume" not in envelope["suggestion"]


def test_it_takes_the_first_values_of_a_grid_and_needs_nothing_that_a_metric_would(evals):
    grid = {"vars": {"tone": ["dry", "warm"], "size": [1, 2]}}
    evals.use_case(prompt="{{ tone }} {{ size }} {{ input }}", grid=grid, metrics=["pass@2", "macro_f1"])
    (reply,) = evals("try --model echo --var input=x size=9").data["replies"]
    assert (reply["output"], reply["variant"]) == ("dry 9 x", {"tone": "dry"})


def test_it_works_where_the_cases_come_from_a_source_under_other_names(evals):
    evals.write("data.jsonl", '{"key": "k", "turns": ["hi"], "gold": {"text": "hi"}}')
    columns = {"id": "key", "input": "turns[0]", "expected": "gold.text"}
    evals.use_case([], sources=[{"path": "data.jsonl"}], columns=columns)
    assert evals("try --model echo --test-case k").data["replies"][0]["status"] == "pass"
    assert evals("try --model echo --test-case k --var input=new").data["replies"][0]["output"] == "new"
    assert evals("try --model echo --var input=a --expected b").data["replies"][0]["status"] == "fail"
    assert evals("scorer test --test-case k --text hi --expected no").data["pass"] is False


def test_a_case_with_shuffled_choices_is_asked_as_a_run_asks_it(evals):
    rows = [{"id": "q", "choices": list("uvwxyz"), "expected": "A"}]
    evals.use_case(rows, prompt="{{ choices }}", shuffle="choices", scorers=["multiple-choice"])
    (ran,), (tried,) = (
        evals("run --use-case u --model echo").results,
        evals("try --model echo --test-case q").data["replies"],
    )
    assert (tried["output"], tried["scores"]) == (ran["output"], ran["scores"])
    assert tried["output"] != '["u", "v", "w", "x", "y", "z"]'


def test_typed_choices_are_a_list_and_are_shuffled_beside_examples(evals):
    evals.write("shots.jsonl", '{"id": "s", "choices": ["a", "b"], "expected": 1}')
    prompt = "{{ examples[0].choices[examples[0].expected | int] }} {{ choices | sort | join('+') }} {{ note }}"
    config = {"shuffle": "choices", "scorers": ["multiple-choice"], "examples": {"path": "shots.jsonl"}}
    evals.use_case([{"choices": ["u", "v"], "note": "", "expected": 0}], prompt=prompt, **config)
    (reply,) = evals("try --model echo --var", 'choices=["yes", "no"]', "note=[1,2]").data["replies"]
    assert (reply["output"], reply["status"]) == ("b no+yes [1,2]", "unscored")
