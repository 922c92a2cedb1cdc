"""Fills prompts and rubrics. A variable's value is data: it is never read as a template."""

from evalsweep.orchestrator.templates.errors import LIMIT, UndefinedVariable
from evalsweep.orchestrator.templates.filling import (
    examples_for,
    messages,
    names_in,
    names_in_prompt,
    render,
    variables_in,
)
from evalsweep.orchestrator.templates.variables import EXAMPLES, Printable, fold, identifier, with_vars, wording

__all__ = [
    "EXAMPLES",
    "LIMIT",
    "Printable",
    "UndefinedVariable",
    "examples_for",
    "fold",
    "identifier",
    "messages",
    "names_in",
    "names_in_prompt",
    "render",
    "variables_in",
    "with_vars",
    "wording",
]
