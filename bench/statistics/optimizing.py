"""How often `prompt optimize` calls a prompt better: where no proposal is, and where one is by 20 points.

Each search goes through the API on simulated models, whose luck on a case changes with every word of the prompt."""

import json
import random
import tempfile
from collections.abc import Container
from pathlib import Path
from statistics import fmean

import evalsweep
from evalsweep.orchestrator.records.splits import divide

SEEDS = range(1000, 1100)
TEST_CASES, GAIN, PROPOSALS = 200, 0.2, 60


def _workspace(root: Path, seed: int, planted: Container[int]) -> None:
    """`planted` has the numbers of the proposals that are better. So are those that are made from one."""
    draw, test = random.Random(seed), divide({"dev": 0.6, "test": 0.4})["test"]
    rate, ids, tested = draw.uniform(0.2, 0.75), [], 0
    while tested < TEST_CASES:
        ids.append(f"{seed}-{len(ids)}")
        tested += test.holds(ids[-1], None)
    answers = [{"when": "CAREFUL", "say": "yes", "chance": rate + GAIN}, {"when": "CAREFUL", "say": "no"}]
    answers.append({"when": ".", "say": "yes", "chance": rate})
    proposals = [
        {"when": rf"{was}[\s\S]*proposal {n}\.", "say": f"```\n{mark} Wording {n}.\n{{{{ input }}}}\n```"}
        for n in range(1, PROPOSALS)
        for was, mark in (("CAREFUL", "CAREFUL"), ("^", "CAREFUL" * (n in planted)))
    ]
    models = {"m": {"rules": answers, "reply": "no"}, "r": {"rules": proposals}}
    settings = {name: {"provider": "mock", "params": params} for name, params in models.items()}
    (root / "evals.yaml").write_text(json.dumps({"models": settings, "defaults": {"cache": False}}))
    for name, text in {
        "prompts/v1.txt": "{{ input }}",
        "cases/cases.jsonl": "".join(json.dumps({"id": one, "input": one, "expected": "yes"}) + "\n" for one in ids),
        "config.yaml": "splits: {dev: 0.6, test: 0.4}",
    }.items():
        (path := root / "use-cases/u" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def _search(seed: int, calls: int, planted: Container[int]) -> evalsweep.Optimization:
    with tempfile.TemporaryDirectory() as folder:
        _workspace(Path(folder), seed, planted)
        return evalsweep.optimize("u", model="m", reflect_with="r", version="v2", max_calls=calls, workspace=folder)


def searches() -> None:
    print("| Proposals | `--max-calls` | A gain on dev | `better` |\n|---|--:|--:|--:|")
    for name, calls, planted in (
        ("None is better", 1000, lambda seed: ()),
        ("None is better", 2000, lambda seed: ()),
        ("Every other one is better", 1000, lambda seed: range(1 + seed % 2, PROPOSALS, 2)),
        ("Only one of the first five is better", 1000, lambda seed: [1 + seed % 5]),
        ("Only one of the first five is better", 2000, lambda seed: [1 + seed % 5]),
    ):
        found = [_search(seed, calls, planted(seed)) for seed in SEEDS]
        on_dev, better = fmean(bool(one.dev_score) for one in found), fmean(one.verdict == "better" for one in found)
        print(f"| {name} | {calls:,} | {on_dev:.0%} | {better:.0%} |", flush=True)


PARTS = {"optimize": searches}
