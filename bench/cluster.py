"""Measures a real `dask scheduler` with `dask worker` processes on loopback."""

from collections.abc import Iterator
from pathlib import Path

from bench import harness
from bench.quota import METERED
from bench.rows import Row
from tests.support import fake_service
from tests.support.cluster import cluster

HEAVY_SCORER = """
import time

def score(output, case):
    until = time.process_time() + 0.05
    while time.process_time() < until:
        sum(range(10_000))
    return output == case["expected"]
"""


def _run(root: Path, cases: int, address: str | None) -> harness.Measured:
    return harness.sweep(root, cases, f"--no-cache --cluster {address}" if address else "--no-cache")


def shared_quota(address: str, behaviour: str, cases: int = 2000) -> Row:
    with fake_service.running(f"m:{behaviour}") as service, harness.workspace(cases, m=service.model("m")) as root:
        _run(root, cases, address)
        stats = service.stats("m")
    used = cases / 100 / (stats["last_reply_at"] - stats["first_request_at"])
    throttled = stats["throttled"] / stats["requests"]
    measured = f"{used:.0%} of the quota, {throttled:.1%} 429s"
    return Row(f"two workers at `{behaviour}`, {cases:,} cases", measured, "≤ 8% 429s", throttled <= 0.08)


def heavy_seconds(address: str, cases: int = 400) -> float:
    with harness.workspace(cases, m={"provider": "echo"}) as root:
        (root / "heavy.py").write_text(HEAVY_SCORER)
        (root / "use-cases/u/config.yaml").write_text("scorers: [{type: python, function: 'heavy.py:score'}]")
        return _run(root, cases, address).seconds


def driver_cost(address: str, few: int = 2000, many: int = 20_000) -> Row:
    """From the difference between a large sweep and a small one, which leaves out the start."""

    def cpu_seconds(cases: int) -> float:
        with fake_service.running("m") as service, harness.workspace(cases, m=service.model("m")) as root:
            return _run(root, cases, address).cpu_seconds

    each = (cpu_seconds(many) - cpu_seconds(few)) / (many - few)
    return Row("the driver's CPU a result", f"{1000 * each:.2f} ms, so at most {round(1 / each, -2):,.0f} a second")


def rows() -> Iterator[Row]:
    with cluster(["one"], harness.ENVIRONMENT) as running:
        alone = heavy_seconds(running.address)
        running.start_worker("two")
        running.wait()
        together = heavy_seconds(running.address)
        measured = f"{alone:.1f} s on one worker, {together:.1f} s on two, {alone / together:.2f}×"
        yield Row("a scorer that takes 50 ms of CPU, 400 cases", measured, "≥ 1.6×", alone >= 1.6 * together)
        yield shared_quota(running.address, METERED)
        yield shared_quota(running.address, f"{METERED},headers=0")
        yield driver_cost(running.address)
