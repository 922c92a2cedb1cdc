"""The assertions that need no model and no code, as scorers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evalsweep.orchestrator.importers.promptfoo import nunjucks, tables, values
from evalsweep.orchestrator.importers.promptfoo.adapters.promptfoo_tests import starting_with
from evalsweep.orchestrator.importers.promptfoo.suite import DATA, Section, SuiteFiles, is_file_link
from evalsweep.orchestrator.importers.promptfoo.templating import as_template, with_marks
from evalsweep.orchestrator.importers.promptfoo.tests import MARK, SuiteTest
from evalsweep.orchestrator.importers.remarks import Unsupported
from evalsweep.orchestrator.scoring import js_patterns, patterns
from evalsweep.providers.records import Json

ALWAYS: Json = {"type": "length", "min": 0}  # which any output passes
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"


class NeverPasses(Exception):
    """promptfoo fails this assertion whatever the output, even under `not-`."""


class Breaks(Unsupported):
    """promptfoo ends the whole test with an error at this assertion, whatever the output."""


@dataclass
class Assertion:
    """One assertion, as it applies to one test."""

    suite: SuiteFiles
    given: Section
    test: SuiteTest

    @property
    def kind(self) -> str:
        return str(self.given["type"]).removeprefix("not-")

    @property
    def is_negated(self) -> bool:
        return str(self.given["type"]).startswith("not-")

    def change(self, what: str) -> None:
        self.suite.remarks.change(self.given.place, what)

    def threshold(self, default: float | None = None) -> float:
        for found in (self.given.number("threshold"), default):
            if found is not None:
                return found
        raise Breaks(f"`{self.kind}` needs a `threshold`.")

    def value(self, marked: bool = False) -> Any:
        """Filled in, or read from its file. If `marked`, variables that a scorer can fill in are left as marks."""

        def one(given: Any) -> Any:
            if not isinstance(given, str):
                return given
            if self.suite.code(given) or given.startswith("package:"):
                raise Unsupported(
                    "A `value` that code gives can't be brought over. Use a python or javascript assertion."
                )
            if is_file_link(given):
                path = self.suite.path(given)
                return self.suite.data(path) if path.suffix in DATA else self.suite.text(path).strip(values.SPACE)
            if marked:
                return with_marks(given, self.test, self.suite)
            if MARK.search(text := nunjucks.render(given, self.test.vars, self.suite.getenv)):
                raise Unsupported(f"`{self.kind}` can't use a variable that a function gives.")
            return text

        given = self.given.get("value")
        return list(map(one, given)) if isinstance(given, list) else one(given)

    def text(self, marked: bool = False) -> str:
        if not isinstance(found := self.value(marked), str):
            raise Breaks(f"`{self.kind}` needs a text as its `value`.")
        return found


def valued(value: str | list[str]) -> Json:
    """`value`, as a template if it must be one."""
    texts = [value] if isinstance(value, str) else value
    if not any(MARK.search(text) or "{{" in text for text in texts):
        return {"value": value}
    return {"value": as_template(value) if isinstance(value, str) else list(map(as_template, value)), "template": True}


def _contains(one: Assertion) -> Json:
    is_list, given = one.kind.endswith(("-any", "-all")), one.given.get("value")
    value = one.value(marked=isinstance(given, list) or not is_list)
    if is_list and isinstance(value, str):
        value = tables.split_list(value)
    if is_list != isinstance(value, list) or value in (None, "") or isinstance(value, dict | bool):
        raise Breaks(f"`{one.kind}` needs {'a list' if is_list else 'one text'} as its `value`.")
    if (one.test.computed or one.test.is_stand_in) and "{{" in str(given):
        one.change(f"If code gives the `value` of `{one.kind}` as a JSON list, each of its items is looked for.")
    texts = list(map(values.to_text, value)) if is_list else [values.to_text(value)]
    if one.kind.endswith("-any") and not (texts and all(texts)):
        return ALWAYS | {"negate": not texts}
    if not (texts := list(filter(None, texts))):
        return ALWAYS
    found = {"type": "contains", **valued(texts if is_list else texts[0])}
    found |= {"match": "any"} if one.kind.endswith("-any") else {}
    return found | ({"ignore_case": True} if one.kind.startswith("i") else {}) | {"normalize": "none"}


def _equals(one: Assertion) -> Json:
    if "value" not in one.given:
        raise Unsupported("`equals` needs a `value`.")
    if isinstance(one.given["value"], list) or isinstance(value := one.value(marked=True), list | dict | None):
        return {"type": "json", "schema": {"const": one.value()}}
    return {"type": "exact", **valued(values.to_text(value)), "normalize": "none"}


def _levenshtein(one: Assertion) -> Json:
    one.change("`levenshtein` counts an emoji as one character. promptfoo counts two.")
    return {"type": "exact", **valued(one.text(marked=True)), "normalize": "none", "max_edits": int(one.threshold(5))}


def _regex(one: Assertion) -> Json:
    if not (pattern := one.text()):
        raise Breaks(f"`{one.kind}` needs a `value`.")
    if one.kind == "starts-with":
        pattern = starting_with(pattern)
    try:
        patterns.compile_pattern(js_patterns.respelled(pattern))
    except ValueError as error:
        if "over the limit" in str(error):
            raise Unsupported(str(error)) from None
        raise NeverPasses("JavaScript can't read its pattern; it has no flags such as (?i)") from None
    return {"type": "regex", **valued(pattern), "syntax": "javascript"}


def _with_nulls(schema: Any) -> Any:
    """promptfoo reads OpenAPI's `nullable`, which is no part of JSON Schema."""
    if not isinstance(schema, dict):
        return list(map(_with_nulls, schema)) if isinstance(schema, list) else schema
    found = {key: item if key in ("const", "enum") else _with_nulls(item) for key, item in schema.items()}
    if found.get("nullable") is True and isinstance(kind := found.get("type"), str | list):
        found["type"] = list(dict.fromkeys([*([kind] if isinstance(kind, str) else kind), "null"]))
    return found


