"""Users' regular expressions, which run under a deadline."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, TypeVar

from evalsweep.orchestrator.scoring.resources import Resources

if TYPE_CHECKING:
    import regex

T = TypeVar("T")
QUICK, DEADLINE = 0.005, 1.0  # seconds; `regex` raises TimeoutError where `re` would hang the sweep
LONGEST = 100_000  # with counted repeats written out, as `regex` does when it compiles, under no deadline
_PIECE = re.compile(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{\s*(?P<times>[0-9]{1,20})[0-9,\s]*\}|.")


def _written_out(pattern: str) -> int:
    """How many pieces the pattern has once `(ab){3}` is `ababab`."""
    groups, last = [0], 0
    for piece in _PIECE.finditer(pattern):
        if piece["times"]:
            groups[-1] += last * max(int(piece["times"]) - 1, 0)
        elif piece[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() if piece[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str, ignore_case: bool = False) -> "regex.Pattern[str]":
    import regex  # slow, and most runs have no pattern

    if len(pattern) > LONGEST or _written_out(pattern) > LONGEST:
        raise ValueError(f"With its repeats written out, {pattern[:60]!r} is over the limit of {LONGEST:,} characters.")
    try:
        return regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
    except (regex.error, RecursionError) as error:
        raise ValueError(f"Bad regular expression {pattern[:200]!r}: {error}") from None


def last_match(pattern: str, text: str, seconds: float) -> str | None:
    """The first group of the last match, or all of that match if the pattern has no group."""
    found = None
    for match in compile_pattern(pattern).finditer(unix_lines(text), timeout=seconds, concurrent=seconds > QUICK):
        found = (match[1] or "") if match.re.groups else match[0]
    return found


async def extract(pattern: str, text: str, resources: Resources) -> str | None:
    return await _in_time(partial(last_match, pattern, text), resources)


async def search(pattern: "regex.Pattern[str]", text: str, resources: Resources) -> "regex.Match[str] | None":
    def first(seconds: float) -> "regex.Match[str] | None":
        return pattern.search(text, timeout=seconds, concurrent=seconds > QUICK)

    return await _in_time(first, resources)


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n")  # or `$` would not match before a line's end


async def _in_time(work: Callable[[float], T], resources: Resources) -> T:
    try:
        return work(QUICK)
    except TimeoutError:  # too slow for the event loop, where it would hold up the calls
        try:
            return await resources.aside(partial(work, DEADLINE))
        except MemoryError:  # endless recursion can fill the engine's stack before the deadline
            raise TimeoutError from None
