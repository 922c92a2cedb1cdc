"""Limits on what a trial took. A value that is not known is an error, never a pass."""

from typing import Literal

from evalsweep.orchestrator.scoring.base import Scorer, ScorerError, ScoringContext, Verdict
from evalsweep.providers.records import Count, NonNegative


def _within(value: float, least: float | None, most: float | None, unit: str) -> Verdict:
    if most is not None and value > most:
        return Verdict(0.0, f"{value:.10g} {unit} is over {most:.10g}")
    if least is not None and value < least:
        return Verdict(0.0, f"{value:.10g} {unit} is under {least:.10g}")
    return Verdict(1.0, f"{value:.10g} {unit} is within the limit")


class TrialLimit(Scorer, kw_only=True):
    """A limit on the whole trial, which has no part for `of` to select."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.of is not None:
            raise ValueError(f"A {self.type} scorer measures the whole trial, so it takes no `of`.")


class Steps(TrialLimit, tag="steps", kw_only=True):
    """The model replied at most `max` times."""

    max: Count

    async def measure(self, context: ScoringContext) -> Verdict:
        trace = context.answer.trace
        if not (trace or context.request):
            raise ScorerError("the steps behind this output are not known")
        steps = trace.steps if trace else 1
        if trace:  # one call of an app may report many replies of its own
            given = context.request.messages if context.request and trace.is_whole else []
            replies = sum(message.get("role") == "assistant" for message in trace.messages)
            steps = max(steps, replies - sum(message.role == "assistant" for message in given))
        return _within(steps, None, self.max, "steps")


class Latency(TrialLimit, tag="latency", kw_only=True):
    """The attempts that got the model's replies took at most `max_ms` in all. A cached one keeps its first latency."""

    max_ms: NonNegative

    async def measure(self, context: ScoringContext) -> Verdict:
        if context.answer.latency_ms is None:
            raise ScorerError("the latency of this output is not known")
        return _within(context.answer.latency_ms, None, self.max_ms, "ms")


class Cost(TrialLimit, tag="cost", kw_only=True):
    """The model's replies cost at most `max_usd` to buy."""

    max_usd: NonNegative

    async def measure(self, context: ScoringContext) -> Verdict:
        if context.answer.price_usd is None:
            raise ScorerError("the cost is not known; it takes the model's `price` and the reply's usage")
        return _within(round(context.answer.price_usd, 12), None, self.max_usd, "USD")


class Length(Scorer, tag="length", kw_only=True):
    """The output's length, outer white space aside, is from `min` to `max`."""

    min: NonNegative | None = None
    max: NonNegative | None = None
    unit: Literal["characters", "words", "tokens"] = "characters"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min is None and self.max is None:
            raise ValueError("A length scorer needs `min` or `max`.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`.")
        if self.unit == "tokens" and not (self.extract is None and self.of is None):
            raise ValueError(
                "Tokens are counted by the service for the whole reply, so `extract` and `of` can't apply."
            )

    async def measure(self, context: ScoringContext) -> Verdict:
        if self.unit != "tokens":
            length = len(context.output.split() if self.unit == "words" else context.output.strip())
        elif usage := context.answer.reply.usage:
            length = usage.output_tokens
        else:
            raise ScorerError("the reply came with no count of its tokens")
        return _within(length, self.min, self.max, self.unit)
