"""Words figures, caveats and reasons, so that every format says the same thing."""

import math
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec import UNSET

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.analysis.stored_runs import has_steps
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import metric_tables
from evalsweep.orchestrator.reports.outcomes import split_note, status_in_words
from evalsweep.orchestrator.reports.report import Report, finished

LONGEST_TEXT = 20_000
OUTCOMES = ("failed", "undecided", "passed")  # of a gate, in the order in which they are listed


@dataclass(frozen=True)
class GateLine:
    """One run's gate, as a report lists it."""

    run: RunSummary
    outcome: str  # passed, failed or undecided
    reason: str


def score(value: float | None) -> str:
    return "no score" if value is None else metric_tables.figure("score", value)


def interval(ci: tuple[float, float] | None) -> str:
    return f"{score(ci[0])} to {score(ci[1])}" if ci else ""


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return f"${usd:,.{max(2, 1 - math.floor(math.log10(usd)))}f}" if usd > 0 else "$0"


def spent(known: float, is_whole: bool) -> str:
    """`known` leaves out the calls that have no price, unless it `is_whole`."""
    if is_whole:
        return f"{money(known)} spent"
    return f"at least {money(known)} spent" if known else "cost unknown"


def user_cost(run: RunSummary) -> str:
    """What the run paid for its simulated user."""
    return money(0 if run.user_cost_usd is UNSET else run.user_cost_usd)


def duration(ms: float | None) -> str:
    if ms is None:
        return "unknown"
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def short_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp):%d %b %H:%M}"


def label(run: RunSummary) -> str:
    return f"{run.model} / {prompt_label(run)}"


def prompt_label(run: RunSummary) -> str:
    """For a table that has the model in a column of its own."""
    return variants.after(run.prompt, run.variant)


def caveat(run: RunSummary) -> str:
    """Why the score is not that of the whole use case. It goes wherever the score does."""
    if run.status == "dropped":
        return "dropped, partial"
    if run.status == "stopped":
        return "stopped early, partial"
    marks = {"partial": run.partial, "unfinished": run.pending, counted(run.errors, "error"): run.errors}
    return ", ".join(mark for mark, applies in marks.items() if applies)


def outcome(run: RunSummary) -> str:
    return status_in_words({"status": run.status, "passed": run.passed, "failed": run.failed})


def run_score(run: RunSummary) -> str:
    return outcome(run) if run.score is None and run.status == "passed" else score(run.score)


def marked_score(run: RunSummary) -> str:
    return f"{run_score(run)} ({caveat(run)})" if caveat(run) else run_score(run)


def gated_score(run: RunSummary) -> str:
    """For beside a gate, which can pass although cases fail."""
    return marked_score(run) + f", {outcome(run)}" * (run.status == "failed")


def figures(run: RunSummary) -> dict[str, str]:
    """Its metrics and, with repeats, pass^k."""
    shown = metric_tables.shown(msgspec.to_builtins(run, enc_hook=str))  # a run of the API has a path
    return {name: metric_tables.figure(name, one["value"]) for name, one in shown.items()}


def count_columns(runs: list[RunSummary]) -> dict[str, str]:
    """The heading and field of each count that is worth a column."""
    rare = {"errors": "errors", "unscored": "unscored", "to do": "pending"}
    rare |= {"at max steps": "max_steps_reached", "at max turns": "max_turns_reached", "tool errors": "tool_errors"}
    used = {heading: field for heading, field in rare.items() if any(getattr(run, field) for run in runs)}
    return {"passed": "passed", "failed": "failed", **used}


def title(report: Report) -> str:
    names = [suite.plan.name for suite in report.suites]
    return ", ".join(names) if len(names) <= 3 else counted(len(names), "use case")


def facts(report: Report) -> list[str]:
    plan, summary = report.plan, report.summary
    found = [f"{plan.started_at[:16].replace('T', ' ')} UTC"]
    if plan.git_commit:
        found.append(f"commit {plan.git_commit[:10]}{' with changes' * plan.git_dirty}")
    found += [counted(len(summary.runs), "run"), counted(report.results, "result")]
    if plan.repeat > 1:
        found.append(f"{plan.repeat} repeats of each case")
    if cached := sum(run.cached for run in summary.runs):
        found.append(f"{cached:,} from the cache")
    others = " by the whole sweep" * report.is_narrowed + spent_on(summary.judge_cost_usd, summary.user_cost_usd)
    if summary.known_cost_usd:
        return [*found, f"at least {money(summary.known_cost_usd)} spent{others}"]
    return [*found, "cost unknown" if summary.cost_usd is None else f"{money(summary.cost_usd)} spent{others}"]


def spent_on(judges: float | None, user: float | None) -> str:
    """For after a total: the parts of it that are not the model's."""
    parts = [f"{money(usd)} on {who}" for who, usd in (("judges", judges), ("the simulated user", user)) if usd]
    return f" ({', '.join(parts)})" if parts else ""


