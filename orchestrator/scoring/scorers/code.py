"""Scorers that are the user's own function or command."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from evalsweep.orchestrator.errors import EvalsError, from_code
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Scorer, ScorerError, ScoringContext, Verdict, quoted
from evalsweep.providers.records import CALLABLE, Count, Positive
from evalsweep.providers.usercode import javascript, locate, workspace_files
from evalsweep.providers.usercode.pool import CommandPool, FunctionPool
from evalsweep.providers.usercode.processes import CodeError

CHILDREN = min(max(os.cpu_count() or 1, 4), 16)
WANTED = "a bool, a number from 0 to 1, or a dict with `score` or of named scores"
MOST_NAMED, LONGEST_NAME = 50, 100


@contextmanager
def _as_config_errors() -> Iterator[None]:
    try:
        yield
    except CodeError as error:
        raise from_code(error) from None


class OwnCode(Scorer, kw_only=True, dict=True):
    """A scorer that runs the user's code, and hands it the whole case."""

    timeout: Positive = 30.0
    concurrency: Count | None = None

    reads_json: ClassVar[bool] = True

    def check(self, case: Case, root: Path) -> None:
        # Each command has a `root` of its own, so the files are read once a command and not once a case.
        if vars(self).get("root") is not root:
            with _as_config_errors():
                vars(self).update(sources=self.find_sources(root), root=root)

    def variables(self) -> None:
        return None

    def files(self) -> list[str]:
        """Known once a case has been checked."""
        return list(vars(self).get("sources", ()))

    def find_sources(self, root: Path) -> list[str]:
        raise NotImplementedError


class OwnFunction(OwnCode, kw_only=True):
    """`function(output, case)`, in a child process. The scorer's type is its language."""

    function: str

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            locate.split_function(self.function, self.type)
        except CodeError as error:
            raise ValueError(error.message) from None

    async def call(self, context: ScoringContext, output: Any, **further: Any) -> Any:
        """The functions of one file share its processes, or a file of fifty checks would start hundreds."""
        settings = (getattr(self, "python", None), self.concurrency or CHILDREN, self.timeout, self.type)
        pool = context.resources.pool(
            FunctionPool, self.function, *settings, key=(self.function.rpartition(":")[0], settings)
        )
        return await pool.call([output, context.case.row()], _offered(context) | further, function=self.function)

    async def measure(self, context: ScoringContext) -> Verdict:
        return verdict_of(await self.call(context, _given(self, context)), self.function)


class Python(OwnFunction, tag="python", kw_only=True):
    """A Python `function(output, case)`, in a child process."""

    python: str | None = None

    def find_sources(self, root: Path) -> list[str]:
        locate.check_function(self.function, self.python, root)
        return workspace_files.of_function(self.function, root)


class JavaScript(OwnFunction, tag="javascript", kw_only=True):
    """A JavaScript `function(output, case, extras)`, in a Node process."""

    def find_sources(self, root: Path) -> list[str]:
        javascript.check_function(self.function, root)
        return javascript.files_of(self.function, root)


