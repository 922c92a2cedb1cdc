"""What faults, refusals and a kill cost."""

import subprocess
import time
from collections.abc import Iterator

from bench import harness
from bench.rows import Row
from tests.support import fake_service


def flaky(cases: int = 1000) -> Row:
    with (
        fake_service.running("m:faults=0.2,latency=0.05") as service,
        harness.workspace(cases, m=service.model("m")) as root,
    ):
        done = harness.measure([harness.EVALS, "run", "--use-case", "u"], root)
        faulted = service.stats("m")["faulted"]
    lost = cases - done.data["runs"][0]["passed"]
    return Row(
        f"`faults=0.2`, {cases:,} cases", f"{lost} lost to {faulted} faults, {done.seconds:.1f} s", "0", not lost
    )


def killed(cases: int = 1000, in_flight: int = 32) -> Row:
    with (
        fake_service.running("m:latency=0.2,tail=0.5") as service,
        harness.workspace(cases, m=service.model("m", concurrency=in_flight)) as root,
    ):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [harness.EVALS, "run", "--use-case", "u"]
        with subprocess.Popen(command, cwd=root, env=harness.ENVIRONMENT, **quiet) as process:
            while service.stats("m")["served"] < cases // 2 and process.poll() is None:
                time.sleep(0.02)
            process.kill()
        passed = harness.evals(root, "run --resume latest").data["runs"][0]["passed"]
        twice = service.stats("m")["served"] - cases
    scenario = f"SIGKILL half way through {cases:,} cases with {in_flight} in flight, then resume"
    return Row(
        scenario,
        f"{twice} paid twice, {cases - passed} lost",
        f"≤ {in_flight}, 0",
        twice <= in_flight and passed == cases,
    )


def refused(cause: str, status: int, cases: int = 1000) -> Row:
    with fake_service.running(f"m:refuse={cause}") as service, harness.workspace(cases, m=service.model("m")) as root:
        seconds = harness.evals(root, "run --use-case u", status).seconds
        requests = service.stats("m")["requests"]
    return Row(f"`refuse={cause}`, {cases:,} cases", f"{requests} requests, {seconds:.1f} s", "< 20", requests < 20)


def rows() -> Iterator[Row]:
    yield flaky()
    yield killed()
    yield refused("key", status=1)
    yield refused("quota", status=2)
