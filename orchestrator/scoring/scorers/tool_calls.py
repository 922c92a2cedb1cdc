"""The scorer for the tools that a trial called."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.agents import ToolSpec
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring import parts
from evalsweep.orchestrator.scoring.base import BLANK, Scorer, ScorerError, ScoringContext, Verdict, quoted
from evalsweep.orchestrator.scoring.scorers.structured import parse, same, shown, unfenced
from evalsweep.providers.records import Json, ToolCall

ANY = "$any"
_TOOL_NAME = re.compile(r"[\w.:/-]+")


class WantedCall(msgspec.Struct, forbid_unknown_fields=True):
    """A tool call that a trial must make."""

    name: str
    arguments: Json | None = None  # None accepts any


def _accepts(wanted: Any, got: Any, allows_more: bool = False) -> bool:
    """As `same`, but `{$any: […]}` stands for each of its values. `allows_more` keys holds at the top only."""
    if isinstance(wanted, dict) and ANY in wanted:
        return any(_accepts(option, got, allows_more) for option in wanted[ANY])
    if isinstance(wanted, dict) and isinstance(got, dict):
        has_keys = wanted.keys() <= got.keys() if allows_more else wanted.keys() == got.keys()
        return has_keys and all(_accepts(wanted[key], got[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(_accepts, wanted, got))
    return same(got, wanted)


def _check_options(wanted: Any) -> None:
    if isinstance(wanted, dict) and ANY in wanted:
        options = wanted[ANY]
        if len(wanted) > 1 or not (options and isinstance(options, list)):
            raise ValueError(f"`{ANY}` stands alone in its mapping, and lists the accepted values: {shown(wanted)}.")
    for item in wanted.values() if isinstance(wanted, dict) else wanted if isinstance(wanted, list) else ():
        _check_options(item)


class ToolCalled(Scorer, tag="tool-call", kw_only=True):
    """The trial calls `tool` with `arguments`, or makes each of the golden's calls."""

    tool: str | None = None
    arguments: Json | None = None
    match: Literal["exact", "fields"] = "exact"
    only: bool = False
    order: Literal["any", "subsequence", "exact"] = "any"
    calls: Literal["all", "writes"] = "all"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arguments is not None and self.tool is None:
            raise ValueError("`arguments` needs `tool`, the tool's name.")
        if self.of and parts.compiled(self.of).roots - {"tool_calls", "messages", "state", "metadata"}:
            raise ValueError("For tool-call, `of` must select calls, as tool_calls[-1] does.")
        _check_options(self.arguments)

    @property
    def compares_golden(self) -> bool:
        return self.tool is None

    @property
    def golden_path(self) -> str | None:
        return "tool_calls" if self.compares_golden else None

    def applies(self, case: Case) -> bool:
        return self.tool is not None or case.expected is not None

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            for wanted in self._wanted(case):
                _check_options(wanted.arguments)

    def check_tools(self, case: Case, tools: Sequence[ToolSpec]) -> str | None:
        if blank := re.search(BLANK, str(self.arguments)):
            return f"`arguments` is no template, so {blank[0]} stays as it is. Put each case's calls in its `expected`."
        if self.calls == "all":
            return None
        named, label = {tool.name: tool for tool in tools}, self.name or self.type
        is_served = any(tool.mcp for tool in tools)  # its names are not known yet
        may_write = [tool for tool in tools if tool.writes and (tool.mcp or self.tool in (None, tool.name))]
        if not may_write:
            which = f"'{self.tool}' is not" if self.tool else "no tool is"
            message = f"Case '{case.id}', scorer '{label}': it has `calls: writes`, but {which} marked `writes`."
            advice = "Give `writes: true` to each tool under `tools` that changes something. For an app, list them too."
            raise EvalsError("invalid_config", message, advice)
        if not is_served and (unknown := [call.name for call in self._wanted(case) if call.name not in named]):
            return f"case '{case.id}' expects '{unknown[0]}', which is not under `tools`, so '{label}' passes over it."
        return None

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

    def _made(self, context: ScoringContext) -> list[ToolCall]:
        if (found := context.selected) is None:
            return context.answer.reply.tool_calls
        try:
            return msgspec.convert(found if isinstance(found, list) else [found], list[ToolCall])
        except msgspec.ValidationError:
            raise ScorerError(f"`of` selects {shown(found)}, not calls with a `name` and `arguments`") from None

    def _fits(self, call: ToolCall, wanted: WantedCall) -> bool:
        if call.name != wanted.name:
            return False
        return wanted.arguments is None or _accepts(wanted.arguments, call.arguments, self.match == "fields")

    def _unmet(self, calls: list[ToolCall], wanted: list[WantedCall]) -> WantedCall | None:
        """Gives each wanted call a call of its own, moving a looser one aside where a stricter one needs its call."""
        owners: dict[int, WantedCall] = {}

        def place(one: WantedCall, tried: set[int]) -> bool:
            for position, call in sorted(enumerate(calls), key=lambda pair: pair[0] in owners):  # free ones first
                if position not in tried and self._fits(call, one):
                    tried.add(position)
                    if position not in owners or place(owners[position], tried):
                        owners[position] = one
                        return True
            return False

        return next((one for one in wanted if not place(one, set())), None)

    def _out_of_order(self, calls: list[ToolCall], wanted: list[WantedCall]) -> WantedCall | None:
        rest = iter(calls)  # taking the earliest call that fits leaves the most for those that follow
        return next((one for one in wanted if not any(self._fits(call, one) for call in rest)), None)

    async def measure(self, context: ScoringContext) -> Verdict:
        calls, wanted = self._made(context), self._wanted(context.case)
        if self.calls == "writes":
            calls = [call for call in calls if call.name in context.writers and call.error is None]
            wanted = [call for call in wanted if self.tool or call.name in context.writers]
        made = ", ".join(map(_call_text, calls[:5])) or ("no tool" if self.calls == "all" else "no tool that wrote")
        made += f" and {len(calls) - 5} more" * (len(calls) > 5)
        if unmet := self._unmet(calls, wanted):
            return Verdict(0.0, f"expected {_call_text(unmet)}, called {made}")
        if self.order != "any" and (early := self._out_of_order(calls, wanted)):
            return Verdict(0.0, f"expected {_call_text(early)} later, called {made}")
        if (self.only or self.order == "exact" or not wanted) and len(calls) > len(wanted):
            return Verdict(0.0, f"expected {len(wanted)} calls, called {made}")
        return Verdict(1.0, f"called {made}")


def _call_text(call: ToolCall | WantedCall) -> str:
    return call.name if call.arguments is None else f"{call.name}({shown(call.arguments, 120)})"
