"""What goes to a provider and what comes back."""

import json
from typing import Annotated, Any, Literal, Protocol

from msgspec import UNSET, Meta, Struct, to_builtins
from msgspec.structs import replace

Json = dict[str, Any]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
TagName = Annotated[str, Meta(pattern=r"^([\w:.-]+|<[\w:.-]+>)$")]
TimeOfDay = Annotated[str, Meta(pattern=r"^\d\d:\d\d$")]
Day = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\d$")]
CALLABLE = "callable"  # the provider, and the type of scorer, of a function that was handed to the Python API
CAP_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")


class Price(Struct, omit_defaults=True):
    """USD per million tokens. Cached input costs the same as other input unless it has a price."""

    input: NonNegative
    output: NonNegative
    cache_read: NonNegative | None = None
    cache_write: NonNegative | None = None
    above_tokens: int = 0
    long_prompt: "Price | None" = None  # for the whole call, once its input is above `above_tokens`
    tiers: "dict[str, Price]" = {}  # by `Reply.tier`, and `batch`. With `default` among them, any other is unpriced
    hours: "dict[TimeOfDay, Price]" = {}  # each holds from its time of day, in UTC, until the next
    later: "dict[Day, Price]" = {}  # each takes the place of all this from its day on


class ModelSpec(Struct, kw_only=True, omit_defaults=True):
    """One entry under `models` in evals.yaml. Secrets appear only as `${NAME}`."""

    provider: str
    model: str = ""
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_command: str | list[str] | None = None  # prints the key
    region: str | None = None  # Bedrock's
    project: str | None = None  # these two are Vertex's; a plan has them in `base_url`
    location: str | None = None
    headers: dict[str, str] = {}
    params: Json = {}
    rpm: Positive | None = None
    tpm: Positive | None = None
    concurrency: Count | None = None
    price: Price | None = None
    cache: bool | None = None
    prompt_cache: bool = True  # ask for it in a trial of many steps, where a service must be asked
    stream: bool = False
    api: Literal["chat", "responses"] = "chat"
    api_version: str | None = None
    reasoning_tags: list[TagName] = []  # such as `thinking`: what stands between them is kept from scorers
    function: str | None = None
    command: str | list[str] | None = None
    python: str | None = None
    adapter: str | None = None
    args: Json = {}
    definition: Json | None = None  # the adapter file's content, filled in when a plan is made
    variant_of: str | None = None  # in a plan: the model that this is, with other `params` from a grid

    @property
    def cap_name(self) -> str | None:
        """The name under which `params` caps the reply's length."""
        for name in CAP_NAMES:
            if self.params.get(name) is not None:
                return name
        return None

    @property
    def max_tokens(self) -> int | None:
        """None where the length has no cap, which llama.cpp also spells -1."""
        cap = self.params[name] if (name := self.cap_name) else None
        return cap if type(cap) is int and cap > 0 else None


class Tool(Struct, omit_defaults=True):
    """A function that the model may ask for. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: Json = {}


class TextPart(Struct, tag="text", tag_field="type"):
    """Text in a message that also holds images."""

    text: str


class ImagePart(Struct, tag="image", tag_field="type"):
    """An image in a message."""

    media_type: str
    data: str  # base64


class ToolCall(Struct, omit_defaults=True):
    """A model's request to run a tool and, once it has been run, its `result` or its `error`."""

    name: str
    arguments: Any  # parsed JSON, or the model's text where that was not JSON
    id: str | None = None  # ties a tool's result to its call; results and scorers don't show it
    result: Any = UNSET  # None is a result too
    error: str | None = None

    @property
    def is_answered(self) -> bool:
        return self.result is not UNSET or self.error is not None

    def without_id(self) -> "ToolCall":
        """Services draw ids at random, so with them equal answers would look different."""
        return replace(self, id=None)


