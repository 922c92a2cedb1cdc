"""From the options of `prompt optimize` to its answer: plan, search, test, and write the prompt if it is better."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.events import Emit
from evalsweep.orchestrator.optimize import verdict
from evalsweep.orchestrator.optimize.allowance import calls_made
from evalsweep.orchestrator.optimize.candidates import rewritten
from evalsweep.orchestrator.optimize.options import OptimizeOptions
from evalsweep.orchestrator.optimize.record import SearchEnd, SearchRecord, read_record
from evalsweep.orchestrator.optimize.search import Search
from evalsweep.orchestrator.optimize.setup import SPLITS, Setup
from evalsweep.orchestrator.planning import servers
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.records.cases import Prompt, digest
from evalsweep.orchestrator.records.optimizations import Optimization, OptimizationPlan
from evalsweep.orchestrator.records.results import total
from evalsweep.orchestrator.records.splits import TEST
from evalsweep.orchestrator.store import folders, searches
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan, new_id
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.sweeps import session
from evalsweep.orchestrator.sweeps.endings import Ending, Interrupts
from evalsweep.orchestrator.sweeps.launch import Launch
from evalsweep.orchestrator.workspace import prompts
from evalsweep.orchestrator.workspace.edits import config_edits, yaml_edits
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json

MOST_ERRORS = 0.1  # of the test's trials; with more, they are tried again before there is a verdict
AGAIN = "Run the same command again to go on. Nothing is bought twice."


class Optimizer:
    """A search is known by its inputs, so the same command takes it up where it stopped."""

    def __init__(self, workspace: Workspace, options: OptimizeOptions) -> None:
        self.workspace, self.options = workspace, options
        self.notes: list[str] = []
        self.setup = Setup(workspace, options, self.notes.append)
        self.caps = (options.max_calls, self.setup.max_cost)

    async def start(self, emit: Emit, catch_signals: Callable[[], Interrupts]) -> Optimization | OptimizationPlan:
        """`emit` gets events. `catch_signals` is called once there is work to stop gently."""
        setup, root = self.setup, self.workspace.root
        with ExitStack() as claim:
            with folders.draft(root, new_id("s"), self.workspace.dry_run) as draft:
                planner = Planner(self.workspace, setup.run_options, draft, self.notes.append)
                setup.fill(planner)
                await servers.list_tools(planner)
                plan = planner.finish()
                folder = self._folder_for(plan)
                self._check_version_is_free(read_record(folder).choice)
                if setup.makes_splits:
                    self.notes.append(f"'{self.options.use_case}' gets `splits: {{dev: 0.6, test: 0.4}}`.")
                if self.workspace.dry_run:
                    session.check_previewable(plan, plan.limits, setup.keys, setup.run_options, self.notes)
                    return self._preview(plan)
                session.check_runnable(plan, plan.limits, setup.keys, setup.run_options)
                if folder.is_running():
                    raise EvalsError("sweep_running", "The same search is running already.", "Wait for it to end.")
                claim.enter_context(folder.claimed())
                if not folder.folder.exists():
                    searches.publish(draft, folder)
            if setup.makes_splits:
                config_edits.create_use_case(self.workspace, self.options.use_case, {"splits": SPLITS}, force=True)
            emit([{"event": "warning", "message": note} for note in dict.fromkeys(self.notes)])
            self.emit, self.interrupts = emit, catch_signals()
            try:
                return await self._optimize(folder)
            except EvalsError as error:
                raise _with_advice(error) from None

    def _folder_for(self, plan: Plan) -> SweepFolder:
        """Under other caps, a search that has not ended goes on, and one that has is made anew."""
        options, setup = self.options, self.setup
        inputs = [plan.fingerprint(), setup.test_content, setup.position, options.max_chars, options.seed]
        folders_ = (searches.folder(self.workspace.root, "o" + digest([inputs, n], 10)) for n in count())
        return next(one for one in folders_ if read_record(one).finished_under in (None, self.caps))

    def _check_version_is_free(self, choice: SearchEnd | None) -> None:
        use_case = self.setup.use_case
        if path := prompts.versions(use_case).get(self.options.version):
            ours = choice and choice.text and self._file_text(choice.text)
            if not ours or ours.strip() != prompts.read(use_case, path).strip():
                raise self.setup.version_taken()

    def _names(self) -> Json:
        names = {name: getattr(self.options, name) for name in ("use_case", "model", "version")}
        return names | {"prompt": self.setup.first.version}

    def _preview(self, plan: Plan) -> OptimizationPlan:
        return OptimizationPlan(
            **self._names(),
            message=self.setup.position + 1,
            dev_cases=plan.use_cases[0].cases,
            test_cases=len(self.setup.test_ids),
            warnings=list(dict.fromkeys(self.notes)),
        )

    def _candidate(self, text: str) -> Prompt:
        return rewritten(self.setup.first, self.setup.position, text, self.options.version)

    def _file_text(self, text: str) -> str:
        return yaml_edits.dump(self._candidate(text).messages) if self.setup.is_chat else text + "\n"

    async def _optimize(self, folder: SweepFolder) -> Optimization:
        search = Search(folder, self.setup, self.emit, self.interrupts)
        choice, states = await search.choose(), [search.state]
        found = Optimization(
            **self._names(),
            verdict="inconclusive",
            delta=None,
            ci=None,
            cost_per_call_usd=None,
            written=False,
            content=choice.text and self._file_text(choice.text),
            proposals=choice.proposals,
            refused=choice.refused,
            calls=0,
            cost_usd=None,
            note="",
        )
        if choice.text and choice.dev_scores:
            found.dev_score = verdict.change(*choice.dev_scores, 4)
            states += await self._test(search, choice.text, found)
        else:
            outcome = "beat the first prompt on the dev cases" if choice.proposals else "was made"
            found.note = f"No proposal {outcome}. The search ended as {choice.why}."
        search.record.finished_under = self.caps
        search.record.save(folder)
        if found.content and (found.verdict == "better" or self.options.force):
            prompts.create(self.setup.use_case, self.options.version, found.content, self.setup.is_chat, force=False)
            found.written = True
        elif found.content:
            found.note = f"{found.note} To write it all the same, add --force.".strip()
        found.calls, found.cost_usd = sum(map(calls_made, states)), total([one.summary().cost_usd for one in states])
        return found

    async def _test(self, search: Search, text: str, found: Optimization) -> list[SweepState]:
        """Puts the verdict on a candidate in `found`. Returns the state of the test's sweep, if there was one."""
        if search.rules.copies_from(text, self.setup.test_cases()):  # a model may know a public suite by heart
            found.note = "The candidate copies from a test case or its answer, so it was not tested."
            return []
        try:
            state = SweepState(await self._run_test(search, self._candidate(text)))
        except EvalsError as error:
            if error.path != "prompt":
                raise
            found.note = f"The candidate can't be filled in for a test case. {error.message}"
            return []
        verdict.fill_in(found, state)
        (planned,) = state.plan.use_cases
        if planned.cases < (whole := len(self.setup.test_ids)):
            found.note = f"The cap allowed {planned.cases:,} of the {whole:,} test cases. {found.note}".strip()
        found.sweep, found.prompts_tried = state.plan.id, planned.prompts_tried
        return [state]

    async def _run_test(self, search: Search, candidate: Prompt) -> SweepFolder:
        """Runs both prompts on the test cases, as an ordinary sweep. One that gave its verdict is left as it is."""
        record = search.record
        if record.finished_under and (stored := self._stored_test(record)):
            return stored
        ending = await self._launch(search, record, candidate).start(self.emit, lambda: self.interrupts)
        assert isinstance(ending, Ending)
        if ending.error and ending.error.code != "trial_errors":
            raise ending.error
        sweep = SweepFolder(self.workspace.root, ending.summary.sweep)
        if ending.error and not record.test_had_errors:
            counts = SweepState(sweep).progress()
            if counts["errors"] > MOST_ERRORS * counts["total"]:
                record.test_had_errors = True
                record.save(search.sweep)
                raise replace(ending.error, message=f"In the test, {ending.error.message}")
        return sweep

    def _stored_test(self, record: SearchRecord) -> SweepFolder | None:
        sweep = SweepFolder(self.workspace.root, record.test_sweep) if record.test_sweep else None
        return sweep if sweep and sweep.folder.exists() else None

    def _launch(self, search: Search, record: SearchRecord, candidate: Prompt) -> Launch:
        left = self.setup.max_cost and max(self.setup.max_cost - search.state.spent_usd, 1e-12)
        if self._stored_test(record):
            return Launch(self.workspace, RunOptions(resume=record.test_sweep, max_cost=left))

        def fill(planner: Planner) -> None:
            assert record.sizes
            self.setup.fill_test(planner, candidate, record.sizes.test)
            record.test_sweep, record.finished_under = planner.plan.id, None
            record.save(search.sweep)

        note = f"The test of a search for a prompt better than '{self.setup.first.version}'."
        return Launch(self.workspace, RunOptions(split=TEST, max_cost=left, note=note), fill)


def _with_advice(error: EvalsError) -> EvalsError:
    """A sweep's advice would name `evals run --resume`, which gives no verdict."""
    if error.code == "max_cost_reached":
        message = "The next call could pass --max-cost."
        return replace(error, message=message, suggestion=f"Raise --max-cost. {AGAIN}")
    own = "" if error.code == "trial_errors" else error.suggestion.partition("Continue with `")[0]
    return replace(error, suggestion=f"{own.strip()} {AGAIN}".strip())
