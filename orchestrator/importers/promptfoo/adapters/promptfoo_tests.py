"""Makes cases of the tests that a suite's code gives. What would not mean what it does in promptfoo is refused."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:  # the importer uses it too
    from . import from_promptfoo as adapter
else:
    import from_promptfoo as adapter

Row = dict[str, Any]
STAND_IN = "promptfoo_stand_in"  # in a row of tests.yaml: how its tests are made, and what they share
_UNREAD = ("provider", "providers", "prompts", "providerOutput", "assertScoringFunction")
_UNREAD_OF_ASSERTION = ("provider", "transform", "contextTransform", "rubricPrompt")
NOT_TEXT = re.compile(r"[*?]|\.(env(\.\w+)?|pdf|png|jpe?g|gif|webp|bmp|svg|mp[34]|wav|ya?ml|py|[cm]?[jt]s)(:\w+)?$")
ANSWERED = {"type": "length", "min": 0, "name": "answered"}  # for a test with no assertion
VALUE = "THE VALUE"  # where a generated assertion's value goes in a rubric
NAMES = re.compile(r"(?:\{\{|\{%\s*if\s|\{%\s*for\s+\w+\s+in\s)\s*([A-Za-z_]\w*)")
_LIMITS = {"latency": "max_ms", "cost": "max_usd"}


class Unread(Exception):
    """Names the part of a test that can't be brought over."""


def starting_with(text: str) -> str:
    """The JavaScript pattern for `starts-with`."""
    return "^" + re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


def put(data: dict[str, Any], path: str, value: Any) -> None:
    """Sets the value at a path such as `a.b`."""
    *owners, key = path.split(".")
    reduce(lambda owner, step: owner.setdefault(step, {}), owners, data)[key] = value


def rows(saved: Row, number: int, test: Row) -> list[Row]:
    try:
        return list(_rows(saved, number, test))
    except Unread as part:
        whose = f"Test {number} of {saved[STAND_IN]['generator']}" if "generator" in saved[STAND_IN] else saved["id"]
        advice = "Save the tests as a JSON file, name that in the suite's `tests`, and import the suite again."
        raise ValueError(f"{whose} has {part}, which is not read. {advice}") from None


def _rows(saved: Row, number: int, test: Row) -> Iterator[Row]:
    given, options = saved[STAND_IN], dict(test.get("options") or {})
    expands = not options.pop("disableVarExpansion", not given["expands"])
    for key in (*options, *filter(test.get, _UNREAD)):
        raise Unread(f"`{key}`")
    about = {"description": test.get("description") or given.get("description")}
    about["metadata"] = {**given.get("metadata", {}), **(test.get("metadata") or {})}
    stem = saved["id"]
    if "generator" in given:
        stem = (
            re.sub(r"[\W_]+", "-", adapter.printed(about["description"]).lower())[:48].strip("-") or f"{stem}-{number}"
        )
    choices = (
        one if expands and isinstance(one, list) and one and isinstance(one[0], str) else [one]
        for one in test["vars"].values()
    )
    for count, chosen in enumerate(product(*choices), 1):
        variables = _variables(dict(zip(test["vars"], chosen)))
        row = {key: value for key, value in saved.items() if key != STAND_IN}
        for path, column in given["printed"].items():
            value: Any = variables
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if path in given["dumped"] and not isinstance(value, str):
                raise Unread(f"what is no text in `{path}`")
            _check(path, text := adapter.printed(value), variables, path in given["alone"])
            put(row, column, text)
        row.update(id=stem + f"-{count}" * (count > 1), promptfoo_vars=variables, promptfoo_test=about)
        _add_scorers(row, test, given)
        yield row


def _check(name: str, text: str, variables: Row, is_alone: bool) -> None:
    """promptfoo fills in a value's tags unless they name what is not there, and sends lone JSON as data."""
    if re.search(r"\{\{.*\}\}|\{%.*%\}|\{#.*#\}", text) and {*NAMES.findall(text)} <= {*variables, "env"}:
        raise Unread(f"the template in `{name}`")
    with suppress(ValueError):
        if is_alone and isinstance(json.loads(text), (list, dict)):
            raise Unread(f"JSON in `{name}`, to be sent as data")


def _text(value: str) -> str:
    if not value.startswith("file://"):
        return value
    if NOT_TEXT.search(value):
        raise Unread(value)
    return Path(value[7:]).read_bytes().decode("utf-8-sig").strip()


def _variables(given: Row) -> Row:
    """With the text of each file, and each `{{ other }}` filled in."""
    found = {name: _text(one).removesuffix("\n") if isinstance(one, str) else one for name, one in given.items()}
    inside = {name: {*adapter.PLACEHOLDER.findall(one)} for name, one in found.items() if isinstance(one, str)}
    templates = [name for name in inside if inside[name] & found.keys()]
    for name in templates:
        if inside[name] - found.keys() or any(map(inside.get, inside[name])):
            raise Unread(f"the template in `{name}`")
    return {**found, **{name: _filled(found[name], found) for name in templates}}


def _filled(template: str, variables: Row) -> str:
    if re.search(r"\{[{%#]", adapter.PLACEHOLDER.sub("", template)):
        raise Unread("a template with more than tags such as {{ name }}")
    return adapter.filled(template, variables)


