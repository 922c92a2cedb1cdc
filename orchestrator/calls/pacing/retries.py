"""What becomes of a request whose attempt failed. No I/O and no clock."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto

from evalsweep.orchestrator.calls.pacing.health import History, is_about_service
from evalsweep.orchestrator.calls.pacing.limiter import Limiter
from evalsweep.providers.errors import CallError, Fault

MOST_TIMEOUTS = 2  # each may be billed
SAME_REJECTIONS = 32


class Action(Enum):
    """What becomes of a request whose attempt failed."""

    RETRY = auto()
    RETRY_LAST = auto()  # once the lane has nothing else to do
    RECONSIDER = auto()  # decide again in a moment, as an outage may be beginning
    FAIL = auto()
    STOP = auto()  # the model


@dataclass(slots=True)
class Decision:
    """An action, the error to report with it, and how long to wait first."""

    action: Action
    error: CallError
    wait: float = 0.0  # seconds


def back_off(failures: int) -> float:
    """Seconds before another attempt: random, so that calls which failed together don't come back together."""
    return random.uniform(0.1, min(8, 0.5 * 2 ** min(failures - 1, 4)))


def beyond_patience(error: CallError, patience: float) -> CallError | None:
    """The error to stop with, if the service asks for a longer wait than the user allows."""
    spent = [quota for quota in error.quotas if not quota.remaining and error.fault is Fault.THROTTLED]
    wait = error.retry_after or max((1 / quota.per_second for quota in spent), default=0.0)
    if not error.fault.worth_retrying or wait <= max(patience, 1.0):
        return None
    message = f"The service asks for a wait of {wait:.0f} s. {error.message}"
    return CallError(Fault.EXHAUSTED, "quota_exhausted", message, "Wait until the quota renews, or raise --patience.")


def decide(now: float, limiter: Limiter, history: History, error: CallError, retries: int, last_try: bool) -> Decision:
    """Call it once `limiter` knows of the failure. `last_try` allows one attempt beyond `retries`."""
    health = limiter.health
    if not error.fault.worth_retrying:
        return Decision(Action.STOP if error.fault.stops_model else Action.FAIL, error)
    if error.fault is Fault.THROTTLED and history.size_refusals:
        return _for_size(now, limiter, history, error)
    hopeless = beyond_patience(error, health.patience)
    if hopeless := hopeless or (None if limiter.in_flight else health.verdict(now, error)):
        return Decision(Action.STOP, hopeless)
    if history.timeouts >= MOST_TIMEOUTS:
        return Decision(Action.FAIL, error)
    if history.strikes <= retries:
        is_held = error.fault is Fault.THROTTLED or (error.fault is Fault.CROWDED and limiter.in_flight)
        if error.fault is Fault.UNREACHABLE and not health.has_replied:
            return Decision(Action.RETRY, error, min(back_off(history.failures), 1.5))
        if is_held or health.is_down:  # the whole lane waits
            return Decision(Action.RETRY, error, 0.0 if is_held else error.retry_after or 0.0)
        return Decision(Action.RETRY, error, back_off(history.failures) + (error.retry_after or 0.0))
    if last_try and not history.had_last_try:
        history.had_last_try = True
        return Decision(Action.RETRY_LAST, error, back_off(history.failures) + (error.retry_after or 0.0))
    if is_about_service(error) and health.is_undecided(history):
        return Decision(Action.RECONSIDER, error, 0.05)
    return Decision(Action.FAIL, error)


def _for_size(now: float, limiter: Limiter, history: History, error: CallError) -> Decision:
    """A prompt far larger than the others got a 429. It is too large if it gets one with the quota to itself."""
    if history.size_refusals == 1:
        return Decision(Action.RETRY_LAST, error, min(error.retry_after or 1.0, 60.0))
    if history.size_refusals == 2 and (renewed_in := limiter.throttled_at + 60 - now) > 0:
        return Decision(Action.RETRY_LAST, error, renewed_in)
    return Decision(Action.FAIL, too_large(error))


def too_large(error: CallError) -> CallError:
    message = f"The request is larger than the service's token quota allows. {error.message}"
    advice = "Shorten the prompt, or lower max_tokens."
    return replace(error, fault=Fault.REJECTED, code="request_too_large", message=message, suggestion=advice)


class Rejections:
    """Notices that a model, which has never answered, rejects every request for one reason."""

    def __init__(self) -> None:
        self.is_cleared = False  # something has succeeded
        self._reasons: Counter[str] = Counter()
        self._open: set[History] = set()
        self._awaited: set[History] | None = None  # an answer takes longer than a rejection

    @property
    def is_in_doubt(self) -> bool:
        return not self.is_cleared and self._reasons.total() > 1

    def began(self, history: History) -> None:
        if not self.is_cleared:
            self._open.add(history)

    def is_hopeless(self, history: History, error: CallError) -> bool:
        """Call it when an attempt fails."""
        self._open.discard(history)
        if self.is_cleared or error.fault is not Fault.REJECTED or history.is_suspect:
            return False
        # Messages that differ only in a count or a request's id give the same reason.
        reason = " ".join(word for word in error.message[:300].split() if not any(map(str.isdigit, word)))
        self._reasons[reason] += 1
        if self._reasons[reason] < SAME_REJECTIONS:
            return False
        self._awaited = self._open & (self._open if self._awaited is None else self._awaited)
        return not self._awaited
