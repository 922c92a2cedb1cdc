"""The user's own function or command, as a model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from evalsweep.providers.app_reports import REPORTED, ReturnedCall, report_of
from evalsweep.providers.errors import SESSION_LOST, CallError, Fault
from evalsweep.providers.records import (
    Json,
    ModelSpec,
    NonNegative,
    Provider,
    Reply,
    Request,
    Usage,
    as_text,
    plain_messages,
)
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode import javascript, locate, workspace_files
from evalsweep.providers.usercode.callables import UserCallable
from evalsweep.providers.usercode.pool import CommandPool, FunctionPool, session_lost
from evalsweep.providers.usercode.processes import CodeError, Launcher
from evalsweep.providers.wires.fields import MOST_TOKENS

MOST_CHILDREN = 32  # unless the model sets `concurrency`
TRY_AGAIN = 75  # the exit status that sysexits.h calls EX_TEMPFAIL


class Streams(msgspec.Struct, forbid_unknown_fields=True):
    """An exec model's `args`."""

    stdin: Literal["json", "text"] = "json"
    stdout: Literal["text", "json"] = "text"


class Returned(msgspec.Struct):
    """The dict that the user's code may return in place of plain text."""

    output: Any
    reasoning: str | None = None
    tool_calls: list[ReturnedCall] | None = None
    finish_reason: str | None = None
    model: str | None = None
    usage: Usage | None = None
    cost_usd: NonNegative | None = None


def files_of(spec: ModelSpec, root: Path) -> list[str]:
    """The workspace files that define a model, with those that they import, for a plan to record."""
    with suppress(CodeError):  # `connect_app` reports it
        if spec.provider == "python" and spec.function:
            return workspace_files.of_function(spec.function, root)
        if spec.provider == "javascript" and spec.function:
            return javascript.files_of(spec.function, root)
        if spec.provider == "exec" and spec.command:
            return workspace_files.of_command(spec.command, root)
    return []


def connect_app(spec: ModelSpec, keys: Keys, root: Path) -> Provider:
    """Checks that the function or program exists, and starts nothing."""
    setting = "command" if spec.provider == "exec" else "function"
    if not getattr(spec, setting):
        example = {"python": "app.py:call", "javascript": "app.js:call", "exec": "[python, app.py]"}[spec.provider]
        raise CallError(Fault.REFUSED, "invalid_model", f"It has no `{setting}`.", f"Add `{setting}: {example}`.")
    keys.hide_all()
    with _as_call_errors():
        return (CommandApp if spec.provider == "exec" else FunctionApp)(spec, Launcher(root, keys))


@contextmanager
def _as_call_errors() -> Iterator[None]:
    try:
        yield
    except CodeError as error:
        if error.code == SESSION_LOST:
            raise CallError(Fault.REJECTED, error.code, error.message, error.suggestion) from None
        ran = error.code in ("code_failed", "limit_exceeded")
        raise CallError(
            _fault(error.status or 0) if ran else Fault.REFUSED,
            "invalid_model" if error.code == "invalid_config" else error.code,
            error.message,
            error.suggestion,
            error.alternatives,
            maybe_billed=ran,
            path=error.path,
            line=error.line,
        ) from None


def _fault(status: int) -> Fault:
    """A bug would only fail again, so a call is retried only if the service behind the app was the trouble."""
    if status == 429:
        return Fault.OVERLOADED
    return Fault.TRANSIENT if status == TRY_AGAIN or 500 <= status < 600 else Fault.REJECTED


class UserApp:
    """A provider that runs the user's code in child processes."""

    pool: FunctionPool | CommandPool

    def __init__(self, spec: ModelSpec, launcher: Launcher) -> None:
        self.spec, self.launcher = spec, launcher
        self.size = spec.concurrency or MOST_CHILDREN

    async def complete(self, request: Request) -> Reply:
        offered = _offered(self.spec, request)
        if not self.pool.slots.value:
            # Sent back to the lane, where waiting counts against neither the deadline nor the latency.
            message = f"All {self.size} processes are busy. The model's `concurrency` allows more."
            raise CallError(Fault.CROWDED, "processes_busy", message)
        with _as_call_errors():
            return _reply(await self.call(request, offered))

    async def call(self, request: Request, offered: Json) -> Any:
        raise NotImplementedError

    async def aclose(self) -> None:
        await self.pool.aclose()
        await self.launcher.aclose()


