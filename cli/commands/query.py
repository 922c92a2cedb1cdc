"""`evals query`: finding stored runs and results."""

from typing import Annotated, Any

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App, Page
from evalsweep.cli.framework.registry import RESULTS, command, group
from evalsweep.cli.output import views

group("query", "Find stored runs and results.", RESULTS)
PAGE = 20
Limit = Annotated[int | None, flags.count(f"Rows on a page; by default {PAGE}.")]
Offset = Annotated[int, flags.count("Rows to pass over.", least=0)]
Everything = Annotated[bool, flags.switch("--all", "Every row, with nothing clipped.")]


def paged(app: App, rows: list[Any], total: int, offset: int, **asked: Any) -> Page:
    if offset + len(rows) >= total:
        return Page(rows, total, None)
    style = {"fields": ",".join(app.fields) or None, "format": app.format, "json": app.json and not app.format}
    asked = flags.given(**asked, **style, offset=offset + len(rows))
    words = [
        word for name, value in asked.items() for word in (f"--{name.replace('_', '-')}", value) if value is not False
    ]
    return Page(rows, total, app.again(*app.level.split(), *(str(word) for word in words if word is not True)))


def _lean(result: Any) -> Any:
    """Without the details that --fields, --test-case and --all still give."""
    from msgspec.structs import replace

    unusual = None if result.finish_reason == "stop" else result.finish_reason
    if result.steps == 1 and result.stop_reason == "answered":
        result = replace(result, steps=None, stop_reason=None)
    return replace(result, finish_reason=unusual, reasoning=None, model_id=None, ttft_ms=None, original_cost_usd=None)


@command(
    "query runs",
    "evals query runs --use-case triage --score-min 0.8",
    output=views.RUN_FIELDS,
    columns="id use_case model prompt variant score status ci started_at gate cost_usd",
    view=views.runs,
)
def runs(
    app: App,
    use_case: Annotated[str | None, flags.text("Only this use case.", "NAME")] = None,
    model: Annotated[str | None, flags.text("Only this model.", "MODEL", "--model")] = None,
    prompt: Annotated[str | None, flags.text("Only this prompt version.", "VERSION")] = None,
    score_min: Annotated[float | None, flags.share("The lowest score.")] = None,
    score_max: Annotated[float | None, flags.share("The highest score.")] = None,
    since: Annotated[str | None, flags.text("A date, or an age such as 7d.", "DATE")] = None,
    status: Annotated[
        str | None, flags.choice("Only this status.", "passed failed error running interrupted dropped stopped")
    ] = None,
    sweep: Annotated[str | None, flags.text("Only this sweep.", "SWEEP", "--sweep")] = None,
    split: Annotated[str | None, flags.text("Only runs of this split.", "NAME")] = None,
    limit: Limit = None,
    offset: Offset = 0,
    everything: Everything = False,
) -> Any:
    """List stored runs, newest first."""
    from dataclasses import asdict

    from msgspec.structs import replace

    from evalsweep.orchestrator.store.queries import RunFilter

    start = since and flags.moment("--since", since)
    wanted = RunFilter(
        use_case, model, prompt, status, sweep and app.store.sweep(sweep).id, score_min, score_max, start, split
    )
    found, total = app.store.runs(wanted, limit or (None if everything else PAGE), offset)
    rows = found if everything or app.fields else [replace(run.brief(), gate_detail=None) for run in found]
    return paged(app, rows, total, offset, **asdict(wanted), limit=limit, all=everything)


@command(
    "query results",
    "evals query results --run latest --status fail",
    output=f"{views.RESULT_FIELDS} messages state context metadata clipped",
    errors="run_not_found ambiguous_id split_not_found",
    columns="case status score output reason",
    view=views.results,
)
def results(
    app: App,
    run: flags.RunId,
    status: Annotated[str | None, flags.choice("Only this status.", "pass fail error unscored")] = None,
    test_case: Annotated[str | None, flags.text("Only this case, whole, with its transcript.", "ID")] = None,
    split: flags.SplitName = None,
    limit: Limit = None,
    offset: Offset = 0,
    everything: Everything = False,
) -> Any:
    """List a run's results, in the cases' order."""
    import msgspec

    from evalsweep.cli.output import printing
    from evalsweep.orchestrator.store.transcripts import DETAILS

    stored, cut = app.store.run(run, prefer_whole=split is not None, split=split), None
    if split is not None:
        from evalsweep.orchestrator.analysis.split_runs import cut_for

        cut = cut_for(app.store, stored, split)
    entries, total = app.store.scored(stored, status, limit or (None if everything else PAGE), offset, test_case, cut)
    is_whole, named = everything or bool(test_case), {name.partition(".")[0] for name in app.fields}
    rows: list[Any] = [entry.result if is_whole or named else _lean(entry.result) for entry in entries]
    if not named.isdisjoint(DETAILS) or (test_case and any(entry.trace for entry in entries)):
        rows = [
            msgspec.to_builtins(row) | more for row, more in zip(rows, app.store.details(stored, entries), strict=True)
        ]
        if app.style == "table":  # a person reads what changed, where a program gets the whole state
            for row, entry in zip(rows, entries, strict=True):
                row["state_changes"] = entry.trace.state if entry.trace else []
    rows = rows if is_whole or not named.isdisjoint(DETAILS) else [printing.shortened(row) for row in rows]
    return paged(
        app,
        rows,
        total,
        offset,
        run=stored.id,
        status=status,
        test_case=test_case,
        split=split,
        limit=limit,
        all=everything,
    )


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
