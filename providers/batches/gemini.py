"""Gemini's Batch API, with the requests and their results inside the job itself."""

import json
from collections.abc import Collection, Iterator
from typing import IO
from urllib.parse import quote

import msgspec

from evalsweep.providers.batches.base import LISTED_PAGES, BatchApi, Status, not_run
from evalsweep.providers.connect import scrub_error
from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Json, Reply, Request

_ENDED = {"SUCCEEDED": "failed", "FAILED": "failed", "EXPIRED": "expired", "CANCELLED": "cancelled"}
_STATUSES = {3: 400, 4: 504, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 14: 503, 16: 401}  # by gRPC's codes
_CANCELLED = 1


class GeminiBatches(BatchApi):
    """A job is one request that holds all of its calls, and carries our token in its name."""

    MOST_REQUESTS, MOST_BYTES = 2_000, 20 * 10**6 - 1000  # few, since all the results are read as one document
    LARGEST_ANSWER = None

    def line(self, custom_id: str, request: Request) -> bytes:
        return msgspec.json.encode({"request": self.service.body(request), "metadata": {"key": custom_id}})

    async def create(self, token: str, lines: list[bytes]) -> str:
        model = quote(self.service.spec.model.removeprefix("models/"), safe="")
        source = {"requests": {"requests": [*map(msgspec.Raw, lines)]}}
        job = msgspec.json.encode({"batch": {"displayName": f"evals-{token}", "inputConfig": source}})
        return str((await self.submit(f"/models/{model}:batchGenerateContent", job))["name"])

    async def find(self, token: str, requests: int, others: Collection[str]) -> str | None:
        query = {"pageSize": "100"}
        for _ in range(LISTED_PAGES):
            page = await self.call("GET", "/batches", query)
            for job in page.get("operations", ()):
                if job["metadata"].get("displayName") == f"evals-{token}":
                    return str(job["name"])
            if not page.get("nextPageToken"):
                break
            query["pageToken"] = page["nextPageToken"]
        return None

    async def status(self, job: str) -> Status:
        found = await self.call("GET", _path(job))
        if not (ending := _ENDED.get(found["metadata"].get("state", "").rpartition("_")[2])):
            return Status(ended=False)
        has_failed = ending == "failed" and found.get("error")
        return Status(True, [_path(job)], self._fault(found["error"]) if has_failed else not_run(ending))

    async def cancel(self, job: str) -> None:
        await self.call("POST", f"{_path(job)}:cancel")

    def _lines(self, file: IO[bytes]) -> Iterator[tuple[str, Json]]:
        job = json.loads(file.read().decode(errors="replace"))
        output = job["metadata"].get("output") or job.get("response") or {}
        for line in output.get("inlinedResponses", {}).get("inlinedResponses", ()):
            yield str(line["metadata"]["key"]), line

    def _outcome(self, line: Json) -> Reply | CallError:
        return self._fault(line["error"]) if line.get("error") else self.service.parse(line["response"])

    def _fault(self, error: Json) -> CallError:
        if (code := error.get("code", 0)) == _CANCELLED:
            return not_run("cancelled")
        status = code if code >= 400 else _STATUSES.get(code, 500)
        return scrub_error(self.fault(status, json.dumps({"error": error})), self.keys)


def _path(job: str) -> str:
    return f"/batches/{quote(job.removeprefix('batches/'), safe='')}"
