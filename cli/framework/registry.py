"""The one list of commands. Help, search, describe and the reference are all made from it."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from typing import Any, Literal, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Prints = Literal["envelope", "text", "protocol"]
UNDER_MCP = "EVALS_UNDER_MCP"  # set for a command that the MCP server runs, and waits for
START, SET_UP, RUN, RESULTS, AGENTS = SECTIONS = ("Start", "Set up", "Run", "Results", "For agents")


@dataclass(frozen=True)
class Command:
    """One command: its function, and what help, `describe` and the output need to know about it."""

    name: str  # as typed: "use-case create"
    function: Callable[..., Any]  # takes the `App`, then flags or dataclasses of flags, and returns the data
    examples: tuple[str, ...]  # each works in the workspace of `evals demo`
    output: tuple[str, ...]  # the fields of `data`, or of its rows
    errors: tuple[str, ...]
    writes: bool  # it gets --dry-run
    spends: bool
    section: str  # of the top-level help
    columns: tuple[str, ...]  # those that a terminal shows; none means all
    rows: str | None  # the field of `data` that holds its table, if `data` is an object
    view: Callable[[Any], None] | None  # shows `data` on a terminal, in place of the general table
    footer: Callable[[Any, Any], None] | None  # takes the `App` and `data`, and adds to the view, but for a dry run
    prints: Prints  # what a pipe gets when it succeeds
    serves: bool = False  # it goes on after its envelope, until it is stopped
    alias_of: str | None = None

    @property
    def action(self) -> str:
        return self.name.replace(" ", ".")

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    def flags(self) -> list[inspect.Parameter]:
        """The function's parameters as typer reads them, with each dataclass replaced by its fields."""
        found: list[inspect.Parameter] = []
        for parameter in self._parameters():
            found += _fields(parameter) or [parameter]
        return [flag.replace(kind=flag.KEYWORD_ONLY) for flag in found]

    def call(self, app: Any, values: dict[str, Any]) -> Any:
        """Calls the function with the value of each of `flags()`, gathered into the dataclasses that it takes."""

        def argument(parameter: inspect.Parameter) -> Any:
            grouped = {field.name: values[field.name] for field in _fields(parameter)}
            return parameter.annotation(**grouped) if grouped else values[parameter.name]

        return self.function(app, **{parameter.name: argument(parameter) for parameter in self._parameters()})

    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]


def _fields(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    """The flags in a dataclass of flags. A parameter that is one flag has none."""
    is_group = is_dataclass(parameter.annotation)
    return list(inspect.signature(parameter.annotation).parameters.values()) if is_group else []


@dataclass(frozen=True)
class Group:
    """A word such as `sweep` that several commands start with."""

    name: str
    summary: str
    section: str


_COMMANDS: dict[str, Command] = {}
_GROUPS: dict[str, Group] = {}


def group(name: str, summary: str, section: str) -> None:
    _GROUPS[name] = Group(name, summary, section)


def command(
    name: str,
    *examples: str,
    output: str,
    errors: str = "",
    writes: bool = False,
    spends: bool = False,
    section: str = "",
    columns: str = "",
    rows: str | None = None,
    view: Callable[[Any], None] | None = None,
    footer: Callable[[Any, Any], None] | None = None,
    prints: Prints = "envelope",
    serves: bool = False,
) -> Callable[[F], F]:
    """`output`, `errors` and `columns` are names with spaces between them."""

    def register(function: F) -> F:
        _COMMANDS[name] = Command(
            name,
            function,
            examples,
            tuple(dict.fromkeys(output.split() + ["dry_run"] * writes)),
            tuple(errors.split()),
            writes,
            spends,
            section,
            tuple(columns.split()),
            rows,
            view,
            footer,
            prints,
            serves,
        )
        return function

    return register


def alias(name: str, function: Callable[..., Any]) -> None:
    original = next(one for one in _COMMANDS.values() if one.function is function)
    examples = tuple(example.replace(original.name, name, 1) for example in original.examples)
    _COMMANDS[name] = replace(original, name=name, examples=examples, alias_of=original.name)


@cache
def commands() -> dict[str, Command]:
    """Command modules import the orchestrator inside their functions, which keeps help quick."""
    package = importlib.import_module("evalsweep.cli.commands")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _COMMANDS


def entries(level: str) -> dict[str, Command | Group]:
    """What may follow `evals LEVEL`."""
    everything: dict[str, Command | Group] = {**commands(), **_GROUPS}
    paths = {name: name.rpartition(" ") for name in everything}
    return {last: everything[name] for name, (parent, _, last) in paths.items() if parent == level}
