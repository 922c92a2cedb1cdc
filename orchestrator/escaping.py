"""Keeps users' and models' text as text in a terminal, a spreadsheet or a Markdown table."""

import json
import re
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def plain(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def printable(text: str) -> str:
    """Control characters, which a terminal would obey and XML can't hold, are spelt out."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def for_spreadsheet(value: Any) -> str:
    """A leading apostrophe keeps text from being run as a formula. Numbers stay numbers."""
    text = plain(value).replace("\x00", "\\x00")
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and not _NUMBER.fullmatch(text) else text


def for_markdown(value: Any) -> str:
    text = printable(plain(value)).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKDOWN.sub(r"\\\g<0>", text).replace("\n", "<br>")


def markdown_table(columns: list[str], rows: list[list[Any]]) -> str:
    lines = [[*map(for_markdown, columns)], ["---"] * len(columns), *([*map(for_markdown, row)] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: _character_start(text, most - 1)] + "…"


def without_middle(text: str, most: int, around: str = " ") -> str:
    """A long text's start and its end, where the answer is, and between them how much is left out."""
    if len(text) <= most:
        return text
    start, end = _character_start(text, most // 2), _character_start(text, len(text) - (most - most // 2))
    extra = end - start
    return f"{text[:start]}{around}… {extra:,} character{'s' * (extra != 1)} left out …{around}{text[end:]}"


def _character_start(text: str, index: int) -> int:
    """Moves back to the start of what a reader takes for one character, such as a flag or a letter with its accent."""
    if index <= 0 or text[index - 1 : index + 1].isascii():
        return index
    import regex  # slow to load

    return max(found.start() for found in regex.finditer(r"\X", text, pos=max(0, index - 32), endpos=index + 1))
