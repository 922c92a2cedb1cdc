"""Columns such as NAME@file, NAME@image and NAME@state. The name decides, so a cell is never taken for a path."""

import ast
import base64
import json
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

import msgspec

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.workspace import agents
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, parse_yaml, read_bytes, read_text, reading
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import ImagePart, Json, Message, ToolCall

KINDS = ("file", "image", "chat", "state", "turns", "tools")
_SHAPES = {
    "chat": '[{"role": "user", "content": "..."}]',
    "state": '{"orders": {}}',
    "turns": '["And then?", "Thanks."]',
    "tools": '[{"name": "...", "parameters": {}}]',
}
_DATA_FILE = re.compile(r"[^-\[{].*\.(json|ya?ml)", re.IGNORECASE)
_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}


def attach(workspace: Workspace, case: Case, name: str, kind: str, value: Any) -> int:
    """Puts the content in the case, so that a run's snapshot holds it. Returns its size."""
    if kind in _SHAPES:
        try:
            return _attach_data(workspace, case, name, kind, value)
        except EvalsError as error:
            if error.code not in ("invalid_case", "invalid_config", "unknown_key", "invalid_json", "invalid_yaml"):
                raise
            advice = f"Write {_SHAPES[kind]}, or name a .json or .yaml file that holds the like."
            advice = error.suggestion if error.code == "invalid_case" and error.suggestion else advice
            raise EvalsError(
                "invalid_case", f"Bad {'conversation' if kind == 'chat' else kind}. {error}", advice
            ) from None
    if not value:
        case.vars[name] = ""
        return 0
    if kind == "file":
        case.vars[name] = text = text_of(workspace, value)
        return len(text)
    case.images[name] = part = _image(workspace, value)
    case.vars[name] = str(value).strip()
    return len(part.data)


def relative_name(value: Any) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise EvalsError("invalid_case", "A file must be named by its path alone.", "Write one such as docs/a.txt.")
    name = value.strip().replace("\\", "/")
    if PureWindowsPath(name).anchor:  # refused unseen: even resolving //host/share would contact the host
        advice = "Copy the file into the workspace, and write its path from there."
        raise EvalsError("outside_workspace", f"{name[:200]} is not a path from the workspace.", advice)
    return name


def path_of(workspace: Workspace, value: Any) -> Path:
    name = relative_name(value)
    path = workspace.data_file(workspace.root / name, name)
    with reading(name):
        is_file = path.is_file()
    if not is_file:
        advice = "Write its path from the workspace's folder, such as docs/a.txt."
        raise EvalsError("file_not_found", f"There is no file {name[:200]}.", advice)
    return path


def text_of(workspace: Workspace, value: Any) -> str:
    path = path_of(workspace, value)
    with reading(workspace.name_of(path)):
        return read_text(path).removesuffix("\n")


def _image(workspace: Workspace, value: Any) -> ImagePart:
    path = path_of(workspace, value)
    with reading(workspace.name_of(path)), path.open("rb") as file:
        content = read_bytes(file, limits.CASE)
    for media_type, start in _IMAGES.items():
        if re.match(start, content):
            return ImagePart(media_type, base64.b64encode(content).decode())
    raise EvalsError("invalid_case", f"{value} is not a PNG, JPEG, GIF or WebP image.", "Save it as one of those.")


def _attach_data(workspace: Workspace, case: Case, name: str, kind: str, value: Any) -> int:
    """For a list or a mapping, which may also be written in a cell, or be in the file that the cell names."""
    if kind == "chat":
        case.vars[name] = turns = _chat(_data(workspace, value, kind)) if value else []
        case.chats.append(name)
        return sum(len(turn["content"]) for turn in turns)
    if value is None:
        return 0
    if getattr(case, kind) not in (None, []):
        raise EvalsError("invalid_case", f"The case has two @{kind} columns.", "Leave one blank.")
    if kind == "state":
        case.state = _state(workspace, value)
    elif kind == "turns":
        case.turns = agents.turns_of(_data(workspace, value, kind))
    else:
        case.tools = agents.tools_of(_data(workspace, value, kind))
    return len(case.state or "") if kind == "state" else 0


