"""Evaluations designed at random, and put through the real scorers, tallies, baselines and gates.

Only the models are simulated: each trial draws one of a few outputs, all of which were scored beforehand."""

from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import anyio
import msgspec
import numpy as np

from evalsweep.orchestrator.analysis.gating import baselines, gate_setup, gates
from evalsweep.orchestrator.analysis.gating.references import Reference
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer, Result
from evalsweep.orchestrator.records.summaries import Gate
from evalsweep.orchestrator.scoring.grader import Grade, Grader
from evalsweep.orchestrator.scoring.version import SCORING_VERSION
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.journal import Scored
from evalsweep.orchestrator.store.plan import Plan, RunLimits, RunPlan, UseCasePlan
from evalsweep.orchestrator.store.snapshots import SnapshotWriter
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.records import ModelSpec, Reply
from evalsweep.providers.secrets.keys import Keys

GOLDEN = "abcdefghij"
BEST, ERROR = len(GOLDEN), -1  # an output's level is how many of the golden's letters it has
CHECK = {"type": "contains", "value": "a", "weight": 0}  # only level 0 fails it
SCORERS = {
    "exact": [{"type": "exact"}],
    "similarity": [{"type": "similarity"}],
    "weighted": [{"type": "exact", "weight": 3}, {"type": "contains", "value": "e"}],
    "checked": [{"type": "exact"}, CHECK],
    "similarity, checked": [{"type": "similarity"}, CHECK],
}
# The levels that a model gives, from its chance of success on each trial.
SHAPES = {
    "all or nothing": lambda random, chance: BEST * (random.rand(*chance.shape) < chance),
    "smooth": lambda random, chance: random.binomial(BEST, chance),
    "rare collapse": lambda random, chance: (
        random.binomial(BEST, 0.97, chance.shape) * (random.rand(*chance.shape) < chance)
    ),
    "rare success": lambda random, chance: np.where(
        random.rand(*chance.shape) < chance, random.binomial(BEST, 0.1, chance.shape), BEST
    ),
}


@cache
def _grades(scorers: str) -> dict[tuple[int, bool], Grade]:
    """By level, and by whether the golden is blank."""

    async def grade_all():
        async with aclosing(Grader(Path.cwd(), Keys(Path.cwd()))) as grader:
            return {
                (level, blank): await grader.grade(
                    SCORERS[scorers],
                    Case("c", {}, None if blank else GOLDEN),
                    Answer(Reply(GOLDEN[:level].ljust(BEST, "-"))),
                    None,
                    None,
                )
                for level, blank in product(range(BEST + 1), (False, True))
            }

    return anyio.run(grade_all) | {(ERROR, blank): Grade("error", None, []) for blank in (False, True)}


@cache
def _result(run: str, scorers: str, level: int, blank: bool) -> Result:
    grade = _grades(scorers)[level, blank]
    names = dict.fromkeys(("use_case", "model", "prompt", "case", "output"), "")
    unknown = dict.fromkeys(("usage", "cost_usd", "latency_ms"))
    return Result(run=run, **names, **unknown, repeat=0, attempts=1, cached=False, **msgspec.structs.asdict(grade))


@dataclass
class UseCaseDesign:
    groups: np.ndarray  # each case's cluster
    blank: np.ndarray  # whether its golden is
    scorers: str
    shape: str
    skill: float
    sameness: float  # how alike the cases are in difficulty. Where it is low, repeats agree.
    own_luck: float  # the share of clusters that are easy or hard for one of two equally good models alone
    errors: float  # the share of the baseline's trials

    @classmethod
    def drawn(cls, random, most_cases):
        tiny = random.rand() < 0.08
        count = random.randint(2, 8) if tiny else int(np.exp(random.uniform(np.log(10), np.log(most_cases))))
        sizes = [[1] * count, [1] * count, [3] * count, random.geometric(0.4, count)][random.randint(4)]
        blank = random.rand(count) < random.choice([0, 0, 0.2, 0.6])
        blank[0] = False
        return cls(
            np.repeat(np.arange(count), sizes)[:count],
            blank,
            str(random.choice(list(SCORERS))),
            str(random.choice(list(SHAPES))),
            *(
                float(random.choice(some))
                for some in ([0.05, 0.3, 0.6, 0.8, 0.9, 0.95], [0.3, 2, 1000], [0, 0, 0.2, 1])
            ),
            float(random.choice([0, 0, 0.03])),
        )

    def levels(self, random, repeats, drop):
        """The baseline's and the run's, by case and repeat. The run loses this share of its chance of success."""
        shape = (self.sameness * self.skill, self.sameness * (1 - self.skill))
        shared, own = random.beta(*shape, (2, len(self.groups)))
        chances = shared, np.where(random.rand(len(shared)) < self.own_luck, own, shared) * (1 - drop)
        before, after = (
            SHAPES[self.shape](random, np.tile(chance[self.groups, None], repeat))
            for chance, repeat in zip(chances, repeats, strict=True)
        )
        return np.where(random.rand(*before.shape) < self.errors, ERROR, before), after

    def __str__(self):
        return (
            f"{len(self.groups)} cases in {self.groups[-1] + 1}, {self.blank.sum()} blank, {self.scorers},"
            f" {self.shape}, skill {self.skill}, sameness {self.sameness}, own luck {self.own_luck},"
            f" errors {self.errors}"
        )


