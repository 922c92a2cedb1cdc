"""Shell completion: typer's scripts, and the answers to their questions."""

from typing import Any

from evalsweep.cli.framework import tree
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.typer_private import ShellComplete, completer_for
from evalsweep.orchestrator.errors import usage

SHELLS = ("bash", "zsh", "fish")


def _completer(shell: str) -> ShellComplete:
    if shell not in SHELLS or (kind := completer_for(shell)) is None:
        error = usage(f"There is no completion for '{shell}'.", f"Use one of: {', '.join(SHELLS)}.")
        error.alternatives = SHELLS
        raise error
    app = App([])
    settings: dict[str, Any] = {**tree.SETTINGS, "obj": app}
    return kind(tree.GroupParser("", app), settings, "evals", tree.COMPLETE)


def script(shell: str) -> str:
    return ShellComplete.source(_completer(shell)).strip() + "\n"  # bash's own `source` also prints plain warnings


def answer(instruction: str) -> str:
    return _completer(instruction.removeprefix("complete_")).complete() + "\n"
