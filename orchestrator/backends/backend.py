"""Where a sweep's calls are made and its replies scored."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from evalsweep.orchestrator.errors import EvalsError, from_call, require_extra, usage
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.scoring.base import Ask
from evalsweep.orchestrator.scoring.grader import Grade, Grader
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.connect import connect
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json, Provider, Request
from evalsweep.providers.secrets.keys import REFERENCE, Keys

LOCAL = "local"


class Grading(Protocol):
    async def grade(
        self, configured: list[Json], case: Case, answer: Answer, request: Request | None, ask: Ask
    ) -> Grade: ...


@dataclass
class Backend:
    providers: dict[str, Provider]
    grader: Grading


def _connect_all(plan: Plan, keys: Keys, root: Path) -> dict[str, Provider]:
    """Contacts nothing, so it also serves to check a plan's keys and addresses."""
    providers = {}
    for name in plan.called_models():
        try:
            providers[name] = connect(plan.models[name], keys, root)
        except CallError as error:
            raise from_call(error, name) from None
    return providers


def check(plan: Plan, keys: Keys, cluster: str | None) -> None:
    """Raises what can be known without contacting anything."""
    if cluster is not None:
        require_extra("cluster", "distributed", "--cluster")
    if cluster in (None, LOCAL):
        _connect_all(plan, keys, keys.root)
        return
    if not re.fullmatch(r"(\w+://)?[^\s/@]+:\d{1,5}", cluster or ""):
        raise usage("--cluster got no scheduler's address.", "Write tcp://HOST:8786, tls://HOST:8786 or `local`.")
    for name in plan.called_models():
        if keys.inline.keys() & REFERENCE.findall(msgspec.json.encode(plan.models[name]).decode()):
            message = f"Model '{name}' has a credential typed into its settings, and keys are never sent to workers."
            raise EvalsError("missing_key", message, "Write ${NAME} in its place, and set NAME on each worker.")


def chosen(
    plan: Plan,
    keys: Keys,
    cluster: str | None,
    warn: Callable[[str], None],
    stopped: Callable[[], EvalsError | None],
) -> AbstractAsyncContextManager[Backend]:
    """Call `check` first. Entering it raises `EvalsError` if the cluster can't be used, or if `stopped` gives one."""
    if cluster is None:
        return here(plan, keys, keys.root)
    from evalsweep.orchestrator.backends.cluster.remote import on_cluster

    return on_cluster(plan, keys, cluster, warn, stopped)


@asynccontextmanager
async def here(plan: Plan, keys: Keys, root: Path) -> AsyncIterator[Backend]:
    _allow_many_connections()
    async with AsyncExitStack() as stack:
        providers, grader = _connect_all(plan, keys, root), Grader(root, keys)
        stack.push_async_callback(grader.aclose)
        for provider in providers.values():
            stack.push_async_callback(provider.aclose)
        yield Backend(providers, grader)


def _allow_many_connections() -> None:
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 16384 if hard == resource.RLIM_INFINITY else min(hard, 16384)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
