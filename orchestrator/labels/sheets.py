"""Labels on their way to and from the user: the sheet that a labeller fills in, and a column of the cases."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.conversion import as_text
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.files import replacing
from evalsweep.orchestrator.labels.files import LabelFiles, PassOrFail
from evalsweep.orchestrator.labels.labelling import Labelling, NewLabel
from evalsweep.orchestrator.labels.outputs import RunOutputs, key_of, said
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace import cases
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats import readers
from evalsweep.orchestrator.workspace.formats.parsing import reading
from evalsweep.orchestrator.workspace.formats.tables import Row

# `key` is first so that the byte-order mark, which Excel needs, spoils no name that a program would look for.
COLUMNS = ("key", "case", "repeat", "input", "expected", "output", "label", "note")
LONGEST_CELL = 32_000  # Excel cuts a cell at 32,767 characters
_WORDS: dict[str, PassOrFail] = {
    **dict.fromkeys(("pass", "passed", "yes", "y", "true", "1"), "pass"),
    **dict.fromkeys(("fail", "failed", "no", "n", "false", "0"), "fail"),
}
_CLUES = readers.Clues(frozenset(COLUMNS))


def parse_label(value: Any) -> PassOrFail | None:
    """None for a blank, which skips the result."""
    word = re.sub(r"(?<=^[01])[.,]0+$", "", _text(value).casefold())
    if word and word not in _WORDS:
        advice = "Write pass or fail, yes or no, or 1 or 0. Leave it blank to skip it, and put remarks under `note`."
        raise EvalsError("invalid_label", f"{escaping.clipped(_text(value), 40)!r} is not a label.", advice)
    return _WORDS.get(word)


def _text(value: Any) -> str:
    return "" if value is None else as_text(value).strip()


def _holds_work(files: LabelFiles, path: Path) -> bool:
    """Whether a file is anything but a sheet whose labels, if it has any, have all been added."""
    added = {(key_of(label.case, label.input_hash, label.output_hash), label.label) for label in files.labels()}
    try:
        with reading(str(path)):
            filled = ((row.values["key"], parse_label(row.values["label"])) for row in readers.rows(path, _CLUES))
            return any(label and (key, label) not in added for key, label in filled)
    except (EvalsError, KeyError):
        return True


def rows(outputs: RunOutputs, trials: Sequence[int]) -> Iterator[dict[str, Any]]:
    """For a labeller to fill in. They have a `transcript` if any of the trials was more than one reply."""
    has_steps = any(entry.trace or entry.result.tool_calls for entry in outputs.scored(trials))
    for result in outputs.blind(trials):
        steps = "\n".join(f"{passage.label}: {passage.text}" for passage in result.transcript)
        yield {
            "key": result.key,
            "case": result.case,
            "repeat": result.repeat,
            "input": "\n".join(f"{name}: " * (len(result.input) > 1) + text for name, text in result.input.items()),
            "expected": result.expected,
            **({"transcript": steps} if has_steps else {}),
            "output": result.output,
            "label": None,
            "note": None,
        }


def write(labelling: Labelling, trials: Sequence[int], path: Path, warn: Callable[[str], None]) -> None:
    """A file that is there already is replaced only if no work would be lost. Otherwise it is moved aside."""
    if path.is_file() and _holds_work(labelling.files, path):
        aside = next(one for number in count(1) if not (one := path.with_stem(f"{path.stem}-{number}")).exists())
        path.rename(aside)
        warn(f"{path} may have held labels that were not added, so it was kept as {aside}.")
    outputs = labelling.outputs
    names = list(next(rows(outputs, trials), COLUMNS))
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="")
        writer = csv.writer(text)
        writer.writerow(names)
        for row in rows(outputs, trials):
            writer.writerow(escaping.for_spreadsheet(_fitting(escaping.plain(cell))) for cell in row.values())
        text.detach()


def _fitting(text: str) -> str:
    return escaping.without_middle(text, LONGEST_CELL, "\n")


def read(outputs: RunOutputs, name: str, warn: Callable[[str], None]) -> tuple[list[NewLabel], int]:
    """A label for each output in a file, or in standard input for `-`, and how many rows have none."""
    with ExitStack() as stack, reading("standard input" if name == "-" else name):
        path = readers.given_file(name, stack)
        if path.suffix.lower() not in readers.READERS:
            advice = f"Save it as one of {' '.join(readers.READERS)}."
            raise EvalsError("unknown_format", f"{path.name} is in no format that can be read.", advice)
        return labels_in(outputs, readers.rows(path, _CLUES), warn)


def labels_in(outputs: RunOutputs, given: Iterable[Row], warn: Callable[[str], None]) -> tuple[list[NewLabel], int]:
    """As `read`, from rows."""
    marks, blank, sheet = [], 0, _SheetReader(outputs)
    for row in given:
        try:
            mark = sheet.mark({fold(column): value for column, value in row.values.items()})
        except EvalsError as error:
            error.line = row.line
            raise
        marks += [mark] if mark else []
        blank += not mark
    return _consistent(outputs, marks, warn), blank


class _SheetReader:
    """Reads rows of labels for one run. A row names its result by `key` or, without one, by `case` and `repeat`."""

    def __init__(self, outputs: RunOutputs) -> None:
        self.outputs = outputs

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return dict(zip(self.outputs.keys(self.outputs.trials), self.outputs.trials, strict=True))

    def mark(self, row: dict[str, Any]) -> NewLabel | None:
        if "label" not in row or not row.keys() & {"key", "case"}:
            message = f"The file needs the columns `case` and `label`, and has {escaping.clipped(', '.join(row), 200)}."
            raise EvalsError("column_not_found", message, "Keep the header that `evals label sample` wrote.")
        if not (label := parse_label(row["label"])):
            return None
        key, case = _text(row.get("key")), _text(row.get("case"))
        trial = self._by_its_key(key, case) if key else self._by_its_case(case, row)
        return NewLabel(trial, label, _text(row.get("note", row.get("notes"))))

    def _by_its_key(self, key: str, case: str) -> int:
        if (trial := self._by_key.get(key)) is None:
            raise self._other_output(case)
        own = self.outputs.case_id(trial)
        if case in self.outputs.positions and not _could_be(case, own):
            message = f"This row says case '{case}', but has the key of case '{own}'."
            raise EvalsError("invalid_label", message, "Sort whole rows. In a row of your own, leave `key` blank.")
        return trial

    def _by_its_case(self, case: str, row: dict[str, Any]) -> int:
        if not re.fullmatch(r"(\d{1,9}([.,]0+)?)?", repeat := _text(row.get("repeat"))):
            raise EvalsError("invalid_label", f"{repeat[:40]!r} is not the number of a repeat.", "Count them from 0.")
        case = case if case in self.outputs.positions else case.removeprefix("'")
        trial = self.outputs.find(case, int(re.split("[.,]", repeat)[0]) if repeat else None)
        if shown := _text(row.get("output")):
            (entry,) = self.outputs.scored([trial])
            if not any(_could_be(shown, text) for text in (said(entry.result), _fitting(said(entry.result)))):
                raise self._other_output(case)
        return trial

    def _other_output(self, case: str) -> EvalsError:
        message = f"This row, of case '{case}', is about an output that run {self.outputs.id} does not have."
        return EvalsError("other_output", message, "Give --run the run that the file was made from.")


def _could_be(cell: str, text: str) -> bool:
    """Whether a spreadsheet could have saved the text as this cell."""
    saved, given = (" ".join(one.lstrip("'").split()) for one in (cell, text))
    with suppress(ValueError):
        return saved == given or float(saved) == float(given)
    return saved == given or (saved in ("TRUE", "FALSE") and saved == given.upper())


def _consistent(outputs: RunOutputs, marks: list[NewLabel], warn: Callable[[str], None]) -> list[NewLabel]:
    """An output that the file both passes and fails gets no label."""
    first: dict[tuple[str, str], NewLabel] = {}
    torn = set()
    for mark, identity in zip(marks, outputs.identities([mark.trial for mark in marks]), strict=True):
        if first.setdefault(identity, mark).label != mark.label:
            torn.add(identity)
    if torn:
        warn(f"Left out {counted(len(torn), 'output')} labelled both pass and fail, as that of case '{min(torn)[0]}'.")
    return [mark for identity, mark in first.items() if identity not in torn]


def from_column(labelling: Labelling, column: str, warn: Callable[[str], None]) -> list[NewLabel]:
    """The labels in a NAME@meta column, as the case files have it today or else as the run stored it."""
    outputs, name, names = labelling.outputs, fold(column.strip().removesuffix("@meta")), set[str]()
    for source in (_unchanged_today(labelling), (case for _, case in outputs.sweep.cases(outputs.tally.run.use_case))):
        found = []
        for case in source:
            names.update(case.meta)
            value = next((value for key, value in case.meta.items() if fold(key) == name), None)
            try:
                label = parse_label(value)
            except EvalsError as error:
                error.message = f"In case '{case.id}': {error.message}"
                raise
            if label:
                found.append((case.id, label))
        if found:
            break
    else:
        message = f"No case of run {outputs.id} has a label in a column '{name}@meta'."
        advice = "End the name of the labels' column in @meta, which keeps it from the judge."
        raise EvalsError("column_not_found", message, advice, alternatives=near(name, names))
    if not outputs.column:
        warn(f"The column does not say which outputs it labels. It was taken to be about those of run {outputs.id}.")
    outputs.hashes(outputs.trials)
    answered = ((case, label) for case, label in found if any(outputs.hashes(outputs.repeats_of(case))))
    return [NewLabel(outputs.find(case, None), label) for case, label in answered]


def _unchanged_today(labelling: Labelling) -> Iterator[Case]:
    """Today's cases that ask what the run's did and, if its outputs were a column, have the same one."""
    outputs, column = labelling.outputs, labelling.outputs.column
    if outputs.use_case.name not in labelling.workspace.use_cases():
        return
    for found in cases.load(UseCase(labelling.workspace, outputs.use_case.name)):
        if (position := outputs.positions.get(found.case.id)) is not None:
            then = outputs.sweep.case_at(outputs.tally.run.use_case, position)
            names = [*outputs.inputs.question(then)[0], *(name for name in then.vars if fold(name) == column)]
            if then.narrowed(names).question() == found.case.narrowed(names).question():
                yield found.case
