"""Lists the trials that a sweep has yet to do, a few at a time, with what the journal and the cache hold of each."""

import math
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from itertools import zip_longest

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.requests import request_for
from evalsweep.orchestrator.engine import Engine
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.execution.steps import Trial
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Failure
from evalsweep.orchestrator.store.plan import RunPlan
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.templates import with_vars

CHUNK, CHUNK_BYTES = 100, 2**20  # the most for one look-up in the cache
_NO_OUTPUT = Failure("no_output", "No output is stored for this case.")


def _spread(count: int) -> Iterator[int]:
    """Each position once, from the last and in steps of the golden ratio, so that any first few cover the range."""
    step = next(step for step in range(round(0.618 * count), count + 2) if math.gcd(step, count) == 1)
    return ((count - 1 + turn * step) % count for turn in range(count))


class PendingTrials:
    """The usual `TrialSource`. `order` gives the positions of a use case's cases, in the order to take them."""

    def __init__(self, state: SweepState, engine: Engine, order: Callable[[int], Iterable[int]] | None = None) -> None:
        self.state, self.plan, self.engine, self.order = state, state.plan, engine, order

    async def __call__(self, model: str) -> AsyncGenerator[Trial]:
        """In order, except that while a model's failures may be those of one part of the suite, others are tried."""
        client, scouts, scouted = self.engine.clients.get(model), self._scouts(model), set[tuple[str, int]]()
        if client and any(tally.spend.calls for tally in self.state.tallies.values() if tally.run.model == model):
            client.rejections.is_cleared = True
        async with aclosing(self._looked_up(model, self._unfinished(model))) as trials:
            async for trial in trials:
                if client and trial.hit:  # at once, as calls that are under way may be rejected before its turn
                    client.rejections.is_cleared = True
                while client and client.is_in_doubt and not self.order and (scout := next(scouts, None)):
                    if self._place(scout) > self._place(trial):
                        scouted.add((scout.run.id, scout.number))
                        async for found in self._looked_up(model, [scout]):
                            yield found
                if not scouted or (trial.run.id, trial.number) not in scouted:
                    yield trial

    def of_run(self, run: RunPlan, positions: Iterable[int]) -> AsyncGenerator[Trial]:
        """Those of one run, on the cases at these positions."""
        return self._looked_up(run.model, self._unfinished_of([run], positions))

    def _place(self, trial: Trial) -> tuple[int, int]:
        return trial.run.use_case, trial.number // self.plan.repeat

    async def _looked_up(self, model: str, trials: Iterable[Trial]) -> AsyncGenerator[Trial]:
        spec, cache = self.plan.models[model], self.engine.cache
        for chunk in _batches(trials, lambda trial: trial.size):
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
                        has_failed=trial.has_failed,
                    )

    def _scouts(self, model: str) -> Iterator[Trial]:
        """One trial of each case, from the model's use cases in turn, and each far from those before it."""
        runs = [run for run in self.plan.runs if run.model == model]
        each = [self._scouts_of([run for run in runs if run.use_case == i]) for i in {run.use_case for run in runs}]
        return (trial for several in zip_longest(*each) for trial in several if trial and not trial.has_failed)

    def _scouts_of(self, runs: list[RunPlan]) -> Iterator[Trial]:
        index, repeat = runs[0].use_case, self.plan.repeat
        for position, case in self.state.sweep.cases(index, _spread(self.plan.use_cases[index].cases)):
            run, number = runs[position % len(runs)], position * repeat
            if self.state.tallies[run.id].to_do(number):
                yield from self._repeats(run, case, [number])

    def _unfinished(self, model: str) -> Iterator[Trial]:
        """Case by case, so that a model's runs stay level with each other. A rule that sets the order lets few of a
        run's cases go at once, so the use cases are then taken side by side."""
        by_use_case: dict[int, list[RunPlan]] = {}
        for run in self.plan.runs:
            if run.model == model:
                by_use_case.setdefault(run.use_case, []).append(run)
        if not self.order or len(by_use_case) == 1:
            for index, runs in by_use_case.items():
                yield from self._unfinished_of(runs, self.order(index) if self.order else None)
            return
        for positions in zip_longest(*map(self.order, by_use_case)):
            for runs, position in zip(by_use_case.values(), positions, strict=True):
                if position is not None:
                    yield from self._unfinished_of(runs, [position])

    def _unfinished_of(self, runs: list[RunPlan], order: Iterable[int] | None) -> Iterator[Trial]:
        repeat, tallies = self.plan.repeat, self.state.tallies
        for position, case in self.state.sweep.cases(runs[0].use_case, order):
            first = position * repeat
            for run in runs:
                if numbers := [n for n in range(first, first + repeat) if tallies[run.id].to_do(n)]:
                    yield from self._repeats(run, case, numbers)

    def _repeats(self, run: RunPlan, case: Case, numbers: list[int]) -> Iterator[Trial]:
        plan, case = self.plan, with_vars(case, run.vars)
        request, failure = None, _NO_OUTPUT if run.source else None
        try:
            request = request_for(plan, run, case)
        except EvalsError as error:  # a runaway template; any other fault was found when the plan was made
            failure = Failure(error.code, error.message)
        for number in numbers:
            trial = Trial(run, number, case, request, self.state.stored_steps(run.id, number))
            # An app may keep a session of its own, which would miss the turns that the cache had answered.
            if request and not run.source and not (request.multi_step and request.case):
                trial.key = self.engine.key_for(plan.models[run.model], request, number % plan.repeat)
            if not trial.steps:
                trial.failure, trial.has_failed = failure, self.state.was_sent_in_vain(run.id, number)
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
