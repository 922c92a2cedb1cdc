"""The version of the scoring rules. Runs and baselines record it, so that a correction is not taken for a change."""

from collections.abc import Iterable

from evalsweep.providers.records import Json

SCORING_VERSION = 2  # what records none was scored by version 1


def may_score_differently(scorers: Iterable[Json], version: int) -> bool:
    """Whether these scorers' settings could give one output another score under `version` than they do today.

    Pass the cases' own scorers as well as the use case's. What is cut from a live reply as reasoning is not covered."""
    if version >= SCORING_VERSION:
        return version > SCORING_VERSION  # what a later version corrected is not known here
    return any(map(_corrected_in_2, scorers))


def _corrected_in_2(settings: Json) -> bool:
    reads_list_golden = settings.get("type") == "contains" and "value" not in settings
    is_check = settings.get("weight") == 0
    return settings.get("type") in ("multiple-choice", "number", "judge") or reads_list_golden or is_check
