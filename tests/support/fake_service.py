"""A fake model service with quotas, latency and faults, which counts what it is sent.

    python -m tests.support.fake_service --model fast --model metered:rpm=6000,latency=0.3

It prints its loopback address, and answers Chat Completions, Messages and GET /stats. A reply repeats the last
message. A model's settings are the fields of `Behaviour`.
"""

import argparse
import asyncio
import hashlib
import heapq
import json
import math
import random
import re
import subprocess
import sys
import time
import urllib.request
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any

Json = dict[str, Any]
FAULTS = ("500", "503", "html-502", "reset", "cut-body", "error-in-200")
REFUSALS = {
    "key": (401, "invalid_api_key", "Incorrect API key provided: {key}."),
    "quota": (429, "insufficient_quota", "You exceeded your current quota."),
}


@dataclass
class Behaviour:
    latency: float = 0.0  # median seconds to reply
    tail: float = 0.0  # sigma of the log-normal spread of the latency
    rpm: float = 0.0  # requests a minute, 0 for no limit
    tpm: float = 0.0  # prompt tokens plus the request's max tokens a minute, 0 for no limit
    burst: float = 1.0  # seconds' worth of a limit to spend at once; services lie between 1 and 60
    headers: float = 1.0  # 0 sends no rate-limit or Retry-After header
    slots: float = 0.0  # requests served at once; one more gets a bare 429
    faults: float = 0.0  # share of requests that meet one of FAULTS
    refuse: str = ""  # always refuse: "key" (401) or "quota" (429 that never clears)
    accuracy: float = -1.0  # share of prompts holding `answer=X` that get X; the rest get "wrong"
    noise: float = 0.2  # share of those prompts whose luck is this model's own, not the case's
    padding: float = 0.0  # spaces after each answer
    workers: float = 0.0  # requests worked on at once; more wait in a queue, as on a local server
    kind: str = "bucket"  # of the limits; or a "fixed" or "sliding" window of `burst` seconds
    phase: float = 0.0  # seconds of a fixed window that are gone at the first request
    account: str = ""  # an earlier model, whose limits and counts this one shares
    change_at: float = math.inf  # seconds after the first request, when `rpm` is multiplied by `change`
    change: float = 1.0
    outage: str = ""  # "429", "500", "503" or "refused", for every request from `outage_at` and for `outage_for`
    outage_at: float = math.inf
    outage_for: float = 0.0
    block: float = 0.0  # so many cases, by the number in their prompts, are quick, and then as many are `slower`
    slower: float = 1.0
    steps: float = 1.0  # replies in a trial; all but the last call the first tool (Chat Completions only)


class Allowance:
    """A quota that holds `span` seconds' worth: a token `bucket`, or a `fixed` or `sliding` window."""

    def __init__(self, kind: str, per_minute: float, span: float, phase: float = 0.0) -> None:
        self.kind, self.span, self.phase = kind, span, phase
        self.set(per_minute)
        self.used, self.seen_at, self.log = 0.0, 0.0, deque()

    def set(self, per_minute: float) -> None:
        self.rate = per_minute / 60
        self.size = max(1.0, self.rate * self.span)

    def wait(self, now: float, amount: float) -> float:
        """Seconds until `amount` fits."""
        if self.kind == "bucket":
            self.used = max(0.0, self.used - (now - self.seen_at) * self.rate)
        elif self.kind == "fixed" and (now + self.phase) // self.span > (self.seen_at + self.phase) // self.span:
            self.used = 0.0
        while self.log and self.log[0][0] <= now - self.span:
            self.used -= self.log.popleft()[1]
        self.seen_at = now
        if (excess := self.used + min(amount, self.size) - self.size) <= 1e-9:
            return 0.0
        if self.kind == "sliding":
            return self.log[0][0] + self.span - now
        return excess / self.rate if self.kind == "bucket" else self.span - (now + self.phase) % self.span

    def take(self, now: float, amount: float) -> None:
        self.used += amount
        if self.kind == "sliding":
            self.log.append((now, amount))

    def describe(self, unit: str, anthropic: bool) -> dict[str, str]:
        full_in = self.used / self.rate
        values = {"limit": f"{60 * self.rate:.0f}", "remaining": str(max(0, int(self.size - self.used)))}
        if anthropic:
            values["reset"] = f"{datetime.now(UTC) + timedelta(seconds=full_in):%Y-%m-%dT%H:%M:%SZ}"
            return {f"anthropic-ratelimit-{unit}-{name}": v for name, v in values.items()}
        values["reset"] = f"{full_in * 1000:.0f}ms" if full_in < 1 else f"{full_in:.3f}s"
        return {f"x-ratelimit-{name}-{unit}": v for name, v in values.items()}


