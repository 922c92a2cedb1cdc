"""Ranks the runs of a grid, and tests what each setting does with all the others held equal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from msgspec.structs import asdict

from evalsweep.orchestrator.analysis import pairing, ranking
from evalsweep.orchestrator.analysis.by_metric.difference import MetricDifference
from evalsweep.orchestrator.analysis.by_metric.runs import ByMetric
from evalsweep.orchestrator.analysis.paired import THINNINGS, Difference, denoised
from evalsweep.orchestrator.analysis.rounding import ALPHA, rounded
from evalsweep.orchestrator.analysis.significance import Floats, holm
from evalsweep.orchestrator.analysis.stored_runs import StoredRun
from evalsweep.orchestrator.intervals import cluster_numbers
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.comparisons import Effect, GridRanking, RankedRun
from evalsweep.orchestrator.records.summaries import Metric, RunSummary
from evalsweep.orchestrator.store.queries import Store

Pair = tuple[StoredRun, StoredRun]


def rank_grid(
    store: Store,
    use_case: str,
    sweep: str | None = None,
    partial: bool = False,
    split: str | None = None,
    metric: str | None = None,
) -> GridRanking:
    """Of the latest whole run of each model, prompt and variant. `sweep` keeps to one sweep's."""

    def latest(newest_first: list[RunSummary]) -> list[RunSummary]:
        chosen: dict[tuple[str, str, str], RunSummary] = {}
        for run in sorted(newest_first, key=lambda run: bool(ranking.why_not_ranked(run, partial))):
            chosen.setdefault((run.model, run.prompt, variants.key(run.variant)), run)
        return list(chosen.values())

    runs = ranking.runs_of(store, use_case, sweep and store.sweep(sweep).id)
    data, ranked, ids = ranking.rank_chosen(store, runs, latest, partial, split, metric)
    rows, warn = {row.id: row for row in data.ranking}, store.index.warn
    if any(row.reason == "dropped" for row in data.not_ranked) or any(row.status == "dropped" for row in rows.values()):
        warn("A race dropped runs for their scores, which biases the effects. For those, run the grid without --race.")
    if unpriced := [row.id for row in data.ranking if row.cost_usd is None]:
        warn(f"`pareto` leaves out runs whose cost is unknown ({len(unpriced)}). Give their models a `price`.")
    effects = _effects(ranked, ids, rows, metric)
    return GridRanking(**asdict(data), effects=effects, pareto=pareto(data.ranking))


def pareto(best_first: Sequence[RankedRun]) -> list[str]:
    """The runs of known cost to which no other is equal or better in both rank and cost, and better in one."""
    priced = {row.id: (row.rank, row.cost_usd) for row in best_first if row.cost_usd is not None}
    return [
        run
        for run, ours in priced.items()
        if not any(other != ours and other[0] <= ours[0] and other[1] <= ours[1] for other in priced.values())
    ]


def _effects(runs: list[StoredRun], ids: list[str], rows: dict[str, RankedRun], metric: str | None) -> list[Effect]:
    contrasts, test = list(_contrasts(runs)), _tester(runs, ids, metric)
    tested = [test(pairs) for _, pairs in contrasts]
    corrected, effects = holm([mean.p_value for mean, _ in tested], len(tested)), []
    for (setting, pairs), (mean, each), p_holm in zip(contrasts, tested, corrected, strict=True):
        costs = [(rows[a.summary.id].cost_usd, rows[b.summary.id].cost_usd) for a, b in pairs]
        changes, figures = [b - a for a, b in costs if a is not None and b is not None], mean.fields()
        effects.append(
            Effect(
                setting=setting[0],
                value=_settings(pairs[0][1])[setting],
                against=_settings(pairs[0][0])[setting],
                delta=figures["delta"],
                ci=figures["ci"],
                p_holm=p_holm,
                verdict=figures["verdict"] if p_holm < ALPHA else "inconclusive",
                pairs=len(pairs),
                range=(rounded(min(each), 4), rounded(max(each), 4)) if len(pairs) > 1 else None,
                cost_delta_usd=round(fmean(changes), 10) if len(changes) == len(pairs) else None,
            )
        )
    return effects


