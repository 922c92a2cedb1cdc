"""Replies that were already paid for. A cache that fails costs calls, never a run."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import aiosqlite
import anyio
import msgspec

from orchestrator.records import Answer
from orchestrator.store.database import Database
from providers.records import Json

SCHEMA = "CREATE TABLE replies (key TEXT PRIMARY KEY, model TEXT, stored_at REAL, answer BLOB);"
DAY = 86400
_DECODER = msgspec.json.Decoder(Answer)


class Cache:
    def __init__(self, root: Path, days: float, warn: Callable[[str], None]) -> None:
        self.database = Database(root / ".evals" / "cache.db", SCHEMA, version=1, keep_newer=True)
        self.opened_at = time.time()
        self.oldest = self.opened_at - days * DAY
        self.warn = warn
        self._unwritten: dict[str, tuple[str, str, float, bytes]] = {}
        self._turn = anyio.Lock()  # one user at a time, as any of them may replace the database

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
                async with self._turn:
                    stored = await self.database.use(lambda db: db.execute_fetchall(query, (*keys, *limits)))
                rows += [(row[0], row[1]) for row in stored]
            except (sqlite3.Error, OSError) as error:
                self.warn(f"The cache can't be read: {error}")
        return self._decoded(rows)

    async def recent(self, model: str) -> list[Answer]:
        """A few of a model's latest replies, to estimate from."""
        query = "SELECT key, answer FROM replies WHERE model = ? ORDER BY rowid DESC LIMIT 100"
        if not self.database.path.exists():
            return []
        rows = await self.database.use(lambda db: db.execute_fetchall(query, [model]))
        return list(self._decoded([(row[0], row[1]) for row in rows]).values())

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

        async def write(db: aiosqlite.Connection) -> None:
            # Many rows a statement: each step of `executemany` would wait for the interpreter's lock.
            for start in range(0, len(rows), 500):
                part = rows[start : start + 500]
                statement = f"REPLACE INTO replies VALUES {','.join(['(?,?,?,?)'] * len(part))}"
                await db.execute(statement, [value for row in part for value in row])
            await db.commit()

        try:
            if rows:
                async with self._turn:
                    await self.database.use(write)
        except (sqlite3.Error, OSError) as error:
            self.warn(f"The cache can't be written: {error}")

    async def describe(self) -> Json:
        query = "SELECT model, count(*), sum(stored_at < ?) FROM replies GROUP BY model"
        path = self.database.path
        rows = await self.database.use(lambda db: db.execute_fetchall(query, [self.oldest])) if path.exists() else []
        return {
            "entries": sum(row[1] for row in rows),
            "expired": sum(row[2] for row in rows),
            "bytes": path.stat().st_size if path.exists() else 0,
            "models": {row[0]: row[1] for row in rows},
        }

    async def clear(self, model: str | None, only_expired: bool, dry_run: bool) -> int:
        where = "FROM replies WHERE (:model IS NULL OR model = :model) AND (NOT :expired OR stored_at < :oldest)"
        values = {"model": model, "expired": only_expired, "oldest": self.oldest}

        async def delete(db: aiosqlite.Connection) -> int:
            ((count,),) = await db.execute_fetchall(f"SELECT count(*) {where}", values)
            if not dry_run:
                await db.execute(f"DELETE {where}", values)
                await db.commit()
                await db.execute("VACUUM")
            return int(count)

        return await self.database.use(delete) if self.database.path.exists() else 0

    async def aclose(self) -> None:
        await self.flush()
        await self.database.aclose()
