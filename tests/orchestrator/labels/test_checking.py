"""A judge's agreement with labels, and the scores and comparisons that they correct."""

import numpy as np
import pytest

from tests.support.labelled import SCORER, add, answer, answers, drawn, labelled, recorded, truth
from tests.support.statistics.corrections import JudgedDesign

MIXED = {"tp": 90, "fn": 10, "fp": 50, "tn": 50}  # half are good, and the judge passes 0.7


def check(evals, run, *flags):
    return evals(f"compare labels --run {run}", *flags)


def width(estimate):
    return estimate["ci"][1] - estimate["ci"][0]


def rescored(evals, run, *scorers):
    evals.write("use-cases/u/config.yaml", {"scorers": list(scorers)})
    return evals(f"rescore --run {run} --summary").run["id"]


def test_agreement_is_that_of_the_table_and_disagreements_have_their_reasons(evals):
    run = recorded(evals, answers(tp=20, fn=5, fp=10, tn=15))
    labelled(evals, run, 50)
    data = check(evals, run, "--cases").data
    figures = {"agreement": 0.7, "kappa": 0.4, "true_positive_rate": 0.8, "true_negative_rate": 0.6}
    assert {name: data[name] for name in figures} == figures
    assert data["agreement_ci"] == pytest.approx([0.5625, 0.809], abs=1e-3)  # Wilson's
    assert data["kappa_ci"] == pytest.approx([0.15, 0.65], abs=0.04)  # by Fleiss's standard error
    assert (data["labels"], data["false_passes"], data["false_fails"], len(data["disagreements"])) == (50, 10, 5, 15)
    first = data["disagreements"][0]
    assert (first["case"], first["label"], first["judge"], first["by"]) == ("c20", "pass", "fail", ["ann"])
    assert "liked" in first["reason"]
    assert (data["corrected"]["score"], data["corrected"]["uncorrected"]) == (0.5, 0.6)
    assert data["corrected"]["ci"] == pytest.approx([0.3664, 0.6336], abs=1e-3)
    assert "Corrected pass rate: 0.500" in check(evals, run, "--cases", "--format", "table").out


def test_one_scorer_can_be_checked_alone(evals):
    run = recorded(evals, answers(tp=5, fn=5, tn=5), [SCORER, {"type": "contains", "value": "good", "name": "wise"}])
    labelled(evals, run, 15)
    assert (check(evals, run, "--scorer", "wise").data["kappa"], check(evals, run).data["kappa"]) == (1, 0.4)
    assert evals.fails("compare labels --run latest --scorer wize", code="scorer_not_found")["alternatives"] == ["wise"]


def test_chosen_labels_count_for_agreement_and_never_for_the_corrected_score(evals):
    run = recorded(evals, outputs := answers(**MIXED))
    assert (check(evals, run).data["kappa"], check(evals, run).data["corrected"]) == (None, None)
    chosen = [{"case": f"c{n}", "output": outputs[n]} for n in range(100, 150)]
    add(evals, run, chosen)
    data = check(evals, run).data
    assert (data["labels"], data["corrected"], "random draw" in data["note"]) == (50, None, True)
    sheet = drawn(evals, run, 40)
    add(evals, run, chosen, by="bob")
    assert check(evals, run).data["corrected"] is None
    add(evals, run, sheet)
    with_chosen = check(evals, run)
    assert "not from a random draw" in with_chosen.warnings[0]
    evals("label delete --by ann --yes")
    evals("label delete --by bob --yes")
    add(evals, run, sheet)
    assert check(evals, run).data["corrected"] == with_chosen.data["corrected"]
    assert check(evals, recorded(evals, outputs)).data["corrected"] is None


def test_labels_that_exist_already_serve_a_draw_that_they_cover(evals):
    outputs = answers(**MIXED)
    run = recorded(evals, outputs, **{"human@meta": [truth({"output": output}) for output in outputs]})
    evals(f"label add --run {run} --column human --by ann")
    assert check(evals, run).data["corrected"] is None
    assert len(drawn(evals, run, 50)) == check(evals, run).data["corrected"]["labels"] == 50


