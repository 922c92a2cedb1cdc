"""A run's metrics, held to scikit-learn and to counts that are made here."""

import itertools
import json
import random
import time
from statistics import fmean
from xml.etree import ElementTree

import pytest

import evalsweep
from tests.support.classifiers import answering, labelled, values

pytestmark = pytest.mark.xdist_group("references")
CLASSES = ["billing", "bug", "other.kind", "rare"]


def run(evals, flags="", status=0):
    return evals(f"run --use-case u --summary {flags}", status=status).run


@pytest.mark.parametrize("repeat", [1, 3])
def test_class_metrics_are_scikit_learns(evals, server, repeat):
    from sklearn.metrics import confusion_matrix, f1_score, precision_recall_fscore_support

    draw = random.Random(repeat)
    goldens = [*draw.choices(CLASSES[:3], [8, 3, 1], k=28), "rare", "rare"]
    said = [
        [draw.choice([one, one, one, *CLASSES[:3], "unsure", None]) if one != "rare" else "bug" for _ in range(repeat)]
        for one in goldens
    ]
    each = [f"{kind}.{name}" for kind in ("precision", "recall", "f1") for name in CLASSES]
    scorers = [{"type": "exact", "extract": "Label: (.*)", "ignore_case": True}, {"type": "length", "max": 20}]
    labelled(evals, goldens, scorers=scorers, metrics=["macro_f1", "micro_f1", *each])
    answering(evals, server, m=[[one and f"So.\nLabel: {one.upper()} " for one in trials] for trials in said])
    found = run(evals, f"--repeat {repeat}", status=2)
    true, predicted = zip(*((g, p) for g, trials in zip(goldens, said, strict=True) for p in trials if p), strict=True)
    assert "unsure" in predicted and found["errors"]
    by_class = precision_recall_fscore_support(true, predicted, labels=CLASSES, zero_division=0)[:3]
    wanted = dict(zip(each, itertools.chain(*by_class), strict=True))
    wanted |= {f"{way}_f1": f1_score(true, predicted, labels=CLASSES, average=way) for way in ("macro", "micro")}
    assert values(found) == pytest.approx(wanted, abs=1e-6)
    assert all(0 <= one["ci"][0] <= one["value"] <= one["ci"][1] <= 1 for one in found["metrics"].values())
    matrix = [[found["confusion"][golden].get(name, 0) for name in [*CLASSES, "(no class)"]] for golden in CLASSES]
    assert matrix == confusion_matrix(true, predicted, labels=[*CLASSES, "unsure"])[:-1].tolist()


@pytest.mark.parametrize(
    ("scorer", "goldens", "said", "confusion"),
    [
        ("exact", ["a", "b", "b"], ["A", "a", ""], {"a": {"(no class)": 1}, "b": {"(no class)": 1, "a": 1}}),
        (
            {"type": "exact", "ignore_case": True},
            ["Yes", "yes", "No"],
            ["no", "YES", "yes"],
            {"No": {"Yes": 1}, "Yes": {"No": 1, "Yes": 1}},
        ),
        (
            "multiple-choice",
            ["(A)", "A", "B"],
            ["The answer is B.", "A or B", "B"],
            {"A": {"(no class)": 1, "B": 1}, "B": {"B": 1}},
        ),
        ("number", ["1.0", "1", "20"], ["I say 20.0", "1", "3"], {"1": {"1": 1, "20": 1}, "20": {"(no class)": 1}}),
        (
            "contains",
            ["spam", "spam", "not spam"],
            ["not spam", "It is spam.", "spam!"],
            {"not spam": {"spam": 1}, "spam": {"not spam": 1, "spam": 1}},
        ),
        ({"type": "exact", "of": "turns[-1]"}, ["a", "b", None], ["b", "b", "a"], {"a": {"b": 1}, "b": {"b": 1}}),
    ],
)
def test_the_predicted_class_is_what_the_first_scorer_compared(evals, server, scorer, goldens, said, confusion):
    labelled(evals, goldens, scorers=[scorer], metrics="macro_f1")
    answering(evals, server, m=said)
    assert run(evals)["confusion"] == confusion


def test_pass_at_k_is_the_mean_over_every_way_to_choose_k_repeats(evals, server):
    passes = [0, 1, 2, 3, 4, 4]
    names = [f"pass{sign}{k}" for sign in "@^" for k in range(1, 5)]
    labelled(evals, ["a"] * 7, metrics=[*names, "pass_rate"])
    trials = [["a"] * n + ["b"] * (4 - n) for n in passes] + [["a", "a", "b", None]]
    answering(evals, server, m=trials)
    found = run(evals, "--repeat 4", status=2)
    for name in names:
        k, holds = int(name[-1]), any if "@" in name else all
        ways = [list(itertools.combinations([one == "a" for one in case if one], k)) for case in trials]
        assert values(found)[name] == pytest.approx(fmean(fmean(map(holds, way)) for way in ways if way), abs=1e-6)
    assert found["metrics"]["pass_rate"] == {"value": found["score"], "ci": found["ci"]}
    assert found["metrics"]["pass^4"]["note"] == "it leaves out the cases with under 4 scored repeats (1)"
    assert (found["k"], found["pass_all_k"]) == (4, values(found)["pass^4"])


