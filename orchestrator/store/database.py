"""Opens a SQLite file that can always be made again."""

import sqlite3
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import aiosqlite
from filelock import AsyncFileLock

T = TypeVar("T")


def is_damage(error: sqlite3.Error) -> bool:
    """False for trouble that a new file would not cure, such as a lock or a full disk."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Database:
    def __init__(self, path: Path, schema: str, version: int, keep_newer: bool = False) -> None:
        self.path, self.schema, self.version, self.keep_newer = path, schema, version, keep_newer
        self._connection: aiosqlite.Connection | None = None

    async def use(self, work: Callable[[aiosqlite.Connection], Awaitable[T]]) -> T:
        """Does `work`, and again on a new, empty database if this one proves damaged."""
        try:
            return await work(self._connection or await self._open())
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
        await self.discard()
        return await work(await self._open())

    async def _open(self) -> aiosqlite.Connection:
        # SQLite does not wait for a lock while it switches to WAL, so first openers take turns.
        async with self._turn():
            if self._connection:
                return self._connection
            connection = self._connection = await aiosqlite.connect(self.path, timeout=60)
            await connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            ((found,),) = await connection.execute_fetchall("PRAGMA user_version")
            if found == 0:
                await connection.executescript(f"BEGIN; {self.schema} PRAGMA user_version = {self.version}; COMMIT")
            elif found > self.version and self.keep_newer:
                await self.aclose()
                raise OSError(f"{self.path.name} has format {found}, from a newer version of evals")
            elif found != self.version:
                raise sqlite3.DatabaseError("made by another version")
            return connection

    def _turn(self) -> AsyncFileLock:
        return AsyncFileLock(self.path.parent / "locks" / f"{self.path.name}.lock", poll_interval=0.01)

    async def discard(self) -> None:
        await self.aclose()
        async with self._turn():
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()
