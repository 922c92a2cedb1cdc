"""Every failure that a user can meet, as data for the envelope."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from difflib import get_close_matches
from enum import IntEnum
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from evalsweep.providers.errors import CallError, Fault

if TYPE_CHECKING:
    from evalsweep.providers.usercode.processes import CodeError


class Exit(IntEnum):
    """The exit statuses of a command that did not succeed."""

    USER = 1
    UNFINISHED = 2
    GATE = 3
    INTERRUPTED = 130
    TERMINATED = 143


@dataclass(eq=False)
class EvalsError(Exception):
    """Something that the user can act on. `code` names the kind for a program, and `suggestion` says what to do."""

    code: str
    message: str
    suggestion: str
    exit: Exit = Exit.USER
    alternatives: Sequence[str] = ()
    path: str | None = None
    line: int | None = None
    step: str | None = None
    retryable: bool = False
    data: Any = None

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can cross to another process, which would otherwise be given no fields."""
        return type(self), astuple(self)

    def at(self, path: str | None, line: int | None = None) -> "EvalsError":
        """Fills in where it happened, unless a closer place is already known."""
        if self.path is None:
            self.path, self.line = path, self.line or line
        return self


def near(name: str, known: Iterable[str], most: int = 5) -> list[str]:
    """The known names most like `name`, or the first few if none is like it."""
    names = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), names, most, 0.6)
    return [names[match] for match in close] or sorted(names.values())[: 2 * most]


def first_repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def not_found(kind: str, name: str, known: Iterable[str], suggestion: str) -> EvalsError:
    code = f"{kind.replace(' ', '_')}_not_found"
    return EvalsError(code, f"There is no {kind} '{name}'.", suggestion, alternatives=near(name, known))


def conflict(what: str) -> EvalsError:
    return EvalsError("already_exists", f"{what} exists, and is different.", "Add --force to replace it.")


def usage(message: str, suggestion: str) -> EvalsError:
    return EvalsError("usage", message, suggestion)


def require_extra(extra: str, module: str, user: str) -> None:
    if not find_spec(module):
        advice = (
            f"Run `pip install 'evalsweep[{extra}]'` where evals is installed, or install it again with that extra."
        )
        raise EvalsError("missing_extra", f"{user} needs the extra `{extra}`.", advice)


def from_code(error: "CodeError") -> EvalsError:
    """For users' code that can't be found or started."""
    where: dict[str, Any] = {"alternatives": error.alternatives, "path": error.path, "line": error.line}
    return EvalsError(error.code, error.message, error.suggestion, **where)


def from_call(error: CallError, model: str | None = None) -> EvalsError:
    ours = error.fault in (Fault.REFUSED, Fault.REJECTED)
    return EvalsError(
        error.code,
        f"Model '{model}': {error.message}" if model else error.message,
        error.suggestion or ("Correct the request." if ours else "Try again later."),
        Exit.USER if ours else Exit.UNFINISHED,
        error.alternatives,
        error.path,
        error.line,
        error.step,
        retryable=not ours,
    )
