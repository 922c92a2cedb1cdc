"""What every scorer is, and what it is given."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar

from msgspec import Struct, structs

from evalsweep.orchestrator import templates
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
BLANK = r"\{\{\s*[^\W\d][\w.]*\s*\}\}"  # of a template, such as {{ name }}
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
    selected: Any = None  # what `of` selects or a `transform` gives, as data, unless `extract` has cut it
    model: str | None = None  # the name of the model that replied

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
    named: "dict[str, Verdict]" = field(default_factory=dict)  # further scores, which are reported beside this one
    is_mean: bool = False  # of `named`, each of which must then pass

    def passes(self, threshold: float) -> bool:
        if self.passed is not None:
            return self.passed
        return all(one.passes(threshold) for one in self.named.values()) if self.is_mean else self.score >= threshold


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
    default: bool = True  # False leaves it to the cases that name it
    counts_as: str | None = None  # its name in `by_scorer`, which several may share
    required: bool = True  # False lets the case pass though it fails
    in_mean: str | None = None  # the name of the `mean` through which it counts
    transform: list[str] = []  # functions, each FILE:NAME, that the output goes through first

    reads_classes: ClassVar[bool] = False  # as the first scorer, it says which class an output predicts
    reads_json: ClassVar[bool] = False  # data that `of` selects reaches it as JSON, and not as `parts.readable` text

    def __post_init__(self) -> None:
        if self.weight == math.inf:
            raise ValueError("A weight must be finite.")
        if not (self.default or self.name):
            raise ValueError("With `default: false` it needs a `name`, by which cases ask for it.")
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

    def filled(self, case: Case) -> Self:
        """With its templates filled in from the case. It is this that is checked, and that measures."""
        return self

    def class_of(self, text: str, is_golden: bool) -> str | None:
        """If it `reads_classes`: the text in one form for all that it takes as equal, or None if it holds no answer."""
        raise NotImplementedError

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


class _Filled(str):
    """What a template gave. It is data, whatever braces it holds."""

    __slots__ = ()


class Valued(Scorer, kw_only=True):
    """A scorer with a `value`, which is the golden unless it is set."""

    value: Any = None
    template: bool = False  # `value` is a template of the case's variables and `expected`

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.template:
            for text in self._texts():
                check_literal(text)
        elif self.value is None:
            raise ValueError("`template: true` needs a `value`.")
        try:
            self.variables()
        except EvalsError as error:
            raise ValueError(f"In `value`: {error}") from None

    def _texts(self) -> list[str]:
        return [self.value] if isinstance(self.value, str) else self.value or []

    def variables(self) -> frozenset[str]:
        return templates.names_in(*self._texts()) if self.template else frozenset()

    @property
    def compares_golden(self) -> bool:
        return self.value is None or "expected" in self.variables()

    def applies(self, case: Case) -> bool:
        return case.expected is not None or not self.compares_golden

    def filled(self, case: Case) -> Self:
        if not self.template:
            return self
        golden = {} if case.expected is None else {"expected": case.expected.strip()}
        place = f"In the `value` of scorer '{self.name or self.type}'"
        try:
            texts = [templates.render(text, case, **golden) for text in self._texts()]
            if isinstance(self.value, str):
                return structs.replace(self, template=False, value=_Filled(texts[0]))
            items = (item for text in texts for item in golden_items(case.with_golden(text)) or [text])
            return structs.replace(self, template=False, value=list(map(_Filled, items)))
        except EvalsError as error:
            error.message, error.line = f"{place}: {error}", None
            raise
        except ValueError as error:
            message = f"{place}: Case '{case.id}': {error}"
            raise EvalsError("invalid_case", message, "Correct the case's variable.") from None


class Comparing(Valued, kw_only=True):
    """A scorer that compares the output with one text: `value`, or else the golden."""

    value: str | None = None

    @property
    def literal(self) -> str | None:
        """`value`, if it is the same for every case, and so can be checked with the settings."""
        return None if self.template else self.value

    def wanted(self, case: Case) -> str:
        return str(self.value) if self.value is not None else (case.expected or "").strip()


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
    if not isinstance(value, _Filled) and (found := re.search(BLANK, value)):
        raise ValueError(
            f"`value` is not a template, so {found[0]} would not be filled in. Add `template: true`, "
            "or use a regex with escaped braces to look for the braces themselves."
        )


def quoted(text: str, most: int = 60) -> str:
    """Text for a reason: on one line, and short."""
    return repr(clipped(text, most))
