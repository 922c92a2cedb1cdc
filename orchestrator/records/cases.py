"""What is asked: test cases and prompts."""

import hashlib
from collections.abc import Collection
from itertools import islice
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.records.agents import ToolSpec
from evalsweep.providers.records import ImagePart, Json

RESERVED = ("id", "expected", "tags", "group", "scorers")  # the keys of a row that are no variables


def digest(value: Any, length: int = 12) -> str:
    """A name for some content, the same on every machine."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]


class Case(Struct, omit_defaults=True):
    """One test case: its variables, its golden and its labels."""

    id: str
    vars: Json
    expected: str | None = None
    tags: list[str] = []
    group: str | None = None
    scorers: list[Json] | None = None  # in place of the use case's
    written: dict[str, str] = {}  # the spelling of variables such as 1.10, which a number forgets
    images: dict[str, ImagePart] = {}  # the message part of each variable that names an image file
    chats: list[str] = []  # the variables that hold earlier turns of a conversation
    listed: Literal["list", "any"] | None = None  # `expected` is a list's JSON; with "any", of the accepted answers
    meta: Json = {}  # the NAME@meta columns, which are for people alone
    withheld: list[str] = []  # the variables that a judge of an output recorded elsewhere is not shown
    state: str | None = None  # NAME@state, as JSON
    turns: list[str] = []  # NAME@turns: the user's later messages
    tools: list[ToolSpec | str] | None = None  # NAME@tools, in place of the use case's; a text names one of those

    def new_state(self) -> Any:
        """A copy for one trial, or None if the case has no state."""
        return self.state and msgspec.json.decode(self.state)

    def row(self) -> Json:
        """The flat row that the user's code receives, with the golden as `expected`."""
        reserved = {"expected": self.accepted() or self.expected, "tags": self.tags, "group": self.group}
        return {"id": self.id, **self.vars, **reserved}

    def accepted(self) -> list[str]:
        """The answers of `expected@any`, if that is the golden."""
        return msgspec.json.decode(self.expected, type=list[str]) if self.listed == "any" and self.expected else []

    def shown_vars(self) -> Json:
        """A number such as 1.10 is shown as the text that a prompt gets."""
        return self.vars | {
            name: text for name, text in self.written.items() if isinstance(self.vars[name], int | float)
        }

    def meta_columns(self) -> Json:
        return {f"{name}@meta": value for name, value in self.meta.items()}

    def with_golden(self, text: str | None) -> "Case":
        return msgspec.structs.replace(self, expected=text, listed=None)

    def narrowed(self, names: Collection[str]) -> "Case":
        """The case as it would be with these columns as its only variables."""
        return msgspec.structs.replace(
            self,
            vars={name: value for name, value in (self.meta | self.vars).items() if name in names},
            written=self.written and {name: text for name, text in self.written.items() if name in names},
            images=self.images and {name: image for name, image in self.images.items() if name in names},
            chats=self.chats and [name for name in self.chats if name in names],
        )

    def question(self) -> str:
        """Changes when a variable does."""
        return digest(self._asked())

    def content(self) -> str:
        """Changes when the question or its golden does."""
        return digest([*self._asked(), self.accepted() or (self.expected and self.expected.strip())], 8)

    def _asked(self) -> list[Any]:
        return [self.vars, self.written, self.images, sorted(self.chats), *self.scenario()]

    def scenario(self) -> list[Any]:
        """Its state, turns and tools, or nothing if it has none of them."""
        if self.state is None and not self.turns and self.tools is None:
            return []
        return [self.new_state(), self.turns, self.tools]


class Examples(Struct, omit_defaults=True):
    """The solved cases from which a prompt's few-shot examples are taken."""

    cases: list[Case]
    columns: list[str]  # those of theirs that the prompt reads of a case
    wordings: list[str]  # for each, a digest of those columns
    count: int | None = None
    same_tag: bool = False

    def for_case(self, case: Case, wording: str) -> list[Case]:
        """The first ones, without the case itself under any id, and without those of its group."""
        fitting = (
            one
            for one, other in zip(self.cases, self.wordings, strict=False)
            if (not self.same_tag or any(tag in case.tags for tag in one.tags))
            and not (one.id == case.id or (self.columns and other == wording) or (one.group or "") == case.group)
        )
        return list(islice(fitting, self.count))


class Prompt(Struct, omit_defaults=True):
    """One version of a use case's prompt."""

    version: str
    messages: list[dict[str, str]]  # {role, content}, with content a template
    examples: Examples | None = None