def test_skipping_the_bad_outputs_widens_the_interval_and_warns(evals):
    run = recorded(evals, answers(**MIXED))
    rows = drawn(evals, run, 200)
    rows = rows[: max(at for at, row in enumerate(rows) if truth(row) == "pass") + 1]
    add(evals, run, rows, label=lambda row: "pass" if truth(row) == "pass" else "")
    done = check(evals, run)
    assert done.data["corrected"]["ci"][0] < 0.5
    assert (done.data["corrected"]["skipped"], "100 of the 200" in done.warnings[0]) == (100, True)


def test_stopping_early_warns_but_costs_only_the_labels(evals):
    run = recorded(evals, answers(**MIXED))
    add(evals, run, drawn(evals, run, 200)[:60])
    done = check(evals, run)
    assert (done.data["corrected"]["labels"], "140 of the 200" in done.warnings[0]) == (60, True)
    assert width(done.data["corrected"]) < 0.3


def test_people_outrank_models_and_a_split_counts_as_half(evals):
    run = recorded(evals, answers(tp=6, tn=4))
    rows = sorted(
        labelled(evals, run, 10, "--by-model", by="gpt", label=lambda row: "pass"), key=lambda row: row["case"]
    )
    done = check(evals, run)
    assert (done.data["corrected"]["score"], done.data["model_labels"], "A model gave" in done.warnings[0]) == (
        1,
        10,
        True,
    )
    add(evals, run, rows)
    add(evals, run, rows, by="bob", label=lambda row: "fail" if row["case"] in ("c0", "c1") else truth(row))
    data = check(evals, run).data
    assert (data["labels"], data["disputed"], data["corrected"]["score"], "model_labels" in data) == (8, 2, 0.5, False)
    pairs = {(pair["a"], pair["b"]): pair["agreement"] for pair in data["labellers"]}
    assert pairs == {("ann", "bob"): 0.8, ("ann", "gpt"): 0.6, ("bob", "gpt"): 0.4}
    assert check(evals, run, "--by", "BOB").data["corrected"]["score"] == 0.4
    evals.fails("compare labels --run latest --by bobb", code="labeller_not_found")


def test_a_rescored_run_says_whether_the_judge_got_better_and_a_fitted_rubric_narrows_nothing(evals):
    first = recorded(evals, answers(**MIXED))
    rows = labelled(evals, first, 100)
    before = check(evals, first).data
    good, bad = ("|".join(row["output"] for row in rows if truth(row) == label) for label in ("pass", "fail"))
    fitted = rescored(evals, first, {"type": "regex", "value": f"^(?!{bad})(?:{good}|.*liked)"})
    data = check(evals, rescored(evals, fitted, {"type": "regex", "value": f"^(?!{bad})(?:{good}|.*liked)"})).data
    assert (data["agreement"], data["previous"]["verdict"]) == (1, "inconclusive")
    assert data["corrected"]["ci"][0] <= before["corrected"]["ci"][0]
    change = check(evals, fitted).data["previous"]
    assert (change["run"], change["verdict"], change["agreement"]) == (first, "better", before["agreement"])
    assert check(evals, first, "--previous", fitted).data["previous"]["verdict"] == "worse"
    evals(f"sweep delete --id {evals('query runs').data[-1]['sweep']} --yes")
    assert check(evals, fitted).data["corrected"]["labels"] == 100


def test_a_judge_that_passes_everything_is_called_out_and_is_no_better(evals):
    first = recorded(evals, answers(tp=60, fn=30, tn=10))
    labelled(evals, first, 100)
    done = check(evals, rescored(evals, first, {"type": "contains", "value": "answer"}))
    assert (done.data["kappa"], done.data["true_negative_rate"], done.data["corrected"]["score"]) == (0, 0, 0.9)
    assert (done.data["previous"]["delta"], done.data["previous"]["verdict"]) == (0.2, "inconclusive")
    assert "passed every output" in done.warnings[0]


