"""Turns what went wrong into what an entry point shows: an `EvalsError` with no key in it."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.escaping import clipped
from evalsweep.orchestrator.files import BAD_PATH
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json
from evalsweep.providers.secrets.credentials import redacted
from evalsweep.providers.secrets.keys import Keys

LONGEST_MESSAGE = 600
Mask = Callable[[str], str]


def explain(error: BaseException) -> EvalsError | None:
    """None for what can only be a bug."""
    match error:
        case EvalsError():
            return error
        case CallError():
            return from_call(error)
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case KeyboardInterrupt():
            return EvalsError("interrupted", "Interrupted.", "Run it again.", Exit.INTERRUPTED, retryable=True)
        case OSError() if error.filename is not None and error.errno in BAD_PATH:
            path = str(error.filename2 or error.filename)
            return EvalsError("bad_path", f"Can't use {path}: {error.strerror}.", "Check the path.", path=path)
        case OSError() | sqlite3.OperationalError() | MemoryError():
            advice = "Check the disk's free space and the memory, and try again."
            return EvalsError("system_error", str(error) or "Out of memory.", advice, Exit.UNFINISHED, retryable=True)
    return None


def masker(root: Path | None) -> Mask:
    """Hides the workspace's keys, and whatever looks like a key. A provider masks its own errors."""
    keys = Keys(root) if root else None
    with suppress(CallError, OSError, RuntimeError):  # the error in hand may be about the files that hold keys
        if keys:
            keys.hide_all()
    return lambda text: redacted(keys.scrub(text) if keys else text)


def masked(error: EvalsError, mask: Mask) -> EvalsError:
    return replace(
        error,
        message=clipped(mask(error.message), LONGEST_MESSAGE),
        suggestion=mask(error.suggestion),
        alternatives=[mask(name) for name in error.alternatives],
        path=error.path and mask(error.path),
    )


def envelope_fields(error: EvalsError) -> Json:
    """The error as the last line of a command's output has it."""
    place = {"path": error.path, "line": error.line, "step": error.step}
    return {
        "code": error.code,
        "error": error.message,
        "suggestion": error.suggestion,
        "retryable": error.retryable,
        "alternatives": error.alternatives,
        **{name: value for name, value in place.items() if value},
    }
