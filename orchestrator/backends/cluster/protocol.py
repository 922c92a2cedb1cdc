"""What the driver and a worker say to each other, a batch at a time."""

import asyncio
import pickle
from typing import Any

from msgspec import Struct

from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer
from evalsweep.providers.records import Json, ModelSpec, Request

LINGER = 0.002  # seconds after a batch, in which the next one gathers


class Begin(Struct):
    """The first message: the models that the worker is to open, and the workspace files that they and scorers run."""

    models: dict[str, ModelSpec]
    files: dict[str, str]


class Complete(Struct):
    """One attempt at a call. The answer is a `Reply`."""

    model: str
    request: Request


class Measure(Struct):
    """One scorer on one reply. The answer is a list of `Score`."""

    label: str
    scorer: Json
    case: Case
    answer: Answer
    request: Request | None
    writers: list[str]
    model: str | None


class Cancel(Struct):
    """Drops the job that had the same number."""


class Finish(Struct):
    """The worker cleans up, and then closes the stream."""


class JobFailed(Struct):
    """An answer that stands for an error, whose fields these are."""

    fields: Json


class Channel:
    """Numbered messages over a Dask comm. They are pickled, as Dask's own are, so every value arrives as it left."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self._outbox: list[tuple[int, object]] = []
        self._ready = asyncio.Event()

    def send(self, number: int, message: object) -> None:
        self._outbox.append((number, message))
        self._ready.set()

    async def flush(self) -> None:
        batch, self._outbox = self._outbox, []
        self._ready.clear()
        await self.comm.write({"batch": pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)})

    async def keep_flushing(self) -> None:
        try:
            while True:
                await self._ready.wait()
                await self.flush()
                await asyncio.sleep(LINGER)
        except OSError:
            self.comm.abort()  # which ends `receive`

    async def receive(self) -> list[tuple[int, Any]]:
        """Empty once the stream has closed."""
        try:
            return pickle.loads((await self.comm.read())["batch"])  # type: ignore[no-any-return]
        except OSError:
            return []
