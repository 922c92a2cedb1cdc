"""Opens a SQLite file that can always be made again."""

import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

T = TypeVar("T")


def is_damage(error: sqlite3.Error) -> bool:
    """False for trouble that a new file would not cure, such as a lock or a full disk."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Database:
    """One connection, opened on first use. Any thread may use it, and they take turns."""

    def __init__(self, path: Path, schema: str, version: int, keep_newer: bool = False) -> None:
        self.path, self.schema, self.version, self.keep_newer = path, schema, version, keep_newer
        self._connection: sqlite3.Connection | None = None
        self._in_use = threading.RLock()

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Does `work`, and again on a new, empty database if this one proves damaged."""
        with self._in_use:
            try:
                return work(self._connection or self._open())
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
            self.discard()
            return work(self._open())

    def _open(self) -> sqlite3.Connection:
        # SQLite does not wait for a lock while it switches to WAL, so first openers take turns.
        with self._file_lock():
            connection = self._connection = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found == 0:
                connection.executescript(f"BEGIN; {self.schema} PRAGMA user_version = {self.version}; COMMIT")
            elif found > self.version and self.keep_newer:
                self.close()
                raise OSError(f"{self.path.name} has format {found}, from a newer version of evals")
            elif found != self.version:
                raise sqlite3.DatabaseError("made by another version")
            return connection

    def _file_lock(self) -> FileLock:
        return FileLock(self.path.parent / "locks" / f"{self.path.name}.lock", poll_interval=0.01)

    def discard(self) -> None:
        self.close()
        with self._file_lock():
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def close(self) -> None:
        with self._in_use:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
