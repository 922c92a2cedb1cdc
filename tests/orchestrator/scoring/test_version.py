import pytest

from evalsweep.orchestrator.scoring.version import SCORING_VERSION, may_score_differently


@pytest.mark.parametrize(
    ("scorer", "corrected"),
    [
        ({"type": "exact"}, False),
        ({"type": "contains", "value": ["a"]}, False),
        ({"type": "contains"}, True),
        ({"type": "number"}, True),
        ({"type": "tool-call"}, False),
        ({"type": "length", "max": 9, "weight": 0.0}, True),
    ],
)
def test_only_a_corrected_scorer_may_have_moved_a_score(scorer, corrected):
    assert may_score_differently([{"type": "json"}, scorer], 1) is corrected
    assert not may_score_differently([scorer], SCORING_VERSION)
    assert may_score_differently([scorer], SCORING_VERSION + 1)
