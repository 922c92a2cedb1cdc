"""A run's variant: the values that a grid gave its model's params and its prompt's variables."""

import re
from collections.abc import Mapping
from typing import Any, Protocol

import msgspec

from evalsweep.orchestrator.records.cases import digest
from evalsweep.providers.records import Json

LONGEST_SHOWN = 40  # characters of a value
_WORD = re.compile(r"(?!(true|false|null)$)[^\W\d][\w.-]*")
_REFERENCE = re.compile(r"(.*?/.*?)@([\w.-]+=.*)", re.DOTALL)


class NamedRun(Protocol):
    """Any record that names a run."""

    model: str
    prompt: str

    @property
    def variant(self) -> Json: ...


def value_text(value: Any) -> str:
    """Short and on one line, and the same only for equal values."""
    value = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
    is_word = isinstance(value, str) and _WORD.fullmatch(value)
    text = value if is_word else msgspec.json.encode(value, order="sorted").decode()
    return text if len(text) <= LONGEST_SHOWN else f"{text[: LONGEST_SHOWN - 7]}…{digest(text, 6)}"


def terms(variant: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value_text(value)}" for name, value in variant.items()]


def key(variant: Mapping[str, Any]) -> str:
    """Equal for equal variants, in whatever order their settings were given."""
    return ",".join(sorted(terms(variant)))


def text(variant: Mapping[str, Any]) -> str:
    return ", ".join(terms(variant))


def after(name: str, variant: Mapping[str, Any]) -> str:
    """The name, followed by the variant if there is one."""
    return f"{name} ({text(variant)})" if variant else name


def listed(run: NamedRun) -> str:
    """For a message that has the run's id before it, in brackets."""
    return ", ".join([run.model, run.prompt, *terms(run.variant)])


def reference(run: NamedRun) -> str:
    """MODEL/PROMPT, or MODEL/PROMPT@NAME=VALUE,NAME=VALUE, as --run takes it."""
    return f"{run.model}/{run.prompt}" + f"@{','.join(terms(run.variant))}" * bool(run.variant)


def flags(params: Json, variables: Json) -> list[str]:
    """The words that give `evals run` this variant."""
    pairs = (("--param", params), ("--var", variables))
    given = ((flag, f"{name}={msgspec.json.encode(part[name]).decode()}") for flag, part in pairs for name in part)
    return [word for words in given for word in words]


def read_reference(name: str) -> tuple[str, frozenset[str]] | None:
    """The part before the @ and the terms after it, if it has any."""
    if not (match := _REFERENCE.fullmatch(name)):
        return None
    pairs = (term.partition("=") for term in re.split(r",\s*(?=[\w.-]+=)", match[2]))
    return match[1], frozenset(f"{setting}={_respelt(value.strip())}" for setting, _, value in pairs)


def _respelt(typed: str) -> str:
    """So that 0.70 names the run with 0.7, and text needs no quotes."""
    try:
        return value_text(msgspec.json.decode(typed))
    except msgspec.DecodeError:
        return typed if "…" in typed else value_text(typed)
