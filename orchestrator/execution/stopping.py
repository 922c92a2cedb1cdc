"""The reasons for which a sweep stops early. After any of them it can be resumed."""

import signal
from pathlib import Path

from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.state import SweepState


class Stopper:
    """Holds what signal handlers have seen, for the run loop to pick up."""

    def __init__(self) -> None:
        self.signals: list[int] = []

    @property
    def at_once(self) -> bool:
        return len(self.signals) > 1

    def reason(self, sweep: SweepFolder) -> EvalsError | None:
        if self.signals:
            code = Exit.INTERRUPTED if self.signals[0] == signal.SIGINT else Exit.TERMINATED
            return interrupted(code)
        if cancel_marker(sweep).exists():
            return EvalsError("cancelled", "The sweep was cancelled.", "", Exit.INTERRUPTED, retryable=True)
        return None


def cancel_marker(sweep: SweepFolder) -> Path:
    """A file, since a signal could reach a stranger that has taken over a dead process's id."""
    return sweep.root / ".evals" / "locks" / f"{sweep.id}.cancel"


def interrupted(code: Exit = Exit.INTERRUPTED) -> EvalsError:
    return EvalsError("interrupted", "The sweep was interrupted.", "", code, retryable=True)


def store_failure(error: OSError) -> EvalsError:
    message = f"The journal can't be written: {error.strerror}."
    return EvalsError("write_failed", message, "Free some disk space.", Exit.UNFINISHED, retryable=True)


def closed_pipe(error: OSError) -> EvalsError:
    message = f"The output can't be written: {error.strerror}."
    return EvalsError("output_closed", message, "", Exit.UNFINISHED, retryable=True)


def over_budget(state: SweepState) -> EvalsError:
    cap = state.pace.max_cost or 0.0
    message = f"Stopped at ${state.spent_usd:.4f}: the next call could pass the cap of ${cap / state.plan.shards:g}."
    advice = f"Raise it with `evals run --resume {state.plan.id} --max-cost {2 * cap:g}`."
    return EvalsError("max_cost_reached", message, advice, Exit.UNFINISHED)
