"""What a sweep's scorers share."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import anyio

from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode.callables import Callables
from evalsweep.providers.usercode.pool import CommandPool, FunctionPool
from evalsweep.providers.usercode.processes import Launcher

T = TypeVar("T")
Pool = TypeVar("Pool", FunctionPool, CommandPool)


class Resources:
    """The child processes and the thread that a sweep's scorers work in."""

    def __init__(self, root: Path, keys: Keys, callables: Callables | None = None) -> None:
        self.keys, self.callables = keys, callables or {}
        self.refusing_schemas: set[str] = set()  # judges' models
        self.launcher = Launcher(root, keys)
        self._pools: dict[str, Any] = {}

    def pool(self, kind: type[Pool], *settings: Any, key: Any = None) -> Pool:
        """One for each `key`, which by default is the settings."""
        key = repr((kind, key or settings))
        if key not in self._pools:
            self._pools[key] = kind(self.launcher, *settings)
        return self._pools[key]  # type: ignore[no-any-return]

    @cached_property
    def _one_thread(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(1)

    async def aside(self, work: Callable[[], T]) -> T:
        """Does a long computation off the event loop, and on one core at most."""
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._one_thread)

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()
        await self.launcher.aclose()
