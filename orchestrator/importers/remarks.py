"""What an import has to tell: each thing that will behave differently, and each that can't be brought over."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.providers.secrets.credentials import MASK, SHORTEST_SECRET, redacted


@dataclass(frozen=True)
class Place:
    """Where something stands in a suite's files."""

    file: str
    line: int | None = None
    keys: str = ""  # such as tests[2].assert[0]

    def __str__(self) -> str:
        return self.file + f":{self.line}" * bool(self.line) + f" ({self.keys})" * bool(self.keys)


class Unsupported(Exception):
    """A part of a suite can't be brought over. Without a `place`, it is that of the part being read."""

    def __init__(self, reason: str, place: Place | None = None) -> None:
        super().__init__(reason)
        self.place = place


@dataclass
class Remarks:
    """Each change is kept once, with all the places that it is about. Both are in the order of their finding."""

    changes: dict[str, dict[Place, None]] = field(default_factory=dict)
    left_out: dict[tuple[Place, str], None] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)  # the keys that are typed into the suite

    def change(self, place: Place | None, what: str) -> None:
        self.changes.setdefault(what, {}).update({place: None} if place else {})

    def leave_out(self, place: Place, reason: str) -> None:
        self.left_out[place, reason] = None

    @contextmanager
    def part(self, place: Place) -> Iterator[None]:
        """If what is inside can't be brought over, it is left out and the import goes on, to find all the others."""
        try:
            yield
        except Unsupported as error:
            self.leave_out(error.place or place, str(error))
        except EvalsError as error:
            self.leave_out(Place(error.path, error.line) if error.path else place, error.message)

    def hide(self, secret: str) -> None:
        if len(secret) >= SHORTEST_SECRET:
            self.secrets.add(secret)

    def change_lines(self) -> list[str]:
        found = []
        for what, places in self.changes.items():
            first, *others = list(map(str, places)) or [""]
            found.append(f"{first}{f' and {len(others):,} more' * bool(others)}: {what}" if first else what)
        return list(map(self._masked, found))

    def left_out_lines(self) -> list[str]:
        return [self._masked(f"{place}: {reason}") for place, reason in self.left_out]

    def _masked(self, line: str) -> str:
        for secret in self.secrets:
            line = line.replace(secret, MASK)
        return redacted(line)
