"""A page of the results of several runs, narrowed by status, case, tag or scorer."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from evalsweep.orchestrator.errors import not_found
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.splits import CaseSplit
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.queries import Store


@dataclass
class ResultFilter:
    """Which results to list. With `scorer`, it is those that it scored, and `status` is that scorer's own."""

    status: str | None = None
    case: str | None = None
    tags: Sequence[str] = ()  # any of them
    scorer: str | None = None


class ResultSearch:
    """One search. A name that fits nothing in any of the runs is an error, where an empty page would hide the slip."""

    def __init__(self, store: Store, wanted: ResultFilter) -> None:
        self.store, self.wanted = store, wanted
        self._ids: set[str] = set()
        self._tags: set[str] = set()
        self._scorers: set[str] = set()

    def page(
        self, runs: Sequence[tuple[RunSummary, CaseSplit | None]], limit: int | None, offset: int
    ) -> tuple[list[tuple[RunSummary, list[journal.Scored]]], int]:
        """Run by run, each cut down to its split if it has one; and how many match in all."""
        found, total, end = [], 0, sys.maxsize if limit is None else offset + limit
        for run, split in runs:
            offsets = self._offsets(run, split)
            if shown := offsets[max(0, offset - total) : max(0, end - total)]:
                found.append((run, list(self.store.entries(run, shown))))
            total += len(offsets)
        if runs:
            self._check_names(runs[0][0])
        return found, total

    def _offsets(self, run: RunSummary, split: CaseSplit | None) -> list[int]:
        wanted, positions = self.wanted, None
        if split or wanted.tags or wanted.case is not None:
            sweep = self.store.sweep_of(run)
            cases = sweep.cases(sweep.plan.run(run.id).use_case)
            positions = [at for at, one in cases if self._fits(one) and (not split or split.holds(one.id, one.group))]
        if wanted.scorer is None:
            return self.store.offsets(run, wanted.status, positions)
        self._scorers.update(run.by_scorer)
        offsets = self.store.offsets(run, None, positions)
        entries = zip(offsets, self.store.entries(run, offsets), strict=True)
        return [offset for offset, entry in entries if self._scored(entry.result, run)]

    def _fits(self, case: Case) -> bool:
        wanted = self.wanted
        self._tags.update(case.tags)
        if case.id == wanted.case or len(self._ids) < 5000:
            self._ids.add(case.id)
        return wanted.case in (None, case.id) and (not wanted.tags or any(tag in case.tags for tag in wanted.tags))

    def _scored(self, result: Result, run: RunSummary) -> bool:
        """A name in `by_scorer` means the checks that count under it, and not a case's own with that label."""
        self._scorers.update(score.name for score in result.scores)
        name, has_mean = self.wanted.scorer, self.wanted.scorer in run.by_scorer
        verdicts = {
            one.passed
            for one in result.scores
            if name == (one.counts_as or one.name) or (name == one.name and not has_mean)
        }
        status = "error" if None in verdicts else "fail" if False in verdicts else "pass"
        return bool(verdicts) and self.wanted.status in (None, status)

    def _check_names(self, run: RunSummary) -> None:
        wanted, listing = self.wanted, f"evals query results --run {run.id}"
        if wanted.case is not None and wanted.case not in self._ids:
            raise not_found("test case", wanted.case, self._ids, f"See `{listing}`.")
        if unknown := set(wanted.tags) - self._tags:
            raise not_found("tag", min(unknown), self._tags, f"See `{listing} --fields case,tags`.")
        if wanted.scorer is not None and wanted.scorer not in self._scorers:
            raise not_found("scorer", wanted.scorer, self._scorers, f"See `{listing} --fields case,scores`.")
