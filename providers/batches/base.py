"""What the batch APIs have in common."""

import json
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from yarl import URL

from evalsweep.providers.connect import scrub_error, scrub_reply
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.error_responses import blames_model
from evalsweep.providers.http.service import Service
from evalsweep.providers.http.transport import LARGEST_REPLY, HttpResponse
from evalsweep.providers.http.urls import with_path
from evalsweep.providers.records import Json, ModelSpec, Reply, Request
from evalsweep.providers.secrets.keys import Keys

LISTED_PAGES = 20  # of the newest jobs, in which to look for one whose id never reached us


@dataclass
class Status:
    """How far a batch job has come."""

    ended: bool
    results: list[str] = field(default_factory=list)  # paths to read them from
    missing: CallError | None = None  # the fault of any request that has no result


class Undecided(Exception):
    """A job that may be ours is still running, and only its results can tell."""


class BatchApi:
    """One model's batch API. A subclass has the addresses and formats of one vendor."""

    MOST_REQUESTS: int
    MOST_BYTES: int
    LARGEST_ANSWER: int | None = LARGEST_REPLY  # bytes, of any but a file of results

    def __init__(self, spec: ModelSpec, keys: Keys) -> None:
        self.service, self.keys = Service(spec, keys), keys
        self.base = self.service.addresses.root

    def line(self, custom_id: str, request: Request) -> bytes:
        raise NotImplementedError

    async def create(self, token: str, lines: list[bytes]) -> str:
        """Returns the job's id. Every custom id starts with `token`.

        The error's code is `batch_unsupported` if the service has no such API.
        """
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

    def _lines(self, file: IO[bytes]) -> Iterator[tuple[str, Json]]:
        """Each result in a download, with its custom id."""
        for text in filter(bytes.strip, file):
            line = json.loads(text.decode(errors="replace"))
            yield str(line["custom_id"]), line

    async def results(self, path: str) -> AsyncIterator[tuple[str, Reply | CallError]]:
        """Each custom id with its outcome. It is all fetched first, so a broken download yields nothing."""
        with tempfile.TemporaryFile() as file, self.expecting():
            with self._scrubbed(), await self.service.open("GET", self._url(path)) as response:
                if not response.is_success:
                    raise self._refusal(response, await response.read())
                while chunk := await response.read_chunk(limit=None):
                    file.write(chunk)
            file.seek(0)
            for custom_id, line in self._lines(file):
                try:
                    with self.expecting():
                        outcome = self._outcome(line)
                except CallError as error:
                    outcome = error
                if isinstance(outcome, Reply):
                    yield custom_id, scrub_reply(outcome, self.keys)
                else:
                    yield custom_id, scrub_error(outcome, self.keys)

    async def call(self, method: str, path: str, query: dict[str, str] | None = None) -> Any:
        """The JSON that a request with no body is answered with."""
        return await self._exchange(method, self._url(path, query))

    async def submit(self, path: str, body: bytes, content_type: str = "application/json") -> Any:
        """Posts a part of a new job. Only here does a 404 show that the service has no batch API."""
        return await self._exchange("POST", self._url(path), body, content_type)

    async def _exchange(self, method: str, url: URL, body: bytes | None = None, kind: str | None = None) -> Any:
        with self._scrubbed(), await self.service.open(method, url, body, kind) as response:
            raw = await response.read(self.LARGEST_ANSWER)
            if not response.is_success:
                raise self._refusal(response, raw, creates=body is not None)
            with self.expecting():
                return json.loads(raw)

    async def listed(self, path: str, cursor: str) -> AsyncIterator[Json]:
        query = {"limit": "100"}
        for _ in range(LISTED_PAGES):
            page = await self.call("GET", path, query)
            for job in page["data"]:
                yield job
            if not (page.get("has_more") and page["data"]):
                return
            query[cursor] = page["data"][-1]["id"]

    def _url(self, path: str, query: dict[str, str] | None = None) -> URL:
        return with_path(self.base, self.base.raw_path.rstrip("/") + path, query)

    def _refusal(self, response: HttpResponse, raw: bytes, creates: bool = False) -> CallError:
        body = raw.decode(errors="replace")
        error = self.fault(response.status, body, response.headers)
        if creates and error.code == "model_not_found" and not blames_model(body, self.service.spec.model):
            error.code, error.suggestion = "batch_unsupported", "Run it without --batch."
        return error

    def fault(self, status: int, body: str, headers: dict[str, str] | None = None) -> CallError:
        return self.service.refusal(status, headers or {}, body)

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


def not_run(reason: str) -> CallError:
    """`reason` is `expired`, `cancelled` or `failed`."""
    return CallError(Fault.TRANSIENT, f"batch_{reason}", f"The batch job ended ({reason}) before this request ran.")
