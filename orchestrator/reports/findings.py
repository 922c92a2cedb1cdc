"""Whether one use case's differences are real, in words, from the statistics that `compare` and the gates use."""

from collections import defaultdict
from functools import cached_property
from itertools import combinations

from evalsweep.orchestrator.analysis import pairing, ranking, references
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE, beside, counted
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.report import Suite

MOST_PAIRED = 10  # runs; the pairs grow with the square


class Findings:
    """The ranking of a use case's runs, the verdict on each pair, and each case's score in the baseline."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        self._ranked = ranking.rank(suite.report.store, suite.runs) if len(suite.runs) > 1 else None
        self._rows = self._ranked.ranking if self._ranked and len(self._ranked.ranking) > 1 else []
        self._by_id = {run.id: run for run in suite.runs}
        places = {row.id: place for place, row in enumerate(self._rows)}
        self.runs = sorted(suite.runs, key=lambda run: (places.get(run.id, len(places)), bool(wording.caveat(run))))
        self._reference = references.of(suite.plan)
        self.baseline_name = self._reference and f"baseline {self._reference.name}"

    @cached_property
    def standings(self) -> dict[str, str]:
        alone = sum(row.tied_with_best for row in self._rows) == 1
        found = {}
        for row in self._rows:
            if not row.tied_with_best:
                found[row.id] = f"worse (p = {beside(row.p_holm or 0.0, ALPHA, 2)})"
            else:
                found[row.id] = "best" if alone else "tied for best" + ", cheapest" * row.cheapest
        return found

    @cached_property
    def sentences(self) -> list[str]:
        if not (self._ranked and self._rows):
            return []
        tied = [wording.label(self._by_id[row.id]) for row in self._rows if row.tied_with_best]
        cases = counted(self._ranked.cases, "case")
        if len(tied) == 1:
            others = "every other ranked run" if len(self._rows) > 2 else wording.label(self.runs[1])
            found = [f"{tied[0]} is significantly better than {others}, on {cases}."]
        else:
            rivals = " or ".join(tied[1:]) if len(tied) <= 3 else f"{len(tied) - 1} of the others"
            found = [f"On {cases}, {tied[0]} ranks first, but is not significantly better than {rivals}."]
        if self._ranked.left_out:
            found.append(
                f"The ranking leaves out cases that a run lacks: {pairing.listed_reasons(self._ranked.left_out)}."
            )
        return found

    def verdicts(self) -> dict[str, dict[str, str]]:
        """What `compare runs` says of each run against each other. A race's stopping would bias it for dropped runs."""
        runs = [run.id for run in self.suite.runs if run.status != "dropped" and run.score is not None]
        found: dict[str, dict[str, str]] = defaultdict(dict)
        if not 1 < len(runs) <= MOST_PAIRED:
            return found
        state = self.suite.report.state
        scores = {run: (self._scores[run], pairing.check_scores(state, run, self._scores[run])) for run in runs}
        for a, b in combinations(runs, 2):
            first, second = pairing.with_checks([scores[a], scores[b]])
            ids, _ = pairing.in_common([first, second])
            if ids:
                difference = Difference.between(first, second, ids)
                found[b][a], found[a][b] = _verdict(difference, 1), _verdict(difference, -1)
        return found

    def in_baseline(self, run: RunSummary, case_id: str) -> float | None:
        """The case's score in the baseline that gates this run, unless the case was edited since."""
        baseline = self._reference and self._reference.for_run(run)
        before = baseline and (baseline.cases.get(case_id) or baseline.checks.get(case_id))
        if not before or before.gap or pairing.is_edited(before, self._scores[run.id][case_id]):
            return None
        return before.score

    def regressed(self, run: RunSummary, case_id: str) -> bool:
        if (before := self.in_baseline(run, case_id)) is None:
            return False
        now = self._scores[run.id][case_id]
        return not now.gap and now.score < before - NOISE

    @cached_property
    def _scores(self) -> dict[str, pairing.Scores]:
        return {run.id: pairing.case_scores(self.suite.report.state, run.id) for run in self.suite.runs}


def _verdict(difference: Difference, sign: int) -> str:
    delta, (low, high) = sign * difference.delta + 0.0, sorted(sign * end + 0.0 for end in difference.ci)
    word = "Inconclusive" if difference.verdict == "inconclusive" else "Better" if delta > 0 else "Worse"
    figures = f"95% interval {low:+.3g} to {high:+.3g}, p = {beside(difference.p_value, ALPHA, 2)} for this pair alone"
    return f"{word}: {delta:+.3g} on {counted(difference.cases, 'paired case')} ({figures})."
