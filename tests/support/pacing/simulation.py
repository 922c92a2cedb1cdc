"""A lane's real rules against a made-up service, on a simulated clock."""

import heapq
import itertools
import math
import random
from collections import Counter, deque
from dataclasses import dataclass

from evalsweep.orchestrator.calls.pacing import retries
from evalsweep.orchestrator.calls.pacing.health import History
from evalsweep.orchestrator.calls.pacing.limiter import Limiter, Load
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Quota, Reply, Usage
from tests.support.fake_service import Allowance

TROUBLES = {
    "429": (Fault.THROTTLED, "rate_limited"),
    "500": (Fault.TRANSIENT, "server_error"),
    "503": (Fault.OVERLOADED, "overloaded"),
    "refused": (Fault.UNREACHABLE, "unreachable"),
}


class Sender:
    """One lane, with the calls that it has yet to make."""

    def __init__(self, limiter, cases):
        self.limiter, self.cases = limiter, deque(cases)
        self.again, self.parked = deque(), []
        self.woken_at, self.is_stopped = 0.0, False

    def take(self):
        health = self.limiter.health
        if self.again and not (health.is_down and self.cases and not health.wants_repeat):
            return self.again.popleft()
        if health.is_in_doubt:
            self.cases.rotate(int(0.618 * len(self.cases)))
        return self.cases.popleft(), History()


