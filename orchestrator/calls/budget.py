"""The hard cap of --max-cost."""

import math
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalsweep.orchestrator.calls import pricing
from evalsweep.orchestrator.calls.lane import Signal
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.providers.records import ModelSpec, Request
from evalsweep.providers.vendors import spec_for_name


def check_bounded(name: str, spec: ModelSpec) -> None:
    name = spec.variant_of or name
    if spec.price is None:
        advice = "Give the model `price: {input: X, output: Y}` in evals.yaml, in USD per million tokens."
        raise EvalsError("unknown_price", f"--max-cost needs the price of model '{name}'.", advice)
    if pricing.worst_cost(spec, Request([])) is None:
        message = f"--max-cost needs a bound on the length of the replies of model '{name}'."
        advice = "Set max_tokens in the model's `params` in evals.yaml."
        if spec_for_name(name):  # a name that needs no entry
            words = ["--name", name, "--provider", spec.provider, "--model", spec.model, "--param", "max_tokens=1000"]
            advice += f" If it is not there yet, run `evals model add {shlex.join(words)}`."
        if pricing.reasons_without_cap(spec):
            advice = (
                "Its service puts no cap on reasoning. Use a non-reasoning model, or --limit in place of --max-cost."
            )
        raise EvalsError("unbounded_cost", message, advice)


class Ledger:
    """Counts what was spent, in memory. Money that is held counts as spent until it is given back."""

    _usd = 0.0

    @property
    def spent_usd(self) -> float:
        return self._usd

    def hold(self, usd: float) -> None:
        """A negative amount gives money back."""
        self._usd += usd

    def pay(self, usd: float) -> None:
        self._usd += usd


class Budget:
    """Holds each call's worst case before it goes, and gives that back once its cost is known."""

    def __init__(self, cap: float | None, ledger: Ledger) -> None:
        self.cap, self.ledger = cap, ledger
        self.on_run_out: list[Callable[[], None]] = []
        self.has_run_out = False
        self.held_usd = self.largest_hold = 0.0  # of the calls in flight, and of any one call so far
        self.changed = Signal()
        self.drafted = 0.0  # for batch jobs that are being put together
        self._open = 0

    @property
    def left(self) -> float:
        return math.inf if self.cap is None else self.cap - self.ledger.spent_usd - self.drafted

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

    def run_out(self) -> None:
        """The next call does not fit, and no money will come back."""
        self.has_run_out = True
        for listener in self.on_run_out:
            listener()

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
        self.largest_hold = max(self.largest_hold, worst)
        if worst:
            self.held_usd += worst
            self.ledger.hold(worst)
            self._open += 1
        return worst

    def settle(self, held: float, cost: float | None) -> None:
        """What was held stays spent if the call's cost is not known."""
        self.ledger.pay(cost or 0.0)
        if not held:
            return
        self._open -= 1
        self.held_usd -= held
        self.changed.fire()
        if cost is not None:
            self.ledger.hold(-held)
