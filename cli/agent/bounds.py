"""Fits a command's output into an MCP answer of bounded size."""

import json
from collections import deque
from contextlib import suppress
from typing import IO, Any

import msgspec

from evalsweep.orchestrator import escaping

MOST_BYTES, MOST_WARNINGS = 16_000, 5
ADVICE = "Cut to fit. Narrow it with --fields, --limit or a filter."
_WHOLE = ("ci", "suggestion")  # a part of these would mislead


def answer(out: IO[bytes], err: IO[bytes], status: int) -> str:
    """The envelope with `exit` and any warnings, and without a run's result lines. Other output stays text."""
    out.seek(0)
    envelope = _parsed(b"".join(deque(out, 1)))
    if not {"ok", "action"} <= envelope.keys():
        return _text(out) or _text(err) or f"No output, and exit status {status}."
    err.seek(0)
    warnings = deque(
        (event["message"] for event in map(_parsed, err) if event.get("event") == "warning"), MOST_WARNINGS
    )
    envelope |= {"exit": status} | ({"warnings": list(warnings)} if warnings else {})
    return _fitted(envelope).decode()


def _parsed(line: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := json.loads(line), dict):
            return found
    return {}


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    content = file.read(MOST_BYTES + 1)
    if len(content) <= MOST_BYTES:
        return content.decode(errors="replace")
    return content[: MOST_BYTES - 100].decode(errors="ignore") + f"\n[{ADVICE}]"


def _fitted(envelope: dict[str, Any]) -> bytes:
    if len(whole := msgspec.json.encode(envelope)) <= MOST_BYTES:
        return whole
    marks: dict[str, Any] = {"clipped": True, "note": ADVICE}
    if isinstance(envelope.get("data"), list):
        marks["total"] = envelope.get("total", len(envelope["data"]))
    envelope = {name: value for name, value in envelope.items() if name != "next"}  # it would pass over what was cut
    for most in (200, 100, 50, 20, 10, 5, 2, 1):
        if len(cut := msgspec.json.encode(_cut(envelope, most) | marks)) <= MOST_BYTES:
            return cut
    return msgspec.json.encode(_cut(envelope | {"data": None}, 1) | marks)


def _cut(value: Any, most: int) -> Any:
    """Lists keep `most` items, and texts a length in proportion."""
    if isinstance(value, dict):
        return {key: item if key in _WHOLE else _cut(item, most) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, most) for item in value[:most]]
    return escaping.clipped(value, max(200, 50 * most)) if isinstance(value, str) else value
