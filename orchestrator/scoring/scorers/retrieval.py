"""The scorer for what an app retrieved. Its metrics are those of trec_eval."""

import json
import math
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.base import Scorer, ScorerError, ScoringContext, Verdict
from evalsweep.orchestrator.scoring.scorers.structured import shown
from evalsweep.orchestrator.templates import identifier
from evalsweep.providers.records import Count

Grades = dict[str, float]  # how relevant each id is, above 0


class Retrieval(Scorer, tag="retrieval", kw_only=True):
    """How well the ids of the context's first `k` items meet those that the column `relevant` lists."""

    relevant: str
    metric: Literal["recall", "precision", "mrr", "ndcg"] = "recall"
    k: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.extract is not None:
            raise ValueError("A retrieval scorer reads ids and not text, so it takes no `extract`.")

    @property
    def _name(self) -> str:
        return identifier(self.relevant.removesuffix("@meta"))

    def variables(self) -> frozenset[str]:
        return frozenset([self._name])

    def applies(self, case: Case) -> bool:
        try:
            return bool(self._grades(case))
        except EvalsError:
            return True  # so that `check` reports it

    def check(self, case: Case, root: Path) -> None:
        self._grades(case)

    def _grades(self, case: Case, retrieved: Collection[str] = ()) -> Grades:
        columns = {"expected": case.expected} | case.meta | case.vars | case.written
        where = f"Case '{case.id}', scorer '{self.name or self.type}'"
        name = self.relevant if self.relevant in columns else None
        if not (name := name or next((one for one in columns if identifier(one) == self._name), None)):
            message = f"{where}: there is no column '{self.relevant}'."
            advice = "Name the column that lists the relevant ids. Leave it blank where there are none."
            raise EvalsError("undefined_variable", message, advice, alternatives=near(self.relevant, columns))
        value = columns[name]
        try:
            if name in case.meta and isinstance(value, list) and any(isinstance(one, float) for one in value):
                raise ValueError("an id such as 1.10 needs quotes in a @meta list, or it loses its last zeros")
            return _grades_in(_listed(value, retrieved) if isinstance(value, str) else value)
        except ValueError as error:
            advice = 'List the ids, as in ["a", "b"], or give each a grade, as in {"a": 2, "b": 1}.'
            raise EvalsError("invalid_case", f"{where}: in '{name}', {error}.", advice) from None

    def needs_context(self, case: Case) -> bool:
        return not self.of

    def focused(self, context: ScoringContext) -> ScoringContext:
        if (found := super().focused(context)) is None:
            raise ScorerError(f"the trial has nothing at {self.of}")
        return found

    def _retrieved(self, context: ScoringContext) -> list[str]:
        trace = context.answer.trace
        if (found := context.selected if self.of else trace and trace.context) is None:
            raise ScorerError("the model reported no `context`; an app that retrieved nothing must return []")
        items = found if isinstance(found, list) else [found]
        if not self.of and any(isinstance(item, str) for item in items):
            raise ScorerError("the context has texts, not objects with an `id`; if they are ids, add `of: context`")
        try:
            return [_id(item.get("id") if isinstance(item, dict) else item) for item in items]
        except ValueError:
            advice = "if it goes by another name, select it, as in `of: context[].doc_id`"
            raise ScorerError(f"an item of {self.of or 'the context'} has no `id`; {advice}") from None

    async def measure(self, context: ScoringContext) -> Verdict:
        retrieved = self._retrieved(context)
        grades, top = self._grades(context.case, retrieved), retrieved[: self.k]
        unseen = dict(grades)
        gains = [unseen.pop(one, 0.0) for one in top]  # a repeated id takes a place, and gains nothing
        ranks = [rank for rank, gain in enumerate(gains, 1) if gain]
        score = {
            "recall": len(ranks) / len(grades),
            "precision": len(ranks) / (self.k or len(top) or 1),
            "mrr": 1 / min(ranks, default=math.inf),
            "ndcg": _discounted(gains) / _discounted(sorted(grades.values(), reverse=True)[: self.k]),
        }[self.metric]
        reason = f"{self.metric}{f'@{self.k}' if self.k else ''} {score:.3f}: retrieved {shown(top, 200)}"
        reason += f", missed {shown(list(unseen), 200)}" * bool(unseen)
        doubted = retrieved and grades.keys().isdisjoint(retrieved)
        return Verdict(min(round(score, 12), 1.0), reason, doubt="no_overlap" if doubted else None)


def _discounted(gains: Iterable[float]) -> float:
    return math.fsum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _id(value: Any) -> str:
    """7, "7" and the 7.0 that a spreadsheet or pandas makes of it are one id."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError(f"{shown(value)} is not an id")
    return re.sub(r"\A(\d+)\.0\Z", r"\1", str(value).strip())


def _listed(text: str, retrieved: Collection[str]) -> Any:
    """What a cell holds. It is not split if the whole of it is an id, such as a title with a comma."""
    if (text := text.strip()) in retrieved:
        return [text]
    if text.startswith(("[", "{")):
        return _parsed(text)
    pieces = re.split(r"[,;|\n]", text)
    return pieces if len(pieces) > 1 or not all(re.search(r"\d", word) for word in text.split()) else text.split()


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    """JSON, or YAML, which also reads what Python prints. Numbers stay as written."""
    import yaml

    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        try:
            value = yaml.load(text, yaml.BaseLoader)
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):  # which may stand for any amount
                raise yaml.YAMLError
            return value
        except (yaml.YAMLError, RecursionError):
            raise ValueError(f"{shown(text)} is no list") from None


def _grades_in(value: Any) -> Grades:
    if not isinstance(value, dict):
        items = value if isinstance(value, list) else [value]
        return {_id(item): 1.0 for item in items if item is not None and str(item).strip()}
    try:
        grades = {_id(key): float(grade) for key, grade in value.items()}
    except (TypeError, ValueError, OverflowError):
        grades = {"": math.nan}
    if not all(map(math.isfinite, grades.values())):
        raise ValueError(f"{shown(value)} does not give each id a number")
    return {key: grade for key, grade in grades.items() if grade > 0}
