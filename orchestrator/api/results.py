"""What the API returns: a sweep and its runs."""

import heapq
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec import UNSET
from msgspec.structs import asdict

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.api import display
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.summaries import RaceWin, RunStatus, RunSummary
from evalsweep.orchestrator.reports import spreadsheet, wording
from evalsweep.orchestrator.reports.outcomes import split_note
from evalsweep.orchestrator.store import transcripts
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.sweeps.estimate import Estimate

WORST_CASES = 5


class Run(RunSummary, kw_only=True):
    """One model with one prompt on one use case. It has the fields of a run in the CLI's JSON."""

    judge_cost_usd: float | None = None
    user_cost_usd: float | None = None
    workspace: Path

    def rows(self, *, details: bool = False) -> list[dict[str, Any]]:
        """One flat dict for each result, in the cases' order, with the case's variables and its golden as `expected`.

        A NAME@meta column is under NAME. A variable that is named like another column is under `vars.NAME`.
        `details` adds each trial's `messages`, `state`, `context` and `metadata`."""
        state = SweepState(SweepFolder(self.workspace, self.sweep or ""))
        cases, position, case = state.sweep.cases(state.plan.run(self.id).use_case), -1, None
        columns = [name for name in spreadsheet.columns([self]) if name != "variables"]
        columns += transcripts.DETAILS if details else ()
        rows = []
        for scored in state.scored(self.id):
            while case is None or position < scored.trial // state.plan.repeat:
                position, case = next(cases)
            flat = spreadsheet.row(self, case, scored.result)
            flat = transcripts.trial_view(state.plan, case, scored) | flat if details else flat
            given = case.vars | case.meta
            variables = {f"vars.{name}" if name in columns else name: value for name, value in given.items()}
            rows.append({name: flat.get(name) for name in columns} | variables)
        return rows

    def __repr__(self) -> str:
        return f"<Run {self.id}: {display.line(self)}>"


def run_of(summary: RunSummary, workspace: Path) -> Run:
    return Run(**{name: value for name, value in asdict(summary).items() if value is not UNSET}, workspace=workspace)


@dataclass(frozen=True, repr=False)
class Sweep:
    """All the runs that one call of `run` made. Neither a failed gate nor a trial's error is raised: look here."""

    id: str | None  # None in a dry run
    status: RunStatus | Literal["planned"]
    runs: list[Run] = field(default_factory=list)
    cost_usd: float | None = None  # judges and simulated users included; None if any part is unknown
    error: EvalsError | None = None  # why it is unfinished, as the command would say with exit status 2
    warnings: list[str] = field(default_factory=list)
    estimate: Estimate | None = None  # of a dry run
    known_cost_usd: float | None = None  # where `cost_usd` is None: the part of it that is known, if any is
    saved_calls: int = 0  # by `race` or `stop_early`
    saved_usd: float | None = None  # about what those would have cost, if that is known
    winner: str | None = None  # a run's id, where one use case was raced with `within`
    races: list[RaceWin] = field(default_factory=list)  # the winner of each use case, and what was shown of it
    notices: list[str] = field(default_factory=list)  # of judges that are unchecked, and scores that labels correct

    def assert_passed(self) -> None:
        """Raises AssertionError unless every gate passed or, where there is no gate, every case did."""
        __tracebackhide__ = True
        if self.error or not self.runs:
            why = f"{self.error.message} {self.error.suggestion}" if self.error else f"The sweep is {self.status}."
            raise AssertionError("\n".join([why, *(line for run in self.runs if run.errors for line in _worst(run))]))
        runs, lines = [run for run in self.runs if run.status != "dropped"], []
        is_gated = any(run.gate for run in runs)
        for run in runs:
            if why_not := _gate_failure(run) if is_gated else _case_failure(run):
                lines += [f"{display.name(run)}: {why_not}", *_worst(run)]
        if lines:
            raise AssertionError("\n".join(lines))

    def __repr__(self) -> str:
        return display.as_text(self.runs, self._facts())

    def _repr_html_(self) -> str:
        return display.as_html(self.runs, self._facts())

    def _facts(self) -> list[str]:
        if self.estimate:
            estimate = self.estimate
            calls, cost = f"{estimate.calls:,}", wording.money(estimate.cost_usd)
            if estimate.most_calls and estimate.most_calls > estimate.calls:
                calls += f" to {estimate.most_calls:,}"
                cost += f" to {wording.money(estimate.most_cost_usd)}" if estimate.most_cost_usd else ""
            notes = [f"{gate.use_case}: {gate.note}" for gate in estimate.power]
            return [f"Dry run: {calls} calls, {estimate.cache_hits:,} cached, cost {cost}", *notes]
        cost = f"at least {wording.money(self.known_cost_usd)}" if self.known_cost_usd else wording.money(self.cost_usd)
        user = wording.spent_on(None, sum(run.user_cost_usd or 0.0 for run in self.runs))
        facts = [f"Sweep {self.id}, " + (f"cost {cost}{user}" if self.runs else self.status)]
        facts += dict.fromkeys(split_note(run.split, run.prompts_tried) for run in self.runs if run.split)
        facts += [f"Winner {race.winner}: {race.note}" for race in self.races]
        facts += self.notices
        return facts + [f"{error.message} {error.suggestion}" for error in filter(None, [self.error])]


def _gate_failure(run: Run) -> str | None:
    return f"failed its gate. {run.gate_detail.reason}" if run.gate == "failed" and run.gate_detail else None


def _case_failure(run: Run) -> str | None:
    total = run.passed + run.failed + run.unscored
    counts = {"failed": run.failed, "had no golden or scorer": run.unscored}
    found = [f"{count:,} of {total:,} {what}" for what, count in counts.items() if count]
    return f"{', and '.join(found)}." if found else None


def _case_name(run: Run, row: dict[str, Any]) -> str:
    """An id that was made from the variables tells nobody which case it is, so the first of them goes with it."""
    first = next((name for name in row if name not in spreadsheet.columns([run])), None)
    if first is None or not re.fullmatch(r"[0-9a-f]{12}(-[0-9]+)?", row["case"]):
        return str(row["case"])
    return f"{row['case']} ({first} {escaping.clipped(str(row[first]), 80)!r})"


def _worst(run: Run) -> list[str]:
    """Errors first, then cases that regressed from the baseline, then the lowest scores."""
    regressed = (run.gate_detail and run.gate_detail.regressed_cases) or ()
    bad = [row for row in run.rows() if row["status"] in ("fail", "error")]
    worst = heapq.nsmallest(
        WORST_CASES, bad, key=lambda row: (row["status"] != "error", row["case"] not in regressed, row["score"] or 0)
    )
    lines = []
    for row in worst:
        said = "" if row["output"] is None else f"; output {escaping.clipped(row['output'], 160)!r}"
        lines.append(escaping.printable(f"  case {_case_name(run, row)}: {escaping.clipped(row['reason'], 240)}{said}"))
    if len(bad) > len(worst):
        status = "error" if run.errors else "fail"
        lines.append(f"  and {len(bad) - len(worst):,} more: evals query results --run {run.id} --status {status}")
    return lines
