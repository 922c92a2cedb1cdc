"""Prints data, errors and events in the style that was asked for."""

import csv
import io
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from evalsweep.cli.framework import secrecy
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.paging import Page
from evalsweep.cli.output import views
from evalsweep.cli.output.events import write_lines
from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.errors import EvalsError, Exit, near
from evalsweep.orchestrator.records.summaries import BREAKDOWNS
from evalsweep.orchestrator.reports.outcomes import for_people
from evalsweep.providers.records import Json

LONGEST_TEXT = 200
_NAMES = ("use_case", "model", "prompt", "case")  # of no use unless whole
_TRANSCRIBED = ("messages", "context")  # a terminal shows these fields of a result as a transcript


def check_fields(app: App) -> None:
    """Before the command acts, so that a misspelt field costs nothing."""
    known = app.command.output if app.command else ()
    for name in app.fields:
        if name.partition(".")[0] not in known:
            error = EvalsError("unknown_field", f"There is no field '{name}'.", f"Use one of: {', '.join(known)}.")
            error.alternatives = near(name, known)
            raise error


def pick(row: Json, fields: Sequence[str]) -> Json:
    def follow(value: Any, path: str) -> Any:
        if not isinstance(value, dict) or path in value:
            return value[path] if isinstance(value, dict) else None
        key = max((key for key in value if path.startswith(f"{key}.")), key=len, default=None)  # a key may hold a dot
        return None if key is None else follow(value[key], path[len(key) + 1 :])

    return {name: follow(row, name) for name in fields}


def shortened(record: Any) -> Json:
    """A row for a page, marked `clipped` if any of its texts is. A tool's long result becomes clipped text."""

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key in _NAMES else shorten(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shorten(item) for item in value]
        return escaping.clipped(value, LONGEST_TEXT) if isinstance(value, str) else value

    whole = msgspec.to_builtins(record)
    short: Json = shorten(whole)
    for call in short.get("tool_calls", ()):
        if len(text := escaping.plain(call.get("result"))) > LONGEST_TEXT:
            call["result"] = escaping.clipped(text, LONGEST_TEXT)
    return short if short == whole else short | {"clipped": True}


def _picked_from_page(row: Json, fields: Sequence[str]) -> Json:
    """Keeps the mark, so that a clipped text is never taken for the whole."""
    picked = pick(row, fields)
    return picked | {"clipped": True} if row.get("clipped") and "…" in escaping.plain(picked) else picked


def _narrowed(app: App, data: Any) -> Any:
    if app.quiet and not app.fields and isinstance(data, dict) and isinstance(data.get("runs"), list):
        return data | {"runs": [{key: run[key] for key in run if key not in BREAKDOWNS} for run in data["runs"]]}
    if not app.fields or app.streamed:
        return data
    if isinstance(data, list):
        return [_picked_from_page(row, app.fields) for row in data]
    table = app.command and app.command.rows
    if table and data.get(table) and any(name.partition(".")[0] not in data for name in app.fields):
        return data | {table: [pick(data | row, app.fields) for row in data[table]]}
    return pick(data, app.fields)


def _envelope(app: App, ok: bool) -> Json:
    streams = app.command is not None and app.command.spends and "type" in app.command.output
    action = app.level.replace(" ", ".") or "evals"
    return ({"type": "summary"} if streams else {}) | {"ok": ok, "action": action}


def success(app: App, outcome: Any) -> None:
    page = outcome if isinstance(outcome, Page) else None
    data = msgspec.to_builtins(page.rows if page else outcome)
    if app.dry_run and isinstance(data, dict):
        data["dry_run"] = True
    if isinstance(data, dict) and "warnings" in data:
        data["warnings"] = list(map(app.in_workspace, data["warnings"]))
    envelope = _envelope(app, ok=True) | {"data": _narrowed(app, data)}
    if page:
        envelope |= {"total": page.total, "next": page.next}
    if app.copy_to:
        app.copy_to.finish(envelope)
    if app.style == "json":
        write_lines(sys.stdout, [envelope])
        return
    if page and page.rows and app.style == "table" and not set(app.fields).isdisjoint(_TRANSCRIBED):
        _as_transcripts(data, app.fields)
    else:
        _as_text(app, envelope["data"])
    if page and page.next:
        app.warn(f"This is {len(page.rows)} of {page.total}. The rest: {page.next}")


def failure(app: App, error: EvalsError, cause: BaseException) -> None:
    from evalsweep.orchestrator import failures  # it loads the readers of key files

    mask = secrecy.masker(app)
    if app.verbose and error.exit != Exit.GATE:  # a failed gate is a finding
        app.warn(mask("".join(traceback.format_exception(cause))))
    envelope = _envelope(app, ok=False) | failures.envelope_fields(failures.masked(error, mask))
    envelope["suggestion"] = app.in_workspace(envelope["suggestion"])
    if error.data is not None:
        envelope["data"] = _narrowed(app, msgspec.to_builtins(error.data))
    if app.copy_to:
        app.copy_to.finish(envelope)
    printed_text = app.style != "json" and error.data is not None
    if printed_text:
        _as_text(app, envelope["data"])
    if app.style == "json" or not (printed_text or sys.stdout.isatty()):
        write_lines(sys.stdout, [envelope])
    elif sys.stderr.isatty() or app.style == "table":
        from evalsweep.cli.output import terminal

        if printed_text and app.style == "table" and not app.fields and error.code == "gate_failed":
            envelope["error"] = views.without_reasons(envelope["error"], envelope["data"])
        terminal.show_error(envelope)
    else:
        write_lines(sys.stderr, [envelope])


def _as_transcripts(results: list[Json], fields: list[str]) -> None:
    from evalsweep.cli.output import transcripts

    others = [name for name in fields if name not in ("case", *_TRANSCRIBED)]
    for result in results:
        transcripts.show(result, pick(result, others), pick(result, [name for name in fields if name in _TRANSCRIBED]))


def _as_text(app: App, data: Any) -> None:
    command = app.command
    assert command
    if app.style == "table":
        from evalsweep.cli.output import terminal

        if command.view and not app.fields:
            command.view(data)
            if command.footer and not data.get("dry_run"):
                command.footer(app, data)
        else:
            terminal.show(data, () if app.fields else command.columns, command.rows, whole=bool(app.fields))
        return
    if app.style == "csv" and app.streamed:
        return
    rows = data if isinstance(data, list) else data.get(command.rows) or [data]
    columns = list(dict.fromkeys(name for row in rows for name in row)) or app.fields or list(command.output)
    table = [[row.get(name) for name in columns] for row in (rows if app.style == "csv" else map(for_people, rows))]
    if app.style == "csv":
        write_csv([columns, *table])
    else:
        sys.stdout.write(escaping.markdown_table(columns, table))


def write_csv(rows: Iterable[Iterable[Any]]) -> None:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(escaping.for_spreadsheet, row) for row in rows)
    sys.stdout.write(escaping.printable(text.getvalue()) if sys.stdout.isatty() else text.getvalue())
    sys.stdout.flush()
