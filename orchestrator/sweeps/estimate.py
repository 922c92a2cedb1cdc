"""What a sweep would do and cost, for --dry-run and --explain. It calls no model."""

import math
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from statistics import fmean
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.analysis.gating import references
from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.pacing.concurrency import FIRST_SIZE
from evalsweep.orchestrator.calls.requests import request_for
from evalsweep.orchestrator.engine import Engine, Usable, by_quota, ceilings, readable
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.execution.conversation import Conversation
from evalsweep.orchestrator.execution.pending import PendingTrials
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.settings import LANE_LIMITS
from evalsweep.orchestrator.records.agents import MAX_STEPS
from evalsweep.orchestrator.records.comparisons import GatePower
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.scoring.base import Scorer, ScorerError, ScoringContext
from evalsweep.orchestrator.scoring.grader import scorers_for
from evalsweep.orchestrator.scoring.resources import Resources
from evalsweep.orchestrator.store.journal import Replied, UserSaid
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.sweeps import session
from evalsweep.providers.records import Json, Message, Reply, Request, Usage
from evalsweep.providers.secrets.keys import Keys

ASSUMED_OUTPUT_TOKENS, ASSUMED_SECONDS = 200, 2.0
ASSUMED_BETWEEN = 200  # tokens of a tool's result or a user's turn
PRICED_CASES = 500
LONGEST_TOKEN = 8  # bytes, for the worst that an answer can add to a judge's prompt


class ModelEstimate(Struct, omit_defaults=True):
    """What one model would be asked, and what that would take."""

    calls: int
    cache_hits: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    worst_cost_usd: float | None
    seconds: float
    basis: str  # where the length and latency of a reply were taken from
    most_calls: int | None = None
    most_cost_usd: float | None = None


class PlannedRun(Struct, omit_defaults=True):
    """One run that the sweep would make."""

    use_case: str
    model: str
    prompt: str
    cases: int
    repeat: int
    variant: Json = {}


class Estimate(Struct, omit_defaults=True):
    """What a sweep would do and cost. A cost is None where a model has no price.

    Where trials take several steps, `calls` and `cost_usd` are the least, and `most_calls` and `most_cost_usd` are for
    every trial reaching its limits."""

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
    most_calls: int | None = None
    most_cost_usd: float | None = None
    power: list[GatePower] = []  # what each use case's baseline gate can detect
    settings: Json | None = None  # with `explain`: each one's value and source
    request: Json | None = None  # with `explain`: the first that would be sent


async def estimate(state: SweepState, keys: Keys, options: RunOptions, sources: Json, notes: list[str]) -> Estimate:
    plan = state.plan
    state.limits = session.limits_for(state, options)
    for reopened in state.reopenings():
        state.apply(reopened)
    session.check_previewable(plan, state.limits, keys, options, notes)
    engine = Engine(state.sweep.root, state.limits, Events(on_warning=notes.append))
    async with engine, aclosing(Resources(keys.root, keys)) as resources:
        engine.cache.dry_run = True
        counter = _CallCounter(state, engine, resources)
        for name in dict.fromkeys(run.model for run in plan.runs):
            async for trial in PendingTrials(state, engine)(name):
                await counter.add(trial)
        power = [] if options.resume else [found async for found in _power(state, engine, resources, notes)]
    has_range = any(plan.use_cases[run.use_case].multi_step for run in plan.runs if not run.source)
    quotas = by_quota({name: load.spec for name, load in counter.loads.items()}).values()
    lanes = {name: [counter.loads[other] for other in names] for names in quotas for name in names}
    models = {name: load.estimate(has_range, lanes[name]) for name, load in counter.loads.items()}

    def total(name: str) -> Any:
        parts = [getattr(model, name) for model in models.values()]
        return None if None in parts else round(sum(parts), 6)

    if (cap := state.limits.max_cost) is not None and (total("cost_usd") or 0) > cap:
        notes.append(f"This is likely to cost more than the cap of ${cap:g}, and would then stop unfinished.")
    sums = ["calls", "cache_hits", "input_tokens", "output_tokens", "cost_usd", "worst_cost_usd"]
    runs = [(plan.use_cases[run.use_case], run) for run in plan.runs]
    return Estimate(
        dry_run=True,
        total=state.total,
        **{name: total(name) for name in sums + ["most_calls", "most_cost_usd"] * has_range},
        seconds=max(model.seconds for model in models.values()),
        runs=[
            PlannedRun(use_case.name, plan.model_name(run), run.prompt, use_case.cases, plan.repeat, run.variant)
            for use_case, run in runs
        ],
        models=models,
        warnings=notes,
        power=power,
        **(_explanation(state, sources) if options.explain else {}),
    )


