"""The simulations behind docs/statistics.md: `python -m bench.statistics`. All are seeded; none is timed.

The tests run the same functions with fewer rounds."""

from tests.support.samples import (
    KINDS,
    LADDER,
    SCORES,
    SIZES,
    difference_coverage,
    drops_caught,
    false_alarms,
    false_verdicts,
    grouped,
    pass_fail,
    races,
    score_coverage,
)


def main() -> None:
    for measure, rounds in (
        (score_coverage, 500),
        (difference_coverage, 40),
        (false_verdicts, 100),
        (false_alarms, 100),
    ):
        print(f"{measure.__name__} at {SIZES} cases, {rounds * len(SCORES):,} samples each")
        for kind in KINDS:
            print(f"  {kind.__name__:14}", *(f"{measure(kind, cases, rounds):7.1%}" for cases in SIZES), flush=True)
    print("a drop from 0.8 to 0.7 is caught:", *(f"{drops_caught(n, 2000):.1%} at {n};" for n in (*SIZES, 500)))
    print("300 races of 2,000 cases each: calls made, and races that dropped a best run")
    for name, kind, scores in (
        ("eight, 0.50 to 0.85", pass_fail, LADDER),
        ("the same, in groups", grouped, LADDER),
        ("two tied", pass_fail, [0.7] * 2),
        ("eight tied", pass_fail, [0.7] * 8),
        ("eight tied, in groups", grouped, [0.7] * 8),
    ):
        print(f"  {name:22}", *(f"{figure:7.1%}" for figure in races(kind, scores, 2000, 300)), flush=True)


if __name__ == "__main__":
    main()
