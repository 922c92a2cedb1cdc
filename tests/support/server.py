"""A scripted model service on loopback. By default it echoes the last message, in the format of the path."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def prompt(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


@dataclass
class Response:
    status: int = 200
    body: object = ""  # a dict or list is sent as JSON, and a generator of bytes piece by piece
    headers: dict = field(default_factory=dict)


def chat_reply(text, model="served-model", finish="stop", usage=None, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
    usage = usage or {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return {"id": "c1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice], "usage": usage}


def messages_reply(text, model="served-model", stop="end_turn", usage=None):
    head = {"id": "m1", "type": "message", "role": "assistant", "model": model, "stop_reason": stop}
    usage = usage or {"input_tokens": 10, "output_tokens": 5}
    return head | {"content": [{"type": "text", "text": text}], "usage": usage}


def refusal(status, code="error", message="no", **headers):
    body = {"error": {"message": message, "type": code, "code": code}}
    return Response(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


class Server(ThreadingHTTPServer):
    """Set `respond` to a function from a `Seen` to the answer's text, a JSON body or a `Response`.
    A function that hangs should wait on `closing`."""

    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen = []
        self.closing = threading.Event()
        self.respond = lambda request: request.prompt
        self._serving = threading.Thread(target=self._serve, daemon=True)
        self._serving.start()

    def _serve(self):
        while not self.closing.is_set():
            self.handle_request()

    def __exit__(self, *failure):
        self.closing.set()
        socket.create_connection(self.server_address).close()  # which wakes `_serve`, so that it need not poll
        self._serving.join()
        self.server_close()

    def hold_after(self, count):
        """Echoes until it has seen so many requests, and the rest once the returned event is set."""
        release = threading.Event()

        def respond(request):
            is_held = all(request is not other for other in self.seen[:count])
            while is_held and not (release.wait(0.02) or self.closing.is_set()):
                pass
            return request.prompt

        self.respond = respond
        return release

    def model(self, name="m", **settings):
        """An entry for evals.yaml."""
        return {"provider": "openai-compatible", "model": name, "base_url": f"{self.url}/v1", **settings}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Seen(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, raw)
        self.server.seen.append(request)
        outcome = self.server.respond(request)
        if isinstance(outcome, str):
            outcome = (messages_reply if self.path.endswith("/messages") else chat_reply)(outcome)
        self.send(outcome if isinstance(outcome, Response) else Response(200, outcome))

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def send(self, response):
        body = json.dumps(response.body) if isinstance(response.body, dict | list) else response.body
        body = body.encode() if isinstance(body, str) else body
        framing = {"content-length": len(body)} if isinstance(body, bytes) else {"connection": "close"}
        self.send_response(response.status)
        for name, value in ({"content-type": "application/json"} | framing | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for piece in [body] if isinstance(body, bytes) else body:
            self.wfile.write(piece)

    def log_message(self, *ignored):
        pass
