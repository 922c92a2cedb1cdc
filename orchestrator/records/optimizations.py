"""What a search for a better prompt came to."""

from typing import Literal

from msgspec import Struct


class Change(Struct):
    """A figure under the first prompt, and under the candidate."""

    before: float
    after: float
    delta: float


class Optimization(Struct, omit_defaults=True, kw_only=True):
    """The candidate prompt against the first one, on test cases that had no part in choosing it."""

    use_case: str
    model: str
    prompt: str  # the version that the search began with
    version: str
    verdict: Literal["better", "worse", "inconclusive"]
    delta: float | None  # the candidate's score less the first prompt's; None if no candidate was tested
    ci: tuple[float, float] | None
    p_value: float | None = None
    cases: int = 0
    score: Change | None = None
    dev_score: Change | None = None  # on the cases that chose the candidate, so it flatters
    cost_per_call_usd: Change | None  # None if that is not known
    tokens_per_call: Change | None = None
    written: bool
    content: str | None  # the candidate, as its file would hold it
    proposals: int
    refused: int = 0  # proposals that broke a rule, and were never run
    calls: int
    cost_usd: float | None
    sweep: str | None = None  # of the test
    prompts_tried: int | None = None  # on the test split, so far
    note: str


class OptimizationPlan(Struct, omit_defaults=True, kw_only=True):
    """What a search would do, for a dry run."""

    use_case: str
    model: str
    prompt: str
    version: str
    message: int  # the one to rewrite, counted from 1
    dev_cases: int
    test_cases: int
    warnings: list[str] = []
