"""Opens a file that may be gzipped."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.formats import limits


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> IO[bytes]:
    """A gzipped file is first unpacked to nowhere, which takes a moment where parsing too large a one takes hours."""
    if not is_gzipped(path):
        return path.open("rb")
    import gzip

    most, size = min(limits.UNPACKED, max(2 * limits.CASE, limits.RATIO * path.stat().st_size)), 0
    try:
        with gzip.open(path) as file:
            while piece := file.read(1 << 20):
                if (size := size + len(piece)) > most:
                    advice = "Unpack it, or split it. A plain .jsonl or .csv file may be of any size."
                    raise limits.too_large("Unpacked, the file", most, advice)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        advice = "Fetch it again. If it has been unpacked already, take .gz off its name."
        raise EvalsError("unknown_format", "The file is not gzip, or is cut short or damaged.", advice) from None
    return cast(IO[bytes], gzip.open(path))


@contextmanager
def seekable(path: Path) -> Iterator[IO[bytes]]:
    """For a format that is read from its end."""
    with open_bytes(path) as file:
        if not is_gzipped(path):
            yield file
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(file, unpacked)
            unpacked.seek(0)
            yield unpacked
