"""Copies exports into a draft sweep, and trusts nothing that they say."""

import re
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from typing import Any, cast

import msgspec
from msgspec.structs import astuple, replace

from evalsweep.orchestrator.analysis.gating import references
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.exports.export_file import Export, Work
from evalsweep.orchestrator.exports.sanitizing import sealed
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Result
from evalsweep.orchestrator.records.traces import patched
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.journal import (
    Abandoned,
    Decision,
    Dropped,
    Ended,
    Held,
    Judged,
    Scored,
    Step,
    ToolRan,
)
from evalsweep.orchestrator.store.plan import Plan, timestamp
from evalsweep.orchestrator.store.snapshots import SnapshotWriter
from evalsweep.providers.records import Message

# What a reader of the sweep will keep in memory, in bytes. A small file can describe a huge sweep.
MOST_MEMORY, PER_RUN, PER_TRIAL, PER_SCORE, PER_NAME = 2**29, 10_000, 40, 8, 100
LARGEST_AMOUNT = 10**12  # of dollars, milliseconds or tokens; sums of more would overflow
_TURN_FIELDS = {"role", "content"}


def read_plan(export: Export) -> Plan:
    plan = export.take(export.body(), Plan)
    if problem := _problem_with(plan):
        raise export.refusal(f"is not a valid export: {problem}", 2)
    if not all(map(references.is_sound, plan.use_cases)):
        raise export.refusal("is not a valid export: its baseline is malformed", 2)
    return sealed(plan)


def _problem_with(plan: Plan) -> str | None:
    names = [use_case.name for use_case in plan.use_cases]
    # Ids name folders. Having one length also keeps one from being the start of another.
    if not re.fullmatch("s[0-9a-f]{10}", plan.id) or not all(re.fullmatch("r[0-9a-f]{10}", r.id) for r in plan.runs):
        return "an id is malformed"
    if not 1 <= plan.format <= formats.NEWEST or not _is_time(plan.started_at):
        return "its plan's format or starting time is malformed"
    if len(set(names)) < len(names) or any(re.search(r"^$|^\.|[/\\\0]", name) for name in names):
        return "a use case's name is malformed"
    if plan.repeat < 1 or not plan.runs or any(use_case.cases < 1 for use_case in plan.use_cases):
        return "it has no trials"
    if {run.use_case for run in plan.runs} != set(range(len(names))):
        return "its runs and use cases don't fit together"
    users = (use_case.user.model for use_case in plan.use_cases if use_case.user)
    if not {*(run.model for run in plan.runs), *plan.judges, *users} <= plan.models.keys():
        return "it names a model that it does not describe"
    if any(len(set(values)) < len(plan.runs) for values in ([run.id for run in plan.runs], run_names(plan))):
        return "it holds a run twice"
    prompts = (prompt for use_case in plan.use_cases for prompt in use_case.prompts.values())
    if any(message.keys() != _TURN_FIELDS for prompt in prompts for message in prompt.messages):
        return "a prompt is malformed"
    if plan.shard and not 1 <= plan.shard[0] <= plan.shard[1]:
        return "its shard number is malformed"
    return None


def _is_time(text: str) -> bool:
    try:
        return timestamp(datetime.fromisoformat(text)) == text
    except (ValueError, OverflowError):
        return False


def run_names(plan: Plan) -> list[tuple[str, str, str, str]]:
    """What a run is called in every shard, whatever its id and position there."""
    return [
        (plan.use_cases[run.use_case].name, plan.model_name(run), run.prompt, variants.key(run.variant))
        for run in plan.runs
    ]


def different_plans(one: Export, other: Export, differences: list[str]) -> EvalsError:
    more = f", and {len(differences) - 5} more" if len(differences) > 5 else ""
    message = f"{one.name} and {other.name} come from different plans. They differ in: {', '.join(differences[:5])}"
    advice = "Run every shard from the same files, with the same flags apart from --shard."
    return EvalsError("plan_mismatch", f"{message}{more}.", advice, path=other.name)


