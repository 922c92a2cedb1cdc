"""The rules that a proposed prompt must keep before any call is spent on it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.agents import texts_in
from evalsweep.orchestrator.records.cases import Case, Prompt
from evalsweep.providers.records import Reply

LEAST_CAP = 4000  # characters
SPAN, WHOLE = 40, 20  # characters that make a copy: of any part of a text, and of a whole text that one case alone has
_STRIDE = 4
_OPENING = re.compile(r"(`{3,}|~{3,})(?:[ \t]*[\w+-]*[ \t]*\r?\n)?")
_READS_FILES = re.compile(r"\{%[-+]?\s*(include|import|from|extends)\b")


class Refused(Exception):
    """A proposal broke a rule. Its text says which, to the user and to the reflecting model."""


def fenced(reply: Reply) -> str:
    """From the first fence to the last of its kind, since a prompt may hold fences of its own."""
    if reply.finish_reason == "length":
        raise Refused("it was cut off at the token limit")
    opening = _OPENING.search(reply.text)
    text = reply.text[opening.end() :].rpartition(opening[1])[0].strip() if opening else ""
    if not text:
        raise Refused("it has no prompt in a code fence")
    return text.replace("\r\n", "\n")


def _folded(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _spans(text: str, stride: int = 1) -> Iterator[str]:
    last = len(text) - SPAN
    return (text[start : start + SPAN] for start in (*range(0, last, stride), last) if start >= 0)


class Rules:
    """Makes candidates of the first prompt, each with another text for the message at `position`."""

    def __init__(self, first: Prompt, position: int, most_chars: int | None, cases: Sequence[Case]) -> None:
        self.first, self.position, self.cases = first, position, cases
        self.text = first.messages[position]["content"]
        self.variables = sorted(templates.variables_in(self.text))
        self.most_chars = most_chars or max(LEAST_CAP, 2 * len(self.text))
        self._own = _folded(" ".join(message["content"] for message in first.messages))
        self._texts = Counter(_texts_of(cases))

    def prompt(self, text: str, version: str) -> Prompt:
        return rewritten(self.first, self.position, text, version)

    def check(self, text: str) -> None:
        """Raises `Refused`."""
        if len(text) > self.most_chars:
            raise Refused(f"it has {len(text):,} characters, and the limit is {self.most_chars:,}")
        if _READS_FILES.search(text):
            raise Refused("it reads another file")
        try:
            if (names := templates.names_in(text)) != (wanted := templates.names_in(self.text)):
                verb = "drops" if wanted - names else "adds"
                raise Refused(f"it {verb} the variable `{min(wanted - names or names - wanted)}`")
            if self._copies(text, self._texts.items()):
                raise Refused("it copies from a case or its answer")
            prompt = self.prompt(text, self.first.version)
            for case in self.cases:
                self._check_filled(prompt, case)
        except EvalsError as error:
            raise Refused(f"it is not a valid template. {error.message[:200].rstrip('.')}") from None

    def _check_filled(self, prompt: Prompt, case: Case) -> None:
        """A short template can loop, or say a long variable many times. The limit leaves out only what the case and
        the other messages add to the first prompt."""
        size, first = (sum(len(one.text) for one in templates.messages(it, case)) for it in (prompt, self.first))
        if size > (most := self.most_chars + max(0, first - len(self.text))):
            raise Refused(f"it has {size:,} characters once it is filled in for a case, and the limit is then {most:,}")

    def copies_from(self, text: str, others: Iterable[Case]) -> bool:
        """Whether it copies what these cases have, and the dev cases have not."""
        return self._copies(text, ((one, 1) for one in _texts_of(others) if one not in self._texts))

    def _copies(self, text: str, sources: Iterable[tuple[str, int]]) -> bool:
        """Each source is a folded text and how many cases have it. What the first prompt says already is no copy."""
        folded = _folded(text)
        new = set(_spans(folded)).difference(_spans(self._own))
        return any(
            (count == 1 and len(one) >= WHOLE and one in folded and one not in self._own)
            or not new.isdisjoint(_spans(one, _STRIDE))
            for one, count in sources
        )


def rewritten(first: Prompt, position: int, text: str, version: str) -> Prompt:
    messages = [one | {"content": text} if at == position else one for at, one in enumerate(first.messages)]
    return replace(first, version=version, messages=messages)


def _texts_of(cases: Iterable[Case]) -> Iterator[str]:
    """Folded, and once for each case that has it."""
    for case in cases:
        yield from set(map(_folded, texts_in([case.vars, case.turns, case.accepted() or case.expected])))
