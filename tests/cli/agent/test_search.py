"""`evals search`. The phrasings are model-written and model-labelled, after the ranking was fixed: DIRECT,
CONVERSATIONAL and LATER with knowledge of the vocabulary, and UNSEEN from the commands' names alone. Don't tune on
them: after a change to the ranking, write new ones and correct docs/agents.md."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalsweep.cli.agent import catalogue, vocabulary
from evalsweep.cli.agent.search import search
from evalsweep.cli.framework import registry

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
UNSEEN = {
    "try the tool without an api key": "demo",
    "start a new project in this folder": "init",
    "are there mistakes in my config files": "validate",
    "why can't it reach my provider": "doctor",
    "the index looks corrupted": "rebuild",
    "set up a new task to evaluate": "use-case create",
    "which tasks exist here": "use-case list",
    "get rid of a whole task": "use-case delete",
    "import my spreadsheet of questions": "test-case add",
    "look at one example's input": "test-case show",
    "drop a bad example from the dataset": "test-case delete",
    "record the correct answer for a question": "golden add",
    "the reference answer is outdated, fix it": "golden update",
    "save a new version of my system prompt": "prompt create",
    "print the text of prompt v2": "prompt show",
    "register a local ollama llm": "model add",
    "what llms are configured": "model list",
    "grade answers with an llm rubric": "scorer add",
    "hook up my own REST service": "adapter create",
    "check that my http wrapper responds": "adapter test",
    "evaluate gpt on my dataset": "run",
    "continue after a crash": "run",
    "how much would this cost before I start": "run",
    "free the disk used by saved responses": "cache clear",
    "grade old outputs again without calling the model": "rescore",
    "history of scores from last week": "query runs",
    "which questions did it get wrong": "query results",
    "is the new prompt really better than the old one": "compare runs",
    "leaderboard of llms": "compare models",
    "which wording works best": "compare prompts",
    "pin this result as the reference for ci": "baseline set",
    "make a web page to share with my team": "report",
    "junit xml for jenkins": "report",
    "is my background job finished yet": "sweep show",
    "block until the job completes": "sweep wait",
    "abort the evaluation in progress": "sweep cancel",
    "clean up results older than a month": "sweep prune",
    "combine shards from several machines": "sweep merge",
    "fail the build if accuracy is below 90%": "run",
    "connect this to claude desktop": "mcp",
}
LATER = {
    "we are moving off promptfoo": "import promptfoo",
    "translate promptfooconfig.yaml": "import promptfoo",
    "search for a better system prompt": "prompt optimize",
    "optimize wording with gepa": "prompt optimize",
    "see the stack trace of my custom check": "scorer test",
    "debug a rubric on one output": "scorer test",
    "playground for a prompt": "try",
    "send a single message to a model": "try",
    "write down why I ran this experiment": "sweep note",
    "how accurate is the grader compared with people": "compare labels",
    "calibrate an llm judge": "compare labels",
    "random sample for annotators": "label sample",
    "mark this output as a pass by hand": "label add",
    "show existing human labels": "label list",
    "erase one annotator's labels": "label delete",
    "effect of each parameter on the score": "compare grid",
    "pareto front of cost and accuracy": "compare grid",
    "hardest examples across all runs": "query cases",
    "goldens that are probably wrong": "query cases",
    "monthly expenses": "query spend",
    "browse results in a gui": "view",
    "start a local server to explore runs": "view",
    "sample workspace for a classifier": "init",
    "connect an mcp server's tools to the model under test": "describe",
    "scripted follow-up messages": "describe",
    "pytest fixture": "describe",
    "read a gzipped jsonl dataset in place": "describe",
    "avoid overfitting my prompt to the test cases": "describe",
    "give one scorer more weight": "describe",
    "attach a picture to a case": "describe",
    "run with low and high reasoning effort": "run",
    "report pass@10": "run",
    "require recall of at least 0.8": "run",
    "drop losing models early to save money": "run",
    "penalize hallucinations": "scorer add",
    "verify the database state after the agent finishes": "scorer add",
    "mean reciprocal rank of my retriever": "scorer add",
    "view the whole conversation for a case": "query results",
    "show the prompt that was actually sent for a result": "query results",
    "evaluate outputs that I already have in a column": "rescore",
}


def best(query):
    return [row["command"] for row in search(query)]


@pytest.mark.parametrize(("phrasings", "hits"), [(DIRECT, 20), (CONVERSATIONAL, 14), (UNSEEN, 40), (LATER, 38)])
def test_the_right_command_is_in_the_top_three_as_often_as_the_manual_says(phrasings, hits):
    missed = [query for query, command in phrasings.items() if command not in best(query)[:3]]
    assert len(phrasings) - len(missed) >= hits, missed


def test_a_command_is_found_by_its_own_name():
    names = [command.name for command in catalogue.originals()]
    assert [best(name)[0] for name in names] == names
    assert set(vocabulary.BY_COMMAND) <= {*names, *registry.entries("")}


@pytest.mark.parametrize(
    ("query", "flag"), [("quick check", "--fast"), ("RÉSUMÉ or resume?", "--resume"), ("spending cap", "--max-cost")]
)
def test_a_flag_can_be_the_answer(evals, query, flag):
    assert flag in evals("search", query).data[0]["example"]


@pytest.mark.parametrize(
    ("queries", "flag"),
    [
        ("agent,tool loop,MCP", "describe tools"),
        ("conversation,multi-turn,simulated user", "describe conversation"),
        ("pytest,gate a RAG app on recall and faithfulness in pytest,python api", "describe pytest"),
        ("try several temperatures,vary the reasoning effort", "--param"),
        ("pass^k,pass@5", "pass^3"),
        ("RAG,my app is a python function", "describe app"),
        ("RAG,rag example", "--example rag"),
        ("retrieved context,transcript", "--fields case,messages,context"),
        ("retrieval,recall at k,nDCG,score my retriever", "--type retrieval"),
        ("preset,faithfulness,detect hallucinations,answer relevance,is it grounded", "--preset"),
        ("of,--of,JMESPath,check the final state,score part of the trial", "--of state"),
        ("steps,too many steps,score the number of steps", "--type steps"),
    ],
)
def test_the_words_of_agents_and_conversations_lead_somewhere(queries, flag):
    for query in queries.split(","):
        assert any(flag in row["example"] for row in search(query)[:3]), query


def test_typos_are_forgiven_and_nonsense_finds_nothing(evals):
    assert best("comapre modles")[0] == "compare models"
    nothing = evals("search zzzz 🙂")
    assert nothing.data == []
    assert "evals describe" in nothing.warnings[0]


def test_the_order_does_not_depend_on_the_process(evals):
    first, second = (evals.apart("search list", env=os.environ | {"PYTHONHASHSEED": seed}).data for seed in "12")
    assert first == second != []


def test_any_search_is_under_1200_bytes(evals):
    @given(st.lists(st.sampled_from(vocabulary.SYNONYMS.split()) | st.text(), min_size=1, max_size=6))
    def check(query):
        assert len(evals("search --", *query).out.encode()) < 1200

    check()
