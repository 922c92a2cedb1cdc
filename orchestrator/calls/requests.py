"""The request that a run sends for a case, and its key in the cache."""

from collections.abc import Mapping
from pathlib import Path

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.records.cases import Case, digest
from evalsweep.orchestrator.store.plan import Plan, RunPlan
from evalsweep.orchestrator.workspace.formats.parsing import read_text
from evalsweep.providers.records import Json, ModelSpec, Request
from evalsweep.providers.usercode.apps import files_of
from evalsweep.providers.vendors import APPS


def request_for(plan: Plan, run: RunPlan, case: Case) -> Request | None:
    """None in a run that has no prompt, since its outputs were recorded elsewhere."""
    use_case = plan.use_cases[run.use_case]
    if run.prompt not in use_case.prompts:
        return None
    case = templates.with_vars(case, run.vars)
    tools = use_case.tools if case.tools is None else [spec.offered() for spec in use_case.tools_for(case).values()]
    request = Request(templates.messages(use_case.prompts[run.prompt], case), tools, use_case.schema)
    request.multi_step = use_case.multi_step and use_case.is_multi_step(case)
    if not run.source and plan.models[run.model].provider in APPS:
        request.case, request.state = variables_for_app(case), case.new_state()
    return request


def variables_for_app(case: Case) -> Json:
    """What the user's own app is told of a case: never its golden."""
    return {name: value for name, value in case.row().items() if name != "expected"}


def cache_key(spec: ModelSpec, request: Request, repeat: int = 0, code: str | None = None) -> str:
    """Covers all that can change a reply, and nothing that only changes pace or price.

    `code` is the `code_digest` of a model that is the user's own code."""
    endpoint = (spec.provider, spec.base_url, spec.model, spec.api, spec.api_version, spec.headers)
    app = (spec.function, spec.command, spec.definition, spec.args)
    return digest([endpoint, app, spec.params, request, repeat, *([code] if code else [])], 32)


def code_digest(spec: ModelSpec, root: Path, shipped: Mapping[str, str]) -> str | None:
    """Of the workspace files that a model runs, if it has any. Where `shipped` has a file's text, that is what runs."""
    texts = {name: shipped.get(name) or read_text(root / name) for name in files_of(spec, root)}
    return digest(texts, 32) if texts else None


def is_cached(spec: ModelSpec) -> bool:
    """The user's own app can change behind one name, so it is cached only when asked."""
    return spec.provider not in APPS if spec.cache is None else spec.cache
