import itertools
import shutil
import threading
import time

import pytest

from tests.support.driver import Driver
from tests.support.server import refusal

PRICED = {"price": {"input": 1000.0, "output": 2000.0}, "params": {"max_tokens": 5}}  # $0.02 a reply
ROWS = [
    {
        "id": f"c{n}",
        "input": f"q{n}",
        "expected": f"q{n}" if n % 4 else "x",
        "tags": [f"t{n % 3}"],
        "group": f"g{n // 2}",
    }
    for n in range(24)
]


def checkout(evals, name):
    """A copy of the workspace's files, somewhere else."""
    folder = evals.root.parent / name
    shutil.copytree(evals.root, folder, ignore=shutil.ignore_patterns(".evals"))
    return Driver(folder)


def exported(place, flags, status=0):
    sweep = place(f"run {flags} --workspace", place.root, status=status).data["sweep"]
    path = place.root.parent / f"{sweep}.ndjson"
    place(f"sweep export --id {sweep} --output", path, "--workspace", place.root)
    return path


def sharded(evals, count=2, flags="--use-case u"):
    places = [checkout(evals, f"job-{time.monotonic_ns()}-{n}") for n in range(count)]
    return [exported(place, f"{flags} --shard {n}/{count}") for n, place in enumerate(places, 1)]


def numbers(data):
    runs = [{name: value for name, value in run.items() if name != "id"} for run in data["runs"]]
    return data["status"], data["cost_usd"], data.get("judge_cost_usd"), runs


def test_shards_split_the_cases_by_id_alone(evals, served):
    evals.use_case(ROWS)
    parts = [evals(f"run --use-case u --repeat 2 --shard {n}/3") for n in (1, 2, 3)]
    trials = [(result["case"], result["repeat"]) for part in parts for result in part.results]
    assert sorted(trials) == sorted(itertools.product((row["id"] for row in ROWS), (0, 1)))
    assert [part.events[0]["total"] for part in parts] == [len(part.results) for part in parts]
    assert all(part.run["partial"] for part in parts)
    evals.use_case([{"id": "new", "input": "a", "expected": "a"}, *reversed(ROWS)])
    assert set(evals("run --use-case u --shard 2/3").by_case) - {"new"} == set(parts[1].by_case)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "a/b", "1/0", "-1/2"])
def test_a_shard_is_i_of_n(evals, shard):
    evals.use_case(1)
    evals.fails(f"run --use-case u --model echo --shard={shard}", code="usage")


def test_a_shard_takes_its_share_of_the_limits(evals, server):
    lock, flying, peaks = threading.Lock(), [], []

    def respond(request):
        with lock:
            flying.append(1)
            peaks.append(len(flying))
        time.sleep(0.02)
        flying.pop()
        return request.prompt

    server.respond = respond
    evals.models(m=server.model(concurrency=4), metered=server.model("metered", rpm=6))
    evals.use_case(ROWS)
    evals("run --use-case u --model m --shard 1/2")
    assert max(peaks) <= 2
    preview = evals("run --use-case u --model metered --shard 1/2 --dry-run").data
    assert preview["seconds"] == preview["calls"] * 20


def test_the_shards_together_keep_to_the_budget(evals, server):
    evals.models(m=server.model(**PRICED))
    evals.use_case(60)
    for n in (1, 2):
        evals.fails(f"run --use-case u --max-cost 0.6 --shard {n}/2", code="max_cost_reached", status=2)
    assert 0.3 < len(server.seen) * 0.02 <= 0.6


def test_merged_shards_give_the_numbers_of_one_run(evals, server):
    evals.models(a=server.model("a", **PRICED), b=server.model("b", **PRICED))
    evals.use_case(ROWS)
    evals.use_case(5, "v")
    flags = "--all-use-cases --all-models --repeat 2"
    files, whole = sharded(evals, 3, flags), evals(f"run {flags}").data
    merged = evals("sweep merge --file", *files).data
    assert numbers(merged) == numbers(whole)
    assert (merged["cost_usd"], merged["shards"], merged["created"]) == (2.32, 3, True)
    assert numbers(evals(f"sweep wait --id {merged['sweep']}").data) == numbers(whole)

    def results(data):
        rows = evals(f"query results --all --run {data['runs'][0]['id']}").data
        return [row | {"run": None, "latency_ms": None} for row in rows]

    assert results(merged) == results(whole)
    assert len(results(merged)) == 48


