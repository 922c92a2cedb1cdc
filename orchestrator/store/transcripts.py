"""Reads back all that happened in a stored trial."""

from contextlib import suppress

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records import traces
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.store.journal import Scored
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.providers.records import Json, Reply, Request

DETAILS = ("messages", "state", "context", "metadata")  # what a result's own line leaves out


def trial_view(plan: Plan, case: Case, scored: Scored) -> Json:
    """The trial as its scorers saw it, under the names of `traces.FIELDS`."""
    from evalsweep.orchestrator import templates  # Jinja is slow to load, and most queries need no prompt

    result, request = scored.result, None
    run = plan.run(result.run)
    case = templates.with_vars(case, run.vars)
    if prompt := plan.use_cases[run.use_case].prompts.get(result.prompt):
        with suppress(EvalsError):  # a template that ran away, which the result's error tells of
            request = Request(templates.messages(prompt, case))
    trace = scored.trace or (traces.Trace() if result.output is None else None)
    return traces.view(case, request, Reply(result.output or "", tool_calls=result.tool_calls), trace)
