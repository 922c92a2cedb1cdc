"""Turns parsed YAML or JSON into typed settings, with the line and a near name for each mistake."""

import json
import math
import re
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from evalsweep.orchestrator.errors import EvalsError, near

T = TypeVar("T")
JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,40})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_SHORT_DECIMAL = re.compile(r"-?\.[0-9]+")  # `temperature: .7`
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}


class Plain(str):
    """An unquoted value as it was written. Where it is used decides whether `1.10` is text or a number."""

    __slots__ = ()


class Mapping(dict[str, Any]):
    """A mapping that remembers the line of each key."""

    def __init__(self, line: int) -> None:
        super().__init__()
        self.line = line
        self.lines: dict[str, int] = {}


class UnknownKey(EvalsError):
    """Settings hold a key that nothing reads."""

    key = ""


def line_of(value: Any, key: str | None = None) -> int | None:
    return value.lines.get(key or "", value.line) if isinstance(value, Mapping) else None


def native(value: Any) -> Any:
    """Plain data. Only JSON's numbers and booleans are typed, so `001`, `no` and `12:30` stay text."""
    if isinstance(value, Plain):
        if JSON_NUMBER.fullmatch(value) and math.isfinite(float(value)):
            return json.loads(value)
        return _BOOLEANS.get(value.lower(), str(value))
    if isinstance(value, dict):
        return {key: native(item) for key, item in value.items()}
    if isinstance(value, list):
        return [native(item) for item in value]
    return value


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str:
    """JSON on one line, with each number as it was written."""
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=_plain_as_json), indent=0).decode()


def _plain_as_json(value: Plain) -> Any:
    return msgspec.Raw(value.encode()) if JSON_NUMBER.fullmatch(value) else native(value)


def convert(value: Any, kind: type[T], line: int | None = None) -> T:
    return _checked(value, kind, "the file", line)  # type: ignore[no-any-return]


def _checked(value: Any, kind: Any, name: str, line: int | None) -> Any:
    fitted = _fit(value, _type_info(kind), name, line_of(value) or line)
    try:
        converted = msgspec.convert(fitted, kind, strict=False)
        if isinstance(converted, float) and not math.isfinite(converted):
            raise msgspec.ValidationError("Expected a finite number")
        return converted
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$", f"`{name.strip('`')}")
        advice = f"Correct {name}." if name != "the file" else "Correct that line."
        raise EvalsError("invalid_config", f"Bad value for {name}: {cause}", advice, line=line) from None


@cache
def _type_info(kind: Any) -> inspect.Type:
    return inspect.type_info(kind)


def _fit(value: Any, kind: inspect.Type, name: str, line: int | None) -> Any:
    match kind:
        case inspect.Metadata():
            return _fit(value, kind.type, name, line)
        case inspect.UnionType():
            shapes = inspect.ListType if isinstance(value, list) else inspect.StructType | inspect.DictType
            nested = isinstance(value, list | dict)
            fitting = (option for option in kind.types if nested and isinstance(option, shapes))
            return _fit(value, next(fitting, kind.types[0]), name, line)
        case inspect.StructType() if isinstance(value, dict):
            return _struct(value, kind.cls, line_of(value) or line)
        case inspect.DictType() if isinstance(value, dict):
            return {k: _fit(v, kind.value_type, f"`{k}`", line_of(value, k) or line) for k, v in value.items()}
        case inspect.ListType() if value is not None:
            items = value if isinstance(value, list) else [value]  # one item needs no brackets
            return [_fit(item, kind.item_type, name, line_of(item) or line) for item in items]
        case inspect.StrType() if isinstance(value, str | int | float):
            return as_text(value)
        case inspect.LiteralType() if isinstance(value, str) and native(value) not in kind.values:
            names = near(value.lower(), map(str, kind.values), len(kind.values))
            message, advice = f"Bad value for {name}: {value[:60]!r}.", f"Use one of: {', '.join(map(repr, names))}."
            raise EvalsError("invalid_config", message, advice, alternatives=names, line=line)
        case inspect.BoolType() if isinstance(value, str):
            return _SWITCHES.get(value.lower(), str(value))
    if isinstance(value, Plain) and _SHORT_DECIMAL.fullmatch(value):
        return float(value)
    return native(value)


def _struct(value: dict[str, Any], cls: Any, line: int | None) -> Any:
    fields = {field.encode_name: field for field in msgspec.structs.fields(cls)}
    arguments = {}
    for key, item in value.items():
        where = line_of(value, key) or line
        if key == cls.__struct_config__.tag_field:
            continue
        if key not in fields:
            names = near(key, fields, len(fields))
            advice = f"Use one of: {', '.join(names)}."
            unknown = UnknownKey("unknown_key", f"Unknown key '{key}'.", advice, alternatives=names, line=where)
            unknown.key = key
            raise unknown
        if item is not None:
            arguments[fields[key].name] = _checked(item, fields[key].type, f"`{key}`", where)
    for key, field in fields.items():
        if field.required and field.name not in arguments:
            raise EvalsError("invalid_config", f"`{key}` is missing.", f"Add `{key}`.", line=line)
    try:
        return cls(**arguments)
    except ValueError as error:
        raise EvalsError("invalid_config", str(error), "Correct that entry.", line=line) from None
