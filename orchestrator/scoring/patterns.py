"""Users' regular expressions, which run under a deadline."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

import regex

from orchestrator.scoring.resources import Resources

T = TypeVar("T")
QUICK, DEADLINE = 0.005, 1.0  # seconds; `regex` raises TimeoutError where `re` would hang the sweep


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str, ignore_case: bool = False) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
    except regex.error as error:
        raise ValueError(f"Bad regular expression {pattern!r}: {error}") from None


async def extract(pattern: str, text: str, resources: Resources) -> str | None:
    """The first group of the last match, or all of that match if the pattern has no group."""

    def last(seconds: float) -> str | None:
        found = None
        for match in compile_pattern(pattern).finditer(_unix_lines(text), timeout=seconds, concurrent=seconds > QUICK):
            found = (match[1] or "") if match.re.groups else match[0]
        return found

    return await _in_time(last, resources)


async def search(pattern: regex.Pattern[str], text: str, resources: Resources) -> regex.Match[str] | None:
    def first(seconds: float) -> regex.Match[str] | None:
        return pattern.search(_unix_lines(text), timeout=seconds, concurrent=seconds > QUICK)

    return await _in_time(first, resources)


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n")  # or `$` would not match before a line's end


async def _in_time(work: Callable[[float], T], resources: Resources) -> T:
    try:
        return work(QUICK)
    except TimeoutError:  # too slow for the event loop, where it would hold up the calls
        return await resources.aside(partial(work, DEADLINE))
