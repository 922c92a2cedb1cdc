"""From the options of a run to a finished, detached or estimated sweep."""

from collections.abc import Callable
from contextlib import ExitStack

from filelock import FileLock
from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.errors import EvalsError, usage
from evalsweep.orchestrator.events import Emit
from evalsweep.orchestrator.files import store_folder
from evalsweep.orchestrator.planning import servers, settings
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.summaries import RunStatus
from evalsweep.orchestrator.store import folders, state
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan, new_id
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.sweeps import background, session
from evalsweep.orchestrator.sweeps.endings import Ending, Interrupts
from evalsweep.orchestrator.sweeps.estimate import Estimate, estimate
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.secrets.key_files import ignored_sections
from evalsweep.providers.secrets.keys import Keys

# The process ended, or its journal was damaged, but the sweep did not end.
CUT_SHORT = ("interrupted", "output_closed", "write_failed", "batch_pending", "damaged_journal")


class Detached(Struct):
    """A sweep that another process runs."""

    sweep: str
    status: RunStatus
    next: str  # the command that waits for it


Outcome = Ending | Detached | Estimate


class Launch:
    """Plans a sweep and stores it, or finds the one to resume, and then hands it to a session.
    `fill` adds the use cases and runs to the plan."""

    def __init__(
        self, workspace: Workspace, options: RunOptions, fill: Callable[[Planner], None] = Planner.add_selection
    ) -> None:
        self.workspace, self.options, self.fill = workspace, options, fill
        self.notes = ignored_sections()  # warnings, held back until after the `start` event

    async def start(self, emit: Emit, catch_signals: Callable[[], Interrupts]) -> Outcome:
        """`emit` gets results and events. `catch_signals` is called once there is a sweep to stop gently."""
        self.emit, self.catch_signals = emit, catch_signals
        root, options = self.workspace.root, self.options
        if options.resume is not None:
            return await self._resume(Store(root, self.notes.append).sweep(options.resume))
        key = options.idempotency_key
        if key is not None and not key.strip():  # an unset shell variable would make all runs one
            raise usage("--idempotency-key is empty.", "Give a key, or leave the flag out.")
        sweep = SweepFolder(root, new_id("s") if key is None else "s" + digest(key, 10))
        with ExitStack() as claim:
            with folders.draft(root, sweep.id, self._only_looking) as draft, ExitStack() as turn:
                planner = Planner(self.workspace, options, draft, self.notes.append)
                self.fill(planner)
                await servers.list_tools(planner)
                plan, keys = planner.finish(), planner.models.keys
                if self._only_looking:
                    return await estimate(SweepState(draft), keys, options, planner.sources, self.notes)
                if planner.is_tryout:
                    return await self._run(draft, keys)
                if key is not None:
                    turn.enter_context(FileLock(store_folder(root) / "locks" / f"{sweep.id}.key"))
                if known := sweep.folder.exists():
                    self._check_same(sweep.plan, plan)
                else:
                    session.check_runnable(plan, plan.limits, keys, options)
                if options.detach:  # still in turn, so that one key starts one worker
                    return await self._attach(sweep) if known else await self._detach(draft.publish())
                if not known:
                    claim.enter_context(sweep.claimed())
                    draft.publish()
            del planner, plan, draft  # the sweep reads its own copy of the plan, and a baseline can make that large
            return await self._attach(sweep) if known else await self._run(sweep, keys)

    @property
    def _only_looking(self) -> bool:
        return self.workspace.dry_run or self.options.explain

    async def _run(self, sweep: SweepFolder, keys: Keys) -> Ending:
        return await session.Session(sweep, keys, self.options, self.emit, self.catch_signals()).run(self.notes)

    async def _resume(self, sweep: SweepFolder) -> Outcome:
        models = Models(self.workspace)
        self.notes += settings.refresh(sweep.plan, models)
        keys = models.keys
        if self._only_looking:
            return await estimate(SweepState(sweep), keys, self.options, {}, self.notes)
        with sweep.claimed():
            if self.options.resume and self.options.note is not None:
                sweep.set_note(self.options.note)
            if not self.options.detach:
                return await self._run(sweep, keys)
            session.check_runnable(sweep.plan, session.limits_for(SweepState(sweep), self.options), keys, self.options)
        return await self._detach(sweep)

    async def _detach(self, sweep: SweepFolder) -> Detached:
        await background.detach(sweep, self.options)
        return self._handle(sweep, "running")

    def _handle(self, sweep: SweepFolder, status: RunStatus) -> Detached:
        self._warn()
        return Detached(sweep.id, status, background.suggested(sweep, "sweep wait --id"))

    def _warn(self) -> None:
        notes, self.notes = self.notes, []
        self.emit([{"event": "warning", "message": note} for note in dict.fromkeys(notes)])

    def _check_same(self, stored: Plan, plan: Plan) -> None:
        limits = replace(plan.limits, last_try=stored.limits.last_try)  # older sweeps have none
        if (stored.fingerprint(), stored.limits, stored.shard) != (plan.fingerprint(), limits, plan.shard):
            message = f"This key started sweep {stored.id}, with other settings or inputs."
            raise EvalsError("idempotency_conflict", message, "Use a new --idempotency-key.")

    async def _attach(self, sweep: SweepFolder) -> Outcome:
        """Follows the sweep that the key started, and takes it up if its process was lost."""
        announced = False
        while True:
            found, running = state.read(sweep)
            if not running and _was_cut_short(found):
                try:
                    return await self._resume(sweep)
                except EvalsError as error:
                    if error.code != "sweep_running":
                        raise
                    continue  # another process with this key was quicker
            if self.options.detach:
                return self._handle(sweep, found.summary(running).status)
            if not announced:
                counts = found.progress() | found.plan.variants()
                self.emit([{"event": "start", "sweep": sweep.id, **counts, "attached": True}])
                self._warn()
                announced = True
            if not running:
                return background.replay(found, self.emit)
            await background.has_stopped(sweep, within=None)


def _was_cut_short(found: SweepState) -> bool:
    """Not so a cancelled sweep, which only --resume starts again."""
    if any(job.cancelled for job in found.open_batches()):
        return False
    return (error := background.ending(found).error) is not None and error.code in CUT_SHORT
