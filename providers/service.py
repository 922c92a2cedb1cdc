"""A model behind HTTP: a vendor's address and key, joined to a wire format."""

import json
from typing import Protocol

import httpx
import msgspec

from providers import rate_headers
from providers.errors import CallError, Fault
from providers.http import Http, parse_url
from providers.keys import Keys
from providers.records import Json, ModelSpec, Reply, Request, Usage
from providers.refusals import classify, status_within
from providers.vendors import VENDORS, Vendor
from providers.wires import chat, messages


class Wire(Protocol):
    HEADERS: dict[str, str]

    def path(self, spec: ModelSpec) -> str: ...
    def body(self, spec: ModelSpec, vendor: Vendor, request: Request) -> Json: ...
    def reply(self, body: Json) -> Reply: ...


WIRES: dict[str, Wire] = {"chat": chat, "messages": messages}


class Service:
    def __init__(self, spec: ModelSpec, keys: Keys) -> None:
        self.spec, self.vendor = spec, VENDORS[spec.provider]
        self.wire = WIRES[self.vendor.wire]
        if not spec.base_url:
            advice = "Set the model's base_url, such as http://127.0.0.1:8000/v1."
            raise CallError(Fault.REFUSED, "invalid_model", "It has no base_url.", advice)
        base = parse_url(keys.expand(spec.base_url))
        self.url = base.copy_with(path=base.path.rstrip("/") + self.wire.path(spec))
        self.key_name = self._key_name(keys)
        self.headers = self._headers(keys)
        self.http = Http(base)

    def _key_name(self, keys: Keys) -> str | None:
        found = self.spec.api_key_env or next(filter(keys.get, self.vendor.key_envs), None)
        if not found and self.vendor.needs_key and self.spec.base_url == self.vendor.base_url:
            return self.vendor.key_envs[0]
        return found

    def _headers(self, keys: Keys) -> httpx.Headers:
        headers = {"content-type": "application/json", "user-agent": "evalsweep", **self.wire.HEADERS}
        if self.key_name:
            key = keys.require(self.key_name)
            headers[self.vendor.key_header or "authorization"] = key if self.vendor.key_header else f"Bearer {key}"
        headers |= {name.lower(): keys.expand(value) for name, value in self.spec.headers.items()}
        for name, value in headers.items():
            if not (name + value).isascii() or not (name + value).isprintable():
                message = f"The header {name} holds a line break or a character that is not ASCII."
                advice = f"Check {self.key_name or 'the headers'} for a pasting mistake."
                raise CallError(Fault.REFUSED, "invalid_model", message, advice)
        return httpx.Headers(headers)

    def body(self, request: Request) -> Json:
        """What is sent for one whole, unstreamed reply."""
        return self.wire.body(self.spec, self.vendor, request)

    def parse(self, body: Json) -> Reply:
        return self.wire.reply(body)

    async def complete(self, request: Request) -> Reply:
        url, sent = self.url, self.body(request)
        if request.embed:
            url = url.copy_with(path=url.path.replace("/chat/completions", "/embeddings"))
            sent = {"model": self.spec.model, "input": request.embed}
        content = msgspec.json.encode(sent)
        response, raw = await self.http.send(httpx.Request("POST", url, headers=self.headers, content=content))
        headers = dict(response.headers.multi_items())
        text = raw.decode(errors="replace")
        if not response.is_success:
            raise classify(response.status_code, headers, text, self.key_name, self.spec.params)
        try:
            # msgspec would refuse a lone surrogate, and with it a reply that was paid for.
            body = json.loads(text)
            if body.get("error"):
                raise classify(status_within(body["error"]), {}, text, self.key_name)
            if request.embed:
                rows = sorted(body["data"], key=lambda row: row["index"])
                usage = Usage(body["usage"]["prompt_tokens"], 0) if body.get("usage") else None
                reply = Reply("", embeddings=[row["embedding"] for row in rows], usage=usage)
            else:
                reply = self.parse(body)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = f"The reply is not in the expected format: {text}"
            raise CallError(Fault.TRANSIENT, "bad_reply", message, maybe_billed=True) from None
        reply.quotas = rate_headers.quotas(headers)
        return reply

    async def aclose(self) -> None:
        await self.http.aclose()
