"""Decides whether a sweep's runs meet their gates."""

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from evalsweep.orchestrator.analysis import changes, pairing
from evalsweep.orchestrator.analysis.gating import baselines, references, stopping
from evalsweep.orchestrator.analysis.gating.baselines import LATEST, NONE, Baseline
from evalsweep.orchestrator.analysis.gating.references import Reference
from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE, beside, counted, least_p_value
from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.summaries import Gate, GateDetail, GateForecast, Metric, RunSummary
from evalsweep.orchestrator.scoring.version import SCORING_VERSION
from evalsweep.orchestrator.store.journal import Gated
from evalsweep.orchestrator.store.state import SweepState

if TYPE_CHECKING:
    from evalsweep.orchestrator.analysis.paired import Difference

LEAST_IN_COMMON = 90  # per cent of the baseline's cases


@dataclass
class _Check:
    """One run's gate, with a clause for each thing that holds and each that does not."""

    run: RunSummary
    gate: Gate
    detail: GateDetail = field(default_factory=lambda: GateDetail(""))
    holds: list[str] = field(default_factory=list)
    fails: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # sentences on what else may have moved the score
    difference: "Difference | None" = None
    forecast: GateForecast | None = None  # stands in for the checks of a run that was stopped early
    against: str = ""  # the baseline, in words
    tolerance: float = 0.0  # in the unit of what is tested

    def note(self, holds: bool, clause: str) -> None:
        (self.holds if holds else self.fails).append(clause)

    def outcome(self) -> Gated:
        clauses = "; ".join(self.fails or self.holds)
        self.detail.reason = " ".join([f"{clauses[0].upper()}{clauses[1:]}.", *self.doubts])
        return Gated(self.run.id, "failed" if self.fails else "passed", self.detail)


def decide(state: SweepState, warn: Callable[[str], None]) -> list[Gated]:
    """One outcome for each gated run. A run that a race dropped is no candidate any more, and has none."""
    checks, found = [], [references.of(use_case) for use_case in state.plan.use_cases]
    for run in state.summary().runs:
        position = state.plan.run(run.id).use_case
        if (gate := state.plan.use_cases[position].gate) is None:
            continue
        if run.status == "dropped":
            warn(f"Run {run.id} ({variants.listed(run)}) was dropped from the race, so it is not gated.")
            continue
        checks.append(check := _Check(run, gate, tolerance=gate.tolerance))
        check.forecast = None if run.errors else stopping.forecast_of(state.tallies[run.id])
        if not check.forecast and (flaw := _flaw(run, gate)):
            check.note(False, flaw)
            continue
        if run.cached:
            warn(f"The gate of run {run.id} rests on cached replies ({run.cached:,}). Add --no-cache to call afresh.")
        if check.forecast and (reference := found[position]):
            check.detail, check.against = replace(check.forecast.detail), f"baseline {reference.name}"
            check.note(check.forecast.passes, check.detail.reason)
            _check_scoring(check, state, reference, warn)
            continue
        if gate.fail_under is not None:
            _check_floor(check, state, gate.fail_under)
        _check_metrics(check, state.measured(run.id)[0])
        if reference := found[position]:
            _pair(check, state, reference, warn)
            _check_scoring(check, state, reference, warn)
    forecasts = [check.forecast for check in checks if check.forecast]
    _check_differences([check for check in checks if check.difference], forecasts, warn)
    return [check.outcome() for check in checks]


def _flaw(run: RunSummary, gate: Gate) -> str | None:
    if run.errors:
        return f"{counted(run.errors, 'trial')} ended in an error, and a run with errors never passes"
    if run.pending:
        return f"the run is unfinished, with {counted(run.pending, 'trial')} to do"
    if run.score is None and (gate.fail_under is not None or gate.baseline not in (None, NONE)):
        return "the run has no score, as no case has a golden or a scorer"
    return None