def test_tags_and_scorers(evals, server):
    tags = [["big"]] * 6 + [["big", "small"], ["small"], []]
    scorers = ["exact", {"type": "contains", "value": "x", "name": "marked"}]
    labelled(evals, ["x"] * 9, tags, scorers=scorers, metrics=["macro_mean", "tag.small", "scorer.marked", "pass_rate"])
    answering(evals, server, m=["x"] * 6 + ["xx", "y", "y"])
    wanted = {"macro_mean": (6.5 / 7 + 0.25) / 2, "tag.small": 0.25, "scorer.marked": 7 / 9, "pass_rate": 6 / 9}
    assert values(found := run(evals)) == pytest.approx(wanted, abs=1e-6)
    assert found["metrics"]["macro_mean"]["note"] == "it leaves out the scored cases with no tag (1)"
    assert evals("query runs --fields metrics.tag.small.value").data == [{"metrics.tag.small.value": 0.25}]
    some = evals("run --use-case u --summary --limit 3")
    assert some.run["metrics"]["tag.small"]["value"] is None
    assert some.warnings == ["There is no tag.small, as no scored case has the tag 'small'."]


def test_a_cached_reply_keeps_its_price_and_latency_and_an_error_has_neither(evals, server):
    labelled(evals, ["a"] * 5, metrics=["cost_per_case", "latency_p50_ms", "latency_p95_ms", "steps_per_case"])
    answering(evals, server, m=["a"] * 4 + [None])
    respond = server.respond
    server.respond = lambda request: time.sleep(0.05 * (request.prompt == "q0")) or respond(request)
    first = evals("run --use-case u", status=2)
    waits = sorted(result["latency_ms"] for result in first.results if result["status"] == "pass")
    wanted = {"cost_per_case": 0.02, "latency_p50_ms": waits[1], "latency_p95_ms": waits[3], "steps_per_case": 1}
    again = run(evals, status=2)
    assert (again["cached"], again["cost_usd"]) == (4, 0)
    assert values(first.run) == values(again) == values(evals("rescore --run latest", status=2).run) == wanted
    assert "too few cases" in again["metrics"]["latency_p95_ms"]["note"]


def test_an_unknown_cost_is_not_zero(evals, served):
    evals.use_case(2, metrics="cost_per_case")
    assert run(evals)["metrics"] == {
        "cost_per_case": {"value": None, "ci": None, "note": "the cost of 2 of its trials is unknown"}
    }


def test_outputs_in_a_column_have_classes_and_no_steps(evals):
    cases = [{"input": n, "expected": golden, "said": said} for n, (golden, said) in enumerate(["aa", "ab", "bb"])]
    either = {"input": "?", "expected@any": ["a", "b"], "said": "b"}
    evals.use_case([*cases, either], metrics=["macro_f1", "steps_per_case"])
    found = evals("rescore --column said --summary").run
    assert values(found) == {"macro_f1": 0.666667, "steps_per_case": None}
    assert found["metrics"]["macro_f1"]["note"] == "it leaves out the scored cases with no class (1)"
    evals.fails("rescore --column said --at-most latency_p95_ms=9", code="no_value")


def test_resumed_merged_and_reindexed_runs_have_the_same_metrics(evals, server, tmp_path):
    from sklearn.metrics import f1_score

    goldens = ["a", "b", "c"] * 4
    labelled(evals, goldens, ["t", "u"] * 6, metrics=["macro_f1", "pass^2", "macro_mean"])
    answering(evals, server, m=[None, *"aacbcabcccc"])
    unfinished = run(evals, "--repeat 2", status=2)
    answering(evals, server, m="aaacbcabcccc")
    whole = evals("run --resume latest").run
    assert whole["metrics"] != unfinished["metrics"]
    assert values(whole)["macro_f1"] == pytest.approx(f1_score(goldens, list("aaacbcabcccc"), average="macro"))
    for shard in "12":
        run(evals, f"--repeat 2 --shard {shard}/2")
        evals(f"sweep export --output ../{shard}")
    (tmp_path / "elsewhere").mkdir()
    merged = evals("sweep merge --file ../1 --file ../2 --workspace ../elsewhere").run
    assert (merged["metrics"], merged["confusion"]) == (whole["metrics"], whole["confusion"])
    (evals.root / ".evals/index.db").unlink()
    assert evals("query runs").data[-1]["metrics"] == whole["metrics"]


def test_reports_show_metrics_the_confusion_matrix_and_pass_k(evals, server):
    labelled(evals, ["a|b", "<i>", "<i>"], metrics=["macro_f1"])
    answering(evals, server, m=["<i>", "<i>", ["<i>", "no"]])
    run(evals, "--repeat 2")
    evals("report --output r.md"), evals("report --output r.xml")
    text = (evals.root / "r.md").read_text()
    assert "| pass^2 |" in text and "| 0.333 |" in text and "macro_f1 | 0.333 | " in text
    assert "| a\\|b | 2 | 0 | 0 |" in text and "<i>" not in text
    found = {one.get("name"): one.get("value") for one in ElementTree.parse(evals.root / "r.xml").iter("property")}
    assert (found["metric.macro_f1"], found["metric.pass^2"]) == ("0.333", "0.333")
    assert json.loads(found["confusion"]) == {"<i>": {"<i>": 3, "(no class)": 1}, "a|b": {"<i>": 2}}


def test_the_python_api(evals):
    cases = [{"input": str(n), "expected": "ab"[n % 2]} for n in range(16)]
    models = {"right": lambda messages, case: "ab"[int(case["input"]) % 2], "lazy": lambda messages, case: "a"}
    sweep = evalsweep.run(cases=cases, models=models, metrics=["recall.b"], at_least={"macro_f1": 0.5})
    right, lazy = sweep.runs
    assert (right.gate, lazy.gate, lazy.metrics["recall.b"].value) == ("passed", "failed", 0)
    assert lazy.confusion == {"a": {"a": 8}, "b": {"a": 8}}
    assert "macro_f1 0.333" in repr(lazy)
    assert evalsweep.compare(right, lazy, metric="macro_f1").delta == pytest.approx(-2 / 3)
