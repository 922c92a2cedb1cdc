"""Labels in summaries, reports and the Python API."""

import math

import numpy as np
import pytest

import evalsweep
from tests.support.labelled import SCORER, answers, labelled, recorded, truth

JUDGE = {"type": "judge", "model": "m", "rubric": "Is right"}


def shown(evals):
    tables = ["sweep show", "compare models", "compare runs --run-a latest --run-b latest"]
    lines = [
        *(f"{line} --format table" for line in tables),
        *(f"report --format {kind}" for kind in ("markdown", "html", "junit")),
    ]
    return [" ".join(evals(line).out.split()) for line in lines]


def test_summaries_and_reports_tell_of_an_unchecked_judge_and_then_of_the_corrected_score(evals, served):
    served.respond = lambda request: f'{{"reason": "so", "pass": {str("liked" in request.prompt).lower()}}}'
    run = recorded(evals, answers(tp=10, fp=10, tn=5), [JUDGE])
    assert all("not been checked" in text or "not checked" in text for text in shown(evals))
    evals(f"label add --run {run} --test-case c0 --label pass --by ann")
    assert "not been checked" in shown(evals)[0]
    labelled(evals, run, 25)
    assert all("0.400" in text and "checked" not in text for text in shown(evals))
    assert "passes 0.400" in " ".join(evals(f"rescore --run {run} --format table").out.split())
    assert "so it is not corrected" in repr(evalsweep.run("u", models=[lambda messages, case: case["answer"]]))
    evals.write("use-cases/u/labels/by-bob.jsonl", "{")
    assert "by-bob.jsonl can't be used" in shown(evals)[0]


def test_a_score_that_no_model_gave_gets_no_notice(evals):
    recorded(evals, answers(tp=3))
    assert not any("checked against" in text or "not checked" in text for text in shown(evals))


def test_the_api_draws_adds_checks_and_compares_with_no_files_of_the_users(evals):
    rows = [{"id": f"c{n}", "input": output} for n, output in enumerate(answers(tp=10, fp=10, tn=10))]
    models = {"same": lambda messages, case: case["input"], "mended": lambda messages, case: "good"}
    a, b = evalsweep.run(cases=rows, models=models, scorers=[SCORER]).runs
    for run in (a, b):
        sheet = [
            row | {"label": np.bool_(truth(row) == "pass"), "note": math.nan}
            for row in evalsweep.sample_labels(run, 30)
        ]
        assert evalsweep.add_labels(run, sheet, by="ann").drawn == 30
    check = evalsweep.compare_labels(a.id)
    assert (check.kappa, round(check.corrected.score, 2), len(check.disagreements)) == (0.4, 0.33, 10)
    assert (evalsweep.compare(a, b).verdict, evalsweep.compare(a, b, corrected=True).verdict) == ("worse", "better")
    listed = evals(f"label list --run {a.id} --test-case c29").data
    assert [(label["label"], label["note"]) for label in listed] == [("fail", "")]
    for bad in ({"corrected": True, "metric": "pass_rate"}, {"width": 0.1}, {"corrected": True, "width": -1}):
        with pytest.raises(evalsweep.EvalsError, match=list(bad)[-1]):
            evalsweep.compare(a, b, **bad)
    assert not evalsweep.run(cases=rows, models=models, scorers=[SCORER]).runs[0].partial
    with pytest.raises(evalsweep.EvalsError, match="not a label"):
        evalsweep.add_labels(a, [{"case": "c0", "label": 0.5}], by="ann")
