import csv
import io
import json
from random import Random

import pytest
import pytrec_eval

from tests.support.scoring import reported

RECALL = {"type": "retrieval", "relevant": "doc_ids"}
RUN = "run --use-case u --model app"


def context(*ids):
    return {"context": [{"id": one, "text": "…"} for one in ids]}


def test_the_metrics_are_those_of_trec_eval(evals):
    random, ids = Random(2), [f"d{n}" for n in range(12)]
    runs = [random.sample(ids, random.randint(1, 10)) for _ in range(80)]
    grades = [
        {one: random.randint(n == 0, 3) for n, one in enumerate(random.sample(ids, random.randint(1, 8)))} for _ in runs
    ]
    whole = {"recall": "set_recall", "precision": "set_P", "mrr": "recip_rank", "ndcg": "ndcg"}
    cut = {"recall": "recall_{}", "precision": "P_{}", "mrr": "recip_rank", "ndcg": "ndcg_cut_{}"}
    settings = [(metric, k) for metric in whole for k in (1, 3, 5, None)]
    rows = [(context(*run), {"doc_ids": graded}) for run, graded in zip(runs, grades, strict=True)]
    found = reported(evals, [RECALL | {"metric": metric, "k": k} for metric, k in settings], rows).by_case
    for number, (run, graded) in enumerate(zip(runs, grades, strict=True)):
        for (metric, k), score in zip(settings, found[str(number)]["scores"], strict=True):
            name = cut[metric].format(k) if k else whole[metric]
            ranked = {one: -float(rank) for rank, one in enumerate(run[:k] if metric == "mrr" else run)}
            reference = pytrec_eval.RelevanceEvaluator({"q": graded}, {name}).evaluate({"q": ranked})["q"][name]
            assert score["score"] == pytest.approx(reference), (run, graded, name)


@pytest.mark.parametrize("column", ["doc_ids", "Doc IDs@meta"])
def test_ids_are_read_as_people_write_them_in_a_cell(evals, column):
    halves = [
        "7,x",
        "7; x",
        "7|x",
        "7\nx",
        "7 8",
        '[7, "x"]',
        "['7', 'x']",
        "[007, 7]",
        "{7: 2, x: 1, y: 0}",
        "[1.10, 1.1]",
    ]
    cells = dict.fromkeys(halves, 0.5) | dict.fromkeys(["7", "7.0", " 1.10", "Paris, Texas"], 1.0)
    cells |= {"": None, "[]": None, "{7: 0}": None, "Paris Hilton": 0.0}
    reported(evals, [RECALL], [({}, {"doc_ids": []})])
    table, returned = io.StringIO(), json.dumps(context(7, "1.10", "Paris, Texas", "Paris"))
    csv.writer(table).writerows([["id", "input", column], *([n, returned, cell] for n, cell in enumerate(cells))])
    (evals.root / "use-cases/u/cases/cases.jsonl").unlink()
    evals.write("use-cases/u/cases/cases.csv", table.getvalue())
    found = evals(RUN).by_case
    assert {cell: found[str(n)]["score"] for n, cell in enumerate(cells)} == cells


def test_numbers_in_yaml_keep_their_spelling(evals):
    reported(evals, [RECALL], [({}, {"doc_ids": []})])
    (evals.root / "use-cases/u/cases/cases.jsonl").unlink()
    case = f"- input: '{json.dumps(context('2301.10000', '7'))}'\n  doc_ids: [2301.10000, 7]\n"
    evals.write("use-cases/u/cases/cases.yaml", case)
    assert evals(RUN).results[0]["score"] == 1
    evals.write("use-cases/u/cases/cases.yaml", case.replace("doc_ids", "doc_ids@meta"))
    assert "needs quotes" in evals.fails(RUN, code="invalid_case")["error"]


def test_a_repeated_id_gains_once_and_unknown_ids_give_no_score(evals):
    returned = [context("a", "a", "b"), context(), {}, {"context": ["a"]}, {"context": [{"doc": "a"}]}]
    scorers = [RECALL | {"metric": metric, "k": 2} for metric in ("recall", "precision")]
    found = reported(evals, scorers, [(one, {"doc_ids": ["a", "b"]}) for one in returned]).by_case
    assert [found[case]["score"] for case in "01234"] == [0.5, 0, None, None, None]
    rows = [(one, {"doc_ids": "a"}) for one in (returned[-1], returned[0])]
    found = reported(evals, [RECALL | {"of": "context[].doc"}], rows).by_case
    assert [found[case]["status"] for case in "01"] == ["pass", "error"]


def test_ids_that_never_meet_are_warned_of_and_a_misspelt_column_is_refused(evals):
    assert "write their ids alike" in reported(evals, [RECALL], [(context("a.md"), {"doc_ids": "a"})]).warnings[0]
    evals.use_case([{"input": "q", "docids": "a"}], scorers=[RECALL])
    assert evals.fails(RUN, code="undefined_variable")["alternatives"][0] == "docids"


@pytest.mark.parametrize("column", ["doc_ids", "doc_ids@meta"])
def test_a_case_whose_relevant_ids_changed_is_not_compared(evals, column):
    runs = [
        reported(evals, [RECALL], [(context("a"), {column: ids}) for ids in ("a", "a", last)]).run["id"]
        for last in "ab"
    ]
    assert evals(f"compare runs --run-a {runs[0]} --run-b {runs[1]}").data["cases"] == 2
