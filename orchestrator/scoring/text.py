"""Scorers that look at the output as text."""

from pathlib import Path
from typing import Literal
from unicodedata import normalize

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Comparing, Scorer, ScoringContext, Verdict, check_literal, quoted
from evalsweep.orchestrator.scoring.patterns import compile_pattern, search


def _comparable(text: str, ignore_case: bool) -> str:
    """Without the differences that nobody can see: line ends, and whether an accent is a character of its own."""
    return normalize("NFC", (text.casefold() if ignore_case else text).replace("\r\n", "\n"))


class Exact(Comparing, tag="exact", kw_only=True):
    """The output equals `value` or the golden, outer white space aside."""

    ignore_case: bool = False

    async def measure(self, context: ScoringContext) -> Verdict:
        wanted, got = self.wanted(context.case).strip(), context.output.strip()
        if _comparable(got, self.ignore_case) == _comparable(wanted, self.ignore_case):
            return Verdict(1.0, f"equals {quoted(wanted)}")
        return Verdict(0.0, f"expected {quoted(wanted)}, got {quoted(got)}")


class Contains(Scorer, tag="contains", kw_only=True):
    """The output holds all, or any, of `value` or the golden."""

    value: list[str] | None = None
    match: Literal["all", "any"] = "all"
    ignore_case: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value is not None and not (self.value and all(self.value)):
            raise ValueError("An empty `value` is in every output.")
        for text in self.value or ():
            check_literal(text)

    def applies(self, case: Case) -> bool:
        return self.value is not None or case.expected is not None

    async def measure(self, context: ScoringContext) -> Verdict:
        wanted = self.value or [(context.case.expected or "").strip()]
        output = _comparable(context.output, self.ignore_case)
        found = [text for text in wanted if _comparable(text, self.ignore_case) in output]
        if len(found) == len(wanted) or (found and self.match == "any"):
            return Verdict(1.0, f"contains {', '.join(map(quoted, found))}")
        return Verdict(0.0, f"lacks {', '.join(quoted(text) for text in wanted if text not in found)}")


class Regex(Comparing, tag="regex", kw_only=True):
    """The pattern in `value` or the golden is found in the output."""

    ignore_case: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value == "":
            raise ValueError("An empty `value` is in every output.")
        compile_pattern(self.value or "")

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            compile_pattern(self.wanted(case))

    async def measure(self, context: ScoringContext) -> Verdict:
        pattern = self.wanted(context.case)
        if found := await search(compile_pattern(pattern, self.ignore_case), context.output, context.resources):
            return Verdict(1.0, f"{quoted(found[0])} matches {quoted(pattern)}")
        return Verdict(0.0, f"nothing matches {quoted(pattern)}")
