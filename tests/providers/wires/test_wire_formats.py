"""Holds what we send and read to the vendors' own SDKs, both talking to one server on loopback."""

import base64
import json

import msgspec
import pytest
from msgspec.structs import replace
from pydantic import BaseModel

from evalsweep.providers.errors import CallError
from evalsweep.providers.records import Message, Request, Tool, ToolCall
from evalsweep.providers.wires import schemas
from tests.support.wires import BODIES, EXPECTED, KEY, WIRES, answering, assert_fits, call, model

PNG = b"\x89PNG\r\n\x1a\n"
IMAGE = base64.b64encode(PNG).decode()
DATA_URL = f"data:image/png;base64,{IMAGE}"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CLOSED = CITY | {"additionalProperties": False}
SYSTEM = {"role": "system", "content": "Be brief."}
TURNS = [{"role": "user", "content": "One?"}, {"role": "assistant", "content": "Yes."}]
LOOK = {"name": "look", "description": "Looks."}
LAST = [{"type": "text", "text": "Two?"}, {"type": "image", "media_type": "image/png", "data": IMAGE}]
RICH = Request(
    msgspec.convert([SYSTEM, *TURNS, {"role": "user", "content": LAST}], list[Message]),
    [Tool(**LOOK, parameters=CITY)],
    CLOSED,
)
PARAMS = {"max_tokens": 50, "top_p": 0.5, "stop": "END"}


pytestmark = [pytest.mark.usefixtures("vendor_keys"), pytest.mark.xdist_group("sdks")]


def assert_sent_alike(server, header, read=lambda body: body):
    ours, theirs = server.seen
    assert (ours.method, ours.path, read(ours.body)) == (theirs.method, theirs.path, read(theirs.body))
    # Anthropic takes the key in either header, and its SDK has moved to the bearer token.
    assert ours.headers[header] == (theirs.headers.get(header) or theirs.headers["authorization"].split()[1])


