"""What makes a trial of many steps: tools that are run, and a simulated user."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from evalsweep.providers.records import Count, Json, Positive, Tool

MAX_STEPS = 20  # replies of the model for each turn of the user, unless `max_steps` is set
StepLimit = Annotated[int, Meta(ge=1, le=1000)]


class McpServer(Struct, omit_defaults=True):
    """A program that serves tools over MCP, on its standard input and output."""

    command: str | list[str]
    shared: bool = False  # one process for the whole sweep, and not one for each trial


class ToolSpec(Struct, omit_defaults=True, kw_only=True):
    """An entry under `tools`. With `function`, `returns` or `mcp` its calls are answered; else it is only offered."""

    name: str = ""
    description: str = ""
    parameters: Json = {}
    function: str | None = None  # FILE.py:NAME
    returns: Any = None  # text or JSON, whose texts are templates of the arguments and the case
    mcp: McpServer | None = None  # stands for all that server's tools
    shared: bool = False  # as in `mcp`
    writes: bool | list[str] = False  # it changes something; for `mcp`, the names of the tools that do
    retrieves: bool = False  # its results are the trial's `context`
    timeout: Positive = 30.0
    python: str | None = None
    concurrency: Count | None = None

    def __post_init__(self) -> None:
        if sum(way is not None for way in (self.function, self.returns, self.mcp)) > 1:
            raise ValueError("A tool has only one of `function`, `returns` and `mcp`.")
        if not (self.name or self.mcp):
            raise ValueError("`name` is missing.")
        if not self.mcp and (self.shared or isinstance(self.writes, list)):
            raise ValueError("`shared`, and a list under `writes`, are for `mcp`.")
        if self.retrieves and self.function is None and self.returns is None:
            raise ValueError("`retrieves` is for a tool with `function` or `returns`.")
        if self.mcp and self.shared:
            self.mcp.shared = True

    @property
    def is_answered(self) -> bool:
        return not (self.function is None and self.returns is None and self.mcp is None)

    def offered(self) -> Tool:
        """What the model is told of it."""
        return Tool(self.name, self.description, self.parameters)


class SimulatedUser(Struct, omit_defaults=True):
    """`user` in config.yaml: a model that plays the user. `prompt` is a template of the case that says who that is."""

    model: str
    prompt: str
    max_turns: StepLimit = 10  # of the user, the first included


def texts_in(value: Any) -> list[str]:
    """The texts in JSON data, such as the templates in `returns`."""
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in texts_in(item)]
    return [value] if isinstance(value, str) else []
