"""Spends a cost cap so that what it buys can be used: whole trials, and about the same cases of each run."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.budget import Budget
from evalsweep.orchestrator.calls.requests import request_for
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.records.agents import MAX_STEPS
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.plan import RunPlan
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import ELSEWHERE, ERROR, PENDING, Tally
from evalsweep.providers.records import Request

MARGIN = 2  # a trial may cost this many times its model's mean so far


def first_request(state: SweepState, run: RunPlan) -> Request:
    """To tell what a run's calls may cost, before it has made any."""
    with suppress(EvalsError):  # a runaway template, which is its own trial's error
        return request_for(state.plan, run, state.sweep.case_at(run.use_case, 0)) or Request([])
    return Request([])


class Levels:
    """How far each model has come. All take the cases in one order, so equal shares are the same cases."""

    def __init__(self, state: SweepState) -> None:
        self.tallies: dict[str, list[Tally]] = {}  # by model
        self.begun: dict[str, int] = {}  # trials, by run
        self._total: dict[str, int] = {}
        for run, tally in state.tallies.items():
            self.tallies.setdefault(tally.run.model, []).append(tally)
            self._total[run] = len(tally.status) - tally.status.count(ELSEWHERE)
            self.begun[run] = self._total[run] - tally.status.count(PENDING) - tally.status.count(ERROR)

    def _counts(self, model: str) -> tuple[int, int]:
        runs = [tally.run.id for tally in self.tallies[model] if not tally.is_cut_off]
        return sum([self.begun[run] for run in runs]), sum([self._total[run] for run in runs])

    def share(self, model: str) -> float:
        """Of its trials, those that have begun."""
        begun, total = self._counts(model)
        return begun / total if total else 1.0

    def owed(self, model: str, usd: Callable[[str], float]) -> float:
        """What it would cost to bring the others up to this model, at `usd` for a trial of each."""
        share, counts = self.share(model), ((name, *self._counts(name)) for name in self.tallies if name != model)
        return sum(usd(name) * behind for name, begun, total in counts if (behind := int(share * total) - begun) > 0)


class CapRule:
    """A `StopRule`, and the last to be asked, since it takes a trial that it lets go to have started.

    A trial starts only if what is left would see the started ones through and bring the other models up to it. So a
    cap that is far off holds nothing back. `active` counts each model's trials under way."""

    def __init__(self, state: SweepState, budget: Budget, active: Counter[str]) -> None:
        self.plan, self.budget, self.active, self.levels = state.plan, budget, active, Levels(state)
        self._tallies = state.tallies
        self._steps = max((one.max_steps or MAX_STEPS for one in self.plan.use_cases if one.multi_step), default=0)
        self._guess = {
            model: max(self._worst(state, one.run) for one in runs) for model, runs in self.levels.tallies.items()
        }
        self._spent_before = {model: self._spent(model) for model in self._guess}
        self._bought: Counter[str] = Counter()  # finished trials by model; the cache's would make the mean too low
        self._mean: dict[str, float] = {}
        self._waiting: dict[str, Tally] = {}  # the run whose trial was last refused, by model

    def _worst(self, state: SweepState, run: RunPlan) -> float:
        """Of one call to each model that a trial asks."""
        request, user = first_request(state, run), self.plan.use_cases[run.use_case].user
        asked = [*([] if run.source else [run.model]), *self.plan.judges, *([user.model] if user else [])]
        return sum(pricing.worst_cost(self.plan.models[name], request) or 0.0 for name in asked)

    def _spent(self, model: str) -> float:
        return sum(tally.known_usd for tally in self.levels.tallies[model])

    def may_start(self, trial: Trial) -> bool:
        model = trial.run.model
        self._waiting.pop(model, None)
        is_free = not self._guess[model] or not (trial.needs_call or self.plan.judges)
        if is_free or self._fits(model) or (not self.active.total() and self._is_next(model)):
            self.levels.begun[trial.run.id] += 1
            return True
        self._waiting[model] = self._tallies[trial.run.id]
        return False

    def _fits(self, model: str) -> bool:
        """The budget runs out while it still holds the worst case of one call."""
        hold = self.budget.largest_hold
        between_steps = hold if self._steps else 0.0  # a trial that has to wait there may never go on
        started = sum(count * (self._usd(name) + between_steps) for name, count in self.active.items() if count)
        own = max(self._usd(model) + between_steps, hold)
        return started + own + self.levels.owed(model, self._usd) <= self.budget.left + self.budget.held_usd

    def _usd(self, model: str) -> float:
        """What to allow for one trial."""
        return MARGIN * self._mean[model] if model in self._mean else max(1, self._steps) * self._guess[model]

    def _is_next(self, model: str) -> bool:
        """The last of the money goes to one trial at a time, of the model that is furthest behind."""
        share = self.levels.share(model)
        return all(tally.is_cut_off or self.levels.share(name) >= share for name, tally in self._waiting.items())

    def observe(self, run: str, trial: int) -> Sequence[journal.Entry]:
        model = self._tallies[run].run.model
        spent = self._spent(model) - self._spent_before[model]
        if spent and (self._tallies[run].was_bought(trial) or self.plan.judges):
            self._bought[model] += 1
            self._mean[model] = spent / self._bought[model]
        return ()
