"""A case with every run's results, as the page's script reads it."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result, Score
from evalsweep.orchestrator.records.traces import Trace
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.reports.outline import Outliner
from evalsweep.orchestrator.reports.report import Report
from evalsweep.orchestrator.reports.run_set import Cell, RunSet
from evalsweep.orchestrator.reports.variables import Part, Parts
from evalsweep.orchestrator.store.journal import Scored
from evalsweep.orchestrator.store.transcripts import trial_view

TRANSCRIPT_ROOM = 20_000_000  # characters of transcripts in one file
LONGEST_TRANSCRIPT = 200_000
FAILURES_SHARE = 4  # times the room of another trial, since failures and errors are what people open
LONGEST_ALONE, UNLIMITED = 100_000, 2**40  # characters of a text, in a case that is shown on its own
PROMPT_ROOM, LEAST_PROMPT = 2_000_000, 1000  # characters of prompts as they were sent, and of a share that is of use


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


class Asked(Struct, omit_defaults=True):
    """A case's variables and golden."""

    inputs: list[Part]
    expected: str | None = None


class CaseView(Asked, omit_defaults=True, kw_only=True):
    """One row of the table: a case as the newest run asked it, with every column's results."""

    id: str
    trials: list[list[TrialView | None]]  # by column, then by repeat
    tags: list[str] = []
    group: str | None = None
    versions: dict[int, Asked] = {}  # by column, where that run asked it differently
    # Each with the columns that were sent it, or None if the page has no room for prompts.
    prompts: list[tuple[list[int], list[transcript.Passage]]] | None = None


class CaseViews:
    """Turns rows into views, within a page's room: that of `parts`, of each transcript and of each prompt."""

    def __init__(self, parts: Parts, transcript_room: int, prompt_room: int = 0) -> None:
        self.parts, self.transcript_room, self.prompt_room = parts, transcript_room, prompt_room

    @classmethod
    def for_file(cls, report: Report) -> "CaseViews":
        """Shares out the room of a file that holds the whole sweep."""
        bad = sum(run.failed + run.errors for run in report.summary.runs)
        transcripts = max(TRANSCRIPT_ROOM // max(report.results + (FAILURES_SHARE - 1) * bad, 1), 1)
        prompts = PROMPT_ROOM // max(sum(suite.plan.cases * len(suite.plan.prompts) for suite in report.suites), 1)
        parts = Parts(sum(suite.plan.cases for suite in report.suites))
        return cls(parts, transcripts, prompts if prompts >= LEAST_PROMPT else 0)

    @classmethod
    def for_one_case(cls) -> "CaseViews":
        return cls(Parts(1, LONGEST_ALONE), UNLIMITED, UNLIMITED)

    def of(self, runs: RunSet, cells: list[Cell | None]) -> CaseView:
        own = [cell for cell in cells[: len(runs.own)] if cell]
        case = own[-1].case
        others = {n: cell.case for n, cell in enumerate(cells) if cell and cell.case is not case}
        return CaseView(
            *msgspec.structs.astuple(self.asked(case)),
            id=case.id,
            trials=[
                [self._trial(cell, one) if one else None for one in cell.entries] if cell else [None] for cell in cells
            ],
            tags=list(dict.fromkeys(tag for cell in reversed(own) for tag in cell.case.tags)),
            group=case.group,
            versions={n: self.asked(other) for n, other in others.items() if other.content() != case.content()},
            prompts=self._prompts(cells) if self.prompt_room else None,
        )

    def asked(self, case: Case) -> Asked:
        return Asked(list(self.parts.of(case)), self._bounded(case.expected))

    def _prompts(self, cells: list[Cell | None]) -> list[tuple[list[int], list[transcript.Passage]]]:
        found: dict[bytes, tuple[list[int], list[transcript.Passage]]] = {}
        for number, cell in enumerate(cells):
            if cell and (entry := next(filter(None, cell.entries), None)):
                seen = trial_view(cell.suite.report.plan, replace(cell.case, state=None), replace(entry, trace=Trace()))
                if whole := list(transcript.of_messages(seen["messages"])):
                    shown = transcript.fitted(whole, self.prompt_room, self.parts.longest)
                    found.setdefault(msgspec.json.encode(whole), ([], shown))[0].append(number)
        return list(found.values())

    def _trial(self, cell: Cell, entry: Scored) -> TrialView:
        view, result, trace = self._result(entry.result), entry.result, entry.trace
        if not trace:
            return view
        view.limit = result.stop_reason if result.stop_reason in transcript.LIMITS else None
        if not self.transcript_room:
            return view
        # Only the state's changes are shown, so a large state is not decoded for each trial.
        stateless = replace(cell.case, state=None), replace(entry, trace=replace(trace, state=[]))
        whole = transcript.of_trial(trial_view(cell.suite.report.plan, *stateless), trace.state)
        room = self.transcript_room * (FAILURES_SHARE if result.status in ("fail", "error") else 1)
        most = LONGEST_TRANSCRIPT * self.parts.longest // wording.LONGEST_TEXT
        shown = transcript.fitted(whole, min(room, most), self.parts.longest)
        return replace(view, tool_calls=[], passages=shown, is_cut=shown != whole)

    def _result(self, result: Result) -> TrialView:
        return TrialView(
            result.status,
            result.score,
            self._bounded(result.output),
            self._bounded(result.error.message) if result.error else None,
            self._bounded(result.refusal),
            self._bounded(result.reasoning),
            [wording.bounded(call, self.parts.longest) for call in wording.calls(result)],
            [(one.name, one.score, one.passed, self._reason(one)) for one in result.scores],
            " · ".join(_notes(result)),
        )

    def _reason(self, score: Score) -> str:
        whole = score.reason if score.raw is None else f"{score.reason}\nThe judge said: {score.raw}"
        return wording.bounded(whole, self.parts.longest)

    def _bounded(self, text: str | None) -> str | None:
        return text and wording.bounded(text, self.parts.longest)


def pieces(runs: RunSet, views: CaseViews) -> Iterator[str]:
    """The JSON of a use case's outline with all its cases, written one case at a time."""
    outliner = Outliner(runs)
    yield '{"cases":['
    for cells in runs.read(range(len(runs.rows))):
        yield (",\n" if outliner.size else "\n") + in_script(views.of(runs, cells))
        outliner.add(cells)
    yield "]," + in_script(outliner.outline()).removeprefix("{")


def in_script(value: object) -> str:
    """With no `<`, no text can end the script element or begin a comment in it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")


def _notes(result: Result) -> Iterator[str]:
    if ending := wording.ending(result):
        yield ending
    if result.finish_reason == "length":
        yield "cut off at the token limit"
    if result.latency_ms is not None:
        yield wording.duration(result.latency_ms)
    if result.usage:
        yield f"{result.usage.all_input:,} + {result.usage.all_output:,} tokens"
    if (usd := result.price_usd) is not None:
        yield wording.money(usd)
    if result.user_price_usd:
        yield f"simulated user {wording.money(result.user_price_usd)}"
    if result.cached:
        yield "cached"
