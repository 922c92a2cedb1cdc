"""The progress and spend of the sweeps that are running, in any process."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.reports import wording
from evalsweep.orchestrator.store.folders import SweepFolder, sweep_ids
from evalsweep.orchestrator.store.state import SweepState


class SweepProgress(Struct):
    """How far a running sweep is, in trials. `models` has the same counts for each model."""

    sweep: str
    use_cases: list[str]
    spent: str
    done: int
    total: int
    failed: int
    errors: int
    models: dict[str, dict[str, int]]


class Watcher:
    """Follows journals as they grow, reading only what is new."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._followed: dict[str, SweepState] = {}
        self._idle: dict[str, int] = {}  # the journal's size when no process had the sweep; a resume adds to it

    def running(self) -> list[SweepProgress]:
        followed, self._followed = self._followed, {}
        for sweep_id in sweep_ids(self.root):
            with suppress(EvalsError, OSError):  # deleted just now, or damaged, which the history tells of
                self._look(SweepFolder(self.root, sweep_id), followed.get(sweep_id))
        states = sorted(self._followed.values(), key=lambda state: state.plan.started_at)
        return [_progress(state) for state in states if not state.ended]

    def _look(self, sweep: SweepFolder, state: SweepState | None) -> None:
        size = sweep.journal.stat().st_size
        if self._idle.get(sweep.id) == size:
            return
        if not sweep.is_running():
            self._idle[sweep.id] = size
            return
        if state:
            damaged = state.damaged_lines
            state.catch_up()
            if state.damaged_lines > damaged:  # lines of a run that its plan has gained, as a prompt search's does
                state = None
        self._followed[sweep.id] = state or SweepState(sweep)


def _progress(state: SweepState) -> SweepProgress:
    spends = [spend for one in state.tallies.values() for spend in one.spends.values()]
    spent = wording.spent(sum(spend.known for spend in spends), is_whole=not any(spend.unpriced for spend in spends))
    if state.limits.max_cost is not None:
        spent += f", of at most {wording.money(state.limits.max_cost)}"
    return SweepProgress(state.plan.id, [one.name for one in state.plan.use_cases], spent, **state.progress())