class FunctionApp(UserApp):
    """A `python` or `javascript` model: a function that takes the messages and the case."""

    pool: FunctionPool

    def __init__(self, spec: ModelSpec, launcher: Launcher) -> None:
        super().__init__(spec, launcher)
        assert spec.function
        if spec.provider == "javascript":
            javascript.check_function(spec.function, launcher.root)
        else:
            locate.check_function(spec.function, spec.python, launcher.root)
        self.pool = FunctionPool(launcher, spec.function, spec.python, self.size, language=spec.provider)

    async def call(self, request: Request, offered: Json) -> Any:
        given = [plain_messages(request.messages), request.case or {}]
        return await self.pool.call(given, offered, is_follow_up=request.is_follow_up)


class CommandApp(UserApp):
    """An `exec` model: a command that reads standard input and prints its answer."""

    pool: CommandPool

    def __init__(self, spec: ModelSpec, launcher: Launcher) -> None:
        super().__init__(spec, launcher)
        assert spec.command
        try:
            self.streams = msgspec.convert(spec.args, Streams)
        except msgspec.ValidationError as error:
            advice = "An exec model's args are `stdin` and `stdout`, each `text` or `json`."
            raise CodeError("invalid_config", f"Bad args: {error}", advice) from None
        locate.check_command(spec.command, launcher.root)
        self.pool = CommandPool(launcher, spec.command, self.size)

    async def call(self, request: Request, offered: Json) -> Any:
        if self.streams.stdin == "text":
            given = "\n\n".join(message.text for message in request.messages)
        else:
            whole = {"messages": plain_messages(request.messages), "case": request.case or {}, **offered}
            given = json.dumps(whole, ensure_ascii=False) + "\n"
        printed = await self.pool.call(given)
        if self.streams.stdout == "text":
            return printed.removesuffix("\n").removesuffix("\r")
        try:
            return json.loads(printed)
        except (ValueError, RecursionError):
            raise CodeError("code_failed", f"{self.pool.name} did not print JSON: {printed}") from None


class CallableApp:
    """A callable in this process, as a model."""

    def __init__(self, spec: ModelSpec, function: UserCallable, keys: Keys) -> None:
        self.spec, self.function, self.keys = spec, function, keys
        self._sessions: set[str] = set()  # those that began in this process

    async def complete(self, request: Request) -> Reply:
        given, offered = [plain_messages(request.messages), request.case or {}], _offered(self.spec, request)
        with _as_call_errors():
            if request.session and self.function.takes_session:
                if request.is_follow_up and request.session not in self._sessions:
                    raise session_lost(self.function.name)
                self._sessions.add(request.session)
            return _reply(await self.function.call(given, offered, self.keys))

    async def aclose(self) -> None:
        pass


def _offered(spec: ModelSpec, request: Request) -> Json:
    """What the user's code gets besides the messages and the case."""
    if request.embed:
        advice = "Name an OpenAI-compatible model for embeddings."
        raise CallError(Fault.REFUSED, "invalid_model", "Your own code can't give embeddings.", advice)
    return {
        "params": spec.params,
        "tools": msgspec.to_builtins(request.tools),
        "schema": request.schema,
        **request.of_trial,
    }


def _reply(value: Any) -> Reply:
    value = {"output": value} if isinstance(value, str | int | float) else value
    try:
        returned = msgspec.convert(value, Returned)
    except msgspec.ValidationError as error:
        raise CodeError("code_failed", f"It must return text, or a dict with `output`: {error}") from None
    output = returned.output
    calls = [call.as_call() for call in returned.tool_calls or ()]
    if output is None and not calls:
        raise CodeError("code_failed", "It returned None as its `output`.")
    counts = msgspec.structs.astuple(returned.usage) if returned.usage else ()
    return Reply(
        as_text(output),
        reasoning=returned.reasoning,
        tool_calls=calls,
        finish_reason=returned.finish_reason or ("tool_calls" if calls else "stop"),
        model=returned.model,
        usage=returned.usage if all(0 <= count <= MOST_TOKENS for count in counts) else None,  # the cost is unknown
        cost_usd=returned.cost_usd,
        report=report_of(value, _unknown_keys(value)),
    )


def _unknown_keys(returned: Json) -> list[str]:
    in_calls = {key for call in returned.get("tool_calls") or () for key in call} - {*ReturnedCall.__struct_fields__}
    unknown = returned.keys() - {*Returned.__struct_fields__, *REPORTED}
    return sorted([*unknown, *(f"tool_calls[].{key}" for key in in_calls)])
