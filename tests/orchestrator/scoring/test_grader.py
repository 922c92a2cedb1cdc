"""Checks of weight 0, list goldens, and the warnings about what decided a score."""

import pytest

from tests.support.scoring import assert_statuses, graded

RUN = "run --use-case u --model echo"
NO_SECRET = {"type": "contains", "value": "secret", "negate": True, "weight": 0}
BRIEF = {"type": "length", "max": 5, "weight": 0}


def outcomes(results):
    return [(result["status"], result["score"]) for result in results]


def test_a_failed_check_makes_the_score_zero_and_so_fails_a_gate(evals):
    results = graded(evals, ["contains", NO_SECRET], [("a secret", "a"), ("a", "a")])
    assert outcomes(results) == [("fail", 0), ("pass", 1)]
    assert evals(f"{RUN} --fail-under 0.99", status=3).run["score"] == 0.5


def test_a_case_that_only_checks_measured_is_unscored_unless_one_failed(evals):
    results = graded(evals, ["exact", BRIEF], [("x", "a"), ("x", None), ("too long", None)])
    assert outcomes(results) == [("fail", 0), ("unscored", None), ("fail", 0)]
    done = evals(RUN)
    assert (done.run["score"], done.run["unscored"], "2 of the 3 cases" in done.warnings[0]) == (0, 1, True)


def test_scorers_that_all_weigh_nothing_count_alike(evals):
    results = graded(evals, [{"type": "exact", "weight": 0}, BRIEF], [("x", "a"), ("x", None)])
    assert outcomes(results) == [("fail", 0.5), ("pass", 1)]


def test_contains_takes_a_list_golden_as_it_takes_a_list_value(evals):
    rows = [("b, a", ["a", "b"], "pass"), ("a", ["a", "b"], "fail"), ("2 1", [1, 2], "pass")]
    in_a_cell = [("b, a", '["a", "b"]', "pass"), ("[2, 1]", "[1, 2]", "fail"), ("x", [], "fail")]
    assert_statuses(evals, "contains", rows + in_a_cell)
    assert_statuses(evals, {"type": "contains", "match": "any"}, [("b", ["a", "b"], "pass"), ("c", ["a", ""], "fail")])


def test_a_plain_list_that_is_compared_as_text_is_warned_of(evals):
    evals.use_case([{"input": '["a", "b"]', "expected": ["a", "b"]}])
    assert (evals(RUN).run["score"], evals(RUN).warnings) == (1, [])
    evals.use_case([{"input": text, "expected": ["a", "b"]} for text in "ab"])
    (warning,) = evals(RUN).warnings
    assert "In 2 of" in warning and "`expected@any`" in warning
    evals.use_case([{"input": "1", "expected": [1, 2]}], scorers=["number"])
    assert "`expected@any`" in evals.fails(RUN, code="invalid_case")["suggestion"]


@pytest.mark.parametrize("kind", ["exact", "contains"])
def test_typography_is_overlooked_by_a_setting_and_warned_of_without(evals, kind):
    pairs = [("it’s “so”", 'it\'s "so"'), ("a-b", "a‑b"), ("1\xa0kg", "1 kg"), ("a\u200bb\ufeff", "ab")]
    rows = [(*pair, "pass") for pair in pairs] + [("é", "e", "fail"), ("x", "\u200b", "fail")]
    assert_statuses(evals, {"type": kind, "normalize": "typography"}, rows)
    assert evals(RUN).warnings == []
    assert_statuses(evals, kind, [(*row[:2], "fail") for row in rows])
    (warning,) = evals(RUN).warnings
    assert "4 of the results" in warning and "`normalize: typography`" in warning


@pytest.mark.parametrize(
    ("scorer", "golden"), [("number", "7"), ("multiple-choice", "B"), ({"type": "exact", "extract": r"\b\w\b"}, "B")]
)
def test_outputs_with_no_answer_are_counted_and_many_are_warned_of(evals, scorer, golden):
    def run(lost):
        graded(evals, scorer, [("no idea" if n < lost else golden, golden) for n in range(20)])
        done = evals(RUN)
        return done.run.get("unparsed", "absent"), ["unparsed" in warning for warning in done.warnings]

    assert [run(0), run(1), run(8)] == [("absent", []), (1, []), (8, [True])]
    assert evals("query runs").data[0]["unparsed"] == 8


def test_a_symbolic_golden_equals_only_its_own_symbols(evals):
    rows = [("2", r"\sqrt{2}", "fail"), ("It is √2.", r"\sqrt{2}", "pass"), (r"\boxed{7 \pi}", "7π", "pass")]
    assert_statuses(evals, "number", rows)


@pytest.mark.parametrize(
    ("scorer", "accepted", "output", "score"),
    [
        ("exact", ["a", "b"], "b", 1),
        ("exact", ["a", "b"], '["a", "b"]', 0),
        ("exact", "a, b", "a, b", 1),
        ({"type": "exact", "negate": True}, ["a", "b"], "b", 0),
        ("contains", ["a", "b"], "b!", 1),
        ("regex", ["^a", "b$"], "cb", 1),
        ("number", [1, "1/2"], "0.5", 1),
        ("multiple-choice", ["A", "C"], "C", 1),
        ({"type": "similarity", "metric": "token-f1"}, ["z", "x y"], "x q", 0.5),
        ({"type": "json", "match": "fields"}, [{"a": 1}, {"a": 2}], '{"a": 2}', 1),
    ],
)
def test_the_best_of_the_accepted_answers_counts(evals, scorer, accepted, output, score):
    evals.use_case([{"input": output, "expected@any": accepted}], scorers=[scorer])
    done = evals(RUN)
    assert (done.run["score"], done.warnings) == (score, [])
