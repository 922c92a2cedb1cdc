"""A stored run, read for comparing: its scores, and what its replies cost and took."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evalsweep.orchestrator.analysis import pairing, split_runs
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.intervals import score_interval
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.comparisons import ComparedRun, LatencyPercentiles
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.store import journal
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import ERROR, FAIL, PASS, Spend
from evalsweep.providers.records import Json


class StoredRun:
    """A run with its plan, each case's score, and the way to its results in the journal.

    To save memory, it shares whatever is equal with the run that it is `like`."""

    def __init__(self, summary: RunSummary, state: SweepState, like: "StoredRun | None" = None) -> None:
        self.summary, self.sweep, self.plan = summary, state.sweep, state.plan
        self.tally, self.result_at = state.tallies[summary.id], state.result_at[summary.id]
        self.use_case = self.plan.use_cases[self.tally.run.use_case]
        self.scores: pairing.Scores = pairing.case_scores(state, summary.id, like.scores if like else None)
        self.checks = pairing.check_scores(state, summary.id, self.scores)
        self.positions: dict[str, int] = (
            like.positions
            if like and list(like.scores) == list(self.scores)
            else {case_id: position for position, case_id in enumerate(self.scores)}
        )

    def means_by(self, scorer: str, ids: Sequence[str]) -> Iterator[float]:
        """Each case's mean score from one scorer, or NaN if it has none."""
        means = array("d", [math.nan]) * len(self.positions)
        for position, mean in self.tally.case_means(self.tally.by_scorer[scorer]):
            means[position] = mean
        return (means[self.positions[case_id]] for case_id in ids)

    def cases(self, ids: Sequence[str]) -> Iterator[Case]:
        order = (self.positions[case_id] for case_id in ids)
        return (case for _, case in self.sweep.cases(self.tally.run.use_case, order))

    def results(self, ids: Sequence[str]) -> Iterator[list[Result]]:
        """For each case in turn, the results that its repeats have."""
        return ([entry.result for entry in entries] for entries in self.scored(ids))

    def scored(self, ids: Sequence[str]) -> Iterator[list[journal.Scored]]:
        """As `results`, each with its trace."""
        entries = journal.results_at(self.sweep.journal, (at for case_id in ids for at in self._offsets(case_id)))
        for case_id in ids:
            yield [next(entries) for _ in self._offsets(case_id)]

    def _trials(self, case_id: str) -> slice:
        first = self.positions[case_id] * self.plan.repeat
        return slice(first, first + self.plan.repeat)

    def _offsets(self, case_id: str) -> list[int]:
        return [offset for offset in self.result_at[self._trials(case_id)] if offset]

    def described(self, ids: Sequence[str]) -> ComparedRun:
        """With what these cases cost and took, and no score."""
        run, spend, latencies = self.summary, Spend(), []
        for_user, tool_errors, endings = Spend(), 0, Counter[str | None]()
        for results in self.results(ids):
            for result in results:
                spend.add(result.price_usd)
                if result.user_price_usd is not None:
                    for_user.add(result.user_price_usd)
                if result.status != "error":
                    tool_errors += sum(call.error is not None for call in result.tool_calls)
                    endings[result.stop_reason] += 1
                if result.latency_ms is not None:
                    latencies.append(result.latency_ms)
        return ComparedRun(
            id=run.id,
            model=run.model,
            prompt=run.prompt,
            variant=run.variant,
            status=None if run.status in ("passed", "failed") else run.status,
            partial=run.partial,
            cost_usd=spend.usd,
            latency_ms=_percentiles(sorted(latencies)),
            user_cost_usd=None if run.user_cost_usd is None else for_user.usd,
            max_steps_reached=endings["max_steps"],
            max_turns_reached=endings["max_turns"],
            tool_errors=tool_errors,
        )

    def measure(self, ids: Sequence[str], groups: Sequence[str | None]) -> ComparedRun:
        """With its score too, over these cases alone."""
        scores = [self.scores[case_id].score for case_id in ids]
        low, high = score_interval(scores, groups)
        run = self.described(ids)
        run.score, run.ci = round(math.fsum(scores) / len(ids), 6), (round(low, 4), round(high, 4))
        if (repeat := self.plan.repeat) > 1:
            always = sum(self._passes(case_id) == repeat for case_id in ids)
            run.k, run.flaky = repeat, len(self.flaky(ids))
            run.pass_at_k, run.pass_all_k = round((always + run.flaky) / len(ids), 4), round(always / len(ids), 4)
        return run

    def flaky(self, ids: Sequence[str]) -> list[str]:
        """The cases that passed in only some repeats."""
        return [case_id for case_id in ids if 0 < self._passes(case_id) < self.plan.repeat]

    def failures(self) -> set[str]:
        """The cases with a repeat that failed or ended in an error."""
        return {case_id for case_id in self.scores if {FAIL, ERROR} & set(self.tally.status[self._trials(case_id)])}

    def _passes(self, case_id: str) -> int:
        return self.tally.status[self._trials(case_id)].count(PASS)


