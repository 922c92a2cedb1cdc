"""What drop from its baseline a suite can detect, worked out before any call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from evalsweep.orchestrator.analysis import pairing
from evalsweep.orchestrator.analysis.gating import baselines, gates
from evalsweep.orchestrator.analysis.gating.baselines import Baseline
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import ALPHA, counted, least_p_value
from evalsweep.orchestrator.intervals import cluster_numbers
from evalsweep.orchestrator.records.comparisons import GatePower, SmallerDrop
from evalsweep.orchestrator.store.plan import RunPlan
from evalsweep.orchestrator.store.queries import RunFilter, Store
from evalsweep.orchestrator.store.state import SweepState

POWER = NormalDist().inv_cdf(0.8)  # found four times in five
REDRAWN = 0.4  # the share of cases whose score is drawn afresh under another model or prompt, as in public results


@dataclass(frozen=True)
class Design:
    """A gate's test, described for each case so that it can be asked about a suite of any size.

    A drop is taken to bring whole clusters to 0, which is the hardest kind to see. A cluster is a group, or a case that
    has none."""

    score: float  # the baseline's, which no drop can exceed
    step: float  # what a cluster that falls loses
    size: float  # of a cluster
    noise: float  # the sum of the squared changes of the clusters that move by chance, for each case
    tolerance: float = 0.0
    tests: int = 1

    @classmethod
    def of(cls, scores: list[float], groups: list[str | None], tolerance: float = 0.0, tests: int = 1) -> "Design":
        """With the noise that is assumed."""
        clusters, mean = cluster_numbers(groups), math.fsum(scores) / len(scores)
        sums, sizes = np.bincount(clusters, scores), np.bincount(clusters)
        noise = 2 * REDRAWN * float(((sums - mean * sizes) ** 2).sum()) / len(scores)
        step = float((sums**2).sum() / sums.sum()) if mean else 1.0
        return cls(mean, step, len(scores) / len(sums), noise, tolerance, tests)

    def finds(self, drop: float, cases: float) -> bool:
        """Whether the gate would fail four times in five, by a normal approximation to the sign-flip test."""
        if least_p_value(math.floor(cases / self.size + 0.5)) * self.tests >= ALPHA:
            return False
        rises = cases * self.noise / 2
        falls = rises + cases * drop * self.step
        needed = -NormalDist().inv_cdf(ALPHA / 2 / self.tests) * math.sqrt(rises + falls)
        # A fall adds to the sum, but also to what the sum must exceed. A rise counts against it in both ways.
        lift = min(1.0, needed * self.step / (2 * (rises + falls)))
        falls = rises + cases * drop * self.step * max(0.0, 1 - drop / self.score)  # now their variance
        spread = math.sqrt(falls * (1 - lift) ** 2 + rises * (1 + lift) ** 2)
        is_significant = cases * drop >= needed + self.step + POWER * spread
        return is_significant and cases * (drop - self.tolerance) >= POWER * math.sqrt(rises + falls)

    def detectable(self, cases: int) -> float | None:
        if not self.score or not self.finds(self.score, cases):
            return None
        return min(_rounded_up(_least(lambda drop: self.finds(drop, cases), 1e-9, self.score)), round(self.score, 6))

    def cases_for(self, drop: float) -> int:
        return math.ceil(_rounded_up(_least(lambda cases: self.finds(drop, cases), 1, 1e15)))


def _least(holds: Callable[[float], bool], low: float, high: float) -> float:
    while high > low * 1.0001:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def _rounded_up(value: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit) * unit:.2g}")


def of_gate(state: SweepState, run: RunPlan, baseline: Baseline, store: Store, usd_a_case: float | None) -> GatePower:
    """`usd_a_case` is what one more case would add to the sweep."""
    plan, use_case = state.plan, state.plan.use_cases[run.use_case]
    assert use_case.gate
    own, ids, _ = pairing.comparable_when_whole(state, run.id, baseline.cases)
    found = GatePower(use_case=use_case.name, baseline_run=baseline.run, cases=len(ids), detectable=None, note="")
    if not gates.covers(baseline, ids):
        share = f"under {gates.LEAST_IN_COMMON}% of the baseline's cases"
        found.note = f"The gate would fail whatever the scores, as {share} can be compared."
        return found
    if use_case.gate.metric:
        found.note = f"What the gate can detect is worked out only for the score, and it tests {use_case.gate.metric}."
        return found
    groups = pairing.groups_of([baseline.cases, own], ids)
    tests = sum(bool(plan.use_cases[one.use_case].baseline) for one in plan.runs)
    design = Design.of([baseline.cases[case].score for case in ids], groups, use_case.gate.tolerance, tests)
    found.basis = f"{REDRAWN:.0%} of the cases are as good as drawn afresh, assumed"
    if seen := _noise_seen(store, use_case.name, plan.model_name(run), baseline):
        design, found.basis = replace(design, noise=seen[1]), f"cases move by chance as they did in run {seen[0]}"
    found.detectable, found.detectable_at_best = (
        one.detectable(len(ids)) for one in (design, replace(design, noise=0))
    )
    if (room := (found.detectable or design.score) - design.tolerance) > 0:
        for drop in (design.tolerance + float(f"{room / part:.2g}") for part in (2, 4)):
            cases = design.cases_for(drop)
            cost = None if usd_a_case is None else float(f"{cases * usd_a_case:.3g}")
            found.smaller.append(SmallerDrop(round(drop, 9), cases, cost))
    found.note = _in_words(found, round(len(ids) / design.size))
    if use_case.gate.strict or use_case.gate.require_noninferior is not None:
        found.note += " That is its test alone: a strict gate, or one with a margin, can fail on less."
    return found


def _noise_seen(store: Store, use_case: str, model: str, baseline: Baseline) -> tuple[str, float] | None:
    """From the model's latest whole run that has replies of its own: the changes from the baseline that cancel out."""
    runs, _ = store.runs(RunFilter(use_case, model))
    fresh = (run for run in runs if run.id != baseline.run and run.score is not None and not run.cached)
    if not (run := next((run for run in fresh if not baselines.why_not_whole(run)), None)):
        return None
    scores = baselines.of_run(store, run).cases
    if not gates.covers(baseline, ids := pairing.in_common([baseline.cases, scores])[0]):
        return None
    sums = Difference.between(baseline.cases, scores, ids).sums
    noise = 2 * min(float((sums[sums > 0] ** 2).sum()), float((sums[sums < 0] ** 2).sum())) / len(ids)
    return (run.id, noise) if noise else None


def _in_words(found: GatePower, clusters: int) -> str:
    sample = counted(found.cases, "case") + f" in {counted(clusters, 'group')}" * (clusters < found.cases)
    if found.detectable:
        said = f"On {sample}, the gate finds a drop of about {found.detectable:g} four times in five"
        if found.detectable_at_best != found.detectable:
            said += f", or of {found.detectable_at_best:g} if no case moves by chance"
    else:
        said = f"On {sample}, the gate can't be relied on to find any drop"
    if not found.smaller:
        return f"{said}."
    first = found.smaller[0]
    cost = "" if first.cost_usd is None else f", or ${first.cost_usd:,g} a sweep"
    return f"{said}. A drop of {first.drop:g} needs about {first.cases_needed:,} cases{cost}."
