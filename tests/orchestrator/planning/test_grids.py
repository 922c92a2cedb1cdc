import asyncio
import csv
import io
import json

import pytest

import evalsweep
from tests.support.batches import Batches
from tests.support.server import refusal

RUN = "run --use-case u"
PROMPT = "{{ input }}{{ '!' * shots }}"
GRID = f"{RUN} --param temperature=0,0.7 --var shots=0,2"
VARIANTS = [{"temperature": t, "shots": n} for t in (0, 0.7) for n in (0, 2)]


def variants(outcome):
    return [run.get("variant") for run in outcome.data["runs"]]


@pytest.fixture
def grid(evals, served):
    evals.use_case(3, prompt=PROMPT)
    return evals


def test_each_combination_is_a_run_with_its_own_requests(grid, server):
    grid.models(m=server.model(params={"temperature": 1, "top_p": 0.5}))
    done = grid(GRID)
    assert [(run["model"], run["variant"], run["score"]) for run in done.data["runs"]] == [
        ("m", variant, float(not variant["shots"])) for variant in VARIANTS
    ]
    sent = sorted((seen.body["temperature"], seen.body["top_p"], seen.prompt) for seen in server.seen)
    assert sent == sorted((t, 0.5, f"q{n}{marks}") for t in (0, 0.7) for n in range(3) for marks in ("", "!!"))
    by_run = {run["id"]: run["variant"] for run in done.data["runs"]}
    assert all((result["model"], result["variant"]) == ("m", by_run[result["run"]]) for result in done.results)
    assert done.events[0]["variants"] == by_run
    assert [run["variant"] for run in grid("query runs --model m").data] == VARIANTS
    seen = grid("query results --run m/v1@shots=2,temperature=0.70 --fields messages").data[0]
    assert seen["messages"][0]["content"] == "q0!!"


def test_the_cache_and_a_dry_run_know_each_variant(grid, server):
    assert variants(planned := grid(f"{GRID} --dry-run")) == VARIANTS
    assert (planned.data["calls"], {run["model"] for run in planned.data["runs"]}) == (12, {"m"})
    grid(GRID)
    wider = GRID.replace("0.7", "0.7,1")
    assert [grid(f"{wider} --dry-run").data[name] for name in ("calls", "cache_hits")] == [6, 12]
    grid.models(m=server.model(params={"temperature": 0.7}))
    assert grid(f"{RUN} --var shots=2").run["cached"] == 3
    assert grid("cache clear --model m --yes").data["deleted"] == 12


def test_a_dry_run_gives_the_variants_one_quota(grid):
    assert grid(f"{GRID} --rpm 6 --dry-run").data["seconds"] == 120


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ('["a", "b"]', [["a", "b"]]),
        ("[a],[b, c]", [["a"], ["b", "c"]]),
        ('{"k": 1, "j": [2, 3]}', [{"k": 1, "j": [2, 3]}]),
        ("###", ["###"]),
        ("Answer: ", ["Answer: "]),
        ("""'a, b', "\\n" """, ["a, b", "\n"]),
        ("low, very high", ["low", "very high"]),
        (".5,1e3,true,no,007", [0.5, 1000, True, "no", "007"]),
        ("", [""]),
    ],
)
def test_values_are_split_as_a_flow_list(evals, served, written, values):
    evals.use_case(1)
    assert variants(evals(f"{RUN} --dry-run --param", f"x={written}")) == [{"x": value} for value in values]


def test_only_run_splits_values(evals):
    evals("model add --name m --provider echo --param stop=a,b")
    assert evals("model list").data[0]["params"] == {"stop": "a,b"}


def test_null_unsets_a_param_and_a_cap_replaces_its_synonym(evals, server):
    evals.models(m=server.model(params={"temperature": 1, "max_tokens": 9}))
    evals.use_case(1)
    evals(f"{RUN} --param temperature=null max_output_tokens=5")
    assert (server.seen[0].body["max_tokens"], "temperature" in server.seen[0].body) == (5, False)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["--var", "shots=1", "shot=1,2"], "idle_setting", "`shot`"),
        (["--var", "shots=0,-1"], "idle_setting", "same prompts"),
        (["--var", "shots=1,1.0,1"], "usage", "twice"),
        (["--var", "shots=1", "--param", "shots=1"], "usage", "two settings"),
        (["--var", "expected=a"], "usage", "reserved"),
        (["--var", "shots=a: b,c"], "usage", "can't be read"),
        (["--var", "shots=[a,b"], "usage", "can't be read"),
        (["--var", "shots=1,two"], "invalid_template", "c0"),
        (["--param", "max_tokens=1,000"], "usage", "takes a number"),
        (["--param", "temperature=[0,1]"], "usage", "takes a number"),
        (["--param", "thinking.budget=1,2"], "usage", "name"),
        (["--param", f"seed={','.join(map(str, range(201)))}"], "limit_exceeded", "201"),
        (["--var", "shots=1", "--param", "model=a,b"], "invalid_model", "would replace"),
    ],
)
def test_a_bad_or_idle_setting_is_refused_before_any_call(grid, server, words, code, said):
    assert said in grid.fails(RUN, *words, code=code)["error"]
    assert not server.seen