def test_chat(server, stream):
    import openai
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import CompletionCreateParams

    server.respond = answering("chat")
    reply = call(model("chat", server, params=PARAMS, stream=stream), RICH)
    last = [LAST[0], {"type": "image_url", "image_url": {"url": DATA_URL}}]
    asked = {
        "model": "m",
        "messages": [SYSTEM, *TURNS, {"role": "user", "content": last}],
        "tools": [{"type": "function", "function": LOOK | {"parameters": CITY}}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": CLOSED, "strict": True}},
        "max_completion_tokens": 50,
        "top_p": 0.5,
        "stop": "END",
    }
    with openai.OpenAI(base_url=f"{server.url}/v1", _strict_response_validation=True) as client:
        if stream:
            state = ChatCompletionStreamState()
            for piece in client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(piece)
            theirs = state.current_completion_snapshot
        else:
            theirs = client.chat.completions.create(**asked)
    assert_sent_alike(server, "authorization")
    assert_fits(CompletionCreateParams, server.seen[0].body)
    message, usage = theirs.choices[0].message, theirs.usage
    assert (reply.text, reply.finish_reason) == (message.content, theirs.choices[0].finish_reason)
    assert reply.tool_calls == [
        ToolCall(c.function.name, json.loads(c.function.arguments), c.id) for c in message.tool_calls
    ]
    assert (reply.usage.all_input, reply.usage.all_output) == (usage.prompt_tokens, usage.completion_tokens)


def test_responses(server, stream):
    import openai
    from openai.types.responses import ResponseCreateParams

    server.respond = answering("responses")
    reply = call(model("responses", server, params={"max_tokens": 50, "reasoning_effort": "low"}, stream=stream), RICH)
    last = [{"type": "input_text", "text": "Two?"}, {"type": "input_image", "image_url": DATA_URL, "detail": "auto"}]
    asked = {
        "model": "m",
        "instructions": "Be brief.",
        "input": [turn | {"type": "message"} for turn in [*TURNS, {"role": "user", "content": last}]],
        "tools": [{"type": "function", **LOOK, "parameters": CITY, "strict": False}],
        "text": {"format": {"type": "json_schema", "name": "answer", "schema": CLOSED, "strict": True}},
        "max_output_tokens": 50,
        "reasoning": {"effort": "low"},
        "store": False,
    }
    with openai.OpenAI(base_url=f"{server.url}/v1", _strict_response_validation=True) as client:
        if stream:
            with client.responses.stream(**asked) as events:
                theirs = events.get_final_response()
        else:
            theirs = client.responses.create(**asked)
    assert_sent_alike(server, "authorization")
    assert_fits(ResponseCreateParams, server.seen[0].body)
    assert (reply.text, reply.reasoning) == (theirs.output_text, theirs.output[0].summary[0].text)
    assert reply.tool_calls == [
        ToolCall(theirs.output[2].name, json.loads(theirs.output[2].arguments), theirs.output[2].call_id)
    ]
    assert (reply.usage.all_input, reply.usage.all_output) == (theirs.usage.input_tokens, theirs.usage.output_tokens)


def test_messages(server, stream):
    import anthropic
    from anthropic.types import MessageCreateParams

    server.respond = answering("messages")
    reply = call(model("messages", server, params={"max_tokens": 50, "stop": "END"}, stream=stream), RICH)
    last = [LAST[0], {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}]
    asked = {
        "model": "m",
        "system": "Be brief.",
        "messages": [*TURNS, {"role": "user", "content": last}],
        "tools": [LOOK | {"input_schema": CITY}],
        "output_config": {"format": {"type": "json_schema", "schema": anthropic.transform_schema(CITY)}},
        "max_tokens": 50,
        "stop_sequences": ["END"],
    }
    with anthropic.Anthropic(base_url=server.url, _strict_response_validation=True) as client:
        if stream:
            with client.messages.stream(**asked) as events:
                theirs = events.get_final_message()
        else:
            theirs = client.messages.create(**asked)
    ours = server.seen[0]
    assert_sent_alike(server, "x-api-key")
    assert_fits(MessageCreateParams, ours.body)
    assert ours.headers["anthropic-version"] == "2023-06-01"
    thinking, text, use = theirs.content
    assert (reply.reasoning, reply.text) == (thinking.thinking, text.text)
    assert reply.tool_calls == [ToolCall(use.name, use.input, use.id)]
    assert (reply.usage.input_tokens, reply.usage.all_output) == (theirs.usage.input_tokens, theirs.usage.output_tokens)


def test_gemini(server, stream):
    from google import genai
    from google.genai import types

    server.respond = answering("gemini")
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}]
    reply = call(model("gemini", server, params=PARAMS | {"safety_settings": safety}, stream=stream), RICH)
    picture = types.Part.from_bytes(data=PNG, mime_type="image/png")
    asked = {
        "model": "m",
        "contents": [types.UserContent("One?"), types.ModelContent("Yes."), types.UserContent(["Two?", picture])],
        "config": types.GenerateContentConfig(
            system_instruction=types.Content(parts=[types.Part(text="Be brief.")]),
            tools=[types.Tool(function_declarations=[types.FunctionDeclaration(**LOOK, parameters_json_schema=CITY)])],
            response_mime_type="application/json",
            response_json_schema=CLOSED,
            safety_settings=safety,
            max_output_tokens=50,
            top_p=0.5,
            stop_sequences=["END"],
        ),
    }
    with genai.Client(api_key=KEY, http_options={"base_url": server.url, "api_version": "v1beta"}) as client:
        pieces = (
            [*client.models.generate_content_stream(**asked)] if stream else [client.models.generate_content(**asked)]
        )

    def camel(body):  # the API takes either spelling, and the SDK mixes them
        written = json.dumps(body).replace("parameters_json_schema", "parametersJsonSchema")
        return json.loads(written.replace("mime_type", "mimeType"))

    assert_sent_alike(server, "x-goog-api-key", camel)
    parts, usage = [part for piece in pieces for part in piece.parts], pieces[-1].usage_metadata
    assert reply.text == "".join(part.text or "" for part in parts if not part.thought)
    assert reply.tool_calls == [ToolCall(one.name, one.args, one.id) for one in pieces[-1].function_calls]
    assert reply.usage.all_input + reply.usage.all_output == usage.total_token_count


