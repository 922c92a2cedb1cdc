"""Opens a SQLite file that can always be made again."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from evalsweep.orchestrator.files import UNWRITABLE

T = TypeVar("T")


_UNWRITABLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)
_PARTS = ("", "-wal", "-shm")


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)) & 0xFF


def is_damage(error: sqlite3.Error) -> bool:
    """False for trouble that a new file would not cure, such as a lock or a full disk."""
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def is_unwritable(error: sqlite3.Error | OSError) -> bool:
    """Whether the cause may be a disk that is full or read-only."""
    return error.errno in UNWRITABLE if isinstance(error, OSError) else _code(error) in _UNWRITABLE


class Database:
    """One connection, opened on first use. Any thread may use it, and they take turns."""

    def __init__(self, path: Path, schema: str, version: int, keep_newer: bool = False) -> None:
        self.path, self.schema, self.version, self.keep_newer = path, schema, version, keep_newer
        self._connection: sqlite3.Connection | None = None
        self._inode = 0  # of the file that was opened
        self._in_use = threading.RLock()

    def use(self, work: Callable[[sqlite3.Connection], T], on_damage: Callable[[sqlite3.Error], None]) -> T:
        """Does `work`. If the file proves damaged, `on_damage` removes it or raises, and `work` is done afresh."""
        with self._in_use:
            try:
                return work(self._connection or self._open())
            except sqlite3.Error as error:
                self.close()
                if not is_damage(error):
                    raise
                on_damage(error)
            return work(self._open())

    def read_only(self) -> "closing[sqlite3.Connection]":
        """A connection that writes nothing, not even a lock. It sees the file as it was last closed."""
        return closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True))

    def in_place(self) -> "closing[sqlite3.Connection]":
        """A connection that needs no free space. A crash in the middle of its work damages the file."""
        connection = sqlite3.connect(self.path, timeout=60)
        try:
            connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA temp_store = 2"
            )
        except sqlite3.Error:
            connection.close()
            raise
        return closing(connection)

    def copy_in_memory(self) -> sqlite3.Connection:
        """It is empty if the file can't be read."""
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        with suppress(sqlite3.Error), self.read_only() as stored:
            if stored.execute("PRAGMA user_version").fetchone() == (self.version,):
                stored.backup(copy)
                if copy.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                    return copy
        copy.close()
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        copy.executescript(self.schema)
        return copy

    def _open(self) -> sqlite3.Connection:
        # SQLite does not wait for a lock while it switches to WAL, so first openers take turns.
        with self._file_lock():
            # A cached statement keeps the last values that it was given, which can be megabytes of replies.
            connection = sqlite3.connect(self.path, timeout=60, check_same_thread=False, cached_statements=0)
            self._connection = connection
            self._inode = self.path.stat().st_ino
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
            for part in _PARTS:
                Path(f"{self.path}{part}").unlink(missing_ok=True)

    def set_aside(self, name: Path) -> None:
        """Renames the file that was last opened, unless another process has already put a new one in its place."""
        with self._file_lock(), suppress(FileNotFoundError):
            if self.path.stat().st_ino == self._inode:
                for part in _PARTS:
                    Path(f"{name}{part}").unlink(missing_ok=True)
                    with suppress(FileNotFoundError):
                        Path(f"{self.path}{part}").rename(f"{name}{part}")

    def close(self) -> None:
        with self._in_use:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
