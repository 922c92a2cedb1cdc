"""A model behind HTTP: a vendor's address and key, joined to a wire format."""

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from yarl import URL

from evalsweep.providers import stopwatch
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http import key_command, rate_headers, streaming
from evalsweep.providers.http.addresses import addresses
from evalsweep.providers.http.auth import Authorizer
from evalsweep.providers.http.error_responses import classify, status_within
from evalsweep.providers.http.model_list import ModelList
from evalsweep.providers.http.transport import HttpClient, HttpRequest, HttpResponse
from evalsweep.providers.http.urls import parse_url
from evalsweep.providers.reasoning import without_model_tags
from evalsweep.providers.records import Json, ModelSpec, Reply, Request
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.vendors import VENDORS, vendor_at, wire_name
from evalsweep.providers.wires import chat, converse, embeddings, gemini, messages, params, responses
from evalsweep.providers.wires.fields import DEEPEST_REPLY, ErrorInReply, TooDeep, decode


class Wire(Protocol):
    """A module that writes requests, and reads replies, in one API's format."""

    HEADERS: dict[str, str]
    STREAMING: Json  # what a streamed call adds to the body

    @property
    def new_stream(self) -> Callable[[], streaming.Stream]: ...
    def body(self, spec: ModelSpec, request: Request) -> Json: ...
    def reply(self, body: Json) -> Reply: ...
    def bill(self, body: Json) -> Reply:
        """The usage and the tier alone, for a reply that is no answer."""

    def native(self, body: Json) -> Any:
        """The model's turn in a reply, as `body` takes it back in `Message.native`."""