class Importer:
    """`plan` is the draft's. Every export's plan has been found to agree with it."""

    def __init__(self, draft: SweepFolder, plan: Plan) -> None:
        self.draft, self.plan = draft, plan
        self.case_ids: dict[str, list[str]] = {}  # by use case
        self.ended_at = ""
        self._run_ids = dict(zip(run_names(plan), (run.id for run in plan.runs), strict=True))
        self._first: Export | None = None
        self._memory = 0
        self._named: set[tuple[str, str, str]] = set()

    def entries(self, export: Export) -> Iterator[Work]:
        """Takes in the export's cases, and yields its journal under the draft's run ids."""
        theirs, lines = read_plan(export), export.body()
        next(lines)
        if not self._first:
            trials = sum(theirs.use_cases[run.use_case].cases for run in theirs.runs) * theirs.repeat
            self._charge(export, PER_TRIAL * trials + PER_RUN * len(theirs.runs))
        for use_case in theirs.use_cases:
            cases = (export.take(lines, Case) for _ in range(use_case.cases))
            (self._compare_cases if self._first else self._store_cases)(export, use_case.name, cases)
        self._first = self._first or export
        names = dict(zip((run.id for run in theirs.runs), run_names(theirs), strict=True))
        for number, line in lines:
            entry: Work = export.decode(number, line, cast(Any, Work))
            if isinstance(entry, Ended):
                self.ended_at = max(self.ended_at, entry.at if _is_time(entry.at) else "")
            elif isinstance(entry, Held):
                yield entry
            elif self._fits(entry, theirs, names):
                yield self._adopted(export, entry, names)
            else:
                raise export.refusal("is not a valid export: an entry does not fit its plan", number)

    def _position(self, use_case: str) -> int:
        return [one.name for one in self.plan.use_cases].index(use_case)

    def _store_cases(self, export: Export, use_case: str, cases: Iterator[Case]) -> None:
        ids = self.case_ids[use_case] = []
        runs = sum(name[0] == use_case for name in self._run_ids)
        with closing(SnapshotWriter(self.draft.folder, self._position(use_case))) as snapshot:
            for case in cases:
                if not _can_be_rendered(case):
                    raise export.refusal("is not a valid export: a case's conversation or state is malformed")
                labels = [case.id, case.group or "", *case.tags]
                self._charge(export, sum(PER_NAME + len(label) for label in labels))
                for tag in case.tags:
                    self._charge_once(export, ("tag", use_case, tag), PER_NAME * runs)
                ids.append(case.id)
                snapshot.add(case)
        if len(set(ids)) < len(ids):
            raise export.refusal("is not a valid export: it holds a case twice")

    def _compare_cases(self, export: Export, use_case: str, cases: Iterator[Case]) -> None:
        assert self._first
        for (_, known), case in zip(self.draft.cases(self._position(use_case)), cases, strict=True):
            if _spelling(known) != _spelling(case):
                what = f"case '{case.id[:80]}'" if known.id == case.id else "the ids or the order of the cases"
                raise different_plans(self._first, export, [f"{what} of '{use_case}'"])

    def _fits(self, entry: Step | Judged | Scored | Abandoned | Decision, theirs: Plan, names: dict[str, Any]) -> bool:
        name = names.get(entry.result.run if isinstance(entry, Scored) else entry.run)
        if name is None:
            return False
        if isinstance(entry, Abandoned):
            return _are_amounts(entry.usd)
        if isinstance(entry, Decision):
            return theirs.shard is None and (not isinstance(entry, Dropped) or entry.beaten_by in names)
        ids, (position, repeat) = self.case_ids[name[0]], divmod(entry.trial, theirs.repeat)
        if not (0 <= position < len(ids) and theirs.includes(ids[position])):
            return False
        if isinstance(entry, ToolRan):
            return True
        if not isinstance(entry, Scored):
            return _are_amounts(entry.answer.price_usd, entry.answer.latency_ms)
        if entry.trace and entry.trace.state:
            try:
                state = self.draft.case_at(self._position(name[0]), position).new_state()
                patched(state, msgspec.to_builtins(entry.trace.state))
            except (LookupError, TypeError, ValueError):
                return False
        result = entry.result
        said = (result.use_case, result.model, result.prompt, variants.key(result.variant), result.case, result.repeat)
        return said == (*name, ids[position], repeat) and _is_coherent(result) and not entry.in_reply

    def _adopted(
        self, export: Export, entry: Step | Judged | Scored | Abandoned | Decision, names: dict[str, Any]
    ) -> Work:
        if isinstance(entry, Judged):  # only a resume needs the key, and readers keep the replies that have one
            return replace(entry, run=self._run_ids[names[entry.run]], key=None)
        if not isinstance(entry, Scored):
            return replace(entry, run=self._run_ids[names[entry.run]])
        result = entry.result
        result.run = self._run_ids[names[result.run]]
        trials = len(self.case_ids[result.use_case]) * self.plan.repeat
        for score in result.scores:
            self._charge_once(export, ("scorer", result.run, score.counts_as or score.name), PER_SCORE * trials)
        self._charge_once(export, ("model", result.run, result.model_id or ""), 0)
        return entry

    def _charge_once(self, export: Export, name: tuple[str, str, str], size: int) -> None:
        if name not in self._named:
            self._named.add(name)
            self._charge(export, size + 2 * PER_NAME + len(name[2]))

    def _charge(self, export: Export, size: int) -> None:
        self._memory += size
        if self._memory > MOST_MEMORY:
            raise export.too_large(f"a sweep that would take over {MOST_MEMORY // 2**20} MB of memory to read")


def _spelling(case: Case) -> bytes:
    """Tells 1 from 1.0 and from true, which `==` does not."""
    return msgspec.json.encode(case, order="sorted")


def _is_coherent(result: Result) -> bool:
    is_scored = result.status in ("pass", "fail")
    tokens = astuple(result.usage) if result.usage else ()
    amounts = (
        result.cost_usd,
        result.original_cost_usd,
        result.user_cost_usd,
        result.original_user_cost_usd,
        result.latency_ms,
        result.ttft_ms,
        result.attempts,
        *tokens,
    )
    return is_scored == (result.score is not None) and _are_amounts(*amounts)


def _can_be_rendered(case: Case) -> bool:
    """Whether its conversations and its state have the shapes that a case file would have given them."""
    try:
        chats = msgspec.convert([case.vars[name] for name in case.chats], list[list[Message]])
        msgspec.json.decode(case.state or "{}", type=dict)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return False
    return all(isinstance(turn.content, str) and turn.native is None for turns in chats for turn in turns)


def _are_amounts(*values: float | None) -> bool:
    return all(0 <= (value or 0) <= LARGEST_AMOUNT for value in values)
