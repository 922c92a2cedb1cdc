"""Compares two runs, case by case."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import msgspec

from evalsweep.orchestrator.analysis import changes, pairing, stored
from evalsweep.orchestrator.analysis.figures import NOISE, rounded
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.store.queries import Store
from evalsweep.providers.records import Json

MOST_BYTES = 1140  # leaves room for the envelope in 1,200
Pairs = list[tuple[float, float]]


def compare_runs(store: Store, run_a: str, run_b: str, whole: bool = False) -> Json:
    """Brief, unless `whole`. Raises `no_common_cases` if there is nothing to pair."""
    return Comparison(store, run_a, run_b).summary(whole)


class Comparison:
    def __init__(self, store: Store, run_a: str, run_b: str) -> None:
        self.a, self.b = stored.load(store, [store.run(run_a), store.run(run_b)])
        if self.a is self.b:
            store.index.warn(f"A and B are the same run, {self.a.summary.id}.")
        self.ids, self.left_out = pairing.in_common([self.a.scores, self.b.scores])
        if not self.ids:
            raise pairing.nothing_in_common(self.left_out)
        self.pairs = [(self.a.scores[case].score, self.b.scores[case].score) for case in self.ids]

    def summary(self, whole: bool = False) -> Json:
        groups = pairing.groups_of([self.a.scores, self.b.scores], self.ids)
        difference = Difference.of([b - a for a, b in self.pairs], groups)
        single = self.a.plan.repeat == self.b.plan.repeat == 1 and len(difference.sums) == len(self.ids)
        binary = all(score in (0, 1) for pair in self.pairs for score in pair)
        first, second = self.a.measure(self.ids, groups), self.b.measure(self.ids, groups)
        changed = changes.between(self.a, self.b, self.ids)
        data = {
            "use_case": self.b.use_case.name,
            **difference.fields(),
            "method": "mcnemar" if single and binary else "sign_flip",
            **difference.outlook(),
            "left_out": self.left_out,
            "differs": list(changed),
            "a": first.fields,
            "b": second.fields,
            "by_scorer": _breakdown(self._by_scorer()),
            "by_tag": _breakdown(self._by_tag()),
        }
        if flaky := list(dict.fromkeys([*second.flaky, *first.flaky])):
            data["flaky_cases"] = flaky
        return data | {"differences": changed} if whole else _brief(data)

    def _by_tag(self) -> dict[str, Pairs]:
        found = defaultdict(list)
        for case, pair in zip(self.ids, self.pairs, strict=True):
            tags = (run.tally.labels.tags[run.positions[case]] for run in (self.a, self.b))
            for tag in {tag for some in tags for tag in some}:
                found[tag].append(pair)
        return found

    def _by_scorer(self) -> dict[str, Pairs]:
        found = {}
        positions = [(self.a.positions[case], self.b.positions[case]) for case in self.ids]
        for name in self.a.tally.by_scorer.keys() & self.b.tally.by_scorer.keys():
            a, b = (dict(run.tally.case_means(run.tally.by_scorer[name])) for run in (self.a, self.b))
            found[name] = [(a[one], b[other]) for one, other in positions if one in a and other in b]
        return found

    def regressions(self, limit: int | None = None) -> list[Json]:
        """The largest drops first. With repeats, A's best output stands beside B's worst."""
        drops = {case: (a, b) for case, (a, b) in zip(self.ids, self.pairs, strict=True) if a - b > NOISE}
        ids = sorted(drops, key=lambda case: drops[case][1] - drops[case][0])[:limit]
        rows = []
        for case, before, after in zip(self.b.cases(ids), self.a.results(ids), self.b.results(ids), strict=True):
            best, worst = max(before, key=lambda r: r.score or 0), min(after, key=lambda r: r.score or 0)
            row = {
                "case": case.id,
                "score_a": round(drops[case.id][0], 6),
                "score_b": round(drops[case.id][1], 6),
                "expected": case.expected,
                "output_a": best.output,
                "output_b": worst.output,
                "reason": "; ".join(score.reason for score in worst.scores if not score.passed) or None,
            }
            rows.append(row)
        return rows


def _breakdown(slices: dict[str, Pairs]) -> Json:
    """Those that moved the score most come first."""
    rows = {}
    for name, pairs in slices.items():
        if pairs:
            a, b = (math.fsum(side) / len(pairs) for side in zip(*pairs, strict=True))
            delta = rounded(round(b - a, 12), 4)
            rows[name] = {"cases": len(pairs), "a": round(a, 4), "b": round(b, 4), "delta": delta}
    return dict(sorted(rows.items(), key=lambda row: (-abs(row[1]["delta"]) * row[1]["cases"], row[0])))


def _brief(data: Json) -> Json:
    """Cuts the lists to one length that fits, and counts what was cut under `omitted`."""
    lists = [name for name in ("by_scorer", "by_tag", "flaky_cases") if data.get(name)]
    for most in range(12, -1, -1):
        brief = data | {name: _first(data[name], most) for name in lists}
        if omitted := {name: len(data[name]) - most for name in lists if len(data[name]) > most}:
            brief["omitted"] = omitted
        if len(msgspec.json.encode(brief)) <= MOST_BYTES:
            return brief
    brief.pop("note", None)  # it only spells out two other fields
    return brief


def _first(items: Json | Sequence[str], most: int) -> Json | Sequence[str]:
    return dict(islice(items.items(), most)) if isinstance(items, dict) else items[:most]
