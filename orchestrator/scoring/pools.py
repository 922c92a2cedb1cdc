"""The child processes that a sweep's scorers share."""

from pathlib import Path
from typing import Any, TypeVar

from providers.keys import Keys
from providers.usercode.pool import CommandPool, FunctionPool
from providers.usercode.processes import Launcher

Pool = TypeVar("Pool", FunctionPool, CommandPool)


class Pools:
    def __init__(self, root: Path, keys: Keys) -> None:
        self._launcher = Launcher(root, keys)
        self._pools: dict[str, Any] = {}

    def get(self, kind: type[Pool], *settings: Any) -> Pool:
        key = repr((kind, settings))
        if key not in self._pools:
            self._pools[key] = kind(self._launcher, *settings)
        return self._pools[key]  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()
        await self._launcher.aclose()
