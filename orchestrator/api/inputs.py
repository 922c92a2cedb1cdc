"""Checks the arguments of `run`, and turns those that are Python objects into what a plan can hold."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypedDict

import msgspec

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, first_repeated, near, usage
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.records.cases import Prompt, digest
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.workspace import agents, prompts
from evalsweep.orchestrator.workspace.agents import check_first_parameter
from evalsweep.orchestrator.workspace.config import UseCase, UseCaseConfig, load_settings
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, reading
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.root import Workspace, checked_name
from evalsweep.providers.records import CALLABLE, ModelSpec
from evalsweep.providers.usercode.apps import MOST_CHILDREN
from evalsweep.providers.usercode.callables import UserCallable
from evalsweep.providers.usercode.child import tool_arity

Names = str | Sequence[str]
Model = str | Callable[..., Any]
ScorerGiven = str | Mapping[str, Any] | Callable[..., Any]

UNNAMED, DEFAULT_PROMPT = "adhoc", "{{ input }}"  # for `cases=` alone


class Options(TypedDict, total=False):
    """The keywords of `run` and `arun`. Those after `user` are the flags of `evals run`."""

    cases: Iterable[Mapping[str, Any]] | None
    prompt: str | Sequence[Mapping[str, str]] | None
    prompts: Names | None
    models: Model | Sequence[Model] | Mapping[str, Callable[..., Any]] | None
    scorers: ScorerGiven | Sequence[ScorerGiven] | None
    tools: Sequence[Mapping[str, Any] | Callable[..., Any]] | None
    max_steps: int | None
    metrics: Names | None
    user: Mapping[str, Any] | None
    workspace: str | os.PathLike[str] | None
    all_use_cases: bool
    model: Model | Sequence[Model] | None
    all_models: bool
    all_prompts: bool
    param: Mapping[str, Any] | None
    var: Mapping[str, Any] | None
    resume: str | None
    test_case: Names | None
    tag: Names | None
    split: str | None
    limit: int | None
    fast: bool
    thorough: bool
    repeat: int | None
    only_failed: str | None
    concurrency: int | None
    rpm: float | None
    tpm: float | None
    retries: int | None
    timeout: float | None
    patience: float | None
    max_cost: float | None
    no_cache: bool
    fail_under: float | None
    baseline: str | None
    tolerance: float | None
    strict: bool
    require_noninferior: float | None
    metric: Names | None
    at_least: Mapping[str, float] | Literal["none"] | None
    at_most: Mapping[str, float] | Literal["none"] | None
    stop_early: bool
    race: bool
    within: float | None
    batch: bool
    no_wait: bool
    shard: str | None
    cluster: str | None
    detach: bool
    idempotency_key: str | None
    note: str | None
    explain: bool
    dry_run: bool
    output: str | os.PathLike[str] | None
    summary: bool
    quiet: bool


_NOT_FOR_THE_PLANNER = (
    "cases",
    "prompt",
    "prompts",
    "models",
    "model",
    "scorers",
    "tools",
    "max_steps",
    "metrics",
    "user",
)
_ABOUT_THE_CALL = ("workspace", "dry_run", "output", "summary", "quiet")


class Inputs:
    """What one call of `run` asks for: `options` for the launch, and `fill` for its planner."""

    def __init__(self, workspace: Workspace, use_case: Names | None, given: Options) -> None:
        self.workspace = workspace
        self._cases, self._prompt = given.get("cases"), given.get("prompt")
        flags = _flags(use_case, given)
        self._most = flags.get("concurrency") or MOST_CHILDREN
        self._callables: dict[str, UserCallable] = {}
        self._models: dict[str, ModelSpec] = {}
        models = given.get("model") if given.get("models") is None else given.get("models")
        self._taken = {name for name in _listed(models) if isinstance(name, str) and not isinstance(models, Mapping)}
        names = self._model_names(models)
        self._scorers = None if given.get("scorers") is None else self._built(_listed(given["scorers"]))
        self._config = self._agent(given)
        if not flags.get("resume"):  # a resume takes only the callables: the rest is in its plan
            flags["model"] = names
        self.options = msgspec.structs.replace(_converted(flags), callables=self._callables)
        if self._cases is not None and (len(self.options.use_case or ()) > 1 or self.options.all_use_cases):
            raise usage("`cases` makes one use case.", "Give it one name, or none.")

    def _model_names(self, models: Any) -> list[str] | None:
        if isinstance(models, Mapping):
            return [self._model(function, name) for name, function in models.items()]
        return None if models is None else [self._model(one) for one in _listed(models)]

    def _model(self, model: Any, name: str | None = None) -> str:
        if isinstance(model, str) and name is None:
            return model
        if not callable(model):
            advice = "Give a name from evals.yaml, PROVIDER:MODEL, a callable, or a dict of callables by name."
            raise usage(f"A {type(model).__name__} is not a model.", advice)
        self._taken.update(load_settings(self.workspace).models)  # a judge may go by one of these names
        name = self._register(model, name, "model", "messages, case", ("params", "tools", "schema", "session", "state"))
        source = {"source": _source(model)}
        self._models[name] = ModelSpec(
            provider=CALLABLE, model=name, function=name, concurrency=MOST_CHILDREN, args=source
        )
        return name

    def _built(self, scorers: list[Any]) -> list[Scorer]:
        built = [self._scorer({"function": one} if callable(one) else one) for one in scorers]
        names = [scorer.name for scorer in built if scorer.name]
        if repeated := first_repeated(names):
            raise EvalsError("invalid_config", f"Two scorers are named '{repeated}'.", "Rename one.")
        return built

    def _scorer(self, given: Any) -> Scorer:
        if not isinstance(given, str | Mapping):
            advice = "Give a type such as 'exact', a dict of settings, or a callable."
            raise usage(f"A {type(given).__name__} is not a scorer.", advice)
        settings = {"type": given} if isinstance(given, str) else dict(given)
        if callable(settings.get("model")):
            settings["model"] = self._model(settings["model"])
        if callable(function := settings.get("function")):
            name = self._register(function, None, "scorer", "output, case", ("messages", "tool_calls", "trial"))
            settings = {"name": name} | settings | {"type": CALLABLE, "function": name, "source": _source(function)}
            return registry.build(as_json_data(settings), types=registry.STORED_TYPES)
        return registry.build(as_json_data(settings))

    def _agent(self, given: Options) -> dict[str, Any]:
        """The keywords that stand in for `tools`, `max_steps`, `metrics` and `user` of config.yaml."""
        values: dict[str, Any] = {name: given.get(name) for name in ("max_steps", "metrics", "user")}
        if isinstance(user := values["user"], Mapping) and callable(user.get("model")):
            values["user"] = {**user, "model": self._model(user["model"])}
        if given.get("tools") is not None:
            values["tools"] = [self._tool(one) for one in _listed(given["tools"])]
        values = {name: value for name, value in values.items() if value is not None}
        config = conversion.convert(as_json_data(values), UseCaseConfig)
        agents.check_tools(config.tools)
        return {name: getattr(config, name) for name in values}

    def _tool(self, given: Any) -> Any:
        """A callable gives the tool its name and description, unless the dict around it does."""
        settings = {"function": given} if callable(given) else given
        if not (isinstance(settings, Mapping) and callable(function := settings.get("function"))):
            return settings
        own = {"name": _name_of(function), "description": inspect.getdoc(_unwrapped(function)) or ""} | dict(settings)
        try:
            inspect.signature(function).bind(*[{}, {}][: tool_arity(function)])
        except (TypeError, ValueError):
            advice = "Write it as `def tool(arguments, state)`."
            raise usage(f"The tool '{own['name']}' can't be called as (arguments, state).", advice) from None
        first = next(iter(inspect.signature(function).parameters), None)
        check_first_parameter(own["name"], own.get("parameters"), first)
        name = f"{CALLABLE}:{own['name']}"
        self._callables[name] = UserCallable(name, function, self._most)
        return own | {"function": name}

    def _register(
        self, function: Callable[..., Any], name: str | None, kind: str, first: str, offered: Sequence[str]
    ) -> str:
        """Returns the callable's name in the plan: its own, numbered if another has that."""
        stem = name = _name_of(function) if name is None else name
        number = 1
        while name in self._callables or name in self._taken:
            name = f"{stem}-{(number := number + 1)}"
        try:
            signature = inspect.signature(function)
            signature.bind(1, 2, **{one: None for one in list(signature.parameters)[2:] if one in offered})
        except (TypeError, ValueError):
            advice = f"Write it as `def {kind}({first})`. It may also name {', '.join(offered)}."
            raise usage(f"The {kind} '{stem}' can't be called as ({first}).", advice) from None
        self._callables[name] = UserCallable(name, function, self._most)
        return name

    def fill(self, planner: Planner) -> None:
        planner.models.configured |= self._models
        planner.add_selection(self._use_case)

    def _use_case(self, name: str) -> UseCase:
        exists = self._cases is None or name in self.workspace.use_cases()
        use_case = UseCase(self.workspace, name if exists else checked_name("use case", name), exists)
        if self._cases is not None:
            use_case.given_rows = list(_rows(self._cases))
            if not use_case.given_rows:
                raise EvalsError("no_cases", "`cases` is empty.", "Give a list of dicts, one for each case.")
        use_case.config = msgspec.structs.replace(use_case.config, **self._config)
        if self._scorers is not None:
            use_case.scorers = self._scorers
            use_case.config.scorers = [registry.settings_of(scorer) for scorer in self._scorers]
        if self._prompt is not None or not (exists or self.options.prompt):
            text = _default_prompt(use_case) if self._prompt is None else self._prompt
            use_case.given_prompt = _prompt(use_case, text)
        return use_case


