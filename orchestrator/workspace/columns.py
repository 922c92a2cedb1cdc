"""Turns a row into a test case: which key is the id, the golden or a variable."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from evalsweep.orchestrator.conversion import Plain, as_text, native
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.cases import RESERVED, Case, digest
from evalsweep.orchestrator.scoring import registry
from evalsweep.orchestrator.scoring.base import Scorer
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace import attachments, prompts
from evalsweep.orchestrator.workspace.column_paths import DERIVED, ColumnPaths
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats import foreign, headers, limits
from evalsweep.orchestrator.workspace.formats.parsing import parse_json, parse_yaml
from evalsweep.orchestrator.workspace.formats.readers import Clues
from evalsweep.providers.records import Json


@dataclass(slots=True)
class _Layout:
    """What each key of a row stands for. Rows with the same keys share one."""

    reserved: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    attached: dict[tuple[str, str], str] = field(default_factory=dict)  # by name and kind
    meta: dict[str, str] = field(default_factory=dict)
    accepted: str | None = None  # the key of `expected@any`


class Columns:
    """Makes cases of a use case's rows, under the names that `columns` in its config.yaml gives."""

    def __init__(self, use_case: UseCase, has_our_names: bool = False) -> None:
        self.use_case, mapping = use_case, {} if has_our_names else use_case.config.columns
        self.renames = {ours.strip(): fold(theirs) for ours, theirs in mapping.items()}
        self._paths = ColumnPaths(mapping)
        self._mapped = {*self.renames.values(), *self._paths.roots}
        self.clues = Clues({*RESERVED, "input", *self._mapped}, cache(partial(prompts.names_read, use_case)))
        self.seen: set[str] = set()
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._scorers: dict[str, list[Json] | None] = {}

    def theirs(self, ours: str) -> str:
        """The column or the path that the files have for one of our names."""
        return next((name for key, name in self.use_case.config.columns.items() if fold(key) == ours), ours)

    def doubt_about_header(self, names: Collection[str]) -> str | None:
        if not self.clues.columns.isdisjoint(name for name in names if len(name) > 1):
            return None
        return headers.doubt_about(names, self.clues.columns, self._mapped | self.clues.variables())

    def case(self, values: dict[str, Any]) -> tuple[Case, bool]:
        """The row's case, and whether the row gave it its id."""
        if self._paths:
            self.seen.update(map(fold, values) if len(self.seen) < 1000 else ())
            values = self._paths.applied(values)
        if not (layout := self._layouts.get(keys := tuple(values))):
            foreign.refuse_promptfoo(values, lambda: self._mapped | self.clues.variables())
            layout = self._layout(keys)
        case, reserved = Case("", {}), layout.reserved
        for name, key in layout.variables.items():
            if type(value := values[key]) is str:
                case.vars[name] = value
            else:
                _set_typed(case, name, value)
        if "expected" in reserved:
            case.expected = text_or_none(golden := values[reserved["expected"]])
            case.listed = "list" if isinstance(golden, list) else None
        if layout.attached:
            self._attach(case, layout, values)
        if layout.accepted is not None:
            _set_accepted(case, layout.accepted.removeprefix(DERIVED), values[layout.accepted])
        for name, key in layout.meta.items():
            typed = native(_shallow(values[key]))
            would_change = isinstance(values[key], Plain) and as_text(typed) != values[key]
            case.meta[name] = str(values[key]) if would_change else typed
        if "group" in reserved:
            case.group = _label("group", values[reserved["group"]])
        if "tags" in reserved:
            case.tags = _tags(values[reserved["tags"]])
        if "scorers" in reserved:
            case.scorers = self._own_scorers(values[reserved["scorers"]])
        given_id = _label("id", values[reserved["id"]]) if "id" in reserved else None
        case.id = given_id or _id_from_content(case)
        return case, given_id is not None

    def _layout(self, keys: tuple[str, ...]) -> _Layout:
        if len(self._layouts) > 1000:
            self._layouts.clear()
        layout = self._layouts[keys] = _Layout()
        folded = set(map(fold, keys))
        self.seen.update(name for name in folded if not name.startswith(DERIVED))
        derived = {fold(ours) for ours, theirs in self.renames.items() if DERIVED + theirs in folded}
        renamed = {fold(ours) for ours, theirs in self.renames.items() if theirs in folded}
        renamed |= derived | {ours.partition("@")[0] for ours in derived}
        renamed |= {"expected"} if "expected@any" in renamed else set()
        for key in keys:
            names = [ours for ours, theirs in self.renames.items() if theirs == fold(key).removeprefix(DERIVED)]
            # A column that only labels the case stays a variable too.
            is_label = all(fold(ours) in ("tags", "group") for ours in names)
            if is_label and fold(key) not in renamed and not (names and key.startswith(DERIVED)):
                names.append(key.strip())
            for name in names:
                _place(layout, name, key)
        if twice := layout.meta.keys() & {*layout.variables, *(name for name, _ in layout.attached)}:
            raise EvalsError("invalid_case", f"'{min(twice)}' is both a variable and @meta.", "Remove or rename one.")
        return layout

    def _attach(self, case: Case, layout: _Layout, values: dict[str, Any]) -> None:
        workspace, size = self.use_case.workspace, 0
        for (name, kind), key in layout.attached.items():
            value = values[key] if text_or_none(values[key]) else None
            is_variable = kind not in ("state", "turns", "tools")
            if is_variable and (case.expected if name == "expected" else case.vars.get(name) not in (None, "")):
                if value is None:
                    continue
                message = f"'{name}' is given twice, once as '{key.removeprefix(DERIVED)}'."
                raise EvalsError("invalid_case", message, "Leave one blank.")
            if name == "expected":
                case.expected = value and text_or_none(attachments.text_of(workspace, value))
            elif (size := size + attachments.attach(workspace, case, name, kind, value)) > limits.CASE:
                raise limits.case_too_large()

    def _own_scorers(self, value: Any) -> list[Json] | None:
        key = as_text(_shallow(value))
        if key not in self._scorers:
            if len(self._scorers) > 1000:
                self._scorers.clear()
            built = [self._own_scorer(one) for one in _items(value)]
            if built and self.use_case.config.case_scorers == "add":
                built = registry.with_defaults(built, self.use_case.scorers)
            self._scorers[key] = [registry.settings_of(scorer) for scorer in built] or None
        return self._scorers[key]

    def _own_scorer(self, settings: Any) -> Scorer:
        scorer, known = registry.build_for_case(settings, self.use_case.scorers), self.use_case.config.transforms
        return registry.with_transforms(scorer, known, is_of_case=isinstance(settings, dict))

    def check_renames(self, accept_ours: bool = False) -> None:
        """After the last row. A slip in `columns` would otherwise lose every id or golden."""
        for ours, theirs in self.renames.items():
            is_found = theirs in self.seen or self._paths.has_found(theirs)
            if self.seen and not is_found and not (accept_ours and fold(ours) in self.seen):
                written = self.use_case.config.columns.get(ours, theirs)
                is_reversed = fold(ours) in self.seen and theirs in (*RESERVED, "input")
                advice = f"Write it as `{theirs}: {ours}`." if is_reversed else "Correct or remove it under `columns`."
                raise EvalsError(
                    "column_not_found",
                    f"`columns` takes '{ours}' from '{written}', but {self._paths.why_not(written)}",
                    self.use_case.with_header_doubt(advice),
                    alternatives=near(theirs, self.seen),
                    path=self.use_case.workspace.name_of(self.use_case.config_path),
                    line=self.use_case.line_of("columns", ours),
                )


