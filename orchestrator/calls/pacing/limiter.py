"""The rule that says when a lane may send. It does no I/O, and is given the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from evalsweep.orchestrator.calls.pacing.concurrency import AdaptiveConcurrency
from evalsweep.orchestrator.calls.pacing.rates import BucketReading, Ceiling, HeaderBucket, LearnedRate
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Quota, Reply


@dataclass(slots=True, frozen=True)
class Load:
    prompt_tokens: float  # estimated from characters
    max_tokens: int | None


@dataclass(slots=True)
class Ticket:
    number: int
    sent_at: float
    depth: int  # calls in flight, this one included
    load: Load
    charges: dict[str, float]
    marks: dict[str, BucketReading]
    deeper: bool  # than the service is known to allow


class Limiter:
    def __init__(self, concurrency: int, rpm: float | None = None, tpm: float | None = None) -> None:
        self.window = AdaptiveConcurrency(concurrency)
        self.ceilings = {unit: Ceiling(limit) for unit, limit in (("requests", rpm), ("tokens", tpm)) if limit}
        self.buckets: dict[str, HeaderBucket] = {}
        self.learned = LearnedRate()
        self.in_flight = self.sent = 0
        self.setbacks = 0  # rounds of 429s since the last reply
        self.replied_at = -math.inf
        self._paused_until = -math.inf
        self._slowed_before = 0  # calls up to this number tell nothing of the present pace
        self._slots: int | None = None  # calls that the service held at its last bare 429
        self._counting_slots = False
        self._tokens_per_estimate, self._usual_output = 1.0, 50.0

    def _charges(self, load: Load) -> dict[str, float]:
        prompt = load.prompt_tokens * self._tokens_per_estimate
        # A service that limits input and output apart does not reserve max_tokens; the others do.
        reserved = None if "input-tokens" in self.buckets else load.max_tokens
        return {
            "requests": 1,
            "tokens": prompt + (reserved or self._usual_output),
            "input-tokens": prompt,
            "output-tokens": self._usual_output,
        }

    def wait(self, now: float, load: Load) -> float:
        """Seconds until this request may go: 0 for now, or infinity until another finishes."""
        if self.in_flight >= int(self.window.size):
            return math.inf
        wait = max(0.0, self._paused_until - now, self.learned.wait(now), self.quota_wait(now, load))
        for ceiling in self.ceilings.values():
            wait = max(wait, ceiling.wait(now))
        return wait

    def quota_wait(self, now: float, load: Load) -> float:
        if not self.buckets:
            return 0.0
        charges = self._charges(load)
        return max(bucket.wait(now, charges[unit]) for unit, bucket in self.buckets.items())

    def start(self, now: float, load: Load) -> Ticket:
        charges = self._charges(load)
        for unit, ceiling in self.ceilings.items():
            ceiling.spend(now, charges[unit])
        self.learned.spend(now)
        self.in_flight += 1
        self.sent += 1
        marks = {unit: bucket.spend(now, charges[unit]) for unit, bucket in self.buckets.items()}
        return Ticket(self.sent - 1, now, self.in_flight, load, charges, marks, self.in_flight > (self._slots or 1))

    def succeeded(self, now: float, ticket: Ticket, reply: Reply) -> None:
        self.in_flight -= 1
        self.setbacks, self.replied_at = 0, now
        self._observe(now, ticket, reply.quotas, charged=True)
        self.window.finished(ticket.number, ticket.depth, self.sent, now - ticket.sent_at, overload=False)
        if usage := reply.usage:
            ratio = (usage.all_input - usage.cache_read_tokens) / ticket.load.prompt_tokens
            self._tokens_per_estimate += 0.1 * (max(ratio, 1.0) - self._tokens_per_estimate)
            self._usual_output += 0.1 * (usage.all_output - self._usual_output)
            excess = usage.all_input + usage.all_output - ticket.charges["tokens"]
            if excess > 0 and "tokens" in self.ceilings:
                self.ceilings["tokens"].spend(now, excess)

    def failed(self, now: float, ticket: Ticket, error: CallError | None) -> None:
        """`error` is None for a call that was abandoned."""
        self.in_flight -= 1
        overload = error is not None and error.fault is Fault.OVERLOADED
        self.window.finished(ticket.number, ticket.depth, self.sent, None, overload)
        if error is None:
            return
        self._observe(now, ticket, error.quotas, charged=False)
        if error.fault is Fault.THROTTLED:
            self._throttled(now, ticket, error)
        elif error.code == "timeout" and ticket.number >= self.window.cut_before:
            self.window.cut(ticket.depth / 2, self.sent)

    def _observe(self, now: float, ticket: Ticket, quotas: Sequence[Quota], charged: bool) -> None:
        for quota in quotas:
            charge = ticket.charges[quota.unit]
            if bucket := self.buckets.get(quota.unit):
                bucket.observe(now, quota, charge * charged, ticket.marks.get(quota.unit))
            else:
                since = quota.per_second * (now - ticket.sent_at) - charge * (self.sent - ticket.number - 1)
                self.buckets[quota.unit] = HeaderBucket(now, quota, quota.remaining + charge, quota.remaining + since)

    def _throttled(self, now: float, ticket: Ticket, error: CallError) -> None:
        pause, fresh = error.retry_after or 0.0, ticket.number >= self._slowed_before
        if fresh:
            self._slowed_before = self.sent
            self.setbacks += 1
            if self.setbacks > 1 and not self.in_flight:
                pause = max(pause, min(8.0, 0.05 * 2 ** min(self.setbacks, 10)))
            self._counting_slots = ticket.deeper and not error.retry_after
        self._paused_until = max(self._paused_until, now + pause)
        self.learned.count_refusal(ticket.number)
        if any(quota.remaining < ticket.charges[quota.unit] for quota in error.quotas):
            return  # the headers account for it, and the mirrors have taken note
        if self._counting_slots:
            self._slots = max(1, self.in_flight)
            self.window.cut(self._slots, self.sent)
        elif fresh:
            self.learned.slow_down(ticket.number, ticket.sent_at, self._paused_until)
            if self._slots is not None:
                self.window.reopen()
