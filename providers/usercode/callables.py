"""A Python callable that was handed to the API. It runs in this process, so closures, prints and breakpoints work."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import anyio
import msgspec

from evalsweep.providers.records import Json
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode import child
from evalsweep.providers.usercode.pool import resolved, user_error
from evalsweep.providers.usercode.processes import CodeError


class UserCallable:
    """Calls `function` as a child process would: with copies of JSON data, and taking only JSON data back.

    A plain function runs in a thread, so that it holds up no other call. At most `most` calls run at once."""

    def __init__(self, name: str, function: Callable[..., Any], most: int) -> None:
        self.name, self.function, self.most = name, function, most
        self._named = list(inspect.signature(function).parameters.values())[2:]
        self.takes_session = any(one.name == "session" for one in self._named)
        self.takes_params = any(one.name == "params" for one in self._named)
        self._has_quit = False

    @cached_property
    def _slots(self) -> anyio.Semaphore:
        return anyio.Semaphore(self.most, fast_acquire=True)

    @cached_property
    def _threads(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(math.inf)

    async def call(self, arguments: list[Any], offered: Json, keys: Keys, as_tool: bool = False) -> Any:
        """Those of `offered` that the function names as parameters are passed too. Raises `CodeError`."""
        offered = resolved(offered, [one.name for one in self._named])
        arguments, wanted = msgspec.to_builtins([arguments, child.wanted(self._named, offered)])
        async with self._slots:
            if self._has_quit:  # or every further case would stop at the same breakpoint
                raise CodeError("debugger_quit", f"The debugger was quit in {self.name}.", "Run it again.")
            try:
                answer = await (self._as_tool(arguments) if as_tool else self._answer(*arguments, **wanted))
                return keys.scrub(json.loads(json.dumps(answer, default=child.plain)))
            except (anyio.get_cancelled_exc_class(), KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:  # sys.exit() and pytest.fail() too
                self._has_quit |= type(error).__name__ == "BdbQuit"
                failure = keys.scrub(child.failure(error, keys.root))
                raise user_error("code_failed", f"{self.name} failed", failure) from None

    async def _as_tool(self, arguments: list[Any]) -> Json:
        with child.tool_outcome(arguments[1]) as outcome:
            outcome["result"] = await self._answer(*arguments[: child.tool_arity(self.function)])
        return outcome

    async def _answer(self, *arguments: Any, **named: Any) -> Any:
        call = partial(self.function, *arguments, **named)
        if inspect.iscoroutinefunction(self.function):
            return await call()
        value = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=self._threads)
        return await value if inspect.isawaitable(value) else value


Callables = Mapping[str, UserCallable]  # by the names that a plan knows them by
