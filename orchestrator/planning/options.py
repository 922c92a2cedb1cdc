"""What `evals run` was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from evalsweep.orchestrator.errors import usage

PACE_FLAGS = ("concurrency", "rpm", "tpm", "retries", "timeout", "max_cost")
GATE_FLAGS = ("fail_under", "baseline", "tolerance", "strict", "require_noninferior")
_ON_RESUME = (*PACE_FLAGS, "no_cache", "resume", "cluster", "detach", "no_wait", "explain")
_EXCLUSIVE = (
    ("use_case", "all_use_cases"),
    ("model", "all_models"),
    ("prompt", "all_prompts"),
    ("fast", "thorough"),
    ("race", "batch"),
    ("race", "shard"),
    ("batch", "cluster"),
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class RunOptions:
    """A field a flag, under the flag's name."""

    use_case: Sequence[str] | None = None
    all_use_cases: bool = False
    model: Sequence[str] | None = None
    all_models: bool = False
    prompt: Sequence[str] | None = None
    all_prompts: bool = False
    test_case: Sequence[str] | None = None
    tag: Sequence[str] | None = None
    limit: int | None = None
    fast: bool = False
    thorough: bool = False
    repeat: int | None = None
    only_failed: str | None = None
    concurrency: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    retries: int | None = None
    timeout: float | None = None
    max_cost: float | None = None
    no_cache: bool = False
    fail_under: float | None = None
    baseline: str | None = None
    tolerance: float | None = None
    strict: bool = False
    require_noninferior: float | None = None
    race: bool = False
    batch: bool = False
    no_wait: bool = False
    shard: str | None = None
    cluster: str | None = None
    explain: bool = False
    detach: bool = False
    idempotency_key: str | None = None
    resume: str | None = None

    def __post_init__(self) -> None:
        given = self.given([field.name for field in fields(self)])
        for one, other in _EXCLUSIVE:
            if one in given and other in given:
                raise usage(f"{flag(one)} and {flag(other)} don't go together.", "Leave one of them out.")
        if self.no_wait and not (self.batch or self.resume):
            raise usage("--no-wait is for batch jobs.", "Add --batch, or use --detach to run in the background.")
        if self.resume and (fixed := [flag(name) for name in given if name not in _ON_RESUME]):
            message = f"{fixed[0]} would change what a resumed sweep measures."
            raise usage(message, f"Run `evals run --resume {self.resume}`, or start a new sweep.")

    @classmethod
    def among(cls, flags: dict[str, Any]) -> "RunOptions":
        return cls(**{field.name: flags[field.name] for field in fields(cls) if field.name in flags})

    def given(self, names: Sequence[str]) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def shard_numbers(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        index, _, count = self.shard.partition("/")
        if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
            raise usage(f"'{self.shard}' is not a shard.", "Write I/N with I from 1 to N, such as --shard 1/4.")
        return int(index), int(count)
