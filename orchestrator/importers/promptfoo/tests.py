"""A suite's tests as promptfoo runs them: from all their files, with the defaults merged and the lists expanded."""

import base64
import itertools
import math
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.importers.draft import slug
from evalsweep.orchestrator.importers.promptfoo import tables, values
from evalsweep.orchestrator.importers.promptfoo.suite import (
    DATA,
    FILE,
    CodeFile,
    Section,
    SuiteFiles,
    is_code,
    is_file_link,
)
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.orchestrator.records.cases import RESERVED
from evalsweep.orchestrator.templates import fold
from evalsweep.providers.records import Json
from evalsweep.providers.secrets.credentials import SECRET_NAME, is_credential

MOST_TESTS = 100_000
OURS = "promptfoo_"  # starts the name of each column that is no variable of the suite's
_KEYS = (
    "description",
    "vars",
    "assert",
    "options",
    "metadata",
    "threshold",
    "prompts",
    "providers",
    "provider",
    "providerOutput",
)
_REFUSED = {
    "assertScoringFunction": "`assertScoringFunction` can't be brought over. Use weights and a threshold.",
    "storeOutputAs": "`storeOutputAs` can't be brought over, since cases are independent. Use a NAME@turns column.",
}
_GENERATOR = f"{OURS}generator"
_ENV = re.compile(r"\{\{\s*env\b.*?\}\}")
_REFERENCE = re.compile(r"\{\{\s*(\w+)\s*\}\}", re.ASCII)


def column_of(variable: str) -> str:
    """A variable keeps its name, unless that is reserved here."""
    return f"var_{variable}" if fold(variable) in RESERVED or variable.startswith(OURS) else variable


def mark(column: str) -> str:
    """Stands in a text for a column that is filled in when the case is run."""
    return f"\ue000{column}\ue001"


MARK = re.compile(mark("(.*?)"))


@dataclass
class SuiteTest:
    """One test, with one value for each variable. It becomes one case."""

    id: str
    given: Section  # with the default test's keys, apart from `assert`
    defaults: list[Section]  # the default assertions that apply to it
    own: list[Section]
    vars: Json = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)  # of the variables that were read from one
    computed: dict[str, CodeFile] = field(default_factory=dict)  # the variables that a function gives
    extra: Json = field(default_factory=dict)  # further columns, which the import works out
    prompt: str = ""  # its own template, where tests choose their prompts
    tags: list[str] = field(default_factory=list)

    @property
    def generator(self) -> CodeFile | None:
        """If it stands for all the tests that a function makes."""
        return self.given.get(_GENERATOR)

    @property
    def is_stand_in(self) -> bool:
        """Whether its variables are known only once code has run."""
        return bool(self.generator or self.options.get("transformVars"))

    @property
    def options(self) -> Section:
        return self.given.section("options")

    @property
    def about(self) -> Json:
        return {key: self.given[key] for key in ("description", "metadata") if self.given.get(key)}

    def generator_text(self, suite: SuiteFiles) -> str:
        """The source of its generator's file, if it has one."""
        return suite.text(self.generator.path) if self.generator else ""

    def columns(self) -> Json:
        return {column_of(name): value for name, value in self.vars.items()} | self.extra


