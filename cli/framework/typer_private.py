"""The only module that uses typer's private names. pyproject.toml gives typer an upper bound for their sake.

typer carries its own copy of click, and has no public name for these parts of it.
"""

from collections.abc import Callable

from typer._click import Context, HelpFormatter, Parameter
from typer._click.exceptions import NoSuchOption, UsageError
from typer._click.shell_completion import ShellComplete, get_completion_class
from typer._completion_classes import completion_init

__all__ = [
    "Context",
    "HelpFormatter",
    "NoSuchOption",
    "Parameter",
    "ShellComplete",
    "UsageError",
    "complete_with",
    "completer_for",
]


def completer_for(shell: str) -> type[ShellComplete] | None:
    """The class that writes a shell's completion script and answers it."""
    completion_init()
    return get_completion_class(shell)


def complete_with(param: Parameter, complete: Callable[[Context, Parameter, str], list[str]]) -> None:
    """Unless it has choices of its own."""
    param._custom_shell_complete = param._custom_shell_complete or complete
