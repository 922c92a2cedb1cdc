"""Checks JSON data against a user's JSON Schema."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from evalsweep.providers.records import Json
from evalsweep.providers.wires.schemas import referred_to

MOST_CHECKS = 100_000  # of one value. The validator can't be stopped, and `$ref`s can double them at each level
_OF_SAME_VALUE = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def check(schema: Json) -> None:
    """Raises ValueError for a schema that can't be used."""
    _validator(msgspec.json.encode(schema))


def first_fault(schema: Json, data: Any) -> str | None:
    """Where the data breaks the schema, and how."""
    for fault in _validator(msgspec.json.encode(schema)).iter_errors(data):
        return f"{'.'.join(map(str, fault.instance_path)) or 'the top'}: {fault.message[-160:]}"
    return None


def _count_checks(node: Any, root: Json, known: dict[int, int]) -> int:
    """How many of its parts are held against one value. Raises ValueError if that is too many, here or further in."""
    if not isinstance(node, dict | list) or id(node) in known:
        return known.get(id(node), 0)
    known[id(node)] = 0  # for a `$ref` that leads back here
    parts = dict(enumerate(node)) if isinstance(node, list) else dict(node)
    if isinstance(parts.get("$ref"), str):
        parts["$ref"] = referred_to(root, parts["$ref"])
    counts = {key: _count_checks(part, root, known) for key, part in parts.items()}
    known[id(node)] = 1 + sum(count for key, count in counts.items() if isinstance(key, int) or key in _OF_SAME_VALUE)
    if known[id(node)] > MOST_CHECKS:
        raise ValueError(f"With its `$ref`s written out, the schema has over {MOST_CHECKS:,} parts for one value.")
    return known[id(node)]


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Any:
    import jsonschema_rs

    parsed = json.loads(schema)
    if b'"$ref"' in schema:
        with suppress(RecursionError):  # a fair schema may have a very long chain of them
            _count_checks(parsed, parsed, {})
    try:
        return jsonschema_rs.validator_for(parsed, validate_formats=True, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"Bad schema: {cause}. A `$ref` can point only within the schema.") from None
