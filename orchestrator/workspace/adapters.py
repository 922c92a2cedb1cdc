"""Reads, checks, creates and deletes adapters/NAME.yaml."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, conflict, from_call, near, not_found
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml, read_text, reading
from evalsweep.orchestrator.workspace.root import Workspace, checked_name, visible
from evalsweep.providers.adapter.definition import KINDS, Adapter, Definition
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json, ModelSpec
from evalsweep.providers.secrets.credentials import redacted
from evalsweep.providers.secrets.keys import Keys

SUFFIXES = (".yaml", ".yml")
_HEAD = """\
# {{ ... }} takes prompt, messages, case.VARIABLE, args.NAME, reply (the step before) or steps.NAME.
# ${NAME} takes a key from the environment or .env. Selectors are JMESPath.
args:
  url: %s
pipeline:
"""
_REQUEST = """\
- name: ask
  request:
    url: "{{ args.url }}"
    json: {question: "{{ prompt }}"}
    # headers: {Authorization: "Bearer ${APP_KEY}"}
"""
_STAND_IN = """\
  # This step only echoes the prompt. To call your service, put the one below in its place.
  - select: "{answer: prompt}"
"""
_TAIL = """\
  # For a service that starts a job:
  # - poll: {url: "{{ args.url }}/{{ reply.id }}", until: "status == 'done'"}
output: answer
# For a RAG app, in its place:
# output: {text: answer, context: 'sources[].{id: id, text: text}'}
errors:
  # An error inside a success. Without `status`, this would also claim a 404, or a 503 that is worth a retry.
  - {status: [200, 201, 202], when: error, code: app_error}
"""


def files(workspace: Workspace) -> dict[str, Path]:
    found = (path for path in visible(workspace.root / "adapters") if path.suffix.lower() in SUFFIXES)
    return {path.stem: path for path in sorted(found, key=lambda path: (path.stem, path.suffix == ".yaml"))}


def path_of(workspace: Workspace, name: str) -> Path:
    if name not in (known := files(workspace)):
        advice = "See `evals adapter list`." if known else "Run `evals adapter create --name NAME`."
        raise not_found("adapter", name, known, advice)
    return known[name]


def load(workspace: Workspace, name: str, keys: Keys) -> Definition:
    """The checked file, with typed-in credentials moved to `keys`."""
    path = path_of(workspace, name)
    with reading(workspace.name_of(path)):
        return parse(read_text(path), workspace.name_of(path), keys)


def parse(text: str, path: str, keys: Keys) -> Definition:
    raw = parse_yaml(text)
    lines = dict(_lines(raw, ""))
    try:
        adapter = conversion.convert({} if raw is None else raw, Adapter, 1)
    except EvalsError as error:
        error.step = _step_at(raw, lines, error.line or 0)
        raise
    definition = Definition(path, _lifted(adapter, f"adapter:{Path(path).stem}", keys), lines)
    _check(definition, ModelSpec(provider="adapter"))
    return definition


def bound(name: str, spec: ModelSpec, definition: Definition, keys: Keys) -> ModelSpec:
    """The model as a plan stores it."""
    declared = definition.adapter.args
    if unknown := [arg for arg in spec.args if arg not in declared]:
        message = f"Model '{name}' gives the argument '{unknown[0]}', which {definition.path} does not have."
        advice = f"Use one of the adapter's `args`, or add it to {definition.path}."
        raise EvalsError("unknown_key", message, advice, alternatives=near(unknown[0], declared), step="args")
    if missing := [arg for arg, value in (declared | spec.args).items() if value is None]:
        message = f"The adapter needs the argument '{missing[0]}'."
        advice = "Give it a value here or in the model's `args`. `adapter test` takes --arg NAME=VALUE."
        line = definition.lines.get(f"args.{missing[0]}")
        raise EvalsError("missing_argument", message, advice, path=definition.path, line=line, step="args")
    spec = replace(spec, args=keys.lift_data(name, "args", spec.args), definition=msgspec.to_builtins(definition))
    _check(definition, spec, whole=True)
    return spec


def _check(definition: Definition, spec: ModelSpec, whole: bool = False) -> None:
    from evalsweep.providers.adapter.program import Program

    try:
        Program(replace(spec, definition=msgspec.to_builtins(definition)), has_model=whole)
    except CallError as error:
        raise from_call(error) from None


def _lines(value: Any, dotted: str) -> Iterator[tuple[str, int]]:
    """Leaves out a part that is on its parent's line, which keeps a plan short."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        inner, line = f"{dotted}.{key}".lstrip("."), conversion.line_of(value, str(key)) or conversion.line_of(item)
        if line:
            yield inner, line
        yield from ((name, number) for name, number in _lines(item, inner) if number != line)


