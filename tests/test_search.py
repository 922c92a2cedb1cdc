"""`evals search`. The phrasings are model-written and model-labelled, by the model that wrote the vocabulary, after
the ranking was fixed. Don't tune on them: after a change to the ranking, write new ones and correct docs/agents.md."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli import registry
from cli.agent import catalogue, topics, words
from cli.agent.search import search

DIRECT = {
    "generate an example project": "demo",
    "check config for errors": "validate",
    "test provider connectivity": "doctor",
    "create a classification task": "use-case create",
    "upload test data from Excel": "test-case add",
    "edit an expected output": "golden update",
    "view a prompt template": "prompt show",
    "add an OpenRouter model": "model add",
    "add an LLM judge": "scorer add",
    "list custom endpoints": "adapter list",
    "run only the billing tag": "run",
    "limit requests per minute": "run",
    "delete cached responses": "cache clear",
    "list failing cases": "query results",
    "filter runs by model": "query runs",
    "detect regressions between runs": "compare runs",
    "remove a baseline": "baseline delete",
    "generate an HTML report": "report",
    "check job status": "sweep show",
    "import shard results": "sweep merge",
}
CONVERSATIONAL = {
    "what do I do first in a brand new repo": "init",
    "this whole benchmark was a bad idea, scrap it": "use-case delete",
    "a user reported a bug and I want it covered": "test-case add",
    "what is t09 supposed to produce": "golden show",
    "let me try a shorter set of instructions": "prompt create",
    "which providers can I evaluate right now": "model list",
    "answers have to come back within two seconds": "scorer add",
    "our assistant sits behind an internal gateway": "adapter create",
    "the power went out in the middle, carry on": "run",
    "I only have a minute, give me a rough idea": "run",
    "the goldens were fixed so the old score is off": "rescore",
    "why did t12 not pass": "query results",
    "how did we do last Tuesday": "query runs",
    "could that gain just be random": "compare runs",
    "who comes out ahead, Claude or GPT": "compare models",
    "was rewording the system prompt worth it": "compare prompts",
    "future runs should be measured against this one": "baseline set",
    "my boss wants to see the numbers": "report",
    "let me know when it has wrapped up": "sweep wait",
    "this is burning money, make it stop": "sweep cancel",
}


def best(query):
    return [row["command"] for row in search(query)]


@pytest.mark.parametrize(("phrasings", "hits"), [(DIRECT, 20), (CONVERSATIONAL, 15)], ids=["direct", "conversational"])
def test_the_right_command_is_in_the_top_three_as_often_as_the_manual_says(phrasings, hits):
    missed = [query for query, command in phrasings.items() if command not in best(query)[:3]]
    assert len(phrasings) - len(missed) >= hits, missed


def test_a_command_is_found_by_its_own_name():
    names = [command.name for command in catalogue.originals()]
    assert [best(name)[0] for name in names] == names
    assert set(topics.TOPICS) <= {*names, *registry.entries("")}


@pytest.mark.parametrize(
    ("query", "flag"), [("quick check", "--fast"), ("RÉSUMÉ or resume?", "--resume"), ("spending cap", "--max-cost")]
)
def test_a_flag_can_be_the_answer(evals, query, flag):
    assert flag in evals("search", query).data[0]["example"]


def test_typos_are_forgiven_and_nonsense_finds_nothing(evals):
    assert best("comapre modles")[0] == "compare models"
    nothing = evals("search zzzz 🙂")
    assert nothing.data == []
    assert "evals describe" in nothing.warnings[0]


def test_the_order_does_not_depend_on_the_process(evals):
    first, second = (evals.apart("search list", env=os.environ | {"PYTHONHASHSEED": seed}).data for seed in "12")
    assert first == second != []


def test_any_search_is_under_1200_bytes(evals):
    @given(st.lists(st.sampled_from(words.SYNONYMS.split()) | st.text(), min_size=1, max_size=6))
    def check(query):
        assert len(evals("search --", *query).out.encode()) < 1200

    check()
