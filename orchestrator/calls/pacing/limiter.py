"""The rule that says when a lane may send. It does no I/O, and is given the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from evalsweep.orchestrator.calls.pacing.concurrency import FIRST_SIZE, AdaptiveConcurrency, Slots
from evalsweep.orchestrator.calls.pacing.health import SURELY_TOO_LARGE, Health, History, is_about_service
from evalsweep.orchestrator.calls.pacing.rates import BucketReading, Ceiling, HeaderBucket, LearnedRate
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Quota, Reply

FIRST_GAPS = (0.1, 0.05)  # seconds that the first calls go alone unless answered, so a low limit refuses few
# A wait that headers imply is put to the test after the first number of seconds, if it is longer than the second.
UNPROVEN, PROVEN = (1.0, 10.0), (60.0, 60.0)
SLOW_REPLY = 1.5  # seconds; with quicker ones, growing step by step costs little and shows who shares the quota
LARGE_PROMPT = 500  # tokens


@dataclass(slots=True)
class Load:
    """What a call is expected to take from a quota of tokens."""

    prompt_tokens: float  # estimated from characters
    max_tokens: int | None


@dataclass(slots=True)
class Ticket:
    """One call that the limiter let go."""

    number: int
    sent_at: float
    depth: int  # calls in flight, this one included
    load: Load
    history: History
    charges: dict[str, float]
    marks: dict[str, BucketReading]
    overdrawn: bool  # it went although the headers said to wait


class Limiter:
    """Lets a call go when every limit allows it: the user's, the headers', and those learned from failures."""

    def __init__(
        self, concurrency: int, rpm: float | None = None, tpm: float | None = None, patience: float = math.inf
    ) -> None:
        self.window, self.slots, self.health = AdaptiveConcurrency(concurrency), Slots(), Health(patience)
        self.ceilings = {unit: Ceiling(limit) for unit, limit in (("requests", rpm), ("tokens", tpm)) if limit}
        self.buckets: dict[str, HeaderBucket] = {}
        self.learned = LearnedRate()
        self.in_flight = self.sent = self._replies = 0
        self.replied_at = self.throttled_at = -math.inf
        self._sent_at = self._paused_until = self._alone_until = self._newest_answered_at = -math.inf
        self._is_right: dict[str, bool] = {}  # by unit, whether its headers proved so
        self._refused = self._size_refusals = 0  # 429s in all, and those put down to size since the last reply
        self._was_overloaded = False  # by the last failure
        self._slowed_before = 0  # calls up to this number tell nothing of the present pace
        self._tokens_per_estimate, self._usual_output, self._largest, self._latency = 1.0, 50.0, 0.0, 0.0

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
        wait = max(0.0, self._paused_until - now, self.learned.wait(now), self.slots.wait(now, self.in_flight))
        if self.in_flight and now < self._alone_until:
            wait = max(wait, self._alone_until - now)
        if self.health.is_down:
            wait = max(wait, self.health.wait(now))
        if self.buckets:
            wait = max(wait, self._quota_wait(now, self._charges(load)))
        for ceiling in self.ceilings.values():
            wait = max(wait, ceiling.wait(now))
        return wait if wait > 1e-6 else 0.0

    def _quota_wait(self, now: float, charges: dict[str, float]) -> float:
        longest = 0.0
        for unit, bucket in self.buckets.items():
            is_right = self._is_right.get(unit)
            if is_right is not False and bucket.can_hold(charges[unit]):
                wait, (test_after, credible) = bucket.wait(now, charges[unit]), PROVEN if is_right else UNPROVEN
                longest = max(longest, self._sent_at + test_after - now if wait > credible else wait)
        return longest

    def start(self, now: float, load: Load, history: History) -> Ticket:
        number, charges = self.sent, self._charges(load) if self.buckets or self.ceilings else {}
        for unit, ceiling in self.ceilings.items():
            ceiling.spend(now, charges[unit])
        self.learned.spend(now)
        if self.health.is_down:
            self.health.start_probe(now, number)
            self.slots.ramp_from(now, self.in_flight + (1 if self._was_overloaded else FIRST_SIZE), self._latency)
        if number < len(FIRST_GAPS):
            self._alone_until = now + FIRST_GAPS[number]
        self.in_flight, self.sent, self._sent_at = self.in_flight + 1, number + 1, now
        marks, overdrawn = {}, False
        for unit, bucket in self.buckets.items():
            if self._is_right.get(unit) is not False and bucket.can_hold(charges[unit]):
                overdrawn |= bucket.wait(now, charges[unit]) > UNPROVEN[1]
                marks[unit] = bucket.spend(now, charges[unit])
        return Ticket(number, now, self.in_flight, load, history, charges, marks, overdrawn)

    def queued_until(self, ticket: Ticket) -> float:
        """Until when the call may have stood in the server's queue behind our own: as long as none overtook it."""
        return self.replied_at if self._newest_answered_at < ticket.sent_at + 0.25 else -math.inf

    def succeeded(self, now: float, ticket: Ticket, reply: Reply, latency: float | None) -> None:
        """`latency` is None where it is not known."""
        self.in_flight -= 1
        self.health.has_replied, self.replied_at, self._size_refusals = True, now, 0
        self._newest_answered_at = max(self._newest_answered_at, ticket.sent_at)
        self._largest = max(self._largest, ticket.load.prompt_tokens)
        self._replies += 1
        self.health.heard(ticket.number)
        self.window.finished(ticket.number, ticket.depth, self.sent, latency)
        self._latency += ((latency or self._latency) - self._latency) / min(self._replies, 8)
        for quota in reply.quotas if ticket.overdrawn else ():
            if ticket.charges[quota.unit] - quota.remaining > UNPROVEN[1] * quota.per_second:
                self._is_right.setdefault(quota.unit, False)
        if reply.quotas:
            self._observe(now, ticket, reply.quotas, charged=True)
        if reply.quotas and latency and latency > SLOW_REPLY:
            self.window.open_to(2 * latency * min(q.per_second / ticket.charges[q.unit] for q in reply.quotas))
        if usage := reply.usage:
            ratio = (usage.all_input - usage.cache_read_tokens) / ticket.load.prompt_tokens
            self._tokens_per_estimate += 0.1 * (max(ratio, 1.0) - self._tokens_per_estimate)
            self._usual_output += 0.1 * (max(usage.all_output, 1) - self._usual_output)
            if ceiling := self.ceilings.get("tokens"):
                ceiling.refund(min(0.0, ticket.charges["tokens"] - usage.all_input - usage.all_output))

    def failed(self, now: float, ticket: Ticket, error: CallError | None) -> None:
        """`error` is None for a call that was cancelled."""
        self.in_flight -= 1
        health, history, overload = self.health, ticket.history, False
        if error and error.quotas:
            self._observe(now, ticket, error.quotas, charged=False)
        if error is None:
            health.passed_up(ticket.number)
        elif error.fault is Fault.CROWDED:
            health.passed_up(ticket.number)
            history.strikes += not self.in_flight
            self.slots.limit_to(now, max(1, self.in_flight), self._latency)
        elif error.fault is Fault.THROTTLED:
            health.passed_up(ticket.number)
            self._throttled(now, ticket, error)
        elif error.fault.worth_retrying:
            history.timeouts += error.code == "timeout"
            health.failed(now, ticket.number, now - ticket.sent_at, history, error)
            overload = error.fault is Fault.OVERLOADED and is_about_service(error)
            self._was_overloaded = overload
            if overload and not health.is_down:
                self._is_one_too_many(now, ticket)
            elif overload and not health.probes and now - self.replied_at < self._latency:
                self.slots.full_at = self.in_flight  # it still answers, so it may be full, and not down
        else:
            health.heard(ticket.number)
        if error and not error.maybe_billed and "tokens" in self.ceilings and self._is_outsized(ticket.load):
            self.ceilings["tokens"].refund(ticket.charges["tokens"])  # or the others would wait minutes for nothing
        is_unexplained = overload and not (health.is_down or self.slots.count or history.is_suspect)
        self.window.finished(ticket.number, ticket.depth, self.sent, None, is_unexplained)

    def _observe(self, now: float, ticket: Ticket, quotas: Sequence[Quota], charged: bool) -> None:
        ticket.charges = ticket.charges or self._charges(ticket.load)
        for quota in quotas:
            charge = ticket.charges[quota.unit]
            if bucket := self.buckets.get(quota.unit):
                bucket.observe(now, quota, charge * charged, ticket.marks.get(quota.unit))
            else:
                since = quota.per_second * (now - ticket.sent_at) - charge * (self.sent - ticket.number - 1)
                size = quota.remaining + (charge if charged or not self._is_outsized(ticket.load) else 0)
                self.buckets[quota.unit] = HeaderBucket(now, quota, size, quota.remaining + since)

    def _is_outsized(self, load: Load) -> bool:
        return load.prompt_tokens > max(LARGE_PROMPT, 4 * self._largest)

    def _throttled(self, now: float, ticket: Ticket, error: CallError) -> None:
        history, accepted = ticket.history, ticket.number - self._refused
        self._refused += 1
        limits = [60 * quota.per_second for quota in error.quotas if quota.unit in ("tokens", "input-tokens")]
        if ticket.load.prompt_tokens > min([error.token_limit or math.inf, *limits]):
            history.size_refusals = SURELY_TOO_LARGE
            return
        if self._is_outsized(ticket.load) and (self.health.has_replied or not history.size_refusals):
            self._size_refusals += not history.size_refusals
            if history.size_refusals or self._size_refusals <= (FIRST_SIZE if self.health.has_replied else 1):
                history.size_refusals += 1
                return
        history.size_refusals = 0
        history.strikes += not (self.health.has_replied or self.in_flight)
        self.health.note_trouble(now, ticket.number)
        asked, is_fresh = self.health.wait_asked(error), ticket.number >= self._slowed_before
        self.throttled_at, self._paused_until = now, max(self._paused_until, now + asked)
        charges = ticket.charges or self._charges(ticket.load)
        if spent := [quota.unit for quota in error.quotas if quota.remaining < charges[quota.unit]]:
            self._is_right |= dict.fromkeys(spent, True)
            if not asked:  # a window gives nothing back until it ends
                waited = now - min(now, self.health.failing_since)
                self._paused_until = max(self._paused_until, now + min(waited / 2, LearnedRate.LONGEST_GAP))
            for unit in spent:
                self.buckets[unit].empty_until(now, self._paused_until - 1, charges[unit])
                if is_fresh and unit in ticket.marks and not ticket.overdrawn:
                    self.buckets[unit].crowded_out(charges[unit])
            self._slowed_before = self.sent if is_fresh else self._slowed_before
            return
        if (not self._is_one_too_many(now, ticket) or asked) and is_fresh:
            self.learned.slow_down(now, accepted, ticket.sent_at, asked)

    def _is_one_too_many(self, now: float, ticket: Ticket) -> bool:
        """Whether a limit on the calls at once explains this refusal, which is the first of its round."""
        held = ticket.depth - 1
        if ticket.number < self._slowed_before:
            self.slots.also_refused(held)
            return False
        self._slowed_before = self.sent
        travelling = held * min(0.3, (now - ticket.sent_at) / self._latency) if self._latency else 0.0
        is_explained = self.slots.explains(now, held, self._replies, 0.5 + travelling, self._latency)
        if self.slots.is_proven and self.learned.base is None:
            self.window.cut(1.2 * held + 2, self.sent)
        return is_explained
