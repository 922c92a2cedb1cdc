"""Adds up one run's results, in a few bytes a trial."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import get_args

from evalsweep.orchestrator.intervals import score_interval
from evalsweep.orchestrator.records.results import Answer, Doubt, Result
from evalsweep.orchestrator.records.summaries import RunStatus, RunSummary, Slice
from evalsweep.orchestrator.store.journal import Role, Stopped
from evalsweep.orchestrator.store.plan import Plan, RunPlan

STATUSES = ("pending", "pass", "fail", "error", "unscored", "elsewhere")
PENDING, PASS, FAIL, ERROR, UNSCORED, ELSEWHERE = range(len(STATUSES))  # elsewhere: in another shard
_CACHED, _TRUNCATED = 1, 2
_DOUBTS: dict[Doubt, int] = {doubt: 4 << place for place, doubt in enumerate(get_args(Doubt))}


@dataclass
class Grouping:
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

    def __init__(self, plan: Plan, run: RunPlan, grouping: Grouping) -> None:
        self.plan, self.run, self.grouping = plan, run, grouping
        size = plan.use_cases[run.use_case].cases * plan.repeat
        self.status = bytearray(size)
        self.scores = array("d", [math.nan]) * size
        self.only_checked = bytearray(size)  # 1 where a trial passed its checks of weight 0, and nothing measured it
        self._marks = bytearray(size)
        self.by_scorer: defaultdict[str, array[float]] = defaultdict(lambda: array("d", [math.nan]) * size)
        self.model_ids: set[str] = set()
        self.spend, self.judge_spend, self.user_spend = Spend(), Spend(), Spend()
        self.spends = {"model": self.spend, "judge": self.judge_spend, "user": self.user_spend}
        self.price = Spend()  # of all three's replies, as if none had come from the cache
        self.limits_reached: Counter[str] = Counter()
        self.tools_worked: Counter[str] = Counter()  # calls, by tool
        self.tools_failed: Counter[str] = Counter()
        self.last_tool_errors: dict[str, str] = {}
        self.abandoned_calls = 0
        self.failed_calls = 0  # errors with no output, even those that a resume has mended
        self.dropped = self.reopened = False
        self.stop: Stopped | None = None
        for position in grouping.elsewhere:
            self.status[position * plan.repeat : (position + 1) * plan.repeat] = [ELSEWHERE] * plan.repeat

    def add(self, trial: int, result: Result) -> None:
        self.status[trial] = STATUSES.index(result.status)
        self._marks[trial] = _CACHED * result.cached | _TRUNCATED * (result.finish_reason == "length")
        self.only_checked[trial] = result.status == "unscored" and bool(result.scores)
        self.failed_calls += result.status == "error" and result.output is None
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

    def pay(self, role: Role, answer: Answer) -> None:
        self.spends[role].add(answer.spent_usd)
        self.price.add(answer.price_usd)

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
        status = self.status[trial]
        return not self.dropped and (status == ERROR or (status == PENDING and not self.stop))

    @property
    def stopped(self) -> Stopped | None:
        """Its early stop, unless the calls in flight finished it all the same."""
        return self.stop if self.stop and PENDING in self.status else None

    @property
    def is_cut_off(self) -> bool:
        """Whether a rule has ended it, so that its pending trials are not waited for."""
        return self.dropped or self.stop is not None

    @property
    def saved_calls(self) -> int:
        return self.status.count(PENDING) if self.is_cut_off else 0

    @property
    def saved_usd(self) -> float | None:
        """What the trials that were saved would have cost, at the mean price of those that were scored."""
        if not (saved := self.saved_calls):
            return 0.0
        scored = len(self.status) - saved - self.status.count(ERROR)
        return None if self.price.usd is None or not scored else saved * self.price.usd / scored

    def case_means(self, scores: "array[float] | None" = None) -> Iterator[tuple[int, float]]:
        """Each scored case's position and its mean over repeats."""
        scores, repeat = scores or self.scores, self.plan.repeat
        if repeat == 1:
            yield from (pair for pair in enumerate(scores) if not math.isnan(pair[1]))
            return
        for start in range(0, len(scores), repeat):
            if known := [score for score in scores[start : start + repeat] if not math.isnan(score)]:
                yield start // repeat, sum(known) / len(known)

    def _pass_all(self) -> float | None:
        """pass^k, where k is the number of repeats."""
        repeat, always, cases = self.plan.repeat, 0, 0
        for start in range(0, len(self.status), repeat):
            passed, failed = (self.status.count(status, start, start + repeat) for status in (PASS, FAIL))
            always += passed == repeat
            cases += (
                passed + failed > 0 and passed + failed + self.only_checked.count(1, start, start + repeat) == repeat
            )
        return round(always / cases, 6) if cases else None

    def _run_status(self, running: bool) -> RunStatus:
        if self.dropped:
            return "dropped"
        if PENDING in self.status and not self.stop:
            return "running" if running else "interrupted"
        if ERROR in self.status:
            return "running" if running else "error"
        if self.stopped:
            return "stopped"
        return "failed" if FAIL in self.status else "passed"

    def summary(self, running: bool) -> RunSummary:
        means, groups = array("d"), []
        by_tag: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        for position, mean in self.case_means():
            means.append(mean)
            groups.append(self.grouping.groups[position])
            for tag in self.grouping.tags[position]:
                by_tag[tag].append(mean)
        low, high = score_interval(means, groups) if means else (0.0, 0.0)
        marks, use_case = Counter(self._marks), self.plan.use_cases[self.run.use_case]
        summary = RunSummary(
            id=self.run.id,
            use_case=use_case.name,
            model=self.plan.model_name(self.run),
            prompt=self.run.prompt,
            variant=self.run.variant,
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
            split=use_case.split.name if use_case.split else None,
            prompts_tried=use_case.prompts_tried,
            partial=use_case.partial or self.dropped or bool(self.stopped) or self.plan.shard is not None,
            stopped_after=self.stopped.cases if self.stopped else None,
            by_scorer={
                name: _slice(array("d", (mean for _, mean in self.case_means(scores))))
                for name, scores in self.by_scorer.items()
            },
            by_tag={tag: _slice(by_tag[tag]) for tag in sorted(by_tag)},
            model_ids=sorted(self.model_ids),
        )
        if self.plan.repeat > 1:
            summary.k, summary.pass_all_k = self.plan.repeat, self._pass_all()
        if self.judge_spend.calls:
            summary.judge_cost_usd = self.judge_spend.usd
        if self.user_spend.calls:
            summary.user_cost_usd = self.user_spend.usd
        return summary


def _having(marks: Counter[int], bit: int) -> int:
    return sum(count for mark, count in marks.items() if mark & bit)


def _slice(means: "array[float]") -> Slice:
    return Slice(round(math.fsum(means) / len(means), 6), len(means))