def test_a_param_is_refused_unless_the_app_takes_it(evals):
    evals.write(
        "app.py", "def deaf(messages, case): return 'q0'\ndef heeds(messages, case, params): return params['k']\n"
    )
    evals.models(**{name: {"provider": "python", "function": f"app.py:{name}"} for name in ("deaf", "heeds")})
    evals.use_case(1)
    evals.fails(f"{RUN} --model deaf --param k=q0,q1", code="idle_setting")
    done = evals(f"{RUN} --all-models --param k=q0,q1")
    assert [(run.get("variant"), run["score"]) for run in done.data["runs"]] == [
        (None, 1),
        ({"k": "q0"}, 1),
        ({"k": "q1"}, 0),
    ]


def test_a_prompt_that_ignores_a_variable_is_run_once(grid):
    grid.write("use-cases/u/prompts/v2.txt", "{{ input }}")
    done = grid(f"{RUN} --all-prompts --var shots=0,2")
    assert variants(done) == [{"shots": 0}, {"shots": 2}, None]
    assert "run once" in done.warnings[0]


@pytest.mark.parametrize(
    "written",
    [{"temperature": [0, 0.7], "shots": [0, 2]}, {"params": {"temperature": [0, 0.7]}, "vars": {"shots": [0, 2]}}],
)
def test_a_grid_in_the_config_is_overridden_setting_by_setting(evals, served, written):
    evals.use_case(1, prompt=PROMPT, grid=written)
    assert evals("validate").data["valid"]
    assert variants(evals(f"{RUN} --dry-run")) == VARIANTS
    assert variants(evals(f"{RUN} --var shots=1 --dry-run")) == [{"temperature": t, "shots": 1} for t in (0, 0.7)]
    evals.write("use-cases/u/prompts/v2.txt", "{{ input }}")
    assert variants(evals(f"{RUN} --dry-run")) == [{"temperature": 0}, {"temperature": 0.7}]
    evals.write("use-cases/u/prompts/v1.txt", "{{ input }}?")
    for command in ("validate", RUN):
        assert evals.fails(command, code="idle_setting")["line"] == 1


def test_a_variable_keeps_its_spelling_and_beats_a_column(evals, served):
    evals.use_case([{"id": "a", "Version": "old", "expected": "1.10"}], prompt="{{ version }}")
    done = evals(f"{RUN} --var version=1.10,1.2")
    assert sorted(result["output"] for result in done.results) == ["1.10", "1.2"]
    assert "take the place" in done.warnings[0]


def test_a_variable_is_no_part_of_a_case(grid):
    grid(GRID)
    assert len(grid.fails("compare runs --run-a m/v1 --run-b m/v1@shots=2", code="ambiguous_id")["alternatives"]) == 4
    grid.fails("query results --run m/v1@shots=3", code="run_not_found")
    data = grid("compare runs --run-a m/v1@temperature=0,shots=0 --run-b u/m/v1@temperature=0,shots=2").data
    assert (data["cases"], data["left_out"], data["differs"], data["b"]["variant"]) == (3, {}, ["variant"], VARIANTS[1])
    assert len(grid("compare models").data["ranking"]) == 4


def test_a_bare_name_means_the_run_with_no_variant(evals, served):
    evals.use_case(1)
    plain = evals(RUN).run["id"]
    evals(f"{RUN} --param temperature=0,1")
    found = evals("query results --run m/v1")
    assert (found.data[0]["run"], "m/v1@temperature=0" in found.warnings[0]) == (plain, True)


def test_each_variant_is_gated_against_its_own_baseline(grid):
    before = grid(GRID).data["runs"]
    after = grid(f"{RUN} --var shots=2,0 --param temperature=0.7,0 --baseline latest --strict").data["runs"]
    assert [run["gate_detail"]["baseline_run"] for run in after] == [run["id"] for run in reversed(before)]
    assert grid(f"baseline set --run {before[1]['id']} --name main").data["variant"] == VARIANTS[1]
    assert grid("baseline list").data[0]["variant"] == VARIANTS[1]


def test_a_refused_value_stops_only_its_runs_and_a_resume_keeps_the_grid(grid, server):
    server.respond = lambda seen: (
        refusal(400, message="Unsupported value: temperature") if seen.body["temperature"] else seen.prompt
    )
    assert [run["errors"] for run in grid(GRID, status=1).data["runs"]] == [0, 0, 3, 3]
    server.respond, server.seen[:] = (lambda seen: seen.prompt), []
    resumed = grid("run --resume latest")
    assert (variants(resumed), resumed.warnings) == (VARIANTS, [])
    assert [seen.body["temperature"] for seen in server.seen] == [0.7] * 6
    grid.fails("run --resume latest --var shots=1", code="usage")


