"""Reads and checks what a trial of many steps needs: tools, and the columns NAME@state, NAME@turns and NAME@tools."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from evalsweep.orchestrator import conversion, json_schema, templates
from evalsweep.orchestrator.errors import EvalsError, first_repeated, from_code, near, require_extra
from evalsweep.orchestrator.records.agents import SimulatedUser, ToolSpec, texts_in
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.workspace import key_checks
from evalsweep.providers.usercode import locate, workspace_files
from evalsweep.providers.usercode.processes import CodeError

_CASE_TOOL_KEYS = {"name", "description", "parameters", "returns", "writes"}


def check_tools(tools: Sequence[ToolSpec]) -> None:
    """Raises `EvalsError` for what could never work, whatever the case."""
    names = [tool.name for tool in tools if not tool.mcp]
    if any(tool.is_answered for tool in tools) and (twice := first_repeated(names)):
        raise EvalsError("invalid_config", f"Two tools are named '{twice}'.", "Rename one.")
    for tool in tools:
        if tool.mcp:
            key_checks.check_command(tool.mcp.command)
        try:
            if tool.is_answered and tool.parameters:
                json_schema.check(tool.parameters)
            templates.names_in(*texts_in(tool.returns))
        except (ValueError, EvalsError) as error:
            raise EvalsError("invalid_config", f"Tool '{tool.name}': {error}", "Correct that tool.") from None


def code_files(tools: Sequence[ToolSpec], root: Path, callables: Sequence[str] = ()) -> Iterator[str]:
    """The workspace files that the tools run. It checks that each function and program exists, and starts none."""
    try:
        for tool in tools:
            if tool.mcp:
                require_extra("mcp", "mcp", "A tool from an MCP server")
                locate.check_command(tool.mcp.command, root)
                yield from workspace_files.of_command(tool.mcp.command, root)
            elif tool.function and tool.function not in callables:
                locate.check_function(tool.function, tool.python, root)
                names = locate.parameters_of(tool.function, root)
                check_first_parameter(tool.name, tool.parameters, names[0] if names else None)
                yield from workspace_files.of_function(tool.function, root)
    except CodeError as error:
        raise from_code(error) from None


def check_first_parameter(tool: str, schema: Any, parameter: str | None) -> None:
    """`def weather(city)` would be given all the arguments as its city, and might well return nonsense."""
    if parameter != "arguments" and isinstance(schema, dict) and parameter in (schema.get("properties") or ()):
        message = f"The function of tool '{tool}' takes `{parameter}`, but is given all the arguments as one dict."
        advice = f"Write it as `def tool(arguments, state)`, and read `arguments[{parameter!r}]`."
        raise EvalsError("invalid_config", message, advice)


def check_case(case: Case, tools: Sequence[ToolSpec], user: SimulatedUser | None) -> None:
    """Raises `EvalsError` if the case lacks a variable that a tool's `returns` or the user's prompt reads."""
    known = {tool.name: tool for tool in tools if not tool.mcp}
    for one in known.values() if case.tools is None else case.tools:
        if isinstance(one, str) and one not in known:
            if any(tool.mcp for tool in tools):
                continue  # it may be that server's, which is known only once it has been asked
            raise no_such_tool(case.id, one, known)
        if (tool := known[one] if isinstance(one, str) else one).returns is not None:
            _check_returns(case, tool)
    try:
        if user and not templates.render(user.prompt, case).strip():
            raise EvalsError("invalid_case", f"Case '{case.id}': it is blank.", "Fill in the case's variable.")
    except EvalsError as error:
        error.message, error.line = f"In the simulated user's prompt: {error}", None
        raise


def no_such_tool(case_id: str, name: str, known: Any) -> EvalsError:
    message, advice = f"Case '{case_id}' names the tool '{name}', which config.yaml lacks.", "Correct the name."
    return EvalsError("invalid_case", message, advice, alternatives=near(name, known))


def _check_returns(case: Case, tool: ToolSpec) -> None:
    """Where the tool declares no parameters, any name may be an argument."""
    if properties := tool.parameters.get("properties"):
        known = ["id", *properties, *case.vars]
        if unknown := templates.names_in(*texts_in(tool.returns)) - set(map(templates.identifier, known)):
            message = (
                f"Case '{case.id}': tool '{tool.name}' returns '{min(unknown)}', which is no argument or variable."
            )
            advice = "Use one of the tool's parameters, or a variable of the case."
            raise EvalsError("undefined_variable", message, advice, alternatives=near(min(unknown), known))


def state_of(value: Any) -> str:
    """As JSON, of which each trial makes its own copy."""
    if not isinstance(value, dict):
        raise EvalsError("invalid_case", "It is not a mapping.", "")
    return msgspec.json.encode(conversion.native(value)).decode()


def turns_of(value: Any) -> list[str]:
    """One message needs no list."""
    items = value if isinstance(value, list) else [value]
    turns = [item.get("content") if isinstance(item, dict) and item.get("role") == "user" else item for item in items]
    if any(turn is None or isinstance(turn, dict | list) or not conversion.as_text(turn).strip() for turn in turns):
        raise EvalsError("invalid_case", "Each turn must be a user's message, as text.", "")
    return [conversion.as_text(turn) for turn in turns]


def tools_of(value: Any) -> list[ToolSpec | str]:
    """Each is a tool of the case's own, or the name of one in config.yaml."""
    if isinstance(value, str):
        value = [name for name in re.split(r"[,;\s]+", value) if name]
    found = [_tool(item) for item in (value if isinstance(value, list) else [value])]
    check_tools([tool for tool in found if isinstance(tool, ToolSpec)])
    return found


def _tool(item: Any) -> ToolSpec | str:
    if not isinstance(item, dict):
        return conversion.as_text(item)
    if item.get("type") == "function":  # as OpenAI's APIs spell a tool
        inner = item["function"] if isinstance(item.get("function"), dict) else item
        item = {
            key: value for key, value in (item | inner).items() if key not in ("type", "strict") and value is not inner
        }
    if code := item.keys() & (set(ToolSpec.__struct_fields__) - _CASE_TOOL_KEYS):
        message = f"A case's tool can't have `{min(code)}`, since a case file never carries code to run."
        raise EvalsError("invalid_case", message, "Define the tool in config.yaml, and give its name here.")
    return conversion.convert(item, ToolSpec)
