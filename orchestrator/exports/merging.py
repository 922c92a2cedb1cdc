"""Makes one stored sweep of exported shards, or of one exported sweep, and applies its gates."""

import filecmp
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

import msgspec
from msgspec.structs import asdict, replace

from evalsweep.orchestrator.analysis.gating import gate_setup
from evalsweep.orchestrator.errors import EvalsError, Exit
from evalsweep.orchestrator.exports.export_file import Export
from evalsweep.orchestrator.exports.importing import Importer
from evalsweep.orchestrator.exports.shards import Shards, same_questions
from evalsweep.orchestrator.files import move
from evalsweep.orchestrator.store import folders, formats, journal
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.queries import RunFilter, Store
from evalsweep.orchestrator.store.state import SweepState, SweepSummary
from evalsweep.orchestrator.store.tally import ERROR, PENDING
from evalsweep.orchestrator.sweeps.endings import Ending, conclude, score_warnings
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json


class MergeSummary(SweepSummary, omit_defaults=True, kw_only=True):
    """The merged sweep, and what the merge did to the store."""

    shards: int
    created: bool
    updated: bool
    dry_run: bool = False


def merge(workspace: Workspace, exports: list[Export], gate_flags: Json, warn: Callable[[str], None]) -> Ending:
    """The sweep is stored even if it is unfinished or fails a gate."""
    shards, store = Shards(exports, warn), Store(workspace.root, warn)
    plan = shards.whole_plan()
    stored = SweepFolder(workspace.root, plan.id)
    if stored.folder.exists():  # a start in the future was put back to the time of the first merge
        plan.started_at = min(plan.started_at, stored.plan.started_at)
    _check_run_ids_free(plan, store)
    _attach_gates(plan, workspace, store, gate_flags)
    with folders.draft(workspace.root, plan.id, workspace.dry_run) as draft:
        intake = _fill(draft, plan, shards)
        gate_setup.check_metrics(draft, workspace, gate_flags)
        state = SweepState(draft)
        error = _conclude(state, _shortfall(state, shards, intake), intake.ended_at or plan.started_at, warn)
        summary = state.summary()  # while the draft's files are there to be read
        if workspace.dry_run:
            created, updated = _effect(state, stored)
        else:
            with stored.claimed():
                created, updated = _effect(state, stored)
                if created or updated:
                    _publish(draft, stored)
    for warning in score_warnings(state, summary):
        warn(warning)
    fields, count = asdict(summary), len(shards.exports)
    return Ending(
        MergeSummary(**fields, shards=count, created=created, updated=updated, dry_run=workspace.dry_run), error
    )


def _check_run_ids_free(plan: Plan, store: Store) -> None:
    ids = {run.id for run in plan.runs}
    for run in store.runs(RunFilter())[0]:
        if run.id in ids and run.sweep != plan.id:
            raise _conflict(f"Run {run.id} is already here, as a part of sweep {run.sweep}.", run.sweep)


def _conflict(message: str, sweep_id: str | None) -> EvalsError:
    advice = f"Merge into another --workspace, or first remove it with `evals sweep delete --id {sweep_id}`."
    return EvalsError("sweep_conflict", message, advice)


def _attach_gates(plan: Plan, workspace: Workspace, store: Store, flags: Json) -> None:
    """The flags beat the gate that the sweep was started with, which beats this workspace's config.yaml."""
    for position, use_case in enumerate(plan.use_cases):
        carried = gate_setup.without_metrics(msgspec.to_builtins(use_case.gate) or {})  # `attach` reads those itself
        runs = [replace(run, use_case=0) for run in plan.runs if run.use_case == position]
        gate_setup.attach(replace(plan, use_cases=[use_case], runs=runs), workspace, store, carried | flags)
        if use_case.gate and use_case.gate.metrics():
            plan.format = formats.FORMAT_2


def _fill(draft: SweepFolder, plan: Plan, shards: Shards) -> Importer:
    intake, encode = Importer(draft, plan), msgspec.json.Encoder().encode
    with draft.journal.open("wb") as file:
        file.write(formats.HEADER_LINE + encode(journal.Began(plan.started_at, plan.limits)) + b"\n")
        for export in shards.exports.values():
            file.writelines(encode(entry) + b"\n" for entry in intake.entries(export))
    draft.save(plan)
    return intake


