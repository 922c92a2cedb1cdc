"""What a call costs, is likely to cost, and can cost at the worst."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from evalsweep.orchestrator.records.results import Answer
from evalsweep.providers.records import ImagePart, Json, Message, ModelSpec, Price, Reply, Request, Usage
from evalsweep.providers.vendors import VENDORS, host_of, vendor_at, wire_name
from evalsweep.providers.wires import converse, gemini
from evalsweep.providers.wires.fields import tier_name
from evalsweep.providers.wires.messages import DEFAULT_MAX_TOKENS

BATCH_DISCOUNT = 0.5
US_ONLY = 1.1  # what Anthropic multiplies every rate by for `inference_geo: us`
USUAL_IMAGE_TOKENS, MOST_IMAGE_TOKENS = 1_000, 50_000
# Params that bring in tokens which the request does not show, another model, or fees beside the tokens.
_OPEN_ENDED = {
    *("previous_response_id", "conversation", "prompt", "cachedContent", "cached_content", "context_management"),
    *("web_search_options", "mcp_servers", "container", "plugins", "models", "fallbacks", "audio", "data_sources"),
    *("guardrailConfig", "guardrail_config", "promptVariables", "prompt_variables", "search_parameters"),
    *("n_predict", "n_cmpl"),  # llama.cpp obeys these before max_tokens and n
}
_DECLARATIONS = {"tools", "response_format", "output_config", "text"}
_TIER_PARAMS = ("service_tier", "serviceTier", "speed")


def listed_price(spec: ModelSpec) -> Price | None:
    """From genai-prices' bundled data, for a model at its vendor's own address. Slow to load, so it is asked once,
    when the plan is made. Where the list can't tell the whole cost, there is no price rather than a low one."""
    host = host_of(spec.base_url)
    vendor = vendor_at(host)
    if not (vendor and vendor.prices and vendor.has_list_prices_at(host) and spec.provider in VENDORS):
        return None
    is_hurried = spec.provider == "bedrock" and "optimized" in str(converse.settings(spec).get("performanceConfig"))
    if open_ended_param(spec) or is_hurried:
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, model = get_snapshot().find_provider_model(spec.model.removeprefix("models/"), None, vendor.prices, None)
    except LookupError:
        return None
    rules = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    bounds = [bound for rule in rules if rule.constraint for bound in vars(rule.constraint).values()]
    hours = sorted({time(), *(bound.replace(tzinfo=None) for bound in bounds if isinstance(bound, time))})

    def on(day: date) -> Price | None:
        """The day's dearest price, so that a plan is the same at whatever hour it is made."""
        moments = [datetime.combine(day, hour, UTC) for hour in hours]
        prices = {f"{at:%H:%M}": price for at in moments if (price := _listed_at(model, spec, vendor.prices, at))}
        if len(prices) < len(hours):
            return None
        return replace(max(prices.values(), key=lambda one: one.output), hours=prices if len(hours) > 1 else {})

    today = _now().date()
    coming = sorted({bound for bound in bounds if isinstance(bound, date) and bound > today})
    later = {str(day): price for day in coming if (price := on(day))}
    return replace(first, later=later) if (first := on(today)) else None


def _now() -> datetime:
    return datetime.now(UTC)


def in_force(price: Price, when: datetime | None = None) -> Price:
    """What the price is at a moment, by default now."""
    if not (price.later or price.hours):
        return price
    when = when or _now()
    price = _last_begun(price.later, f"{when:%Y-%m-%d}") or price
    return _last_begun(price.hours, f"{when:%H:%M}") or price


def _last_begun(prices: dict[str, Price], moment: str) -> Price | None:
    return prices.get(max((start for start in prices if start <= moment), default=""))


def _possible(price: Price) -> list[Price]:
    """Each price at which a call that is sent now may be billed: it may wait, and be answered, hours later."""
    days = [price]
    if price.later:
        days = [_last_begun(price.later, f"{_now() + timedelta(ahead):%Y-%m-%d}") or price for ahead in (0, 1)]
    return [one for day in days for hour in (day, *day.hours.values()) for one in (hour, *hour.tiers.values())]


def _listed_at(model: Any, spec: ModelSpec, lister: str | None, when: datetime) -> Price | None:
    asked = {tier_name(str(spec.params[name])) for name in _TIER_PARAMS if spec.params.get(name)} - {"default"}
    # Unasked, a call is billed at the tier set for an OpenAI project, or in an Anthropic workspace's region.
    is_open = lister == "openai" and spec.params.get("service_tier", "auto") in ("auto", None)
    tiers = _listed_tiers(model, spec, {*filter(None, asked), "flex", *(["priority"] if is_open else [])}, when)
    region = spec.params.get("inference_geo")
    if lister == "anthropic" and region != "global":
        tiers |= {f"{name}/us": _scaled(price, US_ONLY) for name, price in tiers.items()}
    price = tiers.get(tier_name(min(filter(None, asked), default=None), region) or "default")
    return replace(price, tiers=tiers) if price and len(asked) < 2 else None