WIRES: dict[str | None, Wire] = {
    "chat": chat,
    "responses": responses,
    "messages": messages,
    "gemini": gemini,
    "converse": converse,
}
MOST_PAUSES = 10
_UNREADABLE = (ErrorInReply, TooDeep, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Service:
    """The provider for a vendor's API, or for a server that speaks one. Making it contacts nothing."""

    def __init__(self, spec: ModelSpec, keys: Keys) -> None:
        self.spec, self.vendor, self.wire = spec, VENDORS[spec.provider], WIRES[wire_name(spec)]
        _check(spec)
        base = parse_url(keys.expand(spec.base_url or ""))
        host = base.host or ""
        self.addresses = addresses(spec, base)
        self.url = self.addresses.call
        usual = {"content-type": "application/json", "user-agent": "evalsweep", **self.wire.HEADERS}
        if spec.provider == "anthropic" and spec.api_version:
            usual["anthropic-version"] = spec.api_version
        self.auth = Authorizer(spec, keys, host, usual)
        self.key_name, self.headers = self.auth.key_name, self.auth.headers
        is_express = spec.provider == "vertex" and "/projects/" not in base.path
        if is_express and self.vendor.owns(host) and "x-goog-api-key" not in self.headers:
            advice = "Set the model's `project`, or GOOGLE_CLOUD_PROJECT."
            raise CallError(Fault.REFUSED, "invalid_model", "It has no project.", advice)
        self.http = HttpClient(base)
        is_long = self.wire is messages and (spec.max_tokens or 0) > messages.LONGEST_UNSTREAMED
        self.streams = spec.stream or spec.params.get("stream") is True or is_long
        self._operator = vendor_at(host) or self.vendor  # `openai-compatible` may point at a vendor that has a row
        self._is_hosted = vendor_at(host) is not None
        self._model_list = ModelList(self.open, self.addresses.models)

    async def open(self, method: str, url: URL, body: bytes | None = None, kind: str | None = None) -> HttpResponse:
        """Sends a request with the model's headers and credentials. `kind` is the body's type, if it is not JSON."""
        headers = self.headers | {"content-type": kind} if kind else self.headers
        return await self.auth.open(self.http, HttpRequest(method, url, headers, body))

    def body(self, request: Request) -> Json:
        """What is sent for one whole, unstreamed reply."""
        return embeddings.body(self.spec, request.embed) if request.embed else self.wire.body(self.spec, request)

    def parse(self, body: Json, embedded: int = 0, multi_step: bool = False) -> Reply:
        """Raises `CallError` for a body that holds an error or is no reply."""
        try:
            if isinstance(body, list):  # Gemini wraps some errors so
                raise ErrorInReply(body[0]["error"])
            if body.get("error"):
                raise ErrorInReply(body["error"])
            reply = embeddings.reply(body, embedded) if embedded else self.wire.reply(body)
            if multi_step:
                reply.native = self.wire.native(body) or None
        except CallError as error:
            with suppress(*_UNREADABLE):
                error.bill = self._with_stated_cost(self.wire.bill(body), body)
            raise
        except _UNREADABLE as error:
            raise self._failure(error, body) from None
        if self.wire is responses and not self._is_hosted and _used_up(reply, self.spec.max_tokens):
            reply.finish_reason = "length"  # llama.cpp calls such a response completed
        return without_model_tags(self._with_stated_cost(reply, body), self.spec)

    def _with_stated_cost(self, reply: Reply, body: Json) -> Reply:
        if self._operator.states_cost:
            reply.cost_usd = _stated_cost(body.get("usage"))
        return reply

    async def complete(self, request: Request) -> Reply:
        url, body, streams = self.url, self.body(request), self.streams and not request.embed
        if streams:
            url, body = self.addresses.stream, body | params.streamed(self.spec, self.wire.STREAMING)
        elif request.embed:
            url = self._embeddings_url()
        try:
            return await self._exchange(url, body, streams, request)
        except CallError as error:
            if error.code == "model_not_found":
                await self._model_list.advise(error, self.spec.model)
            raise

    async def _exchange(self, url: URL, sent: Json, streams: bool, asked: Request) -> Reply:
        body, headers, ttft_ms = await self._post(url, sent, streams, asked)
        try:
            for _pause in range(MOST_PAUSES if self.wire is messages and isinstance(body, dict) else 0):
                if not (rest := messages.continuation(sent, body)):
                    break
                more, headers, _ = await self._post(url, rest, streams, asked)
                body = messages.joined(body, more)
        except CallError as error:
            error.maybe_billed = True
            raise
        except _UNREADABLE as error:
            raise self._failure(error, body) from None
        reply = self.parse(body, len(asked.embed), asked.multi_step)
        reply.ttft_ms, reply.quotas = ttft_ms, rate_headers.quotas(headers, self._operator.daily_requests)
        return reply

    async def _post(
        self, url: URL, sent: Json, streams: bool, asked: Request
    ) -> tuple[Json, dict[str, str], int | None]:
        """The reply's body and headers, and the milliseconds to a stream's first token."""
        sent_at, ttft_ms, text = time.monotonic(), None, None
        with await self.open("POST", url, msgspec.json.encode(sent)) as response:
            sent_at += stopwatch.current.get(stopwatch.Stopwatch()).seconds  # that an api_key_command took
            try:
                if streams and streaming.is_stream(response):  # a server may answer in one piece all the same
                    body, ttft_ms = await streaming.gather(response, self.wire.new_stream(), sent_at)
                else:
                    text = (await response.read()).decode(errors="replace")
                    body = decode(text) if response.is_success else self._held_back(response, text, asked)
            except _UNREADABLE as error:
                may_be_call = asked.multi_step and isinstance(error, ErrorInReply)
                if not (call := chat.refused_call(error.args[0]) if may_be_call else None):
                    raise self._failure(error, text) from None
                body = call
        return body, response.headers, ttft_ms

    def _held_back(self, response: HttpResponse, text: str, asked: Request) -> Json:
        """Raises an error response, unless it is about a bad call that a tool loop can hand back to the model."""
        with suppress(*_UNREADABLE):
            if asked.multi_step and (body := chat.refused_call(decode(text)["error"])):
                return body
        raise self.refusal(response.status, response.headers, text)

    def _embeddings_url(self) -> URL:
        if not self.addresses.embed:
            message = f"The provider {self.spec.provider} makes no embeddings."
            raise CallError(Fault.REJECTED, "invalid_model", message, "Name a model that does.")
        return self.addresses.embed

    def refusal(self, status: int, headers: dict[str, str], text: str) -> CallError:
        error = classify(
            status, headers, text, key_command.SOURCE if self.auth.command else self.key_name, self.spec.params
        )
        error.quotas = rate_headers.quotas(headers, self._operator.daily_requests)
        if error.code == "auth_failed" and self.auth.command:
            error.suggestion = key_command.ADVICE
        elif error.code == "auth_failed" and not self.key_name and self.vendor.key_envs:
            error.suggestion = f"Set the model's api_key_env to its key's variable, such as {self.vendor.key_envs[-1]}."
        return error

    def _failure(self, error: Exception, received: Any) -> CallError:
        """For a 200 that gave no reply. `received` is its text or its body, or None for a stream."""
        if isinstance(error, ErrorInReply):
            failure = self.refusal(status_within(error.args[0]), {}, json.dumps({"error": error.args[0]}))
            only_an_error = isinstance(received, dict) and not received.keys() & {"usage", "choices", "status"}
            failure.maybe_billed = not only_an_error
            return failure
        if isinstance(error, TooDeep | RecursionError):
            message = f"The reply is nested deeper than the limit of {DEEPEST_REPLY} levels."
            return CallError(Fault.REJECTED, "reply_too_deep", message, "Check the service.", maybe_billed=True)
        shown = "one of its events" if received is None else str(received)[:20_000] or "it is empty"
        advice = "Check that the model's provider, api and base_url fit the service."
        message = f"The reply is not in the {wire_name(self.spec)} format: {shown}"
        return CallError(Fault.TRANSIENT, "bad_reply", message, advice, maybe_billed=True)

    async def aclose(self) -> None:
        await self.http.aclose()
        await self.auth.aclose()


def _check(spec: ModelSpec) -> None:
    vendor = VENDORS[spec.provider]
    if not spec.base_url and vendor.hosts:
        setting, example = ("region", "us-east-1") if spec.provider == "bedrock" else ("location", "us-central1")
        advice = f"Set the model's `{setting}` to a name such as {example}."
        raise CallError(Fault.REFUSED, "invalid_model", f"It has no valid {setting}.", advice)
    if not spec.base_url:
        example = "https://NAME.openai.azure.com" if spec.provider == "azure" else "http://127.0.0.1:8000/v1"
        advice = f"Set the model's base_url, or {vendor.url_env}, to an address such as {example}."
        raise CallError(Fault.REFUSED, "invalid_model", "It has no base_url.", advice)
    if spec.api != "chat" and vendor.wire != "chat":
        message = f"The provider {spec.provider} has no {spec.api} API."
        raise CallError(Fault.REFUSED, "invalid_model", message, "Take `api` out of the model's settings.")
    if spec.api == "responses" and spec.params.get("background") and not (spec.stream or spec.params.get("stream")):
        message = "With `background` in `params`, the service would start a job for each call and give no answer."
        raise CallError(Fault.REFUSED, "invalid_model", message, "Take `background` out, and use `stream: true`.")
    if taken := sorted(spec.params.keys() & {"model", "messages", "input", "contents"}):
        message = f"`{taken[0]}` in `params` would replace what the run sends."
        raise CallError(Fault.REFUSED, "invalid_model", message, f"Take `{taken[0]}` out of `params`.")


def _used_up(reply: Reply, cap: int | None) -> bool:
    return bool(reply.finish_reason == "stop" and cap and reply.usage and reply.usage.all_output >= cap)


def _stated_cost(usage: Any) -> float | None:
    if not isinstance(usage, dict):
        return None
    amounts = [usage.get("cost")]
    if usage.get("is_byok"):  # with the user's own key behind OpenRouter, `cost` is only OpenRouter's fee
        details = usage.get("cost_details")
        amounts.append(details.get("upstream_inference_cost") if isinstance(details, dict) else None)
    known = [usd for usd in amounts if isinstance(usd, int | float) and not isinstance(usd, bool) and 0 <= usd < 1e6]
    return math.fsum(known) if len(known) == len(amounts) else None
