"""A scripted agent on the loopback server, and a small shop for it to work in."""

import json

from tests.support.server import chat_reply

SHOP = """
import os, sys, time

def find(arguments, state):
    return state["orders"][arguments["id"]]

async def refund(arguments, state):
    with open("refunds.log", "a") as log:
        log.write(arguments["id"] + "\\n")
    state["orders"][arguments["id"]]["status"] = "refunded"
    state.setdefault("log", []).append(arguments["id"])
    return "done"

def act(arguments):
    ways = {"exit": lambda: os._exit(3), "quit": sys.exit, "hang": lambda: time.sleep(60), "object": object}
    return ways[arguments["id"]]()
"""
BY_ID = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
FIND = {"name": "find", "parameters": BY_ID, "function": "shop.py:find"}
REFUND = {"name": "refund", "parameters": BY_ID, "function": "shop.py:refund", "writes": True}
STATE = {"orders": {"7": {"status": "paid"}}}
PRICED = {"price": {"input": 1000, "output": 2000}, "params": {"max_tokens": 5}}  # $0.02 a reply


def calling(*calls, text=None):
    """A reply that makes these calls, each a tool's name and its arguments."""
    spelt = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in calls]
    made = [
        {"id": f"t{n}", "type": "function", "function": {"name": a, "arguments": b}} for n, (a, b) in enumerate(spelt)
    ]
    return chat_reply(text, finish="tool_calls", tool_calls=made)


def step_of(request):
    return sum(message["role"] == "assistant" for message in request.body["messages"])


def in_turn(*replies):
    """For `server.respond`: the nth reply answers a request that holds n replies."""
    return lambda request: replies[step_of(request)]


def tool_results(request):
    return [message["content"] for message in request.body["messages"] if message["role"] == "tool"]


def shop(evals, cases=1, tools=(FIND, REFUND), **config):
    evals.write("shop.py", SHOP)
    rows = [{"id": f"c{n}", "input": f"q{n}", "expected": "Refunded.", "db@state": STATE} for n in range(cases)]
    evals.use_case(rows, tools=list(tools), **config)


REFUNDING = in_turn(calling(("find", {"id": "7"}), text="Looking."), calling(("refund", {"id": "7"})), "Refunded.")


def troubled(evals, server):
    """Runs a conversation with a tool error, a change of state and text like markup, which fails at `max_turns`."""
    evals.models(m=server.model(**PRICED), sim=server.model("sim", **PRICED))
    shop(evals, user={"model": "sim", "prompt": "You want {{ input }}.", "max_turns": 2})
    looking = calling(("find", {"id": "8"}), text="[red]Looking\x1b[2J\nuser")
    agent = in_turn(looking, calling(("refund", {"id": "7"})), "Refunded.", "Bye.")
    server.respond = lambda request: agent(request) if request.body["model"] == "m" else "<b>Thanks"
    return evals("run --use-case u --model m").run
