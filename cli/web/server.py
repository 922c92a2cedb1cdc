"""Listens on loopback, and answers only the pages that it served to the holder of its token."""

import asyncio
import hmac
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from evalsweep.cli.framework.app import App
from evalsweep.cli.web.routes import Routes
from evalsweep.orchestrator.errors import EvalsError

HOST = "127.0.0.1"
LONGEST_BODY, LONGEST_ADDRESS = 2**16, 2**15  # bytes
HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def _guard(token: str, routes: Routes) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Another site can reach this port by a name of its own, or by a request from its own page."""
        port = request.get_extra_info("sockname", (HOST, 0))[1]
        host = request.headers.get("Host")
        is_own = host in (f"{HOST}:{port}", f"localhost:{port}") or (port == 80 and host in (HOST, "localhost"))
        if not is_own or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return routes.refusal(request, "This request came by another name, or from another site.")
        if not hmac.compare_digest(request.query.get("token", "").encode(errors="replace"), token.encode()):
            return routes.refusal(request, "This address lacks the viewer's token, which is new at each start.")
        return await handler(request)

    return guard


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


@asynccontextmanager
async def listening(app: App, port: int) -> AsyncIterator[str]:
    """Serves the workspace, and gives the address to open."""
    token = secrets.token_urlsafe(24)
    with closing(Routes(app, token)) as routes:
        site = web.Application(middlewares=[_guard(token, routes)], client_max_size=LONGEST_BODY)
        site.add_routes(routes.table())
        site.on_response_prepare.append(_add_headers)
        runner = web.AppRunner(site, access_log=None, shutdown_timeout=1, max_line_size=LONGEST_ADDRESS)
        await runner.setup()
        try:
            await _bind(runner, port)
            yield f"http://{HOST}:{runner.addresses[0][1]}/?token={token}"
        finally:
            await runner.cleanup()


async def _bind(runner: web.AppRunner, port: int) -> None:
    try:
        await web.TCPSite(runner, HOST, port).start()
    except OSError as error:
        message = f"Can't listen on port {port}: {error.strerror}."
        raise EvalsError("port_unavailable", message, "Leave out --port to take a free one.") from None


def stop_signal() -> asyncio.Event:
    """Is set by Ctrl-C or SIGTERM. On Windows, Ctrl-C raises as usual."""
    stopped = asyncio.Event()
    with suppress(NotImplementedError):
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    return stopped
