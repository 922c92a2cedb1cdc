"""Compares the candidate with the first prompt, from the runs of the test."""

import math

from msgspec.structs import replace

from evalsweep.orchestrator.analysis import pairing
from evalsweep.orchestrator.analysis.paired import Difference
from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.records.optimizations import Change, Optimization
from evalsweep.orchestrator.store.state import SweepState


def change(before: float, after: float, digits: int) -> Change:
    return Change(round(before, digits), round(after, digits), round(after - before, digits))


def fill_in(found: Optimization, state: SweepState) -> None:
    """Where the candidate alone ended in an error it scores 0, as it may be the cause."""
    runs = [run.id for run in state.plan.runs]
    first, new = (pairing.case_scores(state, run) for run in runs)
    errored = [case for case, score in new.items() if score.gap == "errored" and not first[case].gap]
    new |= {case: replace(new[case], gap=None) for case in errored}
    ids, left_out = pairing.in_common([first, new])
    if not ids:
        raise pairing.nothing_in_common(left_out)
    difference = Difference.between(first, new, ids)
    notes = [
        difference.outlook().get("note"),
        f"The candidate scores 0 on {counted(len(errored), 'case')} where it alone had an error." if errored else None,
        f"Left out: {pairing.listed_reasons(left_out)}." if left_out else None,
    ]
    before, after = (sum(scores[case].score for case in ids) / len(ids) for scores in (first, new))
    (usd, tokens), (new_usd, new_tokens) = (_per_call(state, run) for run in runs)
    figures = difference.fields()
    found.verdict, found.delta, found.ci = figures["verdict"], figures["delta"], figures["ci"]
    found.p_value, found.cases, found.score = figures["p_value"], figures["cases"], change(before, after, 4)
    found.cost_per_call_usd = None if usd is None or new_usd is None else change(usd, new_usd, 10)
    found.tokens_per_call = None if tokens is None or new_tokens is None else change(tokens, new_tokens, 1)
    found.note = " ".join(filter(None, notes))


def _per_call(state: SweepState, run: str) -> tuple[float | None, float | None]:
    """The mean price and tokens of the model's calls, cached or not. Each is None if any call's is not known."""
    calls, usd, tokens = 0, 0.0, 0.0
    for _, result in state.results(run):
        if result.status != "error":
            calls += result.steps or 1
            usd += math.nan if result.price_usd is None else result.price_usd
            tokens += result.usage.all_input + result.usage.all_output if result.usage else math.nan
    return _mean(usd, calls), _mean(tokens, calls)


def _mean(total: float, count: int) -> float | None:
    return total / count if count and not math.isnan(total) else None
