"""Fills prompts and rubrics. A variable's value is data: it is never read as a template."""

import json
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from orchestrator.errors import EvalsError, near
from orchestrator.records import Case, Prompt
from providers.records import Json


class _Written(float):
    """A number or boolean that prints as the user wrote it."""

    text: str

    def __str__(self) -> str:
        return self.text


def _printed(value: Any) -> Any:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else value


_ENVIRONMENT = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, finalize=_printed)


def fold(name: str) -> str:
    """The spelling under which `Input`, ` input ` and `INPUT` are one name."""
    return "_".join(name.casefold().split())


@lru_cache(maxsize=1024)
def compiled(source: str) -> tuple[jinja2.Template, frozenset[str]]:
    """The template and the variables that it names."""
    try:
        tree = _ENVIRONMENT.parse(source)
        return _ENVIRONMENT.from_string(tree), frozenset(meta.find_undeclared_variables(tree))
    except jinja2.TemplateSyntaxError as error:
        advice = "Correct the template. For literal braces, put the text in {% raw %}...{% endraw %}."
        raise EvalsError("invalid_template", f"Bad template: {error}", advice, line=error.lineno) from None


def render(source: str, case: Case, **extra: Any) -> str:
    template, names = compiled(source)
    known = {"id": case.id, **case.vars, **extra}
    for name, text in case.written.items():
        known[name] = number = _Written(known[name])
        number.text = text
    if missing := names - known.keys():
        folded = {fold(name): value for name, value in known.items()}
        known |= {name: folded[fold(name)] for name in missing if fold(name) in folded}
    try:
        return template.render(known)
    except jinja2.UndefinedError as error:
        name = next((name for name in sorted(names - known.keys()) if f"'{name}'" in str(error)), "")
        lines = (n for n, text in enumerate(source.splitlines(), 1) if name and name in text and "{" in text)
        raise EvalsError(
            "undefined_variable",
            f"Case '{case.id}': {error}.",
            "Use a variable that the case has, or add this one to the case.",
            alternatives=near(name, case.vars),
            line=next(lines, None),
        ) from None
    except Exception as error:  # a template is a program, and can raise anything
        message = f"Case '{case.id}': the template failed: {error}"
        raise EvalsError("invalid_template", message, "Correct the template or the case.") from None


def messages(prompt: Prompt, case: Case) -> list[Json]:
    return [{"role": turn["role"], "content": render(turn["content"], case)} for turn in prompt.messages]