@pytest.mark.parametrize("api", ["chat", "responses", "embeddings"])
def test_azure_with_an_api_version(server, monkeypatch, api):
    import openai

    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.url}/")
    monkeypatch.setenv("OPENAI_API_VERSION", "2025-04-01-preview")
    server.respond = lambda request: BODIES.get(api) or {"data": [{"index": 0, "embedding": [1.0]}]}
    request = Request([], embed=["a"]) if api == "embeddings" else Request([Message(**TURNS[0])])
    call({"provider": "azure", "model": "mine", "api": api.replace("embeddings", "chat")}, request)
    with openai.AzureOpenAI() as client:
        if api == "chat":
            client.chat.completions.create(model="mine", messages=TURNS[:1])
        elif api == "responses":
            client.responses.create(model="mine", input=[TURNS[0] | {"type": "message"}], store=False)
        else:
            client.embeddings.create(model="mine", input=["a"])
    assert_sent_alike(server, "api-key", lambda body: body | {"encoding_format": None})
    assert "authorization" not in server.seen[0].headers


def test_openai_embeddings_come_back_in_the_order_asked(server):
    import openai

    rows = [{"index": 1, "embedding": [0, 1]}, {"index": 0, "embedding": [1, 0.5]}]
    server.respond = lambda request: {"data": rows, "usage": {"prompt_tokens": 4}}
    settings = model("chat", server, params={"dimensions": 2, "max_tokens": 9}, stream=True)
    reply = call(settings, Request([], embed=["a", "b"]))
    with openai.OpenAI(base_url=f"{server.url}/v1") as client:
        client.embeddings.create(model="m", input=["a", "b"], dimensions=2)
    assert_sent_alike(server, "authorization", lambda body: body | {"encoding_format": None})
    assert (reply.embeddings, reply.usage.input_tokens) == ([[1, 0.5], [0, 1]], 4)


def test_gemini_embeddings(server):
    from google import genai
    from google.genai import types

    server.respond = lambda request: {"embeddings": [{"values": [1, 0.5]}, {"values": [0, 1]}]}
    reply = call(model("gemini", server), Request([], embed=["a", "b"]))
    with genai.Client(api_key=KEY, http_options={"base_url": server.url, "api_version": "v1beta"}) as client:
        theirs = client.models.embed_content(model="m", contents=[types.Content(parts=[{"text": t}]) for t in "ab"])
    assert_sent_alike(server, "x-goog-api-key")
    assert reply.embeddings == [row.values for row in theirs.embeddings]


@pytest.mark.parametrize("vectors", [[[1]], [[1], [1, 2]], [[], []], [["1"], [2]], [[float("nan")], [2]]])
def test_embeddings_that_cannot_be_compared_are_an_error(server, vectors):
    server.respond = lambda request: {"data": [{"embedding": vector} for vector in vectors]}
    with pytest.raises(CallError, match="not in the chat format"):
        call(model("chat", server), Request([], embed=["a", "b"]))


@pytest.mark.parametrize("wire", WIRES)
def test_every_format_gives_the_same_reply(server, wire, stream):
    server.respond = answering(wire)
    reply = call(model(wire, server, stream=stream))
    assert (reply.ttft_ms is not None) == stream
    assert replace(reply, ttft_ms=None) == EXPECTED


class Stop(BaseModel):
    city: str
    minimum: int | None


class Trip(BaseModel):
    stops: list[Stop]


def test_strict_mode_is_asked_for_only_where_openai_would_grant_it():
    import openai

    theirs = openai.pydantic_function_tool(Trip)["function"]["parameters"]
    assert schemas.for_openai(theirs)["strict"] is True
    optional, nested = CLOSED | {"required": []}, CLOSED | {"properties": {"city": CITY}}
    for loose in (Trip.model_json_schema(), CITY, optional, nested, CLOSED | {"not": {}}, {"type": "string"}):
        assert schemas.for_openai(loose) == {"name": "answer", "schema": loose, "strict": False}


def test_a_schema_is_fitted_to_anthropic_as_its_sdk_does():
    import anthropic

    assert schemas.for_anthropic(Trip.model_json_schema()) == anthropic.transform_schema(Trip)
    bounded = {"type": "number", "description": "A score.", "minimum": 0}
    assert schemas.for_anthropic(bounded) == {"type": "number", "description": 'A score. {"minimum": 0}'}
    assert schemas.for_anthropic(bounded).keys() == anthropic.transform_schema(bounded).keys()