def _place(layout: _Layout, name: str, key: str) -> None:
    stem, _, kind = (part.strip(" _") for part in name.rpartition("@"))
    kind = kind.lower()
    if stem and kind == "meta":
        if fold(stem) in RESERVED:
            raise EvalsError("invalid_case", f"`{fold(stem)}` can't be given as '{name}'.", "Rename that column.")
        first = layout.meta.setdefault(stem, key)
    elif stem and kind == "any":
        if fold(stem) != "expected":
            advice = f"Name it `expected@any`, or add `columns: {{expected@any: {stem}}}` to config.yaml."
            raise EvalsError("invalid_case", f"Only `expected` can end in @any, and '{name}' can't.", advice)
        first = layout.accepted = layout.accepted or key
    elif stem and kind in attachments.KINDS:
        stem = fold(stem) if fold(stem) in RESERVED else stem
        if stem in RESERVED and (stem, kind) != ("expected", "file"):
            raise EvalsError("invalid_case", f"`{stem}` can't be given as '{name}'.", "Rename that column.")
        first = layout.attached.setdefault((stem, kind), key)
    elif fold(name) in RESERVED:
        first = layout.reserved.setdefault(fold(name), key)
    else:
        first = layout.variables.setdefault(name, key)
    if first != key:
        message = f"'{first}' and '{key}' are the same column.".replace(DERIVED, "")
        raise EvalsError("invalid_case", message, "Remove or rename one.")


