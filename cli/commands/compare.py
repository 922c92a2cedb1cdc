"""`evals compare`: whether runs, models or prompts really differ."""

from typing import Annotated, Any, Literal

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App
from evalsweep.cli.framework.registry import RESULTS, command, group
from evalsweep.cli.output import compare_views, footers, grid_view, label_views

group("compare", "Say whether a difference is real.", RESULTS)
Partial = Annotated[bool, flags.switch("--partial", "Also rank the runs that are otherwise `not_ranked`.")]
Width = Annotated[
    float | None, flags.positive("Count the further labels for an interval this wide; by default 0.1.", "X")
]
RANKING_FIELDS = (
    "use_case split prompts_tried metric metrics"
    " cases left_out differs best cheapest ranking not_ranked rank id model prompt variant status partial score ci"
    " cost_usd latency_ms k pass_at_k pass_all_k flaky delta p_holm tied_with_best"
    " user_cost_usd max_steps_reached max_turns_reached tool_errors"
)
RANKING_ERRORS = "run_not_found split_not_found no_whole_run no_common_cases unknown_metric no_value"


def _show_comparison(data: Any) -> None:
    (label_views.corrected if "corrected" in data else compare_views.comparison)(data)


@command(
    "compare runs",
    "evals compare runs --run-a sim-large/v1 --run-b sim-large/v2 --cases",
    output="use_case split prompts_tried metric"
    " cases groups delta ci p_value verdict improved regressed method detectable cases_needed note"
    " left_out differs a b by_scorer by_tag flaky_cases omitted differences regressions"
    " case score_a score_b expected output_a output_b reason clipped judge judge_cost_usd inconsistent calls"
    " steps_a steps_b stop_reason_a stop_reason_b corrected uncorrected",
    errors="split_not_found no_common_cases unknown_metric no_value model_not_found judge_errors max_cost_reached",
    writes=True,
    spends=True,
    rows="regressions",
    view=_show_comparison,
    footer=footers.comparison,
)
def runs(
    app: App,
    run_a: Annotated[str, flags.text("The run to compare with: an id, `latest` or MODEL/PROMPT.", "RUN")],
    run_b: Annotated[str, flags.text("The run that the verdict is about.", "RUN")],
    split: flags.SplitName = None,
    metric: flags.ByMetric = None,
    cases: Annotated[bool, flags.switch("--cases", "List the regressions, with both outputs.")] = False,
    limit: Annotated[int | None, flags.count("List only this many regressions.")] = None,
    everything: Annotated[bool, flags.switch("--all", "Every tag, scorer and setting, with nothing clipped.")] = False,
    judge: Annotated[str | None, flags.text("Have this model compare the outputs, in both orders.", "MODEL")] = None,
    rubric: Annotated[str | None, flags.text("What the judge should prefer.", "TEXT")] = None,
    max_cost: Annotated[float | None, flags.positive("Never spend more than this on the judge.", "USD")] = None,
    no_cache: Annotated[bool, flags.switch("--no-cache", "Ask the judge afresh.")] = False,
    corrected: Annotated[bool, flags.switch("--corrected", "Correct the difference by both runs' labels.")] = False,
    width: Width = None,
) -> Any:
    """Test whether run B is better or worse than run A, case by case.

    It spends and writes nothing unless --judge is given."""
    from evalsweep.cli.output import printing
    from evalsweep.orchestrator.errors import usage

    whole, error = everything or bool(app.fields), None
    if metric is not None and (corrected or judge is not None):
        raise usage(
            f"--{'corrected' if corrected else 'judge'} and --metric don't go together.", "Leave one of them out."
        )
    if corrected:
        from evalsweep.orchestrator.labels.correction import compare_corrected

        if cases or no_cache or any(flag is not None for flag in (limit, judge, rubric, max_cost)):
            raise usage("--corrected lists no cases and asks no judge.", "Use it with --width or --split alone.")
        return _warned(app, compare_corrected(app.workspace, app.store, run_a, run_b, width, split))
    if width is not None:
        raise usage("--width is for a corrected interval.", "Add --corrected.")
    if judge is not None:
        from evalsweep.orchestrator.analysis.pairwise import Pairwise
        from evalsweep.orchestrator.planning.options import RunOptions
        from evalsweep.orchestrator.planning.settings import engine_for
        from evalsweep.orchestrator.workspace.models import Models

        (models := Models(app.workspace)).resolve(judge)
        pairwise = Pairwise(app.store, run_a, run_b, split)
        if app.dry_run:
            return {"judge": judge, "calls": 2 * len(pairwise.open), "left_out": dict(pairwise.left_out)}

        async def judged() -> Any:
            async with engine_for(models, judge, RunOptions(max_cost=max_cost, no_cache=no_cache), app.warn) as engine:
                return await pairwise.judge(engine, judge, rubric)

        error = app.wait(judged())
        data, regressions = compare_views.printed(pairwise.comparison(judge, whole), whole), pairwise.regressions
    elif rubric is not None or max_cost is not None or no_cache:
        raise usage("--rubric, --max-cost and --no-cache are for a judge.", "Add `--judge MODEL`.")
    else:
        from evalsweep.orchestrator.analysis.comparison import PairedRuns

        paired = PairedRuns(app.store, run_a, run_b, split, metric)
        data, regressions = compare_views.printed(paired.comparison(whole), whole), paired.regressions
    if cases or limit:
        data["regressions"] = [row if everything else printing.shortened(row) for row in regressions(limit)]
    if error:
        error.data = data
        raise error
    return data


