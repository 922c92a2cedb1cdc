"""Keeps the texts that a sweep holds in memory within a bound, by saying when another trial fits."""

from collections import Counter

from evalsweep.orchestrator.engine import Engine
from evalsweep.providers.records import Reply

MOST_BYTES = 56 * 2**20
# How many times over a text is held. A reply also goes to the journal, the cache, the scorers and the output.
REQUEST_COPIES, REPLY_COPIES = 2.5, 7


class MemoryLimit:
    """Counts the trials under way, the results that wait to be shown, and the replies that wait for the cache.
    A reply that has yet to come is taken to be as long as the longest of its model's recent ones."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.active: Counter[str] = Counter()
        self._known = 0  # characters that the trials had when they started
        self._usual: dict[str, float] = {}

    def fits(self, model: str) -> bool:
        """A model with no trial under way may always have one, however large, once the waiting texts are gone."""
        waiting = REPLY_COPIES * (self.engine.events.waiting_characters + self.engine.cache.unwritten_bytes)
        if not self.active[model]:
            return waiting < MOST_BYTES
        coming = sum([self.active[name] * size for name, size in self._usual.items()])
        return waiting + REQUEST_COPIES * self._known + REPLY_COPIES * coming < MOST_BYTES

    def start(self, model: str, size: int) -> None:
        self.active[model] += 1
        self._known += size

    def replied(self, model: str, reply: Reply) -> None:
        self._usual[model] = max(reply.size, 0.98 * self._usual.get(model, 0))

    def end(self, model: str, size: int) -> None:
        self.active[model] -= 1
        self._known -= size
