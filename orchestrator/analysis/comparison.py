"""Compares two runs, case by case."""

import math
from array import array
from collections import defaultdict

from evalsweep.orchestrator.analysis import changes, pairing, selection_bias, split_runs, stored_runs
from evalsweep.orchestrator.analysis.by_metric.runs import ByMetric
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import NOISE, rounded
from evalsweep.orchestrator.records.comparisons import Comparison, Regression, SliceChange
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.store.queries import Store


class Pairs:
    """Some cases' scores in run A and in run B."""

    def __init__(self) -> None:
        self.a, self.b = array("d"), array("d")

    def add(self, a: float, b: float) -> None:
        self.a.append(a)
        self.b.append(b)


def compare_runs(
    store: Store, run_a: str, run_b: str, whole: bool = False, split: str | None = None, metric: str | None = None
) -> Comparison:
    """With `whole`, it has the values of the settings that differ. Raises `no_common_cases` if nothing pairs."""
    return PairedRuns(store, run_a, run_b, split, metric).comparison(whole)


class PairedRuns:
    """Two stored runs, and their scores on the cases that both have."""

    def __init__(
        self, store: Store, run_a: str, run_b: str, split: str | None = None, metric: str | None = None
    ) -> None:
        self.a, self.b = stored_runs.load_pair(store, run_a, run_b, split)
        self._split = split_runs.fields(store, [self.a.summary, self.b.summary], split)
        self.objection = selection_bias.objection(store, self.a, self.b)
        if self.a is self.b:
            store.index.warn(f"A and B are the same run, {self.a.summary.id}.")
        self.ids, self.left_out = pairing.in_common([self.a.scores, self.b.scores])
        if not self.ids:
            raise pairing.nothing_in_common(self.left_out)
        self._by_metric = None if metric is None else ByMetric(metric, [self.a, self.b], self.ids)
        self._of_metric = self._by_metric.difference(self.a, self.b) if self._by_metric else None

    def _pair(self, case: str) -> tuple[float, float]:
        return self.a.scores[case].score, self.b.scores[case].score

    def comparison(self, whole: bool = False) -> Comparison:
        groups = pairing.groups_of([self.a.scores, self.b.scores], self.ids)
        difference = self._of_metric or Difference.between(
            self.a.scores, self.b.scores, self.ids, (self.a.plan.repeat, self.b.plan.repeat)
        )
        single = self.a.plan.repeat == self.b.plan.repeat == 1 and len(difference.sums) == difference.cases
        binary = all(score in (0, 1) for case in self.ids for score in self._pair(case))
        changed = changes.between(self.a, self.b, self.ids)
        a, b = self.a.measure(self.ids, groups), self.b.measure(self.ids, groups)
        if self._by_metric:
            a.metrics, b.metrics = self._by_metric.shown(self.a), self._by_metric.shown(self.b)
            binary = difference.sign > 0 and set(difference.sums) <= {-1, 0, 1} and set(difference.sizes) == {1}
        return Comparison(
            use_case=self.b.use_case.name,
            **self._split,
            metric=self._by_metric.name.text if self._by_metric else None,
            **difference.reported(self.objection),
            method="mcnemar" if single and binary else "sign_flip",
            left_out=self.left_out,
            differs=list(changed),
            a=a,
            b=b,
            by_scorer=_breakdown(self._by_scorer()),
            by_tag=_breakdown(self._by_tag()),
            flaky_cases=list(dict.fromkeys([*self.b.flaky(self.ids), *self.a.flaky(self.ids)])),
            differences=changed if whole else {},
        )

    def _by_tag(self) -> dict[str, Pairs]:
        found = defaultdict[str, Pairs](Pairs)
        for case in self.ids:
            tags = (run.tally.grouping.tags[run.positions[case]] for run in (self.a, self.b))
            for tag in {tag for some in tags for tag in some}:
                found[tag].add(*self._pair(case))
        return found

    def _by_scorer(self) -> dict[str, Pairs]:
        found = defaultdict[str, Pairs](Pairs)
        for name in self.a.tally.by_scorer.keys() & self.b.tally.by_scorer.keys():
            for a, b in zip(self.a.means_by(name, self.ids), self.b.means_by(name, self.ids), strict=True):
                if not math.isnan(a + b):
                    found[name].add(a, b)
        return found

    def regressions(self, limit: int | None = None) -> list[Regression]:
        """The largest drops in score first. With a metric, they are the cases that got worse on it."""
        if self._by_metric and self._of_metric:
            drops = {case: self._pair(case) for case in map(self._by_metric.ids.__getitem__, self._of_metric.fell)}
        else:
            pairs = zip(self.ids, map(self._pair, self.ids), strict=True)
            drops = {case: (a, b) for case, (a, b) in pairs if a - b > NOISE}
        ids = sorted(drops, key=lambda case: drops[case][1] - drops[case][0])[:limit]
        rows = []
        for case, before, after in zip(self.b.cases(ids), self.a.results(ids), self.b.results(ids), strict=True):
            best, worst = max(before, key=_score), min(after, key=_score)
            a, b = (round(score, 6) for score in drops[case.id])
            reason = "; ".join(score.reason for score in worst.scores if not score.passed) or None
            outputs = stored_runs.outputs_of(best, worst)
            rows.append(
                Regression(case=case.id, score_a=a, score_b=b, expected=case.expected, reason=reason, **outputs)
            )
        return rows


def _score(result: Result) -> float:
    """A result with none passed the checks that apply to its case."""
    return 1.0 if result.score is None else result.score


def _breakdown(slices: dict[str, Pairs]) -> dict[str, SliceChange]:
    """Those that moved the score most come first."""
    rows = {}
    for name, pairs in slices.items():
        a, b = (math.fsum(side) / len(side) for side in (pairs.a, pairs.b))
        rows[name] = SliceChange(len(pairs.a), round(a, 4), round(b, 4), rounded(round(b - a, 12), 4))
    return dict(sorted(rows.items(), key=lambda row: (-abs(row[1].delta) * row[1].cases, row[0])))
