"""Makes calls and scores replies on this machine."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evalsweep.orchestrator.engine import Connect
from evalsweep.orchestrator.errors import from_call
from evalsweep.orchestrator.scoring.grader import Grader
from evalsweep.providers.connect import Scrubbed, connect
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import CALLABLE, ModelSpec, Provider
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode.apps import CallableApp
from evalsweep.providers.usercode.callables import Callables


@dataclass
class Backend:
    """Where a sweep's calls are made and its replies scored. Lanes, budget and journal stay in this process."""

    connect: Connect
    grader: Grader


def connect_here(keys: Keys, root: Path, callables: Callables, name: str, spec: ModelSpec) -> Provider:
    """Contacts nothing, so it also serves to check a model's key and address."""
    if spec.provider == CALLABLE:
        return Scrubbed(CallableApp(spec, callables[spec.function or name], keys), keys)
    try:
        return connect(spec, keys, root)
    except CallError as error:
        raise from_call(error, name) from None


@asynccontextmanager
async def backend(keys: Keys, root: Path, callables: Callables) -> AsyncIterator[Backend]:
    _allow_many_connections()
    if callables:
        keys.hide_all()  # they can read and repeat any key
    async with aclosing(Grader(root, keys, callables)) as grader:
        yield Backend(partial(connect_here, keys, root, callables), grader)


def _allow_many_connections() -> None:
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 16384 if hard == resource.RLIM_INFINITY else min(hard, 16384)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
