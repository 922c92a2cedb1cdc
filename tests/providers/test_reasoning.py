"""Reasoning in a reply's text is kept from scorers, and an answer that only mentions a tag is left whole."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalsweep.providers.reasoning import REASONING_TAGS, answer_only
from evalsweep.providers.records import ModelSpec, Reply
from tests.support.batches import Batches
from tests.support.server import chat_reply, messages_reply
from tests.support.wires import call, chunk, model, stream_of

RUN = "run --use-case u --model m"
CASES = [{"id": "a", "input": "Which city?", "expected": "Paris"}]
FINAL = "<|start|>assistant<|channel|>final<|message|>"


def read(text, name="m", finish="stop", **settings):
    reply = answer_only(Reply(text, finish_reason=finish), ModelSpec(provider="vllm", model=name, **settings))
    return reply.text, reply.reasoning


@pytest.mark.parametrize(
    "text",
    [
        "<think>Lyon?</think>Paris",
        "\n<think> Lyon? </think> Paris",
        "<think></think><think>Lyon?</think>\n\nParis",
        "Lyon?</think>Paris",
        "Lyon? </think> Paris",
        "Lyon?\r\n</think>\r\nParis",
        "Lyon?\n</think>Paris",
        "[THINK]Lyon?[/THINK]Paris",
        "Lyon?[/THINK]Paris",
        "◁think▷Lyon?◁/think▷Paris",
        "<seed:think>Lyon?</seed:think>Paris",
        "<mm:think>Lyon?</mm:think>Paris",
        "Lyon?\n</longcat_think>\nParis",
        "Lyon?\n</thought>\n\nParis",
        "<|inner_prefix|>Lyon?<|inner_suffix|>Paris",
        "<|channel>thought\nLyon?<channel|>Paris",
        "<|START_THINKING|>Lyon?<|END_THINKING|><|START_RESPONSE|>Paris<|END_RESPONSE|>",
        "<|begin_of_thought|>Lyon?<|end_of_thought|>\n<|begin_of_solution|>\nParis\n<|end_of_solution|>",
        f"<|channel|>analysis<|message|>Lyon?<|end|>{FINAL}Paris<|return|>",
        f"<|channel|>analysis<|message|>Lyon?{FINAL}Paris",
        f"Lyon?<|end|>{FINAL}Paris",
        "<|channel|>analysis<|message|>Lyon?<|end|><|channel|>final <|constrain|>json<|message|>Paris",
        "analysisLyon?assistantfinalParis",
        "Here is my thought process:\nLyon?\nHere is my response:\nParis",
        "Here are my reasoning steps:\nLyon?\n[BEGIN FINAL RESPONSE]\nParis\n[END FINAL RESPONSE]",
    ],
)
def test_each_way_of_writing_reasoning(text):
    assert read(text) == ("Paris", "Lyon?")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("</think>Paris", ("Paris", None)),
        ("maybe Lyon </think>\n\nParis", ("Paris", "maybe Lyon")),
        ("so 4</think>4", ("4", "so 4")),
        ('It is 5" long</think>{"a": 1}', ('{"a": 1}', 'It is 5" long')),
        ('Say "Lyon"</think>"Paris"', ('"Paris"', 'Say "Lyon"')),
        ("Lyon (or not)</think>(B)", ("(B)", "Lyon (or not)")),
        ("Maybe Lyon.</think>", ("", "Maybe Lyon.")),
        ("[THINK]Maybe Lyon", ("", "Maybe Lyon")),
        ("<|channel|>analysis<|message|>Maybe Lyon", ("", "Maybe Lyon")),
        ("<think> maybe it is Lyon </think> the answer is Paris", ("the answer is Paris", "maybe it is Lyon")),
        ("<think>End with `</think>`.</think>Paris", ("Paris", "End with `</think>`.")),
        ("<think>hm</think>Write a</think>b", ("Write a</think>b", "hm")),
        ("<think>hm</think><answer>4</answer>", ("<answer>4</answer>", "hm")),
    ],
)
def test_where_the_answer_starts(text, parts):
    assert read(text) == parts


@pytest.mark.parametrize(
    "text",
    [
        "Close <think> with </think>.",
        "The tag </think> ends the reasoning.",
        "It ends with </think>",
        "The closing tag is </think>\nIt ends the reasoning.",
        "The closing tag is:\n</think>",
        "</think>",
        "</think> is the closing tag.",
        "<think> is the tag that starts it.",
        "<think> and </think> enclose it.",
        "<think> tags are closed by </think>.",
        "Use `</think>` or '[/THINK]' (◁/think▷) or **</seed:think>**",
        'Call text.split("</think>")[-1]',
        '{"example": "a</think>b"}',
        "Like this:\n```\nhm\n</think>\n4\n```",
        "Mistral writes [THINK]this[/THINK] first.",
        "使用</think>标签结束",
        "gpt-oss starts with <|channel|>analysis<|message|> and goes on.",
        "analysis of the data",
        "Here is my thought process: it is 4.",
        "<thinking>Lyon?</thinking>Paris",
        "<thought>Lyon?</thought>Paris",
    ],
)
def test_a_mention_or_a_tag_that_a_prompt_may_ask_for_is_left(text):
    assert read(text) == (text, None)


def test_ordinary_tags_count_for_the_models_that_write_them_unasked():
    assert read("<thought>Lyon?</thought>Paris", "EXAONE-Deep-7.8B") == ("Paris", "Lyon?")
    assert read("<think>Lyon?</think><response>Paris</response>", "granite3.3") == ("Paris", "Lyon?")
    assert read("<think> maybe it is Lyon", finish="length") == ("", "maybe it is Lyon")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("<thinking>Lyon?</thinking>\nParis", ("Paris", "Lyon?")),
        ("Well.\n<thinking>a</thinking>\nParis\n<notes>b</notes>", ("Well.\nParis", "a\n\nb")),
        ("Lyon?</thinking>Paris", ("Paris", "Lyon?")),
        ("Paris <thinking>Or Lyon", ("Paris", "Or Lyon")),
        ("I won't use <thinking> tags here.", ("I won't use <thinking> tags here.", None)),
        ("Write `<thinking>x</thinking>`", ("Write `<thinking>x</thinking>`", None)),
    ],
)
def test_named_tags_are_taken_out_wherever_they_stand(text, parts):
    assert read(text, reasoning_tags=["thinking", "<notes>"]) == parts


PIECES = [tag for tags in REASONING_TAGS[:2] for tag in tags[:2]] + ["a", " b ", "\n", ".", "`", FINAL]


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_a_cached_reply_reads_as_the_live_one_did(pieces):
    spec = ModelSpec(provider="vllm")
    once = answer_only(Reply("".join(pieces)), spec)
    assert answer_only(once, spec) == once


TAGGED = "[THINK]Lyon?[/THINK]Paris"
BODIES = {
    "chat": chat_reply(TAGGED),
    "messages": messages_reply(TAGGED),
    "responses": {"output": [{"type": "message", "content": [{"type": "output_text", "text": TAGGED}]}]},
    "gemini": {"candidates": [{"content": {"parts": [{"text": TAGGED}]}, "finishReason": "STOP"}]},
}


@pytest.mark.parametrize("wire", [*BODIES, "streamed"])
def test_every_format(evals, server, wire):
    events = [*(chunk(content=letter) for letter in TAGGED), chunk("stop"), "[DONE]"]
    server.respond = lambda request: BODIES.get(wire) or stream_of(events)
    reply = call(model(wire, server) if wire in BODIES else model("chat", server, stream=True))
    assert (reply.text, reply.reasoning) == ("Paris", "Lyon?")


def test_a_batch(evals, server):
    Batches(server)
    evals.models(m=model("chat", server, reasoning_tags=["thinking"]))
    texts = [TAGGED, "<thinking>Lyon?</thinking>Paris"]
    evals.use_case([{"input": text, "expected": "Paris"} for text in texts])
    assert evals(f"{RUN} --batch").run["passed"] == 2


def test_a_reply_that_was_cached_with_its_tags_is_corrected(evals, served):
    served.respond = lambda request: "Lyon"
    evals.use_case(CASES)
    evals(RUN)
    with closing(sqlite3.connect(evals.root / ".evals/cache.db")) as db, db:
        ((stored,),) = db.execute("SELECT answer FROM replies")
        db.execute("UPDATE replies SET answer = ?", [stored.replace(b"Lyon", b"Lyon?</think>Paris")])
    result = evals(RUN).by_case["a"]
    assert (result["status"], result["cached"], result["reasoning"], len(served.seen)) == ("pass", True, "Lyon?", 1)


def test_the_setting_changes_no_cached_reply_and_is_named_in_a_comparison(evals, server):
    server.respond = lambda request: "<thinking>Lyon?</thinking>Paris"
    evals.use_case(CASES)
    runs = []
    for tags in (["thinking"], [], ["thinking"]):
        evals.models(m=server.model(reasoning_tags=tags))
        runs.append(evals(RUN).run)
    assert ([run["passed"] for run in runs], len(server.seen)) == ([1, 0, 1], 1)
    assert "reasoning_tags" in evals(f"compare runs --run-a {runs[0]['id']} --run-b {runs[1]['id']}").out


def test_a_judge_may_have_the_setting(evals, server):
    yes, no = (json.dumps({"reason": "r", "pass": verdict}) for verdict in (True, False))
    server.respond = lambda request: f"<thinking>{no}</thinking>{yes}"
    evals.models(m=server.model(reasoning_tags=["thinking"]))
    evals.use_case(CASES, scorers=[{"type": "judge", "model": "m", "rubric": "Is polite"}])
    assert [evals("run --use-case u --model echo").run["passed"] for _ in range(2)] == [1, 1]
    assert len(server.seen) == 1


def test_an_app_or_an_adapter_is_scored_whole_unless_it_has_the_setting(evals, server):
    server.respond = lambda request: {"answer": "<think>Lyon?</think>Paris"}
    evals.write("adapters/app.yaml", {"pipeline": [{"request": {"url": server.url}}], "output": "answer"})
    evals.write("app.py", "def call(messages, case):\n    return '<think>Lyon?</think>Paris'\n")
    apps = {"p": {"provider": "python", "function": "app.py:call"}, "a": {"provider": "adapter", "adapter": "app"}}
    evals.models(**apps, **{f"{name}2": app | {"reasoning_tags": ["think"]} for name, app in apps.items()})
    evals.use_case(CASES)
    runs = evals("run --use-case u --model p a p2 a2").data["runs"]
    assert {run["model"]: run["passed"] for run in runs} == {"p": 0, "a": 0, "p2": 1, "a2": 1}
    assert evals("adapter test --name app --model a2 --input x").data["output"] == "Paris"
