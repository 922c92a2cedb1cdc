"""The scorer `mean`, which decides for several scorers at once."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.results import Score, Share
from evalsweep.orchestrator.scoring.base import Scorer, Verdict

Scored = tuple[Scorer, Score]
DEEPEST = 16  # means within each other


class Mean(Scorer, tag="mean", kw_only=True):
    """The weighted mean of the scorers that name it as `in_mean`, or with no name of all the case's. They then count
    only through it. It passes at `threshold`, or with none if they all pass."""

    threshold: Share | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.of or self.extract or self.transform:
            raise ValueError("A mean reads other scores, so it takes no `of`, `extract` or `transform`.")
        if self.in_mean and not self.name:
            raise ValueError("A mean with no `name` is of all the case's scorers, so it can't be in another.")

    def verdict(self, members: Sequence[Scored]) -> Verdict:
        weights = [scorer.weight for scorer, _ in members]
        weights = weights if any(weights) else [1.0] * len(weights)
        shares = (weight * (score.score or 0.0) for weight, (_, score) in zip(weights, members, strict=True))
        mean = min(1.0, reduce(add, shares) / reduce(add, weights))  # `sum` rounds differently from Python 3.12 on
        if self.threshold is not None:
            return Verdict(mean, f"the mean is {mean:.3g}; {self.threshold:g} passes", mean >= self.threshold)
        failed = [score.name for scorer, score in members if scorer.required and not score.passed]
        return Verdict(mean, f"{', '.join(failed)} failed" if failed else "all its scorers pass", not failed)


def parent_of(scorer: Scorer, scorers: Sequence[Scorer]) -> Mean | None:
    """The mean through which a scorer counts."""
    return next(
        (one for one in scorers if isinstance(one, Mean) and one.name == scorer.in_mean and one is not scorer), None
    )


def inner_first(scorers: Sequence[Scorer]) -> list[Mean]:
    """The means, each before the one that it is within. Raises `EvalsError` if they don't nest."""

    def refuse(message: str) -> EvalsError:
        return EvalsError("invalid_config", message, "Give each mean a name of its own, and name it as `in_mean`.")

    def depth(scorer: Scorer) -> int:
        for count in range(DEEPEST + 1):
            if (parent := parent_of(scorer, scorers)) is None:
                if scorer.in_mean:
                    raise refuse(f"A scorer has `in_mean: {scorer.in_mean}`, but the case has no mean of that name.")
                return count
            scorer = parent
        raise refuse(f"Two means are within each other or both have no name, or means are over {DEEPEST} deep.")

    depths = [(depth(scorer), scorer) for scorer in scorers]
    means = [one for _, one in sorted(depths, key=lambda pair: -pair[0]) if isinstance(one, Mean)]
    if len({mean.name for mean in means}) < len(means):
        raise refuse("Two means have the same name.")
    return means
