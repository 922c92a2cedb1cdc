"""What every scorer is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from orchestrator.records import Answer, Case, Share
from orchestrator.scoring.patterns import compile_pattern
from orchestrator.scoring.pools import Pools
from providers.records import NonNegative, Reply, Request


class Ask(Protocol):
    async def __call__(self, model: str, request: Request, usable: Callable[[Reply], bool]) -> Answer:
        """Asks a model through its lane, cache and budget, and raises `CallError` if that fails.
        A reply that is not `usable` is returned all the same, but never reused."""


@dataclass(slots=True)
class Subject:
    """One reply to be scored."""

    output: str  # the answer alone, after `extract`
    case: Case
    answer: Answer
    request: Request | None  # None for an output that was recorded elsewhere
    ask: Ask
    pools: Pools


@dataclass(slots=True)
class Verdict:
    score: float
    reason: str
    passed: bool | None = None  # None leaves it to the threshold


class ScorerError(Exception):
    """The scorer could not decide, which is neither a pass nor a fail."""

    def __init__(self, message: str, raw: str | None = None) -> None:
        super().__init__(message)
        self.raw = raw


class Scorer(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    """Subclasses raise ValueError from `__post_init__` for settings that can't work."""

    name: str | None = None
    weight: NonNegative = 1.0
    threshold: Share = 0.5
    extract: str | None = None
    negate: bool = False

    def __post_init__(self) -> None:
        if self.extract is not None:
            compile_pattern(self.extract)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    def applies(self, case: Case) -> bool:
        """False where there is nothing to compare with, such as a case with no golden."""
        return True

    def check(self, case: Case, root: Path) -> None:
        """Raises `EvalsError`, before any call is made, if this case could never be scored."""

    def models(self) -> list[str]:
        """The models that it asks."""
        return []

    def files(self) -> list[str]:
        """The workspace files that its scores depend on."""
        return []

    async def measure(self, subject: Subject) -> Verdict:
        raise NotImplementedError


def quoted(text: str, most: int = 60) -> str:
    """Text for a reason: on one line, and short."""
    return repr(text if len(text) <= most else text[: most - 1] + "…")
