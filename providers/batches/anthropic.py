"""Anthropic's Message Batches API."""

import json
from collections.abc import Collection
from urllib.parse import quote

import msgspec

from evalsweep.providers.batches.base import BatchApi, Status, Undecided, not_run
from evalsweep.providers.errors import CallError
from evalsweep.providers.http.urls import host_and_port, to_url
from evalsweep.providers.records import Json, Reply, Request

BATCHES = "/messages/batches"
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class AnthropicBatches(BatchApi):
    """A job is one request that holds all of its calls."""

    MOST_REQUESTS, MOST_BYTES = 100_000, 256 * 10**6 - 100

    def line(self, custom_id: str, request: Request) -> bytes:
        return msgspec.json.encode({"custom_id": custom_id, "params": self.service.body(request)})

    async def create(self, token: str, lines: list[bytes]) -> str:
        return str((await self.submit(BATCHES, b'{"requests":[' + b",".join(lines) + b"]}"))["id"])

    async def find(self, token: str, requests: int, others: Collection[str]) -> str | None:
        """A job has no label here, so each of the right size is told by the custom ids in its results."""
        jobs = [job async for job in self.listed(BATCHES, "after_id")]
        alike = [job for job in jobs if job["id"] not in others and sum(job["request_counts"].values()) == requests]
        for job in alike:
            if job["processing_status"] == "ended" and not job.get("archived_at"):
                ours = [custom_id.startswith(token) async for custom_id, _ in self.results(self._results_path(job))]
                if any(ours):
                    return str(job["id"])
        if any(job["processing_status"] != "ended" for job in alike):
            raise Undecided
        return None

    async def status(self, job: str) -> Status:
        found = await self.call("GET", f"{BATCHES}/{quote(job, safe='')}")
        if found["processing_status"] != "ended":
            return Status(ended=False)
        return Status(True, [self._results_path(found)], not_run("failed"))

    def _results_path(self, job: Json) -> str:
        """Always on the configured host, wherever `results_url` points."""
        given, prefix = to_url(job.get("results_url") or ""), self.base.raw_path.rstrip("/")
        if host_and_port(given) == host_and_port(self.base) and given.raw_path.startswith(prefix):
            return given.raw_path.removeprefix(prefix)
        return f"{BATCHES}/{quote(job['id'], safe='')}/results"

    async def cancel(self, job: str) -> None:
        await self.call("POST", f"{BATCHES}/{quote(job, safe='')}/cancel")

    def _outcome(self, line: Json) -> Reply | CallError:
        result = line["result"]
        if result["type"] == "succeeded":
            return self.service.parse(result["message"])
        if result["type"] == "errored":
            error = result["error"].get("error") or result["error"]
            return self.fault(_STATUSES.get(error.get("type"), 500), json.dumps({"error": error}))
        return not_run({"canceled": "cancelled", "expired": "expired"}.get(result["type"], "failed"))
