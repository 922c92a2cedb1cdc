"""The hard cap of --max-cost."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.lane import Signal
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.providers.records import ModelSpec, Request


def check_bounded(name: str, spec: ModelSpec) -> None:
    if spec.price is None:
        advice = "Give the model `price: {input: X, output: Y}` in evals.yaml, in USD per million tokens."
        raise EvalsError("unknown_price", f"--max-cost needs the price of model '{name}'.", advice)
    if pricing.worst_cost(spec, Request([])) is None:
        message = f"--max-cost needs a bound on the length of the replies of model '{name}'."
        raise EvalsError("unbounded_cost", message, "Set max_tokens in the model's `params` in evals.yaml.")


class Budget:
    """Each call's worst case counts as spent before it goes, and is given back once its cost is known."""

    def __init__(
        self, cap: float | None, spent: Callable[[], float], hold: Callable[[float], None], run_out: Callable[[], None]
    ) -> None:
        """`spent` must include all that was passed to `hold`, which gives back a negative amount."""
        self.cap, self._spent, self._hold, self.run_out = cap, spent, hold, run_out
        self.changed = Signal()
        self.drafted = 0.0  # for batch jobs that are being put together
        self._open = 0

    @property
    def left(self) -> float:
        return math.inf if self.cap is None else self.cap - self._spent() - self.drafted

    @property
    def is_open(self) -> bool:
        """Whether money may yet be given back."""
        return self._open > 0

    @contextmanager
    def expecting(self, refund: bool) -> Iterator[None]:
        """While inside, a call that does not fit waits for the `refund`."""
        self._open += refund
        try:
            yield
        finally:
            self._open -= refund
            self.changed.fire()

    async def reserve(self, spec: ModelSpec, request: Request, check: Callable[[], None]) -> float:
        """`check` raises once the work has halted."""
        if self.cap is None:
            return 0.0
        worst = pricing.worst_cost(spec, request) or 0.0
        while worst and worst > self.left:
            if not self._open:
                self.run_out()
            check()
            await self.changed.wait()
        if worst:
            self._hold(worst)
            self._open += 1
        return worst

    def settle(self, usd: float, cost_unknown: bool) -> None:
        if not usd:
            return
        self._open -= 1
        self.changed.fire()
        if not cost_unknown:
            self._hold(-usd)
