"""Regular expressions as JavaScript reads them without flags, respelled for the `regex` package."""

import re
from functools import lru_cache

from evalsweep.orchestrator.errors import first_repeated
from evalsweep.orchestrator.scoring.patterns import LONGEST

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_CLASSES = {
    "d": "[0-9]",
    "D": "[^0-9]",
    "w": r"[0-9A-Za-z_]",
    "W": r"[^0-9A-Za-z_]",
    "s": f"[{_SPACE}]",
    "S": f"[^{_SPACE}]",
}
_MARKS = {"^": r"\A", "$": r"\Z", ".": r"[^\n\r\u2028\u2029]", r"\b": r"(?a:\b)", r"\B": r"(?a:(?!\b))"}
_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|c[A-Za-z]|[0-3][0-7]{0,2}|[4-7][0-7]?|.)"
_PIECE = re.compile(
    r"(?P<repeat>(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??)|(?P<group>\((?:\?(?:[:=!]|<[=!]|<\w+>|i:))?)"
    rf"|(?P<set>\[(?:\\.|[^\]\\])*+(?P<closed>\])?)|(?P<back>\\[1-9][0-9]{{0,8}}|\\k<\w+>)|{_ESCAPE}|.",
    re.DOTALL,
)
_IN_SET = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)


def in_units(text: str) -> str:
    """JavaScript counts a character beyond U+FFFF, such as an emoji, as two."""

    def pair(found: re.Match[str]) -> str:
        high, low = divmod(ord(found[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return re.sub("[\U00010000-\U0010ffff]", pair, text)


def _character(piece: str) -> str:
    """One that is written as itself or as an escape. An escape that means nothing, such as `\\A`, is its letter."""
    if len(piece) > 1:
        kind, rest = piece[1], piece[2:]
        if kind in "01234567":
            piece = chr(int(piece[1:], 8))
        elif rest:
            piece = chr(ord(rest) % 32 if kind == "c" else int(rest, 16))
        else:
            piece = dict(zip("bfnrtv", "\b\f\n\r\t\v", strict=True)).get(kind, kind)
    return piece if piece.isascii() and piece.isalnum() else f"\\u{ord(piece):04x}"


def _set(piece: str) -> str:
    inner, is_negated = piece[1:-1].removeprefix("^"), piece[1] == "^"
    items = []
    for first, last in _IN_SET.findall(inner):
        ends = [_CLASSES.get(end[1:]) or _character(end) for end in (first, last) if end]
        items.append((r"\-" if any(end.startswith("[") for end in ends) else "-").join(ends))
    if not items:
        return r"[\s\S]" if is_negated else "(?!)"
    return f"[{'^' * is_negated}{''.join(items)}]"


@lru_cache(maxsize=1024)
def respelled(pattern: str) -> str:
    """For text that is `in_units`. Raises ValueError for what JavaScript would refuse, such as `(?i)` or `a++`."""
    if len(pattern) > LONGEST:
        raise ValueError(f"{pattern[:60]!r} is over the limit of {LONGEST:,} characters.")
    pieces, can_repeat = list(_PIECE.finditer(in_units(pattern))), False
    groups = [piece[0] for piece in pieces if piece["group"] and piece[0][-1] in "(>"]
    if "|" not in pattern and first_repeated(group for group in groups if group != "("):
        raise ValueError(f"Bad regular expression {pattern[:200]!r}: two groups have the same name")
    spelled = ["(?V1-f)"]  # for sets within sets
    for piece in pieces:
        text = piece[0]
        if (piece["repeat"] and not can_repeat) or text == "\\" or (piece["set"] and not piece["closed"]):
            raise ValueError(f"Bad regular expression {pattern[:200]!r}: JavaScript refuses its {text[:20]!r}")
        can_repeat = not (piece["repeat"] or piece["group"] or text in ("^", "$", "|", r"\b", r"\B"))
        if piece["repeat"] or piece["group"] or text in ")|":
            spelled.append(text)
        elif piece["set"]:
            spelled.append(_set(text))
        elif piece["back"] and (f"(?{text[2:]}" in groups if text[1] == "k" else int(text[1:]) <= len(groups)):
            name = text.removeprefix("\\").removeprefix("k").strip("<>")
            spelled.append(rf"(?({name})\g<{name}>)")  # a group that took no part matches nothing, and does not fail
        elif piece["back"]:
            spelled += map(_character, re.findall(f"{_ESCAPE}|.", text))
        else:
            spelled.append(_MARKS.get(text) or _CLASSES.get(text[1:]) or _character(text))
    return "".join(spelled)
