"""Which of a use case's cases are hard, which are flaky, and which probably have a wrong golden, across its runs.

A result counts only while its case has the question, the golden and the scorers that it has today."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from heapq import nsmallest

from msgspec import Struct

from evalsweep.orchestrator.analysis import changes
from evalsweep.orchestrator.analysis.identity import RunInputs, outputs_column
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.escaping import clipped
from evalsweep.orchestrator.planning.selection import in_split
from evalsweep.orchestrator.records.cases import Case, digest
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.scoring import patterns
from evalsweep.orchestrator.scoring.grader import scorers_for
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import UseCasePlan
from evalsweep.orchestrator.store.queries import RunFilter, Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import FAIL, PASS
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json, as_text
from evalsweep.providers.vendors import APPS

MOST_RUNS = 100  # the newest
LONGEST_TEXT = 120  # characters


class CaseRecord(Struct, omit_defaults=True, kw_only=True):
    """How one case has fared. Each set-up, a model with a prompt and a variant, has the same weight in a rate."""

    case: str
    pass_rate: float
    flip_rate: float | None = None  # how often two tries of one set-up disagree, where there were two
    trials: int
    models: int
    expected: str | None = None
    answer: str | None = None  # the one that every model gave


class CaseFindings(Struct, kw_only=True):
    """The first few cases of each kind, and in `total` how many there are of each."""

    use_case: str
    runs: int
    cases: int  # that have a result which counts
    total: dict[str, int]
    hardest: list[CaseRecord]
    flakiest: list[CaseRecord]
    suspect_goldens: list[CaseRecord]


@dataclass(slots=True)
class _Sums:
    """One case's results, added up over set-ups."""

    case: str
    setups: int = 0
    pass_rates: float = 0.0
    repeated: int = 0  # set-ups that tried it more than once
    flip_rates: float = 0.0
    trials: int = 0
    models: int = 0  # a bit for each

    def add(self, model: int, passed: int, trials: int) -> None:
        self.setups, self.trials, self.models = self.setups + 1, self.trials + trials, self.models | 1 << model
        self.pass_rates += passed / trials
        if trials > 1:
            self.repeated += 1
            self.flip_rates += 2 * passed * (trials - passed) / (trials * (trials - 1))

    def record(self, expected: str | None = None, answer: str | None = None) -> CaseRecord:
        return CaseRecord(
            case=self.case,
            pass_rate=round(self.pass_rates / self.setups, 4),
            flip_rate=round(self.flip_rates / self.repeated, 4) if self.flip_rates else None,
            trials=self.trials,
            models=self.models.bit_count(),
            expected=expected,
            answer=answer,
        )


