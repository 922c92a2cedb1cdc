"""The race of one use case, with no I/O: who may go on, who is beaten and who has won.

A case is known by its place in the race's order."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations

from evalsweep.orchestrator.analysis.rounding import ALPHA, NOISE
from evalsweep.orchestrator.execution.ordering import Lead, Progress

STAKES = (0.04, 0.12, 0.25, 0.5, 0.8)  # small ones suit small differences
MOST_ERRORS = 0.1  # the share of cases on which a run may have erred, where its rival did not, and still drop it
SAFE = 3.0  # the wealth against every rival from which a run is likely enough to win to stand in for others

Pair = tuple[str, str]


class Bet:
    """Bets, case after case, that one run scores above another, with one purse for each stake.

    If it is no better, its mean wealth ever reaches `goal` with a chance of at most 1 / `goal` (Ville's
    inequality), however often that is looked at."""

    def __init__(self, goal: float) -> None:
        self.goal, self.purses, self.wealth, self.won = goal, [1.0] * len(STAKES), 1.0, False

    def settle(self, gain: float) -> None:
        if not self.won:
            self.purses = [purse * (1 + stake * gain) for purse, stake in zip(self.purses, STAKES, strict=True)]
            self.wealth = sum(self.purses) / len(STAKES)
            self.won = self.wealth >= self.goal

    @property
    def is_half_won(self) -> bool:
        return self.won or self.wealth**2 >= self.goal


class SuiteBet(Bet):
    """Bets that the gains on all of a suite's cases add up to more than 0. The cases are drawn without replacement,
    so what the first ones gained, the rest would have to lose, and the odds grow as the suite runs out."""

    def __init__(self, goal: float, cases: int) -> None:
        super().__init__(goal)
        self.total, self.left = 0.0, cases

    def settle(self, gain: float) -> None:
        fair = -self.total / self.left  # the mean of the rest, if the whole were 0
        self.total, self.left = self.total + gain, self.left - 1
        if self.total > self.left + NOISE:  # not even the loss of every case that is left could undo it
            self.won = True
        elif fair > -1:
            super().settle((gain - fair) / (1 + fair))


class Heat(ABC):
    """What both kinds of race share: the pace, and turning two runs' scores into a gain to bet on."""

    LEAD: Lead

    def __init__(self, runs: Sequence[str], cases: int, repeat: int) -> None:
        self.cases = cases
        self.live = {run: Progress(cases, self.LEAD.for_repeats(repeat)) for run in runs}
        self.compared = dict(self.live)  # these, and any dropped runs whose scores still matter
        self.winner: str | None = None
        self.unmeasured: set[int] = set()  # places that count in no mean, as nothing scores them
        self._threats: dict[str, set[str]] = {run: set() for run in runs}  # who is half way to beating each
        self._errors = Counter[Pair]()  # cases on which the first has no score, and the second has

    @property
    def is_decided(self) -> bool:
        return len(self.live) < 2

    def limit(self, run: str) -> int:
        """The run may start places under this. It keeps pace with its quickest rival, so that a slow one holds up no
        other pair's comparison. But once it is about to be beaten, only a rival with whom a drop is near counts."""
        if self.winner or len(self.live) < 2:
            return self.cases
        rivals = [rival for rival in self.live if rival != run]
        if not (threats := self._threats[run]).isdisjoint(rivals):
            rivals = [rival for rival in rivals if rival in threats or run in self._threats[rival]]
        return min(self.live[run].reach, max(self.live[rival].reach for rival in rivals))

    def finish(self, run: str, place: int, score: float) -> None:
        own = self.compared[run]
        for at in own.finish(place, score):
            for rival, other in self.compared.items():
                if other.unbroken > at and rival != run:
                    self._settle((run, rival), at, own.scores[at], other.scores[at])
                    self._settle((rival, run), at, other.scores[at], own.scores[at])

    def _settle(self, pair: Pair, place: int, first: float, second: float) -> None:
        """A run may err on just the cases that it would fail, so a missing score is the worst for each bet."""
        if math.isnan(first) and math.isnan(second):
            gain = None
        else:
            gain = (0.0 if math.isnan(first) else first) - (1.0 if math.isnan(second) else second)
            if math.isnan(first):
                self._errors[pair] += 1
        self._bet(pair, place, gain)

    def _note_threat(self, pair: Pair, is_one: bool) -> None:
        threats = self._threats[pair[1]]
        (threats.add if is_one and self._may_drop(*pair) else threats.discard)(pair[0])

    def _may_drop(self, winner: str, loser: str) -> bool:
        seen = min(self.compared[winner].unbroken, self.compared[loser].unbroken)
        return self._errors[winner, loser] <= MOST_ERRORS * seen

    def remove(self, run: str) -> None:
        del self.live[run], self.compared[run]

    @abstractmethod
    def _bet(self, pair: Pair, place: int, gain: float | None) -> None:
        """`gain` is the first run's score less the second's, or None if neither has one."""

    @abstractmethod
    def drops(self, started: Mapping[str, int]) -> list[Pair]:
        """Each newly beaten run with its winner. One that has `started` every case is left to finish."""


