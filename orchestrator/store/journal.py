"""The append-only record of a sweep. Each line is one entry, written with one system call."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal, cast, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.records.results import Answer, Result
from evalsweep.orchestrator.records.summaries import GateDetail, GateForecast
from evalsweep.orchestrator.records.traces import Patch, Trace
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.providers.records import Json

RESERVE = 8 * 2**20  # bytes, for the replies that are in flight when the disk fills


class Began(Struct, tag="began", omit_defaults=True):
    """A process took up the sweep."""

    at: str
    limits: RunLimits = msgspec.field(name="pace")
    damaged_lines: int = 0  # that it found, and made up for


class Replied(Struct, tag="reply", omit_defaults=True):
    """A trial's reply, kept before it is scored. A trial is numbered case × repeats + repeat."""

    run: str
    trial: int
    answer: Answer
    step: int = 0  # how many steps the trial had before this one


class ToolRan(Struct, tag="tool", omit_defaults=True):
    """A tool's result or error, with what it changed in the trial's state."""

    run: str
    trial: int
    step: int
    result: Any = None
    error: str | None = None
    state: Patch = []


class UserSaid(Struct, tag="user"):
    """A turn of the simulated user."""

    run: str
    trial: int
    answer: Answer
    step: int | None  # null if it was of no use, and only its cost counts


Step = Replied | ToolRan | UserSaid  # each replaces any earlier entry of its trial with the same or a higher `step`


class Judged(Struct, tag="judge"):
    """A reply that a scorer asked for."""

    run: str
    trial: int
    key: str | None  # null if the reply was of no use, and must not be taken again
    answer: Answer


Part = Literal["messages", "context", "metadata"]
_PARTS: tuple[Part, ...] = get_args(Part)


class Scored(Struct, tag="result", omit_defaults=True):
    """A trial's result. Only an error is ever followed by another, which replaces it."""

    trial: int
    result: Result
    trace: Trace | None = None
    reply_at: int = 0  # the offset of a reply of this trial, where `in_reply` names any part
    in_reply: list[Part] = []  # of `trace`, and left out here. `read_at` puts them back

    def without_copies(self, reply: Replied, offset: int) -> "Scored":
        """What an app reported can be long, and is in the journal already."""
        told, trace = reply.answer.trace or reply.answer.reply.report, self.trace
        parts = [
            part for part in _PARTS if getattr(told, part, None) and getattr(told, part) == getattr(trace, part, None)
        ]
        if not (trace and parts):
            return self
        rest = replace(trace, **{part: getattr(Trace(), part) for part in parts})
        return Scored(self.trial, self.result, rest, offset, parts)


class Held(Struct, tag="held"):
    """Money set aside for a call, or given back if negative. What is never given back counts as spent."""

    usd: float


Role = Literal["model", "judge", "user"]


class Abandoned(Struct, tag="abandoned", omit_defaults=True):
    """A call for this run timed out, or its reply was no answer. It may be billed, at `usd` where that is known."""

    run: str
    usd: float | None = None
    role: Role = "model"


class Batched(Struct, tag="batch", omit_defaults=True):
    """A provider's batch job as it now stands. It replaces any earlier entry with its token."""

    token: str  # ours, and known before the job is sent
    model: str
    at: str
    trials: dict[str, list[int]]  # by run
    held_usd: float = 0.0  # counts as spent
    id: str | None = None  # the provider's
    cancelled: bool = False
    closed: bool = False  # its replies are in the journal

    @property
    def requests(self) -> int:
        return sum(map(len, self.trials.values()))


class Dropped(Struct, tag="dropped"):
    """A race stopped this run, since another had beaten it."""

    run: str
    beaten_by: str


class Won(Struct, tag="won"):
    """This run was shown, on its first `cases`, to be within the race's margin of the best."""

    run: str
    cases: int


