"""Fits a user's JSON Schema to what each service's structured output accepts, and says what is lost by that."""

import json
from collections.abc import Callable
from itertools import count
from typing import Any

from evalsweep.providers.records import Json, ModelSpec, Tool
from evalsweep.providers.vendors import wire_name

_NAMED = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "allOf", "oneOf")
_SHAPE = {"type", "enum", "const", "$ref", "title", "description", "required", "additionalProperties", "items"}
_ANNOTATIONS = {"$schema", "$id", "$comment", "default", "examples", "deprecated", "readOnly", "writeOnly"}
_BOUNDS = {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
}
_OPENAI_STRICT = _SHAPE | _BOUNDS | {*_NAMED, "anyOf", "discriminator", "pattern", "format", "multipleOf"}
_OPENAI_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_ANTHROPIC = _SHAPE | {*_NAMED, *_LISTED}
_ANTHROPIC_FORMATS = (*_OPENAI_FORMATS, "uri")
_SCALARS = ["string", "number", "boolean", "null"]
_DEEPEST_INLINING, _MOST_INLINED = 5, 2000  # each level can multiply a schema's size


def parameters_of(tool: Tool) -> Json:
    return tool.parameters or {"type": "object", "properties": {}}


def weakening(spec: ModelSpec, schema: Json | None) -> str | None:
    """How the model's service will hold a reply to something other than the schema, if it will."""
    wire, losses = wire_name(spec), list[str]()
    if schema is None or wire is None:
        return None
    if wire in ("messages", "converse"):
        for_anthropic(schema, losses)
    elif wire != "gemini":
        is_strict = for_openai(schema, losses)["strict"]
        if not is_strict and spec.provider in ("ollama", "vllm", "llamacpp"):
            return None  # these enforce a schema whether or not it is called strict
        if not is_strict:
            return f"strict mode is off, so the service may not enforce it: {_some(losses)}"
    return _some(losses) or None


def _some(losses: list[str]) -> str:
    return "; ".join(list(dict.fromkeys(losses))[:5])


def for_openai(schema: Json, losses: list[str] | None = None) -> Json:
    """Strict mode makes the service enforce the schema, but is a 400 for one that does not qualify.

    The vendor's SDK also closes objects and requires all their properties. That would ask for other answers than the
    schema does, so such a schema is sent as it is."""
    faults, unenforced, inlined = list[str](), list[str](), count(1)

    def fit(node: Json, inlining: tuple[str, ...] = ()) -> Json:
        node = {
            "anyOf" if key == "oneOf" and "anyOf" not in node else key: node[key]
            for key in node
            if key not in _ANNOTATIONS
        }
        if isinstance(only := node.get("allOf"), list) and len(only) == 1 and isinstance(only[0], dict):
            node = only[0] | {key: value for key, value in node.items() if key != "allOf"}
        if isinstance(reference := node.get("$ref"), str) and len(node) > 1:  # nothing may stand beside a $ref
            path = (*inlining, reference)
            has_room = len(path) <= _DEEPEST_INLINING and next(inlined) <= _MOST_INLINED
            if reference not in inlining and has_room and (target := referred_to(schema, reference)):
                del node["$ref"]
                node = _each(target, lambda inner: fit(inner, path)) | node
            elif node.keys() <= {"$ref", "title", "description"}:
                node = {"$ref": reference}
        if node.get("format") not in (None, *_OPENAI_FORMATS):
            unenforced.append(f"the format {node['format']} is only described")
            node = _described(node, ["format"])
        faults.extend(_against_strict(node))
        return node

    fitted = _each(schema, fit)
    if fitted.get("type") != "object" or "anyOf" in fitted:
        faults.append("its top is not one object")
    if losses is not None:
        losses += faults or unenforced
    return {"name": "answer", "schema": schema if faults else fitted, "strict": not faults}


def _against_strict(node: Json) -> list[str]:
    kinds, names, required = str(node.get("type")), node.get("properties"), node.get("required")
    faults = [f"it uses {key}" for key in sorted(node.keys() - _OPENAI_STRICT)]
    if not node.keys() & {"type", "anyOf", "$ref"} or ("array" in kinds and not isinstance(node.get("items"), dict)):
        faults.append("a value has no type")
    if "$ref" in node and len(node) > 1:
        faults.append(f"{node['$ref']} has other keywords beside it")
    if "object" in kinds and not (isinstance(names, dict) and node.get("additionalProperties") is False):
        faults.append("an object lacks properties or `additionalProperties: false`")
    if "object" in kinds and isinstance(names, dict):
        faults += [
            f"'{name}' is not required" for name in names if not isinstance(required, list) or name not in required
        ]
    return faults


def referred_to(schema: Json, reference: str) -> Json | None:
    found: Any = schema if reference.startswith("#/") else None
    for name in reference.split("/")[1:]:
        found = found.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None


def for_anthropic(schema: Json, losses: list[str] | None = None) -> Any:
    """Objects are closed, and constraints that would be a 400 move into the description."""
    lost = [] if losses is None else losses

    def is_accepted(key: str, value: Any) -> bool:
        if key == "format":
            return value in _ANTHROPIC_FORMATS
        if key in ("enum", "const"):
            values = value if key == "enum" and isinstance(value, list) else [value]
            return not any(isinstance(one, dict | list) for one in values)
        return (
            isinstance(value, dict) if key == "items" else key in _ANTHROPIC or (key == "minItems" and value in (0, 1))
        )

    def fit(node: Json) -> Json:
        node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items() if key != "$schema"}
        refused = [key for key, value in node.items() if not is_accepted(key, value)]
        lost.extend(f"{key} is only described" for key in refused if key not in {*_ANNOTATIONS, "discriminator"})
        if "$ref" in node:
            return {key: node[key] for key in ("$ref", "description", "$defs", "definitions") if key in node}
        node = _described(node, refused)
        if node.keys() & {"enum", "const"} or (node.keys() & {*_LISTED} and "properties" not in node):
            node.pop("type", None)
        elif "properties" in node:
            node.setdefault("type", "object")
        elif "type" not in node:
            lost.append("a value of any type can't be a list or an object")
            node["type"] = _SCALARS
        if "object" in str(node.get("type")):
            if node.get("additionalProperties", "properties" not in node) is not False:
                lost.append("an object can have only the properties that are listed, and is empty if none is")
            node |= {"properties": node.get("properties", {}), "additionalProperties": False}
        return node

    return _each(schema, fit)


def _described(node: Json, keys: list[str]) -> Json:
    """The node with these keywords moved into its description, where the model may still heed them."""
    kept = {key: value for key, value in node.items() if key not in keys}
    if keys:
        rest = json.dumps({key: node[key] for key in keys}, ensure_ascii=False)
        kept["description"] = f"{kept.get('description', '')} {rest}".strip()
    return kept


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
