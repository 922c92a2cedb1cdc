"""Gathers a reply from server-sent events into the body that an unstreamed call would have had."""

import time
from contextlib import aclosing, suppress
from typing import Protocol

import anyio
import httpx
from httpx_sse import EventSource

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.transport import LARGEST_REPLY, bounded, too_large
from evalsweep.providers.records import Json
from evalsweep.providers.wires.fields import Failed, decode

LARGEST_STREAM = 4 * LARGEST_REPLY  # each token comes wrapped in a few hundred bytes
_EVENTS = {"content-type": "text/event-stream; charset=utf-8"}


class Stream(Protocol):
    ended: bool

    def add(self, event: Json) -> str:
        """Takes one event, and returns what the model generated in it."""

    def whole(self) -> Json | None:
        """The reply's body, or None if the stream stopped short."""


def is_stream(response: httpx.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


async def gather(response: httpx.Response, stream: Stream, sent_at: float) -> tuple[Json, int | None]:
    """The body, and the milliseconds from `sent_at` to the first token of any kind."""
    ttft_ms, size = None, 0
    async with aclosing(bounded(response, LARGEST_STREAM)) as chunks:
        source = EventSource(httpx.Response(200, headers=_EVENTS, content=chunks))
        async with aclosing(source.aiter_sse()) as events:
            async for event in events:
                if event.data.strip() == "[DONE]":
                    stream.ended = True
                elif event.data and event.event != "ping" and (new := stream.add(_checked(event.data, event.event))):
                    ttft_ms = round(1000 * (time.monotonic() - sent_at)) if ttft_ms is None else ttft_ms
                    if (size := size + len(new)) > LARGEST_REPLY:
                        raise too_large(LARGEST_REPLY)
                if stream.ended:
                    break
            # A connection is used again only if its response was read to the end.
            with anyio.move_on_after(0.05), suppress(httpx.HTTPError):
                await anext(events, None)
    if (body := stream.whole()) is None:
        raise CallError(Fault.TRANSIENT, "connection_lost", "The stream ended before the reply did.", maybe_billed=True)
    return body, ttft_ms


def _checked(data: str, kind: str) -> Json:
    event: Json = decode(data)
    if event.get("error") or kind == "error":
        raise Failed(event.get("error") or event)
    return event
