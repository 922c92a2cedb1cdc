"""The viewer's changes to a workspace's cases. Its workspace runs no code, so some must be left to the command line."""

import asyncio
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from evalsweep.orchestrator.analysis import promotion
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.edits import case_copies, case_edits
from evalsweep.orchestrator.workspace.root import Workspace


def make_golden(workspace: Workspace, store: Store, run: str, case: str, repeat: int, force: bool) -> bool:
    """Whether anything changed. Without `force`, another golden is `already_exists`."""
    with _or_by_command("golden", "add", "--from-run", run, f"--test-id={case}", "--force"):
        done = asyncio.run(promotion.promote(workspace, store, run, None, [case], force, False, repeat))
    return done.created


def copy_case(workspace: Workspace, store: Store, run: str, case: str, target: str, force: bool) -> bool:
    """As `make_golden`. The case is copied as the run had it."""
    with _or_by_command("test-case", "add", "--use-case", target, "--from-run", run, f"--id={case}"):
        owner = UseCase(workspace, target)
        given = case_copies.copies(store.cases(store.run(run), case=case), owner)
        return not case_edits.add(owner, given, force)["unchanged"]


@contextmanager
def _or_by_command(*words: str) -> Iterator[None]:
    try:
        yield
    except EvalsError as error:
        if error.code == "code_not_run":
            error.suggestion = f"Run `evals {shlex.join(words)}`."
        raise
