"""Stops a gated run once the verdict of the whole run is all but certain."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from evalsweep.orchestrator.analysis import pairing
from evalsweep.orchestrator.analysis.gating import gates, references, stopping
from evalsweep.orchestrator.analysis.gating.baselines import Baseline
from evalsweep.orchestrator.analysis.gating.forecast import Forecaster, Outlook
from evalsweep.orchestrator.analysis.gating.references import Reference
from evalsweep.orchestrator.analysis.rounding import NOISE, rounded
from evalsweep.orchestrator.analysis.significance import Floats
from evalsweep.orchestrator.execution.ordering import CaseWatch, Lead, Progress, case_order
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.intervals import cluster_numbers
from evalsweep.orchestrator.records.summaries import Gate, GateDetail, GateForecast
from evalsweep.orchestrator.store.journal import Stopped
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import ERROR, PENDING

LEAD = Lead(4, 1 / 15)  # where a verdict is near
OPEN = 0.15  # a doubt that the next two looks would hardly ever settle


def by_whole_groups(
    groups: Iterable[str | None], shuffled: Callable[[int], list[int]] = case_order
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The cases' positions in the seeded order, with a group's together, and the place where each group starts."""
    clusters = np.array(cluster_numbers(groups))
    turns = np.argsort(shuffled(clusters.max() + 1))[clusters]
    order = turns.argsort(kind="stable")
    return order, np.flatnonzero(np.diff(turns[order], prepend=-1))


class GatedRun:
    """One run on its way to a verdict, with no I/O. A case is known by its place in the order."""

    def __init__(self, forecaster: Forecaster, repeat: int = 1) -> None:
        self.forecaster, self.cases = forecaster, len(forecaster.before)
        self.progress, self.looks = Progress(self.cases, LEAD.for_repeats(repeat)), forecaster.looks()
        self.unscored = np.zeros(self.cases, bool)
        self._open_until = 0

    @property
    def limit(self) -> int:
        """Places under this may start."""
        return max(self.looks[0], self.progress.reach, self._open_until) if self.looks else self.cases

    def finish(self, place: int, score: float) -> None:
        self.progress.finish(place, score)
        if math.isnan(score) and not math.isnan(self.forecaster.before[place]):
            self.run_whole()

    def run_whole(self) -> None:
        """For a run with an error or a case that lost its score, either of which may decide its gate."""
        self.looks.clear()

    def look(self) -> tuple[int, Outlook] | None:
        """The first look that is due and settles the verdict: its number of cases, and what they foretell."""
        while self.looks and self.looks[0] <= self.progress.unbroken:
            after = self.scores(cases := self.looks.pop(0))
            outlook = self.forecaster.outlook(after, np.where(self.unscored[:cases], np.nan, after))
            if outlook.is_certain:
                self.looks.clear()
                return cases, outlook
            self._open_until = max(self._open_until, self.forecaster.open_until(cases, outlook.doubt))
            if outlook.doubt > OPEN:
                del self.looks[:2]
        return None

    def scores(self, cases: int) -> Floats:
        return np.array(self.progress.scores[:cases])


