"""Limiters against a service with token buckets, on a simulated clock."""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass

from evalsweep.orchestrator.calls.pacing.limiter import Limiter, Load
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Quota, Reply, Usage


class Bucket:
    def __init__(self, per_minute, burst):
        self.rate = per_minute / 60
        self.level = self.size = max(1.0, self.rate * burst)
        self.filled_at = 0.0

    def wait(self, now, amount):
        self.level = min(self.size, self.level + (now - self.filled_at) * self.rate)
        self.filled_at = now
        return max(0.0, (min(amount, self.size) - self.level) / self.rate)


@dataclass
class World:
    calls: int
    latency: float = 0.3
    tail: float = 0.0
    rpm: float = 0
    tpm: float = 0
    burst: float = 1
    headers: bool = True
    hints: bool | None = None  # Retry-After; by default it comes with the headers
    slots: int = 0  # more at once get a bare 429
    workers: int = 0  # more at once wait in a queue
    overloads: float = 0.0  # the share of calls that get a 503
    stray: float = 0.0  # the share of calls that get a 429 for no reason
    clients: int = 1
    max_tokens: int | None = None
    ceilings: tuple = (1024,)
    seed: int = 0

    def run(self):
        self.random, self.order = random.Random(self.seed), itertools.count()
        limits = {"requests": self.rpm, "tokens": self.tpm}
        self.buckets = {unit: Bucket(limit, self.burst) for unit, limit in limits.items() if limit}
        self.cost = {"requests": 1, "tokens": 10 + (self.max_tokens or 0)}
        self.free_at = [0.0] * self.workers
        self.counts, self.agenda, self.now = Counter(), [], 0.0
        self.busy = self.peak = self.slowest = 0
        self.left = {Limiter(*self.ceilings): self.calls // self.clients for _ in range(self.clients)}
        self.woken_at = {}
        for limiter in self.left:
            self.after(self.random.random() * 0.2 * (self.clients > 1), self.send, limiter)
        while self.agenda and self.counts["served"] < self.calls:
            self.now, _, step, arguments = heapq.heappop(self.agenda)
            step(*arguments)
        assert self.counts["served"] == self.calls
        return self

    @property
    def refused(self):
        return self.counts["throttled"] / self.counts["requests"]

    @property
    def used(self):
        """The least time that the service's limits allow, as a share of the time taken."""
        least = [(self.calls * self.cost[unit] - bucket.size) / bucket.rate for unit, bucket in self.buckets.items()]
        mean = self.latency * math.exp(self.tail**2 / 2)
        least += [self.calls * mean / most - mean for most in (self.slots, self.workers) if most]
        return (max([0, *least]) + self.latency) / self.now

    def after(self, delay, step, *arguments):
        heapq.heappush(self.agenda, (self.now + delay, next(self.order), step, arguments))

    def send(self, limiter):
        load = Load(10, self.max_tokens)
        while self.left[limiter]:
            if wait := limiter.wait(self.now, load):
                wait = max(wait, 0.001) + self.random.random() * 0.002  # timers are late
                if not self.now < self.woken_at.get(limiter, 0) <= self.now + wait and wait < math.inf:
                    self.woken_at[limiter] = self.now + wait
                    self.after(wait, self.send, limiter)
                return
            self.left[limiter] -= 1
            self.after(0.001 + self.random.random() * 0.004, self.admit, limiter, limiter.start(self.now, load))

    def admit(self, limiter, ticket):
        self.counts["requests"] += 1
        wait = max((bucket.wait(self.now, self.cost[unit]) for unit, bucket in self.buckets.items()), default=0)
        throttled = wait > 0 or 0 < self.slots <= self.busy or self.random.random() < self.stray
        for unit, bucket in self.buckets.items():
            bucket.level -= 0 if throttled else self.cost[unit]
        quotas = [Quota(unit, b.rate, max(0, int(b.level))) for unit, b in self.buckets.items() if self.headers]
        if throttled:
            self.counts["throttled"] += 1
            hint = math.ceil(wait) if wait and (self.headers if self.hints is None else self.hints) else None
            error = CallError(Fault.THROTTLED, "rate_limited", "", retry_after=hint, quotas=quotas)
            return self.after(0.003, self.fail, limiter, ticket, error)
        if self.random.random() < self.overloads:
            return self.after(0.003, self.fail, limiter, ticket, CallError(Fault.OVERLOADED, "overloaded", ""))
        self.busy += 1
        self.peak = max(self.peak, self.busy)
        delay = self.latency * self.random.lognormvariate(0, self.tail)
        if self.workers:
            delay += max(0, self.free_at[0] - self.now)
            heapq.heapreplace(self.free_at, self.now + delay)
        self.slowest = max(self.slowest, delay)
        self.after(delay, self.serve, limiter, ticket, Reply("", usage=Usage(10, 10), quotas=quotas))

    def serve(self, limiter, ticket, reply):
        self.busy -= 1
        self.counts["served"] += 1
        limiter.succeeded(self.now, ticket, reply)
        self.send(limiter)

    def fail(self, limiter, ticket, error):
        limiter.failed(self.now, ticket, error)
        self.left[limiter] += 1
        self.send(limiter)