class _Load:
    """Adds up the calls to one model. A cost that can't be known is NaN."""

    def __init__(self, state: SweepState, engine: Engine, model: str) -> None:
        self.spec, self.limits, self.shards = state.plan.models[model], state.limits, state.plan.shards
        recent = engine.cache.recent(self.spec.variant_of or model)
        outputs = [answer.reply.usage.all_output for answer in recent if answer.reply.usage]
        self.output = round(min(fmean(outputs or [ASSUMED_OUTPUT_TOKENS]), self.spec.max_tokens or math.inf))
        self.latency = fmean([(answer.latency_ms or 0) / 1000 for answer in recent] or [ASSUMED_SECONDS])
        self.basis = "recent replies" if recent else f"{self.output} tokens and {self.latency:g} s a reply, assumed"
        self.calls = self.most_calls = self.cache_hits = self.input_tokens = self.longest_chain = 0
        self.cost = self.most_cost = self.worst = 0.0

    def add(
        self, first: Request, worst: float | None, steps: range = range(1), most: int = 1, share: float = 1
    ) -> None:
        """The `steps` that are sure to be asked of a trial that has at most `most`. Each resends all before it."""
        prompt, output = round(pricing.likely_prompt_tokens(first)), 0 if first.embed else self.output
        for step in range(steps.start, most):
            tokens = prompt + step * (output + ASSUMED_BETWEEN)
            cost = share * pricing.usage_cost(self.spec.price, Usage(tokens, output)) if self.spec.price else math.nan
            self.most_calls, self.most_cost = self.most_calls + 1, self.most_cost + cost
            if step in steps:
                self.calls, self.input_tokens, self.cost = self.calls + 1, self.input_tokens + tokens, self.cost + cost
        self.worst += math.nan if worst is None else share * worst
        self.longest_chain = max(self.longest_chain, len(steps))

    def _seconds(self, lane: list["_Load"]) -> float:
        """Its calls are spread among those of all the models in its lane."""
        concurrency, rpm, tpm = ceilings([load.spec for load in lane], self.limits, self.shards)
        calls = sum(load.calls for load in lane)
        charged = sum(load.input_tokens + load.calls * (load.spec.max_tokens or load.output) for load in lane)
        rounds = max(math.log2(calls / FIRST_SIZE + 1), calls / concurrency, self.longest_chain)
        return max(rounds * self.latency, 60 * calls / (rpm or math.inf), 60 * charged / (tpm or math.inf))

    def estimate(self, has_range: bool, lane: list["_Load"]) -> ModelEstimate:
        def usd(amount: float) -> float | None:
            return None if math.isnan(amount) or not self.spec.price else round(amount, 6)

        return ModelEstimate(
            calls=self.calls,
            cache_hits=self.cache_hits,
            input_tokens=self.input_tokens,
            output_tokens=self.calls * self.output,
            cost_usd=usd(self.cost),
            worst_cost_usd=usd(self.worst),
            seconds=round(self._seconds(lane), 1) if self.calls else 0.0,
            basis=self.basis,
            most_calls=self.most_calls if has_range else None,
            most_cost_usd=usd(self.most_cost) if has_range else None,
        )


class _Asked(Exception):
    """Stops a scorer at its first question. Its arguments are the model and the request."""


