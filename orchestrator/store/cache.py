"""Replies that were already paid for. A cache that fails costs calls, never a run."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.database import Database
from evalsweep.providers.records import Json

T = TypeVar("T")
SCHEMA = "CREATE TABLE replies (key TEXT PRIMARY KEY, model TEXT, stored_at REAL, answer BLOB);"
DAY = 86400
_DECODER = msgspec.json.Decoder(Answer)


class Cache:
    """The replies in `.evals/cache.db`, by a digest of their request. They count for `days`."""

    def __init__(self, root: Path, days: float, warn: Callable[[str], None]) -> None:
        self.database = Database(root / ".evals" / "cache.db", SCHEMA, version=1, keep_newer=True)
        self.opened_at = time.time()
        self.oldest = self.opened_at - days * DAY
        self.warn = warn
        self._unwritten: dict[str, tuple[str, str, float, bytes]] = {}

    async def get(self, keys: Sequence[str], own: bool = False) -> dict[str, Answer]:
        """Replies stored since this cache was opened count only with `own`. Otherwise, whether two
        equal requests in one sweep got two samples or one would depend on timing."""
        query = (
            f"SELECT key, answer FROM replies WHERE key IN ({','.join('?' * len(keys))}) AND +stored_at BETWEEN ? AND ?"
        )
        limits = (self.oldest, time.time() if own else self.opened_at)
        rows = [(key, self._unwritten[key][3]) for key in keys if own and key in self._unwritten]
        if keys and self.database.path.exists():
            try:
                rows += await self._in_thread(lambda db: db.execute(query, (*keys, *limits)).fetchall())
            except (sqlite3.Error, OSError) as error:
                self.warn(f"The cache can't be read: {error}")
        return self._decoded(rows)

    async def _in_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """A wait for the disk, or for another process's lock, must not hold up the calls in flight."""
        from anyio import to_thread  # `cache show` needs no event loop

        return await to_thread.run_sync(self.database.use, work)

    def recent(self, model: str) -> list[Answer]:
        """A few of a model's latest replies, to estimate from."""
        query = "SELECT key, answer FROM replies WHERE model = ? ORDER BY rowid DESC LIMIT 100"
        if not self.database.path.exists():
            return []
        return list(self._decoded(self.database.use(lambda db: db.execute(query, [model]).fetchall())).values())

    def _decoded(self, rows: list[tuple[str, bytes]]) -> dict[str, Answer]:
        found = {}
        for key, content in rows:
            try:
                found[key] = msgspec.structs.replace(_DECODER.decode(content), cached=True, attempts=0)
            except (msgspec.DecodeError, UnicodeDecodeError, TypeError):
                self.warn("A damaged cache entry was passed over.")
        return found

    def put(self, key: str, model: str, answer: Answer) -> None:
        """Kept in memory until the next `flush`."""
        self._unwritten[key] = (key, model, time.time(), msgspec.json.encode(answer))

    async def flush(self) -> None:
        rows, self._unwritten = list(self._unwritten.values()), {}

        def write(db: sqlite3.Connection) -> None:
            # Many rows a statement: each step of `executemany` would wait for the interpreter's lock.
            for start in range(0, len(rows), 500):
                part = rows[start : start + 500]
                statement = f"REPLACE INTO replies VALUES {','.join(['(?,?,?,?)'] * len(part))}"
                db.execute(statement, [value for row in part for value in row])
            db.commit()

        try:
            if rows:
                await self._in_thread(write)
        except (sqlite3.Error, OSError) as error:
            self.warn(f"The cache can't be written: {error}")

    def describe(self) -> Json:
        query = "SELECT model, count(*), sum(stored_at < ?) FROM replies GROUP BY model"
        path = self.database.path
        rows = self.database.use(lambda db: db.execute(query, [self.oldest]).fetchall()) if path.exists() else []
        return {
            "entries": sum(row[1] for row in rows),
            "expired": sum(row[2] for row in rows),
            "bytes": path.stat().st_size if path.exists() else 0,
            "models": {row[0]: row[1] for row in rows},
        }

    def clear(self, model: str | None, only_expired: bool, dry_run: bool) -> int:
        where = "FROM replies WHERE (:model IS NULL OR model = :model) AND (NOT :expired OR stored_at < :oldest)"
        values = {"model": model, "expired": only_expired, "oldest": self.oldest}

        def delete(db: sqlite3.Connection) -> int:
            ((count,),) = db.execute(f"SELECT count(*) {where}", values)
            if not dry_run:
                db.execute(f"DELETE {where}", values)
                db.commit()
                db.execute("VACUUM")
            return int(count)

        return self.database.use(delete) if self.database.path.exists() else 0

    def close(self) -> None:
        self.database.close()

    async def aclose(self) -> None:
        await self.flush()
        self.close()
