"""Builds the provider for a model. All that a provider returns or raises is scrubbed here."""

import sys
from pathlib import Path

import msgspec

from providers.credentials import redacted
from providers.errors import CallError
from providers.keys import Keys
from providers.records import ModelSpec, Provider, Reply, Request
from providers.simulated import Echo, Mock

LONGEST_MESSAGE = 400

# httpx does without its own command line, which would load rich and click into every run.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def connect(spec: ModelSpec, keys: Keys, root: Path) -> Provider:
    """Raises `CallError` for a spec that can't work, and contacts nothing."""
    try:
        return Scrubbed(_build(spec, keys, root), keys)
    except CallError as error:
        raise scrub_error(error, keys) from None


def _build(spec: ModelSpec, keys: Keys, root: Path) -> Provider:
    if spec.provider == "echo":
        return Echo()
    if spec.provider == "mock":
        return Mock(spec)
    if spec.provider in ("python", "exec"):
        from providers.apps import connect_app

        return connect_app(spec, keys, root)
    if spec.provider == "adapter":
        from providers.adapter.pipeline import Pipeline

        return Pipeline(spec, keys)
    from providers.service import Service

    return Service(spec, keys)


class Scrubbed:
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
    for field in ("text", "reasoning", "refusal", "finish_reason", "model"):
        setattr(reply, field, keys.scrub(getattr(reply, field)))
    reply.tool_calls = [
        msgspec.structs.replace(call, name=keys.scrub(call.name), arguments=keys.scrub(call.arguments))
        for call in reply.tool_calls
    ]
    return reply


def scrub_error(error: CallError, keys: Keys) -> CallError:
    # Clipped after masking, since half a key would no longer be recognised.
    error.message = redacted(keys.scrub(error.message))[:LONGEST_MESSAGE]
    error.suggestion = keys.scrub(error.suggestion)
    error.alternatives = keys.scrub(error.alternatives)
    return error
