"""Warnings about scores that may say more about the prompt or the scorer than about the answers."""

from collections.abc import Iterator, Mapping

from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.results import Doubt
from evalsweep.orchestrator.records.summaries import RunSummary

MANY_UNPARSED = 0.1  # of a run's scored outputs


def warnings(runs: list[RunSummary], counts: Mapping[Doubt, int]) -> Iterator[str]:
    """`counts` says how many of all the runs' results have each doubt."""
    for run in runs:
        scored = run.passed + run.failed
        if run.unparsed > max(1, MANY_UNPARSED * scored) or 0 < run.unparsed == scored:
            yield (
                f"Run {run.id} ({variants.listed(run)}) has {run.unparsed:,} of {scored:,} outputs unparsed: no "
                "answer was found in them. That is a fault of the prompt or the scorer, not a wrong answer. Ask for a "
                "last line such as `Answer: …`, or set the scorer's `extract`."
            )
    if count := counts.get("not_found"):
        yield (
            f"In {count:,} of the results, a scorer's `of` found nothing, which is a fail. If the path is at fault, "
            "`evals query results --fields messages,state,context` shows what a trial holds."
        )
    if 0 < counts.get("no_overlap", 0) == sum(run.passed + run.failed for run in runs):
        yield "In every result, no retrieved id was a relevant one. Check that both sides write their ids alike."
    if count := counts.get("typography"):
        yield (
            f"Only the style of quotes, hyphens or spaces decided {count:,} of the results. "
            "To overlook it, give the scorer `normalize: typography`."
        )
    if count := counts.get("list_golden"):
        yield (
            f"In {count:,} of the results, a golden that is a list was compared as JSON text with an output that is no "
            "list. If it lists the accepted answers, name its column `expected@any`."
        )
