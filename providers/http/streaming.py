"""Gathers a reply from streamed events into the body that an unstreamed call would have had."""

import json
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

import anyio

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.transport import LARGEST_REPLY, HttpResponse, too_large
from evalsweep.providers.records import Json
from evalsweep.providers.wires.converse import ConverseStream
from evalsweep.providers.wires.fields import ErrorInReply, decode

LARGEST_STREAM = 4 * LARGEST_REPLY  # each token comes wrapped in a few hundred bytes
_AWS_STATUSES = {"validationexception": 400, "throttlingexception": 429, "serviceunavailableexception": 503}
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of an AWS header, by its type; 6 and 7 state theirs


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


class FrameParser:
    """Finds the events of AWS's binary stream in bytes that may be cut anywhere."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[str, str]]:
        """As `EventParser` gives them. The data has the event's kind as its `type`, and an error's has its status."""
        self._bytes += chunk
        while len(self._bytes) >= 12:
            size, headers_size, checksum = struct.unpack_from(">III", self._bytes)
            if checksum != zlib.crc32(self._bytes[:8]) or size < 16:
                raise ValueError
            if len(self._bytes) < size:
                return
            frame = bytes(self._bytes[:size])
            del self._bytes[:size]
            if int.from_bytes(frame[-4:]) != zlib.crc32(frame[:-4]):
                raise ValueError
            headers = _frame_headers(frame[12 : 12 + headers_size])
            event = decode(frame[12 + headers_size : -4].decode(errors="replace") or "{}")
            if kind := headers.get(":event-type"):
                yield kind, json.dumps(event | {"type": kind})
            else:
                status = _AWS_STATUSES.get(headers.get(":exception-type", "").lower(), 500)
                yield "error", json.dumps({"message": headers.get(":error-message"), **event, "code": status})


def _frame_headers(packed: bytes) -> dict[str, str]:
    headers = {}
    while packed:
        name, kind, packed = packed[1 : 1 + packed[0]], packed[1 + packed[0]], packed[2 + packed[0] :]
        start, size = (2, int.from_bytes(packed[:2])) if kind in (6, 7) else (0, _VALUE_SIZES[kind])
        headers[name.decode()], packed = packed[start : start + size].decode(errors="replace"), packed[start + size :]
    return headers


def is_stream(response: HttpResponse) -> bool:
    kind = response.headers.get("content-type", "")
    return response.is_success and ("text/event-stream" in kind or "amazon.eventstream" in kind)


async def gather(response: HttpResponse, stream: Stream, sent_at: float) -> tuple[Json, int | None]:
    """The body, and the milliseconds from `sent_at` to the first token of any kind."""
    parser, ttft_ms, size = (FrameParser if isinstance(stream, ConverseStream) else EventParser)(), None, 0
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
