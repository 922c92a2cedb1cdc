"""Writes and deletes golden files."""

from pathlib import Path

from orchestrator.errors import EvalsError, conflict
from orchestrator.workspace import cases, goldens
from orchestrator.workspace.config import UseCase


def put(use_case: UseCase, case_id: str, text: str, replace: bool) -> bool:
    if not text.strip():
        raise EvalsError("invalid_case", "The golden is empty.", "Give it some text, or use `evals golden delete`.")
    with use_case.workspace.editing():
        current = cases.find(use_case, case_id).case.expected
        if current is not None and current.strip() == text.strip():
            return False
        if current is not None and not replace:
            raise conflict(f"The golden of case '{case_id}'")
        use_case.workspace.write(goldens.files(use_case).get(case_id) or goldens.path_of(use_case, case_id), text)
        return True


def file_of(use_case: UseCase, case_id: str) -> Path:
    if path := goldens.files(use_case).get(case_id):
        return path
    found = cases.find(use_case, case_id)
    advice = f"A golden in `expected` is removed by editing {use_case.workspace.name_of(found.file)}."
    raise EvalsError("golden_not_found", f"Case '{case_id}' has no golden file.", advice)


def delete(use_case: UseCase, case_id: str) -> None:
    with use_case.workspace.editing():
        use_case.workspace.remove(file_of(use_case, case_id))
