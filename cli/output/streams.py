"""Shows a sweep as it runs, and passes signals on to it."""

import shlex
import signal
import sys
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from evalsweep.cli.framework.app import App
from evalsweep.cli.output import events, printing
from evalsweep.orchestrator.errors import usage
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.reports.run_file import RunFile, result_lines
from evalsweep.orchestrator.store.state import SweepSummary
from evalsweep.orchestrator.sweeps.adapter_advice import NEW_RUN
from evalsweep.orchestrator.sweeps.endings import Ending, Interrupts
from evalsweep.orchestrator.sweeps.estimate import Estimate
from evalsweep.orchestrator.sweeps.launch import Detached, Launch
from evalsweep.providers.records import Json

HANG_UP = getattr(signal, "SIGHUP", None)
CSV_COLUMNS = "run use_case model prompt case repeat status score output cost_usd latency_ms cached error.message"


def show(app: App, launch: Launch, summary: bool, file: str | None) -> SweepSummary | Detached | Estimate:
    """Starts the launch, and prints its results and events as they come. With `summary`, only the events."""
    options = launch.options
    if file and options.detach:
        raise usage("A detached run writes no --output.", "Leave it out, and use `evals report --output FILE` later.")
    with ExitStack() as stack:
        stream = SweepPrinter(app, summary, stack)
        if file and not (app.dry_run or options.explain):
            app.copy_to = RunFile(Path(file))
        outcome = app.wait(launch.start(stream.emit, partial(catch_signals, stack)))
    if not isinstance(outcome, Ending):
        return outcome
    if outcome.error and options.resume is None and options.idempotency_key is None:  # or it is the same sweep again
        again = f"{NEW_RUN} with `{shlex.join(['evals', *app.argv])}`"
        outcome.error.suggestion = outcome.error.suggestion.replace(NEW_RUN, again)
    return outcome.checked()


class SweepPrinter:
    """Prints a sweep's results and events in the style that was asked for."""

    def __init__(self, app: App, summary: bool, stack: ExitStack) -> None:
        self.app, self.summary = app, summary
        self.bars, self._is_grid = None, False
        if app.watched and not (app.quiet or app.verbose):  # bars would be drawn over the log of calls
            from evalsweep.cli.output.progress import Bars

            self.bars = Bars()
            stack.callback(self.bars.close)

    def emit(self, items: list[Result | Json]) -> None:
        for item in (self.app.event_in_workspace(item) for item in items if isinstance(item, dict)):
            self._is_grid |= "variants" in item
            if self.bars:
                self.bars.show(item)
            elif not self.app.quiet or item["event"] == "warning":
                events.show(item, self.app.watched)
        if not self.summary and (results := [item for item in items if isinstance(item, Result)]):
            self._print(results)

    def _print(self, results: list[Result]) -> None:
        app = self.app
        if app.style in ("json", "csv") or app.copy_to:
            lines = _lines(results, app.fields)
            if app.copy_to:
                app.copy_to.add(lines)
            if app.style == "json":
                app.streamed = True
                sys.stdout.buffer.write(b"".join(line + b"\n" for line in lines))
                sys.stdout.buffer.flush()
        if app.style == "csv":
            columns = app.fields or [*CSV_COLUMNS.split(), *["variant"] * self._is_grid]
            rows = [printing.pick(row, columns).values() for row in msgspec.to_builtins(results)]
            printing.write_csv(rows if app.streamed else [columns, *rows])
            app.streamed = True


def catch_signals(stack: ExitStack) -> Interrupts:
    """Until the stack is closed."""
    interrupts = Interrupts()

    def note(number: int, frame: Any) -> None:
        if number == HANG_UP and interrupts.signals:  # a closing terminal and its shell each send one
            return
        interrupts.signals.append(number)
        if interrupts.at_once:
            signal.signal(number, signal.SIG_DFL)

    if threading.current_thread() is threading.main_thread():
        is_shielded = HANG_UP is None or signal.getsignal(HANG_UP) == signal.SIG_IGN  # as by nohup
        for number in (signal.SIGINT, signal.SIGTERM, *([] if is_shielded else [signal.SIGHUP])):
            stack.callback(signal.signal, number, signal.signal(number, note))
    return interrupts


def _lines(results: list[Result], fields: list[str]) -> list[bytes]:
    if not fields:
        return result_lines(results)
    names = [name for name in fields if name != "type"]
    return result_lines(printing.pick(row, names) for row in msgspec.to_builtins(results))
