"""`evals scorer`: adding, testing, listing and removing a use case's scorers."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import SET_UP, command, group
from evalsweep.cli.output import tryout_views

group("scorer", "How a use case's outputs are scored.", SET_UP)
TYPES = (
    "exact, contains, regex, multiple-choice, number, math, json, similarity, tool-call, retrieval, steps, latency, "
    "cost, length, judge, mean, python, javascript, exec"
)


@command(
    "scorer add",
    "evals scorer add --use-case triage --type regex --value '^\\w+$' --name one-word",
    "evals scorer add --use-case triage --type length --set max=20",
    "evals scorer add --use-case triage --type judge --model sim-large --rubric 'Names one team'",
    output="type created",
    errors="unknown_scorer unknown_key invalid_config invalid_json file_not_found already_exists",
    writes=True,
)
def add(
    app: App,
    kind: Annotated[str, flags.text(f"One of {TYPES}.", "TYPE", "--type")],
    use_case: flags.UseCaseName = None,
    name: Annotated[str | None, flags.text("Its name in results; by default its type.", "NAME", "--name")] = None,
    value: Annotated[list[str] | None, flags.text("What to compare with; by default the golden.", "TEXT")] = None,
    of: Annotated[str | None, flags.text("Score this part of the trial, such as state.", "JMESPATH", "--of")] = None,
    extract: Annotated[str | None, flags.text("Score only this regex's last match.", "REGEX")] = None,
    weight: Annotated[float | None, flags.text("Its weight in a case's score.", "X")] = None,
    threshold: Annotated[float | None, flags.share("The score at which it passes.")] = None,
    negate: Annotated[bool, flags.switch("--negate", "Pass where it would fail.")] = False,
    ignore_case: Annotated[bool, flags.switch("--ignore-case", "For exact, contains and regex.")] = False,
    tolerance: Annotated[float | None, flags.text("number: the difference to allow.", "X")] = None,
    schema: Annotated[str | None, flags.text("json: a JSON Schema file to copy in.", "FILE", "--schema")] = None,
    metric: Annotated[str | None, flags.text("For similarity and retrieval.", "NAME")] = None,
    tool: Annotated[str | None, flags.text("tool-call: the tool's name.", "NAME")] = None,
    model: Annotated[str | None, flags.text("The model that judges, or embeds.", "MODEL", "--model")] = None,
    rubric: Annotated[str | None, flags.text("judge: what a good output does; a template.", "TEXT")] = None,
    preset: Annotated[str | None, flags.text("judge: faithfulness, relevance or agreement.", "NAME")] = None,
    function: Annotated[str | None, flags.text("python, javascript: the function.", "FILE:NAME")] = None,
    program: Annotated[str | None, flags.text("exec: the command, which no shell runs.", "WORDS", "--command")] = None,
    setting: Annotated[
        list[str] | None, flags.text("Others: see `describe scorer TYPE`.", "KEY=VALUE", "--set")
    ] = None,
    force: Annotated[bool, flags.switch("--force", "Replace the scorer of this name, or else of this type.")] = False,
) -> Any:
    """Add a scorer to a use case's config.yaml."""
    from evalsweep.orchestrator.errors import EvalsError
    from evalsweep.orchestrator.workspace.edits import config_edits
    from evalsweep.orchestrator.workspace.formats import parsing

    with parsing.reading(schema or ""):
        copied = None if schema is None else parsing.parse_json(parsing.read_given(schema))
    settings = flags.pairs("--set", setting, typed=True) | flags.given(
        type=kind,
        name=name,
        value=value[0] if value and len(value) == 1 else value,
        of=of,
        extract=extract,
        weight=weight,
        threshold=threshold,
        negate=negate or None,
        ignore_case=ignore_case or None,
        tolerance=tolerance,
        schema=copied,
        metric=metric,
        tool=tool,
        model=model,
        rubric=rubric,
        preset=preset,
        function=function,
        command=program,
    )
    try:
        created = config_edits.add_scorer(app.workspace, app.use_case(use_case).name, settings, force)
    except EvalsError as error:
        if error.code in ("unknown_key", "invalid_config") and error.path is None:
            error.suggestion += f" `evals describe scorer {kind}` lists what --set KEY=VALUE takes."
        raise
    return {"type": kind, "created": created}