def _check_floor(check: _Check, state: SweepState, floor: float) -> None:
    means = [mean for _, mean in state.tallies[check.run.id].case_means()]
    score = math.fsum(means) / len(means)
    holds = score >= floor - NOISE
    shown = beside(floor if abs(score - floor) <= NOISE else score, floor)
    subset = f" on {counted(len(means), 'case')}" if check.run.partial or check.run.unscored else ""
    check.note(holds, f"the score {shown}{subset} is {'at least' if holds else 'under'} {floor:.12g}")
    check.detail.fail_under = floor


def _check_metrics(check: _Check, measured: dict[str, Metric]) -> None:
    check.detail.at_least, check.detail.at_most = check.gate.at_least, check.gate.at_most
    sides = ((check.gate.at_least, 1, "at least", "under"), (check.gate.at_most, -1, "at most", "over"))
    for limits, sign, within, beyond in sides:
        for name, limit in limits.items():
            if (value := (metric := measured[name]).value) is None:
                check.note(False, f"the run has no {name}, as {metric.note}")
                continue
            value = limit if math.isclose(value, limit, rel_tol=NOISE, abs_tol=NOISE) else value
            holds, partial = sign * value >= sign * limit, " on the cases that were run" * check.run.partial
            shown = beside(value, limit, max(3, len(f"{value:.0f}")))
            check.note(holds, f"the run's {name} of {shown}{partial} is {within if holds else beyond} {limit:.12g}")


def covers(baseline: Baseline, ids: list[str]) -> bool:
    """Whether these cases are enough of the baseline's for a run to pass on."""
    kept = sum(case in baseline.cases for case in ids)
    return kept > 0 and 100 * kept >= LEAST_IN_COMMON * len(baseline.cases)


def _pair(check: _Check, state: SweepState, reference: Reference, warn: Callable[[str], None]) -> None:
    from evalsweep.orchestrator.analysis.paired import Difference

    run, repeat, baseline = check.run, state.plan.repeat, reference.for_run(check.run)
    scores = pairing.case_scores(state, run.id)
    checks = pairing.check_scores(state, run.id, scores)
    if baseline.repeat is None:
        single_scores = {score for case in scores.values() for score in case.repeats or [case.score]}
        baseline = baselines.with_inferred_repeats(baseline, single_scores)
    before, after = pairing.with_checks([(baseline.cases, baseline.checks), (scores, checks)])
    ids, left_out = pairing.in_common([before, after])
    by_name = reference.name != LATEST and not baseline.run.startswith(reference.name)
    check.against = f"baseline {reference.name if by_name else baseline.run}"
    check.detail = replace(
        check.detail, baseline=reference.name, baseline_run=baseline.run, cases=len(ids), left_out=left_out
    )
    if not covers(baseline, ids):
        kept = sum(case in baseline.cases for case in ids)
        share = f"only {kept:,} of the {counted(len(baseline.cases), 'case')} of {check.against}"
        why = pairing.listed_reasons(left_out)
        check.note(False, f"{share} can be compared, which is under {LEAST_IN_COMMON}% ({why})")
        return
    if state.plan.only_failed == baseline.run and "unmatched" in left_out:
        check.note(False, f"the cases were chosen for having failed in {check.against}, so they give no verdict on it")
        return
    if baseline.repeat is None and repeat > 1:
        unknown = f"The file of {check.against} does not say how many repeats it had, so the test assumes {repeat}."
        warn(f"{unknown} {_how_to_remake(run, reference, repeat)}")
    if check.gate.metric:
        regressed = _pair_on_metric(check, state, baseline, [before, after], sorted(ids))
    else:
        check.difference = Difference.between(before, after, ids, (baseline.repeat or repeat, repeat))
        regressed = [case for case in ids if after[case].score - before[case].score < -NOISE]
    if check.difference:
        figures = check.difference.fields()
        del figures["verdict"]  # it knows nothing of the tolerance or the other runs
        check.detail = replace(check.detail, **figures, regressed_cases=regressed[:5])


