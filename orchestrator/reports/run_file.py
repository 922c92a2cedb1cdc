"""The file of `run --output`, which is written as results come."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import msgspec

from evalsweep.orchestrator.files import replacing
from evalsweep.orchestrator.records.results import Result
from evalsweep.providers.records import Json


def result_lines(rows: Iterable[Result | Json]) -> list[bytes]:
    """Each result, or the chosen fields of it, as a line of JSON that starts with its `type`."""
    return [b'{"type":"result"' + (b"," if row else b"") + msgspec.json.encode(row)[1:] for row in rows]


class RunFile:
    """What a pipe would get, or for a .json name, the envelope with a `results` array."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise IsADirectoryError(21, "Is a directory", str(path))
        self._as_document, self._stack = path.suffix.lower() == ".json", ExitStack()
        self._file: BinaryIO = self._stack.enter_context(replacing(path))
        self._separator = b""
        if self._as_document:
            self._file.write(b'{"results":[\n')

    def add(self, lines: list[bytes]) -> None:
        for line in lines:
            self._file.write(self._separator + line)
            self._separator = b",\n" if self._as_document else b"\n"

    def finish(self, envelope: Json) -> None:
        """A command that started no sweep leaves an earlier file as it was."""
        if "data" not in envelope:
            self.close()
            return
        ending = msgspec.json.encode(envelope) + b"\n"
        with self._stack:
            self._file.write(b"\n]," + ending[1:] if self._as_document else self._separator + ending)

    def close(self) -> None:
        """Drops what was written, unless the file was finished."""
        self._stack.__exit__(LookupError, LookupError(), None)
