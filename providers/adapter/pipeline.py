"""Runs an adapter's steps for one request. An attempt that fails part-way is taken up where it stopped."""

import json
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import msgspec
from yarl import URL

from evalsweep.providers.adapter.program import ErrorCheck, Program, Stage
from evalsweep.providers.adapter.requests import Origin, origin_of
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http import key_command, rate_headers
from evalsweep.providers.http.error_responses import classify
from evalsweep.providers.http.key_command import KeyCommand, Token
from evalsweep.providers.http.transport import HttpClient, HttpRequest, HttpResponse
from evalsweep.providers.records import Json, ModelSpec, Quota, Reply, Request, plain_messages, system_of
from evalsweep.providers.secrets.keys import Keys, variables_in

MOST_MISSES = 8  # replies that a selector may fail on, with none that worked, before the model is stopped
_ADVICE = {
    "unreachable": "Start the service, or correct this step's url.",
    "not_found": "Correct this step's url or method.",
    "redirected": "Set this step's url to the final address; redirects are not followed.",
    "bad_request": "Correct what this step sends.",
}


@dataclass
class Job:
    """One request's progress through the steps. `scope` has the values that placeholders can read."""

    scope: Json
    position: int = 0  # of the step to do next
    url: URL | None = None  # the last that answered
    polling_since: float | None = None
    last_polled: Any = None
    quotas: list[Quota] = field(default_factory=list)


class Pipeline:
    """The provider for an adapter. `complete` is `start` and then `finish`, and keeps a job that may be retried."""

    def __init__(self, spec: ModelSpec, keys: Keys) -> None:
        self.program = Program(spec, keys.expand)
        self._key_names = " or ".join(variables_in(spec)) or (self.program.path if keys.inline else None)
        self._command = KeyCommand(spec.api_key_command, keys) if spec.api_key_command else None
        self._key_names = key_command.SOURCE if self._command else self._key_names
        self._connections: dict[Origin, HttpClient] = {}
        # By content, as a retry may bring a copy of its request. Repeats share a key, and take one job each.
        self._unfinished: dict[bytes, list[Job]] = {}
        self._replies = self._misses = 0

    async def complete(self, request: Request) -> Reply:
        key = msgspec.json.encode(request)
        job = self._unfinished[key].pop() if key in self._unfinished else self.start(request)
        if not self._unfinished.get(key):
            self._unfinished.pop(key, None)
        try:
            reply = await self.finish(job)
        except BaseException as error:  # the caller's deadline comes as a cancellation
            if job.position and (not isinstance(error, CallError) or error.fault.worth_retrying):
                self._unfinished.setdefault(key, []).append(job)
            if isinstance(error, CallError):
                self._note_failure(error, job)
            raise
        self._replies += 1
        return reply

    def _note_failure(self, error: CallError, job: Job) -> None:
        error.maybe_billed |= job.url is not None
        self._misses += error.code == "selector_failed"
        if error.code == "selector_failed" and not self._replies and self._misses >= MOST_MISSES:
            error.fault = Fault.REFUSED
        if not error.fault.stops_model:  # a result keeps only the code and the message
            error.message = f"{error.path}:{error.line}, step {error.step}: {error.message}"

    def start(self, request: Request) -> Job:
        inputs = self.program.settings | {
            "prompt": next((one.text for one in reversed(request.messages) if one.role == "user"), ""),
            "system": system_of(request),
            "messages": plain_messages(request.messages),
            "case": request.case or {},
            "tools": msgspec.to_builtins(request.tools),
            "schema": request.schema,
            **request.of_trial,
        }
        for placeholder in self.program.from_case:  # now, so that a later step's mistake costs no job
            placeholder.value(inputs)
        return Job(inputs | {"reply": inputs, "steps": {}})

    async def finish(self, job: Job) -> Reply:
        for stage in self.program.stages[job.position :]:
            with stage.location.blamed():
                if stage.poll:
                    value = await self._poll(stage, job)
                elif stage.selector:
                    value = stage.selector.pick(job.scope["reply"])
                else:
                    value = await self._send(stage, job, job.url)
            job.scope["reply"] = job.scope["steps"][stage.name] = value
            job.position, job.polling_since, job.last_polled = job.position + 1, None, None
        reply = self.program.reply(job.scope["reply"])
        reply.quotas = job.quotas
        return reply

    def overdue(self, job: Job, seconds: float) -> CallError:
        """Why a job that was cut off after `seconds` had not finished."""
        stage = self.program.stages[job.position]
        if job.last_polled is not None:
            return _never_true(stage, job, seconds, "--timeout")
        message = f"No whole reply within {seconds:g} s."
        return stage.location.mark(CallError(Fault.OVERLOADED, "timeout", message, "Raise --timeout."))

    async def _poll(self, stage: Stage, job: Job) -> Any:
        assert stage.poll and stage.selector
        job.polling_since = job.polling_since or time.monotonic()
        base = job.url
        try:
            while not stage.selector.holds(value := await self._send(stage, job, base), strict=True):
                job.last_polled = value
                if (left := job.polling_since + stage.poll.timeout - time.monotonic()) <= 0:
                    raise _never_true(stage, job, stage.poll.timeout, "the poll's `timeout`")
                await anyio.sleep(min(stage.poll.every, left))
        except BaseException:
            job.url = base  # a relative URL must mean the same on the next attempt
            raise
        return value

    async def _send(self, stage: Stage, job: Job, base: URL | None) -> Any:
        assert stage.builder
        request, address = stage.builder.build(job.scope, base), stage.builder.address
        url = request.url
        with address.location.blamed():
            try:
                response, raw = await self._exchange(request)
            except CallError as error:
                error.suggestion = _ADVICE.get(error.code, error.suggestion)
                raise
        headers, text = response.headers, response.decode(raw)
        status, value = response.status, _parsed(text, headers)
        for check in self.program.checks:
            if check.fits(stage.name, status, value):
                raise _declared(check, stage, job, classify(status, headers, text, None), value, text)
        if not response.is_success:
            raise self._refusal(stage, classify(status, headers, text, self._key_names))
        if job.url is None:
            job.quotas = rate_headers.quotas(headers)
        job.url = url
        return value

    async def _exchange(self, request: HttpRequest) -> tuple[HttpResponse, bytes]:
        connection = self._connection(request.url)
        if not self._command:
            return await connection.send(request)

        def with_token(token: Token) -> Awaitable[HttpResponse]:
            return connection.open(request._replace(headers={"authorization": f"Bearer {token}", **request.headers}))

        with await self._command.open(with_token) as response:
            return response, await response.read()

    def _connection(self, url: URL) -> HttpClient:
        origin = origin_of(url)
        if origin not in self.program.origins:
            named = "://".join(origin)
            message = f"The reply leads to {named}, which the adapter does not name."
            raise CallError(Fault.REJECTED, "host_not_allowed", message, "If you trust it, list it under `hosts`.")
        if origin not in self._connections:
            self._connections[origin] = HttpClient(self.program.origins[origin])
        return self._connections[origin]

    def _refusal(self, stage: Stage, error: CallError) -> CallError:
        assert stage.builder
        address = stage.builder.address
        if error.code in ("model_not_found", "redirected"):
            error.code = error.code.removeprefix("model_")
            error.fault = Fault.REFUSED if address.is_fixed else Fault.REJECTED  # another case's URL may work
            address.location.mark(error)
        if error.code == "auth_failed" and self._command:
            error.suggestion = key_command.ADVICE
        elif error.code == "auth_failed" and not self._key_names:
            error.suggestion = 'Send a key, for example with headers: {Authorization: "Bearer ${APP_KEY}"}'
        error.suggestion = _ADVICE.get(error.code, error.suggestion)
        return error

    async def aclose(self) -> None:
        for connection in self._connections.values():
            await connection.aclose()
        if self._command:
            await self._command.aclose()


