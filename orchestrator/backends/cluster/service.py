"""A worker's side of one sweep: its providers, its grader and its copy of the user's files."""

import asyncio
import logging
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import anyio
from msgspec.structs import replace

from evalsweep.orchestrator.backends import here
from evalsweep.orchestrator.backends.cluster.protocol import Cancel, Channel, Complete, Finish, JobFailed, Measure
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.results import Score
from evalsweep.orchestrator.scoring.base import ScoringContext
from evalsweep.orchestrator.scoring.grader import Grader, scorers_for
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Provider
from evalsweep.providers.secrets.keys import Keys


async def serve(comm: Any, worker: Any) -> None:
    """Lasts until the driver says `Finish`, or is gone."""
    channel = Channel(comm)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(comm.close)
        for number, begin in await channel.receive():
            # Only a worker that `--cluster local` started has these, and it stands in the workspace itself.
            typed_keys = getattr(worker, "typed_keys", None)
            keys = Keys(root := Path.cwd(), typed_keys)
            try:
                if typed_keys is None:
                    root = stack.enter_context(_unpacked(begin.files, worker.local_directory))
                backend = await stack.enter_async_context(here.backend(keys, root, {}))
                providers = {name: backend.connect(name, spec) for name, spec in begin.models.items()}
            except EvalsError as error:
                channel.send(number, JobFailed(vars(error)))
                with suppress(OSError):
                    await channel.flush()
                return
            for provider in providers.values():
                stack.push_async_callback(provider.aclose)
            channel.send(number, None)
            await Jobs(channel, providers, backend.grader, keys, worker.state.nthreads).run()


@contextmanager
def _unpacked(files: dict[str, str], scratch: str) -> Iterator[Path]:
    """In the worker's scratch folder, which Dask itself removes if the worker is killed."""
    with tempfile.TemporaryDirectory(prefix="evals-", dir=scratch, ignore_cleanup_errors=True) as folder:
        root = Path(folder).resolve()
        for name, text in files.items():
            if not (path := (root / name).resolve()).is_relative_to(root):
                message = f"{name} is outside the workspace, so it can't be sent."
                raise EvalsError("bad_path", message, "Move it into the workspace.", path=name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
            path.chmod(0o700)  # it may be a command
        yield root


class Jobs:
    """Does the jobs that the driver sends, and answers each under its number."""

    def __init__(
        self, channel: Channel, providers: dict[str, Provider], grader: Grader, keys: Keys, threads: int
    ) -> None:
        self.channel, self.providers, self.grader, self.keys = channel, providers, grader, keys
        self._threads = asyncio.Semaphore(threads)  # the worker's share of its machine
        self._open: dict[int, anyio.CancelScope] = {}

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.channel.keep_flushing)
            while (batch := await self.channel.receive()) and not isinstance(batch[-1][1], Finish):
                for number, job in batch:
                    if not isinstance(job, Cancel):
                        self._open[number] = anyio.CancelScope()
                        tasks.start_soon(self._answer, number, job)
                    elif number in self._open:
                        self._open[number].cancel()
            tasks.cancel_scope.cancel()

    async def _answer(self, number: int, job: Complete | Measure) -> None:
        try:
            with self._open[number]:
                if isinstance(job, Complete):
                    self.channel.send(number, await self.providers[job.model].complete(job.request))
                else:
                    self.channel.send(number, await self._score(job))
        except CallError as error:
            self.channel.send(number, JobFailed(vars(error)))
        except Exception as error:  # one job's bug must not cost the others their replies
            logging.getLogger("distributed.worker").exception("A job of evals failed.")
            message = self.keys.scrub(f"{type(error).__name__}: {error}")[:300]
            failure = CallError(Fault.REJECTED, "internal_error", message, maybe_billed=True)
            self.channel.send(number, JobFailed(vars(failure)))
        finally:
            del self._open[number]

    async def _score(self, job: Measure) -> list[Score]:
        async with self._threads:
            await asyncio.sleep(0)  # scorers that never wait would keep the worker from its other duties
            ((_, scorer),) = scorers_for(replace(job.case, scorers=[job.scorer | {"in_mean": None}]), [])
            output, resources = job.answer.reply.text, self.grader.resources
            context = ScoringContext(
                output, job.case, job.answer, job.request, _no_judge, resources, job.writers, model=job.model
            )
            return await self.grader.score(job.label, scorer, context)


async def _no_judge(*question: object, **named: object) -> NoReturn:
    raise RuntimeError("A scorer that asks a model must name it in `models`, so that it runs on the driver.")
