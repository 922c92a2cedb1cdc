"""Reads back all that happened in a stored trial."""

from collections.abc import Collection
from contextlib import suppress

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records import traces
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.store.journal import Scored
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.records import Json, Reply, Request

DETAILS = ("messages", "state", "context", "metadata")  # what a result's own line leaves out
CASE_DETAILS = ("vars", "expected", "expected_any", "tags", "group", "meta", "rendered_prompt")  # given only if named


def trial_view(plan: Plan, case: Case, scored: Scored) -> Json:
    """The trial as its scorers saw it, under the names of `traces.FIELDS`."""
    result = scored.result
    trace = scored.trace or (traces.Trace() if result.output is None else None)
    reply = Reply(result.output or "", tool_calls=result.tool_calls)
    return traces.view(case, _first_request(plan, case, result), reply, trace)


def details_of(plan: Plan, case: Case, scored: Scored, names: Collection[str]) -> Json:
    """The named fields of a stored trial and of its case, as the run had it."""
    found: Json = {
        "vars": case.shown_vars(),
        "expected": case.expected,
        "expected_any": case.accepted(),
        "tags": case.tags,
        "group": case.group,
        "meta": case.meta,
    }
    if "rendered_prompt" in names:
        request = _first_request(plan, case, scored.result)
        found["rendered_prompt"] = request and [traces.plain(message) for message in request.messages]
    if any(name in names for name in DETAILS):
        found |= trial_view(plan, case, scored)
    return {name: found[name] for name in (*DETAILS, *CASE_DETAILS) if name in names}


def _first_request(plan: Plan, case: Case, result: Result) -> Request | None:
    from evalsweep.orchestrator import templates  # Jinja is slow to load, and most queries need no prompt

    run = plan.run(result.run)
    case = templates.with_vars(case, run.vars)
    if prompt := plan.use_cases[run.use_case].prompts.get(result.prompt):
        with suppress(EvalsError):  # a template that ran away, which the result's error tells of
            return Request(templates.messages(prompt, case))
    return None
