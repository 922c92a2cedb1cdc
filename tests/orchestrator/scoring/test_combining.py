"""Means of scorers, transforms before them, and the settings that take a text exactly as it is."""

import json
import random
import subprocess

import pytest

from evalsweep.orchestrator.scoring.js_patterns import in_units, respelled
from evalsweep.orchestrator.scoring.patterns import compile_pattern
from tests.support.driver import needs_node
from tests.support.scoring import assert_statuses, graded

RUN = "run --use-case u --model echo"


def has(text, **settings):
    return {"type": "contains", "value": text, **settings}


def outcomes(evals, scorers, *outputs):
    return [(one["status"], one["score"]) for one in graded(evals, scorers, [(text, None) for text in outputs])]


def test_a_mean_with_no_name_is_the_cases_pass_mark(evals):
    scorers = [{"type": "mean", "threshold": 0.7}, has("a", weight=3), has("b")]
    assert outcomes(evals, scorers, "a", "b", "ab") == [("pass", 0.75), ("fail", 0.25), ("pass", 1)]


def test_scorers_within_a_mean_count_only_through_it(evals):
    either = [has("a", in_mean="m"), has("b", in_mean="m"), {"type": "mean", "name": "m", "threshold": 0.5}]
    assert outcomes(evals, [*either, has("c")], "ac", "c", "ab") == [("pass", 0.75), ("fail", 0.5), ("fail", 0.5)]
    both = [has("a", in_mean="m"), has("b", in_mean="m"), {"type": "mean", "name": "m", "negate": True}]
    assert outcomes(evals, both, "ab", "a") == [("fail", 0), ("pass", 0.5)]


def test_a_mean_of_skipped_scorers_is_skipped_and_of_a_broken_one_is_an_error(evals):
    skipped = [{"type": "exact", "in_mean": "m"}, {"type": "mean", "name": "m"}, has("a")]
    assert outcomes(evals, skipped, "a") == [("pass", 1)]
    broken = [{"type": "cost", "max_usd": 1}, has("a"), {"type": "mean", "threshold": 0}]
    assert outcomes(evals, broken, "a") == [("error", None)]


@pytest.mark.parametrize(
    "scorers",
    [
        [has("a", in_mean="typo"), {"type": "mean", "name": "m"}],
        [{"type": "mean", "name": "m", "in_mean": "n"}, {"type": "mean", "name": "n", "in_mean": "m"}],
        [has("a"), "mean", "mean"],
    ],
)
def test_means_that_do_not_nest_are_refused(evals, scorers):
    evals.use_case(1, scorers=scorers)
    evals.fails("validate", code="invalid_config")


def test_a_scorer_that_is_not_required_fails_no_case(evals):
    scorers = [has("a"), has("b", required=False), has("c", required=False, weight=0)]
    assert outcomes(evals, scorers, "a", "ab", "bc") == [("pass", 0.5), ("pass", 1), ("fail", 0.5)]


def test_normalize_none_overlooks_nothing(evals):
    rows = [("a\nb", None, "pass"), (" a\nb", None, "fail"), ("a\r\nb", None, "fail")]
    assert_statuses(evals, {"type": "exact", "value": "a\nb", "normalize": "none"}, rows)
    rows = [("STRASSE", None, "fail"), ("STRAẞE", None, "pass")]
    assert_statuses(evals, has("straße", normalize="none", ignore_case=True), rows)


def test_max_edits_is_a_levenshtein_distance(evals):
    rows = [("sitting", "kitten", "fail"), (" sittin ", "kitten", "pass")]
    assert_statuses(evals, {"type": "exact", "max_edits": 2}, rows)


def test_a_pattern_in_javascripts_syntax_anchors_the_whole_output(evals):
    rows = [("ab", None, "pass"), ("ab\n", None, "fail"), ("x\nab", None, "fail"), ("é", None, "fail")]
    assert_statuses(evals, {"type": "regex", "value": r"^\w+$", "syntax": "javascript"}, rows)


