"""Reads numbers as people and models write them, and compares them by value."""

import math
import re
from collections import deque
from collections.abc import Iterator
from decimal import Context, Decimal
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple
from unicodedata import normalize

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Comparing, ScoringContext, Verdict, quoted
from evalsweep.orchestrator.scoring.scorers import marks
from evalsweep.providers.records import NonNegative

EXACT = Context(prec=1000, traps=[])  # what can't be computed becomes NaN or infinity, and equals nothing
_THIN = "\u202f"
_DASHES = "‐‑‒–—―−﹣˗⁻➖"
# Applied in order, they leave one spelling of each sign, space and power. Each is tried only on text with one of the
# cues that come first, which are far quicker to look for.
_RESPELLINGS = [
    (["—"], r"(?<=\w)—(?=\d)", " "),  # this dash joins clauses
    ([": - ", "= - ", *_DASHES], rf"(?:(?<![\w)] )−|(?<=[:=] )-) (?=[$€£]?\d)|[{_DASHES}]", "-"),
    (["{,}", ",\\"], r"\{,\}|(?<=\d),\\[!,](?: (?=\d{3}))?", ","),
    (["\\,", "\\;", "\\:", "\\!", "\\ ", "\\thin", "~"], r"(?<=\d) ?(?:\\[,;:! ]|\\thinspace ?|~) ?(?=\d{3})", _THIN),
    (["\\!", "-\\", "\\$", "\\%"], r"\\!|(?<=-)\\[,;: ]|\\(?=[$%])", ""),
    (["\\"], r"\\[,;: ]|\\q?quad\b", " "),
    (["\\circ", "\\degree"], r"\^\s?(?:\{\\circ\}|\\circ)|\\degree", "°"),
    (["\\times", "\\cdot", *"·⋅∙✕"], r"\\times|\\cdot(?!s)|[·⋅∙✕]", "×"),
    (["\\approx"], r"\\approx", "≈"),
    (["**"], r"(?<=\d)\*\*(?=-?\d)", "^"),
    (["^"], r"\^(?:\{ ?([-+]?\d+) ?\}|\(([-+]?\d+)\))", r"^\1\2"),
    (["negative ", "minus "], r"(?i)(?<![\d)] )\b(?:negative|minus) (?=[$€£]?\d)", "-"),
    (["-**"], r"-\*\*(?=[$\d])", "**-"),
]
_NEEDS_WORK = ("\\", "{", "~", "^", "**", ": - ", "= - ", "`", "$$", "negative", "minus")
_SUPERSCRIPT = re.compile(r"[⁺⁻]?[⁰¹²³⁴-⁹]+")
_LATEX_FRACTION = re.compile(
    r"(?:(\d) ?)?(-?)\\[dtc]?frac ?(?:\{ ?(-?)([\d.,]+) ?\}|(\d)) ?(?:\{ ?(-?)([\d.,]+) ?\}|(\d))"
)
_FRACTION_SIGN = re.compile(r"(?:(\d) ?)?([¼-¾⅐-⅞])")