class PlainHeat(Heat):
    """Drops a run once another is known to be better on cases like these. The 5% covers every drop."""

    LEAD = Lead(32, 1 / 4)

    def __init__(self, runs: Sequence[str], groups: Sequence[str | None], repeat: int = 1) -> None:
        super().__init__(runs, len(groups), repeat)
        firsts: dict[str, int] = {}
        self._leads_group = [not group or firsts.setdefault(group, at) == at for at, group in enumerate(groups)]
        goal = len(runs) * (len(runs) - 1) / ALPHA  # so that no wrong drop at all is made in 95% of races
        # With groups there is a second bet, on one case of each, and both must be won.
        bets = 1 if all(self._leads_group) else 2
        self._bets = {pair: [Bet(goal) for _ in range(bets)] for pair in permutations(runs, 2)}
        self._winning: dict[Pair, None] = {}

    def _bet(self, pair: Pair, place: int, gain: float | None) -> None:
        if gain and abs(gain) > NOISE:
            bets = self._bets[pair]
            for bet in bets[: 2 if self._leads_group[place] else 1]:
                bet.settle(gain)
            self._note_threat(pair, all(bet.is_half_won for bet in bets))
            if all(bet.won for bet in bets):
                self._winning[pair] = None

    def drops(self, started: Mapping[str, int]) -> list[Pair]:
        found = []
        winning, self._winning = self._winning, {}
        for winner, loser in winning:
            if {winner, loser} <= self.live.keys() and started[loser] < self.cases and self._may_drop(winner, loser):
                self.remove(loser)
                found.append((loser, winner))
        return found