class Exec(OwnCode, tag="exec", kw_only=True):
    """A command that reads `{output, case}` as JSON, and prints what a Python scorer would return."""

    command: str | list[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            locate.split_command(self.command)
        except CodeError as error:
            raise ValueError(f"{error.message} {error.suggestion}") from None

    def find_sources(self, root: Path) -> list[str]:
        locate.check_command(self.command, root)
        return workspace_files.of_command(self.command, root)

    async def measure(self, context: ScoringContext) -> Verdict:
        pool = context.resources.pool(CommandPool, self.command, self.concurrency or CHILDREN, self.timeout)
        given = {"output": context.output, "case": context.case.row(), **_offered(context)}
        trial = given.pop("trial")
        if context.answer.trace:  # only then, since a command written for single replies may refuse a further key
            given["trial"] = trial()
        printed = await pool.call(json.dumps(given, ensure_ascii=False) + "\n")
        return verdict_of(_printed_value(printed.strip(), pool.name), pool.name)


class CallableScorer(Scorer, tag=CALLABLE, kw_only=True):
    """A `function(output, case)` that was handed to the Python API, and runs in the caller's process."""

    function: str  # its name among the callables
    source: str | None = None  # a digest of its code

    reads_json: ClassVar[bool] = True

    def variables(self) -> None:
        return None

    async def measure(self, context: ScoringContext) -> Verdict:
        function, keys = context.resources.callables[self.function], context.resources.keys
        value = await function.call([_given(self, context), context.case.row()], _offered(context), keys)
        return verdict_of(value, self.function)


@lru_cache(maxsize=256)
def _transform(function: str) -> OwnFunction:
    try:
        return (Python if function.rpartition(":")[0].endswith(".py") else JavaScript)(function=function)
    except ValueError as error:
        raise EvalsError("invalid_config", f"In `transform`: {error}", "Write it as FILE:NAME.") from None


def transforms_of(scorer: Scorer) -> list[OwnFunction]:
    """They are found, checked and run as scorers of the user's own are."""
    return list(map(_transform, scorer.transform))


async def transformed(scorer: Scorer, context: ScoringContext) -> ScoringContext:
    """Each function is given what the one before it returned. Data is scored as its JSON, with no spaces."""
    value: Any = context.output
    for step in transforms_of(scorer):
        if (value := await step.call(context, value, model=context.model)) is None:
            raise ScorerError(f"the transform {step.function} returned nothing")
    return replace(
        context, output=value if isinstance(value, str) else msgspec.json.encode(value).decode(), selected=value
    )


def _given(scorer: Scorer, context: ScoringContext) -> Any:
    """A function gets what a transform returned as it is, and not as JSON."""
    return context.selected if scorer.transform and context.selected is not None else context.output


def _offered(context: ScoringContext) -> dict[str, Any]:
    return {
        "messages": msgspec.to_builtins(context.request.messages) if context.request else [],
        "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in context.answer.reply.tool_calls],
        "trial": context.trial,
    }


def _printed_value(printed: str, name: str) -> Any:
    """All that it printed, or the last line if it logged others before."""
    for text in (printed, printed.rpartition("\n")[2].strip()):
        try:
            return json.loads(text.lower() if text in ("True", "False") else text)
        except (ValueError, RecursionError):
            continue
    raise ScorerError(f"{name} printed {quoted(printed)}, not {WANTED} as JSON", printed or None)


def verdict_of(value: Any, name: str) -> Verdict:
    """Several scores are a dict of them by name, alone or as `scores` beside the verdict on the whole."""
    if not isinstance(value, dict):
        return _one_verdict(value, name)
    if value.keys() - {"reason"} and not value.keys() & {"score", "scores", "pass", "passed"}:
        value = {"scores": {key: one for key, one in value.items() if key != "reason"}, "reason": value.get("reason")}
    if not (isinstance(scores := value.get("scores"), dict) and scores):
        return _one_verdict(value, name)
    if value.keys() & {"score", "pass"}:
        verdict = _one_verdict(value, name)
        with suppress(ScorerError):  # beside a verdict, `scores` may be the user's own notes, on any scale
            return replace(verdict, named=_named(scores, name))
        return verdict
    named = _named(scores, name)
    mean = math.fsum(one.score for one in named.values()) / len(named)
    reason = value.get("reason") or ", ".join(f"{key} {one.score:g}" for key, one in named.items())
    return replace(_one_verdict(value | {"score": mean, "reason": reason}, name), named=named, is_mean=True)


def _named(scores: dict[str, Any], name: str) -> dict[str, Verdict]:
    if len(scores) > MOST_NAMED or not all(0 < len(key.strip()) <= LONGEST_NAME for key in scores):
        raise ScorerError(f"{name} may return up to {MOST_NAMED} scores, with names of 1 to {LONGEST_NAME} characters")
    return {key: _one_verdict(one, f"{name}, for '{key}',") for key, one in scores.items()}


def _one_verdict(value: Any, name: str) -> Verdict:
    fields = value if isinstance(value, dict) else {"score": value}
    passed, reason = fields.get("pass"), fields.get("reason")
    score = fields.get("score", passed)
    shown = json.dumps(value, ensure_ascii=False)
    if not (isinstance(score, int | float) and 0 <= score <= 1):  # NaN fails the comparison
        raise ScorerError(f"{name} returned {shown[:200]}, not {WANTED}")
    if not isinstance(passed, bool | None) or "passed" in fields:
        raise ScorerError(f"{name} returned {shown[:200]}; its decision must be a bool named `pass`")
    if passed is None and isinstance(score, bool):
        passed = score
    return Verdict(float(score), f"{name} returned {shown[:200]}" if reason is None else str(reason), passed)
