"""`evals golden`: the expected outputs of test cases."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group

group("golden", "The expected outputs of test cases.", SET_UP)
TestId = Annotated[str, flags.text("The test case's id.", "ID")]
File = Annotated[str | None, flags.text("A file with the expected output, or - for standard input.", "FILE")]
Content = Annotated[str | None, flags.text("The expected output itself.", "TEXT", "--text")]


@command(
    "golden add",
    "evals golden add --use-case triage --test-id t01 --text billing",
    "evals golden add --from-run latest --only-missing",
    output="test_id created run added replaced unchanged skipped",
    errors="test_case_not_found already_exists run_not_found nothing_to_promote",
    writes=True,
)
def add(
    app: App,
    test_id: Annotated[list[str] | None, flags.text("The case's id; with --from-run, any number.", "ID")] = None,
    use_case: flags.UseCaseName = None,
    file: File = None,
    content: Content = None,
    from_run: Annotated[str | None, flags.text("Take the outputs of this run.", "RUN")] = None,
    only_missing: Annotated[bool, flags.switch("--only-missing", "With --from-run, keep existing goldens.")] = False,
    force: flags.Force = False,
) -> Any:
    """Give a test case its expected output, or make a run's outputs the goldens."""
    from evalsweep.orchestrator.errors import usage

    if from_run is not None:
        from evalsweep.orchestrator.analysis.promotion import REASONS, promote

        if file is not None or content is not None or (force and only_missing):
            raise usage("These flags don't go together.", "With --from-run, use --force or --only-missing alone.")
        done = app.wait(promote(app.workspace, app.store, from_run, use_case, test_id or [], force, only_missing))
        for left in done.skipped:
            app.warn(f"Skipped {left.count}, such as '{left.test_ids[0]}': {REASONS[left.reason]}.")
        return done
    from evalsweep.orchestrator.workspace.edits import golden_edits

    if not test_id or len(test_id) > 1 or only_missing:
        raise usage("Name one case, or a run.", "Use `--test-id ID --text TEXT`, or `--from-run RUN`.")
    created = golden_edits.put(app.use_case(use_case), test_id[0], flags.file_or_text(file, content), force)
    return {"test_id": test_id[0], "created": created}


@command(
    "golden update",
    "evals golden update --use-case triage --test-id t01 --text account",
    output="test_id updated",
    errors="test_case_not_found",
    writes=True,
)
def update(
    app: App, test_id: TestId, use_case: flags.UseCaseName = None, file: File = None, content: Content = None
) -> Any:
    """Replace a test case's expected output."""
    from evalsweep.orchestrator.workspace.edits import golden_edits

    updated = golden_edits.put(app.use_case(use_case), test_id, flags.file_or_text(file, content), replace=True)
    return {"test_id": test_id, "updated": updated}


@command(
    "golden list",
    "evals golden list --use-case triage",
    output="test_id expected file",
)
def list_(app: App, use_case: flags.UseCaseName = None) -> Any:
    """List the expected outputs, and the file that each comes from."""
    from evalsweep.orchestrator.workspace import listings

    return listings.all_goldens(app.use_case(use_case))


@command(
    "golden show",
    "evals golden show --use-case triage --test-id t01",
    output="test_id expected file",
    errors="test_case_not_found golden_not_found",
)
def show(app: App, test_id: TestId, use_case: flags.UseCaseName = None) -> Any:
    """Show a test case's expected output."""
    from evalsweep.orchestrator.workspace import listings

    return listings.golden(app.use_case(use_case), test_id)


@command(
    "golden delete",
    "evals golden update --test-id t01 --text account && evals golden delete --test-id t01 --yes",
    output="test_id deleted",
    errors="test_case_not_found golden_not_found confirmation_required",
    writes=True,
)
def delete(app: App, test_id: TestId, use_case: flags.UseCaseName = None, yes: flags.Yes = False) -> Any:
    """Delete a golden file. The case's own `expected`, if it has one, applies again."""
    from evalsweep.orchestrator.workspace.edits import golden_edits

    owner = app.use_case(use_case)
    golden_edits.file_of(owner, test_id)
    app.confirm(f"the golden of case '{test_id}'", yes)
    golden_edits.delete(owner, test_id)
    return {"test_id": test_id, "deleted": True}
