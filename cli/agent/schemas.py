"""JSON Schemas of the files that users write and the lines that commands print, made from their types."""

from collections.abc import Callable
from typing import Any

import msgspec

from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.scoring.registry import TYPES
from evalsweep.orchestrator.store.state import SweepSummary
from evalsweep.orchestrator.workspace.config import Settings, UseCaseConfig
from evalsweep.providers.records import Json
from evalsweep.providers.vendors import PROVIDERS

DIALECT = "https://json-schema.org/draft/2020-12/schema"
TEXT, COUNT, SWITCH = {"type": "string"}, {"type": "integer", "minimum": 0}, {"type": "boolean"}
_SWITCH_WORDS = [
    spelt for word in ("true", "false", "yes", "no", "on", "off") for spelt in (word, word.title(), word.upper())
]
_NUMERAL = r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"  # a quoted number, or 1e3, which YAML 1.1 takes for text
_SCALARS: dict[str, Json] = {  # what `orchestrator.conversion` reads as each type
    "string": {"type": ["string", "number", "boolean"]},
    "boolean": {"enum": [True, False, *_SWITCH_WORDS, 0, 1]},
    "integer": {"type": ["integer", "string"], "pattern": _NUMERAL},
    "number": {"type": ["number", "string"], "pattern": _NUMERAL},
}
_TEXTS = {"anyOf": [{"type": "array", "items": _SCALARS["string"]}, _SCALARS["string"]]}
_NULL = {"type": "null"}


def _derived(*kinds: Any) -> tuple[list[Json], Json]:
    """Without what says nothing: a title that is the definition's name, an empty default, no required field."""
    roots, definitions = msgspec.json.schema_components(kinds)
    for definition in definitions.values():
        del definition["title"]
        if not definition.get("required"):
            definition.pop("required", None)
        for name, field in definition.get("properties", {}).items():
            if field.get("default") in (None, "", [], {}):
                field.pop("default", None)
            if len(options := field.get("anyOf", ())) == 2 and options[1] == _NULL and "type" in options[0]:
                definition["properties"][name] = options[0] | {"type": [options[0]["type"], "null"]}
    return list(roots), definitions


def _ref(name: str) -> Json:
    return {"$ref": f"#/$defs/{name}"}


def _as_written(node: Json, may_be_blank: bool = False) -> Json:
    """Widens a type's schema to what `orchestrator.conversion` reads as that type, and closes it to unknown keys."""
    node = dict(node)
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _as_written(node[key])
    for key in {"anyOf", "prefixItems"} & node.keys():
        node[key] = [_as_written(option) for option in node[key]]
    if "properties" in node:
        node["additionalProperties"] = False
        required = node.get("required", ())
        node["properties"] = {name: _as_written(one, name not in required) for name, one in node["properties"].items()}
    if isinstance(kind := node.get("type"), list):
        kind = node["type"] = kind[0]
        may_be_blank = True
    if kind in _SCALARS and may_be_blank:  # most fields are such, so each type is spelt out once
        return _ref(kind) | {key: value for key, value in node.items() if key != "type"}
    if kind in _SCALARS:
        return node | _SCALARS[kind] if kind != "boolean" else _SCALARS[kind]
    if kind == "array" and "items" in node:
        node = {"anyOf": [node, node["items"]]}
    if node == _TEXTS and may_be_blank:
        return _ref("strings")
    return _or_blank(node) if may_be_blank else node


def _or_blank(node: Json) -> Json:
    if not node or _NULL in node.get("anyOf", ()):
        return node
    if "enum" in node:
        return node | {"enum": [*node["enum"], None]}
    if "type" in node:
        return node | {"type": [*([node["type"]] if isinstance(node["type"], str) else node["type"]), "null"]}
    return node | {"anyOf": [*node["anyOf"], _NULL]} if "anyOf" in node else {"anyOf": [node, _NULL]}


def _file(kind: Any, *others: Any) -> Json:
    roots, definitions = _derived(kind, *others)
    shared = {name: _or_blank(node) for name, node in (_SCALARS | {"strings": _TEXTS}).items()}
    return _or_blank(roots[0]) | {"$defs": {name: _as_written(node) for name, node in definitions.items()} | shared}


def _settings() -> Json:
    schema = _file(Settings)
    keys = schema["$defs"]["ModelSpec"]["properties"]
    keys["provider"] = {"enum": sorted(PROVIDERS)}
    del keys["definition"], keys["variant_of"]  # a plan fills these in
    return schema


