"""What a call costs, is likely to cost, and can cost at the worst."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from providers.records import ModelSpec, Price, Reply, Request, Usage
from providers.vendors import VENDORS
from providers.wires.messages import DEFAULT_MAX_TOKENS

BATCH_DISCOUNT = 0.5
USUAL_IMAGE_TOKENS, MOST_IMAGE_TOKENS = 1_000, 50_000


def listed_price(spec: ModelSpec) -> Price | None:
    """From genai-prices' bundled data. Slow to load, so it is asked once, when the plan is made."""
    vendor = VENDORS.get(spec.provider)
    if not vendor or not vendor.prices:
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, model = get_snapshot().find_provider_model(spec.model, None, vendor.prices, None)
    except LookupError:
        return None
    rates = vars(model.get_prices(datetime.now(UTC)))
    if rates.get("input_mtok") is None:
        return None

    def price(long: bool) -> Price:
        def rate(name: str) -> Any:
            listed = rates.get(f"{name}_mtok")
            if tiers := getattr(listed, "tiers", None):
                return float(tiers[-1].price if long else listed.base)  # type: ignore[union-attr]
            return listed and float(listed)

        return Price(rate("input") or 0.0, rate("output") or 0.0, rate("cache_read"), rate("cache_write"))

    found = price(long=False)
    if tiers := getattr(rates["input_mtok"], "tiers", None):
        found.above_tokens, found.long_prompt = tiers[0].start, price(long=True)
    return found


def usage_cost(price: Price, usage: Usage) -> float:
    if price.long_prompt and usage.all_input > price.above_tokens:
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
    return usage_cost(price, reply.usage) if price and reply.usage else None


def output_bound(spec: ModelSpec) -> int | None:
    cap = spec.max_tokens or (DEFAULT_MAX_TOKENS if spec.provider == "anthropic" else None)
    choices = spec.params.get("n")
    return cap and cap * (choices if isinstance(choices, int) else 1)


def _size(request: Request) -> tuple[int, int]:
    """Bytes of text, and images."""
    texts, images = list(request.embed), 0
    for message in request.messages:
        if isinstance(content := message["content"], str):
            texts.append(content)
        else:
            texts += [part["text"] for part in content if part["type"] == "text"]
            images += sum(part["type"] == "image" for part in content)
    declared = len(msgspec.json.encode([request.tools, request.schema])) if request.tools or request.schema else 0
    return sum(len(text.encode()) for text in texts) + declared, images


def likely_prompt_tokens(request: Request) -> float:
    size, images = _size(request)
    return size / 4 + images * USUAL_IMAGE_TOKENS + max(1, len(request.messages))


def worst_cost(spec: ModelSpec, request: Request) -> float | None:
    """A token is at least a byte. The rest allows for the text that services wrap around a prompt."""
    output = 0 if request.embed else output_bound(spec)
    if spec.price is None or (output is None and spec.price.output):
        return None
    size, images = _size(request)
    wrapping = 100 + 10 * len(request.messages) + 1000 * bool(request.tools or request.schema)
    prompt = size + images * MOST_IMAGE_TOKENS + wrapping
    as_input, as_cache_write = Usage(prompt, output or 0), Usage(0, output or 0, cache_write_tokens=prompt)
    return max(usage_cost(spec.price, as_input), usage_cost(spec.price, as_cache_write))
