"""What one trial gave: its reply, its scores and its result."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from evalsweep.orchestrator.records.traces import StopReason, Trace
from evalsweep.providers.records import Count, Json, Reply, ToolCall, Usage

Share = Annotated[float, Meta(ge=0, le=1)]
ResultStatus = Literal["pass", "fail", "error", "unscored"]
# Why a score may say more about the set-up than about the answer: no answer was found in the output, only typography
# decided it, a list was compared as text, `of` found nothing, or no retrieved id was a relevant one.
Doubt = Literal["unparsed", "typography", "list_golden", "not_found", "no_overlap"]


def total(parts: Sequence[float | None]) -> float | None:
    """Of costs or times. It is unknown if any part is, or if there is none."""
    return round(math.fsum(filter(None, parts)), 12) if parts and None not in parts else None


class Answer(Struct, omit_defaults=True):
    """A reply, with what it took to get it."""

    reply: Reply
    latency_ms: int | None = None
    price_usd: float | None = None  # what the reply costs to buy, even if it was not bought again
    attempts: int = 0
    cached: bool = False
    reused: bool = False  # taken from an earlier run or a case file
    trace: Trace | None = None  # if this is the last answer of a trial that had more to it
    user_price_usd: float | None = None  # of the simulated user's turns, if that trial is scored again

    @property
    def spent_usd(self) -> float | None:
        return 0.0 if self.price_usd is not None and (self.cached or self.reused) else self.price_usd


class Score(Struct, omit_defaults=True):
    """What one scorer made of one reply."""

    name: str
    score: Share | None  # null when the scorer broke
    passed: bool | None = msgspec.field(name="pass")
    reason: str
    raw: str | None = None  # a judge's reply that held no verdict
    doubt: Doubt | None = None
    counts_as: str | None = None  # its name in `by_scorer`, if that is not `name`
    part_of: str | None = None  # the scorer that gave it beside its own score, which alone counts for the case


class Failure(Struct, omit_defaults=True):
    """Why a trial is an error."""

    code: str
    message: str


class Result(Struct, omit_defaults=True, kw_only=True):
    """One finished trial, as it is stored and printed."""

    run: str
    use_case: str
    model: str
    prompt: str
    variant: Json = {}
    case: str
    repeat: int
    status: ResultStatus
    score: Share | None
    output: str | None
    scores: list[Score]
    usage: Usage | None
    cost_usd: float | None
    latency_ms: int | None
    attempts: int
    cached: bool
    error: Failure | None = None
    finish_reason: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = []
    refusal: str | None = None
    ttft_ms: int | None = None
    model_id: str | None = None  # as the service reported it
    original_cost_usd: float | None = None  # of a reply that was not bought again
    steps: Count | None = None  # the model's replies
    stop_reason: StopReason | None = None
    user_cost_usd: float | None = None  # of the simulated user, which `cost_usd` leaves out
    original_user_cost_usd: float | None = None  # if some of its turns were not bought again

    @property
    def price_usd(self) -> float | None:
        """What its replies cost to buy, even if they were not bought again."""
        return self.cost_usd if self.original_cost_usd is None else self.original_cost_usd

    @property
    def user_price_usd(self) -> float | None:
        """As `price_usd`, for the simulated user's turns."""
        return self.user_cost_usd if self.original_user_cost_usd is None else self.original_user_cost_usd

    def by_scorer(self) -> dict[str, float]:
        """Its score under each name of a summary's `by_scorer`: the mean of the scores that count as that name."""
        found: dict[str, list[float]] = {}
        for one in self.scores:
            if one.score is not None:
                found.setdefault(one.counts_as or one.name, []).append(one.score)
        return {name: sum(scores) / len(scores) for name, scores in found.items()}