def has_steps(result: Result) -> bool:
    """Whether there was more to the trial than one reply."""
    return (result.steps or 1) > 1 or result.stop_reason not in (None, "answered")


def outputs_of(a: Result, b: Result) -> Json:
    """The fields of a `Regression` that say what each run answered."""
    found: Json = {"output_a": a.output, "output_b": b.output}
    if has_steps(a) or has_steps(b):
        found |= {
            "steps_a": a.steps,
            "steps_b": b.steps,
            "stop_reason_a": a.stop_reason,
            "stop_reason_b": b.stop_reason,
        }
    return found


def _percentiles(ordered: list[int]) -> LatencyPercentiles | None:
    """By nearest rank, so each is a latency that was seen."""
    return LatencyPercentiles(*(ordered[math.ceil(len(ordered) * n / 100) - 1] for n in (50, 95))) if ordered else None


def load(
    store: Store, runs: Sequence[RunSummary], split: str | None = None, read: Sequence[SweepState] = ()
) -> list[StoredRun]:
    """Makes them ready to be compared with each other. Reads each sweep once, and keeps only these runs of it.

    With a `split`, they have only its cases. `read` has any sweeps that have been read already."""
    by_sweep = defaultdict(list)
    for run in runs:
        stored = run if run.sweep else store.run(run.id)
        by_sweep[stored.sweep].append(stored)
    found: dict[str, StoredRun] = {}
    states: dict[str | None, SweepState] = {state.plan.id: state for state in read}
    for sweep, together in by_sweep.items():
        state = states.get(sweep) or SweepState(store.sweep_of(together[0]))
        for run in together:
            found[run.id] = StoredRun(run, state, like=next(iter(found.values()), None))
    comparable = pairing.with_checks([(run.scores, run.checks) for run in found.values()])
    for loaded, scores in zip(found.values(), comparable, strict=True):
        cut = split_runs.cut_for(store, loaded.summary, split)
        loaded.scores = {id_: case for id_, case in scores.items() if cut.holds(id_, case.group)} if cut else scores
    return [found[run.id] for run in runs]


def load_pair(store: Store, run_a: str, run_b: str, split: str | None = None) -> list[StoredRun]:
    """By the names that `compare runs` takes."""
    a, b = (store.run(name, prefer_whole=True, split=split) for name in (run_a, run_b))
    if split is None and a.split and b.split and a.split != b.split:
        message = f"Run {a.id} is of the split '{a.split}' and run {b.id} of '{b.split}', so they share no case."
        raise EvalsError(
            "no_common_cases", message, "Compare runs of one split. With MODEL/PROMPT, add `--split NAME`."
        )
    if "dropped" in (a.status, b.status):
        store.index.warn("A race stopped one of these runs when it was behind, so the difference may be overstated.")
    elif stopped := next((run for run in (a, b) if run.status == "stopped"), None):
        advice = f"Finish it with `evals run --resume {stopped.sweep}`."
        store.index.warn(f"Run {stopped.id} was stopped early on its scores, so the test may mislead. {advice}")
    return load(store, [a, b], split)
