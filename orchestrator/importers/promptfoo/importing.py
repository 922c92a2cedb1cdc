"""`evals import promptfoo`: from a suite's config to a use case, and an account of all that differs."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.importers.draft import UseCaseDraft, as_yaml, slug
from evalsweep.orchestrator.importers.promptfoo import layout, values
from evalsweep.orchestrator.importers.promptfoo.assertions import AssertionWriter
from evalsweep.orchestrator.importers.promptfoo.code import CodeWriter
from evalsweep.orchestrator.importers.promptfoo.models.credentials import KeyLifter
from evalsweep.orchestrator.importers.promptfoo.models.http import RequestWriter
from evalsweep.orchestrator.importers.promptfoo.models.providers import ModelWriter, SuiteProvider, providers_in
from evalsweep.orchestrator.importers.promptfoo.models.vendors import MODEL_SETTINGS
from evalsweep.orchestrator.importers.promptfoo.prompt_files import SuitePrompt, read_prompts
from evalsweep.orchestrator.importers.promptfoo.prompts import PromptWriter, SentPrompt
from evalsweep.orchestrator.importers.promptfoo.runs import Runs, run_options
from evalsweep.orchestrator.importers.promptfoo.source import SourceWriter
from evalsweep.orchestrator.importers.promptfoo.suite import DATA, Section, SuiteFiles
from evalsweep.orchestrator.importers.promptfoo.tests import SuiteTest, read_tests
from evalsweep.orchestrator.importers.remarks import Place, Remarks, Unsupported
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.providers.records import Json
from evalsweep.providers.secrets.keys import Keys

MOST_LISTED = 100  # of `changes`, and of `left_out`
_KEYS = (
    "description",
    "prompts",
    "providers",
    "targets",
    "tests",
    "defaultTest",
    "scenarios",
    "env",
    "evaluateOptions",
    "commandLineOptions",
    "extensions",
    "$schema",
    "assertionTemplates",
    "definitions",
)
_OPTIONS = (
    "provider",
    "transform",
    "postprocess",
    "prefix",
    "suffix",
    "rubricPrompt",
    "disableVarExpansion",
    "disableDefaultAsserts",
    "transformVars",
    "storeOutputAs",
)
_ADVICE = {
    "outputPath": "`evals report` writes a run as a file",
    "derivedMetrics": "`metrics` has those that can be computed",
    "repeat": "pass --repeat, as `next` does",
    "cache": "pass --no-cache to turn it off",
    "delay": "the pace is learned, and `rpm` sets a ceiling",
    "timeoutMs": "pass --timeout",
}


class ImportedSuite(Struct):
    """What an import wrote, or would write."""

    use_case: str
    cases: int  # apart from those that a function generates
    prompts: list[str]
    models: list[str]
    changes: list[str]  # each thing that will behave differently, with its place
    left_out: list[str]
    files: list[str]
    next: str  # the command that runs it, and fails, as promptfoo would


def import_suite(workspace: Workspace, file: str, name: str | None, partial: bool, force: bool) -> ImportedSuite:
    path = Path(file).expanduser()
    path = next(iter(sorted(path.glob("promptfooconfig.*"))), path / "promptfooconfig.yaml") if path.is_dir() else path
    if path.suffix not in DATA:
        advice = (
            "Give a config in YAML or JSON. One in JavaScript can't be read without running it, so save it as JSON."
        )
        raise EvalsError("unknown_format", f"{path.name} is not a YAML or JSON file.", advice, path=str(path))
    try:
        suite = SuiteFiles(path, Keys(workspace.root))
        _refuse_red_team(suite.config)
        own_name = slug(path.stem.removeprefix("promptfooconfig")) or slug(suite.folder.name) or "promptfoo"
        found = SuiteImport(suite, UseCaseDraft(workspace, name or own_name, force))
        answer = found.translate()
    except Unsupported as error:
        place = error.place or Place(str(path))
        raise EvalsError("invalid_config", str(error), "Correct the suite.").at(place.file, place.line) from None
    is_empty = not answer.prompts  # none is written without a test
    if answer.left_out and (is_empty or not partial):
        raise _refusal(suite.remarks, answer, can_be_partial=not is_empty)
    if is_empty:
        raise EvalsError("no_cases", "The suite has no test.", "Add some under `tests`.", path=str(path))
    found.draft.refuse_secrets(suite.remarks.secrets)
    found.draft.write()
    return answer


def _refuse_red_team(config: Section) -> None:
    if key := next((key for key in ("redteam", "plugins", "strategies") if key in config), None):
        message = (
            f"This is a red-team config: it has `{key}`. "
            "promptfoo generates and grades its attacks, and evals does not."
        )
        advice = f"Keep it in promptfoo. To import only the tests that you wrote, take `{key}` out of a copy."
        raise EvalsError("unsupported", message, advice, path=config.at(key).file, line=config.at(key).line)


def _refusal(remarks: Remarks, answer: ImportedSuite, can_be_partial: bool) -> EvalsError:
    (first, _), *others = remarks.left_out
    reason = answer.left_out[0].removeprefix(f"{first}: ")  # the error itself has the file and the line
    message = f"At {first.keys}: {reason}" if first.keys else reason
    message += f" {len(others):,} more can't be brought over; see `left_out`." * bool(others)
    advice = "Nothing was written. Change the suite" + ", or add --partial to import the rest" * can_be_partial
    return EvalsError(
        "unsupported", message, f"{advice}.", path=first.file, line=first.line, data={"left_out": answer.left_out}
    )


def _bounded(lines: list[str]) -> list[str]:
    return (
        lines if len(lines) <= MOST_LISTED else [*lines[:MOST_LISTED], f"There are {len(lines) - MOST_LISTED:,} more."]
    )


class SuiteImport:
    """Fills a draft from a suite."""

    def __init__(self, suite: SuiteFiles, draft: UseCaseDraft) -> None:
        self.suite, self.config, self.remarks, self.draft = suite, suite.config, suite.remarks, draft
        self.code = CodeWriter(suite, draft)
        self.source = SourceWriter(self.code)

    def translate(self) -> ImportedSuite:
        limits = self._run_options()
        listed, prompts = self._providers(), read_prompts(self.suite)
        runs = Runs(self.suite, listed, prompts)
        tests = runs.cases(self._tests(listed, prompts))
        providers, overrides = runs.providers(), self._model_settings(tests, prompts)
        if any(test.prompt for test in tests):
            prompts = [SuitePrompt(self.config.at("prompts"), "chosen", [], Section(self.config.place))]
        writer = PromptWriter(self.suite, self.draft, tests, {one.takes for one in providers})
        sent: dict[str, SentPrompt] = {}
        for prompt in prompts if tests else ():
            with self.remarks.part(prompt.place):
                sent[prompt.version] = writer.write(prompt)
        models = ModelWriter(self.code, RequestWriter(KeyLifter(self.suite), tests, list(sent.values())), listed)
        models.has_costs = any(map(self._may_check_cost, tests))
        names: dict[SuiteProvider, str] = {}
        for provider in providers:
            with self.remarks.part(provider.given.place):
                names[provider] = models.add(provider, overrides, limits)
        for_all = runs.tag(tests, names)
        settings = {"description": values.printed(self.config.get("description")), "models": for_all}
        settings |= self._cases(tests, AssertionWriter(models, providers), writer, providers)
        self.draft.add("config.yaml", as_yaml({key: value for key, value in settings.items() if value}))
        self.code.write()
        command = runs.command(self.draft.name, names, for_all, list(sent))
        if len(sent) > 1:
            self.remarks.change(self.config.at("prompts"), "A run takes one prompt, unless it has --all-prompts.")
        changes, left_out = _bounded(self.remarks.change_lines()), _bounded(self.remarks.left_out_lines())
        files = ["evals.yaml", *sorted(self.draft.files)]
        return ImportedSuite(
            self.draft.name,
            sum(not test.generator for test in tests),
            list(sent),
            [*names.values()],
            changes,
            left_out,
            _bounded(files),
            command,
        )

    def _may_check_cost(self, test: SuiteTest) -> bool:
        generator = test.generator_text(self.suite)
        return "cost" in generator or 'cost"' in values.stringified([test.defaults, test.own])

    def _run_options(self) -> Json:
        """Accounts for the config's other keys, and returns the limits for each model."""
        config, remarks = self.config, self.remarks
        options = run_options(self.suite)
        for key in (*config, *options):
            owner = options if key in options else config
            if key in _ADVICE:
                remarks.change(owner.at(key), f"`{key}` is not carried over: {_ADVICE[key]}.")
            elif owner is options and (
                key in ("providers", "prompts", "tests", "vars", "var") or key.startswith("filter")
            ):
                remarks.leave_out(
                    owner.at(key),
                    f"`{key}` as an option of the command line can't be brought over. Put it in the config.",
                )
        self.suite.pass_over(config, (*_KEYS, *_ADVICE), "the config")
        self.suite.pass_over(options, ("maxConcurrency", "showProgressBar", "grader", *_ADVICE), "the run's options")
        for hook, place in self.suite.items(config, "extensions"):
            if str(hook).endswith(":afterAll"):  # which can alter no verdict
                remarks.change(place, "An `afterAll` hook is not called. `evals report` writes a run as a file.")
            else:
                remarks.leave_out(place, "`extensions` can't be brought over: there are no hooks around a run.")
        if config.get("basePath"):
            remarks.leave_out(
                config.at("basePath"), "`basePath` can't be brought over. Write paths from the config's folder."
            )
        if (self.suite.folder / ".env").is_file() and self.suite.folder != self.draft.workspace.root:
            remarks.change(None, "The suite's .env is not read. Put its variables in the workspace's .env.")
        if self.suite.env:
            remarks.change(
                config.at("env"),
                f"`env` is not copied. Set what code and keys need in .env: {', '.join(self.suite.env)}.",
            )
        return {"concurrency": int(most)} if (most := options.number("maxConcurrency")) else {}

    def _providers(self) -> list[SuiteProvider]:
        key, found = "targets" if "targets" in self.config else "providers", list[SuiteProvider]()
        if not self.config.get(key):
            if not self.config.keys() & {"prompts", "tests", "scenarios"}:
                raise Unsupported("It is not a promptfoo config, having no `providers`, `prompts` or `tests`.")
            self.remarks.change(self.config.place, "It names no provider, so a run needs --model.")
        for item, place in self.suite.items(self.config, key):
            with self.remarks.part(place):
                found += providers_in(self.suite, item, place)
        return found

    def _tests(self, providers: Sequence[SuiteProvider], prompts: Sequence[SuitePrompt]) -> list[SuiteTest]:
        kept = []
        for test in read_tests(self.suite):
            with self.remarks.part(test.given.place):
                test.given.number("threshold")
                self.suite.pass_over(test.options, (*_OPTIONS, *MODEL_SETTINGS), "a test's options")
                if test.is_stand_in:
                    self.source.stand_in(test, providers, prompts)
                kept.append(test)
        return kept

    def _model_settings(self, tests: Sequence[SuiteTest], prompts: Sequence[SuitePrompt]) -> Section:
        """Those that prompts and tests give, which can go into the models only if all give the same."""
        found = Section(self.config.place)
        for sections in ([one.config for one in prompts if not one.function], [test.options for test in tests]):
            for key in sorted({key for section in sections for key in section} & MODEL_SETTINGS):
                first = next(section for section in sections if key in section)
                if all(section.get(key) == first[key] for section in sections):
                    found |= {key: first[key]}
                    found.place = found.places[key] = first.at(key)
                else:
                    reason = (
                        f"`{key}` differs between tests or prompts, but a model has one value. Give it to a provider."
                    )
                    self.remarks.leave_out(first.at(key), reason)
        for prompt in prompts:
            self.suite.pass_over(
                prompt.config, prompt.config if prompt.function else MODEL_SETTINGS, "a prompt's config"
            )
        return found

    def _cases(
        self, tests: list[SuiteTest], writer: AssertionWriter, prompts: PromptWriter, providers: Sequence[SuiteProvider]
    ) -> Json:
        """Writes the cases, and returns what config.yaml says of them."""
        each = [layout.checked(test, writer) for test in tests]
        scorers = layout.ScorerLayout(each)
        for test in tests:
            with self.remarks.part(test.given.place):
                self.source.allow_assertions(test, writer, scorers)
        rows = layout.RowWriter(self.suite, self.draft, prompts.images, self.code.reads_test)
        cases = [rows.row(test, scorers.of(one), one.is_partial) for test, one in zip(tests, each, strict=True)]
        settings: Json = {"transforms": writer.transforms}
        if prompts.functions or any(test.computed or test.is_stand_in for test in tests):
            settings["sources"] = [{"function": self.source.write(tests, cases, prompts, providers)}]
        else:
            self.draft.add_cases(cases)
        is_added = scorers.has_defaults and (
            any("scorers" in case for case in cases) or any(test.generator for test in tests)
        )
        return settings | {"case_scorers": "add" * is_added, "scorers": scorers.configured}