def _step_at(raw: Any, lines: dict[str, int], line: int) -> str:
    """The step, or else the top-level key, that a line belongs to."""
    above = [dotted for dotted, number in lines.items() if number <= line]
    section, position, *_ = [*max(above, key=lines.__getitem__, default="pipeline").split("."), ""]
    if section != "pipeline" or not position.isdigit() or not isinstance(raw[section], list):
        return section
    step = raw[section][int(position)]
    kinds = [next((kind for kind in KINDS if kind in one), "step") for one in raw[section] if isinstance(one, dict)]
    kind = next((kind for kind in KINDS if kind in step), "step")
    return str(step.get("name") or (kind if kinds.count(kind) == 1 else f"{kind}_{int(position) + 1}"))


def _lifted(adapter: Adapter, owner: str, keys: Keys) -> Adapter:
    def named(values: dict[str, str]) -> dict[str, str]:
        return {name: keys.lift_header(owner, name, value) for name, value in values.items()}

    adapter.args, adapter.headers = keys.lift_data(owner, "args", adapter.args), named(adapter.headers)
    adapter.hosts = [keys.lift_url(owner, host) for host in adapter.hosts]
    for exchange in filter(None, (step.request or step.poll for step in adapter.pipeline)):
        exchange.url = keys.lift_url(owner, exchange.url)
        exchange.headers, exchange.query = named(exchange.headers), named(exchange.query)
        exchange.json, exchange.form = keys.lift_data(owner, "json", [exchange.json, exchange.form])
    return adapter


def listing(workspace: Workspace) -> list[Json]:
    rows = []
    for name, path in files(workspace).items():
        row: Json = {"name": name, "path": workspace.name_of(path)}
        try:
            adapter = load(workspace, name, Keys(workspace.root)).adapter
            row |= {"description": adapter.description, "args": list(adapter.args), "steps": adapter.step_names()}
        except EvalsError as error:
            row["error"] = redacted(f"Line {error.line}: {error}" if error.line else error.message)
        rows.append(row)
    return rows


def create(workspace: Workspace, name: str, url: str | None, force: bool) -> tuple[str, bool]:
    """Returns the file's path, and whether it was written."""
    path = files(workspace).get(name) or workspace.root / "adapters" / f"{checked_name('adapter', name)}.yaml"
    request = "".join(f"  {'' if url else '# '}{line}\n" for line in _REQUEST.splitlines())
    text = _HEAD % json.dumps(url or "http://127.0.0.1:8000/ask") + ("" if url else _STAND_IN) + request + _TAIL
    try:
        parse(text, workspace.name_of(path), Keys(workspace.root))
    except EvalsError as error:
        raise EvalsError("invalid_url", error.message, error.suggestion) from None
    with workspace.editing():
        if path.exists() and path.read_bytes().replace(b"\r\n", b"\n") == text.encode():
            return workspace.name_of(path), False
        if path.exists() and not force:
            raise conflict(f"Adapter '{name}'")
        workspace.write(path, text)
    return workspace.name_of(path), True


def delete(workspace: Workspace, name: str) -> None:
    with workspace.editing():
        workspace.remove(path_of(workspace, name))
