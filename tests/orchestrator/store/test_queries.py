"""The filters and fields of `query results`, and `query spend`."""

import json

import pytest

ROWS = [
    {"id": "a", "input": "x", "n": 1, "expected": "x", "tags": ["one"]},
    {"id": "b", "input": "long " * 60, "expected": "y", "tags": ["one", "two words"]},
    {"id": "c", "input": "z", "expected": "no", "tags": ["three"]},
]


@pytest.fixture
def swept(evals):
    evals.use_case(ROWS, scorers=["exact", {"type": "length", "name": "brief", "max": 9}])
    evals.write("use-cases/u/prompts/v2.txt", "Q: {{ input }}")
    evals("run --use-case u --model echo --all-prompts")
    return evals


def listed(evals, flags):
    rows, command = [], f"query results --sweep latest --limit 1 --fields prompt,case {flags}"
    while command:
        envelope = evals(command.removeprefix("evals ")).envelope
        rows, command = rows + envelope["data"], envelope["next"]
    assert len(rows) == envelope["total"]
    return " ".join(f"{row['prompt']}/{row['case']}" for row in rows)


def test_filters_hold_across_a_sweeps_runs_and_pages(swept):
    assert listed(swept, "") == "v1/a v1/b v1/c v2/a v2/b v2/c"
    assert listed(swept, "--tag 'two words' three") == "v1/b v1/c v2/b v2/c"
    assert listed(swept, "--tag one --status fail") == "v1/b v2/a v2/b"
    assert listed(swept, "--scorer brief --status fail") == "v1/b v2/b"
    assert listed(swept, "--scorer brief --status pass --test-case c") == "v1/c v2/c"
    assert swept("query results --sweep latest --format table").out.split()[:2] == ["prompt", "case"]


@pytest.mark.parametrize(
    ("flags", "code", "near"),
    [
        ("--sweep latest --tag thre", "tag_not_found", ["three"]),
        ("--sweep latest --scorer breif", "scorer_not_found", ["brief"]),
        ("--sweep latest --run latest", "usage", []),
        ("", "usage", []),
    ],
)
def test_a_filter_that_can_fit_nothing_is_refused(swept, flags, code, near):
    assert swept.fails(f"query results {flags}", code=code)["alternatives"] == near


def test_the_case_and_its_prompt_are_given_as_they_ran_and_only_when_asked(swept):
    swept.use_case([{"id": "a", "input": "edited"}])
    ask = "query results --run echo/v2"
    assert swept(f"{ask} --fields vars,expected,rendered_prompt").data[0] == {
        "vars": {"input": "x", "n": 1},
        "expected": "x",
        "rendered_prompt": [{"role": "user", "content": "Q: x"}],
    }
    assert swept(f"{ask} --fields vars.input").data[1]["clipped"] is True
    assert swept(f"{ask} --fields vars.input --all").data[1] == {"vars.input": ROWS[1]["input"]}
    assert "vars" not in swept(ask).data[0]


def test_spend_counts_each_call_once_under_the_model_that_was_paid(evals, server):
    evals.models(
        m=server.model("m", price={"input": 1000, "output": 0}),
        j=server.model("j", price={"input": 100, "output": 0}),
        unpriced=server.model("u"),
    )
    server.respond = lambda request: (
        '{"reason": "fine", "pass": true}' if request.body["model"] == "j" else request.prompt
    )
    evals.use_case(2, scorers=[{"type": "judge", "model": "j", "rubric": "Good"}])
    old = evals("run --use-case u --model m").data["sweep"]
    plan = evals.root / f".evals/sweeps/{old}/plan.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"started_at": "2020-03-31T23:59:59.000000Z"}))
    evals("rebuild")
    evals("run --use-case u --model m")  # all from the cache
    evals("rescore --run latest --no-cache")
    evals("run --use-case u --model m unpriced --no-cache --limit 1")

    def spent(flags, *fields):
        return [tuple(row.get(name) for name in (*fields, "cost_usd")) for row in evals(f"query spend {flags}").data]

    assert spent("--per model", "model") == [("m", 0.03), ("j", 0.006), ("unpriced", None)]
    assert spent("--per month", "known_cost_usd") == [(0.014, None), (None, 0.022)]
    assert spent("", "month", "model")[-2:] == [("2020-03", "m", 0.02), ("2020-03", "j", 0.002)]
    assert spent("--per model --since 7d", "model")[0] == ("m", 0.01)
    evals(f"sweep delete --id {old} --yes")
    assert len(spent("--per month")) == 1


def test_merged_shards_count_once_and_a_grid_as_its_model(evals, server):
    evals.models(m=server.model("m", price={"input": 1000, "output": 0}))
    evals.use_case(6)
    server.respond = lambda request: "wrong"
    for shard in (1, 2):
        evals(f"run --use-case u --model m --param temperature=0,1 --shard {shard}/2")
        evals(f"sweep export --id latest --output {shard}.ndjson")
    merged = evals("sweep merge --file 1.ndjson 2.ndjson").data["sweep"]
    assert evals("query spend --per model").data == [{"model": "m", "cost_usd": 0.12, "sweeps": 1}]
    assert evals("query cases").data["hardest"][0]["trials"] == 2
    evals(f"sweep delete --id {merged} --yes")
    assert evals("query spend --per model").data == [{"model": "m", "cost_usd": 0.12, "sweeps": 2}]
    assert "`try`" in evals("query spend").warnings[0]


def test_a_scorers_results_are_those_of_its_mean(evals):
    own = {"id": "own", "input": "x", "scorers": [{"type": "contains", "value": "y"}]}
    evals.use_case([{"id": "usual", "input": "x"}, own], scorers=[{"type": "contains", "value": "x"}])
    evals("run --use-case u --model echo")
    assert (listed(evals, "--scorer contains"), listed(evals, "--scorer own-contains")) == ("v1/usual", "v1/own")
