"""What checking a judge against labels gives: their agreement, and scores that the labels correct."""

from msgspec import Struct

from evalsweep.orchestrator.records.comparisons import Verdict
from evalsweep.providers.records import Json

Interval = tuple[float, float]
WIDTH = 0.1  # of the interval that further labels are counted for, unless another is asked for


class Agreement(Struct, omit_defaults=True, kw_only=True):
    """How two sets of verdicts on the same outputs agree. A figure is None where the outputs can't tell it."""

    labels: int  # outputs that have both verdicts
    agreement: float | None
    agreement_ci: Interval | None
    kappa: float | None  # Cohen's: 0 is what chance would give, and 1 is perfect
    kappa_ci: Interval | None


class LabellerPair(Agreement, kw_only=True):
    """Two labellers' agreement, which is about the most that a judge's can be."""

    a: str
    b: str


class JudgeChange(Struct, kw_only=True):
    """Whether a judge agrees with the labels more often than an earlier one did on the same outputs."""

    run: str  # the earlier one
    labels: int
    agreement: float | None  # the earlier judge's, as is `kappa`
    kappa: float | None
    delta: float  # in agreement
    ci: Interval
    p_value: float
    verdict: Verdict
    improved: int
    regressed: int


class CorrectedScore(Struct, omit_defaults=True, kw_only=True):
    """The pass rate that labelling every result would give."""

    score: float
    ci: Interval
    uncorrected: float | None  # the pass rate that the judge gave
    labels: int  # from a random draw
    model_labels: int = 0  # of those, how many only a model gave
    skipped: int = 0  # drawn, but not labelled
    width: float
    more_labels: int | None  # for an interval of that width. None if it takes more cases, and not only more labels.


class Disagreement(Struct, omit_defaults=True, kw_only=True):
    """An output that the judge passed and the labellers failed, or the other way round."""

    case: str
    repeat: int
    label: str
    judge: str
    reason: str  # the judge's
    by: list[str]
    note: str = ""  # the labellers'
    expected: str | None
    output: str


class JudgeCheck(Agreement, kw_only=True):
    """A run's verdicts against its labels. The fields are those of `evals compare labels`."""

    run: str
    scorer: str | None = None
    true_positive_rate: float | None  # the share of outputs labelled `pass` that the judge passed
    true_positive_rate_ci: Interval | None
    true_negative_rate: float | None
    true_negative_rate_ci: Interval | None
    false_passes: int
    false_fails: int
    model_labels: int = 0  # outputs that only a model labelled
    disputed: int = 0  # outputs on which the labellers are evenly split, and that `labels` leaves out
    corrected: CorrectedScore | None
    note: str  # why there is no corrected score, or what would narrow its interval
    labellers: list[LabellerPair] = []
    previous: JudgeChange | None = None
    disagreements: list[Disagreement] = []  # if they were asked for
    warnings: list[str] = []


class Outcome(Struct, kw_only=True):
    """Run B's score less run A's, and what follows from it."""

    delta: float
    ci: Interval
    verdict: Verdict


class CorrectedDifference(Outcome, kw_only=True):
    """The difference that labelling every result of both runs would give."""

    width: float
    more_labels: int | None  # in each run, for an interval of that width. None if it takes more cases.


class LabelledRun(Struct, omit_defaults=True, kw_only=True):
    """One side of a corrected comparison. Its figures are over the cases that were compared."""

    id: str
    model: str
    prompt: str
    variant: Json = {}
    score: float | None  # corrected, if the run has labels from a draw
    ci: Interval | None
    labels: int


class CorrectedComparison(Struct, omit_defaults=True, kw_only=True):
    """Whether run B is better or worse than run A by their labels: `evals compare runs --corrected`.

    `delta`, `ci` and `verdict` repeat those of `corrected`, so that what reads a comparison gets the corrected one."""

    use_case: str
    split: str | None = None
    cases: int
    delta: float | None
    ci: Interval | None
    verdict: Verdict | None
    corrected: CorrectedDifference | None
    uncorrected: Outcome
    note: str
    left_out: dict[str, int]
    a: LabelledRun
    b: LabelledRun
    warnings: list[str] = []
