"""Reads `function` and `command` settings, and checks that what they name exists. It runs none of it."""

import ast
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from evalsweep.providers.usercode.processes import CodeError

SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".lua", ".jl", ".R", ".ps1")
ENDINGS = {"python": (".py",), "javascript": (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")}  # of a function's file
_SHELL_WORDS = {"|", "||", "&&", "&", ";", "<", ">", ">>", "2>&1"}


def split_function(function: str, language: str = "python") -> tuple[str, str]:
    file, _, name = function.rpartition(":")
    if not (file.endswith(ENDINGS[language]) and name.isidentifier()):
        form = f"FILE{ENDINGS[language][0]}:NAME"
        advice = f"Write `function` as {form}, with the file's path from the workspace."
        raise CodeError("invalid_config", f"'{function}' is not of the form {form}.", advice)
    return file, name


def split_command(command: str | list[str]) -> list[str]:
    advice = "Write the command as a list, such as [python, app.py]. For a pipeline, use [sh, -c, '...']."
    words = command
    if isinstance(words, str):
        try:
            words = shlex.split(words.replace("\\", "\\\\") if sys.platform == "win32" else words)
        except ValueError as error:
            raise CodeError("invalid_config", f"The command can't be split: {error}.", advice) from None
        if operator := next((word for word in words if word in _SHELL_WORDS), None):
            raise CodeError("invalid_config", f"The command holds `{operator}`, but no shell runs it.", advice)
    if not (words and words[0]):
        raise CodeError("invalid_config", "The command is empty.", advice)
    if any(re.search(r"\{\{\s*\w+\s*\}\}", word) for word in words):
        advice = "Read the case from standard input instead."
        raise CodeError("invalid_config", "A command is not a template: cases arrive on standard input.", advice)
    return words


def program(name: str, root: Path) -> str:
    """A name with a folder in it is taken from the workspace, and any other from PATH."""
    path = os.path.join(root.absolute(), os.path.expanduser(name))  # not resolved: a venv's python is a link
    if found := shutil.which(path if os.path.dirname(name) else name):
        return os.path.abspath(found)
    advice = "Install it, or give its path from the workspace."
    if os.path.isfile(path):
        advice = "Start it as ./NAME after `chmod +x`, or put its interpreter before it."
    raise CodeError("program_not_found", f"There is no program '{name}' that can be run.", advice)


def interpreter(python: str | None, root: Path) -> str:
    return program(python, root) if python else sys.executable


def script_of(words: list[str]) -> str | None:
    """The script in a command such as `python -u app.py` or `uv run app.py`."""
    for word in words:
        if word.endswith(SCRIPTS) and not re.search(r"[\s=]", word):
            return word
        if word.startswith("-") and word != "-u":  # what follows may be that option's value
            return None
    return None


def check_command(command: str | list[str], root: Path) -> None:
    words = split_command(command)
    program(words[0], root)
    # Other programs, such as ssh and docker, may look for the script somewhere else.
    if re.fullmatch(r"(python[\d.]*|node|bash|sh|ruby|perl|php|Rscript)(\.exe)?", Path(words[0]).name):
        script = script_of(words[1:])
        if script and not (root / script).is_file():
            raise no_file(script)


def check_function(function: str, python: str | None, root: Path) -> None:
    file, name = split_function(function)
    interpreter(python, root)
    try:
        tree = parse(root / file)
    except OSError:
        raise no_file(file) from None
    except (SyntaxError, ValueError) as error:
        if python:  # theirs may be a newer Python than ours
            return
        line = getattr(error, "lineno", None)
        raise CodeError("code_not_loaded", f"{file} is not valid Python: {error}", path=file, line=line) from None
    names = set(_defined(tree))
    if not names & {name, "*", "__getattr__"}:
        functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        near = tuple(get_close_matches(name, functions, 5, 0))
        advice = f"Define `{name}` at the top level of {file}, or correct `function`."
        raise CodeError("function_not_found", f"{file} has no function '{name}'.", advice, near, file)


def may_take(function: str, parameter: str, root: Path) -> bool:
    """False only if its file shows that the function does not name the parameter."""
    names = parameters_of(function, root)
    return names is None or parameter in names


def parameters_of(function: str, root: Path) -> list[str] | None:
    """None where its file can't tell, as under a decorator."""
    with suppress(CodeError, OSError, SyntaxError, ValueError):  # `check_function` tells of these
        file, name = split_function(function)
        for node in reversed(parse(root / file).body):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
                return None if node.decorator_list else [one.arg for one in (*node.args.args, *node.args.kwonlyargs)]
    return None


def parse(path: Path) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # about escapes in the user's strings
        try:
            return ast.parse(path.read_bytes(), path.name)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None


def no_file(name: str) -> CodeError:
    return CodeError("file_not_found", f"There is no file {name}.", "Give its path from the workspace.", path=name)


def _defined(parent: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif not isinstance(node, ast.BinOp | ast.Call):  # which may be chained to any depth
            yield from _defined(node)
