"""Questions about stored runs."""

import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import msgspec

from evalsweep.orchestrator.errors import EvalsError, not_found
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.splits import TEST
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.folders import SweepFolder, sweep_ids
from evalsweep.orchestrator.store.index import Index
from evalsweep.orchestrator.store.plan import timestamp
from evalsweep.orchestrator.store.state import SweepSummary
from evalsweep.orchestrator.store.transcripts import DETAILS, details_of
from evalsweep.providers.records import Json

NEWEST_FIRST = "ORDER BY started_at DESC, position"


@dataclass
class RunFilter:
    """Which runs to list. A field that is None fits every run."""

    use_case: str | None = None
    model: str | None = None
    prompt: str | None = None
    status: str | None = None
    sweep: str | None = None
    score_min: float | None = None
    score_max: float | None = None
    since: str | None = None  # a time written as `started_at` is
    split: str | None = None


_TESTS = {"score_min": "score >=", "score_max": "score <=", "since": "started_at >="}


class Store:
    """Finds a workspace's stored sweeps, runs and results, by name or by filter."""

    def __init__(self, root: Path, warn: Callable[[str], None]) -> None:
        self.root = root
        self.index = Index(root, warn)

    def sweep(self, name: str) -> SweepFolder:
        """By id, unique prefix or `latest`."""
        ids = sweep_ids(self.root)
        if name == "latest":
            (rows,) = self.index.rows(("SELECT id, started_at FROM sweeps ORDER BY started_at DESC LIMIT 1", ()))
            self._check_none_hidden(after=rows[0][1] if rows else "")
            matches = [row[0] for row in rows]
        else:
            matches = [name] if name in ids else [id_ for id_ in ids if name and id_.startswith(name)]
        return SweepFolder(self.root, _only("sweep", name, matches, ids[:200], "evals sweep list"))

    def sweeps(self) -> list[tuple[str, SweepSummary]]:
        """Each with its starting time, newest first."""
        (rows,) = self.index.rows(("SELECT started_at, summary FROM sweeps ORDER BY started_at DESC", ()))
        return [(row[0], msgspec.json.decode(row[1], type=SweepSummary)) for row in rows]

    def idle_before(self, moment: str) -> list[SweepFolder]:
        old = [summary for started_at, summary in self.sweeps() if started_at < moment]
        return [SweepFolder(self.root, summary.sweep) for summary in old if summary.status != "running"]

    def run(self, name: str, prefer_whole: bool = False, split: str | None = None) -> RunSummary:
        """By id, unique prefix, `latest` or [USE_CASE/]MODEL/PROMPT[@NAME=VALUE,...], or by its sweep if it is alone.

        With `prefer_whole`, MODEL/PROMPT passes over partial and unfinished runs, if there is any other. It takes
        a run of `split` before one of all the cases, and that before one of another split."""
        found, recent = self.index.rows(
            (f"SELECT summary FROM runs {_matching(name)}", {"name": name or "?"}),
            (f"SELECT id FROM runs {NEWEST_FIRST} LIMIT 5", ()),
        )
        runs, terms = self._summaries([row[0] for row in found]), frozenset[str]()
        if not runs and (named := variants.read_reference(name)):
            (found,) = self.index.rows((f"SELECT summary FROM runs {_matching(name)}", {"name": named[0]}))
            runs, terms = self._summaries([row[0] for row in found]), named[1]
        is_newest = name == "latest" or "/" in name
        if is_newest or not runs:
            self._check_none_hidden(after=runs[0].started_at or "" if runs else "", only_newer_formats=not is_newest)
        if name == "latest" and len(runs) > 1:
            first, second = (f"{run.use_case}/{variants.reference(run)}" for run in runs)
            self.index.warn(f"`latest` is {first}, the first run of its sweep. Name another as in {second}.")
            del runs[1:]
        _only("run", name, [run.id for run in runs], [row[0] for row in recent], "evals query runs")
        if "/" not in name or not (prefer_whole or terms or runs[0].variant):
            return runs[0]
        alike, _ = self.runs(RunFilter(runs[0].use_case, runs[0].model, runs[0].prompt))
        alike = [run for run in alike if split is None or run.split in (split, None)] or alike
        if not terms and alike[0].variant and (plain := [run for run in alike if not run.variant]):
            later = shlex.quote(variants.reference(alike[0]))
            self.index.warn(f"{name} means the runs with no variant. Name a later one as in {later}.")
            alike = plain
        alike = _of_one_variant(name, terms, alike)
        return self._last_whole(name, alike, split) if prefer_whole else alike[0]

    def newest_run(self, use_case: str) -> RunSummary:
        if not (runs := self.runs(RunFilter(use_case), 1)[0]):
            advice = f"Start one with `evals run --use-case {use_case}`."
            raise EvalsError("run_not_found", f"Use case '{use_case}' has no run.", advice)
        return runs[0]

    def _last_whole(self, name: str, alike: list[RunSummary], split: str | None) -> RunSummary:
        newest = alike[0]
        whole = min(alike, key=lambda run: (bool(run.partial or run.pending), run.split != split))
        whole = newest if whole.partial or whole.pending else whole
        if whole.id != newest.id and (split is None or newest.partial or newest.pending):
            self._check_none_hidden(after=whole.started_at or "")
            self.index.warn(f"{name} is run {whole.id}, as the later run {newest.id} has only some of the cases.")
        return whole

    def _summaries(self, rows: list[bytes]) -> list[RunSummary]:
        """With `prompts_tried` as it stands today."""
        runs = [msgspec.json.decode(row, type=RunSummary) for row in rows]
        tested = [run for run in runs if run.split == TEST]
        tried = {use_case: len(self.tried_on_test(use_case)) for use_case in {run.use_case for run in tested}}
        for run in tested:
            run.prompts_tried = tried[run.use_case] or run.prompts_tried
        return runs

    def tried_on_test(self, use_case: str) -> set[str]:
        """A digest of each prompt version that has results on the test split. An edited version is another."""
        query = "SELECT DISTINCT tried_on_test FROM runs WHERE use_case = ? AND tried_on_test IS NOT NULL"
        return {row[0] for row in self.index.rows((query, [use_case]))[0]}

    def _check_none_hidden(self, after: str, only_newer_formats: bool = False) -> None:
        """A sweep that can't be read may be the one meant, and another must not stand in for it."""
        for sweep_id, error in self.index.unreadable.items():
            written = datetime.fromtimestamp(SweepFolder(self.root, sweep_id).folder.stat().st_mtime, UTC)
            if timestamp(written) > after and (error.code == "newer_format" or not only_newer_formats):
                raise error

    def sweep_of(self, run: RunSummary) -> SweepFolder:
        return SweepFolder(self.root, run.sweep or "")

    def runs(self, wanted: RunFilter, limit: int | None = None, offset: int = 0) -> tuple[list[RunSummary], int]:
        """A page of runs, newest first, and how many match in all."""
        values = {name: value for name, value in asdict(wanted).items() if value is not None}
        where = " AND ".join(f"{_TESTS.get(name, f'{name} =')} :{name}" for name in values) or "1"
        rows, total = self._page("summary", f"runs WHERE {where}", NEWEST_FIRST, values, limit, offset)
        return self._summaries(cast(list[bytes], rows)), total

    def results(
        self, run: RunSummary, status: str | None, limit: int | None = None, offset: int = 0, case: str | None = None
    ) -> tuple[list[Result], int]:
        """A page of results, in the cases' order, and how many match in all."""
        entries, total = self.scored(run, status, limit, offset, case)
        return [entry.result for entry in entries], total

    def cases(self, run: RunSummary, status: str | None = None, case: str | None = None) -> Iterator[Case]:
        """The cases, as the run had them, that have a result with this status in any repeat."""
        sweep, (source, values) = self.sweep_of(run), self._results_where(run, status, self._positions(run, case))
        query = f"SELECT DISTINCT trial / {sweep.plan.repeat} FROM {source} ORDER BY 1"
        positions = [row[0] for row in self.index.rows((query, values))[0]]
        return (one for _, one in sweep.cases(sweep.plan.run(run.id).use_case, positions))

    def details(
        self, run: RunSummary, entries: list[journal.Scored], names: Collection[str] = DETAILS
    ) -> Iterator[Json]:
        """For each result, those of `DETAILS` and `CASE_DETAILS` that are named."""
        sweep = self.sweep_of(run)
        plan = sweep.plan
        cases = sweep.cases(plan.run(run.id).use_case, (entry.trial // plan.repeat for entry in entries))
        return (details_of(plan, case, entry, names) for entry, (_, case) in zip(entries, cases, strict=True))

    def scored(
        self, run: RunSummary, status: str | None, limit: int | None = None, offset: int = 0, case: str | None = None
    ) -> tuple[list[journal.Scored], int]:
        """As `results`, each with its trial's number and trace."""
        source, values = self._results_where(run, status, self._positions(run, case))
        offsets, total = self._page("offset", source, "ORDER BY trial", values, limit, offset)
        return list(self.entries(run, cast(list[int], offsets))), total

    def entries(self, run: RunSummary, offsets: list[int]) -> Iterator[journal.Scored]:
        return journal.results_at(self.sweep_of(run).journal, offsets)

    def offsets(self, run: RunSummary, status: str | None, positions: list[int] | None) -> list[int]:
        """Where the journal has the results of the cases at these positions, or of all, in the cases' order."""
        source, values = self._results_where(run, status, positions)
        return [row[0] for row in self.index.rows((f"SELECT offset FROM {source} ORDER BY trial", values))[0]]

    def _results_where(
        self, run: RunSummary, status: str | None, positions: list[int] | None
    ) -> tuple[str, dict[str, object]]:
        source = "results WHERE run = :run AND (:status IS NULL OR status = :status)"
        values: dict[str, object] = {"run": run.id, "status": status}
        if positions is not None:
            source += " AND trial / :repeat IN (SELECT value FROM json_each(:positions))"
            values |= {"repeat": self.sweep_of(run).plan.repeat, "positions": str(positions)}
        return source, values

    def _positions(self, run: RunSummary, case_id: str | None) -> list[int] | None:
        if case_id is None:
            return None
        sweep = self.sweep_of(run)
        positions = {case.id: position for position, case in sweep.cases(sweep.plan.run(run.id).use_case)}
        if case_id not in positions:
            raise not_found("test case", case_id, list(positions)[:5000], f"See `evals query results --run {run.id}`.")
        return [positions[case_id]]

    def _page(
        self, column: str, source: str, order: str, values: dict[str, object], limit: int | None, offset: int
    ) -> tuple[list[object], int]:
        page = {**values, "limit": -1 if limit is None else limit, "offset": offset}
        rows, count = self.index.rows(
            (f"SELECT {column} FROM {source} {order} LIMIT :limit OFFSET :offset", page),
            (f"SELECT count(*) FROM {source}", values),
        )
        return [row[0] for row in rows], count[0][0] if count else 0


def _matching(name: str) -> str:
    if name == "latest":
        return f"WHERE sweep = (SELECT sweep FROM runs {NEWEST_FIRST} LIMIT 1) ORDER BY position LIMIT 2"
    if "/" in name:  # SQLite takes the other columns from the row that has the maximum
        labels = "(model || '/' || prompt, use_case || '/' || model || '/' || prompt)"
        newest = f"SELECT id, max(started_at) FROM runs WHERE :name IN {labels} GROUP BY use_case"
        return f"WHERE id IN (SELECT id FROM ({newest}))"
    return f"WHERE :name IN (substr(id, 1, length(:name)), substr(sweep, 1, length(:name))) {NEWEST_FIRST} LIMIT 6"


def _of_one_variant(name: str, terms: frozenset[str], newest_first: list[RunSummary]) -> list[RunSummary]:
    """The runs of the newest variant that has all the terms. Where its sweep has several, more must be said."""
    fitting = [run for run in newest_first if terms.issubset(variants.terms(run.variant))]
    newest = [run for run in fitting if run.sweep == fitting[0].sweep]
    if len(newest) != 1:
        names = list(dict.fromkeys(map(variants.reference, newest or newest_first)))
        code, message = ("ambiguous_id", f"'{name}' fits {len(newest)} runs of a grid.")
        if not newest:
            code, message = "run_not_found", f"There is no run '{name}'."
        raise EvalsError(
            code, message, f"Give an id, or a name such as {shlex.quote(names[0])}.", alternatives=names[:6]
        )
    return [run for run in fitting if variants.key(run.variant) == variants.key(newest[0].variant)]


def _only(kind: str, name: str, matches: list[str], others: list[str], listing: str) -> str:
    if not matches:
        raise not_found(kind, name, others, f"See `{listing}`." if others else "Start one with `evals run`.")
    if len(matches) > 1:
        message = f"'{name}' fits more than one {kind}."
        raise EvalsError("ambiguous_id", message, "Give more of the id.", alternatives=matches[:5])
    return matches[0]
