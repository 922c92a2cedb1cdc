import socket
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from genai_prices import Usage as TheirUsage
from genai_prices import calc_price, extract_usage
from genai_prices.data import providers
from hypothesis import given
from hypothesis import strategies as st

import evalsweep
from evalsweep.orchestrator.calls import pricing
from evalsweep.providers.http.service import WIRES as FORMATS
from evalsweep.providers.records import Message, ModelSpec, Price, Reply, Request, Tool, Usage
from evalsweep.providers.vendors import VENDORS, wire_name
from tests.support.server import chat_reply, messages_reply
from tests.support.wires import BODIES, HELLO, WIRES, answering, call, candidate, model

PRICE = {"input": 10, "output": 100, "cache_read": 1}
LISTED = [name for name, vendor in VENDORS.items() if vendor.prices]
CLOUDS = {"vertex": "https://aiplatform.googleapis.com", "bedrock": "https://bedrock-runtime.us-east-1.amazonaws.com"}


def spec_of(provider, name="m", **settings):
    url = VENDORS[provider].base_url or CLOUDS.get(provider)
    return ModelSpec(**{"provider": provider, "model": name, "base_url": url} | settings)


@pytest.mark.parametrize("wire", WIRES)
def test_cached_and_reasoning_tokens_are_counted_once_and_a_cache_hit_spends_nothing(evals, server, wire):
    server.respond = answering(wire)
    evals.models(m=model(wire, server, price=PRICE))
    evals.use_case(2)
    each = (100 * 10 + 900 * 1 + 50 * 100) / 1e6
    first, again = evals("run --use-case u"), evals("run --use-case u")
    buckets = {"input_tokens": 100, "output_tokens": 20, "cache_read_tokens": 900, "reasoning_tokens": 30}
    assert [(row["usage"], row["cost_usd"]) for row in first.results] == [(buckets, each)] * 2
    assert first.data["cost_usd"] == first.run["cost_usd"] == 2 * each
    assert (again.data["cost_usd"], again.results[0]["original_cost_usd"], len(server.seen)) == (0, each, 2)


@pytest.mark.parametrize(
    ("wire", "vendor", "flavor"),
    [("chat", "openai", "chat"), ("responses", "openai", "responses"), ("messages", "anthropic", "default")],
)
def test_usage_is_read_as_genai_prices_reads_it(wire, vendor, flavor):
    body = BODIES[wire] | {"model": "gpt-4o" if vendor == "openai" else "claude-haiku-4-5"}
    ours, theirs = FORMATS[wire].reply(body).usage, extract_usage(body, provider_id=vendor, api_flavor=flavor).usage
    assert (ours.all_input, ours.all_output) == (theirs.input_tokens, theirs.output_tokens)
    assert ours.cache_read_tokens == theirs.cache_read_tokens


def chat_usage(**counts):
    return chat_reply("a", usage={"prompt_tokens": 100, "completion_tokens": 10} | counts)


def gemini_usage(*parts, **counts):
    return candidate(*parts, finishReason="STOP") | {"usageMetadata": counts}


@pytest.mark.parametrize(
    ("wire", "body", "usage"),
    [
        ("chat", chat_usage(prompt_tokens_details=None, completion_tokens_details=None), Usage(100, 10)),
        (
            "chat",
            chat_usage(prompt_tokens_details={"cached_tokens": 60, "cache_write_tokens": 30}),
            Usage(10, 10, 60, 30),
        ),
        ("chat", chat_usage(total_tokens=150), Usage(100, 10, reasoning_tokens=40)),
        ("chat", chat_usage(completion_tokens_details={"reasoning_tokens": 12}), Usage(100, 0, reasoning_tokens=10)),
        ("chat", chat_usage(prompt_tokens_details={"cached_tokens": 101}), Usage(100, 10, 101)),
        ("chat", chat_usage(prompt_tokens_details={"cached_tokens": 90, "cache_write_tokens": 90}), Usage(10, 10, 90)),
        ("chat", chat_usage(prompt_tokens_details={"audio_tokens": 40}, total_tokens=150), Usage(140, 10)),
        ("chat", chat_usage(prompt_tokens=0, completion_tokens=0), None),
        *(("chat", chat_usage(completion_tokens=odd), None) for odd in (None, -1, 1.5, True, "x", [], 10**30)),
        (
            "messages",
            messages_reply("a", usage={"input_tokens": 0, "output_tokens": 5, "cache_creation_input_tokens": 90}),
            Usage(0, 5, cache_write_tokens=90),
        ),
        ("gemini", gemini_usage(promptTokenCount=9, thoughtsTokenCount=4), Usage(9, 0, reasoning_tokens=4)),
        ("gemini", gemini_usage({"text": "a"}, promptTokenCount=9, totalTokenCount=11), Usage(9, 2)),
        ("gemini", gemini_usage({"text": "a"}, promptTokenCount=9), None),
        (
            "gemini",
            gemini_usage({"text": "a"}, promptTokenCount=9, thoughtsTokenCount=4, totalTokenCount=13),
            Usage(9, 0, reasoning_tokens=4),
        ),
        ("gemini", gemini_usage({"text": "a"}, candidatesTokenCount=2), None),
    ],
)
def test_usage_falls_into_buckets_or_is_unknown(wire, body, usage):
    assert FORMATS[wire].reply(body).usage == usage


