"""Runs that are open in the viewer. They are read once, and then any page of cases is read by its offsets."""

import base64
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct

from evalsweep.orchestrator.errors import not_found, usage
from evalsweep.orchestrator.reports import page_data
from evalsweep.orchestrator.reports.outline import Outliner
from evalsweep.orchestrator.reports.page_data import UNLIMITED, CaseView, CaseViews, TrialView
from evalsweep.orchestrator.reports.report import Report
from evalsweep.orchestrator.reports.run_set import Cell, RunSet, run_sets
from evalsweep.orchestrator.reports.variables import Parts
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.viewer.label_queue import LabelQueue
from evalsweep.orchestrator.viewer.word_index import WordIndex, folded
from evalsweep.orchestrator.workspace.root import Workspace

MOST_RUNS, MOST_ROWS, MOST_WORDS = 50, 100, 50  # that one request may name
LONGEST_IN_ROW = 600  # characters
ROW_IMAGES = 4_000_000  # characters of images in a page of rows
SLICE_ROWS, SLICE_SECONDS = 200, 0.01  # of indexing, which a request may have to wait for
MOST_OPEN, MOST_KEPT_RESULTS = 4, 20_000  # choices of runs that are kept, and their results besides the latest's


class FoundCase(Struct):
    """A case that was asked for by its id."""

    row: int
    item: CaseView


class PagedRuns:
    """One use case's runs, with their outline. Their words take longer to index, so the first page doesn't wait."""

    def __init__(self, runs: RunSet) -> None:
        outliner = Outliner(runs)
        for cells in runs.read(range(len(runs.rows))):
            outliner.add(cells)
        self.outline = page_data.in_script(outliner.outline())
        self.runs, self._words, self._indexed = runs, WordIndex(), 0

    def index_more(self) -> bool:
        """Indexes the words of a few more rows. False if none was left."""
        if not (rows := range(self._indexed, len(self.runs.rows))[:SLICE_ROWS]):
            return False
        views, end = CaseViews(Parts(1, UNLIMITED, images=0), UNLIMITED), time.monotonic() + SLICE_SECONDS
        for cells in self.runs.read(rows):
            for text in list(_texts(views, self.runs, cells)):  # all of a row or, if it can't be read, none
                self._words.add(text)
            self._indexed += 1
            if time.monotonic() > end:
                break
        return True

    @cached_property
    def labels(self) -> LabelQueue:
        return LabelQueue(Workspace(self.runs.store.root), self.runs)

    def rows(self, rows: Sequence[int]) -> list[CaseView]:
        """With enough of each text for a row of the table."""
        if len(rows) > MOST_ROWS or not all(0 <= row < len(self.runs.rows) for row in rows):
            raise usage(f"Ask for up to {MOST_ROWS} of the {len(self.runs.rows):,} rows.", "Reload the page.")
        views = CaseViews(Parts(len(rows), LONGEST_IN_ROW, ROW_IMAGES), transcript_room=0)
        return [views.of(self.runs, cells) for cells in self.runs.read(rows)]

    def find(self, case_id: str) -> FoundCase | None:
        if (row := self.runs.rows.get(case_id)) is None:
            return None
        return FoundCase(row, CaseViews.for_one_case().of(self.runs, next(self.runs.read([row]))))

    def search(self, text: str, columns: Sequence[int]) -> str:
        """In base64, a bit for each row: whether every word is in its case or in one of these columns."""
        count = len(self.runs.own) + len(self.runs.baselines)
        if len(words := set(folded(text).split())) > MOST_WORDS:
            raise usage(f"A search takes up to {MOST_WORDS} words.", "Use fewer.")
        while self.index_more():
            pass
        self._words.flush()
        found = np.ones(len(self.runs.rows), bool)
        for word in words:
            holding = self._words.holding(word).reshape(-1, count + 1)
            found &= np.logical_or.reduce([holding[:, n] for n in range(count + 1) if n == count or n in columns])
        return base64.b64encode(np.packbits(found, bitorder="little").tobytes()).decode()

    def close(self) -> None:
        self._words.close()


def _texts(views: CaseViews, runs: RunSet, cells: list[Cell | None]) -> Iterator[str]:
    """What a search reads, as in embedded.js: a text for each column, and then the case's."""
    case = views.of(runs, cells)
    for trials in case.trials:
        yield "\n".join(text for trial in trials if trial for text in _trial_texts(trial) if text)
    yield "\n".join([case.id, case.expected or "", case.group or "", *case.tags, *(part.text for part in case.inputs)])


