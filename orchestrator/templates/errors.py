"""What a user is told when a template can't be filled for a case."""

import re

from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.cases import RESERVED, Case
from evalsweep.orchestrator.templates.variables import EXAMPLES, identifier

LIMIT = "template_limit"  # the code of the error for a template that runs away
MOST_CHARACTERS = 32_000_000


class UndefinedVariable(EvalsError):
    """A template used a variable that the case lacks."""

    name = ""  # blank where it lacks only a key or an item of one


def undefined(source: str, case: Case, cause: str, name: str) -> UndefinedVariable:
    lines = (n for n, text in enumerate(source.split("\n"), 1) if name and re.search(rf"{{.*\b{name}\b", text))
    advice = "Use a variable that the case has, or add this one to the case."
    if name in RESERVED:
        advice = f"`{name}` is reserved, and is not a variable. Put the value in a column of another name."
    elif name == EXAMPLES:
        advice = "Give config.yaml a source of `examples`, which prompts alone can read."
    elif identifier(name) in map(identifier, case.meta):
        advice = f"No model or judge sees `{name}@meta`. Take it out of the template, or `@meta` off its name."
    elif header := next((column for column in case.vars if not column.isidentifier() and column in source), None):
        advice = f"Write '{header}' as {{{{ {identifier(header)} }}}}."
    error = UndefinedVariable("undefined_variable", f"Case '{case.id}': {cause}.", advice)
    error.name, error.alternatives, error.line = name, near(name, case.vars), next(lines, None)
    return error


def too_much(case: Case, what: str) -> EvalsError:
    return EvalsError(LIMIT, f"Case '{case.id}': the template {what}.", "Shorten its loops, or the case's values.")
