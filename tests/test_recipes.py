"""Runs each recipe of the manual on a few rows in its benchmark's shape."""

import gzip
import json
import re

import pytest

from tests.support.server import chat_reply
from tests.test_docs import BLOCK, ROOT

BLOCKS = BLOCK.findall((ROOT / "docs/recipes.md").read_text(encoding="utf-8"))


@pytest.fixture
def follow(evals, server):
    """Writes the page's files and the given data, and runs the command of one use case."""
    evals.models(MODEL=server.model(), JUDGE=server.model("judge"))
    for path, _, text in BLOCKS:
        if path:
            evals.write(path, text)

    def follow(use_case, data, status=0):
        for name, content in data.items():
            text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
            evals.write(f"data/{name}", gzip.compress(text.encode()) if name.endswith(".gz") else text)
        (command,) = (text for _, language, text in BLOCKS if language == "bash" and f" {use_case} " in text)
        return evals(command.removeprefix("evals "), status=status).run

    return follow


def scores(means):
    return {name: mean["score"] for name, mean in means.items()}


def test_squad(follow):
    golds = [{"id": "a", "answers": ["the Seine", "river"]}, {"id": "b", "answers": ["in May 1990"]}]
    golds += [{"id": "c", "answers": ["x"]}, {"id": "d", "answers": ["y"]}]
    predictions = json.dumps({"b": "1990", "a": "Seine.", "other": ""})
    run = follow("squad", {"dev_v1.1_golds.jsonl.gz": golds, "logistic_regression_predictions.json": predictions})
    assert scores(run["by_scorer"]) == {"exact": 1 / 4, "f1": 1.5 / 4}


def test_math(follow):
    samples = [{"id": n, "group": 0, "expected": r"\frac{1}{2}", "out": rf"\boxed{{0.{n}}}"} for n in (4, 5)]
    assert follow("math", {"qwen_math_800.jsonl": samples})["score"] == 0.5


def test_tau(follow):
    trials = [
        {"task": task, "trial": trial, "reward": float(trial < wins), "messages": trial, "calls": [], "expected": []}
        for trial in range(4)
        for task, wins in enumerate((4, 2))
    ]
    metrics = follow("tau", {"trials.jsonl": trials})["metrics"]
    assert [metrics[f"pass^{k}"]["value"] for k in (1, 2, 3, 4)] == pytest.approx([3 / 4, 7 / 12, 0.5, 0.5], abs=1e-4)


def test_mmlu(follow, server):
    server.respond = lambda request: re.findall(r"Answer: (\w)", request.prompt)[-1]
    data = {"art_dev.csv": "Who?,a,b,c,d,A", "law_dev.csv": "How?,a,b,c,d,B"}
    run = follow("mmlu", data | {"art_test.csv": "Why?,a,b,c,d,A\nWhen?,a,b,c,d,A", "law_test.csv": "Why?,a,b,c,d,A"})
    assert (scores(run["by_tag"]), run["metrics"]["macro_mean"]["value"]) == ({"art": 1, "law": 0}, 0.5)


def test_humaneval(follow, server, monkeypatch):
    replies = ["```python\ndef f():\n    return 1\n```", "def f():\n    return 2", "raise SystemExit", "def f(:"]
    server.respond = lambda request: replies[int(re.search(r"\d", request.prompt)[0])]
    shared = {"entry_point": "f", "canonical_solution": "", "test": "def check(f):\n    assert f() == 1\n"}
    data = {
        "HumanEval.jsonl.gz": [{"task_id": f"H/{n}", "prompt": f"def f():\n    '{n}'\n", **shared} for n in range(4)]
    }
    monkeypatch.setenv("SANDBOX", "python -c pass")
    assert follow("humaneval", data, status=None)["errors"] == 4
    monkeypatch.setenv("SANDBOX", "python -")  # enough for the replies above
    run = follow("humaneval", data)
    assert (run["errors"], run["metrics"]["pass@1"]["value"]) == (0, 0.25)


def test_mt_bench(follow, server):
    server.respond = lambda request: '{"reason": "fair", "score": 0.8}' if request.body["model"] == "judge" else "Yes."
    run = follow("mt-bench", {"mt_question.jsonl": [{"question_id": 1, "category": "math", "turns": ["One", "Two"]}]})
    assert ([seen.prompt for seen in server.seen[:2]], scores(run["by_tag"])) == (["One", "Two"], {"math": 0.8})


def test_bfcl(follow, server):
    call = {"id": "1", "type": "function", "function": {"name": "math.f", "arguments": '{"x": [{"k": 1}]}'}}
    server.respond = lambda request: chat_reply(None, tool_calls=[call])
    question = [[{"role": "user", "content": "Go"}]]
    right = {"x": [2, [{"k": [0, 1]}]], "y": [3, ""]}
    truths = [{"math.f": right}, {"math.g": right}, {"math.f": right | {"y": [3]}}, {"math.f": {"x": [[{"k": [2]}]]}}]
    tools = [{"name": "math.f", "parameters": {"type": "dict"}}]
    questions = [{"id": n, "question": question, "function": tools} for n in range(4)]
    answers = [{"id": n, "ground_truth": [truth]} for n, truth in enumerate(truths)]
    data = {"BFCL_v4_simple_python.json": questions, "possible_answer_simple_python.json": answers}
    assert follow("bfcl", data)["score"] == 0.25