def _listed_tiers(model: Any, spec: ModelSpec, names: set[str], when: datetime) -> dict[str, Price]:
    """The usual price, the batch price, and those of the named tiers that the list has."""
    if not (usual := _listed(model.get_prices(when), spec)):
        return {}
    tiers = {"default": usual, "batch": replace(_scaled(usual, BATCH_DISCOUNT), cache_read=usual.cache_read)}
    for name in sorted({*names, "batch"}):
        context = {"processing": name} if name == "batch" else {"service_tier": name, "speed": name}
        is_listed = any(variant.when.items() <= context.items() for variant in model.price_variants or ())
        if is_listed and (price := _listed(model.get_prices(when, context), spec)):
            tiers[name] = price
    return tiers


def _listed(listed: Any, spec: ModelSpec) -> Price | None:
    rates = {name: rate for name, rate in vars(listed).items() if rate is not None}
    if "input_mtok" not in rates or rates.keys() & {"requests_kcount", "output_reasoning_mtok", "output_image_mtok"}:
        return None
    if "cache_write_1h_mtok" in rates and re.search(r"'ttl': '1h'", str(spec.params)):
        rates["cache_write_mtok"] = rates["cache_write_1h_mtok"]
    return _price_above([rates.get(f"{kind}_mtok") for kind in ("input", "output", "cache_read", "cache_write")], 0)


def _scaled(price: Price, factor: float) -> Price:
    read, written = [rate and round(rate * factor, 9) for rate in (price.cache_read, price.cache_write)]
    longer = price.long_prompt and _scaled(price.long_prompt, factor)
    return Price(
        round(price.input * factor, 9), round(price.output * factor, 9), read, written, price.above_tokens, longer
    )


def _price_above(rates: list[Any], tokens: int) -> Price:
    """The price of a call with a prompt of more than `tokens`, linked to those of yet longer ones."""

    def rate_of(rate: Any) -> Any:
        if not hasattr(rate, "tiers"):
            return rate if rate is None else float(rate)
        return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= tokens)][-1])

    prompt, output, read, written = map(rate_of, rates)
    price = Price(prompt, output or 0.0, read, written)
    if starts := [tier.start for rate in rates for tier in getattr(rate, "tiers", ()) if tier.start > tokens]:
        price.above_tokens, price.long_prompt = min(starts), _price_above(rates, min(starts))
    return price


def open_ended_param(spec: ModelSpec) -> str | None:
    """A param that puts a cost beyond what the text and the cap can tell, such as a tool that the vendor runs."""
    if spec.provider not in VENDORS:
        return None
    tools = spec.params.get("tools") or []
    if not isinstance(tools, list) or not all(map(_is_users_function, tools)):
        return "tools"
    if spec.provider == "bedrock" and "'systemTool'" in str(converse.settings(spec).get("toolConfig")):
        return "toolConfig"
    return min(spec.params.keys() & _OPEN_ENDED, default=None)


