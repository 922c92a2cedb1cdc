"""How a sweep ends: whole, with a failed gate, or early. After any early end it can be resumed."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from evalsweep.orchestrator.analysis.gating import gates
from evalsweep.orchestrator.analysis.identity import outputs_column
from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.records.results import Doubt
from evalsweep.orchestrator.scoring import doubts
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.state import SweepState, SweepSummary
from evalsweep.orchestrator.sweeps import adapter_advice
from evalsweep.providers.vendors import APPS

if TYPE_CHECKING:
    from evalsweep.orchestrator.execution.scheduler import Scheduler

# The sweep keeps the setting that is wrong, or the error's own advice is a resume already.
_NO_PLAIN_RESUME = ("model_not_found", "bad_parameter", "redirected", "max_cost_reached")


@dataclass
class Ending:
    """A sweep's summary, and what keeps it from being a success: a failed gate, or trials that are not done."""

    summary: SweepSummary
    error: EvalsError | None = None

    def checked(self) -> SweepSummary:
        """For a command, whose exit status tells of the error: raises it, with the summary as its data."""
        if self.error:
            raise replace(self.error, data=self.summary)
        return self.summary


class Interrupts:
    """The signals that an entry point has caught. The first stops a sweep gently, and the second at once."""

    def __init__(self) -> None:
        self.signals: list[int] = []

    @property
    def at_once(self) -> bool:
        return len(self.signals) > 1

    def reason(self, sweep: SweepFolder) -> EvalsError | None:
        """Why the sweep should stop: a signal, or `evals sweep cancel`."""
        if self.signals:
            return interrupted(Exit.INTERRUPTED if self.signals[0] == signal.SIGINT else Exit.TERMINATED)
        if sweep.cancel_marker.exists():
            return EvalsError("cancelled", "The sweep was cancelled.", "", Exit.INTERRUPTED, retryable=True)
        return None


def interrupted(code: Exit) -> EvalsError:
    return EvalsError("interrupted", "The sweep was interrupted.", "", code, retryable=True)


def store_failure(error: OSError) -> EvalsError:
    message = f"The journal can't be written: {error.strerror}."
    return EvalsError("write_failed", message, "Free some disk space.", Exit.UNFINISHED, retryable=True)


def closed_pipe(error: OSError) -> EvalsError:
    message = f"The output can't be written: {error.strerror}."
    return EvalsError("output_closed", message, "", Exit.UNFINISHED, retryable=True)


def over_budget(state: SweepState) -> EvalsError:
    cap = state.limits.max_cost or 0.0
    message = f"Stopped at ${state.spent_usd:.4f}: the next call could pass the cap of ${cap / state.plan.shards:g}."
    advice = f"Raise it with {state.plan.resume_command(2 * cap)}."
    return EvalsError("max_cost_reached", message, advice, Exit.UNFINISHED)


def shortfall(scheduler: "Scheduler") -> EvalsError | None:
    """Why the sweep is not whole once the scheduler is done: the cause that the user must act on first."""
    state, halted_by, last = scheduler.state, scheduler.halted_by, scheduler.last_failure
    counts = state.progress()
    if not counts["errors"] and counts["done"] == counts["total"]:
        return None
    if halted_by and halted_by.exit > Exit.GATE:
        return halted_by
    stops = [from_call(one.stopped_by, name) for name, one in scheduler.engine.clients.items() if one.stopped_by]
    if causes := [*filter(None, [halted_by]), *stops]:
        return min(causes, key=lambda cause: cause.exit)
    if jobs := state.open_batches():
        message = f"{sum(job.requests for job in jobs)} trials are in batch jobs, which can take 24 hours."
        return EvalsError("batch_pending", message, "", Exit.UNFINISHED, retryable=True)
    message, advice = f"{counts['errors']} of {counts['total']} trials ended in an error.", ""
    if last:
        message += f" The last: {last.message}" + "." * (not last.message.endswith((".", "?", "!")))
    if last and last.code == "no_output":
        advice = "Resume the run that was scored, and then score it again."
        if any(map(outputs_column, state.plan.runs)):
            advice = "Supply the outputs. Or score them as empty, from `columns: {reply: \"COLUMN || ''\"}`."
        return EvalsError("trial_errors", message, advice, Exit.UNFINISHED)
    if last and last.code == "scorer_error":
        advice = "After changing a scorer's or a judge's settings, use `evals rescore --run RUN`."
        if any(spec.provider in APPS for spec in state.plan.models.values()):
            advice += " If your app's replies were at fault, start a new run, as this one keeps them."
    error = EvalsError("trial_errors", message, advice, Exit.UNFINISHED, retryable=True)
    for cause in filter(None, (client.last_error for client in scheduler.engine.clients.values())):
        if last and cause.code == last.code and adapter_advice.may_need_edit(cause):
            return adapter_advice.located(error, cause)
    return error


