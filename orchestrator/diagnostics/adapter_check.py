"""Runs an adapter once, outside any sweep: no retry, no cache, and nothing stored."""

import time
from contextlib import aclosing

import anyio
import msgspec

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call, usage
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.workspace import cases, prompts
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.adapter.pipeline import Pipeline
from evalsweep.providers.connect import scrub_error, scrub_reply
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json, Message, ModelSpec, Request
from evalsweep.providers.secrets.keys import Keys


def typed_request(text: str, variables: Json) -> Request:
    return Request([Message("user", text)], case=_variables(Case("test", {"input": text})) | variables)


def stored_request(use_case: UseCase, case_id: str | None, variables: Json) -> Request:
    """What a run would send for that case, or else for the first."""
    found = cases.find(use_case, case_id) if case_id else next(iter(cases.load(use_case)), None)
    if found is None:
        raise EvalsError("no_cases", f"Use case '{use_case.name}' has no test case.", "Give --input instead.")
    case = msgspec.structs.replace(found.case, vars=found.case.vars | variables)
    messages = templates.messages(prompts.load(use_case, prompts.default_version(use_case)), case)
    return Request(messages, use_case.config.tools, use_case.config.schema, _variables(case))


def _variables(case: Case) -> Json:
    return {name: value for name, value in case.row().items() if name != "expected"}


def try_once(workspace: Workspace, name: str, model: str | None, args: Json, request: Request, seconds: float) -> Json:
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
        return {"name": name, "model": model} | anyio.run(_once, spec, models.keys, request, seconds)
    except CallError as error:
        failure = from_call(scrub_error(error, models.keys))
        if error.code == "undefined_variable":
            failure.suggestion += " To give the test a variable, add --var NAME=VALUE or --use-case NAME."
        if not error.suggestion and failure.exit == Exit.USER:
            failure.suggestion = "Correct what this step sends, or the service."
        raise failure from None


async def _once(spec: ModelSpec, keys: Keys, request: Request, seconds: float) -> Json:
    async with aclosing(Pipeline(spec, keys)) as pipeline:
        began, job = time.monotonic(), pipeline.start(request)
        with anyio.move_on_after(seconds):
            reply = scrub_reply(await pipeline.finish(job), keys)
            extras = {name: getattr(reply, name) for name in ("reasoning", "usage", "cost_usd")}
            return {
                "output": reply.text,
                **{name: value for name, value in extras.items() if value is not None},
                "latency_ms": round(1000 * (time.monotonic() - began)),
                "steps": list(job.scope["steps"]),
            }
        raise pipeline.overdue(job, seconds)
