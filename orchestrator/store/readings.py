"""Reads a stored run for its metrics. A cached reply counts at the run's price and its first latency."""

from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.metrics import names
from evalsweep.orchestrator.metrics.classes import Classes
from evalsweep.orchestrator.metrics.estimates import estimate
from evalsweep.orchestrator.metrics.names import NoValue
from evalsweep.orchestrator.metrics.samples import Floats, Sample
from evalsweep.orchestrator.records.summaries import Metric
from evalsweep.orchestrator.store import journal, transcripts
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.tally import FAIL, PASS, UNSCORED, Tally
from evalsweep.providers.records import Json

_UNKNOWN = {"latency_ms": "latency", "cost_usd": "cost", "steps": "number of steps"}


class Readings:
    """One run's results as they stood when this was made. Trials that are errors or still to do have no reading."""

    def __init__(self, sweep: SweepFolder, tally: Tally, result_at: "array[int]") -> None:
        self.sweep, self.tally, self._result_at = sweep, tally, result_at
        self.use_case = tally.plan.use_cases[tally.run.use_case]
        self._status = np.array(tally.status, np.uint8).reshape(-1, tally.plan.repeat)
        self._samples: dict[str, Sample] = {}

    def measure(self) -> tuple[dict[str, Metric], dict[str, dict[str, int]]]:
        """The use case's metrics, unrounded, and the confusion matrix if one of them reads classes."""
        found = {name: self._metric(name) for name in self.use_case.metrics[: names.MOST_METRICS]}
        return found, self._samples["class"].confusion() if "class" in self._samples else {}

    def _metric(self, text: str) -> Metric:
        try:
            name = names.parse(text)
            found = estimate(name, sample := self.sample(name.source))
        except (NoValue, EvalsError, ValueError) as cause:  # an imported plan may hold any name, scorer or golden
            return Metric(None, None, str(cause))
        if name.source == "class" or name.kind == "macro_mean":
            lacks = sample.goldens < 0 if sample.classes else np.array([not tags for tags in sample.tags])
            if count := int((lacks & np.isin(self._status, (PASS, FAIL)).any(axis=1)).sum()):
                found.note = (
                    f"it leaves out the scored cases with no {'class' if sample.classes else 'tag'} ({count:,})"
                )
        return found

    def sample(self, source: str) -> Sample:
        """Of all the run's cases. Raises `NoValue`."""
        if source not in self._samples:
            grouping = self.tally.grouping
            self._samples[source] = found = Sample(self._values(source), grouping.groups, grouping.tags)
            if source == "class":
                found.classes, found.goldens = self._classes.names, np.array(self._classes.goldens, np.intp)
        return self._samples[source]

    def for_pairing(self, source: str, positions: Sequence[int]) -> Sample:
        """Of these cases. One that only checks apply to is among them because some run failed it, so a pass counts."""
        sample = self.sample(source).of_cases(positions)
        if source in ("score", "pass"):
            sample.values[self._shaped(self.tally.only_checked)[list(positions)] == 1] = 1.0
        return sample

    def _shaped(self, values: "array[float] | bytearray") -> Floats:
        return np.array(values, float).reshape(self._status.shape)

    def _values(self, source: str) -> Floats:
        if source == "score":
            return self._shaped(self.tally.scores)
        if source == "pass":
            failed, checked = self._status == FAIL, self._shaped(self.tally.only_checked) == 1
            passed = (self._status == PASS) | (checked & failed.any(axis=1, keepdims=True))
            return np.where(passed | failed, passed, np.nan)
        if source == "class":
            return self._predicted()
        if source in _UNKNOWN:
            return self._amount(source)
        if (scorer := source.removeprefix("scorer.")) not in self.tally.by_scorer:
            known = ", ".join(near(scorer, self.tally.by_scorer))
            raise NoValue(f"no result has a score named '{scorer}'" + f" (there is: {known})" * bool(known))
        return self._shaped(self.tally.by_scorer[scorer])

    def _finished(self, *statuses: int) -> Iterator[journal.Scored]:
        offsets = (self._result_at[trial] for trial in np.flatnonzero(np.isin(self._status, statuses)))
        return journal.results_at(self.sweep.journal, offsets)

    @cached_property
    def _amounts(self) -> dict[str, Floats]:
        found = np.full((len(_UNKNOWN), self._status.size), np.nan)
        was_asked = self.tally.run.prompt in self.use_case.prompts  # of a recorded output, nothing else is known
        for entry in self._finished(PASS, FAIL, UNSCORED):
            result = entry.result
            found[:, entry.trial] = result.latency_ms, result.price_usd, (result.steps or 1) if was_asked else None
        return dict(zip(_UNKNOWN, found.reshape(-1, *self._status.shape), strict=True))

    def _amount(self, source: str) -> Floats:
        """Unknown if any trial's is, as those that are known may be the cheap ones."""
        if unknown := int(np.isnan(self._amounts[source])[np.isin(self._status, (PASS, FAIL, UNSCORED))].sum()):
            raise NoValue(f"the {_UNKNOWN[source]} of {unknown:,} of its trials is unknown")
        return self._amounts[source]

    @cached_property
    def _classes(self) -> Classes:
        return Classes((case for _, case in self.sweep.cases(self.tally.run.use_case)), self.use_case.scorers)

    def _predicted(self) -> Floats:
        classes, found = self._classes, np.full(self._status.size, np.nan)
        for entry in self._finished(PASS, FAIL, UNSCORED):
            if classes.goldens[position := entry.trial // self.tally.plan.repeat] >= 0 and entry.result.scores:
                found[entry.trial] = classes.predicted(position, entry.result, partial(self._trial, position, entry))
        return found.reshape(self._status.shape)

    def _trial(self, position: int, entry: journal.Scored) -> Json:
        return transcripts.trial_view(self.tally.plan, self.sweep.case_at(self.tally.run.use_case, position), entry)
