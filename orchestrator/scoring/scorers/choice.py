"""Finds which lettered option an output chose."""

import re
from pathlib import Path
from typing import ClassVar, Literal

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Comparing, ScoringContext, Verdict, quoted
from evalsweep.orchestrator.scoring.scorers import marks

Letters = set[str]
_FLAGS = re.VERBOSE | re.MULTILINE
_WORD = r"[0-9A-Za-zÀ-ɏ]"  # not \w, as Chinese and Japanese put no space around a letter
_EMPHASIS = re.compile(r"[*$\"“”]|(?<![^\W_])_++|_++(?![^\W_])|\\[ ,;:!]")
_ALONE = re.compile(r"\W*+([A-Za-z])\W*+")
_OPTION = rf"""(?:
    [(\[{{【'‘] ([A-Za-z]) [)\]}}】'’]
    | (?<!{_WORD}) (?<!['’.°]) (?:
        ([A-Za-z]) (?= \) | \.?[ \t\r]*$ )
        | ([B-HJ-Z]) (?! {_WORD} | ['’+\#] | [.-]\w | \ ?= )
        # These two are words as well.
        | ([AI]) (?! {_WORD} | ['’+\#] | [.-]\w | \ ?=
                   | \ (?! (?:because|since|as|is|or|and|but|which|fits|seems)\b ) [A-Za-z] )
    )
)"""
_ANY = re.compile(_OPTION, _FLAGS)
_NOUN = r"(?i: (?:the\ )? (?:option|choice|letter|answer|la|opción|选项) \ ? )?"
_OPTIONS = rf"""{_NOUN} (?P<options> {_OPTION} (?:
    (?: ,?\ (?:or|and)\ (?:maybe\ |possibly\ |perhaps\ )? | ,\ ? | \ ?[/&]\ ? | [或和、] ) {_NOUN} {_OPTION} (?!\ [a-z])
    | \ (?:or|and)\ {_NOUN} {_OPTION} (?!\ (?:is|are)\b)
){{0,25}} )"""  # bounded, as a model may repeat a letter without end
_ADVERB = r"(?i: (?: (?:[a-z]+ly|therefore|thus|indeed|then|still|most|either|both) ,?\ ){0,2} )"
_AT_MARK = re.compile(rf"[\s>,:-]* {_ADVERB} (?: {_OPTIONS} | (?P<small>[b-z]) (?=[.,]\s|\ because) )", _FLAGS)
_BRACKETED = re.compile(r"\((?:[Oo]ption |[Cc]hoice )?([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b")
_LABEL = re.compile(
    r"^[ \t>#-]*\(?([A-Za-z])(?:[.):]\s|\)| [-–—] |,? (?:because|since)\b|[.:]?[ \t\r]*$)", re.MULTILINE
)
_ENDORSED = re.compile(
    rf"""{_OPTIONS} (?: \)?\ [^.,;:\n]{{0,40}}? )?? (?:
        \ (?:is|are|must\ be|seems|looks)\ {_ADVERB} (?:the\ |my\ )? (?:correct|right|best|answer|most\ \w+)\b
        | \ (?:fits|matches)\ best | (?:选项)?是?正确
    )""",
    _FLAGS,
)
_PICKED = re.compile(
    rf"""(?i: \b (?: (?:I|we)(?:['’]d|['’]ll|\ would|\ will)?\ (?:choose|pick|select|say|go\ for|meant?)
        | go(?:ing)?\ with | (?:it|that)(?:['’]s|\ is|\ (?:must|should|has\ to)\ be) | leav(?:es|ing) | make\ that
        | (?:answer|one)\ (?:is|to) ) :?\ | 我?选择? | 应该是 ) {_ADVERB} {_OPTIONS}""",
    _FLAGS,
)
_MENTION = re.compile(rf"{_BRACKETED.pattern}|(?<!{_WORD})(?<!°)([A-Z])(?=[.!。]?\s*\Z)")
_DENIAL = re.compile(
    r"(?i)\b(?:not|neither|nor|never|incorrect|wrong|cannot|false|unlikely|eliminat\w+|rul\w+ out)\b|n['’]t\b|不|错"
)
_DENIED_LABEL = re.compile(r"(?i)\b(?:incorrect|wrong|not (?:correct|right|the answer))\b|[✗❌]")
_PRAISED_LABEL = re.compile(r"(?i)\bcorrect\b|[✓✔✅]")
_CONDITION = re.compile(r"(?i)\b(?:if|unless|whether|when|tempting|(?:some|many|might) (?:\w+ )?(?:think|say))\b")
_CLAUSE_END = re.compile(r"[,;:，]|\b(?:but|so|because|since|therefore|thus|hence|while|and)\b")


def chosen(output: str) -> Letters:
    """The letters that the output commits to. More than one means that it hedged. The first of these decides:
    a change of mind, a marked answer, a letter on the first or last line alone, an endorsement such as "B is correct",
    a line that starts with an option's label, and the only option that is named and not denied."""
    text = _EMPHASIS.sub("", marks.undressed(output)).strip()
    if alone := _ALONE.fullmatch(text):
        return {alone[1].upper()}
    if found := marks.marked(text, _at_mark):
        letters, start = set().union(*found.readings), found.mark.start
        if found.mark.is_supposed:
            letters = _endorsed(text[found.mark.end :]) or letters
    elif label := _LABEL.match(text):
        letters, start = _unmarked(text), label.start()
    else:
        return _unmarked(text)
    if thoughts := marks.second_thoughts(text, start, lambda part: len(_letters(_ANY, part))):
        rest, is_withdrawn = thoughts
        return _revised(rest) or (_unmarked(rest) if is_withdrawn else letters)
    return letters


