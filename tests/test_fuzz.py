"""Whatever a reader of ours is given, there is a result or a clear error. Replies are damaged in test_replies.py."""

import io
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet
import pytest
import yaml

from evalsweep.orchestrator.scoring import js_patterns, patterns
from evalsweep.orchestrator.scoring.scorers import choice, numbers, verdicts
from tests.orchestrator.exports.test_exports import forge, scored
from tests.support.agents import troubled
from tests.support.fuzzing import ODD, damaged, spliced, trials

ANSWERS = [
    "First 6 boxes * 7 = 42, so the answer is **$1,234.50** (or 2/3). Wait, no: it's \\boxed{-\\frac{1}{2} × 10^{3}}",
    "A) Paris is wrong.\nB) Lyon ✓\nThe best option is (B), not C. Final answer: <answer>B or D</answer>\n#### 12 000",
    "答案是１２，不对，选B。 Réponse : 1.000,5 cm² between 3 and 4, √2, 1 1/2, ½, 9,\\!500, 1e3, 4:30",
    'Here:\n```json\n{"reason": "it says \\"x\\" in C:\\users", "pass": true, "score": 0.5}\n```',
]
PIECES = [
    *'{}[]()\\$*^/,.:-−"\n 0٣²①Aİß',
    "\\boxed{",
    "\\frac",
    "e999999999999999999999",
    "^-99",
    "/0",
    " or ",
    "9" * 50,
]
PATTERNS = [r"^(?<a>\d{2,}|[^\]\w-])+?\k<a>\1(?=x)\u00e9\cJ[\s\S🙂]$", r"(a|b)*\b(?<!c)\x41\012{1,3}."]

ROWS = [{"id": f"q{n}", "input": f"q{n}", "choices": ["a", "b"], "gold": {"letter": "A"}, "set": "x"} for n in range(4)]
AGENT = {
    "id": "agent",
    "input": "q",
    "choices": ["yes", "no"],
    "expected@any": ["A"],
    "db@state": {"n": 1},
    "later@turns": ["More"],
    "own@tools": ["find", {"type": "function", "function": {"name": "own", "returns": "x"}}],
    "old@chat": [{"role": "assistant", "tool_calls": [{"name": "find"}]}, {"role": "tool", "content": "x"}],
    "docs@meta": {"a": 2},
    "scorers": [
        {"type": "retrieval", "relevant": "docs", "k": 2, "of": "tool_calls[].name"},
        {"type": "tool-call", "tool": "find", "arguments": {"id": {"$any": [7]}}, "order": "exact"},
    ],
}
WORKSPACE = {
    "data/a.json": {"title": "T", "data": ROWS},
    "data/more.json": {"q0": {"hint": "h"}, "q1": "h"},
    "data/tries.json": [{"id": "t", "input": "t", "choices": {"A": 1, "B": 2}, "out": out} for out in "ab"],
    "use-cases/u/cases/agent.json": [AGENT],
    "use-cases/u/config.yaml": {
        "sources": [
            {"path": "data/a*", "rows": "data[?set=='x']", "tag": "wildcard", "join": {"path": "data/more.json"}},
            {"path": ["data/tries.json"], "format": "json", "collect": ["out"], "tags": ["t"]},
        ],
        "columns": {"expected": "gold.letter"},
        "examples": {"path": "data/a.json", "rows": "data", "count": 2},
        "shuffle": "choices",
        "scorers": [
            {"type": "multiple-choice", "first_index": 0, "in_mean": "all", "weight": 2},
            {"type": "regex", "value": "{{ input }}", "template": True, "syntax": "javascript", "of": "turns[-1]"},
            {"type": "mean", "name": "all", "threshold": 0.5},
        ],
        "tools": [{"name": "find", "returns": {"a": "{{ input }}"}, "parameters": {"type": "object"}, "writes": True}],
        "max_steps": 2,
        "user": {"model": "echo", "prompt": "{{ input }}", "max_turns": 2},
        "metrics": ["macro_f1", "tag.t", "latency_p95_ms"],
        "gate": {"at_most": {"steps_per_case": 9}},
        "splits": {"dev": 0.5, "test": 0.5},
        "grid": {"vars": {"shots": [1]}},
    },
    "evals.yaml": {
        "models": {"m": {"provider": "mock", "params": {"rules": [{"call": {"name": "find"}, "say": "A"}]}}}
    },
}
SUITES = sorted(Path(__file__).with_name("fixtures").glob("promptfoo/*/promptfooconfig.yaml"))


def answered(evals, line):
    done = evals(line, "--verbose", status=None)
    assert done.envelope.get("code") not in ("internal_error", "system_error"), (
        f"{done.envelope['error']}\n{done.err[-900:]}"
    )
    return done.envelope


def test_a_damaged_answer_or_verdict_is_read_or_not_found():
    def check(dice):
        text = spliced(dice, spliced(dice, dice.choice(ANSWERS), PIECES), PIECES)[dice.choice([0, 0, 30]) :]
        assert all(len(letter) == 1 for letter in choice.chosen(text))
        for point in ".,":
            number = numbers.Number(decimal=point)
            assert (number.class_of(text, False) is None) == (numbers.answer_in(text, point) is None)
        verdict = verdicts.read_verdict(text, dice.choice(ANSWERS[:3]))
        assert verdict is None or (0 <= verdict.score <= 1 and verdict.reason.encode())

    trials(300, check)


def test_a_damaged_javascript_pattern_compiles_or_is_refused():
    def check(dice):
        with suppress(ValueError):
            patterns.compile_pattern(js_patterns.respelled(spliced(dice, dice.choice(PATTERNS), PIECES[:30])))

    trials(100, check)