def test_order_and_a_second_merge_change_nothing(evals, served):
    evals.use_case(ROWS)
    files, elsewhere = sharded(evals, 3), checkout(evals, "elsewhere")
    untouched = evals.files()
    assert evals("sweep merge --dry-run --file", *files).data["created"] is True
    assert evals.files() == untouched
    first = evals("sweep merge --file", *files).data
    before = evals.files()
    again = evals("sweep merge --file", *files[::-1], files[0])
    assert again.data == first | {"created": False}
    assert again.warnings == ["The same export was given twice, and counts once."]
    assert evals.files() == before
    elsewhere("sweep merge --workspace", elsewhere.root, "--file", files[1], files[2], files[0])
    assert elsewhere.files() == before


def test_an_empty_shard_is_run_and_merged_like_any_other(evals, served):
    evals.use_case(1)
    files = [exported(evals, f"--use-case u --shard {n}/3 --fail-under 1") for n in (1, 2, 3)]
    assert sorted(run["passed"] for run in evals("query runs").data) == [0, 0, 1]
    merged = evals("sweep merge --file", *files)
    assert (merged.run["score"], merged.run["passed"], merged.run["gate"]) == (1.0, 1, "passed")
    assert evals("sweep show --id latest").data["sweep"] == merged.data["sweep"]


def test_missing_and_repeated_shards_are_named(evals, served):
    evals.use_case(ROWS)
    files = sharded(evals, 4)
    error = evals.fails("sweep merge --file", files[0], files[0], files[2], code="missing_shards")
    assert (error["error"], error["alternatives"]) == ("Shards 2/4, 4/4 are missing.", ["2/4", "4/4"])
    rerun = exported(checkout(evals, "rerun"), "--use-case u --shard 2/4")
    assert "shard 2/4" in evals.fails("sweep merge --file", *files, rerun, code="duplicate_shard")["error"]
    whole = exported(checkout(evals, "whole"), "--use-case u")
    assert "whole sweep" in evals.fails("sweep merge --file", *files, whole, code="usage")["error"]
    assert evals("sweep list").data == []


CHANGES = {
    "prompt v1 of 'u'": lambda place, server: place.use_case(ROWS, prompt="Say {{ input }}"),
    "case 'c23' of 'u'": lambda place, server: place.use_case([*ROWS[:-1], ROWS[-1] | {"expected": "new"}]),
    "the order of the cases of 'u'": lambda place, server: place.use_case(ROWS[::-1]),
    "the number of cases of 'u'": lambda place, server: place.use_case(ROWS[1:]),
    "the scorers of 'u'": lambda place, server: place.use_case(ROWS, scorers=[{"type": "contains"}]),
    "the gate of 'u'": lambda place, server: place.use_case(ROWS, gate={"fail_under": 0.1}),
    "`params` of model 'm'": lambda place, server: place.models(m=server.model(params={"temperature": 1})),
    "`base_url` of model 'm'": lambda place, server: place.models(m=server.model(base_url=f"{server.url}/b/v1")),
    "the choice of use cases, models": lambda place, server: place.models(n=server.model()),
}


@pytest.mark.parametrize("what", CHANGES)
def test_shards_of_different_plans_are_refused_with_the_difference(evals, served, what):
    evals.use_case(ROWS)
    changed = checkout(evals, "changed")
    CHANGES[what](changed, served)
    files = exported(checkout(evals, "same"), "--use-case u --shard 1/2"), exported(changed, "--use-case u --shard 2/2")
    assert what in evals.fails("sweep merge --file", *files, code="plan_mismatch")["error"]
    assert list(evals.root.glob(".evals/sweeps/*")) == []


def test_checkouts_may_differ_in_path_pace_line_endings_and_the_order_of_flags(evals, server):
    code = "def score(output, case):\n    return output == case['expected']\n"
    evals.models(a=server.model("a"), b=server.model("b"))
    evals.use_case(ROWS, prompt="{{ input }}\n", scorers=[{"type": "python", "function": "checks.py:score"}])
    evals.write("checks.py", code)
    one, two, three = (checkout(evals, name) for name in ("one", "two", "three"))
    two.models(a=server.model("a", rpm=60000), b=server.model("b", concurrency=9))
    two.write("checks.py", code.replace("\n", "\r\n"))
    two.write("use-cases/u/prompts/v1.txt", "{{ input }}\r\n")
    first = exported(one, "--use-case u --model a b --shard 1/2")
    second = exported(two, "--use-case u --model b a --shard 2/2 --retries 1 --no-cache")
    runs = evals("sweep merge --file", first, second).data["runs"]
    assert [(run["model"], run["passed"], run["failed"]) for run in runs] == [("a", 18, 6), ("b", 18, 6)]
    three.write("checks.py", code.replace("==", "!="))
    other = exported(three, "--use-case u --model a b --shard 2/2")
    assert "the file checks.py" in evals.fails("sweep merge --file", first, other, code="plan_mismatch")["error"]


