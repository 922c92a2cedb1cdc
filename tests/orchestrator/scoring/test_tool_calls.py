from itertools import combinations, permutations
from random import Random

import pytest

from tests.support.scoring import reported

TOOLS = [{"name": "find"}, {"name": "refund", "writes": True}]


def call(name, error=None, **arguments):
    return {"name": name, "arguments": arguments} | ({"error": error} if error else {})


def passes(evals, scorers, pairs, **config):
    """For each pair of calls made and golden, the verdict of each scorer."""
    rows = [({"tool_calls": made}, {"expected": golden}) for made, golden in pairs]
    found = reported(evals, [{"type": "tool-call"} | one for one in scorers], rows, **config).by_case
    return [[score["pass"] for score in found[str(n)]["scores"]] for n in range(len(rows))]


def test_each_order_agrees_with_trying_every_assignment(evals):
    random, pairs, expected = Random(1), [], []
    for _ in range(150):
        made = random.choices(range(3), k=random.randint(0, 4))
        wanted = [random.sample(range(3), random.randint(1, 2)) for _ in range(random.randint(1, 3))]
        pairs.append(([call("f", x=x) for x in made], [call("f", x={"$any": options}) for options in wanted]))
        loose, ordered = (
            any(all(map(list.__contains__, wanted, chosen)) for chosen in ways(made, len(wanted)))
            for ways in (permutations, combinations)
        )
        as_many = len(made) == len(wanted)
        expected.append([loose, loose and as_many, ordered, ordered and as_many])
    assert len(set(map(tuple, expected))) == 5
    assert passes(evals, [{}, {"only": True}, {"order": "subsequence"}, {"order": "exact"}], pairs) == expected


def test_any_holds_at_any_depth_and_a_list_stays_a_list(evals):
    pairs = [
        ([call("f", x=1)], call("f", x=[1, 2])),
        ([call("f", x=[1, 2])], call("f", x=[1, 2])),
        ([call("f", x=[{"y": "b"}])], call("f", x=[{"y": {"$any": ["a", "b"]}}])),
        ([call("f", x=True)], call("f", x={"$any": [1, [True]]})),
        ([call("f", x=1, y=2)], {"name": "f", "arguments": {"$any": [{"x": 2}, {"x": 1}]}}),
    ]
    found = passes(evals, [{}, {"match": "fields"}], pairs)
    assert found == [[False, False], [True, True], [True, True], [False, False], [False, True]]


def test_writes_are_the_calls_that_changed_something(evals):
    refund, find = call("refund", id=7), call("find")
    pairs = [
        ([find, call("refund", "No such order", id=8), refund], [refund]),
        ([refund], [find, refund]),
        ([find], []),
        ([find, refund], []),
        ([refund, refund], [refund]),
        ([call("refund", "Down", id=7)], [refund]),
    ]
    assert passes(evals, [{"calls": "writes", "only": True}], pairs, tools=TOOLS) == [[True]] * 3 + [[False]] * 3


def test_an_expected_call_to_an_unknown_tool_is_warned_of(evals):
    done = reported(evals, [{"type": "tool-call", "calls": "writes"}], [({}, {"expected": "refnud"})], tools=TOOLS)
    assert "'refnud', which is not under `tools`" in done.warnings[0]


@pytest.mark.parametrize(
    ("scorer", "tools", "golden", "cause"),
    [
        ({"calls": "writes"}, TOOLS[:1], [], "no tool is marked"),
        ({"calls": "writes", "tool": "find"}, TOOLS, None, "'find' is not marked"),
        ({}, [], call("f", x={"$any": "a"}), "$any"),
        ({"tool": "f", "arguments": {"x": {"$any": [1], "y": 2}}}, [], None, "$any"),
    ],
)
def test_a_check_that_could_not_tell_is_refused(evals, served, scorer, tools, golden, cause):
    evals.use_case([{"input": "q", "expected": golden}], tools=tools, scorers=[{"type": "tool-call"} | scorer])
    assert cause in evals("run --use-case u", status=1).envelope["error"]
    assert not served.seen
