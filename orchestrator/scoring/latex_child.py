"""The `math` scorer's side in a child process. Its parent keeps the deadline, so math-verify's own are off."""

import os
import re
import sys
from typing import Any

# The workspace is on a child's path, where a file such as `random.py` would be imported by sympy.
sys.path[:] = [entry for entry in sys.path if entry != os.getcwd()]

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify  # noqa: E402

_MARKED = re.compile(r"(?<!\\)\$.*(?<!\\)\$|\\[(\[]|\\boxed|\\fbox", re.DOTALL)
_COMMAND = re.compile(r"\\(?:text|mbox|mathrm|begin|end)\w*\s*\{[^{}]*\}|\\[a-zA-Z]+")
_PROSE = re.compile(r"[^\W\d]{4}|[^\W\d]{2}\s+[^\W\d]{2}|[^\W\d\x00-\u036f\u0370-\u03ff]|\n")
_TARGETS = [LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig()]


def _parsed(text: str, is_formula: bool) -> list[Any]:
    """Outside delimiters, math-verify looks only for numbers, and would read `2\\sqrt{3}` as 2."""
    if is_formula and not _MARKED.search(text):
        text = rf"\boxed{{{text.removeprefix('$').removesuffix('.')}}}"
    return list(parse(text, _TARGETS, parsing_timeout=None))


def compare(golden: str, output: str) -> tuple[str | None, str | None, bool]:
    """The answer that was found in each, as it was written, and whether they are equal."""
    golden, output = golden.rpartition("####")[2].strip(), output.strip()
    wanted = _parsed(golden, is_formula=True)
    is_bare = output == golden or not _PROSE.search(_COMMAND.sub("", output))
    got = _parsed(output, is_bare) if output else []
    is_equal = verify(wanted, got, timeout_seconds=None)
    return str(wanted[-1]) if wanted else None, str(got[-1]) if got else None, is_equal


compare("x + 1", "1 + x")  # the parser's slow first use counts as loading, and not against an answer's deadline
