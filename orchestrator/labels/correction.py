"""Corrects a run's pass rate, or the difference between two runs, by the labels of their random draws."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from evalsweep.orchestrator.analysis import pairing
from evalsweep.orchestrator.analysis.comparison import PairedRuns
from evalsweep.orchestrator.analysis.rounding import counted, rounded
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.intervals import cluster_numbers
from evalsweep.orchestrator.labels import estimates
from evalsweep.orchestrator.labels.estimates import Corrected, PartlyLabelled, Term, Whole
from evalsweep.orchestrator.labels.files import Label
from evalsweep.orchestrator.labels.labelling import Labelling
from evalsweep.orchestrator.labels.outputs import FAILED, NO_VERDICT, PASSED
from evalsweep.orchestrator.records.comparisons import Verdict
from evalsweep.orchestrator.records.labels import (
    WIDTH,
    CorrectedComparison,
    CorrectedDifference,
    CorrectedScore,
    Interval,
    LabelledRun,
    Outcome,
)
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.tally import PENDING
from evalsweep.orchestrator.workspace.root import Workspace

MANY_SKIPPED = 0.1  # of those drawn


def deciding(labels: Sequence[Label]) -> Sequence[Label]:
    """Of one output's labels, the people's; or the models', if no person gave one."""
    return [label for label in labels if not label.by_model] or labels


def consensus(labels: Sequence[Label]) -> float:
    """1 if most of the deciding labels say pass, 0 if most say fail, and a half if they are split."""
    lead = sum(1 if label.label == "pass" else -1 for label in deciding(labels))
    return 0.5 if not lead else float(lead > 0)


