"""Runs whose outputs say how good they are and what a scorer will make of them, and a labeller who reads that."""

import csv
import json

SCORER = {"type": "contains", "value": "liked", "name": "judge"}


def answer(number, good, liked, word="answer"):
    return f"{word} {number} {'good' if good else 'bad'} {'liked' if liked else 'scorned'}"


def answers(tp=0, fn=0, fp=0, tn=0, word="answer"):
    """So many true positives, false negatives, false positives and true negatives, in that order."""
    kinds = [(1, 1)] * tp + [(1, 0)] * fn + [(0, 1)] * fp + [(0, 0)] * tn
    return [answer(number, good, liked, word) for number, (good, liked) in enumerate(kinds)]


def recorded(evals, outputs, scorers=(SCORER,), column="answer", **columns):
    """Scores the outputs as a column of the use case `u`, and returns the run's id. A further column is a list."""
    rows = [{"id": f"c{n}", "input": f"q{n}", column: output} for n, output in enumerate(outputs)]
    evals.use_case([row | {name: values[n] for name, values in columns.items()} for n, row in enumerate(rows)])
    evals.write("use-cases/u/config.yaml", {"scorers": list(scorers)})
    return evals(f"rescore --use-case u --column {column} --summary").run["id"]


def truth(row):
    return "pass" if "good" in row["output"] else "fail"


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows, **dialect):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def drawn(evals, run, count, *flags):
    evals(f"label sample --run {run} --count {count} --output sheet.csv", *flags)
    return rows_of(evals.root / "sheet.csv")


def add(evals, run, rows, *flags, by="ann", label=truth, **options):
    write_rows(evals.root / "sheet.csv", [row | {"label": label(row)} for row in rows])
    return evals(f"label add --run {run} --file sheet.csv --by", by, *flags, **options)


def labelled(evals, run, count, *flags, **options):
    """Draws, labels and adds. Returns the rows."""
    add(evals, run, rows := drawn(evals, run, count), *flags, **options)
    return rows


def stored(evals, name="by-ann"):
    lines = (evals.root / f"use-cases/u/labels/{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines[1:]]
