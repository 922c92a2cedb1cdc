"""A model's `api_key_command`: it is run for the first request, and again when the service refuses its token."""

import json
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio

from evalsweep.providers import stopwatch
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.transport import HttpResponse
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode import locate
from evalsweep.providers.usercode.processes import Child, CodeError, Launcher

SOURCE = "the output of api_key_command"
ADVICE = "Run the model's api_key_command yourself, and log in again if it asks you to."
PATIENCE = 120  # seconds; a password manager may wait for its user
LONGEST_OUTPUT = 2**16
AWS_FIELDS = ("AccessKeyId", "SecretAccessKey", "SessionToken")  # as `aws configure export-credentials` prints them
Token = str | tuple[str, ...]  # or the values of `AWS_FIELDS`


class KeyCommand:
    """Making it checks that the program exists, and runs nothing."""

    def __init__(self, command: str | list[str], keys: Keys, takes_aws: bool = False) -> None:
        self.keys, self.takes_aws, self.launcher = keys, takes_aws, Launcher(keys.root, keys)
        try:
            program, *arguments = locate.split_command(command)
            self.words = [locate.program(program, keys.root), *arguments]
        except CodeError as error:
            code = error.code.replace("invalid_config", "invalid_model")
            raise CallError(Fault.REFUSED, code, f"api_key_command: {error}", error.suggestion) from None
        self._lock: anyio.Lock | None = None
        self._outcome: Token | CallError = ""
        self._runs = 0
        self._may_renew = True  # false from a renewal until its token has been accepted

    async def open(self, send: Callable[[Token], Awaitable[HttpResponse]]) -> HttpResponse:
        """Sends a request with the token. However many calls are refused together, the command is run once more."""
        run, token = await self._token_after(0)
        response = await send(token)
        if response.status in (401, 403) and (self._may_renew or run < self._runs):
            with response:
                await response.read()
            run, token = await self._token_after(run)
            response = await send(token)
        self._may_renew |= response.is_success and run == self._runs
        return response

    async def _token_after(self, stale: int) -> tuple[int, Token]:
        self._lock = self._lock or anyio.Lock()
        if self._runs <= stale or self._lock.locked():
            with stopwatch.preparing():
                async with self._lock:
                    if self._runs <= stale:
                        self._outcome = await self._run()
                        self._runs, self._may_renew = self._runs + 1, not self._runs
        if isinstance(self._outcome, CallError):
            raise replace(self._outcome)
        return self._runs, self._outcome

    async def _run(self) -> Token | CallError:
        problem = f"printed nothing within {PATIENCE} s."
        try:
            child = self.launcher.start(self.words, subprocess.DEVNULL)
            try:
                with anyio.move_on_after(PATIENCE):
                    if token := self._token_in(await self.launcher.wait_for(partial(self._output, child))):
                        return token
                    problem = "must print a token, and nothing else."
            finally:
                child.end()
        except CodeError as error:
            return CallError(Fault.REFUSED, "key_command_failed", error.message, ADVICE)
        return CallError(Fault.REFUSED, "key_command_failed", f"The api_key_command {problem}", ADVICE)

    def _output(self, child: Child) -> str:
        printed = child.stdout.read(LONGEST_OUTPUT).decode("utf-8-sig", errors="replace")
        if len(printed) < LONGEST_OUTPUT and child.process.wait():
            self.keys.hide(printed.strip())
            raise child.exit_error("The api_key_command", self.keys)
        return printed[:LONGEST_OUTPUT].strip()

    def _token_in(self, printed: str) -> Token | None:
        token: Token = printed.removeprefix("Bearer ")
        with suppress(ValueError, LookupError, TypeError):
            fields = json.loads(printed)
            if self.takes_aws and AWS_FIELDS[0] in fields:
                token = tuple(str(fields.get(name) or "") for name in AWS_FIELDS)
            else:
                token = str(fields["accessToken"])  # as `az account get-access-token` prints it
        values = [token] if isinstance(token, str) else token
        for value in values:
            self.keys.hide(value)
        joined = "".join(values)
        return (
            token if all(values[:2]) and joined.isascii() and joined.isprintable() and not {*' "'} & {*joined} else None
        )

    async def aclose(self) -> None:
        await self.launcher.aclose()
