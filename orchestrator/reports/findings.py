"""Whether one use case's differences are real, in words, from the statistics that `compare` and the gates use."""

from collections.abc import Callable, Sequence
from functools import cached_property

from evalsweep.orchestrator.analysis import pairing, ranking
from evalsweep.orchestrator.analysis.gating import references
from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE, beside, counted
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.report import Suite


class Standings:
    """The ranking of the runs in these suites, which are of one use case. `label` names a run."""

    def __init__(self, suites: Sequence[Suite], label: Callable[[RunSummary], str] = wording.label) -> None:
        runs, states = [run for suite in suites for run in suite.runs], [suite.report.state for suite in suites]
        self._label = label
        self._ranked = ranking.rank(suites[0].report.store, runs, read=states).data if len(runs) > 1 else None
        self._rows = self._ranked.ranking if self._ranked and len(self._ranked.ranking) > 1 else []
        self._by_id = {run.id: run for run in runs}
        places = {row.id: place for place, row in enumerate(self._rows)}
        self.runs = sorted(runs, key=lambda run: (places.get(run.id, len(places)), bool(wording.caveat(run))))

    @cached_property
    def standings(self) -> dict[str, str]:
        """For each run by its id, or for none if there are not two to rank."""
        if not (self._ranked and self._rows):
            return {}
        alone = sum(row.tied_with_best for row in self._rows) == 1
        found = {row.id: f"not ranked: {row.reason}" for row in self._ranked.not_ranked}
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
        tied = [self._label(self._by_id[row.id]) for row in self._rows if row.tied_with_best]
        cases = counted(self._ranked.cases, "case")
        if len(tied) == 1:
            others = "every other ranked run" if len(self._rows) > 2 else self._label(self.runs[1])
            found = [f"{tied[0]} is significantly better than {others}, on {cases}."]
        else:
            rivals = " or ".join(tied[1:]) if len(tied) <= 3 else f"{len(tied) - 1} of the others"
            found = [f"On {cases}, {tied[0]} ranks first, but is not significantly better than {rivals}."]
        if self._ranked.left_out:
            found.append(
                f"The ranking leaves out cases that a run lacks: {pairing.listed_reasons(self._ranked.left_out)}."
            )
        if self._ranked.differs:
            found.append(f"These runs also differ in: {', '.join(self._ranked.differs)}.")
        return found


class Findings(Standings):
    """The ranking of a sweep's runs of one use case, and each case's score in the baseline."""

    def __init__(self, suite: Suite) -> None:
        super().__init__([suite])
        self.suite = suite
        self._reference = references.of(suite.plan)
        self.baseline_name = self._reference and f"baseline {self._reference.name}"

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
