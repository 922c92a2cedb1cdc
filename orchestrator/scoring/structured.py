"""Scorers for JSON outputs and for tool calls."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from evalsweep.orchestrator import json_schema
from evalsweep.orchestrator.escaping import clipped
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Share
from evalsweep.orchestrator.scoring.base import Scorer, ScoringContext, Verdict, quoted
from evalsweep.providers.records import Json, ToolCall

_ABSENT: Any = object()
_TOOL_NAME = re.compile(r"[\w.:/-]+")
_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)


def parse(text: str) -> Any:
    """Strict JSON, which has no NaN. Raises ValueError."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{quoted(text)} is not JSON ({str(error).removeprefix('JSON is malformed: ')})") from None


def unfenced(text: str) -> str:
    """The content of the code fence that is all of the text, or else the text."""
    text = text.strip()
    if len(text) >= 6 and text.startswith("```") and text.endswith("```"):
        return re.sub(r"(?i)\Ajson", "", text[3:-3].strip()).strip()
    return text


def same(got: Any, wanted: Any) -> bool:
    """As `==`, except that true is not 1."""
    if isinstance(got, dict) and isinstance(wanted, dict):
        return got.keys() == wanted.keys() and all(same(got[key], wanted[key]) for key in got)
    if isinstance(got, list) and isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(same, got, wanted))
    return bool(got == wanted) and isinstance(got, bool) == isinstance(wanted, bool)


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _shown(value: Any, most: int = 60) -> str:
    return "nothing" if value is _ABSENT else clipped(json.dumps(value, ensure_ascii=False), most)


class JsonOutput(Scorer, tag="json", kw_only=True):
    """The output is JSON, fits `schema`, and has the golden's fields if `match` or `fields` asks for that."""

    threshold: Share = 1.0  # every compared field
    schema: Json | None = None
    match: Literal["fields", "exact"] | None = None
    fields: list[str] = []
    fence: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fields and self.match == "exact":
            raise ValueError("`match: exact` compares the whole output, so it takes no `fields`.")
        if self.schema is not None:
            json_schema.check(self.schema)

    @property
    def compares_golden(self) -> bool:
        return bool(self.match or self.fields)

    def applies(self, case: Case) -> bool:
        return case.expected is not None or self.schema is not None or not (self.match or self.fields)

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            self._wanted(case)

    def _wanted(self, case: Case) -> dict[str | None, Any]:
        """The golden's value at each path that is compared. None is the path of the whole."""
        if case.expected is None or not (self.match or self.fields):
            return {}
        try:
            golden = parse(unfenced(case.expected))
        except ValueError as error:
            raise ValueError(f"{error}. To compare a field with a plain label, use `exact` with `extract`.") from None
        if self.match == "exact" or not (self.fields or (golden and isinstance(golden, dict))):
            return {None: golden}
        wanted: dict[str | None, Any] = {path: _at(golden, path) for path in self.fields or golden}
        if absent := [path for path, value in wanted.items() if value is _ABSENT]:
            raise ValueError(f"The golden has no field '{absent[0]}'.")
        return wanted

    def _text(self, output: str) -> str:
        if not self.fence:
            return output
        marks = list(_FENCE.finditer(output))
        return unfenced(output[marks[0].start() : marks[1].end()] if len(marks) == 2 else output)

    async def measure(self, context: ScoringContext) -> Verdict:
        try:
            got = parse(self._text(context.output))
        except ValueError as error:
            fenced = "```" in context.output and not self.fence
            return Verdict(0.0, f"{error}{'; `fence: true` allows a code fence' if fenced else ''}", False)
        if self.schema is not None and (fault := json_schema.first_fault(self.schema, got)):
            return Verdict(0.0, f"breaks the schema at {fault}", False)
        if not (wanted := self._wanted(context.case)):
            return Verdict(1.0, "is valid JSON" if self.schema is None else "fits the schema")
        wrong = [
            f"{path or 'output'}: expected {_shown(value)}, got {_shown(found)}"
            for path, value in wanted.items()
            if not same(found := got if path is None else _at(got, path), value)
        ]
        return Verdict(1 - len(wrong) / len(wanted), "; ".join(wrong[:5]) or "agrees with the golden")


class WantedCall(msgspec.Struct, forbid_unknown_fields=True):
    """A tool call that a reply must make."""

    name: str
    arguments: Json | None = None  # None accepts any


class ToolCalled(Scorer, tag="tool-call", kw_only=True):
    """The reply calls `tool` with `arguments`, or makes each of the golden's calls, in any order."""

    tool: str | None = None
    arguments: Json | None = None
    match: Literal["exact", "fields"] = "exact"
    only: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arguments is not None and self.tool is None:
            raise ValueError("`arguments` needs `tool`, the tool's name.")

    @property
    def compares_golden(self) -> bool:
        return self.tool is None

    def applies(self, case: Case) -> bool:
        return self.tool is not None or case.expected is not None

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            self._wanted(case)

    def _wanted(self, case: Case) -> list[WantedCall]:
        golden = (case.expected or "").strip()
        if self.tool is not None or _TOOL_NAME.fullmatch(golden):
            return [WantedCall(self.tool or golden, self.arguments)]
        try:
            calls = parse(unfenced(golden))
            listed = calls if isinstance(calls, list) else [calls]
            named = [{"name": one} if isinstance(one, str) and _TOOL_NAME.fullmatch(one) else one for one in listed]
            return msgspec.convert(named, list[WantedCall])
        except (ValueError, msgspec.ValidationError):
            raise ValueError(
                f"{quoted(golden)} is not a tool's name, {{name, arguments}} or a list of those."
            ) from None

    def _fits(self, call: ToolCall, wanted: WantedCall) -> bool:
        got = call.arguments
        if self.match == "fields" and isinstance(got, dict) and wanted.arguments is not None:
            got = {name: got[name] for name in got.keys() & wanted.arguments.keys()}
        return call.name == wanted.name and (wanted.arguments is None or same(got, wanted.arguments))

    def _unmet(self, calls: list[ToolCall], wanted: list[WantedCall]) -> Iterator[WantedCall]:
        """Gives each wanted call a call of its own, moving a looser one aside where a stricter one needs its call."""
        owners: dict[int, WantedCall] = {}

        def place(one: WantedCall, tried: set[int]) -> bool:
            for position, call in enumerate(calls):
                if position not in tried and self._fits(call, one):
                    tried.add(position)
                    if position not in owners or place(owners[position], tried):
                        owners[position] = one
                        return True
            return False

        return (one for one in wanted if not place(one, set()))

    async def measure(self, context: ScoringContext) -> Verdict:
        calls, wanted = context.answer.reply.tool_calls, self._wanted(context.case)
        made = ", ".join(map(_call_text, calls[:5])) or "no tool"
        if unmet := next(self._unmet(calls, wanted), None):
            return Verdict(0.0, f"expected {_call_text(unmet)}, called {made}")
        if (self.only or not wanted) and len(calls) > len(wanted):
            return Verdict(0.0, f"expected {len(wanted)} calls, called {made}")
        return Verdict(1.0, f"called {made}")


def _call_text(call: ToolCall | WantedCall) -> str:
    return call.name if call.arguments is None else f"{call.name}({_shown(call.arguments, 120)})"
