"""Baseline files: a run's score for each case, one a line, made to be committed."""

import json
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.analysis import changes, pairing, stored_runs
from evalsweep.orchestrator.analysis.pairing import CaseScore
from evalsweep.orchestrator.errors import EvalsError, conflict, not_found, usage
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.records.summaries import Gate, RunSummary
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.plan import Plan
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, read_text, reading
from evalsweep.orchestrator.workspace.root import Workspace, checked_name, visible
from evalsweep.providers.records import Json

LATEST, NONE = "latest", "none"  # what --baseline takes besides a name or an id
MOST_INFERRED = 100  # repeats


class BaselineSummary(Struct, omit_defaults=True, kw_only=True):
    """A baseline file, as it is listed."""

    name: str
    use_case: str
    score: float
    cases: int
    partial: bool = False
    split: str | None = None
    run: str
    model: str
    prompt: str
    variant: Json = {}
    started_at: str
    path: str
    created: bool | None = None  # whether `put` wrote it


class Baseline(Struct, kw_only=True):
    """A run's score for each case, which later runs are held to."""

    format: int
    run: str
    model: str
    prompt: str
    variant: Json = {}
    started_at: str
    partial: bool = False
    split: str | None = None
    scorers: str  # a digest of their settings
    scoring: int = 1  # the version of the scoring rules
    repeat: Annotated[int, Meta(ge=1)] | None = None  # the first files did not record it
    scorer_files: dict[str, str] = {}  # a digest of each
    user: str | None = None  # a digest of the simulated user's settings
    cases: dict[str, CaseScore]
    checks: dict[str, CaseScore] = {}  # see `pairing.check_scores`
    readings: dict[str, dict[str, list[float | str | None]]] = {}  # what metrics read of each trial, by source and case

    def __post_init__(self) -> None:
        if any(case.repeats and len(case.repeats) != self.repeat for case in (self.cases | self.checks).values()):
            raise ValueError("a case lists another number of repeats than `repeat`")
        for source, cases in self.readings.items():
            if not all(len(kept) == self.repeat and all(_fits(source, one) for one in kept) for kept in cases.values()):
                raise ValueError(f"a case under `{source}` in `readings` has a bad value, or not one for each repeat")

    def summary(self, use_case: str, name: str, path: str) -> BaselineSummary:
        return BaselineSummary(
            name=name,
            use_case=use_case,
            score=round(math.fsum(case.score for case in self.cases.values()) / len(self.cases), 6),
            cases=len(self.cases),
            partial=self.partial,
            split=self.split,
            run=self.run,
            model=self.model,
            prompt=self.prompt,
            variant=self.variant,
            started_at=self.started_at,
            path=path,
        )


def _fits(source: str, reading: float | str | None) -> bool:
    if source == "class":
        return not isinstance(reading, float)
    most = 1 if source == "pass" or source.startswith("scorer.") else 1e12
    return isinstance(reading, float) and 0 <= reading <= most


def of_run(store: Store, run: RunSummary) -> Baseline:
    """Cases that errored or are still to do stay in it, marked, so that a gate can count them."""
    if run.score is None:
        advice = "Choose a run that has a score; see `evals query runs`."
        raise EvalsError("no_score", f"Run {run.id} has no score, so it can't be a baseline.", advice)
    if run.stopped_after:  # where it stopped depended on its scores
        message = f"Run {run.id} was stopped early, so it can't be a baseline."
        raise EvalsError("partial_run", message, f"Finish it with `evals run --resume {run.sweep}`.")
    return of_state(SweepState(store.sweep_of(run)), run)


def of_state(state: SweepState, run: RunSummary) -> Baseline:
    plan, scores = state.plan, pairing.case_scores(state, run.id)
    checks = pairing.check_scores(state, run.id, scores)
    return Baseline(
        format=formats.FORMAT,
        run=run.id,
        model=run.model,
        prompt=run.prompt,
        variant=run.variant,
        started_at=plan.started_at,
        partial=bool(why_not_whole(run)),
        split=run.split,
        scorers=digest(plan.use_cases[plan.run(run.id).use_case].scorers),
        scoring=plan.scoring,
        repeat=plan.repeat,
        user=user_digest(plan, run),
        # The first plans did not say which of their files were the scorers'.
        scorer_files=plan.file_digests() if plan.scoring == 1 else plan.scorer_files.get(run.use_case, {}),
        cases={case: pairing.storable(scores[case]) for case in sorted(scores) if scores[case].gap != "unscored"},
        checks={case: pairing.storable(checks[case]) for case in sorted(checks)},
    )


