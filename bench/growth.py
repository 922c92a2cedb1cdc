"""How time and memory grow with the size of a sweep and of the store."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import harness
from bench.overhead import side_by_side
from bench.rows import Row
from tests.support import fake_service

SMALL, LARGE = 10_000, 100_000
MOST_MB = 150


def steps(cases: int) -> dict[str, harness.Measured]:
    with fake_service.running("m") as service, harness.workspace(cases, m=service.model("m")) as root:
        done = {"run": harness.sweep(root, cases)}
        done["run from the cache"] = harness.sweep(root, cases)
        first, second = (done[name].data["runs"][0]["id"] for name in done)
        lines = {
            "resume": "run --resume latest",
            "query results": f"query results --run {first}",
            "compare runs": f"compare runs --run-a {first} --run-b {second}",
            "report as HTML": "report --sweep latest --format html --output report.html",
            "report as JUnit": "report --sweep latest --format junit --output report.xml",
            "rebuild": "rebuild",
        }
        return done | {name: harness.evals(root, line) for name, line in lines.items()}


def large_sweeps() -> Iterator[Row]:
    small, large = steps(SMALL), steps(LARGE)
    peaks = small["run"].peak_mb, large["run"].peak_mb
    scenario = f"peak memory of a run at {SMALL:,} and {LARGE:,} cases"
    yield Row(scenario, "{:.0f} MB and {:.0f} MB".format(*peaks), f"≤ {MOST_MB} MB", max(peaks) <= MOST_MB)
    for name, few in small.items():
        ratio = large[name].seconds / few.seconds
        measured = f"{few.seconds:.1f} s and {large[name].seconds:.1f} s, {ratio:.1f}×; {large[name].peak_mb:.0f} MB"
        yield Row(
            name,
            measured,
            f"≤ {LARGE // SMALL}×, ≤ {MOST_MB} MB",
            ratio <= LARGE / SMALL and large[name].peak_mb <= MOST_MB,
        )


def _copy_sweep(root: Path, times: int) -> None:
    """The store's only sweep, under new ids."""
    (original,) = (root / ".evals/sweeps").iterdir()
    files = {path.name: path.read_text() for path in original.iterdir()}
    run = json.loads(files["plan.json"])["runs"][0]["id"]
    for number in range(times):
        (folder := original.with_name(f"s{number:010}")).mkdir()
        for name, text in files.items():
            (folder / name).write_text(text.replace(original.name, folder.name).replace(run, f"r{number:010}"))


def many_runs(few: int = 10, many: int = 10_000) -> Row:
    """Each run is a sweep of its own, which is the most that the index can have to check."""

    def seconds(root: Path, runs: int) -> float:
        done = harness.evals(root, "query runs")
        if json.loads(done.last_line)["total"] != runs:
            raise RuntimeError(f"The store does not hold {runs} runs.")
        return done.seconds

    with harness.workspace(5, m={"provider": "echo"}) as small, harness.workspace(5, m={"provider": "echo"}) as large:
        stores = (small, few), (large, many)
        for root, runs in stores:
            harness.sweep(root, 5)
            _copy_sweep(root, runs - 1)
            harness.evals(root, "rebuild")
        quick, slow = side_by_side(*(partial(seconds, *store) for store in stores), rounds=7)
    measured = f"{slow:.2f} s, {slow / quick:.2f}× the time over {few}"
    return Row(f"`query runs` over {many:,} runs", measured, "≤ 2×", slow <= 2 * quick)


def rows() -> Iterator[Row]:
    yield from large_sweeps()
    yield many_runs()
