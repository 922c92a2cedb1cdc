"""Sets stored runs, or a run and its baseline, side by side on one metric."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from evalsweep.orchestrator.analysis import pairing
from evalsweep.orchestrator.analysis.by_metric.difference import MetricDifference
from evalsweep.orchestrator.analysis.stored_runs import StoredRun
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.metrics import names
from evalsweep.orchestrator.metrics.estimates import estimate
from evalsweep.orchestrator.metrics.names import MetricName, NoValue
from evalsweep.orchestrator.metrics.samples import Sample
from evalsweep.orchestrator.records.summaries import Metric
from evalsweep.orchestrator.store.readings import Readings
from evalsweep.orchestrator.store.state import SweepState

Kept = Sequence[float | str | None]  # a case's readings in a baseline


class ByMetric:
    """Runs' values of one metric, on cases that all of them scored. Raises `no_value` if a run has none."""

    def __init__(self, metric: str, runs: Sequence[StoredRun], ids: Sequence[str]) -> None:
        self.name, self.ids = names.parse(metric), sorted(ids)  # so that no draw depends on the cases' order
        samples = [sample_of(self.name, run, self.ids) for run in runs]
        groups = pairing.groups_of([run.scores for run in runs], self.ids)
        self._samples = dict(zip(runs, aligned(samples, groups), strict=True))
        self.values: dict[StoredRun, Metric] = {}
        for run, sample in self._samples.items():
            with _refusing(self.name, run):
                self.values[run] = estimate(self.name, sample)

    def merit(self, run: StoredRun) -> float:
        """Its value, or minus that where less is better."""
        return round((self.values[run].value or 0.0) * (-1 if self.name.is_amount else 1), 12)

    def shown(self, run: StoredRun) -> dict[str, Metric]:
        return {self.name.text: self.values[run].rounded()}

    def difference(self, a: StoredRun, b: StoredRun) -> MetricDifference:
        return MetricDifference.of_samples(self.name, self._samples[a], self._samples[b])


def sample_of(name: MetricName, run: StoredRun, ids: Sequence[str]) -> Sample:
    with _refusing(name, run):
        if name.k > run.plan.repeat:
            raise NoValue(f"it has under {name.k} repeats")
        readings = Readings(run.sweep, run.tally, run.result_at)
        return readings.for_pairing(name.source, [run.positions[case] for case in ids])


def why_none(metric: str, runs: Sequence[StoredRun]) -> dict[str, str]:
    """The runs that a ranking on this metric must leave out. Raises `no_value` if that is all of them."""
    found = {}
    for run in runs:
        try:
            ByMetric(metric, [run], _scored(run))
        except EvalsError as error:
            found[run.summary.id] = f"no {metric}"
            if error.code != "no_value" or len(found) == len(runs):
                raise
    return found


def _scored(run: StoredRun) -> list[str]:
    return [case for case, score in run.scores.items() if not score.gap]


def aligned(samples: Sequence[Sample], groups: Sequence[str | None]) -> list[Sample]:
    """Each with the tags and classes of the last, and with only the cases that all have a reading of."""
    last = samples[-1]
    last.groups, common = groups, np.all([sample.counts > 0 for sample in samples], axis=0)[:, None]
    return [last.holding(np.where(common, sample.values, np.nan), sample.classes) for sample in samples]


@contextmanager
def _refusing(name: MetricName, run: StoredRun) -> Iterator[None]:
    try:
        yield
    except NoValue as cause:
        known = {"tag": run.summary.by_tag, "scorer": run.summary.by_scorer}.get(name.kind, ())
        alternatives = [f"{name.kind}.{subject}" for subject in near(name.subject, known)]
        message = f"Run {run.summary.id} has no {name}: {cause}."
        raise EvalsError(
            "no_value", message, "Use another metric, or runs that have this one.", alternatives=alternatives
        ) from None


def for_baseline(run: StoredRun, required: Sequence[str], wanted: Sequence[str]) -> dict[str, dict[str, Kept]]:
    """By source and case, the readings that a baseline needs besides its scores, lowest first.

    Latency, cost and steps are kept only if `required`: they differ in every run, and the file is committed."""
    found: dict[str, dict[str, Kept]] = {}
    readings = Readings(run.sweep, run.tally, run.result_at)
    for metric in required:
        ByMetric(metric, [run], _scored(run))
    steady = (name for name in map(names.parse, wanted) if not name.is_amount)
    for source in sorted({name.source for name in (*map(names.parse, required), *steady)} - {"score"}):
        with suppress(NoValue):
            sample = readings.for_pairing(source, range(len(run.positions)))
            classes = [*sample.classes, None]
            found[source] = {
                case: [classes[int(value)] if sample.classes else value for value in values.tolist()]
                for case, values in zip(run.positions, np.sort(sample.values, axis=1), strict=True)
                if not np.isnan(values).any()
            }
    return found


def against_baseline(
    metric: str,
    state: SweepState,
    run: str,
    readings: Mapping[str, Mapping[str, Kept]],
    repeat: int,
    sides: Sequence[pairing.Scores],
    ids: list[str],
) -> MetricDifference:
    """`readings` and `repeat` are the baseline's. `sides` has its scores and the run's, and `ids` their common cases.

    Raises `NoValue`."""
    name, positions = names.parse(metric), {case: position for position, case in enumerate(sides[1])}
    now = Readings(state.sweep, state.tallies[run], state.result_at[run]).for_pairing(
        name.source, [positions[case] for case in ids]
    )
    if name.source == "score":
        kept: Sequence[Kept] = [sides[0][case].repeats or [sides[0][case].score] for case in ids]
    else:
        kept = [readings.get(name.source, {}).get(case, []) for case in ids]
    classes = list(dict.fromkeys(value for values in kept for value in values if isinstance(value, str)))
    places: dict[float | str | None, int] = {label: at for at, label in enumerate([*classes, None])}
    table = np.full((len(ids), repeat), np.nan)
    for row, values in enumerate(kept):
        table[row] = [places.get(value, value) for value in values] or np.nan
    return MetricDifference.of_samples(
        name, *aligned([now.holding(table, classes), now], pairing.groups_of(sides, ids))
    )
