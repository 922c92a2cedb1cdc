"""Providers and a grader that hand their work to a fleet."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from evalsweep.orchestrator.backends.cluster import LOCAL, local
from evalsweep.orchestrator.backends.cluster.fleet import Fleet
from evalsweep.orchestrator.backends.cluster.link import WorkerLost
from evalsweep.orchestrator.backends.cluster.protocol import Complete, Measure
from evalsweep.orchestrator.backends.cluster.scheduler import DaskScheduler
from evalsweep.orchestrator.backends.here import Backend
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.results import Score
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.base import Scorer, ScoringContext
from evalsweep.orchestrator.scoring.grader import Grader
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Reply, Request
from evalsweep.providers.secrets.keys import Keys

SCORING_TRIES = 3  # the reply itself may be what kills the workers


@asynccontextmanager
async def on_cluster(
    plan: Plan, keys: Keys, address: str, warn: Callable[[str], None], stopped: Callable[[], EvalsError | None]
) -> AsyncIterator[Backend]:
    stack = AsyncExitStack()

    async def start() -> Fleet:
        found = await stack.enter_async_context(local.cluster(keys)) if address == LOCAL else address
        fleet = Fleet(DaskScheduler(found), plan, warn)
        stack.push_async_callback(fleet.aclose)
        await fleet.start()
        return fleet

    try:
        fleet = await _unless_stopped(asyncio.create_task(start()), stopped)
        grader = RemoteGrader(fleet, keys)
        stack.push_async_callback(grader.aclose)
        yield Backend(lambda name, spec: RemoteProvider(fleet, name), grader)
    finally:
        with anyio.CancelScope(shield=True):
            await stack.aclose()


async def _unless_stopped(starting: "asyncio.Task[Fleet]", stopped: Callable[[], EvalsError | None]) -> Fleet:
    """The session, which attends to Ctrl-C, has yet to begin."""
    while not (await asyncio.wait([starting], timeout=0.05))[0]:
        if reason := stopped():
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
            raise reason
    return starting.result()


class RemoteProvider:
    """A model whose calls a worker makes."""

    def __init__(self, fleet: Fleet, model: str) -> None:
        self.fleet, self.model = fleet, model

    async def complete(self, request: Request) -> Reply:
        try:
            reply: Reply = await self.fleet.call(Complete(self.model, request))
        except WorkerLost as lost:
            message = f"Worker {lost} went away during the call."
            raise CallError(Fault.TRANSIENT, "worker_lost", message, maybe_billed=True) from None
        return reply

    async def aclose(self) -> None:
        pass


class RemoteGrader(Grader):
    """Scorers that ask a model stay on the driver, where the lanes are. So no lost worker makes a judge paid twice."""

    def __init__(self, fleet: Fleet, keys: Keys) -> None:
        super().__init__(keys.root, keys)
        self.fleet = fleet

    async def score(self, label: str, scorer: Scorer, context: ScoringContext) -> list[Score]:
        if scorer.models():
            return await super().score(label, scorer, context)
        job = Measure(
            label,
            registry.settings_of(scorer),
            context.case,
            context.answer,
            context.request,
            list(context.writers),
            context.model,
        )
        for _ in range(SCORING_TRIES):
            try:
                return list(await self.fleet.score(job))
            except WorkerLost:
                continue
            except CallError as error:
                return [Score(label, None, None, error.message)]
        return [Score(label, None, None, f"{SCORING_TRIES} workers in a row went away while they scored this reply")]
