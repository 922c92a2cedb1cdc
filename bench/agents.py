"""Trials of five steps with a Python tool: their CPU, their memory, and how much of a quota they use."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench import harness
from bench.quota import METERED, quota_row
from bench.rows import Row
from tests.support import fake_service

TRIALS, STEPS = 1000, 5
SCENARIO = f"{TRIALS:,} trials of {STEPS} steps"
TOOL = """
def look_up(arguments):
    return {"key": arguments["key"], "found": True}
"""


def add_tool(root: Path) -> None:
    (root / "tool.py").write_text(TOOL)
    parameters = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    tool = {
        "name": "look_up",
        "description": "Looks a key up.",
        "parameters": parameters,
        "function": "tool.py:look_up",
    }
    (root / "use-cases/u/config.yaml").write_text(json.dumps({"tools": [tool]}))


def _sweep(behaviour: str) -> tuple[harness.Measured, dict[str, float]]:
    with (
        fake_service.running(f"m:{behaviour},steps={STEPS}") as service,
        harness.workspace(TRIALS, m=service.model("m")) as root,
    ):
        add_tool(root)
        done, stats = harness.sweep(root, TRIALS), service.stats("m")
    if stats["served"] != TRIALS * STEPS or done.data["runs"][0].get("tool_errors"):
        raise RuntimeError(f"The trials did not take their steps: {done.last_line}")
    return done, stats


def rows() -> Iterator[Row]:
    done, _ = _sweep("latency=0")
    measured = f"{1000 * done.cpu_seconds / TRIALS:.1f} ms of CPU a trial, {done.peak_mb:.0f} MB"
    yield Row(f"{SCENARIO}, `latency=0`", measured, "≤ 150 MB", done.peak_mb <= 150)
    for behaviour in (METERED, f"{METERED},headers=0"):
        done, stats = _sweep(behaviour)
        yield quota_row(f"{SCENARIO}, `{behaviour}`", stats, TRIALS * STEPS / 100, done.seconds, 0.90, 0.05)
