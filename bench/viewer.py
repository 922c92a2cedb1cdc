"""How long the viewer takes to draw a page of cases in a real browser, with few results and with many."""

import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from pathlib import Path

from bench import harness
from bench.overhead import side_by_side
from bench.rows import Row
from tests.support.browser import CHROMIUM, Browser

FEW, MANY, MOST_TIMES, MOST_MB, ROUNDS = 1000, 100_000, 5, 150, 9
_random = random.Random(1)
WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(3, 10))) for _ in range(50_000)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # as in a language, a few words are common
STEPS = {  # what each changes in the address. {run} is the last run, and {last} the last case
    "the last page": {"page": "1000000"},
    "failures": {"show": "fail"},
    "a tag and a scorer": {"tag": "t3", "scorer": "exact"},
    "one run's regressions": {"show": "regressed", "run": "{run}"},
    "different outputs": {"show": "different"},
    "a search for the commonest word": {"q": WORDS[0]},
    "a search for three common words": {"q": " ".join(WORDS[1:4])},
    "a search for one letter": {"q": "e"},
    "a search that finds one case": {"q": "{last}"},
    "opening the last case": {"case": "{last}"},
}
TIMED = """(async () => {
    const go = async (changes) => {
        address.visit(`#${new URLSearchParams(changes)}`);
        while (document.querySelector("[aria-busy=true]")) await new Promise((wake) => setTimeout(wake));
        return document.body.offsetHeight;
    };
    await go(%s);
    const start = performance.now();
    await go(%s);
    return [performance.now() - start, byId("count").textContent];
})()"""


def swept(stack: ExitStack, results: int, runs: int) -> tuple[Path, dict[str, str]]:
    """Inputs, goldens and outputs of 30 words. Each prompt fails another tenth of the cases."""
    root, cases = stack.enter_context(harness.workspace(0, m={"provider": "echo"})), results // runs
    with (root / "use-cases/u/cases/cases.jsonl").open("w") as file:
        for n in range(cases):
            text = " ".join(_random.choices(WORDS, cum_weights=WEIGHTS, k=30))
            row = {"id": f"case-{n}", "input": text, "expected": text, "digit": n % 10, "tags": [f"t{n % 7}"]}
            file.write(json.dumps(row) + "\n")
    for n in range(1, runs + 1):
        (root / f"use-cases/u/prompts/v{n}.txt").write_text(f"{{{{ input }}}}{{{{ '!' if digit == {n} }}}}")
    done = harness.evals(root, "run --use-case u --all-prompts --summary --no-cache").data
    return root, {"sweep": done["sweep"], "run": done["runs"][-1]["id"], "last": f"case-{cases - 1}"}


class Viewed:
    """A sweep that is open in a viewer and a browser of its own."""

    def __init__(self, stack: ExitStack, results: int, runs: int) -> None:
        root, self.names = swept(stack, results, runs)
        command = [harness.EVALS, "view", "--no-open"]
        self.process = subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, env=harness.ENVIRONMENT)
        stack.callback(self.process.terminate)
        home = json.loads(self.process.stdout.readline())["data"]["url"]
        self.url = home.replace("/?", f"/compare?sweep={self.names['sweep']}&")
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.browser = stack.enter_context(Browser(Path(folder)))

    def load(self) -> float:
        started = time.monotonic()
        if len(self.browser.open(self.url).texts(".case")) != 50:
            raise RuntimeError("The page has no cases.")
        return 1000 * (time.monotonic() - started)

    def step(self, changes: dict[str, str], is_first: bool = False) -> float:
        filled = {name: value.format(**self.names) for name, value in changes.items()}
        before = {} if is_first else {"q": "-"}  # so that nothing of the step before is kept
        milliseconds, count = self.browser.js(TIMED % (json.dumps(before), json.dumps(filled)))
        if not count or count.startswith("0 ") or self.browser.complaints:
            raise RuntimeError(f"{filled} found no case: {self.browser.complaints}")
        return milliseconds

    def peak_mb(self) -> float:
        """Stops the viewer."""
        self.process.terminate()
        _, _, used = os.wait4(self.process.pid, 0)
        self.process.returncode = 0
        return used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def shape(runs: int) -> Iterator[Row]:
    with ExitStack() as stack:
        both = [Viewed(stack, results, runs) for results in (FEW, MANY)]
        first = [one.load() / 1000 for one in both]
        yield Row(f"{runs} × {MANY // runs:,} cases: the first page", "{:.1f} s and {:.1f} s".format(*first))
        searched = [one.step({"q": "e"}, is_first=True) / 1000 for one in both]
        yield Row("a search straight after it", "{:.1f} s and {:.1f} s".format(*searched))
        timed = {"loading the page again": [one.load for one in both]}
        for name, changes in STEPS.items():
            if runs > 1 or changes.get("show") not in ("regressed", "different"):
                timed[name] = [partial(one.step, changes) for one in both]
        for name, measures in timed.items():
            few, many = side_by_side(*measures, rounds=ROUNDS)
            measured = f"{few:.0f} ms and {many:.0f} ms, {many / few:.1f}×"
            yield Row(name, measured, f"≤ {MOST_TIMES}×", many <= MOST_TIMES * few)
        peak = both[-1].peak_mb()
        yield Row("the viewer's peak memory", f"{peak:.0f} MB", f"≤ {MOST_MB} MB", peak <= MOST_MB)


def rows() -> Iterator[Row]:
    if not CHROMIUM:
        yield Row("the viewer", "not measured, as Chromium is not installed")
        return
    for runs in (1, 2, 5):
        yield from shape(runs)
