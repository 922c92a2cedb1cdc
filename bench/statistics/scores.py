"""Intervals, verdicts, gates and races, on scores."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.support.statistics import designs
from tests.support.statistics.samples import (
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

SEEDS = range(1000, 1150)  # a design each. The tests use others.
SCREENING = 40  # sweeps of each design
STAGES = ((12, 200), (3, 1000)), ((2, 200),)  # designs and sweeps of each: of those with a test, and those without


def tidy_designs() -> None:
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


def worst_false_alarms(folder: Path) -> None:
    """The worst of many noisy rates overstates, so the suspects of each stage are measured afresh in the next."""
    drawn = [designs.Design.drawn(folder, seed) for seed in SEEDS]
    counts = np.array([design.false_alarms(SCREENING, seed=1) for design in drawn])
    for kind, name in enumerate(("with a test", "too small for a test")):
        found = {
            design: count for design, count in zip(drawn, counts[:, kind], strict=True) if 2 * count[1] > SCREENING
        }
        failed, sweeps = counts[:, kind].sum(axis=0)
        print(f"{len(found)} designs {name}: {failed / sweeps:.1%} of {sweeps:,} sweeps failed a gate", flush=True)
        for stage, (most, rounds) in enumerate(STAGES[kind], start=2):
            suspects = sorted(found, key=lambda design: -found[design][0] / found[design][1])[:most]
            found = {design: design.false_alarms(rounds, seed=stage)[kind] for design in suspects}
        for design, (failed, sweeps) in found.items():
            print(f"  {failed / sweeps:.1%} of {sweeps:,}, {design}", flush=True)


def properties(folder: Path) -> None:
    for broken in (designs.saved_by_a_worse_result, designs.changed_by_an_unchanged_run):
        times, tries = np.sum([broken(designs.Design.drawn(folder, seed), seed) for seed in SEEDS], axis=0)
        print(f"{broken.__name__}: {times} of {tries:,} times", flush=True)


def margins() -> None:
    rates = [designs.drops_ruled_out(seed, 1000) for seed in SEEDS]
    print(f"the true difference is ruled out: {np.mean(rates):.1%} on average, {max(rates):.1%} in the worst design")


def _in_a_folder(part: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory() as name:
        part(Path(name))


PARTS = {
    "tidy": tidy_designs,
    "alarms": lambda: _in_a_folder(worst_false_alarms),
    "properties": lambda: _in_a_folder(properties),
    "margins": margins,
}
