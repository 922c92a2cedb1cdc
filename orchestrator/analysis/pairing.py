"""Each case's score in a run, and the cases that several runs can be compared on."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.analysis.identity import RunInputs
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.results import Share
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import ELSEWHERE, ERROR, PENDING, UNSCORED

REASONS = ("unmatched", "edited", "errored", "pending", "unscored")  # a case counts under the first that fits


class CaseScore(Struct, array_like=True, omit_defaults=True, gc=False):
    """One case's score in one run, with what tells whether it can be set against another run's."""

    score: Share  # the mean over repeats
    content: str  # digests with spaces between them, which `is_edited` reads
    group: str | None = None
    gap: str | None = None  # why the score is not to be used: errored, pending or unscored
    repeats: tuple[Share, ...] = ()  # each repeat's score, lowest first, unless they are all the same


class _WithSpareColumns(CaseScore, kw_only=True):
    """The score of a case that has columns which its run did not read, and the way to look that case up."""

    inputs: RunInputs
    position: int


Scores = Mapping[str, CaseScore]


def case_scores(state: SweepState, run: str, like: Scores | None = None) -> dict[str, CaseScore]:
    """By id, in the snapshot's order. One repeat that is missing or an error sets the whole case aside.

    What is equal in `like`, the scores of another run, is shared with it and takes no more memory."""
    tally, repeat, found = state.tallies[run], state.plan.repeat, {}
    inputs = RunInputs(state.sweep, state.plan, tally.run)
    others = iter((like or {}).items())
    for position, case in state.sweep.cases(tally.run.use_case):
        trials = slice(position * repeat, (position + 1) * repeat)
        gap = _gap(tally.status[trials])
        score = 0.0 if gap else min(1.0, math.fsum(tally.scores[trials]) / repeat)
        varied = repeat > 1 and not gap and len(set(tally.scores[trials])) > 1
        repeats = tuple(sorted(tally.scores[trials])) if varied else ()
        content, has_spare = inputs.digests(case)
        fields = (score, content, tally.grouping.groups[position], gap, repeats)
        ours = _WithSpareColumns(*fields, inputs=inputs, position=position) if has_spare else CaseScore(*fields)
        other_id, other = next(others, (None, ours))
        if other.content == content:
            ours.content = other.content
        found[other_id if other_id == case.id else case.id] = other if other == ours else ours
    return found


def check_scores(state: SweepState, run: str, scores: Scores) -> dict[str, CaseScore]:
    """The cases that only checks of weight 0 apply to, each with the share of its repeats that passed them.

    `scores` sets those aside as unscored. See `with_checks`."""
    repeat, passed, found = state.plan.repeat, state.tallies[run].only_checked, {}
    for position, (case_id, case) in enumerate(scores.items()):
        if case.gap == "unscored" and any(trials := passed[position * repeat : (position + 1) * repeat]):
            repeats = () if all(trials) else tuple(sorted(map(float, trials)))
            found[case_id] = msgspec.structs.replace(case, score=sum(trials) / repeat, gap=None, repeats=repeats)
    return found


def with_checks(runs: Sequence[tuple[Scores, Scores]]) -> list[Scores]:
    """From each run's scores and `check_scores`, its scores with those cases on which any of the runs failed a check.

    Such a case scores 0 where it fails and nothing where it passes, so it would otherwise never be compared."""
    if not any(checks for _, checks in runs):
        return [scores for scores, _ in runs]
    failed = {case_id for _, checks in runs for case_id, case in checks.items() if case.score < 1}
    failed |= {case_id for scores, _ in runs for case_id, case in scores.items() if not (case.gap or case.score)}
    return [{**scores, **{case: checks[case] for case in checks if case in failed}} for scores, checks in runs]


def _gap(statuses: bytearray) -> str | None:
    if ERROR in statuses:
        return "errored"
    if PENDING in statuses or ELSEWHERE in statuses:
        return "pending"
    return "unscored" if UNSCORED in statuses else None


def is_edited(one: CaseScore, other: CaseScore) -> bool:
    """Whether the golden differs, or a column that either run read."""
    if one.content == other.content or not set(one.content.split()).isdisjoint(other.content.split()):
        return False
    return not any(
        isinstance(ours, _WithSpareColumns) and ours.inputs.could_have_been(ours.position, set(theirs.content.split()))
        for ours, theirs in ((other, one), (one, other))
    )


def storable(case: CaseScore) -> CaseScore:
    """Without the way back to its run's snapshot."""
    return CaseScore(*msgspec.structs.astuple(case)[: len(CaseScore.__struct_fields__)])


def in_common(runs: Sequence[Scores], gaps: Sequence[str] = REASONS) -> tuple[list[str], dict[str, int]]:
    """The ids that every run scored alike, and how many others there are for each reason."""
    ids, left_out = [], Counter[str]()
    for case_id in dict.fromkeys(case_id for run in runs for case_id in run):
        found = [run[case_id] for run in runs if case_id in run]
        if len(found) < len(runs):
            left_out["unmatched"] += 1
        elif any(is_edited(found[0], other) for other in found[1:]):
            left_out["edited"] += 1
        elif reasons := [case.gap for case in found if case.gap in gaps]:
            left_out[min(filter(None, reasons), key=REASONS.index)] += 1
        else:
            ids.append(case_id)
    return ids, {reason: left_out[reason] for reason in REASONS if left_out[reason]}


def comparable_when_whole(state: SweepState, run: str, other: Scores) -> tuple[Scores, list[str], dict[str, int]]:
    """The cases of a run that has yet to end, and what `in_common` would say of them once all are scored."""
    own = case_scores(state, run)
    for case in own.values():
        case.gap = None
    return own, *in_common([other, own])


def scored_sets(runs: Sequence[Scores]) -> list[set[int]]:
    """For each run, a number for each case that it scored. An edited case has another number than its namesake."""
    versions: dict[str, list[tuple[CaseScore, int]]] = {}
    numbers, found = itertools.count(), []
    for run in runs:
        scored = set()
        for case_id, case in run.items():
            if not case.gap:
                known = versions.setdefault(case_id, [])
                if all(is_edited(case, other) for other, _ in known):
                    known.append((case, next(numbers)))
                scored.add(next(number for other, number in known if not is_edited(case, other)))
        found.append(scored)
    return found


def groups_of(runs: Sequence[Scores], ids: Sequence[str]) -> list[str | None]:
    """A case that was regrouped has the group that the last run gave it."""
    return [next((run[case].group for run in reversed(runs) if run[case].group), None) for case in ids]


def listed_reasons(left_out: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())


def nothing_in_common(left_out: Mapping[str, int]) -> EvalsError:
    advice = "Compare runs of one use case, made from the same cases. See `evals query runs`."
    if "unscored" in left_out:
        advice = "Add goldens or scorers and use `evals rescore --run RUN`, or add `--judge MODEL` to `compare runs`."
    elif "edited" in left_out:
        advice = "Run both on today's cases. If only goldens changed, `evals rescore --run RUN` is enough."
    return EvalsError("no_common_cases", f"The runs have no case to compare on ({listed_reasons(left_out)}).", advice)