# What makes the number after it, or before it, part of something else: a root, a power, a sum, a time of day.
_FUNCTION = r"(?:sqrt|cbrt|log|ln|exp|sin|cos|tan|arc[a-z]{3})"
_OPERATOR = r"(?: \ ?(?:[+×÷/^]|\\div)\ ? | \ [-*]\  | [-*] )"
_SYMBOL_BEFORE = re.compile(
    rf"""(?: (?: [√∛∜π±∓^] | \w_ | \\(?:pi|pm|mp|overline|bar|dot) | \b{_FUNCTION} (?:_?\{{?\d+\}}?|\[\d\])?
               | \b(?:square|cube)\ root\ of ) \ ?[{{(\[]*
        | \\(?:[dtc]?frac|binom|sqrt) (?:{marks.BRACES})? \{{ (?:[^{{}}]|{marks.BRACES})*
        | (?: [\d)}}π] | \\pi | (?<![A-Za-z'’])[a-z] ) {_OPERATOR} \(*\$?
        | \d: | \d\ x\ | \d\ (?:plus|minus|times)[ ]
    ) \Z""",
    re.VERBOSE,
)
_SYMBOL_AFTER = re.compile(
    rf"""\ ?(?: [√∛∜π±^] | \\?(?:pi|{_FUNCTION})(?![a-z]) | \\(?:pm|[dtc]?frac|binom) )
    | \.?\d*\\(?:overline|bar|dot) | _\{{?\d | :\d | [abeinxyz] (?! [A-Za-z] | \ [A-Za-z] | \.\w )
    | (?: {_OPERATOR} | \ x\  ) \(*\$? (?: [\d√π\\] | [abeinxyz](?![A-Za-z]|\ [A-Za-z]) )""",
    re.VERBOSE,
)
_LEAD_IN = re.compile(
    r"""(?: [\s*_$€£¥₹"'(\[{~≈=:,] | (?:USD|EUR|GBP|INR|Rs\.?|US) | [A-Za-z]\w{0,11}\ ?[=≈] | 大?约
        | (?:about|around|approx\.?|[a-z]+ly|therefore|thus|indeed|then|still|just|equal\ to|either) \b )*+""",
    re.VERBOSE,
)
_WORKING = re.compile(r"(?:[^=≈,;A-Za-z]|[A-Za-z\\]++(?! [A-Za-z]{2}))*+[=≈]")  # as in "6 boxes * 7 ="
_OR = re.compile(r"[%$*]*(?:,? \(?or| to) (?:maybe |perhaps |possibly )?[$*]*|或者?")
_DENIED = re.compile(r"(?:\bnot|n['’]t|rather than|instead of) [$*]*\Z")
_CIRCUMSTANCE = re.compile(  # leads to a number that only says where, when or of what: "on the 7 dogs", "in 3 days"
    r"(?i)\b(?:the|these|those|all|his|her|its|their|on|in|for|after|over|across|among|during|within|per|every) "
    r"(?=\d[\d.,]*[ -](?!(?:or|to|and|dollars?|euros?|cents?)\b)[a-z]{2})"
    r"|^(?:with|at|if|when|both|from|by|[a-z]+ing(?: [a-z]+)?) [$€£]?"
)
_ASIDE = re.compile(r"(?i) \((?=[^()]*\)\W*$)| (?:because|since|given|assuming)\b")
_BOLD = re.compile(r"\*\*([^*\n]{1,60})\*\*")
_REVISED = re.compile(r"(?i)\A(?=[-$*\d.,/]+[^\s\d]?(?: \w+)?(?:[.!]|, not|$))|\b(?:it|that)(?:['’]s| is| should be) ")


class Reading(NamedTuple):
    """An answer as it was written. One that is symbolic, a sum or a hedge has no value."""

    value: Decimal | None
    written: str


@cache
def _pattern(point: str) -> re.Pattern[str]:
    groups = "[,'’\u00a0\u2009\u202f]" if point == "." else "[.'’ \u00a0\u2009\u202f]"
    point = re.escape(point)
    return re.compile(
        rf"""
        \b (?:USD|EUR|GBP|INR|JPY|CNY|CHF|CAD|AUD|Rs)
        | [A-Za-z]+ (?: \}}?\^-?\d+ | \d+(?:\.\d+)* )?  # H2O, v1.2 and cm^2 hold no number
        |
        (?P<minus> (?<![A-Za-z\d)%-]) - [$€£¥₹]? )?  # a hyphen, as in 3-5, is no sign
        (?: (?P<whole>\d{{1,9}}) \ (?=\d{{1,3}}/\d{{1,3}}(?![\d/])) )?  # 1 1/2
        (?P<digits>
            (?: \d{{1,3}} (?:{groups}\d\d){{0,6}} (?:{groups}\d{{3}}){{1,40}} (?!\d)
              # 3 100 may be two numbers, but 3 000 is one.
              | \d{{1,3}} (?= (?:\ \d{{3}}){{0,6}} \ 0\d\d (?!\d) ) (?:\ \d{{3}}){{1,40}} (?!\d)
              | \d+
            ) (?:{point}\d+)?
            | (?<![\w.,)]) {point}\d+
        )
        (?: [eE] (?P<exponent>[-+]?\d+)
          | \ *[×xX*]\ *10\^ (?P<tens>[-+]?\d+)
          | \^ (?P<power>-?\d+) (?!{point}\d)
          | / (?P<below>\d+(?:,\d{{3}})*(?:{point}\d+)?)
        )?
        """,
        re.VERBOSE,
    )


