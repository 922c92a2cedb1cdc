"""The class of a golden, and the class that an output predicts: what the first scorer made of each."""

from collections.abc import Callable, Iterable, Sequence

from evalsweep.orchestrator.metrics.names import NoValue
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.scoring import parts, patterns
from evalsweep.orchestrator.scoring.base import Scorer, golden_items
from evalsweep.orchestrator.scoring.grader import scorers_for
from evalsweep.providers.records import Json

MOST_CLASSES = 1000


class Classes:
    """The different goldens of some cases. A case has no class if it has no single golden for its first scorer."""

    def __init__(self, cases: Iterable[Case], configured: list[Json]) -> None:
        self.names: list[str] = []  # as the scorer spells them, so that runs agree, but with a golden's capitals
        self.goldens: list[int] = []  # for each case, a position in `names`, or -1
        self._scorers: list[Scorer | None] = []
        self._positions: dict[str, int] = {}
        for case in cases:
            scorer, golden = _first_scorer(case, configured)
            self._scorers.append(scorer)
            self.goldens.append(self._add(scorer, golden) if scorer else -1)
        if not self.names:
            kinds = "exact, contains, multiple-choice or number"
            scorer_needed = f"a first scorer that is {kinds}, with no `value`, `negate` or `transform`"
            raise NoValue(f"no case has a class, which takes one golden and {scorer_needed}")

    def _add(self, scorer: Scorer, name: str) -> int:
        if (key := scorer.class_of(name, is_golden=True) or name) not in self._positions:
            if len(self.names) == MOST_CLASSES:
                raise NoValue(f"the goldens are over {MOST_CLASSES:,} different classes")
            self._positions[key] = len(self.names)
            self.names.append(name if name.casefold() == key.casefold() else key)
        return self._positions[key]

    def predicted(self, case: int, result: Result, trial: Callable[[], Json]) -> int:
        """A position in `names`, or the one after the last for an output that is no class.

        `case` is the case's position, and `trial` gives what `of` selects from."""
        scorer, is_right, other = self._scorers[case], result.scores[0].score == 1, len(self.names)
        assert scorer
        if is_right and scorer.type != "contains":
            return self.goldens[case]
        text = _compared(scorer, result, trial)
        if (key := None if text is None else scorer.class_of(text, is_golden=False)) is None:
            return other
        found = self._positions.get(key)
        if found is None and scorer.type == "contains":  # "not spam" holds "spam", but is a class itself
            found = self.goldens[case] if is_right else self._sole_class_in(key)
        return other if found is None or (found == self.goldens[case] and not is_right) else found

    def _sole_class_in(self, text: str) -> int | None:
        held = [key for key in self._positions if key in text]
        longest = max(held, key=len, default="")
        return self._positions[longest] if held and all(key in longest for key in held) else None


def _first_scorer(case: Case, configured: list[Json]) -> tuple[Scorer | None, str]:
    """With the golden that it compares."""
    scorers = scorers_for(case, configured)
    scorer = scorers[0][1] if scorers and case.expected is not None else None
    if not (scorer and scorer.reads_classes) or getattr(scorer, "value", None) is not None:
        return None, ""
    if scorer.negate or scorer.transform:  # a transform is code, which reading a run never starts
        return None, ""
    first, *others = scorer.variants(case)
    return (None, "") if others or golden_items(first) else (scorer, (first.expected or "").strip())


def _compared(scorer: Scorer, result: Result, trial: Callable[[], Json]) -> str | None:
    text = result.output or ""
    if scorer.of is not None:
        if (found := parts.select(scorer.of, trial())) is None:
            return None
        text = parts.readable(found)
    try:
        return text if scorer.extract is None else patterns.last_match(scorer.extract, text, patterns.DEADLINE)
    except (TimeoutError, MemoryError):
        raise NoValue(f"`extract` ran for over {patterns.DEADLINE:g} s on case '{result.case}'") from None


def position_of(name: str, classes: Sequence[str]) -> int | None:
    """Of a class as a person or another run spells it. Case matters only where two classes differ in nothing else."""
    if name in classes:
        return classes.index(name)
    alike = [position for position, other in enumerate(classes) if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None
