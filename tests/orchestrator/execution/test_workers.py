import weakref
from contextlib import closing
from contextvars import ContextVar
from functools import partial

import anyio

from evalsweep.orchestrator.execution.workers import Workers


async def test_no_job_waits_for_another_and_tasks_are_used_again():
    tasks_seen = []

    async def job(others: list[anyio.Event], own: anyio.Event):
        tasks_seen.append(anyio.get_current_task().id)
        own.set()
        for other in others:
            await other.wait()

    with anyio.fail_after(10):
        async with anyio.create_task_group() as tasks:
            with closing(Workers(tasks)) as workers:
                for count in (3, 5, 2):
                    started = [anyio.Event() for _ in range(count)]
                    for own in started:
                        workers.start(partial(job, started, own))
                    await anyio.wait_all_tasks_blocked()
    assert (len(tasks_seen), len(set(tasks_seen))) == (10, 5)


async def test_an_idle_task_keeps_nothing_of_its_job():
    async def job():
        pass

    async with anyio.create_task_group() as tasks:
        with closing(Workers(tasks)) as workers:
            workers.start(job)
            left = weakref.ref(job)
            del job
            await anyio.wait_all_tasks_blocked()
            assert left() is None


async def test_isolated_jobs_share_no_context():
    session, found = ContextVar("session", default="none"), []

    async def job():
        found.append(session.get())
        session.set("mine")

    async with anyio.create_task_group() as tasks:
        with closing(Workers(tasks, isolated=True)) as workers:
            for _ in range(2):
                workers.start(job)
                await anyio.wait_all_tasks_blocked()
    assert found == ["none", "none"]