def _normalized(text: str) -> str:
    if text.isascii() and not any(map(text.lower().__contains__, _NEEDS_WORK)):  # most goldens, and many outputs
        return text
    if not (text := marks.undressed(text)).isascii():
        text = _SUPERSCRIPT.sub(lambda found: "^" + normalize("NFKC", found[0]), text)
    lowered = text.lower()
    for cues, theirs, ours in _RESPELLINGS:
        if any(map(lowered.__contains__, cues)) and (respelt := re.sub(theirs, ours, text)) != text:
            text, lowered = respelt, respelt.lower()
    if "frac" in text:
        text = _LATEX_FRACTION.sub(_plain_fraction, text)
    if text.isascii():
        return text
    return _FRACTION_SIGN.sub(lambda m: f"{m[1] + ' ' if m[1] else ''}{normalize('NFKC', m[2])}", text).replace(
        "⁄", "/"
    )


def _plain_fraction(found: re.Match[str]) -> str:
    whole, outer, upper, above, digit_above, lower, below, digit_below = found.groups("")
    fraction = f"{above or digit_above}/{below or digit_below}"
    if whole and (outer or upper or lower):
        return f"{whole} - {fraction}"
    return f"{whole} {fraction}" if whole else "-" * (len(outer + upper + lower) % 2) + fraction


def _numbers(text: str, point: str) -> Iterator[re.Match[str]]:
    return (match for match in _pattern(point).finditer(text) if match["digits"])


def _last_numbers(text: str, point: str, count: int) -> list[re.Match[str]]:
    """No number spans two lines, so the earlier ones need not be read."""
    found: list[re.Match[str]] = []
    end = len(text)
    while len(found) < count and end > 0:
        start = text.rfind("\n", 0, end) + 1
        found[:0] = deque((match for match in _pattern(point).finditer(text, start, end) if match["digits"]), count)
        end = start - 1
    return found[-count:]


def _value(match: re.Match[str], point: str) -> Decimal:
    def plain(digits: str) -> str:
        return digits if digits.isdecimal() else re.sub(rf"[^\d{point}]", "", digits).replace(point, ".")

    value = EXACT.create_decimal(f"{plain(match['digits'])}e{match['exponent'] or match['tens'] or 0}")
    if match["power"]:
        value = EXACT.power(value, EXACT.create_decimal(match["power"][:12]))
    if match["below"]:
        value = EXACT.divide(value, EXACT.create_decimal(plain(match["below"])))
    if match["whole"]:
        value = EXACT.add(value, Decimal(match["whole"]))
    return EXACT.minus(value) if match["minus"] else value


def answer_in(output: str, point: str = ".") -> Reading | None:
    """The first of these decides: a change of mind, a marked answer, the one bold number in the last sentence that has
    numbers, and the last number that is not denied. A box that holds no number leaves only the other marks."""
    text = _normalized(output)
    seen: list[marks.Mark] = []

    def read(mark: marks.Mark) -> Reading | None:
        seen.append(mark)
        return _at_mark(mark, text, point)

    if (found := marks.marked(text, read)) is None:
        if re.search(r"\\boxed\s*\{\s*[^\s}]", text):
            return None
        return _stated(_closing_sentence(text, seen[-1]) if seen else "", point) or _unmarked(text, point)
    if thoughts := marks.second_thoughts(text, found.mark.start, lambda part: _count(part, point)):
        rest, is_withdrawn = thoughts
        if again := marks.marked(rest, lambda mark: _at_mark(mark, rest, point)):
            found = again
        elif is_withdrawn:
            return _unmarked(rest, point)
        elif (said := _REVISED.search(marks.sentence_after(rest, 0))) and (new := _leading(rest[said.end() :], point)):
            return new
    if len({reading.value for reading in found.readings}) > 1:
        return Reading(None, " or ".join(reading.written for reading in found.readings))
    return found.readings[0]


def _count(text: str, point: str) -> int:
    return len({_value(match, point) for match in islice(_numbers(text, point), 100)})


def _at_mark(mark: marks.Mark, text: str, point: str) -> Reading | None:
    if mark.is_enclosed:
        return _enclosed(mark.text, point)
    sentence = marks.sentence_after(mark.text.lstrip("$ \n"), 0)
    if re.match(r"1[.)] \S", mark.text) and "\n" in text[mark.end : mark.end + 5]:
        return None  # the first step of a list
    if "\\boxed" in sentence:
        return None  # the box is a mark of its own
    if not mark.is_final:
        later = text[mark.end : mark.end + 10 * marks.REACH].partition(sentence or " ")[2]
        if (mark.is_supposed and re.search(r"\d", later)) or ("=" in sentence and "=" in later):
            return None  # the working goes on
    return _leading(sentence, point) or (_stated(sentence, point) if mark.is_final else None)


