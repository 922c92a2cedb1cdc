"""From the flags of `evals run` to a finished, detached or previewed sweep."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from filelock import FileLock

from evalsweep.orchestrator.errors import EvalsError, usage
from evalsweep.orchestrator.events import Emit
from evalsweep.orchestrator.execution.stopping import Stopper
from evalsweep.orchestrator.files import store_folder
from evalsweep.orchestrator.planning import settings
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.store import folders, state
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan, new_id
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState, SweepSummary
from evalsweep.orchestrator.sweeps import background, session
from evalsweep.orchestrator.sweeps.estimate import preview
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json
from evalsweep.providers.secrets.keys import Keys

CUT_SHORT = ("interrupted", "output_closed", "write_failed", "batch_pending")  # the process ended, not the sweep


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
        if options.resume is not None:
            return self._resume(Store(root, self.notes.append).sweep(options.resume))
        key = options.idempotency_key
        if key is not None and not key.strip():  # an unset shell variable would make all runs one
            raise usage("--idempotency-key is empty.", "Give a key, or leave the flag out.")
        sweep = SweepFolder(root, new_id("s") if key is None else "s" + digest(key, 10))
        with ExitStack() as claim:
            with folders.draft(root, sweep.id, self._only_looking) as draft, ExitStack() as turn:
                planner = Planner(self.workspace, options, draft, self.notes.append)
                fill(planner)
                plan, keys = planner.finish(), planner.models.keys
                if self._only_looking:
                    return preview(SweepState(draft), keys, options, planner.sources, self.notes)
                if key is not None:
                    turn.enter_context(FileLock(store_folder(root) / "locks" / f"{sweep.id}.key"))
                if known := sweep.folder.exists():
                    self._check_same(sweep.plan, plan)
                else:
                    session.check_runnable(plan, plan.pace, keys, options)
                if options.detach:  # still in turn, so that one key starts one worker
                    return self._attach(sweep) if known else self._detach(draft.publish())
                if not known:
                    claim.enter_context(sweep.claimed())
                    draft.publish()
            return self._attach(sweep) if known else self._run(sweep, keys)

    @property
    def _only_looking(self) -> bool:
        return self.workspace.dry_run or self.options.explain

    def _run(self, sweep: SweepFolder, keys: Keys) -> SweepSummary:
        return session.run(sweep, keys, self.options, self.emit, self.catch_signals(), self.notes)

    def _resume(self, sweep: SweepFolder) -> SweepSummary | Json:
        models = Models(self.workspace)
        self.notes += settings.refresh(sweep.plan, models)
        keys = models.keys
        if self._only_looking:
            return preview(SweepState(sweep), keys, self.options, {}, self.notes)
        with sweep.claimed():
            if not self.options.detach:
                return self._run(sweep, keys)
            session.check_runnable(sweep.plan, session.pace_for(SweepState(sweep), self.options), keys, self.options)
        return self._detach(sweep)

    def _detach(self, sweep: SweepFolder) -> Json:
        background.detach(sweep, self.options)
        return self._handle(sweep, "running")

    def _handle(self, sweep: SweepFolder, status: str) -> Json:
        self._warn()
        return {"sweep": sweep.id, "status": status, "next": background.suggested(sweep, "sweep wait --id")}

    def _warn(self) -> None:
        notes, self.notes = self.notes, []
        self.emit([{"event": "warning", "message": note} for note in dict.fromkeys(notes)])

    def _check_same(self, stored: Plan, plan: Plan) -> None:
        if (stored.fingerprint(), stored.pace, stored.shard) != (plan.fingerprint(), plan.pace, plan.shard):
            message = f"This key started sweep {stored.id}, with other settings or inputs."
            raise EvalsError("idempotency_conflict", message, "Use a new --idempotency-key.")

    def _attach(self, sweep: SweepFolder) -> SweepSummary | Json:
        """Follows the sweep that the key started, and takes it up if its process was lost."""
        announced = False
        while True:
            found, running = state.read(sweep)
            if not running and _was_cut_short(found):
                try:
                    return self._resume(sweep)
                except EvalsError as error:
                    if error.code != "sweep_running":
                        raise
                    continue  # another process with this key was quicker
            if self.options.detach:
                return self._handle(sweep, found.summary(running).status)
            if not announced:
                self.emit([{"event": "start", "sweep": sweep.id, **found.progress(), "attached": True}])
                self._warn()
                announced = True
            if not running:
                return background.replay(found, self.emit)
            background.has_stopped(sweep, within=None)


def _was_cut_short(found: SweepState) -> bool:
    """Not so a cancelled sweep, which only --resume starts again."""
    if any(job.cancelled for job in found.open_batches()):
        return False
    return found.ended is None or (found.ended.error or {}).get("code") in CUT_SHORT
