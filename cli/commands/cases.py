"""`evals test-case`: adding, showing and deleting a use case's inputs."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group

group("test-case", "The inputs of a use case.", SET_UP)
CaseId = Annotated[str, flags.text("The case's id.", "ID", "--id")]
FIELDS = "id vars expected expected_any tags group scorers meta turns tools file line"
LONGEST_STATE = 1000  # characters, unless --fields asks for it
MOST_IDS = 20  # likewise


@command(
    "test-case add",
    "evals test-case add --use-case triage --id late-parcel --var input='Where is my parcel?' --expected shipping",
    output="created added replaced unchanged ids clipped",
    errors="already_exists duplicate_id invalid_case invalid_table invalid_json invalid_yaml not_utf8 "
    "file_not_found unknown_format column_not_found outside_workspace limit_exceeded cannot_edit no_cases "
    "test_case_not_found unknown_scorer",
    writes=True,
)
def add(
    app: App,
    use_case: flags.UseCaseName = None,
    file: Annotated[str | None, flags.text("A file of cases, or - for standard input.", "FILE")] = None,
    case_id: Annotated[str | None, flags.text("The id of one case to add.", "ID", "--id")] = None,
    input_file: Annotated[str | None, flags.text("A file whose text is its `input`.", "FILE", "--input")] = None,
    var: flags.Variables = None,
    expected: Annotated[str | None, flags.text("Its golden.", "TEXT")] = None,
    tag: Annotated[list[str] | None, flags.text("Its tags.", "TAG")] = None,
    group: Annotated[str | None, flags.text("The group of related cases that it is in.", "NAME")] = None,
    scorer: Annotated[list[str] | None, flags.text("Its own scorers, by name or type.", "NAME")] = None,
    from_run: Annotated[str | None, flags.text("Copy this run's cases, or the one of --id.", "RUN")] = None,
    status: Annotated[str | None, flags.choice("Copy only those with this result.", "pass fail error unscored")] = None,
    force: flags.Force = False,
) -> Any:
    """Add the cases of a file or a run, or one case from flags.

    `ids` stops at 20, unless --fields names it."""
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.workspace import goldens
    from evalsweep.orchestrator.workspace.edits import case_edits
    from evalsweep.orchestrator.workspace.formats.parsing import read_given

    owner = app.use_case(use_case)
    variables = flags.pairs("--var", var)
    if input_file is not None:
        variables["input"] = read_given(input_file).removesuffix("\n")
    labels = flags.given(expected=expected, tags=flags.split(tag), group=group, scorers=flags.split(scorer))
    values = flags.given(id=case_id) | variables | labels
    if from_run is not None or status:
        if from_run is None or variables or labels or file is not None:
            raise usage("A run's cases are copied as they are.", "Use `--from-run RUN` with only --status or --id.")
        given = _of_run(app, owner, from_run, status, case_id)
    elif values if file is not None else not variables:
        raise usage("Give a file of cases, or one case.", "Use `--file FILE` alone, or `--id ID --input FILE`.")
    else:
        given = case_edits.from_values(owner, values) if file is None else case_edits.from_file(owner, file)
    for doubt in owner.doubts.values():
        app.warn(doubt)
    counts = case_edits.add(owner, given, force)
    if counts["replaced"] and (shadowed := sorted(given.keys() & goldens.files(owner).keys())):
        app.warn(f"A golden file still wins over `expected` for: {', '.join(shadowed[:5])}.")
    is_clipped = len(given) > MOST_IDS and not app.fields
    ids = {"ids": list(given)[:MOST_IDS], "clipped": True} if is_clipped else {"ids": list(given)}
    return {"created": bool(counts["added"] or counts["replaced"]), **counts, **ids}


def _of_run(app: App, owner: Any, name: str, status: str | None, case_id: str | None) -> Any:
    from evalsweep.orchestrator.errors import EvalsError
    from evalsweep.orchestrator.workspace.edits import case_copies

    run = app.store.run(name)
    if not (given := case_copies.copies(app.store.cases(run, status, case_id), owner)):
        advice = f"See `evals query results --run {run.id}`."
        raise EvalsError("no_cases", f"Run {run.id} has no such {status or 'stored'} result to copy.", advice)
    return given


@command(
    "test-case list",
    "evals test-case list --use-case triage",
    output=FIELDS,
    errors="split_not_found",
    columns="id vars expected tags group",
)
def list_(
    app: App,
    use_case: flags.UseCaseName = None,
    tag: Annotated[list[str] | None, flags.text("Only cases with one of these tags.", "TAG")] = None,
    split: flags.SplitName = None,
) -> Any:
    """List a use case's test cases."""
    from evalsweep.orchestrator.planning.selection import in_split
    from evalsweep.orchestrator.workspace import listings

    owner, tags = app.use_case(use_case), set(flags.split(tag) or ())
    listed = [listings.case(one.case) for one in in_split(owner, split) if not tags or tags & set(one.case.tags)]
    for doubt in owner.doubts.values():
        app.warn(doubt)
    return listed


@command(
    "test-case show",
    "evals test-case show --use-case triage --id t01",
    output=f"{FIELDS} state clipped",
    errors="test_case_not_found",
)
def show(app: App, case_id: CaseId, use_case: flags.UseCaseName = None) -> Any:
    """Show one test case, and where it is written.

    A long `state` is clipped, unless --fields names it."""
    from evalsweep.orchestrator.escaping import clipped
    from evalsweep.orchestrator.workspace import cases, listings

    found = cases.find(app.use_case(use_case), case_id)
    shown, state = listings.case(found.case), found.case.state
    if state and len(state) > LONGEST_STATE and not app.fields:
        shown |= {"state": clipped(state, LONGEST_STATE), "clipped": True}
    elif state:
        shown["state"] = found.case.new_state()
    return shown | {"file": app.workspace.name_of(found.file), "line": found.row.line}


@command(
    "test-case delete",
    "evals test-case delete --use-case triage --id t40 --yes",
    output="id deleted",
    errors="test_case_not_found confirmation_required cannot_edit",
    writes=True,
)
def delete(app: App, case_id: CaseId, use_case: flags.UseCaseName = None, yes: flags.Yes = False) -> Any:
    """Delete one test case, and its golden."""
    from evalsweep.orchestrator.workspace import cases
    from evalsweep.orchestrator.workspace.edits import case_edits

    owner = app.use_case(use_case)
    case_edits.check_editable(owner, cases.find(owner, case_id))
    app.confirm(f"test case '{case_id}'", yes)
    case_edits.delete(owner, case_id)
    return {"id": case_id, "deleted": True}