class WithinHeat(Heat):
    """Ends once one run is known to be within `margin` of the best on this suite.

    A run *beats* another if it is shown to score more, and *covers* it if it is shown to score at most `margin` less.
    The winner covers every run that is not beaten. So it is wrong only if a bet against the best run is wrongly won,
    and the 5% is shared among those alone."""

    LEAD = Lead(16, 1 / 8)

    def __init__(self, runs: Sequence[str], cases: int, margin: float, repeat: int = 1) -> None:
        super().__init__(runs, cases, repeat)
        self.margin = margin
        goal = (len(runs) - 1) / ALPHA
        self._beats = {pair: SuiteBet(goal, cases) for pair in permutations(runs, 2)}
        self._covers = {pair: SuiteBet(goal, cases) for pair in permutations(runs, 2)}
        self._beaten_by: dict[str, str] = {}
        self._looked_at = 0

    @property
    def is_decided(self) -> bool:
        return self.winner is not None

    def _bet(self, pair: Pair, place: int, gain: float | None) -> None:
        beats, is_measured = self._beats[pair], place not in self.unmeasured
        if gain is None:  # a case on which both erred is still part of the suite, and may go either way
            gain = -1.0 if is_measured else 0.0
        beats.settle(gain)
        self._covers[pair].settle(gain + self.margin * is_measured)
        self._note_threat(pair, beats.is_half_won)
        if beats.won and self._may_drop(*pair):
            self._beaten_by.setdefault(pair[1], pair[0])

    def remove(self, run: str) -> None:
        del self.live[run]
        if run in self._beaten_by:
            del self.compared[run]

    def drops(self, started: Mapping[str, int]) -> list[Pair]:
        evidence = sum(progress.unbroken for progress in self.live.values())
        is_over = evidence == self.cases * len(self.live)
        if abs(evidence - self._looked_at) < len(self.live) and not is_over:  # one look for each case is enough
            return []
        self._looked_at = evidence
        self.winner = self._find_winner(is_over)
        found = []
        for run in list(self.live):
            if run != self.winner and started[run] < self.cases and (by := self.winner or self._dropper(run)):
                self.remove(run)
                found.append((run, self._beaten_by.get(run, by)))
        return found

    def _unbeaten(self) -> list[str]:
        return [run for run in self.compared if run not in self._beaten_by]

    def _covers_all(self, run: str, rivals: Sequence[str]) -> bool:
        return all(run == rival or self._covers[run, rival].won for rival in rivals)

    def _leader(self, runs: Sequence[str]) -> str:
        """The one that is least behind any other."""

        def worst_gap(run: str) -> float:
            bets = (self._beats[run, rival] for rival in runs if rival != run)
            return min((bet.total / max(1, self.cases - bet.left) for bet in bets), default=0.0)

        return max(runs, key=worst_gap)

    def _find_winner(self, is_over: bool) -> str | None:
        unbeaten = self._unbeaten()
        if fitting := [run for run in self.live if self._covers_all(run, unbeaten)]:
            return self._leader(fitting)
        if is_over and len(self.unmeasured) < self.cases:  # one that scored no less than another covers all that it did
            best = self._leader(list(self.live))
            if all(self._beats[best, rival].total >= -NOISE * self.cases for rival in self.live if rival != best):
                return best
        return None

    def _dropper(self, run: str) -> str | None:
        """The run that can stand in for this one, and for those that were dropped unbeaten."""
        unbeaten = self._unbeaten()
        owed = [other for other in unbeaten if other == run or other not in self.live]
        heirs = [other for other in self.live if other != run and self._covers_all(other, owed)]
        if run in self._beaten_by:
            return next(iter(heirs), None)
        for heir in heirs:
            bets = (self._covers[heir, rival] for rival in unbeaten if rival != heir)
            if self._may_drop(heir, run) and all(bet.won or bet.wealth >= SAFE for bet in bets):
                return heir
        return None


class InStep:
    """Gives a heat its evidence a case at a time, once every run has that case. Which runs are dropped, and so which
    are gated, then depends on the scores alone. The price is that the slowest run sets the pace."""

    def __init__(self, heat: Heat) -> None:
        self.heat, self.live, self.unmeasured = heat, heat.live, heat.unmeasured
        self._arrived = {run: Progress(heat.cases, progress.lead) for run, progress in heat.live.items()}
        self._given = 0

    @property
    def winner(self) -> str | None:
        return self.heat.winner

    @property
    def is_decided(self) -> bool:
        return self.heat.is_decided

    def limit(self, run: str) -> int:
        """The last case waits for as long as the run may be dropped, so that a dropped run is never whole."""
        if self.is_decided or len(self.live) < 2:
            return self.heat.cases
        reach = min(self._arrived[one].reach for one in self.live)
        return reach if self.live[run].reach >= self.heat.cases else min(reach, self.heat.cases - 1)

    def finish(self, run: str, place: int, score: float) -> None:
        self._arrived[run].finish(place, score)

    def remove(self, run: str) -> None:
        arrived = self._arrived[run]
        for place in range(self._given, arrived.unbroken):  # its scores may still matter
            self.heat.finish(run, place, arrived.scores[place])
        self.heat.remove(run)

    def drops(self, started: Mapping[str, int]) -> list[Pair]:
        """In place of what has `started`, it goes by what would have, had the replies come in order."""
        found: list[Pair] = []
        while not self.is_decided and all(self._arrived[run].unbroken > self._given for run in self.live):
            for run in self.live:
                self.heat.finish(run, self._given, self._arrived[run].scores[self._given])
            self._given += 1
            found += self.heat.drops({run: progress.reach for run, progress in self.live.items()})
        return found