def _at_mark(mark: marks.Mark) -> Letters | None:
    if mark.is_enclosed and re.match(r"[k-z]$|[A-Za-z](?: ?[+=^_/<>\\]|[-(])", mark.text):
        return None  # an unknown or a formula
    if found := _AT_MARK.match(mark.text):
        if mark.text.startswith("\n", found.end()) or not _DENIED_LABEL.match(mark.text[found.end() :].lstrip(") is")):
            return {found["small"].upper()} if found["small"] else _letters(_ANY, found["options"] + "\n")
        return None
    sentence = marks.sentence_after(mark.text, 0)  # as in "The answer is Paris (B)"
    return None if _DENIAL.search(sentence) else _letters(_BRACKETED, sentence) or None


def _revised(rest: str) -> Letters:
    if found := marks.marked(rest, _at_mark):
        return set().union(*found.readings)
    first = _ALONE.fullmatch(marks.sentence_after(rest, 0).partition(", not ")[0])
    return {first[1].upper()} if first and "?" not in rest[:5] else _endorsed(rest)


def _unmarked(text: str) -> Letters:
    lines = [line for line in text.splitlines() if line.strip()]
    ends = [*lines[:1], *lines[-1:]]
    if alone := {found[1].upper() for line in ends if (found := _ALONE.fullmatch(line))}:
        return alone if len(lines) < 3 or not _ALONE.fullmatch(lines[1]) else _letters(_LABEL, text)
    return _endorsed(text) or _labelled(lines) or _only_one_named(text)


def _endorsed(text: str) -> Letters:
    letters: Letters = set()
    for found in (*_ENDORSED.finditer(text), *_PICKED.finditer(text)):
        before, after = marks.sentence_before(text, found.start()), marks.sentence_after(text, found.end())
        clause = _CLAUSE_END.split(before)[-1] + found[0] + _CLAUSE_END.split(after)[0]
        is_question = text.startswith("?", found.end() + len(after))
        if not (is_question or _CONDITION.search(clause) or _DENIAL.search(clause)):
            letters |= _letters(_ANY, found["options"] + "\n")
    return letters


def _labelled(lines: list[str]) -> Letters:
    """Of several options that are gone through in turn, it is the one that is called correct."""
    labelled = [(found[1].upper(), line) for line in lines if (found := _LABEL.match(line))]
    standing = [(letter, line) for letter, line in labelled if not _DENIED_LABEL.search(marks.sentence_after(line, 4))]
    if len(labelled) > 1:
        praised = {letter for letter, line in standing if _PRAISED_LABEL.search(line) and not _DENIAL.search(line)}
        return praised or {letter for letter, _ in (standing if standing[1:] else labelled)}
    return {letter for letter, line in standing if line in (lines[0], lines[-1])}


def _only_one_named(text: str) -> Letters:
    named: Letters = set()
    others: Letters = set()
    for found in _MENTION.finditer(text):
        if not _DENIAL.search(marks.sentence_before(text, found.start()) + marks.sentence_after(text, found.end())):
            named |= {letter for letter in found.groups() if letter}
    for sentence in re.split(r"(?<=[.!?\n])\s", text) if named else ():
        others |= set() if _DENIAL.search(sentence) else _letters(_ANY, sentence)
    return named | others


def _letters(pattern: re.Pattern[str], text: str) -> Letters:
    return {letter.upper() for match in pattern.finditer(text) for letter in match.groups() if letter}


class MultipleChoice(Comparing, tag="multiple-choice", kw_only=True):
    """The output picks the letter in `value` or the golden, and no other. A number there is the letter's index."""

    first_index: Literal[0, 1] | None = None  # that of A, which is 0 unless set

    reads_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.literal is not None:
            self._letter(self.literal)

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            self._letter(self.wanted(case))

    def class_of(self, text: str, is_golden: bool) -> str | None:
        letters = {self._letter(text)} if is_golden else chosen(text)
        return letters.pop() if len(letters) == 1 else None

    async def measure(self, context: ScoringContext) -> Verdict:
        wanted, got = self._letter(self.wanted(context.case)), await context.compute(lambda: chosen(context.output))
        if got == {wanted}:
            return Verdict(1.0, f"chose {wanted}")
        if not got:
            return Verdict(0.0, f"expected {wanted}, found no choice in {quoted(context.output)}", doubt="unparsed")
        return Verdict(0.0, f"expected {wanted}, chose {' and '.join(sorted(got))}")

    def _letter(self, wanted: str) -> str:
        if found := find_letter(wanted):
            return found[1].upper()
        if (index := index_in(wanted.strip())) is not None and 0 <= (index := index - (self.first_index or 0)) < 26:
            return chr(ord("A") + index)
        start = self.first_index or 0
        raise ValueError(f"{quoted(wanted)} is not an option's letter, such as B or (B), nor an index from {start}.")


def find_letter(golden: str) -> re.Match[str] | None:
    return _ALONE.fullmatch(golden) or _LABEL.match(golden)


def index_in(golden: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,2})(?:\.0)?", golden)  # pandas writes 2.0 in a column with a blank
    return int(found[1]) if found else None
