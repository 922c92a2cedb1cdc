"""evals.yaml and a use case's config.yaml."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from evalsweep.orchestrator import conversion
from evalsweep.orchestrator.errors import EvalsError, first_repeated, near
from evalsweep.orchestrator.records.agents import SimulatedUser, StepLimit, ToolSpec
from evalsweep.orchestrator.records.cases import Prompt
from evalsweep.orchestrator.records.splits import CaseSplit, check_shares, divide
from evalsweep.orchestrator.records.summaries import Gate
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.workspace import agents, attachments, grids
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, parse_yaml, read_text, reading
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.root import SETTINGS_FILE, Workspace
from evalsweep.orchestrator.workspace.sources.settings import ExampleSource, Source
from evalsweep.providers.records import Count, Json, ModelSpec, NonNegative, Positive
from evalsweep.providers.vendors import PROVIDERS

T = TypeVar("T")


class Defaults(Struct, omit_defaults=True, frozen=True):
    """`defaults` in evals.yaml. Each applies where the flag of the same name is not given."""

    concurrency: Count | None = None
    rpm: Positive | None = None
    tpm: Positive | None = None
    retries: Annotated[int, Meta(ge=0)] | None = None
    timeout: Positive | None = None
    patience: NonNegative | None = None
    max_cost: Positive | None = None
    repeat: Count | None = None
    cache: bool | None = None
    cache_days: Positive | None = None


class Settings(Struct, omit_defaults=True):
    """The content of evals.yaml."""

    models: dict[str, ModelSpec] = {}
    defaults: Defaults = Defaults()


class UseCaseConfig(Struct, omit_defaults=True):
    """The content of a use case's config.yaml."""

    description: str | None = None
    models: list[str] = []
    prompt: str | None = None
    sources: list[Source] = []
    columns: dict[str, str] = {}  # our name: the files' name, or a JMESPath
    examples: ExampleSource | None = None
    shuffle: list[str] = []  # the column of the choices, or a column for each
    scorers: list[Any] = []
    case_scorers: Literal["replace", "add"] = "replace"  # what a case's own scorers do to these
    transforms: dict[str, str] = {}  # functions that a scorer's `transform` may name
    tools: list[ToolSpec] = []
    max_steps: StepLimit | None = None
    user: SimulatedUser | None = None
    schema: Json | str | None = None  # asks for structured output; text is the path of its file
    metrics: list[str] = []
    gate: Gate | None = None
    splits: dict[str, float] = {}  # each one's share of the cases
    grid: Json = {}  # `UseCase.grid` has it checked


def parse(text: str, kind: type[T]) -> tuple[T, Any]:
    """The typed settings, and the raw ones, which know their lines."""
    raw = parse_yaml(text)
    return conversion.convert({} if raw is None else raw, kind, 1), raw


def text_or_nothing(path: Path) -> str:
    if not path.exists() and path.with_suffix(".yml").exists():
        raise EvalsError("invalid_config", f"{path.stem}.yml is not read.", f"Rename it to {path.name}.")
    return read_text(path) if path.exists() else ""


def parse_settings(text: str) -> Settings:
    settings, raw = parse(text, Settings)
    for name, spec in settings.models.items():
        if spec.provider not in PROVIDERS:
            names = near(spec.provider, PROVIDERS)
            raise EvalsError(
                "unknown_provider",
                f"Model '{name}' has the unknown provider '{spec.provider}'.",
                f"Use one of: {', '.join(names)}.",
                alternatives=names,
                line=conversion.line_of(raw["models"][name], "provider"),
            )
        _check_numbers(name, spec.params, raw["models"][name].get("params"))
    return settings


def _check_numbers(model: str, params: Json, raw: Any) -> None:
    """A service may pass over a number that comes as text, and answer with its default."""
    for key in grids.NUMERIC_PARAMS:
        if isinstance(value := params.get(key), str) and re.fullmatch(r"[-+]?[\d.,_ ]+", value):
            message = f"Model '{model}' would be sent `{key}` as the text '{value}'."
            advice = "Write it as a number such as 0.5 or 1000, with no quotes or commas."
            raise EvalsError("invalid_config", message, advice, line=conversion.line_of(raw, key))


def load_settings(workspace: Workspace) -> Settings:
    with reading(SETTINGS_FILE):
        return parse_settings(text_or_nothing(workspace.root / SETTINGS_FILE))


def parse_config(text: str) -> tuple[UseCaseConfig, list[Scorer]]:
    config, raw = parse(text, UseCaseConfig)
    listed = raw["scorers"] if config.scorers else []
    line = conversion.line_of(raw, "scorers")
    scorers = [registry.build(one, line) for one in (listed if isinstance(listed, list) else [listed])]
    scorers = [registry.with_transforms(scorer, config.transforms) for scorer in scorers]
    if repeated := first_repeated(scorer.name for scorer in scorers if scorer.name):
        raise EvalsError("invalid_config", f"Two scorers are named '{repeated}'.", "Rename one.", line=line)
    try:
        agents.check_tools(config.tools)
    except EvalsError as error:
        error.line = conversion.line_of(raw, "tools")
        raise
    try:
        check_shares(config.splits)
    except ValueError as error:
        line = conversion.line_of(raw, "splits")
        raise EvalsError("invalid_config", str(error), "Correct `splits`.", line=line) from None
    _check_metrics(config, raw)
    config.scorers = [registry.settings_of(scorer) for scorer in scorers]
    return config, scorers


