"""A sweep's plan: all that is needed to run it, whatever happens to the workspace later."""

import os
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from evalsweep.orchestrator.records.agents import SimulatedUser, ToolSpec
from evalsweep.orchestrator.records.cases import Case, Prompt, digest
from evalsweep.orchestrator.records.results import Share
from evalsweep.orchestrator.records.splits import CaseSplit
from evalsweep.orchestrator.records.summaries import Gate
from evalsweep.providers.records import CALLABLE, Json, ModelSpec, Tool


def new_id(letter: Literal["s", "r"]) -> str:
    """Random, so that a few characters are a unique prefix. The letter keeps it from looking like a number."""
    return letter + os.urandom(5).hex()


def now() -> str:
    return timestamp(datetime.now(UTC))


def timestamp(moment: datetime) -> str:
    """Of one length and zone, so that times sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class RunLimits(Struct, kw_only=True):
    """The settings that a resume may change, as they alter no result."""

    concurrency: int | None = None  # these three override every model's own
    rpm: float | None = None
    tpm: float | None = None
    retries: int = 8
    last_try: bool = False  # one attempt more at the end, which is made unless the user has set `retries`
    timeout: float = 600.0
    patience: float = 600.0
    max_cost: float | None = None
    cache: bool = True
    cache_days: float = 30.0


class UseCasePlan(Struct, omit_defaults=True, kw_only=True):
    """A use case's settings as they stood when the sweep was planned."""

    name: str
    cases: int  # how many the snapshot holds
    content: str  # a digest of the snapshot
    prompts: dict[str, Prompt]
    scorers: list[Json] = []
    tools: list[Tool] = []
    schema: Json | None = None
    partial: bool = False
    metrics: list[str] = []  # those of its summaries, the gate's among them
    gate: Gate | None = None
    baseline: Json | None = None  # the gate's baseline as it stood when the sweep began
    tool_specs: list[ToolSpec] = []  # `tools` in full, if any of them is answered or writes
    max_steps: int | None = None
    user: SimulatedUser | None = None
    multi_step: bool = False  # some of its cases are
    split: CaseSplit | None = None  # the one that its cases were taken from
    prompts_tried: int | None = None  # on the test split, by this sweep and those before it

    def set_tools(self, specs: list[ToolSpec]) -> None:
        self.tools = [spec.offered() for spec in specs]
        self.tool_specs = specs if any(spec.is_answered or spec.writes for spec in specs) else []

    def tools_for(self, case: Case) -> dict[str, ToolSpec]:
        """The tools that the model is offered for this case, by name."""
        specs = self.tool_specs or [ToolSpec(**asdict(tool)) for tool in self.tools]
        known = {spec.name: spec for spec in specs}
        if case.tools is None:
            return known
        own = (known.get(one) if isinstance(one, str) else one for one in case.tools)
        return {spec.name: spec for spec in own if spec}

    def writers_for(self, case: Case) -> list[str]:
        """The names of the case's tools that are marked `writes`."""
        return (
            [name for name, spec in self.tools_for(case).items() if spec.writes]
            if self.tool_specs or case.tools
            else []
        )

    def retrievers_for(self, case: Case) -> list[str]:
        """The names of the case's tools that are marked `retrieves`."""
        return [name for name, spec in self.tools_for(case).items() if spec.retrieves]

    def is_multi_step(self, case: Case) -> bool:
        """Whether a trial of this case may need more than one reply."""
        if self.user or case.turns:
            return True
        return bool(self.tool_specs or case.tools) and any(spec.is_answered for spec in self.tools_for(case).values())

    def baseline_scores(self) -> Json | None:
        """What tells one baseline from another. The rest depends on the version and the store that it was read with."""
        if not self.baseline:
            return None
        runs = {run["run"]: {case: entry[0] for case, entry in run["cases"].items()} for run in self.baseline["runs"]}
        return {"name": self.baseline["name"], "runs": runs}


class RunPlan(Struct, omit_defaults=True):
    """One model with one prompt on one use case."""

    id: str
    use_case: int  # a position in `Plan.use_cases`
    model: str  # a key of `Plan.models`, where each set of `params` has its own. People see `Plan.model_name`
    prompt: str
    source: str | None = None  # where its outputs came from, if it calls no model
    params: Json = {}  # these two are a grid's
    vars: Json = {}

    @property
    def variant(self) -> Json:
        return self.params | self.vars


