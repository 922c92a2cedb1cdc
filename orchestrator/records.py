"""The records that every part of the orchestrator shares."""

import hashlib
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from providers.records import Json, Reply, ToolCall, Usage

Share = Annotated[float, Meta(ge=0, le=1)]
ResultStatus = Literal["pass", "fail", "error", "unscored"]
RunStatus = Literal["passed", "failed", "error", "running", "interrupted", "dropped"]
BREAKDOWNS = ("by_scorer", "by_tag", "model_ids")  # the fields that a brief `RunSummary` leaves out


def digest(value: Any, length: int = 12) -> str:
    """A name for some content, the same on every machine."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]


class Case(Struct, omit_defaults=True):
    id: str
    vars: Json
    expected: str | None = None
    tags: list[str] = []
    group: str | None = None
    scorers: list[Json] | None = None  # in place of the use case's
    written: dict[str, str] = {}  # the spelling of variables such as 1.10, which a number forgets
    images: dict[str, Json] = {}  # the message part of each variable that names an image file
    chats: list[str] = []  # the variables that hold earlier turns of a conversation

    def row(self) -> Json:
        """The flat row that the user wrote, with the golden as `expected`."""
        reserved = {"expected": self.expected, "tags": self.tags, "group": self.group}
        return {"id": self.id, **self.vars, **reserved}

    def question(self) -> str:
        """Changes when a variable does."""
        return digest(self._asked())

    def content(self) -> str:
        """Changes when the question or its golden does."""
        return digest([*self._asked(), self.expected and self.expected.strip()], 8)

    def _asked(self) -> list[Any]:
        return [self.vars, self.written, self.images, sorted(self.chats)]


class Prompt(Struct):
    version: str
    messages: list[dict[str, str]]  # {role, content}, with content a template


class Gate(Struct, omit_defaults=True):
    """What a run must meet: `gate` in config.yaml, or the flags of the same names."""

    fail_under: Share | None = None
    baseline: str | None = None
    tolerance: Share = 0.0
    strict: bool = False
    require_noninferior: Share | None = None


class Answer(Struct, omit_defaults=True):
    """A reply, with what it took to get it."""

    reply: Reply
    latency_ms: int | None = None
    price_usd: float | None = None  # what the reply costs to buy, even if it was not bought again
    attempts: int = 0
    cached: bool = False
    reused: bool = False  # taken from an earlier run or a case file

    @property
    def spent_usd(self) -> float | None:
        return 0.0 if self.price_usd is not None and (self.cached or self.reused) else self.price_usd


class Score(Struct, omit_defaults=True):
    name: str
    score: Share | None  # null when the scorer broke
    passed: bool | None = msgspec.field(name="pass")
    reason: str
    raw: str | None = None  # a judge's reply that held no verdict


class Failure(Struct, omit_defaults=True):
    code: str
    message: str


class Result(Struct, omit_defaults=True, kw_only=True):
    run: str
    use_case: str
    model: str
    prompt: str
    case: str
    repeat: int
    status: ResultStatus
    score: Share | None
    output: str | None
    scores: list[Score]
    usage: Usage | None
    cost_usd: float | None
    latency_ms: int | None
    attempts: int
    cached: bool
    error: Failure | None = None
    finish_reason: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = []
    refusal: str | None = None
    ttft_ms: int | None = None
    model_id: str | None = None  # as the service reported it
    original_cost_usd: float | None = None  # of a reply that was not bought again


class Slice(Struct):
    """The mean score under one scorer or one tag."""

    score: float
    cases: int


class RunSummary(Struct, omit_defaults=True, kw_only=True):
    id: str
    use_case: str
    model: str
    prompt: str
    status: RunStatus
    score: float | None
    ci: tuple[float, float] | None
    passed: int
    failed: int
    errors: int
    unscored: int
    cached: int
    cost_usd: float | None
    judge_cost_usd: float | msgspec.UnsetType | None = msgspec.UNSET
    pending: int = 0
    truncated: int = 0
    partial: bool = False
    gate: Literal["passed", "failed"] | None = None
    gate_detail: Json | None = None
    by_scorer: dict[str, Slice] = {}
    by_tag: dict[str, Slice] = {}
    model_ids: list[str] = []
    sweep: str | None = None
    started_at: str | None = None

    def brief(self) -> "RunSummary":
        return msgspec.structs.replace(self, by_scorer={}, by_tag={}, model_ids=[])
