"""The script of one process of `--cluster local`. It prints its address, and ends when its input does.

Dask's `LocalCluster` would leave HTTP servers listening, write to the driver's terminal and die of its Ctrl-C.
"""

import asyncio
import json
import os
import queue
import shutil
import sys
import tempfile
import threading
from typing import Any

LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
SETTINGS: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.idle-timeout": None,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


def follow_driver(pipe: int, told: "queue.Queue[bytes]", scratch: str) -> None:
    # Unbuffered, or this thread would still hold a lock if the script ended of an error.
    for line in open(pipe, "rb", buffering=0):  # noqa: SIM115
        told.put(line)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


async def serve(role: str, told: "queue.Queue[bytes]") -> None:
    from distributed import Scheduler, Worker

    from evalsweep.orchestrator.backends.cluster.scheduler import stop_http_server

    node: Any
    if role == "scheduler":
        node = Scheduler(**LOOPBACK)
    else:
        settings = json.loads(told.get())
        node = Worker(settings["scheduler"], nthreads=1, memory_limit=0, **LOOPBACK)
        node.typed_keys = settings["typed_keys"]
    async with node:
        stop_http_server(node)
        os.write(1, f"{node.address}\n".encode())
        await node.finished()


def main() -> None:
    told: queue.Queue[bytes] = queue.Queue()
    pipe = os.dup(0)  # on Windows, a library that looks at standard input as it loads would wait for our read to end
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with tempfile.TemporaryDirectory(prefix="evals-", ignore_cleanup_errors=True) as scratch:
        threading.Thread(target=follow_driver, args=(pipe, told, scratch), daemon=True).start()
        import dask.config

        with dask.config.set(SETTINGS | {"temporary-directory": scratch}):
            asyncio.run(serve(sys.argv[1], told))


if __name__ == "__main__":
    main()
