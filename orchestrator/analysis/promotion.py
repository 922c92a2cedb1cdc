"""Makes a run's outputs the goldens of its cases."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import aclosing

from msgspec import Struct

from evalsweep.orchestrator.analysis.identity import Question, RunInputs
from evalsweep.orchestrator.errors import EvalsError, not_found, usage
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.scoring import patterns
from evalsweep.orchestrator.scoring.grader import scorers_for
from evalsweep.orchestrator.scoring.resources import Resources
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.workspace import cases
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.edits import golden_edits
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.secrets.keys import Keys

REASONS = {
    "deleted": "the case no longer exists",
    "edited": "the case's variables have changed since the run",
    "unfinished": "a trial has no result",
    "error": "the call failed",
    "truncated": "the reply was cut off",
    "max_steps": "the trial was stopped at `max_steps`, before it had an answer",
    "refused": "the model refused, or was filtered",
    "empty": "the reply has no text, or `extract` finds none",
    "disagree": "the repeats differ",
    "unusable": "the text could not be scored against as a golden",
}


class Skipped(Struct):
    """The cases whose outputs were not fit to be goldens for one of `REASONS`."""

    reason: str
    count: int
    test_ids: list[str]  # the first few


class Promotion(Struct):
    """What became of the goldens."""

    run: str
    created: bool
    added: int
    replaced: int
    unchanged: int
    skipped: list[Skipped]


class _Skip(Exception):
    """Its argument is one of `REASONS`."""


async def promote(
    workspace: Workspace,
    store: Store,
    name: str,
    use_case: str | None,
    ids: list[str],
    force: bool,
    only_missing: bool,
    repeat: int | None = None,
) -> Promotion:
    """All or nothing, apart from the outputs that are not fit to be goldens, which are named. A case's repeats must
    agree, unless one `repeat` is chosen."""
    run = store.run(name)
    if use_case not in (None, run.use_case):
        raise usage(f"Run {run.id} is of the use case '{run.use_case}'.", "Leave out --use-case, or name another run.")
    state = SweepState(store.sweep_of(run))
    if repeat is not None and not 0 <= repeat < state.plan.repeat:
        raise usage(f"Run {run.id} has no repeat {repeat}.", f"Choose from 0 to {state.plan.repeat - 1}.")
    inputs = RunInputs(state.sweep, state.plan, state.plan.run(run.id))
    asked = {case.id: (inputs.question(case), results) for case, results in _trials(state, run, ids, repeat)}
    if missing := next((case_id for case_id in ids if case_id not in asked), None):
        raise not_found("test case", missing, [], f"See `evals query results --run {run.id}`.")
    with workspace.editing():
        owner = UseCase(workspace, run.use_case)
        wanted, skipped = await _choose(owner, inputs, asked, only_missing)
        left = [Skipped(why, len(some), some[:5]) for why, some in skipped.items() if some]
        if not wanted:
            causes = "; ".join(f"for {len(skipped[why])}, {text}" for why, text in REASONS.items() if skipped[why])
            advice = "Run the cases again, or give a golden with `evals golden add --test-id ID --text TEXT`."
            raise EvalsError("nothing_to_promote", f"No output of run {run.id} can be a golden: {causes}.", advice)
        try:
            counts = golden_edits.put_all(owner, wanted, force)
        except EvalsError as error:
            if error.code == "already_exists":
                error.suggestion = "Add --force to replace such goldens, or --only-missing to keep them."
            raise
    return Promotion(run.id, bool(counts["added"] or counts["replaced"]), **counts, skipped=left)


async def _choose(
    use_case: UseCase, inputs: RunInputs, asked: dict[str, tuple[Question, list[Result | None]]], only_missing: bool
) -> tuple[list[tuple[Case, str]], dict[str, list[str]]]:
    """Today's cases with their new goldens, and the ids that were skipped for each reason."""
    root, wanted = use_case.workspace.root, []
    skipped: dict[str, list[str]] = defaultdict(list)
    async with aclosing(Resources(root, Keys(root))) as resources:
        for case in (found.case for found in cases.load(use_case) if found.case.id in asked):
            question, results = asked.pop(case.id)
            try:
                if only_missing and case.expected is not None:
                    wanted.append((case, case.expected))
                elif not inputs.still_asks(case, question):
                    raise _Skip("edited")
                else:
                    wanted.append((case, await _golden(use_case, case, results, resources)))
            except _Skip as skip:
                skipped[skip.args[0]].append(case.id)
    skipped["deleted"] = list(asked)
    return wanted, skipped


def _trials(
    state: SweepState, run: RunSummary, ids: list[str], only: int | None
) -> Iterator[tuple[Case, list[Result | None]]]:
    """Each case that the run was to ask, or each of `ids`, with the result of each repeat or of that one."""
    offsets, repeat = state.result_at[run.id], state.plan.repeat
    for position, case in state.sweep.cases(state.plan.run(run.id).use_case):
        if state.plan.includes(case.id) and (not ids or case.id in ids):
            wanted = [offsets[position * repeat + number] for number in range(repeat) if only in (None, number)]
            entries = journal.results_at(state.sweep.journal, filter(None, wanted))
            yield case, [next(entries).result if offset else None for offset in wanted]


async def _golden(use_case: UseCase, case: Case, results: list[Result | None], resources: Resources) -> str:
    """Where the scorers compare only an extracted part with the golden, that part is the golden."""
    outputs, configured = [_output(result) for result in results], use_case.config.scorers
    without = {label for label, _ in scorers_for(case.with_golden(None), configured)}
    comparing = [one for label, one in scorers_for(case.with_golden("?"), configured) if label not in without]
    if any(scorer.of not in (None, "output") for scorer in comparing):  # they don't hold the golden to the output
        raise _Skip("unusable")
    extracts = {scorer.extract for scorer in comparing}
    try:
        if len(extracts) == 1 and (pattern := extracts.pop()):
            outputs = [await patterns.extract(pattern, output, resources) or "" for output in outputs]
        texts = {output.strip() for output in outputs}
        if "" in texts or len(texts) > 1:
            raise _Skip("empty" if "" in texts else "disagree")
        text = texts.pop()
        for scorer in comparing:
            scorer.check(case.with_golden(text), use_case.workspace.root)
    except (EvalsError, TimeoutError):
        raise _Skip("unusable") from None
    if "\r" in text or text.startswith("\ufeff"):  # a golden file would not give these back
        raise _Skip("unusable")
    return text


def _output(result: Result | None) -> str:
    if result is None:
        raise _Skip("unfinished")
    if result.output is None:
        raise _Skip("error")
    if result.finish_reason == "length":
        raise _Skip("truncated")
    if result.stop_reason == "max_steps":
        raise _Skip("max_steps")
    if result.refusal or result.finish_reason == "content_filter":
        raise _Skip("refused")
    return result.output
