"""Tells when a table's first row is a case, which would be lost if it were taken for the header."""

import re
from collections.abc import Collection, Set

from evalsweep.orchestrator.templates import identifier

ADVICE = (
    "If that row is a case, list the file under `sources` in config.yaml, with `header: [NAME, ...]`. "
    "If it is the header, map its names under `columns`."
)
_DATA = re.compile(r"[-+$]?[\d.,]+%?|.*[.?!]|.{60,}", re.DOTALL)


def doubt_about(names: Collection[str], known: Set[str], needed: Set[str]) -> str | None:
    """`known` names are those that any table may have, and `needed` those that the prompts or `columns` ask for."""
    hits = set(map(identifier, (name.partition("@")[0] for name in names))) & set(map(identifier, {*known, *needed}))
    if len(hits) > 1 or any(len(hit) > 1 for hit in hits):
        return None
    # One letter proves nothing: it may be the answer to a question whose options are A to D.
    if any(map(_DATA.fullmatch, names)) or (needed and not hits):
        start = ", ".join(names)[:60]
        return f"the first row ({start}) has no column that is needed, so it looks like data with no `header`."
    return None
