"""Holds Bedrock and Vertex to their official SDKs, on loopback and with made-up static credentials."""

import base64
import json
import socket
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from evalsweep.orchestrator.calls import pricing
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.http.service import Service
from evalsweep.providers.records import ImagePart, Message, ModelSpec, Request, TextPart, Tool, ToolCall, Usage
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.vendors import pinned
from evalsweep.providers.wires import converse, endings
from tests.support.platforms import CAT
from tests.support.server import Response
from tests.support.wires import BLOCKS, CONVERSE, CONVERSE_EVENTS, EXPECTED, answering, call, frame

pytestmark = pytest.mark.xdist_group("sdks")
CLAUDE = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-x-v1:0"
AWS = {
    "AWS_ACCESS_KEY_ID": "made-up-key-id",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_SESSION_TOKEN": "made-up-session",
}
TOKEN = "made-up-token"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "additionalProperties": False}


@pytest.fixture(autouse=True)
def only_loopback(evals, monkeypatch):
    connect, resolve = socket.socket.connect, socket.getaddrinfo

    def checked(host):
        if host != "127.0.0.1":
            pytest.fail(f"{host} is not this machine")
        return host

    monkeypatch.setattr(socket.socket, "connect", lambda self, to: connect(self, (checked(to[0]), to[1])))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **named: resolve(checked(host), *rest, **named))


@pytest.fixture
def bedrock(server, monkeypatch):
    """An entry for evals.yaml."""
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)
    server.respond = lambda request: frames(EVENTS) if request.path.endswith("stream") else CONVERSE
    return {"provider": "bedrock", "model": CLAUDE, "region": "eu-west-1", "base_url": server.url}


def frames(events):
    packed = b"".join(events)
    pieces = (packed[start : start + 7] for start in range(0, len(packed), 7))
    return Response(200, pieces, {"content-type": "application/vnd.amazon.eventstream"})


EVENTS = [frame(*event) for event in CONVERSE_EVENTS]


def aws_client(server):
    import botocore.auth
    import botocore.config
    import botocore.session

    config = botocore.config.Config(defaults_mode="legacy", retries={"max_attempts": 0})
    keys = {name.lower(): value for name, value in AWS.items()}
    session = botocore.session.Session()
    return closing(
        session.create_client("bedrock-runtime", "eu-west-1", endpoint_url=server.url, config=config, **keys)
    )


def test_converse_is_asked_and_read_as_botocore_does(server, bedrock, stream):
    params = {"max_tokens": 50, "top_p": 0.5, "stop": "END", "top_k": 3, "service_tier": "flex"}
    question = Message("user", [TextPart("Two?"), ImagePart("image/png", base64.b64encode(b"png").decode())])
    first = Request(
        [Message("system", "Be brief."), question], [Tool("look", "Looks.", CITY), Tool("wait")], CITY, multi_step=True
    )
    settings = bedrock | {"params": params, "stream": stream}
    reply = call(settings, first)
    assert (reply.text, reply.reasoning, reply.finish_reason, reply.usage) == (
        "Snow ☃",
        "Hmm.",
        "tool_calls",
        Usage(100, 50, 900),
    )
    assert reply.tool_calls == [ToolCall("look", {"city": "Oslo"}, "t"), ToolCall("wait", {}, "u")]
    results = [Message("tool", "Cold", tool_call_id="t"), Message("tool", "No", tool_call_id="u", is_error=True)]
    call(settings, replace(first, messages=[*first.messages, reply.as_message(), *results]))
    tools = [
        {"name": "look", "description": "Looks.", "inputSchema": {"json": CITY}},
        {"name": "wait", "inputSchema": {"json": {"type": "object", "properties": {}}}},
    ]
    schema = {"jsonSchema": {"name": "answer", "schema": json.dumps(CITY)}}
    asked = {
        "modelId": CLAUDE,
        "system": [{"text": "Be brief."}],
        "inferenceConfig": {"maxTokens": 50, "topP": 0.5, "stopSequences": ["END"]},
        "additionalModelRequestFields": {"top_k": 3},
        "serviceTier": {"type": "flex"},
        "toolConfig": {"tools": [{"toolSpec": tool} for tool in tools]},
        "outputConfig": {"textFormat": {"type": "json_schema", "structure": schema}},
    }
    turns = [{"role": "user", "content": [{"text": "Two?"}, {"image": {"format": "png", "source": {"bytes": b"png"}}}]}]
    answers = [
        {"toolResult": {"toolUseId": "t", "content": [{"text": "Cold"}]}},
        {"toolResult": {"toolUseId": "u", "content": [{"text": "No"}], "status": "error"}},
        {"cachePoint": {"type": "default"}},
    ]
    with aws_client(server) as client:
        turns += [client.converse(**asked, messages=turns)["output"]["message"], {"role": "user", "content": answers}]
        if stream:
            events = list(client.converse_stream(**asked, messages=turns)["stream"])
            assert (
                "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in events)
                == reply.text
            )
        else:
            client.converse(**asked, messages=turns)
        assert {stop_meaning(reason) for reason in client.meta.service_model.shape_for("StopReason").enum} == {
            *endings.USUAL,
            "no_answer",
        }
    ours, theirs = server.seen[1], server.seen[-1]
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    assert [is_signed(server, seen) for seen in (ours, theirs)] == [True, True]
    assert not is_signed(server, ours, secret="another")


