"""A case's variables for a reader: text as it was written, conversations turn by turn, and images."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.reports import wording

# Checked, as an imported sweep can hold anything.
_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
IMAGE_ROOM = 20_000_000  # characters of images in one page
SCENARIO_ROOM = 4_000_000  # of states, later turns, tools, and chats with tool calls


class Part(Struct, omit_defaults=True):
    """One of a case's inputs as the page shows it: a text or an image."""

    label: str
    text: str
    image: str | None = None


class Parts:
    """Turns cases into their parts for one page. Once its room for images is used up, it only names them."""

    def __init__(self, cases: int, longest: int = wording.LONGEST_TEXT, images: int = IMAGE_ROOM) -> None:
        self.room, self.longest = images, longest
        self.share = SCENARIO_ROOM * max(1, longest // wording.LONGEST_TEXT) // max(cases, 1)

    def of(self, case: Case) -> Iterator[Part]:
        for name, value in (case.vars | case.written | case.meta_columns()).items():
            if image := case.images.get(name):
                yield self._image(name, self._text(value), f"data:{image.media_type};base64,{image.data}")
            elif isinstance(value, list) and value and all(map(_is_turn, value)):
                yield from (Part(f"{name} · {turn['role']}", self._text(turn["content"])) for turn in value)
            elif value and name in case.chats:
                yield from self._fitted(f"{name} · ", transcript.of_messages(value))
            else:
                yield Part(name, self._text(value))
        scenario = {f"later turn {number}": text for number, text in enumerate(case.turns, 1)}
        scenario["tools"] = "" if case.tools is None else escaping.plain(msgspec.to_builtins(case.tools))
        scenario["state at first"] = case.state or ""
        yield from self._fitted("", (transcript.Passage("other", *one) for one in scenario.items() if one[1]))

    def _fitted(self, prefix: str, passages: Iterable[transcript.Passage]) -> Iterator[Part]:
        for passage in transcript.fitted(list(passages), self.share, self.longest):
            yield Part(prefix + passage.label, passage.text)

    def _image(self, name: str, path: str, address: str) -> Part:
        if len(address) > self.room or not _IMAGE.fullmatch(address):
            return Part(name, f"{path} (an image that this page leaves out)")
        self.room -= len(address)
        return Part(name, path, address)

    def _text(self, value: Any) -> str:
        return wording.bounded(escaping.plain(value), self.longest)


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"role", "content"}
