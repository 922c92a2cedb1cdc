"""Settings and cells that would take without end, or overflow the stack, are refused at once."""

import os

import pytest

from evalsweep.orchestrator.execution import conversation
from evalsweep.orchestrator.workspace.formats import limits
from tests.support.agents import calling, in_turn
from tests.support.platforms import needs_links

ROWS = [{"id": "a", "input": "x" * 200, "out": out} for out in "xyz"]
DOUBLING = {"$ref": "#/$defs/0", "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}}
ALIASES = "{a0: &a0 [x], " + ", ".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)) + "}"
DEEP = '{"a":' * 700 + "1" + "}" * 700


def source(**settings):
    return {"sources": [{"path": "rows.yaml", **settings}]}


REFUSED = {
    "nested too deeply": (source(rows="(" * 3000 + "@" + ")" * 3000), {}),
    "copies of what it reads": (source(rows="@" + " | [@, @]" * 40), {}),
    "finds nothing": (source(rows="[?ceil(`1e999`)]"), {}),
    "not valid JMESPath": ({"scorers": [{"type": "exact", "of": "[output, &output]"}]}, {}),
    "two `**`": (source(path="**/" * 30 + "x.csv"), {}),
    "<= 10000": ({"examples": {"path": "rows.yaml", "count": 10**30}}, {}),
    "<= 1000": ({"max_steps": 10**9}, {}),
    "over 50 settings": ({"grid": {f"v{n}": [1] for n in range(51)}}, {}),
    "add up to 1": ({"splits": {"dev": "nan", "test": 1}}, {}),
    "parts for one value": ({"tools": [{"name": "t", "returns": "x", "parameters": DOUBLING}]}, {}),
    "refuses its '[[": ({"scorers": [{"type": "regex", "syntax": "javascript", "value": "[" * 90_000}]}, {}),
    "levels deep": ({}, {"db@state": DEEP}),
    "is no list": ({"scorers": [{"type": "retrieval", "relevant": "ids", "of": "turns"}]}, {"ids": ALIASES}),
    "its 27 choices": ({"shuffle": "input", "scorers": "multiple-choice"}, {"input": [*range(27)], "expected": "B"}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_setting_or_a_cell_past_its_limit_is_refused(evals, cause):
    config, columns = REFUSED[cause]
    evals.write("rows.yaml", ROWS)
    evals.use_case([{"input": "a", **columns}], **config)
    error = evals("validate", status=1).envelope
    assert cause in error["error"]
    assert error["line"]


@pytest.mark.parametrize(
    ("limit", "settings"), [("CASE", {"collect": ["out"]}), ("UNPACKED", {"rows": "rows", "path": "around.json"})]
)
def test_rows_that_grow_as_they_are_read_are_held_to_the_limits(evals, monkeypatch, limit, settings):
    evals.write("rows.jsonl", "".join(f'{{"id": "a", "out": "{letter * 200}"}}\n' for letter in "xyz"))
    evals.write("around.json", f'{{"input": "{"x" * 200}", "rows": [{{"id": 1}}, {{"id": 2}}, {{"id": 3}}]}}')
    evals.use_case([], prompt="Hi", **source(**{"path": "rows.jsonl"} | settings))
    evals("validate")
    monkeypatch.setattr(limits, limit, 500)
    evals.fails("validate", code="limit_exceeded")


@needs_links
def test_a_glob_does_not_follow_links_in_a_circle(evals):
    evals.write("data/a.jsonl", '{"input": "a"}')
    for name in "xy":
        os.symlink(".", evals.root / "data" / name)
    evals.use_case([], **source(path="data/**/*.jsonl"))
    assert "link" in evals.fails("validate", code="limit_exceeded")["suggestion"]


@pytest.mark.parametrize("limit", ["MOST_CALLS", "LONGEST_RESULTS"])
def test_a_trial_whose_tool_calls_pass_a_limit_is_an_error(evals, served, monkeypatch, limit):
    monkeypatch.setattr(conversation, limit, 2)
    evals.use_case(1, tools=[{"name": "t", "returns": "x"}])
    served.respond = in_turn(calling(("t", {}), ("t", {})), calling(("t", {})), "q0")
    assert evals("run --use-case u --model m", status=2).results[0]["error"]["code"] == "limit_exceeded"
    assert len(served.seen) == 2


def test_an_example_is_known_for_the_case_however_its_accents_are_stored(evals):
    evals.write("rows.yaml", [{"id": "same", "input": "Jose\u0301", "expected": "a"}, {"id": "total", "input": "b"}])
    prompt = "{% for one in examples %}{{ one.input }} {{ one.expected }}{% endfor %} {{ input }}"
    evals.use_case([{"input": "José"}], prompt=prompt, examples={"path": "rows.yaml"})
    assert "the example 'total' has no 'expected'" in evals.fails("validate", code="undefined_variable")["error"]
    evals.write("use-cases/u/prompts/v1.txt", prompt.replace(" {{ one.expected }}", ""))
    assert evals("run --use-case u --model echo").results[0]["output"] == "b José"
