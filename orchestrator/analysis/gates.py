"""Decides whether a sweep's runs meet their gates."""

from collections.abc import Callable

import msgspec

from orchestrator.errors import EvalsError, Exit
from orchestrator.records import Gate
from orchestrator.store.journal import Gated
from orchestrator.store.plan import Plan
from orchestrator.store.queries import Store
from orchestrator.store.state import SweepState
from orchestrator.workspace.config import UseCase
from orchestrator.workspace.root import Workspace
from providers.records import Json


def attach(plan: Plan, workspace: Workspace, store: Store, flags: Json) -> None:
    """Gives each use case in the plan its gate: config.yaml's, overridden by `flags`."""
    for use_case in plan.use_cases:
        configured = UseCase(workspace, use_case.name).config.gate
        if configured or flags:
            use_case.gate = msgspec.structs.replace(configured or Gate(), **flags)


def decide(state: SweepState, warn: Callable[[str], None]) -> list[Gated]:
    """One outcome for each gated run."""
    outcomes = []
    for run in state.summary().runs:
        gate = state.plan.use_cases[state.plan.run(run.id).use_case].gate
        if gate is None or gate.fail_under is None:
            continue
        if run.errors or run.pending or run.score is None:
            outcomes.append(Gated(run.id, "failed", {"reason": "it has errors, or no score"}))
        elif run.score < gate.fail_under:
            outcomes.append(Gated(run.id, "failed", {"reason": f"{run.score:g} is under {gate.fail_under:g}"}))
        else:
            outcomes.append(Gated(run.id, "passed", {}))
    return outcomes


def failure(state: SweepState) -> EvalsError | None:
    """The error to exit with, once the outcomes of `decide` are in the state."""
    failed = [gated for gated in state.gates.values() if gated.outcome == "failed"]
    if not failed:
        return None
    message = f"Run {failed[0].run} failed its gate: {failed[0].detail['reason']}."
    advice = f"See `evals query results --run {failed[0].run} --status fail`."
    return EvalsError("gate_failed", message, advice, Exit.GATE)
