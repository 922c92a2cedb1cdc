"""Gives a plan its metrics, and refuses before any call those that its runs could have no value of."""

import msgspec
from msgspec.structs import replace

from evalsweep.orchestrator.analysis.gating import baselines, references
from evalsweep.orchestrator.analysis.gating.baselines import NONE
from evalsweep.orchestrator.analysis.identity import outputs_column
from evalsweep.orchestrator.errors import EvalsError, usage
from evalsweep.orchestrator.metrics import names
from evalsweep.orchestrator.metrics.names import MetricName
from evalsweep.orchestrator.metrics.subjects import Subjects
from evalsweep.orchestrator.records.summaries import Gate
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan, UseCasePlan
from evalsweep.orchestrator.store.queries import RunFilter, Store
from evalsweep.orchestrator.workspace import cases
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json
from evalsweep.providers.vendors import APPS


def settle(use_case: UseCasePlan, gate: Gate, flags: Json) -> Gate:
    """The gate with its limits and its metric, all of which join the use case's `metrics`.

    For each name, a flag beats the gate that a merged sweep brings, which beats config.yaml. `none` drops them."""
    carried = use_case.gate or Gate()
    for side in ("at_least", "at_most"):
        given = flags.get(side, {})
        gate = replace(gate, **{side: {} if given == NONE else getattr(gate, side) | getattr(carried, side) | given})
    gate.metric = carried.metric or gate.metric
    if NONE in flags.get("metric", ()):
        use_case.metrics, gate.metric = [], None
    asked = list(dict.fromkeys(name for name in flags.get("metric", ()) if name != NONE))
    names.check([*use_case.metrics, *asked], gate)
    if asked and gate.baseline not in (None, NONE):
        if len(asked) > 1:
            advice = "Give --metric once, and list the others under `metrics` in config.yaml."
            raise usage("A baseline is tested on one metric.", advice)
        gate.metric = asked[0]
    use_case.metrics = list(dict.fromkeys([*use_case.metrics, *asked, *gate.metrics()]))
    if gate.metric and names.parse(gate.metric).is_amount and gate.require_noninferior is not None:
        message = f"No sample can rule out a rise of {gate.metric}, as it has no upper end."
        raise usage(message, "Leave out `require_noninferior`, and use --tolerance or --at-most.")
    return gate


def complete(planned: UseCasePlan, metric: str, store: Store) -> None:
    """Adds to each baseline what the metric reads, from its run, unless it has that already."""
    reference, use_case = references.of(planned), planned.name
    assert reference
    name, stored = names.parse(metric), {run.id: run for run in store.runs(RunFilter(use_case))[0]}
    for baseline in reference.runs:
        if name.k > (baseline.repeat or 1):
            message = f"Baseline {reference.name} of '{use_case}' has under {name.k} repeats, and so no {name}."
            raise EvalsError("no_value", message, f"Make it from a run with `--repeat {name.k}`.")
        if name.source == "score" or name.source in baseline.readings:
            continue
        if baseline.run not in stored:
            message = f"Baseline {reference.name} of '{use_case}' was written without {name}, and its run is not here."
            command = f"evals baseline set --run {baseline.run} --name {reference.name} --metric {name} --force"
            raise EvalsError("no_value", message, f"Run `{command}` where that run is, or do so with a new run.")
        baselines.add_readings(baseline, store, stored[baseline.run], required=[metric])
    planned.baseline = msgspec.to_builtins(reference)


def check(sweep: SweepFolder, position: int, workspace: Workspace, flags: Json) -> None:
    """A metric that is only reported may lack a value because of the cases that were chosen. A gated one may not."""
    plan, planned = sweep.plan, sweep.plan.use_cases[position]
    use_case = UseCase(workspace, planned.name) if planned.name in workspace.use_cases() else None
    chosen = Subjects(planned.name, lambda: (case for _, case in sweep.cases(position)), planned.scorers)
    whole = use_case and Subjects(planned.name, lambda: (one.case for one in cases.load(use_case)), planned.scorers)
    gate = planned.gate or Gate()
    wanted = list(map(names.parse, gate.metrics() if plan.imported else planned.metrics))
    for name in sorted(wanted, key=lambda name: -name.k):  # so that the repeats advised are enough for all
        error, without = chosen.objection(name), _without(name, gate, flags)
        if error and (planned.partial or planned.split) and not (whole and whole.objection(name)):
            message = f"None of the chosen cases of '{planned.name}' bears on {name}, which its gate needs."
            advice = f"Choose more cases, or {without}."
            error = EvalsError("no_value", message, advice) if name.text in gate.metrics() else None
        if name.k > plan.repeat:
            message = f"{name} needs {name.k} repeats of each case, and this run has {plan.repeat}."
            how = f"Run it with `--repeat {name.k}`"
            if any(map(outputs_column, plan.runs)):
                how = "Add --as-repeats, for a column that lists each case's outputs (a source's `collect` makes one)"
            elif any(run.source for run in plan.runs):
                how = f"Score a run that was made with `--repeat {name.k}`"
            advice = f"{how}, or {without}."
            error = EvalsError("no_value", message, advice)
        if name.text in gate.metrics():
            error = error or _unknown_amount(name, plan, position, without)
        if error:
            raise use_case.at_metric(error, name.text) if use_case else error


def _without(name: MetricName, gate: Gate, flags: Json) -> str:
    """How to leave it out, as a clause."""
    if any(name.text in flags.get(flag, ()) for flag in ("metric", "at_least", "at_most")):
        return f"take {name} out of the flags"
    sides = {"--at-least": name.text in gate.at_least, "--at-most": name.text in gate.at_most, "--metric": True}
    dropping = " ".join(f"{flag} {NONE}" for flag, has_it in sides.items() if has_it)
    return f"add `{dropping}`"


def _unknown_amount(name: MetricName, plan: Plan, position: int, without: str) -> EvalsError | None:
    for run in (run for run in plan.runs if run.use_case == position):
        spec, is_recorded = plan.models[run.model], outputs_column(run) is not None
        if (name.is_amount and is_recorded) or (name.kind == "latency" and plan.batch):
            where = "recorded in a column" if is_recorded else "from a batch job"
            message = f"Outputs {where} have no {name}, which the gate needs."
            return EvalsError("no_value", message, f"To go on without it, {without}.")
        if name.source == "cost_usd" and not (spec.price or spec.provider in APPS or run.source or plan.imported):
            model = plan.model_name(run)
            advice = "Give the model `price: {input: X, output: Y}` in evals.yaml, in USD per million tokens."
            return EvalsError("unknown_price", f"A gate on {name} needs the price of model '{model}'.", advice)
    return None