def add_readings(
    baseline: Baseline, store: Store, run: RunSummary, required: Sequence[str], wanted: Sequence[str] = ()
) -> None:
    """Adds what these metrics read of the baseline's run. It need have no value of those that are only `wanted`."""
    if required or wanted:
        from evalsweep.orchestrator.analysis.by_metric.runs import for_baseline

        kept = for_baseline(stored_runs.load(store, [run])[0], required, wanted)
        known = baseline.cases | baseline.checks
        for source, cases in kept.items():
            baseline.readings[source] = {case: list(cases[case]) for case in sorted(cases) if case in known}


def user_digest(plan: Plan, run: RunSummary) -> str | None:
    user = changes.user_of(plan, plan.use_cases[plan.run(run.id).use_case])
    return digest(user) if user else None


def with_repeats_of(baseline: Baseline, source: Baseline) -> Baseline:
    """A file that does not record its repeats, completed from the stored run that it was made of."""
    cases = {
        case_id: replace(case, repeats=same.repeats)
        if (same := source.cases.get(case_id)) and same.score == case.score
        else case
        for case_id, case in baseline.cases.items()
    }
    return replace(baseline, repeat=source.repeat, cases=cases)


def with_inferred_repeats(baseline: Baseline, single_scores: set[float]) -> Baseline:
    """As `with_repeats_of`, with no stored run: the fewest repeats that explain the scores, if that can be told.

    `single_scores` are those that one trial is known to get."""
    means = {case.score for case in baseline.cases.values()}
    if means <= single_scores | {0, 1}:
        return replace(baseline, repeat=1)
    repeat = math.lcm(*(Fraction(mean).limit_denominator(MOST_INFERRED).denominator for mean in means))
    whole = all(math.isclose(mean * repeat, round(mean * repeat)) for mean in means)
    if not (single_scores <= {0, 1} and repeat <= MOST_INFERRED and whole):
        return baseline
    trials = {mean: tuple(float(n >= repeat - round(mean * repeat)) for n in range(repeat)) for mean in means - {0, 1}}
    cases = {case_id: replace(case, repeats=trials.get(case.score, ())) for case_id, case in baseline.cases.items()}
    return replace(baseline, repeat=repeat, cases=cases)


def why_not_whole(run: RunSummary) -> str | None:
    if run.status == "dropped":
        return "was dropped from a race"
    if run.pending:
        return "is not finished"
    if run.errors:
        return "has errors"
    return "covers only some of the cases" if run.partial else None


def files(workspace: Workspace, use_case: str) -> dict[str, Path]:
    folder = workspace.root / "use-cases" / use_case / "baselines"
    return {path.stem: path for path in visible(folder) if path.suffix == ".json"}


def read(workspace: Workspace, path: Path) -> Baseline:
    name = workspace.name_of(path)
    advice = f"Restore it from git, or write it again with `evals baseline set --run RUN --name {path.stem} --force`."
    with reading(name):
        content = conversion.native(parse_json(read_text(path)))
    try:
        formats.check(msgspec.json.encode(msgspec.convert(content, formats.Header)), name)
        baseline = msgspec.convert(content, Baseline)
    except msgspec.ValidationError as error:
        raise EvalsError("invalid_baseline", f"{name} is not a baseline: {error}", advice, path=name) from None
    if not baseline.cases or any(case.gap for case in baseline.cases.values()):
        raise EvalsError("invalid_baseline", f"{name} lacks the scores of its cases.", advice, path=name)
    return baseline


def _text(baseline: Baseline) -> str:
    def members(entries: Json) -> list[str]:
        return [json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items()]

    def trimmed(entry: list[object]) -> list[object]:
        while not entry[-1]:
            entry.pop()
        return entry

    def block(name: str, cases: Json) -> str:
        entries = ",\n    ".join(members({case_id: trimmed(list(entry)) for case_id, entry in cases.items()}))
        return f'"{name}": {{\n    {entries}\n  }}'

    head = msgspec.to_builtins(baseline)
    blocks = [block(name, cases) for name in ("cases", "checks") if (cases := head.pop(name))]
    if readings := head.pop("readings"):
        sources = (
            f"{json.dumps(name)}: {{\n    " + ",\n    ".join(members(readings[name])) + "\n  }" for name in readings
        )
        blocks.append(f'"readings": {{{", ".join(sources)}}}')
    names = ("variant", "split", "scorers", "scoring", "repeat", "scorer_files", "user")
    scored_by = {name: value for name in names if (value := head.pop(name))}
    lines = [*members(head), ", ".join(members(scored_by)), *blocks]
    return "{\n  " + ",\n  ".join(lines) + "\n}\n"


