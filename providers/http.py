"""One HTTP exchange with a configured address: no redirect, no cookie and no retry."""

import base64
import ssl
import urllib.request
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from providers.errors import CallError, Fault

LARGEST_REPLY = 32 * 2**20
_EXTENSIONS = {"timeout": {"connect": 5.0}}  # the caller puts a deadline on the whole attempt


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        advice = "Give a whole URL, such as http://127.0.0.1:8000/v1."
        raise CallError(Fault.REFUSED, "invalid_url", "The address is not an http or https URL.", advice)
    return url


class Http:
    """Connections to one host. It uses httpx's transport directly, as the client's cookie and
    redirect handling would cost a fifth of a call's CPU."""

    def __init__(self, url: httpx.URL) -> None:
        self.host = url.netloc.decode()
        self.login = base64.b64encode(f"{url.username}:{url.password}".encode()) if url.userinfo else None
        proxy = _proxy_for(url)
        self.transport = AiohttpTransport(
            verify=url.scheme == "https" or proxy is not None,  # plain HTTP skips loading the CA bundle
            limits=httpx.Limits(max_connections=None, keepalive_expiry=15),
            proxy=proxy,
        )

    async def open(self, request: httpx.Request) -> httpx.Response:
        """The response with its body unread. Call it within `failures`, and close the response."""
        request.extensions = _EXTENSIONS
        if self.login:
            request.url = request.url.copy_with(userinfo=b"")
            request.headers.setdefault("authorization", f"Basic {self.login.decode()}")
        return await self.transport.handle_async_request(request)

    async def send(self, request: httpx.Request) -> tuple[httpx.Response, bytes]:
        with self.failures():
            response = await self.open(request)
            try:
                return response, b"".join([chunk async for chunk in bounded(response)])
            finally:
                await response.aclose()

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Turns what the network raises into a `CallError`."""
        try:
            yield
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, aiohttp.ClientSSLError | ssl.SSLCertVerificationError):
                advice = "Check the address. For a private CA, point SSL_CERT_FILE at its certificate."
                raise CallError(Fault.REFUSED, "bad_certificate", f"TLS failed: {cause}", advice) from None
            if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) or (
                isinstance(error, httpx.ProxyError)
            ):
                reason = getattr(cause, "os_error", None) or getattr(cause, "message", "timed out")
                advice = f"Check that {self.host} is running, and that base_url and any proxy are right."
                message = f"Can't connect to {self.host}: {reason}"
                raise CallError(Fault.UNREACHABLE, "unreachable", message, advice) from None
            message = f"The connection to {self.host} broke: {type(cause).__name__}"
            raise CallError(Fault.TRANSIENT, "connection_lost", message, maybe_billed=True) from None

    async def aclose(self) -> None:
        await self.transport.aclose()


async def bounded(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > LARGEST_REPLY:
            message = f"The reply is larger than the limit of {LARGEST_REPLY // 2**20} MB."
            raise CallError(Fault.REJECTED, "reply_too_large", message, maybe_billed=True)
        yield chunk


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return httpx.Proxy(address if "://" in address else f"http://{address}")
