"""The version of the scoring rules. Runs and baselines record it, so that a correction is not taken for a change."""

from collections.abc import Iterable

from evalsweep.orchestrator.records.results import Result
from evalsweep.providers.reasoning import answer_only
from evalsweep.providers.records import Json, ModelSpec, Reply
from evalsweep.providers.vendors import VENDORS

SCORING_VERSION = 2  # what records none was scored by version 1


def may_score_differently(scorers: Iterable[Json], version: int) -> bool:
    """Whether these scorers' settings could give one output another score under `version` than they do today.

    Pass the cases' own scorers as well as the use case's."""
    if version >= SCORING_VERSION:
        return version > SCORING_VERSION  # what a later version corrected is not known here
    return any(map(_corrected_in_2, scorers))


def _corrected_in_2(settings: Json) -> bool:
    reads_list_golden = settings.get("type") == "contains" and "value" not in settings
    is_check = settings.get("weight") == 0
    return settings.get("type") in ("multiple-choice", "number", "judge") or reads_list_golden or is_check


def may_read_differently(results: Iterable[Result], spec: ModelSpec, version: int) -> bool:
    """Whether `version` could have cut other text from these replies as reasoning, which would move any scorer.

    Version 1 knew only `<think>`. A result does not record how its reasoning was marked, so all reasoning counts."""
    if version > 1 or spec.provider not in VENDORS:
        return False
    return any(
        result.reasoning or "think>" in output or answer_only(Reply(output, model=result.model_id), spec).text != output
        for result in results
        if (output := result.output) is not None
    )