def put(
    workspace: Workspace,
    store: Store,
    run_name: str,
    name: str,
    partial: bool,
    force: bool,
    metrics: Sequence[str] = (),
) -> BaselineSummary:
    """It keeps what `metrics` read, and what those of the run and of config.yaml do."""
    if checked_name("baseline", name) in (LATEST, NONE):
        raise usage(f"--baseline {name} has a meaning of its own.", "Choose another name, such as main.")
    run = store.run(run_name)
    path = workspace.use_case(run.use_case) / "baselines" / f"{name}.json"
    baseline = of_run(store, run)
    baseline.cases = {case_id: case for case_id, case in baseline.cases.items() if not case.gap}
    if not baseline.cases:
        advice = f"Finish it with `evals run --resume {run.sweep}`."
        raise EvalsError("no_score", f"No case of run {run.id} has all its repeats scored.", advice)
    if (flaw := why_not_whole(run)) and not partial:
        advice = "Choose a whole run, or add --partial to keep the cases that it scored."
        raise EvalsError("partial_run", f"Run {run.id} {flaw}.", advice)
    config = UseCase(workspace, run.use_case).config
    gate = config.gate or Gate()
    add_readings(baseline, store, run, [*metrics, *filter(None, [gate.metric])], [*run.metrics, *config.metrics])
    with workspace.editing():
        existed, kept = path.exists(), _if_same(workspace, path, baseline, force)
        if not kept:
            if existed and not force:
                raise conflict(f"Baseline '{name}' of '{run.use_case}'")
            workspace.write(path, _text(baseline))
    summary = (kept or baseline).summary(run.use_case, name, workspace.name_of(path))
    summary.created = not kept
    return summary


def _with_digests_of(old: dict[str, CaseScore], new: dict[str, CaseScore]) -> dict[str, CaseScore]:
    """A column that nothing reads changes a case's first digest, but is no difference."""
    unedited = (case_id for case_id in old.keys() & new.keys() if not pairing.is_edited(old[case_id], new[case_id]))
    return new | {case_id: replace(new[case_id], content=old[case_id].content) for case_id in unedited}


def _if_same(workspace: Workspace, path: Path, new: Baseline, force: bool) -> Baseline | None:
    """The baseline that is there, if only the run's id and time differ: rewriting it would be noise in a diff."""
    try:
        old = read(workspace, path) if path.exists() else None
    except EvalsError as error:
        if not force or error.code == "newer_format":
            raise
        return None
    if old and old.repeat is None and not force:  # it was written before these were recorded
        cases = {case_id: replace(case, repeats=()) for case_id, case in new.cases.items()}
        new = replace(new, scoring=old.scoring, repeat=None, scorer_files={}, cases=cases, checks={})
    if old and not force:
        new = replace(
            new, cases=_with_digests_of(old.cases, new.cases), checks=_with_digests_of(old.checks, new.checks)
        )
    return old if old and old == replace(new, run=old.run, started_at=old.started_at) else None


def _folders(workspace: Workspace, use_case: str | None) -> list[str]:
    return workspace.use_cases() if use_case is None else [workspace.use_case(use_case).name]


def listing(workspace: Workspace, use_case: str | None) -> list[BaselineSummary]:
    return [
        read(workspace, path).summary(owner, name, workspace.name_of(path))
        for owner in _folders(workspace, use_case)
        for name, path in files(workspace, owner).items()
    ]


def find(workspace: Workspace, use_case: str | None, name: str) -> tuple[str, Path]:
    """The one use case that has a baseline of this name, and its file."""
    known = {owner: files(workspace, owner) for owner in _folders(workspace, use_case)}
    owners = [owner for owner, paths in known.items() if name in paths]
    if not owners:
        names = {name for paths in known.values() for name in paths}
        raise not_found("baseline", name, names, "See `evals baseline list`.")
    if len(owners) > 1:
        message = f"More than one use case has a baseline '{name}'."
        raise EvalsError("usage", message, f"Add `--use-case {owners[0]}`.", alternatives=owners[:10])
    return owners[0], known[owners[0]][name]
