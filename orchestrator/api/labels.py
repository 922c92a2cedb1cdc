"""The API's functions for labels. They do what `label sample`, `label add` and `compare labels` do."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from evalsweep.orchestrator.api.functions import LOG, Folder, checked_width, explained, load
from evalsweep.orchestrator.api.inputs import as_json_data
from evalsweep.orchestrator.api.results import Run
from evalsweep.orchestrator.errors import usage
from evalsweep.orchestrator.labels import sheets
from evalsweep.orchestrator.labels.labelling import Labelling, Saved
from evalsweep.orchestrator.records.labels import JudgeCheck
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.root import Workspace


@contextmanager
def _opened(run: Run | str, workspace: Folder) -> Iterator[Labelling]:
    found = run if isinstance(run, Run) else load(run, workspace=workspace)
    with explained(found.workspace):
        yield Labelling(Workspace(found.workspace), Store(found.workspace, LOG.warning), found.id)


def sample_labels(
    run: Run | str, count: int = 100, *, by: str | None = None, workspace: Folder = None
) -> list[dict[str, Any]]:
    """Draws results at random, as `evals label sample` does. Fill in each row's `label`, and call `add_labels`."""
    with _opened(run, workspace) as labelling:
        if type(count) is not int or count < 1:
            raise usage(f"`count` is {count!r}.", "Give a whole number from 1.")
        return list(sheets.rows(labelling.outputs, labelling.draw(count, by)))


def add_labels(
    run: Run | str, rows: Iterable[Mapping[str, Any]], *, by: str, by_model: bool = False, workspace: Folder = None
) -> Saved:
    """Saves labels of a run's outputs. `rows` are dicts or a DataFrame, with `label` and either `key` or `case`."""
    given = rows.to_dict("records") if hasattr(rows, "to_dict") else list(rows)
    with _opened(run, workspace) as labelling:
        if not all(isinstance(row, Mapping) for row in given):
            raise usage("`rows` must be dicts.", "Write each as {'case': ID, 'label': 'pass'}.")
        filled = (Row(as_json_data(row), number) for number, row in enumerate(given, 1))
        labels, _ = sheets.labels_in(labelling.outputs, filled, LOG.warning)
        return labelling.save(labels, by, by_model, from_draw=labelling.are_mostly_drawn(labels))


def compare_labels(
    run: Run | str,
    *,
    scorer: str | None = None,
    by: str | None = None,
    previous: Run | str | None = None,
    width: float | None = None,
    workspace: Folder = None,
) -> JudgeCheck:
    """Checks a run's judge against its labels, and corrects its score. It has all the disagreements."""
    from evalsweep.orchestrator.labels.checking import Checker  # loads numpy

    with _opened(run, workspace) as labelling:
        checker = Checker(labelling, scorer, by)
        check = checker.check(checked_width(width), previous.id if isinstance(previous, Run) else previous)
        check.disagreements = checker.disagreements()
        return check
