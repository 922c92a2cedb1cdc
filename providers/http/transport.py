"""One HTTP exchange with a configured address: no redirect, no cookie and no retry."""

import base64
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from httpx_aiohttp import AiohttpTransport

from evalsweep.providers.errors import CallError, Fault

LARGEST_REPLY = 32 * 2**20
_EXTENSIONS = {"timeout": {"connect": 5.0}}  # the caller puts a deadline on the whole attempt


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        whole = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        whole = False
    if not whole:
        advice = "Give a whole URL, such as http://127.0.0.1:8000/v1."
        raise CallError(Fault.REFUSED, "invalid_url", "The address is not an http or https URL.", advice)
    return url


def post(url: httpx.URL, headers: httpx.Headers, body: bytes) -> httpx.Request:
    """Cheaper than `content=`, which works out the Host and Content-Length that aiohttp adds anyway."""
    request = httpx.Request("POST", url, stream=httpx.ByteStream(body))
    request.headers = headers
    request.read()
    return request


class Http:
    """Connections to one host. It uses httpx's transport directly, as the client's cookie and
    redirect handling would cost a fifth of a call's CPU."""

    def __init__(self, url: httpx.URL) -> None:
        self.host = url.netloc.decode()
        self.login = base64.b64encode(f"{url.username}:{url.password}".encode()) if url.userinfo else None
        proxy = _proxy_for(url)
        self.route = f"{self.host} through the proxy {proxy.url.netloc.decode()}" if proxy else self.host
        try:
            self.transport = AiohttpTransport(
                verify=url.scheme == "https" or proxy is not None,  # plain HTTP skips loading the CA bundle
                limits=httpx.Limits(max_connections=None, keepalive_expiry=15),
                proxy=proxy,
            )
        except OSError as error:
            message = f"SSL_CERT_FILE ({os.environ.get('SSL_CERT_FILE')}) can't be read: {error}"
            advice = "Point SSL_CERT_FILE at a file of PEM certificates, or unset it."
            raise CallError(Fault.REFUSED, "bad_certificate", message, advice) from None

    async def open(self, request: httpx.Request) -> httpx.Response:
        """The response with its body unread. Call it within `failures`, and close the response."""
        request.extensions = _EXTENSIONS
        if self.login:
            request.url = request.url.copy_with(userinfo=b"")
            request.headers.setdefault("authorization", f"Basic {self.login.decode()}")
        try:
            return await self.transport.handle_async_request(request)
        except UnicodeError as error:  # the transport can't carry a status line or a host name that is not text
            raise httpx.ProtocolError(str(error)) from error

    async def send(self, request: httpx.Request) -> tuple[httpx.Response, bytes]:
        with self.failures():
            response = await self.open(request)
            try:
                return response, await read(response)
            finally:
                await response.aclose()

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Turns what the network raises into a `CallError`."""
        try:
            yield
        except (httpx.HTTPError, aiohttp.ClientError, HttpProcessingError, OSError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, aiohttp.ClientSSLError | ssl.SSLCertVerificationError):
                advice = "Check the address. For a private CA, point SSL_CERT_FILE at its certificate."
                raise CallError(Fault.REFUSED, "bad_certificate", f"TLS failed: {cause}", advice) from None
            if isinstance(cause, aiohttp.ClientHttpProxyError) and cause.status == 407:
                raise proxy_refusal() from None
            if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError) or (
                isinstance(error, httpx.ProxyError)
            ):
                reason = getattr(cause, "os_error", None) or getattr(cause, "message", "timed out")
                advice = f"Check that {self.host} is running, and that base_url and any proxy are right."
                message = f"Can't connect to {self.route}: {reason}"
                raise CallError(Fault.UNREACHABLE, "unreachable", message, advice) from None
            message = f"The connection to {self.host} broke: {type(cause).__name__}"
            raise CallError(Fault.TRANSIENT, "connection_lost", message, maybe_billed=True) from None

    async def aclose(self) -> None:
        await self.transport.aclose()


async def read(response: httpx.Response) -> bytes:
    async with aclosing(bounded(response)) as chunks:
        return b"".join([chunk async for chunk in chunks])


async def bounded(response: httpx.Response, most: int = LARGEST_REPLY) -> AsyncGenerator[bytes]:
    """The body, unpacked, up to `most` bytes."""
    coding = response.headers.get("content-encoding", "identity").lower()
    # One of these swells a chunk a thousandfold at most. Others, or several, can fill memory before it is counted.
    if coding not in ("identity", "", "gzip", "deflate"):
        message = f"The reply is packed as '{coding}', which was not asked for."
        raise CallError(Fault.REJECTED, "bad_reply", message, "Turn that off in the service.", maybe_billed=True)
    size = 0
    assert isinstance(response.stream, httpx.AsyncByteStream)
    async for chunk in response.stream if coding == "identity" else response.aiter_bytes():
        size += len(chunk)
        if size > most:
            raise too_large(most)
        yield chunk


def too_large(most: int) -> CallError:
    message = f"The reply is larger than the limit of {most // 2**20} MB."
    return CallError(Fault.REJECTED, "reply_too_large", message, "Ask for a shorter one.", maybe_billed=True)


def proxy_refusal() -> CallError:
    advice = "Give the login in HTTPS_PROXY or HTTP_PROXY, as http://USER:PASSWORD@HOST:PORT."
    return CallError(Fault.REFUSED, "invalid_proxy", "HTTP 407: The proxy wants a valid login.", advice)


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    kind = url.scheme if url.scheme in proxies else "all"
    if not (address := proxies.get(kind)) or _is_exempt(url, proxies.get("no", "")):
        return None
    try:
        return httpx.Proxy(parse_url(address if "://" in address else f"http://{address}"))
    except CallError:
        message = f"{kind.upper()}_PROXY is not the address of an http or https proxy."
        advice = f"Correct it, or add {url.host} to NO_PROXY. SOCKS is not supported."
        raise CallError(Fault.REFUSED, "invalid_proxy", message, advice) from None


def _is_exempt(url: httpx.URL, no_proxy: str) -> bool:
    for entry in no_proxy.split(","):  # urllib knows names, but not ranges such as 10.0.0.0/8
        with suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(url.netloc.decode()))
