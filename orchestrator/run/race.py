"""Drops runs that another run has beaten."""

import random

from orchestrator.store.journal import Dropped
from orchestrator.store.state import SweepState

SEED = 20261225


def case_order(cases: int) -> list[int]:
    order = list(range(cases))
    random.Random(SEED).shuffle(order)
    return order


class Race:
    def __init__(self, state: SweepState) -> None:
        self.state = state

    def may_start(self, run: str, trial: int) -> bool:
        """False while this run is too far ahead of its rivals. Asked again after each result."""
        return True

    def observe(self, run: str, trial: int) -> list[Dropped]:
        """Called once the trial's result is in the state. Returns the runs that are now beaten."""
        return []
