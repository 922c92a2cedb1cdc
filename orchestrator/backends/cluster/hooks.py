"""Functions that are sent whole to the scheduler and the workers, where evalsweep may be missing.

So they import what they need inside, and refer to nothing else in this file.
"""

from typing import Any


def install_relay(op: str, dask_scheduler: Any) -> None:
    """Through the scheduler, since many clusters let a client reach nothing else."""
    import asyncio

    from distributed.comm.core import connect
    from distributed.core import Status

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


def install_service(op: str, wanted: str, dask_worker: Any) -> str | None:
    """Returns what is wrong with this worker's evalsweep, if anything is."""
    import importlib
    import importlib.metadata

    from distributed.core import Status

    try:
        if (found := importlib.metadata.version("evalsweep")) != wanted:
            return f"has evalsweep {found}"
        service = importlib.import_module("evalsweep.orchestrator.backends.cluster.service")
    except importlib.metadata.PackageNotFoundError:
        return "has no evalsweep"
    except ImportError as error:
        return f"can't import evalsweep ({error})"

    async def serve(comm: Any) -> Any:
        await service.serve(comm, dask_worker)
        return Status.dont_reply

    dask_worker.handlers[op] = serve
    return None
