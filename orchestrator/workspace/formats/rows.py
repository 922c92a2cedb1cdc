"""One case as a file holds it."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Row:
    values: dict[str, Any]
    line: int
    last_line: int | None = None  # set where a row is whole lines, which can be cut out
    position: int | None = None  # set where a row is an item of a list
    sheet: str | None = None
