"""Replies that were already paid for. A cache that fails costs calls, never a run."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.database import Database, is_unwritable
from evalsweep.providers.records import Reply

T = TypeVar("T")
SCHEMA = "CREATE TABLE replies (key TEXT PRIMARY KEY, model TEXT, stored_at REAL, answer BLOB);"
DAY = 86400
SET_ASIDE = "cache.damaged.db"
_DECODER = msgspec.json.Decoder(Answer)


class CacheContents(msgspec.Struct):
    """How many replies the cache holds, and how large its file is."""

    entries: int
    expired: int
    bytes: int
    models: dict[str, int]


class Cache:
    """The replies in `.evals/cache.db`, by a digest of their request. They count for `days`."""

    def __init__(self, root: Path, days: float, warn: Callable[[str], None], dry_run: bool = False) -> None:
        self.database = Database(root / ".evals" / "cache.db", SCHEMA, version=1, keep_newer=True)
        self.opened_at = time.time()
        self.oldest = self.opened_at - days * DAY
        self.warn, self.dry_run = warn, dry_run
        self.unwritten_bytes = 0
        self._unwritten: dict[str, tuple[str, str, float, bytes]] = {}

    async def get(self, keys: Sequence[str], own: bool = False) -> dict[str, Answer]:
        """Replies stored since this cache was opened count only with `own`. Otherwise, whether two
        equal requests in one sweep got two samples or one would depend on timing."""
        rows = [(key, self._unwritten[key][3]) for key in keys if own and key in self._unwritten]
        rows += await self._look_up("answer", keys, time.time() if own else self.opened_at)
        return {key: answer for key, content in rows if (answer := self._decoded(content))}

    async def sizes(self, keys: Sequence[str]) -> dict[str, int]:
        """The bytes that `get` would read for each key that it has."""
        return dict(await self._look_up("length(answer)", keys, self.opened_at))

    async def _look_up(self, column: str, keys: Sequence[str], newest: float) -> list[tuple[str, Any]]:
        if not (keys and self.database.path.exists()):
            return []
        from anyio import to_thread  # `cache show` needs no event loop

        marks = ",".join("?" * len(keys))
        query = f"SELECT key, {column} FROM replies WHERE key IN ({marks}) AND +stored_at BETWEEN ? AND ?"
        values = (*keys, self.oldest, newest)
        try:  # in a thread, as a wait for the disk or for another process must not hold up the calls in flight
            return await to_thread.run_sync(self._read, lambda db: db.execute(query, values).fetchall())
        except (sqlite3.Error, OSError) as error:
            self.warn(f"The cache can't be read: {error}")
            return []

    def recent(self, model: str) -> list[Answer]:
        """The usage and latency of a few of a model's latest replies, to estimate from."""
        query = "SELECT answer FROM replies WHERE model = ? ORDER BY rowid DESC LIMIT 100"

        def read(db: sqlite3.Connection) -> list[Answer]:
            answers = filter(None, (self._decoded(content) for (content,) in db.execute(query, [model])))
            return [Answer(Reply("", usage=answer.reply.usage), answer.latency_ms) for answer in answers]

        try:
            return self._read(read) if self.database.path.exists() else []
        except (sqlite3.Error, OSError) as error:
            self.warn(f"The cache can't be read: {error}")
            return []

    def _read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return self.database.use(work, self._set_aside)
        except (sqlite3.Error, OSError) as error:
            if not is_unwritable(error):
                raise
        with self.database.read_only() as db:
            return work(db)

    def _set_aside(self, damage: sqlite3.Error) -> None:
        """Most of a damaged file can usually be recovered, and its replies were paid for."""
        if self.dry_run:
            raise OSError(f"it is damaged ({damage}), and a run would set it aside.")
        self.database.set_aside(self.database.path.with_name(SET_ASIDE))
        self.warn(f"The cache is damaged ({damage}). It was set aside as .evals/{SET_ASIDE}, and a new one begun.")

    def _decoded(self, content: bytes) -> Answer | None:
        try:
            return msgspec.structs.replace(_DECODER.decode(content), cached=True, attempts=0)
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError):
            self.warn("A damaged cache entry was passed over.")
            return None

    def put(self, key: str, model: str, answer: Answer) -> None:
        """Kept in memory until the next `flush`."""
        content, before = msgspec.json.encode(answer), self._unwritten.get(key)
        self._unwritten[key] = (key, model, time.time(), content)
        self.unwritten_bytes += len(content) - (len(before[3]) if before else 0)

    async def flush(self) -> None:
        from anyio import to_thread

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
                await to_thread.run_sync(self.database.use, write, self._set_aside)
        except (sqlite3.Error, OSError) as error:
            self.warn(f"The cache can't be written: {error}")
        finally:
            self.unwritten_bytes -= sum(len(row[3]) for row in rows)

    def describe(self) -> CacheContents:
        query = "SELECT model, count(*), sum(stored_at < ?) FROM replies GROUP BY model"
        path = self.database.path
        rows = self._read(lambda db: db.execute(query, [self.oldest]).fetchall()) if path.exists() else []
        return CacheContents(
            entries=sum(row[1] for row in rows),
            expired=sum(row[2] for row in rows),
            bytes=path.stat().st_size if path.exists() else 0,
            models={row[0]: row[1] for row in rows},
        )

    def clear(self, model: str | None, only_expired: bool) -> int:
        """Returns how many replies it deleted. Clearing all of them also removes a file that was set aside."""
        where = "FROM replies WHERE (:model IS NULL OR model = :model) AND (NOT :expired OR stored_at < :oldest)"
        values = {"model": model, "expired": only_expired, "oldest": self.oldest}
        is_all, path = model is None and not only_expired, self.database.path

        def delete(db: sqlite3.Connection) -> None:
            db.execute(f"DELETE {where}", values)
            db.commit()
            db.execute("VACUUM")

        count = (
            self._read(lambda db: db.execute(f"SELECT count(*) {where}", values).fetchone()[0]) if path.exists() else 0
        )
        if self.dry_run:
            return int(count)
        for old in path.parent.glob(f"{SET_ASIDE}*") if is_all else ():
            old.unlink()
        try:
            if path.exists():
                self.database.use(delete, self._set_aside)
        except (sqlite3.Error, OSError) as error:
            if not is_unwritable(error):
                raise
            if is_all:  # on a full disk, where even deleting rows needs room
                self.database.discard()
            else:
                with self.database.in_place() as db:
                    delete(db)
        return int(count)

    def close(self) -> None:
        self.database.close()

    async def aclose(self) -> None:
        await self.flush()
        self.close()
