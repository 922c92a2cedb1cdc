"""Finds, in a service's list of models, the names near one that it does not know."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from typing import Any

import anyio
from yarl import URL

from evalsweep.providers.errors import CallError
from evalsweep.providers.http.transport import HttpResponse
from evalsweep.providers.wires.fields import TooDeep, decode

PATIENCE = 5  # seconds
MOST_NAMES = 5


class ModelList:
    """The models that a service lists, fetched to advise on a name that it refused."""

    def __init__(self, send: Callable[[str, URL], Awaitable[HttpResponse]], url: URL | None) -> None:
        self.send, self.url = send, url
        self._names: list[str] | None = None
        self._lock: anyio.Lock | None = None

    async def advise(self, error: CallError, model: str) -> None:
        """The list is asked for once, however many calls fail together."""
        self._lock = self._lock or anyio.Lock()
        async with self._lock:
            if self._names is None:
                self._names = []
                with anyio.move_on_after(PATIENCE), suppress(CallError, TooDeep, ValueError, TypeError, AttributeError):
                    self._names = await self._fetch()
        if model.removeprefix("models/") in self._names:
            error.suggestion = "The service lists this model, so check its `api`, and that your key may use it."
        elif self._names:
            near = get_close_matches(model, self._names, MOST_NAMES, 0.5)
            error.alternatives = near or get_close_matches(model, self._names, MOST_NAMES, 0)
            error.suggestion = f"Use a model that the service lists, such as {error.alternatives[0]}."

    async def _fetch(self) -> list[str]:
        if not self.url:
            return []
        with await self.send("GET", self.url) as response:
            body = decode((await response.read()).decode(errors="replace"))
        rows = body if isinstance(body, list) else body.get("data") or body.get("models") or []
        names = (row.get("id") or row.get("name") for row in rows if not _is_retired(row))
        return [name.removeprefix("models/") for name in names if isinstance(name, str) and len(name) < 200]


def _is_retired(row: Any) -> bool:
    last_day = row.get("shutdown_date") or row.get("retires_at")
    return row.get("lifecycle") == "retired" or (isinstance(last_day, str) and last_day < date.today().isoformat())
