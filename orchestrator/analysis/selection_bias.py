"""Finds runs whose cases were chosen by another run's results, as `--only-failed` chooses them.

Where a run failed it was often unlucky, so on those cases alone almost any other run beats it."""

import shlex

from evalsweep.orchestrator.analysis.identity import rescored_run
from evalsweep.orchestrator.analysis.stored_runs import StoredRun
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.queries import Store


def was_chosen_by(store: Store, run: StoredRun, other: StoredRun) -> bool:
    """Also through retries of retries, through rescoring either run, and through the cache."""
    if not run.summary.partial or other.scores.keys() <= run.scores.keys():
        return False
    if run.plan.scoring == 1:  # the first plans did not record `only_failed`
        return other.plan.started_at < run.plan.started_at and run.scores.keys() == other.failures()
    choosers = {plan.only_failed for plan in ancestors(store, run.summary.id, True).values() if plan.only_failed}
    if choosers and other.summary.cached and run.scores.keys() <= other.failures():  # the same replies again
        return True
    outputs = ancestors(store, other.summary.id).keys()
    return any(outputs & ancestors(store, chooser).keys() for chooser in choosers)


def ancestors(store: Store, run_id: str, retried: bool = False) -> dict[str, Plan]:
    """The plans of a run and of those that it rescored, by run. With `retried`, also of those that it retried."""
    found: dict[str, Plan] = {}
    waiting = [run_id]
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        try:
            summary = store.run(name)
        except EvalsError:  # deleted since
            continue
        found[name] = plan = store.sweep_of(summary).plan
        waiting += filter(None, [rescored_run(plan.run(summary.id)), plan.only_failed if retried else None])
    return found


def objection(store: Store, a: StoredRun, b: StoredRun) -> str | None:
    """Why A and B can be given no verdict, with the commands that would give one."""
    for name, run, other in (("B", b, a), ("A", a, b)):
        if was_chosen_by(store, run, other):
            words = ["--use-case", run.use_case.name, "--model", run.summary.model, "--prompt", run.summary.prompt]
            words += ["--split", run.summary.split] if run.summary.split else []
            words += variants.flags(run.tally.run.params, run.tally.run.vars)
            words += ["--repeat", str(run.plan.repeat)] * (run.plan.repeat > 1)
            first, second = (other.summary.id, "latest") if run is b else ("latest", other.summary.id)
            return (
                f"{name} ran only the cases that the other run failed, so luck alone would make it look better."
                f" To settle it, run `evals run {shlex.join(words)} --no-cache`,"
                f" then `evals compare runs --run-a {first} --run-b {second}`."
            )
    return None
