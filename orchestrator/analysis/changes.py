"""What was set up differently in two runs."""

from collections.abc import Iterable, Sequence
from itertools import chain, combinations
from pathlib import PurePath

import msgspec

from evalsweep.orchestrator.analysis.stored_runs import StoredRun
from evalsweep.orchestrator.records.agents import MAX_STEPS, McpServer, ToolSpec
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.comparisons import SettingChange
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.scoring.version import may_read_differently, may_score_differently
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan, RunPlan, UseCasePlan
from evalsweep.providers.records import CAP_NAMES, Json

_IMPLIED: dict[str, set[str]] = {
    "model": {"model_id", "provider", "endpoint", "params"},
    "prompt": {"prompt_text", "examples"},
    "variant": set(),
    "repeat": set(),
}


def scorers_of(use_case: UseCasePlan) -> list[Json]:
    return use_case.scorers or [{"type": "exact"}]


def scoring_differs(sweep: SweepFolder, run: RunPlan, results: Iterable[Result], versions: set[int]) -> bool:
    """Whether these versions of the scoring rules may disagree on this run, whose results are read only if needed."""
    if len(versions) < 2:
        return False
    own = (scorer for _, case in sweep.cases(run.use_case) for scorer in case.scorers or ())
    scorers = [*sweep.plan.use_cases[run.use_case].scorers, *own]
    if any(may_score_differently(scorers, version) for version in versions):
        return True
    return may_read_differently(results, sweep.plan.models[run.model], min(versions))


def _setup(run: StoredRun, ids: Sequence[str]) -> Json:
    spec, use_case = run.plan.models[run.tally.run.model], run.use_case
    prompt = use_case.prompts.get(run.summary.prompt)
    own_scorers = [(case.id, case.scorers) for case in run.cases(ids) if case.scorers]
    app = [spec.function, spec.command, spec.definition, spec.args]
    return {
        "use_case": use_case.name,
        "model": run.summary.model,
        "model_id": run.summary.model_ids or [spec.model],
        "provider": spec.provider,
        "endpoint": digest([spec.base_url, spec.api, spec.api_version, spec.headers, app]),  # may hold a secret
        "params": spec.params,
        "reasoning_tags": spec.reasoning_tags,
        "prompt": run.summary.prompt,
        "variant": run.summary.variant,
        "prompt_text": prompt and prompt.messages,
        "examples": prompt and prompt.examples and digest(prompt.examples),
        "tools": msgspec.to_builtins([_tool(spec) for spec in use_case.tool_specs] or use_case.tools),
        "max_steps": use_case.max_steps or MAX_STEPS,
        "user": user_of(run.plan, use_case),
        "schema": use_case.schema,
        "scorers": scorers_of(use_case),
        "case_scorers": digest(own_scorers),
        "repeat": run.plan.repeat,
    }


def _tool(spec: ToolSpec) -> ToolSpec:
    """Without what only says how it is started, which differs between machines and may hold a secret."""
    function = spec.function and PurePath(spec.function).name
    server = spec.mcp and McpServer("", spec.mcp.shared)
    return msgspec.structs.replace(spec, function=function, mcp=server, python=None, concurrency=None)


def user_of(plan: Plan, use_case: UseCasePlan) -> Json | None:
    """All that shapes the simulated user's turns."""
    if not (user := use_case.user):
        return None
    spec = plan.models[user.model]
    return {"model": spec.model, "params": spec.params, "prompt": user.prompt, "max_turns": user.max_turns}


def between(a: StoredRun, b: StoredRun, ids: Sequence[str]) -> dict[str, SettingChange]:
    """Each setting that differs, with both its values. Long or secret ones are given as digests."""
    return _changed(a, b, _setup(a, ids), _setup(b, ids))


def _changed(a: StoredRun, b: StoredRun, first: Json, second: Json) -> dict[str, SettingChange]:
    judges = [name for name in a.plan.judges if name in b.plan.judges]
    files = sorted(a.plan.files.keys() & b.plan.files.keys())
    versions = {a.plan.scoring, b.plan.scoring}
    corrected = any(
        scoring_differs(run.sweep, run.tally.run, chain.from_iterable(run.results(list(run.scores))), versions)
        for run in (a, b)
    )
    for setup, plan in ((first, a.plan), (second, b.plan)):
        setup["judges"] = {name: [plan.models[name].model, plan.models[name].params] for name in judges}
        setup["files"] = {name: found[:12] for name, found in sorted(plan.file_digests().items()) if name in files}
        setup["scoring_version"] = corrected and plan.scoring
    return {name: SettingChange(first[name], second[name]) for name in first if first[name] != second[name]}


def _without(setup: Json, params: set[str]) -> Json:
    return setup | {"params": {name: value for name, value in setup["params"].items() if name not in params}}


def unlabelled(runs: Sequence[StoredRun], ids: Sequence[str]) -> list[str]:
    """What differs between runs of several sweeps without their names showing it, such as an edited prompt."""
    found: set[str] = set()
    if len({run.plan.id for run in runs}) > 1:
        for (a, first), (b, second) in combinations([(run, _setup(run, ids)) for run in runs], 2):
            varied = {*a.tally.run.params, *b.tally.run.params}
            varied |= {*CAP_NAMES} if varied & {*CAP_NAMES} else set()
            changed = _changed(a, b, _without(first, varied), _without(second, varied)).keys()
            found |= changed - {hidden for name in changed & _IMPLIED.keys() for hidden in (name, *_IMPLIED[name])}
    return sorted(found)
