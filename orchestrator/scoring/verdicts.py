"""Reads a judge's reply. Whatever is not plainly a verdict of its own is none."""

import json
import re
from contextlib import suppress
from typing import Any

from evalsweep.orchestrator.scoring.base import Verdict
from evalsweep.orchestrator.scoring.structured import unfenced
from evalsweep.providers.records import Json

_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")


def read_verdict(reply: str, candidate: str) -> Verdict | None:
    """The reply must be one object, bare or fenced. One found in prose could be a quotation."""
    text = unfenced(reply)
    try:
        found = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return None
    if not isinstance(found, dict):
        return None
    passed, reason = found.get("pass"), found.get("reason")
    score = found.get("score", passed)
    if not (isinstance(score, int | float) and 0 <= score <= 1 and isinstance(passed, bool | None)):
        return None
    if (passed, score) in ((True, 0), (False, 1)) or _is_copied(text, found, candidate):
        return None
    return Verdict(float(score), reason if reason and isinstance(reason, str) else "the judge gave no reason", passed)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _is_copied(text: str, verdict: Json, candidate: str) -> bool:
    for match in _FLAT_OBJECT.finditer(candidate):
        with suppress(ValueError, RecursionError):
            if json.loads(match[0]) == verdict:
                return True
    return "".join(text.split()) in "".join(candidate.split())