def schema_of(one: Assertion) -> Json | None:
    if not values.is_true(value := one.value()):
        return None
    schema = one.suite.yaml(value, one.given.place) if isinstance(value, str) else value
    if not isinstance(schema, dict | None):
        raise Unsupported(f"The `value` of `{one.kind}` must be a JSON Schema.")
    is_draft_7 = re.search(r'"items":\[|"dependencies":|"\$ref":', values.stringified(schema))
    return schema and ({"$schema": _DRAFT_7} if is_draft_7 else {}) | dict(_with_nulls(schema))


def _is_json(one: Assertion) -> Json:
    return {"type": "json"} | ({"schema": schema} if (schema := schema_of(one)) else {})


def _word_count(one: Assertion) -> Json:
    value = one.value()
    ends = value if isinstance(value, dict) else dict.fromkeys(("min", "max"), values.number(values.to_number(value)))
    return {"type": "length", **{key: ends[key] for key in ("min", "max") if key in ends}, "unit": "words"}


def _latency(one: Assertion) -> Json:
    one.change("`latency` takes a cached reply's first latency, and leaves out the waits between retries.")
    return {"type": "latency", "max_ms": one.threshold()}


def _cost(one: Assertion) -> Json:
    one.change("`cost` goes by our list prices, or the model's `price`, and a cached reply has its full cost.")
    return {"type": "cost", "max_usd": one.threshold()}


def _rouge(one: Assertion) -> Json:
    metric = "rouge-l" if one.kind == "rouge-l" else "token-f1"
    one.change(
        f"`{one.kind}` is our `{metric}` of the whole text, which counts words in its own way. Scores may differ."
    )
    return {"type": "similarity", "metric": metric, **valued(one.text(marked=True)), "threshold": one.threshold(0.75)}


CHECKS: dict[str, Callable[[Assertion], Json]] = {
    **{f"{start}contains{end}": _contains for start in ("", "i") for end in ("", "-any", "-all")},
    "equals": _equals,
    "levenshtein": _levenshtein,
    "regex": _regex,
    "starts-with": _regex,
    "is-json": _is_json,
    "word-count": _word_count,
    "latency": _latency,
    "cost": _cost,
    "rouge-l": _rouge,
    "rouge-n": _rouge,
}