def luck(*parts: str) -> float:
    """A number in [0, 1) fixed by its arguments."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=6).digest()) / 2**48


class Model:
    def __init__(self, spec: str) -> None:
        self.name, _, settings = spec.partition(":")
        kinds = {field.name: type(field.default) for field in fields(Behaviour)}
        pairs = (setting.split("=", 1) for setting in settings.split(",") if setting)
        self.does = does = Behaviour(**{key: kinds[key](value) for key, value in pairs})
        limits = {"requests": does.rpm, "tokens": does.tpm}
        self.buckets = {unit: Allowance(does.kind, n, does.burst, does.phase) for unit, n in limits.items() if n}
        self.free_at = [0.0] * int(does.workers)
        self.random = random.Random(self.name)
        self.counts: Counter[str] = Counter()
        self.seen: set[int] = set()
        self.in_flight = self.peak = 0
        self.first = self.last = 0.0

    def delay(self, prompt: str) -> float:
        work = self.does.latency * self.random.lognormvariate(0, self.does.tail)
        if self.does.block and (number := re.search(r"\d+", prompt)):
            work *= self.does.slower ** (int(number[0]) // self.does.block % 2)
        if not self.free_at:
            return work
        now = time.monotonic()
        done_at = max(now, self.free_at[0]) + work
        heapq.heapreplace(self.free_at, done_at)
        return done_at - now

    def answer(self, prompt: str) -> str:
        if self.does.accuracy >= 0 and (found := re.search(r"answer=(\S+)", prompt)):
            own = luck(self.name, prompt) < self.does.noise
            draw = luck(found[1], self.name, prompt) if own else luck(found[1])
            return found[1] if draw < self.does.accuracy else "wrong"
        return prompt

    def stats(self) -> Json:
        counts = {key: self.counts[key] for key in ("requests", "served", "throttled", "faulted")}
        times = {"first_request_at": self.first, "last_reply_at": self.last}
        return counts | times | {"distinct": len(self.seen), "peak_in_flight": self.peak}


def text_of(content: str | list[Json] | None) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content or ())


def error_body(anthropic: bool, kind: str, message: str) -> Json:
    if anthropic:
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"error": {"message": message, "type": kind, "param": None, "code": kind}}


def openai_reply(model: str, text: str, used: tuple[int, int]) -> Json:
    usage = {"prompt_tokens": used[0], "completion_tokens": used[1], "total_tokens": sum(used)}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return {"id": "c1", "created": 1, "model": model, "object": "chat.completion", "choices": [choice], "usage": usage}


def tool_call_reply(request: Json, step: int, used: tuple[int, int]) -> Json:
    function = {"name": request["tools"][0]["function"]["name"], "arguments": json.dumps({"key": f"k{step}"})}
    message = {"role": "assistant", "tool_calls": [{"id": f"call_{step}", "type": "function", "function": function}]}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": message | {"content": None}}
    return openai_reply(request["model"], "", used) | {"choices": [choice]}


def anthropic_reply(model: str, text: str, used: tuple[int, int]) -> Json:
    usage = {"input_tokens": used[0], "output_tokens": used[1]}
    head = {"id": "m1", "type": "message", "role": "assistant", "model": model, "usage": usage}
    return head | {"stop_reason": "end_turn", "content": [{"type": "text", "text": text}]}


class Connection(asyncio.Protocol):
    """HTTP/1.1 with keep-alive and Content-Length bodies, kept lean so the client is what is timed."""

    transport: asyncio.Transport

    def __init__(self, listener: "Listener") -> None:
        self.listener, self.models, self.buffer, self.head = listener, listener.models, b"", b""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.listener.connections.add(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.listener.connections.discard(self.transport)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        while (split := self.buffer.find(b"\r\n\r\n")) >= 0:
            length = re.search(rb"(?i)content-length: *(\d+)", self.buffer[:split])
            end = split + 4 + (int(length[1]) if length else 0)
            if len(self.buffer) < end:
                return
            self.head, body = self.buffer[:split], self.buffer[split + 4 : end]
            path = self.head.split(b" ", 2)[1]
            self.buffer = self.buffer[end:]
            self.route(path.decode().partition("?")[0], body)

    def route(self, path: str, body: bytes) -> None:
        if path.endswith("/stats"):
            self.send(200, {name: model.stats() for name, model in self.models.items()})
        elif path.endswith(("/v1/chat/completions", "/v1/messages")):
            self.admit(json.loads(body), anthropic=path.endswith("/messages"))
        else:
            self.send(404, error_body(False, "not_found", f"no route {path}"))

    def admit(self, request: Json, anthropic: bool) -> None:
        if not (model := self.models.get(request["model"])):
            kind = "not_found_error" if anthropic else "model_not_found"
            return self.send(404, error_body(anthropic, kind, f"no model {request['model']}"))
        does = model.does
        model.counts["requests"] += 1
        model.first = model.first or time.time()
        if does.refuse:
            status, kind, message = REFUSALS[does.refuse]
            sent = re.search(r"(?i)(?:bearer|x-api-key:) *(\S+)", self.head.decode())
            return self.send(status, error_body(anthropic, kind, message.format(key=sent and sent[1])))

        now = time.time() - model.first
        if now >= does.change_at:
            model.buckets["requests"].set(does.rpm * does.change)
        if 0 <= now - does.outage_at < does.outage_for:
            model.counts["throttled" if does.outage == "429" else "faulted"] += 1
            if does.outage == "refused":
                return self.listener.go_away(does.outage_at + does.outage_for - now)
            return self.send(int(does.outage), error_body(anthropic, "unavailable", "try again"))

        prompt_tokens = sum(len(text_of(m.get("content"))) // 4 + 1 for m in request["messages"])
        reserved = request.get("max_completion_tokens") or request.get("max_tokens") or 0
        cost = {"requests": 1, "tokens": prompt_tokens + reserved}
        wait = max((b.wait(now, cost[unit]) for unit, b in model.buckets.items()), default=0.0)
        throttled = wait > 0 or 0 < does.slots <= model.in_flight
        headers: dict[str, str] = {}
        for unit, bucket in model.buckets.items():
            if not throttled:
                bucket.take(now, cost[unit])
            headers |= bucket.describe(unit, anthropic) if does.headers else {}
        if throttled:
            model.counts["throttled"] += 1
            headers |= {"retry-after": str(math.ceil(wait))} if wait and does.headers else {}
            kind = "rate_limit_error" if anthropic else "rate_limit_exceeded"
            return self.send(429, error_body(anthropic, kind, "rate limit reached"), headers)

        model.in_flight += 1
        model.peak = max(model.peak, model.in_flight)
        work = (model, request, anthropic, prompt_tokens, headers)
        if does.latency:
            asyncio.get_running_loop().call_later(
                model.delay(text_of(request["messages"][-1]["content"])), self.serve, *work
            )
        else:
            self.serve(*work)

    def serve(self, model: Model, request: Json, anthropic: bool, prompt_tokens: int, headers: dict[str, str]) -> None:
        model.in_flight -= 1
        if model.random.random() < model.does.faults:
            model.counts["faulted"] += 1
            return self.fail(model.random.choice(FAULTS), anthropic)
        model.counts["served"] += 1
        model.last = time.time()
        messages = request["messages"]
        if model.does.steps > 1:
            if (step := 1 + sum(message["role"] == "tool" for message in messages)) < model.does.steps:
                return self.send(200, tool_call_reply(request, step, (prompt_tokens, 10)), headers)
            messages = [message for message in messages if message["role"] == "user"]
        prompt = text_of(messages[-1]["content"])
        text = model.answer(prompt) + " " * int(model.does.padding)
        model.seen.add(hash(prompt))
        reply = anthropic_reply if anthropic else openai_reply
        used = (prompt_tokens, len(text) // 4 + 1)
        self.send(200, reply(model.name, text, used), headers)

    def fail(self, fault: str, anthropic: bool) -> None:
        if fault == "reset":
            self.transport.abort()
        elif fault == "cut-body":
            self.transport.write(b'HTTP/1.1 200 OK\r\ncontent-length: 500\r\n\r\n{"id": "cut')
            self.transport.close()
        elif fault == "html-502":
            self.send(502, "<html>Bad Gateway</html>", {"content-type": "text/html"})
        elif fault == "error-in-200" and not anthropic:
            self.send(200, {"error": {"code": 502, "message": "upstream failed"}})
        else:
            kind = "api_error" if anthropic else "server_error"
            self.send(503 if fault == "503" else 500, error_body(anthropic, kind, "try again"))

    def send(self, status: int, body: Json | str, headers: dict[str, str] | None = None) -> None:
        payload = (body if isinstance(body, str) else json.dumps(body)).encode()
        every = {"content-type": "application/json", "content-length": str(len(payload))} | (headers or {})
        head = "".join(f"{name}: {value}\r\n" for name, value in every.items())
        if not self.transport.is_closing():
            self.transport.write(f"HTTP/1.1 {status} -\r\n{head}\r\n".encode() + payload)


class Listener:
    """Accepts connections, except while the service has gone away."""

    def __init__(self, models: dict[str, Model], port: int) -> None:
        self.models, self.port = models, port
        self.connections: set[asyncio.Transport] = set()

    async def open(self, after: float = 0.0) -> None:
        await asyncio.sleep(after)
        loop = asyncio.get_running_loop()
        self.server = await loop.create_server(lambda: Connection(self), "127.0.0.1", self.port, backlog=4096)
        self.port = self.server.sockets[0].getsockname()[1]

    def go_away(self, seconds: float) -> None:
        if self.server.is_serving():
            self.server.close()
            self.returning = asyncio.create_task(self.open(after=seconds))
        for connection in list(self.connections):
            connection.abort()


@dataclass
class FakeService:
    """The service in a process of its own."""

    url: str

    def stats(self, model: str) -> dict[str, Any]:
        """requests, served, throttled, faulted, distinct, peak_in_flight, first_request_at and last_reply_at."""
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/stats") as response:
            return json.load(response)[model]

    def model(self, name: str, **settings: Any) -> dict[str, Any]:
        """An entry for evals.yaml."""
        return {"provider": "openai-compatible", "model": name, "base_url": f"{self.url}/v1", **settings}


@contextmanager
def running(*models: str) -> Iterator[FakeService]:
    """Each model is `NAME:KEY=VALUE,...`."""
    command = [sys.executable, "-P", __file__, *(f"--model={one}" for one in models)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield FakeService(process.stdout.readline().strip())
        finally:
            process.kill()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", action="append", required=True, metavar="NAME[:KEY=VALUE,...]")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--lifetime", type=float, default=1800)
    options = parser.parse_args()
    models = {model.name: model for model in map(Model, options.model)}
    listener = Listener({name: models[model.does.account or name] for name, model in models.items()}, options.port)
    await listener.open()
    print(f"http://127.0.0.1:{listener.port}", flush=True)
    await asyncio.sleep(options.lifetime)


if __name__ == "__main__":
    asyncio.run(main())
