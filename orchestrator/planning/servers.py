"""Asks a plan's MCP servers what tools they have, so that the plan holds all that a model is offered."""

from contextlib import aclosing

from msgspec.structs import replace

from evalsweep.orchestrator.errors import EvalsError, first_repeated, from_code, near
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.records.agents import ToolSpec
from evalsweep.orchestrator.workspace import agents
from evalsweep.providers.usercode.processes import CodeError, Launcher


async def list_tools(planner: Planner) -> None:
    """Replaces each entry that stands for a server by that server's tools."""
    for position, use_case in enumerate(planner.plan.use_cases):
        if not any(spec.mcp and not spec.name for spec in use_case.tool_specs):
            continue
        async with aclosing(Launcher(planner.workspace.root, planner.models.keys)) as launcher:
            specs = [one for spec in use_case.tool_specs for one in (await _expanded(spec, launcher))]
        names = [spec.name for spec in specs]
        if twice := first_repeated(names):
            advice = "Rename one, or leave one of them out of `tools`."
            raise EvalsError("invalid_config", f"Two tools of '{use_case.name}' are named '{twice}'.", advice)
        for _, case in planner.draft.cases(position):
            for name in (one for one in case.tools or () if isinstance(one, str) and one not in names):
                raise agents.no_such_tool(case.id, name, names)
        use_case.set_tools(specs)


async def _expanded(spec: ToolSpec, launcher: Launcher) -> list[ToolSpec]:
    if not spec.mcp:
        return [spec]
    from evalsweep.providers.usercode.mcp_client import McpConnection

    async with aclosing(McpConnection(spec.mcp.command, launcher)) as server:
        try:
            tools = await server.tools()
        except CodeError as error:
            raise from_code(error) from None
    names = [tool.name for tool in tools]
    writers = spec.writes if isinstance(spec.writes, list) else names if spec.writes else []
    if (unknown := next((name for name in writers if name not in names), None)) or not tools:
        message = f"{server.name} has no tool" + (f" '{unknown}'." if unknown else "s.")
        raise EvalsError(
            "invalid_config", message, "Correct that entry of `tools`.", alternatives=near(unknown or "", names)
        )
    return [
        replace(
            spec, name=tool.name, description=tool.description, parameters=tool.parameters, writes=tool.name in writers
        )
        for tool in tools
    ]
