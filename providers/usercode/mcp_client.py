"""One process of a user's MCP server, whose tools a model may call."""

import asyncio
import logging
import os
import re
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import anyio
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client

from evalsweep.providers.records import Json, Tool, as_text
from evalsweep.providers.usercode import locate
from evalsweep.providers.usercode.processes import LARGEST_ANSWER, CodeError, Launcher, too_large

T = TypeVar("T")

SLOWEST_START = 120.0  # seconds; `npx` and `uvx` may have to download it first
MOST_PAGES = 100
# The SDK keeps the server's process id to itself, so a shell prints it and then becomes the server.
# On Windows the SDK's job object ends the server with us.
_TELLING_PID = [] if sys.platform == "win32" else ["/bin/sh", "-c", 'echo "pid $$" >&2; exec "$@"', "sh"]

logging.getLogger("mcp").addHandler(logging.NullHandler())  # standard error is for events alone


class McpConnection:
    """Starts the server on first use. Whatever keeps it from answering is raised as `CodeError`."""

    def __init__(self, command: str | list[str], launcher: Launcher) -> None:
        self.words, self.launcher = locate.split_command(command), launcher
        self.name = f"The MCP server `{' '.join(self.words)[:60]}`"
        self.has_ended = False
        self._client: Client | None = None
        self._task: asyncio.Task[None] | None = None
        self._started, self._scope = anyio.Event(), anyio.CancelScope()
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115

    async def tools(self) -> list[Tool]:
        async def list_all(client: Client) -> list[Tool]:
            found, cursor = list[Tool](), None
            for _ in range(MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                listed = [[tool.name, tool.description or "", tool.input_schema] for tool in page.tools]
                found += [Tool(*fields) for fields in self.launcher.keys.scrub(listed)]
                if not (cursor := page.next_cursor):
                    return found
            raise ValueError(f"its list of tools has over {MOST_PAGES} pages")

        return await self._ask(list_all, SLOWEST_START)

    async def call(self, name: str, arguments: Json, timeout: float) -> tuple[str, bool]:
        """The tool's text, and whether that is an error."""

        async def call_tool(client: Client) -> tuple[str, bool]:
            try:
                result = await client.call_tool(name, arguments)
            except MCPError as error:
                if error.code == types.CONNECTION_CLOSED:
                    raise
                return error.message, True
            texts = [getattr(part, "text", f"[{part.type}]") for part in result.content]
            return "\n".join(texts) or as_text(result.structured_content), bool(result.is_error)

        text, is_error = await self._ask(call_tool, timeout)
        if len(text) > LARGEST_ANSWER:
            raise too_large(self.name)
        return self.launcher.keys.scrub(text), is_error

    async def _ask(self, question: Callable[[Client], Awaitable[T]], timeout: float) -> T:
        self._task = self._task or asyncio.create_task(self._serve())
        with anyio.move_on_after(SLOWEST_START):
            await self._started.wait()
        if self._client is None:
            raise await self._failure("code_not_started", "did not start")
        try:
            with anyio.fail_after(timeout):
                return await question(self._client)
        except TimeoutError:
            raise CodeError(
                "timeout", f"{self.name} did not answer in {timeout:g} s.", "Raise its `timeout`."
            ) from None
        except Exception as error:
            raise await self._failure("code_failed", f"failed ({error})") from None

    async def _serve(self) -> None:
        """In a task of its own, since the SDK must be closed by the task that opened it."""
        try:
            with self._scope, ExitStack() as guards:
                root, environment = self.launcher.root, self.launcher.environment
                words = [*_TELLING_PID, locate.program(self.words[0], root), *self.words[1:]]
                server = StdioServerParameters(command=words[0], args=words[1:], env=environment, cwd=root)
                async with Client(stdio_client(server, self._log)) as self._client:
                    if _TELLING_PID and (told := re.search(rb"(?m)^pid (\d+)$", os.pread(self._log.fileno(), 4096, 0))):
                        guards.enter_context(self.launcher.guarding(int(told[1])))
                    self._started.set()
                    await anyio.sleep_forever()
        except Exception as error:
            if not isinstance(error, ExceptionGroup):  # which says nothing that the server's own output doesn't
                self._log.write(f"{error}\n")
        finally:
            self._started.set()

    async def _failure(self, code: str, what: str) -> CodeError:
        printed: Any = ""
        if not self._log.closed:
            self._log.seek(max(0, self._log.seek(0, 2) - 4096))
            printed = " ".join(self.launcher.keys.scrub(re.sub(r"^pid \d+\n", "", self._log.read())).split())[-240:]
        await self.aclose()
        return CodeError(code, f"{self.name} {self.launcher.keys.scrub(what)}" + (f": {printed}" if printed else "."))

    async def aclose(self) -> None:
        self.has_ended = True
        self._scope.cancel()
        if self._task:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])
        self._log.close()