def test_a_rescore_and_a_retry_keep_the_variant(grid, server):
    failing = grid(GRID).data["runs"][3]["id"]
    grid.use_case(3, prompt=PROMPT, scorers=[{"type": "contains", "value": "{{ '!' * shots }}", "template": True}])
    rescored = grid(f"rescore --run {failing}").run
    assert (rescored["model"], rescored["variant"], rescored["score"]) == ("m", VARIANTS[3], 1)
    assert grid(f"{RUN} --only-failed {failing}").run["variant"] == VARIANTS[3]
    assert (server.seen[-1].body["temperature"], server.seen[-1].prompt[-2:]) == (0.7, "!!")


def test_a_gate_stops_early_for_each_variant_on_a_split(evals):
    evals.use_case(400, prompt=PROMPT, splits={"dev": 0.6, "test": 0.4})
    evals(f"{RUN} --model echo --var shots=0 --summary")
    done = evals(f"{RUN} --model echo --var shots=0,2 --split dev --baseline latest --stop-early --summary", status=3)
    assert [(run["gate"], run["split"]) for run in done.data["runs"]] == [("passed", "dev"), ("failed", "dev")]
    assert done.data["runs"][1]["failed"] < 200


def test_a_race_drops_a_bad_variant(evals):
    evals.use_case(200, prompt=PROMPT)
    done = evals(f"{RUN} --model echo --var shots=0,2 --race --summary")
    assert [run["status"] for run in done.data["runs"]] == ["passed", "dropped"]


def test_shards_merge_and_reports_name_the_variant(grid):
    for shard in (1, 2):
        grid(f"{GRID} --shard {shard}/2")
        grid(f"sweep export --id latest --output ../{shard}.jsonl")
    merged = grid("sweep merge --file ../1.jsonl ../2.jsonl")
    assert [(run["variant"], run["passed"] + run["failed"]) for run in merged.data["runs"]] == [
        (v, 3) for v in VARIANTS
    ]
    for kind in ("html", "markdown", "junit"):
        assert "temperature=0.7, shots=2" in grid(f"report --format {kind}").out.replace("\\", "")
    rows = csv.DictReader(io.StringIO(grid("report --format csv").out))
    assert [json.loads(row["variant"]) for row in rows][::3] == VARIANTS


def test_the_api_takes_a_grid(evals):
    def model(messages, case, params):
        return messages[0]["content"] * params["times"]

    cases = [{"input": "a", "expected": "aa"}]
    sweep = evalsweep.run(cases=cases, prompt=PROMPT, models=model, param={"times": [1, 2]}, var={"shots": 0})
    assert [(run.variant, run.score) for run in sweep.runs] == [({"times": n, "shots": 0}, n - 1) for n in (1, 2)]
    assert "times=2" in repr(sweep)
    assert evalsweep.load("model/" + sweep.runs[0].prompt + "@times=2").rows()[0]["variant"] == sweep.runs[1].variant


def test_a_variable_sets_the_number_of_examples_in_an_included_file(evals):
    evals.write("dev.jsonl", "".join(json.dumps({"input": f"e{n}", "expected": n}) + "\n" for n in range(8)))
    evals.write("shots.txt", "{% for e in examples[:shots] %}{{ e.input }} {% endfor %}")
    evals.use_case(1, prompt="{% include 'shots.txt' %}{{ input }}", examples={"path": "dev.jsonl"})
    done = evals(f"{RUN} --model echo --var shots=0,2,8")
    assert {result["variant"]["shots"]: len(result["output"].split()) for result in done.results} == {0: 1, 2: 3, 8: 9}
    assert evals("compare grid").data["cases"] == 1
    evals.fails(f"{RUN} --model echo --var shots=2,9", code="too_few_examples")


def test_batch_jobs_carry_each_variant(evals, server):
    evals.models(m={"provider": "openai", "model": "m", "base_url": f"{server.url}/v1"})
    evals.use_case(2, prompt=PROMPT)
    batches = Batches(server)
    assert [run["score"] for run in evals(f"{GRID} --batch").data["runs"]] == [1, 0, 1, 0]
    assert [sorted(job.prompts) for job in batches.jobs.values()] == [["q0", "q0!!", "q1", "q1!!"]] * 2
    assert evals(GRID).data["runs"][3]["cached"] == 2


def test_variants_of_an_app_share_its_limit(evals):
    running, most = 0, 0

    async def model(messages, case, params):
        nonlocal running, most
        most = max(most, running := running + 1)
        await asyncio.sleep(0.01)
        running -= 1
        return "a"

    cases = [{"input": str(n), "expected": "a"} for n in range(4)]
    evalsweep.run(cases=cases, models=model, param={"k": [1, 2, 3]}, concurrency=2)
    assert most == 2