def _closing_sentence(text: str, mark: marks.Mark) -> str:
    """The sentence after a plain mark, unless a number follows it, since it may then only begin the working."""
    sentence = marks.sentence_after(mark.text, 0)
    return "" if not sentence or re.search(r"\d", text[mark.end :].partition(sentence)[2]) else sentence


def _stated(sentence: str, point: str) -> Reading | None:
    """The number that a marked sentence states: its last, apart from those in a reason, an aside or a circumstance."""
    if not sentence:
        return None
    for aside in _ASIDE.finditer(sentence):
        if _count(sentence[: aside.start()], point) and not re.search(r"\b(?:or|so)\b", sentence[aside.end() :]):
            sentence = sentence[: aside.start()]
            break
    given = {found.end() for found in _CIRCUMSTANCE.finditer(sentence)}
    starts = [number.start() for number in _numbers(sentence, point)]
    last = max(set(starts) - given, default=len(sentence))
    end = next((start for start in starts if start > last), len(sentence))
    if ", " in sentence[last:end]:  # a later clause, whose circumstance may be what was asked
        end = len(sentence)
    return _unmarked(sentence[:end], point) or _unmarked(sentence, point)


def _enclosed(text: str, point: str) -> Reading | None:
    if len(re.findall(r"[=≈]", text)) < 2 or "," not in text:  # "x = 1, y = 2" is two answers
        text = re.split(r"[=≈]", text)[-1]
    text = _grouped(re.sub(r"^\s*- +", "-", text).strip())
    found = list(_numbers(text, point))
    if not found:
        return None
    if re.search(r"\d!|[<>≤≥≠]|\\[lgn]eq?\b", text):  # in prose these may be punctuation
        return Reading(None, text)
    if len(found) > 1 and not re.fullmatch(
        r"(?!.*\b(?:and|or)\b)[^,]*[A-Za-z]{2}.*", text[found[0].end() : found[1].start()]
    ):
        return Reading(None, text)
    return _reading(found[0], point)


def _grouped(text: str) -> str:
    """Where one answer must stand, 12 500 is one number."""
    return re.sub(r"(?<=\d) (?=\d{3}(?![\d/]))", _THIN, text)


def _leading(text: str, point: str) -> Reading | None:
    """The number that the text starts with, or the result of the sum that it starts with."""
    text = _grouped(marks.sentence_after(text, 0))
    start = _LEAD_IN.match(text).end()  # type: ignore[union-attr]
    first = next(_numbers(text, point), None)
    if first is None or (first.start() > start and not _SYMBOL_BEFORE.search(text, start, first.start())):
        return None
    reading = _reading(first, point)
    is_sum = reading.value is None or re.match(r" \w+ [-+×*/x] ", text[first.end() :])
    if is_sum and (working := _WORKING.match(text, first.end())):
        return _leading(text[working.end() :], point)
    second = next(_numbers(text[first.end() :], point), None)
    if second and _is_hedge(reading, second.string[: second.start()], _reading(second, point)):
        return Reading(None, text[first.start() : first.end() + second.end()])
    return reading


def _is_hedge(one: Reading, between: str, other: Reading) -> bool:
    """A share and its percentage are one answer."""
    if one.value is None or other.value is None or not _OR.fullmatch(between):
        return False
    return one.value not in (other.value, EXACT.multiply(other.value, 100), EXACT.divide(other.value, 100))


