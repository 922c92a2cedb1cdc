"""OpenAI's Batch API: a file of requests goes up, and files of results and errors come back."""

import json
import os
from collections.abc import Collection
from urllib.parse import quote

import msgspec

from evalsweep.providers.batches.base import BatchApi, Status, not_run
from evalsweep.providers.connect import scrub_error
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.records import Json, Reply, Request

_ENDED = {"completed": "failed", "failed": "failed", "expired": "expired", "cancelled": "cancelled"}


class OpenAiBatches(BatchApi):
    """A job is made from an uploaded file, and carries our token as its label."""

    MOST_REQUESTS, MOST_BYTES = 50_000, 200 * 10**6

    @property
    def _endpoint(self) -> str:
        return "/v1/responses" if self.service.spec.api == "responses" else "/v1/chat/completions"

    def line(self, custom_id: str, request: Request) -> bytes:
        body = self.service.body(request)
        return msgspec.json.encode({"custom_id": custom_id, "method": "POST", "url": self._endpoint, "body": body})

    async def create(self, token: str, lines: list[bytes]) -> str:
        file = await self.submit("/files", *_upload(f"evals-{token}.jsonl", lines))
        job = {"input_file_id": file["id"], "endpoint": self._endpoint, "completion_window": "24h"}
        return str((await self.submit("/batches", msgspec.json.encode(job | {"metadata": {"evals": token}})))["id"])

    async def find(self, token: str, requests: int, others: Collection[str]) -> str | None:
        jobs = [job async for job in self.listed("/batches", "after")]
        return next((job["id"] for job in jobs if (job.get("metadata") or {}).get("evals") == token), None)

    async def status(self, job: str) -> Status:
        found = await self.call("GET", f"/batches/{quote(job, safe='')}")
        if found["status"] not in _ENDED:
            return Status(ended=False)
        files = filter(None, (found.get("output_file_id"), found.get("error_file_id")))
        errors = (found.get("errors") or {}).get("data")
        missing = self._job_fault(errors[0]) if errors else not_run(_ENDED[found["status"]])
        return Status(True, [f"/files/{quote(file, safe='')}/content" for file in files], missing)

    def _job_fault(self, error: Json) -> CallError:
        fault = self.fault(400, json.dumps({"error": error}))
        if error.get("code") == "token_limit_exceeded":
            fault = CallError(Fault.THROTTLED, "batch_queue_full", fault.message)
        fault.message = fault.message.replace("HTTP 400", "The batch job failed")
        return scrub_error(fault, self.keys)

    async def cancel(self, job: str) -> None:
        await self.call("POST", f"/batches/{quote(job, safe='')}/cancel")

    def _outcome(self, line: Json) -> Reply | CallError:
        if not (response := line.get("response")):
            code = str(line["error"].get("code"))
            return not_run(code.removeprefix("batch_") if code in ("batch_expired", "batch_cancelled") else "failed")
        if response["status_code"] != 200:
            return self.fault(response["status_code"], json.dumps(response["body"]))
        return self.service.parse(response["body"])


def _upload(name: str, lines: list[bytes]) -> tuple[bytes, str]:
    """The form that uploads a job's file, and its content type."""
    boundary = os.urandom(16).hex()
    field = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = f'{field}"purpose"\r\n\r\nbatch\r\n{field}"file"; filename="{name}"\r\nContent-Type: application/jsonl\r\n\r'
    body = b"\n".join([head.encode(), *lines, f"\r\n--{boundary}--\r\n".encode()])
    return body, f"multipart/form-data; boundary={boundary}"
