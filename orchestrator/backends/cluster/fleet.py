"""The workers that serve a sweep, as they come and go, and which of them gets a job."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from evalsweep.orchestrator.backends.cluster.link import Link, WorkerLost
from evalsweep.orchestrator.backends.cluster.protocol import Begin, Complete, JobFailed, Measure
from evalsweep.orchestrator.backends.cluster.scheduler import DaskScheduler
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.errors import CallError, Fault

LOOK_EVERY, FAREWELL, SLOWEST_START, LONGEST_SILENCE = 0.5, 3.0, 60.0, 60.0  # seconds


class Fleet:
    """Keeps a stream open to each of a cluster's workers, and gives each job to the least busy."""

    def __init__(self, scheduler: DaskScheduler, plan: Plan, warn: Callable[[str], None]) -> None:
        self.scheduler, self.warn = scheduler, warn
        self.links: dict[str, Link] = {}  # those that are ready for jobs
        self._begin = Begin({name: plan.models[name] for name in plan.called_models()}, plan.files)
        self._tasks: dict[str, asyncio.Task[None]] = {}  # one for each worker that is joining, serving or left out
        self._refusals: list[EvalsError] = []
        self._unscored: deque[tuple[Measure, asyncio.Future[Any]]] = deque()
        self._attended_at = self._heard_at = time.monotonic()  # by any worker, and from the scheduler
        self._watching: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Every worker that is there now must be fit. One that comes later and is not is only left out."""
        await self._reach_scheduler()
        deadline, look_at = time.monotonic() + self.scheduler.patience, 0.0
        while not (self._refusals or (self.links and self._tasks.keys() <= self.links.keys())):
            if time.monotonic() > deadline + SLOWEST_START * bool(self._tasks):
                if self.links:
                    break
                raise from_call(self.no_workers())
            if time.monotonic() > look_at:
                await self._look()
                look_at = time.monotonic() + LOOK_EVERY
            await asyncio.sleep(0.01)
        if self._refusals:
            raise self._refusals[0]
        self._attended_at = time.monotonic()
        self._watching = asyncio.create_task(self._watch())

    async def _reach_scheduler(self) -> None:
        address = self.scheduler.address
        try:
            async with asyncio.timeout(self.scheduler.patience + 1):  # Dask's own leaves out the handshake
                await self.scheduler.prepare()
        except EvalsError:
            raise
        except Exception as error:  # whatever answers there may be no scheduler at all
            reason = str(error.__cause__ or error).rpartition(">: ")[2][:200] or "it did not answer"
            advice = "Check the address, that `dask scheduler` runs there, and Dask's TLS settings."
            message = f"Can't use the scheduler at {address}: {reason}"
            raise EvalsError("cluster_unreachable", message, advice, Exit.UNFINISHED, retryable=True) from None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            await self._look()
            while self._refusals:
                self.warn(f"{self._refusals.pop()} It is left out.")
            if self.links:
                self._attended_at = time.monotonic()
            self._dispatch()

    async def _look(self) -> None:
        try:
            async with asyncio.timeout(self.scheduler.patience):
                workers = await self.scheduler.workers()
            self._heard_at = time.monotonic()
        except Exception:
            if time.monotonic() - self._heard_at < LONGEST_SILENCE:
                return  # the streams may be well, and they carry paid calls
            workers = {}
        for name in self._tasks.keys() - workers.keys():
            self._tasks.pop(name).cancel()
        for name in workers.keys() - self._tasks.keys():
            self._tasks[name] = asyncio.create_task(self._attend(name, workers[name]))

    async def _attend(self, name: str, threads: int) -> None:
        try:
            await self._serve(name, threads)
        except EvalsError as error:
            self._refusals.append(error)
            return
        except OSError:
            await asyncio.sleep(LOOK_EVERY)
        except Exception as error:
            message = f"Worker {name} can't be used: {type(error).__name__}: {error}"[:300]
            self._refusals.append(EvalsError("worker_failed", message, "See the worker's log.", Exit.UNFINISHED))
            return
        self._tasks.pop(name, None)  # so that it is greeted again, if the scheduler still lists it

    async def _serve(self, name: str, threads: int) -> None:
        async with asyncio.timeout(SLOWEST_START):
            link = Link(name, threads, await self.scheduler.stream_to(name), self._dispatch)
        ready = asyncio.get_running_loop().create_future()
        ready.add_done_callback(lambda _: self._admit(link) if ready.result() is None else None)
        link.start(self._begin, ready)
        try:
            await link.run()
        finally:
            if self.links.pop(name, None) and self._watching:
                self.warn(f"Worker {name} is gone. What it had not reported is done again.")
        if isinstance(outcome := ready.result(), JobFailed):
            raise _refusal(name, outcome)
        if outcome is not None:
            raise ConnectionError

    def _admit(self, link: Link) -> None:
        if not link.channel.comm.closed():
            self.links[link.name] = link
            self._dispatch()

    async def aclose(self) -> None:
        """Waits a moment for the workers to remove the user's files."""
        watching, self._watching = self._watching, None
        tasks = [*self._tasks.values(), *filter(None, [watching])]
        serving = [self._tasks[name] for name in self.links if name in self._tasks]
        for link in self.links.values():
            link.finish()
        for task in set(tasks) - set(serving):
            task.cancel()
        if serving:
            await asyncio.wait(serving, timeout=FAREWELL)
        for task in serving:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.scheduler.close()

    def no_workers(self) -> CallError:
        message = f"The cluster at {self.scheduler.address} has no worker that can be used."
        advice = f"If the scheduler is up, start one with `dask worker {self.scheduler.address}`. Or drop --cluster."
        return CallError(Fault.UNREACHABLE, "no_workers", message, advice)

    async def call(self, job: Complete) -> Any:
        """The lane has let it go, so it is sent at once or not at all."""
        if not self.links:
            await asyncio.sleep(LOOK_EVERY)
        if not self.links:
            raise self.no_workers()
        answer = asyncio.get_running_loop().create_future()
        link = min(self.links.values(), key=lambda link: link.calls / link.threads)
        if session := job.request.session:  # an app may keep it in a worker's memory
            link = min(self.links.values(), key=lambda link: hash((session, link.name)))
        link.start(job, answer)
        outcome = await answer
        if isinstance(outcome, JobFailed) and outcome.fields["fault"].stops_model:
            outcome.fields["message"] += f" (on worker {link.name})"
        return _unwrapped(outcome)

    async def score(self, job: Measure) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self._unscored.append((job, answer))
        self._dispatch()
        return _unwrapped(await answer)

    def _dispatch(self) -> None:
        links = [link for link in self.links.values() if not link.channel.comm.closed()]
        while self._unscored:
            link = max(links, key=Link.spare_scorings, default=None)
            if link.spare_scorings() <= 0 if link else time.monotonic() - self._attended_at < self.scheduler.patience:
                return
            job, answer = self._unscored.popleft()
            if answer.done():
                continue
            if link:
                link.start(job, answer)
            else:
                answer.set_result(JobFailed(vars(self.no_workers())))


def _unwrapped(outcome: Any) -> Any:
    if isinstance(outcome, JobFailed):
        raise CallError(**outcome.fields)
    if isinstance(outcome, WorkerLost):
        raise outcome
    return outcome


def _refusal(worker: str, failed: JobFailed) -> EvalsError:
    error = EvalsError(**failed.fields)
    error.message = f"On worker {worker}: {error.message}"
    if error.code == "missing_key":
        error.suggestion = "Set it in each worker's environment, or in a .env in the folder where the worker starts."
    return error
