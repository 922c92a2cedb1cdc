"""The scorer types, and how settings become scorers."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, cast

import msgspec

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.scoring.scorers.code import OwnCode
from evalsweep.providers.records import CALLABLE, Json


class ScorerTypes(Mapping[str, type[Scorer]]):
    """Scorers' classes by their `type`. Each is imported when looked up, as some have many patterns to compile."""

    def __init__(self, places: dict[str, str]) -> None:
        self.places = places

    def __getitem__(self, kind: str) -> type[Scorer]:
        return cast(type[Scorer], resolve_name(f"{__package__}.scorers.{self.places[kind]}"))

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


TYPES = ScorerTypes(
    {
        "exact": "text:Exact",
        "contains": "text:Contains",
        "regex": "text:Regex",
        "multiple-choice": "choice:MultipleChoice",
        "number": "numbers:Number",
        "math": "latex:Math",
        "json": "structured:JsonOutput",
        "similarity": "similarity:Similarity",
        "tool-call": "tool_calls:ToolCalled",
        "retrieval": "retrieval:Retrieval",
        "steps": "limits:Steps",
        "latency": "limits:Latency",
        "cost": "limits:Cost",
        "length": "limits:Length",
        "judge": "judge:Judge",
        "mean": "means:Mean",
        "python": "code:Python",
        "javascript": "code:JavaScript",
        "exec": "code:Exec",
    }
)
STORED_TYPES = ScorerTypes(TYPES.places | {CALLABLE: "code:CallableScorer"})  # a plan may also hold what no file can


def build(settings: Any, line: int | None = None, types: ScorerTypes = TYPES) -> Scorer:
    """`settings` is a mapping with `type`, or just the type's name."""
    if not isinstance(settings, dict):
        settings = {"type": settings}
    kind = conversion.as_text(settings.get("type") or "")
    if kind not in types:
        names = near(kind, types, len(types))
        raise EvalsError(
            "unknown_scorer",
            f"Unknown scorer type '{kind}'." if kind else "A scorer has no `type`.",
            f"Set `type` to one of: {', '.join(names)}.",
            alternatives=names,
            line=conversion.line_of(settings, "type") or line,
        )
    return conversion.convert(settings, types[kind], line)


def build_for_case(settings: Any, configured: list[Scorer]) -> Scorer:
    """As `build`, but a bare name may also mean a scorer in config.yaml."""
    named = dict(zip(labels(configured), configured, strict=True))
    if isinstance(settings, str) and settings in named:
        scorer = named[settings]  # `exact-2` keeps its label, or its scores would be counted under `exact`
        name = scorer.name if settings == scorer.type else str(settings)
        return msgspec.structs.replace(scorer, name=name, default=True)
    kind = (
        conversion.as_text(settings.get("type") or "") if isinstance(settings, dict) else conversion.as_text(settings)
    )
    if isinstance(settings, str) and kind not in TYPES:
        names = near(kind, [*named, *TYPES])
        advice = f"Use a scorer's name in config.yaml, or a type: {', '.join(names)}."
        raise EvalsError("unknown_scorer", f"There is no scorer '{kind}'.", advice, alternatives=names)
    if issubclass(TYPES.get(kind, Scorer), OwnCode):
        raise EvalsError(
            "invalid_case",
            f"A case can't define a {kind} scorer, since a case file never carries code to run.",
            "Define it with a `name` in config.yaml, and give that name in the case's `scorers`.",
            alternatives=[label for label, scorer in named.items() if isinstance(scorer, OwnCode)],
        )
    if not (scorer := build(settings)).default:
        raise EvalsError("invalid_case", "Only a scorer in config.yaml can have `default: false`.", "Take it out.")
    return scorer


def with_transforms(scorer: Scorer, known: dict[str, str], is_of_case: bool = False) -> Scorer:
    """With the function for each name in its `transform`. A case can use only those that config.yaml lists."""
    for step in scorer.transform:
        if step not in (*known, *known.values()) and (is_of_case or ":" not in step):
            advice = "List it under `transforms` in config.yaml, as NAME: FILE:FUNCTION, and give that name."
            code = "invalid_case" if is_of_case else "invalid_config"
            raise EvalsError(code, f"There is no transform '{step}'.", advice, alternatives=near(step, known))
    functions = [known.get(step, step) for step in scorer.transform]
    return msgspec.structs.replace(scorer, transform=functions) if functions else scorer


def with_defaults(own: list[Scorer], configured: list[Scorer]) -> list[Scorer]:
    """For `case_scorers: add`: the scorers that a case would have had, and then its other ones."""
    named = zip(labels(configured), configured, strict=True)
    defaults = [build_for_case(label, configured) for label, one in named if one.default] or [build("exact")]
    return [*defaults, *(one for one in own if one not in defaults)]


def labels(scorers: list[Scorer]) -> list[str]:
    """A distinct name for each: its own, else its type, numbered from the second on."""
    found: list[str] = []
    for scorer in scorers:
        label = stem = scorer.name or scorer.type
        number = 1
        while label in found:
            number += 1
            label = f"{stem}-{number}"
        found.append(label)
    return found


def settings_of(scorer: Scorer) -> Json:
    return msgspec.to_builtins(scorer)  # type: ignore[no-any-return]
