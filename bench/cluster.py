"""Measures a real `dask scheduler` with `dask worker` processes on loopback."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import harness
from bench.quota import METERED
from bench.rows import Row

DASK = str(Path(sys.executable).with_name("dask"))
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
HEAVY_SCORER = """
import time

def score(output, case):
    until = time.process_time() + 0.05
    while time.process_time() < until:
        sum(range(10_000))
    return output == case["expected"]
"""


class Cluster:
    """Each process has a folder of its own, and each worker one thread."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self.folder, self.environment = folder, environment
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._file = folder / "scheduler.json"

    @property
    def address(self) -> str:
        return json.loads(self._file.read_text())["address"]

    def start_scheduler(self) -> None:
        self._start("scheduler", ["scheduler", "--port", "0"], {})

    def start_worker(self, name: str, **variables: str) -> None:
        own = ["--nthreads", "1", "--no-nanny", "--local-directory", "scratch"]
        self._start(name, ["worker", *own], variables)

    def _start(self, name: str, words: list[str], variables: dict[str, str]) -> None:
        (folder := self.folder / name).mkdir(exist_ok=True)
        command = [DASK, *words, *LOOPBACK, "--scheduler-file", str(self._file)]
        with (folder / "log").open("wb") as log:
            options = {"cwd": folder, "env": self.environment | variables, "stdout": log, "stderr": log}
            self.processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)

    def wait(self) -> None:
        """Until every process is ready."""
        for name, process in self.processes.items():
            log, ready = self.folder / name / "log", "Scheduler at" if name == "scheduler" else "Registered to"
            deadline = time.monotonic() + 120
            while ready not in log.read_text() or not (self._file.exists() and self._file.stat().st_size):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{name} did not start: {log.read_text()}")
                time.sleep(0.02)

    def kill(self, name: str) -> None:
        with self.processes.pop(name) as process:
            process.kill()


@contextmanager
def cluster(workers: list[str], environment: dict[str, str]) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        started = Cluster(Path(folder).resolve(), environment)
        try:
            started.start_scheduler()
            for name in workers:
                started.start_worker(name)
            started.wait()
            yield started
        finally:
            for name in list(started.processes):
                started.kill(name)


def _run(root: Path, cases: int, address: str | None) -> harness.Measured:
    return harness.sweep(root, cases, f"--no-cache --cluster {address}" if address else "--no-cache")


def shared_quota(address: str, behaviour: str, cases: int = 2000) -> Row:
    with harness.service(f"m:{behaviour}") as service, harness.workspace(cases, m=service.model("m")) as root:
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
        with harness.service("m") as service, harness.workspace(cases, m=service.model("m")) as root:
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
