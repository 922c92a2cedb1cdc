"""A case's variables as a template reads them: the spellings of their names, and their values."""

import json
import re
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import msgspec

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case, digest
from evalsweep.providers.records import Json

EXAMPLES = "examples"  # the variable that holds the few-shot examples


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The spelling under which `Input`, ` input ` and `INPUT` are one name."""
    return "_".join(name.casefold().split())


@lru_cache(maxsize=4096)
def identifier(name: str) -> str:
    """As `fold`, and with punctuation as `_` too, since a template can't spell `user-query` or `price ($)`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name


def column_for(name: str, known: Json, case: Case) -> str | None:
    """The variable that a template means by another spelling."""
    if folded := [column for column in known if fold(column) == fold(name)]:
        return folded[-1]
    alike = [column for column in known if identifier(column) == identifier(name)]
    if len(alike) > 1:
        message = f"Case '{case.id}': {{{{ {name} }}}} could be '{alike[0]}' or '{alike[1]}'."
        raise EvalsError("invalid_case", message, "Rename one of the columns.", alternatives=alike)
    return alike[0] if alike else None


def with_vars(case: Case, values: Json) -> Case:
    """The case as a run of a grid is given it. Each value takes the place of any column that is its namesake."""
    if not values:
        return case
    taken = set(map(identifier, values))
    kept = case.narrowed({name for name in case.vars if identifier(name) not in taken})
    return msgspec.structs.replace(kept, vars=kept.vars | values)


def wording(case: Case, columns: list[str]) -> str:
    """The same for cases that differ, in the columns with these identifiers, only in spacing, letter case or order."""
    values = (value for name, value in case.vars.items() if identifier(name) in columns)
    lists = (one.values() if isinstance(one, dict) else one if isinstance(one, list) else [one] for one in values)
    texts = (normalize("NFC", str(item)) for items in lists for item in items)
    return digest(sorted("".join(text.casefold().split()) for text in texts))


class Written(float):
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


class Shot(dict[str, Any]):
    """A few-shot example, whose columns a template can spell as it spells a case's."""

    def __init__(self, case: Case) -> None:
        golden = {} if case.expected is None else {"expected": next(iter(case.accepted()), case.expected)}
        super().__init__(variables_of(case) | golden)

    def __missing__(self, name: Any) -> Any:
        for column in self:
            if isinstance(name, str) and identifier(column) == identifier(name):
                return self[column]
        raise KeyError(name)


class Shots(list[Shot]):
    """A case's examples. `examples[:8]` fails where there are five, or a five-shot score would pass for eight-shot."""

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice) and at.stop is not None:
            at = slice(at.start, int(at.stop), at.step)
            if at.stop > len(self):
                advice = "Ask for fewer, add examples or raise their `count`. `(examples | list)[:n]` takes up to n."
                raise EvalsError("too_few_examples", f"asks for {at.stop} examples, and has {len(self)}", advice)
        return super().__getitem__(at)


def variables_of(case: Case) -> Json:
    known = {"id": case.id, **case.vars}
    for name, text in case.written.items():
        known[name] = _as_written(text, known[name])
    return known


def _as_written(text: str, value: Any = None) -> Any:
    if isinstance(value, list | dict):
        return json.loads(text, parse_float=_as_written)
    number = Written(text if value is None else value)
    number.text = text
    return number