def score_warnings(state: SweepState, summary: SweepSummary) -> Iterator[str]:
    """What may have moved a sweep's scores, other than the quality of the answers."""
    if truncated := sum(run.truncated for run in summary.runs):
        yield f"{truncated} replies were cut off at the token limit. Raise max_tokens."
    counts = sum((tally.doubts() for tally in state.tallies.values()), Counter[Doubt]())
    yield from doubts.warnings(summary.runs, counts)
    yield from _step_warnings(state)
    done = (run for run in summary.runs if not run.pending and (run.score is not None or not run.errors))
    lacking = ((name, one) for run in done for name, one in run.metrics.items())
    yield from dict.fromkeys(f"There is no {name}, as {one.note}." for name, one in lacking if one.value is None)


def _step_warnings(state: SweepState) -> Iterator[str]:
    """What may have moved the scores of trials of many steps, and is no fault of the model."""
    tallies = state.tallies.values()
    failed = sum((tally.tools_failed for tally in tallies), Counter[str]())
    offered = {tool.name for use_case in state.plan.use_cases for tool in use_case.tools}
    never = [name for name in failed if not any(tally.tools_worked[name] for tally in tallies)]
    for name in sorted(never, key=lambda name: (name not in offered, -failed[name]))[:5]:
        last = next(tally.last_tool_errors[name] for tally in tallies if name in tally.last_tool_errors)
        yield f"Tool '{name}' never worked, in {counted(failed[name], 'call')}. The last error: {last}"
    for limit in ("max_steps", "max_turns"):
        if count := sum(tally.limits_reached[limit] for tally in tallies):
            yield f"{counted(count, 'trial')} reached `{limit}`. Such a trial is scored as it stands."


def conclude(
    state: SweepState,
    error: EvalsError | None,
    warn: Callable[[str], None],
    write: Callable[[journal.Entry], None],
    at: str,
) -> EvalsError | None:
    """Decides the gates, and journals them and the end. Returns `error`, or else that of a failed gate."""
    plan = state.plan
    is_gated = not plan.shard and any(use_case.gate for use_case in plan.use_cases)  # shards are gated once merged
    for gated in gates.decide(state, warn) if is_gated else ():
        write(gated)
    error = error or gates.failure(state)
    write(journal.Ended(at, asdict(replace(error, data=None)) if error else None))
    return error


def would_recur(error: EvalsError) -> bool:
    """Whether a resume would end in the same way: a rescoring lacks outputs, or the sweep's adapter is wrong."""
    return (error.code == "trial_errors" and not error.retryable) or adapter_advice.needs_edit(error)


def resumable(error: EvalsError, sweep: SweepFolder) -> EvalsError:
    """The error, with the command that continues the sweep."""
    if not (error.code in _NO_PLAIN_RESUME or sweep.is_draft or would_recur(error)):
        error = replace(error, suggestion=f"{error.suggestion} Continue with {sweep.plan.resume_command()}.".strip())
    return adapter_advice.with_steps(error, sweep)
