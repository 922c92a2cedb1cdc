"""The one way to ask a model. Runs, judges, `doctor` and adapter tests all go through an engine."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self, TypeVar

import anyio
from msgspec.structs import replace

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.budget import Budget, Ledger
from evalsweep.orchestrator.calls.client import Abandon, Call, Halted, ModelClient, warn_of_ending
from evalsweep.orchestrator.calls.clock import Clock
from evalsweep.orchestrator.calls.lane import Lane
from evalsweep.orchestrator.calls.pacing.limiter import Limiter
from evalsweep.orchestrator.calls.requests import cache_key, code_digest, is_cached
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.cache import Cache
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.providers.errors import CallError
from evalsweep.providers.reasoning import answer_only
from evalsweep.providers.records import ModelSpec, Provider, Reply, Request
from evalsweep.providers.vendors import VENDORS
from evalsweep.providers.wires import endings

N = TypeVar("N", int, float)
Connect = Callable[[str, ModelSpec], Provider]  # from a model's name and settings
Usable = Callable[[Reply], bool]

MOST_IN_FLIGHT = 1024
MOST_ASKED_AT_ONCE = 256
SPARE_FILES = 160  # for the store, and the pipes of the user's own code


def by_quota(models: Mapping[str, ModelSpec]) -> dict[tuple[str, str], list[str]]:
    """Names for one model at one address share its quota, as do the variants of a grid."""
    found = defaultdict(list)
    for name, spec in models.items():
        endpoint = (spec.base_url or "").removesuffix("/v1")
        found[endpoint, spec.model if endpoint else spec.variant_of or name].append(name)
    return found


def ceilings(specs: list[ModelSpec], limits: RunLimits, shares: int = 1) -> tuple[int, float | None, float | None]:
    """A lane's concurrency, rpm and tpm: the flag, else the lowest that its models set."""

    def lowest(flag: N | None, own: list[N | None]) -> N | None:
        return flag or min(filter(None, own), default=None)

    concurrency = lowest(limits.concurrency, [spec.concurrency for spec in specs])
    rpm, tpm = lowest(limits.rpm, [spec.rpm for spec in specs]), lowest(limits.tpm, [spec.tpm for spec in specs])
    return (
        max(1, concurrency // shares) if concurrency else MOST_IN_FLIGHT,
        rpm and rpm / shares,
        tpm and tpm / shares,
    )


def _connections_each(models: int) -> int:
    """How many the limit on open files leaves to each model."""
    allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return max(1, (allowed - min(SPARE_FILES, allowed // 2)) // max(1, models)) if allowed > 0 else sys.maxsize


def readable(answer: Answer, spec: ModelSpec) -> Answer:
    """A live, cached or journaled answer as scorers and judges read it: with no reasoning in its text."""
    reply = answer_only(answer.reply, spec)
    return answer if reply is answer.reply else replace(answer, reply=reply)


class Engine:
    """Owns the models' clients, their lanes, the cache and the budget. Use it with `async with`.

    It takes one of `shares` equal parts of the limits and the cap. `ledger` says where spending is counted.
    """

    def __init__(
        self, root: Path, limits: RunLimits, events: Events, ledger: Ledger | None = None, shares: int = 1
    ) -> None:
        self.limits, self.events, self.shares = limits, events, shares
        self.cache = Cache(root, limits.cache_days, events.warn)
        self.budget = Budget(limits.max_cost and limits.max_cost / shares, ledger or Ledger())
        self.budget.on_run_out.append(self.halt)
        self.is_halted = False
        self.clients: dict[str, ModelClient] = {}
        self._lanes: dict[tuple[str, str], Lane] = {}
        self.root = root
        self.shipped_files: Mapping[str, str] = {}  # the texts that remote workers run, in place of the workspace's
        self._code: dict[tuple[str | None, ...], str | None] = {}  # each app's files, read once as its process does
        self._clock = Clock()
        self._closing = AsyncExitStack()
        self._closing.callback(self._clock.close)
        self._closing.push_async_callback(self.cache.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._closing.aclose()

    def add(self, models: Mapping[str, ModelSpec], connect: Connect) -> None:
        """Gives each model a client, in a lane for each quota."""
        connections = _connections_each(len(self.clients) + len(models))
        for quota, names in by_quota(models).items():
            if not (lane := self._lanes.get(quota)):
                concurrency, rpm, tpm = ceilings([models[name] for name in names], self.limits, self.shares)
                limiter = Limiter(min(concurrency, connections), rpm, tpm, self.limits.patience)
                lane = self._lanes[quota] = Lane(limiter, self._clock, self.limits.timeout)
            for name in names:
                provider = connect(name, models[name])
                self._closing.push_async_callback(provider.aclose)
                self.clients[name] = ModelClient(
                    name, models[name], provider, lane, self.limits, self.budget, self.events
                )

    def halt(self) -> None:
        """Starts no more calls. Those in flight go on."""
        self.is_halted = True
        for client in self.clients.values():
            client.halt()

    def key_for(self, spec: ModelSpec, request: Request, repeat: int = 0) -> str | None:
        """The request's key in the cache, or None if its replies are not cached."""
        if not (self.limits.cache and is_cached(spec)):
            return None
        if (app := (spec.provider, spec.function, str(spec.command))) not in self._code:
            self._code[app] = code_digest(spec, self.root, self.shipped_files)
        return cache_key(spec, request, repeat, self._code[app])

    async def cached(self, spec: ModelSpec, keys: Sequence[str], own: bool = False) -> dict[str, Answer]:
        """The replies that the cache has, at the model's present price. `own` includes those bought since it opened."""
        found = await self.cache.get(keys, own)
        if spec.provider in VENDORS:
            found = {key: one for key, one in found.items() if not endings.was_misread(one.reply.finish_reason)}
        for answer in found.values():
            warn_of_ending(self.events, spec, answer.reply)
            answer.price_usd = pricing.repriced(spec.price, answer)
        return found

    async def look_up(self, model: str, key: str, own: bool = False) -> Answer | None:
        return (await self.cached(self.clients[model].spec, [key], own)).get(key)

    def remember(self, model: str, key: str, answer: Answer) -> None:
        self.cache.put(key, self.clients[model].spec.variant_of or model, answer)

    async def answer(
        self, model: str, call: Call, key: str | None, hit: Answer | None, usable: Usable | None = None
    ) -> Answer:
        """What the cache had under `key`, or else the model's reply, as it came. Only a `usable` one counts as a hit
        or is cached. The call's `keep` gets either."""
        client = self.clients[model]
        if hit and (not usable or usable(answer_only(hit.reply, client.spec))):
            client.rejections.is_cleared = True
            if call.keep:
                call.keep(hit)
            return hit
        answer = await client.ask(call)
        if key and (not usable or usable(answer_only(answer.reply, client.spec))):
            self.remember(model, key, answer)
        return answer

    async def ask(
        self,
        model: str,
        request: Request,
        usable: Usable,
        keep: Callable[[Answer], None] | None = None,
        abandon: Abandon | None = None,
    ) -> Answer:
        """As `answer`, for a question that is no step of a trial. Both `keep` and the caller get it `readable`."""
        spec = self.clients[model].spec
        hit = await self.look_up(model, key, own=True) if (key := self.key_for(spec, request)) else None
        call = Call(request, keep and (lambda answer: keep(readable(answer, spec))), abandon=abandon)
        return readable(await self.answer(model, call, key, hit, usable), spec)

    async def ask_all(self, model: str, requests: Iterable[Request], usable: Usable) -> list[Answer | CallError]:
        """For many questions outside a sweep. Raises `EvalsError` if the model is stopped or the cap is reached."""
        answers: dict[int, Answer | CallError] = {}
        numbered = enumerate(requests)

        async def work() -> None:
            for position, request in numbered:
                try:
                    answers[position] = await self.ask(model, request, usable)
                except CallError as error:
                    answers[position] = error
                except Halted:
                    return
                await self.cache.flush()  # there is no journal to keep it

        async with anyio.create_task_group() as tasks:
            for _ in range(MOST_ASKED_AT_ONCE):
                tasks.start_soon(work)
        if stopped_by := self.clients[model].stopped_by:
            raise from_call(stopped_by, model)
        if self.budget.has_run_out:
            message = f"Stopped at ${self.budget.ledger.spent_usd:.4f}: one more call could pass the cap."
            advice = "Run it again, with a higher --max-cost if need be. Cached replies are not bought twice."
            raise EvalsError("max_cost_reached", message, advice, Exit.UNFINISHED)
        return [answers[position] for position in range(len(answers))]