class _CallCounter:
    """Counts what each trial would ask of its model, its simulated user and its judges."""

    def __init__(self, state: SweepState, engine: Engine, resources: Resources) -> None:
        self.plan, self.engine, self.resources = state.plan, engine, resources
        names = state.plan.called_models() or [run.model for run in state.plan.runs]
        self.loads = {name: _Load(state, engine, name) for name in names}

    async def add(self, trial: Trial) -> None:
        if trial.failure:
            return
        spec = self.plan.models[trial.run.model]
        known = None if trial.is_multi_step else trial.hit or next(iter(trial.answers(Replied)), None)
        if trial.hit:
            self.loads[trial.run.model].cache_hits += 1
        if trial.request and trial.is_multi_step:
            self._add_steps(trial, trial.request)
        elif trial.request and not known:
            share = pricing.BATCH_DISCOUNT if self.plan.batch else 1
            self.loads[trial.run.model].add(trial.request, pricing.worst_cost(spec, trial.request), share=share)
        for _, scorer in scorers_for(trial.case, self.plan.use_cases[trial.run.use_case].scorers):
            if scorer.models():
                await self._add_judge(trial, scorer, known and readable(known, spec))

    def _add_steps(self, trial: Trial, first: Request) -> None:
        """A tool may return any amount, so there is no worst case."""
        use_case, talk = self.plan.use_cases[trial.run.use_case], Conversation(trial.case, first)
        given = max(talk.user_turns, not use_case.user) + len(trial.case.turns)
        turns = max(given, use_case.user.max_turns if use_case.user else 0)
        has_tools = any(spec.is_answered for spec in use_case.tools_for(trial.case).values())
        done = len(trial.answers(Replied)) + bool(trial.hit)
        most = turns * ((use_case.max_steps or MAX_STEPS) if has_tools else 1)
        least = 0 if trial.hit else max(given, 1)  # all that follows a cached step may be cached too
        self.loads[trial.run.model].add(first, None, range(done, least), most)
        if use_case.user:
            least, done = min(turns - given, 1 if given else 2), len(trial.answers(UserSaid))
            least = 0 if trial.hit else least
            self.loads[use_case.user.model].add(
                talk.request_for_user(use_case.user), None, range(done, least), turns - given
            )

    async def _add_judge(self, trial: Trial, scorer: Scorer, known: Answer | None) -> None:
        """The scorer itself says what it would ask, of the real answer if there is one, or of one as long."""

        async def ask(model: str, request: Request, usable: Usable) -> NoReturn:
            raise _Asked(model, request)

        answer = known or Answer(Reply("word " * (self.loads[trial.run.model].output * 4 // 5 + 1)))
        model, request = scorer.models()[0], Request([Message("user", answer.reply.text)])
        context = ScoringContext(answer.reply.text, trial.case, answer, trial.request, ask, self.resources)
        is_bounded = False
        try:
            with suppress(ScorerError, EvalsError, ValueError):  # it may need what only a real trial has
                if focused := scorer.focused(context):
                    await scorer.measure(focused)
        except _Asked as asked:
            (model, request), is_bounded = asked.args, not (trial.is_multi_step or scorer.transform)
        load = self.loads[model]
        if known and (key := self.engine.key_for(load.spec, request)) and await self.engine.cached(load.spec, [key]):
            load.cache_hits += 1
            return
        bound = 0 if known else pricing.output_bound(self.plan.models[trial.run.model])
        worst = None if bound is None or not is_bounded else pricing.worst_cost(load.spec, request)
        if worst and bound and load.spec.price:
            worst += pricing.usage_cost(load.spec.price, Usage(LONGEST_TOKEN * bound, 0))
        load.add(request, worst and 2 * worst)  # one that gives no verdict is asked again


async def _power(state: SweepState, engine: Engine, resources: Resources, notes: list[str]) -> AsyncIterator[GatePower]:
    """For each use case and baseline. Runs that share both differ in nothing that is known yet."""
    for position, use_case in enumerate(state.plan.use_cases):
        if reference := references.of(use_case):
            from evalsweep.orchestrator.analysis.gating import power

            usd = await _price_of_a_case(state, engine, resources, position)
            tallies = [tally for tally in state.tallies.values() if tally.run.use_case == position]
            held = [(tally.run, reference.for_run(tally.summary(running=False))) for tally in tallies]
            for run, baseline in {baseline.run: (run, baseline) for run, baseline in reversed(held)}.values():
                yield power.of_gate(state, run, baseline, Store(state.sweep.root, notes.append), usd)


async def _price_of_a_case(state: SweepState, engine: Engine, resources: Resources, use_case: int) -> float | None:
    """For all its runs, repeats and judges, from an even sample of the cases. A new case is in no cache."""
    cases, counter = state.plan.use_cases[use_case].cases, _CallCounter(state, engine, resources)
    sample = range(0, cases, math.ceil(cases / PRICED_CASES))
    pending = PendingTrials(state, engine, lambda position: sample if position == use_case else ())
    for model in dict.fromkeys(run.model for run in state.plan.runs if not run.source):
        async for trial in pending(model):
            await counter.add(replace(trial, hit=None))
    loads = [load for load in counter.loads.values() if load.calls]
    usd = sum(load.cost for load in loads) / len(sample)
    return usd if loads and not math.isnan(usd) else None


def _explanation(state: SweepState, sources: Json) -> Json:
    plan = state.plan
    run = plan.runs[0]
    settings = dict(sources)
    for name, spec in plan.models.items():
        for key, value in msgspec.to_builtins(spec).items():
            if key not in LANE_LIMITS or not getattr(state.limits, key):
                settings[f"{name}.{key}"] = {"value": value, "source": "model"}
    _, case = next(state.sweep.cases(run.use_case))
    request = msgspec.to_builtins(request_for(plan, run, case))
    example = {"model": plan.model_name(run), "prompt": run.prompt, **({"variant": run.variant} if run.variant else {})}
    example |= {"test_case": case.id, "params": plan.models[run.model].params}
    return {"settings": settings, "request": example | (request or {})}