def stop_meaning(reason):
    try:
        return converse.reply(CONVERSE | {"stopReason": reason}).finish_reason
    except CallError as error:
        return error.code


def is_signed(server, seen, secret=AWS["AWS_SECRET_ACCESS_KEY"]):
    """Checks a signature as the service would: against the request that arrived."""
    import botocore.auth
    import botocore.config
    import botocore.session
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    scope, names, signature = (part.partition("=")[2] for part in seen.headers["authorization"].split(", "))
    request = AWSRequest(
        seen.method, server.url + seen.path, {name: seen.headers[name] for name in names.split(";")}, seen.raw
    )
    request.context["timestamp"] = seen.headers["x-amz-date"]
    signer = botocore.auth.SigV4Auth(Credentials("", secret), "bedrock", "eu-west-1")
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    has_session = seen.headers["x-amz-security-token"] == AWS["AWS_SESSION_TOKEN"]
    return has_session and scope.startswith(AWS["AWS_ACCESS_KEY_ID"]) and signature == expected


def test_bedrock_takes_a_bearer_token_with_no_library_and_a_commands_credentials(server, bedrock, monkeypatch):
    for name in AWS:
        monkeypatch.delenv(name)
    Path("keys.json").write_text(
        json.dumps(dict(zip(("AccessKeyId", "SecretAccessKey", "SessionToken"), AWS.values(), strict=True)))
    )
    exported = bedrock | {"api_key_command": [*CAT, "keys.json"]}
    call(exported)
    assert is_signed(server, server.seen[0])
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(CallError, match="extra `aws`"):
        call(exported)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", TOKEN)
    call(bedrock)
    assert server.seen[-1].headers["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize(
    ("response", "fault", "code"),
    [
        (Response(400, {"message": "The provided model identifier is invalid."}), Fault.REFUSED, "model_not_found"),
        (Response(400, {"message": "Input is too long for requested model."}), Fault.REJECTED, "request_too_large"),
        (Response(403, {"Message": f"Bad signature for {AWS}"}), Fault.REFUSED, "auth_failed"),
        (Response(424, {"message": "The model failed."}), Fault.TRANSIENT, "server_error"),
        (
            [*EVENTS[:3], frame("throttlingException", {"message": "Slow"}, "exception")],
            Fault.THROTTLED,
            "rate_limited",
        ),
        (EVENTS[:-2], Fault.TRANSIENT, "connection_lost"),
        ([one.replace(b"Snow", b"Slow") for one in EVENTS], Fault.TRANSIENT, "bad_reply"),
    ],
)
def test_bedrocks_errors(server, bedrock, response, fault, code):
    server.respond = lambda request: frames(response) if isinstance(response, list) else response
    with pytest.raises(CallError) as raised:
        call(bedrock | {"stream": True})
    assert (raised.value.fault, raised.value.code, "made-up" in raised.value.message) == (fault, code, False)


def test_a_cases_history_fits_converse():
    calls = [ToolCall("look", "{cut", "a")]
    history = [
        Message("user", "Hi"),
        Message("assistant", " ", calls),
        Message("tool", "No", is_error=True),
        Message("user", "So?"),
    ]
    body = converse.body(ModelSpec(provider="bedrock", model="meta.llama"), Request(history, multi_step=True))
    assert [turn["content"] for turn in body["messages"][1:]] == [
        [{"toolUse": {"toolUseId": "a", "name": "look", "input": {"invalid_arguments": "{cut"}}}],
        [{"toolResult": {"toolUseId": "a", "content": [{"text": "Error: No"}]}}, {"text": "So?"}],
    ]
    assert [tool["toolSpec"]["name"] for tool in body["toolConfig"]["tools"]] == ["look"]


def test_gemini_on_vertex_is_asked_as_its_sdk_does(server, monkeypatch, stream):
    from google import genai
    from google.oauth2.credentials import Credentials as GoogleToken

    server.respond = answering("gemini")
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN)
    place = {"project": "p", "location": "europe-west4"}
    settings = {"provider": "vertex", "model": "gemini-x", "base_url": server.url, "stream": stream, **place}
    assert replace(call(settings | {"params": {"max_tokens": 5, "labels": {"a": "b"}}}), ttft_ms=None) == EXPECTED
    options = {"base_url": server.url, "api_version": "v1"}
    with genai.Client(vertexai=True, credentials=GoogleToken(TOKEN), http_options=options, **place) as client:
        asked = {"model": "gemini-x", "contents": "hi", "config": {"max_output_tokens": 5, "labels": {"a": "b"}}}
        list(client.models.generate_content_stream(**asked)) if stream else client.models.generate_content(**asked)
    ours, theirs = ((seen.path, seen.body, seen.headers["authorization"]) for seen in server.seen)
    assert ours == theirs


