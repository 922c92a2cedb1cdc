"""Reads numbers as people and models write them, and compares them by value."""

import math
import re
from collections import deque
from decimal import Context, Decimal
from functools import cache
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Comparing, ScoringContext, Verdict, quoted
from evalsweep.providers.records import NonNegative

EXACT = Context(prec=1000, traps=[])  # what can't be computed becomes NaN or infinity, and equals nothing
_LATEX_FRACTION = re.compile(r"(\d?)\\[dt]?frac\{(-?[\d.]+)\}\{([\d.]+)\}")
_FRACTION_SIGN = re.compile(r"(\d?)([¼-¾⅐-⅞])")
_SPELLINGS = {"−": "-", "–": "-", "－": "-", "{,}": ",", r"\,": "\u202f", r"\$": "$", r"\times": "×"}


@cache
def _pattern(point: str) -> re.Pattern[str]:
    groups = "[,'’\u00a0\u2009\u202f]" if point == "." else "[.'’ \u00a0\u2009\u202f]"
    point = re.escape(point)
    return re.compile(
        rf"""
        \b (?:USD|EUR|GBP|INR|JPY|CNY|CHF|CAD|AUD|Rs)
        | [A-Za-z]+ (?: \^\{{?-?\d+ | \d+(?:\.\d+)* )?  # H2O, v1.2 and cm^2 hold no number
        |
        (?P<minus> (?<![A-Za-z\d)%-]) - [$€£¥₹]? )?  # a hyphen, as in 3-5, is no sign
        (?: (?P<whole>\d{{1,9}}) \ (?=\d\d?/\d\d?(?![\d/])) )?  # 1 1/2
        (?P<digits>
            (?: \d{{1,3}} (?:{groups}\d\d){{0,6}} (?:{groups}\d{{3}}){{1,40}} (?!\d)
              # 3 100 may be two numbers, but 3 000 is one.
              | \d{{1,3}} (?= (?:\ \d{{3}}){{0,6}} \ 0\d\d (?!\d) ) (?:\ \d{{3}}){{1,40}} (?!\d)
              | \d+
            ) (?:{point}\d+)?
            | (?<![\w.,)]) {point}\d+
        )
        (?: [eE] (?P<exponent>[-+]?\d+)
          | \ ?[×x*]\ ?10\^\{{? (?P<tens>[-+]?\d+)
          | \^\{{? (?P<power>-?\d+)
          | / (?P<below>\d+(?:{point}\d+)?)
        )?
        """,
        re.VERBOSE,
    )


def numbers_in(text: str, point: str = ".", last: int | None = None) -> list[tuple[Decimal, str]]:
    """The value and spelling of each number, or of the `last` few. `point` is the decimal mark."""
    for theirs, ours in _SPELLINGS.items():
        text = text.replace(theirs, ours)
    text = _LATEX_FRACTION.sub(lambda m: f"{m[1] and m[1] + ' '}{m[2]}/{m[3]}", text)
    text = _FRACTION_SIGN.sub(lambda m: f"{m[1] and m[1] + ' '}{normalize('NFKC', m[2]).replace('⁄', '/')}", text)
    matches = deque((match for match in _pattern(point).finditer(text) if match["digits"]), last)
    return [(_value(match, point), match[0]) for match in matches]


def _value(match: re.Match[str], point: str) -> Decimal:
    def plain(digits: str) -> str:
        return re.sub(rf"[^\d{point}]", "", digits).replace(point, ".")

    value = EXACT.create_decimal(f"{plain(match['digits'])}e{match['exponent'] or match['tens'] or 0}")
    if match["power"]:
        value = EXACT.power(value, EXACT.create_decimal(match["power"][:12]))
    if match["below"]:
        value = EXACT.divide(value, EXACT.create_decimal(plain(match["below"])))
    if match["whole"]:
        value = EXACT.add(value, Decimal(match["whole"]))
    return EXACT.minus(value) if match["minus"] else value


class Number(Comparing, tag="number", kw_only=True):
    """The last number in the output has the value of `value` or the golden."""

    tolerance: NonNegative = 0.0
    relative_tolerance: NonNegative = 0.0
    decimal: Literal[".", ","] = "."

    def __post_init__(self) -> None:
        super().__post_init__()
        if not math.isfinite(self.tolerance + self.relative_tolerance):
            raise ValueError("A tolerance must be finite.")
        if self.value is not None:
            self._read(self.value)

    def _read(self, wanted: str) -> tuple[Decimal, str]:
        found = numbers_in(wanted.rpartition("####")[2], self.decimal, 2)  # GSM8K puts its working first
        if len(found) != 1 or not found[0][0].is_finite():
            hint = f" The decimal mark is '{self.decimal}'; `decimal` changes it." if len(found) > 1 else ""
            raise ValueError(f"{quoted(wanted)} is not one number.{hint}")
        return found[0]

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            self._read(self.wanted(case))

    async def measure(self, context: ScoringContext) -> Verdict:
        wanted, spelling = self._read(self.wanted(context.case))
        last = await context.compute(lambda: numbers_in(context.output, self.decimal, 1))
        if not last:
            return Verdict(0.0, f"expected {quoted(spelling)}, got no number")
        got, written = last[0]
        relative = EXACT.multiply(Decimal(str(self.relative_tolerance)), wanted.copy_abs())
        allowed = max(Decimal(str(self.tolerance)), relative)
        if got.is_finite() and EXACT.subtract(got, wanted).copy_abs() <= allowed:
            relation = "equals" if got == wanted else f"is within {float(allowed):g} of"
            return Verdict(1.0, f"{quoted(written)} {relation} {quoted(spelling)}")
        return Verdict(0.0, f"expected {quoted(spelling)}, got {quoted(written)}")
