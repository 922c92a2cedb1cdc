"""A few bytes for each result, by which the page filters its cases without reading their texts."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from msgspec import Struct

from evalsweep.orchestrator.analysis import changes, pairing, selection_bias
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import ALPHA, beside, counted
from evalsweep.orchestrator.analysis.stored_runs import StoredRun
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.run_set import Cell, RunSet

MOST_PAIRED = 10  # runs; the pairs grow with the square
MARKS = {"pass": 1, "fail": 2, "error": 4, "unscored": 8, "missing": 16}  # as in filters.js


class ColumnOutline(Struct, omit_defaults=True):
    """A run or a baseline, as the page's script reads it. The lists have an entry for each row."""

    id: str
    label: str
    score: str
    caveat: str
    marks: list[int]  # the sum of the `MARKS` that its repeats have
    scores: list[float]  # NaN, which is written null, where the case can't be compared
    answers: list[int]  # the first column that answered the same, or -1 with no answer
    failed: dict[str, list[int]]  # the rows that each scorer failed, and not those on which it broke
    against: dict[str, str]  # the verdict on it, by the other column's id
    reference: int | None = None  # the column that it is compared with at first
    is_baseline: bool = False
    has_results: bool = True


class CaseOutline(Struct):
    """All the columns of a use case."""

    name: str
    size: int  # in rows
    runs: list[ColumnOutline]
    tags: dict[str, list[int]]  # the rows of each
    edited: dict[int, list[int]]  # by row, for each column the first column whose case is the same


class Outliner:
    """Makes the outline from a pass over all the rows, in their order."""

    def __init__(self, runs: RunSet) -> None:
        self.runs, self.size = runs, 0
        count = len(runs.own) + len(runs.baselines)
        self.marks, self.answers = [bytearray() for _ in range(count)], [array("h") for _ in range(count)]
        self.failed = [defaultdict[str, list[int]](list) for _ in range(count)]
        self.tags = defaultdict[str, list[int]](list)

    def add(self, cells: list[Cell | None]) -> None:
        first_with: dict[frozenset[str], int] = {}
        for number, cell in enumerate(cells):
            entries = cell.entries if cell else [None]
            results = [entry.result for entry in entries if entry]
            self.marks[number].append(sum({MARKS[entry.result.status if entry else "missing"] for entry in entries}))
            answers = frozenset(wording.answer(result).strip() for result in results if result.output is not None)
            self.answers[number].append(first_with.setdefault(answers, number) if answers else -1)
            scores = (score for result in results for score in result.scores)
            for name in {score.counts_as or score.name for score in scores if score.passed is False}:
                self.failed[number][name].append(self.size)
        for tag in {tag for cell in cells[: len(self.runs.own)] if cell for tag in cell.case.tags}:
            self.tags[tag].append(self.size)
        self.size += 1

    def outline(self) -> CaseOutline:
        runs, loaded = self.runs, self._loaded()
        sides = [(run.scores, run.checks) for run in loaded]
        sides += [(one.baseline.cases, one.baseline.checks) for one in runs.baselines]
        scores = pairing.with_checks(sides)
        columns = []
        for column in runs.own:
            reference = runs.reference(column)
            found = self._column(column.number, column.id, column.label, scores)
            found.score, found.caveat = wording.run_score(column.run), wording.caveat(column.run)
            found.reference = reference.number if reference else None
            columns.append(found)
        for one in runs.baselines:
            found = self._column(one.number, one.id, one.label, scores)
            found.score, found.caveat = wording.score(one.figures and one.figures[0]), "partial" * one.baseline.partial
            found.is_baseline, found.has_results = True, bool(one.stored)
            columns.append(found)
            for column in one.gated:
                if column.run.gate_detail:
                    columns[column.number].against[one.id] = column.run.gate_detail.reason
        for a, b, verdict in self._verdicts(loaded):
            columns[b].against[columns[a].id] = verdict
        return CaseOutline(runs.name, self.size, columns, dict(sorted(self.tags.items())), dict(self._edits(scores)))

    def _loaded(self) -> list[StoredRun]:
        """With one column there is nothing to compare."""
        found: list[StoredRun] = []
        for column in self.runs.own if len(self.marks) > 1 else ():
            found.append(StoredRun(column.run, column.suite.report.state, like=found[0] if found else None))
        return found

    def _column(self, number: int, name: str, label: str, scores: list[pairing.Scores]) -> ColumnOutline:
        cases = map(scores[number].get, self.runs.rows) if scores else ()
        means = [math.nan if not case or case.gap else case.score for case in cases]
        marks, answers = list(self.marks[number]), list(self.answers[number])
        return ColumnOutline(name, label, "", "", marks, means, answers, dict(sorted(self.failed[number].items())), {})

    def _edits(self, scores: list[pairing.Scores]) -> Iterator[tuple[int, list[int]]]:
        if len(self.runs.suites) == 1 and not self.runs.baselines:
            return
        for case_id, row in self.runs.rows.items():
            cases = {number: some[case_id] for number, some in enumerate(scores) if case_id in some}
            same = {
                number: next(first for first, other in cases.items() if not pairing.is_edited(other, case))
                for number, case in cases.items()
            }
            if len(set(same.values())) > 1:
                yield row, [same.get(number, -1) for number in range(len(scores))]

    def _verdicts(self, loaded: list[StoredRun]) -> Iterator[tuple[int, int, str]]:
        """What `compare runs` says of each run against each other. An early end would bias it for that run."""
        whole = [
            (n, run)
            for n, run in enumerate(loaded)
            if run.summary.status not in ("dropped", "stopped") and run.summary.score is not None
        ]
        for (m, a), (n, b) in combinations(whole, 2) if len(whole) <= MOST_PAIRED else ():
            first, second = pairing.with_checks([(a.scores, a.checks), (b.scores, b.checks)])
            ids, left_out = pairing.in_common([first, second])
            if not ids:
                words = [str(pairing.nothing_in_common(left_out))] * 2
            elif selection_bias.objection(self.runs.store, a, b):
                words = ["No verdict: one ran only the cases that the other failed, so luck alone favours it."] * 2
            else:
                difference = Difference.between(first, second, ids, (a.plan.repeat, b.plan.repeat))
                is_alike = changes.scorers_of(a.use_case) == changes.scorers_of(b.use_case)
                caution = "" if is_alike else " Their scorers differ, which alone can change a score."
                words = [_verdict(difference, sign) + caution for sign in (1, -1)]
            yield m, n, words[0]
            yield n, m, words[1]


def _verdict(difference: Difference, sign: int) -> str:
    delta, (low, high) = sign * difference.delta + 0.0, sorted(sign * end + 0.0 for end in difference.ci)
    word = "Inconclusive" if difference.verdict == "inconclusive" else "Better" if delta > 0 else "Worse"
    figures = f"95% interval {low:+.3g} to {high:+.3g}, p = {beside(difference.p_value, ALPHA, 2)} for this pair alone"
    return f"{word}: {delta:+.3g} on {counted(difference.cases, 'paired case')} ({figures})."