def _parsed(text: str, headers: dict[str, str]) -> Any:
    """JSON, or else the text itself. Plain text such as 1.10 is not taken for a number."""
    if "json" in headers.get("content-type", "") or text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _never_true(stage: Stage, job: Job, seconds: float, limit: str) -> CallError:
    assert stage.selector
    error = stage.selector.failure(job.last_polled, "")
    error.code, error.suggestion = "poll_timeout", f"Correct `until`, or raise {limit}."
    last = json.dumps(job.last_polled, ensure_ascii=False)
    error.message = f"`{stage.selector.source}` did not come true within {seconds:g} s. The last reply: {last}"
    return error


def _declared(check: ErrorCheck, stage: Stage, job: Job, usual: CallError, value: Any, text: str) -> CallError:
    """The error that an entry under `errors` makes of a response, in place of the `usual` one."""
    rule, message = check.rule, f"The service reported an error: {text}"
    with suppress(CallError):  # a message that can't be filled in must not hide the error
        message = check.message.fill(job.scope | {"reply": value}) if check.message else message
    fault = Fault.REJECTED
    if rule.retryable:
        fault = usual.fault if usual.fault in (Fault.THROTTLED, Fault.OVERLOADED, Fault.EXHAUSTED) else Fault.TRANSIENT
        if stage.poll and not rule.status:  # the job itself failed, so asking after it again is of no use
            job.position, job.polling_since = 0, None
    error = CallError(fault, rule.code, message, rule.suggestion, retry_after=usual.retry_after, maybe_billed=True)
    check.location.mark(error).step = stage.name
    return error