class Evidence:
    """What the labels say about one run, as they stood when this was made."""

    def __init__(self, labelling: Labelling, scorer: str | None = None, by: str | None = None) -> None:
        self.labelling, self.outputs, self.scorer = labelling, labelling.outputs, scorer
        self.verdicts = self.outputs.verdicts(scorer)
        self.served = labelling.labels(by)
        self.sample = labelling.fair_sample(self.served)
        self.drawn_outputs = labelling.distinct(sorted(self.sample.labelled))
        self.unlabelled = len(self.outputs.trials) - len(self.sample.labelled)

    @cached_property
    def judges(self) -> list[bytes]:
        """The run's verdicts and, if the draw is of a run that it rescores, that run's too.

        A rubric that was edited to fit the labels agrees with them more than with the other outputs, which would leave
        its errors uncorrected. The verdicts from before the labelling can't have been fitted to it."""
        owners = [run for run, _ in self.labelling.draws() if run != self.outputs.id]
        earlier = self.earlier_verdicts(owners[-1], self.outputs.trials) if owners else None
        return [self.verdicts, *[earlier or b""] * (earlier not in (None, self.verdicts))]

    def earlier_verdicts(self, run: str, trials: Sequence[int], same_outputs: bool = True) -> bytes | None:
        """Another run's verdicts on these trials, unless it was deleted or lacks the scorer.

        Unless the run is known to have the `same_outputs`, each is checked."""
        ours, found = self.outputs, bytearray([NO_VERDICT]) * len(self.verdicts)
        with suppress(EvalsError):
            other = self.labelling.other_run(run)
            verdicts = other.verdicts(self.scorer if self.scorer in other.tally.by_scorer else None)
            for trial in trials:
                repeats = other.repeats_of(ours.case_id(trial))
                if same_outputs:
                    alike = [at for at in repeats if at % other.repeat == trial % ours.repeat]
                else:
                    alike = [at for at in repeats if other.hashes([at]) == ours.hashes([trial])]
                    alike.sort(key=lambda at: at % other.repeat != trial % ours.repeat)
                found[trial] = verdicts[alike[0]] if alike else NO_VERDICT
            return bytes(found)
        return None

    def judged(self, verdicts: bytes, trials: Whole, clusters: Whole) -> PartlyLabelled:
        labels, skipped = np.full(len(verdicts), np.nan), np.zeros(len(verdicts), bool)
        labels[list(self.sample.labelled)] = [consensus(self.served[trial]) for trial in self.sample.labelled]
        skipped[list(self.sample.skipped)] = True
        said = np.frombuffer(verdicts, np.uint8).astype(np.intp)
        return PartlyLabelled(said[trials], labels[trials], skipped[trials], clusters)

    def rates(self, trials: Whole) -> list[Corrected]:
        clusters = np.array(cluster_numbers(self.outputs.tally.grouping.groups))[trials // self.outputs.repeat]
        return [Corrected.rate(self.judged(verdicts, trials, clusters)) for verdicts in self.judges]

    def corrected(self, width: float | None = None) -> tuple[CorrectedScore | None, str]:
        """With why there is none, or what would narrow its interval."""
        if not self.sample.labelled:
            return None, self.why_not()
        rates, width = self.rates(np.array(self.outputs.trials)), width or WIDTH
        passed, failed = self.verdicts.count(PASSED), self.verdicts.count(FAILED)
        more = estimates.labels_needed(rates, width, self.unlabelled)
        score = CorrectedScore(
            score=round(rates[0].value, 6),
            ci=_rounded(estimates.interval(rates)),
            uncorrected=round(passed / (passed + failed), 6) if passed + failed else None,
            labels=len(self.drawn_outputs),
            model_labels=self.by_models(self.drawn_outputs),
            skipped=self.skipped,
            width=width,
            more_labels=more,
        )
        note = _outlook(more, width, estimates.width(rates, self.unlabelled), "")
        note = self._draw_all() if self.unlabelled and self._is_all_labelled else note
        return score, note + " It allows for the judge having been fitted to these labels." * (len(rates) > 1)

    @property
    def _is_all_labelled(self) -> bool:
        return len(self.served) == len(self.outputs.trials) > 0

    def _draw_all(self) -> str:
        command = f"evals label sample --run {self.outputs.id} --count {len(self.served)} --output labels.csv"
        return f"Every output has a label, but only those of a random draw count. `{command}` makes them all count."

    def by_models(self, trials: Sequence[int]) -> int:
        return sum(all(label.by_model for label in self.served[trial]) for trial in trials)

    @cached_property
    def skipped(self) -> int:
        undone = (self.sample.skipped | self.sample.waiting) - self.served.keys()
        return len(self.labelling.distinct(sorted(undone)))

    def why_not(self) -> str:
        run = self.outputs.id
        command = f"`evals label sample --run {run} --count 100 --output labels.csv`"
        if self._is_all_labelled:
            return self._draw_all()
        if self.labelling.draws():
            return f"The results that were drawn from run {run} have no labels yet. {command} lists them."
        if self.served:
            return (
                f"No label of run {run} is from a random draw of it, so they may not be typical. Draw with {command}."
            )
        return f"No output of run {run} has a label. Draw some at random with {command}."

    def warnings(self) -> list[str]:
        """What a reader of the corrected figures must know."""
        found, labelled, run = [], len(self.drawn_outputs), self.outputs.id
        if labelled and self.skipped > MANY_SKIPPED * (drawn := labelled + self.skipped):
            effect = "the interval allows for any label on those that were passed over"
            effect = effect if self.sample.skipped else "the corrected score holds only if they are like the rest"
            found.append(f"{self.skipped:,} of the {drawn:,} results drawn from run {run} were skipped, so {effect}.")
        if models := self.by_models(self.drawn_outputs):
            found.append(
                f"A model gave {models:,} of the {labelled:,} drawn labels of run {run}."
                " The corrected score is what that model would give, with its mistakes."
            )
        if labelled and (pending := self.outputs.tally.status.count(PENDING)):
            found.append(f"Run {run} has no result for {counted(pending, 'trial')}, which the correction leaves out.")
        return found


def _rounded(interval: tuple[float, float]) -> Interval:
    return rounded(interval[0], 4), rounded(interval[1], 4)


def _outlook(more: int | None, width: float, least: float, where: str) -> str:
    if more is None:
        return f"A width of {width:g} takes more cases: with every result labelled, it would be about {least:.2g}."
    if not more:
        return f"The interval is no wider than {width:g}."
    return f"About {counted(more, 'more label')}{where} would narrow the interval to a width of {width:g}."


def compare_corrected(
    workspace: Workspace, store: Store, run_a: str, run_b: str, width: float | None = None, split: str | None = None
) -> CorrectedComparison:
    """On the cases that `compare runs` pairs. A judge's bias differs from run to run, so both need labels."""
    paired = PairedRuns(store, run_a, run_b, split)
    plain, ids, objection = paired.comparison(), paired.ids, paired.objection
    clusters = np.array(cluster_numbers(pairing.groups_of([paired.a.scores, paired.b.scores], ids)))
    del paired  # so that both readings of the runs are not in memory at once
    sides = [Evidence(Labelling(workspace, store, run.id)) for run in (plain.a, plain.b)]
    tables = [_trials_by_case(side, ids) for side in sides]
    a, b = (_side(side, table) for side, table in zip(sides, tables, strict=True))
    comparison = CorrectedComparison(
        use_case=plain.use_case,
        split=plain.split,
        cases=len(ids),
        delta=None,
        ci=None,
        verdict=None,
        corrected=None,
        uncorrected=Outcome(delta=plain.delta, ci=plain.ci, verdict=plain.verdict),
        note=objection or " ".join(side.why_not() for side in sides if not side.sample.labelled),
        left_out=plain.left_out,
        a=a,
        b=b,
        warnings=list(dict.fromkeys(warning for side in sides for warning in side.warnings())),
    )
    if comparison.note:
        return comparison
    differences, most = _differences(sides, tables, clusters), max(side.unlabelled for side in sides)
    delta, ci = rounded(round(differences[0].value, 12)), _rounded(estimates.interval(differences))
    verdict: Verdict = "better" if ci[0] > 0 else "worse" if ci[1] < 0 else "inconclusive"
    more = estimates.labels_needed(differences, width := width or WIDTH, most)
    corrected = CorrectedDifference(delta=delta, ci=ci, verdict=verdict, width=width, more_labels=more)
    note = _outlook(more, width, estimates.width(differences, most), " in each run")
    return replace(comparison, delta=delta, ci=ci, verdict=verdict, corrected=corrected, note=note)


def _trials_by_case(side: Evidence, ids: Sequence[str]) -> Whole:
    """A row for each case, and a column for each repeat."""
    positions = np.array([side.outputs.positions[case] for case in ids])
    return np.asarray(positions[:, None] * side.outputs.repeat + np.arange(side.outputs.repeat))


def _side(side: Evidence, table: Whole) -> LabelledRun:
    run, rates = side.outputs.tally.run, side.rates(table.ravel())
    labels = len(side.labelling.distinct(sorted(side.sample.labelled.intersection(table.ravel().tolist()))))
    score, ci = (round(rates[0].value, 6), _rounded(estimates.interval(rates))) if labels else (None, None)
    return LabelledRun(
        id=run.id, model=run.model, prompt=run.prompt, variant=run.variant, score=score, ci=ci, labels=labels
    )


def _differences(sides: list[Evidence], tables: list[Whole], clusters: Whole) -> list[Corrected]:
    """A case with the same output in both runs would get the same label in both, so only the others are estimated."""
    hashes = [
        np.array(side.outputs.hashes(table.ravel().tolist()), np.uint64).reshape(table.shape)
        for side, table in zip(sides, tables, strict=True)
    ]
    together = np.hstack(hashes)
    differing = np.flatnonzero(together.min(axis=1) != together.max(axis=1))
    found = []
    for judge in (0, -1)[: max(len(side.judges) for side in sides)]:
        terms = []
        for sign, side, table in zip((-1, 1), sides, tables, strict=True):
            trials, cases = table[differing].ravel(), differing.repeat(table.shape[1])
            results = side.judged(side.judges[judge], trials, clusters[cases])
            terms.append(Term(results, sign / table.shape[1], cases, len(trials) / len(side.outputs.trials)))
        found.append(Corrected(terms if len(differing) else [], clusters, lowest=-1.0))
    return found
