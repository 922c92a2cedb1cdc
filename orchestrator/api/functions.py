"""The API's functions. They take the same path as the commands, and use the same store."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Literal, Unpack, cast, overload

import anyio
import msgspec

from evalsweep.orchestrator import failures
from evalsweep.orchestrator.api.display import NotebookProgress
from evalsweep.orchestrator.api.inputs import Inputs, Names, Options
from evalsweep.orchestrator.api.results import Run, Sweep, run_of
from evalsweep.orchestrator.errors import Exit, usage
from evalsweep.orchestrator.records.comparisons import Comparison, GridRanking
from evalsweep.orchestrator.records.labels import CorrectedComparison
from evalsweep.orchestrator.records.optimizations import Optimization
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.reports import judges
from evalsweep.orchestrator.reports.run_file import RunFile, result_lines
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.sweeps.endings import Ending, Interrupts
from evalsweep.orchestrator.sweeps.estimate import Estimate
from evalsweep.orchestrator.sweeps.launch import Detached, Launch
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

LOG = logging.getLogger("evalsweep")
Folder = str | os.PathLike[str] | None


def run(use_case: Names | None = None, **options: Unpack[Options]) -> Sweep:
    """Runs a use case, or `cases`, across models and prompts, and stores the sweep as `evals run` does.

    Raises `EvalsError` for bad input. After Ctrl-C, it stores the calls in flight and raises KeyboardInterrupt.
    It also works where an event loop is running, as in a notebook."""
    with closing(_Invocation(use_case, options)) as invocation:
        future = asyncio.run_coroutine_threadsafe(invocation.start(), _LOOP.get())
        if (interrupt := _wait_for(future, invocation.interrupts)) is None:
            return future.result()
        if not future.exception() and (stopped := future.result().error):
            interrupt.add_note(stopped.suggestion)
        raise interrupt


def _wait_for(future: Future[Any], interrupts: Interrupts) -> BaseException | None:
    """Returns what interrupted the wait, once the work has stopped gently for it."""
    interrupt = None
    while not future.done():
        try:
            wait([future], timeout=0.1)  # on Windows, Ctrl-C can't end a wait that has no timeout
        except BaseException as error:  # a test's timeout must stop the sweep too
            if interrupts.at_once:
                raise
            interrupts.signals.append(signal.SIGINT)
            interrupt = error
    return interrupt


def optimize(
    use_case: str,
    *,
    model: str,
    reflect_with: str,
    version: str,
    prompt: str | None = None,
    max_calls: int | None = None,
    max_cost: float | None = None,
    message: int | None = None,
    max_chars: int | None = None,
    seed: int = 0,
    force: bool = False,
    workspace: Folder = None,
) -> Optimization:
    """Searches for a better prompt, as `evals prompt optimize` does. The same call again takes up a search."""
    given = {name: value for name, value in locals().items() if name != "workspace"}
    from evalsweep.orchestrator.optimize.optimizer import Optimizer
    from evalsweep.orchestrator.optimize.options import OptimizeOptions

    def emit(items: list[Result | Json]) -> None:
        for event in (item for item in items if isinstance(item, dict) and "message" in item):
            LOG.log(logging.WARNING if event["event"] == "warning" else logging.INFO, event["message"])

    home, interrupts = _workspace(workspace), Interrupts()
    with explained(home.root):
        try:
            options = msgspec.convert(given, OptimizeOptions)
        except msgspec.ValidationError as error:
            raise usage(f"Bad argument: {error}", "See `help(evalsweep.optimize)`.") from None
        work = Optimizer(home, options).start(emit, lambda: interrupts)
        if interrupt := _wait_for(future := asyncio.run_coroutine_threadsafe(work, _LOOP.get()), interrupts):
            raise interrupt
        return cast(Optimization, future.result())


async def arun(use_case: Names | None = None, **options: Unpack[Options]) -> Sweep:
    """As `run`, on the caller's event loop. If it is cancelled, it first stores the calls in flight."""
    with closing(_Invocation(use_case, options)) as invocation:
        task = asyncio.create_task(invocation.start())
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            invocation.interrupts.signals.append(signal.SIGINT)
            try:
                with anyio.CancelScope(shield=True):  # anyio would cancel every further wait
                    await asyncio.wait([task])
            finally:
                invocation.interrupts.signals.append(signal.SIGINT)  # at once, if that wait was cancelled too
            if not task.exception() and (stopped := task.result().error):
                LOG.warning(f"{stopped.message} {stopped.suggestion}")
            raise
        return task.result()


