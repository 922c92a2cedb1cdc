"""Variables named NAME@file, NAME@image and NAME@chat. The name decides, so a cell's text is never taken for a path."""

import base64
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, parse_yaml, read_bytes, read_text, reading
from evalsweep.orchestrator.workspace.prompts import Turn
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import ImagePart, Json

KINDS = ("file", "image", "chat")
_CHAT_FILE = re.compile(r"[^-\[].*\.(json|ya?ml)", re.IGNORECASE)
_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}


def attach(workspace: Workspace, case: Case, name: str, kind: str, value: Any) -> int:
    """Puts the content in the case, so that a run's snapshot holds it. Returns its size."""
    if kind == "chat":
        case.vars[name] = turns = _turns(workspace, value) if value else []
        case.chats.append(name)
        return sum(len(turn["content"]) for turn in turns)
    if not value:
        case.vars[name] = ""
        return 0
    if kind == "file":
        case.vars[name] = text = text_of(workspace, value)
        return len(text)
    case.images[name] = part = _image(workspace, value)
    case.vars[name] = str(value).strip()
    return len(part.data)


def _path_of(workspace: Workspace, value: Any) -> Path:
    if not isinstance(value, str) or not value.isprintable():
        raise EvalsError("invalid_case", "A file must be named by its path alone.", "Write one such as docs/a.txt.")
    name = value.strip().replace("\\", "/")
    if PureWindowsPath(name).anchor:  # refused unseen: even resolving //host/share would contact the host
        advice = "Copy the file into the workspace, and write its path from there."
        raise EvalsError("outside_workspace", f"{name[:200]} is not a path from the workspace.", advice)
    path = workspace.data_file(workspace.root / name, name)
    with reading(name):
        is_file = path.is_file()
    if not is_file:
        advice = "Write its path from the workspace's folder, such as docs/a.txt."
        raise EvalsError("file_not_found", f"There is no file {name[:200]}.", advice)
    return path


def text_of(workspace: Workspace, value: Any) -> str:
    path = _path_of(workspace, value)
    with reading(workspace.name_of(path)):
        return read_text(path).removesuffix("\n")


def _image(workspace: Workspace, value: Any) -> ImagePart:
    path = _path_of(workspace, value)
    with reading(workspace.name_of(path)), path.open("rb") as file:
        content = read_bytes(file, limits.CASE)
    for media_type, start in _IMAGES.items():
        if re.match(start, content):
            return ImagePart(media_type, base64.b64encode(content).decode())
    raise EvalsError("invalid_case", f"{value} is not a PNG, JPEG, GIF or WebP image.", "Save it as one of those.")


def _turns(workspace: Workspace, value: Any) -> list[Json]:
    """From a list, from a list written in a cell, or from the file that the cell names."""
    try:
        if isinstance(value, str):
            text = text_of(workspace, value) if _CHAT_FILE.fullmatch(value.strip()) else value
            value = parse_json(text) if re.match(r'\s*\[\s*\{\s*"', text) else parse_yaml(text)
        if not isinstance(value, list):
            raise EvalsError("invalid_config", "It is not a list.", "")
        turns = [conversion.convert(item, Turn) for item in value]
    except EvalsError as error:
        if error.code not in ("invalid_config", "unknown_key", "invalid_json", "invalid_yaml"):
            raise
        advice = 'Write [{"role": "user", "content": "..."}], or name a .json or .yaml file that holds such a list.'
        raise EvalsError("invalid_case", f"Bad conversation. {error}", advice) from None
    return [{"role": turn.role, "content": turn.content} for turn in turns]