class TestReader:
    """Reads all the tests of a suite."""

    def __init__(self, suite: SuiteFiles) -> None:
        self.suite, self.remarks = suite, suite.remarks
        self.default = Section(suite.config.at("defaultTest"))
        self._ids: dict[str, int] = {}
        self._count = 0
        self._texts: dict[Path, str] = {}

    def tests(self) -> list[SuiteTest]:
        config, found = self.suite.config, list[SuiteTest]()
        with self.remarks.part(self.default.place):
            if (default := config.get("defaultTest")) is not None:
                self.default = self._test(self.suite.loaded(default) if is_file_link(default) else default, None)
        self._take_grader()
        for refused in self._refused(self.default):
            self.remarks.leave_out(*refused)
        defaults = self._assertions(self.default)
        has_tests = config.get("tests") or config.get("scenarios")
        listed = itertools.chain(self._listed(config), self._of_scenarios()) if has_tests else [Section(config.place)]
        for number, test in enumerate(listed, 1):
            with self.remarks.part(test.place):
                found += list(self._expanded(test, f"test-{number}", defaults))
        return found

    def _take_grader(self) -> None:
        """The command line's grader replaces the default test's. Failing both, that test's `provider` grades."""
        default, flags = self.default, self.suite.config.section("commandLineOptions")
        options = default.section("options")
        for owner, key in ((flags, "grader"), (options, "provider"), (default, "provider")):
            if owner.get(key):
                options = options | {"provider": owner[key]}
                options.places["provider"] = owner.at(key)
                break
        self.default = default | {"options": options, "providerOutput": None}

    def _listed(self, owner: Section, key: str = "tests") -> Iterator[Section]:
        for item, place in self.suite.items(owner, key):
            with self.remarks.part(place):
                link = item.get("path") if isinstance(item, dict) else item
                if not isinstance(link, str):
                    yield self._test(item, None)
                elif "://" in link.removeprefix(FILE):
                    raise Unsupported("Tests at an address are not fetched. Download them as a CSV file.")
                elif is_code(link):
                    if owner is not self.suite.config:
                        raise Unsupported("A scenario's tests can't be generated. Save them as a JSON file.")
                    yield Section(
                        place,
                        {
                            _GENERATOR: self.suite.function(link),
                            "config": item.get("config") if item is not link else None,
                        },
                    )
                else:
                    yield from self._in_files(link)

    def _in_files(self, link: str) -> Iterator[Section]:
        for path in self.suite.paths(link):
            if path.suffix == ".csv":
                for row, place in tables.rows_of(self.suite, path):
                    with self.remarks.part(place):
                        yield tables.test_in(row, place)
                continue
            if path.suffix not in (*DATA, ".jsonl"):
                raise Unsupported(f"Tests in {path.name} can't be read. Save them as CSV, YAML or JSON.")
            whole = Section(Place(self.suite.name_of(path)), {"": self.suite.with_refs(self.suite.data(path))})
            for test, place in self.suite.items(whole, ""):
                with self.remarks.part(place):
                    yield self._test(self.suite.loaded(test), path.parent)

    def _test(self, test: Any, folder: Path | None) -> Section:
        """With the variables of any files that its `vars` names."""
        if not isinstance(test, Section):
            raise Unsupported("A test must be a mapping, with `vars` and `assert`.")
        if "tests" in test:
            raise Unsupported("It is a config, with `tests` of its own, and no test. Import it by itself.")
        if test and not test.keys() & {*_KEYS, *_REFUSED}:
            raise Unsupported(f"It has none of a test's keys, such as `vars` and `assert`, but `{next(iter(test))}`.")
        self.suite.pass_over(test, (*_KEYS, *_REFUSED), "a test")
        if not isinstance(links := test.get("vars"), str | list):
            return test
        variables = Section(test.at("vars"))
        for link in [links] if isinstance(links, str) else links:
            if not isinstance(link, str):
                raise Unsupported("`vars` must be a mapping, or name files.", test.at("vars"))
            for path in self.suite.paths(link, folder):
                variables.update(
                    Section(variables.place, {"vars": self.suite.loaded(self.suite.data(path))}).section("vars")
                )
        return test | {"vars": variables}

    def _of_scenarios(self) -> Iterator[Section]:
        for given, place in self.suite.items(self.suite.config, "scenarios"):
            with self.remarks.part(place):
                loaded = self.suite.loaded(given) if is_file_link(given) else given
                for scenario in values.listed(loaded):
                    if not isinstance(scenario, Section):
                        raise Unsupported("A scenario must be a mapping, with `config` and `tests`.")
                    self.suite.pass_over(scenario, ("description", "config", "tests"), "a scenario")
                    tests = list(self._listed(scenario)) if "tests" in scenario else [Section(scenario.place)]
                    for shared, test in itertools.product(self._listed(scenario, "config"), tests):
                        both = [*self._assertions(shared), *self._assertions(test)]
                        yield _merged(shared, test) | {"assert": both}

    def _assertions(self, test: Section) -> list[Section]:
        found = []
        for item, place in self.suite.items(test, "assert"):
            found.append(item if isinstance(item, Section) else Section(place))  # refused later, for having no type
        return found

    @staticmethod
    def _refused(test: Section) -> Iterator[tuple[Place, str]]:
        for key, reason in _REFUSED.items():
            section = test.section("options") if key == "storeOutputAs" else test
            if section.get(key) is not None:
                yield section.at(key), reason

    def _count_more(self, count: int) -> None:
        self._count += count
        if self._count > MOST_TESTS:
            raise TooManyTests

    def _expanded(self, test: Section, fallback: str, defaults: list[Section]) -> Iterator[SuiteTest]:
        for place, reason in self._refused(test):
            raise Unsupported(reason, place)
        given = _merged(self.default, test)
        options, variables = given.section("options"), given.section("vars")
        for key in ("prefix", "suffix"):  # a blank one of the test's leaves the default
            options[key] = values.printed(options.get(key) or self.default.section("options").get(key))
        stem, own = slug(values.printed(test.get("description"))) or fallback, self._assertions(test)
        applying = [] if options.get("disableDefaultAsserts") else defaults
        if (whole := SuiteTest("", given, applying, own)).is_stand_in:
            whole.id, whole.vars = self._id(stem), {name: self._checked(name, one) for name, one in variables.items()}
            yield whole
            return
        choices = [self._choices(value, options) for value in variables.values()]
        self._count_more(math.prod(map(len, choices)))
        for chosen in itertools.product(*choices):
            one = SuiteTest(self._id(stem), given, applying, own)
            for name, value in zip(variables, chosen, strict=True):
                self._set(one, name, value)
            _resolve(one.vars)
            yield one

    def _id(self, stem: str) -> str:
        name = stem
        while name in self._ids:
            self._ids[stem] += 1
            name = f"{stem}-{self._ids[stem]}"
        self._ids[name] = 1
        return name

    def _choices(self, value: Any, options: Section) -> list[Any]:
        if options.get("disableVarExpansion"):
            return [value]
        if is_file_link(value):
            return [FILE + str(path) for path in self.suite.paths(value)]
        return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]

    def _checked(self, name: str, value: Any) -> Any:
        """A variable's value, with each `{{ env.NAME }}` filled in."""
        if "@" in name or name != name.strip() or not name:
            raise Unsupported(f"A variable can't be named '{name}' here. Rename it.")
        if isinstance(value, str) and SECRET_NAME.search(name) and len(value) >= 20 and is_credential("key", value):
            raise Unsupported(f"The variable '{name}' holds a key, and no key is copied. Read it from the environment.")
        if isinstance(value, str) and value.startswith("package:"):
            raise Unsupported(f"The variable '{name}' comes from a package, which can't be brought over.")
        return _ENV.sub(lambda found: self.suite.filled(found[0]), value) if isinstance(value, str) else value

    def _set(self, test: SuiteTest, name: str, value: Any) -> None:
        if code := self.suite.code(value := self._checked(name, value)):
            test.computed[name], value = code, mark(column_of(name))
        elif is_file_link(value):
            test.files[name] = path = self.suite.path(value)
            value = self._texts[path] = self._texts.get(path) or self._file(path)
        test.vars[name] = value.removesuffix("\n") if isinstance(value, str) else value

    def _file(self, path: Path) -> str:
        kind = mimetypes.guess_type(path.name)[0] or ("image/webp" if path.suffix == ".webp" else "")
        if path.suffix in (".yaml", ".yml"):
            return values.stringified(self.suite.data(path))
        if kind == "application/pdf":
            raise Unsupported(f"The text of {path.name} can't be taken out. Save it as a .txt file.")
        if kind.startswith(("image/", "audio/", "video/")):
            data = base64.b64encode(self.suite.content(path)).decode()
            return f"data:{kind};base64,{data}" if kind.startswith("image/") else data
        return self.suite.text(path).strip(values.SPACE)


class TooManyTests(Exception):
    """It ends the import, even a partial one."""


def read_tests(suite: SuiteFiles) -> list[SuiteTest]:
    try:
        return TestReader(suite).tests()
    except TooManyTests:
        message = f"With its lists and scenarios expanded, the suite has over {MOST_TESTS:,} tests."
        raise EvalsError(
            "limit_exceeded", message, "Split it into several suites.", path=suite.config.place.file
        ) from None


def _merged(base: Section, test: Section) -> Section:
    """Variables, options and metadata merge by name. Of any other key, the test's is taken."""
    own = Section(test.place, test)
    for key in [key for key, value in own.items() if value is None]:
        del own[key]
    return base | own | {key: base.section(key) | own.section(key) for key in ("vars", "options", "metadata")}


def _resolve(variables: Json) -> None:
    """A variable may hold `{{ another }}`. promptfoo fills in the first of them, five times over."""
    for _ in range(5):
        for name, value in variables.items():
            if isinstance(value, str) and (found := _REFERENCE.search(value)) and found[1] in variables:
                variables[name] = value.replace(found[0], values.to_text(variables[found[1]]), 1)
