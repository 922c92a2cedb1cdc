"""Tables of scores with a row for each run: generated ones, and public results if BENCH_DATA names their folder.

docs/statistics.md says where those are published."""

import csv
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

PARTS: dict[str, Callable[[], None]] = {}


def _table(cells: Iterable[tuple[Any, Any, Any]]) -> np.ndarray:
    """From each run, case and score. A case that some run has no score for is left out."""
    rows: dict[Any, dict[Any, float]] = defaultdict(dict)
    for run, case, score in cells:
        if score != "":
            rows[run][case] = float(score)
    cases = [case for case in next(iter(rows.values())) if all(case in row for row in rows.values())]
    return np.array([[row[case] for case in cases] for row in rows.values()])


def public() -> dict[str, list[np.ndarray]]:
    if not (folder := os.environ.get("BENCH_DATA")):
        return {}

    def rows(name: str) -> list[Any]:
        with Path(folder, name).open() as file:
            return list(csv.DictReader(file) if name.endswith(".csv") else map(json.loads, file))

    exact, systems, bbh = rows("nq/exact.csv"), rows("nq/systems.csv"), rows("bbh/two_prompts.csv")
    gsm8k, tasks = list(enumerate(rows("gsm8k/solutions.jsonl"))), dict.fromkeys(row["task"] for row in bbh)
    return {
        "NQ, exact match": [_table((run, row["case"], row[run]) for row in exact for run in row if run != "case")],
        "BBH, 27 tasks": [
            _table((run, row["case"], row[run]) for row in bbh if row["task"] == task for run in ("direct", "cot"))
            for task in tasks
        ],
        "GSM8K": [_table((run, at, row[run]) for at, row in gsm8k for run in row if run.endswith("_is_correct"))],
        "NQ sample, exact match": [_table((row["system"], row["qid"], row["exact_match"]) for row in systems)],
        "NQ sample, people": [_table((row["system"], row["qid"], row["human"]) for row in systems)],
        "MATH, 8 samples": [
            _table((row["id"].split("/")[1], row["group"], row["official"]) for row in rows("math/qwen_math_800.jsonl"))
        ],
        "tau, 4 trials": [_table((row["trial"], row["task"], row["reward"]) for row in rows("tau/trials.jsonl"))],
    }
