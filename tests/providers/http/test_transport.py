"""What goes over the wire and how it is read, whatever the HTTP library would do by itself."""

import gzip
import json
import subprocess
import sys
import zlib

import pytest

from evalsweep.providers.errors import CallError
from evalsweep.providers.http.streaming import EventParser
from evalsweep.providers.http.transport import HttpClient, HttpRequest
from evalsweep.providers.http.urls import parse_url, to_url
from tests.support.server import Response, chat_reply, refusal
from tests.support.wires import call, model

pytestmark = pytest.mark.usefixtures("evals")  # for its clean environment


async def exchange(url, *methods):
    client = HttpClient(parse_url(url))
    try:
        return [await client.send(HttpRequest(method, to_url(url), {})) for method in methods][-1]
    finally:
        await client.aclose()


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_a_request_is_not_sent_again_when_a_kept_connection_breaks(server, method):
    def respond(request):
        if len(server.seen) == 2:
            raise ConnectionResetError
        return {}

    server.respond = respond
    with pytest.raises(CallError) as caught:
        await exchange(server.url, method, method)
    assert (caught.value.code, len(server.seen)) == ("connection_lost", 2)


async def test_nothing_is_added_to_a_request_but_the_login_in_its_url(server):
    server.respond = lambda request: Response(200, "", {"set-cookie": "a=b"})
    await exchange(server.url.replace("//", "//me:p%40[s]@") + "/a/../%7e%2f é{?s=%2B+%3d&t=[|]#part", "GET", "GET")
    seen = server.seen[1]
    assert seen.path == "/%7e%2f%20%C3%A9%7B?s=%2B+%3d&t=[|]"
    assert seen.headers == {"host": server.url.removeprefix("http://"), "authorization": "Basic bWU6cEBbc10="}


@pytest.mark.parametrize("url", ["h:80", "ftp://h", "http://", "http://h:x", "http://h:70000", "http://1.2.3.999"])
def test_a_url_that_cannot_work_is_refused(url):
    with pytest.raises(CallError, match="not an http or https URL"):
        parse_url(url)


@pytest.mark.parametrize(("charset", "used"), [("latin-1", "latin-1"), ('"UTF-16"', "utf-16"), ("hex", "utf-8")])
async def test_text_is_read_in_the_charset_that_is_named(server, charset, used):
    server.respond = lambda request: Response(200, "é".encode(used), {"content-type": f"text/plain; charset={charset}"})
    response, body = await exchange(server.url, "GET")
    assert response.decode(body) == "é"


@pytest.mark.parametrize(
    ("coding", "pack"),
    [("GZIP", gzip.compress), ("deflate", zlib.compress), ("deflate", lambda body: zlib.compress(body, wbits=-15))],
)
def test_a_packed_reply_is_read(server, coding, pack):
    body = pack(json.dumps(chat_reply("é" * 10**5)).encode())
    server.respond = lambda request: Response(200, body, {"content-encoding": coding})
    assert call(model("chat", server)).text == "é" * 10**5


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_events_are_the_same_wherever_the_bytes_are_cut(end):
    written = "\ufeffdata:a\u2028é\ndata:  b\n: note\nid: 1\n\nevent: error\ndata\n\ndata: unfinished\n"
    raw = written.replace("\n", end).encode()
    for cut in range(len(raw)):
        parser = EventParser()
        assert [*parser.feed(raw[:cut]), *parser.feed(raw[cut:])] == [("", "a\u2028é\n b"), ("error", "")]


def test_a_plain_run_loads_no_jinja_and_only_a_live_call_loads_an_http_library(evals, served):
    evals.use_case(1)
    script = (
        "import sys; from evalsweep.cli.main import main; main(['run', '--use-case', 'u']); "
        "print(sorted({'aiohttp', 'httpx', 'jinja2'} & sys.modules.keys()))"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script], cwd=evals.root, text=True) for _ in range(2)]
    assert [printed.splitlines()[-1] for printed in runs] == ["['aiohttp']", "[]"]


@pytest.mark.parametrize("wire", ["chat", "messages"])
@pytest.mark.parametrize(
    ("response", "code"),
    [
        (Response(404, "<p>No such page. See our model list.</p>"), "batch_unsupported"),
        (Response(405, {"detail": "Method Not Allowed"}), "batch_unsupported"),
        (refusal(404, "model_not_found"), "model_not_found"),
        (refusal(404, "not_found_error", "model: m"), "model_not_found"),
    ],
)
def test_a_missing_batch_api_is_told_from_a_missing_model(evals, server, wire, response, code):
    server.respond = lambda request: response
    evals.models(m=model(wire, server))
    evals.use_case(1)
    evals.fails("run --use-case u --batch", code=code)
