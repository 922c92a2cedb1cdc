"""Checks a JavaScript function and finds the files that it imports. It runs none of it."""

import os
import re
import subprocess
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from evalsweep.providers.usercode import locate, workspace_files
from evalsweep.providers.usercode.processes import CodeError

CHILD = Path(__file__).with_name("child.mjs")
_IMPORT = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"'\n]*)["']""")
_PASSES_ON = r"export\s*\*|(?:exports\s*=|\.\.\.)\s*require\b"  # another file's exports


def node(root: Path) -> str:
    try:
        return locate.program("node", root)
    except CodeError as error:
        error.message = "JavaScript needs Node.js, and there is no `node` on PATH."
        error.suggestion = "Install Node.js 20 or later."
        raise


def check_function(function: str, root: Path) -> None:
    file, name = locate.split_function(function, "javascript")
    program = node(root)
    try:
        source = (root / file).read_bytes()
    except OSError:
        raise locate.no_file(file) from None
    _check_syntax(program, root, file, source)
    exported = r"\bdefault\b|module\.exports" if name == "default" else rf"(?<![\w$]){re.escape(name)}(?![\w$])"
    if not re.search(f"{exported}|{_PASSES_ON}".encode(), source):
        advice = f"Export `{name}` from {file}, or correct `function`."
        raise CodeError("function_not_found", f"{file} has no function '{name}'.", advice, path=file)


@lru_cache(16)  # by its source, since many scorers may share a file
def _check_syntax(program: str, root: Path, file: str, source: bytes) -> None:
    if file.endswith("ts"):  # Node checks no TypeScript
        return
    checked = subprocess.run([program, "--check", os.path.abspath(root / file)], capture_output=True, check=False)
    if found := re.search(r"(?s):(\d+)\r?\n.*\nSyntaxError: ([^\r\n]*)", checked.stderr.decode(errors="replace")):
        message = f"{file} is not valid JavaScript: {found[2]} (line {found[1]})"
        raise CodeError("code_not_loaded", message, path=file, line=int(found[1]))


def files_of(function: str, root: Path) -> list[str]:
    """Its file and the workspace's scripts that it imports, with each package.json that says how to read them."""
    root = Path(os.path.abspath(root))
    return workspace_files.reachable([root / locate.split_function(function, "javascript")[0]], root, _needed)


def _needed(path: Path) -> Iterator[Path]:
    yield from (folder / "package.json" for folder in path.parents)
    for target in _IMPORT.findall(path.read_text(encoding="utf-8")):
        for ending in ("", ".js", "/index.js"):
            if (target + ending).endswith(locate.ENDINGS["javascript"]):
                yield path.parent / (target + ending)
