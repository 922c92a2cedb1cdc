"""The topics of `evals describe`: their files are written and their commands run, in the workspace of `evals demo`."""

import re
import shutil

import pytest

import evalsweep
from evalsweep.cli.agent import topics
from evalsweep.cli.demo import FILES
from evalsweep.orchestrator.scoring.registry import TYPES
from tests.test_docs import BLOCK


def follow(evals, topic):
    """Returns the answer of its last command."""
    shutil.copytree(FILES, evals.root, dirs_exist_ok=True)
    evals.drop_latency()
    done = evals("describe", topic)
    assert len(done.out.encode()) < 1200
    for path, _, text in BLOCK.findall(done.data["content"]):
        if path:
            evals.write(path, text)
        for line in () if path else text.splitlines():
            done = evals(line.removeprefix("evals "))
    return done


def test_each_topic_is_listed(evals):
    (line,) = evals("describe").data["then"]
    assert [row["topic"] for row in evals(line.removeprefix("evals ")).data["topics"]] == list(topics.texts())
    assert evals("describe grid --format table").out == topics.texts()["grid"]
    assert evals.fails("describe tols", code="command_not_found")["alternatives"][0] == "tools"


@pytest.mark.parametrize(
    ("topic", "holds"),
    [
        ("cases", lambda done: done.run["failed"] == 1),
        ("sources", lambda done: list(done.run["by_tag"]) == ["space"]),
        ("scorers", lambda done: done.data["pass"]),
        ("conversation", lambda done: len(done.data[0]["messages"]) == 6),
        ("app", lambda done: done.run["gate"] == "passed"),
        ("metrics", lambda done: done.data["metric"] == "pass^2"),
        ("grid", lambda done: done.data[0]["variant"] == {"max_tokens": 50, "terse": True}),
    ],
)
def test_a_topic_works_as_written(evals, topic, holds):
    assert holds(follow(evals, topic))


def test_the_tools_score_a_model_that_refunds(evals):
    follow(evals, "tools")
    rule = {"when": "Refund", "call": {"name": "refund", "arguments": {"id": "A7"}}, "say": "Done."}
    evals.models(m={"provider": "mock", "params": {"rules": [rule]}})
    evals("prompt create --use-case shop --version v1 --text '{{ input }}'")
    assert evals("run --use-case shop").run["by_scorer"].keys() == {"tool-call", "json"}
    assert evals("query runs").data[0]["score"] == 1


@pytest.mark.parametrize("verdict", ["true", "false"])
def test_the_pytest_example_gates_on_its_judge(evals, verdict):
    follow(evals, "pytest")
    reply = f'{{"reason": "r", "pass": {verdict}}}'
    evals.models(**{"claude-haiku-4-5": {"provider": "mock", "params": {"reply": reply}}})
    exec((evals.root / "test_help.py").read_text(), names := {})
    if verdict == "true":
        names["test_help"](evalsweep)
    else:
        with pytest.raises(AssertionError, match="faithful"):
            names["test_help"](evalsweep)


def test_a_scorer_that_lacks_a_setting_leads_to_its_settings(evals):
    evals.use_case(1)
    advice = evals.fails("scorer add --type retrieval", code="invalid_config")["suggestion"]
    assert evals(re.findall("`evals (.*?)`", advice)[0]).data["settings"] == [
        {"name": "relevant", "type": "string", "required": True},
        {"name": "metric", "choices": ["mrr", "ndcg", "precision", "recall"], "default": "recall"},
        {"name": "k", "type": "integer"},
    ]
    assert all(evals("describe scorer add", kind).data["summary"] for kind in TYPES)
    assert "weight" in evals.fails("scorer add --type retrieval --set zzz=1", code="unknown_key")["suggestion"]