def test_claude_on_vertex_is_asked_as_its_sdk_does(server, monkeypatch, stream):
    import anthropic

    server.respond = answering("messages")
    for name, value in {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "us-east5", "MINE": TOKEN}.items():
        monkeypatch.setenv(name, value)
    settings = {
        "provider": "vertex",
        "model": "claude-x@1",
        "base_url": server.url,
        "api_key_env": "MINE",
        "stream": stream,
    }
    assert replace(call(settings), ttft_ms=None) == EXPECTED
    with anthropic.AnthropicVertex(
        region="us-east5", project_id="p", access_token=TOKEN, base_url=f"{server.url}/v1"
    ) as client:
        asked = {"model": "claude-x@1", "max_tokens": 4096, "messages": [{"role": "user", "content": "hi"}]}
        version = {"anthropic_version": "vertex-2023-10-16"}
        list(client.messages.create(**asked, extra_body=version, **{"stream": True} if stream else {}))
    ours, theirs = ((seen.path, seen.body, seen.headers["authorization"]) for seen in server.seen)
    assert ours == theirs
    call(settings, Request([Message("user", "hi")], multi_step=True))
    assert server.seen[-1].body["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}


def built(**settings):
    """Making a `Service` contacts nothing."""
    keys = Keys(Path.cwd())
    return Service(pinned("m", ModelSpec(**settings), keys), keys)


@pytest.mark.parametrize("location", ["global", "us", "eu", "asia-east1"])
def test_vertexs_hosts_are_its_sdks(monkeypatch, location):
    import anthropic

    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN)
    service = built(provider="vertex", model="claude-x", project="p", location=location)
    with anthropic.AnthropicVertex(region=location, project_id="p", access_token=TOKEN) as client:
        assert str(service.url).startswith(f"{client.base_url}projects/p/locations/{location}/")
    assert service.headers["authorization"] == f"Bearer {TOKEN}"


def test_an_api_key_serves_gemini_alone_and_needs_no_project(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", TOKEN)
    service = built(provider="vertex", model="gemini-x")
    assert str(service.url) == "https://aiplatform.googleapis.com/v1/publishers/google/models/gemini-x:generateContent"
    assert service.headers["x-goog-api-key"] == TOKEN
    with pytest.raises(CallError, match="No credentials"):
        built(provider="vertex", model="claude-x", project="p")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"provider": "bedrock"}, "no valid region"),
        ({"provider": "bedrock", "region": "other.test/"}, "no valid region"),
        ({"provider": "bedrock", "region": "us-east-1"}, "No credentials"),
        ({"provider": "vertex", "location": "other.test/"}, "no valid location"),
        ({"provider": "vertex", "api_key_command": CAT}, "no project"),
    ],
)
def test_what_a_cloud_model_lacks_is_named(settings, said):
    with pytest.raises(CallError, match=said):
        built(**settings)


def test_aws_credentials_go_only_to_bedrock(bedrock):
    assert (
        built(provider="bedrock", base_url="https://bedrock-runtime.us-west-2.amazonaws.com").spec.region == "us-west-2"
    )
    assert built(provider="bedrock", region="us-west-2").key_name == "AWS_ACCESS_KEY_ID"
    for host in ("gateway.test", "bedrock-runtime.s3.amazonaws.com"):
        assert built(provider="bedrock", region="us-west-2", base_url=f"https://{host}").key_name is None


def test_the_clouds_have_list_prices_where_those_hold_and_their_caps_bound_the_cost(evals):
    def price(**settings):
        return pricing.listed_price(pinned("m", ModelSpec(**settings), Keys(evals.root)))

    sonnet = {"provider": "bedrock", "model": "us.anthropic.claude-sonnet-4-5-20250929-v1:0"}
    flash = {"provider": "vertex", "model": "gemini-2.5-flash", "project": "p"}
    assert all([price(**sonnet, region="us-east-1"), price(**flash)])
    assert not any([price(**sonnet, region="sa-east-1"), price(**flash, location="europe-west4")])
    assert pricing.output_bound(ModelSpec(**sonnet, params={"inferenceConfig": {"maxTokens": 7}})) == 7
    assert pricing.output_bound(ModelSpec(provider="vertex", model="claude-x")) == 4096
    assert pricing.output_bound(ModelSpec(provider="xai", model="grok-4", params={"max_tokens": 7})) is None


def test_a_tool_loop_runs_on_bedrock(evals, server, bedrock):
    def respond(request):
        results = [block["toolResult"] for block in request.body["messages"][-1]["content"] if "toolResult" in block]
        answer = (
            {"output": {"message": {"content": results[0]["content"]}}, "stopReason": "end_turn"} if results else {}
        )
        return CONVERSE | answer

    server.respond = respond
    evals.models(m=bedrock)
    tools = [{"name": "look", "parameters": CITY, "returns": "Cold in {{ city }}"}, {"name": "wait", "returns": "ok"}]
    evals.use_case([{"input": "Weather?", "expected": "Cold in Oslo"}], tools=tools)
    assert evals("run --use-case u").run["passed"] == 1
    assert server.seen[1].body["messages"][1]["content"] == BLOCKS
