from typing import Annotated, Any

from cli import flags
from cli.app import App
from cli.registry import SET_UP, command, group

group("golden", "The expected outputs of test cases.", SET_UP)
TestId = Annotated[str, flags.text("The test case's id.", "ID")]
File = Annotated[str | None, flags.text("A file with the expected output, or - for standard input.", "FILE")]
Content = Annotated[str | None, flags.text("The expected output itself.", "TEXT", "--text")]


@command(
    "golden add",
    "evals golden add --use-case triage --test-id t01 --text billing",
    output="test_id created",
    errors="test_case_not_found already_exists",
    keywords="expected answer reference label ground truth correct output set",
    writes=True,
)
def add(
    app: App,
    test_id: TestId,
    use_case: flags.UseCaseName = None,
    file: File = None,
    content: Content = None,
    force: flags.Force = False,
) -> Any:
    """Give a test case its expected output."""
    from orchestrator.workspace import golden_edits

    created = golden_edits.put(app.use_case(use_case), test_id, flags.file_or_text(file, content), force)
    return {"test_id": test_id, "created": created}


@command(
    "golden update",
    "evals golden update --use-case triage --test-id t01 --text account",
    output="test_id updated",
    errors="test_case_not_found",
    keywords="change fix edit correct expected answer reference label ground truth",
    writes=True,
)
def update(
    app: App, test_id: TestId, use_case: flags.UseCaseName = None, file: File = None, content: Content = None
) -> Any:
    """Replace a test case's expected output."""
    from orchestrator.workspace import golden_edits

    updated = golden_edits.put(app.use_case(use_case), test_id, flags.file_or_text(file, content), replace=True)
    return {"test_id": test_id, "updated": updated}


@command(
    "golden list",
    "evals golden list --use-case triage",
    output="test_id expected file",
    errors="use_case_not_found",
    keywords="expected answers references labels",
)
def list_(app: App, use_case: flags.UseCaseName = None) -> Any:
    """List the expected outputs, and the file that each comes from."""
    from orchestrator.workspace import listings

    return listings.all_goldens(app.use_case(use_case))


@command(
    "golden show",
    "evals golden show --use-case triage --test-id t01",
    output="test_id expected file",
    errors="test_case_not_found golden_not_found",
    keywords="view expected answer reference label",
)
def show(app: App, test_id: TestId, use_case: flags.UseCaseName = None) -> Any:
    """Show a test case's expected output."""
    from orchestrator.workspace import listings

    return listings.golden(app.use_case(use_case), test_id)


@command(
    "golden delete",
    "evals golden delete --use-case triage --test-id t01 --yes",
    output="test_id deleted",
    errors="golden_not_found confirmation_required",
    keywords="remove expected answer reference label",
    writes=True,
)
def delete(app: App, test_id: TestId, use_case: flags.UseCaseName = None, yes: flags.Yes = False) -> Any:
    """Delete a golden file. The case's own `expected`, if it has one, applies again."""
    from orchestrator.workspace import golden_edits

    owner = app.use_case(use_case)
    golden_edits.file_of(owner, test_id)
    app.confirm(f"the golden of case '{test_id}'", yes)
    golden_edits.delete(owner, test_id)
    return {"test_id": test_id, "deleted": True}
