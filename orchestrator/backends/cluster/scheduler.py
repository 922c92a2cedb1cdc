"""Opens streams to Dask's workers through its scheduler.

This is the only module that uses Dask's internals: its handler tables, its messages, and its servers' attributes.
pyproject.toml gives `distributed` an upper bound for their sake.
"""

import asyncio
import importlib.metadata
import logging
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.config
from dask.utils import parse_timedelta
from distributed.comm.core import connect
from distributed.core import Status, send_recv
from distributed.security import Security

from evalsweep.orchestrator.errors import EvalsError

VERSION = importlib.metadata.version("evalsweep")
PYTHON = "{}.{}".format(*sys.version_info)
OP = f"evalsweep-{VERSION}"


def patience() -> float:
    """Seconds to wait for a scheduler or a worker: Dask's connect timeout if the user set one."""
    wait = dask.config.get("distributed.comm.timeouts.connect", "10s", config=dask.config.collect())
    return float(parse_timedelta(wait))


class DaskScheduler:
    """The driver's connection to a Dask scheduler.

    A `distributed.Client` would print what other users' tasks print, and reconnect unasked.
    """

    def __init__(self, address: str) -> None:
        for name in ("distributed", "tornado"):  # standard error is for events alone
            logging.getLogger(name).handlers = [logging.NullHandler()]
            logging.getLogger(name).propagate = False
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        self.address, self.patience = address, patience()
        self._kept: Any = None
        try:
            self._security = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            advice = "Check the files named under distributed.comm.tls in Dask's configuration."
            raise EvalsError("bad_certificate", f"Dask's TLS settings can't be used: {error}", advice) from None

    async def prepare(self) -> None:
        _check_python("The scheduler", await self._ask(op="versions"))
        _result(await self._ask(op="run_function", **_call(_install_relay, OP)))

    async def workers(self) -> dict[str, int]:
        """Each worker's address, and its number of threads. It is asked often, so its connection is kept."""
        self._kept = self._kept or await self._connect()
        try:
            return await send_recv(self._kept, op="ncores")  # type: ignore[no-any-return]
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._kept:
            self._kept.abort()
        self._kept = None

    async def stream_to(self, worker: str) -> Any:
        _check_python(f"Worker {worker}", await self._ask(op="proxy", worker=worker, msg={"op": "versions"}))
        install = {"op": "run", **_call(_install_service, OP, VERSION)}
        if problem := _result(await self._ask(op="proxy", worker=worker, msg=install)):
            message = f"Worker {worker} {problem}, and this machine has evalsweep {VERSION}."
            advice = f"Install 'evalsweep[cluster]=={VERSION}' on every worker, and restart them."
            raise EvalsError("cluster_mismatch", message, advice)
        comm = await self._connect()
        comm.allow_offload = False  # measuring each batch would cost more than it saves
        await comm.write({"op": OP, "worker": worker})
        return comm

    async def _connect(self) -> Any:
        return await connect(self.address, timeout=self.patience, **self._security)  # type: ignore[no-untyped-call]

    async def _ask(self, **message: Any) -> Any:
        comm = await self._connect()
        try:
            return await send_recv(comm, **message)
        finally:
            comm.abort()


def stop_http_server(node: Any) -> None:
    """A scheduler or a worker can't be told to start none."""
    node.http_server.stop()


def _call(function: Callable[..., Any], *arguments: str) -> dict[str, bytes]:
    return {"function": cloudpickle.dumps(function), "args": cloudpickle.dumps(arguments)}


def _result(response: dict[str, Any]) -> Any:
    if response["status"] != "OK":
        raise RuntimeError(response["exception_text"])
    return response["result"]


def _check_python(who: str, versions: dict[str, Any]) -> None:
    """Before any function is sent, since another version's bytecode can crash it."""
    if (theirs := ".".join(versions["host"]["python"].split(".")[:2])) != PYTHON:
        message = f"{who} runs Python {theirs}, and this machine runs Python {PYTHON}."
        raise EvalsError("cluster_mismatch", message, "Use one version of Python on both, as Dask requires.")


# These two are sent whole to the scheduler and the workers, where evalsweep may be missing. So they refer to
# nothing of ours.


def _install_relay(op: str, dask_scheduler: Any) -> None:
    """Has the scheduler pass on streams to its workers, since many clusters let a client reach nothing else."""

    async def copy(source: Any, target: Any) -> None:
        try:
            while True:
                await target.write(await source.read())
                dask_scheduler.idle_since = None  # it sees no task, and may be set to close when idle
        except OSError:
            await target.close()

    async def relay(comm: Any, worker: str) -> Any:
        if worker in dask_scheduler.workers:
            onward = await connect(worker, **dask_scheduler.connection_args)  # type: ignore[no-untyped-call]
            comm.allow_offload = onward.allow_offload = False
            await onward.write({"op": op})
            await asyncio.gather(copy(comm, onward), copy(onward, comm))
        await comm.close()
        return Status.dont_reply

    dask_scheduler.handlers[op] = relay


def _install_service(op: str, wanted: str, dask_worker: Any) -> str | None:
    """Has a worker accept our stream. Returns what is wrong with its evalsweep, if anything is."""

    try:
        if (found := importlib.metadata.version("evalsweep")) != wanted:
            return f"has evalsweep {found}"
        service = importlib.import_module("evalsweep.orchestrator.backends.cluster.service")
    except importlib.metadata.PackageNotFoundError:
        return "has no evalsweep"
    except ImportError as error:
        return f"can't import evalsweep ({error})"

    async def serve(comm: Any) -> Any:
        comm.allow_offload = False
        await service.serve(comm, dask_worker)
        return Status.dont_reply

    dask_worker.handlers[op] = serve
    return None