def _pair_on_metric(
    check: _Check, state: SweepState, baseline: Baseline, sides: list[pairing.Scores], ids: list[str]
) -> list[str]:
    """Returns the cases that got worse."""
    from evalsweep.orchestrator.analysis.by_metric.runs import against_baseline
    from evalsweep.orchestrator.metrics.names import NoValue

    check.detail.metric = metric = check.gate.metric or ""
    repeat = baseline.repeat or state.plan.repeat
    try:
        found = against_baseline(metric, state, check.run.id, baseline.readings, repeat, sides, ids)
    except NoValue as cause:
        check.note(False, f"the run's {metric} can't be compared with {check.against}, as {cause}")
        return []
    check.difference = found
    if found.name.is_amount:  # a tolerance is then a share of the baseline's value
        check.tolerance *= found.a.value or 0.0
    return [ids[row] for row in found.fell]


def _check_scoring(check: _Check, state: SweepState, reference: Reference, warn: Callable[[str], None]) -> None:
    """Says so where the way of scoring, and not the model, may be what moved the score."""
    plan, run, detail, baseline = state.plan, check.run, check.detail, reference.for_run(check.run)
    position, causes = plan.run(run.id).use_case, []
    if baseline.scorers != digest(plan.use_cases[position].scorers):
        warn(f"The scorers of '{run.use_case}' have changed since its baseline was made.")
    if baseline.user != baselines.user_digest(plan, run):
        warn(f"The simulated user of '{run.use_case}' has changed since its baseline was made.")
    files = plan.scorer_files.get(run.use_case, {})
    if edited := [name for name in files if baseline.scorer_files.get(name, files[name]) != files[name]]:
        causes.append(f"A scorer's file has changed since {check.against} was made ({', '.join(edited[:3])})")
    moved = detail.improved or detail.regressed or "unscored" in detail.left_out
    # A sweep that began under an older version and ends here was scored under both.
    versions = {baseline.scoring, plan.scoring, plan.scoring if plan.imported else SCORING_VERSION}
    results = (result for _, result in state.results(run.id))
    if moved and changes.scoring_differs(state.sweep, plan.run(run.id), results, versions):
        rules = f"scoring version {baseline.scoring}"
        causes.append(
            f"The reading of answers was corrected between versions of evals, and {check.against} has {rules}"
        )
    for cause in causes:
        advice = _how_to_remake(run, reference, baseline.repeat or plan.repeat)
        warn(doubt := f"{cause}, so the scoring may be what moved the score. {advice}")
        if moved:
            check.doubts.append(doubt)


def _how_to_remake(run: RunSummary, reference: Reference, repeat: int) -> str:
    baseline = reference.for_run(run)
    if reference.in_store:
        first = f"`evals rescore --run {baseline.run} --baseline {NONE}`"
    else:
        words = ["--use-case", run.use_case, "--model", baseline.model, "--prompt", baseline.prompt]
        words += ["--split", baseline.split] if baseline.split else []
        words += ["--repeat", str(repeat)] * (repeat > 1)
        first = f"`evals run {shlex.join(words)} --baseline {NONE}`, on the model and prompt as they were"
        first += f", with {variants.text(baseline.variant)}" * bool(baseline.variant)
    if not reference.is_file():
        return f"Remake the baseline with {first}, and gate on that run."
    flags = shlex.join(["--name", reference.name, "--force", *["--partial"] * baseline.partial])
    return f"Remake the baseline with {first}, then `evals baseline set --run latest {flags}`."


def _check_differences(checks: list[_Check], forecasts: list[GateForecast], warn: Callable[[str], None]) -> None:
    """`forecasts` are of the runs that stopped early, which count in the correction as they would likely have ended."""
    if not checks:
        return
    from evalsweep.orchestrator.analysis.significance import holm_tarone

    differences = [check.difference for check in checks if check.difference]
    least = [difference.least_p_value for difference in differences]
    least += [min(forecast.p_value, least_p_value(forecast.moved)) for forecast in forecasts]
    p_values = [difference.p_value for difference in differences] + [forecast.p_value for forecast in forecasts]
    corrected = holm_tarone(p_values, least)[: len(checks)]
    tests = max(1, sum(p_value < ALPHA for p_value in least))
    for check, difference, p_value in zip(checks, differences, corrected, strict=True):
        if len(least) > 1:
            check.detail.p_holm = p_value
        _check_drop(check, difference, p_value, tests)
        _check_limits(check, difference)
        if difference.verdict == "worse" and not check.fails and -difference.delta > check.tolerance + NOISE:
            run, alone = check.run, beside(difference.p_value, ALPHA, 2)
            warn(
                f"Run {run.id} ({run.use_case}, {variants.listed(run)}) passes only by the correction for"
                f" {tests} gated runs. Gated alone, it would fail (p = {alone})."
            )


