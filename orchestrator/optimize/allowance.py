"""Divides a search's caps on calls and dollars between the search and the test that must follow it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import PENDING, Tally

PILOT = 5  # cases that show what a case takes
LEAST_SEARCH, LEAST_TEST = 20, 6  # in cases run once: one round, and the fewest that can differ significantly
TEST_SHARE = 0.7  # of a cap, at most
VALIDATIONS = 7  # candidates that there should be room to validate
MOST_VALIDATION, LARGEST_BATCH = 300, 32
MARGIN = 1.25  # for what varies from case to case


class Outlay(NamedTuple):
    """Calls and dollars."""

    calls: float
    usd: float


class Sizes(Struct):
    """How many cases each part takes. They are settled once, since a replay must ask the same again."""

    validation: int
    batch: int
    test: int
    search_calls: int  # about


def calls_made(state: SweepState) -> int:
    """Those that the cache answered count too, so that a search goes the same way with or without it."""
    tallies = list(state.tallies.values())  # progress is shown from a thread, while a candidate may be added
    return sum(map(_calls_of, tallies))


def _calls_of(tally: Tally) -> int:
    return tally.price.calls + tally.abandoned_calls + tally.failed_calls


class Allowance:
    """`worst_usd` is what the engine sets aside for one call, which must fit under the cap to the end."""

    def __init__(self, state: SweepState, most_calls: int | None, most_usd: float | None, worst_usd: float) -> None:
        self.state, self.cap = state, Outlay(most_calls or math.inf, (most_usd or math.inf) - worst_usd)

    def _of_case(self, tallies: Iterable[Tally]) -> Outlay:
        """With all its repeats, under the dearest of these candidates."""
        plan, calls, usd = self.state.plan, 1.0, 0.0
        for tally in tallies:
            if done := len(tally.status) - tally.status.count(PENDING):
                calls, usd = max(calls, _calls_of(tally) / done), max(usd, tally.price.known / done)
        varies = plan.use_cases[0].multi_step or plan.judges
        return Outlay(calls * plan.repeat * (MARGIN if varies else 1), usd * plan.repeat * MARGIN)

    def sizes(self, first: Tally, test_cases: int, proposal_usd: float) -> Sizes:
        """`proposal_usd` is what the engine sets aside for a proposal, which may be that of hundreds of cases."""
        each, dev = self._of_case([first]), self.state.plan.use_cases[0].cases
        affordable = (self.cap.usd - proposal_usd) / each.usd if each.usd else math.inf
        room = min(self.cap.calls / each.calls, affordable, 1e9)
        test = min(test_cases, max(LEAST_TEST, int(min(TEST_SHARE * room, room - LEAST_SEARCH) / 2)))
        search = max(0, room - 2 * test)
        most = min(MOST_VALIDATION, dev if dev < 60 else dev * 2 // 3)
        validation = min(most, max(PILOT, int(search / VALIDATIONS)))
        batch = min(dev, max(3, min(LARGEST_BATCH, validation // 3)))
        return Sizes(validation, batch, test, round(search * each.calls))

    def fits(self, cases: int, test: int, tallies: Iterable[Tally], more: Outlay) -> bool:
        """Whether so many more cases, and `more`, leave enough to test any of these candidates."""
        each, ahead = self._of_case(tallies), cases + 2 * test
        calls = calls_made(self.state) + ahead * each.calls + more.calls
        return calls <= self.cap.calls and self.state.spent_usd + ahead * each.usd + more.usd <= self.cap.usd