def _config() -> Json:
    schema = _file(UseCaseConfig, Scorer, *TYPES.values())
    definitions = schema["$defs"]
    common = definitions.pop("Scorer")["properties"] | {"type": {"enum": list(TYPES)}}
    for kind in TYPES.values():  # the settings of every scorer are checked once, and only allowed here
        own = definitions[kind.__name__]["properties"]
        own |= {name: {} for name in common if own[name] == common[name]}
    # `if` and `then`, so that an editor reports the faults of the type that was named, and not of every type.
    by_type = [
        {"if": {"properties": {"type": {"const": name}}}, "then": _ref(kind.__name__)} for name, kind in TYPES.items()
    ]
    in_full = {"type": "object", "required": ["type"], "properties": common, "allOf": by_type}
    bare = [name for name, kind in TYPES.items() if definitions[kind.__name__]["required"] == ["type"]]
    definitions["scorer"] = {"anyOf": [in_full, {"enum": bare}]}
    definitions["UseCaseConfig"]["properties"]["scorers"] = _as_written(
        {"type": "array", "items": _ref("scorer")}, True
    )
    return schema


def _adapter() -> Json:
    from evalsweep.providers.adapter.definition import Adapter

    return _file(Adapter)


def _result() -> Json:
    _, definitions = _derived(Result)
    result = definitions.pop("Result")
    result["properties"] = {"type": {"const": "result"}, **result["properties"]}
    definitions["Failure"]["properties"]["code"]["examples"] = ["timeout", "scorer_error", "tool_error", "user_error"]
    return {**result, "description": "One trial. `query results` rows have no `type`.", "$defs": definitions}


def _when(field: str, values: list[Any], then: Json) -> Json:
    return {"if": {"properties": {field: {"enum": values}}}, "then": then}


def _envelope() -> Json:
    (summary,), definitions = _derived(SweepSummary)
    ran = {"if": {"required": ["sweep", "status", "runs"], "type": "object"}, "then": summary}
    return {
        "description": "The last line of standard output, when --fields does not narrow it.",
        "type": "object",
        "required": ["ok", "action"],
        "properties": {
            "type": {"const": "summary"},
            "ok": SWITCH,
            "data": {"type": ["object", "array"]},
            **dict.fromkeys(("action", "code", "error", "suggestion", "path", "step"), TEXT | {"minLength": 1}),
            "retryable": SWITCH,
            "alternatives": {"type": "array", "items": TEXT},
            "line": COUNT,
            "total": COUNT,
            "next": {"type": ["string", "null"]},
        },
        "allOf": [
            _when("ok", [True], {"required": ["data"]}),
            _when("ok", [False], {"required": ["code", "error", "suggestion", "retryable", "alternatives"]}),
            _when("action", ["run", "rescore", "sweep.show", "sweep.wait"], {"properties": {"data": ran}}),
        ],
        "$defs": definitions,
    }


def _event() -> Json:
    counts = dict.fromkeys(("done", "total", "failed", "errors"), COUNT)
    needs = {
        "start": ["sweep", "total"],
        "progress": ["done", "total"],
        "retry": ["model", "count"],
        "throttle": ["model", "count"],
        "waiting": ["model", "code", "message"],
        "batch": ["model", "job", "status", "count"],
        "call": ["model", "attempt", "latency_ms", "message"],
        "candidate": ["message"],
        "warning": ["message"],
        "end": ["sweep", "status"],
    }
    return {
        "description": "A line of standard error. Pass over a kind of event that you don't know.",
        "type": "object",
        "required": ["event"],
        "properties": {
            "event": TEXT | {"examples": list(needs)},
            **dict.fromkeys(("sweep", "status", "model", "job", "code", "message", "resume"), TEXT),
            **counts,
            "count": COUNT,
            "attached": SWITCH,
            "models": {"type": "object", "additionalProperties": {"type": "object", "properties": counts}},
        },
        "allOf": [_when("event", [event], {"required": fields}) for event, fields in needs.items()],
    }


_MAKERS: dict[str, tuple[str, Callable[[], Json]]] = {
    "evals": ("evals.yaml", _settings),
    "config": ("use-cases/NAME/config.yaml", _config),
    "adapter": ("adapters/NAME.yaml", _adapter),
    "result": ("A result line", _result),
    "envelope": ("The envelope", _envelope),
    "event": ("An event line", _event),
}


def schema(name: str) -> Json:
    title, make = _MAKERS[name]
    return {"$schema": DIALECT, **make(), "title": title}
