from cli.commands import cases, model, prompt, use_case
from cli.registry import SET_UP, alias, group

group("list", "Shorthand for the list commands.", SET_UP)
alias("list use-cases", use_case.list_)
alias("list test-cases", cases.list_)
alias("list prompts", prompt.list_)
alias("list models", model.list_)
