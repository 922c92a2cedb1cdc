"""Scores given outputs through the command line, with `echo` or a small app as the model."""

import json

import yaml


def graded(evals, scorer, pairs):
    """`pairs` holds (output, golden), and the results come in its order."""
    rows = [{"id": str(n), "input": output, "expected": golden} for n, (output, golden, *_) in enumerate(pairs)]
    evals.use_case(rows, scorers=scorer if isinstance(scorer, list) else [scorer])
    done = evals("run --use-case u --model echo", status=None)
    assert len(done.results) == len(rows), done.envelope
    return [done.by_case[row["id"]] for row in rows]


def assert_statuses(evals, scorer, rows):
    """`rows` holds (output, golden, status)."""
    results = graded(evals, scorer, rows)
    assert [(*row[:2], result["status"]) for row, result in zip(rows, results, strict=True)] == rows
    return results


def reported(evals, scorers, rows, **config):
    """Runs the model `app`. Each row is what it returns, and the case's other columns. Ids count from 0."""
    evals.write(
        "app.py", "import json\ndef call(messages, case):\n    return {'output': ''} | json.loads(case['input'])"
    )
    settings = evals.root / "evals.yaml"
    others = yaml.safe_load(settings.read_text())["models"] if settings.exists() else {}
    evals.models(**others | {"app": {"provider": "python", "function": "app.py:call", "concurrency": 1}})
    cases = [{"id": str(n), "input": json.dumps(returned), **columns} for n, (returned, columns) in enumerate(rows)]
    evals.use_case(cases, scorers=scorers, **config)
    done = evals("run --use-case u --model app", status=None)
    assert len(done.results) == len(rows), done.envelope
    return done
