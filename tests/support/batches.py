"""The vendors' batch APIs, as the `respond` of a `Server`. Results come in reverse order."""

import email
import json
import re
from dataclasses import dataclass, field

from tests.support.server import Response, chat_reply, messages_reply, refusal
from tests.support.wires import candidate

MESSAGES = "/v1/messages/batches"
TIME = "2026-12-01T00:00:00Z"


@dataclass
class Job:
    id: str
    items: dict  # custom id: request body
    openai: dict | None  # what it was created with
    outcomes: dict = field(default_factory=dict)
    status: str = "in_progress"
    gemini: str | None = None  # its display name

    @property
    def prompts(self):
        return [_prompt(body) for body in self.items.values()]


class Batches:
    def __init__(self, server):
        self.url, self.jobs, self.files = server.url, {}, {}
        self.held = False  # jobs stay in progress
        self.fate = lambda prompt: "ok"  # or invalid, broken, expired, lost
        self.room = 10**9  # requests that OpenAI's queue takes
        self.after_create = lambda job: None  # may return a `Response` to send in place of the job
        server.respond = self.respond

    @property
    def billed(self):
        pairs = (pair for job in self.jobs.values() for pair in zip(job.items, job.prompts, strict=True))
        outcomes = {key: fate for job in self.jobs.values() for key, fate in job.outcomes.items()}
        return sorted(prompt for key, prompt in pairs if outcomes.get(key) == "ok")

    def respond(self, request):
        path = request.path.partition("?")[0]
        if path.startswith("/v1beta/"):
            path = re.sub(r"models/m:batchGenerateContent$", "batches", path).replace(":cancel", "/cancel")
            if (request.method, path) == ("GET", "/v1beta/batches"):
                return {"operations": [self._shown(job) for job in reversed(self.jobs.values())]}
        match request.method, path.replace(MESSAGES, "/v1/batches").split("/")[2:]:
            case "POST", ["files"]:
                return self._upload(request)
            case "POST", ["batches"]:
                return self._create(request.body)
            case "GET", ["batches"]:
                return {"data": [self._shown(job) for job in reversed(self.jobs.values())], "has_more": False}
            case "GET", ["batches", job]:
                return self._shown(self.jobs[job])
            case "POST", ["batches", job, "cancel"]:
                self._end(self.jobs[job], "cancelled")
                return self._shown(self.jobs[job])
            case "GET", ["batches", job, "results"]:
                return _lines(_anthropic_line(self.jobs[job], key) for key in reversed(self.jobs[job].items))
            case "GET", ["files", name, "content"]:
                job, wanted = self.jobs[name[4:]], ("ok",) if name[:3] == "out" else ("invalid", "broken", "expired")
                return _lines(_openai_line(job, key) for key in reversed(job.items) if job.outcomes[key] in wanted)
        return refusal(404, message="no such route")

    def _upload(self, request):
        form = email.message_from_bytes(
            f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.raw
        )
        parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
        assert parts["purpose"].get_payload() == "batch"
        name = f"file-{len(self.files)}"
        self.files[name] = [json.loads(line) for line in parts["file"].get_payload(decode=True).splitlines()]
        details = {"bytes": 1, "created_at": 1, "filename": parts["file"].get_filename(), "status": "processed"}
        return {"id": name, "object": "file", "purpose": "batch", **details}

    def _create(self, body):
        if "batch" in body:
            items = {
                one["metadata"]["key"]: one["request"] for one in body["batch"]["inputConfig"]["requests"]["requests"]
            }
            job = Job(f"job{len(self.jobs)}", items, None, gemini=body["batch"]["displayName"])
        elif "requests" in body:
            job = Job(f"job{len(self.jobs)}", {one["custom_id"]: one["params"] for one in body["requests"]}, None)
        else:
            lines = self.files[body["input_file_id"]]
            assert all((line["method"], line["url"]) == ("POST", body["endpoint"]) for line in lines)
            job = Job(f"job{len(self.jobs)}", {line["custom_id"]: line["body"] for line in lines}, body)
            job.status = "failed" if len(lines) > self.room else job.status
        self.jobs[job.id] = job
        return self.after_create(job) or self._shown(job, advance=False)

    def _end(self, job, status):
        """A cancelled job had finished its first request."""
        job.status = status
        for position, (key, prompt) in enumerate(zip(job.items, job.prompts, strict=True)):
            job.outcomes[key] = "canceled" if status == "cancelled" and position else self.fate(prompt)

    def _shown(self, job, advance=True):
        if advance and not self.held and job.status == "in_progress":
            self._end(job, "completed")
        ended = job.status != "in_progress"
        if job.gemini:
            state = {"in_progress": "RUNNING", "completed": "SUCCEEDED", "cancelled": "CANCELLED"}[job.status]
            lines = filter(None, (_gemini_line(job, key) for key in reversed(job.outcomes)))
            output = {"output": {"inlinedResponses": {"inlinedResponses": [*lines]}}} if ended else {}
            metadata = {"displayName": job.gemini, "state": f"BATCH_STATE_{state}", **output}
            return {"name": f"batches/{job.id}", "metadata": metadata, "done": ended}
        if job.openai:
            files = {"output_file_id": f"out-{job.id}", "error_file_id": f"err-{job.id}"} if job.outcomes else {}
            errors = [{"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}]
            failure = {"errors": {"data": errors}} if job.status == "failed" else {}
            return (
                job.openai | {"id": job.id, "object": "batch", "created_at": 1, "status": job.status} | files | failure
            )
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        return {
            "id": job.id,
            "type": "message_batch",
            "created_at": TIME,
            "expires_at": TIME,
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": counts | {"succeeded" if ended else "processing": len(job.items)},
            "results_url": f"{self.url}{MESSAGES}/{job.id}/results" if ended else None,
        }


def _prompt(body):
    return body["contents"][-1]["parts"][0]["text"] if "contents" in body else body["messages"][-1]["content"]


def _gemini_line(job, key):
    fate, usage = job.outcomes[key], {"promptTokenCount": 10, "candidatesTokenCount": 5}
    if fate == "ok":
        outcome = {
            "response": candidate({"text": _prompt(job.items[key])}, finishReason="STOP") | {"usageMetadata": usage}
        }
    else:
        outcome = {"error": {"code": {"invalid": 3, "broken": 13, "canceled": 1}.get(fate), "message": fate}}
    return fate not in ("lost", "expired") and {"metadata": {"key": key}, **outcome}


def _lines(values):
    return Response(200, "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values if value))


def _openai_line(job, key):
    prompt, fate = job.items[key]["messages"][-1]["content"], job.outcomes[key]
    if fate == "expired":
        return {"custom_id": key, "response": None, "error": {"code": "batch_expired", "message": "expired"}}
    status = {"ok": 200, "invalid": 400, "broken": 500}[fate]
    body = chat_reply(prompt) if fate == "ok" else {"error": {"message": fate}}
    return {"custom_id": key, "response": {"status_code": status, "body": body}, "error": None}


def _anthropic_line(job, key):
    prompt, fate = job.items[key]["messages"][-1]["content"], job.outcomes[key]
    if fate in ("invalid", "broken"):
        error = {"type": "invalid_request_error" if fate == "invalid" else "api_error", "message": fate}
        return {"custom_id": key, "result": {"type": "errored", "error": {"type": "error", "error": error}}}
    result = {"type": "succeeded", "message": messages_reply(prompt)} if fate == "ok" else {"type": fate}
    return fate != "lost" and {"custom_id": key, "result": result}
