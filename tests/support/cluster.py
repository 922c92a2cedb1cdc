"""A real `dask scheduler` with `dask worker` processes, on loopback."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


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
        command = [*DASK, *words, *LOOPBACK, "--scheduler-file", str(self._file)]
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
