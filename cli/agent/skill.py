"""The guide for agents: written advice, with its tables filled in from the registry."""

from pathlib import Path
from typing import Any

from evalsweep.cli.agent import catalogue
from evalsweep.cli.agent.intents import BY_HEADING
from evalsweep.cli.framework import registry
from evalsweep.orchestrator.errors import conflict
from evalsweep.orchestrator.files import write_atomic


def _intents() -> str:
    tables = []
    for heading, intents in BY_HEADING.items():
        rows = [f"| {intent.wish} | `{intent.command} {intent.flags}` |" for intent in intents]
        tables.append("\n".join([f"| {heading} | `evals …` |", "|---|---|", *rows]))
    return "\n\n".join(tables)


def _commands() -> str:
    return "\n".join(f"- {section}: {', '.join(map(_brief, members))}" for section, members in catalogue.by_section())


def _brief(command: registry.Command) -> str:
    return f"`{command.name}`" + "*" * command.writes + "$" * command.spends


def guide() -> str:
    text = Path(__file__).with_name("guide.md").read_text(encoding="utf-8")
    return text.replace("<!-- intents -->", _intents()).replace("<!-- commands -->", _commands())


def install(folder: str, force: bool, dry_run: bool) -> dict[str, Any]:
    """A skill's folder must have the skill's name."""
    path, content = Path(folder).expanduser() / "evals" / "SKILL.md", guide().encode()
    is_same = path.exists() and path.read_bytes() == content
    if path.exists() and not (is_same or force):
        raise conflict(str(path))
    if not (is_same or dry_run):
        write_atomic(path, content)
    return {"path": str(path), "created": not is_same}
