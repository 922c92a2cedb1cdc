"""The SQLite index of sweeps, runs and results. It catches up from the journals before it answers."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.splits import TEST
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.store import state
from evalsweep.orchestrator.store.database import Database, is_unwritable
from evalsweep.orchestrator.store.folders import JOURNAL, NOTE, SweepFolder, sweep_ids, sweeps_folder
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.searches import REFLECTING
from evalsweep.orchestrator.store.tally import STATUSES, Tally

T = TypeVar("T")
SCHEMA = """
CREATE TABLE sweeps (id TEXT PRIMARY KEY, signature TEXT, started_at TEXT, damaged INTEGER, summary BLOB);
CREATE TABLE runs (
    id TEXT PRIMARY KEY, sweep TEXT, position INTEGER, started_at TEXT,
    use_case TEXT, model TEXT, prompt TEXT, status TEXT, score REAL, summary BLOB,
    split TEXT, tried_on_test TEXT
);
CREATE INDEX runs_newest ON runs (started_at DESC, position);
CREATE INDEX runs_of_sweep ON runs (sweep);
CREATE TABLE results (
    run TEXT, trial INTEGER, status TEXT, offset INTEGER, PRIMARY KEY (run, trial)
) WITHOUT ROWID;
CREATE TABLE spend (run TEXT, model TEXT, usd REAL, unpriced INTEGER, abandoned INTEGER);
CREATE INDEX spend_of_run ON spend (run);
CREATE TABLE merged (sweep TEXT, shard TEXT);
"""


class Index:
    """Answers SQL questions about the stored sweeps. It can always be made again from their journals."""

    def __init__(self, root: Path, warn: Callable[[str], None]) -> None:
        self.root, self.warn = root, warn
        self.database = Database(root / ".evals" / "index.db", SCHEMA, version=5)
        self._reported: set[bytes] = set()
        self.unreadable: dict[str, EvalsError] = {}  # sweeps that the last question left out

    def rows(self, *queries: tuple[str, Any]) -> list[list[Any]]:
        """The rows of each query, given as its text and its values."""
        if not sweeps_folder(self.root).is_dir():
            return [[] for _ in queries]

        def ask(db: sqlite3.Connection) -> list[list[Any]]:
            self._catch_up(db)
            self._report_damage(db)
            return [db.execute(*query).fetchall() for query in queries]

        try:
            return self._run(ask)
        except (sqlite3.Error, OSError) as error:
            if not is_unwritable(error):
                raise
        with closing(self.database.copy_in_memory()) as copy:  # the journals can still be read
            return ask(copy)

    def add(self, ended: state.SweepState) -> None:
        """For the process that holds the sweep's claim, and so knows its whole journal."""
        signature = _signature(str(sweeps_folder(self.root)), ended.sweep.id)
        self._run(lambda db: _store(db, ended, signature))

    def rebuild(self) -> None:
        if sweeps_folder(self.root).is_dir():
            self.database.discard()
            self._run(self._catch_up)

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with closing(self.database):
            return self.database.use(work, on_damage=lambda _: self.database.discard())

    def _report_damage(self, db: sqlite3.Connection) -> None:
        for (summary,) in db.execute("SELECT summary FROM sweeps WHERE damaged").fetchall():
            if summary not in self._reported:
                self._reported.add(summary)
                msgspec.json.decode(summary, type=state.SweepSummary).warn_of_damage(self.warn)

    def _catch_up(self, db: sqlite3.Connection) -> None:
        known = {row[0]: row[1] for row in db.execute("SELECT id, signature FROM sweeps")}
        folder = str(sweeps_folder(self.root))
        for sweep_id in sweep_ids(self.root):
            if known.pop(sweep_id, None) != _signature(folder, sweep_id):
                self._add(db, sweep_id)
        for sweep_id in known:
            _forget(db, sweep_id)
        db.commit()

    def _add(self, db: sqlite3.Connection, sweep_id: str) -> None:
        signature = _signature(str(sweeps_folder(self.root)), sweep_id)
        try:
            found, running = state.read(SweepFolder(self.root, sweep_id))
        except EvalsError as error:
            if self.unreadable.setdefault(sweep_id, error) is error:
                self.warn(f"Sweep {sweep_id} is left out: {error}")
            _forget(db, sweep_id)
        else:
            _store(db, found, None if running else signature)


