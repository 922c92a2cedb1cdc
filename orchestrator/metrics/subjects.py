"""Finds, before any call, a metric of a tag, class or scorer that the cases don't have."""

from collections.abc import Callable, Iterable
from functools import cached_property

from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.metrics.classes import Classes, position_of
from evalsweep.orchestrator.metrics.names import MetricName, NoValue
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.grader import counted_as, scorers_for
from evalsweep.orchestrator.scoring.scorers.code import CallableScorer, OwnCode
from evalsweep.providers.records import Json


class Subjects:
    """The tags, classes and scorers of a use case's cases. Each kind is read when it is first asked about."""

    def __init__(self, use_case: str, cases: Callable[[], Iterable[Case]], scorers: list[Json]) -> None:
        self._use_case, self._cases, self._configured = use_case, cases, scorers

    def objection(self, name: MetricName) -> EvalsError | None:
        if name.source == "class":
            try:
                known = self._classes
            except NoValue as cause:
                advice = "Give each case its label as `expected`, and put `exact` first in `scorers`, with `extract` if"
                return self._error(name, str(cause), f"{advice} the label is only a part of the output.")
            if name.subject and position_of(name.subject, known) is None:
                return self._missing(name, "class", known)
        elif name.kind == "macro_mean" and not self._tags:
            return self._error(name, "no case has a tag", "Give the cases `tags`, or take that metric out.")
        elif name.kind == "tag" and name.subject not in self._tags:
            return self._missing(name, "tag", self._tags)
        elif name.kind == "scorer" and self._scorers is not None and name.subject not in self._scorers:
            return self._missing(name, "scorer", self._scorers)
        return None

    def _missing(self, name: MetricName, noun: str, known: Iterable[str]) -> EvalsError:
        alike = [f"{name.kind}.{subject}" for subject in near(name.subject, known)]
        advice = f"Use one of: {', '.join(alike)}." if alike else "Take that metric out."
        error = self._error(name, f"no case has the {noun} '{name.subject}'", advice)
        error.alternatives = alike
        return error

    def _error(self, name: MetricName, cause: str, advice: str) -> EvalsError:
        return EvalsError("no_value", f"'{self._use_case}' can have no {name}: {cause}.", advice)

    @cached_property
    def _classes(self) -> list[str]:
        return Classes(self._cases(), self._configured).names

    @cached_property
    def _tags(self) -> set[str]:
        return {tag for case in self._cases() for tag in case.tags}

    @cached_property
    def _scorers(self) -> set[str] | None:
        """None if one is the user's own code, which may return scores of any name."""
        found = set()
        for case in self._cases():
            for label, scorer in scorers_for(case, self._configured):
                if isinstance(scorer, OwnCode | CallableScorer):
                    return None
                found.add(counted_as(label, scorer, case, self._configured))
        return found
