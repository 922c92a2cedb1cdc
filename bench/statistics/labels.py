"""Scores that labels correct: how often their intervals hold the truth, and how wide they are.

`python -m bench.statistics.labels FILE` measures the commands on real labels. FILE has a JSON line for each answer,
with `question`, `answer`, and 1 or 0 under `human` and `gpt4`. Those draws are the commands' own, and so not seeded."""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np

from evalsweep.orchestrator.intervals import score_interval
from tests.support import labelled
from tests.support.driver import Driver
from tests.support.server import Server
from tests.support.statistics.corrections import JudgedDesign, holds

SEEDS = range(1000, 1120)  # a design each. The tests use others.
Stages = tuple[tuple[int, int], ...]
STAGES = (120, 150), (12, 800), (3, 4000)  # designs, and samples of each
RATES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
DRAWS = 200  # through the commands


def worst(name: str, designs: list[JudgedDesign], measure: Callable[..., float], stages: Stages = STAGES) -> None:
    """The worst of many noisy rates overstates, so the suspects of each stage are measured afresh in the next."""
    for stage, (most, rounds) in enumerate(stages):
        found = {design: measure(design, rounds, stage) for design in designs[:most]}
        designs = sorted(found, key=found.__getitem__)
        if not stage:
            print(f"{name}: {np.mean(list(found.values())):.1%} over {len(found)} designs", flush=True)
    print(f"  worst: {found[designs[0]]:.1%} of {rounds:,}, {designs[0]}", flush=True)


def simulated() -> None:
    print("50 labels of 1,000, for a judge with rates of 0.83 and 0.87: holds the true rate, and the run's own")
    for rate in RATES:
        print(f"  {rate:4}", *(f"{one:7.1%}" for one in JudgedDesign(rate, 50, 1000, 0.83, 0.87).coverage(2000)))
    designs = [JudgedDesign.drawn(seed) for seed in SEEDS]
    worst("the corrected score", designs, lambda design, rounds, seed: min(design.coverage(rounds, seed)))
    worst("the corrected difference", designs, lambda design, n, seed: design.difference_coverage(n, seed, seed / 10))


def kappas() -> None:
    designs = [design for design in map(JudgedDesign.drawn, range(2000, 2120)) if not design.broken]
    worst("kappa", designs, JudgedDesign.kappa_coverage, ((120, 50), (8, 300), (2, 1500)))


def through_the_commands(answers: list[dict], counts: tuple[int, ...]) -> None:
    """A service on loopback plays the judge, by giving each answer its recorded verdict."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Server() as server:
        evals, truth = Driver(Path(folder)), float(np.mean([answer["human"] for answer in answers]))

        def verdict(request) -> str:
            said = answers[int(re.findall(r"Answer (\d+) is right", request.prompt)[-1])]["gpt4"]
            return "no verdict" if said is None else json.dumps({"reason": "as recorded", "pass": bool(said)})

        server.respond = verdict
        evals.models(m=server.model())
        rows = [{"id": n, "n": n, "input": one["question"], "answer": one["answer"]} for n, one in enumerate(answers)]
        evals.use_case(rows, scorers=[{"type": "judge", "model": "m", "rubric": "Answer {{ n }} is right"}])
        run = evals("rescore --use-case u --column answer --summary", status=None).run
        for count in counts:
            held = width = alone = 0.0
            for _ in range(DRAWS):
                shutil.rmtree(Path(folder, "use-cases/u/labels"), ignore_errors=True)
                Path(folder, "sheet.csv").unlink(missing_ok=True)
                sheet = labelled.labelled(evals, run["id"], count, label=lambda row: answers[int(row["case"])]["human"])
                low, high = evals("compare labels --run", run["id"]).data["corrected"]["ci"]
                plain = score_interval([answers[int(row["case"])]["human"] for row in sheet], [None] * count)
                held, width, alone = held + holds((low, high), truth), width + high - low, alone + plain[1] - plain[0]
            print(
                f"{len(answers):,} answers, true rate {truth:.3f}, judged {run['score']:.3f}, {count} labels:",
                f"held {held / DRAWS:.1%}, width {width / DRAWS:.3f}, {width / alone:.2f} of the labels' own",
                flush=True,
            )


def real(path: str) -> None:
    """On all the answers, and on as many of them as make up each pass rate."""
    answers = [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]
    through_the_commands(answers, (50, 100))
    np.random.RandomState(0).shuffle(answers)
    bad, good = ([answer for answer in answers if answer["human"] == label] for label in (0, 1))
    for rate in (0.5, 0.7, 0.9, 0.95):
        size = min(len(good) / rate, len(bad) / (1 - rate))
        through_the_commands(good[: round(size * rate)] + bad[: round(size * (1 - rate))], (50,))


PARTS = {"labels": simulated, "kappa": kappas}

if __name__ == "__main__":
    real(sys.argv[1])