@command(
    "scorer test",
    "evals scorer test --name exact --run sim-small/v1 --test-case t01",
    "evals scorer test --use-case triage --text 'Billing.' --expected billing",
    output="name run case output expected score pass reason scores raw printed traceback",
    errors="scorer_not_found test_case_not_found no_output invalid_case model_not_found scorer_error",
    writes=True,
    spends=True,
    view=tryout_views.scorer_check,
)
def test(
    app: App,
    use_case: flags.UseCaseName = None,
    name: Annotated[str | None, flags.text("The scorer; not needed if only one applies.", "NAME", "--name")] = None,
    run: Annotated[str | None, flags.text("By default the use case's newest.", "RUN")] = None,
    test_case: Annotated[str | None, flags.text("By default the first error, or else the first fail.", "ID")] = None,
    repeat: Annotated[int | None, flags.count("Which of the case's repeats, from 0.", least=0)] = None,
    text: Annotated[str | None, flags.text("Score this output, and none of a run.", "TEXT", "--text")] = None,
    var: flags.Variables = None,
    expected: Annotated[str | None, flags.text("A golden in place of the case's.", "TEXT")] = None,
) -> Any:
    """Run one scorer on one result, and show its prints and its traceback.

    It takes today's scorer and golden, and stores nothing."""
    from evalsweep.orchestrator.diagnostics import scorer_check
    from evalsweep.orchestrator.errors import EvalsError, usage

    if (run is not None or repeat is not None) if text is not None else var:
        raise usage("Give a run's output, or your own.", "Use --run and --repeat, or else --text and --var.")
    if text is not None:
        owner = app.use_case(use_case)
        given = scorer_check.typed(owner, text, test_case, flags.pairs("--var", var), expected)
    else:
        stored = app.store.newest_run(app.use_case(use_case).name) if run is None else app.store.run(run)
        owner = app.use_case(use_case or stored.use_case)
        given = scorer_check.stored(app.store, stored, owner, test_case, repeat)
        given.case = given.case if expected is None else given.case.with_golden(expected)
    name, scorer = scorer_check.chosen(owner, given.case, name)
    if app.dry_run:
        return {"name": name, "case": given.case.id}
    found = app.wait(scorer_check.check(owner, name, scorer, given, app.warn))
    if found.score is None:
        raise EvalsError(
            "scorer_error", f"{name}: {found.reason}", "Correct the scorer, and test it again.", data=found
        )
    return found


@command(
    "scorer list",
    "evals scorer list --use-case triage",
    output="name type settings",
)
def list_(app: App, use_case: flags.UseCaseName = None) -> Any:
    """List a use case's scorers."""
    from evalsweep.orchestrator.workspace import listings

    return listings.scorers(app.use_case(use_case))


@command(
    "scorer delete",
    "evals scorer delete --use-case triage --name exact --yes",
    output="name deleted",
    errors="scorer_not_found confirmation_required",
    writes=True,
)
def delete(
    app: App,
    name: Annotated[str, flags.text("Its name in `evals scorer list`.", "NAME", "--name")],
    use_case: flags.UseCaseName = None,
    yes: flags.Yes = False,
) -> Any:
    """Take a scorer out of config.yaml."""
    from evalsweep.orchestrator.workspace.edits import config_edits

    owner = app.use_case(use_case)
    config_edits.scorer_position(owner, name)
    app.confirm(f"scorer '{name}'", yes)
    config_edits.delete_scorer(app.workspace, owner.name, name)
    return {"name": name, "deleted": True}
