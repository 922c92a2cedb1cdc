"""The hard cap of --max-cost."""

from collections.abc import Callable

from orchestrator.errors import EvalsError, Exit
from orchestrator.run import pricing
from orchestrator.run.lane import Signal
from orchestrator.store.journal import Entry, Held
from orchestrator.store.state import SweepState
from providers.records import ModelSpec, Request


def check_bounded(name: str, spec: ModelSpec, embeds: bool = False) -> None:
    if spec.price is None:
        advice = "Give the model `price: {input: X, output: Y}` in evals.yaml, in USD per million tokens."
        raise EvalsError("unknown_price", f"--max-cost needs the price of model '{name}'.", advice)
    if pricing.worst_cost(spec, Request([], embed=[""] * embeds)) is None:
        message = f"--max-cost needs a bound on the length of the replies of model '{name}'."
        raise EvalsError("unbounded_cost", message, "Set max_tokens in the model's `params` in evals.yaml.")


class Budget:
    """Each call's worst case is journaled as spent before it goes, and given back once its cost is known."""

    def __init__(self, state: SweepState, record: Callable[[Entry], None], halt: Callable[[EvalsError], None]) -> None:
        self.state, self.record, self.halt = state, record, halt
        self.changed = Signal()
        self._open = 0

    @property
    def left(self) -> float:
        cap = self.state.pace.max_cost
        return float("inf") if cap is None else cap / self.state.plan.shards - self.state.spent_usd

    async def reserve(self, spec: ModelSpec, request: Request, check: Callable[[], None]) -> float:
        """`check` raises once the sweep has halted."""
        if self.state.pace.max_cost is None:
            return 0.0
        worst = pricing.worst_cost(spec, request) or 0.0
        while worst > self.left:
            if not self._open:
                self.halt(self.exhausted())
            check()
            await self.changed.wait()
        self.hold(worst)
        return worst

    def hold(self, usd: float) -> None:
        if usd:
            self.record(Held(usd))
            self._open += 1

    def settle(self, usd: float, cost_unknown: bool) -> None:
        if not usd:
            return
        self._open -= 1
        self.changed.fire()
        if not cost_unknown:
            self.record(Held(-usd))

    def exhausted(self) -> EvalsError:
        cap = self.state.pace.max_cost or 0.0
        message = f"Stopped at ${self.state.spent_usd:.4f}: one more call could pass the cap of ${cap:g}."
        advice = f"Raise it with `evals run --resume {self.state.plan.id} --max-cost {2 * cap:g}`."
        return EvalsError("max_cost_reached", message, advice, Exit.UNFINISHED)
