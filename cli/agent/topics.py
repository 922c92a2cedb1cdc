"""What `evals describe` says of the files that users write: a short example for each topic, and a scorer's settings."""

import re
from pathlib import Path
from typing import Any

from evalsweep.cli.agent.intents import TOPICS

_TYPES = {"StrType": "string", "IntType": "integer", "FloatType": "number", "BoolType": "boolean", "ListType": "array"}


def texts() -> dict[str, str]:
    page = Path(__file__).with_name("topics.md").read_text(encoding="utf-8")
    _, *parts = re.split(r"^## (\w+)\n", page, flags=re.MULTILINE)
    return {name: text.strip() + "\n" for name, text in zip(parts[::2], parts[1::2], strict=True)}


def listing() -> dict[str, Any]:
    return {"topics": [{"topic": one.flags, "summary": one.wish} for one in TOPICS], "next": "evals describe scorers"}


def scorer(kind: str) -> dict[str, Any]:
    """The settings that are this type's own. The topic `scorers` has those of all."""
    import msgspec

    from evalsweep.orchestrator.scoring.base import Scorer
    from evalsweep.orchestrator.scoring.registry import TYPES

    described: Any = msgspec.inspect.type_info(TYPES[kind])
    return {
        "type": kind,
        "summary": " ".join((TYPES[kind].__doc__ or "").split()),
        "settings": [_setting(field) for field in described.fields if field.name not in Scorer.__struct_fields__],
        "next": "evals describe scorers",
    }


def _setting(field: Any) -> dict[str, Any]:
    kind = getattr(field.type, "types", [field.type])[0]  # the other is None, or a list of the same
    choices = getattr(kind, "values", None)
    return {
        "name": field.name,
        **({"choices": choices} if choices else {"type": _TYPES.get(type(kind).__name__, "object")}),
        **({"required": True} if field.required else {}),
        **({"default": field.default} if field.default and isinstance(field.default, str | int | float) else {}),
    }
