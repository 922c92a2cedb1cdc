"""Which scorers a case gets, what they compare with, and the names under which they are added up."""

import pytest

from tests.support.scoring import assert_statuses, graded

RUN = "run --use-case u --model echo"


def by_scorer(evals):
    found = evals("query runs --limit 1 --fields by_scorer").data
    return {name: (one["score"], one["cases"]) for name, one in found[0]["by_scorer"].items()}


def names(result):
    return [score["name"] for score in result["scores"]]


def test_squad_overlooks_case_punctuation_and_articles(evals):
    rows = [
        ("The  Eiffel-Tower!", "eiffeltower", "pass"),
        ("an apple", "Apple.", "pass"),
        ("theatre", "atre", "fail"),
        ("Eiffel Tower", "Eiffel-Tower", "fail"),
    ]
    assert_statuses(evals, {"type": "exact", "normalize": "squad"}, rows)
    f1 = {"type": "similarity", "metric": "token-f1", "normalize": "squad"}
    results = graded(evals, f1, [("The 1914–18 war", "1914–18"), ("1914–18", "191418"), ("the", "a")])
    assert [round(one["score"], 3) for one in results] == [0.667, 0, 0]


@pytest.mark.parametrize(
    ("kind", "value", "right", "wrong"),
    [
        ("exact", "Dear {{ who }}", "Dear {{ x }}", "Dear"),
        ("contains", "{{ words }}", "b and a", "only a"),
        ("contains", ["{{ n }}", "{{ expected }}"], "7 gold", "7"),
        ("regex", "^{{ n }}+$", "777", "78"),
        ("number", "{{ n * 2 }}", "It is 14.", "7"),
        ("multiple-choice", "{{ 'ABCDEFGH'[n] }}", "(H)", "A"),
    ],
)
def test_a_value_is_a_template_when_asked(evals, kind, value, right, wrong):
    columns = {"who": "{{ x }}", "n": 7, "words": ["a", "b"], "expected": "gold"}
    rows = [{"id": name, "input": text, **columns} for name, text in (("right", right), ("wrong", wrong))]
    evals.use_case(rows, scorers=[{"type": kind, "value": value, "template": True}])
    results = evals(RUN, status=None).by_case
    assert (results["right"]["status"], results["wrong"]["status"]) == ("pass", "fail")


def test_a_template_takes_each_accepted_answer_and_skips_a_case_with_none(evals):
    rows = [{"id": "any", "input": "<b>", "expected@any": ["a", "b"]}, {"id": "none", "input": "<>"}]
    evals.use_case(rows, scorers=[{"type": "exact", "value": "<{{ expected }}>", "template": True}])
    assert {case: one["status"] for case, one in evals(RUN).by_case.items()} == {"any": "pass", "none": "unscored"}


@pytest.mark.parametrize(
    ("scorer", "code"),
    [
        ({"type": "contains", "value": "{{ blank }}"}, "invalid_case"),
        ({"type": "regex", "value": "{{ input }}"}, "invalid_case"),
        ({"type": "number", "value": "{{ input }}"}, "invalid_case"),
        ({"type": "exact", "value": "{{ inptu }}"}, "undefined_variable"),
        ({"type": "exact", "value": "{{ input"}, "invalid_config"),
        ({"type": "exact"}, "invalid_config"),
    ],
)
def test_a_template_that_cannot_work_stops_the_run_before_any_call(evals, served, scorer, code):
    evals.use_case([{"input": "(", "blank": ""}], scorers=[scorer | {"template": True}])
    evals.fails("run --use-case u --model m", code=code)
    assert not served.seen


def test_a_scorer_that_is_no_default_serves_only_the_cases_that_name_it(evals):
    evals.write("checks.py", "def short(output, case):\n    return len(output) < 3")
    rows = [{"id": "plain", "input": "long", "expected": "long"}, {"id": "asks", "input": "long", "scorers": "short"}]
    short = {"type": "python", "function": "checks.py:short", "name": "short", "default": False}
    evals.use_case(rows, scorers=[short])
    results = evals(RUN, status=None).by_case
    assert (names(results["plain"]), results["plain"]["status"]) == (["exact"], "pass")
    assert (names(results["asks"]), results["asks"]["status"]) == (["short"], "fail")

    evals.use_case(rows, scorers=[{"type": "exact", "default": False}])
    assert "needs a `name`" in evals.fails(RUN, code="invalid_config")["error"]


def test_a_cases_scorers_add_to_the_use_cases_when_asked(evals):
    scorers = [{"type": "contains", "value": "a"}, {"type": "length", "max": 1, "name": "tiny", "default": False}]
    rows = [
        {"id": "none", "input": "a"},
        {"id": "own", "input": "ab", "scorers": [{"type": "contains", "value": "z"}, "tiny"]},
        {"id": "again", "input": "a", "scorers": ["contains"]},
    ]
    evals.use_case(rows, scorers=scorers, case_scorers="add")
    results = evals(RUN, status=None).by_case
    assert {case: names(one) for case, one in results.items()} == {
        "none": ["contains"],
        "own": ["contains", "contains-2", "tiny"],
        "again": ["contains"],
    }
    assert by_scorer(evals) == {"contains": (1, 3), "own-contains": (0, 1), "tiny": (0, 1)}


def test_checks_are_added_up_by_name_or_type_and_never_by_position(evals):
    def holds(text, **settings):
        return {"type": "contains", "value": text, **settings}

    rows = [
        {"input": "a", "scorers": [holds("a"), holds("x"), holds("a", name="tone"), holds("y", name="tone")]},
        {"input": "b", "scorers": [holds("b"), holds("b"), "polite"]},
    ]
    evals.use_case(rows, scorers=[holds("b", name="polite", counts_as="tone", default=False)])
    evals(RUN, status=None)
    assert by_scorer(evals) == {"contains": (0.75, 2), "tone": (0.75, 2)}
    evals("report --format csv --output out.csv")
    assert "score.contains,score.tone" in (evals.root / "out.csv").read_text()


def test_code_may_return_several_named_scores(evals):
    evals.write("checks.py", "import json\ndef given(output, case):\n    return json.loads(output)")
    outputs = [
        '{"precision": 1, "recall": 0.4}',
        '{"precision": true, "recall": {"score": 0.2, "pass": true, "reason": "enough"}}',
        '{"score": 0.9, "scores": {"recall": 0, "python": 1}}',
        '{"precision": 1, "recall": 7}',
        '{"reason": "none"}',
        '{"score": 0.9, "scores": {"tone": 7}}',
        '{"pass": true, "scores": {"tone": 0.2}}',
    ]
    results = graded(evals, {"type": "python", "function": "checks.py:given"}, [(one, None) for one in outputs])
    assert [(one["status"], one["score"]) for one in results] == [
        ("fail", 0.7),
        ("pass", 0.6),
        ("pass", 0.9),
        ("error", None),
        ("error", None),
        ("pass", 0.9),
        ("pass", 1),
    ]
    assert names(results[2]) == ["python", "recall", "python.python"]
    assert "for 'recall'" in results[3]["error"]["message"]
    assert by_scorer(evals).items() >= {"precision": (1, 2), "recall": (0.2, 3)}.items()