class Design:
    """A sweep of one run for each use case, and the sweep that its baselines come from."""

    def __init__(self, folder: Path, use_cases: list[UseCaseDesign], repeats: tuple[int, int]):
        self.folder, self.use_cases, self.repeats = folder, use_cases, repeats
        self.before, self.after = (self._sweep(name, repeat) for name, repeat in zip("ab", repeats, strict=True))

    @classmethod
    def drawn(cls, folder, seed, most_cases=120):
        random = np.random.RandomState(seed)
        use_cases = [UseCaseDesign.drawn(random, most_cases) for _ in range(random.choice([1, 1, 1, 2, 4]))]
        return cls(folder / str(seed), use_cases, tuple(random.choice([1, 1, 2, 3, 10], 2).tolist()))

    def _sweep(self, name, repeat):
        sweep, planned = SweepFolder(self.folder, name, self.folder / name), []
        sweep.folder.mkdir(parents=True, exist_ok=True)
        for position, design in enumerate(self.use_cases):
            with closing(SnapshotWriter(sweep.folder, position)) as snapshot:
                for n, (group, blank) in enumerate(zip(design.groups, design.blank, strict=True)):
                    snapshot.add(Case(f"c{n}", {}, None if blank else GOLDEN, group=f"g{group}"))
            count, scorers = len(design.groups), SCORERS[design.scorers]
            planned.append(UseCasePlan(name=f"u{position}", cases=count, content="", prompts={}, scorers=scorers))
        runs = [RunPlan(f"r{position}", position, "m", "v1") for position in range(len(planned))]
        about = {"format": formats.FORMAT, "id": name, "started_at": "", "git_commit": None, "scoring": SCORING_VERSION}
        models = {"m": ModelSpec(provider="echo")}
        sweep.save(Plan(**about, use_cases=planned, models=models, runs=runs, repeat=repeat, limits=RunLimits()))
        return sweep

    def draw(self, random, drop=0.0):
        """The baselines' levels and the runs', each by use case."""
        before, after = zip(*(design.levels(random, self.repeats, drop) for design in self.use_cases), strict=True)
        return list(before), list(after)

    def _state(self, sweep, levels):
        state = SweepState(sweep)
        for run, design, table in zip(sweep.plan.runs, self.use_cases, levels, strict=True):
            blank = np.repeat(design.blank, table.shape[1]).tolist()
            for trial, level in enumerate(table.ravel().tolist()):
                state.apply(Scored(trial, _result(run.id, design.scorers, level, blank[trial])))
        return state

    def failures(self, before, after, **settings):
        """Whether each run fails its gate. A baseline keeps the cases that it scored, as `baseline set` has it."""
        state = self._state(self.before, before)
        for use_case, run in zip(self.after.plan.use_cases, state.summary().runs, strict=True):
            baseline = baselines.of_state(state, run)
            baseline.cases = {case_id: case for case_id, case in baseline.cases.items() if not case.gap}
            use_case.gate = Gate(baseline="main", **settings) if baseline.cases else None
            use_case.baseline = msgspec.to_builtins(Reference("main", [baseline])) if baseline.cases else None
        outcomes = {one.run: one.outcome for one in gates.decide(self._state(self.after, after), lambda warning: None)}
        return [outcomes.get(run.id) == "failed" for run in self.after.plan.runs]

    def is_too_small(self):
        """Whether the gate, as last set, warns that it can make no test."""
        warnings = []
        gate_setup.warn_if_too_small(self.after, warnings.append)
        return bool(warnings)

    def false_alarms(self, rounds, seed):
        """Among sweeps of equally good models, those that had a test and those that were warned of having none:
        for each, how many failed any gate, and how many there were."""
        random, counts = np.random.RandomState(seed), np.zeros((2, 2), int)
        for _ in range(rounds):
            failed = any(self.failures(*self.draw(random)))
            counts[int(self.is_too_small())] += failed, 1
        return counts

    def __str__(self):
        return f"{self.repeats[0]} and {self.repeats[1]} repeats: " + "; ".join(map(str, self.use_cases))


