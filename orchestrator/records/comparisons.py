"""What comparing runs gives: the verdict on two, and the ranking of several."""

from typing import Any, Literal

from msgspec import Struct

from evalsweep.orchestrator.records.summaries import Metric, RunStatus, RunSummary
from evalsweep.orchestrator.records.traces import StopReason
from evalsweep.providers.records import Json

Verdict = Literal["better", "worse", "inconclusive"]


class LatencyPercentiles(Struct):
    """The median and the 95th percentile of a run's latencies, in milliseconds."""

    p50: int
    p95: int


class ComparedRun(Struct, omit_defaults=True, kw_only=True):
    """One run's figures on the cases that were compared. A cached reply counts as if it had been bought."""

    id: str
    model: str
    prompt: str
    variant: Json = {}
    status: RunStatus | None = None  # only if the run is unfinished, was dropped or has errors
    partial: bool = False
    score: float | None = None  # None where a judge compared the outputs
    ci: tuple[float, float] | None = None
    metrics: dict[str, Metric] = {}  # the one that was compared on, if that is not the score
    cost_usd: float | None
    latency_ms: LatencyPercentiles | None
    k: int | None = None  # the number of repeats. With one, this and the rest are None.
    pass_at_k: float | None = None  # the share of cases that passed at least once
    pass_all_k: float | None = None  # and that passed every time
    flaky: int | None = None  # cases that passed only sometimes
    user_cost_usd: float | None = None  # of a simulated user, which `cost_usd` leaves out
    max_steps_reached: int = 0  # these three are counted as in a run's summary
    max_turns_reached: int = 0
    tool_errors: int = 0


class SliceChange(Struct):
    """Both runs' mean scores under one scorer or one tag. The difference is not tested."""

    cases: int
    a: float
    b: float
    delta: float


class SettingChange(Struct):
    """A setting's value in each run. One that is long or secret is given as a digest."""

    a: Any
    b: Any


class Comparison(Struct, omit_defaults=True, kw_only=True):
    """Whether run B is better or worse than run A, tested case by case.

    `verdict` is said of B. It is `better` or `worse` exactly when `p_value` is under 0.05, and `inconclusive`
    does not mean equal. The fields are those of `evals compare runs`."""

    use_case: str
    split: str | None = None
    prompts_tried: int | None = None  # if that is `test`: how many prompt versions have been run on its cases
    metric: str | None = None  # that the test and its figures are about, in place of the score
    cases: int  # that both runs scored
    groups: int | None = None  # pieces of evidence, if some cases share a group
    delta: float  # B's score less A's
    ci: tuple[float, float]  # its 95% interval
    p_value: float
    verdict: Verdict
    improved: int
    regressed: int
    method: Literal["mcnemar", "sign_flip"]
    detectable: float | None = None  # if inconclusive, the difference that this many cases would find
    cases_needed: int | None = None  # and about how many would find the one seen
    note: str | None = None  # what would settle an inconclusive comparison, in words
    left_out: dict[str, int]  # the number of other cases, by reason
    differs: list[str]  # what was set up differently
    a: ComparedRun
    b: ComparedRun
    by_scorer: dict[str, SliceChange]  # largest effect first
    by_tag: dict[str, SliceChange]
    flaky_cases: list[str] = []
    differences: dict[str, SettingChange] = {}  # the values behind `differs`, if they were asked for


class JudgedComparison(Struct, omit_defaults=True, kw_only=True):
    """A comparison in which a model picked the better output. `delta` is the share that B won, less A's share.

    If the judge failed on too many cases, the fields from `delta` to `method` are None."""

    use_case: str
    split: str | None = None
    prompts_tried: int | None = None
    cases: int
    groups: int | None = None
    delta: float | None = None
    ci: tuple[float, float] | None = None
    p_value: float | None = None
    verdict: Verdict | None = None
    improved: int | None = None
    regressed: int | None = None
    method: Literal["pairwise_judge"] | None = None
    detectable: float | None = None
    cases_needed: int | None = None
    note: str | None = None
    judge: str
    judge_cost_usd: float | None
    inconsistent: int  # pairs whose winner changed with the order
    left_out: dict[str, int]
    differs: list[str]
    a: ComparedRun
    b: ComparedRun
    differences: dict[str, SettingChange] = {}


class SmallerDrop(Struct):
    """A drop that a suite is too small for, with the cases in all that would find it and what a sweep of them costs."""

    drop: float
    cases_needed: int
    cost_usd: float | None  # with nothing from the cache


class GatePower(Struct, omit_defaults=True, kw_only=True):
    """The drop from a baseline that a use case's gate would find four times in five."""

    use_case: str
    baseline_run: str
    cases: int  # that can be compared
    detectable: float | None  # None if not even the greatest drop would be found so often
    detectable_at_best: float | None = None  # if no case moves by chance
    basis: str | None = None  # how much cases are taken to move by chance
    smaller: list[SmallerDrop] = []
    note: str  # the same in words


class Regression(Struct, omit_defaults=True, kw_only=True):
    """A case that scored lower in B than in A. With repeats, A's best output stands beside B's worst."""

    case: str
    score_a: float | None = None  # None where a judge compared the outputs
    score_b: float | None = None
    expected: str | None
    output_a: str | None
    output_b: str | None
    reason: str | None
    steps_a: int | None = None  # these four only where an output is the last answer of a longer trial
    steps_b: int | None = None
    stop_reason_a: StopReason | None = None
    stop_reason_b: StopReason | None = None


class _Placed(ComparedRun):
    """A compared run with its rank."""

    rank: int  # not keyword-only, which makes it the first field


class RankedRun(_Placed, kw_only=True):
    """A run's place in a ranking. Its cost is for one repeat."""

    delta: float  # its score less the best run's
    p_holm: float | None  # against the best run, corrected for all pairs
    tied_with_best: bool
    cheapest: bool  # of those tied with the best


class UnrankedRun(Struct, omit_defaults=True):
    """A run that a ranking leaves out, and why."""

    id: str
    model: str
    prompt: str
    reason: str
    variant: Json = {}

    @classmethod
    def of(cls, run: RunSummary, reason: str) -> "UnrankedRun":
        return cls(run.id, run.model, run.prompt, reason, run.variant)


class Ranking(Struct, omit_defaults=True, kw_only=True):
    """Runs of one use case, best first, by their scores on the cases that they have in common."""

    use_case: str
    split: str | None = None
    prompts_tried: int | None = None
    metric: str | None = None  # that they are ranked by, in place of the score
    cases: int
    left_out: dict[str, int]
    differs: list[str] = []  # what changed between the runs without their names showing it
    best: str | None  # a run's id
    cheapest: str | None
    ranking: list[RankedRun]
    not_ranked: list[UnrankedRun]


class Effect(Struct, omit_defaults=True, kw_only=True):
    """What changing one setting does, over the pairs of a grid's runs that differ in nothing else."""

    setting: str  # a name in the runs' `variant`, or `model` or `prompt`
    against: Any
    value: Any
    delta: float  # the mean change from `against` to `value`
    ci: tuple[float, float]
    p_holm: float  # corrected for all the effects
    verdict: Verdict
    pairs: int
    range: tuple[float, float] | None = None  # of the pairs' own changes, if there are several
    cost_delta_usd: float | None = None


class GridRanking(Ranking, omit_defaults=True, kw_only=True):
    """The runs of a grid, ranked together. The fields are those of `evals compare grid`."""

    effects: list[Effect]
    pareto: list[str]  # the ids of the runs that nothing beats on both score and cost