def test_a_damaged_use_case_runs_or_is_refused(evals):
    def run(files):
        for name, content in files.items():
            evals.write(name, json.dumps(content, ensure_ascii=False))
        return answered(evals, "run --use-case u --model m --summary --no-cache")

    def check(dice):
        name = dice.choice([*list(WORKSPACE)[:4], *["use-cases/u/config.yaml"] * 4])
        return run(WORKSPACE | {name: damaged(dice, WORKSPACE[name])})["ok"]

    evals.write("use-cases/u/prompts/v1.txt", "{{ examples[:shots] }} {{ input }} {{ choices }}")
    assert run(WORKSPACE).get("error") is None
    assert any(trials(15, check))


def test_a_damaged_parquet_file_is_read_or_refused(evals):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), whole := io.BytesIO(), compression="none")
    evals.use_case([])

    def check(dice):
        content = bytearray(whole.getvalue())
        for _ in range(dice.randint(1, 3)):
            content[dice.randrange(len(content))] = dice.choice([0, 1, 127, 255, dice.randrange(256)])
        evals.write("use-cases/u/cases/c.parquet", bytes(content))
        return answered(evals, "test-case list --use-case u")["ok"]

    assert any(trials(20, check))


@pytest.mark.parametrize("config", SUITES, ids=lambda path: path.parent.name)
def test_a_damaged_promptfoo_suite_is_imported_or_refused(evals, monkeypatch, config):
    shutil.copytree(config.parent, evals.root, dirs_exist_ok=True)
    monkeypatch.setenv("SERVICE_URL", "http://127.0.0.1:9")
    whole = json.loads(json.dumps(yaml.load(config.read_bytes(), yaml.CSafeLoader), default=str))

    def check(dice):
        tests = whole.get("tests")
        few = {"tests": dice.sample(tests, min(len(tests), 3))} if isinstance(tests, list) else {}
        suite = damaged(dice, whole | few, ["file://", "file://promptfooconfig.yaml", {"$ref": "#/tests"}])
        evals.write(config.name, json.dumps(suite, ensure_ascii=False))
        return answered(evals, "import promptfoo --name u --partial --dry-run")["ok"]

    assert any(trials(3, check))


def test_damaged_labels_and_baselines_are_read_or_refused(evals):
    evals.use_case(4, metrics=["macro_f1"])
    evals("run --use-case u --model echo --repeat 2")
    evals("baseline set --run latest --name main")
    evals("label sample --run latest --count 4 --output sheet.csv")
    evals.write("given.jsonl", '{"case": "c0", "repeat": 1, "label": true, "note": "x", "output": "q0"}\n')
    evals("label add --run latest --file given.jsonl --by ann")
    files = evals.files()
    lines = {
        "given.jsonl": "label add --run latest --file given.jsonl --by bob",
        "use-cases/u/labels/by-ann.jsonl": "compare labels --run latest --cases",
        next(name for name in files if "/draws/" in name): "label sample --run latest --count 4 --output sheet.csv",
        "use-cases/u/baselines/main.json": "run --use-case u --model echo --baseline main --metric macro_f1 --summary",
    }

    for line in lines.values():
        evals(line)

    def check(dice):
        name = dice.choice(list(lines))
        *head, last = files[name].decode().splitlines() if name.endswith(".jsonl") else [files[name]]
        evals.write(name, "\n".join([*head, json.dumps(damaged(dice, json.loads(last), ["\ud800"]))]))
        try:
            answered(evals, lines[name])
        finally:
            evals.write(name, files[name])

    trials(15, check)


def test_a_damaged_transcript_in_an_export_is_shown_or_refused(evals, server):
    troubled(evals, server)
    evals("sweep export --id latest --output sweep.ndjson")
    whole = (evals.root / "sweep.ndjson").read_bytes()

    def check(dice):
        def change(plan, rest):
            entry = scored(rest)
            entry["trace"] = damaged(dice, entry["trace"])

        forge(evals.write("sweep.ndjson", whole), change)
        place = f"--workspace copy{dice.random()}"
        if is_taken := answered(evals, f"sweep merge --file sweep.ndjson {place}")["ok"]:
            answered(evals, f"query results --run latest --fields messages,state {place}")
            answered(evals, f"report --sweep latest --output report.html {place}")
        return is_taken

    assert any(trials(8, check))


def test_a_damaged_request_to_the_viewer_is_answered_or_refused(evals, viewer):
    evals.use_case(4)
    run = evals("run --use-case u --model echo").run["id"]
    numbered = {"page": 1, "rows": "0,1", "columns": "0", "repeat": 0, "trial": 1, "count": 2}
    named = {"runs": run, "run": run, "use_case": "u", "target": "u", "case": "c1", "q": "q1", "by": "ann", "note": ""}
    whole = numbered | named | {"label": "pass", "force": True, "scorer": "exact", "model": "echo", "sweep": ""}
    reading = [
        "/",
        "/compare",
        "/label",
        "/agreement",
        "/api/rows",
        "/api/case",
        "/api/search",
        "/api/queue",
        "/api/blind",
    ]

    def check(dice):
        path = dice.choice([*reading, "/api/draw", "/api/label", "/api/golden", "/api/copy"])
        fields = whole | {name: dice.choice([*ODD, 99, "\ud800"]) for name in dice.sample(sorted(whole), 2)}
        if path in reading:
            status, text = viewer.request(
                viewer.target(path, **{k: str(v).encode(errors="replace") for k, v in fields.items()})
            )
        else:
            status, text = viewer.request(viewer.target(path), json.dumps(fields))
        assert status in (200, 302, 400, 404), (path, text[-400:], fields)
        return status

    assert 200 in trials(40, check)
