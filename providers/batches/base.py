"""What the batch APIs have in common."""

import json
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

from evalsweep.providers.connect import scrub_error, scrub_reply
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.error_responses import classify
from evalsweep.providers.http.service import Service
from evalsweep.providers.http.transport import parse_url
from evalsweep.providers.records import Json, ModelSpec, Reply, Request
from evalsweep.providers.secrets.keys import Keys

LISTED_PAGES = 20  # of the newest jobs, in which to look for one whose id never reached us


@dataclass
class Status:
    ended: bool
    results: list[str] = field(default_factory=list)  # paths to read them from
    missing: CallError | None = None  # the fault of any request that has no result


class Undecided(Exception):
    """A job that may be ours is still running, and only its results can tell."""


class BatchApi:
    MOST_REQUESTS: int
    MOST_BYTES: int

    def __init__(self, spec: ModelSpec, keys: Keys) -> None:
        self.service, self.keys = Service(spec, keys), keys
        self.base = parse_url(keys.expand(spec.base_url or ""))

    def line(self, custom_id: str, request: Request) -> bytes:
        raise NotImplementedError

    async def create(self, token: str, lines: list[bytes]) -> str:
        """Returns the job's id. Every custom id starts with `token`."""
        raise NotImplementedError

    async def find(self, token: str, requests: int, others: Collection[str]) -> str | None:
        """The id of the job that `create` may have made. `others` are known not to be it."""
        raise NotImplementedError

    async def status(self, job: str) -> Status:
        raise NotImplementedError

    async def cancel(self, job: str) -> None:
        raise NotImplementedError

    def _outcome(self, line: Json) -> Reply | CallError:
        raise NotImplementedError

    async def results(self, path: str) -> AsyncIterator[tuple[str, Reply | CallError]]:
        """Each custom id with its outcome. It is all fetched first, so a broken download yields nothing."""
        http = self.service.http
        with tempfile.TemporaryFile() as file:
            with self._scrubbed(), http.failures():
                response = await http.open(self._request("GET", path))
                try:
                    if not response.is_success:
                        raise self._refusal(response, await response.aread())
                    async for chunk in response.aiter_bytes():
                        file.write(chunk)
                finally:
                    await response.aclose()
            file.seek(0)
            for text in filter(bytes.strip, file):
                with self.expecting():
                    line = json.loads(text.decode(errors="replace"))
                    custom_id = str(line["custom_id"])
                try:
                    with self.expecting():
                        outcome = self._outcome(line)
                except CallError as error:
                    outcome = error
                if isinstance(outcome, Reply):
                    yield custom_id, scrub_reply(outcome, self.keys)
                else:
                    yield custom_id, scrub_error(outcome, self.keys)

    async def call(self, method: str, path: str, query: Json | None = None, **body: Any) -> Any:
        with self._scrubbed():
            response, raw = await self.service.http.send(self._request(method, path, query, **body))
            if not response.is_success:
                raise self._refusal(response, raw)
            with self.expecting():
                return json.loads(raw)

    async def listed(self, path: str, cursor: str) -> AsyncIterator[Json]:
        query: Json = {"limit": 100}
        for _ in range(LISTED_PAGES):
            page = await self.call("GET", path, query)
            for job in page["data"]:
                yield job
            if not (page.get("has_more") and page["data"]):
                return
            query[cursor] = page["data"][-1]["id"]

    def _request(self, method: str, path: str, query: Json | None = None, **body: Any) -> httpx.Request:
        url = self.base.copy_with(path=self.base.path.rstrip("/") + path).copy_merge_params(query or {})
        headers = httpx.Headers(self.service.headers)
        if "files" in body:
            del headers["content-type"]
        request = httpx.Request(method, url, headers=headers, **body)
        request.read()
        return request

    def _refusal(self, response: httpx.Response, raw: bytes) -> CallError:
        return self.fault(response.status_code, raw.decode(errors="replace"), dict(response.headers))

    def fault(self, status: int, body: str, headers: dict[str, str] | None = None) -> CallError:
        return classify(status, headers or {}, body, self.service.key_name, self.service.spec.params)

    @contextmanager
    def expecting(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            message = f"The batch API's answer is not in the expected format: {error!r}"
            raise scrub_error(CallError(Fault.TRANSIENT, "bad_reply", message, maybe_billed=True), self.keys) from None

    @contextmanager
    def _scrubbed(self) -> Iterator[None]:
        try:
            yield
        except CallError as error:
            raise scrub_error(error, self.keys) from None

    async def aclose(self) -> None:
        await self.service.aclose()


def unrun(reason: str) -> CallError:
    """`reason` is `expired`, `cancelled` or `failed`."""
    return CallError(Fault.TRANSIENT, f"batch_{reason}", f"The batch job ended ({reason}) before this request ran.")
