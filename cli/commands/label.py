"""`evals label`: people's and models' verdicts on outputs, which a judge is checked against."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.paging import PageFlags
from evalsweep.cli.framework.registry import RESULTS, command, group

group("label", "Label outputs, to check a judge.", RESULTS)
CaseId = Annotated[str | None, flags.text("One case's id.", "ID")]
Repeat = Annotated[int | None, flags.count("Which of its repeats, from 0, if their outputs differ.", least=0)]
OfRun = Annotated[str | None, flags.text("Only the labels of this run's outputs.", "RUN")]
OnlyBy = Annotated[str | None, flags.text("Only this labeller's.", "NAME")]
ADD_ONE = "evals label add --run sim-large/v2 --test-case t01 --label pass --by ann"


@command(
    "label sample",
    "evals label sample --run sim-large/v2 --count 20 --output labels.csv",
    output="run count results path next",
    errors="no_output",
    writes=True,
)
def sample(
    app: App,
    run: flags.RunId,
    output: Annotated[str, flags.text("The CSV file to write.", "FILE")],
    count: Annotated[int, flags.count("How many results to label. Too many takes all.")] = 100,
    by: Annotated[str | None, flags.text("Draw again those that only others have labelled.", "NAME")] = None,
) -> Any:
    """Draw results at random into a sheet for labelling, without the judge's verdicts.

    The draw is remembered. Asking again gives what is still unlabelled of it, and then further results."""
    from pathlib import Path

    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.labels import sheets
    from evalsweep.orchestrator.labels.labelling import Labelling

    if (path := Path(output).expanduser()).suffix.lower() != ".csv":
        raise usage("The sheet is written as CSV.", "End its name in .csv, as in `--output labels.csv`.")
    labelling = Labelling(app.workspace, app.store, run)
    trials, outputs = labelling.draw(count, by), labelling.outputs
    if not app.dry_run:
        sheets.write(labelling, trials, path, app.warn)
    if not trials:
        app.warn(f"Every output of run {outputs.id} has a label already.")
    following = app.again("label", "add", "--run", outputs.id, "--file", output, "--by", by or "NAME")
    return {"run": outputs.id, "count": len(trials), "results": len(outputs.trials), "path": output, "next": following}


@command(
    "label add",
    ADD_ONE,
    output="run created added replaced unchanged drawn skipped path next",
    errors="test_case_not_found no_output other_output invalid_label column_not_found",
    writes=True,
)
def add(
    app: App,
    *,
    run: flags.RunId,
    by: Annotated[str, flags.text("Who made the labels.", "NAME")],
    by_model: Annotated[bool, flags.switch("--by-model", "That is a model or an agent, not a person.")] = False,
    file: Annotated[
        str | None, flags.text("Rows with `label` (pass or fail), and `key` or `case`; or -.", "FILE")
    ] = None,
    column: Annotated[str | None, flags.text("Or the cases' NAME@meta column that holds labels.", "NAME")] = None,
    test_case: CaseId = None,
    repeat: Repeat = None,
    label: Annotated[str | None, flags.text("That case's label.", "pass|fail")] = None,
    note: Annotated[str | None, flags.text("Why.", "TEXT")] = None,
) -> Any:
    """Add labels of a run's outputs: from a sheet, from a column of the cases, or one by flags."""
    from msgspec.structs import asdict

    from evalsweep.orchestrator.errors import EvalsError, usage
    from evalsweep.orchestrator.labels import sheets
    from evalsweep.orchestrator.labels.labelling import Labelling, NewLabel

    is_one = any(value is not None for value in (test_case, repeat, label, note))
    if (file is not None) + (column is not None) + is_one != 1:
        raise usage("Give the labels in one way.", "Use `--file F`, `--column NAME` or `--test-case ID --label pass`.")
    labelling, skipped = Labelling(app.workspace, app.store, run), 0
    if file is not None:
        marks, skipped = sheets.read(labelling.outputs, file, app.warn)
    elif column is not None:
        marks = sheets.from_column(labelling, column, app.warn)
    elif test_case is not None and (verdict := sheets.parse_label(label)):
        marks = [NewLabel(labelling.outputs.find(test_case, repeat), verdict, note or "")]
    else:
        raise usage("One label needs a case and a verdict.", "Use `--test-case ID --label pass`, or `--label fail`.")
    if not marks:
        raise EvalsError("invalid_label", "The file has no label in it.", "Fill in its `label` column, and save it.")
    saved = labelling.save(marks, by, by_model, from_draw=file is not None and labelling.are_mostly_drawn(marks))
    if skipped:
        app.warn(f"Skipped {skipped:,} of {skipped + len(marks):,} rows, which have no label.")
    return {
        "run": labelling.outputs.id,
        "created": bool(saved.added or saved.replaced),
        **asdict(saved),
        "skipped": skipped,
        "path": app.workspace.name_of(labelling.files.path_of(by.strip())),
        "next": app.again("compare", "labels", "--run", labelling.outputs.id),
    }


