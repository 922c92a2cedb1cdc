"""The shape of an adapter file, and the form in which a plan stores it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Json, Positive

Name = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "get", "post", "put", "patch", "delete"]
KINDS = ("request", "poll", "select")


class Exchange(Struct, kw_only=True, omit_defaults=True):
    """One HTTP request. Its texts may hold `{{ expression }}` and `${VARIABLE}`."""

    url: str
    method: Method | None = None  # POST where there is a body, otherwise GET
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    json: Any = None
    form: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.json is not None and self.form:
            raise ValueError("A request has `json` or `form`, not both.")


class Poll(Exchange, kw_only=True, omit_defaults=True):
    """A request that is repeated, `every` so many seconds, until its reply meets `until`."""

    until: str
    every: Positive = 1.0
    timeout: Positive = 300.0


class Step(Struct, omit_defaults=True):
    """One of `request`, `poll` and `select`."""

    name: Name | None = None
    request: Exchange | None = None
    poll: Poll | None = None
    select: str | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError("A step has exactly one of `request`, `poll` and `select`. Start each with a dash.")

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)


class Output(Struct, omit_defaults=True):
    """Selectors on the last step's value."""

    text: str
    reasoning: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    cost_usd: str | None = None
    tool_calls: str | None = None
    context: str | None = None
    messages: str | None = None
    state: str | None = None
    metadata: str | None = None

    def __post_init__(self) -> None:
        if (self.input_tokens is None) != (self.output_tokens is None):
            raise ValueError("Give both `input_tokens` and `output_tokens`, or neither.")


class Rule(Struct, omit_defaults=True):
    """Makes an error of a response that fits all of `status`, `when` and `step` that are given."""

    status: list[Annotated[int, Meta(ge=100, le=599)]] = []
    when: str | None = None
    step: str | None = None
    code: Name = "app_error"
    message: str | None = None
    suggestion: str | None = None
    retryable: bool = False

    def __post_init__(self) -> None:
        if not self.status and self.when is None:
            raise ValueError("An entry under `errors` needs `status` or `when`.")


class Adapter(Struct, kw_only=True, omit_defaults=True):
    """adapters/NAME.yaml: a user's own HTTP service as a model."""

    description: str | None = None
    args: Json = {}  # defaults; one with no value must be given by the model
    headers: dict[str, str] = {}  # for every request
    hosts: list[str] = []  # further addresses that a URL from a reply may lead to
    pipeline: Annotated[list[Step], Meta(min_length=1)]
    output: str | Output
    errors: list[Rule] = []

    def step_names(self) -> list[str]:
        """A step with no name goes by its kind, and by its number too if the kind recurs."""
        kinds = [step.kind for step in self.pipeline]
        return [
            step.name or (step.kind if kinds.count(step.kind) == 1 else f"{step.kind}_{number}")
            for number, step in enumerate(self.pipeline, 1)
        ]


class Definition(Struct):
    """What `ModelSpec.definition` holds, so that a run needs no file."""

    path: str
    adapter: Adapter
    lines: dict[str, int]  # by dotted path, such as pipeline.0.request.url


class Location(Struct, frozen=True):
    """A part of an adapter file, to blame for a failure."""

    definition: Definition
    dotted: str = ""
    step: str | None = None

    def __truediv__(self, key: str | int) -> "Location":
        return Location(self.definition, f"{self.dotted}.{key}".lstrip("."), self.step)

    def mark(self, error: CallError) -> CallError:
        """Leaves alone an error that already knows a more exact location."""
        if error.path is None:
            dotted, lines = self.dotted, self.definition.lines
            while dotted and dotted not in lines:
                dotted = dotted.rpartition(".")[0]
            error.path, error.line = self.definition.path, lines.get(dotted, 1)
            error.step = self.step or self.dotted.partition(".")[0]
        return error

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except CallError as error:
            raise self.mark(error) from None

    def invalid(self, message: str, suggestion: str, *alternatives: str) -> CallError:
        return self.mark(CallError(Fault.REFUSED, "invalid_adapter", message, suggestion, alternatives))