def _data(workspace: Workspace, value: Any, kind: str) -> Any:
    if not isinstance(value, str):
        return value
    is_file = _DATA_FILE.fullmatch(value.strip()) and not (kind == "turns" and " " in value.strip())
    text = text_of(workspace, value) if is_file else value
    if kind in ("turns", "tools") and not (is_file or text.lstrip().startswith(("[", "{", "- "))):
        if kind == "turns" and "\n" in text.strip():
            message = "It has several lines, which may be one message or several."
            raise EvalsError("invalid_case", message, f"Write a list, as in {_SHAPES[kind]}, or start each with `- `.")
        return text  # one message, or some tools' names
    if kind != "chat":  # whose stored digests must stay as they are
        text = _from_python(text.strip()) or text
    return parse_json(text) if re.match(r'\s*(\[\s*)?(\{\s*)?["“”„]', text) else parse_yaml(text)


def _from_python(text: str) -> str | None:
    """The JSON for a list or dict as pandas writes it to a cell. YAML would read its None and \\n as plain text."""
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        if re.match(r"\[?\{?['\"]", text) and "'" in text and repr(value := ast.literal_eval(text)) == text:
            return json.dumps(value)
    return None


def _state(workspace: Workspace, value: Any) -> str:
    if isinstance(value, str) and _DATA_FILE.fullmatch(value.strip()):
        stat = path_of(workspace, value).stat()
        return _state_in_file(workspace, value, (stat.st_mtime_ns, stat.st_size))
    return agents.state_of(_data(workspace, value, "state"))


@lru_cache(maxsize=2)  # every case may name one large file
def _state_in_file(workspace: Workspace, name: str, version: tuple[int, int]) -> str:
    return agents.state_of(_data(workspace, name, "state"))


class _ChatCall(msgspec.Struct):
    """A tool call in a conversation, flat or as OpenAI's API spells it."""

    name: str = ""
    arguments: Any = {}
    id: str | None = None
    type: str | None = None
    function: "_ChatCall | None" = None


class _ChatTurn(msgspec.Struct):
    """One message of a case's conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[_ChatCall] = []
    tool_call_id: str | None = None
    name: str | None = None
    is_error: bool = False


def _chat(value: Any) -> list[Json]:
    """A tool's message answers the call with its `tool_call_id`, or else the first call that has no answer yet."""
    if not isinstance(value, list):
        raise EvalsError("invalid_config", "It is not a list.", "")
    messages: list[Message] = []
    waiting: list[ToolCall] = []
    for item in value:
        is_data = isinstance(item, dict) and item.get("role") == "tool" and isinstance(item.get("content"), dict | list)
        turn = conversion.convert(
            item | {"content": conversion.as_text(item["content"])} if is_data else item, _ChatTurn
        )
        if turn.content is None and not turn.tool_calls:
            raise EvalsError("invalid_config", "`content` is missing.", "")
        if turn.role == "tool":
            call = next((call for call in waiting if turn.tool_call_id in (None, call.id)), None)
            if call is None:
                raise EvalsError("invalid_config", "A tool's message answers no call before it.", "")
            waiting.remove(call)
            messages.append(Message("tool", turn.content or "", [], call.id, call.name, turn.is_error))
            continue
        if waiting or (turn.tool_calls and turn.role != "assistant"):
            break
        waiting = [_call(one, f"call_{len(messages)}_{at}") for at, one in enumerate(turn.tool_calls)]
        messages.append(Message(turn.role, turn.content or "", list(waiting)))
    if waiting or len(messages) < len(value):
        raise EvalsError(
            "invalid_config", "Only an assistant calls tools, and a tool's message must follow each call.", ""
        )
    return msgspec.to_builtins(messages)  # type: ignore[no-any-return]


def _call(given: _ChatCall, spare_id: str) -> ToolCall:
    inner, arguments = given.function or given, (given.function or given).arguments
    if not inner.name:
        raise EvalsError("invalid_config", "A tool call has no `name`.", "")
    if isinstance(arguments, str):
        arguments = conversion.native(parse_json(arguments or "{}"))
    return ToolCall(inner.name, arguments, given.id or spare_id)
