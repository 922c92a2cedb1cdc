"""Checks a run's judge against the labels of its outputs."""

from collections import defaultdict
from functools import cached_property, lru_cache
from itertools import combinations

from msgspec.structs import asdict

from evalsweep.orchestrator.analysis.identity import outputs_column
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import counted, rounded
from evalsweep.orchestrator.errors import not_found
from evalsweep.orchestrator.labels import agreement
from evalsweep.orchestrator.labels.agreement import Rated
from evalsweep.orchestrator.labels.correction import Evidence, consensus, deciding
from evalsweep.orchestrator.labels.labelling import Labelling
from evalsweep.orchestrator.labels.outputs import FAILED, NO_VERDICT, PASSED, is_from, said
from evalsweep.orchestrator.records.labels import Disagreement, JudgeChange, JudgeCheck, LabellerPair
from evalsweep.orchestrator.store.queries import RunFilter

MOST_PAIRS = 10  # of labellers


class Checker:
    """One run's verdicts beside its labels as they stand now. Each output counts once, however many repeats gave it.

    The verdicts are those of `scorer`, or else each result's status. With `by`, only that labeller's labels count."""

    def __init__(self, labelling: Labelling, scorer: str | None = None, by: str | None = None) -> None:
        self.labelling, self.outputs, self.evidence = labelling, labelling.outputs, Evidence(labelling, scorer, by)
        self.served, self.verdicts = self.evidence.served, self.evidence.verdicts
        if by is not None and not any(label.is_by(by) for label in labelling.files.labels()):
            advice = f"See `evals label list --use-case {self.outputs.use_case.name}`."
            raise not_found("labeller", by, {label.by for label in labelling.files.labels()}, advice)
        self.labelled = labelling.distinct(sorted(self.served, key=lambda at: (self.verdicts[at] == NO_VERDICT, at)))
        self.judged = [trial for trial in self.labelled if self.verdicts[trial] != NO_VERDICT]
        self.truths = {at: bool(truth) for at in self.judged if (truth := consensus(self.served[at])) != 0.5}

    def _cluster(self, trial: int) -> str | None:
        if group := self.outputs.tally.grouping.groups[position := trial // self.outputs.repeat]:
            return f"group {group}"
        return f"case {position}" if self.outputs.repeat > 1 else None

    def _rated(self, verdicts: bytes, trials: list[int]) -> list[Rated]:
        shared = lru_cache(Rated)  # or 100,000 labels would take a record each
        return [shared(self.truths[trial], verdicts[trial] == PASSED, self._cluster(trial)) for trial in trials]

    def check(self, width: float | None = None, previous: str | None = None, brief: bool = False) -> JudgeCheck:
        """`previous` is the run whose judge this one is compared with; by default the one that it rescores.

        A `brief` check leaves out that comparison and the labellers', and warns only of the corrected score."""
        rated = self._rated(self.verdicts, list(self.truths))
        positive = agreement.share_agreeing([one for one in rated if one.first])
        negative = agreement.share_agreeing([one for one in rated if not one.first])
        corrected, note = self.evidence.corrected(width)
        return JudgeCheck(
            **asdict(agreement.between(rated)),
            run=self.outputs.id,
            scorer=self.evidence.scorer,
            true_positive_rate=positive[0],
            true_positive_rate_ci=positive[1],
            true_negative_rate=negative[0],
            true_negative_rate_ci=negative[1],
            false_passes=sum(one.second and not one.first for one in rated),
            false_fails=sum(one.first and not one.second for one in rated),
            model_labels=self.evidence.by_models(list(self.truths)),
            disputed=len(self.judged) - len(self.truths),
            corrected=corrected,
            note=note,
            labellers=[] if brief else self._labellers(),
            previous=None if brief else self._change(previous),
            warnings=self.evidence.warnings() + ([] if brief else self._warnings()),
        )

    def _warnings(self) -> list[str]:
        found, drawn = [], self.evidence.drawn_outputs
        chosen = len(self.labelled) - len(drawn)
        if chosen and drawn and len(self.served) < len(self.outputs.trials):
            found.append(
                f"{chosen:,} of the {len(self.labelled):,} labels are not from a random draw of this run."
                " They count for the agreement, but not for the corrected score."
            )
        if unjudged := len(self.labelled) - len(self.judged):
            found.append(f"The agreement leaves out {counted(unjudged, 'labelled output')} with no verdict.")
        for verdict, other, word in ((PASSED, FAILED, "passed"), (FAILED, PASSED, "failed")):
            if other not in self.verdicts and (verdict != PASSED) in self.truths.values():
                found.append(f"The judge {word} every output, so its agreement is only that of chance.")
        return found

    def _labellers(self) -> list[LabellerPair]:
        """Those with the most outputs in common first."""
        rated, names = defaultdict[tuple[str, str], list[Rated]](list), {}
        for trial in self.labelled:
            for a, b in combinations(sorted(self.served[trial], key=lambda label: label.by.casefold()), 2):
                names[pair := (a.by.casefold(), b.by.casefold())] = a.by, b.by
                rated[pair].append(Rated(a.label == "pass", b.label == "pass", self._cluster(trial)))
        pairs = sorted(rated, key=lambda pair: (-len(rated[pair]), pair))[:MOST_PAIRS]
        return [
            LabellerPair(**asdict(agreement.between(rated[one])), a=names[one][0], b=names[one][1]) for one in pairs
        ]

    def _earlier_run(self) -> str | None:
        """The run that this one rescores, or the last before it that scored the same column."""
        run, plan = self.outputs.tally.run, self.outputs.plan
        if outputs_column(run) is None:
            return run.source
        alike, _ = self.labelling.store.runs(RunFilter(self.outputs.use_case.name, run.model, run.prompt))
        return next((one.id for one in alike if (one.started_at or "") < plan.started_at), None)

    def _change(self, previous: str | None) -> JudgeChange | None:
        run = self._earlier_run() if previous is None else self.labelling.store.run(previous).id
        earlier = self.evidence.earlier_verdicts(run, list(self.truths), same_outputs=False) if run else None
        if not (run and earlier and (trials := [trial for trial in self.truths if earlier[trial] != NO_VERDICT])):
            return None
        before, after = self._rated(earlier, trials), self._rated(self.verdicts, trials)
        gains = [(new.first == new.second) - (old.first == old.second) for old, new in zip(before, after, strict=True)]
        change = Difference.of(gains, [one.cluster for one in after])
        was, now = agreement.between(before), agreement.between(after)
        # Where most outputs are good, a judge can agree more often by passing everything.
        is_hollow = None not in (was.kappa, now.kappa) and ((now.kappa or 0) - (was.kappa or 0)) * change.delta <= 0
        return JudgeChange(
            run=run,
            labels=len(trials),
            agreement=was.agreement,
            kappa=was.kappa,
            delta=rounded(change.delta),
            ci=change.ci,
            p_value=change.p_value,
            verdict="inconclusive" if is_hollow else change.verdict,  # type: ignore[arg-type]
            improved=change.improved,
            regressed=change.regressed,
        )

    @cached_property
    def _disagreeing(self) -> list[int]:
        return [trial for trial, truth in self.truths.items() if truth != (self.verdicts[trial] == PASSED)]

    def disagreements(self, limit: int | None = None, offset: int = 0) -> list[Disagreement]:
        """In the cases' order. There are `false_passes` + `false_fails` of them."""
        trials, scorer, found = self._disagreeing[offset:][:limit], self.evidence.scorer, []
        for entry, case in zip(self.outputs.scored(trials), self.outputs.cases(trials), strict=True):
            result, label = entry.result, "pass" if self.truths[entry.trial] else "fail"
            labels = [one for one in deciding(self.served[entry.trial]) if one.label == label]
            scores = [one for one in result.scores if is_from(one, scorer) and one.passed == (label == "fail")]
            found.append(
                Disagreement(
                    case=case.id,
                    repeat=result.repeat,
                    label=label,
                    judge="fail" if label == "pass" else "pass",
                    reason="; ".join(f"{one.name}: " * (len(result.scores) > 1) + one.reason for one in scores),
                    by=[one.by for one in labels],
                    note="; ".join(one.note for one in labels if one.note),
                    expected=case.expected,
                    output=said(result),
                )
            )
        return found
