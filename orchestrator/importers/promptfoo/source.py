"""Where functions give tests, variables or prompts, the cases come from a source that calls them."""

import re
from collections.abc import Sequence

from evalsweep.orchestrator.importers.draft import as_yaml, slug, unused
from evalsweep.orchestrator.importers.promptfoo import nunjucks, tables
from evalsweep.orchestrator.importers.promptfoo.adapters.promptfoo_tests import NOT_TEXT, STAND_IN, VALUE, put
from evalsweep.orchestrator.importers.promptfoo.assertions import LANGUAGES, AssertionWriter
from evalsweep.orchestrator.importers.promptfoo.checks import CHECKS
from evalsweep.orchestrator.importers.promptfoo.code import CodeWriter, Inline
from evalsweep.orchestrator.importers.promptfoo.graders import GRADED
from evalsweep.orchestrator.importers.promptfoo.layout import ScorerLayout
from evalsweep.orchestrator.importers.promptfoo.models.credentials import ENV
from evalsweep.orchestrator.importers.promptfoo.models.providers import SuiteProvider, transform_code
from evalsweep.orchestrator.importers.promptfoo.prompt_files import SuitePrompt
from evalsweep.orchestrator.importers.promptfoo.prompts import PromptWriter
from evalsweep.orchestrator.importers.promptfoo.suite import CodeFile, Section, is_file_link
from evalsweep.orchestrator.importers.promptfoo.tests import OURS, SuiteTest, column_of, mark
from evalsweep.orchestrator.importers.remarks import Unsupported
from evalsweep.orchestrator.records.agents import texts_in
from evalsweep.providers.records import Json

_TEXT_CHECKS = (*(kind for kind in CHECKS if "contains" in kind), "equals", "regex", "is-json")
_USUAL = ("llm-rubric", "latency", "cost")  # each brings a change, so it is allowed only if the generator may use it
_NAMED = re.compile(rf"""\btype["']?\s*[:=]\s*["'`](?:not-)?({tables.TYPES}|assert-set)["'`]""")
_PATH = re.compile(r"\{\{\s*([A-Za-z_]\w*(?:\.(?!length\b)[A-Za-z_]\w*)*)\s*\}\}", re.ASCII)


def _column(path: str) -> str:
    name, dot, rest = path.partition(".")
    return column_of(name) + dot + rest


def _marks(paths: list[str]) -> Json:
    """Variables in which each path, such as `a.b`, leads to its mark."""
    found: Json = {}
    for path in paths:
        if any(other.startswith(f"{path}.") for other in paths):
            raise Unsupported(f"`{path}`, which code gives, can't be printed both whole and by its fields.")
        put(found, path, mark(_column(path)))
    return found


def _alone(sources: list[str], providers: Sequence[SuiteProvider]) -> list[str]:
    """The variables that make a whole prompt or a field of a body, where promptfoo sends a text of JSON as data."""
    texts = texts_in([one.given.section("config").get("body") for one in providers if one.kind == "http"])
    if any(one.takes != "text" for one in providers) or any(re.fullmatch(r"{{ *prompt *}}", text) for text in texts):
        texts += sources
    return [found[1] for text in texts if (found := _PATH.fullmatch(text.strip()))]


