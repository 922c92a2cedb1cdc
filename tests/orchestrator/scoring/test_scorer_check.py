"""`evals scorer test`."""

from tests.support.driver import needs_node

CHECKS = """import os

def ratio(text):
    return 1 / int(text[1])

def check(output, case, messages):
    print("looking at", output, messages, os.environ["MY_API_KEY"])
    return ratio(output)
"""


def test_it_takes_the_result_that_broke_and_shows_prints_and_the_users_own_traceback(evals, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", key := "made-up-0123456789abcdef")
    evals.write("checks.py", CHECKS)
    rows = [{"id": f"c{n}", "input": f"q{n}"} for n in (1, 0, 2)]
    evals.use_case(rows, scorers=[{"type": "python", "function": "checks.py:check", "name": "mine"}, "exact"])
    run = evals("run --use-case u --model echo", status=2).run["id"]
    before = evals.files()

    found = evals.fails("scorer test", code="scorer_error")["data"]
    assert (found["run"], found["case"], found["score"]) == (run, "c0", None)
    assert found["printed"].startswith("looking at q0 [{'role': 'user', 'content': 'q0'}]")
    assert key not in found["printed"]
    assert [line.strip() for line in found["traceback"].splitlines() if "File" in line] == [
        'File "checks.py", line 8, in check',
        'File "checks.py", line 4, in ratio',
    ]
    assert "ZeroDivisionError" in evals("scorer test --format table", status=1).out

    found = evals("scorer test --name mine --run latest --test-case c2").data
    assert (found["score"], found["pass"], "traceback" in found) == (0.5, True, False)
    assert evals("scorer test --name exact --test-case c2 --expected q2").data["pass"] is True
    assert evals.files() == before
    evals.fails("scorer test --name exact", code="invalid_case")
    assert evals.fails("scorer test --name mien", code="scorer_not_found")["alternatives"] == ["mine"]
    evals.fails("scorer test --test-case c1 --repeat 1", code="no_output")


def test_a_command_and_a_judge_score_an_output_that_is_typed(evals, served):
    evals.write("say.py", "import sys\nprint('out')\nprint('err', file=sys.stderr)\nprint(1)")
    judge = {"type": "judge", "model": "m", "rubric": "Is about {{ topic }}"}
    evals.use_case(scorers=[{"type": "exec", "command": "python say.py"}, judge])
    evals.fails("scorer test --text hi", code="usage")
    assert evals("scorer test --name exec --text hi").data["printed"].splitlines() == ["out", "1", "err"]
    evals.fails("scorer test --name judge --text hi", code="undefined_variable")
    served.respond = lambda request: '{"reason": "off topic", "pass": false}'
    found = evals("scorer test --name judge --text hi --var topic=cats").data
    assert (found["pass"], found["reason"]) == (False, "off topic")
    assert b"Is about cats" in served.seen[0].raw


@needs_node
def test_javascript_shows_its_prints_and_stack_too(evals):
    evals.write("checks.mjs", "export function check(output) {\n  console.log('got', output);\n  return output.a.b;\n}")
    evals.use_case(scorers=[{"type": "javascript", "function": "checks.mjs:check"}])
    found = evals.fails("scorer test --text hi", code="scorer_error")["data"]
    assert found["printed"] == "got hi\n"
    assert "checks.mjs:3" in found["traceback"].splitlines()[-1]
