"""A progress bar for each model, on a terminal."""

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Column

from evalsweep.cli.output import terminal
from evalsweep.orchestrator.escaping import clipped, printable
from evalsweep.providers.records import Json


class Bars:
    """Shows a sweep's events on a terminal, as one progress bar for each model."""

    def __init__(self) -> None:
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None, table_column=Column(ratio=1)),
            MofNCompleteColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[note]}", markup=False),
            console=terminal.console(stderr=True),
            auto_refresh=False,
            transient=True,
            expand=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._tasks: dict[str, TaskID] = {}
        self._setbacks: dict[str, int] = {}
        self._done: dict[str, int] = {}
        self._waiting: set[str] = set()  # for their services

    def show(self, event: Json) -> None:
        kind = event["event"]
        if kind == "start":
            self.progress.start()
        elif kind == "end":
            self.close()
        elif kind in ("retry", "throttle"):
            self._setbacks[event["model"]] = self._setbacks.get(event["model"], 0) + event["count"]
        elif kind == "batch":
            self._say(f"Batch {event['job']} of {event['count']} calls to {event['model']}: {event['status']}.", "dim")
        elif "message" in event:
            self._say(event["message"], "yellow")
        if kind == "waiting":
            self._waiting.add(event["model"])
        for model, counts in event.get("models", {}).items() if kind != "end" else ():
            self._update(model, counts)
        if self.progress.live.is_started:
            self.progress.refresh()

    def _say(self, text: str, style: str) -> None:
        screen = self.progress.console
        screen.print(terminal.wrapped(text, screen.width), style=style, soft_wrap=True)

    def _update(self, model: str, counts: Json) -> None:
        numbers = {
            "failed": counts["failed"],
            "errors": counts["errors"],
            "retries": self._setbacks.get(model),
        }
        note = ", ".join(f"{name} {number}" for name, number in numbers.items() if number)
        if self._done.get(model) != counts["done"]:
            self._done[model] = counts["done"]
            self._waiting.discard(model)
        note = "waiting for the service" if model in self._waiting else note
        if model not in self._tasks:
            name = clipped(printable(model), max(28, self.progress.console.width // 2))
            self._tasks[model] = self.progress.add_task(
                name, total=counts["total"], completed=counts["done"], note=note
            )
        self.progress.update(self._tasks[model], total=counts["total"], completed=counts["done"], note=note)

    def close(self) -> None:
        if self.progress.live.is_started:
            self.progress.stop()
