"""Builds the provider for a model. All that a provider returns or raises is scrubbed here."""

from pathlib import Path

from msgspec.structs import astuple, replace

from evalsweep.providers.errors import CallError
from evalsweep.providers.records import AppReport, ModelSpec, Provider, Reply, Request, ToolCall
from evalsweep.providers.secrets.credentials import redacted
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.vendors import VENDORS

LONGEST_MESSAGE = 400


def connect(spec: ModelSpec, keys: Keys, root: Path) -> Provider:
    """Raises `CallError` for a spec that can't work, and contacts nothing."""
    try:
        return Scrubbed(_build(spec, keys, root), keys)
    except CallError as error:
        raise scrub_error(error, keys) from None


def warm_up(spec: ModelSpec) -> None:
    """Imports what the model's first call would, so that the time is not taken for its latency."""
    if spec.provider in VENDORS or spec.provider == "adapter":
        import aiohttp  # noqa: F401


def _build(spec: ModelSpec, keys: Keys, root: Path) -> Provider:
    if spec.provider in ("echo", "mock"):
        from evalsweep.providers.simulated import Echo, Mock

        return Echo() if spec.provider == "echo" else Mock(spec)
    if spec.provider in ("python", "javascript", "exec"):
        from evalsweep.providers.usercode.apps import connect_app

        return connect_app(spec, keys, root)
    if spec.provider == "adapter":
        from evalsweep.providers.adapter.pipeline import Pipeline

        return Pipeline(spec, keys)
    from evalsweep.providers.http.service import Service

    return Service(spec, keys)


class Scrubbed:
    """Wraps a provider, and masks the keys in its replies and errors."""

    def __init__(self, provider: Provider, keys: Keys) -> None:
        self.provider, self.keys = provider, keys

    async def complete(self, request: Request) -> Reply:
        try:
            reply = await self.provider.complete(request)
        except CallError as error:
            raise scrub_error(error, self.keys) from None
        return scrub_reply(reply, self.keys)

    async def aclose(self) -> None:
        await self.provider.aclose()


def scrub_reply(reply: Reply, keys: Keys) -> Reply:
    for field in ("text", "reasoning", "refusal", "finish_reason", "model", "tier"):
        if text := getattr(reply, field):
            setattr(reply, field, keys.scrub(text))
    reply.tool_calls = reply.tool_calls and [
        ToolCall(*keys.scrub(astuple(replace(call, id=call.id or f"call_{position}"))))
        for position, call in enumerate(reply.tool_calls)
    ]
    reply.native = reply.native and keys.scrub(reply.native)
    reply.report = reply.report and AppReport(*keys.scrub(astuple(reply.report)))
    return reply


def scrub_error(error: CallError, keys: Keys) -> CallError:
    # Clipped after masking, since half a key would no longer be recognised.
    error.message = redacted(keys.scrub(error.message))[:LONGEST_MESSAGE]
    error.suggestion = keys.scrub(error.suggestion)
    error.alternatives = keys.scrub(error.alternatives)
    error.bill = error.bill and scrub_reply(error.bill, keys)
    return error
