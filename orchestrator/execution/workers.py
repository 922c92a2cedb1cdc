"""Runs jobs side by side in tasks that are used again, since making a task costs a tenth of a quick trial's time."""

import asyncio
from collections.abc import Callable, Coroutine

from anyio.abc import TaskGroup

Job = Callable[[], Coroutine[None, None, None]]


class Workers:
    """Has a task of `tasks` do each job. No job waits for another. `close` it, or the tasks never end.

    With `isolated`, each job has a new task, and so can't see the context variables that another has set."""

    def __init__(self, tasks: TaskGroup, isolated: bool = False) -> None:
        self.tasks, self.isolated = tasks, isolated
        self._queue: asyncio.Queue[Job | None] = asyncio.Queue()
        self._count = self._jobs = 0  # tasks, and jobs that are queued or under way

    def start(self, job: Job) -> None:
        if self.isolated:
            self.tasks.start_soon(job)
            return
        self._jobs += 1
        self._queue.put_nowait(job)
        if self._jobs > self._count:
            self._count += 1
            self.tasks.start_soon(self._work)

    async def _work(self) -> None:
        while (job := await self._queue.get()) is not None:
            await job()
            self._jobs -= 1
            del job  # or an idle task would keep its texts in memory

    def close(self) -> None:
        """The tasks end once the jobs that were started are done."""
        for _ in range(self._count):
            self._queue.put_nowait(None)
