"""The `math` scorer's side in a child process. Its parent keeps the deadline, so math-verify's own are off."""

import logging
import math
import os
import re
import sys
from itertools import groupby
from typing import Any

# The workspace is on a child's path, where a file such as `random.py` would be imported by sympy.
sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify  # noqa: E402

_MARKED = re.compile(r"(?<!\\)\$.*(?<!\\)\$|\\[(\[]|\\boxed|\\fbox", re.DOTALL)
_COMMAND = re.compile(r"\\(?:text|mbox|mathrm|begin|end)\w*\s*\{[^{}]*\}|\\[a-zA-Z]+")
_PROSE = re.compile(r"[^\W\d]{4}|[^\W\d]{2}\s+[^\W\d]{2}|[^\W\d\x00-\u036f\u0370-\u03ff]|\n")
_WORD, _LATEX = re.compile(r"[^\W\d]{2}"), re.compile(r"\\[a-zA-Z]|[\d)]\^")
_TARGETS = [LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig()]
_STATED = re.compile(r"(?is).*(?:answer(?: is\b:?|:)|答案[是为:：]+)(.+)")
SMALL = 1e-3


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


def compare(golden: str, output: str) -> tuple[str | None, str | None, bool]:
    """The answer that was found in each, as it was written, and whether they are equal."""
    golden, output = golden.rpartition("####")[2].strip(), output.strip()
    wanted = parse(golden if _MARKED.search(golden) else _as_formula(golden), _TARGETS, parsing_timeout=None)
    got = wanted if output == golden else parse(_answer_in(output), _TARGETS, parsing_timeout=None)
    is_equal = verify(wanted, got, timeout_seconds=None) and not _only_looks_equal(wanted, got)
    return str(wanted[-1]) if wanted else None, str(got[-1]) if got else None, is_equal


logging.disable()  # it warns that its deadlines are off
compare("x + 1", "1 + x")  # the parser's slow first use counts as loading, and not against an answer's deadline
