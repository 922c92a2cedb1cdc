"""The options of a run, as the command line and the Python API both give them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from evalsweep.orchestrator.errors import usage
from evalsweep.orchestrator.records.results import Share
from evalsweep.providers.records import Count
from evalsweep.providers.usercode.callables import Callables

LIMIT_FLAGS = ("concurrency", "rpm", "tpm", "retries", "timeout", "patience", "max_cost")
_ON_RESUME = (*LIMIT_FLAGS, "callables", "no_cache", "resume", "cluster", "detach", "no_wait", "explain", "note")
GATE_FLAGS = ("fail_under", "baseline", "tolerance", "strict", "require_noninferior", "metric", "at_least", "at_most")
_EXCLUSIVE = (
    ("use_case", "all_use_cases"),
    ("model", "all_models"),
    ("prompt", "all_prompts"),
    ("fast", "thorough"),
    ("race", "batch"),
    ("race", "shard"),
    *(("stop_early", other) for other in ("race", "batch", "shard", "only_failed")),
    ("batch", "cluster"),
)
Amount = Annotated[float, Meta(gt=0, le=1e300)]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class RunOptions(Struct, frozen=True, kw_only=True):
    """The options of `evals run`. Each field is named after its flag."""

    use_case: list[str] | None = None
    all_use_cases: bool = False
    model: list[str] | None = None
    all_models: bool = False
    prompt: list[str] | None = None
    all_prompts: bool = False
    param: dict[str, list[Any]] | None = None  # each one's values
    var: dict[str, list[Any]] | None = None
    test_case: list[str] | None = None
    tag: list[str] | None = None
    split: str | None = None
    limit: Count | None = None
    fast: bool = False
    thorough: bool = False
    repeat: Annotated[int, Meta(ge=1, le=1000)] | None = None
    only_failed: str | None = None
    concurrency: Count | None = None
    rpm: Amount | None = None
    tpm: Amount | None = None
    retries: Annotated[int, Meta(ge=0)] | None = None
    timeout: Amount | None = None
    patience: Annotated[float, Meta(ge=0, le=1e300)] | None = None
    max_cost: Amount | None = None
    no_cache: bool = False
    fail_under: Share | None = None
    baseline: str | None = None
    tolerance: Share | None = None
    strict: bool = False
    require_noninferior: Share | None = None
    metric: list[str] | None = None
    at_least: dict[str, float] | Literal["none"] | None = None
    at_most: dict[str, float] | Literal["none"] | None = None
    stop_early: bool = False
    race: bool = False
    within: Share | None = None
    batch: bool = False
    no_wait: bool = False
    shard: str | None = None
    cluster: str | None = None
    explain: bool = False
    detach: bool = False
    idempotency_key: str | None = None
    resume: str | None = None
    note: str | None = None
    callables: Callables = {}  # by name; only the Python API has these

    def __post_init__(self) -> None:
        given = self.given(self.__struct_fields__)
        for one, other in _EXCLUSIVE:
            if one in given and other in given:
                raise usage(f"{flag(one)} and {flag(other)} don't go together.", "Leave one of them out.")
        if self.within is not None and not (self.race or self.resume):
            raise usage("--within says when a race ends.", "Add --race.")
        if self.race and set(self.metric or ()) - {"none"}:
            advice = "Leave one of them out. `metrics` in config.yaml reports a metric of the runs of a race."
            raise usage("A race goes by the score, and may drop the run that is best on --metric.", advice)
        if self.no_wait and not (self.batch or self.resume):
            raise usage("--no-wait is for batch jobs.", "Add --batch, or use --detach to run in the background.")
        if self.resume and (fixed := [flag(name) for name in given if name not in _ON_RESUME]):
            message = f"{fixed[0]} would change what a resumed sweep measures."
            raise usage(message, f"Run `evals run --resume {self.resume}`, or start a new sweep.")

    def given(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of the named options that are set."""
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def shard_numbers(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        index, _, count = self.shard.partition("/")
        if not (index.isdecimal() and count.isdecimal() and len(self.shard) < 40 and 1 <= int(index) <= int(count)):
            raise usage(f"'{self.shard}' is not a shard.", "Write I/N with I from 1 to N, such as --shard 1/4.")
        return int(index), int(count)
