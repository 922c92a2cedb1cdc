"""Scores given outputs through the command line, with `echo` as the model."""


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
