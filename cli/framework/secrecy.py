"""Keeps keys off the command line and out of error messages."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from evalsweep.cli.framework.app import App

KEY_FLAG = re.compile(r"--(.*[-_])?(api[-_]?key|token|secret|password)|--key")
_STORED = ("--api-key-env", "--base-url", "--url", "--set", "--param", "--arg")


def check_flags(app: App) -> None:
    """Before the command acts, so that a key in a flag is not stored."""
    for flag, value in _flag_values(app.argv):
        if flag in _STORED:
            from evalsweep.orchestrator.workspace import key_checks

            key_checks.check_flag(flag, value, app.workspace.root)


def _flag_values(argv: list[str]) -> Iterator[tuple[str, str]]:
    flag = ""
    for word in argv:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            if equals:
                yield flag, value
        else:
            yield flag, word


def masker(app: App) -> Callable[[str], str]:
    """For an error that did not come through a provider, which masks its own."""
    from evalsweep.orchestrator import failures

    root = None
    with suppress(OSError, RuntimeError):  # the error in hand may be that there is no such workspace
        root = app.workspace.root
    return failures.masker(root)
