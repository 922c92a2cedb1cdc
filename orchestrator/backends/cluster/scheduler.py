"""The few things that the driver asks of a Dask scheduler."""

import importlib.metadata
import logging
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.config
from dask.utils import parse_timedelta
from distributed.comm.core import connect
from distributed.core import send_recv
from distributed.security import Security

from evalsweep.orchestrator.backends.cluster import hooks
from evalsweep.orchestrator.errors import EvalsError

VERSION = importlib.metadata.version("evalsweep")
PYTHON = "{}.{}".format(*sys.version_info)
OP = f"evalsweep-{VERSION}"


def patience() -> float:
    """Seconds to wait for a scheduler or a worker: Dask's connect timeout if the user set one."""
    wait = dask.config.get("distributed.comm.timeouts.connect", "10s", config=dask.config.collect())
    return float(parse_timedelta(wait))


class DaskScheduler:
    """Not a `distributed.Client`, which would print what other users' tasks print, and reconnect unasked."""

    def __init__(self, address: str) -> None:
        for name in ("distributed", "tornado"):  # standard error is for events alone
            logging.getLogger(name).handlers = [logging.NullHandler()]
            logging.getLogger(name).propagate = False
        cloudpickle.register_pickle_by_value(hooks)
        self.address, self.patience = address, patience()
        self._kept: Any = None
        try:
            self._security = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            advice = "Check the files named under distributed.comm.tls in Dask's configuration."
            raise EvalsError("bad_certificate", f"Dask's TLS settings can't be used: {error}", advice) from None

    async def prepare(self) -> None:
        _check_python("The scheduler", await self._ask(op="versions"))
        _result(await self._ask(op="run_function", **_call(hooks.install_relay, OP)))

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
        install = {"op": "run", **_call(hooks.install_service, OP, VERSION)}
        if problem := _result(await self._ask(op="proxy", worker=worker, msg=install)):
            message = f"Worker {worker} {problem}, and this machine has evalsweep {VERSION}."
            advice = f"Install 'evalsweep[cluster]=={VERSION}' on every worker, and restart them."
            raise EvalsError("cluster_mismatch", message, advice)
        comm = await self._connect()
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
