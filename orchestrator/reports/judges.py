"""What a summary or a report says of the judges behind its scores: unchecked, or corrected by labels."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.labels import JudgeCheck
from evalsweep.orchestrator.scoring.grader import is_judged
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.workspace.root import Workspace

FEWEST_LABELS = 20  # with fewer, a judge counts as not checked
MOST_LISTED = 5  # runs


@dataclass
class JudgeStanding:
    """Of some runs that have a score."""

    unchecked: list[str] = field(default_factory=list)  # ids of those that a model scored, and that lack labels
    checks: dict[str, JudgeCheck] = field(default_factory=dict)  # by id, for those that have any
    problems: list[str] = field(default_factory=list)  # label files that can't be read

    def notices(self) -> list[str]:
        told = [run for run, check in self.checks.items() if check.corrected or run not in self.unchecked]
        found = [sentence for run in told[:MOST_LISTED] for sentence in _sentences(self.checks[run])]
        if len(told) > MOST_LISTED:
            found.append(f"`evals compare labels --run RUN` has the labels of {len(told) - MOST_LISTED:,} more runs.")
        if self.unchecked:
            first, others = self.unchecked[0], len(self.unchecked) - 1
            whose = f"scores of {others + 1:,} runs rest" if others else f"score of run {first} rests"
            found.append(
                f"The {whose} on a judge that has not been checked against labels of those outputs, and the interval"
                f" does not allow for its mistakes. Start with `evals label sample --run {first} --output labels.csv`."
            )
        return [*found, *self.problems]


def standing(store: Store, sweep: SweepFolder, scored: list[str], state: SweepState | None = None) -> JudgeStanding:
    """For the runs with these ids. The journal is read only if one of their use cases has labels."""
    plan, found = sweep.plan, JudgeStanding()
    read = cache(lambda: state or SweepState(sweep))

    @cache
    def has_judge(position: int) -> bool:
        scorers = plan.use_cases[position].scorers
        return bool(plan.judges) and any(is_judged(case, scorers) for _, case in sweep.cases(position))

    for run in map(plan.run, scored):
        check = None
        if (store.root / "use-cases" / plan.use_cases[run.use_case].name / "labels").is_dir():
            from evalsweep.orchestrator.labels.checking import Checker  # numpy is slow to load
            from evalsweep.orchestrator.labels.labelling import Labelling

            try:
                check = Checker(Labelling(Workspace(store.root), store, run.id, read())).check(brief=True)
            except EvalsError as error:
                found.problems = [f"The labels in {error.path} can't be used. {error.message}"]
        if check and (check.corrected or (check.labels and has_judge(run.use_case))):
            found.checks[run.id] = check
        enough = min(FEWEST_LABELS, plan.use_cases[run.use_case].cases)
        if has_judge(run.use_case) and (check.labels if check else 0) < enough:
            found.unchecked.append(run.id)
    return found


def standing_of(store: Store, runs: list[str]) -> JudgeStanding:
    """For runs of any sweeps."""
    found, by_sweep = JudgeStanding(), defaultdict[str, list[str]](list)
    for run in map(store.run, dict.fromkeys(runs)):
        by_sweep[run.sweep or ""].append(run.id)
    for sweep, ids in by_sweep.items():
        part = standing(store, store.sweep(sweep), ids)
        found = JudgeStanding(
            found.unchecked + part.unchecked, found.checks | part.checks, found.problems or part.problems
        )
    return found


def _sentences(check: JudgeCheck) -> list[str]:
    by_model = f" ({check.model_labels:,} by a model)" * bool(check.model_labels)
    agreement = f"agrees with {check.agreement or 0:.0%} of {counted(check.labels, 'label')}{by_model}"
    if not (score := check.corrected):
        return [f"The judge of run {check.run} {agreement}. None is from a random draw of it, so it is not corrected."]
    figures = f"{score.score:.3f} (95% interval {score.ci[0]:.3f} to {score.ci[1]:.3f})"
    scoring = f" Its scoring {agreement}." * bool(check.labels)
    return [f"Corrected by labels, run {check.run} passes {figures}.{scoring}", *check.warnings]
