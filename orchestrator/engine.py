"""Wires models to their lanes, the cache and the budget."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.calls.client import Call, ModelClient
from evalsweep.orchestrator.calls.lane import Lane
from evalsweep.orchestrator.calls.pacing.limiter import Limiter
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.execution import trials
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.cache import Cache
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.providers.records import ModelSpec, Provider, Reply, Request

N = TypeVar("N", int, float)
MOST_IN_FLIGHT = 1024


def ceilings(specs: list[ModelSpec], pace: RunLimits, shards: int = 1) -> tuple[int, float | None, float | None]:
    """A lane's concurrency, rpm and tpm: the flag, else the lowest that its models set."""

    def lowest(flag: N | None, own: list[N | None]) -> N | None:
        return flag or min(filter(None, own), default=None)

    concurrency = lowest(pace.concurrency, [spec.concurrency for spec in specs])
    rpm, tpm = lowest(pace.rpm, [spec.rpm for spec in specs]), lowest(pace.tpm, [spec.tpm for spec in specs])
    return (
        max(1, concurrency // shards) if concurrency else MOST_IN_FLIGHT,
        rpm and rpm / shards,
        tpm and tpm / shards,
    )


class Callers(dict[str, ModelClient]):
    def __init__(
        self,
        models: dict[str, tuple[ModelSpec, Provider]],
        pace: RunLimits,
        budget: Budget,
        cache: Cache,
        events: Events,
        shards: int = 1,
    ) -> None:
        self.pace, self.cache = pace, cache
        quotas = defaultdict(list)
        for name, (spec, _) in models.items():
            endpoint = (spec.base_url or "").removesuffix("/v1")
            quotas[endpoint, spec.model if endpoint else name].append(name)
        for names in quotas.values():
            lane = Lane(Limiter(*ceilings([models[name][0] for name in names], pace, shards)))
            for name in names:
                self[name] = ModelClient(name, *models[name], lane, pace, budget, events)

    async def ask_once(
        self, model: str, request: Request, usable: Callable[[Reply], bool], keep: Callable[[Answer], None]
    ) -> Answer:
        """For a judge, whose requests can't be looked up ahead, and whose useless replies are not cached."""
        caller = self[model]
        key = trials.cache_key(caller.spec, request)
        caching = self.pace.cache and trials.is_cached(caller.spec)
        if caching and (hit := (await self.cache.get([key], own=True)).get(key)) and usable(hit.reply):
            keep(hit)
            return hit
        answer = await caller.ask(Call(request, keep))
        if caching and usable(answer.reply):
            self.cache.put(key, model, answer)
        return answer
