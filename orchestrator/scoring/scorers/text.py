"""Scorers that look at the output as text."""

import json
import re
import string
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal
from unicodedata import normalize

from msgspec import Meta

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import (
    Comparing,
    ScoringContext,
    Valued,
    Verdict,
    golden_items,
    quoted,
)
from evalsweep.orchestrator.scoring.patterns import compile_pattern, search, unix_lines
from evalsweep.providers.records import as_text

if TYPE_CHECKING:
    import regex

_TYPED = {
    "'": "‘’‚‛ʼ′‹›",
    '"': "“”„‟″«»",
    "-": "‐‑‒–—―−",
    " ": "\u00a0\u2007\u202f\u2002\u2003\u2004\u2005\u2006\u2008\u2009\u200a",
    "": "\u00ad\u200b\u200c\u200d\u2060\ufeff",
}
_TYPOGRAPHY = {ord(character): typed for typed, characters in _TYPED.items() for character in characters}
_PUNCTUATION = str.maketrans("", "", string.punctuation)
Normalizer = Callable[[str], str]


def squad_words(text: str) -> list[str]:
    """As SQuAD's script reads an answer: without case, ASCII punctuation or English articles."""
    return re.sub(r"\b(?:an?|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def _spelt(scorer: "Exact | Contains", text: str, as_typed: bool = False) -> str:
    """Without differences that don't count. Line ends, and how an accent is encoded, count only with `none`."""
    if scorer.normalize == "none":
        return text.lower() if scorer.ignore_case else text
    if scorer.normalize == "squad":
        return " ".join(squad_words(text))
    if scorer.normalize or as_typed:
        text = text.translate(_TYPOGRAPHY) or text
    return normalize("NFC", (text.casefold() if scorer.ignore_case else text).replace("\r\n", "\n"))


def _compared(scorer: "Exact | Contains", texts: list[str], compare: Callable[[Normalizer], Verdict]) -> Verdict:
    """`compare` is given the scorer's way to spell the `texts`."""
    verdict = compare(partial(_spelt, scorer))
    may_be_typography = not (verdict.score or scorer.normalize or all(map(str.isascii, texts)))
    if may_be_typography and compare(partial(_spelt, scorer, as_typed=True)).score:
        verdict.doubt = "typography"
    return verdict


def _sorted_json(text: str) -> str:
    """One spelling for a JSON list or mapping, whatever its spaces and the order of its keys. Blank for other text."""
    try:
        return json.dumps(json.loads(text), ensure_ascii=False, sort_keys=True) if text.startswith(("[", "{")) else ""
    except ValueError:
        return ""


class Exact(Comparing, tag="exact", kw_only=True):
    """The output equals `value` or the golden, outer white space aside."""

    ignore_case: bool = False
    normalize: Literal["typography", "squad", "none"] | None = None
    max_edits: Annotated[int, Meta(ge=0)] = 0  # the Levenshtein distance that still passes

    reads_classes: ClassVar[bool] = True

    def class_of(self, text: str, is_golden: bool) -> str:
        return _spelt(self, text).strip()

    async def measure(self, context: ScoringContext) -> Verdict:
        is_verbatim = self.normalize == "none"
        trimmed = str if is_verbatim else str.strip
        wanted, got = trimmed(self.wanted(context.case)), trimmed(context.output)
        if isinstance(context.selected, list | dict) and not is_verbatim and (golden := _sorted_json(wanted)):
            wanted, got = golden, _sorted_json(as_text(context.selected))
        if got == wanted:
            return Verdict(1.0, f"equals {quoted(wanted)}")

        def compare(normalized: Normalizer) -> Verdict:
            ours, theirs = trimmed(normalized(got)), trimmed(normalized(wanted))
            if ours == theirs:
                return Verdict(1.0, f"equals {quoted(wanted)}")
            if self.max_edits:
                from rapidfuzz.distance import Levenshtein

                if (edits := Levenshtein.distance(ours, theirs, score_cutoff=self.max_edits)) <= self.max_edits:
                    return Verdict(1.0, f"is at edit distance {edits} from {quoted(wanted)}")
            return Verdict(0.0, f"expected {quoted(wanted)}, got {quoted(got)}")

        return _compared(self, [got, wanted], compare)


class Contains(Valued, tag="contains", kw_only=True):
    """The output holds all, or any, of `value` or the golden."""

    value: list[str] | None = None
    match: Literal["all", "any"] = "all"
    ignore_case: bool = False
    normalize: Literal["typography", "none"] | None = None

    reads_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value is not None and not (self.value and all(self.value)):
            raise ValueError("An empty `value` is in every output.")

    def class_of(self, text: str, is_golden: bool) -> str:
        return _spelt(self, text).strip()

    async def measure(self, context: ScoringContext) -> Verdict:
        wanted = self.value or golden_items(context.case) or [(context.case.expected or "").strip()]

        def compare(normalized: Normalizer) -> Verdict:
            output = normalized(context.output)
            found = [text for text in wanted if normalized(text) in output]
            if len(found) == len(wanted) or (found and self.match == "any"):
                return Verdict(1.0, f"contains {', '.join(map(quoted, found))}")
            return Verdict(0.0, f"lacks {', '.join(quoted(text) for text in wanted if text not in found)}")

        return _compared(self, [context.output, *wanted], compare)


class Regex(Comparing, tag="regex", kw_only=True):
    """The pattern in `value` or the golden is found in the output."""

    ignore_case: bool = False
    syntax: Literal["python", "javascript"] = "python"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value == "":
            raise ValueError("An empty `value` is in every output.")
        self._compiled(self.literal or "")

    def _compiled(self, pattern: str) -> "regex.Pattern[str]":
        if self.syntax != "python":
            from evalsweep.orchestrator.scoring.js_patterns import respelled  # its patterns would slow every start

            pattern = respelled(pattern)
        return compile_pattern(pattern, self.ignore_case)

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            self._compiled(self.wanted(case))

    async def measure(self, context: ScoringContext) -> Verdict:
        pattern = self.wanted(context.case)
        if self.syntax == "python":
            text = unix_lines(context.output)
        else:
            from evalsweep.orchestrator.scoring.js_patterns import in_units

            text = in_units(context.output)
        if found := await search(self._compiled(pattern), text, context.resources):
            return Verdict(1.0, f"{quoted(found[0])} matches {quoted(pattern)}")
        return Verdict(0.0, f"nothing matches {quoted(pattern)}")
