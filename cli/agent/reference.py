"""Writes docs/reference.md from the registry. Run it as `python -m evalsweep.cli.agent.reference`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evalsweep.cli.agent import catalogue
from evalsweep.cli.framework import helptext, registry, tree
from evalsweep.cli.framework.registry import Command

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"
OPENING = """# Command reference

`python -m evalsweep.cli.agent.reference` writes this page from the commands. Every example works in the workspace of
`evals demo --dir .`. The manual describes the [envelope](agents.md#answers) and the [exit codes](ci.md#exit-codes).
"""


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(params: Sequence[Any]) -> str:
    rows = [(f"`{helptext.spelling(param)}`", helptext.description(param)) for param in params]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *lines])


def _section(command: Command) -> str:
    params = catalogue.own_params(command)
    aliases = [f"evals {other.name}" for other in registry.commands().values() if other.alias_of == command.name]
    effects = " It may spend money." if command.spends else " It writes." if command.writes else ""
    facts = {"Also": aliases, "Fields": command.output, "Errors": catalogue.errors(command)}
    parts = [
        f"### evals {command.name}",
        command.description + effects,
        _table(params) if params else "",
        "\n".join(f"- {label}: {_names(names)}" for label, names in facts.items() if names),
        "\n".join(["```shell", *command.examples, "```"]),
    ]
    return "\n\n".join(filter(None, parts))


def page() -> str:
    parts = [
        OPENING.strip(),
        "## Everywhere",
        _table(tree.global_flags()),
        f"Any command may fail with {_names(catalogue.COMMON_ERRORS)}, or with the error of a file that it reads.",
    ]
    for section, members in catalogue.by_section():
        parts += [f"## {section}", *map(_section, members)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
