"""Runs one command, prints its answer, and returns the exit status."""

import gc
import os
import sys
from io import BufferedWriter, FileIO, TextIOWrapper
from itertools import pairwise
from typing import TYPE_CHECKING

import typer

from evalsweep.cli.framework import tree
from evalsweep.cli.framework.app import App, Text

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

FIRST_COLLECTION, LATER_COLLECTIONS = 200_000, 20_000  # new objects


class _Unfailing(FileIO):
    """Standard error. What can't be written there is dropped, since no work depends on anyone reading it."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError:
            return memoryview(data).nbytes


def start() -> None:
    """The entry point of the `evals` program."""
    # Neither imports nor calls in flight are garbage, and the default would scan them again and again.
    gc.set_threshold(FIRST_COLLECTION)
    gc.callbacks.append(lambda *_: gc.set_threshold(LATER_COLLECTIONS))
    if sys.stderr and isinstance(getattr(sys.stderr.buffer, "raw", sys.stderr.buffer), FileIO):  # not Windows' console
        sys.stderr = TextIOWrapper(BufferedWriter(_Unfailing(2, "w", closefd=False)), line_buffering=True)
    if sys.stdout and isinstance(sys.stdout.buffer, FileIO):  # unbuffered, where a signal would cut a write short
        sys.stdout = TextIOWrapper(BufferedWriter(FileIO(1, "w", closefd=False)), line_buffering=True)
    status = main(sys.argv[1:])
    gc.freeze()  # or Python would search every module for garbage on its way out, in a sixth of a short run's time
    sys.exit(status)


def main(argv: list[str]) -> int:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed by whoever started us
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
        elif isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace", newline="\n")
    # Known before parsing, so that a wrong flag is also answered in JSON.
    as_json = "--format=json" in argv or ("--format", "json") in pairwise(argv)
    app = App(argv, json="--json" in argv or as_json, verbose="--verbose" in argv)
    status = 0
    try:
        try:
            _answer(app)
        except typer.Exit:  # help was printed
            pass
        except BrokenPipeError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            from evalsweep.cli.framework import failures
            from evalsweep.cli.output import printing

            failure = failures.explain(error, app)
            status = failure.exit
            printing.failure(app, failure, error)
        sys.stdout.flush()
    except OSError:  # the reader has left, or its disk is full; Python would try again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(status) or 2
    finally:
        if app.copy_to:  # its draft is still there if the reader left before the envelope
            app.copy_to.close()
    return int(status)


def _answer(app: App) -> None:
    if not all(word.isascii() or word == word.encode(errors="replace").decode() for word in app.argv):
        from evalsweep.orchestrator.errors import usage

        raise usage("An argument is not UTF-8 text.", "Set the terminal to UTF-8.")
    if not app.argv and (instruction := os.environ.get(tree.COMPLETE)):
        from evalsweep.cli.framework import completion

        sys.stdout.write(completion.answer(instruction))
        return
    outcome = tree.dispatch(app, app.argv)
    if isinstance(outcome, Text):
        sys.stdout.write(outcome.content)
    else:
        from evalsweep.cli.output import printing

        printing.success(app, outcome)
