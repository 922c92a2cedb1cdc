"""`evals describe`, its schemas, the skill and the reference."""

import json
import re
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from evalsweep.cli.agent import catalogue, reference
from evalsweep.cli.demo import FILES
from evalsweep.cli.framework import registry
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.scoring.registry import TYPES
from evalsweep.orchestrator.store.state import SweepSummary
from evalsweep.orchestrator.sweeps.estimate import Estimate
from evalsweep.orchestrator.workspace.config import UseCaseConfig
from tests.support.agents import troubled
from tests.support.server import refusal
from tests.support.shell import bash
from tests.test_docs import BLOCK, PAGES

PATHS = {"evals": "evals.yaml", "config": "use-cases/u/config.yaml", "adapter": "adapters/a.yaml"}


def faults(evals, name, *values):
    schema = json.loads(evals(f"describe --schema {name} --raw").out)
    jsonschema_rs.meta.validate(schema)
    validator = jsonschema_rs.validator_for(schema)
    return [error.message for value in values for error in validator.iter_errors(value)]


def test_a_command_is_described_with_types_fields_errors_and_effects(evals):
    run = evals("describe run").data
    arguments = {one.pop("name"): one for one in run["arguments"]}
    assert (run["writes"], run["spends"]) == (True, True)
    kinds = [arguments[name]["type"] for name in ("--limit", "--max-cost", "--fast", "--model", "--dry-run")]
    assert kinds == ["integer", "number", "boolean", "string", "boolean"]
    assert arguments["--model"]["repeats"]
    assert "score" in run["output"]
    assert "gate_failed" in run["errors"]
    results = evals("describe query.results").data
    arguments = {one["name"]: one for one in results["arguments"]}
    assert (results["writes"], results["spends"]) == (False, False)
    assert evals("describe sweep delete").data["arguments"][0]["required"] is True
    assert (arguments["--status"]["choices"][0], arguments["--offset"]["default"]) == ("pass", 0)


@pytest.mark.parametrize(
    ("name", "records"),
    [("run", (Result, RunSummary, SweepSummary, Estimate)), ("use-case show", (UseCaseConfig,))],
)
def test_each_field_of_an_answer_can_be_asked_for(name, records):
    assert {field for record in records for field in record.__struct_encode_fields__} <= {
        *registry.commands()[name].output
    }


def test_a_files_schema_stays_small(evals):
    assert len(evals("describe --schema config").out) < 21_600


def test_the_whole_catalogue_comes_only_on_request(evals):
    names = {name for name, command in registry.commands().items() if not command.alias_of}
    index = evals("describe")
    assert set(index.data["commands"]) == names
    assert len(index.out) < 1200
    assert {entry["command"] for entry in evals("describe --all").data["commands"]} == names
    assert "cache clear" in [row["command"] for row in evals("describe cache").data["commands"]]
    assert evals("describe list models").data["alias_of"] == "model list"
    assert evals.fails("describe sweep wiat", code="command_not_found")["alternatives"][0] == "sweep wait"
    evals.fails("describe run --all", code="usage")


@pytest.mark.parametrize(
    ("name", "text", "is_valid"),
    [
        ("evals", "", True),
        ("evals", "models:\ndefaults: {cache: 'no', rpm: 1e3, retries: '2'}", True),
        ("evals", "models: {m: {provider: mock, model: 3.5, price: {input: 1, output: 4.0}, params: }}", True),
        ("evals", "modles: {}", False),
        ("evals", "models: {m: {provider: opnai}}", False),
        ("evals", "models: {m: {model: x}}", False),
        ("evals", "defaults: {concurrency: 0}", False),
        ("evals", "defaults: {rpm: many}", False),
        ("config", "models: echo\nprompt: 1\nscorers: exact\ncolumns:", True),
        ("config", "scorers: {type: contains, value: 7, name: 1}\ngate: {fail_under: 0.8}", True),
        ("config", "scorers: [exact, {type: regex, value: a+, negate: yes}]", True),
        ("config", "tools: [{name: a, returns: {b: [1]}, writes: yes}]\nmax_steps: 3", True),
        ("config", "user: {model: echo, prompt: Be brief, max_turns: 2}", True),
        ("config", "tools: [{name: a, return: b}]", False),
        ("config", "user: {model: echo}", False),
        ("config", "max_steps: 0", False),
        ("config", "scorer: exact", False),
        ("config", "scorers: [{type: exat}]", False),
        ("config", "scorers: [{type: exact, ignorecase: true}]", False),
        ("config", "scorers: [python]", False),
        ("config", "gate: {fail_under: 80}", False),
        ("adapter", "pipeline: {select: prompt}\noutput: '@'\nerrors: {status: 404}", True),
        ("adapter", "pipeline: [{select: prompt}]", False),
        ("adapter", "pipeline: [{request: {uri: x}}]\noutput: a", False),
    ],
)
def test_a_schema_agrees_with_validate(evals, name, text, is_valid):
    evals.use_case(1, prompt="{{ input }}")
    evals.write("use-cases/u/prompts/1.txt", "{{ input }}")
    if name == "adapter":
        evals.models(m={"provider": "adapter", "adapter": "a"})
    evals.write(PATHS[name], text)
    evals("validate", status=0 if is_valid else 1)
    assert (faults(evals, name, yaml.safe_load(text)) == []) is is_valid