def _check_metrics(config: UseCaseConfig, raw: Any) -> None:
    for key, listed, gate in (("metrics", config.metrics, Gate()), ("gate", [], config.gate or Gate())):
        if listed or gate.metrics():
            from evalsweep.orchestrator.metrics import names

            try:
                names.check(listed, gate)
            except EvalsError as error:
                error.code = "invalid_config" if error.code == "usage" else error.code
                error.line = conversion.line_of(raw, key)
                raise


class UseCase:
    """One folder under use-cases/, with its config.yaml read and checked."""

    def __init__(self, workspace: Workspace, name: str, must_exist: bool = True) -> None:
        self.workspace, self.name = workspace, name
        self.folder = workspace.use_case(name) if must_exist else workspace.root / "use-cases" / name
        # What the Python API was handed in place of the folder's files.
        self.given_rows: list[Row] | None = None
        self.given_prompt: Prompt | None = None
        self.rows_have_our_names = False  # so that `columns` does not apply to `given_rows`
        self.config_path = self.folder / "config.yaml"
        with reading(workspace.name_of(self.config_path)):
            self._text = text_or_nothing(self.config_path)
            self.config, self.scorers = parse_config(self._text)
            given = self.config.schema
            self.schema = self._schema_in(given) if isinstance(given, str) else given
        self.grid = self._grid() if self.config.grid else grids.Grid()  # a planner puts the flags' values in
        self.doubts: dict[str, str] = {}  # the first warning of each kind from loading and checking its cases

    def file(self, written: str) -> Path:
        """By its path from the use case's folder, or else from the workspace."""
        beside = f"{self.workspace.name_of(self.folder)}/{written.strip()}"
        return attachments.path_of(self.workspace, beside if os.path.isfile(self.workspace.root / beside) else written)

    @contextmanager
    def setting(self, key: str, position: int | None = None) -> Iterator[None]:
        """An error inside that has no place yet is given that of this setting, or of this item of it."""
        try:
            yield
        except EvalsError as error:
            items = (parse_yaml(self._text) or {}).get(key)
            line = conversion.line_of(items[position]) if position is not None and isinstance(items, list) else None
            raise error.at(self.workspace.name_of(self.config_path), line or self.line_of(key)) from None

    def _schema_in(self, written: str) -> Json:
        with self.setting("schema"):
            path = self.file(written)
        with reading(self.workspace.name_of(path)):
            schema = conversion.native((parse_json if path.suffix.lower() == ".json" else parse_yaml)(read_text(path)))
            if not isinstance(schema, dict):
                raise EvalsError("invalid_config", "It holds no JSON Schema.", "Write one object, with a `type`.")
            return schema

    def _grid(self) -> grids.Grid:
        try:
            return grids.of_config(parse_yaml(self._text)["grid"])  # as written, so that 1.10 keeps its last digit
        except EvalsError as error:
            error.code = "invalid_config" if error.code == "usage" else error.code
            raise self.at_grid(error) from None

    def at_grid(self, error: EvalsError) -> EvalsError:
        return error.at(self.workspace.name_of(self.config_path), self.line_of("grid"))

    def split(self, name: str) -> CaseSplit:
        if name not in (splits := divide(self.config.splits)):
            path = self.workspace.name_of(self.config_path)
            advice = (
                f"Use one of: {', '.join(splits)}." if splits else f"Add `splits: {{dev: 0.6, test: 0.4}}` to {path}."
            )
            message = f"Use case '{self.name}' has no split '{name}'."
            raise EvalsError("split_not_found", message, advice, alternatives=near(name, splits))
        return splits[name]

    def at_metric(self, error: EvalsError, name: str) -> EvalsError:
        """The error, at the line of config.yaml that asks for this metric, if one does."""
        is_gated = name in (self.config.gate or Gate()).metrics()
        if is_gated or name in self.config.metrics:
            error.at(self.workspace.name_of(self.config_path), self.line_of("gate" if is_gated else "metrics"))
        return error

    def doubt(self, kind: str, message: str) -> None:
        self.doubts.setdefault(kind, f"Use case '{self.name}': {message}")

    def with_header_doubt(self, advice: str) -> str:
        """For an error about a missing column, whose cause may be a table with no header."""
        return f"{advice} {self.doubts['header']}" if "header" in self.doubts else advice

    def line_of(self, key: str, inner_key: str | None = None) -> int | None:
        """Where a setting is in config.yaml."""
        raw = parse_yaml(self._text) or {}
        return (inner_key and conversion.line_of(raw.get(key), inner_key)) or conversion.line_of(raw, key)
