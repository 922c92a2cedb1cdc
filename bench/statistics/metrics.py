"""The intervals and the paired test of each metric, on random designs. The figures are in docs/statistics.md."""

from functools import partial
from itertools import chain

from tests.support.statistics.metric_designs import METRICS, Suite, rate

SEEDS = range(2000, 2060)  # a design each. The tests use others.
SUSPECTS = 2  # the worst designs of each metric, which are measured afresh: the worst of many noisy rates overstates


def measure(what: str, rounds: int, rounds_again: int, is_fault: bool = False) -> None:
    found: dict[str, dict[int, list[bool | None]]] = {metric: {} for metric in METRICS}
    for suite in map(Suite, SEEDS):
        for metric in filter(suite.has, METRICS):
            if rate(outcomes := getattr(suite, what)(metric, rounds, seed=1)) is not None:
                found[metric][suite.seed] = outcomes
    print(f"{what}: designs, over all ({rounds} rounds of each), in the worst ({rounds_again:,} rounds)")
    for metric, designs in found.items():
        suspects = sorted(designs, key=lambda seed: rate(designs[seed]), reverse=is_fault)[:SUSPECTS]
        again = {suite: rate(getattr(suite, what)(metric, rounds_again, seed=2)) for suite in map(Suite, suspects)}
        worst, overall = (max if is_fault else min)(again, key=again.get), rate(chain(*designs.values()))
        print(f"  {metric:17}{len(designs):3}{overall:8.1%}{again[worst]:8.1%}  {worst}", flush=True)


PARTS = {
    "metric-intervals": partial(measure, "covered", 100, 1000),
    "metric-differences": partial(measure, "difference_covered", 6, 150),
    "metric-alarms": partial(measure, "false_alarms", 12, 300, is_fault=True),
}
