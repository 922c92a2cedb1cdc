"""Gives each model and prompt of a sweep the variants of a grid, and refuses a setting that would do nothing."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.records import variants
from evalsweep.orchestrator.records.cases import Case, Prompt, digest
from evalsweep.orchestrator.scoring.grader import variables_read
from evalsweep.orchestrator.workspace import checks, grids, prompts
from evalsweep.orchestrator.workspace.cases import Located
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.grids import Grid
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.providers.records import CALLABLE, CAP_NAMES, Json, ModelSpec
from evalsweep.providers.usercode import locate
from evalsweep.providers.vendors import APPS

_SIMULATED = {"echo": (), "mock": ("rules", "reply", "latency", *CAP_NAMES)}  # the params that each reads


class GridPlanner:
    """Works out one sweep's variants. A model or a prompt that ignores a setting is run once, without it."""

    def __init__(self, models: Models, options: RunOptions, is_retry: bool, warn: Callable[[str], None]) -> None:
        """The options of a retry of failures hold that run's variant, and config.yaml's grid has no say."""
        self.models, self.options, self.is_retry, self.warn = models, options, is_retry, warn
        self._flagged = Grid(options.param or {}, options.var or {})
        self._read: set[tuple[str, str]] = set()  # kinds and names of the settings that some run reads
        self._names: set[str] = set()  # of the variables that the prompts read

    def begin(
        self, use_case: UseCase, models: Sequence[str], used: Sequence[Prompt], cases: Iterable[Located]
    ) -> Iterable[Located]:
        """Settles the use case's grid. Returns the cases, which are checked against it as they are read."""
        configured = Grid() if self.is_retry else use_case.grid.without(self._flagged)
        use_case.grid, specs = configured.overridden(self._flagged), list(map(self.models.resolve, models))
        if configured:
            self._check_configured(configured, use_case, specs, used)
        return TwinFinder(use_case, used, specs).watching(cases) if use_case.grid.vars else cases

    def variants(self, use_case: UseCase, model: str, prompt: Prompt) -> Iterable[tuple[Json, Json]]:
        """The params and the variables of each run."""
        if not use_case.grid:
            return [({}, {})]
        grid, spec, names = use_case.grid, self.models.resolve(model), checks.names_read(use_case, [prompt])
        params = {name: values for name, values in grid.params.items() if self._takes(spec, name)}
        self._read |= {("param", name) for name in params}
        self._read |= {("var", name) for name in grid.vars if templates.identifier(name) in names}
        self._names |= names
        needed = names | (variables_read(use_case.config.scorers) or set())
        variables = {name: values for name, values in grid.vars.items() if templates.identifier(name) in needed}
        for name in grid.params.keys() - params.keys():
            self.warn(f"Model '{model}' does not read the param `{name}`, so it is run once, without it.")
        for name in grid.vars.keys() - variables.keys():
            self.warn(f"Prompt '{prompt.version}' does not read `{name}`, so it is run once, without it.")
        if idle := [name for name in params if name not in _SIMULATED.get(spec.provider, params)]:
            self.warn(f"Model '{model}' is simulated, and `{idle[0]}` changes none of its replies.")
        return ((one, other) for one in grids.combinations(params) for other in grids.combinations(variables))

    def _takes(self, spec: ModelSpec, name: str) -> bool:
        """False only where that is certain. A simulated model takes any, so that a grid can be rehearsed on it."""
        if spec.provider == "adapter":
            return bool(re.search(rf"\bparams\b(?!\.\w)|\bparams\.{name}\b", str(spec.definition)))
        if spec.provider == CALLABLE:
            return self.options.callables[spec.function or ""].takes_params
        return spec.provider != "python" or locate.may_take(spec.function or "", "params", self.models.workspace.root)

    def _check_configured(self, grid: Grid, use_case: UseCase, chosen: list[ModelSpec], used: Sequence[Prompt]) -> None:
        """A setting of config.yaml may be meant for a prompt or a model that this sweep leaves out."""
        if any(templates.identifier(name) not in checks.names_read(use_case, used) for name in grid.vars):
            others = [prompts.load(use_case, version) for version in prompts.versions(use_case)]
            checks.check_read(use_case, grid.vars, [*used, *others])
        specs = [*chosen, *self.models.configured.values()]
        for name in grid.params:
            if not any(self._takes(spec, name) for spec in specs):
                raise use_case.at_grid(_idle_param(name))

    def check_flags(self) -> None:
        """Once every use case has its runs. A retry on another prompt or model may well have no use for a setting."""
        if self.is_retry:
            return
        for name in self.options.param or ():
            if ("param", name) not in self._read:
                raise _idle_param(name)
        for name in self.options.var or ():
            if ("var", name) not in self._read:
                raise checks.idle_variable(name, self._names)


def _idle_param(name: str) -> EvalsError:
    advice = f"Leave it out, or have your function take `params`, or your adapter read {{{{ params.{name} }}}}."
    return EvalsError("idle_setting", f"No model reads the param `{name}`, so it would do nothing.", advice)


class TwinFinder:
    """Finds two values of a variable that fill every prompt alike, as `yes` and `no` do in {% if %}."""

    def __init__(self, use_case: UseCase, used: Sequence[Prompt], specs: Iterable[ModelSpec]) -> None:
        self.use_case, self.used, self.axes = use_case, used, use_case.grid.vars
        elsewhere = checks.names_read(use_case, []) | (variables_read(use_case.config.scorers) or set())
        watched = checks.names_read(use_case, used) - elsewhere
        is_handed_on = any(spec.provider in APPS for spec in specs)  # an app gets the variables too
        self._alike = [
            (name, *pair)
            for name, values in self.axes.items()
            if templates.identifier(name) in watched and not is_handed_on
            for pair in combinations(map(variants.value_text, values), 2)
        ]

    def watching(self, cases: Iterable[Located]) -> Iterator[Located]:
        """Passes the cases on, and raises after the last if some two values were never told apart."""
        variables, count = set(map(templates.identifier, self.axes)), 0
        for found in cases:
            yield found
            count += 1
            for column in (column for column in found.case.vars if templates.identifier(column) in variables):
                self.use_case.doubt(f"grid {column}", f"the grid's values take the place of the cases' own `{column}`.")
            if self._alike:
                self._tell_apart(found.case)
        if count and self._alike:
            name, one, other = self._alike[0]
            message = f"`{name}` gives the same prompts with {one} as with {other}, so one of them would do nothing."
            advice = "Leave one out, or correct the prompt. For {% if %}, write true and false, as any text is true."
            raise EvalsError("idle_setting", message, advice)

    def _tell_apart(self, case: Case) -> None:
        filled: dict[tuple[str, str], list[str]] = {}
        for values in grids.combinations(self.axes):
            try:
                found = digest([templates.messages(prompt, templates.with_vars(case, values)) for prompt in self.used])
            except EvalsError:  # a template that runs away, which is its own trial's error
                found = variants.text(values)
            for name, value in values.items():
                filled.setdefault((name, variants.value_text(value)), []).append(found)
        self._alike = [(name, a, b) for name, a, b in self._alike if filled[name, a] == filled[name, b]]
