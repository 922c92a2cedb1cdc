"""Finds, before any call, what would go wrong with a case."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.agents import texts_in
from evalsweep.orchestrator.records.cases import Case, Prompt
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.scoring.grader import is_measured, scorers_for
from evalsweep.orchestrator.scoring.scorers.code import transforms_of
from evalsweep.orchestrator.workspace import agents, cases, goldens, grids, prompts
from evalsweep.orchestrator.workspace.cases import Located
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats.parsing import reading
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json, ModelSpec
from evalsweep.providers.secrets import key_files
from evalsweep.providers.wires import schemas

COLUMNS_HINT = "If a column holds the answers, add `columns: {expected: ITS_NAME}` to config.yaml."


def ready(use_case: UseCase, used: list[Prompt]) -> list[Prompt]:
    """The prompts as a run takes them: with their few-shot examples, and known to show any shuffled choices."""
    for prompt in used if use_case.config.shuffle else ():
        read = templates.names_in_prompt(prompt)
        if unread := next((name for name in use_case.config.shuffle if templates.identifier(name) not in read), None):
            message = f"Prompt '{prompt.version}' does not read '{unread}', so the golden would move, and no choice."
            with use_case.setting("shuffle"):
                raise EvalsError("invalid_config", message, "Under `shuffle`, name the columns that the prompt shows.")
    if use_case.config.examples is None:
        return used
    if used and templates.EXAMPLES not in prompts.names_read(use_case).union(*map(templates.names_in_prompt, used)):
        use_case.doubt("examples", "no prompt reads its `examples`. Add {% for example in examples %} to one.")
    from evalsweep.orchestrator.workspace.sources.examples import attached

    return attached(use_case, used)


def check_case(use_case: UseCase, found: Located, used: Sequence[Prompt]) -> list[Scorer]:
    """Returns the scorers that apply to the case. A template that runs away is left to fail its own trial."""
    if not use_case.grid.vars:
        return _check_filled(use_case, found, used)
    for values in grids.combinations(use_case.grid.vars):
        scorers = _check_filled(use_case, replace(found, case=templates.with_vars(found.case, values)), used)
    return scorers


def _check_filled(use_case: UseCase, found: Located, used: Sequence[Prompt]) -> list[Scorer]:
    workspace = use_case.workspace
    for prompt in used:
        if _is_filler(found.case, prompt):
            place = f"{workspace.name_of(found.file)}:{found.row.line}"
            cause = f"case '{found.case.id}' at {place} leaves variables of prompt '{prompt.version}' blank"
            use_case.doubt("filler", f"{cause}. If the row is a total or a note, delete it.")
        if prompt.examples:
            from evalsweep.orchestrator.workspace.sources.examples import check_enough

            with use_case.setting("examples"):
                check_enough(use_case, prompt.examples, found.case)
        try:
            templates.messages(prompt, found.case)
        except EvalsError as error:
            if error.code == templates.LIMIT:
                use_case.doubt("runaway", f"some trials will be errors. {error}")
                continue
            if use_case.given_prompt:
                raise error.at("prompt") from None
            path = prompts.path_of(use_case, prompt.version)
            error.line = prompts.line_of_failure(use_case, path, prompt, found.case, error.line)
            error.suggestion = use_case.with_header_doubt(error.suggestion)
            if not use_case.rows_have_our_names:  # else it was made of flags
                error.message += f" The case is at {workspace.name_of(found.file)}:{found.row.line}."
            raise error.at(workspace.name_of(path)) from None
    try:
        if used and (use_case.config.tools or use_case.config.user or found.case.tools):
            agents.check_case(found.case, use_case.config.tools, use_case.config.user)
        scorers = [scorer for _, scorer in scorers_for(found.case, use_case.config.scorers)]
    except EvalsError as error:
        raise error.at(workspace.name_of(found.file), found.row.line) from None
    tools = [*use_case.config.tools, *(tool for tool in found.case.tools or () if not isinstance(tool, str))]
    for scorer in scorers:
        try:
            for step in transforms_of(scorer):
                step.check(found.case, workspace.root)
            for variant in scorer.variants(found.case):
                scorer.filled(variant).check(variant, workspace.root)
                if doubt := scorer.check_tools(variant, tools):
                    use_case.doubt("tools", doubt)
        except EvalsError as error:
            if error.code == templates.LIMIT:
                use_case.doubt("runaway", f"some trials will be errors. {error}")
                continue
            if error.path is None:  # a line without a file was counted within a setting
                error.line = None
            raise error.at(workspace.name_of(found.file), found.row.line) from None
    return scorers


def _is_filler(case: Case, prompt: Prompt) -> bool:
    """A spreadsheet's row of totals, units or notes. It is only doubted, since an empty input can be a fair test."""
    if "" not in case.vars.values():
        return False
    names = templates.names_in_prompt(prompt)
    blanks = [value == "" for name, value in case.vars.items() if templates.identifier(name) in names]
    return any(blanks) and (all(blanks) or "total" in case.id.casefold().split())