def _is_users_function(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    declared = tool.keys() <= {"functionDeclarations", "function_declarations"}
    return declared or "input_schema" in tool or tool.get("type") in ("function", "custom")


def usage_cost(price: Price, usage: Usage) -> float:
    while price.long_prompt and usage.all_input > price.above_tokens:
        price = price.long_prompt
    cache_read = price.input if price.cache_read is None else price.cache_read
    cache_write = price.input if price.cache_write is None else price.cache_write
    per_million = (
        usage.input_tokens * price.input
        + usage.cache_read_tokens * cache_read
        + usage.cache_write_tokens * cache_write
        + usage.all_output * price.output
    )
    return round(per_million / 1e6, 12)


def cost(price: Price | None, reply: Reply) -> float | None:
    if reply.cost_usd is not None:
        return reply.cost_usd
    price = price and in_force(price)
    if price and reply.tier:
        price = price.tiers.get(reply.tier, None if "default" in price.tiers else price)
    return usage_cost(price, reply.usage) if price and reply.usage else None


def in_batch(price: Price, sent: datetime | None = None) -> Price:
    """The price through a batch API: its `batch` tier, or else half. A call may still be billed in a dearer region."""
    price = in_force(price, sent)

    def at(region: str) -> Price:
        return price.tiers.get(f"batch{region}") or _scaled(price.tiers.get(f"default{region}", price), BATCH_DISCOUNT)

    regions = [name.removeprefix("default") for name in price.tiers if name.startswith("default/")]
    return replace(at(""), tiers={f"default{region}": at(region) for region in regions})


def batch_price(price: Price | None, reply: Reply, sent: datetime | None = None) -> float | None:
    """The reply's cost through a batch API. A cost that the service states has its discount already."""
    return cost(price and in_batch(price, sent), reply)


def repriced(price: Price | None, cached: Answer) -> float | None:
    """What the reply would cost now, so that a price which was corrected since is not passed over."""
    return cached.price_usd if (usd := cost(price, cached.reply)) is None else usd


def reasons_without_cap(spec: ModelSpec) -> bool:
    """xAI's cap is on the answer alone."""
    return spec.provider == "xai" and "non-reasoning" not in spec.model


def output_bound(spec: ModelSpec) -> int | None:
    """The most tokens that one call can generate, reasoning and further choices included."""
    if open_ended_param(spec) or reasons_without_cap(spec):
        return None
    cap, choices = spec.max_tokens, [spec.params.get("n"), spec.params.get("best_of")]
    if wire_name(spec) == "messages" and not spec.cap_name:
        cap = DEFAULT_MAX_TOKENS
    elif wire_name(spec) == "converse":
        cap = converse.settings(spec).get("inferenceConfig", {}).get("maxTokens")
    elif wire_name(spec) == "gemini":
        config: Json = gemini.settings(spec).get("generationConfig", {})
        cap, choices = config.get("maxOutputTokens"), [config.get("candidateCount")]
    counts = [1 if count is None else count for count in choices]
    if not all(type(number) is int and number > 0 for number in (cap, *counts)):
        return None
    return cap and cap * max(counts)


def _size(request: Request) -> tuple[int, int]:
    """Bytes of text, and images."""
    texts, images = list(request.embed), 0
    for message in request.messages:
        texts.append(_sent_text(message))
        if not isinstance(message.content, str):
            images += sum(isinstance(part, ImagePart) for part in message.content)
    declared = len(msgspec.json.encode([request.tools, request.schema])) if request.tools or request.schema else 0
    return sum(len(text.encode()) for text in texts) + declared, images


def _sent_text(message: Message) -> str:
    """A native turn holds the text and the calls, and its encrypted reasoning is longer than the reasoning was."""
    if message.native:
        return msgspec.json.encode(message.native).decode()
    if message.tool_calls or message.role == "tool":
        return message.text + msgspec.json.encode([message.tool_calls, message.tool_call_id, message.name]).decode()
    return message.text


def likely_prompt_tokens(request: Request) -> float:
    size, images = _size(request)
    return size / 4 + images * USUAL_IMAGE_TOKENS + max(1, len(request.messages))


def worst_cost(spec: ModelSpec, request: Request) -> float | None:
    """A token is at least a byte. The rest allows for the text that services wrap around a prompt."""
    output = 0 if request.embed else output_bound(spec)
    if spec.price is None or (output is None and spec.price.output) or open_ended_param(spec):
        return None
    size, images = _size(request)
    # Params may hold a system prompt, tools or a schema, and services spell those out at more length than we do.
    declared = len(msgspec.json.encode([request.tools, request.schema])) if request.tools or request.schema else 0
    declared += sum(len(msgspec.json.encode(one)) for one in spec.params.values() if isinstance(one, list | dict))
    written = sum(len(value.encode()) for value in spec.params.values() if isinstance(value, str))
    has_tools = bool(request.tools or request.schema or spec.params.keys() & _DECLARATIONS)
    wrapping = 100 + 10 * (len(request.messages) + len(request.embed)) + 1000 * has_tools
    # A call is spelt out with markup and spaces, and gets a result even if the history has none.
    calls = [call for message in request.messages for call in message.tool_calls]
    wrapping += len(msgspec.json.encode(calls)) + 200 * len(calls) + 1000 * (bool(calls) and not has_tools)
    if spec.params.get("store"):  # reasoning that the service keeps is sent back as its id alone
        wrapping += (output or 0) * sum(bool(message.native) for message in request.messages)
    prompt = size + declared + written + images * MOST_IMAGE_TOKENS + wrapping
    return max(_dearest(price, prompt, output or 0) for price in _possible(spec.price))


def _dearest(price: Price, prompt: int, output: int) -> float:
    """Over every kind of input, and every tier that a prompt of up to this length can fall in."""
    rate = max(price.input, price.cache_read or 0.0, price.cache_write or 0.0)
    here = round((prompt * rate + output * price.output) / 1e6, 12)
    longer = price.long_prompt if prompt > price.above_tokens else None
    return max(here, _dearest(longer, prompt, output)) if longer else here
