"""One sweep as one file of JSON lines: a header, the plan, the cases, the journal and a checksum."""

import codecs
import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.exports.sanitizing import Sanitizer
from evalsweep.orchestrator.store import formats, journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.journal import (
    Abandoned,
    Decision,
    Ended,
    Held,
    Judged,
    Replied,
    Scored,
    Step,
    ToolRan,
)
from evalsweep.providers.secrets.keys import Keys

T = TypeVar("T")
Work = Step | Judged | Scored | Held | Abandoned | Decision | Ended  # the rest of a journal means nothing elsewhere
LONGEST_LINE = 96 * 2**20
MOST_VALUES = 4_000_000  # in a line: `{},` takes 3 bytes in a file and 72 in memory


class ExportHeader(Struct):
    """The first line of an export."""

    format: int
    kind: Literal["evals-sweep"]


class Checksum(Struct, tag="checksum"):
    """Of the lines before it, without their endings."""

    sha256: str


def write(sweep: SweepFolder, keys: Keys, file: BinaryIO) -> None:
    checksum, encode = hashlib.sha256(), msgspec.json.Encoder().encode
    for record in _records(sweep, Sanitizer(keys)):
        checksum.update(line := encode(record))
        file.write(line + b"\n")
    file.write(encode(Checksum(checksum.hexdigest())) + b"\n")


def _records(sweep: SweepFolder, portable: Sanitizer) -> Iterator[Struct]:
    yield ExportHeader(sweep.plan.format, "evals-sweep")
    yield portable.plan(msgspec.structs.replace(sweep.plan, note=sweep.note))
    for use_case in range(len(sweep.plan.use_cases)):
        yield from (portable.case(case) for _, case in sweep.cases(use_case))
    replies: set[int] = set()
    for offset, entry in journal.read(sweep.journal):
        if isinstance(entry, Replied) and (entry.answer.trace or entry.answer.reply.report):
            replies.add(offset)
        if isinstance(entry, Scored):
            if entry.in_reply and entry.reply_at not in replies:  # lost with a damaged line
                continue
            trace = next(journal.results_at(sweep.journal, [offset])).trace if entry.in_reply else entry.trace
            yield Scored(entry.trial, portable.result(entry.result), trace and portable.trace(trace))
        elif isinstance(entry, ToolRan):
            yield portable.tool_ran(entry)
        elif isinstance(entry, Ended):
            yield Ended(entry.at)
        elif isinstance(entry, Work):
            yield entry


class Export:
    """A file that is known to be whole. What it says is still to be checked."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        checksum, last, self._count = hashlib.sha256(), b"", 0
        for number, line in self._lines():
            if not last:
                self._check_header(line)
            checksum.update(last)
            last, self._count, self._last_number = line, self._count + 1, number
        self.checksum = checksum.hexdigest()
        self._check_end(last)

    def body(self) -> Iterator[tuple[int, bytes]]:
        """The numbered lines between the header and the checksum."""
        return islice(self._lines(), 1, self._count - 1)

    def take(self, lines: Iterator[tuple[int, bytes]], kind: type[T]) -> T:
        number, line = next(lines, (self._last_number, b""))
        return self.decode(number, line, kind)

    def decode(self, number: int, line: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(line, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.refusal(f"is not a valid export: {str(error)[:150]}", number) from None

    def refusal(self, problem: str, line: int | None = None, code: str = "invalid_export") -> EvalsError:
        advice = "Make it again with `evals sweep export`, and copy it unchanged."
        return EvalsError(code, f"{self.name} {problem}.", advice, path=self.name, line=line)

    def too_large(self, what: str, line: int | None = None) -> EvalsError:
        advice = "Split the work into smaller sweeps, such as one for each use case or model."
        return EvalsError("export_too_large", f"{self.name} holds {what}.", advice, path=self.name, line=line)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with self.path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), 1):
                is_dense = len(line) > MOST_VALUES and sum(map(line.count, b",[{")) > MOST_VALUES
                if is_dense or len(line) == LONGEST_LINE:
                    raise self.too_large("a line that is too long to read", number)
                if content := line.removeprefix(codecs.BOM_UTF8).strip():
                    yield number, content

    def _check_header(self, line: bytes) -> None:
        try:
            msgspec.json.decode(line, type=ExportHeader)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self.refusal("is not a file that `evals sweep export` wrote, or it was saved anew", 1) from None
        formats.check(line, self.name, formats.NEWEST)

    def _check_end(self, line: bytes) -> None:
        try:
            stated = msgspec.json.decode(line, type=Checksum).sha256
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self.refusal("is cut short, or has something after its end" if line else "is empty") from None
        if stated != self.checksum:
            raise self.refusal("has changed since it was written")