def test_outputs_whose_judge_broke_are_labelled_and_counted(evals, served):
    served.respond = lambda request: "no idea" if "bad" in request.prompt else '{"reason": "fine", "pass": true}'
    evals.use_case([{"id": f"c{n}", "input": "q", "answer": output} for n, output in enumerate(answers(tp=3, tn=1))])
    evals.write("use-cases/u/config.yaml", {"scorers": [{"type": "judge", "model": "m", "rubric": "Right"}]})
    evals("rescore --use-case u --column answer", status=2)
    labelled(evals, "latest", 9)
    data = check(evals, "latest").data
    assert (data["labels"], data["corrected"]["score"], data["corrected"]["uncorrected"]) == (3, 0.75, 1)


def test_the_labels_asked_for_give_about_the_width_asked_for(evals):
    run = recorded(evals, answers(**{kind: 3 * count for kind, count in MIXED.items()}))
    labelled(evals, run, 100)
    labelled(evals, run, check(evals, run, "--width", 0.12).data["corrected"]["more_labels"])
    assert width(check(evals, run).data["corrected"]) == pytest.approx(0.12, abs=0.015)
    data = check(evals, run, "--width", 0.01).data
    assert (data["corrected"]["more_labels"], "more cases" in data["note"]) == (None, True)
    assert check(evals, run, "--width", 0.5).data["corrected"]["more_labels"] == 0


def test_a_group_is_one_piece_of_evidence(evals):
    run = recorded(evals, answers(tp=50, tn=50), group=[f"g{n // 10}" for n in range(100)])
    labelled(evals, run, 100)
    assert check(evals, run).data["corrected"]["ci"] == evals("query runs").data[0]["ci"]


def test_a_corrected_comparison_sees_through_a_judge_that_favours_one_run(evals):
    honest, flattering = answers(tp=150, tn=50), answers(tp=60, fp=135, tn=5, word="reply")
    a = recorded(evals, honest, b=flattering)
    b = evals("rescore --use-case u --column b --summary").run["id"]
    line = f"compare runs --run-a {a} --run-b {b} --corrected"
    labelled(evals, a, 80)
    data = evals(line).data
    assert (data["verdict"], data["corrected"], data["b"]["score"], b in data["note"]) == (None, None, None, True)
    labelled(evals, b, 80)
    data = evals(line, "--width", 0.22).data
    assert (data["uncorrected"]["verdict"], data["verdict"], data["corrected"]["verdict"]) == (
        "better",
        "worse",
        "worse",
    )
    assert data["delta"] == pytest.approx(-0.45, abs=0.2)
    assert 0 < data["corrected"]["more_labels"] <= 120
    assert "B is worse than A, corrected" in evals(line, "--format", "table").out
    evals.fails(line, "--cases", code="usage")


def test_outputs_that_both_runs_gave_cancel_in_a_corrected_comparison(evals):
    same = answers(**MIXED)
    a = recorded(evals, same, b=[*same[:180], *(answer(n, True, False, "reply") for n in range(20))])
    b = evals("rescore --use-case u --column b --summary").run["id"]
    labelled(evals, a, 120)
    labelled(evals, b, 60)
    data = evals(f"compare runs --run-a {a} --run-b {b} --corrected").data
    assert (data["delta"], data["verdict"], data["uncorrected"]["delta"]) == (0.1, "better", 0)
    data = evals(f"compare runs --run-a {a} --run-b {rescored(evals, a, SCORER | {'negate': True})} --corrected").data
    assert (data["delta"], data["verdict"]) == (0, "inconclusive")


@pytest.mark.parametrize("measure", ["coverage", "difference_coverage", "kappa_coverage"])
def test_intervals_hold_the_truth_in_random_designs(measure):
    designs = [design for design in map(JudgedDesign.drawn, range(40, 60)) if not design.broken]
    assert np.mean([getattr(design, measure)(15) for design in designs]) > 0.92


def test_labels_of_every_output_count_once_the_note_is_followed(evals):
    outputs = answers(tp=20, fn=10, fp=2, tn=8)
    run = recorded(evals, outputs, **{"human@meta": ["good" in output for output in outputs]})
    evals(f"label add --run {run} --column human --by ann")
    check = evals(f"compare labels --run {run}").data
    assert check["corrected"] is None
    evals(check["note"].split("`")[1].removeprefix("evals "))
    assert evals(f"compare labels --run {run}").data["corrected"]["score"] == 0.75
