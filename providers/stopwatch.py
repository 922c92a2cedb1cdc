"""Lets a provider leave its own preparations out of a call's latency and deadline."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class Stopwatch:
    """The time that one call spent on getting ready, such as a child process's imports."""

    seconds: float = 0.0
    is_under_way: bool = False


current: ContextVar[Stopwatch] = ContextVar("stopwatch")


@contextmanager
def preparing() -> Iterator[None]:
    watch, began = current.get(Stopwatch()), time.monotonic()
    watch.is_under_way = True
    try:
        yield
    finally:
        watch.is_under_way = False
        watch.seconds += time.monotonic() - began
