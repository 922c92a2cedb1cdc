"""Where a call goes and with which key: vendors' rows, model lists, proxies and certificates."""

import base64
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager

import pytest
import trustme

from evalsweep.providers.errors import CallError
from evalsweep.providers.http.service import Service
from evalsweep.providers.records import Message, ModelSpec, Request
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.vendors import VENDORS, pinned, spec_for_name
from tests.support.server import Response, Server, refusal
from tests.support.wires import HELLO, call, model

GEMINI = "https://generativelanguage.googleapis.com/v1beta/models"
AZURE = "https://mine.openai.azure.com"


@pytest.fixture
def service(evals, monkeypatch):
    """Builds a `Service`, which contacts nothing. Every vendor's key is set, and its value is its name."""
    monkeypatch.delenv("OLLAMA_HOST", raising=False)
    for name in {name for vendor in VENDORS.values() for name in vendor.key_envs}:
        monkeypatch.setenv(name, name)

    def build(name=None, **settings):
        keys, spec = Keys(evals.root), spec_for_name(name) if name else ModelSpec(**settings)
        return Service(pinned("m", spec, keys), keys)

    return build


def keys_sent(service):
    return {name: value for name, value in service.headers.items() if value.endswith("_KEY")}


@pytest.mark.parametrize(
    ("name", "url", "header", "key"),
    [
        ("gpt-5.5", "https://api.openai.com/v1/chat/completions", None, "OPENAI"),
        ("o3", "https://api.openai.com/v1/chat/completions", None, "OPENAI"),
        ("claude-haiku-4-5", "https://api.anthropic.com/v1/messages", "x-api-key", "ANTHROPIC"),
        ("gemini-3.8-flash", f"{GEMINI}/gemini-3.8-flash:generateContent", "x-goog-api-key", "GOOGLE"),
        ("gemini:models/../a?b", f"{GEMINI}/..%2Fa%3Fb:generateContent", "x-goog-api-key", "GOOGLE"),
        ("openrouter:a/b:free", "https://openrouter.ai/api/v1/chat/completions", None, "OPENROUTER"),
        ("groq:m", "https://api.groq.com/openai/v1/chat/completions", None, "GROQ"),
        ("ollama:qwen3:8b", "http://localhost:11434/v1/chat/completions", None, "OLLAMA"),
        ("vllm:m", "http://localhost:8000/v1/chat/completions", None, "VLLM"),
        ("llamacpp:m", "http://localhost:9931/v1/chat/completions", None, "LLAMA"),
    ],
)
def test_a_name_alone_gives_the_address_and_the_key(service, name, url, header, key):
    built = service(name)
    assert (str(built.url), built.spec.model) == (url, name.split(":", 1)[-1])
    assert keys_sent(built) == ({header: f"{key}_API_KEY"} if header else {"authorization": f"Bearer {key}_API_KEY"})


