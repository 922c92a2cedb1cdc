"""Which gates `--stop-early` can forecast, and whether a stored forecast still holds."""

import msgspec

from evalsweep.orchestrator.analysis.gating import baselines, references
from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.errors import usage
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.summaries import GateForecast
from evalsweep.orchestrator.store.plan import Plan, UseCasePlan
from evalsweep.orchestrator.store.tally import Tally

_FORECAST = ("baseline", "tolerance", "strict", "require_noninferior", "fail_under")
_LEAVE_OUT = "Leave out --stop-early."


def check(plan: Plan) -> None:
    """Raises unless the plan has a baseline, and each gate that has one can be forecast."""
    if not any(use_case.baseline for use_case in plan.use_cases):
        raise usage("--stop-early does nothing without a baseline.", "Add `--baseline RUN|NAME`.")
    for use_case in plan.use_cases:
        if not (gate := use_case.gate) or not (reference := references.of(use_case)):
            continue
        refusal = f"--stop-early can't forecast the gate of '{use_case.name}'"
        if other := next((name for name in msgspec.to_builtins(gate) if name not in _FORECAST), None):
            raise usage(f"{refusal}, as it has `{other}`.", _LEAVE_OUT)
        for baseline in reference.runs:
            repeat = baseline.repeat or baselines.with_inferred_repeats(baseline, set()).repeat or plan.repeat
            if repeat != plan.repeat:
                message = f"{refusal}, as its baseline has {counted(repeat, 'repeat')} and the run has {plan.repeat}."
                raise usage(message, f"Use `--repeat {repeat}`, or leave out --stop-early.")
            if baseline.checks and (gate.tolerance or gate.require_noninferior is not None):
                why = "a tolerance or margin is a share of the cases, and some count only if they fail a check"
                raise usage(f"{refusal}: {why}.", _LEAVE_OUT)


def gate_digest(use_case: UseCasePlan) -> str:
    return digest([use_case.gate, use_case.baseline_scores()])


def forecast_of(tally: Tally) -> GateForecast | None:
    """The one that stopped the run, unless a merge has since given it another gate or baseline."""
    forecast = tally.stopped.forecast if tally.stopped else None
    return forecast if forecast and forecast.gate == gate_digest(tally.plan.use_cases[tally.run.use_case]) else None
