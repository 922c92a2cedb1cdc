"""`test-case add --from-run`."""

COPY = "test-case add --use-case hard --from-run latest"
CASES = """
- {id: right, input: a, expected: a}
- {id: '007', input: b, price: 1.10, sizes: [1.50, x], zip: '7', expected: 1.10, tags: ['a,b'], group: g, by@meta: Ada}
- {id: any, input: c, expected@any: [x, y], photo@image: dot.png, past@chat: [{role: user, content: hi}]}
- {id: own, input: d, expected: [x], scorers: [short, {type: contains, value: '{{ input }}!', template: true}]}
- {id: agent, input: e, expected: x, shop@state: {n: 1}, then@turns: [more], mine@tools: [{name: f, returns: ok}]}
"""
SHORT = {"type": "python", "function": "checks.py:short", "name": "short", "default": False}


def shown(evals, use_case, case):
    found = evals(f"test-case show --use-case {use_case} --id {case}").data
    return {name: value for name, value in found.items() if name not in ("file", "line")}


def test_failed_cases_are_copied_whole_under_the_other_use_cases_column_names(evals):
    evals.use_case([], scorers=[SHORT])
    evals.write("use-cases/u/cases/more.yaml", CASES)
    evals.write("checks.py", "def short(output, case):\n    return True")
    evals.write("dot.png", b"\x89PNG\r\n\x1a\n")
    evals("run --use-case u --model echo --repeat 2")
    evals.write("use-cases/hard/config.yaml", {"columns": {"expected": "answer"}})
    before = evals.files()
    assert "'short'" in evals.fails(f"{COPY} --status fail", code="unknown_scorer")["suggestion"]
    assert evals.files() == before

    evals.write("use-cases/hard/config.yaml", {"columns": {"expected": "answer"}, "scorers": [SHORT]})
    copied = evals(f"{COPY} --status fail").data
    assert (len(copied.pop("ids")), copied) == (4, {"created": True, "added": 4, "replaced": 0, "unchanged": 0})
    for case in ("007", "any", "own", "agent"):
        assert shown(evals, "hard", case) == shown(evals, "u", case)
    assert evals(f"{COPY} --id right").data["added"] == 1
    assert evals(COPY).data["unchanged"] == 5
    # Each is the same to its last detail, so the use case that it came from has it already.
    assert evals("test-case add --use-case u --from-run latest").data["unchanged"] == 5


def test_a_copy_is_never_read_as_another_case(evals):
    evals.use_case([{"id": "a", "input": "x", "turns": ["y"], "expected": ["b", 1.5]}])
    evals("run --use-case u --model echo")
    evals.write("use-cases/hard/config.yaml", {"columns": {"input": "turns"}})
    assert "`input`" in evals.fails(COPY, code="invalid_case")["error"]
    evals.write("use-cases/hard/config.yaml", {"columns": {"input": "asked.text", "expected": "gold[0]"}})
    evals(COPY)
    assert shown(evals, "hard", "a") == shown(evals, "u", "a")


def test_nothing_to_copy_and_flags_that_would_do_nothing_are_refused(evals):
    evals.use_case()
    evals("run --use-case u --model echo")
    evals("use-case create --name hard")
    evals.fails(f"{COPY} --status fail", code="no_cases")
    evals.fails(f"{COPY} --id c9", code="test_case_not_found")
    evals.fails(f"{COPY} --tag t", code="usage")
    evals.fails("test-case add --use-case hard --status fail --var input=a", code="usage")
