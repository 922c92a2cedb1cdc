"""Gets one model's replies through its lane. The only retry loop is here."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import anyio
import tenacity

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.calls.lane import Lane
from evalsweep.orchestrator.calls.pacing.limiter import Load, Ticket
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import ModelSpec, Provider, Reply, Request

T = TypeVar("T")
BACK_OFF = tenacity.wait_random_exponential(multiplier=0.5, min=0.1, max=8)
# Seconds without a reply after which a model is given up.
NEVER_REACHED, LOST, FAILING, THROTTLED = 3, 10, 5, 65


class Halted(Exception):
    """The sweep is stopping, or the run was dropped. The trial stays undone, which is no error."""


@dataclass(slots=True)
class Call:
    request: Request
    keep: Callable[[Answer], None]  # journals the reply the moment it arrives
    wanted: Callable[[], bool] = lambda: True
    attempts: int = 0
    strikes: int = 0  # failed attempts that count against --retries


class ModelClient:
    """One for each model name. Names that share a lane may differ in their key, so each stops alone."""

    def __init__(
        self,
        name: str,
        spec: ModelSpec,
        provider: Provider,
        lane: Lane,
        pace: RunLimits,
        budget: Budget,
        events: Events,
    ) -> None:
        self.name, self.spec, self.provider, self.lane = name, spec, provider, lane
        self.pace, self.budget, self.events = pace, budget, events
        self.stopped_by: CallError | None = None
        self.replies = 0
        self._halted = False
        self._over = anyio.Event()
        self._failing_since = math.inf
        self._given_up = 0  # calls that ran out of retries since the last reply

    async def ask(self, call: Call) -> Answer:
        try:
            return await self._attempt(call)
        except CallError as error:
            first = [error]  # tenacity is kept off the first attempt's path, where it would cost the most

        async def attempt() -> Answer:
            if first:
                raise first.pop()
            return await self._attempt(call)

        return await self._retry(call, attempt)

    async def retrying(self, step: Callable[[], Awaitable[T]]) -> T:
        """For a request that is no call to the model, such as a batch job's status."""
        call = Call(Request([]), lambda _: None)

        async def attempt() -> T:
            if self._halted:
                raise Halted
            return await step()

        return await self._retry(call, attempt)

    async def _retry(self, call: Call, attempt: Callable[[], Awaitable[T]]) -> T:
        return await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: self._should_retry(call, error)),
            wait=self._back_off,
            sleep=self.sleep,
        )(attempt)

    @property
    def is_over(self) -> bool:
        return self._over.is_set()

    def halt(self) -> None:
        self._halted = True
        self._wake()

    def stop(self, error: CallError) -> None:
        if not self.stopped_by:
            self.stopped_by = replace(error, fault=error.fault if error.fault.stops_model else Fault.EXHAUSTED)
            self.events.warn(f"Model '{self.name}' is stopped: {error}", code=error.code)
            self._wake()

    def _wake(self) -> None:
        self._over.set()
        self.lane.wake()
        self.budget.changed.fire()

    async def _attempt(self, call: Call) -> Answer:
        def check() -> None:
            if self._halted or not call.wanted():
                raise Halted
            if self.stopped_by:
                raise replace(self.stopped_by)

        check()
        held, cost_unknown = await self.budget.reserve(self.spec, call.request, check), False
        try:
            load = Load(pricing.likely_prompt_tokens(call.request), self.spec.max_tokens)
            ticket = await self.lane.enter(load, check)
            call.attempts += 1
            cost_unknown = True
            reply = await self._send(call.request, ticket)
            latency_ms = round(1000 * (time.monotonic() - ticket.sent_at))
            answer = Answer(reply, latency_ms, pricing.cost(self.spec.price, reply), call.attempts)
            call.keep(answer)
            cost_unknown = answer.price_usd is None
            return answer
        except CallError as error:
            cost_unknown = cost_unknown and error.maybe_billed
            raise
        finally:
            self.budget.settle(held, cost_unknown)

    async def _send(self, request: Request, ticket: Ticket) -> Reply:
        outcome: Reply | CallError | None = None
        try:
            with anyio.move_on_after(self.pace.timeout):
                outcome = await self.provider.complete(request)
        except CallError as error:
            outcome = error
        except BaseException:
            self.lane.leave(ticket, None)
            raise
        if outcome is None:
            message = f"No whole reply within {self.pace.timeout:g} s."
            outcome = CallError(Fault.OVERLOADED, "timeout", message, "Raise --timeout.", maybe_billed=True)
        self.lane.leave(ticket, outcome)
        if isinstance(outcome, CallError):
            self._failing_since = min(self._failing_since, time.monotonic())
            raise outcome
        outcome.quotas = []
        self.replies += 1
        self._failing_since, self._given_up = math.inf, 0
        return outcome

    def _should_retry(self, call: Call, error: BaseException) -> bool:
        if not isinstance(error, CallError):
            return False
        limiter, now = self.lane.limiter, time.monotonic()
        moving = limiter.in_flight > 0 or now - limiter.replied_at < FAILING
        call.strikes += not (error.fault is Fault.THROTTLED and moving)
        retry = error.fault.worth_retrying and call.strikes <= self.pace.retries
        self._given_up += error.fault.worth_retrying and not retry
        if self._is_hopeless(error, now):
            self.stop(error)
        if retry and not self.stopped_by:
            self.events.count("throttle" if error.fault is Fault.THROTTLED else "retry", self.name, error)
            return True
        return False

    def _is_hopeless(self, error: CallError, now: float) -> bool:
        limiter, failing_for = self.lane.limiter, now - self._failing_since
        if error.fault is Fault.UNREACHABLE:
            return failing_for >= (LOST if self.replies else NEVER_REACHED)
        if error.fault is Fault.THROTTLED:
            stuck = limiter.setbacks > max(self.pace.retries, 3) and not limiter.in_flight
            return stuck and now - limiter.replied_at > THROTTLED
        return error.fault.stops_model or (self._given_up >= 8 and failing_for >= FAILING)

    def _back_off(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, CallError)
        if error.fault is Fault.THROTTLED and self.lane.limiter.sent:
            return 0.0  # the whole lane waits
        wait = BACK_OFF(state)
        return min(wait, 1.5) if error.fault is Fault.UNREACHABLE else wait + (error.retry_after or 0.0)

    async def sleep(self, seconds: float) -> None:
        """Cut short when the model or the sweep stops."""
        with anyio.move_on_after(seconds):
            await self._over.wait()