@pytest.mark.parametrize("provider", LISTED)
def test_every_listed_price_gives_the_cost_that_genai_prices_calculates(provider, monkeypatch):
    monkeypatch.delattr(socket, "socket")  # the bundled data needs no network
    (listed,) = (one for one in providers if one.id == VENDORS[provider].prices)
    names = ["accounts/fireworks/models/" * (provider == "fireworks") + one.id for one in listed.models]
    priced = {name: price for name in names if (price := pricing.listed_price(spec_of(provider, name)))}
    assert len(priced) > len(listed.models) / 2
    for name, price in priced.items():
        edges = [price.above_tokens, price.above_tokens + 1, 2_000_000] if price.long_prompt else []
        for prompt in [1000, *edges]:
            counts = {"cache_read_tokens": 600, "cache_write_tokens": 300}
            theirs = calc_price(
                TheirUsage(input_tokens=prompt, output_tokens=50, **counts), name, provider_id=listed.id
            )
            ours = pricing.usage_cost(pricing.in_force(price), Usage(prompt - 900, 20, reasoning_tokens=30, **counts))
            assert ours == pytest.approx(float(theirs.total_price), abs=1e-11), (name, prompt)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_a_batch_costs_what_genai_prices_calculates(provider):
    (listed,) = (one for one in providers if one.id == VENDORS[provider].prices)
    counts, checked = {"cache_read_tokens": 600, "cache_write_tokens": 300}, 0
    for one in listed.models:
        price, usage = (
            pricing.listed_price(spec_of(provider, one.id)),
            TheirUsage(input_tokens=1000, output_tokens=50, **counts),
        )
        if price and any("processing" in variant.when for variant in one.price_variants or ()):
            theirs = calc_price(usage, one.id, provider_id=listed.id, price_context={"processing": "batch"})
            ours = pricing.batch_price(price, Reply("", usage=Usage(100, 50, **counts), tier="default"))
            assert ours == pytest.approx(float(theirs.total_price)), one.id
            checked += 1
    assert checked > 10


def messages_usage(**more):
    return messages_reply("a", usage={"input_tokens": 100, "output_tokens": 10} | more)


@pytest.mark.parametrize(
    ("provider", "name", "params", "body", "context", "factor"),
    [
        ("openai", "gpt-5.5", {}, chat_usage() | {"service_tier": "priority"}, {"service_tier": "priority"}, 1),
        ("openai", "gpt-5.5", {"service_tier": "priority"}, chat_usage() | {"service_tier": "default"}, {}, 1),
        ("openai", "gpt-5.5", {}, chat_usage() | {"service_tier": "scale"}, {}, None),
        ("anthropic", "claude-opus-5-5", {}, messages_usage(service_tier="standard", inference_geo="us"), {}, 1.1),
        ("anthropic", "claude-opus-5-5", {"inference_geo": "us"}, messages_usage(), {}, 1.1),
        ("anthropic", "claude-opus-5-5", {}, messages_usage(inference_geo="not_available"), {}, 1),
        ("anthropic", "claude-opus-5-5", {}, messages_usage(inference_geo="mars"), {}, None),
        ("anthropic", "claude-opus-5-5", {"speed": "fast"}, messages_usage(speed="fast"), {"speed": "fast"}, 1),
    ],
)
def test_a_reply_is_priced_at_the_tier_and_region_that_it_states(provider, name, params, body, context, factor):
    spec = spec_of(provider, name, params=params | {"max_tokens": 10})
    spec.price, reply = pricing.listed_price(spec), FORMATS[VENDORS[provider].wire].reply(body)
    theirs = calc_price(
        TheirUsage(input_tokens=100, output_tokens=10), name, provider_id=provider, price_context=context
    )
    assert pricing.cost(spec.price, reply) == (factor and pytest.approx(factor * float(theirs.total_price)))
    assert pricing.worst_cost(spec, Request([])) >= (pricing.cost(spec.price, reply) or 0) - 1e-12
    assert pricing.cost(Price(1e6, 0), reply) == 100  # the user's own price holds for every tier


