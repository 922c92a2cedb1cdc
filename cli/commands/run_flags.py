"""The flags of `evals run`, in one dataclass for each panel of its help. `rescore` and `sweep merge` share some."""

from dataclasses import dataclass
from typing import Annotated

from evalsweep.cli.framework.flags import count, limits, positive, seconds, share, split, switch, text

WHAT, CASES, PACE, GATES, PLACE, OUTPUT = (
    "What to run",
    "Which cases",
    "Pace and budget",
    "Gates",
    "How and where",
    "Output",
)
Summary = Annotated[bool, switch("--summary", "Print the envelope alone, with no results.", OUTPUT)]
Output = Annotated[str | None, text("Also write NDJSON, or one document for a .json name.", "FILE", panel=OUTPUT)]
Tags = Annotated[list[str] | None, text("Only cases with one of these tags.", "TAG", panel=CASES)]
Limit = Annotated[int | None, count("Only the first cases.", CASES)]
Note = Annotated[str | None, text("What this sweep is about; `sweep note` changes it.", "TEXT", panel=OUTPUT)]
MaxCost = Annotated[float | None, positive("Never spend more than this.", "USD", PACE)]
NoCache = Annotated[bool, switch("--no-cache", "Call afresh, and store nothing in the cache.", PACE)]


@dataclass
class WhatFlags:
    """The use cases, models and prompt versions to run, or the sweep to resume."""

    use_case: Annotated[list[str] | None, text("By default the only one.", "NAME", panel=WHAT)] = None
    all_use_cases: Annotated[bool, switch("--all-use-cases", "Every use case.", WHAT)] = False
    model: Annotated[list[str] | None, text("A name in evals.yaml, or PROVIDER:MODEL.", "MODEL", panel=WHAT)] = None
    all_models: Annotated[bool, switch("--all-models", "Every model in evals.yaml.", WHAT)] = False
    prompt: Annotated[list[str] | None, text("By default the highest version.", "VERSION", panel=WHAT)] = None
    all_prompts: Annotated[bool, switch("--all-prompts", "Every prompt version.", WHAT)] = False
    param: Annotated[list[str] | None, text("A run for each value of this param.", "NAME=A,B", panel=WHAT)] = None
    var: Annotated[list[str] | None, text("A run for each value of this variable.", "NAME=A,B", panel=WHAT)] = None
    resume: Annotated[str | None, text("Finish this sweep, and retry its errors.", "SWEEP", panel=WHAT)] = None

    def __post_init__(self) -> None:
        self.use_case, self.model, self.prompt = split(self.use_case), split(self.model), split(self.prompt)


@dataclass
class CaseFlags:
    """Which test cases to run, and how many times each."""

    test_case: Annotated[list[str] | None, text("Only these cases.", "ID", panel=CASES)] = None
    tag: Tags = None
    split: Annotated[str | None, text("Only the cases of this split, such as dev.", "NAME", panel=CASES)] = None
    limit: Limit = None
    fast: Annotated[bool, switch("--fast", "A fixed sample of 20 cases.", CASES)] = False
    thorough: Annotated[bool, switch("--thorough", "Three repeats of each case.", CASES)] = False
    repeat: Annotated[int | None, count("Repeats of each case.", CASES, most=1000)] = None
    only_failed: Annotated[str | None, text("Call afresh what failed in this run.", "RUN", panel=CASES)] = None


@dataclass
class PaceFlags:
    """Limits on how fast calls are made, and on what they may cost."""

    concurrency: Annotated[int | None, count("The most calls at once to a model.", PACE)] = None
    rpm: Annotated[float | None, positive("The most requests a minute to a model.", "N", PACE)] = None
    tpm: Annotated[float | None, positive("The most tokens a minute to a model.", "N", PACE)] = None
    retries: Annotated[int | None, count("Retries of a failed call; by default 8.", PACE, least=0)] = None
    timeout: Annotated[float | None, positive("Seconds for one attempt; by default 600.", "SECONDS", PACE)] = None
    patience: Annotated[float | None, seconds("How long to wait out an outage; by default 600.", PACE)] = None
    max_cost: MaxCost = None
    no_cache: NoCache = False


@dataclass
class GateFlags:
    """The conditions that a run must meet for the command to exit 0."""

    fail_under: Annotated[float | None, share("Exit 3 if a run scores under this.", GATES)] = None
    baseline: Annotated[
        str | None, text("Exit 3 if a run is significantly worse than this.", "RUN|NAME", panel=GATES)
    ] = None
    tolerance: Annotated[float | None, share("A drop from the baseline that is no failure.", GATES)] = None
    strict: Annotated[bool, switch("--strict", "Fail if any case of the baseline regressed.", GATES)] = False
    require_noninferior: Annotated[
        float | None, share("Fail unless a drop of this size is ruled out.", GATES, "MARGIN")
    ] = None
    at_least: Annotated[list[str] | None, text("Exit 3 if this metric is under X.", "NAME=X", panel=GATES)] = None
    at_most: Annotated[list[str] | None, text("Exit 3 if this metric is over X.", "NAME=X", panel=GATES)] = None
    metric: Annotated[
        list[str] | None, text("Report this metric, and test the baseline on it.", "NAME", panel=GATES)
    ] = None

    def __post_init__(self) -> None:
        self.at_least, self.at_most = limits("--at-least", self.at_least), limits("--at-most", self.at_most)


@dataclass
class PlaceFlags:
    """How and where the calls are made: in a race, a batch job, a shard, a cluster or the background."""

    stop_early: Annotated[bool, switch("--stop-early", "Stop once the baseline's verdict is clear.", GATES)] = False
    race: Annotated[bool, switch("--race", "Drop a run once another has beaten it.", PLACE)] = False
    within: Annotated[float | None, share("End the race once a run is this near the best.", PLACE)] = None
    batch: Annotated[bool, switch("--batch", "Use the provider's half-price batch API.", PLACE)] = False
    no_wait: Annotated[bool, switch("--no-wait", "Leave batch jobs for --resume to collect.", PLACE)] = False
    shard: Annotated[str | None, text("Run one of N stable parts of the cases.", "I/N", panel=PLACE)] = None
    cluster: Annotated[str | None, text("A Dask scheduler's address, or `local`.", "ADDRESS", panel=PLACE)] = None
    detach: Annotated[bool, switch("--detach", "Return the sweep's id, and go on in the background.", PLACE)] = False
    idempotency_key: Annotated[str | None, text("The same key gives the same sweep.", "KEY", panel=PLACE)] = None


@dataclass
class OutputFlags:
    """What is printed, and the file that gets a copy."""

    explain: Annotated[bool, switch("--explain", "A dry run, with settings' sources and a request.", OUTPUT)] = False
    summary: Summary = False
    output: Output = None
    note: Note = None
