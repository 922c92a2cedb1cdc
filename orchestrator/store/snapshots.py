"""A sweep's copy of its cases: a line for each, with every long text or image in a file named for its content."""

import filecmp
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.store import formats

LONG = 32_000  # characters
_CASES = msgspec.json.Decoder(Case)


class _SplitCase(Struct):
    """A case without its long texts. Each of `files` is a file's name, and the keys that lead to its place."""

    files: list[tuple[str, list[str | int]]]
    case: dict[str, Any]


def _path(folder: Path, use_case: int) -> Path:
    return folder / f"cases-{use_case}.ndjson"


class SnapshotWriter:
    """Writes the cases of the use case at this position in a plan. Close it when they are all there."""

    def __init__(self, folder: Path, use_case: int) -> None:
        self.folder, self._has_files = folder, False
        self._file = _path(folder, use_case).open("wb")
        self._file.write(formats.HEADER_LINE)

    def add(self, case: Case) -> bytes:
        """Returns the case as one line, with nothing taken out."""
        line = stored = msgspec.json.encode(case) + b"\n"
        if len(line) > LONG and (files := list(self._move_out(data := msgspec.json.decode(line), []))):
            stored, self._has_files = msgspec.json.encode(_SplitCase(files, data)) + b"\n", True
        self._file.write(stored)
        return line

    def _move_out(self, parent: Any, keys: list[str | int]) -> Iterator[tuple[str, list[str | int]]]:
        for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            if isinstance(value, dict | list):
                yield from self._move_out(value, [*keys, key])
            elif isinstance(value, str) and len(value) > LONG:
                content, parent[key] = value.encode(), ""
                path = self.folder / f"file-{hashlib.sha256(content).hexdigest()[:32]}"
                if not path.exists():
                    path.write_bytes(content)
                yield path.name, [*keys, key]

    def close(self) -> None:
        with self._file:
            if self._has_files:
                self._file.seek(0)
                self._file.write(msgspec.json.encode(formats.Header(formats.FORMAT_2)))


def read(
    folder: Path, use_case: int, order: Iterable[int] | None, offsets: MutableSequence[int]
) -> Iterator[tuple[int, Case]]:
    """The cases with their positions, in the files' order unless one is given.

    An order needs the `offsets` of the lines. They are filled in if empty, for the caller to keep."""
    path = _path(folder, use_case)
    try:
        with path.open("rb") as file:
            has_files = formats.check(file.readline(), str(path), formats.NEWEST) >= formats.FORMAT_2
            decode = _joining_decoder(folder) if has_files else _CASES.decode
            if order is None:
                yield from enumerate(map(decode, file))
                return
            if not offsets:
                offsets.extend(list(accumulate(map(len, file), initial=file.tell())))
            for position in order:
                file.seek(offsets[position])
                yield position, decode(file.readline())
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError, LookupError, TypeError):
        raise formats.damaged(str(path)) from None


def _joining_decoder(folder: Path) -> Callable[[bytes], Case]:
    @lru_cache(maxsize=2)  # so that cases which share a file share its text in memory too
    def text_of(name: str) -> str:
        if not re.fullmatch("file-[0-9a-f]+", name):
            raise FileNotFoundError
        return (folder / name).read_bytes().decode()

    def decode(line: bytes) -> Case:
        if not line.startswith(b'{"files"'):
            return _CASES.decode(line)
        split = msgspec.json.decode(line, type=_SplitCase)
        for name, keys in split.files:
            parent: Any = split.case
            for key in keys[:-1]:
                parent = parent[key]
            parent[keys[-1]] = text_of(name)
        return msgspec.convert(split.case, Case)

    return decode


def share_files(folder: Path, pool: Path) -> None:
    """Makes each of a sweep's files a hard link to the pool's copy, so that all sweeps store it once between them.
    A sweep's folder stays whole by itself, and keeps its own copy where links are not possible."""
    for own in list(folder.glob("file-*")):
        shared, link = pool / own.name, own.with_suffix(".link")
        with suppress(OSError):
            pool.mkdir(exist_ok=True)
            if not shared.exists():
                os.link(own, shared)
            elif filecmp.cmp(own, shared, shallow=False):
                os.link(shared, link)
                link.replace(own)


def drop_unshared_files(pool: Path) -> None:
    for shared in list(pool.glob("file-*")):
        with suppress(OSError):
            if shared.stat().st_nlink == 1:
                shared.unlink()