class Plan(Struct, omit_defaults=True, kw_only=True):
    """What a sweep asks, of which models, and how the replies are scored."""

    format: int
    id: str
    started_at: str
    git_commit: str | None
    git_dirty: bool = False
    use_cases: list[UseCasePlan]
    models: dict[str, ModelSpec]
    runs: list[RunPlan]
    repeat: int
    limits: RunLimits = field(name="pace")
    files: dict[str, str] = {}  # the text of the scorers' and targets' own files
    judges: list[str] = []  # the models that scorers ask
    race: bool = False
    within: Share | None = None  # the race ends once a run is known to be this near the best
    stop_early: bool = False
    batch: bool = False
    shard: tuple[int, int] | None = None  # counted from 1
    imported: bool = False  # from elsewhere, so never run here
    merged_from: list[str] = []  # the sweeps of its shards, whose trials it holds once more
    scoring: int = 1  # the version of the scoring rules when the sweep began
    scorer_files: dict[str, dict[str, str]] = {}  # by use case, a digest of each file that its scores depend on
    only_failed: str | None = None  # the run whose failures are this sweep's cases
    note: str | None = None  # as it was first given; `SweepFolder.note` has any later one

    @property
    def shards(self) -> int:
        """Each takes this share of the configured limits and the budget."""
        return self.shard[1] if self.shard else 1

    def run(self, run_id: str) -> RunPlan:
        return next(run for run in self.runs if run.id == run_id)

    def model_name(self, run: RunPlan) -> str:
        return self.models[run.model].variant_of or run.model

    def variants(self) -> Json:
        """The field of a `start` event that gives each run's variant, or nothing if there is no grid."""
        by_run = {run.id: run.variant for run in self.runs if run.variant}
        return {"variants": by_run} if by_run else {}

    def called_models(self) -> list[str]:
        live = [run for run in self.runs if not run.source]
        users = (user.model for run in live if (user := self.use_cases[run.use_case].user))
        return list(dict.fromkeys([*(run.model for run in live), *self.judges, *users]))

    def callables(self) -> list[str]:
        """The names of the models, scorers and tools that were handed to the Python API as callables."""
        models = [
            self.models[name].variant_of or name
            for name in self.called_models()
            if self.models[name].provider == CALLABLE
        ]
        scorers = (one["function"] for case in self.use_cases for one in case.scorers if one["type"] == CALLABLE)
        specs = (spec for run in self.runs if not run.source for spec in self.use_cases[run.use_case].tool_specs)
        tools = (spec.function for spec in specs if spec.function and spec.function.startswith(f"{CALLABLE}:"))
        return list(dict.fromkeys([*models, *scorers, *tools]))

    def resume_command(self, max_cost: float | None = None) -> str:
        """How to continue the sweep, for a suggestion."""
        if self.callables():
            cap = "" if max_cost is None else f", max_cost={max_cost:g}"
            return f"`evalsweep.run(resume='{self.id}'{cap}, ...)`, given the same callables as at first"
        return f"`evals run --resume {self.id}{'' if max_cost is None else f' --max-cost {max_cost:g}'}`"

    def fingerprint(self) -> str:
        """The same for plans that ask the same questions and score them in the same way."""
        runs = [(run.use_case, run.model, run.prompt, run.source, *filter(None, [run.variant])) for run in self.runs]
        use_cases = [replace(one, baseline=one.baseline_scores(), prompts_tried=None) for one in self.use_cases]
        stops = [self.race, self.within, self.stop_early]
        return digest([use_cases, self.models, runs, self.repeat, self.files, stops, self.batch])

    def file_digests(self) -> dict[str, str]:
        """The same for a sweep and for its export, which holds a digest in place of each text."""
        return {
            name: text.removeprefix("sha256:") if self.imported else digest(text, 16)
            for name, text in self.files.items()
        }

    def includes(self, case_id: str) -> bool:
        """A shard's snapshot holds every case, so that trials have the same numbers in all shards."""
        return self.shard is None or int(digest(case_id), 16) % self.shard[1] == self.shard[0] - 1
