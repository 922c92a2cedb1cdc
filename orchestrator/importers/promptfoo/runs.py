"""Which provider is asked in which test, and the commands that run just those pairs."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from evalsweep.orchestrator.importers.promptfoo import values
from evalsweep.orchestrator.importers.promptfoo.models.providers import SuiteProvider, chosen_by, providers_in
from evalsweep.orchestrator.importers.promptfoo.prompt_files import SuitePrompt
from evalsweep.orchestrator.importers.promptfoo.suite import Section, SuiteFiles
from evalsweep.orchestrator.importers.promptfoo.tests import OURS, SuiteTest
from evalsweep.orchestrator.importers.remarks import Unsupported

_READS_PROVIDER = re.compile(r"""\bprovider\W{1,12}(get\W+)?(id|label)\b|\[["']provider["']\]|get\(["']provider["']""")


class Runs:
    """A run gives every case to each of its models. So a model that is for only some cases finds them by a tag."""

    def __init__(self, suite: SuiteFiles, listed: Sequence[SuiteProvider], prompts: Sequence[SuitePrompt]) -> None:
        self.suite, self.remarks, self.listed, self.prompts = suite, suite.remarks, listed, prompts
        self._own: dict[str, SuiteProvider] = {}  # those that tests bring, by their settings
        self._asked: dict[str, list[SuiteProvider]] = {}  # by each test's id
        readers = (one for one in prompts if one.function and _READS_PROVIDER.search(suite.text(one.function.path)))
        self._by_provider = next(readers, None) if len(listed) > 1 else None

    def cases(self, tests: list[SuiteTest]) -> list[SuiteTest]:
        """Where tests choose their prompts, each choice is a case that holds its prompt."""
        are_pairs = not all(chosen_by(test.given.get("prompts"), one.labels) for test in tests for one in self.prompts)
        found = []
        for test in tests:
            with self.remarks.part(test.given.place):
                for case, prompt in self._pairs(test) if are_pairs else [(test, None)]:
                    for one, asked in self._split(case, self._for(case, prompt)):
                        self._asked[one.id] = asked
                        found += [one] if asked or not self.listed else []
        return found

    def _split(self, test: SuiteTest, asked: list[SuiteProvider]) -> Iterator[tuple[SuiteTest, list[SuiteProvider]]]:
        """A case has one text for a prompt, so a function that reads which provider asks needs a case for each."""
        if not self._by_provider:
            yield test, asked
            return
        what = "Its function reads `provider`, so each model has its own cases, which can't be compared in pairs."
        self.remarks.change(self._by_provider.place, what)
        for number, one in enumerate(asked, 1):
            extra = test.extra | {f"{OURS}provider": one.about}
            yield replace(test, id=f"{test.id}.{number}", tags=[*test.tags], extra=extra), [one]

    def _pairs(self, test: SuiteTest) -> list[tuple[SuiteTest, SuitePrompt | None]]:
        place = test.given.at("prompts")
        chosen = [one for one in self.prompts if chosen_by(test.given.get("prompts"), one.labels)]
        if not chosen or any(one.function for one in chosen):
            raise Unsupported("Its `prompts` must name prompts by their labels, and no function.", place)
        self.remarks.change(place, "Tests choose their prompts, so each pair is a case, with the prompt as its tag.")
        return [
            (
                replace(
                    test, id=f"{test.id}.{one.version}", prompt=one.source, tags=[one.version], extra=dict(test.extra)
                ),
                one,
            )
            for one in chosen
        ]

    def _for(self, test: SuiteTest, prompt: SuitePrompt | None) -> list[SuiteProvider]:
        given = test.given
        chosen = [one for one in self.listed if chosen_by(given.get("providers"), [one.label, one.id])]
        if self.listed and not chosen:
            raise Unsupported("Its `providers` names none of the suite's, by label or id.", given.at("providers"))
        chosen = [one for one in chosen if not prompt or chosen_by(one.given.get("prompts"), prompt.labels)]
        key = next((key for key in ("providerOutput", "provider") if values.is_true(given.get(key))), None)
        if not key or (self.listed and not chosen):
            return chosen
        if any(one.given.get("transform") for one in chosen):
            raise Unsupported(f"`{key}` can't be brought over where a provider has a `transform`.", given.at(key))
        if len(chosen) > 1:
            self.remarks.change(given.at(key), f"A test with `{key}` runs once, and not once for each provider.")
        if key == "provider":
            own = next(providers_in(self.suite, given[key], given.at(key)))
            return [self._own.setdefault(values.stringified(own.given), own)]
        test.extra[f"{OURS}output"] = given[key]
        return [self._own.setdefault("", SuiteProvider(Section(given.at(key)), "recorded", "recorded"))]

    def providers(self) -> list[SuiteProvider]:
        """Those that some test asks."""
        asked = {one for each in self._asked.values() for one in each}
        for one in self.listed:
            if asked and one not in asked:
                self.remarks.change(one.given.place, "No test asks this provider, so it is no model here.")
        return [one for one in (*self.listed, *self._own.values()) if one in asked or not asked]

    def tag(self, tests: list[SuiteTest], models: dict[SuiteProvider, str]) -> list[str]:
        """Tags the cases of each model that is for only some, and returns the other models."""
        for_all = []
        for provider, name in models.items():
            if len(own := [test for test in tests if provider in self._asked[test.id]]) == len(tests):
                for_all.append(name)
                continue
            for test in own:
                test.tags.append(_tag(name))
            what = "Its model is for only some cases, so a run needs --model NAME --tag for-NAME for it, as in `next`."
            self.remarks.change(provider.given.place, what)
        return for_all

    def command(self, use_case: str, models: dict[SuiteProvider, str], for_all: list[str], sent: list[str]) -> str:
        """One run if that will do, and otherwise one for each choice of cases and prompts."""
        runs: dict[tuple[str, ...], list[str]] = {}
        every = ("--all-prompts",) * (len(sent) > 1)
        for provider, name in models.items():
            left = {one.version for one in self.prompts if not chosen_by(provider.given.get("prompts"), one.labels)}
            flags: tuple[str, ...] = every
            if left & {*sent}:
                flags = tuple(word for version in sent if version not in left for word in ("--prompt", version))
                what = "A model runs with every prompt that a run takes. Choose its own with --model and --prompt."
                self.remarks.change(provider.given.at("prompts"), what)
            runs.setdefault(flags + ("--tag", _tag(name)) * (name not in for_all), []).extend(["--model", name])
        repeat = run_options(self.suite).number("repeat") or 1
        end = ["--repeat", str(int(repeat))] * (repeat > 1) + ["--at-least", "pass_rate=1"]
        each = [[*named, *flags] for flags, named in runs.items()] if runs.keys() - {every} else [[*every]]
        return " && ".join(shlex.join(["evals", "run", "--use-case", use_case, *flags, *end]) for flags in each)


def run_options(suite: SuiteFiles) -> Section:
    return suite.config.section("evaluateOptions") | suite.config.section("commandLineOptions")


def _tag(model: str) -> str:
    return f"for-{model}"
