"""What a sweep would do and cost, for --dry-run and --explain. It calls no model."""

import math
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.pacing.concurrency import FIRST_SIZE
from evalsweep.orchestrator.calls.requests import request_for
from evalsweep.orchestrator.engine import Engine, ceilings
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.execution.pending import PendingTrials
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.sweeps import session
from evalsweep.providers.records import Json, Usage
from evalsweep.providers.secrets.keys import Keys

ASSUMED_OUTPUT_TOKENS, ASSUMED_SECONDS = 200, 2.0


class ModelEstimate(Struct):
    """What one model would be asked, and what that would take."""

    calls: int
    cache_hits: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    worst_cost_usd: float | None
    seconds: float
    basis: str  # where the length and latency of a reply were taken from


class PlannedRun(Struct):
    """One run that the sweep would make."""

    use_case: str
    model: str
    prompt: str
    cases: int
    repeat: int


class Estimate(Struct, omit_defaults=True):
    """What a sweep would do and cost. A cost is None where a model has no price."""

    dry_run: bool
    total: int  # trials
    calls: int
    cache_hits: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    worst_cost_usd: float | None
    seconds: float
    runs: list[PlannedRun]
    models: dict[str, ModelEstimate]
    warnings: list[str]
    settings: Json | None = None  # with `explain`: each one's value and source
    request: Json | None = None  # with `explain`: the first that would be sent


async def estimate(state: SweepState, keys: Keys, options: RunOptions, sources: Json, notes: list[str]) -> Estimate:
    plan = state.plan
    state.pace = session.limits_for(state, options)
    try:
        session.check_runnable(plan, state.pace, keys, options)
    except EvalsError as error:
        if error.code != "missing_key":  # an estimate is of use before there is a key
            raise
        notes.append(error.message)
    async with Engine(state.sweep.root, state.pace, Events(on_warning=notes.append)) as engine:
        engine.cache.dry_run = True
        names = dict.fromkeys(run.model for run in plan.runs)
        models = {name: await _of_model(state, name, engine) for name in names}
    if plan.judges:
        notes.append("Judges' calls are not in the estimate.")

    def total(name: str) -> Any:
        parts = [getattr(model, name) for model in models.values()]
        return None if None in parts else round(sum(parts), 6)

    summed = ("calls", "cache_hits", "input_tokens", "output_tokens", "cost_usd", "worst_cost_usd")
    runs = [(plan.use_cases[run.use_case], run) for run in plan.runs]
    return Estimate(
        dry_run=True,
        total=state.total,
        **{name: total(name) for name in summed},
        seconds=max(model.seconds for model in models.values()),
        runs=[PlannedRun(use_case.name, run.model, run.prompt, use_case.cases, plan.repeat) for use_case, run in runs],
        models=models,
        warnings=notes,
        **(_explanation(state, sources) if options.explain else {}),
    )


async def _of_model(state: SweepState, model: str, engine: Engine) -> ModelEstimate:
    spec = state.plan.models[model]
    recent = engine.cache.recent(model)
    outputs = [answer.reply.usage.all_output for answer in recent if answer.reply.usage]
    output = round(min(fmean(outputs or [ASSUMED_OUTPUT_TOKENS]), spec.max_tokens or math.inf))
    latency = fmean([(answer.latency_ms or 0) / 1000 for answer in recent] or [ASSUMED_SECONDS])
    calls = cache_hits = input_tokens = 0
    cost = worst = 0.0
    async for trial in PendingTrials(state, engine)(model):
        cache_hits += bool(trial.hit)
        if trial.request and trial.needs_call:
            prompt = round(pricing.likely_prompt_tokens(trial.request))
            calls, input_tokens = calls + 1, input_tokens + prompt
            cost += pricing.usage_cost(spec.price, Usage(prompt, output)) if spec.price else math.nan
            bound = pricing.worst_cost(spec, trial.request)
            worst += math.nan if bound is None else bound
    discount = pricing.BATCH_DISCOUNT if state.plan.batch else 1.0
    concurrency, rpm, tpm = ceilings([spec], state.pace, state.plan.shards)
    charged = input_tokens + calls * (spec.max_tokens or output)
    rounds = max(math.log2(calls / FIRST_SIZE + 1), calls / concurrency, min(calls, 1))
    return ModelEstimate(
        calls=calls,
        cache_hits=cache_hits,
        input_tokens=input_tokens,
        output_tokens=calls * output,
        cost_usd=None if math.isnan(cost) or not spec.price else round(cost * discount, 6),
        worst_cost_usd=None if math.isnan(worst) or not spec.price else round(worst * discount, 6),
        seconds=round(max(rounds * latency, 60 * calls / (rpm or math.inf), 60 * charged / (tpm or math.inf)), 1),
        basis="recent replies" if recent else f"{output} tokens and {latency:g} s a reply, assumed",
    )


def _explanation(state: SweepState, sources: Json) -> Json:
    plan = state.plan
    run = plan.runs[0]
    settings = dict(sources)
    for name, spec in plan.models.items():
        for key, value in msgspec.to_builtins(spec).items():
            if key not in ("concurrency", "rpm", "tpm") or not getattr(state.pace, key):
                settings[f"{name}.{key}"] = {"value": value, "source": "model"}
    _, case = next(state.sweep.cases(run.use_case))
    request = msgspec.to_builtins(request_for(plan, run, case))
    example = {"model": run.model, "prompt": run.prompt, "test_case": case.id, "params": plan.models[run.model].params}
    return {"settings": settings, "request": example | (request or {})}
