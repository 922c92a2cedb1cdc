"""The seeded order in which a stop rule has the cases taken, and how far a run has got in it."""

import random
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from evalsweep.orchestrator.store.tally import ERROR, PENDING, UNSCORED, Tally

SEED = 20261225
OVERTAKE = 8  # leads' worth of cases that may start while one slow call holds up the evidence


def case_order(cases: int) -> list[int]:
    order = list(range(cases))
    random.Random(SEED).shuffle(order)
    return order


@dataclass(frozen=True)
class Lead:
    """How many cases may be under way beyond those that are done. They are wasted if the rule then stops."""

    least: int
    share: float  # of those done, once that is more

    def for_repeats(self, repeat: int) -> "Lead":
        return Lead(max(4, -(-self.least // repeat)), self.share)


class Progress:
    """One run's scores, by place in the order."""

    def __init__(self, cases: int, lead: Lead) -> None:
        self.lead = lead
        self.scores = array("d", [0.0]) * cases  # NaN for a case that has no score
        self._is_done = bytearray(cases + 1)
        self.done = 0
        self.unbroken = 0  # cases done with no gap before them. Only these are evidence, so speed can't bias it.
        self.reach = lead.least  # places under this may start. It is past the first gap, so nothing can deadlock.

    def finish(self, place: int, score: float) -> range:
        """Returns the places that have now become evidence."""
        self.scores[place], self._is_done[place] = score, True
        first, self.unbroken = self.unbroken, self._is_done.index(False, self.unbroken)
        self.done += 1
        ahead = max(self.lead.least, int(self.done * self.lead.share))
        self.reach = min(self.done + ahead, self.unbroken + OVERTAKE * ahead)
        return range(first, self.unbroken)


class CaseWatch:
    """Tells when all the repeats of one of a run's cases have ended. An error of an earlier process is tried again."""

    def __init__(self, tally: Tally, order: Sequence[int]) -> None:
        self.tally, self.order, self.repeat = tally, order, tally.plan.repeat
        self._places = array("i", sorted(range(len(order)), key=order.__getitem__))
        statuses = (tally.status[self.trials(place)] for place in range(len(order)))
        self._left = array("i", (found.count(PENDING) + found.count(ERROR) * (not tally.dropped) for found in statuses))

    def place(self, trial: int) -> int:
        return self._places[trial // self.repeat]

    def trials(self, place: int) -> slice:
        return slice(self.order[place] * self.repeat, (self.order[place] + 1) * self.repeat)

    def finished(self) -> list[int]:
        return [place for place, left in enumerate(self._left) if not left]

    def completes(self, trial: int) -> bool:
        """Call it once for each trial that ends."""
        self._left[place := self.place(trial)] -= 1
        return not self._left[place]

    def score(self, place: int) -> float:
        """NaN if any repeat is an error or has no scorer. One that only checks apply to scores 1 by passing them."""
        trials = self.trials(place)
        scores = zip(self.tally.only_checked[trials], self.tally.scores[trials], strict=True)
        return sum(passed or score for passed, score in scores) / self.repeat

    def is_unscored(self, place: int) -> bool:
        """Whether the case is left out of the run's score, though it is no error."""
        return UNSCORED in self.tally.status[self.trials(place)]
