"""Writes warnings and progress events to standard error."""

import sys
from collections.abc import Iterable
from typing import Any, TextIO

import msgspec

from evalsweep.providers.records import Json


def write_lines(stream: TextIO, values: Iterable[Any]) -> None:
    stream.flush()
    stream.buffer.write(msgspec.json.Encoder().encode_lines(values))
    stream.buffer.flush()


def show(event: Json, watched: bool) -> None:
    """A program gets a line of JSON. A person who is watching gets the event's message, if it has one."""
    if not watched:
        write_lines(sys.stderr, [event])
    elif "message" in event:
        from evalsweep.cli.output import terminal

        terminal.say(event["message"], stderr=True)
