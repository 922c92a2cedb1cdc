"""gepa's loop, turned inside out: it runs in a thread, and hands over each thing that it needs done.

gepa decides which candidate to build on and which cases to try. It makes no call and stores nothing. With the same seed
and the same answers it asks the same again, so a resume is a replay.
"""

import threading
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import anyio

_KEY = "prompt"


@dataclass
class Evaluate:
    """Answer it with a score for each position."""

    text: str
    positions: list[int]


@dataclass
class Propose:
    """Answer it with a text that mends this one's faults on those cases, or with None."""

    text: str
    positions: list[int]


class _Closed(BaseException):
    """Ends gepa's thread. gepa would catch an `Exception`."""


class Rounds:
    """Call `next` for the first task, and then with the answer to each. It never ends, so `close` it."""

    def __init__(self, first: str, learning: list[int], validation: list[int], batch: int, seed: int) -> None:
        self._tasks = SimpleQueue[Evaluate | Propose | Exception]()
        self._answers = SimpleQueue[Any]()
        self._settings: dict[str, Any] = {
            "seed_candidate": {_KEY: first},
            "trainset": learning,
            "valset": validation,
            "reflection_minibatch_size": batch,
            "seed": seed,
        }
        threading.Thread(target=self._work, daemon=True).start()

    async def next(self, answer: list[float] | str | None = None) -> Evaluate | Propose:
        self._answers.put(answer)
        task = await anyio.to_thread.run_sync(self._tasks.get)
        if isinstance(task, Exception):
            raise task
        return task

    def close(self) -> None:
        self._answers.put(_Closed())

    def _work(self) -> None:
        try:
            self._answer()
            from gepa.api import optimize

            adapter: Any = self
            optimize(**self._settings, adapter=adapter, logger=self, stop_callbacks=[lambda gepa_state: False])
        except _Closed:
            pass
        except Exception as error:
            self._tasks.put(error)

    def _answer(self, task: Evaluate | Propose | None = None) -> Any:
        if task:
            self._tasks.put(task)
        if isinstance(answer := self._answers.get(), _Closed):
            raise answer
        return answer

    # The rest is what gepa asks of an adapter and a logger. A case, its output and its trace are all just its position.

    def evaluate(self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        from gepa.core.adapter import EvaluationBatch

        return EvaluationBatch(batch, self._answer(Evaluate(candidate[_KEY], batch)), batch)

    def make_reflective_dataset(self, candidate: dict[str, str], evaluated: Any, components: list[str]) -> Any:
        return {_KEY: [{"position": position} for position in evaluated.trajectories]}

    def propose_new_texts(self, candidate: dict[str, str], dataset: Any, components: list[str]) -> dict[str, str]:
        text = self._answer(Propose(candidate[_KEY], [row["position"] for row in dataset[_KEY]]))
        return {_KEY: text} if text else {}

    def log(self, message: str) -> None:
        pass