def _add_scorers(row: Row, test: Row, given: Row) -> None:
    listed, known = test.get("assert") or [], given.get("scorers", {})
    if listed and not (known and isinstance(listed, list) and all(isinstance(one, dict) for one in listed)):
        raise Unread("`assert`")
    for key in (key for one in listed for key in _UNREAD_OF_ASSERTION if one.get(key)):
        raise Unread(f"an assertion's `{key}`")
    scorers = [one for one in row.get("scorers", []) if not (listed and one == ANSWERED)]
    scorers += [_scorer(one, row["promptfoo_vars"], known) for one in listed if not _is_code(one)]
    if code := list(filter(_is_code, listed)):
        for language, options in map(code_of, code):
            _filled(options.get("template", ""), {})
            if language == "javascript" and not shutil.which("node"):
                raise RuntimeError("The generated tests have JavaScript, which needs Node.js on PATH.")
        row["promptfoo_code"] = list(map(digest, code))
        scorers += [known["code"], {"type": "mean", "name": "code", **_weighted(sum(map(_weight, code)))}]
    threshold = given.get("threshold") if test.get("threshold") is None else test["threshold"]
    if threshold is not None:
        if not 0 <= threshold <= 1 or (listed and not any(map(_weight, listed))):
            raise Unread("a `threshold` that no mean may reach")
        scorers.append({"type": "mean", "threshold": threshold})
    row["scorers"] = scorers


def _weight(assertion: Row) -> float:
    return 1 if assertion.get("weight") is None else assertion["weight"]


def _weighted(weight: float) -> Row:
    return {} if weight == 1 else {"weight": weight, "required": bool(weight)}


def _scorer(assertion: Row, variables: Row, known: Row) -> Row:
    """One of the `known` scorers, with the assertion's value."""
    named, value, threshold = str(assertion.get("type")), assertion.get("value"), assertion.get("threshold")
    kind = named.removeprefix("not-")
    if not isinstance(scorer := known.get("regex" if kind == "starts-with" else kind), dict):
        raise Unread(f"an assertion of the type `{named}`")
    scorer = {**scorer, **_weighted(_weight(assertion)), "negate": kind != named}
    if assertion.get("metric"):
        scorer["counts_as"] = _filled(assertion["metric"], variables)
    if kind in _LIMITS and threshold is not None:
        return {**scorer, _LIMITS[kind]: threshold}
    if threshold is not None and kind == "llm-rubric":
        scorer.update(graded=True, threshold=threshold)
    elif threshold is not None and "threshold" in scorer:
        scorer["threshold"] = threshold
    if (kind == "is-json" and not value) or (scorer["type"] == "judge" and VALUE not in scorer.get("rubric", "")):
        return scorer
    is_list = kind.endswith(("-any", "-all"))
    items = value if is_list and isinstance(value, list) else [] if is_list else [value]
    texts = [
        _filled(one, variables) if isinstance(one, str) else adapter.text_of(one)
        for one in items
        if type(one) in (str, int, float) and not str(one).startswith(("file://", "package:"))
    ]
    if kind in (*_LIMITS, "is-json") or not items or len(texts) < len(items) or not all(texts):
        raise Unread(f"`{named}` with such a `value` or `threshold`")
    if "rubric" in scorer:
        rubric = re.sub(r"\{[{%#]", lambda found: f"{{{{ {found[0]!r} }}}}", texts[0])
        return {**scorer, "rubric": scorer["rubric"].replace(VALUE, rubric)}
    if kind == "starts-with":
        return {**scorer, "value": starting_with(texts[0])}
    return {**scorer, "value": texts if is_list else texts[0]}


def _is_code(assertion: Row) -> bool:
    return str(assertion.get("type")).removeprefix("not-") in ("python", "javascript")


def digest(assertion: Row) -> str:
    return hashlib.sha256(json.dumps(assertion, sort_keys=True).encode()).hexdigest()[:16]


def code_of(assertion: Row) -> tuple[str, Row]:
    """Its language, and the options of that adapter's `assertion`."""
    language, source = assertion["type"].removeprefix("not-"), assertion.get("value")
    options = {key: assertion[key] for key in ("threshold", "config") if assertion.get(key) is not None}
    options["negate"] = language != assertion["type"]
    if not isinstance(source, str) or source.startswith("package:"):
        raise Unread("code that is neither a text nor a file")
    if source.startswith("file://"):
        return "python" if re.search(r"\.py(:|$)", source) else "javascript", {**options, "file": source[7:]}
    return language, {**options, "template": adapter.body_of(language, source)}


def joined(assertions: list[Row], verdicts: list[Row]) -> Row:
    """One verdict for all of a test's code. An assertion with a `metric` is also a score of that name."""
    weights = list(map(_weight, assertions))
    failed = [verdict["reason"] for weight, verdict in zip(weights, verdicts) if weight and not verdict["pass"]]
    named: dict[str, list[float]] = {}
    for assertion, verdict in zip(assertions, verdicts):
        named.setdefault(assertion.get("metric") or "", []).append(verdict["score"])
    return {
        "pass": not failed,
        "score": min(1, sum(weight * one["score"] for weight, one in zip(weights, verdicts)) / (sum(weights) or 1)),
        "reason": "; ".join(failed) or "all its code passes",
        "scores": {name: sum(scores) / len(scores) for name, scores in named.items() if name},
    }
