"""A use case's labels/ folder: a file for each labeller, and in draws/ one for each run that was drawn from.

A line is whole by itself, and git is told to keep both sides' lines, so the files merge without conflicts."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import read_lines, reading
from evalsweep.orchestrator.workspace.root import Workspace, checked_name, visible

T = TypeVar("T")
PassOrFail = Literal["pass", "fail"]
LONGEST_NAME, LONGEST_NOTE = 60, 2000  # characters


class Label(Struct, omit_defaults=True, kw_only=True, gc=False):
    """One labeller's verdict on one output of one case."""

    case: str
    output_hash: str
    label: PassOrFail
    by: str
    by_model: bool
    note: str = ""
    at: str
    input_hash: str  # of the case's `columns`, which are those that the output answered
    columns: tuple[str, ...]
    draw: str | None = None  # the seed of the random draw that it was made for

    @property
    def subject(self) -> tuple[str, str]:
        return self.case, self.output_hash

    @property
    def identity(self) -> tuple[str, ...]:
        """A later label with the same one replaces it."""
        return self.case, self.output_hash, self.input_hash, self.by.casefold()

    def is_by(self, name: str | None) -> bool:
        """None stands for anyone."""
        return name is None or self.by.casefold() == name.strip().casefold()


class Draw(Struct, frozen=True):
    """A random sample of a run. `seed` gives each result a random rank, and those up to `last` are drawn.

    So a larger draw holds the smaller one, and drawing again can't be used to find a luckier sample."""

    seed: str
    last: int


def labeller(name: str) -> str:
    if not 0 < len(name := name.strip()) <= LONGEST_NAME or not name.isprintable():
        advice = f"Give a person's or a model's name, of up to {LONGEST_NAME} characters."
        raise EvalsError("invalid_name", f"{name[:80]!r} can't be the name of a labeller.", advice)
    return name


class LabelFiles:
    """Reads and changes the labels and draws of one use case. A file is read again only when it has changed."""

    def __init__(self, workspace: Workspace, use_case: str) -> None:
        self.workspace = workspace
        self.folder = workspace.root / "use-cases" / checked_name("use case", use_case) / "labels"
        self._read: dict[Path, tuple[tuple[int, ...], list[Label]]] = {}

    def _paths(self) -> list[Path]:
        return [path for path in visible(self.folder) if path.suffix.lower() == ".jsonl"]

    def path_of(self, by: str) -> Path:
        stem = re.sub(r"[^\w@-]+", "-", by.casefold()).encode()[:200].decode(errors="ignore")
        return self.folder / f"by-{stem}.jsonl"

    def labels(self) -> list[Label]:
        """Oldest first. Where a merge has left two by one labeller for one output, the later one stands."""
        every = sorted((label for path in self._paths() for label in self._labels_in(path)), key=lambda one: one.at)
        return list({one.identity: one for one in every}.values())

    def _labels_in(self, path: Path) -> list[Label]:
        stat = path.stat()
        signature = stat.st_ino, stat.st_size, stat.st_mtime_ns
        if path not in self._read or self._read[path][0] != signature:
            self._read[path] = signature, list(_sharing(self._lines(path, Label)))
        return self._read[path][1]

    def put(self, by: str, new: list[Label], replaced: list[Label]) -> None:
        """Call it while the workspace is held for editing, as with `delete` and `remember`."""
        path, gone = self.path_of(by), {label.identity for label in replaced}
        kept = [label for label in self._labels_in(path) if label.identity not in gone] if path.exists() else []
        self._write_labels(path, kept + new)

    def delete(self, doomed: Iterable[Label]) -> None:
        """With any older versions of them that a merge has left."""
        gone = {label.identity for label in doomed}
        for path in self._paths():
            labels = self._labels_in(path)
            if not (kept := [label for label in labels if label.identity not in gone]):
                self.workspace.remove(path)
            elif len(kept) < len(labels):
                self._write_labels(path, kept)

    def draws(self, run: str) -> list[Draw]:
        """A run has one, unless two copies of the workspace each drew from it and were merged."""
        path = self._draws_path(run)
        lines = sorted(self._lines(path, Draw), key=lambda draw: (draw.seed, draw.last)) if path.exists() else []
        return list({draw.seed: draw for draw in lines}.values())

    def remember(self, run: str, draw: Draw) -> None:
        self._write(self._draws_path(run), [*(other for other in self.draws(run) if other.seed != draw.seed), draw])

    def _draws_path(self, run: str) -> Path:
        return self.folder / "draws" / f"{checked_name('run', run)}.jsonl"

    def _write_labels(self, path: Path, labels: list[Label]) -> None:
        self._write(path, sorted(labels, key=lambda one: one.subject))  # so that changes lie apart

    def _write(self, path: Path, lines: Iterable[Struct]) -> None:
        if not (attributes := self.folder / ".gitattributes").exists():
            self.workspace.write(attributes, "*.jsonl merge=union\n")
        self.workspace.write(path, formats.HEADER_LINE + msgspec.json.Encoder().encode_lines(lines))
        self._read.pop(path, None)

    def _lines(self, path: Path, kind: type[T]) -> Iterator[T]:
        name, decode = self.workspace.name_of(path), msgspec.json.Decoder(kind).decode
        with reading(name):
            if path.stat().st_size > limits.DOCUMENT:
                raise limits.too_large("The file", limits.DOCUMENT, "Take the labels of old outputs out of it.")
            for number, line in enumerate(read_lines(self.workspace.data_file(path)), 1):
                try:
                    if line.startswith('{"format"'):
                        msgspec.json.decode(line, type=formats.Header)
                        formats.check(line.encode(), name)
                    elif line.strip():
                        yield decode(line)
                except (msgspec.DecodeError, RecursionError) as error:
                    raise _unreadable(line, number, error) from None


def _sharing(labels: Iterator[Label]) -> Iterator[Label]:
    """Labels that were added together have most fields in common, and keep them in memory once."""
    shared: dict[object, object] = {}
    for label in labels:
        for field in ("by", "at", "columns", "draw"):
            setattr(label, field, shared.setdefault(value := getattr(label, field), value))
        yield label


def _unreadable(line: str, number: int, error: Exception) -> EvalsError:
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>", "|||||||")):
        advice = "Delete the marks, and keep the lines of both sides."
        return EvalsError("invalid_label", "A merge has left its conflict marks here.", advice, line=number)
    advice = "Correct or delete the line. Labels from elsewhere come in through `evals label add`."
    return EvalsError("invalid_label", f"This line can't be read: {error}.", advice, line=number)
