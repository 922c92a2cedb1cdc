"""`evals query cases`."""

from collections import Counter

import pytest

import evalsweep

# What each of two models answers, try by try. The golden is 1.
ANSWERS = {
    "easy": ("1 1", "1 1"),
    "split": ("1 1", "2 2"),
    "flaky": ("1 2", "1 1"),
    "hard": ("2 2", "3 3"),
    "mislabelled": ("70 70", "70.0 70.0"),
    "mute": ("none none", "none none"),
}
ROWS = [{"id": name, "input": name, "expected": "1"} for name in ANSWERS]


@pytest.fixture
def swept(evals, server):
    asked = Counter()

    def respond(request):
        model, case = request.body["model"], request.prompt.split()[0]
        asked[model, case] += 1
        return f"{model} says: " + ANSWERS[case]["ab".index(model)].split()[(asked[model, case] - 1) % 2]

    server.respond = respond
    evals.models(a=server.model("a", concurrency=1), b=server.model("b", concurrency=1))
    evals.use_case(ROWS, scorers=["number"])
    evals("run --use-case u --all-models --repeat 2")
    return evals


def listed(evals, flags=""):
    found = evals(f"query cases --use-case u {flags}").data
    return {kind: {row.pop("case"): row for row in found[kind]} for kind in found["total"]}


def test_hard_flaky_and_mislabelled_cases_are_told_apart(swept):
    found = listed(swept)
    rates = {case: row["pass_rate"] for case, row in found["hardest"].items()}
    assert list(rates.items()) == [("hard", 0), ("mislabelled", 0), ("mute", 0), ("split", 0.5), ("flaky", 0.75)]
    assert found["flakiest"] == {"flaky": {"pass_rate": 0.75, "flip_rate": 0.5, "trials": 4, "models": 2}}
    assert found["suspect_goldens"] == {
        "mislabelled": {"pass_rate": 0, "trials": 4, "models": 2, "expected": "1", "answer": "70"}
    }
    assert listed(swept, "--model a")["suspect_goldens"] == {}
    assert swept("query cases --limit 1").data["total"]["hardest"] == 5
    assert "mislabelled" in swept("query cases --format table").out


def test_replies_that_are_used_again_count_once_and_another_prompt_is_not_flakiness(swept):
    before = listed(swept)
    swept("run --use-case u --model a --repeat 2")
    swept("rescore --run b/v1")
    assert listed(swept) == before

    swept.write("use-cases/u/prompts/v1.txt", "{{ input }} again")
    swept("run --use-case u --model a")
    swept.write("use-cases/u/prompts/v1.txt", "{{ input }} once more")
    swept("run --use-case u --model a")
    assert listed(swept)["flakiest"]["flaky"]["flip_rate"] == 0.5
    swept("run --use-case u --model a --no-cache")
    assert listed(swept)["flakiest"]["flaky"]["flip_rate"] == 0.6667


def test_results_stop_counting_once_their_case_or_the_scorers_change(swept):
    edits = {"mislabelled": {"expected": "70"}, "hard": {"input": "hard, edited"}, "split": {"unread": "x"}}
    swept.use_case([row | edits.get(row["id"], {}) for row in ROWS if row["id"] != "mute"], scorers=["number"])
    assert list(listed(swept)["hardest"]) == ["split", "flaky"]

    swept.write("use-cases/u/config.yaml", {"scorers": [{"type": "number", "tolerance": 1}]})
    swept("rescore --run a/v1")
    done = swept("query cases")
    assert (done.data["runs"], done.data["hardest"], len(done.warnings)) == (1, [], 1)


def test_a_check_that_ignores_the_golden_casts_no_doubt_on_it_and_a_folder_is_not_needed(evals):
    def long(messages, case):
        return case["input"]

    rows = [{"id": "wordy", "input": "right", "expected": "right"}, {"id": "wrong", "input": "No.", "expected": "y"}]
    evalsweep.run(cases=rows, models=[long, "echo"], scorers=[{"type": "length", "max": 3}, "exact"])
    assert [row["case"] for row in evals("query cases --use-case adhoc").data["suspect_goldens"]] == ["wrong"]
    evals.fails("query cases --use-case nothing", code="use_case_not_found")
