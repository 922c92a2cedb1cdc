"""`evals mcp`, driven by the official SDK's client."""

import io
import json
import os
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from evalsweep.cli.agent import bounds
from tests.support.driver import PROGRAM, until
from tests.support.platforms import WINDOWS


@asynccontextmanager
async def connected(evals):
    """Started outside the workspace, as a desktop client would."""
    from mcp import Client, StdioServerParameters

    args = ["mcp", "--workspace", evals.root.name]
    server = StdioServerParameters(command=PROGRAM, args=args, cwd=evals.root.parent, env=dict(os.environ))
    async with Client(server) as client:
        yield client


async def ask(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    (content,) = result.content
    assert len(content.text.encode()) <= bounds.MOST_BYTES
    envelope = json.loads(content.text)
    assert result.is_error is not envelope["ok"]
    return envelope


@pytest.mark.xdist_group("mcp")
async def test_an_agent_finds_a_command_runs_it_and_repairs_a_mistake(evals):
    evals.use_case(
        [{"id": f"c{n}", "input": "é" * 500, "expected": "x"} for n in range(300)] + [{"input": "no golden"}]
    )
    async with connected(evals) as client:
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["search", "describe", "evals"]
        assert "--fast" in (await ask(client, "search", words="--quick check"))["data"][0]["example"]
        assert (await ask(client, "describe", command="run"))["data"]["spends"] is True

        wrong = await ask(client, "evals", args=["run", "--use-case", "uu", "--model", "echo"])
        assert (wrong["code"], wrong["exit"], wrong["alternatives"]) == ("use_case_not_found", 1, ["u"])
        ran = await ask(client, "evals", args=["evals", "run", "--use-case", "u", "--model", "echo"])
        assert (ran["data"]["runs"][0]["failed"], "clipped" in ran) == (300, False)
        assert "no golden" in ran["warnings"][0]
        rows = await ask(client, "evals", args=["query", "results", "--run", "latest", "--all"])
        assert (rows["clipped"], rows["total"], rows["data"][0]["case"]) == (True, 301, "c0")

        # Neither of these may wait for the protocol's own input.
        update = ["golden", "update", "--test-id", "c0", "--file", "-"]
        await ask(client, "evals", args=update)
        assert (await ask(client, "evals", args=["use-case", "delete", "--name", "u"]))[
            "code"
        ] == "confirmation_required"
        await ask(client, "evals", args=update, stdin="naïve 🙂")
        assert (evals.root / "use-cases/u/golden/c0.md").read_text(encoding="utf-8").strip() == "naïve 🙂"

        evals.write("more.csv", "id,input\nnew,hello\n")
        assert (await ask(client, "evals", args=["test-case", "add", "--file", "more.csv"]))["data"]["ids"] == ["new"]


@pytest.mark.xdist_group("mcp")
async def test_a_cancelled_call_stops_its_sweep_gently(evals, served):
    def respond(request):
        served.closing.wait(0.2)
        return request.prompt

    served.respond = respond
    evals.use_case(500)
    async with connected(evals) as client:
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "evals", {"args": ["run", "--use-case", "u", "--concurrency", "1"]})
            await anyio.to_thread.run_sync(until, lambda: served.seen)
            calls.cancel_scope.cancel()
        ended = await ask(client, "evals", args=["sweep", "wait", "--timeout", "60"])
    assert (ended["code"], ended["exit"]) == ("interrupted", 2 if WINDOWS else 143)
    if not WINDOWS:  # where it can only be killed, which loses the call in flight
        assert ended["data"]["runs"][0]["passed"] == len(served.seen)


def test_long_text_and_data_that_cannot_be_shortened_stay_within_the_bound():
    text = bounds.answer(io.BytesIO("é,é\n".encode() * 9000), io.BytesIO(), 0)
    assert len(text.encode()) <= bounds.MOST_BYTES
    assert text.endswith(f"[{bounds.ADVICE}]")
    wide = {"ok": True, "action": "x", "data": {f"key-{n}": n for n in range(9000)}, "next": "evals x --offset 9000"}
    cut = json.loads(bounds.answer(io.BytesIO(json.dumps(wide).encode()), io.BytesIO(), 0))
    assert cut == {"ok": True, "action": "x", "data": None, "exit": 0, "clipped": True, "note": bounds.ADVICE}


def test_without_the_extra_the_error_says_how_to_install_it(evals, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "[mcp]" in evals.fails("mcp", code="missing_extra")["suggestion"]
