"""Users' regular expressions, which run under a deadline."""

from functools import lru_cache

import regex

DEADLINE = 1.0  # seconds; `regex` raises TimeoutError where `re` would hang the sweep


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str, ignore_case: bool = False) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
    except regex.error as error:
        raise ValueError(f"Bad regular expression {pattern!r}: {error}") from None


def extract(pattern: str, text: str) -> str | None:
    """The first group of the last match, or all of that match if the pattern has no group."""
    found = None
    for match in compile_pattern(pattern).finditer(text.replace("\r\n", "\n"), timeout=DEADLINE):
        found = (match[1] or "") if match.re.groups else match[0]
    return found
