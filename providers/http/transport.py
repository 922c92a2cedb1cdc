"""One HTTP exchange with a configured address: no redirect, no cookie and no retry.

aiohttp is imported by the first request, so that a run whose replies are all cached starts without it.
"""

import base64
import errno
import ipaddress
import os
import ssl
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import unquote

from yarl import URL

from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.urls import host_and_port, parse_url

if TYPE_CHECKING:
    import aiohttp

LARGEST_REPLY = 32 * 2**20
CONNECT_SECONDS = 5.0  # the caller puts a deadline on the whole attempt
IDLE_SECONDS = 15
PACKED_CHUNK = 2**14  # bytes, which gzip or deflate swell a thousandfold at most


class HttpRequest(NamedTuple):
    """What is sent. The headers have lower-case names, and only Host and Content-Length are added to them."""

    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes | None = None


class HttpClient:
    """The connections to one host. Making it checks the proxy and certificate settings, and contacts nothing."""

    def __init__(self, url: URL) -> None:
        self.host = self.route = host_and_port(url)
        self._login = _basic_login(url)
        self._headers: dict[str, str] = {}  # for every request
        self._options: dict[str, Any] = {"allow_redirects": False}
        self._session: aiohttp.ClientSession | None = None
        if proxy := _proxy_for(url):
            self.route += f" through the proxy {host_and_port(proxy)}"
            self._options["proxy"] = proxy.with_user(None)
            if login := _basic_login(proxy):
                # A tunnel's login goes with CONNECT alone, where the service can't see it.
                sent_with = self._options.setdefault("proxy_headers", {}) if url.scheme == "https" else self._headers
                sent_with["proxy-authorization"] = login
        self._uses_tls = url.scheme == "https" or proxy is not None
        self._own_certificates = _own_certificates() if self._uses_tls else None

    def _new_session(self) -> "aiohttp.ClientSession":
        import aiohttp

        if self._uses_tls:
            self._options["ssl"] = self._own_certificates or _public_certificates()
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_connect=CONNECT_SECONDS),
        )

    async def open(self, request: HttpRequest) -> "HttpResponse":
        """The response with its body unread. Use it in a `with`."""
        method, url, headers, body = request
        if url.raw_user is not None or url.raw_password is not None or self._login:
            login = self._login or _basic_login(url)
            url, headers = url.with_user(None), {"authorization": login, **headers}
        if self._headers:
            headers = {**headers, **self._headers}
        if self._session is None:
            self._session = self._new_session()
        guards = () if method == "POST" else (self._only_once,)
        try:
            response = await self._session.request(
                method, url, headers=headers, data=body or None, middlewares=guards, **self._options
            )
        except Exception as error:
            raise self.failure(error) from None
        return HttpResponse(response, self)

    async def _only_once(
        self, request: "aiohttp.ClientRequest", send: "aiohttp.ClientHandlerType"
    ) -> "aiohttp.ClientResponse":
        """aiohttp sends a GET, PUT or DELETE again when its connection breaks, unless the error is not its own."""
        try:
            return await send(request)
        except Exception as error:
            raise self.failure(error) from None

    async def send(self, request: HttpRequest) -> tuple["HttpResponse", bytes]:
        """The response, and its whole body."""
        with await self.open(request) as response:
            return response, await response.read()

    def failure(self, error: Exception) -> Exception:
        """The `CallError` for what the network raised. Any other error is returned as it is."""
        import aiohttp
        from aiohttp.http import HttpProcessingError

        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            message = "This process has too many open files to make another connection."
            return CallError(Fault.CROWDED, "too_many_open_files", message, "Raise the limit with `ulimit -n`.")
        if isinstance(error, aiohttp.ClientSSLError | ssl.SSLCertVerificationError):
            advice = "Check the address. For a private CA, point SSL_CERT_FILE at its certificate."
            return CallError(Fault.REFUSED, "bad_certificate", f"TLS failed: {error}", advice)
        if isinstance(error, aiohttp.ClientHttpProxyError) and error.status == 407:
            advice = "Give the login in HTTPS_PROXY or HTTP_PROXY, as http://USER:PASSWORD@HOST:PORT."
            return CallError(Fault.REFUSED, "invalid_proxy", "HTTP 407: The proxy wants a valid login.", advice)
        if isinstance(
            error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
        ):
            reason = getattr(error, "os_error", None) or getattr(error, "message", "timed out")
            advice = f"Check that {self.host} is running, and that base_url and any proxy are right."
            return CallError(Fault.UNREACHABLE, "unreachable", f"Can't connect to {self.route}: {reason}", advice)
        if isinstance(error, aiohttp.ClientError | HttpProcessingError | OSError | UnicodeError | zlib.error):
            cause = error.__cause__ if isinstance(error, aiohttp.ClientResponseError) else None
            message = f"The connection to {self.host} broke: {type(cause or error).__name__}"
            return CallError(Fault.TRANSIENT, "connection_lost", message, maybe_billed=True)
        return error

    async def aclose(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()


class HttpResponse:
    """A response whose body is unpacked and counted as it is read. Its headers have lower-case names."""

    def __init__(self, response: "aiohttp.ClientResponse", client: HttpClient) -> None:
        self.status = response.status
        self.is_success = 200 <= response.status < 300
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        self._response, self._client = response, client
        self._coding = ", ".join(response.headers.getall("content-encoding", ())).lower()
        self._unpacker: Any = None
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._response.release()  # the connection is used again only if the body was read to its end

    async def read(self, limit: int | None = LARGEST_REPLY) -> bytes:
        """The whole body."""
        chunks = []
        while chunk := await self.read_chunk(limit):
            chunks.append(chunk)
        return b"".join(chunks)

    async def read_chunk(self, limit: int | None) -> bytes:
        """More of the body, or nothing at its end. The whole of it may have `limit` bytes."""
        try:
            if self._coding in ("", "identity"):
                chunk = await self._response.content.readany()
            else:
                chunk = await self._unpacked_chunk()
        except Exception as error:
            raise self._client.failure(error) from None
        self._size += len(chunk)
        if limit and self._size > limit:
            raise too_large(limit)
        return chunk

    async def _unpacked_chunk(self) -> bytes:
        if self._coding not in ("gzip", "deflate"):  # others, or several, can fill memory before it is counted
            message = f"The reply is packed as '{self._coding}', which was not asked for."
            raise CallError(Fault.REJECTED, "bad_reply", message, "Turn that off in the service.", maybe_billed=True)
        while packed := await self._response.content.read(PACKED_CHUNK):
            if not self._unpacker:
                is_bare = self._coding == "deflate" and packed[0] & 0x0F != zlib.DEFLATED  # it lacks zlib's header
                self._unpacker = zlib.decompressobj(-zlib.MAX_WBITS if is_bare else zlib.MAX_WBITS | 32)
            if chunk := self._unpacker.decompress(packed):
                return bytes(chunk)
        return b""

    def decode(self, body: bytes) -> str:
        """The body as text, in the charset that the response names, or else UTF-8."""
        try:
            return body.decode(self._response.charset or "utf-8", "replace")
        except (LookupError, ValueError):
            return body.decode(errors="replace")


def too_large(limit: int) -> CallError:
    message = f"The reply is larger than the limit of {limit // 2**20} MB."
    return CallError(Fault.REJECTED, "reply_too_large", message, "Ask for a shorter one.", maybe_billed=True)


def _basic_login(url: URL) -> str:
    if url.raw_user is None and url.raw_password is None:
        return ""
    login = unquote(f"{url.raw_user or ''}:{url.raw_password or ''}")
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def _own_certificates() -> ssl.SSLContext | None:
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    try:
        if file:
            return _certificates_in(file, os.stat(file).st_mtime_ns)
        return ssl.create_default_context(capath=folder) if folder else None
    except OSError as error:
        advice = "Point SSL_CERT_FILE at a file of PEM certificates, or unset it."
        message = f"SSL_CERT_FILE ({file}) can't be read: {error}"
        raise CallError(Fault.REFUSED, "bad_certificate", message, advice) from None


@lru_cache(maxsize=1)
def _certificates_in(file: str, changed_at: int) -> ssl.SSLContext:
    """Read once for all models, as a system's bundle takes a tenth of a second."""
    return ssl.create_default_context(cafile=file)


@cache
def _public_certificates() -> ssl.SSLContext:
    import certifi

    return ssl.create_default_context(cafile=certifi.where())


def _proxy_for(url: URL) -> URL | None:
    if sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ):
        return None  # there is no system setting to read either, and urllib.request is slow to import
    import urllib.request

    proxies = urllib.request.getproxies()
    kind = url.scheme if url.scheme in proxies else "all"
    address = proxies.get(kind)
    if not address or _is_in_range(url, proxies.get("no", "")) or urllib.request.proxy_bypass(host_and_port(url)):
        return None
    try:
        return parse_url(address if "://" in address else f"http://{address}")
    except CallError:
        message = f"{kind.upper()}_PROXY is not the address of an http or https proxy."
        advice = f"Correct it, or add {url.host} to NO_PROXY. SOCKS is not supported."
        raise CallError(Fault.REFUSED, "invalid_proxy", message, advice) from None


def _is_in_range(url: URL, no_proxy: str) -> bool:
    """urllib knows the names in NO_PROXY, but not ranges such as 10.0.0.0/8."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
