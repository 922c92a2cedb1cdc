"""A test's assertions as scorers, with their weights, sets, transforms and code."""

import re
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from evalsweep.orchestrator.importers.draft import unused
from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.promptfoo.adapters.from_promptfoo import body_of
from evalsweep.orchestrator.importers.promptfoo.checks import ALWAYS, CHECKS, Assertion, Breaks, NeverPasses, schema_of
from evalsweep.orchestrator.importers.promptfoo.code import Code, Inline, Template, python_fault
from evalsweep.orchestrator.importers.promptfoo.graders import GRADED, JudgeWriter
from evalsweep.orchestrator.importers.promptfoo.models.providers import ModelWriter, SuiteProvider, transform_code
from evalsweep.orchestrator.importers.promptfoo.suite import CodeFile, Section, is_file_link
from evalsweep.orchestrator.importers.promptfoo.templating import is_plain
from evalsweep.orchestrator.importers.promptfoo.tests import SuiteTest
from evalsweep.orchestrator.importers.remarks import Unsupported
from evalsweep.orchestrator.records.agents import texts_in
from evalsweep.orchestrator.scoring import registry
from evalsweep.providers.records import Json

LANGUAGES = ("javascript", "python")
_KEYS = (
    "type",
    "value",
    "threshold",
    "weight",
    "metric",
    "transform",
    "contextTransform",
    "provider",
    "rubricPrompt",
    "config",
    "assert",
)
_COMMON = re.compile("output|context|vars?|return|const|let|JSON|json|parse|loads|typeof|try")
_VALID_CALLS = "is-valid-openai-tools-call"
_NEVER = ALWAYS | {"negate": True}


@lru_cache(maxsize=4096)
def _check(settings: bytes) -> None:
    registry.build(msgspec.json.decode(settings))


def _title(code: Code) -> str:
    """What to name some code by: its function or file, or its first few telling words."""
    if isinstance(code, CodeFile):
        return code.title
    words = (word for word in re.findall(r"[A-Za-z]{3,}|\d+", code.body) if not _COMMON.fullmatch(word))
    return " ".join(list(dict.fromkeys(words))[:3])


def _refusal(kind: str) -> str:
    if kind.startswith("promptfoo:redteam"):
        return f"`{kind[:60]}` is a red-team grader, which evals does not have. Keep those tests in promptfoo."
    return f"The assertion `{kind[:40]}` can't be brought over. If it is spelt right, write it in python or javascript."


