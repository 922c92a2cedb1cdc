"""`evals list`: other names for the list commands."""

from evalsweep.cli.commands import cases, model, prompt, use_case
from evalsweep.cli.framework.registry import SET_UP, alias, group

group("list", "Shorthand for the list commands.", SET_UP)
alias("list use-cases", use_case.list_)
alias("list test-cases", cases.list_)
alias("list prompts", prompt.list_)
alias("list models", model.list_)
