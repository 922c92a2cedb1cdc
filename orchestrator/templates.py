"""Fills prompts and rubrics. A variable's value is data: it is never read as a template."""

import json
import os
import re
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NoReturn

import jinja2
import msgspec
from jinja2 import meta
from jinja2.runtime import Context
from jinja2.utils import missing

from evalsweep.orchestrator import sandbox
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.cases import RESERVED, Case, Examples, Prompt, digest
from evalsweep.providers.records import ImagePart, Json, Message, TextPart

LIMIT = "template_limit"  # the code of the error for a template that runs away
EXAMPLES = "examples"  # the variable that holds the few-shot examples
# Stands where an image or a conversation goes. It is random so that no case's text can hold it.
_MARK = f"\x00{int.from_bytes(os.urandom(12))}:"
_VIEWS = (KeysView, ValuesView, ItemsView)
_MARKED = re.compile(rf"{_MARK}([0-9]+)\x00")


class _Written(float):
    """A number or boolean that prints as the user wrote it."""

    text: str

    def __str__(self) -> str:
        return self.text


class Printable(list[Any]):
    """A list, such as a conversation, which a template can loop over, or print as `text`."""

    def __init__(self, items: list[Any], text: str) -> None:
        super().__init__(items)
        self.text = text

    def __str__(self) -> str:
        return self.text


class _Example(dict[str, Any]):
    """A few-shot example, whose columns a template can spell as it spells a case's."""

    def __init__(self, case: Case) -> None:
        golden = {} if case.expected is None else {"expected": next(iter(case.accepted()), case.expected)}
        super().__init__(_variables(case) | golden)

    def __missing__(self, name: Any) -> Any:
        for column in self:
            if isinstance(name, str) and identifier(column) == identifier(name):
                return self[column]
        raise KeyError(name)


class _Shots(list[_Example]):
    """A case's examples. `examples[:8]` fails where there are five, or a five-shot score would pass for eight-shot."""

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice) and at.stop is not None:
            at = slice(at.start, int(at.stop), at.step)
            if at.stop > len(self):
                advice = "Ask for fewer, add examples or raise their `count`. `(examples | list)[:n]` takes up to n."
                raise EvalsError("too_few_examples", f"asks for {at.stop} examples, and has {len(self)}", advice)
        return super().__getitem__(at)


def _variables(case: Case) -> Json:
    known = {"id": case.id, **case.vars}
    for name, text in case.written.items():
        known[name] = _as_written(text, known[name])
    return known


def _as_written(text: str, value: Any = None) -> Any:
    if isinstance(value, list | dict):
        return json.loads(text, parse_float=_as_written)
    number = _Written(text if value is None else value)
    number.text = text
    return number


def _in_json(value: Any) -> Any:
    if isinstance(value, _Written):
        return msgspec.Raw(value.text.lower().encode())
    return list(value) if isinstance(value, _VIEWS) else str(_printed(value))


def _printed(value: Any) -> Any:
    if isinstance(value, str | Printable):
        return value
    if isinstance(value, (bool, list, tuple, dict, *_VIEWS)):
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=_in_json), indent=0).decode()
    if not isinstance(value, jinja2.Undefined) and (callable(value) or isinstance(value, Iterator)):
        raise TypeError("it prints a function or a sequence that was not read; add () or `| list`")
    return "" if value is None else value


class UndefinedVariable(EvalsError):
    """A template used a variable that the case lacks."""

    name = ""  # blank where it lacks only a key or an item of one


class _MissingName(jinja2.UndefinedError):
    """A template read a variable that the case lacks."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class _Undefined(jinja2.StrictUndefined):
    """Fails with the variable's name as a field."""

    def __init__(self, hint: str | None = None, obj: Any = missing, name: Any = None, exc: Any = None) -> None:
        is_variable = obj is missing and isinstance(name, str)
        failure: Any = partial(_MissingName, name if is_variable else "")
        super().__init__(hint, obj, name, exc or failure)


def _refuse_file(name: str) -> NoReturn:
    """A prompt's includes were written into it when it was loaded, so any other file would not be in the snapshot."""
    advice = "Only a prompt can read a file, and only by {% include %}. Move the text into the template."
    raise EvalsError("invalid_template", f"asks for the file '{name}'", advice)


_ENVIRONMENT = sandbox.Sandbox(_printed, _Undefined)
_ENVIRONMENT.loader = jinja2.FunctionLoader(_refuse_file)


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The spelling under which `Input`, ` input ` and `INPUT` are one name."""
    return "_".join(name.casefold().split())


@lru_cache(maxsize=4096)
def identifier(name: str) -> str:
    """As `fold`, and with punctuation as `_` too, since a template can't spell `user-query` or `price ($)`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name


