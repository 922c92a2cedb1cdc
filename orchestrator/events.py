"""Gathers results and events, and hands them to the one callable that shows them."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.store import formats
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json, Reply

Emit = Callable[[list[Result | Json]], None]
FOLD_SECONDS = 2.0
CALL_LOG = logging.getLogger("evalsweep.calls")


def log_call(model: str, attempt: int, seconds: float, outcome: Reply | CallError) -> None:
    """One attempt, without its texts."""
    if CALL_LOG.isEnabledFor(logging.DEBUG):
        call: Json = {"model": model, "attempt": attempt, "latency_ms": round(1000 * seconds)}
        if isinstance(outcome, CallError):
            call["code"], result = outcome.code, f"{outcome.code}: {outcome.message[:200]}"
        else:
            result = "answered"
            call |= {"usage": outcome.usage} if outcome.usage else {}
        line = "Call to %s, attempt %d, %d ms: %s"
        CALL_LOG.debug(line, model, attempt, call["latency_ms"], result, extra={"call": call})


class Events:
    """What happened and has yet to be shown. All but progress also goes to `log`, and warnings to `on_warning`."""

    def __init__(self, log: Path | None = None, on_warning: Callable[[str], None] | None = None) -> None:
        self.log, self.on_warning = log, on_warning
        self.outbox: list[Result | Json] = []
        self.waiting_characters = 0  # of the results in the outbox, and of those that are being shown
        self._counts: dict[tuple[str, str], Json] = {}
        self._warned: set[str] = set()
        self._folded_at = float("-inf")

    def add(self, result: Result) -> None:
        self.outbox.append(result)
        self.waiting_characters += len(result.output or "") + len(result.reasoning or "")

    def post(self, event: str, **fields: Any) -> None:
        line = {"event": event, **fields}
        self.outbox.append(line)
        if self.log and event != "progress":
            try:
                with self.log.open("ab") as file:
                    file.write((b"" if file.tell() else formats.HEADER_LINE) + msgspec.json.encode(line) + b"\n")
            except OSError:
                self.log = None  # the journal will report a full disk

    def warn(self, message: str, **fields: Any) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.post("warning", message=message, **fields)
            if self.on_warning:
                self.on_warning(message)

    def count(self, event: str, model: str, error: CallError) -> None:
        folded = self._counts.setdefault((event, model), {"model": model, "count": 0})
        folded.update(count=folded["count"] + 1, code=error.code, message=error.message[:120])

    def fold(self, final: bool = False) -> None:
        """Posts what was counted, if it is time to."""
        if self._counts and (final or time.monotonic() - self._folded_at >= FOLD_SECONDS):
            counts, self._counts, self._folded_at = self._counts, {}, time.monotonic()
            for (event, _), fields in counts.items():
                self.post(event, **fields)

    def take(self) -> list[Result | Json]:
        taken, self.outbox = self.outbox, []
        return taken
