"""`evals report`: stored runs as HTML, Markdown, JUnit or CSV."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App, Text
from evalsweep.cli.framework.registry import RESULTS, command

MODULES = {"html": "page", "markdown": "markdown", "junit": "junit", "csv": "spreadsheet"}
SUFFIXES = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".xml": "junit", ".csv": "csv"}


@command(
    "report",
    "evals report --sweep latest --format html --output report.html",
    "evals report --output junit.xml",
    output="sweep format runs results path bytes content",
    errors="bad_path",
    writes=True,
    section=RESULTS,
)
def report(
    app: App,
    sweep: Annotated[str, flags.text("A sweep's id, the start of one, or `latest`.", "SWEEP", "--sweep")] = "latest",
    kind: Annotated[
        str | None, flags.choice("By default from the file's name, or markdown.", " ".join(MODULES), "--format")
    ] = None,
    output: Annotated[str | None, flags.text("Write this file, in place of printing the report.", "FILE")] = None,
) -> Any:
    """Make an HTML page, Markdown summary, JUnit file or CSV of a sweep."""
    from importlib import import_module

    from evalsweep.orchestrator.reports.report import Report

    if app.format in MODULES:  # given before the command's name
        kind, app.format = kind or app.format, None
    path = None if output in (None, "-") else _destination(output or "")
    as_text = not app.json and (kind is not None or app.style != "json")
    kind = kind or (_kind_of(path) if path else "markdown")
    source = Report(app.store, app.store.sweep(sweep))
    pieces = import_module(f"evalsweep.orchestrator.reports.{MODULES[kind]}").render(source)
    data = {"sweep": source.plan.id, "format": kind, "runs": len(source.summary.runs), "results": source.results}
    if path:
        return data | {"path": str(path), "bytes": _write(path, pieces, app.dry_run)}
    return _print(pieces) if as_text else data | {"content": "".join(pieces)}


def _destination(name: str) -> Path:
    from evalsweep.orchestrator.errors import EvalsError

    path = Path(name).expanduser()
    if name.endswith(("/", "\\")) or (path.exists() and not path.is_file()):
        advice = "Name a file, such as report.html, or leave --output out to print the report."
        raise EvalsError("bad_path", f"'{name}' is not a file.", advice, path=name)
    return path


def _kind_of(path: Path) -> str:
    from evalsweep.orchestrator.errors import EvalsError

    if path.suffix.lower() not in SUFFIXES:
        advice = "Add --format, or end the name in .html, .md, .xml or .csv."
        raise EvalsError("usage", f"The name '{path.name}' gives no format.", advice, alternatives=list(MODULES))
    return SUFFIXES[path.suffix.lower()]


def _write(path: Path, pieces: Iterable[str], dry_run: bool) -> int:
    from evalsweep.orchestrator.files import replacing

    if dry_run:
        return sum(len(piece.encode()) for piece in pieces)
    with replacing(path) as file:
        return sum(file.write(piece.encode()) for piece in pieces)


def _print(pieces: Iterable[str]) -> Text:
    from evalsweep.orchestrator.escaping import printable

    sys.stdout.writelines(map(printable, pieces) if sys.stdout.isatty() else pieces)
    return Text("")
