"""Where a sweep's calls are made and its replies scored."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.errors import from_call
from orchestrator.records import Answer, Case
from orchestrator.scoring.base import Ask
from orchestrator.scoring.grader import Grade, Grader
from orchestrator.store.plan import Plan
from providers.connect import connect
from providers.errors import CallError
from providers.keys import Keys
from providers.records import Json, Provider, Request


class Grading(Protocol):
    async def grade(
        self, configured: list[Json], case: Case, answer: Answer, request: Request | None, ask: Ask
    ) -> Grade: ...


@dataclass
class Place:
    providers: dict[str, Provider]
    grader: Grading


def connect_all(plan: Plan, keys: Keys, root: Path) -> dict[str, Provider]:
    """Contacts nothing, so it also serves to check a plan's keys and addresses."""
    providers = {}
    for name in plan.called_models():
        try:
            providers[name] = connect(plan.models[name], keys, root)
        except CallError as error:
            raise from_call(error, name) from None
    return providers


def chosen(
    plan: Plan, keys: Keys, cluster: str | None, warn: Callable[[str], None]
) -> AbstractAsyncContextManager[Place]:
    return here(plan, keys, keys.root)


@asynccontextmanager
async def here(plan: Plan, keys: Keys, root: Path) -> AsyncIterator[Place]:
    _allow_many_connections()
    async with AsyncExitStack() as stack:
        providers, grader = connect_all(plan, keys, root), Grader(root, keys)
        stack.push_async_callback(grader.aclose)
        for provider in providers.values():
            stack.push_async_callback(provider.aclose)
        yield Place(providers, grader)


def _allow_many_connections() -> None:
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 16384 if hard == resource.RLIM_INFINITY else min(hard, 16384)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
