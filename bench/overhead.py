"""The program's own cost: CPU a call, and the time to answer a small question."""

import shutil
import sys
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median

from bench import harness
from bench.rows import Row
from tests.support import fake_service

BARE = str(Path(__file__).with_name("bare.py"))
CALLS, ROUNDS = 10_000, 3


def side_by_side(*measures: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    """The median of each, taken in turns so that a busy moment falls on all alike."""
    return [median(column) for column in zip(*([one() for one in measures] for _ in range(rounds)), strict=True)]


def evals_cpu(behaviour: str, calls: int, in_flight: int | None = None) -> float:
    """Milliseconds a call for the whole process, its start included."""
    with fake_service.running(f"m:{behaviour}") as service, harness.workspace(calls, m=service.model("m")) as root:
        done = harness.sweep(root, calls, f"--concurrency {in_flight}" if in_flight else "")
        if in_flight and (peak := service.stats("m")["peak_in_flight"]) < in_flight:
            raise RuntimeError(f"Only {peak} of {in_flight} calls were in flight.")
    return 1000 * done.cpu_seconds / calls


def bare_cpu(calls: int) -> float:
    with fake_service.running("m") as service:
        done = harness.measure([sys.executable, BARE, service.url, "m", str(calls), "32"], Path.cwd())
    if done.status:
        raise RuntimeError("The bare loop failed.")
    return 1000 * done.cpu_seconds / calls


def cpu_a_call() -> Row:
    ours, bare = side_by_side(lambda: evals_cpu("latency=0", CALLS), lambda: bare_cpu(CALLS))
    measured = f"{ours:.2f} ms, {ours / bare:.1f}× a bare aiohttp loop's {bare:.2f} ms"
    return Row(f"CPU a call at `latency=0`, {CALLS:,} cases", measured, "≤ 2.5×", ours <= 2.5 * bare)


def many_in_flight() -> Row:
    few, many = side_by_side(lambda: evals_cpu("latency=0.032", CALLS, 32), lambda: evals_cpu("latency=1", CALLS, 1000))
    measured = f"{many:.2f} ms, {many / few:.2f}× the {few:.2f} ms at 32"
    return Row("CPU a call with 1,000 in flight", measured, "≤ 1.5×", many <= 1.5 * few)


def help_time(line: str) -> Row:
    def seconds(command: list[str]) -> Callable[[], float]:
        return lambda: harness.measure(command, Path.cwd()).seconds

    commands = [harness.EVALS, *line.split()], [sys.executable, "-c", "import typer"]
    ours, typer = side_by_side(*map(seconds, commands), rounds=21)
    measured = f"{1000 * ours:.0f} ms, {ours / typer:.1f}× importing typer"
    return Row(f"`evals {line}`", measured, "≤ 2×", ours <= 2 * typer)


def short_runs() -> Iterator[Row]:
    with fake_service.running("m") as service, harness.workspace(20, m=service.model("m")) as root:
        harness.sweep(root, 20)
        numbers = count()

        def live() -> float:
            """Each time it is a new case, which is looked for in the cache and then stored there."""
            harness.add_use_case(root, name := f"new{next(numbers)}", 1, mark=name)
            return seconds(harness.sweep(root, 1, use_case=name), cached=0)

        def seconds(done: harness.Measured, cached: int) -> float:
            if (found := done.data["runs"][0]["cached"]) != cached:
                raise RuntimeError(f"{found} replies came from the cache, and not {cached}.")
            return done.seconds

        one, twenty, floor = side_by_side(
            live,
            lambda: seconds(harness.sweep(root, 20), cached=20),
            lambda: harness.evals(root, "--help").seconds,
            rounds=21,
        )
    for scenario, ours, most in (
        ("A run of one live case", one, 3.5),
        ("A wholly cached run of 20 cases", twenty, 2.5),
    ):
        yield Row(scenario, f"{1000 * ours:.0f} ms, {ours / floor:.1f}× `--help`", f"≤ {most}×", ours <= most * floor)


def javascript_call() -> Row:
    """What the scorer adds to a run of the `echo` model, with the start of its children."""

    def sweep(scorer: str) -> float:
        (root / "use-cases/u/config.yaml").write_text(f"scorers: [{scorer}]")
        return 1000 * harness.sweep(root, CALLS, "--model echo").cpu_seconds / CALLS

    with harness.workspace(CALLS) as root:
        (root / "check.mjs").write_text("export const same = (output, row) => output === row.expected;")
        scored, plain, new = side_by_side(
            lambda: sweep("{type: javascript, function: 'check.mjs:same'}"),
            lambda: sweep("{type: exact}"),
            lambda: 1000 * harness.measure(["node", "check.mjs"], root).cpu_seconds,
        )
    measured = f"{scored - plain:.2f} ms, 1/{new / (scored - plain):.0f} of a new Node process's {new:.0f} ms"
    return Row("CPU a call of a `javascript` scorer", measured, "≤ 1/100", 100 * (scored - plain) <= new)


def rows() -> Iterator[Row]:
    yield cpu_a_call()
    yield many_in_flight()
    if shutil.which("node"):
        yield javascript_call()
    yield from short_runs()
    yield from map(help_time, ("--help", "run --help", "compare runs --help"))