def _shortfall(state: SweepState, shards: Shards, intake: Importer) -> EvalsError | None:
    """Names the shards with work left, as each must be resumed where it ran."""
    plan, count = state.plan, len(shards.exports)
    left: Counter[str] = Counter()
    for tally in state.tallies.values():
        ids = intake.case_ids[plan.use_cases[tally.run.use_case].name]
        left.update(ids[trial // plan.repeat] for trial in range(len(tally.status)) if tally.to_do(trial))
    if not left:
        return None
    behind = [number for number in shards.exports if any(map(replace(plan, shard=(number, count)).includes, left))]
    pending = sum(tally.status.count(PENDING) for tally in state.tallies.values() if not tally.is_cut_off)
    where = ", in shard " + ", ".join(f"{number}/{count}" for number in behind[:20]) if count > 1 else ""
    message = f"Of {state.total} trials, {pending} are not done and {left.total() - pending} ended in an error{where}."
    resume = f"`evals run --resume {shards.sweep_ids[behind[0]]}`"
    advice = f"Run {resume} where {shards.exports[behind[0]].name} was made, then export and merge again."
    return EvalsError("unfinished_shards", message, advice, Exit.UNFINISHED)


def _conclude(state: SweepState, error: EvalsError | None, at: str, warn: Callable[[str], None]) -> EvalsError | None:
    with closing(journal.Writer(state.sweep.journal)) as writer:
        error = conclude(state, error, warn, lambda entry: state.apply(entry, writer.append(entry)), at)
        writer.sync()
    return error


def _effect(new: SweepState, stored: SweepFolder) -> tuple[bool, bool]:
    """Whether the sweep is new here, and whether it replaces an earlier merge. One that ran here is never touched."""
    if not stored.folder.exists():
        return True, False
    old = SweepState(SweepFolder(stored.root, stored.id))
    if not old.plan.imported:
        if old.plan.runs != new.plan.runs or not (_keeps(old, new) and _keeps(new, old)):
            raise _conflict(f"Sweep {stored.id} ran here, and differs from this export.", stored.id)
        return False, False
    if not (same_questions(old.plan, new.plan) and _same_cases(old, new) and _keeps(old, new)):
        raise _conflict(f"Sweep {stored.id} is already here, and holds what these exports do not.", stored.id)
    return False, not _same_files(old, new)


def _same_cases(old: SweepState, new: SweepState) -> bool:
    positions = range(len(new.plan.use_cases))
    pairs = (pair for at in positions for pair in zip(old.sweep.cases(at), new.sweep.cases(at), strict=True))
    return all(msgspec.json.encode(one) == msgspec.json.encode(other) for one, other in pairs)


def _same_files(old: SweepState, new: SweepState) -> bool:
    names = [path.name for path in new.sweep.folder.iterdir()]
    return filecmp.cmpfiles(old.sweep.folder, new.sweep.folder, names, shallow=False)[0] == names


def _keeps(old: SweepState, new: SweepState) -> bool:
    """Whether each result of `old` that is no error stands unchanged in `new`."""

    def settled(state: SweepState, run: str, trials: list[int]) -> Iterator[object]:
        for entry in journal.results_at(state.sweep.journal, [state.result_at[run][trial] for trial in trials]):
            yield entry.result.status, entry.result.score, entry.result.output, entry.result.cost_usd

    for run, tally in old.tallies.items():
        offsets = new.result_at[run]
        trials = [trial for trial, offset in enumerate(old.result_at[run]) if offset and tally.status[trial] != ERROR]
        if len(offsets) != len(tally.status) or not all(offsets[trial] for trial in trials):
            return False
        if any(a != b for a, b in zip(settled(old, run, trials), settled(new, run, trials), strict=True)):
            return False
    return True


def _publish(draft: SweepFolder, stored: SweepFolder) -> None:
    replaced = draft.folder.with_name(f"{draft.folder.name}-replaced")
    if (stored.folder / folders.NOTE).exists():
        draft.set_note(stored.note)
    if stored.folder.exists():
        move(stored.folder, replaced)
    draft.publish()
    shutil.rmtree(replaced, ignore_errors=True)