@dataclass
class World:
    calls: int
    latency: float = 0.3
    tail: float = 0.0
    blocks: tuple = ()  # so many cases are quick, then as many are so many times slower
    rpm: float = 0
    tpm: float = 0
    kind: str = "bucket"
    burst: float = 1  # the seconds' worth that a bucket or a window holds
    change: tuple = ()  # at this time, the quota is multiplied by this
    headers: bool = True
    hints: bool | None = None  # Retry-After; by default it comes with the headers
    slots: int = 0  # more at once get `full`
    full: str = "429"
    workers: int = 0  # more at once wait in a queue
    overloads: float = 0.0  # the share of calls that get a 503
    stray: float = 0.0  # the share of calls that get a 429 for no reason
    outage: tuple = ()  # from this time, for so long, every call meets this one of TROUBLES
    bad: object = ()  # the cases that always get a 500
    distance: float = 0.003  # seconds each way
    clients: int = 1
    max_tokens: int | None = None
    ceilings: tuple = (1024, None, None)
    patience: float = 600
    seed: int = 0

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.work = [self.latency * self.random.lognormvariate(0, self.tail) for _ in range(self.calls)]
        if self.blocks:
            self.work = [work * self.blocks[1] ** (n // self.blocks[0] % 2) for n, work in enumerate(self.work)]
        self.phase = self.random.random() * self.burst
        self.cost = {"requests": 1, "tokens": 10 + (self.max_tokens or 0)}

    def run(self):
        random.seed(self.seed)  # for the back-off
        self.order = itertools.count()
        self.buckets = self.allowances()
        self.free_at, self.load = [0.0] * self.workers, Load(10, self.max_tokens)
        self.counts, self.agenda, self.now = Counter(), [], 0.0
        self.busy = self.peak = 0
        self.admitted_at = []
        ceilings = (*self.ceilings, None, None)[:3]
        for first in range(self.clients):
            sender = Sender(Limiter(*ceilings, self.patience), range(first, self.calls, self.clients))
            self.after(self.random.random() * 0.2 * (self.clients > 1), self.send, sender)
        if self.change:
            self.after(self.change[0], self.alter, self.buckets)
        while self.agenda and self.counts["served"] + self.counts["lost"] < self.calls:
            self.now, _, step, arguments = heapq.heappop(self.agenda)
            step(*arguments)
        assert self.counts["served"] + self.counts["lost"] == self.calls or self.counts["stopped"]
        return self

    def allowances(self):
        limits = {"requests": self.rpm, "tokens": self.tpm}
        return {unit: Allowance(self.kind, limit, self.burst, self.phase) for unit, limit in limits.items() if limit}

    def alter(self, buckets):
        for bucket in buckets.values():
            bucket.set(60 * bucket.rate * self.change[1])

    @property
    def refused(self):
        return self.counts["throttled"] / self.counts["requests"]

    @property
    def used(self):
        return self.least_seconds / self.now * self.counts["served"] / self.calls

    @property
    def least_seconds(self):
        """The time of a sender that knows the service's limits, and meets each exactly."""
        buckets, now, is_changed = self.allowances(), 0.0, not self.change
        most = min(filter(None, [self.slots, self.workers, self.ceilings[0] * self.clients]))
        free_at, trip = [0.0] * most, 2 * self.distance * (not self.workers)
        for work in self.work:
            now = max(now, free_at[0])
            while True:
                if self.outage and 0 <= now - self.outage[0] < self.outage[1]:
                    now = self.outage[0] + self.outage[1] + 1e-6
                if not is_changed and now >= self.change[0]:
                    is_changed = True
                    self.alter(buckets)
                if not (wait := max((b.wait(now, self.cost[unit]) for unit, b in buckets.items()), default=0)):
                    break
                now += wait + 1e-9
            for unit, bucket in buckets.items():
                bucket.take(now, self.cost[unit])
            heapq.heapreplace(free_at, now + work + trip)
        return max(free_at)

    def after(self, delay, step, *arguments):
        heapq.heappush(self.agenda, (self.now + delay, next(self.order), step, arguments))

    def send(self, sender):
        limiter = sender.limiter
        if not (sender.cases or sender.again or limiter.in_flight):
            sender.again, sender.parked = deque(sender.parked), []
        while (sender.cases or sender.again) and not sender.is_stopped:
            if wait := limiter.wait(self.now, self.load):
                wait = max(wait, 0.001) + self.random.random() * 0.002  # timers are late
                if not self.now < sender.woken_at <= self.now + wait and wait < math.inf:
                    sender.woken_at = self.now + wait
                    self.after(wait, self.send, sender)
                return
            case, history = sender.take()
            delay = self.distance + self.random.uniform(-0.002, 0.002)
            self.after(delay, self.admit, sender, case, limiter.start(self.now, self.load, history))

    def trouble(self, case):
        if self.outage and 0 <= self.now - self.outage[0] < self.outage[1]:
            return self.outage[2]
        if 0 < self.slots <= self.busy:
            return self.full
        if self.stray and self.random.random() < self.stray:
            return "429"
        if self.overloads and self.random.random() < self.overloads:
            return "503"
        return "500" if case in self.bad else None

    def admit(self, sender, case, ticket):
        self.counts["requests"] += 1
        wait = max((bucket.wait(self.now, self.cost[unit]) for unit, bucket in self.buckets.items()), default=0)
        trouble = self.trouble(case) or (wait and "429")
        for unit, bucket in () if trouble else self.buckets.items():
            bucket.take(self.now, self.cost[unit])
        shown = self.buckets.items() if self.headers and trouble in ("429", 0) else ()
        quotas = [Quota(unit, bucket.rate, max(0, int(bucket.size - bucket.used))) for unit, bucket in shown]
        if trouble:
            self.counts["throttled" if trouble == "429" else "failed"] += 1
            hint = math.ceil(wait) if wait and (self.headers if self.hints is None else self.hints) else None
            error = CallError(*TROUBLES[trouble], "", retry_after=hint, quotas=quotas)
            return self.after(self.distance, self.fail, sender, case, ticket, error)
        self.busy += 1
        self.peak = max(self.peak, self.busy)
        self.admitted_at.append(self.now)
        delay = self.work[case]
        if self.workers:
            delay += max(0, self.free_at[0] - self.now)
            heapq.heapreplace(self.free_at, self.now + delay)
        self.after(delay, self.finish, sender, ticket, Reply("", usage=Usage(10, 10), quotas=quotas))

    def finish(self, *reply):
        self.busy -= 1
        self.after(self.distance, self.serve, *reply)

    def serve(self, sender, ticket, reply):
        self.counts["served"] += 1
        sender.limiter.succeeded(self.now, ticket, reply, self.now - ticket.sent_at)
        self.send(sender)

    def fail(self, sender, case, ticket, error):
        sender.limiter.failed(self.now, ticket, error)
        decision = retries.decide(self.now, sender.limiter, ticket.history, error, 8, last_try=True)
        if decision.action is retries.Action.RETRY:
            self.after(decision.wait, self.retry, sender, (case, ticket.history))
            if not decision.wait:
                return
        elif decision.action is retries.Action.RETRY_LAST:
            sender.parked.append((case, ticket.history))
        else:
            self.counts["lost"] += 1
            sender.is_stopped |= decision.action is retries.Action.STOP
            self.counts["stopped"] += sender.is_stopped
        self.send(sender)

    def retry(self, sender, call):
        sender.again.append(call)
        self.send(sender)