def _check_drop(check: _Check, difference: "Difference", p_value: float, tests: int) -> None:
    """`p_value` is corrected for the sweep's `tests`."""
    tolerance, against, drop, sign = check.tolerance, check.against, -difference.delta, difference.sign
    corrected = "" if check.detail.p_holm is None else " after Holm's correction"
    change = beside(sign * difference.delta + 0.0, -sign * tolerance, max(3, len(f"{abs(drop):.0f}")))
    change = f"{check.gate.metric} {'+' * (sign * difference.delta > 0)}{change}" if check.gate.metric else change
    figures = f"({change}, p = {beside(p_value, ALPHA, 2)}{corrected})"
    allowed = f"{tolerance:g}" if sign > 0 else f"{100 * check.gate.tolerance:g}%"
    tolerated, clusters = drop <= tolerance + NOISE, len(difference.sums)
    if p_value >= ALPHA and least_p_value(clusters) * tests >= ALPHA and (difference.sums < 0).all() and not tolerated:
        unit = "group" if clusters < difference.cases else "case"
        too_few = f"no drop can be significant on {counted(clusters, unit)}"
        check.note(False, f"every {unit} fell from {against} {figures}; that is no statistical test, as {too_few}")
    elif p_value >= ALPHA or drop <= 0:
        better = p_value < ALPHA
        check.note(True, f"the run is {'better' if better else 'not significantly worse'} than {against} {figures}")
    elif tolerated:
        check.note(True, f"the run is worse than {against} {figures}, but within the tolerance of {allowed}")
    else:
        beyond = f", by more than the tolerance of {allowed}" if tolerance else ""
        check.note(False, f"the run is significantly worse than {against} {figures}{beyond}")


def _check_limits(check: _Check, difference: "Difference") -> None:
    """What `strict` and `require_noninferior` ask, neither of which rests on the test."""
    if check.gate.strict:
        clause = f"{counted(difference.regressed, 'case')} of {check.against} regressed, and the gate is strict"
        check.note(not difference.regressed, clause if difference.regressed else "no case regressed")
    if difference.sign < 0:  # an amount has no upper end, so no rise can be ruled out
        return
    check.detail.could_miss = could_miss = max(0.0, -difference.worst_case)
    if (margin := check.gate.require_noninferior) is not None:
        holds, end = difference.worst_case > -margin, beside(difference.worst_case, -margin)
        check.note(holds, f"a drop of {margin:g} is {'' if holds else 'not '}ruled out, as the interval reaches {end}")
    elif could_miss:
        check.note(True, f"a drop of up to {could_miss:.3g} could have been missed")


def failure(state: SweepState) -> EvalsError | None:
    """The error to exit with, once the outcomes of `decide` are in the state."""
    failed = [gated for gated in state.gates.values() if gated.outcome == "failed"]
    if not failed:
        return None
    first, detail = state.plan.run(failed[0].run), failed[0].detail
    others = f" {counted(len(failed) - 1, 'other run')} failed too." if len(failed) > 1 else ""
    name = variants.listed(replace(first, model=state.plan.model_name(first)))
    message = f"Run {first.id} ({name}) failed its gate. {detail.reason}{others}"
    has_risen = detail.at_most or (detail.metric and (detail.delta or 0) > 0)  # as a cost may, with no case failing
    advice = f"See `evals query results --run {first.id}{' --status fail' * (not has_risen)}`."
    if detail.baseline and detail.delta is None:
        advice = "Run all the cases. If they were changed on purpose, renew the baseline"
        advice += f" with `evals baseline set --run {first.id} --name NAME --force`."
    return EvalsError("gate_failed", message, advice, Exit.GATE)
