"""Which changes to a case's columns are edits, and who is shown which column."""

import json
import re

import pytest

import evalsweep
from tests.support.scripted import compare, rows

RUN = "run --use-case u --model echo"
JUDGE = {"type": "judge", "model": "m", "rubric": "Meets {{ aim }}"}
YES = '{"reason": "fine", "pass": true}'


def table(**columns):
    return rows(4, **{name: (lambda n, text=text: f"{text}{n}") for name, text in columns.items()})


def gate(evals, command=RUN):
    """How many cases were compared with the baseline."""
    return evals(f"{command} --baseline main", status=None).run["gate_detail"]["cases"]


def make_baseline(evals, command=RUN, whole_digests_only=False):
    run = evals(command).run
    path = evals.root / evals(f"baseline set --run {run['id']} --name main").data["path"]
    if whole_digests_only:  # as the first release wrote it
        path.write_text(re.sub(r'("\w{8}) \w{8}"', r'\1"', path.read_text()))
    return run


@pytest.mark.parametrize("whole_digests_only", [False, True])
@pytest.mark.parametrize(
    "today",
    [
        {"a": "a", "b": "b", "new": "x"},
        {"first": "x", "a": "a", "mid": "y", "b": "b", "last": "z"},
        {"a": "a", "b": "b", "human@meta": "x"},
        {"a@meta": "a", "b": "b", "new": "x"},
    ],
)
def test_a_column_that_nothing_reads_may_be_added(evals, today, whole_digests_only):
    evals.use_case(table(a="a", b="b"))
    old = make_baseline(evals, RUN, whole_digests_only)
    evals.use_case(table(**today))
    assert gate(evals) == compare(evals, old, evals(RUN).run).data["cases"] == 4
    again = evals(f"rescore --run {old['id']}").run
    assert (again["passed"], "partial" in again) == (4, False)
    assert evals(f"golden add --from-run {old['id']}").data["unchanged"] == 4


@pytest.mark.parametrize("today", [{"note": "other"}, {}])
def test_a_column_that_nothing_reads_may_be_changed_or_removed(evals, today):
    evals.use_case(table(note="n"))
    old = make_baseline(evals)
    evals.use_case(table(**today))
    assert gate(evals) == evals(f"rescore --run {old['id']}").run["passed"] == 4
    assert evals("baseline set --run latest --name main").data["created"] is False


@pytest.mark.parametrize(("first", "second"), [("v1", "v2"), ("v2", "v1")])
def test_runs_of_two_prompts_pair_unless_a_column_that_either_reads_was_edited(evals, first, second):
    evals.write("use-cases/u/prompts/v2.txt", "{{ input }}{{ the_hint[:0] }}")
    evals.use_case(table(**{"The-Hint": "h", "note": "n"}))
    old = make_baseline(evals, f"{RUN} --prompt {first}")
    for hint, paired in (("h", 4), ("other", 0)):
        evals.use_case(table(**{"The-Hint": hint, "note": "n", "new": "x"}))
        assert gate(evals, f"{RUN} --prompt {second}") == paired
        assert compare(evals, old, evals("query runs").data[0], status=None).envelope["ok"] is bool(paired)


def test_a_column_that_a_prompt_or_a_rubric_reads_is_part_of_the_case(evals, served):
    served.respond = lambda request: YES
    settings = {"prompt": "{{ input }}{{ hint | default('') }}", "scorers": [JUDGE]}
    evals.use_case(table(aim="a"), **settings)
    make_baseline(evals)
    for today, paired in (({"aim": "a", "new": "x"}, 4), ({"aim": "b"}, 0), ({"aim": "a", "hint": "h"}, 0)):
        evals.use_case(table(**today), **settings)
        assert gate(evals) == paired


@pytest.mark.parametrize("role", ["scorer", "model"])
def test_code_reads_every_column_but_meta(evals, role):
    evals.write("own.py", "def score(output, case): return True\ndef answer(messages, vars): return vars['input']")
    evals.models(app={"provider": "python", "function": "own.py:answer"})
    scorers = [{"type": "python", "function": "own.py:score"}] if role == "scorer" else []
    command = RUN if role == "scorer" else "run --use-case u --model app"
    evals.use_case(table(), scorers=scorers)
    make_baseline(evals, command)
    for today, paired in (({"note@meta": "x"}, 4), ({"note": "x"}, 0)):
        evals.use_case(table(**today), scorers=scorers)
        assert gate(evals, command) == paired


def test_recorded_outputs_with_no_prompt_may_gain_a_column_but_not_another_input(evals):
    def write(**columns):
        evals.write("use-cases/u/cases/c.jsonl", "".join(json.dumps(row) + "\n" for row in table(**columns)))

    write(reply="q", topic="t")
    old = make_baseline(evals, "rescore --column reply")
    write(reply="new", topic="t", note="n")
    assert gate(evals, "rescore --column reply") == evals(f"rescore --run {old['id']}").run["passed"] == 4
    write(reply="q", topic="other", note="n")
    assert gate(evals, "rescore --column reply") == 0
    evals.fails(f"rescore --run {old['id']}", code="no_cases")


def test_the_judge_of_a_column_sees_what_the_prompt_and_the_rubric_read(evals, served):
    def seen(command):
        served.seen.clear()
        warnings = evals(f"{command} --no-cache").warnings
        return set(re.findall(r"\b(?:ASKED|AIM|HUMAN|NOTE)", served.seen[0].prompt)), warnings

    served.respond = lambda request: YES
    evals.use_case(
        [{"input": "ASKED", "aim": "AIM", "human": "HUMAN", "note@meta": "NOTE", "reply": "r"}], scorers=[JUDGE]
    )
    assert seen("rescore --column reply") == seen("rescore --run latest") == ({"ASKED", "AIM"}, [])
    (evals.root / "use-cases/u/prompts/v1.txt").unlink()
    shown, (warning,) = seen("rescore --column reply")
    assert shown == {"ASKED", "AIM", "HUMAN"} and "columns: input, aim, human." in warning
    assert "@meta" in evals.fails("rescore --column note", code="column_not_found")["error"]


def test_meta_reaches_people_and_nothing_else(evals, served):
    given = []

    def app(messages, vars):
        given.append(vars)
        return "an answer"

    def check(output, case):
        given.append(case)
        return True

    served.respond = lambda request: YES if "Rubric" in request.prompt else "an answer"
    for label in ("SECRET-1", "SECRET-2"):
        evals.use_case([{"input": "q", "aim": "a", "human@meta": label}], scorers=[JUDGE])
        done = evals("run --use-case u --model m")
    assert (done.run["cached"], len(served.seen)) == (1, 2)
    (row,) = evalsweep.run("u", models=[app], scorers=[check], workspace=evals.root).runs[0].rows()
    assert len(given) == 2 and "SECRET" not in str([given, [seen.body for seen in served.seen]])
    assert (row["human"], evals("test-case show --id", row["case"]).data["meta"]) == (label, {"human": label})
    assert all(label in evals(f"report --sweep latest --format {kind}").out for kind in ("csv", "html"))
    evals.write("use-cases/u/prompts/v1.txt", "{{ human }}")
    assert "@meta" in evals.fails("validate", code="undefined_variable")["suggestion"]
