"""Adds up one run's results, in a few bytes a trial."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import get_args

from evalsweep.orchestrator.intervals import score_interval
from evalsweep.orchestrator.records.results import Doubt, Result
from evalsweep.orchestrator.records.summaries import RunStatus, RunSummary, Slice
from evalsweep.orchestrator.store.plan import Plan, RunPlan

STATUSES = ("pending", "pass", "fail", "error", "unscored", "elsewhere")
PENDING, PASS, FAIL, ERROR, UNSCORED, ELSEWHERE = range(len(STATUSES))  # elsewhere: in another shard
_CACHED, _TRUNCATED = 1, 2
_DOUBTS: dict[Doubt, int] = {doubt: 4 << place for place, doubt in enumerate(get_args(Doubt))}


@dataclass
class Labels:
    """The group and tags of each case in a snapshot, and the cases that another shard runs."""

    groups: list[str | None] = field(default_factory=list)
    tags: list[tuple[str, ...]] = field(default_factory=list)
    elsewhere: list[int] = field(default_factory=list)


@dataclass
class Spend:
    """A sum that is unknown as soon as one of its parts is."""

    known: float = 0.0
    calls: int = 0
    unpriced: int = 0

    def add(self, usd: float | None) -> None:
        self.calls += 1
        self.unpriced += usd is None
        self.known += usd or 0.0

    @property
    def usd(self) -> float | None:
        return None if self.unpriced or not self.calls else round(self.known, 10)


def known_part(spends: list[Spend]) -> float | None:
    """What is known to have been spent, where the whole is not."""
    known = round(sum(spend.known for spend in spends), 10)
    return known if known and any(spend.unpriced for spend in spends) else None


class Tally:
    """The status and score of each of a run's trials."""

    def __init__(self, plan: Plan, run: RunPlan, labels: Labels) -> None:
        self.plan, self.run, self.labels = plan, run, labels
        size = plan.use_cases[run.use_case].cases * plan.repeat
        self.status = bytearray(size)
        self.scores = array("d", [math.nan]) * size
        self.only_checked = bytearray(size)  # 1 where a trial passed its checks of weight 0, and nothing measured it
        self._marks = bytearray(size)
        self.by_scorer: defaultdict[str, array[float]] = defaultdict(lambda: array("d", [math.nan]) * size)
        self.model_ids: set[str] = set()
        self.spend, self.judge_spend, self.user_spend = Spend(), Spend(), Spend()
        self.limits_reached: Counter[str] = Counter()
        self.tools_worked: Counter[str] = Counter()  # calls, by tool
        self.tools_failed: Counter[str] = Counter()
        self.last_tool_errors: dict[str, str] = {}
        self.abandoned_calls = 0
        self.dropped = False
        for position in labels.elsewhere:
            self.status[position * plan.repeat : (position + 1) * plan.repeat] = [ELSEWHERE] * plan.repeat

    def add(self, trial: int, result: Result) -> None:
        self.status[trial] = STATUSES.index(result.status)
        self._marks[trial] = _CACHED * result.cached | _TRUNCATED * (result.finish_reason == "length")
        self.only_checked[trial] = result.status == "unscored" and bool(result.scores)
        if result.status != "error" and (result.tool_calls or result.stop_reason != "answered"):
            self._add_steps(result)  # an error may be followed by another result, and would count twice
        if result.model_id:
            self.model_ids.add(result.model_id)
        if result.score is not None:
            self.scores[trial] = result.score
            for name, mean in result.by_scorer().items():
                self.by_scorer[name][trial] = mean
            for score in result.scores:
                if score.doubt:
                    self._marks[trial] |= _DOUBTS[score.doubt]

    def _add_steps(self, result: Result) -> None:
        self.limits_reached[result.stop_reason or ""] += 1
        for call in result.tool_calls:
            if call.error is not None:
                self.tools_failed[call.name] += 1
                self.last_tool_errors[call.name] = call.error[:200]
            elif call.is_answered:
                self.tools_worked[call.name] += 1

    def doubts(self) -> Counter[Doubt]:
        """How many results have each."""
        marks = Counter(self._marks)
        return Counter({doubt: _having(marks, bit) for doubt, bit in _DOUBTS.items()})

    @property
    def known_usd(self) -> float:
        """What the model, the judges and the simulated user have cost, where that is known."""
        return self.spend.known + self.judge_spend.known + self.user_spend.known

    def was_bought(self, trial: int) -> bool:
        """Whether a finished trial ran to its end, and not wholly from the cache."""
        return self.status[trial] != ERROR and not self._marks[trial] & _CACHED

    def to_do(self, trial: int) -> bool:
        return not self.dropped and self.status[trial] in (PENDING, ERROR)

    def case_means(self, scores: "array[float] | None" = None) -> Iterator[tuple[int, float]]:
        """Each scored case's position and its mean over repeats."""
        scores, repeat = scores or self.scores, self.plan.repeat
        if repeat == 1:
            yield from (pair for pair in enumerate(scores) if not math.isnan(pair[1]))
            return
        for start in range(0, len(scores), repeat):
            if known := [score for score in scores[start : start + repeat] if not math.isnan(score)]:
                yield start // repeat, sum(known) / len(known)

    def _run_status(self, running: bool) -> RunStatus:
        if self.dropped:
            return "dropped"
        if PENDING in self.status:
            return "running" if running else "interrupted"
        if ERROR in self.status:
            return "running" if running else "error"
        return "failed" if FAIL in self.status else "passed"

    def summary(self, running: bool) -> RunSummary:
        means, groups = array("d"), []
        by_tag: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        for position, mean in self.case_means():
            means.append(mean)
            groups.append(self.labels.groups[position])
            for tag in self.labels.tags[position]:
                by_tag[tag].append(mean)
        low, high = score_interval(means, groups) if means else (0.0, 0.0)
        marks, use_case = Counter(self._marks), self.plan.use_cases[self.run.use_case]
        summary = RunSummary(
            id=self.run.id,
            use_case=use_case.name,
            model=self.run.model,
            prompt=self.run.prompt,
            status=self._run_status(running),
            score=_slice(means).score if means else None,
            ci=(round(low, 4), round(high, 4)) if means else None,
            passed=self.status.count(PASS),
            failed=self.status.count(FAIL),
            errors=self.status.count(ERROR),
            unscored=self.status.count(UNSCORED),
            cached=_having(marks, _CACHED),
            cost_usd=self.spend.usd,
            known_cost_usd=known_part([self.spend]),
            pending=0 if self.dropped else self.status.count(PENDING),
            truncated=_having(marks, _TRUNCATED),
            unparsed=_having(marks, _DOUBTS["unparsed"]),
            abandoned_calls=self.abandoned_calls,
            max_steps_reached=self.limits_reached["max_steps"],
            max_turns_reached=self.limits_reached["max_turns"],
            tool_errors=self.tools_failed.total(),
            partial=use_case.partial or self.dropped or self.plan.shard is not None,
            split=use_case.split.name if use_case.split else None,
            prompts_tried=use_case.prompts_tried,
            by_scorer={
                name: _slice(array("d", (mean for _, mean in self.case_means(scores))))
                for name, scores in self.by_scorer.items()
            },
            by_tag={tag: _slice(by_tag[tag]) for tag in sorted(by_tag)},
            model_ids=sorted(self.model_ids),
        )
        if self.judge_spend.calls:
            summary.judge_cost_usd = self.judge_spend.usd
        if self.user_spend.calls:
            summary.user_cost_usd = self.user_spend.usd
        return summary


def _having(marks: Counter[int], bit: int) -> int:
    return sum(count for mark, count in marks.items() if mark & bit)


def _slice(means: "array[float]") -> Slice:
    return Slice(round(math.fsum(means) / len(means), 6), len(means))
