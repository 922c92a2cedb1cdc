"""What a run or a sweep adds up to, and the gate that it must pass."""

from typing import Literal

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.records.results import Share
from evalsweep.providers.records import Json

RunStatus = Literal["passed", "failed", "error", "running", "interrupted", "dropped", "stopped"]
NO_CLASS = "(no class)"  # in a confusion matrix, the outputs that are none of the goldens
BREAKDOWNS = ("by_scorer", "by_tag", "confusion", "model_ids")  # the fields that a brief `RunSummary` leaves out
STEP_COUNTS = ("max_steps_reached", "max_turns_reached", "tool_errors")


class Gate(Struct, omit_defaults=True):
    """What a run must meet: `gate` in config.yaml, or the flags of the same names."""

    fail_under: Share | None = None
    baseline: str | None = None
    tolerance: Share = 0.0
    strict: bool = False
    require_noninferior: Share | None = None
    metric: str | None = None  # that the baseline is tested on, in place of the score
    at_least: dict[str, float] = {}  # by metric
    at_most: dict[str, float] = {}

    def metrics(self) -> list[str]:
        return [*self.at_least, *self.at_most, *filter(None, [self.metric])]


class GateDetail(Struct, omit_defaults=True):
    """Why a run passed or failed its gate. A figure that the gate had no need of is None."""

    reason: str
    fail_under: float | None = None
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    metric: str | None = None  # that the figures from `cases` on are about, if not the score
    baseline: str | None = None  # as it was named
    baseline_run: str | None = None
    cases: int | None = None  # that could be compared with the baseline
    left_out: dict[str, int] = {}  # the number of other cases, by reason
    groups: int | None = None
    delta: float | None = None  # the run's score less the baseline's
    ci: tuple[float, float] | None = None
    p_value: float | None = None
    improved: int | None = None
    regressed: int | None = None
    regressed_cases: list[str] = []  # the first five
    p_holm: float | None = None  # the p-value, corrected for the sweep's other gated runs
    could_miss: float | None = None  # the largest drop that is not ruled out


class GateForecast(Struct):
    """What a gate would all but certainly say of the whole run, judged from the cases that it stopped after."""

    passes: bool
    detail: GateDetail  # of those cases, with a clause as its `reason`
    p_value: float  # the likeliest of the whole run, which counts in the correction of other gated runs
    moved: int  # likewise, the cases or groups whose score would change
    gate: str  # a digest of the gate and the baseline, as it holds for no others


class RaceWin(Struct):
    """The run that won a use case's race under `--within`."""

    use_case: str
    winner: str
    within: float
    cases: int  # of the winner's, on which that was shown
    note: str  # what was shown, in words


class Slice(Struct):
    """The mean score under one scorer or one tag."""

    score: float
    cases: int


class Metric(Struct, omit_defaults=True):
    """A metric's value and its 95% interval. Both are None if it has no value."""

    value: float | None
    ci: tuple[float, float] | None
    note: str | None = None  # a clause on why it has no value, or on what to know about the one that it has

    def rounded(self) -> "Metric":
        """As a score and its interval are, except that a small cost keeps its digits."""
        if self.value is None or self.ci is None:
            return self
        value, low, high = (
            round(one, digits) if one >= 0.01 else float(f"{one:.{digits}g}")
            for one, digits in ((self.value, 6), (self.ci[0], 4), (self.ci[1], 4))
        )
        return Metric(value, (min(low, value), max(high, value)), self.note)


class RunSummary(Struct, omit_defaults=True, kw_only=True):
    """The score, counts and cost of one model with one prompt on one use case."""

    id: str
    use_case: str
    model: str
    prompt: str
    variant: Json = {}  # the values that a grid gave its params and variables
    status: RunStatus
    score: float | None
    ci: tuple[float, float] | None
    metrics: dict[str, Metric] = {}  # those that were asked for or are gated on
    k: int | None = None  # the number of repeats, if over one
    pass_all_k: float | None = None  # pass^k: of the cases with all their repeats scored, those that always passed
    passed: int
    failed: int
    errors: int
    unscored: int
    cached: int
    cost_usd: float | None
    known_cost_usd: float | None = None  # where `cost_usd` is None: the part of it that is known, if any is
    judge_cost_usd: float | msgspec.UnsetType | None = msgspec.UNSET
    user_cost_usd: float | msgspec.UnsetType | None = msgspec.UNSET  # of the simulated user
    pending: int = 0
    truncated: int = 0
    unparsed: int = 0  # outputs in which a scorer found no answer
    abandoned_calls: int = 0  # timed out, so perhaps billed but not in the cost
    max_steps_reached: int = 0  # trials that were scored as they stood at a limit
    max_turns_reached: int = 0
    tool_errors: int = 0  # calls that went back to the model as an error
    partial: bool = False
    split: str | None = None
    prompts_tried: int | None = None  # if that is `test`: how many prompt versions have been run on its cases
    stopped_after: int | None = None  # the cases that settled its gate or its race, if it was stopped there
    gate: Literal["passed", "failed"] | None = None
    gate_detail: GateDetail | None = None
    by_scorer: dict[str, Slice] = {}
    by_tag: dict[str, Slice] = {}
    confusion: dict[str, dict[str, int]] = {}  # with a class metric: trials, by golden and then by predicted class
    model_ids: list[str] = []
    sweep: str | None = None
    started_at: str | None = None
    note: str | None = None  # its sweep's

    def brief(self) -> "RunSummary":
        return msgspec.structs.replace(self, by_scorer={}, by_tag={}, confusion={}, model_ids=[])
