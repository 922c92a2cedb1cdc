"""Gives a plan its gates before any call is made, and says what is wrong with them."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from evalsweep.orchestrator.analysis.gating import references
from evalsweep.orchestrator.analysis.gating.baselines import NONE
from evalsweep.orchestrator.analysis.rounding import ALPHA, counted, least_p_value
from evalsweep.orchestrator.errors import usage
from evalsweep.orchestrator.intervals import cluster_numbers
from evalsweep.orchestrator.records.summaries import Gate
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

_NEED_A_BASELINE = ("tolerance", "strict", "require_noninferior")
_OF_METRICS = ("metric", "at_least", "at_most")


def attach(plan: Plan, workspace: Workspace, store: Store, flags: Json) -> None:
    """Gives each use case in the plan its gate: config.yaml's, overridden by `flags`."""
    warn, present = store.index.warn, workspace.use_cases()
    gates = []
    for use_case in plan.use_cases:
        configured = UseCase(workspace, use_case.name).config.gate if use_case.name in present else None
        gates.append(replace(configured or Gate(), **without_metrics(flags)))
        carried = use_case.gate and use_case.gate.metrics()
        if use_case.metrics or gates[-1].metrics() or carried or flags.keys() & _OF_METRICS:
            from evalsweep.orchestrator.analysis.by_metric import setup

            gates[-1] = setup.settle(use_case, gates[-1], flags)
    if (idle := [name for name in _NEED_A_BASELINE if name in flags]) and not any(map(_has_baseline, gates)):
        raise usage(f"--{idle[0].replace('_', '-')} does nothing without a baseline.", "Add `--baseline RUN|NAME`.")
    if "fail_under" in flags and (asked := [name for name in flags.get("metric", ()) if name not in (NONE, "score")]):
        warn(f"--fail-under goes by the score. To gate on {asked[0]}, use `--at-least {asked[0]}=X` or --at-most.")
    for position, (use_case, given) in enumerate(zip(plan.use_cases, gates, strict=True)):
        gate = _in_effect(given, use_case.name, flags, warn)
        if not _has_baseline(gate):
            use_case.baseline = None
        elif (use_case.baseline or {}).get("name") != gate.baseline:  # a merged shard brings its own
            found = references.resolve(gate.baseline or "", plan, position, workspace, store)
            use_case.baseline = msgspec.to_builtins(found)
        if gate.metric:
            from evalsweep.orchestrator.analysis.by_metric import setup

            setup.complete(use_case, gate.metric, store)
        if gate.metrics():
            plan.format = formats.FORMAT_2  # an older reader would pass over that part of the gate
        use_case.gate = gate if use_case.baseline or gate.fail_under is not None or gate.metrics() else None
    if plan.shard and any(use_case.gate for use_case in plan.use_cases):
        warn("A shard is not gated: `evals sweep merge` decides the gate, on all the shards.")


def without_metrics(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if name not in _OF_METRICS}


def check_metrics(sweep: SweepFolder, workspace: Workspace, flags: Json) -> None:
    """Raises for a metric that the sweep's runs could have no value of."""
    for position, use_case in enumerate(sweep.plan.use_cases):
        if use_case.metrics:
            from evalsweep.orchestrator.analysis.by_metric import setup

            setup.check(sweep, position, workspace, flags)


def _has_baseline(gate: Gate) -> bool:
    return gate.baseline not in (None, NONE)


def _in_effect(gate: Gate, use_case: str, flags: Json, warn: Callable[[str], None]) -> Gate:
    """The gate without the settings that would do nothing, none of which goes in silence."""
    if gate.baseline is not None and not gate.baseline.strip():
        raise usage("The baseline's name is empty.", f"Give a name, a run's id, `latest` or `{NONE}`.")
    if not _has_baseline(gate):
        bare = Gate(fail_under=gate.fail_under, baseline=gate.baseline, at_least=gate.at_least, at_most=gate.at_most)
        if gate != bare and gate.baseline is None:
            warn(f"'{use_case}' has no baseline, so its gate's tolerance, strict, margin and metric do nothing.")
        return bare
    if gate.strict and gate.tolerance:
        if "tolerance" in flags or "strict" not in flags:
            advice = "Leave one of them out of the flags, or of `gate` in config.yaml."
            raise usage(f"The gate of '{use_case}' is strict, so it can't have a tolerance.", advice)
        return replace(gate, tolerance=0.0)
    return gate


def warn_if_too_small(sweep: SweepFolder, warn: Callable[[str], None]) -> None:
    """Of each use case that has too few cases or groups for any drop from its baseline to be significant."""
    plan, clusters = sweep.plan, {}
    for position, use_case in enumerate(plan.use_cases):
        if reference := references.of(use_case):
            known = {case_id: case for run in reference.runs for case_id, case in run.cases.items()}
            kind, _, tag = ((use_case.gate and use_case.gate.metric) or "").partition(".")
            tested = (case for _, case in sweep.cases(position) if kind != "tag" or tag in case.tags)
            groups = [case.group or known[case.id].group for case in tested if case.id in known]
            if groups:
                count = len(set(cluster_numbers(groups)))
                clusters[position] = count, "group" if count < len(groups) else "case"
    tests = sum(least_p_value(clusters[run.use_case][0]) < ALPHA for run in plan.runs if run.use_case in clusters)
    for position, (count, unit) in clusters.items():
        if least_p_value(count) * max(1, tests) >= ALPHA:
            beside_others = f" among {tests} gated runs" if least_p_value(count) < ALPHA else ""
            warn(
                f"'{plan.use_cases[position].name}' has {counted(count, unit)}, too few for any drop to be significant"
                f"{beside_others}. Its baseline fails a run if every {unit} falls, which is no statistical test."
                f" Add {unit}s, or gate with --strict or --fail-under."
            )
