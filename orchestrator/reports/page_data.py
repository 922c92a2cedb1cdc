"""The JSON behind the page's case table, written one case at a time."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.analysis.stored_runs import bought_for
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result, Score
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.findings import Findings
from evalsweep.orchestrator.reports.report import Report, Suite
from evalsweep.orchestrator.reports.variables import Part, Parts
from evalsweep.orchestrator.store.journal import Scored
from evalsweep.orchestrator.store.transcripts import trial_view

TRANSCRIPT_ROOM = 20_000_000  # characters of transcripts in one page
LONGEST_TRANSCRIPT = 200_000
FAILURES_SHARE = 4  # times the room of another trial, since failures and errors are what people open


class TrialView(Struct, omit_defaults=True):
    """One result, as the page's script reads it."""

    status: str
    score: float | None = None
    output: str | None = None
    error: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    tool_calls: list[str] = []
    scores: list[tuple[str, float | None, bool | None, str]] = []  # name, score, pass, reason
    notes: str = ""
    passages: list[transcript.Passage] = []  # its transcript, which holds the tool calls
    is_cut: bool = False  # some of the transcript is left out
    limit: str | None = None  # that stopped it


class CaseView(Struct, omit_defaults=True):
    """One row of the case table: a case with every run's results."""

    id: str
    inputs: list[Part]
    trials: list[list[TrialView | None]]  # by run, then by repeat
    expected: str | None = None
    tags: list[str] = []
    group: str | None = None
    baseline: list[float | None] = []  # by run


def pieces(suite: Suite, found: Findings, parts: Parts) -> Iterator[str]:
    verdicts = found.verdicts()
    runs = [
        {
            "index": index,
            "id": run.id,
            "label": wording.label(run),
            "score": wording.run_score(run),
            "caveat": wording.caveat(run),
            "against": verdicts.get(run.id, {}),
        }
        for index, run in enumerate(suite.runs)
    ]
    head = {"runs": runs, "repeat": suite.report.plan.repeat, "baseline": found.baseline_name, "cases": []}
    yield _in_script(head).removesuffix("]}")
    room = _room(suite.report)
    for count, (case, trials) in enumerate(suite.scored()):
        views = [[_traced(suite, case, entry, room) if entry else None for entry in entries] for entries in trials]
        before = [found.in_baseline(run, case.id) for run in suite.runs] if found.baseline_name else []
        view = CaseView(case.id, list(parts.of(case)), views, _bounded(case.expected), case.tags, case.group, before)
        yield (",\n" if count else "\n") + _in_script(view)
    yield "]}"


def _in_script(value: object) -> str:
    """With no `<`, no text can end the script element or begin a comment in it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")


def _bounded(text: str | None) -> str | None:
    return text and wording.bounded(text)


def _room(report: Report) -> int:
    """For the transcript of one trial that passed."""
    bad = sum(run.failed + run.errors for run in report.summary.runs)
    return TRANSCRIPT_ROOM // max(report.results + (FAILURES_SHARE - 1) * bad, 1)


def _traced(suite: Suite, case: Case, entry: Scored, room: int) -> TrialView:
    view, result, trace = _trial(entry.result), entry.result, entry.trace
    if not trace:
        return view
    # Only the state's changes are shown, so a large state is not decoded for each trial.
    seen = trial_view(suite.report.plan, replace(case, state=None), replace(entry, trace=replace(trace, state=[])))
    whole = transcript.of_trial(seen, trace.state)
    room *= FAILURES_SHARE if result.status in ("fail", "error") else 1
    shown = transcript.fitted(whole, min(room, LONGEST_TRANSCRIPT), wording.LONGEST_TEXT)
    limit = result.stop_reason if result.stop_reason in transcript.LIMITS else None
    return replace(view, tool_calls=[], passages=shown, is_cut=shown != whole, limit=limit)


def _trial(result: Result) -> TrialView:
    return TrialView(
        result.status,
        result.score,
        _bounded(result.output),
        _bounded(result.error.message) if result.error else None,
        _bounded(result.refusal),
        _bounded(result.reasoning),
        [wording.bounded(call) for call in wording.calls(result)],
        [(one.name, one.score, one.passed, _reason(one)) for one in result.scores],
        " · ".join(_notes(result)),
    )


def _reason(score: Score) -> str:
    return wording.bounded(score.reason if score.raw is None else f"{score.reason}\nThe judge said: {score.raw}")


def _notes(result: Result) -> Iterator[str]:
    if ending := wording.ending(result):
        yield ending
    if result.finish_reason == "length":
        yield "cut off at the token limit"
    if result.latency_ms is not None:
        yield wording.duration(result.latency_ms)
    if result.usage:
        yield f"{result.usage.all_input:,} + {result.usage.all_output:,} tokens"
    if (usd := bought_for(result)) is not None:
        yield wording.money(usd)
    if result.user_cost_usd:
        yield f"simulated user {wording.money(result.user_cost_usd)}"
    if result.cached:
        yield "cached"
