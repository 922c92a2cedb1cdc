"""Holds the commands, the keys of users' files and the Python API to the promises in fixtures/interface.yaml.

`python -m tests.test_interface` adds what is new to that file. It never takes a promise out."""

import dataclasses
import inspect
import types
import typing
from importlib.metadata import entry_points
from pathlib import Path

import msgspec
import yaml

import evalsweep
from evalsweep.cli.agent import catalogue
from evalsweep.cli.framework import registry, tree
from evalsweep.orchestrator.api import inputs, pytest_plugin
from evalsweep.orchestrator.errors import Exit
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.scoring.registry import TYPES
from evalsweep.orchestrator.workspace.config import Settings, UseCaseConfig
from evalsweep.providers.adapter.definition import Adapter

PROMISES = Path(__file__).with_name("fixtures") / "interface.yaml"
OPENING = """\
# What programs and files written against a release may rely on. tests/test_interface.py holds the code to it.
# An entry is never removed. One is edited only to let it accept more, as with a further choice or a wider type.
"""
REQUIRED = "required"  # a list of that name may not grow either
UNPROMISED = {  # these are for our own use
    "EvalsError": ("exit", "step", "data", "at"),
    "ModelSpec": ("definition", "variant_of"),
    "Price": ("hours", "later"),
}


