"""Keeps stored runs of different splits apart, and cuts a run of all the cases down to one split."""

from collections.abc import Sequence

from evalsweep.orchestrator.errors import EvalsError, usage
from evalsweep.orchestrator.records.splits import TEST, CaseSplit
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json


def cut_for(store: Store, run: RunSummary, split: str | None) -> CaseSplit | None:
    """What to cut the run down to, by today's config.yaml. None if it has only that split's cases already."""
    if split is None or run.split == split:
        return None
    wanted = UseCase(Workspace(store.root), run.use_case).split(split)
    check_fits(run, split)
    return wanted


def check_fits(run: RunSummary, split: str) -> None:
    if run.split not in (None, split):
        message = f"Run {run.id} is of the split '{run.split}', so it has no case of '{split}'."
        run_it = f"evals run --use-case {run.use_case} --split {split}"
        raise usage(message, f"See `evals query runs --split {split}`, or make one with `{run_it}`.")


def to_rank(newest_first: Sequence[RunSummary], asked: str | None) -> str | None:
    """The split whose runs are ranked, where None stands for the runs of all the cases.

    If a split is asked for and has no run of its own, those are cut down to it."""
    made = dict.fromkeys(run.split for run in newest_first)
    return (asked if asked in made else None) if asked is not None or None in made else next(iter(made), None)


def none_of(store: Store, use_case: str, split: str) -> EvalsError:
    """The error for a split that no run covers. Raises `split_not_found` if there is no such split."""
    UseCase(Workspace(store.root), use_case).split(split)
    advice = f"Start one with `evals run --use-case {use_case} --split {split}`."
    return EvalsError("run_not_found", f"Use case '{use_case}' has no run on the split '{split}'.", advice)


def fields(store: Store, runs: Sequence[RunSummary], asked: str | None) -> Json:
    """`split` and `prompts_tried`, for a comparison of these runs."""
    split = asked or next((run.split for run in runs if run.split), None)
    tried = len(store.tried_on_test(runs[0].use_case)) if split == TEST else None
    return {"split": split, "prompts_tried": tried or None}
