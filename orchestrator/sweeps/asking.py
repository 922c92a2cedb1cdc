"""Asks one model many questions outside a sweep, through a lane, the cache and a budget."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing

import anyio

from evalsweep.orchestrator.calls.budget import Budget, check_bounded
from evalsweep.orchestrator.calls.client import Halted
from evalsweep.orchestrator.engine import Callers
from evalsweep.orchestrator.errors import EvalsError, Exit, from_call
from evalsweep.orchestrator.events import Events
from evalsweep.orchestrator.files import store_folder
from evalsweep.orchestrator.planning import settings
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.store.cache import Cache
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.connect import connect
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Reply, Request

MOST_AT_ONCE = 256


def ask_all(
    workspace: Workspace,
    model: str,
    requests: Iterable[Request],
    usable: Callable[[Reply], bool],
    options: RunOptions,
    warn: Callable[[str], None],
) -> list[Answer | CallError]:
    """In the requests' order. Only `usable` replies are cached. `options` gives the pace and the cap.
    Raises `EvalsError` if the model is stopped or the cap is reached."""
    store_folder(workspace.root)
    return anyio.run(_Asking(workspace, model, usable, options, warn).run, requests)


class _Asking:
    def __init__(
        self,
        workspace: Workspace,
        model: str,
        usable: Callable[[Reply], bool],
        options: RunOptions,
        warn: Callable[[str], None],
    ) -> None:
        models = Models(workspace)
        self.model, self.usable = model, usable
        spec, self.pace = settings.planned_model(models, model), settings.pace(models, options)
        if self.pace.max_cost is not None:
            check_bounded(model, spec)
        self.cache = Cache(workspace.root, self.pace.cache_days, warn)
        self.spent = 0.0
        budget = Budget(self.pace.max_cost, lambda: self.spent, self._spend, self._halt)
        provider = connect(spec, models.keys, workspace.root)
        self.callers: Callers = Callers({model: (spec, provider)}, self.pace, budget, self.cache, Events(None))
        self.answers: dict[int, Answer | CallError] = {}
        self.capped = False

    def _halt(self) -> None:
        self.callers[self.model].halt()

    def _spend(self, usd: float | None) -> None:
        self.spent += usd or 0.0

    async def run(self, requests: Iterable[Request]) -> list[Answer | CallError]:
        caller, numbered = self.callers[self.model], enumerate(requests)
        async with aclosing(caller.provider), aclosing(self.cache), anyio.create_task_group() as tasks:
            for _ in range(MOST_AT_ONCE):
                tasks.start_soon(self._work, numbered)
        if caller.stopped_by:
            raise from_call(caller.stopped_by, self.model)
        if self.capped:
            message = f"Stopped at ${self.spent:.4f}: one more call could pass the cap."
            advice = "Run it again, with a higher --max-cost if need be. Cached replies are not bought twice."
            raise EvalsError("max_cost_reached", message, advice, Exit.UNFINISHED)
        return [self.answers[position] for position in range(len(self.answers))]

    async def _work(self, numbered: Iterator[tuple[int, Request]]) -> None:
        for position, request in numbered:
            try:
                self.answers[position] = await self.callers.ask_once(
                    self.model, request, self.usable, lambda answer: self._spend(answer.spent_usd)
                )
            except CallError as error:
                self.answers[position] = error
            except Halted:
                self.capped = True
                return
            await self.cache.flush()  # there is no journal to keep it
