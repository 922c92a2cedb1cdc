"""Gathers a reply from server-sent events into the body that an unstreamed call would have had."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

import anyio

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.transport import LARGEST_REPLY, HttpResponse, too_large
from evalsweep.providers.records import Json
from evalsweep.providers.wires.fields import ErrorInReply, decode

LARGEST_STREAM = 4 * LARGEST_REPLY  # each token comes wrapped in a few hundred bytes


class Stream(Protocol):
    """Joins the events of one API's format into a reply's body."""

    ended: bool

    @property
    def is_cut(self) -> bool:
        """Whether the reply is whole but for the cap, which some services then report as an error too."""

    def add(self, event: Json) -> str:
        """Takes one event, and returns what the model generated in it."""

    def whole(self) -> Json | None:
        """The reply's body, or None if the stream stopped short."""


class EventParser:
    """Finds server-sent events in bytes that may be cut anywhere."""

    def __init__(self) -> None:
        self._line: list[bytes] = []  # the pieces of one that has not ended
        self._after_cr = False
        self._kind = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[tuple[str, str]]:
        """The kind and the data of each event that this chunk completes."""
        pieces = (chunk.removeprefix(b"\n") if self._after_cr else chunk).splitlines(keepends=True)
        self._after_cr = chunk.endswith(b"\r")
        for piece in pieces:
            self._line.append(piece)
            if not piece.endswith((b"\n", b"\r")):
                continue
            line, self._line = b"".join(self._line).rstrip(b"\r\n").decode(errors="replace"), []
            name, _, value = line.removeprefix("\ufeff").partition(":")
            if name == "data":
                self._data.append(value.removeprefix(" "))
            elif name == "event":
                self._kind = value.removeprefix(" ")
            elif not line:
                yield self._kind, "\n".join(self._data)
                self._kind, self._data = "", []


def is_stream(response: HttpResponse) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


async def gather(response: HttpResponse, stream: Stream, sent_at: float) -> tuple[Json, int | None]:
    """The body, and the milliseconds from `sent_at` to the first token of any kind."""
    parser, ttft_ms, size = EventParser(), None, 0
    while not stream.ended and (chunk := await response.read_chunk(LARGEST_STREAM)):
        for kind, data in parser.feed(chunk):
            if data.strip() == "[DONE]":
                stream.ended = True
            elif data and kind != "ping" and (new := stream.add(_checked(data, kind, stream))):
                ttft_ms = round(1000 * (time.monotonic() - sent_at)) if ttft_ms is None else ttft_ms
                if (size := size + len(new)) > LARGEST_REPLY:
                    raise too_large(LARGEST_REPLY)
            if stream.ended:
                break
    # A connection is used again only if its response was read to the end.
    with anyio.move_on_after(0.05), suppress(CallError):
        await response.read()
    if (body := stream.whole()) is None:
        raise CallError(Fault.TRANSIENT, "connection_lost", "The stream ended before the reply did.", maybe_billed=True)
    return body, ttft_ms


def _checked(data: str, kind: str, stream: Stream) -> Json:
    event: Json = decode(data)
    if event.get("error") or kind == "error":
        if stream.is_cut:
            return {"usage": event.get("usage")}
        raise ErrorInReply(event.get("error") or event)
    return event
