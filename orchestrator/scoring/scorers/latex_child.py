"""The `math` scorer's side in a child process. Its parent keeps the deadline, so math-verify's own are off."""

import logging
import math
import os
import re
import sys
from dataclasses import replace
from itertools import groupby
from typing import Any
from unicodedata import normalize

# The workspace is on a child's path, where a file such as `random.py` would be imported by sympy.
sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify  # noqa: E402

_MARKED = re.compile(r"(?<!\\)\$.*(?<!\\)\$|\\[(\[]|\\boxed|\\fbox", re.DOTALL)
_COMMAND = re.compile(r"\\(?:text|mbox|mathrm|begin|end)\w*\s*\{[^{}]*\}|\\[a-zA-Z]+")
_PROSE = re.compile(r"[^\W\d]{4}|[^\W\d]{2}\s+[^\W\d]{2}|[^\W\d\x00-\u036f\u0370-\u03ff]|\n")
_WORD, _LATEX = re.compile(r"[^\W\d]{2}"), re.compile(r"\\[a-zA-Z]|[\d)]\^|\d[:_]\{?\d")
_TARGETS = [LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig()]
_STATED = re.compile(r"(?is).*(?:answer(?: is\b:?|:)|答案[是为:：]+)(.+)")
SMALL = 1e-3
_GROUPED = re.compile(r"(?:(?<=\d)\\,|(?<![^{$])\d{1,3} )\d{3}(?: \d{3})*(?![\d/])")
_SUBSCRIPT = re.compile(r"(?<=\d)[₀-₉]+")
# math-verify takes the first of these for a division or a subtraction, and drops the others. So two answers that both
# have one must have the same.
_NOTATIONS = [
    re.compile(r"^\d\d?:[0-5]\d\b|^\d+(?::\d+){2,}|^\d{4}-\d\d?-\d\d?$|^\d\d?/\d\d?/\d{4}$"),  # a time or a date
    re.compile(r"(?<=\d)_\{?(\d+)"),  # a base
    re.compile(r"^0[box]\w+$"),
    re.compile(r"\d\W*(?:text\w*\W*)?([ap])\.? ?m\b"),
    re.compile(r"\d ?\\text\w*\{[^{}]*\}\W*(\d+) ?\\text"),  # as in 2 hours 15 minutes
]
_WITH_UNITS = [replace(_TARGETS[0], normalization_config=replace(_TARGETS[0].normalization_config, units=False))]


def _respelt(text: str) -> str:
    """math-verify would add up `12\\,500`, and drop the base of `101₂`."""
    text = _GROUPED.sub(lambda found: re.sub(r"\D", "", found[0]), text)
    return _SUBSCRIPT.sub(lambda found: f"_{{{normalize('NFKC', found[0])}}}", text)


def _as_formula(text: str) -> str:
    """Outside delimiters, math-verify looks only for numbers, and would read `2\\sqrt{3}` as 2."""
    text = re.sub(r"^(-?[\d.]+)[eE]([-+]?\d+)$", r"\1\\times10^{\2}", text.strip("*$.。 "))
    return rf"\boxed{{{text}}}"


def _answer_in(output: str) -> str:
    if _MARKED.search(output):
        return output
    stated = (match[1] if (match := _STATED.match(output)) else output).strip("* \n")
    return _as_formula(stated) if stated and not _is_prose(stated) else "\n".join(map(_delimited, output.split("\n")))


def _is_prose(text: str) -> bool:
    return bool(_PROSE.search(_COMMAND.sub("", text)))


def _delimited(line: str) -> str:
    """With delimiters around each formula that stands bare between words, as in `It is 2\\pi long`."""
    pieces = []
    for is_words, tokens in groupby(line.split(), lambda token: bool(_WORD.search(_COMMAND.sub("", token)))):
        text = " ".join(tokens)
        pieces.append(text if is_words or not _LATEX.search(text) else f"${text.strip('*.,;:')}$")
    return " ".join(pieces)


def _only_looks_equal(wanted: list[Any], got: list[Any]) -> bool:
    """math-verify rounds to six decimals, and reads a word as a product, so that `east` would equal `seat`."""
    one, other = (re.sub(r"^\\text\{(.*)\}$", r"\1", str(found[-1])).casefold() for found in (wanted, got))
    if min(len(one), len(other)) > 3 and one.isalpha() and other.isalpha():
        return one != other
    try:
        first, second = float(wanted[0]), float(got[0])
    except (TypeError, ValueError, OverflowError):
        return False
    return abs(first) < SMALL and not math.isclose(first, second, rel_tol=SMALL) and "%" not in one + other


def _differ_in_notation(*texts: str) -> bool:
    if not all(re.search(r"\d[:_/-]\{?\d|0[box]|\\text|(?i:[ap]\.? ?m\b)", text) for text in texts):
        return False  # which spares most answers a second reading
    read = [parse(text, _WITH_UNITS, parsing_timeout=None) for text in texts]
    written = [re.sub(r"^\\text\{", "", str(found[-1])).casefold() if found else "" for found in read]
    for notation in _NOTATIONS:
        one, other = ([re.sub(r"\b0+(?=\d)", "", part) for part in notation.findall(text)] for text in written)
        if one and other and one != other:
            return True
    return False


def compare(golden: str, output: str) -> tuple[str | None, str | None, bool]:
    """The answer that was found in each, as it was written, and whether they are equal."""
    golden, output = _respelt(golden.rpartition("####")[2].strip()), _respelt(output.strip())
    formula = golden if _MARKED.search(golden) else _as_formula(golden)
    answer = formula if output == golden else _answer_in(output)
    wanted = parse(formula, _TARGETS, parsing_timeout=None)
    got = wanted if answer == formula else parse(answer, _TARGETS, parsing_timeout=None)
    is_equal = verify(wanted, got, timeout_seconds=None)
    is_equal = is_equal and not (_only_looks_equal(wanted, got) or _differ_in_notation(formula, answer))
    return str(wanted[-1]) if wanted else None, str(got[-1]) if got else None, is_equal


logging.disable()  # it warns that its deadlines are off
compare("x + 1", "1 + x")  # the parser's slow first use counts as loading, and not against an answer's deadline
