"""How an attempt fails. The kind is all that the retry loop and the limiter need to know."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from evalsweep.providers.records import Quota, Reply

SESSION_LOST = "session_lost"  # the code for an app that no longer has what it kept of a trial's earlier turns


class Fault(Enum):
    """The kind of a failure, which decides whether to wait, retry, give up or stop the model."""

    THROTTLED = auto()  # a rate limit that will clear
    OVERLOADED = auto()  # too busy or too slow: retry, with fewer in flight
    TRANSIENT = auto()  # retry
    UNREACHABLE = auto()  # no connection: wait for the service
    CROWDED = auto()  # our own side has no room for one more call: retry when another ends
    REJECTED = auto()  # this request can never work; others may
    REFUSED = auto()  # no request can work until the user changes something
    EXHAUSTED = auto()  # no request can work for a long while

    @property
    def stops_model(self) -> bool:
        return self in (Fault.REFUSED, Fault.EXHAUSTED)

    @property
    def worth_retrying(self) -> bool:
        return self is not Fault.REJECTED and not self.stops_model


@dataclass(eq=False)
class CallError(Exception):
    """A failed attempt. `code`, `message` and `suggestion` are what the user is shown."""

    fault: Fault
    code: str
    message: str
    suggestion: str | None = None
    alternatives: Sequence[str] = ()
    retry_after: float | None = None
    quotas: Sequence[Quota] = ()
    token_limit: float | None = None  # of the quota that a 429 names
    maybe_billed: bool = False  # the service may have done the work
    bill: Reply | None = None  # for a reply that was no answer: its usage, tier and stated cost
    path: str | None = None
    line: int | None = None
    step: str | None = None

    def __str__(self) -> str:
        return self.message
