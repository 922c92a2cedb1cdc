"""Checks all that a search needs before any call, and divides the cases into those it may see and those it may not."""

import heapq
from collections.abc import Callable, Iterator

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError, require_extra, usage
from evalsweep.orchestrator.optimize.allowance import LEAST_SEARCH, LEAST_TEST
from evalsweep.orchestrator.optimize.options import OptimizeOptions
from evalsweep.orchestrator.planning import selection, settings
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.records.cases import Case, Prompt, digest
from evalsweep.orchestrator.records.splits import TEST
from evalsweep.orchestrator.scoring.grader import is_measured
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.plan import Plan, RunPlan
from evalsweep.orchestrator.store.searches import REFLECTING
from evalsweep.orchestrator.workspace import prompts
from evalsweep.orchestrator.workspace.cases import Located
from evalsweep.orchestrator.workspace.checks import COLUMNS_HINT, check_case, ready
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace, check_unlike, checked_name

DEV, SPLITS = "dev", {"dev": 0.6, "test": 0.4}
MOST_DEV = 2000  # cases


class Setup:
    """A search's inputs, as the workspace has them today. It writes nothing."""

    def __init__(self, workspace: Workspace, options: OptimizeOptions, warn: Callable[[str], None]) -> None:
        require_extra("optimize", "gepa", "`prompt optimize`")
        self.options, self.warn = options, warn
        self.use_case = use_case = UseCase(workspace, options.use_case)
        if use_case.grid:
            advice = "Put the values that you chose in the model's `params` or the prompt, and take `grid` out."
            raise use_case.at_grid(usage("A search tries one setting, and config.yaml has a grid.", advice))
        models = Models(workspace)
        self.keys, self.run_options = models.keys, RunOptions(split=DEV, max_cost=options.max_cost)
        self.max_cost = settings.limits(models, self.run_options).max_cost
        if not (options.max_calls or self.max_cost):
            raise usage("Say how far the search may go.", "Add `--max-calls N` or `--max-cost USD`.")
        check_unlike("prompt", checked_name("prompt", options.version), known := prompts.versions(use_case))
        # Once it is written, the new version may be the highest, and the same command must still mean the same.
        earlier = [version for version in known if version != options.version]
        version = options.prompt or use_case.config.prompt or (earlier or [prompts.default_version(use_case)])[-1]
        if version == options.version:
            raise self.version_taken()
        (self.first,) = ready(use_case, [prompts.load(use_case, version)])
        self.is_chat = known[version].suffix.lower() in prompts.CHAT_SUFFIXES
        self.position = _position(self.first, options.message)
        self.makes_splits = not use_case.config.splits
        use_case.config.splits = use_case.config.splits or SPLITS
        if not use_case.config.splits.keys() >= SPLITS.keys():
            message = f"A search needs the splits `dev` and `test`, and '{use_case.name}' has not both."
            raise EvalsError("split_not_found", message, "Rename them in config.yaml, or take `splits` out.")
        self._seal()

    def version_taken(self) -> EvalsError:
        advice = "Give --version a new name. A search never replaces a prompt."
        return EvalsError("already_exists", f"Prompt '{self.options.version}' exists already.", advice)

    def _measured(self, split: str) -> Iterator[Located]:
        for found in selection.in_split(self.use_case, split):
            if is_measured(found.case, self.use_case.config.scorers, check_case(self.use_case, found, [self.first])):
                yield found

    def test_cases(self) -> Iterator[Case]:
        return (found.case for found in self._measured(TEST))

    def _wording(self, case: Case) -> str:
        return digest([templates.wording(case, self._read), case.scenario()])

    def _seal(self) -> None:
        self._read = sorted(templates.names_in_prompt(self.first))
        self._sealed: set[str] = set()
        order, self.test_content = [], ""
        for case in self.test_cases():
            self._sealed.add(self._wording(case))
            order.append((digest([self.options.seed, case.group or case.id]), case.id))
            self.test_content = digest([self.test_content, case.id, case.content()])
        self.test_ids = [case_id for _, case_id in sorted(order)]  # at random, with a group together
        if not order:
            raise self._no_cases(TEST)
        examples = self.first.examples.cases if self.first.examples else []
        if any(self._wording(one) in self._sealed for one in examples):
            advice = "Take `examples` from a file of their own."
            raise EvalsError("invalid_config", "Some few-shot examples are test cases, which must stay sealed.", advice)

    def _no_cases(self, split: str) -> EvalsError:
        message = f"The split '{split}' of '{self.use_case.name}' has no case of its own that can be scored."
        return EvalsError("no_cases", message, f"Add cases with goldens, or a scorer. {COLUMNS_HINT}")

    def _dev_cases(self) -> Iterator[Located]:
        twins = 0
        for found in self._measured(DEV):
            if self._wording(found.case) in self._sealed:
                twins += 1
            else:
                yield found
        if twins:
            self.warn(f"{twins} dev cases are left out, since a test case asks the same.")

    def fill(self, planner: Planner) -> None:
        """The plan of the search: the dev cases in a random order, and a run of the first prompt."""
        options = self.options
        dev = heapq.nsmallest(MOST_DEV, self._dev_cases(), key=lambda found: digest([options.seed, found.case.id]))
        planner.is_gated, planner.plan.format = False, formats.FORMAT_2
        planner.add_model(options.model)
        planner.add_model(options.reflect_with)
        if not planner.add_use_case(self.use_case, dev, [self.first]):
            raise self._no_cases(DEV)
        planner.check_reports_context(self.use_case.name, options.model)
        planner.add_run(options.model, self.first.version)
        planner.plan.runs.append(RunPlan(REFLECTING, 0, options.reflect_with, self.first.version))
        self._check_room(planner.plan)

    def _check_room(self, plan: Plan) -> None:
        test = len(self.test_ids)
        least = (LEAST_SEARCH + 2 * min(test, LEAST_TEST)) * plan.repeat * len(self.tested_with(plan))
        if self.options.max_calls and self.options.max_calls < least:
            enough = (2 * test + 30 * LEAST_SEARCH) * plan.repeat * len(self.tested_with(plan))
            message = f"--max-calls covers the search and the test, which need at least {least}."
            raise usage(message, f"Try `--max-calls {enough}`.")
        if test < LEAST_TEST:
            self.warn(f"With only {test} test cases, no prompt can be shown to be better.")

    def tested_with(self, plan: Plan) -> list[str]:
        """The models that a trial calls."""
        user = self.use_case.config.user
        return [self.options.model, *plan.judges, *([user.model] if user else [])]

    def fill_test(self, planner: Planner, candidate: Prompt, count: int) -> None:
        """The plan of the test: the two prompts on `count` of the test cases."""
        use_case, chosen = self.use_case, set(self.test_ids[:count])
        planner.is_gated, use_case.given_prompt = False, candidate
        planner.add_model(self.options.model)
        cases = (found for found in selection.in_split(use_case, TEST) if found.case.id in chosen)
        planned = planner.add_use_case(use_case, cases, [self.first, candidate])
        assert planned
        planned.partial = planned.cases < sum(1 for _ in selection.in_split(use_case, TEST))
        for version in planned.prompts:
            planner.add_run(self.options.model, version)


def _position(prompt: Prompt, asked: int | None) -> int:
    """Of the message to rewrite: the system's, or else the user's last."""
    roles = [message["role"] for message in prompt.messages]
    if asked and asked > len(roles):
        raise usage(f"Prompt '{prompt.version}' has no message {asked}.", f"Give --message at most {len(roles)}.")
    if asked or "system" in roles:
        return asked - 1 if asked else roles.index("system")
    return max((position for position, role in enumerate(roles) if role == "user"), default=0)
