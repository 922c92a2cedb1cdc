"""The commands as data, for `evals describe` and the reference."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from evalsweep.cli.agent import topics
from evalsweep.cli.framework import helptext, registry, tree
from evalsweep.cli.framework.registry import Command

Json = dict[str, Any]
COMMON_ERRORS = ("usage", "unknown_field", "bad_path", "system_error", "internal_error")
_LOOKED_UP = {  # by a flag's name or its value's
    "--use-case": ("use_case_not_found",),
    "RUN": ("run_not_found", "ambiguous_id"),
    "SWEEP": ("sweep_not_found", "ambiguous_id"),
}
_TYPES = {"int": "integer", "integer": "integer", "float": "number", "boolean": "boolean"}


def originals() -> list[Command]:
    """Every command but the aliases, in the order of the top-level help."""
    tops = registry.entries("")

    def place(command: Command) -> tuple[int, str]:
        top = tops[command.name.split()[0]]
        return registry.SECTIONS.index(top.section), top.name

    return sorted((command for command in registry.commands().values() if not command.alias_of), key=place)


def by_section() -> Iterator[tuple[str, Iterator[Command]]]:
    tops = registry.entries("")
    return groupby(originals(), lambda command: tops[command.name.split()[0]].section)


def own_params(command: Command) -> list[Any]:
    params: list[Any] = tree.command_parser(command).params
    return [param for param in params if param.rich_help_panel != helptext.GLOBAL]


def errors(command: Command) -> list[str]:
    """Those that it declares, and those that come with its flags."""
    keys = [key for param in own_params(command) for key in (param.opts[0], param.metavar)]
    return list(dict.fromkeys([*(code for key in keys for code in _LOOKED_UP.get(key, ())), *command.errors]))


def argument(param: Any) -> Json:
    is_flag = param.param_type_name == "option"
    metavar = param.metavar or ""
    optional = {
        "required": param.required,
        "repeats": param.multiple or param.nargs == -1,
        "choices": metavar.split("|") if is_flag and "|" in metavar and metavar.islower() else None,
    }
    return {
        "name": param.opts[0] if is_flag else metavar.strip("[.]"),
        "type": _TYPES.get(param.type.name, "string"),
        **{name: value for name, value in optional.items() if value},
        **({} if param.default is None or param.default is False else {"default": param.default}),
        "help": param.help,
    }


def entry(command: Command) -> Json:
    return {
        "command": command.name,
        **({"alias_of": command.alias_of} if command.alias_of else {}),
        "summary": " ".join(command.description.split()),
        "writes": command.writes,
        "spends": command.spends,
        "prints": command.prints,
        "arguments": [argument(param) for param in own_params(command)],
        "output": command.output,
        "errors": errors(command),
        "examples": command.examples,
    }


def index(schemas: Sequence[str]) -> Json:
    return {
        "commands": [command.name for command in originals()],
        "schemas": schemas,
        "next": "evals describe run",
        "then": ["evals describe topics"],
    }


def everything() -> Json:
    return {
        "commands": [entry(command) for command in originals()],
        "global_flags": [argument(flag) for flag in tree.global_flags()],
        "common_errors": COMMON_ERRORS,
    }


def named(words: Sequence[str]) -> Json:
    """A command in full, a group in brief, a topic or a type of scorer.

    An envelope's `action` names its command too."""
    name = " ".join(" ".join(words).replace(".", " ").split()).removeprefix("evals ")
    if name in registry.commands():
        return entry(registry.commands()[name])
    if name and (members := registry.entries(name)):
        rows = [{"command": member.name, "summary": member.summary} for member in members.values()]
        return {"command": name, "summary": registry.entries("")[name].summary, "commands": rows}

    if name == "topics":
        return topics.listing()
    if name in (texts := topics.texts()):
        return {"topic": name, "content": texts[name]}

    from evalsweep.orchestrator.errors import not_found
    from evalsweep.orchestrator.scoring.registry import TYPES

    level, _, kind = name.rpartition(" ")
    if level in ("scorer", "scorer add") and kind in TYPES:
        return topics.scorer(kind)
    known = [*registry.commands(), *texts, *(f"scorer {kind}" for kind in TYPES)]
    raise not_found("command", name, known, "Find it with `evals search WORDS`, or see `evals describe`.")