def names_read(use_case: UseCase, used: Iterable[Prompt]) -> set[str]:
    """The variables that these prompts, the simulated user's prompt and the tools' `returns` read."""
    config = use_case.config
    others = [*texts_in([tool.returns for tool in config.tools]), *([config.user.prompt] if config.user else [])]
    return set(templates.names_in(*others)).union(*map(templates.names_in_prompt, used))


def check_read(use_case: UseCase, variables: Iterable[str], used: Iterable[Prompt]) -> None:
    """For the variables of the grid in config.yaml."""
    read = names_read(use_case, used)
    if idle := next((name for name in variables if templates.identifier(name) not in read), None):
        raise use_case.at_grid(idle_variable(idle, read, "put it under `params:` in `grid`"))


def idle_variable(name: str, read: Iterable[str], as_param: str = "use --param") -> EvalsError:
    message = f"No prompt reads the variable `{name}`, so it would do nothing."
    advice = f"Write {{{{ {templates.identifier(name)} }}}} in a prompt. For a setting of the model or app, {as_param}."
    return EvalsError("idle_setting", message, advice, alternatives=near(name, read))


def schema_doubt(use_case: UseCase, name: str, spec: ModelSpec) -> str | None:
    loss = schemas.weakening(spec, use_case.schema)
    return loss and f"The schema of '{use_case.name}' is weakened for model '{name}': {loss}."


def _check_names(use_case: UseCase, models: Models, named: set[str]) -> None:
    key = "prompt"
    try:
        if use_case.config.prompt:
            prompts.path_of(use_case, use_case.config.prompt)
        for model in sorted(named):
            key = "models" if model in use_case.config.models else "scorers"
            models.resolve(model)
        if user := use_case.config.user:
            key = "user"
            models.resolve(user.model)
    except EvalsError as error:
        raise error.at(use_case.workspace.name_of(use_case.config_path), use_case.line_of(key)) from None


def _check_metrics(use_case: UseCase) -> None:
    config = use_case.config
    if wanted := [*config.metrics, *(config.gate.metrics() if config.gate else ())]:
        from evalsweep.orchestrator.metrics.names import parse
        from evalsweep.orchestrator.metrics.subjects import Subjects

        subjects = Subjects(use_case.name, lambda: (found.case for found in cases.load(use_case)), config.scorers)
        for name in wanted:
            if error := subjects.objection(parse(name)):
                raise use_case.at_metric(error, name)


def validate(workspace: Workspace, names: list[str]) -> Json:
    """Checks every file as a run would, but needs no key."""
    models = Models(workspace)
    checked = []
    warnings = [] if names else [f"There is no use case in {workspace.root}."]
    warnings += key_files.ignored_sections()
    for name in names:
        use_case = UseCase(workspace, name)
        versions = ready(use_case, [prompts.load(use_case, version) for version in prompts.versions(use_case)])
        orphans, named, count, unscored = set(goldens.files(use_case)), set(use_case.config.models), 0, 0
        for found in cases.load(use_case):
            scorers = check_case(use_case, found, versions)
            named.update(model for scorer in scorers for model in scorer.models())
            orphans.discard(found.case.id)
            count, unscored = count + 1, unscored + (not is_measured(found.case, use_case.config.scorers, scorers))
        _check_names(use_case, models, named)
        if use_case.grid.vars:
            check_read(use_case, use_case.grid.vars, versions)
        _check_metrics(use_case)
        with reading(workspace.name_of(use_case.config_path)):
            list(agents.code_files(use_case.config.tools, workspace.root))
        doubts = {
            "has no cases": not count,
            "has no prompt": not versions,
            f"has {unscored} cases with nothing to score them by": unscored,
            f"has goldens of no case: {', '.join(sorted(orphans)[:5])}": orphans,
        }
        warnings += [f"Use case '{name}' {doubt}." for doubt, holds in doubts.items() if holds]
        warnings += [COLUMNS_HINT] * (0 < count == unscored)
        warnings += use_case.doubts.values()
        warnings += filter(None, (schema_doubt(use_case, one, models.resolve(one)) for one in use_case.config.models))
        checked.append({"name": name, "cases": count, "prompts": len(versions)})
    return {"valid": True, "models": len(models.configured), "use_cases": checked, "warnings": warnings}
