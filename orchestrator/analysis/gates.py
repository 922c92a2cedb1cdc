"""Decides whether a sweep's runs meet their gates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from evalsweep.orchestrator.analysis import pairing, references
from evalsweep.orchestrator.analysis.baselines import LATEST, NONE, Baseline
from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE, beside, counted
from evalsweep.orchestrator.errors import EvalsError, Exit, usage
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.summaries import Gate, GateDetail, RunSummary
from evalsweep.orchestrator.store.journal import Gated
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

if TYPE_CHECKING:
    from evalsweep.orchestrator.analysis.paired import Difference

LEAST_IN_COMMON = 90  # per cent of the baseline's cases
_NEED_A_BASELINE = ("tolerance", "strict", "require_noninferior")


def attach(plan: Plan, workspace: Workspace, store: Store, flags: Json) -> None:
    """Gives each use case in the plan its gate: config.yaml's, overridden by `flags`."""
    warn, present = store.index.warn, workspace.use_cases()
    gates = []
    for use_case in plan.use_cases:
        configured = UseCase(workspace, use_case.name).config.gate if use_case.name in present else None
        gates.append(replace(configured or Gate(), **flags))
    if (idle := [name for name in _NEED_A_BASELINE if name in flags]) and not any(map(_has_baseline, gates)):
        raise usage(f"--{idle[0].replace('_', '-')} does nothing without a baseline.", "Add `--baseline RUN|NAME`.")
    for position, (use_case, given) in enumerate(zip(plan.use_cases, gates, strict=True)):
        gate = _in_effect(given, use_case.name, flags, warn)
        if not _has_baseline(gate):
            use_case.baseline = None
        elif (use_case.baseline or {}).get("name") != gate.baseline:  # a merged shard brings its own
            found = references.resolve(gate.baseline or "", plan, position, workspace, store)
            use_case.baseline = msgspec.to_builtins(found)
        use_case.gate = gate if use_case.baseline or gate.fail_under is not None else None
    if plan.shard and any(use_case.gate for use_case in plan.use_cases):
        warn("A shard is not gated: `evals sweep merge` decides the gate, on all the shards.")


def _has_baseline(gate: Gate) -> bool:
    return gate.baseline not in (None, NONE)


def _in_effect(gate: Gate, use_case: str, flags: Json, warn: Callable[[str], None]) -> Gate:
    """The gate without the settings that would do nothing, none of which goes in silence."""
    if gate.baseline is not None and not gate.baseline.strip():
        raise usage("The baseline's name is empty.", f"Give a name, a run's id, `latest` or `{NONE}`.")
    if not _has_baseline(gate):
        bare = Gate(fail_under=gate.fail_under, baseline=gate.baseline)
        if gate != bare and gate.baseline is None:
            warn(f"'{use_case}' has no baseline, so its gate's tolerance, strict and margin do nothing.")
        return bare
    if gate.strict and gate.tolerance:
        if "tolerance" in flags or "strict" not in flags:
            advice = "Leave one of them out of the flags, or of `gate` in config.yaml."
            raise usage(f"The gate of '{use_case}' is strict, so it can't have a tolerance.", advice)
        return replace(gate, tolerance=0.0)
    return gate


@dataclass
class _Check:
    """One run's gate, with a clause for each thing that holds and each that does not."""

    run: RunSummary
    gate: Gate
    detail: Json = field(default_factory=dict)
    holds: list[str] = field(default_factory=list)
    fails: list[str] = field(default_factory=list)
    difference: "Difference | None" = None
    against: str = ""  # the baseline, in words

    def note(self, holds: bool, clause: str) -> None:
        (self.holds if holds else self.fails).append(clause)

    def outcome(self) -> Gated:
        reason = "; ".join(self.fails or self.holds)
        detail = GateDetail(f"{reason[0].upper()}{reason[1:]}.", **self.detail)
        return Gated(self.run.id, "failed" if self.fails else "passed", detail)


def decide(state: SweepState, warn: Callable[[str], None]) -> list[Gated]:
    """One outcome for each gated run. A run that a race dropped is no candidate any more, and has none."""
    checks, found = [], [references.of(use_case) for use_case in state.plan.use_cases]
    for run in state.summary().runs:
        position = state.plan.run(run.id).use_case
        if (gate := state.plan.use_cases[position].gate) is None:
            continue
        if run.status == "dropped":
            warn(f"Run {run.id} ({run.model}, {run.prompt}) was dropped from the race, so it is not gated.")
            continue
        checks.append(check := _Check(run, gate))
        if flaw := _flaw(run):
            check.note(False, flaw)
            continue
        if run.cached:
            warn(f"The gate of run {run.id} rests on cached replies ({run.cached:,}). Add --no-cache to call afresh.")
        if gate.fail_under is not None:
            _check_floor(check, state, gate.fail_under)
        if reference := found[position]:
            baseline = reference.for_run(run)
            if baseline.scorers != digest(state.plan.use_cases[position].scorers):
                warn(f"The scorers of '{run.use_case}' have changed since its baseline was made.")
            _pair(check, state, baseline, reference.name)
    _check_differences([check for check in checks if check.difference])
    return [check.outcome() for check in checks]