def _store(db: sqlite3.Connection, found: state.SweepState, signature: str | None) -> None:
    """A running sweep has no signature: it can die without its journal changing."""
    sweep_id, started_at = found.sweep.id, found.plan.started_at
    summary = found.summary(running=signature is None)
    _forget(db, sweep_id)
    for position, run in enumerate(summary.runs):
        run.sweep, run.started_at, run.note = sweep_id, started_at, summary.note
        columns = (run.id, sweep_id, position, started_at, run.use_case, run.model, run.prompt, run.status, run.score)
        values = (*columns, msgspec.json.encode(run), run.split, _tried_on_test(found.plan, run))
        db.execute(f"REPLACE INTO runs VALUES ({','.join('?' * len(values))})", values)
        db.executemany("REPLACE INTO results VALUES (?,?,?,?)", _result_rows(found, run.id))
        db.executemany("INSERT INTO spend VALUES (?,?,?,?,?)", spend_rows(found.tallies[run.id]))
    db.executemany("INSERT INTO merged VALUES (?,?)", ((sweep_id, shard) for shard in found.plan.merged_from))
    row = (sweep_id, signature, started_at, summary.damaged_lines, msgspec.json.encode(summary))
    db.execute("REPLACE INTO sweeps VALUES (?,?,?,?,?)", row)
    db.commit()


def _tried_on_test(plan: Plan, run: RunSummary) -> str | None:
    """A digest of the run's prompt, if it has results on the test split. A run of all the cases has."""
    prompt = plan.use_cases[plan.run(run.id).use_case].prompts.get(run.prompt)
    saw_test = run.split == TEST or (run.split is None and (not run.partial or run.status in ("dropped", "stopped")))
    return digest(prompt) if prompt and saw_test and run.passed + run.failed + run.unscored else None


def _signature(folder: str, sweep_id: str) -> str:
    try:
        stat = os.stat(f"{folder}/{sweep_id}/{JOURNAL}")
    except OSError:
        return "missing"
    note = os.stat(path) if os.access(path := f"{folder}/{sweep_id}/{NOTE}", os.F_OK) else None
    return f"{stat.st_size}/{stat.st_mtime_ns}" + (f" {note.st_ino}/{note.st_mtime_ns}" if note else "")


def _result_rows(found: state.SweepState, run: str) -> Iterator[tuple[str, int, str, int]]:
    statuses = found.tallies[run].status
    for trial, offset in enumerate(found.result_at[run]):
        if offset:
            yield run, trial, STATUSES[statuses[trial]], offset


def spend_rows(tally: Tally) -> Iterator[tuple[str, str, float, int, int]]:
    """For each model that a run called: the run's id, the model, dollars, unpriced calls and abandoned calls."""
    plan, run = tally.plan, tally.run
    if not run.source and (tally.spend.calls or tally.abandoned_calls):
        yield run.id, plan.model_name(run), tally.spend.known, tally.spend.unpriced, tally.abandoned_calls
    user = plan.use_cases[run.use_case].user
    # The journal does not say which of several judges gave a reply.
    judges = run.model if run.id == REFLECTING else " + ".join(plan.judges)
    for model, spend in ((judges, tally.judge_spend), (user and user.model, tally.user_spend)):
        if spend.calls and model:
            yield run.id, model, spend.known, spend.unpriced, 0


def _forget(db: sqlite3.Connection, sweep_id: str) -> None:
    for table in ("results", "spend"):
        db.execute(f"DELETE FROM {table} WHERE run IN (SELECT id FROM runs WHERE sweep = ?)", [sweep_id])
    for table in ("runs", "merged"):
        db.execute(f"DELETE FROM {table} WHERE sweep = ?", [sweep_id])
    db.execute("DELETE FROM sweeps WHERE id = ?", [sweep_id])
