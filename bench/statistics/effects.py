"""How often the effects of `compare grid` are wrong: `python -m bench.statistics effects`.

Each design is a whole grid, whose cases share a difficulty across runs. Some settings move the chance of a pass."""

import numpy as np
from scipy.special import expit

from evalsweep.orchestrator.analysis.effects import mean_of
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import ALPHA
from evalsweep.orchestrator.analysis.significance import holm

DESIGNS, ROUNDS, POPULATION = 24, 150, 20_000


def design(seed: int) -> tuple[str, float, float]:
    """Its description, how often an interval held the true effect, and how often any idle setting got a verdict."""
    random = np.random.RandomState(seed)
    shape = tuple(random.choice([2, 2, 3], random.randint(2, 4)))
    cases, size = random.choice([20, 50, 200]), random.choice([1, 1, 5])
    noise = random.choice(["own", "shared"])  # with shared luck, as at temperature 0, a case passes in all runs or none
    # The first setting is idle. The others help some cases and hurt others, and the last two interact.
    logits = random.normal(random.uniform(-1, 3), random.uniform(0.5, 3), (POPULATION, *[1] * len(shape)))
    for axis in range(1, len(shape)):
        along = [POPULATION, *(count if at == axis else 1 for at, count in enumerate(shape))]
        logits = logits + random.normal(random.normal(0, 0.5, along[1:]), 0.7, along)
    chances = np.broadcast_to(expit(logits + random.normal(0, 0.5, shape[1:])), (POPULATION, *shape))
    contrasts = [(axis, value) for axis, count in enumerate(shape) for value in range(1, count)]

    def changes(table: np.ndarray, axis: int, value: int) -> np.ndarray:
        return (table.take(value, axis + 1) - table.take(0, axis + 1)).reshape(len(table), -1)

    truths, groups = [changes(chances, *one).mean() for one in contrasts], [f"g{n // size}" for n in range(cases)]
    held = alarms = 0
    for _ in range(ROUNDS):
        drawn = chances[random.randint(POPULATION, size=cases // size).repeat(size)]
        luck = random.rand(*drawn.shape)
        if noise == "shared":
            luck = np.where(random.rand(*drawn.shape) < 0.8, random.rand(cases, *[1] * len(shape)), luck)
        passes = (luck < drawn).astype(float)
        found = [mean_of([Difference.of(pair, groups) for pair in changes(passes, *one).T]) for one in contrasts]
        held += sum(one.ci[0] <= truth <= one.ci[1] for one, truth in zip(found, truths, strict=True))
        corrected = holm([one.p_value for one in found], len(found))
        alarms += any(p < ALPHA for p, (axis, _) in zip(corrected, contrasts, strict=True) if axis == 0)
    name = f"{'x'.join(map(str, shape))}, {cases} cases in groups of {size}, {noise} luck"
    return name, held / (ROUNDS * len(contrasts)), alarms / ROUNDS


def effects() -> None:
    rows = [design(seed) for seed in range(DESIGNS)]
    for name, held, alarms in rows:
        print(f"{name:50} interval held {held:6.1%}, false verdicts {alarms:5.1%}")
    _, held_all, alarms_all = zip(*rows, strict=True)
    print(f"interval held: {np.mean(held_all):.1%} on average, {min(held_all):.1%} at worst")
    print(f"false verdicts: {np.mean(alarms_all):.1%} on average, {max(alarms_all):.1%} at worst")


PARTS = {"effects": effects}
