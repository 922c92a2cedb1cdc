"""From the flags of `evals run` to a finished, detached or previewed sweep."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from filelock import FileLock

from orchestrator.errors import EvalsError, Exit
from orchestrator.files import store_folder
from orchestrator.records import digest
from orchestrator.run import following, session
from orchestrator.run.events import Emit
from orchestrator.run.options import RunOptions
from orchestrator.run.planner import Planner
from orchestrator.run.preview import preview
from orchestrator.run.stopping import Stopper
from orchestrator.store import state, sweeps
from orchestrator.store.plan import Plan, new_id
from orchestrator.store.queries import Store
from orchestrator.store.state import SweepState, SweepSummary
from orchestrator.store.sweeps import Sweep
from orchestrator.workspace.models import Models
from orchestrator.workspace.root import Workspace
from providers.keys import Keys
from providers.records import Json


@dataclass
class Launch:
    workspace: Workspace
    options: RunOptions
    emit: Emit
    catch_signals: Callable[[], Stopper]  # called once there is a sweep to stop gently
    notes: list[str] = field(default_factory=list)  # warnings, held back until after `start`

    def start(self, fill: Callable[[Planner], None] = Planner.add_selection) -> SweepSummary | Json:
        """`fill` adds the use cases and runs to the plan."""
        root, options = self.workspace.root, self.options
        if options.resume:
            return self._resume(Store(root, self.notes.append).sweep(options.resume))
        key = options.idempotency_key
        sweep = Sweep(root, new_id("s") if key is None else "s" + digest(key, 10))
        with ExitStack() as claim:
            with sweeps.draft(root, sweep.id, self._only_looking) as draft, ExitStack() as turn:
                planner = Planner(self.workspace, options, draft, self.notes.append)
                fill(planner)
                plan, keys = planner.finish(), planner.models.keys
                if self._only_looking:
                    return preview(SweepState(draft), keys, options, planner.sources, self.notes)
                session.check_runnable(plan, plan.pace, keys, options)
                if key is not None:
                    turn.enter_context(FileLock(store_folder(root) / "locks" / f"{sweep.id}.key"))
                if known := sweep.folder.exists():
                    self._check_same(sweep.plan, plan)
                elif options.detach:
                    return self._detach(draft.publish())
                else:
                    claim.enter_context(sweep.claimed())
                    draft.publish()
            return self._attach(sweep) if known else self._run(sweep, keys)

    @property
    def _only_looking(self) -> bool:
        return self.workspace.dry_run or self.options.explain

    def _run(self, sweep: Sweep, keys: Keys) -> SweepSummary:
        return session.run(sweep, keys, self.options, self.emit, self.catch_signals(), self.notes)

    def _resume(self, sweep: Sweep) -> SweepSummary | Json:
        keys = Models(self.workspace).keys
        if self._only_looking:
            return preview(SweepState(sweep), keys, self.options, {}, self.notes)
        with sweep.claimed():
            if not self.options.detach:
                return self._run(sweep, keys)
            session.check_runnable(sweep.plan, session.pace_for(SweepState(sweep), self.options), keys, self.options)
        return self._detach(sweep)

    def _detach(self, sweep: Sweep) -> Json:
        following.detach(sweep, self.options)
        return _handle(sweep, "running")

    def _check_same(self, stored: Plan, plan: Plan) -> None:
        if (stored.fingerprint(), stored.pace, stored.shard) != (plan.fingerprint(), plan.pace, plan.shard):
            message = f"This key started sweep {stored.id}, with other settings or inputs."
            raise EvalsError("idempotency_conflict", message, "Use a new --idempotency-key.")

    def _attach(self, sweep: Sweep) -> SweepSummary | Json:
        if not self.options.detach:
            following.has_stopped(sweep, within=None)
        found, running = state.read(sweep)
        ended = found.ended
        if not running and (ended is None or (ended.error and ended.error["exit"] > Exit.GATE)):
            try:
                return self._resume(sweep)
            except EvalsError as error:
                if error.code != "sweep_running":
                    raise
                return self._attach(sweep)  # another process with this key was quicker
        if self.options.detach:
            return _handle(sweep, found.summary(running).status)
        return following.replay(found, self.emit)


def _handle(sweep: Sweep, status: str) -> Json:
    return {"sweep": sweep.id, "status": status, "next": f"evals sweep wait --id {sweep.id}"}
