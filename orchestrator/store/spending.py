"""What the stored sweeps have cost, by month, model or use case."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from evalsweep.orchestrator.store import searches
from evalsweep.orchestrator.store.index import Index, spend_rows
from evalsweep.orchestrator.store.state import SweepState

_COLUMNS = {"month": "substr(started_at, 1, 7)", "model": "model", "use_case": "use_case"}

_SEVEN = ", ".join(f"json_extract(value, '$[{n}]')" for n in range(7))  # a JSON row's columns


class Spending(Struct, omit_defaults=True, kw_only=True):
    """The cost of the sweeps that began in a month, of the calls to a model, or of both."""

    month: str | None = None  # in UTC
    model: str | None = None  # that was called: a judge or a simulated user is under its own name
    use_case: str | None = None
    cost_usd: float | None  # None if any call's is unknown
    known_cost_usd: float | None = None  # where `cost_usd` is None: the part of it that is known, if any is
    sweeps: int
    abandoned_calls: int = 0  # timed out, so perhaps billed but not in the cost


def _of_searches(root: Path) -> Iterator[list[Any]]:
    """The index has no search for a prompt. Each counts as one sweep."""
    for search in searches.stored(root):
        for tally in SweepState(search).tallies.values():
            for _, *spent in spend_rows(tally):
                yield [search.plan.started_at, search.plan.use_cases[0].name, search.id, *spent]


def grouped(index: Index, by: Sequence[str], use_case: str | None = None, since: str | None = None) -> list[Spending]:
    """A row for each value of the fields in `by`, with the newest month first and then the highest cost."""
    shown = ", ".join(column if name in by else "NULL" for name, column in _COLUMNS.items())
    query = (
        f"SELECT {shown}, round(sum(usd), 10), sum(unpriced), count(DISTINCT sweep), sum(abandoned)"
        " FROM (SELECT started_at, use_case, sweep, spend.model, usd, unpriced, abandoned"
        "  FROM spend JOIN runs ON runs.id = spend.run WHERE sweep NOT IN (SELECT shard FROM merged)"
        f" UNION ALL SELECT {_SEVEN} FROM json_each(:searches))"
        " WHERE started_at >= coalesce(:since, '') AND use_case = coalesce(:use_case, use_case)"
        " GROUP BY 1, 2, 3 ORDER BY 1 DESC, 4 DESC, 2, 3"
    )
    return [
        Spending(
            month=month,
            model=model,
            use_case=name,
            cost_usd=None if unpriced else usd,
            known_cost_usd=usd if unpriced and usd else None,
            sweeps=sweeps,
            abandoned_calls=abandoned,
        )
        for month, model, name, usd, unpriced, sweeps, abandoned in index.rows(
            (query, {"since": since, "use_case": use_case, "searches": json.dumps(list(_of_searches(index.root)))})
        )[0]
    ]
