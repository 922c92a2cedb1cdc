"""The MCP server. Each call is one `evals` process, which shares neither of the protocol's streams."""

import os
import tempfile
from pathlib import Path
from typing import Any

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations

from evalsweep import __version__
from evalsweep.cli.agent import bounds
from evalsweep.cli.framework.registry import UNDER_MCP
from evalsweep.orchestrator.sweeps.background import EVALS

INSTRUCTIONS = (
    "Runs LLM evaluations. Find a command with `search`, read its flags with `describe`, and run it with `evals`. "
    "An error carries a `suggestion`. For a long run add --detach, then call `sweep wait --timeout 50`."
)
LOOKS_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
STOPS_WITHIN = 15  # seconds


async def call(args: list[str], stdin: str = "", workspace: Path | None = None) -> CallToolResult:
    """A client starts us in a folder of its own choosing, so relative paths start at the workspace."""
    command = [*EVALS, *(["--workspace", str(workspace)] if workspace else []), *args]
    folder = workspace if workspace and workspace.is_dir() else None  # `init` may have yet to make it
    # Files, so that a large sweep's results never pass through memory.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin.encode())
        given.seek(0)
        variables = os.environ | {UNDER_MCP: "1"}
        async with await anyio.open_process(
            command, stdin=given, stdout=out, stderr=err, env=variables, cwd=folder
        ) as process:
            try:
                status = await process.wait()
            except anyio.get_cancelled_exc_class():
                process.terminate()  # lets a sweep store the calls that are in flight
                with anyio.move_on_after(STOPS_WITHIN, shield=True):
                    await process.wait()
                raise
        return CallToolResult(content=[TextContent(text=bounds.answer(out, err, status))], is_error=status != 0)


def serve(workspace: Path | None) -> None:
    server: MCPServer[Any] = MCPServer("evals", instructions=INSTRUCTIONS, version=__version__, log_level="ERROR")

    @server.tool(annotations=LOOKS_ONLY)
    async def search(words: str) -> CallToolResult:
        """Find the command for what you want to do, said in everyday words. Each comes with an example."""
        return await call(["search", "--", words])

    @server.tool(annotations=LOOKS_ONLY)
    async def describe(command: str = "") -> CallToolResult:
        """A command's flags, fields and errors, and if it writes or spends. With none, all names. Or `topics`."""
        return await call(["describe", "--", *command.split()])

    @server.tool()
    async def evals(args: list[str], stdin: str = "") -> CallToolResult:
        """Run one command, such as ["run", "--use-case", "triage", "--fast"]. `stdin` is what `--file -` reads."""
        return await call(args[1:] if args[:1] == ["evals"] else args, stdin, workspace)

    server.run("stdio")
