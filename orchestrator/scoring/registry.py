"""The scorer types, and how settings become scorers."""

from typing import Any

import msgspec

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.scoring.choice import MultipleChoice
from evalsweep.orchestrator.scoring.code import CallableScorer, Exec, OwnCode, Python
from evalsweep.orchestrator.scoring.judge import Judge
from evalsweep.orchestrator.scoring.limits import Cost, Latency, Length, Steps
from evalsweep.orchestrator.scoring.numbers import Number
from evalsweep.orchestrator.scoring.retrieval import Retrieval
from evalsweep.orchestrator.scoring.similarity import Similarity
from evalsweep.orchestrator.scoring.structured import JsonOutput
from evalsweep.orchestrator.scoring.text import Contains, Exact, Regex
from evalsweep.orchestrator.scoring.tool_calls import ToolCalled
from evalsweep.providers.records import CALLABLE, Json

_KINDS = (
    Exact,
    Contains,
    Regex,
    MultipleChoice,
    Number,
    JsonOutput,
    Similarity,
    ToolCalled,
    Retrieval,
    Steps,
    Latency,
    Cost,
    Length,
    Judge,
    Python,
    Exec,
)
TYPES: dict[str, type[Scorer]] = {str(kind.__struct_config__.tag): kind for kind in _KINDS}
STORED_TYPES = TYPES | {CALLABLE: CallableScorer}  # a plan may also hold what no file can


def build(settings: Any, line: int | None = None, types: dict[str, type[Scorer]] = TYPES) -> Scorer:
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
        return scorer if settings == scorer.type else msgspec.structs.replace(scorer, name=str(settings))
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
    return build(settings)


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
