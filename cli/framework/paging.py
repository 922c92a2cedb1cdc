"""Gives a long list a page at a time, with the command for the next page."""

from dataclasses import dataclass
from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App

ROWS = 20


@dataclass
class Page:
    """Part of a long list, with the length of the whole and the command that prints the next part."""

    rows: list[Any]
    total: int
    next: str | None


@dataclass
class PageFlags:
    """Which rows of a list to print."""

    limit: Annotated[int | None, flags.count(f"Rows on a page; by default {ROWS}.")] = None
    offset: Annotated[int, flags.count("Rows to pass over.", least=0)] = 0
    everything: Annotated[bool, flags.switch("--all", "Every row, with nothing clipped.")] = False

    @property
    def most(self) -> int | None:
        return self.limit or (None if self.everything else ROWS)

    def of(self, app: App, rows: list[Any], total: int, **asked: Any) -> Page:
        """`asked` is the command's other flags, for the next page."""
        if (following := self.offset + len(rows)) >= total:
            return Page(rows, total, None)
        style = {"fields": ",".join(app.fields) or None, "format": app.format, "json": app.json and not app.format}
        asked = flags.given(**asked, limit=self.limit, all=self.everything, **style, offset=following)
        words = [
            word
            for name, value in asked.items()
            for word in (f"--{name.replace('_', '-')}", *(value if isinstance(value, list) else [value]))
            if value is not False
        ]
        return Page(rows, total, app.again(*app.level.split(), *(str(word) for word in words if word is not True)))
