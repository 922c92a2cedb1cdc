"""Turns flags and the workspace into a plan, checked whole and saved with a snapshot of its inputs."""

import hashlib
import subprocess
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from evalsweep.orchestrator.analysis.gating import gate_setup, stopping
from evalsweep.orchestrator.errors import EvalsError, usage
from evalsweep.orchestrator.planning import selection, settings
from evalsweep.orchestrator.planning.options import GATE_FLAGS, RunOptions
from evalsweep.orchestrator.planning.variants import GridPlanner
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import Case, Prompt, digest
from evalsweep.orchestrator.records.splits import TEST
from evalsweep.orchestrator.scoring.grader import is_measured
from evalsweep.orchestrator.scoring.scorers.code import transforms_of
from evalsweep.orchestrator.scoring.version import SCORING_VERSION
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.folders import SweepFolder, checked_note
from evalsweep.orchestrator.store.plan import Plan, RunPlan, UseCasePlan, new_id, now
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.snapshots import SnapshotWriter
from evalsweep.orchestrator.workspace import agents, prompts
from evalsweep.orchestrator.workspace.cases import Located
from evalsweep.orchestrator.workspace.checks import COLUMNS_HINT, check_case, ready, schema_doubt
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats.parsing import read_text, reading
from evalsweep.orchestrator.workspace.grids import Grid
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json
from evalsweep.providers.usercode.apps import files_of
from evalsweep.providers.vendors import APPS, SIMULATED


