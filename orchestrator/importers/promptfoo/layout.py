"""Lays the tests out as cases. What every case has goes into config.yaml once, and so does all code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalsweep.orchestrator.importers.draft import UseCaseDraft, slug, unused
from evalsweep.orchestrator.importers.promptfoo.adapters.promptfoo_tests import ANSWERED
from evalsweep.orchestrator.importers.promptfoo.assertions import LANGUAGES, AssertionWriter, pass_mark, short_name
from evalsweep.orchestrator.importers.promptfoo.suite import SuiteFiles
from evalsweep.orchestrator.importers.promptfoo.tests import OURS, SuiteTest, column_of
from evalsweep.providers.records import Json

PARTIAL = "partial"  # the tag of a case that lacks one of its assertions


@dataclass
class Checked:
    """A test's scorers. `defaults` has the type and scorers of each default assertion, and then its pass mark."""

    defaults: dict[int, tuple[str, list[Json]]] = field(default_factory=dict)
    own: list[Json] = field(default_factory=list)
    is_partial: bool = False


def checked(test: SuiteTest, writer: AssertionWriter) -> Checked:
    found, threshold = Checked(), test.given.number("threshold")
    for number, given in enumerate([*test.defaults, *test.own]):
        scorers: list[Json] = []
        with writer.remarks.part(given.place):
            scorers = writer.scorers(given, test, f"set-{number + 1}", threshold is not None)
        found.is_partial |= not scorers
        if number < len(test.defaults):
            found.defaults[number] = str(given.get("type")), scorers
        else:
            found.own += scorers
    everything = [*(one for _, scorers in found.defaults.values() for one in scorers), *found.own]
    if everything and not any(one.get("weight", 1) for one in everything if "in_mean" not in one):
        writer.remarks.change(
            test.given.place, "All its assertions have weight 0, so they count alike. promptfoo scores it 0."
        )
    if everything and threshold is not None:
        found.defaults[-1] = "", [pass_mark(everything, threshold)]
    if not (everything or found.is_partial):
        found.own = [dict(ANSWERED)]  # promptfoo passes it, and we would leave it unscored
    return found


class ScorerLayout:
    """`configured` is the `scorers` of config.yaml, and `of` gives a case's own."""

    def __init__(self, each: Sequence[Checked]) -> None:
        self.configured: list[Json] = []
        self._on_demand: dict[str, str] = {}  # the name of each scorer of code, by its settings
        first = each[0].defaults if each else {}
        self._shared = {slot for slot in first if all(one.defaults.get(slot) == first[slot] for one in each)}
        for slot, (kind, scorers) in first.items():
            for settings in scorers if slot in self._shared else ():
                self.configured.append(self._named(settings, settings["type"] if "in_mean" in settings else kind))
        self.has_defaults = bool(self.configured)

    def _named(self, settings: Json, kind: str) -> Json:
        """A scorer of config.yaml needs a name of its own, though several may count as one metric."""
        if settings["type"] == "mean":
            return settings
        metric, function = settings.get("counts_as"), settings.get("function")
        name = unused(
            metric or (short_name(function) if function else kind), [one.get("name", "") for one in self.configured]
        )
        rest = {key: value for key, value in settings.items() if key != "counts_as" or value != name}
        return {"type": settings["type"], "name": name, **rest}

    def of(self, test: Checked) -> list[Json | str]:
        unshared = [one for slot, (_, scorers) in test.defaults.items() if slot not in self._shared for one in scorers]
        return [self.name_of(one) if one["type"] in LANGUAGES else one for one in (*unshared, *test.own)]

    def name_of(self, settings: Json) -> str:
        if (key := json.dumps(settings)) not in self._on_demand:
            self.configured.append(self._named(settings, "") | {"default": False})
            self._on_demand[key] = self.configured[-1]["name"]
        return self._on_demand[key]


class RowWriter:
    """Makes each test's row, and copies the files that its variables name."""

    def __init__(self, suite: SuiteFiles, draft: UseCaseDraft, images: set[str], reads_test: bool) -> None:
        self.suite, self.draft, self.images, self.reads_test = suite, draft, images, reads_test
        self._copies: dict[str | bytes, str] = {}

    def row(self, test: SuiteTest, scorers: list[Json | str], is_partial: bool) -> Json:
        row: Json = {"id": test.id} | {
            f"{unused(key, test.vars, '_')}@meta": value for key, value in test.about.items()
        }
        for name, value in test.vars.items():
            if (column := column_of(name)) != name:
                what = (
                    f"The variable `{name}` is the column `{column}`, since its name is reserved. "
                    f"Code still sees `{name}`."
                )
                self.suite.remarks.change(test.given.at("vars"), what)
            if name in self.images:
                row[f"{column}@image"] = self._copy(test.files[name], self.suite.content(test.files[name]))
            elif name in test.files and value and "\r" not in value and not value.startswith("\ufeff"):
                row[f"{column}@file"] = self._copy(test.files[name], value + "\n")
            elif not (name in test.computed or test.is_stand_in):
                row[column] = value
        further = {
            f"{OURS}test": self.reads_test and test.about,
            "tags": test.tags + [PARTIAL] * is_partial,
            "scorers": scorers,
        }
        return row | test.extra | {key: value for key, value in further.items() if value}

    def _copy(self, path: Path, content: str | bytes) -> str:
        if content not in self._copies:
            is_kept = isinstance(content, bytes) or path.suffix in (".txt", ".md", ".json", ".csv", ".html", ".xml")
            stem = unused(slug(path.stem) or "file", [Path(copy).stem for copy in self._copies.values()])
            self._copies[content] = self.draft.add(f"files/{stem}{path.suffix if is_kept else '.txt'}", content)
        return self._copies[content]
