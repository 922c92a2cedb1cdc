"""For --verbose: an event for each call to a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue

from evalsweep.cli.output import events
from evalsweep.orchestrator.events import CALL_LOG


class _AsEvents(logging.Handler):
    def __init__(self, watched: bool) -> None:
        super().__init__()
        self.watched = watched

    def emit(self, record: logging.LogRecord) -> None:
        events.show({"event": "call", **vars(record)["call"], "message": record.getMessage()}, self.watched)


@contextmanager
def shown(watched: bool) -> Iterator[None]:
    """From a thread of its own, so that a slow reader can't make paid calls time out."""
    queue = SimpleQueue[logging.LogRecord]()
    handler, listener = QueueHandler(queue), QueueListener(queue, _AsEvents(watched))
    CALL_LOG.addHandler(handler)
    CALL_LOG.setLevel(logging.DEBUG)
    listener.start()
    try:
        yield
    finally:
        CALL_LOG.setLevel(logging.NOTSET)
        CALL_LOG.removeHandler(handler)
        listener.stop()