def notices(report: Report) -> list[str]:
    """What a reader must know before trusting the scores."""
    return sweep_notices(report) + report.judges.notices()


def sweep_notices(report: Report) -> list[str]:
    runs, found = report.summary.runs, []
    if pending := sum(run.pending for run in runs if not run.stopped_after):
        why = "The sweep is still running." if report.running else stop_reason(report)
        found.append(f"Unfinished: no result for {pending:,} of {pending + report.results:,} trials. {why}")
    if errors := sum(run.errors for run in runs):
        found.append(f"{counted(errors, 'trial')} ended in an error. Scores leave errors out.")
    if report.plan.shard:
        found.append("This is shard {} of {}, so every score is partial.".format(*report.plan.shard))
    elif subsets := [suite.plan.name for suite in report.suites if suite.plan.partial]:
        found.append(f"Partial scores: only some of the cases were run in {escaping.clipped(', '.join(subsets), 200)}.")
    for suite in report.suites:
        if split := suite.plan.split:
            found.append(f"{suite.plan.name}: {split_note(split.name, suite.plan.prompts_tried)}")
    if dropped := [run for run in runs if run.status == "dropped"]:
        seen = counted(sum(map(finished, dropped)), "result")
        found.append(f"The race dropped {counted(len(dropped), 'run')} after {seen}, and saved {saved(report)}.")
        if any(suite.plan.gate and run in dropped for suite in report.suites for run in suite.runs):
            found.append("A dropped run is not gated.")
    elif stopped := sum(bool(run.stopped_after) for run in runs):
        found.append(f"Stopping {counted(stopped, 'run')} early saved {saved(report)}.")
    found += [race.note for race in report.summary.races]
    if truncated := sum(run.truncated for run in runs):
        found.append(f"The token limit cut off {counted(truncated, 'answer')}.")
    if unparsed := sum(run.unparsed for run in runs):
        found.append(f"The scorers found no answer in {counted(unparsed, 'output')}.")
    for limit in transcript.LIMITS:
        if reached := sum(getattr(run, f"{limit}_reached") for run in runs):
            found.append(f"{counted(reached, 'trial')} reached {limit}. Such a trial is scored as it stands.")
    return found


def corrected(report: Report, run: RunSummary) -> str:
    """The pass rate that labels give a run, or that its judge is unchecked. Blank where there is nothing to say."""
    if (check := report.judges.checks.get(run.id)) and check.corrected:
        return f"{score(check.corrected.score)} ({interval(check.corrected.ci)})"
    return "judge not checked" * (run.id in report.judges.unchecked)


def saved(report: Report) -> str:
    calls, usd = report.summary.saved_calls, report.summary.saved_usd
    return counted(calls, "call") + (f" (about {money(usd)})" if usd else "")


def stop_reason(report: Report) -> str:
    ended = report.state.ended
    return (
        escaping.clipped(str(ended.error.get("message", "")), 300) if ended and ended.error else "It was interrupted."
    )


def gates(report: Report) -> list[GateLine]:
    """Failures first. A gate that was asked for and never decided is listed, lest it be taken for a pass."""
    lines = []
    for suite in report.suites:
        for run in suite.runs:
            if run.gate:
                lines.append(GateLine(run, run.gate, run.gate_detail.reason if run.gate_detail else ""))
            elif suite.plan.gate and run.status != "dropped":
                why = "shards are gated once they are merged" if report.plan.shard else "the sweep has not ended"
                lines.append(GateLine(run, "undecided", why))
    return sorted(lines, key=lambda line: OUTCOMES.index(line.outcome))


def gate_headline(lines: list[GateLine]) -> str:
    for outcome in OUTCOMES:
        if count := sum(line.outcome == outcome for line in lines):
            return f"Gate {outcome}" if len(lines) == 1 else f"{count:,} of {len(lines):,} gates {outcome}"
    return ""


def reason(result: Result) -> str:
    """Why the result is not a pass."""
    if result.error:
        return result.error.message
    return "; ".join(f"{one.name}: {one.reason}" for one in result.scores if not one.passed)


def ending(result: Result) -> str:
    """Its steps and why it stopped, unless it was a single reply."""
    return transcript.ending(result.steps, result.stop_reason) if has_steps(result) else ""


def calls(result: Result) -> list[str]:
    return [f"{call.name}({escaping.plain(call.arguments)})" for call in result.tool_calls]


def answer(result: Result) -> str:
    """All that the model said, as one text."""
    return "\n".join(filter(None, [result.output, result.refusal and f"Refused: {result.refusal}", *calls(result)]))


def trial_name(case: Case, repeat: int, repeats: int) -> str:
    return f"{case.id} [repeat {repeat}]" if repeats > 1 else case.id


def bounded(text: str, most: int = LONGEST_TEXT) -> str:
    return escaping.without_middle(text, most, "\n")