class Planner:
    """Builds a plan into a draft sweep. Add use cases and runs to it, and then `finish` it."""

    def __init__(
        self, workspace: Workspace, options: RunOptions, draft: SweepFolder, warn: Callable[[str], None]
    ) -> None:
        self.workspace, self.options, self.draft, self.warn = workspace, options, draft, warn
        self.models, self.store = Models(workspace), Store(workspace.root, warn)
        self.sources = settings.with_sources(self.models, options)
        commit, dirty = _git_state(workspace.root)
        self.is_tryout = False  # the sweep is run as a draft and never stored
        self._needs_context: dict[str, str] = {}  # a scorer that does, by use case
        self.is_gated = True  # or else config.yaml's gates and metrics are passed over
        self.plan = Plan(
            format=formats.FORMAT,
            id=draft.id,
            started_at=now(),
            git_commit=commit,
            git_dirty=dirty,
            use_cases=[],
            models={},
            runs=[],
            repeat=self.sources["repeat"]["value"],
            limits=settings.limits(self.models, options),
            race=options.race,
            within=options.within,
            stop_early=options.stop_early,
            batch=options.batch,
            shard=options.shard_numbers(),
            scoring=SCORING_VERSION,
            note=checked_note(options.note, self.models.keys),
        )

    def add_model(self, name: str, params: Json | None = None) -> str:
        """Returns its key in the plan. `params` are a grid's."""
        if (key := variants.after(name, params or {})) not in self.plan.models:
            self.plan.models[key] = spec = settings.planned_model(self.models, name, params)
            self._add_files(files_of(spec, self.workspace.root))
        return key

    def _add_files(self, names: Iterable[str]) -> None:
        for name in set(names) - self.plan.files.keys():
            with reading(name):
                self.plan.files[name] = read_text(self.workspace.root / name)

    def add_use_case(self, use_case: UseCase, cases: Iterable[Located], used: list[Prompt]) -> UseCasePlan | None:
        """Checks the cases and writes their snapshot. With no case, it adds nothing."""
        used = ready(use_case, used)
        if any(prompt.examples for prompt in used):
            self.plan.format = formats.FORMAT_2
        content, count, scored, config = hashlib.sha256(), 0, 0, use_case.config
        planned = UseCasePlan(
            name=use_case.name,
            cases=0,
            content="",
            prompts={prompt.version: prompt for prompt in used},
            scorers=config.scorers,
            schema=use_case.schema,
            max_steps=config.max_steps,
            user=config.user,
            metrics=config.metrics if self.is_gated else [],
            split=None if self.options.split is None else use_case.split(self.options.split),
        )
        planned.set_tools(config.tools)
        judges: set[str] = set()
        files: set[str] = set()
        with closing(SnapshotWriter(self.draft.folder, len(self.plan.use_cases))) as snapshot:
            for found in cases:
                for scorer in (scorers := check_case(use_case, found, used)):
                    judges.update(scorer.models())
                    files.update(scorer.files(), *(step.files() for step in transforms_of(scorer)))
                    if scorer.needs_context(found.case) and not planned.retrievers_for(found.case):
                        self._needs_context[use_case.name] = scorer.name or scorer.type
                content.update(snapshot.add(found.case))
                planned.multi_step = planned.multi_step or self._may_take_steps(planned, found.case)
                count, scored = count + 1, scored + is_measured(found.case, use_case.config.scorers, scorers)
        if not count:
            return None
        for doubt in use_case.doubts.values():
            self.warn(doubt)
        if scored < count and not self.is_tryout:
            hint = "" if scored else f" {COLUMNS_HINT}"
            self.warn(f"{count - scored} of the {count} cases of '{use_case.name}' have no golden or scorer.{hint}")
        with reading(self.workspace.name_of(use_case.config_path)):
            for judge in sorted(judges - set(self.plan.judges)):
                self.add_model(judge)
                self.plan.judges.append(judge)
        files.update(name for judge in judges for name in files_of(self.plan.models[judge], self.workspace.root))
        self._add_files(files)
        if files:  # this goes into baselines and exports, which hold no path of this machine
            self.plan.scorer_files[use_case.name] = {
                Path(name).name if Path(name).is_absolute() else name: digest(self.plan.files[name], 16)
                for name in sorted(files)
            }
        planned.cases, planned.content = count, content.hexdigest()[:16]
        if used:  # as opposed to outputs that exist already
            self._add_agent(use_case, planned)
        self.plan.use_cases.append(planned)
        return planned

    def _may_take_steps(self, planned: UseCasePlan, case: Case) -> bool:
        if case.scenario():
            self.plan.format = formats.FORMAT_2
        may_be_served = bool(case.tools) and any(spec.mcp for spec in planned.tool_specs)  # its tools are not known yet
        return may_be_served or planned.is_multi_step(case)

    def _add_agent(self, use_case: UseCase, planned: UseCasePlan) -> None:
        """The tools' code and the simulated user's model."""
        with reading(self.workspace.name_of(use_case.config_path)):
            self._add_files(agents.code_files(planned.tool_specs, self.workspace.root, list(self.options.callables)))
            if planned.user:
                self.add_model(planned.user.model)
        if planned.max_steps and not planned.multi_step:
            self.warn(f"`max_steps` of '{use_case.name}' does nothing, as no tool has `function`, `returns` or `mcp`.")

    def add_run(self, model: str, prompt: str, source: str | None = None) -> RunPlan:
        """A run of the use case that was added last."""
        self.plan.runs.append(RunPlan(new_id("r"), len(self.plan.use_cases) - 1, model, prompt, source))
        return self.plan.runs[-1]

    def add_selection(self, open_use_case: Callable[[str], UseCase] | None = None) -> None:
        """Adds what the options choose from the workspace. `open_use_case` may put other parts in a use case."""
        options, only = self._retry_of_failures() if self.options.only_failed else (self.options, None)
        self.options = replace(self.options, split=options.split)
        chosen = selection.CaseFilter(options, only)
        grid = GridPlanner(self.models, options, is_retry=only is not None, warn=self.warn)
        names = selection.use_case_names(self.workspace, options)
        for use_case in list(map(open_use_case or partial(UseCase, self.workspace), names)):
            models, models_from = selection.model_names(use_case, self.models, options)
            versions, versions_from = selection.prompt_versions(use_case, options)
            for model in models:
                self.add_model(model)
            given = use_case.given_prompt
            used = ready(use_case, [given] if given else [prompts.load(use_case, version) for version in versions])
            planned = self.add_use_case(use_case, grid.begin(use_case, models, used, chosen.select(use_case)), used)
            if not chosen.seen:
                advice = f"Add some with `evals test-case add --use-case {use_case.name} --file FILE`."
                raise EvalsError("no_cases", f"Use case '{use_case.name}' has no test case.", advice)
            if not planned:
                self.warn(f"No case of '{use_case.name}' is selected.")
                continue
            has_other_cases = use_case.given_rows is not None and use_case.name in self.workspace.use_cases()
            planned.partial = planned.cases < chosen.seen or only is not None or has_other_cases
            self.sources[f"{use_case.name}.models"] = {"value": models, "source": models_from}
            self.sources[f"{use_case.name}.prompts"] = {"value": versions, "source": versions_from}
            for model in models:
                self.check_reports_context(use_case.name, model)
                if doubt := schema_doubt(use_case, model, self.plan.models[model]):
                    self.warn(doubt)
                for prompt in used:
                    for params, values in grid.variants(use_case, model, prompt):
                        run = self.add_run(self.add_model(model, params), prompt.version)
                        run.params, run.vars = params, values
        chosen.check_all_matched(names[0])
        if not self.plan.runs:
            raise EvalsError("no_cases", "No case fits all the filters.", "Leave out --tag or --test-case.")
        grid.check_flags()

    def check_reports_context(self, use_case: str, model: str) -> None:
        """Or every trial would be paid for, and then be an error."""
        scorer, spec = self._needs_context.get(use_case), self.plan.models[model]
        message = f"Scorer '{scorer}' of '{use_case}' reads `context`, which model '{model}' can't report."
        if scorer and spec.provider not in APPS:
            advice = "Run your own app as the model, or give the tool that searches `retrieves: true`."
            raise EvalsError("invalid_config", message, advice)
        if scorer and (found := spec.definition) and not _selects_context(found["adapter"]["output"]):
            advice = "Select it from the reply, as in `output: {text: answer, context: sources}`."
            raise EvalsError("invalid_config", message, advice, path=found["path"], line=found["lines"].get("output"))

    def _retry_of_failures(self) -> tuple[RunOptions, set[str]]:
        options = self.options
        run = self.store.run(options.only_failed or "")
        if options.use_case and run.use_case not in options.use_case:
            raise usage(f"Run {run.id} is of the use case '{run.use_case}'.", "Leave out --use-case.")
        if self.sources["repeat"]["source"] != "flag":  # one try would make a flaky case look mended
            self.plan.repeat = self.store.sweep_of(run).plan.repeat
            self.sources["repeat"] = {"value": self.plan.repeat, "source": f"run {run.id}"}
        failed = {result.case for status in ("fail", "error") for result in self.store.results(run, status)[0]}
        if not failed:
            raise EvalsError("no_cases", f"No case failed in run {run.id}.", "See `evals query runs --status failed`.")
        self.plan.only_failed = run.id
        before = self.store.sweep_of(run).plan.run(run.id)
        grid = Grid.of_one(before.params, before.vars).overridden(Grid(options.param or {}, options.var or {}))
        narrowed = replace(
            options,
            only_failed=None,
            split=run.split if options.split is None else options.split,
            use_case=[run.use_case],
            all_use_cases=False,
            param=grid.params,
            var=grid.vars,
            model=options.model or (None if options.all_models else [run.model]),
            prompt=options.prompt or (None if options.all_prompts else [run.prompt]),
        )
        return narrowed, failed

    def _warn_of_stand_ins(self) -> None:
        """A simulated judge or user that was left in gives a real model a score that means nothing."""
        models = self.plan.models
        if all(models[run.model].provider in SIMULATED for run in self.plan.runs):
            return
        users = [use_case.user.model for use_case in self.plan.use_cases if use_case.user]
        for name in dict.fromkeys([*self.plan.judges, *users]):
            if models[name].provider in SIMULATED:
                self.warn(f"'{name}' is simulated, so these scores mean little. Name a real model in config.yaml.")

    def finish(self) -> Plan:
        self._warn_of_stand_ins()
        if self.plan.race and len(self.plan.runs) == len(self.plan.use_cases):
            self.warn("--race has nothing to drop: each use case has only one run.")
        if any(use_case.multi_step or use_case.tool_specs or use_case.split for use_case in self.plan.use_cases):
            self.plan.format = formats.FORMAT_2
        if any(run.variant for run in self.plan.runs):
            self.plan.format = formats.FORMAT_2
        for use_case in self.plan.use_cases:
            if use_case.split and use_case.split.name == TEST:
                tried = self.store.tried_on_test(use_case.name) | set(map(digest, use_case.prompts.values()))
                use_case.prompts_tried = len(tried) or None
        if self.plan.within is not None or self.plan.stop_early:
            self.plan.format = formats.FORMAT_2
        if self.is_gated:
            gate_setup.attach(self.plan, self.workspace, self.store, self.options.given(GATE_FLAGS))
        if self.plan.stop_early:
            stopping.check(self.plan)
        self.draft.save(self.plan)
        gate_setup.check_metrics(self.draft, self.workspace, self.options.given(GATE_FLAGS))
        gate_setup.warn_if_too_small(self.draft, self.warn)
        return self.plan


def _git_state(root: Path) -> tuple[str | None, bool]:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no", "."]
    try:
        done = subprocess.run(command, cwd=root, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None, False
    lines = done.stdout.decode(errors="replace").splitlines()
    commit = lines[0].removeprefix("# branch.oid ") if lines else ""
    return commit if commit.isalnum() else None, any(not line.startswith("#") for line in lines)


def _selects_context(output: str | Json) -> bool:
    return isinstance(output, dict) and "context" in output