def _trial_texts(trial: TrialView) -> Iterator[str | None]:
    yield from (trial.output, trial.refusal, trial.error, trial.limit, trial.reasoning, *trial.tool_calls)
    yield from (reason for *_, reason in trial.scores)
    yield from (f"{passage.label}\n{passage.text}" for passage in trial.passages)


class Choice(Struct, frozen=True):
    """A whole sweep, or some runs from any sweeps."""

    sweep: str | None = None
    runs: tuple[str, ...] = ()

    def fields(self) -> dict[str, str | None]:
        """As an address has it."""
        return {"sweep": self.sweep, "runs": ",".join(self.runs)}


class Opened:
    """A choice of runs as it stood when it was read."""

    def __init__(self, store: Store, choice: Choice) -> None:
        sweeps = [choice.sweep] if choice.sweep else {store.run(run).sweep or "" for run in choice.runs}
        folders = [SweepFolder(store.root, sweep) for sweep in sweeps]
        self._stamps = {folder: _stamp(folder) for folder in folders}
        self._labels_stamp: object = None
        reports = (Report(store, folder, choice.runs or None) for folder in folders)
        self.reports = sorted(reports, key=lambda report: report.plan.started_at)
        self.sets = {runs.name: PagedRuns(runs) for runs in run_sets(self.reports)}
        baselines = (one.stored for paged in self.sets.values() for one in paged.runs.baselines if one.stored)
        self._stamps |= {suite.report.state.sweep: _stamp(suite.report.state.sweep) for suite in baselines}

    def look_at_labels(self) -> None:
        """What the reports say of their judges is worked out again if a label has changed."""
        folders = (self.reports[0].store.root / "use-cases" / name / "labels" for name in self.sets)
        if (stamp := [_files_in(folder) for folder in folders]) != self._labels_stamp:
            self._labels_stamp = stamp
            for report in self.reports:
                report.forget_judges()

    def is_current(self) -> bool:
        return all(stamp == _stamp(folder) for folder, stamp in self._stamps.items())

    def use_case(self, name: str) -> PagedRuns:
        if name not in self.sets:
            raise not_found("use case", name, self.sets, "Reload the page.")
        return self.sets[name]

    def close(self) -> None:
        for runs in self.sets.values():
            runs.close()


def _stamp(sweep: SweepFolder) -> object:
    """Changes when any of the sweep's files does, or a process takes it up or dies."""
    return _files_in(sweep.folder), sweep.is_running()


def _files_in(folder: Path) -> set[tuple[Path, int, int]]:
    found = set()
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            found.add((path, (stat := path.stat()).st_mtime_ns, stat.st_size))
    return found


class OpenRuns:
    """The latest few choices of runs."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._kept: dict[Choice, Opened] = {}

    def get(self, choice: Choice, fresh: bool = False) -> Opened:
        """Without `fresh`, a sweep that is running stays as it was, to match the page that asks."""
        choice = self.by_ids(choice)
        found = self._kept.pop(choice, None)
        if found and fresh and not found.is_current():
            found.close()
            found = None
        if not found:
            while len(self._kept) >= MOST_OPEN or self._kept_results() > MOST_KEPT_RESULTS:
                self._kept.pop(next(iter(self._kept))).close()
            found = Opened(self.store, choice)
        self._kept[choice] = found
        return found

    def index_more(self) -> bool:
        """As `PagedRuns.index_more`, for the runs that were looked at last."""
        return any(paged.index_more() for opened in reversed(self._kept.values()) for paged in opened.sets.values())

    def _kept_results(self) -> int:
        return sum(report.state.total for opened in self._kept.values() for report in opened.reports)

    def by_ids(self, choice: Choice) -> Choice:
        """With an id in place of a name such as `latest`, which would come to mean other runs."""
        if choice in self._kept:
            return choice
        if choice.sweep:
            return Choice(self.store.sweep(choice.sweep).id)
        if not 0 < len(choice.runs) <= MOST_RUNS:
            raise usage(f"Choose from 1 to {MOST_RUNS} runs.", "Tick them in the history.")
        return Choice(runs=tuple(sorted({self.store.run(name).id for name in choice.runs})))

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()
