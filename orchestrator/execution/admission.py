"""Under a cost cap, lets the trials that have started finish before more start."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.execution.memory import MemoryLimit
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.state import SweepState

MARGIN = 2  # a trial may cost this many times its model's mean so far
FREE_AT_ONCE = 8


class FinishFirst:
    """A `StopRule`. A trial of many steps that the cap cuts short is paid for and gives no result, so one starts only
    if what is left would see it and all the others through. `most_steps` bounds a trial until one has been seen."""

    def __init__(self, state: SweepState, budget: Budget, trials: MemoryLimit, most_steps: int) -> None:
        self.tallies, self.budget, self.active, self.most_steps = state.tallies, budget, trials.active, most_steps
        self._spent_before = defaultdict(float, {run: tally.known_usd for run, tally in self.tallies.items()})
        self._bought: Counter[str] = Counter()  # finished trials by model; the cache's would make the mean too low
        self._mean: dict[str, float] = {}
        self._were_free = False
        self._finished: Counter[str] = Counter()
        self._waiting: dict[str, str] = {}  # the run whose trial was last refused, by model

    def may_start(self, run: str, trial: int) -> bool:
        model = self.tallies[run].run.model
        self._waiting.pop(model, None)
        if self.active.total() and not (self._fits(model) and self._is_next(model)):
            self._waiting[model] = run
        return model not in self._waiting

    def _fits(self, model: str) -> bool:
        if not self.budget.has_reserved:  # only trials that came from the cache give a reason to go on
            return self._were_free and self.active.total() < FREE_AT_ONCE
        needed = sum(count * self._allowance(name) for name, count in self.active.items()) + self._allowance(model)
        return needed <= self.budget.left + self.budget.held_usd

    def _is_next(self, model: str) -> bool:
        """A model that is behind and waits for money goes first, or one model would spend the whole cap."""
        begun = self._finished + self.active if self._waiting else self._finished
        return not any(
            begun[name] < begun[model] for name, run in self._waiting.items() if not self.tallies[run].is_cut_off
        )

    def _allowance(self, model: str) -> float:
        hold = self.budget.largest_hold
        return MARGIN * self._mean[model] + hold if model in self._mean else self.most_steps * hold

    def observe(self, run: str, trial: int) -> Sequence[journal.Entry]:
        self._were_free = not self.budget.has_reserved
        model = self.tallies[run].run.model
        self._finished[model] += 1
        self._bought[model] += self.tallies[run].was_bought(trial)
        if bought := self._bought[model]:
            runs = (tally for tally in self.tallies.values() if tally.run.model == model)
            self._mean[model] = sum(tally.known_usd - self._spent_before[tally.run.id] for tally in runs) / bought
        return ()
