"""Finds what `--baseline` stands for, and keeps it in the plan so that it can't change under a sweep."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.analysis.gating import baselines
from evalsweep.orchestrator.analysis.gating.baselines import LATEST, NONE, Baseline
from evalsweep.orchestrator.errors import EvalsError, near, usage
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.splits import CaseSplit
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.records.variants import NamedRun
from evalsweep.orchestrator.store.plan import Plan, RunPlan, UseCasePlan
from evalsweep.orchestrator.store.queries import RunFilter, Store
from evalsweep.orchestrator.workspace.root import Workspace

Candidate = TypeVar("Candidate", Baseline, RunSummary)


class Reference(Struct):
    """The content of `UseCasePlan.baseline`."""

    name: str  # as it was given
    runs: list[Baseline]  # several, where the name stands for a sweep
    held_to: dict[str, str] = {}  # the id of one of those for each gated run, by its `variants.reference`
    in_store: bool = False  # whether their outputs are at hand, to be scored again

    def for_run(self, run: RunSummary) -> Baseline:
        chosen = self.held_to.get(variants.reference(run))
        return _nearest([one for one in self.runs if one.run == chosen] or self.runs, run)

    def is_file(self) -> bool:
        return not self.held_to and self.name != LATEST and not self.runs[0].run.startswith(self.name)


def of(use_case: UseCasePlan) -> Reference | None:
    return msgspec.convert(use_case.baseline, Reference) if use_case.baseline else None


def is_sound(use_case: UseCasePlan) -> bool:
    """Whether `of` can read the baseline of a plan that came from elsewhere."""
    try:
        found = of(use_case)
    except msgspec.ValidationError:
        return False
    return not found or bool(found.runs)


def _nearest(candidates: Sequence[Candidate], run: NamedRun) -> Candidate:
    def likeness(other: Candidate) -> tuple[bool, bool, int]:
        unshared = set(variants.terms(other.variant)) ^ set(variants.terms(run.variant))
        return other.model == run.model, other.prompt == run.prompt, -len(unshared)

    return max(candidates, key=likeness)


def resolve(name: str, plan: Plan, position: int, workspace: Workspace, store: Store) -> Reference:
    """For the use case at this position in the plan."""
    found = _find(name, plan, position, workspace, store)
    if split := plan.use_cases[position].split:
        found.runs = [_cut(baseline, split, name) for baseline in found.runs]
    elif part := next((baseline.split for baseline in found.runs if baseline.split), None):
        store.index.warn(f"The baseline '{name}' is of the split '{part}', so only those cases are held to it.")
    return found


def _cut(baseline: Baseline, split: CaseSplit, name: str) -> Baseline:
    """With only the cases of the split that is run."""
    cases, checks = (
        {case_id: case for case_id, case in scores.items() if split.holds(case_id, case.group)}
        for scores in (baseline.cases, baseline.checks)
    )
    if not cases:
        message = f"The baseline '{name}' has no case of the split '{split.name}'."
        raise usage(message, f"Name one that has, or add `--baseline {NONE}`.")
    return replace(baseline, cases=cases, checks=checks)


def _find(name: str, plan: Plan, position: int, workspace: Workspace, store: Store) -> Reference:
    use_case = plan.use_cases[position]
    named = baselines.files(workspace, use_case.name)
    stored, _ = store.runs(RunFilter(use_case.name))
    if name in named and name != LATEST:
        baseline = baselines.read(workspace, named[name])
        source = next((run for run in stored if run.id == baseline.run and run.score is not None), None)
        if source and baseline.repeat is None:
            baseline = baselines.with_repeats_of(baseline, baselines.of_run(store, source))
        return Reference(name, [baseline], in_store=bool(source))
    gated = [replace(run, model=plan.model_name(run)) for run in plan.runs if run.use_case == position]
    if name == LATEST:
        chosen = _latest(plan, use_case, gated, stored, store)
    elif found := _by_id(name, stored):
        chosen = {variants.reference(run): _nearest(found, run) for run in gated}
    else:
        message = f"Use case '{use_case.name}' has no baseline or run '{name}'."
        advice = f"Run it with `--baseline {NONE}`, then `evals baseline set --run latest --name NAME`."
        raise EvalsError("baseline_not_found", message, advice, alternatives=near(name, named))
    runs = {run.id: run for run in chosen.values()}.values()
    for run in runs:
        if flaw := baselines.why_not_whole(run):
            store.index.warn(f"The baseline, run {run.id}, {flaw}.")
    for one in gated:
        other = chosen[label := variants.reference(one)]
        if other.variant and variants.key(other.variant) != variants.key(one.variant) and not other.id.startswith(name):
            store.index.warn(f"{label} is held to {variants.reference(other)}, the nearest run that there is.")
    held_to = {label: run.id for label, run in chosen.items()}
    return Reference(name, [baselines.of_run(store, run) for run in runs], held_to, in_store=True)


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


def _latest(
    plan: Plan, use_case: UseCasePlan, gated: list[RunPlan], newest_first: list[RunSummary], store: Store
) -> dict[str, RunSummary]:
    """For each gated run, its nearest whole run in the last earlier sweep where that did not fail its own gate.

    A subset may be held to a subset, and a split to a run of all the cases."""

    def serves(run: RunSummary) -> bool:
        finished = run.status in ("passed", "failed") and run.score is not None
        return finished and (not run.partial or (use_case.partial and not store.sweep_of(run).plan.shard))

    # A sweep that is planned again, under its idempotency key, must find what it found the first time.
    start = next((run.started_at for run in newest_first if run.sweep == plan.id), None) or plan.started_at
    earlier = [run for run in newest_first if run.sweep != plan.id and (run.started_at or "") <= start]
    earlier = [run for run in earlier if run.split in (None, use_case.split and use_case.split.name)]
    chosen: dict[str, RunSummary] = {}
    for _, together in groupby(filter(serves, earlier), key=lambda run: run.sweep):
        candidates = list(together)
        for run in gated:
            if (nearest := _nearest(candidates, run)).gate != "failed":
                chosen.setdefault(variants.reference(run), nearest)
        if len(chosen) == len(gated):
            break
    else:
        message = f"Use case '{use_case.name}' has no earlier whole run to be the baseline."
        message += " A run that failed its gate does not count." * any(run.gate == "failed" for run in earlier)
        raise EvalsError("baseline_not_found", message, f"Run it with `--baseline {NONE}` first.")
    for sweep in dict.fromkeys(run.sweep for run in chosen.values()):
        if sweep != earlier[0].sweep and not plan.shard:
            why = f"later runs of '{use_case.name}' are not whole or failed their gate"
            store.index.warn(f"The baseline is from sweep {sweep}, as {why}.")
    return chosen
