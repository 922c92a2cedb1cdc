"""Drops runs that another run has beaten. Runs race only against those of their own use case."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE
from evalsweep.orchestrator.store.journal import Dropped
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import ERROR, PENDING

SEED = 20261225
STAKES = (0.04, 0.12, 0.25, 0.5, 0.8)  # small ones suit small differences
LEAD = 32  # trials that a run may always be ahead by; later it is a quarter of those done
OVERTAKE = 8  # leads' worth of cases that may start while one slow call holds up the evidence
MOST_ERRORS = 0.1  # the share of cases on which a run may have erred, where its rival did not, and still drop it


def case_order(cases: int) -> list[int]:
    order = list(range(cases))
    random.Random(SEED).shuffle(order)
    return order


class Bet:
    """Bets, case after case, that one run scores above another, with one purse for each stake.

    If it is no better, its mean wealth ever reaches `goal` with a chance of at most 1 / `goal` (Ville's
    inequality), however often that is looked at."""

    def __init__(self, goal: float) -> None:
        self.goal, self.purses, self.won = goal, [1.0] * len(STAKES), False

    def settle(self, difference: float) -> None:
        if not self.won:
            self.purses = [purse * (1 + stake * difference) for purse, stake in zip(self.purses, STAKES, strict=True)]
            self.won = sum(self.purses) >= self.goal * len(STAKES)


@dataclass
class Entrant:
    """How far one run has got in its heat."""

    scores: list[float | None]  # in the race's order: None until a case is done, and NaN if it has no score
    done: int = 0
    unbroken: int = 0  # cases done with no gap before them. Only these are evidence, so speed can't bias it.


class Heat:
    """The race of one use case, with no I/O. A case is known by its place in the race's order."""

    def __init__(self, runs: Sequence[str], groups: Sequence[str | None], repeat: int = 1) -> None:
        self.cases, self.lead = len(groups), max(4, math.ceil(LEAD / repeat))
        self.live = {run: Entrant([None] * self.cases) for run in runs}
        self.limit = self.lead  # places under this may start
        firsts: dict[str, int] = {}
        self._leads_group = [not group or firsts.setdefault(group, at) == at for at, group in enumerate(groups)]
        goal = len(runs) * (len(runs) - 1) / ALPHA  # so that no wrong drop at all is made in 95% of races
        # With groups there is a second bet, on one case of each, and both must be won.
        bets = 1 if all(self._leads_group) else 2
        self._bets = {pair: [Bet(goal) for _ in range(bets)] for pair in permutations(runs, 2)}
        self._winning: dict[tuple[str, str], None] = {}
        self._errors = Counter[tuple[str, str]]()  # cases on which the first has no score, and the second has

    def finish(self, run: str, place: int, score: float) -> None:
        entrant = self.live[run]
        entrant.scores[place] = score
        entrant.done += 1
        while entrant.unbroken < self.cases and (own := entrant.scores[entrant.unbroken]) is not None:
            for rival, other in self.live.items():
                if other.unbroken > entrant.unbroken:
                    self._settle(run, rival, entrant.unbroken, own, other.scores[entrant.unbroken] or 0.0)
            entrant.unbroken += 1
        self._move_limit()

    def _settle(self, run: str, rival: str, place: int, own: float, other: float) -> None:
        """A run may err on just the cases that it would fail, so a missing score is the worst for each bet."""
        if math.isnan(own) and math.isnan(other):
            return
        for pair, first, second in (((run, rival), own, other), ((rival, run), other, own)):
            if math.isnan(first):
                self._errors[pair] += 1
            gain = (0.0 if math.isnan(first) else first) - (1.0 if math.isnan(second) else second)
            if abs(gain) > NOISE:
                for bet in self._bets[pair][: 2 if self._leads_group[place] else 1]:
                    bet.settle(gain)
                if all(bet.won for bet in self._bets[pair]):
                    self._winning[pair] = None

    def drops(self, started: Mapping[str, int]) -> list[tuple[str, str]]:
        """Each newly beaten run with its winner. One that has `started` every case is left to finish."""
        found = []
        winning, self._winning = self._winning, {}
        for winner, loser in winning:
            if winner not in self.live or loser not in self.live or started[loser] >= self.cases:
                continue
            if self._errors[winner, loser] <= MOST_ERRORS * min(self.live[run].unbroken for run in (winner, loser)):
                self.remove(loser)
                found.append((loser, winner))
        return found

    def remove(self, run: str) -> None:
        del self.live[run]
        self._move_limit()

    def _move_limit(self) -> None:
        """Always past the first case that some run has yet to finish, so the race can't deadlock."""
        if len(self.live) < 2:
            self.limit = self.cases
            return
        done = min(entrant.done for entrant in self.live.values())
        lead = max(self.lead, done // 4)
        self.limit = min(done + lead, min(entrant.unbroken for entrant in self.live.values()) + OVERTAKE * lead)


class Race:
    """The scheduler's rule for `--race`. It holds nothing that the state can't give back,
    so a resumed race goes on where it stopped."""

    def __init__(self, state: SweepState) -> None:
        self.state, self.repeat = state, state.plan.repeat
        self._heats: dict[str, Heat] = {}
        self._places: dict[str, list[int]] = {}  # of each case in the snapshot
        self._left: dict[str, list[int]] = {}  # trials of each case that are yet to end in this process
        self._started: dict[str, int] = {}
        for position in range(len(state.plan.use_cases)):
            if len(runs := [run.id for run in state.plan.runs if run.use_case == position]) > 1:
                self._enter(runs)

    def _enter(self, runs: list[str]) -> None:
        groups = self.state.tallies[runs[0]].labels.groups
        order = case_order(len(groups))
        heat = Heat(runs, [groups[position] for position in order], self.repeat)
        places = sorted(range(len(order)), key=order.__getitem__)
        for run in runs:
            tally = self.state.tallies[run]
            self._heats[run], self._places[run], self._started[run] = heat, places, 0
            if tally.dropped:
                heat.remove(run)
                continue
            statuses = (tally.status[self._trials(position)] for position in range(len(order)))
            self._left[run] = [found.count(PENDING) + found.count(ERROR) for found in statuses]
            for place, position in enumerate(order):
                if not self._left[run][position]:
                    heat.finish(run, place, self._score(run, position))
                    self._started[run] = place + 1

    def _trials(self, position: int) -> slice:
        return slice(position * self.repeat, (position + 1) * self.repeat)

    def _score(self, run: str, position: int) -> float:
        """NaN if any repeat is an error or has no scorer. One that only checks apply to scores 1 by passing them."""
        tally, trials = self.state.tallies[run], self._trials(position)
        scores = zip(tally.only_checked[trials], tally.scores[trials], strict=True)
        return sum(passed or score for passed, score in scores) / self.repeat

    def may_start(self, run: str, trial: int) -> bool:
        """False while this run is too far ahead of its rivals. Asked again after each result."""
        if run not in self._heats:
            return True
        place = self._places[run][trial // self.repeat]
        if place >= self._heats[run].limit:
            return False
        self._started[run] = max(self._started[run], place + 1)
        return True

    def observe(self, run: str, trial: int) -> list[Dropped]:
        """Called once the trial's result is in the state. Returns the runs that are now beaten."""
        heat, position = self._heats.get(run), trial // self.repeat
        if heat is None or run not in heat.live or len(heat.live) < 2:
            return []
        self._left[run][position] -= 1
        if not self._left[run][position]:
            heat.finish(run, self._places[run][position], self._score(run, position))
        return [Dropped(loser, winner) for loser, winner in heat.drops(self._started)]