class CaseHistory:
    """The newest runs that fit a filter and have the newest one's scorers, laid against today's cases."""

    def __init__(self, store: Store, wanted: RunFilter, split: str | None, warn: Callable[[str], None]) -> None:
        self.store, self.name, self.split = store, wanted.use_case or "", split
        found, total = store.runs(wanted, MOST_RUNS)
        self._sweeps = {run.sweep: store.sweep_of(run) for run in found}
        if total > len(found):
            warn(f"Only the newest {len(found)} of {total} runs are read.")
        merged = {shard for sweep in self._sweeps.values() for shard in sweep.plan.merged_from}
        found = [run for run in found if run.sweep not in merged]
        self.runs = [run for run in reversed(found) if self._scoring(run) == self._scoring(found[0])]  # oldest first
        if other := len(found) - len(self.runs):
            warn(f"Left out: {other} of the runs, with other scorers than the newest. `evals rescore` brings one in.")
        self.sums = [_Sums(case.id) for case in self._today()]
        if not found:
            advice = (
                f"See `evals query runs --use-case {self.name}`, or start one with `evals run --use-case {self.name}`."
            )
            raise EvalsError("run_not_found", f"Use case '{self.name}' has no such run.", advice)
        self._places: dict[str, array[int]] = {}

    def _sweep(self, run: RunSummary) -> SweepFolder:
        return self._sweeps[run.sweep]

    def _planned(self, run: RunSummary) -> UseCasePlan:
        plan = self._sweep(run).plan
        return plan.use_cases[plan.run(run.id).use_case]

    def _scoring(self, run: RunSummary) -> list[object]:
        return [changes.scorers_of(self._planned(run)), self._sweep(run).plan.scorer_files.get(self.name)]

    def _snapshot(self, run: RunSummary) -> Iterator[tuple[int, Case]]:
        return self._sweep(run).cases(self._sweep(run).plan.run(run.id).use_case)

    def _today(self) -> Iterator[Case]:
        """Those of the newest run, for a use case that was imported or made in Python and has no folder."""
        workspace = Workspace(self.store.root)
        if self.runs and self.split is None and self.name not in workspace.use_cases():
            return (case for _, case in self._snapshot(self.runs[-1]))
        return (found.case for found in in_split(UseCase(workspace, self.name), self.split))

    def places(self, run: RunSummary) -> "array[int]":
        """For each of the run's cases, its place in `sums`, or -1 if it is not that case any more."""
        plan, planned = self._sweep(run).plan, self._planned(run)
        own = plan.run(run.id)
        is_app = plan.models[own.model].provider in APPS
        key = digest([planned.content, planned.prompts.get(run.prompt), is_app, outputs_column(own)])
        if key not in self._places:
            inputs = RunInputs(self._sweep(run), plan, own)
            asked = {case.id: (at, inputs.question(case), _judged_by(case)) for at, case in self._snapshot(run)}
            self._places[key] = places = array("i", [-1]) * planned.cases
            for place, case in enumerate(self._today()):
                position, question, judged_by = asked.get(case.id, (0, None, 0))
                if question and judged_by == _judged_by(case) and inputs.still_asks(case, question):
                    places[position] = place
        return self._places[key]

    def _setups(self) -> list[list[RunSummary]]:
        """The runs, grouped so that nothing but chance differs within a group. A rescored run goes with its source."""
        keys, groups = dict[str | None, str](), defaultdict[str, list[RunSummary]](list)
        for run in self.runs:
            plan, planned = self._sweep(run).plan, self._planned(run)
            own = plan.run(run.id)
            spec = plan.models[own.model]
            model = [run.model, spec.model, spec.base_url, spec.params, spec.function, spec.command, spec.definition]
            asks = [planned.prompts.get(run.prompt), run.variant, planned.tools, planned.user, planned.schema]
            recorded = outputs_column(own) and [own.source, planned.content]
            keys[run.id] = keys.get(own.source) or digest([model, asks, plan.file_digests(), recorded])
            groups[keys[run.id]].append(run)
        return list(groups.values())

    def _add(self, runs: list[RunSummary], model: int) -> None:
        """A reply that came from the cache or was scored again is no new try."""
        passed, trials, repeats = (array("I", [0]) * len(self.sums) for _ in range(3))
        for run in runs:
            tally, places = SweepState(self._sweep(run)).tallies[run.id], self.places(run)
            for trial, status in enumerate(tally.status):
                position, repeat = divmod(trial, tally.plan.repeat)
                if status not in (PASS, FAIL) or (place := places[position]) < 0:
                    continue
                if repeat >= repeats[place] or (tally.was_bought(trial) and not tally.run.source):
                    passed[place] += status == PASS
                    trials[place] += 1
                    repeats[place] = max(repeats[place], repeat + 1)
        for sums, *counts in zip(self.sums, passed, trials, strict=True):
            if counts[1]:
                sums.add(model, *counts)

    def _same_answers(self) -> dict[int, tuple[str | None, str]]:
        """By place, the golden and the answer of each case that two models or more always failed with one answer."""
        left = {at for at, one in enumerate(self.sums) if not one.pass_rates and one.models.bit_count() > 1}
        found: dict[int, tuple[str | None, str]] = {}
        hashes: dict[int, int] = {}
        for run in self.runs:
            sweep, places, scorers = self._sweep(run), self.places(run), self._planned(run).scorers
            positions = [position for position, place in enumerate(places) if place in left]
            for entry in self.store.entries(run, self.store.offsets(run, "fail", positions)):
                position = entry.trial // sweep.plan.repeat
                case, place = sweep.case_at(sweep.plan.run(run.id).use_case, position), places[position]
                answer = _answer(case, scorers, entry.result) if case.expected else None
                key = hash((answer or "").casefold().rstrip("."))
                if not answer or hashes.setdefault(place, key) != key:
                    left.discard(place)
                elif place not in found:
                    found[place] = clipped(case.expected or "", LONGEST_TEXT), clipped(answer, LONGEST_TEXT)
        return {place: texts for place, texts in found.items() if place in left}

    def findings(self, limit: int) -> CaseFindings:
        models = list(dict.fromkeys(run.model for run in self.runs))
        for runs in self._setups():
            self._add(runs, models.index(runs[0].model))
        hard = [one for one in self.sums if one.pass_rates < one.setups]
        flaky = [one for one in self.sums if one.flip_rates]
        suspect = self._same_answers()
        hardest = nsmallest(limit, hard, lambda one: (one.pass_rates / one.setups, -one.trials))
        flakiest = nsmallest(limit, flaky, lambda one: (-one.flip_rates / one.repeated, -one.trials))
        likeliest = nsmallest(limit, suspect, lambda place: (-self.sums[place].models.bit_count(), place))
        return CaseFindings(
            use_case=self.name,
            runs=len(self.runs),
            cases=sum(one.setups > 0 for one in self.sums),
            total={"hardest": len(hard), "flakiest": len(flaky), "suspect_goldens": len(suspect)},
            hardest=[one.record() for one in hardest],
            flakiest=[one.record() for one in flakiest],
            suspect_goldens=[self.sums[place].record(*suspect[place]) for place in likeliest],
        )


def _judged_by(case: Case) -> int:
    return hash(digest([(case.expected or "").strip(), case.scorers]))


def _answer(case: Case, configured: list[Json], result: Result) -> str | None:
    """What the first scorer that failed it against its golden took for its answer. None if there was none to take."""
    failed = {score.name: score for score in result.scores if score.passed is False}
    # One that applies with no golden does not read it, unless it is a judge or code, which are handed it.
    blind = scorers_for(case.with_golden(None), configured)
    others = {label for label, one in blind if not one.models() and one.variables() is not None}
    applying = scorers_for(case, configured)
    label, scorer = next(((name, one) for name, one in applying if name in failed and name not in others), ("", None))
    if not scorer or failed[label].doubt or result.finish_reason == "length" or result.refusal:
        return None
    if scorer.type == "math":  # whose reading is known only to its child process
        return failed[label].reason.rpartition(", got ")[2]
    if scorer.type == "tool-call":
        return as_text([[call.name, call.arguments] for call in result.tool_calls]) if result.tool_calls else None
    if scorer.of not in (None, "output"):  # the output is not what failed
        return None
    text: str | None = result.output or ""
    if scorer.extract and text:
        text = patterns.last_match(scorer.extract, text, patterns.DEADLINE)
    if text and scorer.reads_classes:
        text = scorer.class_of(text, is_golden=False)
    if text and scorer.type == "number" and re.fullmatch(r"-?[\d.]+E\+\d\d?", text):  # its one spelling of 100 is 1E+2
        text = f"{Decimal(text):f}"
    return text and " ".join(text.split())