def load(run: str, *, workspace: Folder = None) -> Run:
    """A stored run, by its id, the start of one, `latest`, or MODEL/PROMPT for the newest of those."""
    return _load(run, workspace)


def _load(run: str, workspace: Folder, split: str | None = None) -> Run:
    root = _workspace(workspace).root
    with explained(root):
        root.stat()  # "no such run" would hide a mistyped path
        if not isinstance(run, str):
            raise usage(f"A {type(run).__name__} does not name a run.", "Give an id, 'latest' or 'MODEL/PROMPT'.")
        return run_of(Store(root, LOG.warning).run(run, prefer_whole=split is not None, split=split), root)


@overload
def compare(
    a: Run | str,
    b: Run | str,
    *,
    split: str | None = None,
    metric: str | None = None,
    corrected: Literal[False] = False,
    workspace: Folder = None,
) -> Comparison: ...
@overload
def compare(
    a: Run | str,
    b: Run | str,
    *,
    split: str | None = None,
    corrected: Literal[True],
    width: float | None = None,
    workspace: Folder = None,
) -> CorrectedComparison: ...
def compare(
    a: Run | str,
    b: Run | str,
    *,
    split: str | None = None,
    metric: str | None = None,
    corrected: bool = False,
    width: float | None = None,
    workspace: Folder = None,
) -> Comparison | CorrectedComparison:
    """Tests whether run `b` is better or worse than run `a`, case by case. Each is a `Run`, or a name for `load`.

    The keywords are the flags of `evals compare runs`."""
    from evalsweep.orchestrator.analysis.comparison import compare_runs  # numpy is slow to load
    from evalsweep.orchestrator.labels.correction import compare_corrected

    if corrected and metric is not None:
        raise usage("`corrected` and `metric` don't go together.", "Leave one of them out.")
    if width is not None and not corrected:
        raise usage("`width` is for a corrected interval.", "Add corrected=True.")
    home = next((one.workspace for one in (a, b) if isinstance(one, Run)), workspace)
    first, second = (one if isinstance(one, Run) else _load(one, workspace or home, split) for one in (a, b))
    if first.workspace != second.workspace:
        advice = "Bring one over with `evals sweep export` and `evals sweep merge`."
        raise usage("The two runs are in different workspaces.", advice)
    with explained(root := first.workspace):
        store = Store(root, LOG.warning)
        if corrected:
            return compare_corrected(Workspace(root), store, first.id, second.id, checked_width(width), split)
        return compare_runs(store, first.id, second.id, whole=True, split=split, metric=metric)


def checked_width(width: float | None) -> float | None:
    if width is not None and not (isinstance(width, int | float) and width > 0):
        raise usage(f"`width` is {width!r}.", "Give a number above 0, such as 0.1.")
    return width


def compare_grid(
    use_case: str,
    *,
    sweep: str | None = None,
    partial: bool = False,
    split: str | None = None,
    metric: str | None = None,
    workspace: Folder = None,
) -> GridRanking:
    """Ranks the latest run of each model, prompt and variant together, and tests the effect of each setting."""
    from evalsweep.orchestrator.analysis.effects import rank_grid  # numpy is slow to load

    root = _workspace(workspace).root
    with explained(root):
        return rank_grid(Store(root, LOG.warning), use_case, sweep, partial, split, metric)


def _workspace(given: Folder, dry_run: bool = False) -> Workspace:
    if not isinstance(given, str | os.PathLike | None):
        raise usage(f"`workspace` is a {type(given).__name__}.", "Give a folder's path.")
    return Workspace.find(None if given is None else os.fspath(given), dry_run)


