"""`evals init --example`: each one runs as it says, offline and on a model behind HTTP."""

import json

import pytest

from evalsweep.cli.commands.start import EXAMPLES
from evalsweep.cli.examples import FILES
from tests.support.server import chat_reply

each_example = pytest.mark.parametrize("name", EXAMPLES.split())
SCORES = {"classifier": [9 / 12], "rag": [5 / 6], "agent": [3 / 9, 1], "conversation": [4 / 5], "judge": [4 / 12]}
ROLES = {"rag": {"model", "judge"}, "conversation": {"model", "judge", "user"}, "judge": {"model", "judge"}}


def follow(evals, data):
    return [evals(line.removeprefix("evals ")) for line in (data["next"], *data["then"])]


def role_of(request):
    first = request.body["messages"][0]["content"]
    return "judge" if first.startswith("You grade") else "user" if first.startswith("You are playing") else "model"


def play_every_role(request):
    if (role := role_of(request)) != "model":
        return '{"reason": "Fine.", "pass": true}' if role == "judge" else "###STOP###"
    if "search" in str(request.body.get("tools")) and request.body["messages"][-1]["role"] == "user":
        query = json.dumps({"query": request.prompt.rpartition("Question:")[2]})
        call = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": query}}
        return chat_reply(None, finish="tool_calls", tool_calls=[call])
    return "Neutral."


@each_example
def test_an_example_is_short_and_runs_offline_as_it_says(evals, name):
    data = evals("init --example", name).data
    assert (data["created"], data["simulated"]) == (True, True)
    assert sum(content.count(b"\n") for content in evals.files().values()) <= 70
    assert evals("validate").data["warnings"] == []
    first, *_, last = follow(evals, data)
    assert [run["score"] for run in first.data["runs"]] == pytest.approx(SCORES[name], abs=1e-3)
    assert all(run["model"].startswith("simulated-") for run in first.data["runs"])
    assert first.warnings == []
    assert last.data["disagreements"] if name == "judge" else last.data


@each_example
def test_one_flag_puts_a_real_model_in_every_role(evals, server, monkeypatch, name):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.respond = play_every_role
    real = evals("init --example", name).data["real"].replace("claude-haiku-4-5", "openai-compatible:org/m:8b")
    data = evals(real.removeprefix("evals ")).data
    assert (data["created"], data["simulated"]) == (True, False)
    done = evals(data["next"].removeprefix("evals "), status=3 if name == "classifier" else 0)
    assert {(run["model"], run["errors"]) for run in done.data["runs"]} == {("openai-compatible:org/m:8b", 0)}
    assert set(map(role_of, server.seen)) == ROLES.get(name, {"model"})
    assert done.warnings == []
    for line in data["then"]:
        evals(line.removeprefix("evals "))


def test_a_real_model_beside_a_simulated_judge_or_user_is_warned_of(evals, served):
    evals("init --example conversation")
    warnings = evals("run --use-case conversation --model m --limit 1").warnings
    assert [text.split("'")[1] for text in warnings] == ["simulated-conversation-judge", "simulated-customer"]


def test_examples_join_a_workspace_in_use_and_each_other(evals):
    assert sorted(path.name for path in FILES.iterdir()) == sorted(EXAMPLES.split())
    evals.write("evals.yaml", "# mine\r\nmodels:\r\n  own: {provider: echo}\r\n")
    for name in EXAMPLES.split():
        evals("init --example", name)
    assert evals.files()["evals.yaml"].startswith(b"# mine\r\nmodels:\r\n  own: {provider: echo}\r\n")
    runs = evals("run --all-use-cases --summary").data["runs"]
    assert {run["use_case"]: run["score"] for run in runs} == {
        name: pytest.approx(scores[-1], abs=1e-3) for name, scores in SCORES.items()
    }


def test_an_edit_is_replaced_only_by_force(evals):
    evals("init --example classifier")
    prompt = evals.write("use-cases/classifier/prompts/v1.txt", "Mine: {{ review }}")
    before = evals.files()
    evals.fails("init --example classifier --model gpt-4o", code="already_exists")
    evals.fails("init --example rag --model nothing-like-it", code="model_not_found")
    evals.fails("init --model gpt-4o", code="usage")
    assert evals.files() == before
    evals("init --example classifier --force")
    assert "Mine" not in prompt.read_text()


def test_the_commands_name_a_workspace_that_is_elsewhere(evals):
    assert follow(evals, evals("init --example classifier --workspace", "my evals").data)[-1].data
    assert [path.name for path in evals.root.iterdir()] == ["my evals"]


def test_a_terminal_shows_no_figure_twice_and_no_empty_table(evals):
    evals("init --example rag")
    evals("init --example conversation")
    shown = evals("run --use-case rag --format table").out
    assert ("scorer.recall" in shown, "by recall" in shown) == (True, False)
    assert "user_cost_usd" not in evals("run --use-case conversation --format table").out
