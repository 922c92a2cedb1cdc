"""Ranks runs of one use case on the cases that they have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations, permutations
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec.structs import asdict

from evalsweep.orchestrator.analysis import changes, pairing, selection_bias, split_runs, stored_runs
from evalsweep.orchestrator.analysis.by_metric.runs import ByMetric, why_none
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import ALPHA, rounded
from evalsweep.orchestrator.analysis.significance import holm
from evalsweep.orchestrator.analysis.stored_runs import StoredRun
from evalsweep.orchestrator.errors import EvalsError, not_found
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.comparisons import RankedRun, Ranking, UnrankedRun
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.store.queries import RunFilter, Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.records import Json

MOST_FOR_ALL_PAIRS = 10  # runs; with more, only the pairs with the best are tested, and the rest count as p = 1
OTHER_SCORERS, ERRORS, OTHER_CASES, CHOSEN = "other scorers", "errors", "other cases", "only another run's failures"
OTHER_SPLIT = "other split"
MOST_OF_OTHER_SPLITS = 5  # listed, or a grid that was tuned on `dev` would fill the answer about `test`
Axis = Literal["model", "prompt"]


def why_not_ranked(run: RunSummary, partial: bool = False) -> str | None:
    if run.score is None:
        return "no score"
    if partial:
        return None
    if run.status in ("dropped", "stopped", "running", "interrupted"):
        return run.status
    if run.partial:
        return "partial"
    return "mostly errors" if run.errors > run.passed + run.failed else None


class Ranked(NamedTuple):
    """A ranking, with the runs that are in it, in the order given, and the cases that they were compared on."""

    data: Ranking
    runs: list[StoredRun]
    ids: list[str]


def rank(
    store: Store,
    runs: list[RunSummary],
    partial: bool = False,
    split: str | None = None,
    metric: str | None = None,
    read: Sequence[SweepState] = (),
) -> Ranked:
    """`runs` are of one use case and split. The ranking is empty if none is whole, or if they share no case."""
    reasons = {run.id: why_not_ranked(run, partial) for run in runs}
    loaded = stored_runs.load(store, [run for run in runs if not reasons[run.id]], split, read)
    if metric is not None:
        reasons |= why_none(metric, loaded)
        loaded = [run for run in loaded if not reasons[run.summary.id]]
    if loaded and not partial:
        scorers = changes.scorers_of(max(loaded, key=lambda run: run.plan.started_at).use_case)
        reasons |= {run.summary.id: OTHER_SCORERS for run in loaded if changes.scorers_of(run.use_case) != scorers}
        loaded = [run for run in loaded if not reasons[run.summary.id]]
        reasons |= _with_gaps(loaded)
    else:
        for run, other in permutations(loaded, 2):
            if selection_bias.was_chosen_by(store, run, other):
                reasons[run.summary.id] = CHOSEN
        reasons |= _reordering([run for run in loaded if not reasons[run.summary.id]], metric)
    loaded = [run for run in loaded if not reasons[run.summary.id]]
    ids, left_out = pairing.in_common([run.scores for run in loaded])
    differs = changes.unlabelled(loaded, ids)
    rows = _rows(loaded, ids, metric) if ids else []
    data = Ranking(
        use_case=runs[0].use_case,
        **split_runs.fields(store, runs, split),
        metric=metric,
        cases=len(ids),
        left_out=left_out,
        differs=differs,
        best=rows[0].id if rows else None,
        cheapest=next((row.id for row in rows if row.cheapest), None),
        ranking=rows,
        not_ranked=[UnrankedRun.of(run, reason) for run in runs if (reason := reasons[run.id])],
    )
    return Ranked(data, loaded, ids)


def _with_gaps(runs: list[StoredRun]) -> dict[str, str]:
    """The runs that would change the cases on which two others are compared, each with the reason.

    The two with the most cases in common set those cases. A further run must share exactly those with each."""
    if len(runs) < 3:
        return {}
    runs = sorted(runs, key=lambda run: run.plan.started_at, reverse=True)  # in a tie, the newest cases count
    scored = dict(zip(runs, pairing.scored_sets([run.scores for run in runs]), strict=True))
    ranked = list(max(combinations(runs, 2), key=lambda pair: len(scored[pair[0]] & scored[pair[1]])))
    common, found = scored[ranked[0]] & scored[ranked[1]], {}
    for run in [run for run in runs if run not in ranked]:
        if all(scored[run] & scored[other] == common for other in ranked):
            ranked.append(run)
        else:
            found[run.summary.id] = _gap(run)
    return found


def _reordering(runs: list[StoredRun], metric: str | None) -> dict[str, str]:
    """The runs with which some two would not be in the order that they have alone. Those with most cases stay."""
    if len(runs) < 3:
        return {}
    runs = sorted(runs, key=lambda run: -sum(not case.gap for case in run.scores.values()))

    def order(a: StoredRun, b: StoredRun, ids: Sequence[str]) -> int:
        try:
            first, second = _merits([a, b], ids, metric)[0].values() if ids else (0.0, 0.0)
        except EvalsError:  # none of these cases bears on the metric
            return 0
        return (first > second) - (first < second)

    @cache
    def alone(a: StoredRun, b: StoredRun) -> int:
        return order(a, b, pairing.in_common([a.scores, b.scores])[0])

    ranked, found = runs[:2], {}
    for run in runs[2:]:
        ids, _ = pairing.in_common([one.scores for one in (*ranked, run)])
        if ids and all(order(a, b, ids) == alone(a, b) for a, b in combinations([*ranked, run], 2)):
            ranked.append(run)
        else:
            found[run.summary.id] = _gap(run)
    return found


def _gap(run: StoredRun) -> str:
    return ERRORS if run.summary.errors else OTHER_CASES


def _merits(
    runs: list[StoredRun], ids: Sequence[str], metric: str | None
) -> tuple[dict[StoredRun, float], ByMetric | None]:
    """What each run is ranked by. More is better."""
    if metric is None:
        return {run: round(math.fsum(run.scores[case].score for case in ids) / len(ids), 12) for run in runs}, None
    by_metric = ByMetric(metric, sorted(runs, key=lambda run: run.plan.started_at), ids)  # the newest labels count
    return {run: by_metric.merit(run) for run in runs}, by_metric


def _rows(runs: list[StoredRun], ids: list[str], metric: str | None) -> list[RankedRun]:
    groups = pairing.groups_of([run.scores for run in runs], ids)
    means, by_metric = _merits(runs, ids, metric)
    runs = sorted(runs, key=lambda run: -means[run])
    # The best is picked by these same scores, so the correction has to count every pair.
    others = combinations(runs[1:], 2) if len(runs) <= MOST_FOR_ALL_PAIRS else ()
    pairs = [*((runs[0], run) for run in runs[1:]), *others]

    def on_scores(a: StoredRun, b: StoredRun) -> Difference:
        return Difference.between(a.scores, b.scores, ids, (a.plan.repeat, b.plan.repeat))

    difference = by_metric.difference if by_metric else on_scores
    corrected = holm([difference(a, b).p_value for a, b in pairs], math.comb(len(runs), 2))
    rows: list[RankedRun] = []
    for position, run in enumerate(runs):
        row = RankedRun(
            rows[-1].rank if position and means[run] == means[runs[position - 1]] else position + 1,
            **asdict(run.measure(ids, groups)),
            delta=rounded(means[run] - means[runs[0]]),
            p_holm=corrected[position - 1] if position else None,
            tied_with_best=not position or corrected[position - 1] >= ALPHA,
            cheapest=False,
        )
        row.cost_usd = row.cost_usd and round(row.cost_usd / run.plan.repeat, 10)  # or more repeats would look dearer
        row.user_cost_usd = row.user_cost_usd and round(row.user_cost_usd / run.plan.repeat, 10)
        if by_metric:
            row.metrics, row.delta = by_metric.shown(run), abs(row.delta) if by_metric.name.is_amount else row.delta
        rows.append(row)
    tied = [row for row in rows if row.tied_with_best]
    if all(row.cost_usd is not None for row in tied):
        min(tied, key=lambda row: row.cost_usd or 0.0).cheapest = True
    return rows


def rank_latest(
    store: Store,
    use_case: str,
    axis: Axis,
    held: str | None,
    partial: bool = False,
    split: str | None = None,
    metric: str | None = None,
) -> Ranking:
    """Ranks the latest run of each model or each prompt. `held` fixes the other of the two."""
    other = "prompt" if axis == "model" else "model"
    runs = runs_of(store, use_case)
    if held is not None:
        known = {getattr(run, other) for run in runs}
        if held not in known:
            error = not_found(other, held, known, f"See `evals query runs --use-case {use_case}`.")
            error.message = f"No run of '{use_case}' has the {other} '{held}'."
            raise error
        runs = [run for run in runs if getattr(run, other) == held]
    data = rank_chosen(
        store, runs, lambda alike: _latest(store, alike, axis, other, partial), partial, split, metric
    ).data
    if len({getattr(row, other) for row in data.ranking}) > 1:
        store.index.warn(f"These runs differ in their {other} too. Add --{other} to compare like with like.")
    return data


def runs_of(store: Store, use_case: str, sweep: str | None = None) -> list[RunSummary]:
    """Newest first. Raises `run_not_found` if there is none."""
    if runs := store.runs(RunFilter(use_case, sweep=sweep))[0]:
        return runs
    message = f"Use case '{use_case}' has no run{f' in sweep {sweep}' * bool(sweep)}."
    raise EvalsError("run_not_found", message, f"Start one with `evals run --use-case {use_case}`.")


def rank_chosen(
    store: Store,
    runs: list[RunSummary],
    choose: Callable[[list[RunSummary]], list[RunSummary]],
    partial: bool,
    split: str | None,
    metric: str | None,
) -> Ranked:
    """Ranks those that `choose` takes from the runs of one split, newest first. Raises if none can be ranked."""
    use_case = runs[0].use_case
    like = split_runs.to_rank([run for run in runs if not why_not_ranked(run, partial)] or runs, split)
    if not (alike := [run for run in runs if run.split == like]):
        raise split_runs.none_of(store, use_case, split or "")
    data = (ranked := rank(store, choose(alike), partial, split, metric)).data
    entrants = set(map(variants.reference, alike))
    unlike = {name: run for run in reversed(runs) if (name := variants.reference(run)) not in entrants}
    newest = sorted(unlike.values(), key=runs.index)[:MOST_OF_OTHER_SPLITS]
    data.not_ranked += [UnrankedRun.of(run, OTHER_SPLIT) for run in newest]
    if split is None and runs[0].split not in (like, None):
        store.index.warn(f"Runs of the split '{runs[0].split}' are ranked apart. Add `--split {runs[0].split}`.")
    if data.ranking:
        _warn_of_unlike_runs(data, partial, store.index.warn)
        return ranked
    if data.left_out:
        raise pairing.nothing_in_common(data.left_out)
    reasons = {row.reason for row in data.not_ranked}
    advice = f"Run it whole with `evals run --use-case {use_case}{f' --split {like}' * bool(like)}`, or add --partial."
    if reasons == {"interrupted"}:  # a new run would have neither its grid nor its cap
        advice = f"Finish it with `evals run --resume {store.run(data.not_ranked[0].id).sweep}`, or add --partial."
    if reasons == {"no score"}:
        advice = f"See why with `evals query results --run {runs[0].id}`."
    raise EvalsError("no_whole_run", f"No run of '{use_case}' can be ranked: {', '.join(sorted(reasons))}.", advice)


def _warn_of_unlike_runs(data: Ranking, partial: bool, warn: Callable[[str], None]) -> None:
    reasons = {row.reason for row in data.not_ranked}
    if differs := ", ".join(data.differs):
        warn(f"These runs also differ in: {differs}. Run them in one sweep to compare like with like.")
    if OTHER_SCORERS in reasons:
        warn("Runs with other scorers than the newest are not ranked. `evals rescore --run RUN` brings one in.")
    if reasons & {ERRORS, OTHER_CASES}:
        advice = "`evals compare runs` sets one against another." if partial else "Finish them, or add --partial."
        warn(f"Runs that lack cases which the others have are not ranked. {advice}")


def _entrant(run: RunSummary, axis: str) -> tuple[str, str]:
    """Each variant has a place of its own, or a model would be ranked by whichever happened to come first."""
    return getattr(run, axis), variants.key(run.variant)


def _latest(store: Store, newest_first: Sequence[RunSummary], axis: str, other: str, partial: bool) -> list[RunSummary]:
    """Like is set against like: at the value of `other` that most entrants have a whole run with.

    Of several such prompts, that is the newest. Of several such models, it is the best."""
    whole = [run for run in newest_first if not why_not_ranked(run, partial)]
    cells = {(_entrant(run, axis), getattr(run, other)): run for run in reversed(whole)}
    shared = Counter(value for _, value in cells)
    oldest_first = sorted(whole, key=lambda run: run.started_at or "")  # in a sweep, higher versions come later
    usual = max((getattr(run, other) for run in reversed(oldest_first)), key=shared.__getitem__, default="")
    rivals = [run for run in cells.values() if shared[run.model] == shared[usual]] if other == "model" else []
    if len({run.model for run in rivals}) > 1:
        usual = _best_model(store, rivals)
        store.index.warn(f"The prompts are ranked on {usual}, the model with the best score. --model names another.")
    chosen: dict[tuple[str, str], RunSummary] = {}
    for run in (*(run for run in whole if getattr(run, other) == usual), *whole, *newest_first):
        chosen.setdefault(_entrant(run, axis), run)
    return list(chosen.values())


def _best_model(store: Store, runs: list[RunSummary]) -> str:
    """That of the best run, and in a tie the best on average. Only the newest scorers count, and errors as zeros."""

    def scorers(run: RunSummary) -> list[Json]:
        plan = store.sweep_of(run).plan
        return changes.scorers_of(plan.use_cases[plan.run(run.id).use_case])

    newest, scores = scorers(max(runs, key=lambda run: run.started_at or "")), defaultdict(list)
    for run in runs:
        if scorers(run) == newest:
            scored = run.passed + run.failed
            scores[run.model].append((run.score or 0.0) * (scored / (scored + run.errors)))
    return max(scores, key=lambda model: (max(scores[model]), fmean(scores[model])))