def _settings(random):
    return [{}, {}, {"tolerance": 0.1}, {"strict": True}, {"require_noninferior": 0.3}, {"fail_under": 0.5}][
        random.randint(6)
    ]


def saved_by_a_worse_result(design, seed, steps=6):
    """How often one worse result turned a run's failed gate into a pass, and how often that was tried.

    It starts from the least drop that fails, where one result is most likely to matter."""
    random, saved, tried = np.random.RandomState(seed), 0, 0
    settings, (before, fair) = _settings(random), design.draw(random)
    order = random.permutation(fair[0].size)

    def spoilt(count):
        table = fair[0].copy()
        table.ravel()[order[:count]] = 0
        return [table, *fair[1:]]

    low, high = 0, len(order)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if design.failures(before, spoilt(middle), **settings)[0] else (middle + 1, high)
    for _ in range(steps if design.failures(before, spoilt(low), **settings)[0] else 0):
        after = spoilt(low)
        trials = after[0].ravel()
        if len(good := np.flatnonzero(trials > 0)):
            at = random.choice(good)
            trials[at] = random.choice([trials[at] - 1, random.randint(ERROR, trials[at])])
            saved, tried = saved + (not design.failures(before, after, **settings)[0]), tried + 1
    return saved, tried


def changed_by_an_unchanged_run(design, seed, rounds=4):
    """How often a further use case, whose results are its baseline's, changed another's verdict, and of how many."""
    random, changed = np.random.RandomState(seed), 0
    extra = UseCaseDesign.drawn(random, 40)
    wider = Design(design.folder / "wider", [*design.use_cases, extra], design.repeats)
    for _ in range(rounds):
        settings, (before, after) = _settings(random), design.draw(random, drop=random.uniform(0, 0.6))
        same = [np.tile(extra.levels(random, (1, 1), 0)[1], max(design.repeats))] * 2
        beside = wider.failures(
            [*before, same[0][:, : design.repeats[0]]], [*after, same[1][:, : design.repeats[1]]], **settings
        )
        changed += beside[:-1] != design.failures(before, after, **settings)
    return changed, rounds


def drops_ruled_out(seed, rounds):
    """How often `--require-noninferior` rules out the true difference, where small gains hide a rare collapse."""
    random = np.random.RandomState(seed)
    clusters = int(np.exp(random.uniform(np.log(3), np.log(150))))
    sizes = [np.ones(clusters, int), random.geometric(0.4, clusters), np.r_[clusters, [1] * clusters]][
        random.randint(3)
    ]
    gain, depth = random.choice([0, 0.001, 0.05]), random.choice([0.3, 1, 1])
    chances = np.full(len(sizes), min(0.9, np.exp(random.uniform(0, 3)) / clusters))
    if random.rand() < 0.3:  # the largest cluster alone is at risk
        chances = np.where(np.arange(len(sizes)) == sizes.argmax(), random.uniform(0.2, 0.9), 0)
    truth = np.average(gain - chances * (gain + depth), weights=sizes)
    groups = [f"g{n}" for n in np.repeat(np.arange(len(sizes)), sizes)]

    @cache
    def rules_out(fallen):
        changes = np.full(len(sizes), float(gain))
        for size in set(fallen):
            changes[np.flatnonzero(sizes == size)[: fallen.count(size)]] = -depth
        difference = Difference.of(np.repeat(changes, sizes), groups)
        return difference.delta > truth and difference.worst_case > truth

    return np.mean([rules_out(tuple(sorted(sizes[random.rand(len(sizes)) < chances]))) for _ in range(rounds)])
