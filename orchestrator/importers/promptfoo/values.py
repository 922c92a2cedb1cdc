"""JSON data as JavaScript prints, tests and compares it."""

import json
import math
import re
from decimal import Decimal
from typing import Any

UNDEFINED: Any = type("undefined", (), {})()
SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def number(value: float) -> int | float:
    """There is one kind of number, so 1.0 is 1."""
    return int(Decimal(repr(value))) if value.is_integer() and abs(value) < 1e21 else value


def to_number(value: Any) -> float:
    if value is None or isinstance(value, int | float):
        return float(value or 0)
    text = to_text(value).strip(SPACE) or "0"
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text, re.ASCII) else math.nan


def to_text(value: Any) -> str:
    """As `String(value)`."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return ",".join(map(printed, value))
    if isinstance(value, dict):
        return "[object Object]"
    if isinstance(value, float) and math.isfinite(value):
        if not value or 1e-6 <= abs(value) < 1e21:
            return format(Decimal(repr(number(value))), "f")
        return re.sub(r"e([-+])0+", r"e\1", repr(value))
    return "undefined" if value is UNDEFINED else json.dumps(value)


def printed(value: Any) -> str:
    """As a template prints it."""
    return "" if value is None or value is UNDEFINED else to_text(value)


def is_true(value: Any) -> bool:
    """An empty list or object is true."""
    if isinstance(value, list | dict):
        return True
    return value is not UNDEFINED and bool(value) and not (isinstance(value, float) and math.isnan(value))


def is_same(left: Any, right: Any) -> bool:
    """As `===`."""
    if (is_number(left) and is_number(right)) or (isinstance(left, str) and isinstance(right, str)):
        return bool(left == right)
    return left is right


def is_alike(left: Any, right: Any) -> bool:
    """As `==`."""
    if any(absent := [one is None or one is UNDEFINED for one in (left, right)]):
        return all(absent)
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        return left is right
    if isinstance(left, int | float) or isinstance(right, int | float):
        return to_number(left) == to_number(right)
    return to_text(left) == to_text(right)


def stringified(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent or None, separators=(",", ": " if indent else ":"))


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _no_constant(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


def parsed(text: str) -> Any:
    """As `JSON.parse`, but `UNDEFINED` for what is not JSON."""
    try:
        return json.loads(text, parse_float=lambda digits: number(float(digits)), parse_constant=_no_constant)
    except (ValueError, RecursionError):
        return UNDEFINED
