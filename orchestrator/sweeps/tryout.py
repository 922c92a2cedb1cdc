"""Puts one case to some models, as a run would, in a sweep that is never stored."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.records.cases import RESERVED
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.grader import variables_read
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.sweeps.endings import Ending, Interrupts
from evalsweep.orchestrator.sweeps.estimate import Estimate
from evalsweep.orchestrator.sweeps.launch import Launch
from evalsweep.orchestrator.templates import EXAMPLES, UndefinedVariable, identifier
from evalsweep.orchestrator.workspace import cases, checks
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.edits.case_copies import row_of
from evalsweep.orchestrator.workspace.formats.parsing import parse_json
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.grids import Grid
from evalsweep.providers.records import Json
from evalsweep.providers.vendors import APPS

_ADVICE = {"max_cost_reached": "Raise --max-cost.", "trial_errors": "See each reply's `error`, and try again."}


class Tryout(Struct):
    """What each model replied, in the order that they were named."""

    use_case: str
    cost_usd: float | None
    replies: list[Json]  # each is a result without `run`


def give_one_case(use_case: UseCase, case_id: str | None, variables: Json, expected: str | None) -> Json:
    """Leaves the use case with one case, made of flags or changed by them, and with the first values of its grid.

    Returns the case's row. Another question does not keep the golden."""
    row: Json = {"id": "try"}
    if case_id is not None:
        shuffle, use_case.config.shuffle = use_case.config.shuffle, []  # or its choices would be shuffled twice
        row, use_case.config.shuffle = row_of(cases.find(use_case, case_id).case, use_case), shuffle
    variables = {name: _as_cases_have_it(use_case, name, text) for name, text in variables.items()}
    replaced = {_stem(name) for name in variables} | ({"expected"} if variables or expected is not None else set())
    row = {name: value for name, value in row.items() if _stem(name) not in replaced} | variables
    row |= {} if expected is None else {"expected": expected}
    grid, own = use_case.grid, set(map(_stem, row))
    use_case.grid = Grid.of_one(
        {name: values[0] for name, values in grid.params.items()},
        {name: values[0] for name, values in grid.vars.items() if identifier(name) not in own},
    )
    use_case.given_rows, use_case.rows_have_our_names = [Row(row, 1)], True
    return row


def _as_cases_have_it(use_case: UseCase, name: str, text: str) -> Any:
    """JSON is a list or a mapping where the first case has one, or a prompt would loop over its characters."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(EvalsError, StopIteration):
            known = next(cases.load(use_case)).case.vars
            if any(identifier(own) == identifier(name) and isinstance(known[own], list | dict) for own in known):
                return parse_json(text)
    return text


def _stem(column: str) -> str:
    return identifier(column.partition("@")[0])


def _check_read(plan: Plan, use_case: UseCase, typed: Collection[str]) -> None:
    """With a misspelt variable, a case would be asked unchanged. An app, or a scorer's code, is handed them all."""
    scored = variables_read(use_case.config.scorers)
    if scored is not None and not any(spec.provider in APPS for spec in plan.models.values()):
        names = checks.names_read(use_case, list(plan.use_cases[0].prompts.values())) | scored
        for name in typed:
            if _stem(name) not in {*names, *RESERVED} and not name.endswith(("@state", "@turns", "@tools")):
                raise checks.idle_variable(name, names, "change its `params` in evals.yaml")


def _leave_unscored(use_case: UseCase, row: Json) -> None:
    """`multiple-choice` skips a case with no golden, and stays: shuffled examples read their own goldens by it."""
    kept = (one for one in use_case.scorers if one.type == "multiple-choice" and one.compares_golden)
    use_case.scorers = [msgspec.structs.replace(one, in_mean=None) for one in kept]
    use_case.config.scorers = list(map(registry.settings_of, use_case.scorers))
    row.pop("scorers", None)


async def try_out(
    use_case: UseCase,
    row: Json,
    typed: Collection[str],
    options: RunOptions,
    warn: Callable[[str], None],
    catch_signals: Callable[[], Interrupts],
) -> Tryout | Estimate:
    """`row` is what `give_one_case` returned, and `typed` names the variables that came from flags.

    Raises what a run would have ended with, with the replies as its data."""
    replies: list[Result] = []
    if typed and "expected" not in map(_stem, row):
        _leave_unscored(use_case, row)

    def fill(planner: Planner) -> None:
        planner.is_tryout, planner.is_gated = True, False
        try:
            planner.add_selection(lambda name: use_case)
        except EvalsError as error:  # whose advice is for `run`
            if isinstance(error, UndefinedVariable) and error.name and error.name not in (*RESERVED, EXAMPLES):
                error.suggestion = f"Add `--var {error.name}=TEXT`."
            elif error.code == "model_required" and error.alternatives:
                error.suggestion = f"Add `--model {' '.join(error.alternatives[:2])}`."
            raise
        _check_read(planner.plan, use_case, typed)

    def emit(items: list[Result | Json]) -> None:
        for item in items:
            if isinstance(item, Result):
                replies.append(item)
            elif item["event"] in ("warning", "waiting"):
                warn(item["message"])

    outcome = await Launch(use_case.workspace, options, fill).start(emit, catch_signals)
    if isinstance(outcome, Estimate):
        return outcome
    assert isinstance(outcome, Ending)
    last = {reply.pop("run"): reply for reply in msgspec.to_builtins(replies)}
    found = Tryout(
        use_case.name, outcome.summary.cost_usd, [last[run.id] for run in outcome.summary.runs if run.id in last]
    )
    if error := outcome.error:
        raise replace(error, suggestion=_ADVICE.get(error.code) or error.suggestion or "Try again.", data=found)
    return found
