"""Writes and deletes golden files."""

from pathlib import Path

from evalsweep.orchestrator.errors import EvalsError, conflict
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.workspace import cases, goldens
from evalsweep.orchestrator.workspace.config import UseCase


def put(use_case: UseCase, case_id: str, text: str, replace: bool) -> bool:
    if not text.strip():
        raise EvalsError("invalid_case", "The golden is empty.", "Give it some text, or use `evals golden delete`.")
    with use_case.workspace.editing():
        return not put_all(use_case, [(cases.find(use_case, case_id).case, text)], replace)["unchanged"]


def put_all(use_case: UseCase, wanted: list[tuple[Case, str]], replace: bool) -> dict[str, int]:
    """All or nothing. The caller holds the lock under which it read the cases."""
    changed = [(case, text) for case, text in wanted if (case.expected or "").strip() != text.strip()]
    replaced = [case.id for case, _ in changed if case.expected is not None]
    if replaced and not replace:
        others = f", like those of {len(replaced) - 1} more," * (len(replaced) > 1)
        raise conflict(f"The golden of case '{replaced[0]}'{others}")
    paths = goldens.files(use_case)
    taken = {case_id.casefold() for case_id in paths}
    for case in (case for case, _ in changed if case.id not in paths):
        paths[case.id] = goldens.path_of(use_case, case.id, taken)
        taken.add(case.id.casefold())
    if use_case.config.shuffle:  # so that the golden stays right if the choices are no longer shuffled
        from evalsweep.orchestrator.workspace.shuffling import Shuffler

        changed = [(case, Shuffler(use_case).as_published(case, text)) for case, text in changed]
    for case, text in changed:
        use_case.workspace.write(paths[case.id], text)
    return {"added": len(changed) - len(replaced), "replaced": len(replaced), "unchanged": len(wanted) - len(changed)}


def file_of(use_case: UseCase, case_id: str) -> Path:
    if path := goldens.files(use_case).get(case_id):
        return path
    found = cases.find(use_case, case_id)
    advice = f"A golden in `expected` is removed by editing {use_case.workspace.name_of(found.file)}."
    if found.in_source:
        advice = "Its golden comes from a source, which is never rewritten. `evals golden update` overrides it."
    raise EvalsError("golden_not_found", f"Case '{case_id}' has no golden file.", advice)


def delete(use_case: UseCase, case_id: str) -> None:
    with use_case.workspace.editing():
        use_case.workspace.remove(file_of(use_case, case_id))