@contextmanager
def explained(root: Path) -> Iterator[None]:
    """Raises what the command would have printed, with keys masked. A bug stays the exception that it is."""
    try:
        yield
    except Exception as error:
        if (known := failures.explain(error)) is None:
            raise
        shown = failures.masked(known, failures.masker(root))
        place = ":".join(str(part) for part in (shown.path, shown.line) if part)
        shown.add_note(f"At {place}. {shown.suggestion}" if place else shown.suggestion)  # for a traceback
        raise shown from None


class _Invocation:
    """One call of `run` or `arun`. It is made in the caller's thread, where the cell that shows progress is known."""

    def __init__(self, use_case: Names | None, options: Options) -> None:
        self.workspace = _workspace(options.get("workspace"), bool(options.get("dry_run")))
        with explained(self.workspace.root):
            self.inputs = Inputs(self.workspace, use_case, options)
        self.options, self.interrupts = options, Interrupts()
        self.progress = NotebookProgress(wanted=not options.get("quiet"))
        self.warnings: list[str] = []
        self.file: RunFile | None = None

    async def start(self) -> Sweep:
        workspace, options = self.workspace, self.inputs.options
        with explained(workspace.root), ExitStack() as stack:
            if (output := self.options.get("output")) and not (workspace.dry_run or options.explain):
                self.file = stack.enter_context(closing(RunFile(Path(output))))
            outcome = await Launch(workspace, options, self.inputs.fill).start(self._emit, lambda: self.interrupts)
            if isinstance(outcome, Estimate):
                return Sweep(None, "planned", warnings=outcome.warnings, estimate=outcome)
            if isinstance(outcome, Detached):
                return Sweep(outcome.sweep, outcome.status, warnings=self.warnings)
            return self._ended(outcome)

    def _emit(self, items: list[Result | Json]) -> None:
        for event in (item for item in items if isinstance(item, dict)):
            self.progress.show(event)
            if event["event"] == "warning":
                self.warnings.append(event["message"])
                LOG.warning(event["message"])
        if self.file and not self.options.get("summary"):
            self.file.add(result_lines([item for item in items if isinstance(item, Result)]))

    def _ended(self, ending: Ending) -> Sweep:
        root, summary = self.workspace.root, ending.summary
        error = ending.error and failures.masked(ending.error, failures.masker(root))
        if self.file:
            fields = failures.envelope_fields(error) if error else {}
            data = msgspec.to_builtins(summary)
            self.file.finish({"type": "summary", "ok": not error, "action": "run", **fields, "data": data})
        if error and error.exit == Exit.USER:  # such as a key that the service refused
            raise error
        error = None if error and error.exit == Exit.GATE else error
        if error and not self.interrupts.signals:
            LOG.warning(f"{error.message} {error.suggestion}")
        started_at = SweepFolder(root, summary.sweep).plan.started_at
        stamp = {"sweep": summary.sweep, "started_at": started_at, "note": summary.note}
        runs = [run_of(msgspec.structs.replace(one, **stamp), root) for one in summary.runs]
        scored = [run.id for run in runs if run.score is not None]
        return Sweep(
            summary.sweep,
            summary.status,
            runs,
            summary.cost_usd,
            error,
            self.warnings,
            known_cost_usd=summary.known_cost_usd,
            notices=judges.standing(Store(root, LOG.warning), SweepFolder(root, summary.sweep), scored).notices(),
            saved_calls=summary.saved_calls,
            saved_usd=summary.saved_usd,
            winner=summary.winner,
            races=summary.races,
        )

    def close(self) -> None:
        self.progress.close()


class _BackgroundLoop:
    """The event loop behind `run`. It lasts as long as the process, since the async clients that users' callables keep
    are tied to the loop that they first ran on. It has its own thread, since the caller's may be running a loop."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        if threading.current_thread() is self._thread:
            raise usage("`run` can't be called from an async model or scorer.", "Use `await evalsweep.arun(...)`.")
        with self._starting:
            if not (self._thread and self._thread.is_alive()):  # a fork leaves the thread behind
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self._loop.run_forever, name="evalsweep", daemon=True)
                self._thread.start()
            return self._loop


_LOOP = _BackgroundLoop()
