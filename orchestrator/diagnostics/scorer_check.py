"""Runs one scorer on one output, and keeps what a run leaves out: its prints and its traceback."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass

from msgspec import Struct, field
from msgspec.structs import replace

from evalsweep.orchestrator.calls.requests import request_for
from evalsweep.orchestrator.errors import EvalsError, near, not_found, usage
from evalsweep.orchestrator.planning import settings
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.rescore import answer_of
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer, Score
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.base import Scorer, ScoringContext
from evalsweep.orchestrator.scoring.grader import Grader, scorers_for
from evalsweep.orchestrator.scoring.scorers.means import Mean
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.sweeps.tryout import give_one_case
from evalsweep.orchestrator.templates import with_vars
from evalsweep.orchestrator.workspace import cases
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.providers.records import Json, Reply, Request
from evalsweep.providers.usercode.processes import Child

LONGEST_TEXT = 8000  # characters, of which the last are kept


@dataclass
class Scorable:
    """One answer to one case, with all else that a scorer may be shown."""

    case: Case
    answer: Answer
    request: Request | None = None
    writers: Sequence[str] = ()
    model: str | None = None
    run: str | None = None


class ScorerCheck(Struct, omit_defaults=True, kw_only=True):
    """What one scorer made of one output."""

    name: str
    run: str | None = None
    case: str
    output: str
    expected: str | None
    score: float | None
    passed: bool | None = field(name="pass")
    reason: str
    scores: list[Score] = []  # the named ones that it gave besides
    raw: str | None = None
    printed: str = ""
    traceback: str = ""


def stored(store: Store, run: RunSummary, use_case: UseCase, case_id: str | None, repeat: int | None) -> Scorable:
    """A result of the run, with its case as it is today. An error comes before a fail, and that before a pass."""
    sweep, limit = store.sweep_of(run), None if case_id else 1000
    plan, planned = sweep.plan, sweep.plan.run(run.id)
    entries = (one for status in ("error", "fail", None) for one in store.scored(run, status, limit, case=case_id)[0])
    entry = next(
        (one for one in entries if one.result.output is not None and repeat in (None, one.result.repeat)), None
    )
    if not (entry and (answer := answer_of(entry))):
        advice = f"See `evals query results --run {run.id}`, or give an output with --text."
        raise EvalsError("no_output", f"Run {run.id} has no such output.", advice)
    case, request = sweep.case_at(planned.use_case, entry.trial // plan.repeat), None
    with suppress(EvalsError):  # an imported prompt may be broken
        request = request_for(plan, planned, case)
    today = next((found.case for found in cases.load(use_case) if found.case.id == case.id), case)
    return Scorable(
        with_vars(replace(today, withheld=case.withheld), planned.vars),
        answer,
        request,
        plan.use_cases[planned.use_case].writers_for(case),
        plan.model_name(planned),
        run.id,
    )


def typed(use_case: UseCase, text: str, case_id: str | None, variables: Json, expected: str | None) -> Scorable:
    """An output of the user's own, to one of the use case's cases or to one that is made of flags."""
    give_one_case(use_case, case_id, variables, expected)
    of_grid = {name: value for name, (value,) in use_case.grid.vars.items()}
    return Scorable(with_vars(next(cases.load(use_case)).case, of_grid), Answer(Reply(text)))


def chosen(use_case: UseCase, case: Case, name: str | None) -> tuple[str, Scorer]:
    """The scorer of that name, or the case's only one. Raises what a run would before its first call."""
    configured = dict(zip(registry.labels(use_case.scorers), use_case.scorers, strict=True))
    applying = dict(scorers_for(case, use_case.config.scorers))
    known = configured | applying or {"exact": registry.build("exact")}
    if name is None:
        if len(choices := applying or known) > 1:
            error = usage("Say which scorer to test.", f"Add `--name {next(iter(choices))}`.")
            error.alternatives = near("", choices)
            raise error
        (name,) = choices
    if name not in known:
        raise not_found("scorer", name, known, f"See `evals scorer list --use-case {use_case.name}`.")
    if isinstance(scorer := known[name], Mean):
        raise usage(
            f"'{name}' is a mean of other scorers.",
            "Test one of those, or see it with `evals rescore --run RUN --limit 1`.",
        )
    if not (variants := scorer.applies(case) and scorer.variants(case)):
        message = f"Scorer '{name}' skips case '{case.id}', which has nothing for it to compare with."
        raise EvalsError("invalid_case", message, "Give a golden with --expected, or choose another case.")
    for variant in variants:
        scorer.filled(variant).check(variant, use_case.workspace.root)
    for model in scorer.models():
        Models(use_case.workspace).resolve(model)
    return name, scorer


class _Watching(Grader):
    """Keeps the traceback of a scorer that broke."""

    traceback = ""

    def broken(self, label: str, error: Exception) -> Score:
        self.traceback = getattr(error, "traceback", None) or ""
        return super().broken(label, error)


async def check(
    use_case: UseCase, name: str, scorer: Scorer, given: Scorable, warn: Callable[[str], None]
) -> ScorerCheck:
    """A judge is asked through the cache, under the limits that a run would have."""
    models, text = Models(use_case.workspace), given.answer.reply.text
    grader = _Watching(use_case.workspace.root, models.keys)
    grader.resources.launcher.started = children = list[Child]()
    async with aclosing(grader), AsyncExitStack() as stack:
        engines = {
            model: await stack.enter_async_context(settings.engine_for(models, model, RunOptions(), warn))
            for model in scorer.models()
        }

        async def ask(model: str, request: Request, usable: Callable[[Reply], bool]) -> Answer:
            (answer,) = await engines[model].ask_all(model, [request], usable)
            if not isinstance(answer, Answer):
                raise answer
            return answer

        context = ScoringContext(text, given.case, given.answer, given.request, ask, grader.resources, given.writers)
        context.model = given.model
        score, *named = await grader.score(name, scorer, context)
    return ScorerCheck(
        name=name,
        run=given.run,
        case=given.case.id,
        output=text,
        expected=given.case.expected,
        score=score.score,
        passed=score.passed,
        reason=score.reason,
        scores=named,
        raw=score.raw,
        printed=_end_of("".join(child.printed(models.keys) for child in children)),
        traceback=_end_of(grader.traceback),
    )


def _end_of(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else "…" + text[-LONGEST_TEXT:]
