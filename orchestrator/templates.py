"""Fills prompts and rubrics. A variable's value is data: it is never read as a template."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jinja2
import msgspec
from jinja2 import meta

from evalsweep.orchestrator import sandbox
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.cases import Case, Prompt
from evalsweep.providers.records import ImagePart, Json, Message, TextPart

LIMIT = "template_limit"  # the code of the error for a template that runs away
# Stands where an image or a conversation goes. It is random so that no case's text can hold it.
_MARK = f"\x00{int.from_bytes(os.urandom(12))}:"
_MARKED = re.compile(rf"{_MARK}([0-9]+)\x00")


class _Written(float):
    """A number or boolean that prints as the user wrote it."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Turns(list[Json]):
    """A conversation, which a template can loop over or print."""

    text: str

    def __str__(self) -> str:
        return self.text


def _as_written(text: str, value: Any = None) -> Any:
    if isinstance(value, list | dict):
        return json.loads(text, parse_float=_as_written)
    number = _Written(text if value is None else value)
    number.text = text
    return number


def _in_json(value: Any) -> Any:
    if isinstance(value, _Written):
        return msgspec.Raw(value.text.lower().encode())
    return str(_printed(value))


def _printed(value: Any) -> Any:
    if isinstance(value, str | _Turns):
        return value
    if isinstance(value, bool | list | dict):
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=_in_json), indent=0).decode()
    if not isinstance(value, jinja2.Undefined) and (callable(value) or isinstance(value, Iterator)):
        raise TypeError("it prints a function or a sequence that was not read; add () or `| list`")
    return "" if value is None else value


_ENVIRONMENT = sandbox.Sandbox(_printed)


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The spelling under which `Input`, ` input ` and `INPUT` are one name."""
    return "_".join(name.casefold().split())


@dataclass(slots=True)
class Compiled:
    template: jinja2.Template
    names: frozenset[str]  # of the variables that it uses
    overruns: int = 0  # on how many cases in a row it has run out of time


@lru_cache(maxsize=1024)
def compiled(source: str) -> Compiled:
    sandbox.begin()
    try:
        tree = _ENVIRONMENT.guarded(_ENVIRONMENT.parse(source))
        return Compiled(_ENVIRONMENT.from_string(tree), frozenset(meta.find_undeclared_variables(tree)))
    except jinja2.TemplateSyntaxError as error:
        advice = "Correct the template. For literal braces, put the text in {% raw %}...{% endraw %}."
        raise EvalsError("invalid_template", f"Bad template: {error}", advice, line=error.lineno) from None
    except (RecursionError, SyntaxError, ValueError, MemoryError):  # from Python's own compiler
        message = "Bad template: it is nested too deeply, or can't be compiled."
        raise EvalsError("invalid_template", message, "Simplify it.", line=1) from None


def render(source: str, case: Case, **extra: Any) -> str:
    """As text alone: an image is its path, and a conversation a line for each turn."""
    transcripts = {
        name: _turns(case, name, "\n".join(f"{turn['role']}: {turn['content']}" for turn in case.vars[name]))
        for name in case.chats
    }
    return _fill(source, case, transcripts | extra)


def messages(prompt: Prompt, case: Case) -> list[Message]:
    """An image becomes a part of its message, and a conversation becomes messages, where the template prints it."""
    if not (case.images or case.chats):
        return [Message(turn["role"], _fill(turn["content"], case, {})) for turn in prompt.messages]
    names = [*case.images, *case.chats]
    marks = {name: f"{_MARK}{number}\x00" for number, name in enumerate(names)}
    stand_ins = marks | {name: _turns(case, name, marks[name]) for name in case.chats}
    found: list[Message] = []
    for turn in prompt.messages:
        found += _unfolded(turn["role"], _fill(turn["content"], case, stand_ins), case, names)
    if not found:
        raise EvalsError("invalid_template", f"Case '{case.id}' fills no message.", "Give its conversation a turn.")
    return found


def _turns(case: Case, name: str, text: str) -> _Turns:
    turns = _Turns(case.vars[name])
    turns.text = text
    return turns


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
    if sum(map(len, added)) > 2 * sandbox.MOST_CHARACTERS:
        raise _too_much(case, "repeats its images or turns too often")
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
            yield from (Message(turn["role"], turn["content"]) for turn in case.vars[name])


def _fill(source: str, case: Case, extra: Json) -> str:
    program = compiled(source)
    template, names, overruns = program.template, program.names, program.overruns
    known = {"id": case.id, **case.vars}
    for name, text in case.written.items():
        known[name] = _as_written(text, known[name])
    known |= extra
    if missing := names - known.keys():
        folded = {fold(name): value for name, value in known.items()}
        known |= {name: folded[fold(name)] for name in missing if fold(name) in folded}
    sandbox.begin(overruns)
    program.overruns = 0
    try:
        return sandbox.joined(template.root_render_func(template.new_context(_ENVIRONMENT.globals | known, True)))
    except jinja2.UndefinedError as error:
        raise _undefined(source, case, str(error), names - known.keys()) from None
    except sandbox.Runaway as error:
        program.overruns = overruns + isinstance(error, sandbox.Overtime)
        raise _too_much(case, str(error)) from None
    except (OverflowError, RecursionError, MemoryError):
        raise _too_much(case, "loops, recurses or counts too far") from None
    except Exception as error:  # a template is a program, and can raise anything
        message = f"Case '{case.id}': the template failed: {error}"
        raise EvalsError("invalid_template", message[:300], "Correct the template or the case.") from None


def _undefined(source: str, case: Case, cause: str, missing: frozenset[str]) -> EvalsError:
    name = next((name for name in sorted(missing) if f"'{name}'" in cause), "")
    lines = (n for n, text in enumerate(source.split("\n"), 1) if name and re.search(rf"{{.*\b{name}\b", text))
    advice = "Use a variable that the case has, or add this one to the case."
    if name in ("expected", "tags", "group", "scorers"):
        advice = f"`{name}` is reserved, and is not a variable. Put the value in a column of another name."
    message = f"Case '{case.id}': {cause}."
    return EvalsError("undefined_variable", message, advice, alternatives=near(name, case.vars), line=next(lines, None))


def _too_much(case: Case, what: str) -> EvalsError:
    return EvalsError(LIMIT, f"Case '{case.id}': the template {what}.", "Shorten its loops, or the case's values.")
