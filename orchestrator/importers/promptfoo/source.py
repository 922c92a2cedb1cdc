"""Where functions give tests, variables or prompts, the cases come from a source that calls them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from evalsweep.orchestrator.importers.draft import as_yaml, slug, unused
from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.promptfoo.code import CodeWriter
from evalsweep.orchestrator.importers.promptfoo.models.credentials import ENV
from evalsweep.orchestrator.importers.promptfoo.models.providers import SuiteProvider
from evalsweep.orchestrator.importers.promptfoo.prompt_files import SuitePrompt
from evalsweep.orchestrator.importers.promptfoo.prompts import PromptWriter
from evalsweep.orchestrator.importers.promptfoo.suite import CodeFile
from evalsweep.orchestrator.importers.promptfoo.templating import is_plain
from evalsweep.orchestrator.importers.promptfoo.tests import OURS, SAVE_THEM, SuiteTest, column_of, mark
from evalsweep.orchestrator.importers.remarks import Unsupported
from evalsweep.providers.records import Json


class SourceWriter:
    """Makes tests.yaml and the function that reads it."""

    def __init__(self, code: CodeWriter) -> None:
        self.code, self.suite, self.remarks, self.draft = code, code.suite, code.remarks, code.draft

    def stand_in(self, test: SuiteTest, providers: Sequence[SuiteProvider], prompts: Sequence[SuitePrompt]) -> None:
        """Makes a test stand for those of its generator. Their values are not known, so they can only be printed."""
        assert test.generator
        requests = [one.given for one in providers if one.kind == "http"]
        used = [[one.source for one in prompts], self.suite.loaded([test.defaults, test.options, requests])]
        text = ENV.sub("", values.stringified(used))
        if test.computed or not is_plain(text) or re.search('"type":"(not-)?context-', text):
            raise Unsupported(
                f"With generated tests, a variable can only be printed, as in {{{{ name }}}}. {SAVE_THEM}"
            )
        names, config = dict.fromkeys(nunjucks.PLACEHOLDER.findall(text)), test.given.get("config")
        test.extra[f"{OURS}generator"] = {
            "function": self._link(test.generator),
            "arguments": []
            if config is None
            else [nunjucks.render_all(self.suite.loaded(config), {}, self.suite.getenv)],
            "vars": test.vars,
            "test": {key: test.given[key] for key in ("description", "metadata") if test.given.get(key)},
            "printed": {name: column_of(name) for name in names},
        }
        test.vars, test.files = {name: mark(column_of(name)) for name in names}, {}
        what = (
            "It is called whenever the cases are read, so `cases` does not count its tests. Their values are sent as "
            "plain text. One with more than `vars`, `description` and `metadata` stops a run before any call."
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
            "Prompt and variable functions are called once for each case, whenever the cases are read, and are told of "
            "only the first provider and prompt. "
            "They must return text or messages of text, or the run stops before any call."
        )
        if keys or prompts.functions:
            self.remarks.change(None, what)
        functions = {
            column: {"function": self._link(one.function), "config": one.config}
            for column, one in prompts.functions.items()
            if one.function
        }
        provider = (
            {"id": providers[0].id, "label": providers[0].label}
            if providers and providers[0].kind != "http"
            else {"id": "http"}
        )
        options = {
            "variables": {key: self._link(code) for code, key in keys.items()},
            "prompts": functions,
            "provider": provider,
        }
        return self.code.add(
            "cases", "cases", "load", "python", None, self.suite.config.place, **options, prompt=prompts.first_source
        )

    def _link(self, code: CodeFile) -> str:
        """A function as the Python adapter finds it."""
        if code.language == "javascript":
            return self.code.add(
                "cases", code.name or code.path.stem, "loader", "javascript", code, self.suite.config.place
            ).rpartition("/")[2]
        self.code.look_at(code, self.suite.config.place)
        return Path(os.path.relpath(code.path, self.suite.folder)).as_posix() + f":{code.name}" * bool(code.name)