@pytest.mark.parametrize(
    ("provider", "variable", "value", "url"),
    [
        ("openai", "OPENAI_BASE_URL", "https://gate.test/v1/", "https://gate.test/v1/chat/completions"),
        ("openai", "OPENAI_BASE_URL", "https://gate.test/chat/completions", "https://gate.test/chat/completions"),
        ("openai", "OPENAI_BASE_URL", "https://gate.test/a%2Fb?t=1", "https://gate.test/a%2Fb/chat/completions?t=1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "https://gate.test/v1", "https://gate.test/v1/messages"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "https://gate.test/v1", "https://gate.test/v1/models/m:generateContent"),
        ("groq", "GROQ_BASE_URL", "https://gate.test", "https://gate.test/openai/v1/chat/completions"),
        ("vllm", "VLLM_BASE_URL", "http://gpu.test:81", "http://gpu.test:81/v1/chat/completions"),
        ("ollama", "OLLAMA_BASE_URL", "http://gpu.test:81/v1", "http://gpu.test:81/v1/chat/completions"),
        ("ollama", "OLLAMA_HOST", "0.0.0.0", "http://127.0.0.1:11434/v1/chat/completions"),
        ("ollama", "OLLAMA_HOST", "gpu.test:81", "http://gpu.test:81/v1/chat/completions"),
        ("azure", "AZURE_OPENAI_ENDPOINT", AZURE, f"{AZURE}/openai/v1/chat/completions"),
        ("azure", "AZURE_OPENAI_ENDPOINT", f"{AZURE}/openai/v1/", f"{AZURE}/openai/v1/chat/completions"),
        (
            "azure",
            "AZURE_OPENAI_ENDPOINT",
            *[f"{AZURE}/openai/deployments/m/chat/completions?api-version=2024-10-21"] * 2,
        ),
    ],
)
def test_an_address_is_taken_as_users_write_it(service, monkeypatch, provider, variable, value, url):
    monkeypatch.setenv(variable, value)
    built = service(f"{provider}:m")
    assert (str(built.url), len(keys_sent(built))) == (url, 1)


@pytest.mark.parametrize(
    ("provider", "url"),
    [
        ("openai", "https://api.groq.com/openai/v1"),
        ("openai", "https://api.openai.com.other.test/v1"),
        ("openai", "https://api.openai.com@other.test/v1"),
        ("anthropic", "https://openrouter.ai/api"),
        ("vllm", "https://api.openai.com/v1"),
        ("openai-compatible", "http://127.0.0.1:8000/v1"),
    ],
)
def test_a_vendors_key_goes_to_another_address_only_when_named(service, provider, url):
    assert keys_sent(service(provider=provider, base_url=url)) == {}
    (sent,) = keys_sent(service(provider=provider, base_url=url, api_key_env="GROQ_API_KEY")).values()
    assert sent.removeprefix("Bearer ") == "GROQ_API_KEY"


def test_a_key_is_needed_only_at_the_vendor_itself(service, monkeypatch):
    monkeypatch.delenv("GOOGLE_API_KEY")
    assert service("gemini-x").key_name == "GEMINI_API_KEY"
    monkeypatch.delenv("GEMINI_API_KEY")
    assert service(provider="gemini", base_url="http://127.0.0.1:9").key_name is None
    assert service(provider="gemini", headers={"Authorization": "Bearer mine"}).key_name is None
    with pytest.raises(CallError, match="GEMINI_API_KEY is not set"):
        service("gemini-x")


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"provider": "openai", "params": {"max_tokens": 9}}, {"max_completion_tokens": 9}),
        ({"provider": "ollama", "params": {"max_completion_tokens": 9}}, {"max_tokens": 9}),
        ({"provider": "openrouter", "params": {"max_output_tokens": 9}}, {"max_tokens": 9}),
        ({"provider": "vllm", "params": {"max_completion_tokens": 9}}, {"max_completion_tokens": 9}),
        ({"provider": "vllm", "params": {"max_tokens": 9, "max_completion_tokens": 99}}, {"max_tokens": 9}),
        ({"provider": "vllm", "params": {"temperature": 0, "stream": True}}, {"temperature": 0}),
        ({"provider": "azure", "api_version": "2024-06-01", "params": {"max_tokens": 9}}, {"max_tokens": 9}),
        ({"provider": "anthropic", "params": {"max_output_tokens": 9}, "stream": True}, {"max_tokens": 9}),
        ({"provider": "anthropic"}, {"max_tokens": 4096}),
        ({"provider": "gemini"}, {}),
        (
            {"provider": "gemini", "params": {"temperature": 0, "generation_config": {"top_k": 2}}},
            {"generationConfig": {"temperature": 0, "topK": 2}},
        ),
    ],
)
def test_params_are_sent_under_the_name_that_the_service_obeys(service, settings, sent):
    body = service(**settings, base_url="http://127.0.0.1:9").body(HELLO)
    assert {name: value for name, value in body.items() if name not in ("model", "messages", "contents")} == sent


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"provider": "azure"}, "invalid_model"),
        ({"provider": "anthropic", "base_url": "http://127.0.0.1:9", "api": "responses"}, "invalid_model"),
        ({"provider": "vllm", "params": {"messages": []}}, "invalid_model"),
        ({"provider": "vllm", "headers": {"x-team": "a\nb"}}, "invalid_model"),
        *(({"provider": "vllm", "base_url": url}, "invalid_url") for url in ("localhost:80", "http://localhost:99999")),
    ],
)
def test_a_model_that_cannot_work_stops_the_run_before_any_call(evals, settings, code):
    evals.models(m=settings)
    evals.use_case(1)
    evals.fails("run --use-case u", code=code)
    assert evals("sweep list").data == []


