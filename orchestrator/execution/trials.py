"""Yields a plan's unfinished trials, a few at a time, and shapes their results."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.execution.race import case_order
from evalsweep.orchestrator.records.cases import Case, digest
from evalsweep.orchestrator.records.results import Answer, Failure, Result
from evalsweep.orchestrator.scoring.grader import Grade
from evalsweep.orchestrator.store.plan import Plan, RunPlan
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.providers.records import ModelSpec, Request
from evalsweep.providers.vendors import APPS

CHUNK = 100  # trials a look-up in the cache
_NO_OUTPUT = Failure("no_output", "No output is stored for this case.")


@dataclass(slots=True)
class Trial:
    run: RunPlan
    number: int
    case: Case
    request: Request | None  # None in a run that has no prompt
    key: str | None = None  # in the cache, if that is in use
    answer: Answer | None = None  # one that needs no call
    failure: Failure | None = None  # why it can get no answer
    attempts: int = 0  # that led to `failure`


def cache_key(spec: ModelSpec, request: Request, repeat: int = 0) -> str:
    """Covers all that can change a reply, and nothing that only changes pace or price."""
    endpoint = (spec.provider, spec.base_url, spec.model, spec.api, spec.api_version, spec.headers)
    app = (spec.function, spec.command, spec.definition, spec.args)
    return digest([endpoint, app, spec.params, request, repeat], 32)


def is_cached(spec: ModelSpec) -> bool:
    return spec.provider not in APPS if spec.cache is None else spec.cache


def request_for(plan: Plan, run: RunPlan, case: Case) -> Request | None:
    use_case = plan.use_cases[run.use_case]
    if run.prompt not in use_case.prompts:
        return None
    for_app = not run.source and plan.models[run.model].provider in APPS
    variables = {name: value for name, value in case.row().items() if name != "expected"} if for_app else None
    return Request(templates.messages(use_case.prompts[run.prompt], case), use_case.tools, use_case.schema, variables)


def unfinished(state: SweepState, model: str) -> Iterator[Trial]:
    """Case by case, so that a model's runs stay level with each other."""
    plan = state.plan
    for index, use_case in enumerate(plan.use_cases):
        runs = [run for run in plan.runs if run.model == model and run.use_case == index]
        order = case_order(use_case.cases) if plan.race else None
        for position, case in state.sweep.cases(index, order) if runs else ():
            for run in runs:
                first = position * plan.repeat
                numbers = [n for n in range(first, first + plan.repeat) if state.tallies[run.id].to_do(n)]
                yield from _repeats(state, run, case, numbers) if numbers else ()


def _repeats(state: SweepState, run: RunPlan, case: Case, numbers: list[int]) -> Iterator[Trial]:
    plan = state.plan
    request, failure = None, _NO_OUTPUT if run.source else None
    try:
        request = request_for(plan, run, case)
    except EvalsError as error:  # a runaway template; any other fault was found when the plan was made
        failure = Failure(error.code, error.message)
    caching = state.pace.cache and not run.source and is_cached(plan.models[run.model])
    for number in numbers:
        key = cache_key(plan.models[run.model], request, number % plan.repeat) if request and caching else None
        yield Trial(run, number, case, request, key, state.stored_answer(run.id, number), failure)


def in_chunks(trials: Iterator[Trial]) -> Iterator[list[Trial]]:
    while chunk := list(islice(trials, CHUNK)):
        yield chunk


def result_of(plan: Plan, trial: Trial, outcome: Grade | Failure, attempts: int = 0) -> Result:
    grade = outcome if isinstance(outcome, Grade) else Grade("error", None, [], outcome)
    result = Result(
        run=trial.run.id,
        use_case=plan.use_cases[trial.run.use_case].name,
        model=trial.run.model,
        prompt=trial.run.prompt,
        case=trial.case.id,
        repeat=trial.number % plan.repeat,
        status=grade.status,
        score=grade.score,
        output=None,
        scores=grade.scores,
        usage=None,
        cost_usd=None,
        latency_ms=None,
        attempts=attempts,
        cached=False,
        error=grade.error,
    )
    if answer := trial.answer:
        reply = answer.reply
        result.output, result.reasoning, result.refusal = reply.text, reply.reasoning, reply.refusal
        result.tool_calls, result.finish_reason = [call.without_id() for call in reply.tool_calls], reply.finish_reason
        result.usage, result.model_id, result.ttft_ms = reply.usage, reply.model, reply.ttft_ms
        result.latency_ms, result.attempts, result.cached = answer.latency_ms, answer.attempts, answer.cached
        result.cost_usd = answer.spent_usd
        if answer.cached or answer.reused:
            result.original_cost_usd = answer.price_usd
    return result
