"""Looks into and empties a workspace's cache, outside a sweep."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

import anyio

from orchestrator.store.cache import Cache
from orchestrator.store.plan import Pace
from orchestrator.workspace.config import load_settings
from orchestrator.workspace.root import Workspace
from providers.records import Json

T = TypeVar("T")


def describe(workspace: Workspace, warn: Callable[[str], None]) -> Json:
    return _using(workspace, warn, Cache.describe)


def clear(workspace: Workspace, model: str | None, only_expired: bool, warn: Callable[[str], None]) -> int:
    return _using(workspace, warn, lambda cache: cache.clear(model, only_expired, workspace.dry_run))


def _using(workspace: Workspace, warn: Callable[[str], None], work: Callable[[Cache], Awaitable[T]]) -> T:
    days = load_settings(workspace).defaults.cache_days or Pace().cache_days

    async def session() -> T:
        async with aclosing(Cache(workspace.root, days, warn)) as cache:
            return await work(cache)

    return anyio.run(session)
