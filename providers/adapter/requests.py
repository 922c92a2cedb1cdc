"""Builds a step's HTTP request. The file decides its structure; cases and replies only fill in values."""

import json
import re
from urllib.parse import quote, urlencode

from yarl import URL

from evalsweep.providers.adapter.definition import Exchange, Location
from evalsweep.providers.adapter.placeholders import Placeholder, Preparation, TextTemplate, map_leaves, prepared
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.transport import HttpRequest
from evalsweep.providers.http.urls import host_and_port, parse_url, to_url
from evalsweep.providers.records import Json, as_text
from evalsweep.providers.secrets.keys import REFERENCE

Origin = tuple[str, str]  # the scheme, and the host with its port
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def origin_of(url: URL) -> Origin:
    return url.scheme, host_and_port(url)


def configured_url(text: str, location: Location) -> URL | None:
    """None while it starts with a variable, which is left unread when a file is only checked."""
    if REFERENCE.match(text):
        return None
    try:
        return parse_url(REFERENCE.sub("0", text))
    except CallError as error:
        raise location.invalid(error.message, "Give a whole URL, such as http://127.0.0.1:8000/ask.") from None


class UrlTemplate:
    """A step's URL with its placeholders. Only the file, `args` or a link in a reply can name the host."""

    def __init__(self, source: str, location: Location, context: Preparation, after_request: bool) -> None:
        self.location = location
        self.parts: list[str | Placeholder] = [""]  # text and placeholders by turns
        for part in TextTemplate(source.strip(), location, context).parts:
            if isinstance(part, Placeholder) and not part.is_setting:
                self.parts += [part, ""]
                continue
            text = part if isinstance(part, str) else as_text(part.setting)
            if isinstance(part, Placeholder) and any("?" in piece for piece in self.parts if isinstance(piece, str)):
                text = _escaped(text)
            before = str(self.parts[-1])
            self.parts[-1] = (before.removesuffix("/") if text.startswith("/") else before) + text
        self.is_fixed = len(self.parts) == 1
        start, first = str(self.parts[0]), None if self.is_fixed else self.parts[1]
        self.from_reply = not start and after_request and isinstance(first, Placeholder) and first.is_reply
        if not (self.is_fixed or self.from_reply or REFERENCE.match(start) or re.search(r"//[^/?#]+[/?]", start)):
            advice = "Write the host in the file or in `args`, and end it with a slash before any other blank."
            raise location.invalid("A case or a reply can't choose the host.", advice)
        self.base = None if self.from_reply else configured_url(start, location)

    def fill(self, scope: Json, previous: URL | None) -> URL:
        text = outline = ""  # the outline has a letter for each value, so it shows the file's own segments
        for position, part in enumerate(self.parts):
            piece = part if isinstance(part, str) else as_text(part.value(scope))
            is_value = isinstance(part, Placeholder) and not (self.from_reply and position == 1)
            text += _escaped(piece) if is_value else piece
            outline += "x" if is_value else piece
        for segment, meant in zip(text.partition("?")[0].split("/"), outline.split("/"), strict=False):
            if segment in ("", ".", "..") and segment != meant.partition("?")[0]:
                message = f"The value '{segment}' can't be a segment of a URL's path."
                raise self.location.mark(_unsafe(message, "Send that value under `query` or `json`."))
        try:
            return to_url(text, previous if self.from_reply else None)
        except ValueError as error:
            advice = "Check the value. Send long text under `json`."
            raise self.location.mark(_unsafe(f"The URL can't be used: {error}", advice)) from None


def prepared_headers(headers: dict[str, str], location: Location, context: Preparation) -> dict[str, TextTemplate]:
    for name in headers:
        if not _HEADER_NAME.fullmatch(name) or name.lower() in ("content-length", "transfer-encoding"):
            raise (location / name).invalid("That header can't be set.", "Write a header as `Name: value`.")
    return {name.lower(): text for name, text in prepared(headers, location, context).items()}


class RequestBuilder:
    """Makes one step's HTTP request from a case and the replies so far."""

    def __init__(
        self,
        exchange: Exchange,
        location: Location,
        context: Preparation,
        shared: dict[str, TextTemplate],
        after_request: bool,
    ) -> None:
        self.method = (exchange.method or ("POST" if exchange.json is not None or exchange.form else "GET")).upper()
        self.address = UrlTemplate(exchange.url, location / "url", context, after_request)
        self.headers = shared | prepared_headers(exchange.headers, location / "headers", context)
        self.query: dict[str, TextTemplate] = prepared(exchange.query, location / "query", context)
        self.form: dict[str, TextTemplate] = prepared(exchange.form, location / "form", context)
        self.json = prepared(exchange.json, location / "json", context)
        if isinstance(self.json, TextTemplate) and len(self.json.parts) > 1:
            advice = 'Write the body as YAML: json: {question: "{{ prompt }}"}'
            raise (location / "json").invalid("`json` is a text, not a structure.", advice)

    def build(self, scope: Json, previous: URL | None) -> HttpRequest:
        url, headers, content = self.address.fill(scope, previous), {"user-agent": "evalsweep"}, None
        if self.query:
            query = "&".join(filter(None, [url.raw_query_string, _pairs(self.query, scope)]))
            try:
                url = to_url(f"{url.with_query(None).with_fragment(None)}?{query}")
            except ValueError:
                raise _unsafe("The URL is too long.", "Send long text under `json`.") from None
        if self.json is not None:
            headers["content-type"] = "application/json"
            content = json.dumps(map_leaves(self.json, TextTemplate, lambda text: text.value(scope))).encode()
        elif self.form:
            headers["content-type"], content = "application/x-www-form-urlencoded", _pairs(self.form, scope).encode()
        for name, text in self.headers.items():
            headers[name] = text.fill(scope).strip(" \t").encode(errors="replace").decode()
            if _CONTROL.search(headers[name]):
                message = f"The header {name} would hold a line break or a control character."
                raise text.location.mark(_unsafe(message, "Send that value under `query` or `json`."))
        return HttpRequest(self.method, url, headers, content)


def _escaped(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _pairs(texts: dict[str, TextTemplate], scope: Json) -> str:
    values = {name: text.fill(scope) for name, text in texts.items()}
    return urlencode(values, quote_via=quote, errors="replace")


def _unsafe(message: str, advice: str) -> CallError:
    return CallError(Fault.REJECTED, "unsafe_value", message, advice)
