"""A grid: the values to try for each of some params and variables, from config.yaml or from flags."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import msgspec
from msgspec import Struct

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.conversion import Plain
from evalsweep.orchestrator.errors import EvalsError, first_repeated, usage
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import RESERVED
from evalsweep.orchestrator.templates import identifier
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml
from evalsweep.providers.records import CAP_NAMES, Json

MOST_COMBINATIONS, MOST_SETTINGS = 200, 50
LONGEST_VALUE = 10_000  # bytes of JSON; every result repeats it
NUMERIC_PARAMS = (*CAP_NAMES, "temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_USUAL_PARAMS = (*NUMERIC_PARAMS, "min_p", "stop", "reasoning_effort", "thinking", "verbosity")
_SECTIONS = {"params": "params", "param": "params", "vars": "vars", "var": "vars"}
_NAME = re.compile(r"[^\W\d][\w-]{0,63}")
Axes = dict[str, list[Any]]


class Grid(Struct, frozen=True):
    """Each setting's values. Raises `EvalsError` for a name or a value that can't be meant."""

    params: Axes = {}
    vars: Axes = {}

    def __post_init__(self) -> None:
        if len(self.params) + len(self.vars) > MOST_SETTINGS:
            raise EvalsError(limits.CODE, f"The grid has over {MOST_SETTINGS} settings.", "Leave some out.")
        for name, values in (*self.params.items(), *self.vars.items()):
            _check_axis(name, values)
        if twice := first_repeated([*self.params, *map(identifier, self.vars)]):
            raise usage(f"The grid has two settings named `{twice}`.", "Leave one out, or rename the variable.")
        if reserved := [name for name in self.vars if identifier(name) in RESERVED]:
            raise usage(f"`{reserved[0]}` is reserved, and can't be a variable of a grid.", "Give it another name.")
        for name in self.params.keys() & NUMERIC_PARAMS:
            if others := [
                value for value in self.params[name] if value is not None and type(value) not in (int, float)
            ]:
                advice = "Write numbers such as 0.5 or 1000, with commas only between them, and no quotes or brackets."
                raise usage(f"`{name}` takes a number, and got {variants.value_text(others[0])}.", advice)
        if len(caps := [name for name in self.params if name in CAP_NAMES]) > 1:
            raise usage(f"`{caps[0]}` and `{caps[1]}` are one setting.", "Leave one of them out.")
        if (count := math.prod(map(len, self.axes().values()))) > MOST_COMBINATIONS:
            message = f"The grid has {count:,} combinations, and the limit is {MOST_COMBINATIONS}."
            raise EvalsError(limits.CODE, message, "Try fewer values, or split it over several sweeps.")

    def __bool__(self) -> bool:
        return bool(self.params or self.vars)

    @classmethod
    def of_one(cls, params: Json, variables: Json) -> "Grid":
        """The grid whose only combination is this."""
        return cls(*({name: [value] for name, value in part.items()} for part in (params, variables)))

    def axes(self) -> Axes:
        return self.params | self.vars

    def without(self, other: "Grid") -> "Grid":
        """Its settings that have no namesake in `other`."""
        taken = set(map(identifier, other.axes()))
        params, variables = (
            {name: values for name, values in axes.items() if identifier(name) not in taken}
            for axes in (self.params, self.vars)
        )
        return Grid(params, variables)

    def overridden(self, other: "Grid") -> "Grid":
        kept = self.without(other)
        return Grid(kept.params | other.params, kept.vars | other.vars)


def combinations(axes: Mapping[str, Sequence[Any]]) -> Iterator[Json]:
    """The last setting changes fastest. With no setting there is one combination, which is empty."""
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _check_axis(name: str, values: list[Any]) -> None:
    if not _NAME.fullmatch(name):
        advice = "Use letters, digits and underscores. Give a nested param whole, as in thinking={budget_tokens: 1024}."
        raise usage(f"{name[:80]!r} can't be the name of a grid's setting.", advice)
    if not values:
        raise usage(f"`{name}` has no value.", "Give it at least one.")
    if any(len(msgspec.json.encode(value)) > LONGEST_VALUE for value in values):
        message = f"A value of `{name}` is over {LONGEST_VALUE:,} bytes."
        raise EvalsError(limits.CODE, message, "Put long texts in the prompt, and choose one with {% if %}.")
    seen = set()
    for text in map(variants.value_text, values):
        if text in seen:
            raise usage(f"`{name}` has the value {text} twice.", "Give it once. To sample again, use --repeat.")
        seen.add(text)


def of_config(written: Any) -> Grid:
    """From `grid` as YAML gave it. Outside `params` and `vars`, a name is a variable unless it is a usual param."""
    parts: dict[str, Axes] = {"params": {}, "vars": {}}
    for key, given in (written or {}).items():
        section, entries = "params" if key in _USUAL_PARAMS else "vars", {key: given}
        if key in _SECTIONS:
            if not isinstance(given, dict | None):
                raise usage(f"`{key}` of `grid` is not a mapping.", f"Write `{key}: {{NAME: [A, B]}}`.")
            section, entries = _SECTIONS[key], given or {}
        for name, values in entries.items():
            listed = values if isinstance(values, list) else [] if values is None else [values]
            parts[section][name] = _typed(listed, section == "vars")
    return Grid(**parts)


def of_flags(flag: str, pairs: Mapping[str, str]) -> Axes:
    """From the KEY=VALUES of --param or --var."""
    return {name: _typed(_split(flag, name, text), flag == "--var") for name, text in pairs.items()}


def _split(flag: str, name: str, text: str) -> list[Any]:
    """As a YAML flow list. Plain text with no comma is one value as it stands, so `###` needs no quotes."""
    if "," not in text and text != "null" and not text.startswith(("[", "{", '"', "'")):
        return [Plain(text)]
    advice = f"""Put text that holds , : # or a bracket in quotes, as in {flag} '{name}="a, b","c: d"'."""
    try:
        values = parse_yaml(f"[{text}]")
    except EvalsError as error:
        raise usage(f"The values of {flag} {name} can't be read. {error}", advice) from None
    # In YAML, `Be brief: one line` is a mapping even with no braces.
    if not isinstance(values, list) or sum(isinstance(value, dict) for value in values) > text.count("{"):
        raise usage(f"The values of {flag} {name} can't be read, as one holds ': '.", advice)
    return values


def _typed(values: list[Any], are_variables: bool) -> list[Any]:
    """A variable such as 1.10 stays text, since a prompt would print the number as 1.1."""
    typed = conversion.convert(values, list[Any])
    return [
        str(written) if are_variables and isinstance(value, float) and str(value) != written else value
        for written, value in zip(values, typed, strict=True)
    ]