class Message(Struct, omit_defaults=True):
    """One turn of a conversation. Users' code gets it as a dict with the same keys."""

    role: str  # system, user, assistant or tool
    content: str | list[TextPart | ImagePart]
    tool_calls: list[ToolCall] = []  # of an assistant; a tool message follows for each
    tool_call_id: str | None = None  # these three are of a tool message
    name: str | None = None
    is_error: bool = False
    native: Any = None  # an assistant's `Reply.native`, which is sent in place of the fields above

    @property
    def parts(self) -> list[TextPart | ImagePart]:
        return [TextPart(self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        """The content without its images."""
        if isinstance(self.content, str):
            return self.content
        return "".join(part.text for part in self.content if isinstance(part, TextPart))

    @property
    def size(self) -> int:
        """About how many characters it holds, with images, tool calls and the native turn."""
        size = len(str([self.tool_calls, self.native])) if self.tool_calls or self.native else 0
        if isinstance(self.content, str):
            return size + len(self.content)
        return size + sum(len(part.data if isinstance(part, ImagePart) else part.text) for part in self.content)


class Request(Struct, omit_defaults=True):
    """What a model is asked. It is part of the cache key, so a new field needs a default."""

    messages: list[Message]
    tools: list[Tool] = []
    schema: Json | None = None
    case: Json | None = None  # the variables, for the user's own app alone
    embed: list[str] = []  # texts to embed, in place of messages
    multi_step: bool = False  # the reply may be sent back as history, so keep it as it came, and cache the prompt
    session: str | None = None  # for the user's own app: the same in all of one trial's requests
    is_follow_up: bool = False  # the app has answered in this session before
    state: Any = None  # for the user's own app: the trial's state

    @property
    def of_trial(self) -> Json:
        """Those of `session` and `state` that are set."""
        return {name: value for name, value in (("session", self.session), ("state", self.state)) if value is not None}

    @property
    def size(self) -> int:
        """About how many characters its messages hold."""
        return sum([message.size for message in self.messages])


class Usage(Struct, omit_defaults=True):
    """Tokens in buckets that do not overlap, so that their sum is the total."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def all_input(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def all_output(self) -> int:
        return self.output_tokens + self.reasoning_tokens


class Quota(Struct):
    """One rate limit as a response's headers describe it."""

    unit: str  # requests, tokens, input-tokens or output-tokens
    per_second: float
    remaining: float


class AppReport(Struct, omit_defaults=True):
    """What the user's own app returned besides its answer."""

    context: list[Any] | None = None  # what it retrieved: texts, or objects with an `id`
    messages: list[Json] | None = None  # its own transcript
    state: Any = None
    metadata: Any = None
    ignored_keys: list[str] = []  # that mean nothing to us, to warn of


class Reply(Struct, omit_defaults=True):
    """What a model returned for one request. `text` is the answer alone."""

    text: str
    reasoning: str | None = None
    tool_calls: list[ToolCall] = []
    refusal: str | None = None
    finish_reason: str | None = None  # stop, length, tool_calls, content_filter, or the service's own word
    model: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None  # only where the service states it
    tier: str | None = None  # how the service says that it billed: default, flex, priority, default/us…
    ttft_ms: int | None = None
    embeddings: list[list[float]] = []
    native: Any = None  # for a `multi_step` request: the turn as the service sent it, signatures included
    report: AppReport | None = None
    quotas: list[Quota] = []  # for the limiter; never stored

    @property
    def size(self) -> int:
        """About how many characters it holds."""
        size = len(self.text) + len(self.reasoning or "")
        for part in (self.tool_calls, self.native, self.report):
            size += len(str(part)) if part else 0
        return size

    def as_message(self) -> Message:
        """The reply as history for the same model's next request."""
        return Message("assistant", self.text, self.tool_calls, native=self.native)


class Provider(Protocol):
    """Anything that can answer a request: a service, an adapter, the user's code or a simulation."""

    async def complete(self, request: Request) -> Reply:
        """Makes one attempt, and raises `CallError` if it fails."""

    async def aclose(self) -> None: ...


def system_of(request: Request) -> str:
    return "\n\n".join(message.text for message in request.messages if message.role == "system")


def plain_messages(messages: list[Message]) -> list[Json]:
    """As the user's own code gets them: JSON data, with nothing that is particular to one service."""
    return [to_builtins(replace(message, native=None)) for message in messages]


def as_text(value: Any) -> str:
    """An answer that arrives as the number 0 is the text `0`."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
