"""What is asked: test cases and prompts."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from evalsweep.providers.records import ImagePart, Json


def digest(value: Any, length: int = 12) -> str:
    """A name for some content, the same on every machine."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]


class Case(Struct, omit_defaults=True):
    id: str
    vars: Json
    expected: str | None = None
    tags: list[str] = []
    group: str | None = None
    scorers: list[Json] | None = None  # in place of the use case's
    written: dict[str, str] = {}  # the spelling of variables such as 1.10, which a number forgets
    images: dict[str, ImagePart] = {}  # the message part of each variable that names an image file
    chats: list[str] = []  # the variables that hold earlier turns of a conversation

    def row(self) -> Json:
        """The flat row that the user wrote, with the golden as `expected`."""
        reserved = {"expected": self.expected, "tags": self.tags, "group": self.group}
        return {"id": self.id, **self.vars, **reserved}

    def question(self) -> str:
        """Changes when a variable does."""
        return digest(self._asked())

    def content(self) -> str:
        """Changes when the question or its golden does."""
        return digest([*self._asked(), self.expected and self.expected.strip()], 8)

    def _asked(self) -> list[Any]:
        return [self.vars, self.written, self.images, sorted(self.chats)]


class Prompt(Struct):
    version: str
    messages: list[dict[str, str]]  # {role, content}, with content a template
