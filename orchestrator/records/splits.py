"""Divides a use case's cases into named parts, such as one to tune a prompt on and one to test it on."""

import math
from collections.abc import Mapping

from msgspec import Struct

from evalsweep.orchestrator.records.cases import digest

TEST = "test"  # the split on which tries are counted
MOST_SPLITS = 20
_ROUNDING = 0.011  # so that three thirds can be written 0.33


class CaseSplit(Struct, frozen=True):
    """The cases whose hash, as a number from 0 to 1, is at least `start` and under `end`."""

    name: str
    start: float
    end: float

    def holds(self, case_id: str, group: str | None) -> bool:
        """A group stays together. The hash is salted, or a shard or the --fast sample would lie in one split."""
        return self.start <= int(digest(["split", group or case_id], 12), 16) / 16**12 < self.end


def check_shares(shares: Mapping[str, float]) -> None:
    """Raises ValueError unless they divide all the cases."""
    if len(shares) > MOST_SPLITS:
        raise ValueError(f"`splits` has more than {MOST_SPLITS} parts.")
    are_shares = all(0 < share <= 1 for share in shares.values())  # NaN is not
    if shares and not (are_shares and abs(math.fsum(shares.values()) - 1) <= _ROUNDING):
        raise ValueError("The shares of `splits` must be above 0 and add up to 1, as in {dev: 0.6, test: 0.4}.")


def divide(shares: Mapping[str, float]) -> dict[str, CaseSplit]:
    """The order in which they are written has no say. `test` is first, so only its own share decides its cases."""
    splits, start = {}, 0.0
    names = sorted(shares, key=lambda name: (name != TEST, name))
    for name in names:
        end = 1.0 if name == names[-1] else round(start + shares[name], 12)
        splits[name], start = CaseSplit(name, start, end), end
    return splits