def with_vars(case: Case, values: Json) -> Case:
    """The case as a run of a grid is given it. Each value takes the place of any column that is its namesake."""
    if not values:
        return case
    taken = set(map(identifier, values))
    kept = case.narrowed({name for name in case.vars if identifier(name) not in taken})
    return msgspec.structs.replace(kept, vars=kept.vars | values)


def names_in(*sources: str) -> frozenset[str]:
    """The `identifier` of each variable that these templates read."""
    return frozenset(identifier(name) for source in sources for name in compiled(source).names)


def names_in_prompt(prompt: Prompt) -> frozenset[str]:
    return names_in(*(turn["content"] for turn in prompt.messages))


@dataclass(slots=True)
class Compiled:
    """A template that is ready to be filled."""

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


def render(source: str, case: Case, /, **extra: Any) -> str:
    """As text alone: an image is its path, and a conversation a line for each turn."""
    transcripts = {
        name: Printable(case.vars[name], "\n".join(f"{turn['role']}: {turn['content']}" for turn in case.vars[name]))
        for name in case.chats
    }
    return _fill(source, case, transcripts | extra)


def wording(case: Case, columns: list[str]) -> str:
    """The same for cases that differ, in the columns with these identifiers, only in spacing, letter case or order."""
    values = (value for name, value in case.vars.items() if identifier(name) in columns)
    lists = (one.values() if isinstance(one, dict) else one if isinstance(one, list) else [one] for one in values)
    return digest(sorted("".join(str(item).casefold().split()) for items in lists for item in items))


def examples_for(examples: Examples, case: Case) -> list[Case]:
    return examples.for_case(case, wording(case, examples.columns))


def messages(prompt: Prompt, case: Case) -> list[Message]:
    """An image becomes a part of its message, and a conversation becomes messages, where the template prints it."""
    shots = {EXAMPLES: _Shots(map(_Example, examples_for(prompt.examples, case)))} if prompt.examples else {}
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
            yield from msgspec.convert(case.vars[name], list[Message])


def _fill(source: str, case: Case, extra: Json) -> str:
    program = compiled(source)
    template, names, overruns = program.template, program.names, program.overruns
    known = _variables(case) | extra
    if lacking := names - known.keys():
        known |= {name: known[column] for name in lacking if (column := _column_for(name, known, case))}
    sandbox.begin(overruns, case.id)
    program.overruns = 0
    try:
        context = Context(_ENVIRONMENT, _ENVIRONMENT.globals | known, None, template.blocks)  # `render` is much slower
        return sandbox.joined(template.root_render_func(context))
    except jinja2.UndefinedError as error:
        raise _undefined(source, case, str(error), error.name if isinstance(error, _MissingName) else "") from None
    except sandbox.Runaway as error:
        program.overruns = overruns + isinstance(error, sandbox.Overtime)
        raise _too_much(case, str(error)) from None
    except EvalsError as error:
        error.message = f"Case '{case.id}': the template {error}."
        raise
    except (OverflowError, RecursionError, MemoryError):
        raise _too_much(case, "loops, recurses or counts too far") from None
    except Exception as error:  # a template is a program, and can raise anything
        message = f"Case '{case.id}': the template failed: {error}"
        raise EvalsError("invalid_template", message[:300], "Correct the template or the case.") from None


def _column_for(name: str, known: Json, case: Case) -> str | None:
    """The variable that a template means by another spelling."""
    if folded := [column for column in known if fold(column) == fold(name)]:
        return folded[-1]
    alike = [column for column in known if identifier(column) == identifier(name)]
    if len(alike) > 1:
        message = f"Case '{case.id}': {{{{ {name} }}}} could be '{alike[0]}' or '{alike[1]}'."
        raise EvalsError("invalid_case", message, "Rename one of the columns.", alternatives=alike)
    return alike[0] if alike else None


def _undefined(source: str, case: Case, cause: str, name: str) -> UndefinedVariable:
    lines = (n for n, text in enumerate(source.split("\n"), 1) if name and re.search(rf"{{.*\b{name}\b", text))
    advice = "Use a variable that the case has, or add this one to the case."
    if name in RESERVED:
        advice = f"`{name}` is reserved, and is not a variable. Put the value in a column of another name."
    elif name == EXAMPLES:
        advice = "Give config.yaml a source of `examples`, which prompts alone can read."
    elif identifier(name) in map(identifier, case.meta):
        advice = f"No model or judge sees `{name}@meta`. Take it out of the template, or `@meta` off its name."
    elif header := next((column for column in case.vars if not column.isidentifier() and column in source), None):
        advice = f"Write '{header}' as {{{{ {identifier(header)} }}}}."
    error = UndefinedVariable("undefined_variable", f"Case '{case.id}': {cause}.", advice)
    error.name, error.alternatives, error.line = name, near(name, case.vars), next(lines, None)
    return error


def _too_much(case: Case, what: str) -> EvalsError:
    return EvalsError(LIMIT, f"Case '{case.id}': the template {what}.", "Shorten its loops, or the case's values.")
