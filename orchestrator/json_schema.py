"""Checks JSON data against a user's JSON Schema."""

import json
from functools import lru_cache
from typing import Any

import msgspec

from evalsweep.providers.records import Json


def check(schema: Json) -> None:
    """Raises ValueError for a schema that can't be used."""
    _validator(msgspec.json.encode(schema))


def first_fault(schema: Json, data: Any) -> str | None:
    """Where the data breaks the schema, and how."""
    for fault in _validator(msgspec.json.encode(schema)).iter_errors(data):
        return f"{'.'.join(map(str, fault.instance_path)) or 'the top'}: {fault.message[-160:]}"
    return None


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Any:
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(json.loads(schema), validate_formats=True, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"Bad schema: {cause}. A `$ref` can point only within the schema.") from None
