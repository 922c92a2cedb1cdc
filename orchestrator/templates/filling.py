"""From a template and a case to text, or to messages."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case, Examples, Prompt
from evalsweep.orchestrator.templates.errors import MOST_CHARACTERS, too_much
from evalsweep.orchestrator.templates.variables import EXAMPLES, Printable, Shot, Shots, identifier, wording
from evalsweep.providers.records import ImagePart, Json, Message, TextPart

# Stands where an image or a conversation goes. It is random so that no case's text can hold it.
_MARK = f"\x00{int.from_bytes(os.urandom(12))}:"
_MARKED = re.compile(rf"{_MARK}([0-9]+)\x00")
_PLAIN_VARIABLE = re.compile(r"(?<!\{)\{\{ *([A-Za-z][A-Za-z0-9_]*) *\}\}")
_JINJAS_OWN = re.compile("[Tt]rue|[Ff]alse|[Nn]one|not|self|range|dict|cycler|joiner|namespace")  # no variables


@lru_cache(maxsize=1024)
def _plain(source: str) -> list[str] | None:
    """Its texts and its variables' names by turns, if it does nothing but print variables. Most prompts are so,
    and do without Jinja, which would take a tenth of a short run."""
    pieces = _PLAIN_VARIABLE.split(source.removesuffix("\n"))
    has_more = any(re.search(r"\{[{%#]|\r", text) for text in pieces[::2])
    return None if has_more or any(map(_JINJAS_OWN.fullmatch, pieces[1::2])) else pieces


def _fill(source: str, case: Case, extra: Json) -> str:
    if not extra and (plain := _plain(source)):
        pieces, size = plain.copy(), len(source)
        for at in range(1, len(pieces), 2):
            if type(value := case.vars.get(pieces[at])) is not str or (size := size + len(value)) > MOST_CHARACTERS:
                break
            pieces[at] = value
        else:
            return "".join(pieces)
    from evalsweep.orchestrator.templates import jinja

    return jinja.fill(source, case, extra)


def variables_in(source: str) -> frozenset[str]:
    """Those that a template reads, as it spells them. Raises if it is no template."""
    if plain := _plain(source):
        return frozenset(plain[1::2])
    from evalsweep.orchestrator.templates import jinja

    return jinja.compiled(source).names


def names_in(*sources: str) -> frozenset[str]:
    """The `identifier` of each variable that these templates read."""
    return frozenset(identifier(name) for source in sources for name in variables_in(source))


def names_in_prompt(prompt: Prompt) -> frozenset[str]:
    return names_in(*(turn["content"] for turn in prompt.messages))


def examples_for(examples: Examples, case: Case) -> list[Case]:
    return examples.for_case(case, wording(case, examples.columns))


def render(source: str, case: Case, /, **extra: Any) -> str:
    """As text alone: an image is its path, and a conversation a line for each turn."""
    transcripts = {
        name: Printable(case.vars[name], "\n".join(f"{turn['role']}: {turn['content']}" for turn in case.vars[name]))
        for name in case.chats
    }
    return _fill(source, case, transcripts | extra)


def messages(prompt: Prompt, case: Case) -> list[Message]:
    """An image becomes a part of its message, and a conversation becomes messages, where the template prints it."""
    shots = {EXAMPLES: Shots(map(Shot, examples_for(prompt.examples, case)))} if prompt.examples else {}
    if not (case.images or case.chats):
        return [Message(turn["role"], _fill(turn["content"], case, shots)) for turn in prompt.messages]
    names = [*case.images, *case.chats]
    marks = {name: f"{_MARK}{number}\x00" for number, name in enumerate(names)}
    stand_ins = shots | marks | {name: Printable(case.vars[name], marks[name]) for name in case.chats}
    found: list[Message] = []
    for turn in prompt.messages:
        found += _unfolded(turn["role"], _fill(turn["content"], case, stand_ins), case, names)
    if not found:
        raise EvalsError("invalid_template", f"Case '{case.id}' fills no message.", "Give its conversation a turn.")
    return found


def _unfolded(role: str, text: str, case: Case, names: list[str]) -> Iterator[Message]:
    pieces = _MARKED.split(text)
    if any("\x00" in piece and _MARK[1:8] in piece for piece in pieces):
        message = f"Case '{case.id}': the template alters an image or a conversation."
        raise EvalsError("invalid_template", message, "Print it plainly, as in {{ photo }}.")
    if len(pieces) == 1:
        yield Message(role, text)
        return
    placed = [names[int(number)] for number in pieces[1::2]]
    added = (case.images[name].data if name in case.images else str(case.vars[name]) for name in placed)
    if sum(map(len, added)) > 2 * MOST_CHARACTERS:
        raise too_much(case, "repeats its images or turns too often")
    parts: list[TextPart | ImagePart] = []
    for piece, name in zip(pieces[::2], [*placed, None], strict=True):
        if piece.strip():
            parts.append(TextPart(piece.strip("\n")))
        if name in case.images:
            if role != "user":
                message = f"Case '{case.id}': the image '{name}' is in a message of the role {role}."
                raise EvalsError("invalid_template", message, "Move it to a user message.")
            parts.append(case.images[name])
            continue
        if parts:
            yield Message(role, parts[0].text if len(parts) == 1 and isinstance(parts[0], TextPart) else parts)
        parts = []
        if name:
            yield from msgspec.convert(case.vars[name], list[Message])
