"""Answers a model's tool calls: by a template, by the user's function, or through an MCP server."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from evalsweep.orchestrator import json_schema, templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records import traces
from evalsweep.orchestrator.records.agents import ToolSpec
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.resources import Resources
from evalsweep.orchestrator.scoring.scorers.code import CHILDREN
from evalsweep.providers.records import Json, ToolCall
from evalsweep.providers.usercode.pool import FunctionPool
from evalsweep.providers.usercode.processes import CodeError
from evalsweep.providers.wires.fields import DEEPEST_REPLY, is_too_deep

if TYPE_CHECKING:
    from evalsweep.providers.usercode.mcp_client import McpConnection

MOST_SERVERS = 8  # trials that have MCP servers of their own at one time, unless `concurrency` is set


class ToolOutcome(NamedTuple):
    """What goes back to the model, and how the call changed the trial's state."""

    result: Any = None
    error: str | None = None
    state: traces.Patch = []


class Toolbox:
    """What the tools of all trials share: child processes, and MCP servers that are marked `shared`."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._shared: dict[str, McpConnection] = {}
        self._server_slots: anyio.Semaphore | None = None

    def connection(self, spec: ToolSpec, own: dict[str, "McpConnection"]) -> "McpConnection":
        """The server of the sweep or of the trial. It starts on its first call."""
        from evalsweep.providers.usercode.mcp_client import McpConnection

        assert spec.mcp
        known, name = self._shared if spec.mcp.shared else own, str(spec.mcp.command)
        if name not in known or (spec.mcp.shared and known[name].has_ended):
            known[name] = McpConnection(spec.mcp.command, self.resources.launcher)
        return known[name]

    def server_slots(self, spec: ToolSpec) -> anyio.Semaphore:
        self._server_slots = self._server_slots or anyio.Semaphore(spec.concurrency or MOST_SERVERS)
        return self._server_slots

    async def aclose(self) -> None:
        while self._shared:
            await self._shared.popitem()[1].aclose()


class TrialTools:
    """The tools of one trial. Close it when the trial's steps are done, which ends its own MCP servers."""

    def __init__(self, toolbox: Toolbox, specs: Mapping[str, ToolSpec], case: Case) -> None:
        self.toolbox, self.specs, self.case = toolbox, specs, case
        self._servers: dict[str, McpConnection] = {}
        self._closing = AsyncExitStack()

    def answers(self, call: ToolCall) -> bool:
        """False for a tool that is only offered. Where any tool is answered, so is a name that the model made up."""
        spec = self.specs.get(call.name)
        return spec.is_answered if spec else any(one.is_answered for one in self.specs.values())

    def is_replayable(self, call: ToolCall) -> bool:
        """Whether a journaled result is all that the call did. A trial's own server keeps state that we can't see."""
        spec = self.specs.get(call.name)
        return not (spec and spec.mcp and not spec.mcp.shared)

    async def run(self, call: ToolCall, state: Any) -> ToolOutcome:
        """The model's mistakes, and what a tool raises, are the outcome's error. A crash or timeout is `CodeError`."""
        if (spec := self.specs.get(call.name)) is None:
            return ToolOutcome(error=f"There is no tool named {call.name!r}. The tools are: {', '.join(self.specs)}.")
        if not isinstance(call.arguments, dict):
            return ToolOutcome(error="The arguments are not a JSON object.")
        if spec.parameters and not spec.mcp and (fault := json_schema.first_fault(spec.parameters, call.arguments)):
            return ToolOutcome(error=f"Bad arguments at {fault}")
        if spec.function:
            return await self._call_function(spec, call.arguments, state)
        if spec.mcp:
            return await self._call_server(spec, call.arguments)
        # An argument that the model made up must not stand in for one of the case's variables.
        arguments = {name: call.arguments.get(name) for name in spec.parameters.get("properties") or call.arguments}
        try:
            return ToolOutcome(_filled(spec.returns, self.case, arguments))
        except EvalsError as error:  # such as a sum of arguments that are not numbers
            return ToolOutcome(error=error.message)

    async def _call_function(self, spec: ToolSpec, arguments: Json, state: Any) -> ToolOutcome:
        resources, given = self.toolbox.resources, [arguments, {} if state is None else state]
        if function := resources.callables.get(spec.function or ""):
            done = await function.call(given, {}, resources.keys, as_tool=True)
        else:
            pool = resources.pool(FunctionPool, spec.function, spec.python, spec.concurrency or CHILDREN, spec.timeout)
            done = await pool.call(given, as_tool=True)
        if is_too_deep(done):
            raise CodeError("limit_exceeded", f"Its result or the state is nested deeper than {DEEPEST_REPLY} levels.")
        is_unused = state is None and not done["state"]
        return ToolOutcome(
            done.get("result"), done.get("error"), [] if is_unused else traces.changes(state, done["state"])
        )

    async def _call_server(self, spec: ToolSpec, arguments: Json) -> ToolOutcome:
        if not (self._servers or (spec.mcp and spec.mcp.shared)):
            await self._closing.enter_async_context(self.toolbox.server_slots(spec))
        text, is_error = await self.toolbox.connection(spec, self._servers).call(spec.name, arguments, spec.timeout)
        return ToolOutcome(error=text) if is_error else ToolOutcome(text)

    async def aclose(self) -> None:
        async with self._closing:
            for server in self._servers.values():
                await server.aclose()


def _filled(value: Any, case: Case, arguments: Json) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, case, arguments) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, case, arguments) for item in value]
    return templates.render(value, case, **arguments) if isinstance(value, str) else value
