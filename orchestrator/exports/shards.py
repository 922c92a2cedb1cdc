"""Decides whether some exports are the parts of one sweep, and what that sweep's plan is."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import islice

import msgspec
from msgspec.structs import replace

from evalsweep.orchestrator.errors import EvalsError, usage
from evalsweep.orchestrator.exports import importing
from evalsweep.orchestrator.exports.export_file import Export
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.store.plan import Plan, now, timestamp

# How a model is reached, paced or priced may differ between machines without changing an answer.
_HARMLESS = (
    "rpm",
    "tpm",
    "concurrency",
    "price",
    "cache",
    "stream",
    "python",
    "prompt_cache",
    "api_key_env",
    "api_key_command",
)


class Shards:
    """The exports in the shards' order, whatever order they were given in. A whole sweep is its own only part."""

    def __init__(self, exports: list[Export], warn: Callable[[str], None]) -> None:
        self.exports: dict[int, Export] = {}
        self.sweep_ids: dict[int, str] = {}
        self._run_ids: set[str] = set()
        self._commits: set[tuple[str | None, bool]] = set()
        self._last_start = ""
        first = importing.read_plan(exports[0])
        traits, distinct = _traits(first), {export.checksum: export for export in exports}
        for export in distinct.values():
            plan = importing.read_plan(export)
            if plan.shard is None and len(distinct) > 1:
                advice = f"Import it alone, with `evals sweep merge --file {export.name}`."
                raise usage(f"{export.name} holds a whole sweep, not a shard.", advice)
            if differences := _differences(traits, _traits(plan)):
                raise importing.different_plans(exports[0], export, differences)
            self._add(export, plan)
        self._check_whole(first.shards)
        self.exports = dict(sorted(self.exports.items()))
        if len(distinct) < len(exports):
            warn("The same export was given twice, and counts once.")
        if len({commit for commit, _ in self._commits}) > 1:
            warn("The shards ran at different commits, though their cases, prompts, models and scorers are the same.")

    def _add(self, export: Export, plan: Plan) -> None:
        number = plan.shard[0] if plan.shard else 1
        if other := self.exports.get(number):
            message = f"{other.name} and {export.name} are different exports of shard {number}/{plan.shards}."
            raise EvalsError("duplicate_shard", message, "Leave out the older one.", path=export.name)
        self.exports[number], self.sweep_ids[number] = export, plan.id
        self._run_ids.update(run.id for run in plan.runs)
        self._commits.add((plan.git_commit, plan.git_dirty))
        self._last_start = max(self._last_start, plan.started_at)

    def _check_whole(self, count: int) -> None:
        if absent := count - len(self.exports):
            missing = (f"{number}/{count}" for number in range(1, count + 1) if number not in self.exports)
            names = list(islice(missing, 20))
            listed = ", ".join(names) + (f" and {absent - len(names)} more" if absent > len(names) else "")
            message = f"Shard {listed} is missing." if absent == 1 else f"Shards {listed} are missing."
            advice = f"Give the exports of all {count} shards to one `evals sweep merge`."
            raise EvalsError("missing_shards", message, advice, alternatives=names)

    def whole_plan(self) -> Plan:
        """The same wherever these shards are merged. A start in the future would stay `latest` for good."""
        plan, start = importing.read_plan(self.exports[1]), min(self._last_start, now())
        if plan.shard is None:
            return replace(plan, started_at=start)
        sweep_id = "s" + digest([sorted(self.sweep_ids.values()), sorted(self._run_ids)], 10)
        commits = {commit for commit, _ in self._commits}
        return replace(
            plan,
            id=sweep_id,
            runs=[replace(run, id="r" + digest([sweep_id, place], 10)) for place, run in enumerate(plan.runs)],
            started_at=timestamp(datetime.fromisoformat(start) + timedelta(microseconds=1)),  # newer than its shards
            git_commit=plan.git_commit if len(commits) == 1 else None,
            git_dirty=any(dirty for _, dirty in self._commits),
            shard=None,
            merged_from=sorted(self.sweep_ids.values()),
        )


def same_questions(one: Plan, other: Plan) -> bool:
    """Gates aside, as each merge may set its own."""
    ungated = [
        replace(plan, use_cases=[replace(use_case, gate=None, baseline=None) for use_case in plan.use_cases])
        for plan in (one, other)
    ]
    return one.runs == other.runs and not _differences(*map(_traits, ungated))


def _differences(one: dict[str, str], other: dict[str, str]) -> list[str]:
    """Of what only one side has, the list that names it says enough."""
    return [name for name in one if name in other and one[name] != other[name]]


def _traits(plan: Plan) -> dict[str, str]:
    """A digest of each thing that shards must agree on, under its name. Cases are compared as they are read."""
    traits: dict[str, object] = {
        "the number of shards": plan.shards,
        "--repeat": plan.repeat,
        "the version of evals's scoring rules": plan.scoring,
        "the choice of use cases, models and prompts": sorted(importing.run_names(plan)),
        "the scorers' and targets' files": sorted(plan.files),
        "the judges": sorted(plan.judges),
        **{f"the file {name}": text for name, text in plan.files.items()},
    }
    for name, spec in plan.models.items():
        settings = msgspec.structs.asdict(spec)
        traits |= {f"`{key}` of model '{name}'": value for key, value in settings.items() if key not in _HARMLESS}
    for use_case in plan.use_cases:
        parts = {
            "the number of cases": (use_case.cases, use_case.partial),
            "the split": use_case.split,
            "the scorers": use_case.scorers,
            "the tools": [use_case.tools, use_case.tool_specs, use_case.max_steps],
            "the simulated user": use_case.user,
            "the schema": use_case.schema,
            "the gate": use_case.gate,
            "the baseline": use_case.baseline_scores(),
            **{f"prompt {version}": prompt for version, prompt in use_case.prompts.items()},
        }
        traits |= {f"{part} of '{use_case.name}'": value for part, value in parts.items()}
    return {name: digest(value, 32) for name, value in traits.items()}
