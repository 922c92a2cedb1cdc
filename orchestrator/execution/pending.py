"""Lists the trials that a sweep has yet to do, a few at a time, with what the journal and the cache hold of each."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.requests import request_for
from evalsweep.orchestrator.engine import Engine
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.execution.trial import Trial
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Failure
from evalsweep.orchestrator.store.plan import RunPlan
from evalsweep.orchestrator.store.state import SweepState

CHUNK, CHUNK_BYTES = 100, 2**20  # the most for one look-up in the cache
_NO_OUTPUT = Failure("no_output", "No output is stored for this case.")


class PendingTrials:
    """The usual `TrialSource`. `order` takes a number of cases, and gives their positions in the order to take them."""

    def __init__(self, state: SweepState, engine: Engine, order: Callable[[int], Iterable[int]] | None = None) -> None:
        self.state, self.plan, self.engine, self.order = state, state.plan, engine, order

    async def __call__(self, model: str) -> AsyncGenerator[Trial]:
        spec, cache = self.plan.models[model], self.engine.cache
        for chunk in _batches(self._unfinished(model), lambda trial: trial.size):
            sizes = await cache.sizes([trial.key for trial in chunk if trial.key and not trial.steps])
            for part in _batches(chunk, lambda trial: sizes.get(trial.key or "", 0)):  # noqa: B023
                hits = await self.engine.cached(spec, [trial.key for trial in part if trial.key and trial.key in sizes])
                for found in hits.values() if self.plan.batch else ():
                    found.price_usd = pricing.batch_price(spec.price, found.reply) or found.price_usd
                for trial in part:  # a copy gets the reply, or the chunk would keep all of them alive
                    hit = None if trial.steps else hits.get(trial.key or "")
                    yield Trial(
                        trial.run,
                        trial.number,
                        trial.case,
                        trial.request,
                        [*trial.steps],
                        trial.key,
                        hit,
                        trial.failure,
                    )

    def _unfinished(self, model: str) -> Iterator[Trial]:
        """Case by case, so that a model's runs stay level with each other."""
        plan, tallies = self.plan, self.state.tallies
        for index, use_case in enumerate(plan.use_cases):
            runs = [run for run in plan.runs if run.model == model and run.use_case == index]
            order = self.order(use_case.cases) if self.order else None
            for position, case in self.state.sweep.cases(index, order) if runs else ():
                first = position * plan.repeat
                for run in runs:
                    if numbers := [n for n in range(first, first + plan.repeat) if tallies[run.id].to_do(n)]:
                        yield from self._repeats(run, case, numbers)

    def _repeats(self, run: RunPlan, case: Case, numbers: list[int]) -> Iterator[Trial]:
        plan = self.plan
        request, failure = None, _NO_OUTPUT if run.source else None
        try:
            request = request_for(plan, run, case)
        except EvalsError as error:  # a runaway template; any other fault was found when the plan was made
            failure = Failure(error.code, error.message)
        for number in numbers:
            trial = Trial(run, number, case, request, self.state.stored_steps(run.id, number))
            if request and not run.source:
                trial.key = self.engine.key_for(plan.models[run.model], request, number % plan.repeat)
            if not trial.steps:
                trial.failure = failure
            yield trial


def _batches(trials: Iterable[Trial], size_of: Callable[[Trial], int]) -> Iterator[list[Trial]]:
    batch, size = [], 0
    for trial in trials:
        batch.append(trial)
        if len(batch) == CHUNK or (size := size + size_of(trial)) > CHUNK_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
