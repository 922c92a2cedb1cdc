"""Drops runs that another run has beaten. Runs race only against those of their own use case."""

from evalsweep.orchestrator.execution.heats import Heat, PlainHeat, WithinHeat
from evalsweep.orchestrator.execution.ordering import CaseWatch, case_order
from evalsweep.orchestrator.store.journal import Decision, Dropped, Stopped, Won
from evalsweep.orchestrator.store.state import SweepState


class Race:
    """The scheduler's rule for `--race`. It holds nothing that the state can't give back,
    so a resumed race goes on where it stopped."""

    def __init__(self, state: SweepState) -> None:
        self.state, self.plan = state, state.plan
        self._heats: dict[str, Heat] = {}
        self._watches: dict[str, CaseWatch] = {}
        self._started: dict[str, int] = {}
        for position in range(len(self.plan.use_cases)):
            runs = [run.id for run in self.plan.runs if run.use_case == position]
            if len(runs) > 1 and position not in state.won:
                self._enter(runs, self.order(position))

    def order(self, use_case: int) -> list[int]:
        return case_order(self.plan.use_cases[use_case].cases)

    def _enter(self, runs: list[str], order: list[int]) -> None:
        tallies, repeat = self.state.tallies, self.plan.repeat
        heat: Heat
        if self.plan.within is None:
            heat = PlainHeat(runs, [tallies[runs[0]].labels.groups[position] for position in order], repeat)
        else:
            heat = WithinHeat(runs, len(order), self.plan.within, repeat)
        for run in runs:
            self._heats[run], self._watches[run], self._started[run] = heat, CaseWatch(tallies[run], order), 0
            for place in self._watches[run].finished():
                self._finish(run, place)
                self._started[run] = place + 1
        for run in runs:
            if tallies[run].dropped:
                heat.remove(run)

    def _finish(self, run: str, place: int) -> None:
        heat, watch = self._heats[run], self._watches[run]
        if watch.is_unscored(place):
            heat.unmeasured.add(place)
        heat.finish(run, place, watch.score(place))

    def may_start(self, run: str, trial: int) -> bool:
        """False while this run is too far ahead of its rivals. Asked again after each result."""
        if run not in self._heats or (place := self._watches[run].place(trial)) < self._started[run]:
            return True
        if place >= self._heats[run].limit(run):
            return False
        self._started[run] = place + 1
        return True

    def observe(self, run: str, trial: int) -> list[Decision]:
        """Called once the trial's result is in the state. Returns the runs that are now beaten, and any winner."""
        heat, watch = self._heats.get(run), self._watches.get(run)
        if not heat or not watch or run not in heat.live or heat.is_decided or not watch.completes(trial):
            return []
        self._finish(run, watch.place(trial))
        return self._decide(heat)

    def overdue(self) -> list[Decision]:
        """What the results of an earlier process have settled, where it was killed before it could say so."""
        return [decision for heat in dict.fromkeys(self._heats.values()) for decision in self._decide(heat)]

    def _decide(self, heat: Heat) -> list[Decision]:
        decisions: list[Decision] = [Dropped(loser, winner) for loser, winner in heat.drops(self._started)]
        if winner := heat.winner:
            cases = heat.live[winner].unbroken
            needs_all = self.plan.use_cases[self.plan.run(winner).use_case].gate  # a gate is decided on a whole run
            if not needs_all and self._started[winner] < heat.cases:
                decisions.append(Stopped(winner, cases))
            decisions.append(Won(winner, cases))  # last, since a resume takes up no race that has one
        return decisions
