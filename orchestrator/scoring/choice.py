"""Finds which lettered option an output chose."""

import re
from pathlib import Path

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Comparing, ScoringContext, Verdict, quoted

_DRESS = re.compile(r"[*_`$\"]|\\(?:text|textbf|mathrm)\b")
_ALONE = re.compile(r"\W*([A-Za-z])\W*")
_OPTION = r"""(?:
    [(\[{] ([A-Za-z]) [)\]}]
    | \b ([A-Za-z]) (?= [.)]?[ \t\r]*$ )
    | \b ([B-HJ-Z]) (?! [\w'’+\#-] | \.\w )
    # These two are words as well.
    | \b ([AI]) (?= [.,:;!)/](?!\w\w) | \ [-–—(] | \ (?:because|since|as|is|or|and)\b )
)"""
_FLAGS = re.VERBOSE | re.MULTILINE
_ANY = re.compile(_OPTION, _FLAGS)
_STATED = re.compile(
    rf"""(?: (?i: \b(?:answer|choice|option) \ ? (?: (?:is|would\ be|should\ be):? | [:=] ) ) | \\boxed\{{? )
    \s{{0,8}} (?i:option\ |choice\ )?
    (?P<options> {_OPTION} (?: (?:\ or\ |\ and\ |,\ or\ |,\ ?|/) {_OPTION} (?!\ is\b|\ are\b) )* )""",
    _FLAGS,
)
_LABEL = re.compile(r"^[ \t]*\(?([A-Z])(?:[.):]\s|[.):]?\r?$)", re.MULTILINE)
_MENTION = re.compile(
    r"\(([A-Z])\)|\b(?i:option|choice) ([A-Z])\b|\b([A-Z])(?=[.!]?\s*\Z| is (?:the )?(?:correct|right))"
)
_DENIAL = re.compile(r"\b(?:not|neither|incorrect|wrong|cannot)\b|n['’]t\b", re.IGNORECASE)


def chosen(output: str) -> set[str]:
    """The letters that the output commits to. More than one means that it hedged."""
    text = _DRESS.sub("", output).strip()
    if alone := _ALONE.fullmatch(text):
        return {alone[1].upper()}
    if stated := list(_STATED.finditer(text)):
        return _letters(_ANY, stated[-1]["options"] + "\n")
    if _LABEL.match(text):
        return _letters(_LABEL, text)
    if _DENIAL.search(text):
        return set()
    mentioned = _letters(_MENTION, text)
    return mentioned and mentioned | _letters(_ANY, text)


def _letters(pattern: re.Pattern[str], text: str) -> set[str]:
    return {letter.upper() for match in pattern.finditer(text) for letter in match.groups() if letter}


class MultipleChoice(Comparing, tag="multiple-choice", kw_only=True):
    """The output picks the letter in `value` or the golden, and no other."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value is not None:
            _letter(self.value)

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            _letter(self.wanted(case))

    async def measure(self, context: ScoringContext) -> Verdict:
        wanted, got = _letter(self.wanted(context.case)), await context.compute(lambda: chosen(context.output))
        if got == {wanted}:
            return Verdict(1.0, f"chose {wanted}")
        if not got:
            return Verdict(0.0, f"expected {wanted}, found no choice in {quoted(context.output)}")
        return Verdict(0.0, f"expected {wanted}, chose {' and '.join(sorted(got))}")


def _letter(wanted: str) -> str:
    if found := _ALONE.fullmatch(wanted) or _LABEL.match(wanted):
        return found[1].upper()
    raise ValueError(f"{quoted(wanted)} is not an option's letter, such as B or (B).")
