"""`evals query`: finding stored runs and results."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.paging import PageFlags
from evalsweep.cli.framework.registry import RESULTS, command, group
from evalsweep.cli.output import views

group("query", "Find stored runs and results.", RESULTS)
Since = Annotated[str | None, flags.text("A date, or an age such as 7d.", "DATE")]


def _lean(result: Any) -> Any:
    """Without the details that --fields, --test-case and --all still give."""
    from msgspec.structs import replace

    unusual = None if result.finish_reason == "stop" else result.finish_reason
    if result.steps == 1 and result.stop_reason == "answered":
        result = replace(result, steps=None, stop_reason=None)
    return replace(
        result,
        finish_reason=unusual,
        reasoning=None,
        model_id=None,
        ttft_ms=None,
        original_cost_usd=None,
        original_user_cost_usd=None,
    )


@command(
    "query runs",
    "evals query runs --use-case triage --score-min 0.8",
    output=views.RUN_FIELDS,
    view=views.runs,
)
def runs(
    app: App,
    use_case: Annotated[str | None, flags.text("Only this use case.", "NAME")] = None,
    model: Annotated[str | None, flags.text("Only this model.", "MODEL", "--model")] = None,
    prompt: Annotated[str | None, flags.text("Only this prompt version.", "VERSION")] = None,
    score_min: Annotated[float | None, flags.share("The lowest score.")] = None,
    score_max: Annotated[float | None, flags.share("The highest score.")] = None,
    since: Since = None,
    status: Annotated[
        str | None, flags.choice("Only this status.", "passed failed error running interrupted dropped stopped")
    ] = None,
    sweep: Annotated[str | None, flags.text("Only this sweep.", "SWEEP", "--sweep")] = None,
    split: Annotated[str | None, flags.text("Only runs of this split.", "NAME")] = None,
    *,
    page: PageFlags,
) -> Any:
    """List stored runs, newest first."""
    from dataclasses import asdict

    from msgspec.structs import replace

    from evalsweep.orchestrator.store.queries import RunFilter

    start = since and flags.moment("--since", since)
    wanted = RunFilter(
        use_case, model, prompt, status, sweep and app.store.sweep(sweep).id, score_min, score_max, start, split
    )
    found, total = app.store.runs(wanted, page.most, page.offset)
    rows = found if page.everything or app.fields else [replace(run.brief(), gate_detail=None) for run in found]
    return page.of(app, rows, total, **asdict(wanted))


@command(
    "query results",
    "evals query results --run latest --status fail",
    output=f"{views.RESULT_FIELDS} clipped messages state context metadata"
    " vars expected expected_any tags group meta rendered_prompt",
    errors="split_not_found test_case_not_found tag_not_found scorer_not_found",
    view=views.results,
)
def results(
    app: App,
    run: Annotated[str | None, flags.text(flags.RUN_NAMES, "RUN")] = None,
    sweep: Annotated[str | None, flags.text("Or all the runs of this sweep.", "SWEEP", "--sweep")] = None,
    status: Annotated[str | None, flags.choice("Only this status.", "pass fail error unscored")] = None,
    test_case: Annotated[str | None, flags.text("Only this case, whole, with its transcript.", "ID")] = None,
    tag: Annotated[list[str] | None, flags.text("Only cases with one of these tags.", "TAG")] = None,
    scorer: Annotated[str | None, flags.text("Only what it scored; --status is then its own.", "NAME")] = None,
    split: flags.SplitName = None,
    *,
    page: PageFlags,
) -> Any:
    """List a run's results, in the cases' order.

    Fields from `messages` on need --fields."""
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.store.queries import RunFilter
    from evalsweep.orchestrator.store.result_search import ResultFilter, ResultSearch

    if run is not None and sweep is None:
        stored = [app.store.run(run, prefer_whole=split is not None, split=split)]
        run = stored[0].id
    elif sweep is not None and run is None:
        sweep = app.store.sweep(sweep).id
        stored, _ = app.store.runs(RunFilter(sweep=sweep))
    else:
        raise usage("Say whose results to list.", "Give one of `--run RUN` and `--sweep SWEEP`; either takes `latest`.")
    search = ResultSearch(app.store, ResultFilter(status, test_case, tag or (), scorer))
    cut = [(one, _cut(app, one, split)) for one in stored]
    found, total = search.page(cut, page.most, page.offset)
    rows = [row for one, entries in found for row in _rows(app, one, entries, page.everything, bool(test_case))]
    asked = {"status": status, "test_case": test_case, "tag": tag, "scorer": scorer, "split": split}
    return page.of(app, rows, total, run=run, sweep=sweep, **asked)


def _cut(app: App, run: Any, split: str | None) -> Any:
    if split is None:
        return None
    from evalsweep.orchestrator.analysis.split_runs import cut_for

    return cut_for(app.store, run, split)


def _rows(app: App, run: Any, entries: list[Any], everything: bool, is_one_case: bool) -> list[Any]:
    """Lean and clipped, unless they were asked for whole. A transcript or a prompt is of no use clipped."""
    import msgspec

    from evalsweep.cli.output import printing
    from evalsweep.orchestrator.store.transcripts import CASE_DETAILS, DETAILS

    is_whole, named = everything or is_one_case, {name.partition(".")[0] for name in app.fields}
    rows: list[Any] = [entry.result if is_whole or named else _lean(entry.result) for entry in entries]
    has_trial = not named.isdisjoint(DETAILS) or (is_one_case and any(entry.trace for entry in entries))
    if more := [*DETAILS * has_trial, *named.intersection(CASE_DETAILS)]:
        details = app.store.details(run, entries, more)
        rows = [msgspec.to_builtins(row) | fields for row, fields in zip(rows, details, strict=True)]
    if has_trial and app.style == "table":  # a person reads what changed, where a program gets the whole state
        for row, entry in zip(rows, entries, strict=True):
            row["state_changes"] = entry.trace.state if entry.trace else []
    return rows if is_whole or has_trial or "rendered_prompt" in named else [printing.shortened(row) for row in rows]


@command(
    "query cases",
    "evals query cases --use-case triage",
    output="use_case runs cases total hardest flakiest suspect_goldens",
    errors="run_not_found split_not_found",
    view=views.case_findings,
)
def cases(
    app: App,
    use_case: flags.UseCaseName = None,
    model: Annotated[str | None, flags.text("Only this model's runs.", "MODEL", "--model")] = None,
    prompt: Annotated[str | None, flags.text("Only this prompt version's runs.", "VERSION")] = None,
    since: Since = None,
    split: flags.SplitName = None,
    limit: Annotated[int, flags.count("Cases of each kind.")] = 5,
) -> Any:
    """List the hardest and flakiest cases across runs, and suspect goldens.

    A golden is suspect if every model, and at least two, failed its case with one and the same answer."""
    from evalsweep.orchestrator.diagnostics.hard_cases import CaseHistory
    from evalsweep.orchestrator.store.queries import RunFilter

    name = app.use_case_name(use_case)
    wanted = RunFilter(name, model, prompt, since=since and flags.moment("--since", since))
    return CaseHistory(app.store, wanted, split, app.warn).findings(limit)


@command(
    "query spend",
    "evals query spend",
    "evals query spend --per model --since 30d",
    output="month model use_case cost_usd known_cost_usd sweeps abandoned_calls",
    view=views.spending,
)
def spend(
    app: App,
    per: Annotated[str | None, flags.choice("Add up by this alone.", "month model use-case")] = None,
    use_case: Annotated[str | None, flags.text("Only this use case.", "NAME")] = None,
    since: Since = None,
) -> Any:
    """Add up what the stored sweeps cost, by month and model.

    A sweep counts in the month that it began, and a judge under its own model. Deleted sweeps, `try`, `scorer test`
    and `compare runs --judge` are left out."""
    from evalsweep.orchestrator.store import spending

    app.warn("This is no bill: it leaves out deleted sweeps, `try`, `scorer test` and `compare runs --judge`.")
    fields = [per.replace("-", "_")] if per else ["month", "model"]
    return spending.grouped(app.store.index, fields, use_case, since and flags.moment("--since", since))


@command(
    "rebuild",
    "evals rebuild",
    output="sweeps runs",
    writes=True,
    section=RESULTS,
)
def rebuild(app: App) -> Any:
    """Make the index again from the journals."""
    if not app.dry_run:
        app.store.index.rebuild()
    sweeps = app.store.sweeps()
    return {"sweeps": len(sweeps), "runs": sum(len(summary.runs) for _, summary in sweeps)}
