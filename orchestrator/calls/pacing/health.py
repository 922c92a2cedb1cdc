"""Whether a service is down, as opposed to failing some requests. No I/O and no clock."""

import math
from dataclasses import dataclass, replace

from evalsweep.providers.errors import CallError, Fault

IN_A_ROW, DIFFERENT = 8, 3  # failed calls that make an outage, and the different requests among them
LONGEST_GAP = 4.0  # seconds between probes
FEWEST_PROBES = 8  # before a service that accepts connections is given up unheard
# Seconds that a service which has never replied is given. Someone else may have spent this minute's quota.
NEVER_REACHED, NEVER_WORKED, NEVER_ADMITTED = 3.0, 5.0, 65.0
SURELY_TOO_LARGE = 3  # 429s put down to its size
NO_WORKERS = 10.0  # seconds; a cluster without workers is the user's to mend


@dataclass(slots=True, eq=False)
class History:
    """How one request has fared."""

    is_suspect: bool = False  # it failed while others were answered, so its failures tell nothing of the service
    failures: int = 0
    failed_as: int = -1  # the number of its last failed call
    strikes: int = 0  # failures that count against --retries
    timeouts: int = 0
    size_refusals: int = 0  # 429s that its size may have caused
    had_last_try: bool = False


def is_about_service(error: CallError) -> bool:
    """A 503 or a refused connection is. A 500 or a timeout may as well be about the request."""
    return error.fault in (Fault.UNREACHABLE, Fault.OVERLOADED) and error.code != "timeout"


class Health:
    """A service is down when consecutive calls fail, and none that was sent after them has been answered.

    Then one call at a time probes it. Calls are known by their numbers, in the order that they were sent.
    """

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.has_replied = self.is_down = False
        self.failing_since = math.inf
        self.probes = 0
        self.answered = -1  # the newest call that was
        self._failed: dict[int, tuple[History, bool]] = {}  # calls since then, and whether the service took the blame
        self._first_failed = 0
        self._probe: int | None = None  # in flight
        self._next_at = 0.0  # when the next probe goes, or when the one in flight has lasted long enough
        self._down_at = self._failing_takes = 0.0

    @property
    def is_in_doubt(self) -> bool:
        """Whether a request from elsewhere in the suite would tell more than the next in line."""
        return self.is_down and self.probes > 0

    @property
    def wants_repeat(self) -> bool:
        """Most probes are new requests, but some services fail each request's first attempts."""
        return self.probes in (1, 3, 5, 7)

    def is_undecided(self, history: History) -> bool:
        """Whether the request's last failure may yet turn out to be the start of an outage."""
        return self.has_replied and not self.is_down and not history.is_suspect and history.failed_as in self._failed

    def wait(self, now: float) -> float:
        """Seconds until a call may go, while the service is down."""
        if now >= self._next_at and self._probe is not None:
            self.is_down, self._probe = False, None  # the probe was let in, and a slow model's reply is far off
        return self._next_at - now

    def start_probe(self, now: float, number: int) -> None:
        self._probe, self._next_at = number, now + max(1.0, 3 * self._failing_takes)

    def heard(self, number: int) -> None:
        """The service dealt with this call, if only by rejecting it."""
        if number <= self.answered:
            return
        self.answered = number
        if self._failed:
            self._failed = {later: failure for later, failure in self._failed.items() if later > number}
        if number >= self._first_failed and not (self.is_down and self._failed):
            self.is_down, self.failing_since, self.probes, self._probe = False, math.inf, 0, None

    def failed(self, now: float, number: int, took: float, history: History, error: CallError) -> None:
        """Adds a strike to `history`, unless an outage is to blame."""
        is_repeat, blamed = history.failures > 0, is_about_service(error)
        history.is_suspect |= 0 <= history.failed_as <= self.answered
        history.failures, history.failed_as = history.failures + 1, number
        history.strikes += not (self.is_down and blamed and self.has_replied)
        if number < self.answered:
            return
        is_evidence = error.fault is Fault.UNREACHABLE or not history.is_suspect
        if is_evidence:
            self.note_trouble(now, number)
        if number == self._probe:
            if is_repeat and not (blamed or self.wants_repeat) and self.has_replied:
                self._let_go(number)
                return
            self.probes += 1
            self._hold(now, took, error)
        self._failed[number] = (history, blamed and not self.is_down)
        if is_evidence and not self.is_down and (error.fault is Fault.UNREACHABLE or self._is_in_a_row(number)):
            self.is_down, self._down_at = True, now
            self._hold(now, took, error)
            for earlier, (other, is_excused) in self._failed.items():
                other.strikes -= is_excused and self.has_replied
                self._failed[earlier] = (other, False)

    def _let_go(self, number: int) -> None:
        """No new request is left to probe with, and the service does not say that it is down: each is on its own."""
        self._failed.clear()
        self.heard(number)

    def note_trouble(self, now: float, number: int) -> None:
        if self.failing_since == math.inf and number > self.answered:
            self.failing_since, self._first_failed = now, number

    def passed_up(self, number: int) -> None:
        """This call ended in a way that tells nothing, so if it was the probe, another may go."""
        if number == self._probe:
            self._probe, self._next_at = None, 0.0

    def wait_asked(self, error: CallError) -> float:
        """None beyond the patience: that stops the model which met it, and must not hold another on its lane."""
        asked = error.retry_after or 0.0
        return asked if asked <= max(self.patience, 1.0) else 0.0

    def _hold(self, now: float, took: float, error: CallError) -> None:
        growth = 0.15 if is_about_service(error) else 0.08  # a block of bad cases is soon worked through
        gap = min(LONGEST_GAP, max(0.1, growth * (now - self._down_at)))
        self._probe, self._next_at, self._failing_takes = None, now + max(gap, self.wait_asked(error)), took

    def _is_in_a_row(self, number: int) -> bool:
        row = []
        for step, start in ((-1, number), (1, number + 1)):
            for neighbour in range(start, start + step * 8 * IN_A_ROW, step):
                if neighbour not in self._failed:
                    break
                row.append(self._failed[neighbour][0])
        row = [history for history in row if not history.is_suspect]
        return len(row) >= IN_A_ROW and len(set(row)) >= DIFFERENT

    def verdict(self, now: float, error: CallError) -> CallError | None:
        """Why to wait no longer, after this failure left no call in flight."""
        waited, is_throttled = now - self.failing_since, error.fault is Fault.THROTTLED
        if not (self.is_down or is_throttled):
            return None
        if self.has_replied:
            limit = max(1.0 if is_throttled else 0.0, self.patience)  # a single 429 is no outage
            limit = min(limit, NO_WORKERS) if error.code == "no_workers" else limit
            advice = error.suggestion or "Try again later, or raise --patience."
            gave_up = replace(error, message=f"No reply for {waited:.0f} s. {error.message}", suggestion=advice)
            return gave_up if waited >= limit else None
        if error.fault is Fault.UNREACHABLE:
            return error if now - self._down_at >= NEVER_REACHED else None
        if is_throttled:
            return error if waited >= min(NEVER_ADMITTED, max(self.patience, 1)) else None
        return error if now - self._down_at >= NEVER_WORKED and self.probes >= FEWEST_PROBES else None
