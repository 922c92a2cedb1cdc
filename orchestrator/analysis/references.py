"""Finds what `--baseline` stands for, and keeps it in the plan so that it can't change under a sweep."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.analysis import baselines
from evalsweep.orchestrator.analysis.baselines import LATEST, NONE, Baseline
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.store.plan import Plan, RunPlan, UseCasePlan
from evalsweep.orchestrator.store.queries import RunFilter, Store
from evalsweep.orchestrator.workspace.root import Workspace

Candidate = TypeVar("Candidate", Baseline, RunSummary)


class Reference(Struct):
    """The content of `UseCasePlan.baseline`."""

    name: str  # as it was given
    runs: list[Baseline]  # several, where the name stands for a sweep

    def for_run(self, run: RunPlan | RunSummary) -> Baseline:
        return _nearest(self.runs, run)


def of(use_case: UseCasePlan) -> Reference | None:
    return msgspec.convert(use_case.baseline, Reference) if use_case.baseline else None


def _nearest(candidates: Sequence[Candidate], run: RunPlan | RunSummary) -> Candidate:
    return max(candidates, key=lambda other: (other.model == run.model, other.prompt == run.prompt))


def resolve(name: str, plan: Plan, position: int, workspace: Workspace, store: Store) -> Reference:
    """For the use case at this position in the plan."""
    use_case = plan.use_cases[position]
    named = baselines.files(workspace, use_case.name)
    if name in named and name != LATEST:
        return Reference(name, [baselines.read(workspace, named[name])])
    stored, _ = store.runs(RunFilter(use_case.name))
    found = _before(plan, use_case, stored, store) if name == LATEST else _by_id(name, stored)
    if not found:
        message = f"Use case '{use_case.name}' has no baseline or run '{name}'."
        if name == LATEST:
            message = f"Use case '{use_case.name}' has no earlier whole run to be the baseline."
        advice = f"Run it with `--baseline {NONE}`"
        advice += " first." if name == LATEST else ", then `evals baseline set --run latest --name NAME`."
        raise EvalsError("baseline_not_found", message, advice, alternatives=near(name, named))
    chosen = {(one := _nearest(found, run)).id: one for run in plan.runs if run.use_case == position}
    for run in chosen.values():
        if flaw := baselines.why_not_whole(run):
            store.index.warn(f"The baseline, run {run.id}, {flaw}.")
    return Reference(name, [baselines.of_run(store, run) for run in chosen.values()])


def _by_id(name: str, stored: list[RunSummary]) -> list[RunSummary]:
    """A run, or the runs of a sweep."""
    if runs := [run for run in stored if run.id.startswith(name)]:
        ids = [run.id for run in runs]
    else:
        runs = [run for run in stored if (run.sweep or "").startswith(name) and run.status != "dropped"]
        ids = list(dict.fromkeys(run.sweep or "" for run in runs))
    if len(ids) > 1:
        message = f"'{name}' fits more than one run or sweep."
        raise EvalsError("ambiguous_id", message, "Give more of the id.", alternatives=ids[:5])
    return runs


def _before(plan: Plan, use_case: UseCasePlan, newest_first: list[RunSummary], store: Store) -> list[RunSummary]:
    """The whole runs of the last sweep before this one that has any. A subset may be held to a subset."""

    def serves(run: RunSummary) -> bool:
        finished = run.status in ("passed", "failed") and run.score is not None
        return finished and (not run.partial or (use_case.partial and not store.sweep_of(run).plan.shard))

    # A sweep that is planned again, under its idempotency key, must find what it found the first time.
    start = next((run.started_at for run in newest_first if run.sweep == plan.id), None) or plan.started_at
    earlier = [run for run in newest_first if run.sweep != plan.id and (run.started_at or "") <= start]
    last = next(filter(serves, earlier), None)
    if last and last.sweep != earlier[0].sweep and not plan.shard:
        store.index.warn(f"The baseline is from sweep {last.sweep}, as no later run of '{use_case.name}' is whole.")
    return [run for run in earlier if last and run.sweep == last.sweep and serves(run)]