class EarlyStop:
    """The scheduler's rule for `--stop-early`. Like a race, it holds nothing that the state can't give back."""

    def __init__(self, state: SweepState, warn: Callable[[str], None]) -> None:
        self.state, self.plan, self.warn = state, state.plan, warn
        self._orders: dict[int, Sequence[int]] = {}
        self._runs: dict[str, tuple[GatedRun, CaseWatch, GateDetail]] = {}
        self._tests = sum(bool(self.plan.use_cases[run.use_case].baseline) for run in self.plan.runs)
        for position, use_case in enumerate(self.plan.use_cases):
            if use_case.gate and (reference := references.of(use_case)):
                self._enter(position, use_case.gate, reference)

    def order(self, use_case: int) -> Sequence[int]:
        return self._orders.get(use_case) or range(self.plan.use_cases[use_case].cases)

    def _enter(self, position: int, gate: Gate, reference: Reference) -> None:
        positions, starts = by_whole_groups(self._groups(position, reference))
        order = self._orders[position] = array("i", positions)
        for tally in self.state.tallies.values():
            if tally.run.use_case != position or tally.stop or tally.reopened or PENDING not in tally.status:
                continue
            baseline = reference.for_run(tally.summary(running=True))
            before, left_out = self._baseline_scores(tally.run.id, baseline)
            if before is None:
                self.warn(f"Run {tally.run.id} can't stop early, as too few of its baseline's cases can be compared.")
                continue
            run = GatedRun(Forecaster(gate, before[positions], starts, self._tests), self.plan.repeat)
            if not run.looks:
                name = self.plan.use_cases[position].name
                self.warn(f"'{name}' has too few {'groups' if len(starts) < len(order) else 'cases'} to stop early.")
            detail = GateDetail(
                "", fail_under=gate.fail_under, baseline=reference.name, baseline_run=baseline.run, left_out=left_out
            )
            self._runs[tally.run.id] = run, (watch := CaseWatch(tally, order)), detail
            for place in watch.finished():
                _finish(run, watch, place)

    def _groups(self, position: int, reference: Reference) -> Iterator[str | None]:
        """As the gate's test takes them."""
        known = {case_id: case.group for run in reference.runs for case_id, case in run.cases.items() if case.group}
        return (case.group or known.get(case.id) for _, case in self.state.sweep.cases(position))

    def _baseline_scores(self, run: str, baseline: Baseline) -> tuple[Floats | None, dict[str, int]]:
        """By position, with NaN for a case that can't be compared, and the number of those for each reason.
        None if they are too many for the gate to pass."""
        known = {**baseline.cases, **baseline.checks}
        own, ids, left_out = pairing.comparable_when_whole(self.state, run, known)
        if not gates.covers(baseline, ids):
            return None, left_out
        paired = set(ids)
        return np.array([known[case].score if case in paired else np.nan for case in own]), left_out

    def may_start(self, trial: Trial) -> bool:
        if trial.run.id not in self._runs:
            return True
        gated, watch, _ = self._runs[trial.run.id]
        return watch.place(trial.number) < gated.limit

    def observe(self, run: str, trial: int) -> list[Stopped]:
        if run not in self._runs:
            return []
        gated, watch, _ = self._runs[run]
        if watch.tally.status[trial] == ERROR:
            gated.run_whole()
        if watch.completes(trial):
            _finish(gated, watch, watch.place(trial))
        return self._decide(run)

    def overdue(self) -> list[Stopped]:
        """What the results of an earlier process have settled, where it was killed before it could say so."""
        return [stop for run in self._runs for stop in self._decide(run)]

    def _decide(self, run: str) -> list[Stopped]:
        gated, watch, detail = self._runs[run]
        if not (settled := gated.look()):
            return []
        cases, outlook = settled
        use_case = self.plan.use_cases[watch.tally.run.use_case]
        self._describe(detail, gated.scores(cases) - gated.forecaster.before[:cases], watch)
        detail.reason = _in_words(outlook, gated.forecaster.gate, cases, use_case.cases, detail)
        forecast = GateForecast(
            not outlook.fails, detail, outlook.p_value, outlook.moved, stopping.gate_digest(use_case)
        )
        return [Stopped(run, cases, forecast)]

    def _describe(self, detail: GateDetail, differences: Floats, watch: CaseWatch) -> None:
        """It gets no p-value or interval: they would take no account of the run having stopped where it did."""
        regressed = np.flatnonzero(differences < -NOISE)
        first = sorted(watch.order[place] for place in regressed.tolist())[:5]
        detail.cases = int(np.count_nonzero(~np.isnan(differences)))
        detail.delta = rounded(round(float(np.nansum(differences)) / max(1, detail.cases), 12))
        detail.improved, detail.regressed = int((differences > NOISE).sum()), len(regressed)
        detail.regressed_cases = [case.id for _, case in self.state.sweep.cases(watch.tally.run.use_case, first)]


def _finish(run: GatedRun, watch: CaseWatch, place: int) -> None:
    run.unscored[place] = watch.is_unscored(place)
    run.finish(place, watch.score(place))


def _in_words(outlook: Outlook, gate: Gate, cases: int, total: int, detail: GateDetail) -> str:
    against, would = f"baseline {detail.baseline}", "the whole run would all but certainly"
    beyond = f", by more than the tolerance of {gate.tolerance:g}" * bool(gate.tolerance)
    why = {
        None: f"{would} pass against {against}",
        "baseline": f"{would} be significantly worse than {against}{beyond}",
        "strict": f"a case of {against} regressed, and the gate is strict",
        "require_noninferior": f"{would} not rule out a drop of {gate.require_noninferior}",
        "fail_under": f"{would} score under {gate.fail_under}",
    }[outlook.fails]
    so_far = f"{detail.delta:+.3g} so far: {detail.regressed:,} regressed, {detail.improved:,} improved"
    return f"stopped after {cases:,} of {total:,} cases, as {why} ({so_far})"