def test_params_that_change_the_price_are_priced():
    usage, theirs = Usage(1000, 50), TheirUsage(input_tokens=1000, output_tokens=50)
    for asked, context in (("flex", "flex"), ("priority", "priority"), ("auto", "default")):
        price = pricing.listed_price(spec_of("openai", "gpt-5.5", params={"service_tier": asked}))
        expected = calc_price(theirs, "gpt-5.5", provider_id="openai", price_context={"service_tier": context})
        assert pricing.usage_cost(price, usage) == pytest.approx(float(expected.total_price))
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    price = pricing.listed_price(spec_of("anthropic", "claude-haiku-4-5", params=hour))
    assert price.cache_write == 2 * price.input


@pytest.mark.parametrize(
    "spec",
    [
        spec_of("openai", "not-a-model"),
        spec_of("groq", "gpt-4o"),
        spec_of("ollama", "gpt-4o"),
        spec_of("azure", "gpt-4o", base_url="https://mine.openai.azure.com"),
        spec_of("openai", "gpt-4o", base_url="http://127.0.0.1:8000/v1"),
        spec_of("openai", "gpt-4o", base_url="https://api.openai.com.other.test/v1"),
        spec_of("openai", "gpt-4o", params={"service_tier": "new"}),
        spec_of("openai", "gpt-4o", params={"tools": [{"type": "web_search"}]}),
        spec_of("bedrock", "amazon.nova-pro-v1:0", params={"performance_config": {"latency": "optimized"}}),
        spec_of("bedrock", "amazon.nova-pro-v1:0", params={"toolConfig": {"tools": [{"systemTool": {"name": "s"}}]}}),
        ModelSpec(provider="mock", model="gpt-4o"),
    ],
)
def test_no_price_is_better_than_another_servers(spec):
    assert pricing.listed_price(spec) is None