def _unmarked(text: str, point: str) -> Reading | None:
    last = _last_numbers(text, point, 3)
    while last and _DENIED.search(text, max(0, last[-1].start() - 20), last[-1].start()):
        last.pop()
    if not last:
        return None
    sentence = marks.sentence_before(text, last[-1].start()) + marks.sentence_after(text, last[-1].start())
    bold = [match for part in _BOLD.finditer(sentence) for match in _numbers(part[1], point)]
    if (
        len(bold) == 1
        and "=" not in sentence.rpartition("**")[2]
        and not re.match(r"[-#\s]*\*\*[^*]*(?::\*\*|\*\*:)", sentence)
    ):
        return _reading(bold[0], point)
    reading = _reading(last[-1], point)
    between = text[last[-2].end() : last[-1].start()] if len(last) > 1 else ""
    is_range = between.rstrip("$") == " and " and text.endswith(("between ", "between $"), 0, last[-2].start())
    is_choice = _OR.fullmatch(between) and " to " not in between
    if is_range or (is_choice and _is_hedge(_reading(last[-2], point), between, reading)):
        return Reading(None, text[last[-2].start() : last[-1].end()])
    return reading


def _reading(match: re.Match[str], point: str) -> Reading:
    text, (start, end) = match.string, match.span()
    before, after = _SYMBOL_BEFORE.search(text, max(0, start - 80), start), _SYMBOL_AFTER.match(text, end)
    if not (before or after):
        return Reading(_value(match, point), match[0])
    rest = re.match(r"[^\s$*]{0,40}", text[(after.end() if after else end) :][:40])
    whole = text[before.start() if before else start : after.end() if after else end] + (rest[0] if rest else "")
    return Reading(None, whole.rstrip(".,;"))


def _symbols(written: str) -> str:
    """One spelling for √2, sqrt(2) and LaTeX's root."""
    return re.sub(r"[\s\\{}()$]", "", written).replace("sqrt", "√").replace("pi", "π")


@lru_cache(maxsize=4096)
def _golden(wanted: str, point: str) -> Reading:
    text = _normalized(wanted.rpartition("####")[2])  # GSM8K puts its working first
    found = list(islice(_numbers(text, point), 2))
    if len(found) != 1 or not _value(found[0], point).is_finite():
        hint = f" The decimal mark is '{point}'; `decimal` changes it." if len(found) > 1 else ""
        raise ValueError(f"{quoted(wanted)} is not one number.{hint}")
    return _reading(found[0], point)


class Number(Comparing, tag="number", kw_only=True):
    """The number that the output gives as its answer has the value of `value` or the golden."""

    tolerance: NonNegative = 0.0
    relative_tolerance: NonNegative = 0.0
    decimal: Literal[".", ","] = "."

    reads_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not math.isfinite(self.tolerance + self.relative_tolerance):
            raise ValueError("A tolerance must be finite.")
        if self.literal is not None:
            _golden(self.literal, self.decimal)

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            _golden(self.wanted(case), self.decimal)

    def class_of(self, text: str, is_golden: bool) -> str | None:
        if (found := _golden(text, self.decimal) if is_golden else answer_in(text, self.decimal)) is None:
            return None
        if found.value is None:
            return _symbols(found.written)
        value = EXACT.add(EXACT.normalize(found.value), 0)  # 2E+1 becomes 20, and -0 becomes 0
        return str(value)

    async def measure(self, context: ScoringContext) -> Verdict:
        wanted, spelling = _golden(self.wanted(context.case), self.decimal)
        data = context.selected
        are_many = isinstance(data, list) and len(data) > 1 and not all(isinstance(item, str) for item in data)
        if are_many or isinstance(data, dict):  # its last number would be a guess
            return Verdict(0.0, f"expected {quoted(spelling)}, got {quoted(context.output)}, which is not one number")
        answer = await context.compute(lambda: answer_in(context.output, self.decimal))
        if answer is None:
            return Verdict(0.0, f"expected {quoted(spelling)}, got no number", doubt="unparsed")
        got, written = answer
        if wanted is None and _symbols(written) == _symbols(spelling):
            return Verdict(1.0, f"{quoted(written)} is written as {quoted(spelling)}")
        if wanted is None or got is None:
            which = ", which is not one number" * (wanted is not None)
            return Verdict(0.0, f"expected {quoted(spelling)}, got {quoted(written)}{which}")
        relative = EXACT.multiply(Decimal(str(self.relative_tolerance)), wanted.copy_abs())
        allowed = max(Decimal(str(self.tolerance)), relative)
        if got.is_finite() and EXACT.subtract(got, wanted).copy_abs() <= allowed:
            relation = "equals" if got == wanted else f"is within {float(allowed):g} of"
            return Verdict(1.0, f"{quoted(written)} {relation} {quoted(spelling)}")
        return Verdict(0.0, f"expected {quoted(spelling)}, got {quoted(written)}")
