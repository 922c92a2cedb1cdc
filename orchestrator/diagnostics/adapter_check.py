"""Runs an adapter once, outside any sweep: no retry, no cache, and nothing stored."""

import msgspec

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.calls.client import Call
from evalsweep.orchestrator.calls.requests import variables_for_app
from evalsweep.orchestrator.engine import Engine, readable
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call, usage
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.store.plan import RunLimits
from evalsweep.orchestrator.workspace import cases, checks, prompts
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.grids import combinations
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.adapter.pipeline import Job, Pipeline
from evalsweep.providers.connect import Scrubbed, scrub_error
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json, Message, ModelSpec, Reply, Request
from evalsweep.providers.secrets.keys import Keys


def typed_request(text: str, variables: Json) -> Request:
    return Request([Message("user", text)], case=variables_for_app(Case("test", {"input": text})) | variables)


def stored_request(use_case: UseCase, case_id: str | None, variables: Json) -> Request:
    """What a run would send for that case, or else for the first."""
    found = cases.find(use_case, case_id) if case_id else next(iter(cases.load(use_case)), None)
    if found is None:
        raise EvalsError("no_cases", f"Use case '{use_case.name}' has no test case.", "Give --input instead.")
    case = templates.with_vars(found.case, next(combinations(use_case.grid.vars)))
    case = msgspec.structs.replace(case, vars=case.vars | variables)
    (prompt,) = checks.ready(use_case, [prompts.load(use_case, prompts.default_version(use_case))])
    messages = templates.messages(prompt, case)
    return Request(
        messages,
        [spec.offered() for spec in use_case.config.tools if spec.name],
        use_case.schema,
        variables_for_app(case),
    )


async def try_once(
    workspace: Workspace, name: str, model: str | None, args: Json, request: Request, seconds: float
) -> Json:
    models = Models(workspace, strict=False)
    users = {
        label: spec
        for label, spec in models.configured.items()
        if spec.provider == "adapter" and (spec.adapter or spec.model) == name
    }
    if model is None and len(users) == 1:
        (model,) = users
    if model is not None and model not in users:
        error = usage(f"No model '{model}' uses the adapter '{name}'.", "Leave out --model, and give --arg if need be.")
        error.alternatives = list(users)
        raise error
    spec = users[model] if model else ModelSpec(provider="adapter", model=name)
    spec = models.with_adapter(model or f"adapter:{name}", msgspec.structs.replace(spec, args=spec.args | args))
    try:
        return {"name": name, "model": model} | await _once(spec, models.keys, request, seconds)
    except CallError as error:
        failure = from_call(scrub_error(error, models.keys))
        if error.code == "undefined_variable":
            failure.suggestion += " To give the test a variable, add --var NAME=VALUE or --use-case NAME."
        if not error.suggestion and failure.exit == Exit.USER:
            failure.suggestion = "Correct what this step sends, or the service."
        raise failure from None


class _OneJob(Pipeline):
    """Keeps its job, which tells what steps were done and where one got stuck."""

    job: Job

    async def complete(self, request: Request) -> Reply:
        self.job = self.start(request)
        return await self.finish(self.job)


async def _once(spec: ModelSpec, keys: Keys, request: Request, seconds: float) -> Json:
    pipeline = _OneJob(spec, keys)
    async with Engine(keys.root, RunLimits(timeout=seconds), Events()) as engine:
        engine.add({spec.model: spec}, lambda name, spec: Scrubbed(pipeline, keys))
        try:
            answer = readable(await engine.clients[spec.model].attempt(Call(request)), spec)
        except CallError as error:
            is_deadline = error.code == "timeout" and error.path is None  # the adapter's own errors have a place
            raise pipeline.overdue(pipeline.job, seconds) if is_deadline else error from None
    extras = {name: getattr(answer.reply, name) for name in ("reasoning", "usage", "cost_usd")}
    extras |= {"tool_calls": answer.reply.tool_calls or None, **msgspec.to_builtins(answer.reply.report or {})}
    return {
        "output": answer.reply.text,
        **{name: value for name, value in extras.items() if value is not None},
        "latency_ms": answer.latency_ms,
        "steps": list(pipeline.job.scope["steps"]),
    }