def _settings(run: StoredRun) -> dict[tuple[str, bool], object]:
    """By name, and whether it is of the variant, which may have a `model` of its own."""
    own = {(name, True): value for name, value in run.summary.variant.items()}
    return {("model", False): run.summary.model, ("prompt", False): run.summary.prompt, **own}


def _contrasts(runs: list[StoredRun]) -> Iterator[tuple[tuple[str, bool], list[Pair]]]:
    """For each value of each setting after its first: the pairs of runs that differ in nothing else, from the first
    value that has any. So a grid with holes never credits one setting with the effect of another."""
    texts = {run: {name: variants.value_text(value) for name, value in _settings(run).items()} for run in runs}
    for setting in dict.fromkeys(name for named in texts.values() for name in named):
        by_value: dict[str, dict[frozenset[object], StoredRun]] = {}
        for run, named in texts.items():
            if setting in named:
                rest = frozenset(named.items() - {(setting, named[setting])})
                by_value.setdefault(named[setting], {})[rest] = run
        values = list(by_value.values())
        for position, later in enumerate(values):
            if first := next((one for one in values[:position] if one.keys() & later.keys()), None):
                yield setting, [(first[rest], run) for rest, run in later.items() if rest in first]


def _tester(
    runs: list[StoredRun], ids: list[str], metric: str | None
) -> Callable[[list[Pair]], tuple[Difference, list[float]]]:
    """From pairs of runs to their mean difference, and each pair's own."""
    by_metric = ByMetric(metric, sorted(runs, key=lambda run: run.plan.started_at), ids) if metric else None
    groups = pairing.groups_of([run.scores for run in runs], sorted(ids))

    def test(pairs: list[Pair]) -> tuple[Difference, list[float]]:
        if by_metric:
            each = [by_metric.difference(a, b) for a, b in pairs]
            return _mean_of_metrics(each, groups), [one.sign * one.delta for one in each]
        own = [Difference.between(a.scores, b.scores, ids, (a.plan.repeat, b.plan.repeat), groups) for a, b in pairs]
        return mean_of(own), [one.delta for one in own]

    return test


def mean_of(differences: Sequence[Difference]) -> Difference:
    """Of differences on the same clusters. They are averaged within each cluster, which still counts once:
    more pairs of runs steady a case's difference, and add no cases."""
    thinnings = THINNINGS * any(one.thinned for one in differences)
    return replace(
        differences[0],
        sums=_mean([one.sums for one in differences]),
        sizes=_mean([one.sizes for one in differences]),
        thinned=[_mean([one.thinned[n] if one.thinned else one.sums for one in differences]) for n in range(thinnings)],
    )


def _mean(arrays: Sequence[Floats]) -> Floats:
    return denoised(np.mean(arrays, axis=0))


def _mean_of_metrics(differences: list[MetricDifference], groups: Sequence[str | None]) -> Difference:
    """Other cases may bear on the metric in each pair, as with a class's precision, so all get the same ones first."""
    rows = np.unique(np.concatenate([one.rows for one in differences]))
    clusters = np.array(cluster_numbers(groups[row] for row in map(int, rows)))
    a, b = (_mean_metric([getattr(one, side) for one in differences]) for side in "ab")

    def widened(one: MetricDifference) -> MetricDifference:
        own = list(dict.fromkeys(clusters[np.searchsorted(rows, one.rows)].tolist()))
        sums, sizes, *thinned = (
            np.bincount(own, values * len(rows) / len(one.rows), clusters.max() + 1).astype(float)
            for values in (one.sums, one.sizes, *one.thinned)
        )
        return replace(one, sums=sums, sizes=sizes, thinned=thinned, rows=rows, a=a, b=b)

    return mean_of(list(map(widened, differences)))


def _mean_metric(metrics: list[Metric]) -> Metric:
    ends = [one.ci for one in metrics if one.ci]
    ci = (fmean(low for low, _ in ends), fmean(high for _, high in ends)) if ends else None
    return Metric(fmean(one.value or 0.0 for one in metrics), ci)
