"""Drops runs that another run has beaten. Runs race only against those of their own use case."""

from evalsweep.orchestrator.execution.heats import Heat, InStep, Pair, PlainHeat, WithinHeat
from evalsweep.orchestrator.execution.ordering import CaseWatch, case_order
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.store.journal import Decision, Dropped, Stopped, Won
from evalsweep.orchestrator.store.state import SweepState


class Race:
    """The scheduler's rule for `--race`. It holds nothing that the state can't give back,
    so a resumed race goes on where it stopped."""

    def __init__(self, state: SweepState) -> None:
        self.state, self.plan = state, state.plan
        self._heats: dict[str, Heat | InStep] = {}
        self._watches: dict[str, CaseWatch] = {}
        self._started: dict[str, int] = {}
        self._overdue: list[Decision] = []
        for position in range(len(self.plan.use_cases)):
            runs = [run.id for run in self.plan.runs if run.use_case == position]
            if len(runs) > 1 and position not in state.won:
                self._take_up(runs, position)

    def order(self, use_case: int) -> list[int]:
        return case_order(self.plan.use_cases[use_case].cases)

    def _take_up(self, runs: list[str], use_case: int) -> None:
        dropped = {run for run in runs if self.state.tallies[run].dropped}
        heat = self._enter(runs, use_case)
        if isinstance(heat, InStep):  # the same results lead to the same drops, unless errors have been mended since
            drops = heat.drops(self._started)
            if dropped <= {loser for loser, _ in drops}:
                self._overdue += self._decisions(heat, [pair for pair in drops if pair[0] not in dropped])
                return
            heat = self._enter(runs, use_case)
        for run in dropped:
            heat.remove(run)
        self._overdue += self._decisions(heat, heat.drops(self._started))

    def _enter(self, runs: list[str], use_case: int) -> Heat | InStep:
        """A heat that has been given the results so far."""
        tallies, repeat, order = self.state.tallies, self.plan.repeat, self.order(use_case)
        bets: Heat
        if self.plan.within is None:
            bets = PlainHeat(runs, [tallies[runs[0]].grouping.groups[position] for position in order], repeat)
        else:
            bets = WithinHeat(runs, len(order), self.plan.within, repeat)
        heat = InStep(bets) if self.plan.use_cases[use_case].gate else bets
        for run in runs:
            self._heats[run], self._watches[run], self._started[run] = heat, CaseWatch(tallies[run], order), 0
            for place in self._watches[run].finished():
                self._finish(run, place)
                self._started[run] = place + 1
        return heat

    def _finish(self, run: str, place: int) -> None:
        heat, watch = self._heats[run], self._watches[run]
        if watch.is_unscored(place):
            heat.unmeasured.add(place)
        heat.finish(run, place, watch.score(place))

    def may_start(self, trial: Trial) -> bool:
        """False while this run is too far ahead of its rivals."""
        run = trial.run.id
        if run not in self._heats or (place := self._watches[run].place(trial.number)) < self._started[run]:
            return True
        if place >= self._heats[run].limit(run):
            return False
        self._started[run] = place + 1
        return True

    def observe(self, run: str, trial: int) -> list[Decision]:
        """Returns the runs that are now beaten, and any winner."""
        heat, watch = self._heats.get(run), self._watches.get(run)
        if not heat or not watch or run not in heat.live or heat.is_decided or not watch.completes(trial):
            return []
        self._finish(run, watch.place(trial))
        return self._decisions(heat, heat.drops(self._started))

    def overdue(self) -> list[Decision]:
        """What the results of an earlier process have settled, where it was killed before it could say so."""
        return self._overdue

    def _decisions(self, heat: Heat | InStep, drops: list[Pair]) -> list[Decision]:
        decisions: list[Decision] = [Dropped(loser, winner) for loser, winner in drops]
        if winner := heat.winner:
            cases, use_case = heat.live[winner].unbroken, self.plan.use_cases[self.plan.run(winner).use_case]
            if not use_case.gate and self._started[winner] < use_case.cases:  # a gate is decided on a whole run
                decisions.append(Stopped(winner, cases))
            decisions.append(Won(winner, cases))  # last, since a resume takes up no race that has one
        return decisions