def test_a_shard_with_errors_is_merged_again_once_it_is_resumed(evals, served):
    evals.use_case(ROWS)
    one, two = checkout(evals, "one"), checkout(evals, "two")
    first = exported(one, "--use-case u --shard 1/2")
    served.respond = lambda request: refusal(400)
    second = exported(two, "--use-case u --shard 2/2", status=2)
    stale = shutil.copy(second, second.with_name("stale.ndjson"))
    error = evals.fails("sweep merge --fail-under 0 --file", first, second, code="unfinished_shards", status=2)
    assert "in shard 2/2" in error["error"]
    assert f"evals run --resume {second.stem}" in error["suggestion"]
    assert (error["data"]["status"], error["data"]["runs"][0]["gate"]) == ("error", "failed")
    served.respond = lambda request: request.prompt
    merged = evals("sweep merge --fail-under 0 --file", first, exported(two, "--resume latest")).data
    assert (merged["sweep"], merged["created"], merged["updated"]) == (error["data"]["sweep"], False, True)
    evals.fails("sweep merge --file", first, stale, code="sweep_conflict")
    assert [(run["passed"], run["errors"], run["gate"]) for run in evals("query runs").data] == [(18, 0, "passed")]


def test_a_shard_that_stopped_early_leaves_the_sweep_unfinished(evals, server):
    evals.models(m=server.model(**PRICED))
    evals.use_case(ROWS)
    first = exported(checkout(evals, "one"), "--use-case u --shard 1/2 --max-cost 0.3", status=2)
    second = exported(checkout(evals, "two"), "--use-case u --shard 2/2")
    error = evals.fails("sweep merge --file", first, second, code="unfinished_shards", status=2)
    assert f"{24 - len(server.seen)} are not done and 0 ended in an error, in shard 1/2." in error["error"]
    assert error["data"]["status"] == "interrupted"


def test_gates_wait_for_the_merge(evals, served):
    evals.use_case(ROWS, gate={"fail_under": 0.99})
    assert "gate" not in evals("run --use-case u --shard 1/2").run
    files = sharded(evals)
    assert evals.fails("sweep merge --file", *files, code="gate_failed", status=3)["data"]["runs"][0]["score"] == 0.75
    evals.fails("sweep wait --id latest", code="gate_failed", status=3)
    assert evals("sweep merge --fail-under 0.75 --file", *files).run["gate"] == "passed"
    assert evals("query runs").data[0]["gate"] == "passed"
    (bare := evals.root.parent / "bare").mkdir()
    evals.fails("sweep merge --workspace", bare, "--file", *files, code="gate_failed", status=3)


def test_a_baseline_is_never_passed_over_where_the_use_case_is_absent(evals, served):
    evals.use_case(ROWS)
    (bare := evals.root.parent / "bare").mkdir()
    files = sharded(evals)
    line = "sweep merge --fail-under 0 --baseline main --workspace"
    evals.fails(line, bare, "--file", *files, code="baseline_not_found")


def test_a_gate_added_since_the_shards_ran_is_applied(evals, served):
    evals.use_case(ROWS)
    files = sharded(evals)
    evals.use_case(ROWS, gate={"fail_under": 0.8})
    evals.fails("sweep merge --file", *files, code="gate_failed", status=3)


def test_a_merge_warns_of_doubtful_scores_as_a_whole_run_does(evals, served):
    rows = [{"id": f"n{n}", "input": "no idea", "expected": "1", "scorers": [{"type": "number"}]} for n in range(6)]
    evals.use_case([*rows, {"id": "quote", "input": "it’s", "expected": "it's"}])
    unparsed, typography = evals("sweep merge --file", *sharded(evals)).warnings
    assert "6 of 7 outputs unparsed" in unparsed and "normalize: typography" in typography