def _flags(use_case: Names | None, given: Options) -> dict[str, Any]:
    """The keywords that are fields of `RunOptions`, under those fields' names."""
    known = Options.__annotations__
    if unknown := next((name for name in given if name not in known), None):
        names = near(unknown, known, 3)
        error = usage(f"There is no keyword `{unknown}`.", f"Use one of: {', '.join(names)}.")
        error.alternatives = names
        raise error
    values: dict[str, Any] = {name: value for name, value in given.items() if value is not None and value is not False}
    for one, other in (
        ("model", "models"),
        ("prompt", "prompts"),
        ("prompt", "all_prompts"),
        ("cases", "only_failed"),
        ("output", "detach"),
        *((name, "resume") for name in ("cases", "prompt")),
    ):
        if one in values and other in values:
            raise usage(f"`{one}` and `{other}` don't go together.", "Leave one of them out.")
    flags = {name: value for name, value in values.items() if name not in (*_NOT_FOR_THE_PLANNER, *_ABOUT_THE_CALL)}
    flags |= {"use_case": UNNAMED if use_case is None and "cases" in values else use_case}
    flags |= {"prompt": values.get("prompts")}
    for name in ("param", "var"):
        if isinstance(axes := flags.get(name), Mapping):
            flags[name] = {setting: _listed(values) for setting, values in axes.items()}
    lists = ("use_case", "prompt", "test_case", "tag", "metric")
    return flags | {name: _listed(flags[name]) for name in lists if flags.get(name) is not None}