class Stopped(Struct, tag="stopped", omit_defaults=True):
    """This run's first `cases` settled what it was run for: a race, or its gate. A resume can still finish it."""

    run: str
    cases: int
    forecast: GateForecast | None = None


class Reopened(Struct, tag="reopened"):
    """A resume took up this stopped run, to finish it."""

    run: str


Decision = Dropped | Won | Stopped | Reopened  # about where a run ends


class Gated(Struct, tag="gate"):
    """The outcome of a run's gate."""

    run: str
    outcome: Literal["passed", "failed"]
    detail: GateDetail


class Ended(Struct, tag="ended", omit_defaults=True):
    """The process let go of the sweep. `error` has the fields of the `EvalsError` that it ended with."""

    at: str
    error: Json | None = None


Entry = Began | Step | Judged | Scored | Held | Abandoned | Batched | Decision | Gated | Ended
_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)


def read(path: Path, after: int = 0) -> Iterator[tuple[int, Entry | None]]:
    """Each entry with its offset, or None for a damaged line. A last line that a kill tore is passed over.

    `after` is the offset of the last line that was read before."""
    with path.open("rb") as file:
        offset = len(header := file.readline())
        formats.check(header, str(path))
        if after:
            offset = file.seek(after) + len(file.readline())
        for line in file:
            try:
                if line.endswith(b"\n"):
                    yield offset, _DECODER.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                yield offset, None
            offset += len(line)


def read_at(path: Path, offsets: Iterable[int]) -> Iterator[Entry]:
    """The entries at offsets that a `SweepState` gave, each result with its whole trace."""

    def entry_at(offset: int) -> Entry:
        file.seek(offset)
        return _DECODER.decode(file.readline())

    with path.open("rb") as file:
        for entry in map(entry_at, offsets):
            if isinstance(entry, Scored) and entry.trace and entry.in_reply:
                answer = cast(Replied, entry_at(entry.reply_at)).answer
                parts = {part: getattr(answer.trace or answer.reply.report, part) for part in entry.in_reply}
                entry.trace, entry.reply_at, entry.in_reply = replace(entry.trace, **parts), 0, []
            yield entry


def results_at(path: Path, offsets: Iterable[int]) -> Iterator[Scored]:
    return cast(Iterator[Scored], read_at(path, offsets))


class Writer:
    """Appends to a journal. Open it only while holding the sweep's lock."""

    def __init__(self, path: Path) -> None:
        _cut_torn_line(path)
        self._file = path.open("ab", buffering=0)
        self._size = path.stat().st_size
        self._encode = msgspec.json.Encoder().encode
        self._failure: OSError | None = None
        self._reserve: IO[bytes] | None = None

    def append(self, entry: Entry) -> int:
        """Returns the entry's offset."""
        if self._failure:  # a line after a torn one would be joined to it
            raise self._failure
        line, offset = self._encode(entry) + b"\n", self._size
        size = len(line)
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = error
            raise
        self._size += size
        if isinstance(entry, Batched):  # a job that a power cut made us forget would be paid for twice
            self.sync()
        return offset

    def reserve(self) -> None:
        """Sets a little of the disk aside, in a file with no name, so that a kill leaves nothing behind."""
        with suppress(OSError):
            folder = Path(self._file.name).parent
            size = min(RESERVE, shutil.disk_usage(folder).free // 4)
            self._reserve = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._reserve.fileno(), 0, size)
            else:
                self._reserve.write(bytes(size))

    def use_reserve(self) -> None:
        """Frees the reserve. After a failure, it also cuts off the torn line, so that more can be written."""
        if self._reserve:
            self._reserve.close()
        if self._failure:
            self._file.truncate(self._size)
            self._failure = None

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._reserve:
            self._reserve.close()
        self._file.close()


def _cut_torn_line(path: Path) -> None:
    with path.open("r+b") as file:
        whole = sum(len(line) for line in file if line.endswith(b"\n"))
        if whole < file.tell():
            file.truncate(whole)
