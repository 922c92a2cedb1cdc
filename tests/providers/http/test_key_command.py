"""A model whose key is printed by a command."""

import json
from pathlib import Path

import pytest

from tests.support.batches import Batches
from tests.support.platforms import CAT
from tests.support.server import refusal
from tests.support.wires import answering, call, model

RUN = "run --use-case u"
COUNTING = "with open('runs', 'a') as runs:\n    runs.write('x')\n    print(f'made-up-token-{runs.tell()}')\n"
pytestmark = pytest.mark.usefixtures("evals")


@pytest.fixture
def commanded(evals, server):
    """The server as the model `m`, whose command prints another token each time."""
    evals.write("token.py.txt", COUNTING)
    evals.models(m=server.model(api_key_command="python token.py.txt"))
    evals.use_case(12)
    return server


def runs():
    return len(Path("runs").read_text()) if Path("runs").exists() else 0


def test_it_is_run_once_and_its_token_is_stored_nowhere(evals, commanded):
    commanded.respond = lambda request: request.headers["authorization"]
    done = evals(RUN)
    assert ({row["output"] for row in done.results}, runs()) == ({"Bearer ***"}, 1)
    assert not [path for path in evals.root.rglob("*") if path.is_file() and b"made-up-token-1" in path.read_bytes()]
    assert (evals(RUN).run["cached"], runs()) == (12, 1)


@pytest.mark.parametrize("status", [401, 403])
def test_it_is_run_again_once_for_all_the_calls_that_were_refused(evals, commanded, status):
    commanded.respond = lambda request: (
        refusal(status) if request.headers["authorization"].endswith("1") else request.prompt
    )
    assert (evals(f"{RUN} --concurrency 6").run["passed"], runs()) == (12, 2)


def test_each_token_that_expires_is_replaced(evals, commanded):
    def respond(request):
        uses = sum(seen.headers["authorization"] == request.headers["authorization"] for seen in commanded.seen)
        return refusal(401) if uses > 4 else request.prompt

    commanded.respond = respond
    assert (evals(f"{RUN} --concurrency 1").run["passed"], runs()) == (12, 3)


def test_a_new_token_that_is_refused_too_stops_the_model(evals, commanded):
    commanded.respond = lambda request: refusal(401, message=request.headers["authorization"])
    failed = evals.fails(RUN, code="auth_failed")
    assert ("api_key_command" in failed["suggestion"], "made-up" in str(failed), runs()) == (True, False, 2)


def test_only_a_call_runs_it_and_an_export_holds_only_its_digest(evals, commanded):
    for command in ("validate", f"{RUN} --dry-run", "doctor", "model list"):
        evals(command)
    assert runs() == 0
    assert (evals("doctor --ping").data["models"][0]["status"], runs()) == ("answered", 1)
    evals(RUN)
    evals("sweep export --id latest --output out.ndjson")
    assert "token.py" not in Path("out.ndjson").read_text()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("import sys; print('made-up-token'); sys.exit('Log in, made-up-token')", "status 1: Log in, ***"),
        ("", "must print a token"),
        ("print('Your token:\\nmade-up-token')", "must print a token"),
    ],
)
def test_a_command_that_fails_is_run_once_and_nothing_is_sent(evals, commanded, script, said):
    evals.write("token.py.txt", f"open('runs', 'a').write('x')\n{script}")
    failed = evals.fails(RUN, code="key_command_failed")
    assert (said in failed["error"], "made-up" in str(failed), runs(), commanded.seen) == (True, False, 1, [])


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"api_key_command": "no-such-program"}, "program_not_found"),
        ({"api_key_command": "echo a | cat"}, "invalid_model"),
        ({"api_key_command": "echo sk-made-up-0123456789"}, "key_not_allowed"),
        ({"api_key_command": "echo a", "api_key_env": "KEY"}, "invalid_config"),
        ({"api_key_command": "echo a", "provider": "mock"}, "invalid_config"),
        ({"region": "us-east-1"}, "invalid_config"),
    ],
)
def test_mistakes_are_found_before_any_call(evals, commanded, settings, code):
    evals.models(m=commanded.model(**settings))
    evals.fails(RUN, code=code)
    assert not commanded.seen


@pytest.mark.parametrize(
    ("wire", "provider", "token", "header"),
    [
        ("chat", "azure", "eyJa.b.c", "authorization"),
        ("chat", "azure", "0a" * 16, "api-key"),
        ("messages", "anthropic", "made-up", "x-api-key"),
        ("gemini", "gemini", "made-up", "x-goog-api-key"),
        ("gemini", "gemini", "ya29.made-up", "authorization"),
        ("gemini", "vertex", "made-up", "authorization"),
        ("gemini", "vertex", "AIza-made-up", "x-goog-api-key"),
    ],
)
def test_a_key_and_a_token_each_go_in_their_own_header(server, wire, provider, token, header):
    server.respond = answering(wire)
    Path("printed").write_text(json.dumps({"accessToken": token}, indent=2) if provider == "azure" else f"{token}\r\n")
    call(model(wire, server, provider=provider, api_key_command=[*CAT, "printed"]))
    sent = {name: value for name, value in server.seen[0].headers.items() if token in value}
    assert sent == {header: f"Bearer {token}" if header == "authorization" else token}


def test_it_serves_batch_jobs_and_adapters(evals, commanded):
    batches = Batches(commanded)
    commanded.respond = lambda request: (
        refusal(401) if request.headers["authorization"].endswith("1") else batches.respond(request)
    )
    assert (evals(f"{RUN} --batch").run["passed"], runs()) == (12, 2)
    commanded.respond = lambda request: refusal(401) if request.headers["authorization"].endswith("3") else request.body
    step = {"request": {"url": commanded.url, "json": {"text": "{{ prompt }}"}}}
    evals.write("adapters/app.yaml", json.dumps({"pipeline": [step], "output": "text"}))
    evals.models(m={"provider": "adapter", "adapter": "app", "api_key_command": "python token.py.txt"})
    assert (evals(RUN).run["passed"], runs()) == (12, 4)
