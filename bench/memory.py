"""Peak memory where texts are long, a reader is slow, or a suite is huge."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import harness
from bench.rows import Row
from tests.support import fake_service

MOST_MB = 150
MILLION = 1_000_000
SLOW_SCORER = "import time\ndef score(output, case):\n    time.sleep(0.1)\n    return True\n"


@contextmanager
def workspace(cases: int, behaviour: str) -> Iterator[Path]:
    with fake_service.running(f"m:{behaviour}") as service, harness.workspace(cases, m=service.model("m")) as root:
        yield root


def row(scenario: str, *runs: harness.Measured, more: str = "") -> Row:
    peaks = [run.peak_mb for run in runs]
    return Row(
        scenario, " and ".join(f"{peak:.0f} MB" for peak in peaks) + more, f"≤ {MOST_MB} MB", max(peaks) <= MOST_MB
    )


def long_replies() -> Row:
    with workspace(2000, "padding=100000,latency=0.5") as root:
        runs = [harness.sweep(root, 2000) for _ in range(2)]
    return row("2,000 replies of 100 kB, and again from the cache", *runs)


def long_prompts() -> Row:
    with workspace(0, "accuracy=1,latency=0.5") as root:
        with (root / "use-cases/u/cases/cases.jsonl").open("w") as file:
            for n in range(1500):
                file.write(json.dumps({"input": f"answer=a{n} " + "word " * 40_000, "expected": f"a{n}"}) + "\n")
        return row("1,500 prompts of 200 kB", harness.sweep(root, 1500))


def slow_scorer() -> Row:
    with workspace(600, "padding=1000000") as root:
        (root / "slow.py").write_text(SLOW_SCORER)
        (root / "use-cases/u/config.yaml").write_text("scorers: [{type: python, function: 'slow.py:score'}]")
        runs = [harness.sweep(root, 600) for _ in range(2)]
    return row("600 replies of 1 MB with a slow scorer, and again from the cache", *runs)


def stalled_reader() -> Row:
    with workspace(600, "padding=1000000") as root:
        done = harness.measure(["sh", "-c", f"'{harness.EVALS}' run --use-case u | (sleep 15; tail -n 1)"], root)
    if done.data["runs"][0]["passed"] != 600:
        raise RuntimeError(done.last_line)
    return row("The same with a reader of standard output that stalls for 15 s", done)


def shared_image() -> Row:
    with workspace(0, "accuracy=1,latency=0.5") as root:
        (root / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + os.urandom(3_000_000))
        rows = ({"input": f"answer=a{n} ", "photo@image": "a.png", "expected": f"a{n}"} for n in range(150))
        (root / "use-cases/u/cases/cases.jsonl").write_text("".join(json.dumps(one) + "\n" for one in rows))
        (root / "use-cases/u/prompts/v1.txt").write_text("{{ input }}{{ photo }}")
        runs = [harness.sweep(root, 150) for _ in range(2)]
        sizes = {path.stat().st_ino: path.stat().st_size for path in (root / ".evals/sweeps").glob("*/*")}
    return row(
        "150 cases that share a 3 MB image, twice", *runs, more=f"; both sweeps take {sum(sizes.values()) / 1e6:.1f} MB"
    )


def huge_suite() -> Row:
    with harness.workspace(MILLION, m={"provider": "echo"}) as root:
        return row("`run` at a million cases, on `echo`", harness.sweep(root, MILLION, "--summary"))


def large_gates() -> Row:
    with harness.workspace(100_000, m={"provider": "echo"}) as root:
        harness.sweep(root, 100_000, "--summary")
        harness.evals(root, "baseline set --run latest --name main")
        gated = "run --use-case u --baseline main --summary --no-cache"
        runs = [harness.evals(root, f"{gated} {flag}") for flag in ("", "--stop-early")]
    return row("A baseline gate on 100,000 cases, whole and with `--stop-early`", *runs)


def rows() -> Iterator[Row]:
    for scenario in (long_replies, long_prompts, slow_scorer, stalled_reader, shared_image, huge_suite, large_gates):
        yield scenario()
