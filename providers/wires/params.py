"""A model's `params`, with the few that every format has under the names that one format gives them."""

import re
from typing import Any

from evalsweep.providers.records import CAP_NAMES, Json, ModelSpec
from evalsweep.providers.vendors import VENDORS


def renamed(spec: ModelSpec, cap: str, stop: str | None = None) -> Json:
    """A copy of the params, with the cap and `stop` under these names.

    Only one cap is sent, so that the one which bounds the cost is the one obeyed.
    """
    params = {name: value for name, value in spec.params.items() if name not in CAP_NAMES}
    params.pop("stream", None)  # read as the model's `stream` setting
    params.pop("stream_options", None)  # see `streamed`
    if spec.cap_name:
        params[cap] = spec.params[spec.cap_name]
    if stop and "stop" in params:
        params[stop] = _listed(params.pop("stop"))
    return params


def streamed(spec: ModelSpec, usual: Json) -> Json:
    """What a streamed call adds to the body. `stream_options: null` is for a server that refuses those."""
    if "stream_options" not in usual:
        return usual
    if isinstance(own := spec.params.get("stream_options", VENDORS[spec.provider].stream_options), dict):
        return usual | {"stream_options": usual["stream_options"] | own}
    return usual if own else {"stream": True}


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda letter: letter[1].upper(), name)


def extend(body: Json, key: str, more: list[Any]) -> None:
    """Adds to a list that `params` may have begun."""
    body[key] = [*_listed(body.get(key) or []), *more]


def merge(body: Json, key: str, more: Json) -> None:
    """Adds to an object that `params` may have begun."""
    begun = body.get(key)
    body[key] = begun | more if isinstance(begun, dict) else more


def mark_for_cache(messages: list[Json]) -> None:
    """Asks Claude to cache the prompt up to its last block, where `cache_control` can't stand at the top level."""
    if messages and (content := messages[-1]["content"]):
        *before, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
        messages[-1]["content"] = [*before, last | {"cache_control": {"type": "ephemeral"}}]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