def _shallow(value: Any, depth: int = 1) -> Any:
    if depth > limits.DEPTH:
        raise limits.too_deep()
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _shallow(item, depth + 1)
    return value


def _set_typed(case: Case, name: str, value: Any) -> None:
    case.vars[name] = typed = native(_shallow(value))
    if isinstance(value, Plain | list | dict) and (text := as_text(value)) != as_text(typed):
        case.written[name] = text


def _set_accepted(case: Case, key: str, value: Any) -> None:
    """From a list, from a list that is written in a cell, or from one answer. A comma may be part of an answer."""
    advice = 'Write the accepted answers as a list, such as ["Paris", "Lutetia"].'
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = _items(value)
        except EvalsError:
            raise EvalsError("invalid_case", f"'{key}' starts with [ but is no list.", advice) from None
    if isinstance(value, dict):
        raise EvalsError("invalid_case", f"'{key}' is a mapping, not a list.", advice)
    if answers := [text for item in (value if isinstance(value, list) else [value]) if (text := text_or_none(item))]:
        if case.expected is not None:
            raise EvalsError("invalid_case", f"'expected' is given twice, once as '{key}'.", "Leave one blank.")
        case.expected, case.listed = as_text(list(dict.fromkeys(answers))), "any"


def text_or_none(value: Any) -> str | None:
    text = value if type(value) is str else "" if value is None else as_text(_shallow(value))
    return None if not text or text.isspace() else text


def _label(what: str, value: Any) -> str | None:
    if isinstance(value, list | dict):
        raise EvalsError(
            "invalid_case", f"`{what}` must be text or a number.", "Write one value, in quotes if need be."
        )
    return (text_or_none(value) or "").strip() or None


def _tags(value: Any) -> list[str]:
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        tags = [tag.strip() for tag in value.replace(";", ",").split(",")]
    else:
        tags = [_label("tags", tag) or "" for tag in _items(value)]
    return list(dict.fromkeys(filter(None, tags)))


def _items(value: Any) -> list[Any]:
    """A list, or in a cell either names with commas between them or a list in JSON or YAML."""
    if isinstance(value, str):
        if not (text := value.strip()).startswith(("[", "{")):
            return [part.strip() for part in text.split(",") if part.strip()]
        try:
            value = parse_json(text)
        except EvalsError:
            value = parse_yaml(text)
    return value if isinstance(value, list) else [] if value is None else [value]


def _id_from_content(case: Case) -> str:
    """The same in every format, and when a blank column is added."""
    texts = ((name, case.written.get(name) or text_or_none(value)) for name, value in case.vars.items())
    named = {fold(name): text for name, text in texts if text}
    return digest([named, *scenario] if (scenario := case.scenario()) else named)
