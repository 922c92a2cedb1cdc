"""A model does not always repeat itself even at temperature 0, so scores are held to thresholds."""

import json

import pytest

pytestmark = pytest.mark.real

# Model-written and model-labelled.
REVIEWS = {
    "positive": [
        "The soup was delicious and the staff were lovely.",
        "I love this kettle, it works perfectly.",
        "A wonderful film with a beautiful ending.",
        "Fast delivery and excellent quality.",
        "The best holiday we have ever had.",
        "These boots are comfortable and look great.",
        "The teacher was kind and the course was superb.",
        "Brilliant sound, I am very happy with it.",
        "Our room was spotless and the view was amazing.",
        "A joy to read from start to finish.",
    ],
    "negative": [
        "The soup was cold and the waiter was rude.",
        "I hate this kettle, it broke in a day.",
        "A dull film with a stupid ending.",
        "Late delivery and terrible quality.",
        "The worst holiday we have ever had.",
        "These boots hurt and fell apart.",
        "The course was a boring waste of money.",
        "Awful sound, I am very disappointed.",
        "Our room was filthy and the bed was broken.",
        "So badly written that I gave up.",
    ],
}
QUESTION = "Is this review positive or negative? Answer with one word.\n\nReview: "
EXAMPLES = [
    ("Great food and friendly service.", "positive"),
    ("It stopped working after a week.", "negative"),
    ("A horrible, noisy hotel.", "negative"),
    ("I enjoyed every minute.", "positive"),
]
WIRES = {
    "chat": {"provider": "llamacpp"},
    "responses": {"provider": "llamacpp", "api": "responses"},
    "messages": {"provider": "anthropic"},
}


def smol(url, wire="chat", max_tokens=24, **settings):
    params = {"temperature": 0, "max_tokens": max_tokens}
    return {**WIRES[wire], "model": "smol", "base_url": url, "params": params, **settings}


def every_way(url, **settings):
    ways = ((wire, stream) for wire in WIRES for stream in (False, True))
    return {wire + "-streamed" * stream: smol(url, wire, stream=stream, **settings) for wire, stream in ways}


def test_three_formats_streamed_and_not_give_one_answer_and_one_count(evals, llama):
    evals.models(**every_way(llama, max_tokens=60))
    evals.use_case([{"input": "France", "expected": "Paris"}], scorers=[{"type": "contains"}])
    turns = [
        ("system", "Answer in one short sentence."),
        ("user", "What is the capital of Italy?"),
        ("assistant", "The capital of Italy is Rome."),
        ("user", "What is the capital of {{ input }}?"),
    ]
    evals.write("use-cases/u/prompts/v2.yaml", [{"role": role, "content": text} for role, text in turns])
    results = evals("run --use-case u --all-models").results
    prompts = set()
    for result in results:
        usage = result["usage"]
        print(result["model"], repr(result["output"]), usage, "ttft_ms:", result.get("ttft_ms"))
        assert (result["status"], result["finish_reason"], result["cost_usd"]) == ("pass", "stop", None)
        assert ("ttft_ms" in result) == result["model"].endswith("-streamed")
        assert result.get("ttft_ms", 0) <= result["latency_ms"]
        assert 3 < usage["output_tokens"] < 60
        prompts.add(usage["input_tokens"] + usage.get("cache_read_tokens", 0))
    assert (len(results), len(prompts)) == (6, 1)


def test_a_reply_cut_at_the_cap_is_counted_in_every_format(evals, llama):
    evals.models(**every_way(llama, max_tokens=4))
    evals.use_case([{"input": "Tell a long story about a dragon."}])
    done = evals("run --use-case u --all-models")
    assert {run["model"]: run.get("truncated") for run in done.data["runs"]} == dict.fromkeys(every_way(llama), 1)
    assert {result["usage"]["output_tokens"] for result in done.results} == {4}