@pytest.mark.parametrize(
    ("wire", "path", "key", "rows"),
    [
        ("chat", "/v1/models", "data", [{"id": "acme-3-fast", "shutdown_date": "2020-01-01"}, {"id": "acme-4-fast"}]),
        ("messages", "/v1/models", "data", [{"id": "acme-3-fast", "lifecycle": "retired"}, {"id": "acme-4-fast"}]),
        ("gemini", "/v1beta/models", "models", [{"name": "models/acme-4-fast"}, {"name": "models/unlike"}]),
    ],
)
def test_a_retired_model_gets_near_names_from_one_list_request(evals, server, wire, path, key, rows):
    server.respond = lambda request: {key: rows} if request.method == "GET" else refusal(404)
    evals.models(m=model(wire, server, model="acme-3-fast"))
    evals.use_case(20)
    envelope = evals.fails("run --use-case u --concurrency 8", code="model_not_found")
    assert (envelope["alternatives"], "acme-4-fast" in envelope["suggestion"]) == (["acme-4-fast"], True)
    assert [seen.path.split("?")[0] for seen in server.seen if seen.method == "GET"] == [path]


@pytest.mark.parametrize("listed", [refusal(500), Response(200, "<html>"), {"data": [1]}, {"data": 1}, {"data": []}])
def test_a_broken_list_leaves_the_error_as_it_was(evals, server, listed):
    server.respond = lambda request: listed if request.method == "GET" else refusal(404, message="gone")
    with pytest.raises(CallError, match="HTTP 404: gone") as caught:
        call(model("chat", server))
    assert not caught.value.alternatives


def test_only_the_configured_address_is_contacted(evals, served):
    with Server() as elsewhere:
        served.respond = lambda request: Response(307, "", {"location": f"{elsewhere.url}/v1/chat/completions"})
        evals.use_case(1)
        evals.fails("run --use-case u", code="redirected")
    assert (len(served.seen), elsewhere.seen) == (1, [])


def test_plain_http_goes_through_the_proxy_with_its_login(evals, server, monkeypatch):
    with Server() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:p%40ss@"))
        assert call(server.model()).text == "hi"
    (seen,) = proxy.seen
    assert (seen.path, server.seen) == (f"{server.url}/v1/chat/completions", [])
    assert seen.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [
        ("a.test, 127.0.0.1", True),
        ("127.0.0.1:{port}", True),
        ("127.0.0.0/8", True),
        ("*", True),
        ("10.0.0.0/8", False),
    ],
)
def test_no_proxy(evals, server, monkeypatch, no_proxy, direct):
    with Server() as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", no_proxy.format(port=server.server_port))
        call(server.model())
    assert (len(server.seen), len(proxy.seen)) == (direct, not direct)


