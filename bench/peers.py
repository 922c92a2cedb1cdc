"""The same work given to promptfoo and Inspect, where they are on the PATH, at their best settings.

Everything here runs in a network namespace that has only loopback, so Linux's `unshare` and `ip` are needed.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench import agents, harness
from bench.overhead import CALLS
from bench.quota import METERED
from bench.rows import Row
from tests.support import fake_service

INSPECT_TASK = """
import json
from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate as solver

@task
def repeat():
    cases = json_dataset("use-cases/u/cases/cases.jsonl", FieldSpec(input="input", target="expected"))
    return Task(dataset=cases, solver=solver(), scorer=match(location="exact"))
"""
INSPECT_AGENT = """
from inspect_ai.agent import react
from inspect_ai.tool import tool

@tool
def look_up():
    async def execute(key: str):
        '''Looks a key up.

        Args:
            key: The key.
        '''
        return json.dumps({"key": key, "found": True})
    return execute

def solver():
    return react(prompt=None, tools=[look_up()], submit=False)
"""


def evals(root: Path, url: str, at_once: int | None) -> harness.Measured:
    return harness.measure([harness.EVALS, "run", "--use-case", "u"], root)


def promptfoo(root: Path, url: str, at_once: int | None) -> harness.Measured:
    rows = map(json.loads, (root / "use-cases/u/cases/cases.jsonl").read_text().splitlines())
    config = {
        "prompts": ["{{ input }}"],
        "providers": [{"id": "openai:chat:m", "config": {"apiBaseUrl": f"{url}/v1", "apiKey": "none"}}],
        "tests": [
            {"vars": {"input": r["input"]}, "assert": [{"type": "equals", "value": r["expected"]}]} for r in rows
        ],
    }
    (root / "promptfooconfig.json").write_text(json.dumps(config))
    off = {f"PROMPTFOO_DISABLE_{name}": "true" for name in ("TELEMETRY", "UPDATE", "ADAPTIVE_SCHEDULER")}
    command = ["promptfoo", "eval", "-c", "promptfooconfig.json", "--no-table", "--no-progress-bar"]
    return harness.measure([*command, "-j", str(at_once or 40)], root, HOME=str(root), **off)


def inspect(root: Path, url: str, at_once: int | None) -> harness.Measured:
    (root / "task.py").write_text(INSPECT_TASK + INSPECT_AGENT * (root / "tool.py").exists())
    flags = ["--model", "openai/m", "--display", "none", "-M", "responses_api=false"]
    flags += ["--max-connections", str(at_once or 60), "--retry-on-error=8", "--no-fail-on-error"]
    reach = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    return harness.measure(["inspect", "eval", "task.py", *flags], root, HOME=str(root), **reach)


Tool = Callable[[Path, str, int | None], harness.Measured]
PEERS: list[Tool] = [tool for tool in (promptfoo, inspect) if shutil.which(tool.__name__)]


@dataclass
class Outcome:
    done: harness.Measured
    stats: dict[str, Any]
    cases: int

    @property
    def cpu_ms(self) -> float:
        return 1000 * self.done.cpu_seconds / self.cases

    def pace(self) -> str:
        throttled = self.stats["throttled"] / self.stats["requests"]
        return f"{self.done.seconds:.1f} s, {throttled:.1%} 429s, {self.cases - self.stats['distinct']} unanswered"


def _each(behaviour: str, cases: int, at_once: int | None = None, steps: int = 1) -> dict[str, Outcome]:
    """`at_once` replaces the peers' usual calls in flight. evals is never told."""
    outcomes = {}
    for tool in (evals, *(peer for peer in PEERS if steps == 1 or peer is inspect)):
        with (
            fake_service.running(f"m:{behaviour},steps={steps}") as service,
            harness.workspace(cases, m=service.model("m")) as root,
        ):
            if steps > 1:
                agents.add_tool(root)
            done = tool(root, service.url, at_once)
            if not (stats := service.stats("m"))["served"]:
                raise RuntimeError(f"{tool.__name__} made no call: {done.last_line}")
            outcomes[tool.__name__] = Outcome(done, stats, cases)
    return outcomes


def _measured() -> Iterator[Row]:
    burst = f"{METERED},burst=60"
    for behaviour, cases, at_once in (
        (METERED, 1500, 60),
        (burst, 1500, 250),
        ("faults=0.2,latency=0.05", 1000, None),
    ):
        scenario = f"`{behaviour}`, {cases:,} cases" + (f", peers at {at_once}" if at_once else "")
        for name, outcome in _each(behaviour, cases, at_once).items():
            yield Row(f"{scenario}: {name}", outcome.pace())
    outcomes = _each("latency=0", CALLS)
    for name, outcome in outcomes.items():
        times = outcome.cpu_ms / outcomes["evals"].cpu_ms
        measured = f"{outcome.cpu_ms:.2f} ms of CPU a call ({times:.1f}×), {outcome.done.peak_mb:.0f} MB"
        target = ("≥ 15×", times >= 15) if name == "promptfoo" else ()
        yield Row(f"`latency=0`, {CALLS:,} cases: {name}", measured, *target)
    outcomes = _each("latency=0", agents.TRIALS, steps=agents.STEPS)
    for name, outcome in outcomes.items():
        if outcome.stats["served"] != agents.TRIALS * agents.STEPS:
            raise RuntimeError(f"{name} did not take every step: {outcome.done.last_line}")
        times = outcome.cpu_ms / outcomes["evals"].cpu_ms
        measured = f"{outcome.cpu_ms:.1f} ms of CPU a trial ({times:.1f}×), {outcome.done.peak_mb:.0f} MB"
        yield Row(f"{agents.SCENARIO}: {name}", measured, *(("≥ 10×", times >= 10) if name == "inspect" else ()))


def rows() -> Iterator[Row]:
    if not PEERS:
        yield Row("promptfoo and Inspect", "not measured: neither is on the PATH")
        return
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$0" -m bench.peers']
    with subprocess.Popen([*isolated, sys.executable], stdout=subprocess.PIPE) as process:
        yield from (Row(**json.loads(line)) for line in process.stdout)
    if process.returncode:
        raise RuntimeError("The peers' benchmark failed.")


if __name__ == "__main__":
    for row in _measured():
        print(json.dumps(asdict(row)), flush=True)
