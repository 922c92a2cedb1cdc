"""`evals run`, `evals rescore` and `evals try`: the commands that start a sweep."""

from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from evalsweep.cli.commands.run_flags import (
    CaseFlags,
    GateFlags,
    Limit,
    MaxCost,
    NoCache,
    Note,
    Output,
    OutputFlags,
    PaceFlags,
    PlaceFlags,
    Summary,
    Tags,
    WhatFlags,
)
from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.flags import text
from evalsweep.cli.framework.registry import RUN, command
from evalsweep.cli.output import footers, tryout_views, views

ERRORS = "split_not_found trial_errors max_cost_reached unknown_price unknown_metric no_value gate_failed interrupted"


@command(
    "run",
    "evals run --use-case triage --all-models --all-prompts",
    "evals run --use-case triage --model sim-large --fast --summary --quiet",
    "evals run --resume latest",
    output=f"{views.STREAM_FIELDS} {views.PREVIEW_FIELDS} next",
    errors="model_not_found missing_key key_command_failed auth_failed unreachable"
    f" idle_setting quota_exhausted {ERRORS}",
    writes=True,
    spends=True,
    section=RUN,
    rows="runs",
    view=views.sweep,
    footer=footers.sweep,
)
def run(
    app: App,
    what: WhatFlags,
    cases: CaseFlags,
    pace: PaceFlags,
    gates: GateFlags,
    place: PlaceFlags,
    output: OutputFlags,
) -> Any:
    """Run test cases across models and prompt versions."""
    from evalsweep.cli.output import streams
    from evalsweep.orchestrator.planning.options import RunOptions
    from evalsweep.orchestrator.sweeps.launch import Launch
    from evalsweep.orchestrator.workspace import grids

    fields = asdict(what) | asdict(cases) | asdict(pace) | asdict(gates) | asdict(place)
    for name in ("param", "var"):
        fields[name] = grids.of_flags(f"--{name}", flags.pairs(f"--{name}", fields[name])) or None
    launch = Launch(app.workspace, RunOptions(**fields, explain=output.explain, note=output.note))
    return streams.show(app, launch, output.summary, output.output)


@command(
    "rescore",
    "evals rescore --run latest",
    output=f"{views.STREAM_FIELDS} {views.PREVIEW_FIELDS}",
    errors=f"run_not_found column_not_found tag_not_found no_cases {ERRORS}",
    writes=True,
    spends=True,
    section=RUN,
    rows="runs",
    view=views.sweep,
    footer=footers.sweep,
)
def rescore(
    app: App,
    *,
    run: Annotated[str | None, text("The run whose outputs to score.", "RUN")] = None,
    use_case: flags.UseCaseName = None,
    column: Annotated[str | None, text("Or the column or JMESPath with the outputs.", "NAME")] = None,
    label: Annotated[str | None, text("The model name to store that column under.", "NAME", "--as")] = None,
    as_repeats: Annotated[bool, flags.switch("--as-repeats", "The column lists an output for each repeat.")] = False,
    tag: Tags = None,
    limit: Limit = None,
    split: flags.SplitName = None,
    max_cost: MaxCost = None,
    no_cache: NoCache = False,
    gates: GateFlags,
    summary: Summary = False,
    output: Output = None,
    note: Note = None,
) -> Any:
    """Score existing outputs with today's scorers and goldens, as a new run."""
    from evalsweep.cli.output import streams
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.planning import rescore as sources
    from evalsweep.orchestrator.planning.options import RunOptions
    from evalsweep.orchestrator.sweeps.launch import Launch

    if run is not None and column is None and label is None and not as_repeats:
        fill = partial(sources.from_run, name=run)
    elif column is not None and run is None:
        name = app.use_case(use_case).name
        fill = partial(sources.from_column, use_case_name=name, column=column, label=label, as_repeats=as_repeats)
    else:
        raise usage("Say which outputs to score.", "Use `--run RUN`, or `--use-case NAME --column NAME`.")
    options = RunOptions(
        tag=tag, limit=limit, split=split, max_cost=max_cost, no_cache=no_cache, note=note, **asdict(gates)
    )
    return streams.show(app, Launch(app.workspace, options, fill), summary, output)


@command(
    "try",
    "evals try --use-case triage --model sim-small sim-large --var input='I was charged twice.'",
    "evals try --use-case triage --model sim-large --prompt v1 v2 --test-case t01",
    output=f"use_case cost_usd replies runs {views.RESULT_FIELDS.removeprefix('run ')} {views.PREVIEW_FIELDS}",
    errors="model_not_found model_required prompt_not_found test_case_not_found undefined_variable idle_setting"
    " missing_key auth_failed unreachable trial_errors max_cost_reached unknown_price interrupted",
    writes=True,
    spends=True,
    section=RUN,
    rows="replies",
    view=tryout_views.replies,
)
def try_(
    app: App,
    use_case: flags.UseCaseName = None,
    model: Annotated[list[str] | None, text("By default those that `run` would take.", "MODEL")] = None,
    prompt: Annotated[list[str] | None, text("By default the highest version.", "VERSION")] = None,
    var: flags.Variables = None,
    test_case: Annotated[str | None, text("Start from this case.", "ID")] = None,
    expected: Annotated[str | None, text("A golden to score the replies by.", "TEXT")] = None,
    max_cost: MaxCost = None,
    no_cache: NoCache = False,
) -> Any:
    """Show some models' replies to one input side by side, and store no run.

    They are scored if --expected is given, or a --test-case as it is."""
    from contextlib import ExitStack

    from evalsweep.cli.output import streams
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.planning.options import RunOptions
    from evalsweep.orchestrator.sweeps import tryout

    owner = app.use_case(use_case)
    if not var and test_case is None:
        raise usage(
            "Say what to ask.", "Add `--var input=TEXT` for each of the prompt's variables, or `--test-case ID`."
        )
    row = tryout.give_one_case(owner, test_case, variables := flags.pairs("--var", var), expected)
    what = {"use_case": [owner.name], "model": flags.split(model), "prompt": flags.split(prompt)}
    options = RunOptions(**flags.given(**what), repeat=1, max_cost=max_cost, no_cache=no_cache)
    with ExitStack() as stack:
        signals = partial(streams.catch_signals, stack)
        return app.wait(tryout.try_out(owner, row, variables, options, app.warn, signals))
