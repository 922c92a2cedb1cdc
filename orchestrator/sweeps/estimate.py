"""What a sweep would do and cost, for --dry-run and --explain. It calls no model."""

import math
from collections import Counter
from statistics import fmean

import anyio
import msgspec

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.pacing.concurrency import FIRST_SIZE
from evalsweep.orchestrator.engine import ceilings
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.execution import trials
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.store.cache import Cache
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.sweeps import session
from evalsweep.providers.records import Json, Usage
from evalsweep.providers.secrets.keys import Keys

ASSUMED_OUTPUT_TOKENS, ASSUMED_SECONDS = 200, 2.0


def preview(state: SweepState, keys: Keys, options: RunOptions, sources: Json, notes: list[str]) -> Json:
    plan = state.plan
    state.pace = session.pace_for(state, options)
    try:
        session.check_runnable(plan, state.pace, keys, options)
    except EvalsError as error:
        if error.code != "missing_key":  # an estimate is of use before there is a key
            raise
        notes.append(error.message)
    models = anyio.run(_estimate_all, state, notes)
    if plan.judges:
        notes.append("Judges' calls are not in the estimate.")

    def total(name: str) -> float | None:
        parts = [estimate[name] for estimate in models.values()]
        return None if None in parts else round(sum(parts), 6)

    data = {
        "dry_run": True,
        "total": state.total,
        **{name: total(name) for name in ("calls", "cache_hits", "input_tokens", "output_tokens")},
        **{name: total(name) for name in ("cost_usd", "worst_cost_usd")},
        "seconds": max(estimate["seconds"] for estimate in models.values()),
        "runs": [
            {
                "use_case": plan.use_cases[run.use_case].name,
                "model": run.model,
                "prompt": run.prompt,
                "cases": plan.use_cases[run.use_case].cases,
                "repeat": plan.repeat,
            }
            for run in plan.runs
        ],
        "models": models,
        "warnings": notes,
    }
    return data | _explanation(state, sources) if options.explain else data


async def _estimate_all(state: SweepState, notes: list[str]) -> dict[str, Json]:
    cache = Cache(state.sweep.root, state.pace.cache_days, notes.append)
    try:
        return {model: await _estimate(state, model, cache) for model in {run.model: 0 for run in state.plan.runs}}
    finally:
        await cache.aclose()


async def _estimate(state: SweepState, model: str, cache: Cache) -> Json:
    spec = state.plan.models[model]
    recent = cache.recent(model)
    outputs = [answer.reply.usage.all_output for answer in recent if answer.reply.usage]
    output = round(min(fmean(outputs or [ASSUMED_OUTPUT_TOKENS]), spec.max_tokens or math.inf))
    latency = fmean([(answer.latency_ms or 0) / 1000 for answer in recent] or [ASSUMED_SECONDS])
    counts: Counter[str] = Counter()
    cost = worst = 0.0
    for chunk in trials.in_chunks(trials.unfinished(state, model)):
        hits = await cache.get([trial.key for trial in chunk if trial.key and not trial.answer])
        for trial in chunk:
            counts["cache_hits"] += trial.key in hits
            if trial.request and not (trial.key in hits or trial.answer or trial.run.source):
                prompt = round(pricing.likely_prompt_tokens(trial.request))
                counts.update(calls=1, input_tokens=prompt, output_tokens=output)
                cost += pricing.usage_cost(spec.price, Usage(prompt, output)) if spec.price else math.nan
                bound = pricing.worst_cost(spec, trial.request)
                worst += math.nan if bound is None else bound
    discount = pricing.BATCH_DISCOUNT if state.plan.batch else 1.0
    concurrency, rpm, tpm = ceilings([spec], state.pace, state.plan.shards)
    calls = counts["calls"]
    charged = counts["input_tokens"] + calls * (spec.max_tokens or output)
    rounds = max(math.log2(calls / FIRST_SIZE + 1), calls / concurrency, min(calls, 1))
    return {
        **{name: counts[name] for name in ("calls", "cache_hits", "input_tokens", "output_tokens")},
        "cost_usd": None if math.isnan(cost) or not spec.price else round(cost * discount, 6),
        "worst_cost_usd": None if math.isnan(worst) or not spec.price else round(worst * discount, 6),
        "seconds": round(max(rounds * latency, 60 * calls / (rpm or math.inf), 60 * charged / (tpm or math.inf)), 1),
        "basis": "recent replies" if recent else f"{output} tokens and {latency:g} s a reply, assumed",
    }


def _explanation(state: SweepState, sources: Json) -> Json:
    plan = state.plan
    run = plan.runs[0]
    settings = dict(sources)
    for name, spec in plan.models.items():
        for key, value in msgspec.to_builtins(spec).items():
            if key not in ("concurrency", "rpm", "tpm") or not getattr(state.pace, key):
                settings[f"{name}.{key}"] = {"value": value, "source": "model"}
    _, case = next(state.sweep.cases(run.use_case))
    request = msgspec.to_builtins(trials.request_for(plan, run, case))
    example = {"model": run.model, "prompt": run.prompt, "test_case": case.id, "params": plan.models[run.model].params}
    return {"settings": settings, "request": example | (request or {})}
