"""JUnit XML: a suite for each run, and a test for each trial and each gate."""

from collections import Counter
from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape, quoteattr

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import STEP_COUNTS, RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.report import Report, Suite, finished
from evalsweep.orchestrator.reports.wording import GateLine
from evalsweep.orchestrator.store.tally import PENDING

COUNTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def render(report: Report) -> Iterator[str]:
    gates = {line.run.id: line for line in wording.gates(report)}
    counts = {run.id: _counts(report, run, gates.get(run.id)) for run in report.summary.runs}
    totals = {name: sum(one[name] for one in counts.values()) for name in ("tests", *COUNTS.values())}
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f"<testsuites{_attributes({'name': f'evals {report.plan.id}', **totals})}>\n"
    for suite in report.suites:
        for run in suite.runs:
            yield from _suite(suite, run, counts[run.id], gates.get(run.id))
    yield "</testsuites>\n"


def _counts(report: Report, run: RunSummary, gate: GateLine | None) -> Counter[str]:
    undone = report.state.tallies[run.id].status.count(PENDING)
    counts = Counter(tests=finished(run) + undone, failures=run.failed, errors=run.errors, skipped=run.unscored)
    counts["skipped" if run.status == "dropped" or run.stopped_after else "errors"] += undone
    if gate:
        counts["tests"] += 1
        if tag := _gate_tag(report, gate):
            counts[COUNTS[tag]] += 1
    return counts


def _gate_tag(report: Report, gate: GateLine) -> str | None:
    return {"failed": "failure", "undecided": "skipped" if report.plan.shard else "error"}.get(gate.outcome)


def _suite(suite: Suite, run: RunSummary, counts: Counter[str], gate: GateLine | None) -> Iterator[str]:
    report, name = suite.report, f"{run.use_case} / {wording.label(run)}"
    yield f"<testsuite{_attributes({'name': name, **counts, 'timestamp': report.plan.started_at[:19]})}>\n"
    properties = {
        "sweep": report.plan.id,
        "run": run.id,
        "status": run.status,
        "outcome": wording.outcome(run),
        "score": wording.marked_score(run),
        "ci": wording.interval(run.ci),
    }
    properties |= {"split": run.split} if run.split else {}
    properties |= {count: str(getattr(run, count)) for count in STEP_COUNTS if getattr(run, count)}
    properties |= {f"metric.{metric}": figure for metric, figure in wording.figures(run).items()}
    if run.confusion:
        properties["confusion"] = escaping.plain(run.confusion)
    if corrected := wording.corrected(report, run):
        properties["corrected"] = corrected
    if suite.plan.user:
        properties |= {"model_cost": wording.money(run.cost_usd), "user_cost": wording.user_cost(run)}
    listed = (f"<property{_attributes({'name': key, 'value': value})}/>" for key, value in properties.items())
    yield f"<properties>{''.join(listed)}</properties>\n"
    if gate:
        tag = _gate_tag(report, gate)
        problem = _problem(tag, f"gate_{gate.outcome}", gate.reason) if tag else ""
        yield _test({"classname": f"{name} / gate", "name": "gate"}, problem)
    if run.status == "dropped":
        undone = _problem("skipped", "dropped", "The race dropped this run.")
    elif run.stopped_after:
        undone = _problem("skipped", "stopped", f"The run was stopped after {run.stopped_after:,} cases.")
    else:
        why = "The sweep is still running." if report.running else wording.stop_reason(report)
        undone = _problem("error", "unfinished", f"This trial has no result. {why}")
    for case, (trials,) in suite.cases([run]):
        for repeat, result in enumerate(trials):
            test = {"classname": name, "name": wording.trial_name(case, repeat, len(trials))}
            if result and result.latency_ms is not None:
                test["time"] = f"{result.latency_ms / 1000:.3f}"
            yield _test(test, _outcome(case, result) if result else undone)
    yield "</testsuite>\n"


def _outcome(case: Case, result: Result) -> str:
    if result.status == "pass":
        return ""
    if result.status == "unscored":
        return _problem("skipped", "unscored", "No scorer applies to this case.")
    # Not in <system-out>, where CI servers obey [[ATTACHMENT|path]].
    said = None if result.output is None else wording.answer(result)
    reason = wording.reason(result)
    parts = {"Reason": reason, "Expected": case.expected, "Output": said, "Trial": wording.ending(result) or None}
    body = "\n\n".join(f"{title}:\n{wording.bounded(text)}" for title, text in parts.items() if text is not None)
    if result.status == "error":
        return _problem("error", result.error.code if result.error else "error", reason, body)
    return _problem("failure", "fail", reason, body)


def _problem(tag: str, kind: str, message: str, body: str = "") -> str:
    attributes = _attributes({"type": kind, "message": escaping.clipped(message, 500)})
    return f"<{tag}{attributes}>{escape(escaping.printable(body or message))}</{tag}>"


def _test(attributes: Mapping[str, object], problem: str) -> str:
    return f"<testcase{_attributes(attributes)}" + (f">{problem}</testcase>\n" if problem else "/>\n")


def _attributes(values: Mapping[str, object]) -> str:
    return "".join(f" {name}={quoteattr(escaping.printable(str(value)))}" for name, value in values.items())