def test_a_schema_shapes_the_answer(evals, llama):
    mood = {"type": "string", "enum": list(REVIEWS)}
    schema = {"type": "object", "properties": {"mood": mood}, "required": ["mood"], "additionalProperties": False}
    evals.models(whole=smol(llama), streamed=smol(llama, stream=True))
    evals.use_case([{"input": "Give the mood of this review as JSON: I love it."}], schema=schema)
    whole, streamed = (json.loads(result["output"]) for result in evals("run --use-case u --all-models").results)
    assert {whole["mood"], streamed["mood"]} <= set(REVIEWS)


def test_a_prompt_past_the_context_is_an_error_with_no_retry(evals, llama):
    evals.models(**every_way(llama))
    evals.use_case([{"input": "word " * 5000}])
    results = evals("run --use-case u --all-models", status=None).results
    assert [(result["error"]["code"], result["attempts"]) for result in results] == [("request_too_large", 1)] * 6


def test_examples_beat_a_bare_prompt_and_the_comparison_says_so(evals, llama):
    evals.models(smol=smol(llama, max_tokens=8))
    cases = [{"input": text, "expected": mood} for mood, texts in REVIEWS.items() for text in texts]
    evals.use_case(cases, prompt=QUESTION + "{{ input }}")
    turns = [turn for text, mood in EXAMPLES for turn in (("user", QUESTION + text), ("assistant", mood))]
    turns.append(("user", QUESTION + "{{ input }}"))
    evals.write("use-cases/u/prompts/v2.yaml", [{"role": role, "content": text} for role, text in turns])
    runs = {run["prompt"]: run for run in evals("run --use-case u --all-prompts").data["runs"]}
    bare, shown = runs["v1"], runs["v2"]
    print(f"\nbare: {bare['score']} {bare['ci']}  few-shot: {shown['score']} {shown['ci']}")
    assert (bare["errors"], shown["errors"]) == (0, 0)
    assert bare["score"] <= 0.3
    assert shown["score"] >= 0.65
    compared = evals(f"compare runs --run-a {bare['id']} --run-b {shown['id']}").data
    print({name: compared[name] for name in ("delta", "ci", "p_value", "method", "verdict", "improved", "regressed")})
    assert (compared["cases"], compared["verdict"], compared["p_value"] < 0.05) == (20, "better", True)
    assert compared["delta"] == pytest.approx(shown["score"] - bare["score"])


WEATHER = """
def weather(arguments, state):
    state["asked"] = arguments["city"]
    return state["skies"][arguments["city"]]
"""


def test_a_tool_loop_in_three_formats_streamed_and_not(evals, llama):
    """So small a model calls a tool only by example. The answer is in the tool's result, and nowhere in the prompt."""
    examples = []
    for city, sky in (("Rome", "sunny"), ("Cairo", "dusty"), ("Lima", "cloudy")):
        examples += [
            {"role": "user", "content": f"What is the weather in {city}?"},
            {"role": "assistant", "tool_calls": [{"name": "weather", "arguments": {"city": city}}]},
            {"role": "tool", "content": sky},
            {"role": "assistant", "content": f"It is {sky} in {city}."},
        ]
    by_city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    case = {"examples@chat": examples, "world@state": {"skies": {"Oslo": "foggy"}}, "expected": "foggy"}
    evals.write("tools.py", WEATHER)
    evals.models(**every_way(llama, max_tokens=60))
    evals.use_case(
        [case],
        prompt="{{ examples }}What is the weather in Oslo?",
        tools=[{"name": "weather", "parameters": by_city, "function": "tools.py:weather"}],
        scorers=["contains"],
        max_steps=3,
    )
    done = evals("run --use-case u --all-models")
    for result in done.results:
        print(result["model"], result["tool_calls"], repr(result["output"]), result["usage"])
    assert [(one["status"], one["steps"], one["stop_reason"]) for one in done.results] == [("pass", 2, "answered")] * 6
    (row,) = evals(f"query results --run {done.data['runs'][0]['id']} --fields state").data
    assert row["state"]["asked"] == "Oslo"
