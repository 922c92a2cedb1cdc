"""A trial's steps so far, and the result that they add up to."""

from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import astuple, replace

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer, Failure, Result, total
from evalsweep.orchestrator.scoring.grader import Grade
from evalsweep.orchestrator.store.journal import Replied, Step, UserSaid
from evalsweep.orchestrator.store.plan import Plan, RunPlan
from evalsweep.providers.records import Reply, Request, Usage

S = TypeVar("S", bound=Step)


@dataclass(slots=True)
class Trial:
    """One repeat of one case in one run."""

    run: RunPlan
    number: int  # counted case by case, and within a case repeat by repeat
    case: Case
    request: Request | None  # of its first step; None in a run that has no prompt
    steps: list[Step]  # at first, those that the journal has
    key: str | None = None  # of `request` in the cache, if that is in use
    hit: Answer | None = None  # what the cache has under `key`
    failure: Failure | None = None  # why it can't go on
    attempts: int = 0  # that led to `failure`
    done: int = 0  # how many of `steps` have been gone through
    is_fresh: bool = False  # a reply that could be cached was just bought, so the cache can't have what follows it
    has_failed: bool = False  # it was sent before this resume, and ended in an error

    @property
    def size(self) -> int:
        """About how many characters its request, its state and its stored replies hold."""
        size = (self.request.size if self.request else 0) + len(self.case.state or "")
        return size + sum(answer.reply.size for answer in self.answers(Replied)) if self.steps else size

    @property
    def is_multi_step(self) -> bool:
        return bool(self.request and self.request.multi_step and not self.run.source)

    @property
    def needs_call(self) -> bool:
        return not self.failure and (self.is_multi_step or not (self.hit or self.steps))

    def answers(self, kind: type[Replied | UserSaid]) -> list[Answer]:
        return [step.answer for step in self.steps if isinstance(step, kind)]

    def replayed(self, kind: type[S]) -> S | None:
        """The next step, if the journal has it. If not, whatever the journal has beyond it no longer counts."""
        if self.done < len(self.steps) and isinstance(step := self.steps[self.done], kind):
            self.done += 1
            return step
        del self.steps[self.done :]
        return None


def result_of(plan: Plan, trial: Trial, answer: Answer | None, grade: Grade) -> Result:
    result = Result(
        run=trial.run.id,
        use_case=plan.use_cases[trial.run.use_case].name,
        model=plan.model_name(trial.run),
        prompt=trial.run.prompt,
        variant=trial.run.variant,
        case=trial.case.id,
        repeat=trial.number % plan.repeat,
        status=grade.status,
        score=grade.score,
        output=None,
        scores=grade.scores,
        usage=None,
        cost_usd=None,
        latency_ms=None,
        attempts=trial.attempts,
        cached=False,
        error=grade.error,
    )
    if not answer:
        return result
    reply, trace = answer.reply, answer.trace
    result.usage, result.latency_ms, result.cached = reply.usage, answer.latency_ms, answer.cached
    result.attempts, result.steps = trial.attempts + answer.attempts, trace.steps if trace else 1
    result.cost_usd, result.tool_calls = answer.spent_usd, [call.without_id() for call in reply.tool_calls]
    user_price_usd = answer.user_price_usd
    if trial.is_multi_step:
        result.cost_usd = total([step.spent_usd for step in trial.answers(Replied)])
        if turns := trial.answers(UserSaid):
            result.user_cost_usd = total([turn.spent_usd for turn in turns])
            user_price_usd = total([turn.price_usd for turn in turns])
    if user_price_usd not in (None, result.user_cost_usd):
        result.user_cost_usd, result.original_user_cost_usd = result.user_cost_usd or 0.0, user_price_usd
    if result.cost_usd != answer.price_usd or answer.cached or answer.reused:
        result.original_cost_usd = answer.price_usd
    if not trial.failure:
        result.output, result.reasoning, result.refusal = reply.text, reply.reasoning, reply.refusal
        result.finish_reason, result.model_id, result.ttft_ms = reply.finish_reason, reply.model, reply.ttft_ms
        result.stop_reason = trace.stop_reason if trace else "answered"
    return result


def joined(answers: list[Answer], last: Reply) -> Answer:
    """`last`, with the tokens, time and price of all the `answers`."""
    usages = [astuple(answer.reply.usage) for answer in answers if answer.reply.usage]
    usage = Usage(*map(sum, zip(*usages, strict=True))) if len(usages) == len(answers) else None
    latency = total([answer.latency_ms for answer in answers])
    return Answer(
        replace(last, usage=usage, ttft_ms=answers[0].reply.ttft_ms),
        latency_ms=None if latency is None else round(latency),
        price_usd=total([answer.price_usd for answer in answers]),
        attempts=sum(answer.attempts for answer in answers),
        cached=all(answer.cached for answer in answers),
    )