def test_the_files_of_the_demo_the_commands_and_the_manual_fit_their_schemas(evals):
    evals("init")
    evals("use-case create --name u")
    evals("adapter create --name a --url http://127.0.0.1:1/ask")
    files = [(path, path.read_text(encoding="utf-8")) for root in (FILES, evals.root) for path in root.rglob("*.yaml")]
    for page in PAGES:
        files += [(Path(path), text) for path, _, text in BLOCK.findall(page.read_text(encoding="utf-8")) if path]
    for name, pattern in {"evals": "evals.yaml", "config": "config.yaml", "adapter": "adapters/*.yaml"}.items():
        found = [yaml.safe_load(text) for path, text in files if path.match(pattern)]
        assert found
        assert faults(evals, name, *found) == []
    scorer = evals("describe --schema config").data["schema"]["$defs"]["scorer"]
    assert scorer["anyOf"][0]["properties"]["type"]["enum"] == list(TYPES)


def test_the_lines_of_a_real_run_fit_their_schemas(evals, served):
    refusals = {"q1": refusal(503, retry_after_ms=1), "q2": refusal(429, retry_after_ms=1)}
    served.respond = lambda request: refusal(400) if request.prompt == "q3" else refusals.pop(request.prompt, "q0")
    evals.use_case([{"input": f"q{n}", "expected": "q0"} for n in range(4)] + [{"input": "no golden"}])
    done = evals("run --use-case u --retries 1 --fail-under 0.5", status=2)
    assert {result["status"] for result in done.results} == {"pass", "error", "unscored"}
    assert {"start", "retry", "throttle", "warning", "end"} <= {event["event"] for event in done.events}
    assert faults(evals, "result", *done.results) == faults(evals, "event", *done.events) == []
    assert faults(evals, "envelope", done.envelope, evals("query runs").envelope) == []

    assert faults(evals, "result", done.results[0] | {"status": "passed"})
    assert faults(evals, "event", {"event": "start"})
    assert faults(evals, "envelope", done.envelope | {"suggestion": ""})
    assert faults(evals, "envelope", done.envelope | {"data": done.data | {"runs": [{}]}})


def test_the_lines_of_a_conversation_fit_their_schemas(evals, server):
    troubled(evals, server)
    assert faults(evals, "result", *evals("query results --run latest --test-case c0").data) == []
    assert faults(evals, "envelope", evals("sweep show").envelope) == []
    assert evals("use-case show --name u").data["user"]["max_turns"] == 2


def test_the_skill_has_its_sections_and_can_be_installed_again(evals):
    text = evals("skill").out
    assert text == evals("--skill").out == evals("skill --json").data["content"]
    assert yaml.safe_load(text.split("---\n")[1])["name"] == "evals"
    assert re.findall(r"^## (\w+)", text, re.MULTILINE) == [
        *("Overview", "Prerequisites", "Workflows", "Scenarios", "From", "Reference", "Output", "Errors", "With")
    ]
    assert "| Quick check on a sample | `run --fast` |" in text
    assert len(text.encode()) < 12_500
    for command in catalogue.originals():
        (marks,) = re.findall(
            rf"[:,] `{command.name}`([*$]*)[,\n]", text.partition("## Reference")[2].partition("## Output")[0]
        )
        has_dry_run = any("--dry-run" in param.opts for param in catalogue.own_params(command))
        assert ("*" in marks, "$" in marks) == (has_dry_run, command.spends)

    assert [evals("skill --install skills").data["created"] for _ in range(2)] == [True, False]
    installed = evals.write("skills/evals/SKILL.md", "My own notes")
    evals.fails("skill --install skills", code="already_exists")
    evals("skill --install skills --force")
    assert installed.read_text(encoding="utf-8") == text


def test_the_commands_of_the_skill_run(evals, demo):
    evals.drop_latency()
    script = "".join(text for _, language, text in BLOCK.findall(evals("skill").out) if language == "sh")
    status, printed = bash(evals, script)
    assert status == 0, printed[-1500:]
    assert '"verdict":"better"' in printed
    resumed = next(line for line in script.splitlines() if "--resume" in line)
    assert evals("sweep show").data["sweep"] in bash(evals, resumed)[1]  # the newest
    assert (evals.root / "results.csv").read_text().startswith("case,status,output")


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), (
        "Run `python -m evalsweep.cli.agent.reference`."
    )
