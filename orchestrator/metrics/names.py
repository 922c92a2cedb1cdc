"""What a metric's name asks for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from evalsweep.orchestrator.errors import EvalsError, near, usage
from evalsweep.orchestrator.records.summaries import Gate

MOST_METRICS = 100  # of one use case
# Each kind of metric, and what it reads of a trial. `scorer.NAME` reads the source of its own name.
_WHOLE = {
    "score": "score",
    "pass_rate": "pass",
    "macro_mean": "score",
    "macro_f1": "class",
    "micro_f1": "class",
    "cost_per_case": "cost_usd",
    "steps_per_case": "steps",
}
_OF_A_SUBJECT = {"precision": "class", "recall": "class", "f1": "class", "tag": "score", "scorer": None}
_NUMBERED = re.compile(r"(pass[@^])([1-9][0-9]{0,3})|latency_p([1-9][0-9]?(?:\.[0-9])?)_ms")
_EXAMPLES = (*_WHOLE, "pass@2", "pass^2", "latency_p50_ms", "latency_p95_ms", "latency_p99_ms")
_FORMS = "pass@K, pass^K, precision.CLASS, recall.CLASS, f1.CLASS, scorer.NAME, tag.NAME or latency_pN_ms"


@dataclass(frozen=True)
class MetricName:
    """A name such as `macro_f1`, `pass^4` or `tag.refunds`, taken apart."""

    text: str
    kind: str
    source: str  # what it reads of each trial
    subject: str = ""  # the class, tag or scorer
    k: int = 1  # the repeats that it needs
    percentile: float = 0.0

    def __str__(self) -> str:
        return self.text

    @property
    def is_amount(self) -> bool:
        """Latency, cost and steps have no upper end, and less is better. Every other metric runs from 0 to 1."""
        return self.source in ("latency_ms", "cost_usd", "steps")


def parse(text: str) -> MetricName:
    kind, _, subject = text.partition(".")
    if text in _WHOLE:
        return MetricName(text, text, _WHOLE[text])
    if kind in _OF_A_SUBJECT and subject:
        return MetricName(text, kind, _OF_A_SUBJECT[kind] or text, subject)
    if found := _NUMBERED.fullmatch(text):
        if found[1]:
            return MetricName(text, found[1], "pass", k=int(found[2]))
        return MetricName(text, "latency", "latency_ms", percentile=float(found[3]))
    known = [f"{other}.{subject}" for other in _OF_A_SUBJECT] if subject else _EXAMPLES
    advice = f"Use {', '.join(_WHOLE)}, {_FORMS}."
    if text.lower() in ("pass@k", "pass^k"):
        known = [f"{text[:5].lower()}2"]
        advice = f"Put the number of tries in the place of {text[-1]}, as in {known[0]}."
    elif re.fullmatch(r"[\w-]{1,40}", text):
        advice += f" For a scorer of that name, write scorer.{text}."
    raise EvalsError("unknown_metric", f"There is no metric '{text[:80]}'.", advice, alternatives=near(text, known, 3))


class NoValue(Exception):
    """A metric can't be measured on some results. The message is a clause that says why."""


def check(listed: Sequence[str], gate: Gate) -> None:
    """Of a use case's `metrics` and those that its gate names."""
    if len(wanted := {*listed, *gate.metrics()}) > MOST_METRICS:
        raise usage(f"There are {len(wanted):,} metrics, and the limit is {MOST_METRICS}.", "Leave some out.")
    for text in (*listed, *gate.metrics()):
        parse(text)
    for text, limit in (*gate.at_least.items(), *gate.at_most.items()):
        if not (0 <= limit < math.inf if parse(text).is_amount else 0 <= limit <= 1):
            scale = "of 0 or more" if parse(text).is_amount else "from 0 to 1, such as 0.8"
            raise usage(f"{text} can't be held to {limit:g}.", f"Give a number {scale}.")
    for text in gate.at_least.keys() & gate.at_most.keys():
        if gate.at_least[text] > gate.at_most[text]:
            message = f"{text} can't be at least {gate.at_least[text]:g} and at most {gate.at_most[text]:g}."
            raise usage(message, "Correct one of them.")
