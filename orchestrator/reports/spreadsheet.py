"""CSV: one row a result, with nothing clipped."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.report import Report

COLUMNS = (
    "run use_case model prompt case repeat status score output expected reason error_code variables tags group"
    " tool_calls refusal finish_reason input_tokens output_tokens cost_usd original_cost_usd latency_ms cached"
    " sweep run_status partial"
)


def render(report: Report) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer)

    def line(values: Iterable[Any]) -> str:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow(map(escaping.for_spreadsheet, values))
        return buffer.getvalue()

    names = columns(report.summary.runs)
    yield line(names)
    for suite in report.suites:
        for run in suite.runs:
            for case, (trials,) in suite.cases([run]):
                for result in filter(None, trials):
                    yield line(map(row(run, case, result).get, names))


def columns(runs: list[RunSummary]) -> list[str]:
    scores = dict.fromkeys(f"score.{name}" for run in runs for name in run.by_scorer)
    labels = [name for name in ("variant", "split") if any(getattr(run, name) for run in runs)]
    return [*COLUMNS.split(), *scores, "steps", "stop_reason", "user_cost_usd", *labels]


def row(run: RunSummary, case: Case, result: Result) -> dict[str, Any]:
    return msgspec.structs.asdict(result) | {
        "expected": case.expected,
        "reason": wording.reason(result),
        "error_code": result.error and result.error.code,
        "variables": case.vars | case.written | case.meta_columns(),
        "tags": ", ".join(case.tags),
        "group": case.group,
        "tool_calls": msgspec.to_builtins(result.tool_calls) or None,
        "input_tokens": result.usage and result.usage.all_input,
        "output_tokens": result.usage and result.usage.all_output,
        "sweep": run.sweep,
        "split": run.split,
        "run_status": run.status,
        "partial": run.partial or run.pending > 0,
        **{f"score.{name}": score for name, score in result.by_scorer().items()},
    }
