"""One trial: a case asked of a model once. Each step is journaled as it ends, then all is scored and journaled too."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import astuple, replace

from evalsweep.orchestrator.calls.client import Call
from evalsweep.orchestrator.calls.requests import cache_key
from evalsweep.orchestrator.engine import Engine, Usable, readable
from evalsweep.orchestrator.execution.memory import MemoryLimit
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer, Failure, Result
from evalsweep.orchestrator.scoring.grader import Grade, Grader
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.plan import RunPlan
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Request, Usage

Record = Callable[[journal.Entry], None]  # journals an entry, or raises `Halted`


@dataclass(slots=True)
class Trial:
    """One repeat of one case in one run."""

    run: RunPlan
    number: int  # counted case by case, and within a case repeat by repeat
    case: Case
    request: Request | None  # of its first step; None in a run that has no prompt
    steps: list[Answer]  # the replies so far, which a resume reads from the journal
    key: str | None = None  # of `request` in the cache, if that is in use
    hit: Answer | None = None  # what the cache has under `key`
    failure: Failure | None = None  # why it can't go on
    attempts: int = 0  # that led to `failure`
    has_failed: bool = False  # it was sent before this resume, and ended in an error

    def next_request(self) -> Request | None:
        """What the next step asks, or None once the trial is ready to be scored."""
        return None if self.steps else self.request

    @property
    def size(self) -> int:
        """About how many characters its request and its stored replies hold."""
        size = self.request.size if self.request else 0
        return size + sum(step.reply.size for step in self.steps) if self.steps else size

    @property
    def needs_call(self) -> bool:
        return not (self.hit or self.failure or self.next_request() is None)


class TrialRunner:
    """Takes a trial from wherever it stands to its result."""

    def __init__(self, state: SweepState, engine: Engine, grader: Grader, record: Record) -> None:
        self.state, self.plan, self.engine, self.grader, self.record = state, state.plan, engine, grader, record
        self.memory = MemoryLimit(engine)

    async def run(self, trial: Trial) -> Result:
        """Raises `Halted`, and leaves the trial to do, if the sweep stops or the run is dropped first."""
        if trial.key and trial.steps and not trial.steps[0].cached:  # bought earlier, and perhaps never cached
            self.engine.cache.put(trial.key, trial.run.model, trial.steps[0])
        while not trial.failure and (request := trial.next_request()):
            await self._step(trial, request)
        answer = readable(_joined(trial.steps), self.plan.models[trial.run.model]) if trial.steps else None
        if answer and not trial.failure:
            scorers, ask = self.plan.use_cases[trial.run.use_case].scorers, partial(self._ask_for_scorer, trial)
            grade = await self.grader.grade(scorers, trial.case, answer, trial.request, ask)
        else:
            grade = Grade("error", None, [], trial.failure)
        result = self._result(trial, answer, grade)
        self.record(journal.Scored(trial.number, result))
        return result

    async def _step(self, trial: Trial, request: Request) -> None:
        model, key, hit = trial.run.model, trial.key, trial.hit
        if trial.steps:  # only first steps can be looked up ahead
            spec = self.plan.models[model]
            key = self.engine.key_for(spec, request, trial.number % self.plan.repeat)
            hit = (await self.engine.cached(spec, [key])).get(key) if key else None

        def keep(answer: Answer) -> None:
            if key and not answer.cached:
                self.engine.cache.put(key, model, answer)
            self.record(journal.Replied(trial.run.id, trial.number, answer, len(trial.steps)))
            trial.steps.append(answer)
            self.memory.replied(model, answer.reply)

        if hit:
            keep(hit)
            return
        tally = self.state.tallies[trial.run.id]
        call = Call(request, keep, lambda: not tally.dropped, partial(self._abandon, trial))
        call.history.is_suspect = trial.has_failed
        try:
            await self.engine.clients[model].ask(call)
        except CallError as error:
            trial.failure, trial.attempts = Failure(error.code, error.message), call.attempts

    def _abandon(self, trial: Trial) -> None:
        self.record(journal.Abandoned(trial.run.id))

    async def _ask_for_scorer(self, trial: Trial, model: str, request: Request, usable: Usable) -> Answer:
        key = cache_key(self.plan.models[model], request)

        def keep(answer: Answer) -> None:
            self.record(journal.Judged(trial.run.id, trial.number, key if usable(answer.reply) else None, answer))

        stored = self.state.stored_verdict(trial.run.id, trial.number, key)
        return stored or await self.engine.ask(model, request, usable, keep, partial(self._abandon, trial))

    def _result(self, trial: Trial, answer: Answer | None, grade: Grade) -> Result:
        result = Result(
            run=trial.run.id,
            use_case=self.plan.use_cases[trial.run.use_case].name,
            model=trial.run.model,
            prompt=trial.run.prompt,
            case=trial.case.id,
            repeat=trial.number % self.plan.repeat,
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
        if answer:
            result.usage, result.latency_ms, result.cached = answer.reply.usage, answer.latency_ms, answer.cached
            result.attempts += answer.attempts
            result.cost_usd = _total([step.spent_usd for step in trial.steps])
            if result.cost_usd != answer.price_usd or answer.cached or answer.reused:
                result.original_cost_usd = answer.price_usd
        if answer and not trial.failure:
            reply = answer.reply
            result.output, result.reasoning, result.refusal = reply.text, reply.reasoning, reply.refusal
            result.tool_calls = [call.without_id() for call in reply.tool_calls]
            result.finish_reason, result.model_id, result.ttft_ms = reply.finish_reason, reply.model, reply.ttft_ms
        return result


def _joined(steps: list[Answer]) -> Answer:
    """The last reply, with the tokens, time and price of all the steps."""
    if len(steps) == 1:
        return steps[0]
    usages = [astuple(step.reply.usage) for step in steps if step.reply.usage]
    usage = Usage(*map(sum, zip(*usages, strict=True))) if len(usages) == len(steps) else None
    latency = _total([step.latency_ms for step in steps])
    return Answer(
        replace(steps[-1].reply, usage=usage),
        latency_ms=None if latency is None else round(latency),
        price_usd=_total([step.price_usd for step in steps]),
        attempts=sum(step.attempts for step in steps),
        cached=all(step.cached for step in steps),
    )


def _total(parts: list[float | None]) -> float | None:
    """Unknown if any part is."""
    return None if None in parts else math.fsum(filter(None, parts))
