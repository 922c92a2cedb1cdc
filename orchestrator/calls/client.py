"""Gets one model's replies through its lane. The only retry loop is here."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import anyio

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.calls.lane import Flight, Lane
from evalsweep.orchestrator.calls.pacing import retries
from evalsweep.orchestrator.calls.pacing.health import History
from evalsweep.orchestrator.calls.pacing.limiter import Load
from evalsweep.orchestrator.calls.pacing.retries import Action, Decision
from evalsweep.orchestrator.events import Events, log_call
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.providers import stopwatch
from evalsweep.providers.connect import warm_up
from evalsweep.providers.errors import SESSION_LOST, CallError, Fault
from evalsweep.providers.records import ModelSpec, Provider, Reply, Request
from evalsweep.providers.vendors import VENDORS
from evalsweep.providers.wires import endings

T = TypeVar("T")
Abandon = Callable[[float | None], None]  # journals an attempt that gave no answer, with its cost if that is known
WORTH_SAYING = 3.0  # seconds that a whole lane waits


def warn_of_ending(events: Events, spec: ModelSpec, reply: Reply) -> None:
    if reply.finish_reason and reply.finish_reason not in endings.USUAL and spec.provider in VENDORS:
        events.warn(
            f"Replies of {spec.model} ended with the unknown finish reason '{reply.finish_reason[:60]}'. "
            "They are scored as they stand, so check that they are whole answers.",
            code="unknown_finish_reason",
        )


class Halted(Exception):
    """The sweep is stopping, or the run was dropped. The trial stays undone, which is no error."""


@dataclass(slots=True)
class Call:
    """One request, through all its attempts."""

    request: Request
    keep: Callable[[Answer], None] | None = None  # journals the reply the moment it arrives
    wanted: Callable[[], bool] = lambda: True
    abandon: Abandon | None = None
    history: History = field(default_factory=History)
    attempts: int = 0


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
        self.last_error: CallError | None = None  # of a call that was given up
        self.rejections = retries.Rejections()
        self._halted = False
        self._over = anyio.Event()
        self._announced: float | None = None  # the start of the trouble that was last told of

    @property
    def is_in_doubt(self) -> bool:
        """Whether its failures may be those of one part of the suite, so that a case from another part would tell."""
        return not self.stopped_by and (self.lane.health.is_in_doubt or self.rejections.is_in_doubt)

    async def ask(self, call: Call) -> Answer:
        """Raises the last attempt's `CallError` if none worked."""
        while True:
            try:
                return await self.attempt(call)
            except CallError as error:
                if self.stopped_by or error.code == SESSION_LOST:
                    raise
                decision = await self._decide(call, error)
            if decision.action is Action.STOP:
                self.stop(decision.error)
            if decision.action in (Action.STOP, Action.FAIL):
                self.last_error = decision.error
                raise decision.error
            self._count(decision.error)
            self._announce(decision.error)
            if decision.wait:
                await self.sleep(decision.wait)
            if decision.action is Action.RETRY_LAST and self.lane.is_busy and not self.is_over:
                await self.lane.idle.wait()

    async def _decide(self, call: Call, error: CallError) -> Decision:
        lane, limits = self.lane, self.limits
        if self.rejections.is_hopeless(call.history, error):
            return Decision(Action.STOP, replace(error, message=f"Every request is rejected. {error.message}"))
        while True:
            now = lane.clock.now()
            decision = retries.decide(now, lane.limiter, call.history, error, limits.retries, limits.last_try)
            if decision.action is not Action.RECONSIDER:
                return decision
            await self.sleep(decision.wait)
            if self.is_over or not (lane.is_busy or lane.health.is_down):
                return Decision(Action.FAIL, error)

    def _count(self, error: CallError) -> None:
        is_held_back = error.fault in (Fault.THROTTLED, Fault.CROWDED)
        self.events.count("throttle" if is_held_back else "retry", self.name, error)

    def _announce(self, error: CallError) -> None:
        """Says once that the lane is waiting for its service."""
        health = self.lane.health
        if self._announced == health.failing_since or not (health.is_down or error.fault is Fault.THROTTLED):
            return
        waited = self.lane.clock.now() - health.failing_since
        if waited + (error.retry_after or 0.0) >= WORTH_SAYING and (health.has_replied or error.retry_after):
            self._announced = health.failing_since
            self._say_waiting(error)

    def _say_waiting(self, error: CallError) -> None:
        message = f"Waiting up to {self.lane.health.patience:g} s for model '{self.name}': {error.message[:200]}"
        self.events.post("waiting", model=self.name, code=error.code, message=message)

    async def retrying(self, step: Callable[[], Awaitable[T]], patient: bool) -> T:
        """For a request that takes no turn in the lane, such as a batch job's status. If `patient`, a service that
        fails is waited for as in any outage: there is no other request to tell that the fault is this one's."""
        failures, began = 0, self.lane.clock.now()
        while not self._halted:
            try:
                return await step()
            except CallError as error:
                failures += 1
                if (
                    hopeless := error
                    if error.fault.stops_model
                    else retries.beyond_patience(error, self.limits.patience)
                ):
                    self.stop(hopeless)
                is_outage = patient and error.code != "bad_reply"
                left = began + self.limits.patience - self.lane.clock.now() if is_outage else 0.0
                if self.stopped_by or not error.fault.worth_retrying or (failures > self.limits.retries and left <= 0):
                    raise
                self._count(error)
                wait = retries.back_off(failures)
                if failures == self.limits.retries + 1:
                    self._say_waiting(error)
                wait = min(wait, 1.0) if error.fault is Fault.UNREACHABLE else wait + (error.retry_after or 0.0)
            await self.sleep(wait)
        raise Halted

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
        if not self.lane.health.has_replied:
            warm_up(self.spec)
        held = await self.budget.reserve(self.spec, call.request, check)
        cost: float | None = 0.0
        try:
            load = Load(pricing.likely_prompt_tokens(call.request), self.spec.max_tokens)
            flight = await self.lane.enter(load, call.history, check)
            call.attempts += 1
            cost = None
            reply, latency = await self._send(call, flight)
            answer = Answer(reply, round(1000 * latency), pricing.cost(self.spec.price, reply), call.attempts)
            if call.keep:
                call.keep(answer)
            cost = answer.price_usd
            return answer
        except CallError as error:
            cost = cost if error.maybe_billed else 0.0
            if error.bill:
                cost = pricing.cost(self.spec.price, error.bill)
                if call.abandon:
                    call.abandon(cost)
            raise
        finally:
            self.budget.settle(held, cost)

    async def _send(self, call: Call, flight: Flight) -> tuple[Reply, float]:
        """The reply, and its latency in seconds."""
        outcome: Reply | CallError | None = None
        self.rejections.began(call.history)
        stopwatch.current.set(flight.preparation)
        try:
            async with flight.deadline:
                outcome = await self.provider.complete(call.request)
        except CallError as error:
            outcome = error
        except TimeoutError:
            message = f"No whole reply within {self.limits.timeout:g} s. Raise --timeout if it needs longer."
            outcome = CallError(Fault.OVERLOADED, "timeout", message, "Raise --timeout.", maybe_billed=True)
        finally:
            latency = self.lane.leave(flight, outcome)
        log_call(self.name, call.attempts, latency, outcome)
        if isinstance(outcome, CallError):
            if outcome.code == "timeout":
                self._abandon(call)
            raise outcome
        outcome.quotas = []
        warn_of_ending(self.events, self.spec, outcome)
        self.rejections.is_cleared = True
        return outcome, latency

    def _abandon(self, call: Call) -> None:
        self.events.warn(
            f"Calls to model '{self.name}' were abandoned after {self.limits.timeout:g} s. They may be billed, "
            "and are not in the cost. Raise --timeout if it needs longer.",
            code="abandoned_calls",
        )
        if call.abandon:
            call.abandon(None)

    async def sleep(self, seconds: float) -> None:
        """Cut short when the model or the sweep stops."""
        with anyio.move_on_after(seconds):
            await self._over.wait()