@needs_node
def test_generated_patterns_match_as_they_do_in_node():
    escapes = r"\w \W \d \s \S \b \B \1 \n \A \. \x41 \u00e9 \cJ \p{L} \k<n>"
    sets = r"[^a] [\w-.] [^\s\d] [] [^] [a-c] [😀😃] [[:alpha:]]"
    groups = "{2} {1,} {,2} (?: (?= (?<! (?i) (?<n>a) (a|b)"
    pieces = [*"ab.^$|()*+?-]{é😀", *escapes.split(), *sets.split(), *groups.split()]
    draw = random.Random(0)
    patterns = ["".join(draw.choices(pieces, k=draw.randint(1, 4))) for _ in range(1500)]
    texts = ["", "ab", "aa\n", "a\r\nb", "A é", "😃", "1-.", "\xa0", "a{,2}", "p{L}", ":]", "\x85"]
    script = """
        const [patterns, texts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
        const matches = (pattern) => { try { return texts.map((text) => RegExp(pattern).test(text)) } catch {} };
        console.log(JSON.stringify(patterns.map(matches)));"""
    done = subprocess.run(
        ["node", "-e", script], input=json.dumps([patterns, texts]).encode(), capture_output=True, check=True
    )

    def ours(pattern):
        try:
            return [bool(compile_pattern(respelled(pattern)).search(in_units(text))) for text in texts]
        except ValueError:
            return None

    assert [
        (p, ours(p), theirs) for p, theirs in zip(patterns, json.loads(done.stdout), strict=True) if ours(p) != theirs
    ] == []


CHECKS = """\
import json, os
def parsed(output, case): return json.loads(output)
def field(output, case, model): return output.get(model)
def is_list(output, case): return output == [1, "é"]
def pid(output, case): return {"score": 1, "reason": os.getpid()}
def pid_too(output, case): return pid(output, case)
"""


def test_transforms_run_in_order_and_hand_on_data(evals):
    evals.write("checks.py", CHECKS)
    own = [has('[1,"é"]', transform=["parsed", "field"]), "is-list"]
    rows = [
        {"id": name, "input": text, "scorers": own}
        for name, text in (("a", '{"echo": [1, "é"]}'), ("b", "{}"), ("c", "{"))
    ]
    is_list = {"type": "python", "name": "is-list", "function": "checks.py:is_list", "transform": ["parsed", "field"]}
    evals.use_case(rows, transforms={"parsed": "checks.py:parsed", "field": "checks.py:field"}, scorers=[is_list])
    results = evals(RUN, status=None).by_case
    assert [results[name]["status"] for name in "abc"] == ["pass", "error", "error"]
    assert "returned nothing" in results["b"]["error"]["message"]


def test_a_transform_is_checked_before_any_call_and_a_case_can_only_name_one(evals):
    evals.write("checks.py", CHECKS)
    evals.use_case([{"input": "x", "scorers": [has("x", transform="checks.py:parsed")]}])
    evals.fails(RUN, code="invalid_case")
    evals.use_case(1, scorers=[has("x", transform="checks.py:missing")])
    evals.fails(RUN, code="function_not_found")


def test_the_scorers_of_one_file_share_a_process(evals):
    evals.write("checks.py", CHECKS)
    scorers = [{"type": "python", "function": f"checks.py:{name}"} for name in ("pid", "pid_too")]
    ((first, second),) = [one["scores"] for one in graded(evals, scorers, [("x", None)])]
    assert first["reason"] == second["reason"]


def test_a_judge_is_sent_a_prompt_of_ones_own(evals, server):
    evals.models(j=server.model())
    prompt = [{"role": "user", "content": "{{ rubric }}|{{ id }}|{{ output }}"}]
    verdicts = {
        "a": '{"pass": true, "score": 0.9}',
        "b": '{"pass": true, "score": 0.6}',
        "c": '{"pass": false, "score": 0.9}',
        "d": "?",
    }
    server.respond = lambda request: verdicts[request.prompt[-1]]
    judge = {"type": "judge", "model": "j", "rubric": "Kind", "prompt": prompt, "threshold": 0.8}
    assert_statuses(evals, judge, list(zip("abcd", [None] * 4, ["pass", "fail", "fail", "error"], strict=True)))
    assert "Kind|0|a" in [request.prompt for request in server.seen]
