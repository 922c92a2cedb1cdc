import pytest

from tests.support.server import chat_reply, refusal


def goldens(evals):
    return {row["test_id"]: row["expected"] for row in evals("golden list").data}


def rows(*ids):
    return [{"id": one, "input": one} for one in ids]


def test_promoted_outputs_make_the_same_run_pass(evals, served):
    ids = ["001", "a/b", "../up", "A", "a", "con", "README", "é 50%41"]
    evals.use_case(rows(*ids))
    served.respond = lambda request: f" to {request.prompt}\nbye\n"
    run = evals("run --use-case u").run["id"]
    before = evals.files()
    assert evals("golden add --from-run latest --dry-run").data["added"] == len(ids)
    assert evals.files() == before
    done = evals("golden add --from-run latest").data
    assert done == {"run": run, "created": True, "added": len(ids), "replaced": 0, "unchanged": 0, "skipped": []}
    assert goldens(evals) == {one: f"to {one}\nbye" for one in ids}
    names = [path.name.casefold() for path in (evals.root / "use-cases/u/golden").iterdir()]
    assert len(set(names)) == len(ids) and "con.md" not in names
    assert evals("run --use-case u").run["passed"] == len(ids)
    assert evals("golden add --from-run", run).data["created"] is False


def test_outputs_that_are_unfit_are_skipped_and_named(evals, served):
    counter = iter(range(100))
    replies = {
        "error": lambda: refusal(500),
        "truncated": lambda: chat_reply("half", finish="length"),
        "refused": lambda: chat_reply("no", finish="content_filter"),
        "empty": lambda: chat_reply(" "),
        "disagree": lambda: str(next(counter)),
        "unusable": lambda: "a\rb",
    }
    served.respond = lambda request: replies.get(request.prompt, lambda: "fine")()
    evals.use_case(rows(*replies, "good", "edited", "deleted"))
    evals("run --use-case u --repeat 2 --retries 0", status=2)
    evals.use_case([*rows(*replies, "good", "new"), {"id": "edited", "input": "other"}])
    assert (
        "cut off" in evals.fails("golden add --from-run latest --test-id truncated", code="nothing_to_promote")["error"]
    )
    done = evals("golden add --from-run latest")
    reasons = {left["reason"]: left["test_ids"] for left in done.data["skipped"]}
    assert reasons == {why: [why] for why in (*replies, "edited", "deleted")}
    assert len(done.warnings) == len(reasons)
    assert goldens(evals) == {"good": "fine"}


def test_a_different_golden_is_replaced_only_on_request(evals):
    evals.use_case([{"id": "a", "input": "a", "expected": "old"}, *rows("b", "c")])
    evals("run --use-case u --model echo")
    assert "--only-missing" in evals.fails("golden add --from-run latest", code="already_exists")["suggestion"]
    assert goldens(evals) == {"a": "old"}
    evals("golden add --from-run latest --test-id b")
    assert goldens(evals) == {"a": "old", "b": "b"}
    assert evals("golden add --from-run latest --only-missing").data["added"] == 1
    assert goldens(evals) == {"a": "old", "b": "b", "c": "c"}
    assert evals("golden add --from-run latest --force").data["replaced"] == 1
    assert goldens(evals)["a"] == "a"


def test_the_golden_is_the_part_that_the_scorer_extracts(evals, served):
    thoughts = iter(range(100))
    served.respond = lambda request: f"Thought {next(thoughts)}, so the answer is {request.prompt}."
    evals.use_case(
        rows("7"), scorers=[{"type": "exact", "extract": r"answer is (.*)\."}, {"type": "contains", "value": "so"}]
    )
    evals("run --use-case u --repeat 2")
    evals("golden add --from-run latest")
    assert goldens(evals) == {"7": "7"}
    assert evals("run --use-case u").run["score"] == 1


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--from-run latest --test-id zz", "test_case_not_found"),
        ("--from-run latest --use-case other", "usage"),
        ("--from-run latest --text a", "usage"),
        ("--from-run latest --force --only-missing", "usage"),
        ("--from-run r0000000000", "run_not_found"),
        ("--text a", "usage"),
    ],
)
def test_a_wrong_request_writes_nothing(evals, flags, code):
    evals.use_case(rows("a"))
    evals("run --use-case u --model echo")
    evals.fails(f"golden add {flags}", code=code)
    assert goldens(evals) == {}
