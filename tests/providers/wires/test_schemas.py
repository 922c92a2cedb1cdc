"""Holds our fitting of schemas to the SDKs', on schemas that Pydantic generates and on those that Zod writes."""

import datetime
import enum
import itertools
import json
import uuid
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, create_model

from evalsweep.providers.records import ModelSpec
from evalsweep.providers.wires import schemas

pytestmark = pytest.mark.xdist_group("sdks")
CLOSED = ConfigDict(extra="forbid")
NUMBERS = itertools.count()
OPENAI, ANTHROPIC = ModelSpec(provider="openai"), ModelSpec(provider="anthropic")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel, extra="forbid"):
    kind: Literal["cat"]


class Dog(BaseModel, extra="forbid"):
    kind: Literal["dog"]


class Tree(BaseModel, extra="forbid"):
    parent: "Tree" = Field(description="Above.")
    children: "list[Tree]"


PLAIN = [str, int, float, bool, Colour, Literal["a", None], datetime.date, uuid.UUID]
BOUNDED = [Annotated[int, Field(gt=0, le=9)], Annotated[str, Field(max_length=9, pattern="a")]]
PET = Annotated[Cat | Dog, Field(discriminator="kind")]


def models(types, config):
    def build(fields):
        named = {f"f{n}": (kind, Field(description=note)) for n, (kind, note) in enumerate(fields)}
        return create_model(f"M{next(NUMBERS)}", __config__=config, **named)

    return st.lists(st.tuples(types, st.sampled_from([None, "A note."])), min_size=1, max_size=3).map(build)


def generated(leaves, config):
    def wrapped(inner):
        return inner.map(lambda kind: list[kind]) | inner.map(lambda kind: kind | None) | models(inner, config)

    return models(st.recursive(st.sampled_from(leaves), wrapped, max_leaves=5), config)


@given(generated([*PLAIN, *BOUNDED, PET], CLOSED))
def test_openai_gets_what_its_sdk_would_send(kind):
    from openai.lib._pydantic import to_strict_json_schema

    sent = schemas.for_openai(kind.model_json_schema())
    if all("type" in node for node in nodes(kind.model_json_schema()) if "enum" in node):
        assert sent == {"name": "answer", "schema": to_strict_json_schema(kind), "strict": True}
    assert (schemas.weakening(OPENAI, kind.model_json_schema()) is None) == sent["strict"]


def nodes(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] * isinstance(value, dict) + [node for one in inner for node in nodes(one)]


def without_notes(value):
    """What was moved into a description is worded differently."""
    if isinstance(value, dict):
        return {
            key: one[:7].startswith("A") if key == "description" else without_notes(one) for key, one in value.items()
        }
    return [without_notes(one) for one in value] if isinstance(value, list) else value


@pytest.mark.parametrize("extra", ["ignore", "allow", "forbid"])
@given(data=st.data())
def test_anthropic_gets_what_its_sdk_would_send(extra, data):
    import anthropic

    leaves = [*PLAIN, *BOUNDED, PET, Tree, dict[str, int], dict[str, Any], set[int], tuple[int, str]]
    schema = data.draw(generated(leaves, ConfigDict(extra=extra))).model_json_schema()
    assert without_notes(schemas.for_anthropic(schema)) == without_notes(anthropic.transform_schema(schema))


def zod(**properties):
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"}
    return head | {"properties": properties, "required": list(properties), "additionalProperties": False}


def test_what_zod_writes_stays_strict():
    import anthropic

    schema = zod(at={"type": "string", "format": "date-time"}, mood={"type": ["string", "null"], "enum": ["a", None]})
    fitted = {key: value for key, value in schema.items() if key != "$schema"}
    assert schemas.for_openai(schema) == {"name": "answer", "schema": fitted, "strict": True}
    assert schemas.for_anthropic(schema) == anthropic.transform_schema(fitted)
    assert schemas.weakening(OPENAI, schema) is schemas.weakening(ANTHROPIC, schema) is None


def test_a_model_that_refers_to_itself_stays_strict():
    sent = schemas.for_openai(Tree.model_json_schema())
    assert (sent["strict"], sent["schema"]["type"]) == (True, "object")
    assert all(len(node) == 1 for node in nodes(sent) if "$ref" in node)


@pytest.mark.parametrize(
    ("spec", "value", "said"),
    [
        (OPENAI, {"type": "string", "format": "uri"}, "format uri"),
        (OPENAI, {"type": "object", "properties": {"b": {"type": "string"}}}, "'b' is not required"),
        (OPENAI, {"type": "array", "items": {"type": "string"}, "uniqueItems": True}, "uniqueItems"),
        (ANTHROPIC, {"type": "object"}, "is empty"),
        (ANTHROPIC, {"type": "object", "additionalProperties": {"type": "string"}}, "is empty"),
        (ANTHROPIC, {"type": "integer", "minimum": 1}, "minimum"),
        (ANTHROPIC, {}, "any type"),
    ],
)
def test_each_loss_is_named(spec, value, said):
    assert said in schemas.weakening(spec, zod(a=value))
    assert schemas.weakening(ModelSpec(provider="gemini"), zod(a=value)) is None


def test_a_weakened_schema_is_warned_of_before_any_call(evals, served):
    evals.use_case(1, schema=zod(a={"type": "object"}), models=["m"])
    for command in ("run --use-case u --dry-run", "validate"):
        assert "weakened for model 'm': strict mode is off" in str(evals(command).data["warnings"])


@pytest.mark.parametrize("path", ["use-cases/u/answer.json", "answer.json", "answer.yaml"])
def test_a_schema_may_be_a_file(evals, served, path):
    schema = zod(a={"type": "string", "enum": ["no", "1.10"]})
    evals.write(path, "\ufeff" + json.dumps(schema, indent="\t" if path.endswith("json") else 1))
    evals.use_case(1, schema=path.rpartition("/")[2])
    evals("run --use-case u")
    assert served.seen[0].body["response_format"]["json_schema"]["schema"]["properties"] == schema["properties"]
    evals.write(path, json.dumps(zod(b={"type": "string"})))
    assert evals("run --use-case u").run["cached"] == 0
    evals.write(path, "[]")
    assert evals.fails("validate", code="invalid_config")["path"] == path


@pytest.mark.parametrize(("path", "code"), [("none.json", "file_not_found"), ("../home/a.json", "outside_workspace")])
def test_a_schemas_file_must_be_in_the_workspace(evals, served, path, code):
    evals.write("../home/a.json", "{}")
    evals.use_case(1, schema=path)
    assert evals.fails("run --use-case u", code=code)["path"] == "use-cases/u/config.yaml"
