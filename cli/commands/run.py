from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.flags import count, positive, share, switch, text
from evalsweep.cli.framework.registry import RUN, command
from evalsweep.cli.output import views

WHAT, CASES, PACE, GATES, PLACE, OUTPUT = (
    "What to run",
    "Which cases",
    "Pace and budget",
    "Gates",
    "How and where",
    "Output",
)
Summary = Annotated[bool, switch("--summary", "Print the envelope alone, with no results.", OUTPUT)]
Output = Annotated[str | None, text("Also write NDJSON, or one document for a .json name.", "FILE", panel=OUTPUT)]
MaxCost = Annotated[float | None, positive("Never spend more than this.", "USD", PACE)]
NoCache = Annotated[bool, switch("--no-cache", "Call afresh, and store nothing in the cache.", PACE)]
FailUnder = Annotated[float | None, share("Exit 3 if a run scores under this.", GATES)]
Baseline = Annotated[str | None, text("Exit 3 if a run is significantly worse than this.", "RUN|NAME", panel=GATES)]
Tolerance = Annotated[float | None, share("A drop from the baseline that is no failure.", GATES)]
Strict = Annotated[bool, switch("--strict", "Fail if any case of the baseline regressed.", GATES)]
Noninferior = Annotated[float | None, share("Fail unless a drop of this size is ruled out.", GATES, "MARGIN")]
ERRORS = "trial_errors max_cost_reached unknown_price gate_failed interrupted"


@command(
    "run",
    "evals run --use-case triage --all-models --all-prompts",
    "evals run --use-case triage --model sim-large --fast --summary --quiet",
    "evals run --resume latest",
    output=f"{views.STREAM_FIELDS} {views.PREVIEW_FIELDS} next",
    errors=f"use_case_not_found model_not_found missing_key auth_failed unreachable quota_exhausted {ERRORS}",
    keywords="evaluate execute start launch test benchmark sweep continue retry estimate quick budget background",
    writes=True,
    spends=True,
    section=RUN,
    rows="runs",
    view=views.sweep,
)
def run(
    app: App,
    use_case: Annotated[list[str] | None, text("The use cases.", "NAME", panel=WHAT)] = None,
    all_use_cases: Annotated[bool, switch("--all-use-cases", "Every use case.", WHAT)] = False,
    model: Annotated[list[str] | None, text("A name in evals.yaml, or PROVIDER:MODEL.", "MODEL", panel=WHAT)] = None,
    all_models: Annotated[bool, switch("--all-models", "Every model in evals.yaml.", WHAT)] = False,
    prompt: Annotated[list[str] | None, text("By default the highest version.", "VERSION", panel=WHAT)] = None,
    all_prompts: Annotated[bool, switch("--all-prompts", "Every prompt version.", WHAT)] = False,
    resume: Annotated[str | None, text("Finish this sweep, and retry its errors.", "SWEEP", panel=WHAT)] = None,
    test_case: Annotated[list[str] | None, text("Only these cases.", "ID", panel=CASES)] = None,
    tag: Annotated[list[str] | None, text("Only cases with one of these tags.", "TAG", panel=CASES)] = None,
    limit: Annotated[int | None, count("Only the first cases.", CASES)] = None,
    fast: Annotated[bool, switch("--fast", "A fixed sample of 20 cases.", CASES)] = False,
    thorough: Annotated[bool, switch("--thorough", "Three repeats of each case.", CASES)] = False,
    repeat: Annotated[int | None, count("Repeats of each case.", CASES, most=1000)] = None,
    only_failed: Annotated[str | None, text("Call afresh what failed in this run.", "RUN", panel=CASES)] = None,
    concurrency: Annotated[int | None, count("The most calls at once to a model.", PACE)] = None,
    rpm: Annotated[float | None, positive("The most requests a minute to a model.", "N", PACE)] = None,
    tpm: Annotated[float | None, positive("The most tokens a minute to a model.", "N", PACE)] = None,
    retries: Annotated[int | None, count("Retries of a failed call; by default 8.", PACE, least=0)] = None,
    timeout: Annotated[float | None, positive("Seconds for one attempt; by default 600.", "S", PACE)] = None,
    max_cost: MaxCost = None,
    no_cache: NoCache = False,
    fail_under: FailUnder = None,
    baseline: Baseline = None,
    tolerance: Tolerance = None,
    strict: Strict = False,
    require_noninferior: Noninferior = None,
    race: Annotated[bool, switch("--race", "Drop a run once another has beaten it.", PLACE)] = False,
    batch: Annotated[bool, switch("--batch", "Use the provider's half-price batch API.", PLACE)] = False,
    no_wait: Annotated[bool, switch("--no-wait", "Leave batch jobs for --resume to collect.", PLACE)] = False,
    shard: Annotated[str | None, text("Run one of N stable parts of the cases.", "I/N", panel=PLACE)] = None,
    cluster: Annotated[str | None, text("A Dask scheduler's address, or `local`.", "ADDRESS", panel=PLACE)] = None,
    detach: Annotated[bool, switch("--detach", "Return the sweep's id, and go on in the background.", PLACE)] = False,
    idempotency_key: Annotated[str | None, text("The same key gives the same sweep.", "KEY", panel=PLACE)] = None,
    explain: Annotated[bool, switch("--explain", "A dry run, with settings' sources and a request.", OUTPUT)] = False,
    summary: Summary = False,
    output: Output = None,
) -> Any:
    """Run test cases across models and prompt versions."""
    given = dict(locals())
    from evalsweep.cli.output import streams
    from evalsweep.orchestrator.planning.options import RunOptions

    given |= {name: flags.split(given[name]) for name in ("use_case", "model", "prompt")}
    return streams.launch(app, RunOptions.among(given), summary, output)


@command(
    "rescore",
    "evals rescore --run latest",
    output=f"{views.STREAM_FIELDS} {views.PREVIEW_FIELDS}",
    errors=f"run_not_found column_not_found no_cases {ERRORS}",
    keywords="regrade grade again existing saved recorded logged outputs changed scorer without calling",
    writes=True,
    spends=True,
    section=RUN,
    rows="runs",
    view=views.sweep,
)
def rescore(
    app: App,
    run: Annotated[str | None, text("The run whose outputs to score.", "RUN")] = None,
    use_case: flags.UseCaseName = None,
    column: Annotated[str | None, text("Or the cases' column that holds the outputs.", "NAME")] = None,
    label: Annotated[str | None, text("The model name to store that column under.", "NAME", "--as")] = None,
    max_cost: MaxCost = None,
    no_cache: NoCache = False,
    fail_under: FailUnder = None,
    baseline: Baseline = None,
    tolerance: Tolerance = None,
    strict: Strict = False,
    require_noninferior: Noninferior = None,
    summary: Summary = False,
    output: Output = None,
) -> Any:
    """Score existing outputs with today's scorers and goldens, as a new run."""
    given = locals() | {"use_case": None}
    from functools import partial

    from evalsweep.cli.output import streams
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.planning import rescore as sources
    from evalsweep.orchestrator.planning.options import RunOptions

    if run is not None and column is None and label is None:
        fill = partial(sources.from_run, name=run)
    elif column is not None and run is None:
        fill = partial(sources.from_column, use_case_name=app.use_case(use_case).name, column=column, label=label)
    else:
        raise usage("Say which outputs to score.", "Use `--run RUN`, or `--use-case NAME --column NAME`.")
    return streams.launch(app, RunOptions.among(given), summary, output, fill)