def _converted(flags: dict[str, Any]) -> RunOptions:
    keywords = {"prompt": "prompts", "model": "models"}
    values = {}
    for field in (field for field in msgspec.structs.fields(RunOptions) if field.name in flags):
        name, value = keywords.get(field.name, field.name), flags[field.name]
        if value == []:  # it would be taken for "not given", and run everything
            raise usage(f"`{name}` is empty.", "Name at least one, or leave it out.")
        try:
            values[field.name] = msgspec.convert(as_json_data(value), field.type)
        except msgspec.ValidationError as error:
            raise usage(f"Bad value for `{name}`: {error}", f"Correct `{name}`; see `evals run --help`.") from None
        if value is not None and values[field.name] is None:
            raise usage(f"Bad value for `{name}`: it is not a finite number.", f"Correct `{name}`.")
    return RunOptions(**values)


def _listed(value: Any) -> list[Any]:
    """One item needs no brackets."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _unwrapped(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function if hasattr(function, "__name__") else type(function)


def _name_of(function: Callable[..., Any]) -> str:
    return str(_unwrapped(function).__name__).strip("<>")


def _source(function: Callable[..., Any]) -> str | None:
    """A digest of its code, by which a comparison or a gate can tell that it was edited."""
    with suppress(OSError, TypeError):
        return digest(inspect.getsource(_unwrapped(function)))
    return None


def _plain(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' blanks
        return None
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("isoformat", "tolist", "__fspath__"):  # pandas' times, NumPy's values, and paths
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} is not JSON data")


def _json(value: Any, code: str = "usage") -> str:
    """NaN, which is how pandas spells a blank, becomes null."""
    try:
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise EvalsError(code, f"Bad value: {error}.", "Use text, numbers, booleans, lists and dicts.") from None


def as_json_data(value: Any) -> Any:
    return msgspec.json.decode(_json(value))


def _rows(cases: Any) -> Iterator[Row]:
    """Each is read as the same line of a .jsonl file would be."""
    if hasattr(cases, "to_dict") and hasattr(cases, "columns"):
        cases = cases.to_dict("records")  # a DataFrame
    if isinstance(cases, str | Mapping) or not isinstance(cases, Iterable):
        raise usage(f"`cases` is a {type(cases).__name__}.", "Give a list of dicts, one for each case.")
    for number, row in enumerate(cases, 1):
        try:
            if not isinstance(row, Mapping):
                advice = "Write each case as a dict, such as {'input': '...', 'expected': '...'}."
                raise EvalsError("invalid_case", f"A case is a {type(row).__name__}.", advice)
            yield Row(parse_json(_json(row, "invalid_case"), number), number)
        except EvalsError as error:
            raise error.at("cases", number) from None


def _default_prompt(use_case: UseCase) -> str:
    if not any("input" in column.casefold() for row in use_case.given_rows or () for column in row.values):
        advice = "Name the question's column `input`, or say which it is, as in prompt='{{ question }}'."
        raise EvalsError("undefined_variable", "No `prompt` was given, and no case has an `input`.", advice)
    return DEFAULT_PROMPT


def _prompt(use_case: UseCase, given: Any) -> Prompt:
    """Its version is named for its text, so that two wordings are never taken for one prompt."""
    if isinstance(given, str) and given in prompts.versions(use_case):
        raise usage(f"`prompt` is a template's text, and '{given}' is a version.", f"Write prompts=['{given}'].")
    if not isinstance(given, str) and not all(isinstance(turn, Mapping) for turn in _listed(given)):
        raise usage("`prompt` is one template's text, or a list of {role, content}.", "For versions, use `prompts`.")
    text = given if isinstance(given, str) else _json(given)
    with reading("prompt"):
        prompt = prompts.parse("", text, chat=not isinstance(given, str))
        written = digest(prompt.messages)
        includes = digest(prompts.with_includes(use_case, prompt).messages) != written
    return Prompt(f"inline-{digest(prompt.messages if includes else text, 6)}", prompt.messages)
