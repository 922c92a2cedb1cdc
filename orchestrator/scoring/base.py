"""What every scorer is, and what it is given."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from msgspec import Struct

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.escaping import clipped
from evalsweep.orchestrator.records import traces
from evalsweep.orchestrator.records.agents import ToolSpec
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer, Doubt, Share
from evalsweep.orchestrator.scoring import parts
from evalsweep.orchestrator.scoring.patterns import compile_pattern
from evalsweep.orchestrator.scoring.resources import Resources
from evalsweep.providers.records import Json, NonNegative, Reply, Request, as_text

T = TypeVar("T")
THRESHOLD = 0.5
LONG_OUTPUT = 10_000  # characters


class Ask(Protocol):
    """How a scorer calls a model."""

    async def __call__(self, model: str, request: Request, usable: Callable[[Reply], bool]) -> Answer:
        """Asks a model through its lane, cache and budget, and raises `CallError` if that fails.
        A reply that is not `usable` is returned all the same, but never reused."""


@dataclass(slots=True)
class ScoringContext:
    """One reply to be scored."""

    output: str  # the answer alone, or else what `of` selects, after `extract`
    case: Case
    answer: Answer
    request: Request | None  # None for an output that was recorded elsewhere
    ask: Ask
    resources: Resources
    writers: Sequence[str] = ()  # the tools that are marked `writes`
    selected: Any = None  # what `of` selects, as data, unless `extract` has cut it

    def trial(self) -> Json:
        """All that happened, as plain data under the names of `traces.FIELDS`."""
        return traces.view(self.case, self.request, self.answer.reply, self.answer.trace)

    def reported(self) -> Json:
        """As `trial`, but without the context, state or metadata if there was none. An empty context is a context."""
        if not (self.request or self.answer.trace):  # of an output recorded elsewhere, nothing else is known
            return {"output": self.answer.reply.text, "turns": [self.answer.reply.text]}
        absent = "context" if not self.answer.trace or self.answer.trace.context is None else None
        return {name: value for name, value in self.trial().items() if value is not None and name != absent}

    async def compute(self, work: Callable[[], T]) -> T:
        """For work that grows with the output, and must not hold up the calls when that is long."""
        return work() if len(self.output) < LONG_OUTPUT else await self.resources.aside(work)


@dataclass(slots=True)
class Verdict:
    """What a scorer measured, before `threshold` and `negate` apply."""

    score: float
    reason: str
    passed: bool | None = None  # None leaves it to the threshold
    doubt: Doubt | None = None


class ScorerError(Exception):
    """The scorer could not decide, which is neither a pass nor a fail."""

    def __init__(self, message: str, raw: str | None = None) -> None:
        super().__init__(message)
        self.raw = raw


class Scorer(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    """The settings that every scorer has, and what it must do.

    Subclasses raise ValueError from `__post_init__` for settings that can't work."""

    name: str | None = None
    weight: NonNegative = 1.0
    threshold: Share = THRESHOLD
    extract: str | None = None
    negate: bool = False
    of: str | None = None

    reads_json: ClassVar[bool] = False  # data that `of` selects reaches it as JSON, and not as `parts.readable` text

    def __post_init__(self) -> None:
        if self.weight == math.inf:
            raise ValueError("A weight must be finite.")
        if self.extract is not None:
            compile_pattern(self.extract)
        if self.of is not None:
            parts.compiled(self.of)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def compares_golden(self) -> bool:
        """Whether it holds the output against one golden, and so against each of `expected@any` in turn."""
        return False

    @property
    def golden_path(self) -> str | None:
        """Where its part is in a golden that describes the whole trial."""
        return self.of if self.of and self.compares_golden else None

    def applies(self, case: Case) -> bool:
        """False where there is nothing to compare with, such as a case with no golden."""
        return True

    def check(self, case: Case, root: Path) -> None:
        """Raises `EvalsError`, before any call is made, if this case could never be scored."""

    def check_tools(self, case: Case, tools: Sequence[ToolSpec]) -> str | None:
        """As `check`, given the use case's tools and the case's own. Returns a warning, if it has one."""
        return None

    def variables(self) -> Set[str] | None:
        """The `templates.identifier` of each variable that it reads, or None if it is handed them all."""
        return frozenset()

    def needs_context(self, case: Case) -> bool:
        """Whether it is sure to end in an error unless the model reports a `context`."""
        return False

    def models(self) -> list[str]:
        """The models that it asks."""
        return []

    def files(self) -> list[str]:
        """The workspace files that its scores depend on."""
        return []

    def variants(self, case: Case) -> list[Case]:
        """The case with each golden that the output may be measured against."""
        each = [case]
        if case.listed == "any" and self.compares_golden:
            each = [case.with_golden(text) for text in case.accepted()] or each
        if path := self.golden_path:
            return [own for one in each if self.applies(own := parts.with_golden_at(path, one))]
        return each

    def focused(self, context: ScoringContext) -> ScoringContext | None:
        """With what `of` selects in place of the output, or None if it finds nothing."""
        if self.of is None:
            return context
        if (found := parts.select(self.of, context.reported())) is None:
            return None
        return replace(context, output=as_text(found) if self.reads_json else parts.readable(found), selected=found)

    async def measure(self, context: ScoringContext) -> Verdict:
        raise NotImplementedError

    @contextmanager
    def reading_golden(self, case: Case) -> Iterator[None]:
        """For `check`: a ValueError inside means that this scorer can't use the case's golden."""
        try:
            yield
        except ValueError as error:
            message = f"Case '{case.id}', scorer '{self.name or self.type}': {error}"
            advice = "Correct its golden, or give it `scorers` of its own."
            if golden_items(case):
                advice += " If it lists the accepted answers, name its column `expected@any`."
            raise EvalsError("invalid_case", message, advice) from None


class Comparing(Scorer, kw_only=True):
    """A scorer that compares the output with `value`, or else with the golden."""

    value: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_literal(self.value or "")

    @property
    def compares_golden(self) -> bool:
        return self.value is None

    def applies(self, case: Case) -> bool:
        return self.value is not None or case.expected is not None

    def wanted(self, case: Case) -> str:
        return self.value if self.value is not None else (case.expected or "").strip()


def golden_items(case: Case) -> list[str]:
    """The texts in a golden that is a plain list. A cell or a file can only write one as JSON, with each in quotes."""
    if not (case.expected or "").lstrip().startswith("["):
        return []
    try:
        as_written = str if case.listed else None
        items = json.loads(case.expected or "", parse_int=as_written, parse_float=as_written)
    except (ValueError, RecursionError):
        return []
    return [item for item in items if item.strip()] if all(isinstance(item, str) for item in items) else []


def check_literal(value: str) -> None:
    """Other tools fill in a `value`. Left as it is, it would fail every case, or under `negate` pass every one."""
    if found := re.search(r"\{\{\s*[^\W\d][\w.]*\s*\}\}", value):
        raise ValueError(
            f"`value` is not a template, so {found[0]} would not be filled in. Put each case's text in its golden, "
            "or use a regex with escaped braces to look for the braces themselves."
        )


def quoted(text: str, most: int = 60) -> str:
    """Text for a reason: on one line, and short."""
    return repr(clipped(text, most))