def _flaw(run: RunSummary) -> str | None:
    if run.errors:
        return f"{counted(run.errors, 'trial')} ended in an error, and a run with errors never passes"
    if run.pending:
        return f"the run is unfinished, with {counted(run.pending, 'trial')} to do"
    return "the run has no score, as no case has a golden or a scorer" if run.score is None else None


def _check_floor(check: _Check, state: SweepState, floor: float) -> None:
    means = [mean for _, mean in state.tallies[check.run.id].case_means()]
    score = math.fsum(means) / len(means)
    holds = score >= floor - NOISE
    shown = beside(floor if abs(score - floor) <= NOISE else score, floor)
    subset = f" on {counted(len(means), 'case')}" if check.run.partial or check.run.unscored else ""
    check.note(holds, f"the score {shown}{subset} is {'at least' if holds else 'under'} {floor:.12g}")
    check.detail["fail_under"] = floor


def _pair(check: _Check, state: SweepState, baseline: Baseline, name: str) -> None:
    from evalsweep.orchestrator.analysis.paired import Difference

    scores = pairing.case_scores(state, check.run.id)
    ids, left_out = pairing.in_common([baseline.cases, scores])
    by_name = name != LATEST and not baseline.run.startswith(name)
    check.against = f"baseline {name if by_name else baseline.run}"
    check.detail |= {"baseline": name, "baseline_run": baseline.run, "cases": len(ids)}
    check.detail |= {"left_out": left_out} if left_out else {}
    if not ids or 100 * len(ids) < LEAST_IN_COMMON * len(baseline.cases):
        share = f"only {len(ids):,} of the {counted(len(baseline.cases), 'case')} of {check.against}"
        check.note(
            False, f"{share} can be compared, which is under {LEAST_IN_COMMON}% ({pairing.listed_reasons(left_out)})"
        )
        return
    differences = [scores[case].score - baseline.cases[case].score for case in ids]
    check.difference = Difference.of(differences, pairing.groups_of([baseline.cases, scores], ids))
    check.detail |= check.difference.fields()
    del check.detail["verdict"]  # it knows nothing of the tolerance or the other runs
    if regressed := [case for case, change in zip(ids, differences, strict=True) if change < -NOISE]:
        check.detail["regressed_cases"] = regressed[:5]


def _check_differences(checks: list[_Check]) -> None:
    if not checks:
        return
    from evalsweep.orchestrator.analysis.significance import holm

    for check, p_value in zip(checks, holm([check.detail["p_value"] for check in checks]), strict=True):
        assert check.difference
        if len(checks) > 1:
            check.detail["p_holm"] = p_value
        _check_difference(check, check.difference, p_value)


def _check_difference(check: _Check, difference: "Difference", p_value: float) -> None:
    gate, against, drop = check.gate, check.against, -difference.delta
    could_miss = max(0.0, -difference.ci[0])
    corrected = " after Holm's correction" if "p_holm" in check.detail else ""
    figures = f"({beside(difference.delta, -gate.tolerance)}, p = {beside(p_value, ALPHA, 2)}{corrected})"
    if p_value >= ALPHA or drop <= 0:
        better = p_value < ALPHA
        check.note(True, f"the run is {'better' if better else 'not significantly worse'} than {against} {figures}")
    elif drop <= gate.tolerance + NOISE:
        check.note(True, f"the run is worse than {against} {figures}, but within the tolerance of {gate.tolerance:g}")
    else:
        beyond = f", by more than the tolerance of {gate.tolerance:g}" if gate.tolerance else ""
        check.note(False, f"the run is significantly worse than {against} {figures}{beyond}")
    if gate.strict:
        clause = f"{counted(difference.regressed, 'case')} of {against} regressed, and the gate is strict"
        check.note(not difference.regressed, clause if difference.regressed else "no case regressed")
    if (margin := gate.require_noninferior) is not None:
        holds, end = difference.ci[0] > -margin, beside(difference.ci[0], -margin)
        check.note(holds, f"a drop of {margin:g} is {'' if holds else 'not '}ruled out, as the interval reaches {end}")
    elif could_miss:
        check.note(True, f"a drop of up to {could_miss:.3g} could have been missed")
    check.detail["could_miss"] = could_miss


def failure(state: SweepState) -> EvalsError | None:
    """The error to exit with, once the outcomes of `decide` are in the state."""
    failed = [gated for gated in state.gates.values() if gated.outcome == "failed"]
    if not failed:
        return None
    first, detail = state.plan.run(failed[0].run), failed[0].detail
    others = f" {counted(len(failed) - 1, 'other run')} failed too." if len(failed) > 1 else ""
    message = f"Run {first.id} ({first.model}, {first.prompt}) failed its gate. {detail.reason}{others}"
    advice = f"See `evals query results --run {first.id} --status fail`."
    if detail.baseline and detail.delta is None:
        advice = "Run all the cases. If they were changed on purpose, renew the baseline with `evals baseline set`."
    return EvalsError("gate_failed", message, advice, Exit.GATE)