def _chosen(
    app: App, use_case: str | None, run: str | None, by: str | None, case: str | None, repeat: int | None
) -> Any:
    """The use case's label files, and those of its labels that fit."""
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.labels.files import LabelFiles
    from evalsweep.orchestrator.labels.labelling import Labelling

    if run is not None:
        labelling = Labelling(app.workspace, app.store, run)
        if use_case not in (None, name := labelling.outputs.use_case.name):
            raise usage(f"Run {labelling.outputs.id} is of the use case '{name}'.", "Leave out --use-case.")
        return labelling.files, labelling.listed(by, case, repeat)
    if repeat is not None:
        raise usage("A repeat is one of a run's.", "Add `--run RUN`.")
    files = LabelFiles(app.workspace, app.use_case_name(use_case))
    if use_case is not None and not files.folder.exists():
        app.workspace.use_case(use_case)  # a misspelt name gets the near ones
    labels = (label for label in files.labels() if label.is_by(by) and case in (None, label.case))
    return files, sorted(labels, key=lambda label: label.case)


@command(
    "label list",
    f"{ADD_ONE} && evals label list --use-case triage",
    output="case output_hash label by by_model note at drawn",
    errors="invalid_label",
    columns="case label by by_model drawn note output_hash",
)
def list_(
    app: App,
    *,
    use_case: flags.UseCaseName = None,
    run: OfRun = None,
    by: OnlyBy = None,
    test_case: CaseId = None,
    page: PageFlags,
) -> Any:
    """List a use case's labels, by case."""
    _, labels = _chosen(app, use_case, run, by, test_case, None)
    fields = ("case", "output_hash", "label", "by", "by_model", "note", "at")
    shown = labels[page.offset :][: page.most]
    rows = [{name: getattr(label, name) for name in fields} | {"drawn": bool(label.draw)} for label in shown]
    return page.of(app, rows, len(labels), use_case=use_case, run=run, by=by, test_case=test_case)


@command(
    "label delete",
    f"{ADD_ONE} && evals label delete --use-case triage --test-case t01 --by ann --yes",
    output="deleted",
    errors="label_not_found confirmation_required",
    writes=True,
)
def delete(
    app: App,
    *,
    use_case: flags.UseCaseName = None,
    run: OfRun = None,
    by: OnlyBy = None,
    test_case: CaseId = None,
    repeat: Repeat = None,
    yes: flags.Yes = False,
) -> Any:
    """Delete the labels of a case, a labeller or a run's outputs."""
    from evalsweep.orchestrator.analysis.rounding import counted
    from evalsweep.orchestrator.errors import EvalsError, usage

    if run is None and by is None and test_case is None:
        raise usage("Say which labels to delete.", "Use any of `--test-case ID`, `--by NAME` and `--run RUN`.")
    files, labels = _chosen(app, use_case, run, by, test_case, repeat)
    if not labels:
        raise EvalsError(
            "label_not_found", "No label fits.", f"See `evals label list --use-case {files.folder.parent.name}`."
        )
    app.confirm(counted(len(labels), "label"), yes)
    with app.workspace.editing():
        files.delete(labels)
    return {"deleted": len(labels)}
