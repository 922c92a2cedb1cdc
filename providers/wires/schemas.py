"""Fits a user's JSON Schema to what each service's structured output accepts."""

import json
from collections.abc import Callable
from typing import Any

from evalsweep.providers.records import Json, Tool

_NAMED = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "allOf", "oneOf")
_SHAPE = {"type", "enum", "const", "$ref", "title", "description", "required", "additionalProperties", "items"}
_OPENAI_STRICT = _SHAPE | {*_NAMED, "anyOf", "pattern", "minimum", "maximum", "minItems", "maxItems"}
_ANTHROPIC = _SHAPE | {*_NAMED, *_LISTED}
_ANTHROPIC_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")


def parameters_of(tool: Tool) -> Json:
    return tool.parameters or {"type": "object", "properties": {}}


def for_openai(schema: Json) -> Json:
    """Strict mode makes the service enforce the schema, but is a 400 for one that does not qualify."""
    verdicts = [schema.get("type") == "object" and "anyOf" not in schema]

    def check(node: Json) -> Json:
        verdicts.append(node.keys() <= _OPENAI_STRICT and bool(node.keys() & {"type", "anyOf", "$ref"}))
        kinds = str(node.get("type"))
        if "object" in kinds:
            names, required = node.get("properties"), node.get("required")
            whole = isinstance(names, dict) and isinstance(required, list) and all(name in required for name in names)
            verdicts.append(whole and node.get("additionalProperties") is False)
        verdicts.append("array" not in kinds or "items" in node)
        return node

    _each(schema, check)
    return {"name": "answer", "schema": schema, "strict": all(verdicts)}


def for_anthropic(schema: Json) -> Any:
    """Objects are closed, and constraints that would be a 400 move into the description."""

    def is_accepted(key: str, value: Any) -> bool:
        if key == "format":
            return value in _ANTHROPIC_FORMATS
        return key in _ANTHROPIC or (key == "minItems" and value in (0, 1))

    def fit(node: Json) -> Json:
        kept = {"anyOf" if key == "oneOf" else key: value for key, value in node.items() if is_accepted(key, value)}
        if rest := {key: value for key, value in node.items() if key != "$schema" and not is_accepted(key, value)}:
            kept["description"] = f"{kept.get('description', '')} {json.dumps(rest, ensure_ascii=False)}".strip()
        if "properties" in kept:
            kept.setdefault("additionalProperties", False)
        return kept

    return _each(schema, fit)


def _each(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy in which the schema and each one inside it went through `change`."""
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            node[key] = {name: _each(inner, change) for name, inner in value.items()}
        elif key in _LISTED and isinstance(value, list):
            node[key] = [_each(inner, change) for inner in value]
        elif key == "items":
            node[key] = _each(value, change)
    return change(node)