def test_a_proxy_that_cannot_work_is_named_without_its_password(evals, served, monkeypatch):
    evals.use_case(1)
    monkeypatch.setenv("ALL_PROXY", f"socks5://me:secret@127.0.0.1:{served.server_port}")
    assert "secret" not in str(evals.fails("run --use-case u", code="invalid_proxy"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ALL_PROXY", f"me:secret@127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(CallError, match=f"through the proxy 127.0.0.1:{deaf.getsockname()[1]}") as caught:
            call(served.model())
    assert (caught.value.code, "secret" in caught.value.message) == ("unreachable", False)


@contextmanager
def secure_server(evals, name="127.0.0.1"):
    """Its CA's certificate is ca.pem in the workspace."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    evals.write("ca.pem", authority.cert_pem.bytes())
    with Server(context) as server:
        evals.models(m=server.model())
        evals.use_case(1)
        yield server


def test_a_private_ca_is_trusted_only_through_ssl_cert_file(evals, monkeypatch):
    with secure_server(evals) as server:
        assert "SSL_CERT_FILE" in evals.fails("run --use-case u", code="bad_certificate")["suggestion"]
        for unusable in ("missing.pem", "evals.yaml"):
            monkeypatch.setenv("SSL_CERT_FILE", unusable)
            assert unusable in evals.fails("run --use-case u", code="bad_certificate")["error"]
        assert not server.seen
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        assert evals("run --use-case u").run["score"] == 1


def test_a_certificate_for_another_name_is_refused_with_no_retry(evals, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    with secure_server(evals, "other.test") as server:
        done = evals("run --use-case u", status=1)
    assert (done.envelope["code"], server.seen) == ("bad_certificate", [])
    assert "retry" not in {event["event"] for event in done.events}


@contextmanager
def tunnel_to(server, status):
    """A proxy that answers CONNECT with `status`, and then leads to `server` alone."""
    heads = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
            self.wfile.write(f"HTTP/1.1 {status} Done\r\n\r\n".encode())
            with socket.create_connection(server.server_address) as far:
                other = {far: self.request, self.request: far}
                while status == 200 and (data := (ready := select.select([*other], [], [])[0][0]).recv(2**16)):
                    other[ready].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", heads
        finally:
            proxy.shutdown()


def test_https_is_tunnelled_and_the_proxy_sees_no_key(evals, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    monkeypatch.setenv("MY_KEY", "sk-0123456789")
    with secure_server(evals) as server:
        evals.models(m=server.model(api_key_env="MY_KEY"))
        with tunnel_to(server, 407) as (address, _):
            monkeypatch.setenv("HTTPS_PROXY", address)
            evals.fails("run --use-case u", code="invalid_proxy")
        with tunnel_to(server, 200) as (address, heads):
            monkeypatch.setenv("HTTPS_PROXY", address)
            assert evals("run --use-case u").run["score"] == 1
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{server.server_port} ")
    assert "sk-0123456789" not in heads[0]
    assert server.seen[0].headers["authorization"] == "Bearer sk-0123456789"


def test_a_mock_obeys_max_tokens_embeds_by_words_and_survives_a_runaway_rule(evals, monkeypatch):
    cut = call({"provider": "mock", "params": {"reply": "word " * 50, "max_tokens": 5}})
    assert (cut.finish_reason, cut.usage.output_tokens) == ("length", 5)
    one, same, other = call({"provider": "mock"}, Request([], embed=["a b", "B, a", "c"])).embeddings
    assert one == same != other
    monkeypatch.setattr("evalsweep.providers.simulated.REGEX_SECONDS", 0.01)
    runaway = {"provider": "mock", "params": {"rules": [{"when": "(a|aa)+$", "say": "x"}]}}
    with pytest.raises(CallError, match="ran for over"):
        call(runaway, Request([Message("user", "a" * 80 + "!")]))


@pytest.mark.parametrize(
    ("provider", "root", "cap"),
    [
        ("deepseek", "api.deepseek.com", "max_tokens"),
        ("mistral", "api.mistral.ai/v1", "max_tokens"),
        ("xai", "api.x.ai/v1", "max_completion_tokens"),
        ("together", "api.together.xyz/v1", "max_tokens"),
        ("fireworks", "api.fireworks.ai/inference/v1", "max_tokens"),
    ],
)
def test_vendors_that_speak_chat(service, server, provider, root, cap):
    built = service(f"{provider}:a/b")
    assert (str(built.url), built.key_name) == (f"https://{root}/chat/completions", f"{provider.upper()}_API_KEY")
    call(server.model(provider=provider, stream=True, params={"max_output_tokens": 5}))
    (seen,) = server.seen
    assert (seen.body[cap], "stream_options" in seen.body) == (5, provider != "mistral")
