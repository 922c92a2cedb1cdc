"""Lays out --help: one level at a time, in plain text."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from evalsweep.cli.framework import registry
from evalsweep.cli.framework.registry import Command
from evalsweep.cli.framework.typer_private import HelpFormatter

ABOUT = "Run LLM evaluations across models and prompts, and say whether a difference is real."
GLOBAL = "Everywhere"
FIRST_STEPS = ("evals demo", "evals search quick check", "evals help run")


def for_command(command: Command, params: Sequence[Any], formatter: HelpFormatter) -> None:
    words = [param.metavar for param in params if param.param_type_name == "argument"]
    formatter.write_usage(f"evals {command.name}", " ".join([*words, "[OPTIONS]"]))
    formatter.write_paragraph()
    formatter.write_text(command.description)
    _flags(params, formatter, brief=True)
    _examples(command.examples, formatter)


def for_level(level: str, summary: str, params: Sequence[Any], formatter: HelpFormatter) -> None:
    formatter.write_usage(f"evals {level}".strip(), "COMMAND [OPTIONS]")
    formatter.write_paragraph()
    formatter.write_text(summary)
    entries = registry.entries(level)
    for section in ("",) if level else registry.SECTIONS:
        if rows := [(name, entry.summary) for name, entry in entries.items() if entry.section == section]:
            with formatter.section(section or "Commands"):
                formatter.write_dl(rows if level else sorted(rows))
    _flags(params, formatter, brief=bool(level))
    first = next(iter(entries.values()))
    _examples(first.examples[:1] if level and isinstance(first, Command) else FIRST_STEPS, formatter)


def _flags(params: Sequence[Any], formatter: HelpFormatter, brief: bool) -> None:
    panels = defaultdict(list)
    for param in params:
        is_flag = param.param_type_name == "option"
        panels[param.rich_help_panel or ("Options" if is_flag else "Arguments")].append(param)
    for panel, members in panels.items():
        with formatter.section(panel):
            if panel == GLOBAL and brief:
                formatter.write_text(" ".join(param.opts[0] for param in members))
            else:
                formatter.write_dl([(spelling(param), description(param)) for param in members])


def spelling(param: Any) -> str:
    if param.param_type_name == "argument":
        return str(param.metavar)
    value = "" if param.is_flag else f" {param.metavar}{'...' * param.multiple}"
    return ", ".join(param.opts) + value


def description(param: Any) -> str:
    default = "" if param.default in (None, False) else f" Default: {param.default}."
    return str(param.help) + (" Required." if param.required else default)


def _examples(examples: Sequence[str], formatter: HelpFormatter) -> None:
    with formatter.section("Examples"):
        for example in examples:
            formatter.write(f"  {example}\n")  # unwrapped, so that it can be pasted
