"""Sweep folders: a plan, a snapshot of each use case's cases, and a journal."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.files import store_folder, write_atomic
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.plan import Plan

JOURNAL = "journal.ndjson"
_CASES = msgspec.json.Decoder(Case)


def sweeps_folder(root: Path) -> Path:
    return root / ".evals" / "sweeps"


def sweep_ids(root: Path) -> list[str]:
    folder = sweeps_folder(root)
    return [name for name in os.listdir(folder) if not name.startswith(".")] if folder.is_dir() else []


def cases_file(folder: Path, use_case: int) -> Path:
    return folder / f"cases-{use_case}.ndjson"


class SweepFolder:
    """The files of one sweep, and the lock that says whether a process is running it."""

    def __init__(self, root: Path, sweep_id: str, folder: Path | None = None) -> None:
        self.root, self.id = root, sweep_id
        self.folder = folder or sweeps_folder(root) / sweep_id
        self.journal = self.folder / JOURNAL

    @property
    def event_log(self) -> Path:
        return self.folder / "events.ndjson"

    @property
    def cancel_marker(self) -> Path:
        """A file, since a signal could reach a stranger that has taken over a dead process's id."""
        return self.root / ".evals" / "locks" / f"{self.id}.cancel"

    @cached_property
    def plan(self) -> Plan:
        path = self.folder / "plan.json"
        try:
            content = path.read_bytes()
            formats.check(content, str(path))
            return msgspec.json.decode(content, type=Plan)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
            raise formats.damaged(str(path)) from None

    def cases(self, use_case: int, order: Iterable[int] | None = None) -> Iterator[tuple[int, Case]]:
        """The snapshot's cases with their positions, in the files' order unless one is given."""
        path = cases_file(self.folder, use_case)
        try:
            with path.open("rb") as file:
                formats.check(file.readline(), str(path))
                if order is None:
                    yield from enumerate(map(_CASES.decode, file))
                    return
                offsets = [file.tell()]
                for line in file:
                    offsets.append(offsets[-1] + len(line))
                for position in order:
                    file.seek(offsets[position])
                    yield position, _CASES.decode(file.readline())
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            raise formats.damaged(str(path)) from None

    def _lock(self) -> FileLock:
        # Outside the folder, so that it can be held while the folder is moved or removed.
        return FileLock(self.root / ".evals" / "locks" / f"{self.id}.lock", thread_local=False)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes this the only process that runs or changes the sweep. A kill frees the claim."""
        lock = self._lock()
        try:
            lock.acquire(timeout=0.5)  # long enough to outwait `is_running`
        except Timeout:
            message = f"Sweep {self.id} is running in another process."
            advice = f"Wait for it with `evals sweep wait --id {self.id}`."
            raise EvalsError("sweep_running", message, advice, Exit.USER, retryable=True) from None
        try:
            yield
        finally:
            lock.release()

    def is_running(self) -> bool:
        try:
            with self._lock().acquire(timeout=0.02, poll_interval=0.005):
                return False
        except Timeout:
            return True

    def save(self, plan: Plan) -> None:
        """Completes a draft whose snapshots are written."""
        self.plan = plan
        write_atomic(self.folder / "plan.json", msgspec.json.format(msgspec.json.encode(plan)) + b"\n")
        if not self.journal.exists():
            write_atomic(self.journal, formats.HEADER_LINE)

    def publish(self) -> "SweepFolder":
        """Moves a draft into the store in one step."""
        stored = SweepFolder(self.root, self.id)
        self.folder.rename(stored.folder)
        return stored

    def delete(self) -> None:
        with self.claimed():
            doomed = self.folder.with_name(f".deleted-{self.id}")
            self.folder.rename(doomed)
            shutil.rmtree(doomed)


@contextmanager
def draft(root: Path, sweep_id: str, dry_run: bool = False) -> Iterator[SweepFolder]:
    """A sweep that nothing else sees, and that leaves no trace unless it is published."""
    import tempfile

    parent = None if dry_run else store_folder(root) / "sweeps"
    if parent:
        parent.mkdir(exist_ok=True)
    folder = Path(parent or tempfile.gettempdir(), f".draft-{sweep_id}-{os.urandom(3).hex()}")
    folder.mkdir()
    try:
        yield SweepFolder(root, sweep_id, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
