"""The commands that explain the others: `search`, `describe`, `skill`, `mcp` and `completion`."""

import os
from typing import Annotated, Any

from typer import Argument

from evalsweep.cli.framework import flags
from evalsweep.cli.framework.app import App, Text
from evalsweep.cli.framework.registry import AGENTS, START, command

SCHEMAS = "evals config adapter result envelope event"


def _text(app: App, content: str) -> Any:
    return {"content": content} if app.json or app.format == "json" else Text(content)


@command(
    "search",
    "evals search quick check",
    "evals search 'which model is best?'",
    output="command summary example",
    section=AGENTS,
)
def search(
    app: App, words: Annotated[list[str], Argument(help="What you want, in everyday words.", metavar="WORDS...")]
) -> Any:
    """Find the command for what you want to do."""
    from evalsweep.cli.agent import search

    if not (rows := search.search(" ".join(words))):
        app.warn("No command fits those words. `evals describe` names them all.")
    return rows


@command(
    "describe",
    "evals describe golden add",
    "evals describe tools",
    "evals describe scorer judge",
    "evals describe",
    "evals describe --schema config --raw",
    output="command alias_of summary writes spends prints arguments output errors examples commands schemas next then"
    " global_flags common_errors name schema topics topic content type settings",
    errors="command_not_found",
    section=AGENTS,
)
def describe(
    app: App,
    words: Annotated[
        list[str] | None, Argument(help="A command, a group, a topic, or `scorer TYPE`.", metavar="[COMMAND...]")
    ] = None,
    everything: Annotated[bool, flags.switch("--all", "Every command in full.")] = False,
    schema: Annotated[str | None, flags.choice("The JSON Schema of a file or a line.", SCHEMAS)] = None,
    raw: Annotated[bool, flags.switch("--raw", "Print the schema with no envelope, for an editor.")] = False,
) -> Any:
    """Give a command's arguments, fields and errors, a file's format, or a JSON Schema."""
    import json

    from evalsweep.cli.agent import catalogue

    if bool(words) + everything + bool(schema) > 1 or (raw and not schema):
        from evalsweep.orchestrator.errors import usage

        raise usage("Ask for one thing at a time.", "Give a command, `--all`, or `--schema NAME [--raw]`.")
    if schema:
        from evalsweep.cli.agent import schemas

        found = schemas.schema(schema)
        as_text = raw or app.style == "table"
        return Text(json.dumps(found, indent=2) + "\n") if as_text else {"name": schema, "schema": found}
    if words:
        named = catalogue.named(words)
        return Text(named["content"]) if "content" in named and app.style == "table" else named
    return catalogue.everything() if everything else catalogue.index(SCHEMAS.split())


@command(
    "skill",
    "evals skill",
    "evals skill --install .claude/skills",
    output="content path created",
    errors="already_exists",
    writes=True,
    section=AGENTS,
    prints="text",
)
def skill(
    app: App,
    install: Annotated[str | None, flags.text("Write it to DIR/evals/SKILL.md.", "DIR")] = None,
    force: flags.Force = False,
) -> Any:
    """Print the guide for agents, or install it as a skill."""
    from evalsweep.cli.agent import skill

    return _text(app, skill.guide()) if install is None else skill.install(install, force, app.dry_run)


@command(
    "mcp",
    "evals mcp",
    output="",
    errors="missing_extra",
    section=AGENTS,
    prints="protocol",
)
def mcp(app: App) -> Any:
    """Serve these commands over MCP, on standard input and output."""
    from evalsweep.orchestrator.errors import require_extra

    require_extra("mcp", "mcp", "The MCP server")
    from evalsweep.cli.agent import mcp_server
    from evalsweep.orchestrator.workspace.root import Workspace

    is_named = app.workspace_path or os.environ.get("EVALS_WORKSPACE")
    mcp_server.serve(Workspace.find(app.workspace_path).root if is_named else None)
    return Text("")


@command(
    "completion",
    "evals completion bash",
    output="content",
    section=START,
    prints="text",
)
def completion(app: App, shell: Annotated[str, Argument(help="bash, zsh or fish.", metavar="SHELL")]) -> Any:
    """Print a shell's script for tab completion.

    For bash, put `eval "$(evals completion bash)"` in ~/.bashrc.
    """
    from evalsweep.cli.framework import completion

    return _text(app, completion.script(shell))