def _warned(app: App, record: Any) -> Any:
    """The record's fields, once its warnings have gone where warnings go."""
    import msgspec

    data = msgspec.to_builtins(record)
    for warning in data.pop("warnings", ()):
        app.warn(warning)
    return data | {"note": app.in_workspace(data["note"])}


@command(
    "compare labels",
    "evals label add --run latest --test-case t01 --label fail --by ann && evals compare labels --run latest --cases",
    output=label_views.CHECK_FIELDS,
    errors="scorer_not_found labeller_not_found invalid_label",
    rows="disagreements",
    view=label_views.check,
)
def labels(
    app: App,
    *,
    run: flags.RunId,
    scorer: Annotated[str | None, flags.text("Check this scorer, not each result's status.", "NAME")] = None,
    by: Annotated[str | None, flags.text("Use only this labeller's labels.", "NAME")] = None,
    previous: Annotated[str | None, flags.text("An earlier judge; by default the run rescored.", "RUN")] = None,
    width: Width = None,
    cases: Annotated[bool, flags.switch("--cases", "List the disagreements, with the judge's reasons.")] = False,
    limit: Annotated[int | None, flags.count("List only this many.")] = None,
    everything: Annotated[bool, flags.switch("--all", "With nothing clipped.")] = False,
) -> Any:
    """Check a run's judge against labels, and correct its score by them."""
    from evalsweep.cli.output import printing
    from evalsweep.orchestrator.labels.checking import Checker
    from evalsweep.orchestrator.labels.labelling import Labelling

    checker = Checker(Labelling(app.workspace, app.store, run), scorer, by)
    data = _warned(app, checker.check(width, previous))
    if cases or limit:
        data["disagreements"] = [row if everything else printing.shortened(row) for row in checker.disagreements(limit)]
    return data


def _ranked(
    app: App,
    use_case: str | None,
    axis: Literal["model", "prompt"],
    held: str | None,
    partial: bool,
    split: str | None,
    metric: str | None,
) -> Any:
    from evalsweep.orchestrator.analysis.ranking import rank_latest

    return rank_latest(app.store, _use_case(app, use_case), axis, held, partial, split, metric)


def _use_case(app: App, use_case: str | None) -> str:
    from evalsweep.orchestrator.store.queries import RunFilter

    name = app.use_case_name(use_case)
    if not app.store.runs(RunFilter(name), limit=1)[0]:
        app.workspace.use_case(name)  # a misspelt name gets the near ones; imported runs need no folder
    return name


@command(
    "compare models",
    "evals compare models --use-case triage",
    output=RANKING_FIELDS,
    errors=f"{RANKING_ERRORS} prompt_not_found",
    rows="ranking",
    view=compare_views.ranking,
    footer=footers.comparison,
)
def models(
    app: App,
    use_case: flags.UseCaseName = None,
    prompt: Annotated[str | None, flags.text("By default the one that most models ran with.", "VERSION")] = None,
    partial: Partial = False,
    split: flags.SplitName = None,
    metric: flags.ByMetric = None,
) -> Any:
    """Rank the models by their latest whole runs."""
    return _ranked(app, use_case, "model", prompt, partial, split, metric)


@command(
    "compare prompts",
    "evals compare prompts --use-case triage --model sim-large",
    output=RANKING_FIELDS,
    errors=f"{RANKING_ERRORS} model_not_found",
    rows="ranking",
    view=compare_views.ranking,
    footer=footers.comparison,
)
def prompts(
    app: App,
    use_case: flags.UseCaseName = None,
    model: Annotated[
        str | None, flags.text("By default the best of those that most prompts ran on.", "MODEL", "--model")
    ] = None,
    partial: Partial = False,
    split: flags.SplitName = None,
    metric: flags.ByMetric = None,
) -> Any:
    """Rank the prompt versions by their latest whole runs."""
    return _ranked(app, use_case, "prompt", model, partial, split, metric)


@command(
    "compare grid",
    "evals compare grid --use-case triage",
    output=f"{RANKING_FIELDS} effects pareto",
    errors=RANKING_ERRORS,
    rows="ranking",
    view=grid_view.show,
    footer=footers.comparison,
)
def grid(
    app: App,
    use_case: flags.UseCaseName = None,
    sweep: Annotated[str | None, flags.text("Only this sweep's runs.", "SWEEP", "--sweep")] = None,
    partial: Partial = False,
    split: flags.SplitName = None,
    metric: flags.ByMetric = None,
) -> Any:
    """Rank every model, prompt and variant together, and test each setting's effect."""
    from evalsweep.orchestrator.analysis.effects import rank_grid

    return rank_grid(app.store, _use_case(app, use_case), sweep, partial, split, metric)
