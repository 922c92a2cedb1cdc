"""Reads a judge's reply. Whatever is not plainly one verdict of its own is none."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from evalsweep.orchestrator.scoring.base import Verdict
from evalsweep.providers.records import Json

_OBJECT_START = re.compile(r'\{\s*"')
_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})|(\\)')
_MOST_OBJECTS = 200  # each may be read to the end of the text


def read_verdict(reply: str, candidate: str) -> Verdict | None:
    found = sole_object(reply, ("pass", "score"), candidate)
    if found is None:
        return None
    passed = found.get("pass")
    score = found.get("score", passed)
    if not (isinstance(score, int | float) and 0 <= score <= 1 and isinstance(passed, bool | None)):
        return None
    if (passed, score) in ((True, 0), (False, 1)):
        return None
    return Verdict(float(score), reason_in(found) or "the judge gave no reason", passed)


def reason_in(verdict: Json) -> str:
    reason = verdict.get("reason")
    return (
        reason.encode(errors="replace").decode() if isinstance(reason, str) else ""
    )  # half a character can't be stored


def sole_object(reply: str, keys: tuple[str, ...], *answers: str) -> Json | None:
    """The one JSON object in the reply that has any of `keys`, whatever prose or fence is around it.

    There is none if the rest of the reply holds part of another, or if one of the judged `answers` holds it too."""
    text = _mended(reply)
    for found, start, end in _objects(text):
        if found.keys().isdisjoint(keys):
            continue
        has_rival = re.search(rf"""["'](?:reason|{"|".join(keys)})\\?["']\s*:""", text[:start] + text[end:])
        return None if has_rival or any(_is_copied(found, text[start:end], one) for one in answers) else found
    return None


def _mended(text: str) -> str:
    """A backslash that starts no JSON escape, as in LaTeX or a path, stands for itself."""
    return _ESCAPE.sub(lambda found: "\\\\" if found[1] else found[0], text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats)  # not strict: a line break may be raw


def _objects(text: str) -> Iterator[tuple[Json, int, int]]:
    """Each object, inner ones too, with its start and end."""
    for opening in islice(_OBJECT_START.finditer(text), _MOST_OBJECTS):
        try:
            found, end = _DECODER.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        yield found, opening.start(), end


def _is_copied(verdict: Json, written: str, answer: str) -> bool:
    if _bare(written) in _bare(answer):
        return True
    flat = re.findall(r"\{[^{}]*\}", _mended(answer))
    return any(found == verdict for text in flat for found, _, _ in _objects(text))


def _bare(text: str) -> str:
    """Without what a quotation may change."""
    return re.sub(r"""[\s"'\\]""", "", text).casefold()
