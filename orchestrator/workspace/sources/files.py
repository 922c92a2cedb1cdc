"""Finds the files that a source names, and reads their rows."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace import attachments
from evalsweep.orchestrator.workspace.formats import limits, readers
from evalsweep.orchestrator.workspace.formats.tables import Row, TableForm
from evalsweep.orchestrator.workspace.root import Workspace, is_leftover
from evalsweep.orchestrator.workspace.sources.settings import DataFile

MOST_FILES, DEEPEST = 10_000, 30  # that a glob matches, and the folders that it goes down


@dataclass
class SourceFile:
    """One file of a source, or the file of its function."""

    path: Path
    rows: Iterator[Row]
    tags: list[str]


def matching(workspace: Workspace, patterns: list[str]) -> dict[Path, str]:
    """Each file once, in the order of the patterns and then of names, with the text that its `*` stood for."""
    found: dict[Path, str] = {}
    for pattern in map(attachments.relative_name, patterns):
        is_glob = re.search(r"[*?[]", pattern) and not os.path.isfile(workspace.root / pattern)
        for name in _names(workspace, pattern) if is_glob else [pattern]:
            if os.path.isdir(workspace.data_file(workspace.root / name, name)):
                advice = f"Name its files, as in '{name.rstrip('/')}/*.jsonl'."
                raise EvalsError("file_not_found", f"{name} is a folder.", advice)
            attachments.path_of(workspace, name)
            found.setdefault(Path(os.path.normpath(workspace.root / name)), _wildcard(pattern, name))
    return found


def _names(workspace: Workspace, pattern: str) -> list[str]:
    if ".." in pattern.split("/"):
        advice = "Copy the files into the workspace, or name a --workspace that holds them."
        raise EvalsError("outside_workspace", f"{pattern} leads out of the workspace.", advice)
    names: list[str] = []
    for name in globbed(pattern, workspace.root):
        if not (is_leftover(Path(name)) or os.path.isdir(workspace.root / name)):
            names.append(Path(name).as_posix())
        if len(names) > MOST_FILES:
            raise EvalsError(limits.CODE, f"{pattern} matches over {MOST_FILES:,} files.", "Narrow it.")
    if not names:
        advice = "Write the path from the workspace's folder, such as data/*.csv."
        raise EvalsError("file_not_found", f"No file matches {pattern}.", advice)
    return sorted(names)


def globbed(pattern: str, root: Path) -> Iterator[str]:
    """The names that match. `**` follows links, even in a circle, and each further one goes through all again."""
    if pattern.count("**") > 2 or pattern.count("/") > DEEPEST:
        raise EvalsError(limits.CODE, f"A glob may have two `**` and {DEEPEST} folders.", "Shorten it.")
    start, stars, _ = pattern.partition("**")
    for folder in glob.iglob(f"{start}**/", root_dir=root, recursive=True) if stars else ():
        if len(Path(folder).parts) > DEEPEST:
            message = f"{pattern} goes over {DEEPEST} folders deep, in {folder[:60]}…"
            raise EvalsError(limits.CODE, message, "Narrow it, or remove a link that leads back to a folder above it.")
    return glob.iglob(pattern, root_dir=root, recursive=True)


def _wildcard(pattern: str, name: str) -> str:
    """The part of `name` between the literal start and the literal end of `pattern`."""
    parts = re.split(r"\*\*/|[*?]|\[.+?\]", Path(pattern).as_posix())
    return name.removeprefix(parts[0]).removesuffix(parts[-1])


def suffix_of(file: Path, settings: DataFile) -> str:
    return f".{settings.format}" if settings.format else readers.suffix_of(file)


def rows(file: Path, settings: DataFile, clues: readers.Clues) -> Iterator[Row]:
    form = TableForm(settings.header, settings.quoting)
    return readers.rows(file, replace(clues, suffix=suffix_of(file, settings), table=form), settings.rows)
