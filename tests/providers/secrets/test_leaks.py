"""Everything that can repeat a key does so, and then the key is looked for in all that was written or served."""

import html
import json
import sys

import pytest

from tests.support.agents import calling, in_turn
from tests.support.driver import Driver, needs_node

TRACE = "7d6c5b4a"  # in every secret, however it is escaped
DOTENV = f"MY_KEY=model/9f8e+{TRACE}\nDB_TOKEN=tool/9f8e+{TRACE}\nDB_URL=postgres://app:pw9f8e{TRACE}@db/shop\n"
PASTED = f"sk-proj-9f8e{TRACE}ABCDEF"
CODE = """
import os
SECRET = os.environ["DB_TOKEN"] + " " + os.environ["DB_URL"]

def rows():
    print(SECRET)
    for number in range(12):
        yield {"id": number, "input": f"q{number} {SECRET}", "expected": "a", "note@meta": SECRET}

def look(arguments, state):
    print(SECRET)
    state[SECRET] = SECRET
    return {SECRET: [SECRET]}

def fail(arguments):
    raise ValueError(SECRET)

def change(output, case):
    return SECRET

def score(output, case):
    print(SECRET)
    return {SECRET: {"score": 0, "reason": SECRET}}
"""
SCRIPT = """
const secret = process.env.DB_TOKEN;
export const call = () => (console.log(secret), { output: secret, context: [secret], metadata: secret, [secret]: 1 });
export const score = () => { console.error(secret); throw new Error(secret); };
"""
SERVER = """
import json, os, sys
SECRET = os.environ["DB_TOKEN"]
print(SECRET, file=sys.stderr)
for line in sys.stdin:
    message = json.loads(line)
    version = (message.get("params") or {}).get("protocolVersion")
    tool = {"name": "served", "description": SECRET, "inputSchema": {"type": "object", "title": SECRET}}
    result = {
        "initialize": {"protocolVersion": version, "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": SECRET}]},
    }.get(message["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": SECRET}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


class Watched(Driver):
    """Keeps all that the commands printed."""

    def __init__(self, evals):
        super().__init__(evals.root)
        self.own, self.shown = set(evals.files()), {}

    def __call__(self, line, **options):
        done = super().__call__(line, "--verbose", **options)
        self.shown[line] = done.out + done.err
        return done

    def leaks(self):
        written = {name: content for name, content in self.files().items() if name not in self.own}
        places = self.shown | {name: content.decode(errors="replace") for name, content in written.items()}
        return [name for name, text in places.items() if TRACE in text]


def echoing(server):
    def respond(request):
        key, model = request.headers["authorization"], request.body["model"]
        if model == "m" and "tools" in request.body:
            calls = calling(("look", {"a": key}), ("fail", {}), ("served", {}), (key, {}), text=key)
            return in_turn(calls | {"service_tier": key}, key, key)(request)
        return {"judge": json.dumps({"reason": key, "pass": False}), "writer": f"```\n{key} {{{{ input }}}}\n```"}.get(
            model, key
        )

    server.respond = respond
    return {name: server.model(name, api_key_env="MY_KEY") for name in ("m", "judge", "user", "writer")}


def test_a_trial_of_many_steps_leaves_no_key_anywhere(evals, server, viewer):
    for name, content in {".env": DOTENV, "own.py": CODE, "server.py": SERVER}.items():
        evals.write(name, content)
    evals.models(**echoing(server))
    one_process = {"concurrency": 1}
    evals.use_case(
        [],
        sources=[{"function": "own.py:rows"}],
        tools=[
            {"name": "look", "function": "own.py:look", "retrieves": True, **one_process},
            {"name": "fail", "function": "own.py:fail", **one_process},
            {"mcp": {"command": [sys.executable, "server.py"], "shared": True}},
        ],
        user={"model": "user", "prompt": "Ask.", "max_turns": 2},
        transforms={"change": "own.py:change"},
        scorers=[
            {"type": "judge", "model": "judge", "preset": "faithfulness"},
            {"type": "exact", "transform": "change"},
            {"type": "python", "function": "own.py:score", **one_process},
        ],
        metrics=["pass_rate"],
    )
    watched = Watched(evals)
    run = watched("run --use-case u --model m --limit 2 --output out.json").run
    assert run["failed"] == 2
    for line in (
        "query results --run latest --fields messages,state,context,metadata,scores",
        "label sample --run latest --count 2 --output sheet.csv",
        "label add --run latest --test-case 0 --label pass --by ann",
        "compare labels --run latest --cases",
        "baseline set --run latest --name main --partial",
        "sweep export --id latest --output sweep.ndjson",
        "sweep logs --id latest",
        *(f"report --sweep latest --output report.{kind}" for kind in ("html", "md", "xml", "csv")),
    ):
        watched(line)
    asked = {"runs": run["id"], "use_case": "u", "case": "0", "rows": "0,1", "run": run["id"], "by": "ann"}
    for path in ("/", "/compare", "/agreement", "/api/case", "/api/rows", "/api/blind"):
        status, watched.shown[path] = viewer.request(viewer.target(path, **asked))
        assert status == 200
    assert html.unescape(watched.shown["/api/case"]).count("***") > 10
    assert watched.leaks() == []
    assert not any(TRACE in request.raw.decode() for request in server.seen)


def test_a_search_for_a_prompt_leaves_no_key_anywhere(evals, server):
    evals.write(".env", DOTENV)
    evals.models(**echoing(server))
    evals.use_case(20)
    watched = Watched(evals)
    watched("prompt optimize --use-case u --model m --reflect-with writer --version v2 --max-calls 60 --force")
    assert any(request.body["model"] == "writer" for request in server.seen)
    assert watched.leaks() == []


@needs_node
def test_javascript_leaves_no_key_anywhere(evals):
    evals.write(".env", DOTENV)
    evals.write("own.mjs", SCRIPT)
    evals.models(m={"provider": "javascript", "function": "own.mjs:call", "cache": True})
    evals.use_case(1, scorers=[{"type": "javascript", "function": "own.mjs:score"}])
    watched = Watched(evals)
    assert watched("run --use-case u --model m", status=None).results[0]["output"] == "***"
    assert "***" in watched("scorer test --use-case u --run latest", status=None).out
    assert watched.leaks() == []


@pytest.mark.parametrize(
    "command",
    [
        "docker run -e GITHUB_PERSONAL_ACCESS_TOKEN ghcr.io/github/github-mcp-server2",
        "sh -c 'server --api-key $MY_API_KEY_2 --private-key ./keys/2026.pem'",
    ],
)
def test_a_command_that_only_names_its_key_is_taken(evals, command):
    evals.use_case(1, tools=[{"mcp": {"command": command}}])
    evals("use-case show --name u")


@pytest.mark.parametrize(
    "config",
    [
        {"tools": [{"mcp": {"command": ["python", "server.py", "--token", PASTED]}}]},
        {"tools": [{"mcp": {"command": f"env API_KEY=9f8e{TRACE}ABCDEF python server.py"}}]},
        {"grid": {"params": {"api_key": [PASTED]}}},
    ],
)
def test_a_key_that_is_typed_into_a_use_case_is_refused(evals, served, config):
    evals.write("server.py", "")
    evals.use_case(1, **config)
    watched = Watched(evals)
    assert watched("run --use-case u --model m", status=1).envelope["code"] == "key_not_allowed"
    assert watched.leaks() == []