class SourceWriter:
    """Makes tests.yaml and the function that reads it."""

    def __init__(self, code: CodeWriter) -> None:
        self.code, self.suite, self.remarks, self.draft = code, code.suite, code.remarks, code.draft

    def stand_in(self, test: SuiteTest, providers: Sequence[SuiteProvider], prompts: Sequence[SuitePrompt]) -> None:
        """Makes a test stand for those that code makes of it, whose values are unknown and can only be printed."""
        requests = [one.given for one in providers if one.kind == "http"]
        sources = [nunjucks.undumped(one.source) for one in prompts]
        used = [sources, self.suite.loaded([test.defaults, test.own, test.options, requests])]
        texts = [ENV.sub("", text) for text in texts_in(used)]
        for link in filter(is_file_link, test.vars.values()):
            if NOT_TEXT.search(link) or not self.suite.path(link).is_file():
                raise Unsupported(f"Where code makes tests or changes their variables, {link} must be a text file.")
        if any(nunjucks.has_tags(_PATH.sub("", one)) for one in texts):
            raise Unsupported(
                "Where code makes tests or changes their variables, those can only be printed, as in {{ a.b }}. "
                "Save the tests as they come out in a JSON file, and name that."
            )
        paths = [path for text in texts for path in _PATH.findall(text)]
        generator = test.generator_text(self.suite)
        paths += ["context", "query"] * any(kind.startswith("context-") for kind in _NAMED.findall(generator))
        paths += ["context", "query"] * any(re.match("(not-)?context-", text) for text in texts)
        given: Json = {"vars": test.vars, "printed": {path: _column(path) for path in paths}} | test.about
        given["alone"] = _alone(sources, providers)
        given["dumped"] = [name for one in prompts for name in nunjucks.DUMPED.findall(one.source)]
        given["expands"] = not test.options.get("disableVarExpansion")
        if change := test.options.get("transformVars"):
            given["transform"] = self._link(
                transform_code(self.suite, change, test.options.at("transformVars"), "vars")
            )
        if test.generator:
            config = self.suite.loaded(test.given.get("config"))
            given["generator"] = self._link(test.generator)
            given["arguments"] = [] if config is None else [nunjucks.render_all(config, {}, self.suite.getenv)]
            given["threshold"] = test.given.pop("threshold", None)  # each of its tests may have its own
        test.extra[STAND_IN], test.vars = given, _marks(paths)
        what = (
            "Its code is called whenever the cases are read, so `cases` lacks the tests that it adds. Their values are "
            "plain text or text files. A test with what can't be brought over then stops a run before any call."
        )
        self.remarks.change(test.given.place, what)

    def allow_assertions(self, test: SuiteTest, writer: AssertionWriter, layout: ScorerLayout) -> None:
        """Gives a generator a scorer for each type of assertion, into which the source puts each one's value."""
        text = test.generator_text(self.suite)
        if not text or (re.search(r"\bvars\b", text) and "assert" not in text):
            return
        named = set(_NAMED.findall(text))
        if others := sorted(named - {*_TEXT_CHECKS, *_USUAL, *GRADED, *LANGUAGES, "starts-with"}):
            raise Unsupported(
                f"A generated test can't have `{others[0]}`. Save the tests in a JSON file, and name that here."
            )
        found: Json = {}
        for kind in (*_TEXT_CHECKS, *(sorted(named & {*_USUAL, *GRADED}) if named else _USUAL)):
            value = None if kind == "is-json" else [VALUE] if kind.endswith(("-any", "-all")) else VALUE
            given = {"type": kind, "value": value, "threshold": 1 if kind in ("latency", "cost") else None}
            (settings,) = writer.scorers(Section(test.given.place, given), test, "", has_mark=False)
            found[kind] = {key: item for key, item in settings.items() if key != "value"}
        test.extra[STAND_IN]["scorers"] = found | {"code": layout.name_of(writer.for_generated_code(test))}
        what = (
            "A generated test's code assertions count as one scorer, which generates the tests again to find the code. "
            "Each counts as at most 1."
        )
        self.remarks.change(test.given.place, what)

    def write(
        self, tests: list[SuiteTest], cases: list[Json], prompts: PromptWriter, providers: Sequence[SuiteProvider]
    ) -> str:
        """Writes tests.yaml, and returns the source's function."""
        keys: dict[CodeFile, str] = {}
        for test, case in zip(tests, cases, strict=True):
            for name, code in test.computed.items():
                key = keys.get(code) or keys.setdefault(code, unused(slug(code.path.stem), keys.values()))
                case.setdefault(f"{OURS}functions", {})[column_of(name)] = key
            for name in test.files.keys() - prompts.images:  # a function is given the text
                case[column_of(name)] = test.vars[name]
                case.pop(f"{column_of(name)}@file", None)
        self.draft.add("tests.yaml", as_yaml(cases))
        what = (
            "Prompt and variable functions are called once for each case, whenever the cases are read. Unless "
            "another change says otherwise, they are told of only the first provider and prompt. "
            "They must return text or messages of text, or the run stops before any call."
        )
        if keys or prompts.functions:
            self.remarks.change(None, what)
        functions = {
            column: {"function": self._link(one.function), "config": one.config}
            for column, one in prompts.functions.items()
            if one.function
        }
        options = {
            "variables": {key: self._link(code) for code, key in keys.items()},
            "prompts": functions,
            "provider": providers[0].about if providers else {},
        }
        return self.code.add(
            "cases", "cases", "load", None, self.suite.config.place, **options, prompt=prompts.first_source
        )

    def _link(self, code: CodeFile | Inline) -> str:
        """A function as the Python adapter finds it."""
        place = self.suite.config.place
        if isinstance(code, Inline) or code.language == "javascript":
            name = code.title if isinstance(code, CodeFile) else "vars"
            return self.code.add("cases", name, "loader", code, place).rpartition("/")[2]
        self.code.look_at(code, place)
        return self.code.from_suite(code)