def test_a_run_takes_the_list_price_unless_the_model_has_its_own(evals, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    listed = {"provider": "openai", "model": "gpt-4o"}
    evals.models(listed=listed, own=listed | {"price": {"input": 0, "output": 0}}, new=listed | {"model": "new"})
    evals.use_case(1)
    costs = {
        name: evals(f"run --use-case u --model {name} --dry-run").data["cost_usd"] for name in ("listed", "own", "new")
    }
    assert (costs["listed"] > 0, costs["own"], costs["new"]) == (True, 0, None)


def test_an_unlisted_model_costs_null_even_from_the_cache(evals, served):
    evals.use_case(1)
    for done in (evals("run --use-case u"), evals("run --use-case u")):
        assert (done.results[0]["cost_usd"], done.run["cost_usd"], done.data["cost_usd"]) == (None, None, None)


@pytest.mark.parametrize(
    ("provider", "stated", "cost"),
    [
        ("openrouter", {"cost": 0.25}, 0.25),
        ("openrouter", {"cost": 0}, 0),
        ("openrouter", {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        *(("openrouter", {"cost": odd}, 0.002) for odd in (None, "1", -1, float("nan"), True)),
        ("openai-compatible", {"cost": 0.25}, 0.002),  # in a unit that nobody has named
    ],
)
def test_the_cost_that_openrouter_states_is_the_cost(evals, server, provider, stated, cost):
    server.respond = lambda request: chat_usage(**stated)
    assert pricing.cost(Price(**PRICE), call(server.model(provider=provider))) == cost


def test_judge_spend_is_listed_apart(evals, server):
    server.respond = lambda request: (
        '{"pass": true, "score": 1, "reason": "ok"}' if request.body["model"] == "j" else "a"
    )
    evals.models(m=server.model(price=PRICE), j=server.model("j", price={"input": 1000, "output": 0}))
    evals.use_case(2, scorers=[{"type": "judge", "model": "j", "rubric": "Is fine"}])
    first, again = evals("run --use-case u --model m"), evals("run --use-case u --model m")
    assert (first.run["score"], first.run["cost_usd"], first.run["judge_cost_usd"]) == (1, 0.0012, 0.02)
    assert (again.run["cost_usd"], again.run["judge_cost_usd"], len(server.seen)) == (0, 0, 4)


@pytest.mark.parametrize(
    ("provider", "params", "bound"),
    [
        ("openai", {}, None),
        ("openai", {"max_completion_tokens": 10, "n": 3}, 30),
        ("openai", {"max_tokens": 10, "n": "3"}, None),
        ("openai", {"max_tokens": 10, "previous_response_id": "r"}, None),
        ("openai", {"max_tokens": 10, "tools": [{"type": "function", "name": "f"}]}, 10),
        ("vllm", {"max_tokens": 10, "best_of": 4}, 40),
        ("llamacpp", {"max_tokens": -1}, None),
        ("llamacpp", {"max_tokens": 10, "n_predict": 99}, None),
        ("anthropic", {}, 4096),
        ("anthropic", {"max_tokens": "9000"}, None),
        ("anthropic", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, None),
        ("gemini", {"max_tokens": 10, "candidate_count": 2}, 20),
        ("gemini", {"generationConfig": {"maxOutputTokens": 10, "candidateCount": 2}}, 20),
        ("gemini", {"max_tokens": 10, "tools": [{"googleSearch": {}}]}, None),
    ],
)
def test_the_bound_on_output_is_the_cap_that_is_sent_or_none(provider, params, bound):
    spec = spec_of(provider, params=params, price=Price(0, 1e6))
    assert (pricing.output_bound(spec), pricing.worst_cost(spec, HELLO)) == (bound, bound)


RATES = st.floats(0, 100)
FLAT = st.builds(Price, RATES, RATES, st.none() | RATES, st.none() | RATES)
TIERED = st.builds(
    lambda a, b, at: msgspec.structs.replace(a, long_prompt=b, above_tokens=at), FLAT, FLAT, st.integers(1, 9000)
)
WORDS = st.text(max_size=40).map(lambda text: text * 30)


@given(
    st.sampled_from([("openai", "chat"), ("openai", "responses"), ("anthropic", "chat"), ("gemini", "chat")]),
    FLAT | TIERED,
    st.tuples(WORDS, WORDS, WORDS),
    st.tuples(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1)),
)
def test_no_usage_that_a_request_allows_costs_more_than_the_worst(service, price, words, shares):
    spec = spec_of(service[0], api=service[1], price=price, params={"max_tokens": 64, "instructions": words[0]})
    request = Request([Message("user", words[1])], [Tool("f", words[2])])
    sent = FORMATS[wire_name(spec)].body(spec, request)
    most = sum(len(text.encode()) for text in words) + len(msgspec.json.encode(list(sent)))  # a token a byte
    prompt = int(most * shares[0])
    read = int(prompt * shares[1])
    written = int((prompt - read) * shares[2])
    usage = Usage(prompt - read - written, 60, read, written, reasoning_tokens=4)
    assert pricing.usage_cost(price, usage) <= pricing.worst_cost(spec, request)


def test_what_is_known_of_an_unknown_cost_is_shown(evals, server):
    unpriced = chat_reply("q1") | {"usage": None}
    server.respond = lambda request: unpriced if request.prompt == "q1" else request.prompt
    evals.models(m=server.model(price={"input": 1000, "output": 2000}))
    evals.use_case(3)
    done = evals("run --use-case u --no-cache")
    for summary in (done.data, done.run, evals("sweep list").data[0], evals("sweep show --id latest").data):
        assert (summary["cost_usd"], summary["known_cost_usd"]) == (None, 0.04)
    evals("report --sweep latest --output report.md")
    assert r"at least \$0.040 spent" in (evals.root / "report.md").read_text()
    sweep = evalsweep.run("u")
    assert (sweep.cost_usd, sweep.known_cost_usd, sweep.runs[0].known_cost_usd) == (None, 0.04, 0.04)
    assert "known_cost_usd" not in evals("run --use-case u --limit 1 --no-cache").data


@pytest.mark.parametrize(
    ("provider", "name"),
    [("deepseek", "deepseek-reasoner"), ("deepseek", "deepseek-v4-pro"), ("gemini", "gemini-3.8-flash")],
)
def test_a_price_that_changes_after_the_plan_is_made_is_followed_and_reserved_for(provider, name, monkeypatch):
    planned = now = datetime(2026, 12, 30, 23, tzinfo=UTC)
    monkeypatch.setattr(pricing, "_now", lambda: now)
    spec = spec_of(provider, name, params={"max_tokens": 5000})
    spec.price = msgspec.json.decode(msgspec.json.encode(pricing.listed_price(spec)), type=Price)
    costs, holds = [], []
    for half_hours in range(100):
        now = planned + timedelta(minutes=30 * half_hours)
        usage = TheirUsage(input_tokens=10, output_tokens=5000)
        theirs = calc_price(usage, name, provider_id=VENDORS[provider].prices, genai_request_timestamp=now)
        costs.append(pricing.cost(spec.price, Reply("", usage=Usage(10, 5000))))
        holds.append(pricing.worst_cost(spec, HELLO))
        assert costs[-1] == pytest.approx(float(theirs.total_price)), now
    assert len(set(costs)) == 2
    assert all(held >= max(costs[sent : sent + 48]) for sent, held in enumerate(holds))
