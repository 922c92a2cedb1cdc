"""`--cluster local`: a scheduler, and a worker for each core, that last as long as the driver."""

import asyncio
import json
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from dask.system import CPU_COUNT

from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.providers.secrets.keys import Keys

NODE = Path(__file__).with_name("node.py")
SLOWEST_START = 120.0  # seconds


@asynccontextmanager
async def cluster(keys: Keys) -> AsyncIterator[str]:
    """Gives the scheduler's address."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        nodes: list[subprocess.Popen[bytes]] = []
        stack.callback(_end, nodes)
        nodes.extend(_start(role, keys.root, log) for role in ["scheduler", *["worker"] * CPU_COUNT])
        try:
            async with asyncio.timeout(SLOWEST_START):
                address = await _address(nodes[0])
                for worker in nodes[1:]:
                    _tell(worker, {"scheduler": address, "typed_keys": keys.inline})
                for worker in nodes[1:]:
                    await _address(worker)
        except OSError:
            log.seek(0)
            last = keys.scrub(log.read().decode(errors="replace")).strip().rpartition("\n")[2][:200]
            message, advice = f"The local cluster did not start. {last}", "Check Dask's configuration."
            raise EvalsError("cluster_unreachable", message.strip(), advice, Exit.UNFINISHED) from None
        yield address


def _start(role: str, root: Path, log: IO[bytes]) -> "subprocess.Popen[bytes]":
    """Out of Ctrl-C's reach, so that calls in flight can finish."""
    return subprocess.Popen(
        [sys.executable, "-P", str(NODE), role],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        cwd=root,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _tell(node: "subprocess.Popen[bytes]", settings: object) -> None:
    assert node.stdin
    node.stdin.write(json.dumps(settings).encode() + b"\n")


async def _address(node: "subprocess.Popen[bytes]") -> str:
    assert node.stdout
    if not (line := await asyncio.to_thread(node.stdout.readline)):
        raise ConnectionError
    return line.decode().strip()


def _end(nodes: "list[subprocess.Popen[bytes]]") -> None:
    for node in nodes:
        assert node.stdin
        node.stdin.close()
    for node in nodes:
        with node:
            with suppress(subprocess.TimeoutExpired):
                node.wait(2)
            node.kill()