class AssertionWriter:
    """Makes scorers of assertions. `transforms` gathers the functions that they name."""

    def __init__(self, models: ModelWriter, providers: Sequence[SuiteProvider]) -> None:
        self.suite, self.remarks, self.code, self.replies = models.suite, models.remarks, models.code, models.replies
        self.judges, self.vendors = JudgeWriter(models, providers), {one.kind for one in providers}
        self.transforms: dict[str, str] = {}

    def scorers(self, given: Section, test: SuiteTest, group: str, has_mark: bool) -> list[Json]:
        """`group` is the name for a mean, if one is needed. `has_mark` says that a threshold is set above it."""
        if not isinstance(given.get("type"), str):
            raise Unsupported(
                f"`$ref` leads nowhere: {given['$ref']}" if "$ref" in given else "An assertion needs a `type`."
            )
        self.suite.pass_over(given, _KEYS, "an assertion")
        one = Assertion(self.suite, given, test)
        try:
            found = (
                self._set(one, group, has_mark) if given["type"] == "assert-set" else self._plain(one, group, has_mark)
            )
        except Breaks as cause:
            if has_mark:
                raise
            one.change(f"{cause} Its test fails for every output, as it does in promptfoo.")
            return [_NEVER | {"weight": 0}]  # a check, which makes the score 0
        except NeverPasses as cause:
            one.change(f"`{given['type']}` fails for every output, as it does in promptfoo: {cause}.")
            found = [dict(_NEVER)]
        last, weight = found[-1], given.number("weight")
        if weight not in (None, 1):
            last |= {"weight": weight} | ({} if weight or given["type"] == "assert-set" else {"required": False})
        if metric := nunjucks.render(values.printed(given.get("metric")), test.vars, self.suite.getenv).strip():
            last["counts_as"] = metric
        for settings in found:
            _check(msgspec.json.encode(settings))
        return found

    def for_generated_code(self, test: SuiteTest) -> Json:
        """The one scorer that runs all the code assertions of a generated test."""
        given = Section(test.given.place, {"type": "python"})
        function = self.code.add("cases", "code", "generated", None, given.place)
        return {"type": "python", "function": function, "in_mean": "code"} | self._chain(
            Assertion(self.suite, given, test)
        )

    def _set(self, one: Assertion, group: str, has_mark: bool) -> list[Json]:
        members, threshold = list[Json](), one.given.number("threshold")
        for number, (item, place) in enumerate(self.suite.items(one.given, "assert"), 1):
            if not isinstance(item, Section) or item.get("type") == "assert-set":
                raise Unsupported("An `assert-set` holds assertions, and no other set.", place)
            try:
                members += self.scorers(item, one.test, f"{group}-{number}", has_mark or threshold is not None)
            except Unsupported as error:
                raise Unsupported(str(error), error.place or place) from None
        if not members:
            raise Unsupported("An `assert-set` needs assertions under `assert`.")
        return [
            *(member | {"in_mean": member.get("in_mean", group)} for member in members),
            pass_mark(members, threshold) | {"name": group},
        ]

    def _plain(self, one: Assertion, group: str, has_mark: bool) -> list[Json]:
        if one.kind in LANGUAGES:
            if has_mark:
                one.change("A score from code counts as at most 1 and at least 0 towards a threshold.")
            return [self._code(one) | self._chain(one)]
        if one.kind == "skill-used":
            return [self._skills(one)]
        if one.kind == "contains-json":
            function = self.code.add("checks", "", "contains_json", None, one.given.place, schema=schema_of(one))
            found: list[Json] = [{"type": "python", "function": function}]
        elif one.kind == _VALID_CALLS:
            found = [{"type": "exact", "value": "valid"}]  # which its last transform gives
        elif re.fullmatch("is-valid(-openai)?-function-call", one.given["type"]) and self.vendors == {"openai"}:
            raise NeverPasses("it reads `functions`, and for `tools` there is `is-valid-openai-tools-call`")
        elif one.kind in CHECKS:
            found = [CHECKS[one.kind](one)]
        elif one.kind in GRADED:
            found = self.judges.scorers(one)
        else:
            raise Unsupported(_refusal(one.kind))
        found, is_negated = [settings | self._chain(one) for settings in found], one.is_negated
        if len(found) > 1:  # criteria are averaged. Of texts, one that is similar will do, so not all may be unlike
            is_any = one.kind != "g-eval"
            mean: Json = {"type": "mean", "name": group} | ({} if is_any else {"threshold": one.threshold(0.7)})
            found = [*(settings | {"in_mean": group, "negate": is_any} for settings in found), mean]
            is_negated ^= is_any
        found[-1]["negate"] = found[-1].get("negate", False) != is_negated
        return [{key: value for key, value in settings.items() if value is not False} for settings in found]

    def _code(self, one: Assertion) -> Json:
        language, source, place = one.kind, one.given.get("value"), one.given.place
        if not isinstance(source, str):
            raise Unsupported(f"`{language}` needs code, or a file, as its `value`.")
        code: Code | None = self.suite.code(source)
        if not code and nunjucks.PLACEHOLDER.search(source) and is_plain(source) and not is_file_link(source):
            code = Template(language, body_of(language, source))
        elif not code:
            code = Inline(language, "output, context", body_of(language, one.text()), place)
            if language == "python" and (fault := python_fault(code.python("check"))):
                raise NeverPasses(f"it is not Python ({fault})")
        name = values.printed(one.given.get("metric")) or _title(code)
        options = {
            "threshold": one.given.number("threshold"),
            "negate": one.is_negated,
            "config": one.given.get("config"),
        }
        return {"type": code.language, "function": self.code.add("checks", name, "assertion", code, place, **options)}

    def _skills(self, one: Assertion) -> Json:
        """All of the skills were used, or under `not-` none."""
        names, place = values.listed(one.value()), one.given.place
        if not (names and all(isinstance(name, str) for name in names)):
            raise Unsupported("`skill-used` is brought over only with a name, or a list of names.")
        wanted = values.stringified([str(name).strip() for name in names])
        body = (
            "const used = (context.metadata?.skillCalls ?? []).map((call) => !call.is_error && call.name);\n"
            f"return {wanted}.every((name) => {'!' * one.is_negated}used.includes(name));"
        )
        code, name = Inline("javascript", "output, context", body, place), f"{one.given['type']} {names[0]}"
        return {"type": "javascript", "function": self.code.add("checks", name, "assertion", code, place)}

    def _chain(self, one: Assertion) -> Json:
        """The provider's transforms come first, then the test's, then the assertion's."""
        if one.kind in ("latency", "cost"):
            return {}
        options, functions = one.test.options, list(self.replies.transforms)
        own = [(options, "transform" if options.get("transform") else "postprocess"), (one.given, "transform")]
        steps = [transform_code(self.suite, owner[key], owner.at(key)) for owner, key in own if owner.get(key)]
        if one.given.get("contextTransform") and one.kind.startswith("context-"):
            steps = [self._with_context(one, steps)]
        functions += [self.code.add("checks", _title(code), "transform", code, one.given.place) for code in steps]
        if one.kind == _VALID_CALLS:
            tools = self.replies.as_tool_calls
            functions.append(self.code.add("checks", "", "valid_calls", None, one.given.place, tools=tools))
        if self._needs_reply(one, bool(functions)):
            models = {"json_models": self.replies.as_json or None, "tool_models": [*self.replies.as_tool_calls] or None}
            functions.insert(0, self.code.add("checks", "as data", "reply", None, one.given.place, **models))
        return {"transform": list(map(self._name_of, functions))} if functions else {}

    def _needs_reply(self, one: Assertion, is_transformed: bool) -> bool:
        """Whether it matters that promptfoo has data where we have its text, or spaces that text in another way."""
        replies = self.replies
        if replies.as_json or replies.as_tool_calls or replies.whole:
            return True
        if is_transformed or one.kind in LANGUAGES:
            return replies.fields or replies.returned
        if "contains" in one.kind and one.kind != "contains-json":
            return replies.fields and any(re.search("[,:]", text) for text in texts_in(one.value(marked=True)))
        return replies.fields and one.kind in ("equals", "regex", "starts-with", "levenshtein", "word-count")

    def _with_context(self, one: Assertion, steps: list[CodeFile | Inline]) -> Inline:
        """One transform that gives the judge both the context and the answer."""
        place = one.given.at("contextTransform")
        every = [transform_code(self.suite, one.given["contextTransform"], place), *steps]
        calls = [f"({code.javascript()})(output, context)" for code in every if isinstance(code, Inline)]
        if len(calls) < len(every):
            raise Unsupported("`contextTransform` can be brought over only if all its transforms are inline.", place)
        lines = [f"const found = {calls[0]};", *(f"output = {call};" for call in calls[1:])]
        return Inline("javascript", "output, context", "\n".join([*lines, "return { context: found, output };"]), place)

    def _name_of(self, function: str) -> str:
        for name, known in self.transforms.items():
            if known == function:
                return name
        self.transforms[name := unused(short_name(function), self.transforms)] = function
        return name


def short_name(function: str) -> str:
    """`answer` for FILE:transform_answer. One that has only a number keeps its first word."""
    return re.sub(r"^(assertion|transform)_(?!\d)", "", function.rpartition(":")[2]).replace("_", "-")


def pass_mark(scorers: Sequence[Json], threshold: float | None) -> Json:
    """The mean of a test or a set. Where no assertion has a weight, promptfoo's mean is 0."""
    if threshold is None:
        return {"type": "mean"}
    has_weight = any(one.get("weight", 1) for one in scorers if "in_mean" not in one)
    if threshold > 1 or (threshold > 0 and not has_weight):
        return {"type": "mean", "threshold": 0, "negate": True}
    return {"type": "mean", "threshold": max(threshold, 0)}
