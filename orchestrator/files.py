"""Writes that leave either the old file or the new one."""

import errno
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
UNWRITABLE = (*DISK_FULL, errno.EROFS, errno.EACCES, errno.EPERM)
BAD_PATH = (
    *(errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP),
    errno.ENAMETOOLONG,
    errno.EINVAL,  # on Windows, a name with a character such as ? or *
)
IN_USE_FOR = 2.0 if sys.platform == "win32" else 0.0  # seconds


def move(source: Path, target: Path) -> None:
    """Windows refuses while anyone has a file in either open, as a reader or a virus scanner may for a moment."""
    deadline = time.monotonic() + IN_USE_FOR
    while True:
        try:
            return os.replace(source, target)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.02)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomic(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def store_folder(root: Path) -> Path:
    """The workspace's `.evals`, made on first use and hidden from git."""
    folder = root / ".evals"
    if not (folder / ".gitignore").exists():
        write_atomic(folder / ".gitignore", "*\n")
    return folder