def spelt(kind):
    """A type in few words, the same on every version of Python."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return spelt(parts[0])
    if origin in (typing.Union, types.UnionType):
        return "|".join(sorted(map(spelt, parts), key=lambda name: (name == "None", name)))
    if origin is typing.Literal:
        return "|".join(sorted(map(repr, parts)))
    if origin:
        return f"{spelt(origin)}[{', '.join(map(spelt, parts))}]"
    return {types.NoneType: "None", ...: "..."}.get(kind) or kind.__name__


def hints(thing):
    return typing.get_type_hints(thing, localns=vars(inputs) | {"Sweep": evalsweep.Sweep})


def records_in(kind, seen):
    """Each record that a type is or holds, once."""
    if isinstance(kind, type) and (issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind)):
        if kind not in seen:
            seen.append(kind)
            for inner in hints(kind).values():
                records_in(inner, seen)
    else:
        for part in typing.get_args(kind):
            records_in(part, seen)
    return seen


def of_flags(params):
    def flag(param, name):
        found = catalogue.argument(param)
        default = f" = {found['default']}" if "default" in found else ""
        return f"{name} {found['type']}{'...' * ('repeats' in found)}{default}"

    described = [catalogue.argument(param) for param in params]
    return {
        "flags": [flag(param, name) for param in params for name in param.opts],
        "choices": [f"{one['name']} {choice}" for one in described for choice in one.get("choices", ())],
        REQUIRED: [one["name"] for one in described if "required" in one],
    }


def of_commands():
    codes = {code for command in registry.commands().values() for code in catalogue.errors(command)}
    everywhere = {
        "errors": sorted({*codes, *catalogue.COMMON_ERRORS}),
        "exits": [f"{one.name} {one.value}" for one in Exit],
    }
    yield "evals", of_flags(tree.global_flags()) | everywhere
    for name, command in sorted(registry.commands().items()):
        own = of_flags(catalogue.own_params(command)) | {"fields": list(command.output)}
        yield f"evals {name}", {"is": [command.alias_of]} if command.alias_of else own


def of_keys(kind):
    def key(field):
        default = f" = {field.default!r}" if isinstance(field.default, str | int | float) else ""
        return f"{field.encode_name} {spelt(field.type)}{default}"

    fields = [field for field in msgspec.structs.fields(kind) if field.name not in UNPROMISED.get(kind.__name__, ())]
    return {"keys": list(map(key, fields)), REQUIRED: [field.encode_name for field in fields if field.required]}


def of_files():
    seen = []
    for kind in (Settings, UseCaseConfig, Adapter, Scorer, *TYPES.values()):
        records_in(kind, seen)
    for kind in seen:
        found, tag = of_keys(kind), kind.__struct_config__.tag
        if kind in TYPES.values():
            shared = of_keys(Scorer)["keys"]
            yield f"scorer {tag}", found | {"keys": [key for key in found["keys"] if key not in shared]}
        else:
            yield f"settings {kind.__name__}", found


def of_function(function):
    kinds, parameters = hints(function), inspect.signature(function).parameters.values()
    parameters = [one for one in parameters if one.name != "self"]

    def parameter(one):
        place = f"{parameters.index(one) + 1}. " if one.kind is one.POSITIONAL_OR_KEYWORD else ""
        default = "" if one.default in (one.empty, None) else f" = {one.default!r}"
        return f"{place}{one.name} {spelt(kinds[one.name])}{default}"

    return {
        "takes": list(map(parameter, parameters)),
        REQUIRED: [one.name for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD],
        "returns": ["await " * inspect.iscoroutinefunction(function) + spelt(kinds["return"])],
    }


def of_api():
    yield "evalsweep", {"names": [*evalsweep.__all__, "__version__"]}
    classes = []
    for name in evalsweep.__all__:
        if inspect.isclass(thing := getattr(evalsweep, name)):
            classes += [] if thing in records_in(thing, classes) else [thing]
        else:
            yield f"evalsweep.{name}()", of_function(thing)
            records_in(hints(thing)["return"], classes)
    for kind in sorted(classes, key=lambda kind: kind.__name__):
        name, hidden = kind.__name__, UNPROMISED.get(kind.__name__, ())
        yield (
            f"class {name}",
            {"fields": [f"{key} {spelt(one)}" for key, one in hints(kind).items() if key not in hidden]},
        )
        for key, method in vars(kind).items() if name in evalsweep.__all__ else ():
            if inspect.isfunction(method) and not key.startswith("_") and key not in hidden:
                yield f"{name}.{key}()", of_function(method)


def of_pytest():
    plugins = [one.name for one in entry_points(group="pytest11") if one.module == pytest_plugin.__name__]
    fixture = inspect.unwrap(pytest_plugin.evals)
    gives = f"{fixture.__name__} {spelt(hints(fixture)['return'])}"
    yield "pytest", {"plugin": plugins, "fixture": [gives], "property": [pytest_plugin.PROPERTY]}


def interface():
    return dict([*of_commands(), *of_files(), *of_api(), *of_pytest()])


def broken(promised, found):
    for name, lists in promised.items():
        if name not in found:
            yield f"{name} is gone"
            continue
        for title, entries in lists.items():
            if title != REQUIRED:
                yield from (
                    f"{name} has lost `{one}` from its {title}" for one in entries if one not in found[name][title]
                )
        yield from (
            f"{name} now needs {one}" for one in found[name].get(REQUIRED, ()) if one not in lists.get(REQUIRED, ())
        )


def test_every_promise_is_kept():
    promised = yaml.safe_load(PROMISES.read_bytes())
    assert {"evals run", "scorer exact", "evalsweep.run()", "class Run", "Evals.run()"} <= promised.keys()
    assert list(broken(promised, interface())) == []


def test_a_removal_or_a_changed_signature_breaks_one_and_an_addition_does_not():
    def then(a: str, b: int = 1, *, c: bool = False) -> str: ...
    def added(a: str, b: int = 1, *, c: bool = False, d: int = 0) -> str: ...
    def swapped(b: int = 1, a: str = "", *, c: bool = False) -> str: ...
    def other_default(a: str, b: int = 2, *, c: bool = False) -> str: ...
    def needs_more(a: str, b: int = 1, *, c: bool = False, d: int) -> str: ...
    def removed(a: str, b: int = 1) -> str: ...
    async def awaited(a: str, b: int = 1, *, c: bool = False) -> str: ...

    def faults(function):
        return list(broken({"f": of_function(then)}, {"f": of_function(function)}))

    assert faults(then) == faults(added) == []
    assert all(map(faults, (swapped, other_default, needs_more, removed, awaited)))


def record():
    promised = yaml.safe_load(PROMISES.read_bytes()) if PROMISES.exists() else {}
    for name, lists in interface().items():
        is_new, kept = name not in promised, promised.setdefault(name, {})
        for title, entries in lists.items():
            if entries and (is_new or title != REQUIRED):
                kept[title] = list(dict.fromkeys([*kept.get(title, ()), *entries]))
    PROMISES.write_bytes((OPENING + "".join(_block(name, lists) for name, lists in promised.items())).encode())


def _block(name, lists):
    """Lines break between entries, and never inside one."""
    lines = [f"\n{name}:" + " {}" * (not lists)]
    for title, entries in lists.items():
        lines.append(f"  {title}: [")
        for entry in entries:
            text = f'"{entry}", ' if set(entry) & set("[]{},:#") else f"{entry}, "
            if len(lines[-1] + text) > 120 and not lines[-1].endswith("["):
                lines[-1:] = [lines[-1].rstrip(), "    "]
            lines[-1] += text
        lines[-1] = lines[-1].removesuffix(", ") + "]"
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    record()
