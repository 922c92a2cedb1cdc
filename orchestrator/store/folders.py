"""Sweep folders: a plan, a snapshot of each use case's cases, and a journal."""

import os
import shutil
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from evalsweep.orchestrator.errors import EvalsError, Exit, usage
from evalsweep.orchestrator.files import DISK_FULL, UNWRITABLE, move, store_folder, write_atomic
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.store import formats, snapshots
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.secrets.keys import Keys

JOURNAL, NOTE = "journal.ndjson", "note.txt"
LONGEST_NOTE = 1000  # characters
ROOMY = 2**28  # free bytes


def sweeps_folder(root: Path) -> Path:
    return root / ".evals" / "sweeps"


def sweep_ids(root: Path) -> list[str]:
    folder = sweeps_folder(root)
    return [name for name in os.listdir(folder) if not name.startswith(".")] if folder.is_dir() else []


def _shared_files(root: Path) -> Path:
    return root / ".evals" / "files"


def _lock(root: Path, name: str) -> FileLock:
    # Outside the sweep's folder, so that it can be held while the folder is moved or removed.
    return FileLock(root / ".evals" / "locks" / f"{name}.lock", thread_local=False)


def _is_held(lock: FileLock) -> bool:
    try:
        with lock.acquire(timeout=0.02, poll_interval=0.005):
            return False
    except Timeout:
        return True
    except OSError as error:
        if error.errno not in UNWRITABLE:
            raise
    with suppress(ImportError, FileNotFoundError), open(lock.lock_file, "rb") as file:  # which needs no writing
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def checked_note(text: str | None, keys: Keys) -> str | None:
    """A note as it is stored. A blank one is none."""
    if text and len(text) > LONGEST_NOTE:
        raise usage(f"The note has {len(text):,} characters.", f"Keep it to {LONGEST_NOTE:,}.")
    if not (text and text.strip()):
        return None
    keys.hide_all()
    return str(keys.scrub(text.strip()))


class SweepFolder:
    """The files of one sweep, and the lock that says whether a process is running it."""

    def __init__(self, root: Path, sweep_id: str, folder: Path | None = None) -> None:
        self.root, self.id = root, sweep_id
        self.folder = folder or sweeps_folder(root) / sweep_id
        self.journal = self.folder / JOURNAL
        self._offsets: dict[int, array[int]] = {}  # of the lines of each snapshot, which never changes

    @property
    def is_draft(self) -> bool:
        return self.folder.name != self.id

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
            formats.check(content, str(path), formats.NEWEST)
            return msgspec.json.decode(content, type=Plan)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
            raise formats.damaged(str(path)) from None

    @property
    def note(self) -> str | None:
        """What the user wrote about the sweep."""
        try:
            return (self.folder / NOTE).read_bytes().decode(errors="replace") or None
        except FileNotFoundError:
            return self.plan.note

    def set_note(self, text: str | None) -> None:
        """In a file of its own, so that it needs no claim, and can change while the sweep runs."""
        write_atomic(self.folder / NOTE, (checked_note(text, Keys(self.root)) or "").encode())

    def cases(self, use_case: int, order: Iterable[int] | None = None) -> Iterator[tuple[int, Case]]:
        """The snapshot's cases with their positions, in the files' order unless one is given."""
        return snapshots.read(self.folder, use_case, order, self._offsets.setdefault(use_case, array("q")))

    def case_at(self, use_case: int, position: int) -> Case:
        ((_, case),) = self.cases(use_case, [position])
        return case

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes this the only process that runs or changes the sweep. A kill frees the claim."""
        lock = _lock(self.root, self.id)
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
        return _is_held(_lock(self.root, self.id))

    def save(self, plan: Plan) -> None:
        """Completes a draft whose snapshots are written."""
        self.plan = plan
        write_atomic(self.folder / "plan.json", msgspec.json.format(msgspec.json.encode(plan)) + b"\n")
        if not self.journal.exists():
            write_atomic(self.journal, formats.HEADER_LINE)

    def publish(self) -> "SweepFolder":
        """Moves a draft into the store in one step."""
        stored = SweepFolder(self.root, self.id)
        snapshots.share_files(self.folder, _shared_files(self.root))
        move(self.folder, stored.folder)
        return stored

    def delete(self) -> None:
        with self.claimed():
            doomed = self.folder.with_name(f".deleted-{self.id}")
            try:
                move(self.folder, doomed)  # so that no reader finds half a sweep
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                doomed = self.folder
            shutil.rmtree(doomed)
        snapshots.drop_unshared_files(_shared_files(self.root))


@contextmanager
def draft(root: Path, sweep_id: str, dry_run: bool = False) -> Iterator[SweepFolder]:
    """A sweep that nothing else sees, and that leaves no trace unless it is published."""
    name = f".draft-{sweep_id}-{os.urandom(3).hex()}"
    folder = (_scratch_folder() if dry_run else store_folder(root) / "sweeps") / name
    with ExitStack() as stack:
        if not dry_run:
            lock = _lock(root, name)  # tells `remove_leftovers` that this draft is in use
            stack.callback(Path(lock.lock_file).unlink, missing_ok=True)
            stack.enter_context(lock)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir(parents=True)
        yield SweepFolder(root, sweep_id, folder)


def _scratch_folder() -> Path:
    """The temporary folder or, if its disk is full or read-only, the one that Linux keeps in memory."""
    import tempfile

    in_memory = Path("/dev/shm")
    if not os.access(in_memory, os.W_OK):
        return Path(tempfile.gettempdir())
    with suppress(FileNotFoundError):  # none of the usual folders can be written to
        if shutil.disk_usage(usual := tempfile.gettempdir()).free >= min(ROOMY, shutil.disk_usage(in_memory).free):
            return Path(usual)
    return in_memory


def remove_leftovers(root: Path, dry_run: bool) -> int:
    """Removes what killed processes left half planned or half deleted, and returns how many folders that was."""
    found = 0
    for folder in [*sweeps_folder(root).glob(".draft-*"), *sweeps_folder(root).glob(".deleted-*")]:
        lock = _lock(root, folder.name.removeprefix(".deleted-").removesuffix("-replaced"))
        if not _is_held(lock):
            found += 1
            if not dry_run:
                shutil.rmtree(folder, ignore_errors=True)
                Path(lock.lock_file).unlink(missing_ok=True)
    if not dry_run:
        snapshots.drop_unshared_files(_shared_files(root))
    return found
