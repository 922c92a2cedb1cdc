"""Gets one model's replies through its lane. The only retry loop is here."""

import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import anyio

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.calls.lane import Lane
from evalsweep.orchestrator.calls.pacing.limiter import Load, Ticket
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.providers.connect import warm_up
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import ModelSpec, Provider, Reply, Request

T = TypeVar("T")
# Seconds without a reply after which a model is given up.
NEVER_REACHED, LOST, FAILING, THROTTLED = 3, 10, 5, 65


def back_off(failures: int) -> float:
    """Seconds before another attempt: random, so that calls which failed together don't come back together."""
    return random.uniform(0.1, min(8, 0.5 * 2 ** min(failures - 1, 4)))


class Halted(Exception):
    """The sweep is stopping, or the run was dropped. The trial stays undone, which is no error."""


@dataclass(slots=True)
class Call:
    """One request, through all its attempts."""

    request: Request
    keep: Callable[[Answer], None] | None = None  # journals the reply the moment it arrives
    wanted: Callable[[], bool] = lambda: True
    attempts: int = 0
    strikes: int = 0  # failed attempts that count against --retries


class ModelClient:
    """Asks one model, under one of its names. Names that share a lane may differ in their key, so each stops alone."""

    def __init__(
        self,
        name: str,
        spec: ModelSpec,
        provider: Provider,
        lane: Lane,
        limits: RunLimits,
        budget: Budget,
        events: Events,
    ) -> None:
        self.name, self.spec, self.provider, self.lane = name, spec, provider, lane
        self.limits, self.budget, self.events = limits, budget, events
        self.stopped_by: CallError | None = None
        self.replies = 0
        self._halted = False
        self._over = anyio.Event()
        self._failing_since = math.inf
        self._given_up = 0  # calls that ran out of retries since the last reply

    async def ask(self, call: Call) -> Answer:
        """Raises the last attempt's `CallError` if none worked."""
        return await self._retrying(call, lambda: self.attempt(call))

    async def retrying(self, step: Callable[[], Awaitable[T]]) -> T:
        """For a request that is no call to the model, such as a batch job's status."""

        async def attempt() -> T:
            if self._halted:
                raise Halted
            return await step()

        return await self._retrying(Call(Request([])), attempt)

    async def _retrying(self, call: Call, attempt: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while True:
            try:
                return await attempt()
            except CallError as error:
                if not self._should_retry(call, error):
                    raise
                failures += 1
                wait = self._back_off(error, failures)
            await self.sleep(wait)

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

    async def attempt(self, call: Call) -> Answer:
        """One try: it reserves its cost, waits in the lane, and is sent."""

        def check() -> None:
            if self._halted or not call.wanted():
                raise Halted
            if self.stopped_by:
                raise replace(self.stopped_by)

        check()
        if not self.replies:
            warm_up(self.spec)
        held = await self.budget.reserve(self.spec, call.request, check)
        cost: float | None = 0.0
        try:
            load = Load(pricing.likely_prompt_tokens(call.request), self.spec.max_tokens)
            ticket = await self.lane.enter(load, check)
            call.attempts += 1
            cost = None
            reply = await self._send(call.request, ticket)
            latency_ms = round(1000 * (time.monotonic() - ticket.sent_at))
            answer = Answer(reply, latency_ms, pricing.cost(self.spec.price, reply), call.attempts)
            if call.keep:
                call.keep(answer)
            cost = answer.price_usd
            return answer
        except CallError as error:
            cost = cost if error.maybe_billed else 0.0
            raise
        finally:
            self.budget.settle(held, cost)

    async def _send(self, request: Request, ticket: Ticket) -> Reply:
        outcome: Reply | CallError | None = None
        try:
            with anyio.move_on_after(self.limits.timeout):
                outcome = await self.provider.complete(request)
        except CallError as error:
            outcome = error
        except BaseException:
            self.lane.leave(ticket, None)
            raise
        if outcome is None:
            message = f"No whole reply within {self.limits.timeout:g} s."
            outcome = CallError(Fault.OVERLOADED, "timeout", message, "Raise --timeout.", maybe_billed=True)
        self.lane.leave(ticket, outcome)
        if isinstance(outcome, CallError):
            self._failing_since = min(self._failing_since, time.monotonic())
            raise outcome
        outcome.quotas = []
        self.replies += 1
        self._failing_since, self._given_up = math.inf, 0
        return outcome

    def _should_retry(self, call: Call, error: CallError) -> bool:
        limiter, now = self.lane.limiter, time.monotonic()
        moving = limiter.in_flight > 0 or now - limiter.replied_at < FAILING
        call.strikes += not (error.fault is Fault.THROTTLED and moving)
        retry = error.fault.worth_retrying and call.strikes <= self.limits.retries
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
            stuck = limiter.setbacks > max(self.limits.retries, 3) and not limiter.in_flight
            return stuck and now - limiter.replied_at > THROTTLED
        return error.fault.stops_model or (self._given_up >= 8 and failing_for >= FAILING)

    def _back_off(self, error: CallError, failures: int) -> float:
        if error.fault is Fault.THROTTLED and self.lane.limiter.sent:
            return 0.0  # the whole lane waits
        wait = back_off(failures)
        return min(wait, 1.5) if error.fault is Fault.UNREACHABLE else wait + (error.retry_after or 0.0)

    async def sleep(self, seconds: float) -> None:
        """Cut short when the model or the sweep stops."""
        with anyio.move_on_after(seconds):
            await self._over.wait()
