"""Under a cost cap, lets the trials that have started finish before more start."""

from collections.abc import Sequence

from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.execution.memory import MemoryLimit
from evalsweep.orchestrator.store import journal

MARGIN = 2  # a trial may cost this many times the mean so far
FREE_AT_ONCE = 8


class FinishFirst:
    """A `StopRule`. A trial of many steps that the cap cuts short is paid for and gives no result, so one starts only
    if what is left would see it and all the others through. `most_steps` bounds a trial until one has been seen."""

    def __init__(self, budget: Budget, trials: MemoryLimit, most_steps: int) -> None:
        self.budget, self.active, self.most_steps = budget, trials.active, most_steps
        self._spent_before, self._finished, self._were_free = budget.ledger.spent_usd, 0, False

    def may_start(self, run: str, trial: int) -> bool:
        if not (active := self.active.total()):
            return True
        budget = self.budget
        if self._finished:
            mean = (budget.ledger.spent_usd - budget.held_usd - self._spent_before) / self._finished
            allowance = MARGIN * mean + budget.largest_hold
        elif budget.has_reserved:
            allowance = self.most_steps * budget.largest_hold
        else:  # nothing has been bought yet, so only trials that came from the cache give a reason to go on
            return self._were_free and active < FREE_AT_ONCE
        return (active + 1) * allowance <= budget.left + budget.held_usd

    def observe(self, run: str, trial: int) -> Sequence[journal.Entry]:
        self._finished += self.budget.has_reserved
        self._were_free = not self.budget.has_reserved
        return ()
