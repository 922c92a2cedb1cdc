"""Tells a JSON or YAML file that is one case from one that wraps a list of cases, as in {"questions": [...]}."""

import re
from collections.abc import Callable, Set
from typing import Any

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.templates import fold, identifier
from evalsweep.orchestrator.workspace.formats import foreign

_LABELS = {"id", "tags", "group", "scorers"}  # a set of cases may have these too
_OF_A_CASE = {"question", "answer", "query", "prompt", "output", "target", "messages"}
_CASES = re.compile(r"(?:\w+_)?(?:cases|testcases|tests|questions|problems|evals|goldens)")
_ANY_LIST = re.compile(r"data|dataset|rows|examples|items|records|samples|entries|instances|tasks")
_ABOUT_THE_FILE = re.compile(
    r"(?:\w+_)?(?:name|title|version|description|meta|metadata|info|authors?|licen[cs]e|source|url|schema|date|count"
    r"|total|size|split|language|lang|canary|comment|notes?|suite|dataset|benchmark)|(?:created|updated|num)(?:_\w+)?"
)


def key_of_cases(document: dict[str, Any], known: Set[str], variables: Callable[[], Set[str]], line: int) -> str | None:
    """The key of the list of cases, or None if the document is one case itself.

    `known` holds the names of columns such as `input`, and `variables` gives those that the prompts read."""
    foreign.refuse_promptfoo(document, lambda: known | variables())
    own, telling = set(map(identifier, document)), {identifier(name) for name in known - _LABELS}
    if own & telling or any("@" in key.lstrip("@") for key in document):
        return None
    lists = [key for key, value in document.items() if _may_hold_cases(key, value)]
    if not lists:
        refuse_hidden_cases(document, line)
        return None
    read = variables()
    if (read and read <= own) or not read.isdisjoint(map(identifier, lists)):
        return None
    key, of_a_case = lists[0], _OF_A_CASE | read
    is_named_so = any(_CASES.fullmatch(identifier(one)) for one in lists)
    inner = {identifier(name) for one in lists for item in document[one][:50] for name in item}
    holds_cases = is_named_so or bool(inner & (telling | of_a_case))
    if signs := own & (_LABELS | of_a_case):
        if not holds_cases or ("id" in signs and signs - _LABELS):
            return None
    elif len(lists) == 1:
        is_bare = all(_ABOUT_THE_FILE.fullmatch(name) for name in own - {identifier(key)})
        if holds_cases or is_bare or _ANY_LIST.fullmatch(identifier(key)):
            return key
    places = " or ".join(f"`{one}`" for one in lists[:3])
    advice = "Make the list of cases the whole file. If it is one case, put it in a list of its own."
    message = f"It is unclear whether this file is one case, or holds its cases in {places}."
    raise EvalsError("invalid_case", message, advice, line=line)


def _may_hold_cases(key: str, value: Any) -> bool:
    if not isinstance(value, list) or fold(key) in _LABELS or not all(isinstance(item, dict) for item in value):
        return False
    if not value:
        return bool(_CASES.fullmatch(identifier(key)))
    return not all("role" in item and "content" in item for item in value)  # a conversation


def refuse_hidden_cases(document: dict[str, Any], line: int) -> None:
    """Cases in a shape that is not read must not pass for one case."""
    if not {"id", "input", "expected"}.isdisjoint(map(fold, document)):
        return
    advice = (
        "Make the list of cases the whole file, with keys and values for each. If this is one case, give it an `id`."
    )
    if len(document) > 1 and all(isinstance(item, dict) for item in document.values()):
        raise EvalsError("invalid_case", "The cases are a mapping, not a list.", advice, line=line)
    content = {key: value for key, value in document.items() if not _ABOUT_THE_FILE.fullmatch(identifier(key))}
    for key, value in content.items() if len(content) == 1 else ():
        inner = value.items() if isinstance(value, dict) else ()
        is_nested = any(_CASES.fullmatch(identifier(name)) and _may_hold_cases(name, item) for name, item in inner)
        if is_nested or (_CASES.fullmatch(identifier(key)) and isinstance(value, list | dict)):
            raise EvalsError("invalid_case", f"The cases are inside `{key}`.", advice, line=line)
