"""Holds the importer to promptfoo itself. Both run a suite against one loopback service, which keeps their requests.

With `promptfoo` on PATH, `python -m tests.support.promptfoo [SUITE...]` records its verdicts for the suites in
tests/fixtures/promptfoo, and `python -m tests.support.promptfoo --generated SEED...` compares the two on new ones."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from tests.support import promptfoo_generator
from tests.support.driver import Driver
from tests.support.server import Server, chat_reply, refusal

SUITES = Path(__file__).parents[1] / "fixtures" / "promptfoo"
OFF = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "REDTEAM_REMOTE_GENERATION")
IDLE = [("stream", False), ("store", False), ("text", {"format": {"type": "text"}})]  # which change no reply
SPELLINGS = {"max_completion_tokens": "max_tokens", "system_instruction": "systemInstruction"}
KEYS = ("OPENAI", "ANTHROPIC", "GOOGLE", "AZURE", "MISTRAL", "GROQ", "OPENROUTER", "DEEPSEEK", "TOGETHER", "APP")


def environment(server):
    """As the proxy, our service refuses what is for any other host: a call that was imported with the wrong address,
    and promptfoo's report that its telemetry is off."""
    proxy = {"HTTPS_PROXY": server.url, "HTTP_PROXY": server.url, "NO_PROXY": "127.0.0.1"}
    return {"SERVICE_URL": server.url} | proxy | {f"{name}_API_KEY": f"made-up-{name.lower()}" for name in KEYS}


def respond(request):
    """Models repeat the last message, the judge likes what has GOOD in it, and /app repeats what it is sent."""
    if request.path.startswith("/app"):
        sent = request.body if request.raw.startswith(b"{") else {}
        return {"answer": sent.get("question", request.path), "sent": sent, "links": [{"url": "a"}, {"url": "é"}]}
    if "generateContent" in request.path:
        return {"candidates": [{"content": request.body["contents"][-1] | {"role": "model"}, "finishReason": "STOP"}]}
    if request.path.endswith("/responses"):
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}
        return {"id": "r", "object": "response", "status": "completed", "output": [message]}
    if request.body.get("model", "").startswith("judge"):
        is_good = b"GOOD" in request.raw
        return json.dumps({"reason": "so it is", "pass": is_good, "score": 0.9 if is_good else 0.1})
    if not isinstance(request.body["messages"], list):
        return refusal(400)
    if "tools" in request.body:
        call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": '{"city":"Lima"}'}}
        return chat_reply(None, finish="tool_calls", tool_calls=[call])
    return request.prompt


def _plain(value):
    """Without what is only another spelling of the same request."""
    match value:
        case [{"type": "text", "text": text}] | [{"type": "message", "role": "user", "content": text}]:
            return text
        case list():
            return list(map(_plain, value))
        case dict():
            kept = (pair for pair in value.items() if pair[1] is not None and pair not in IDLE)
            return {SPELLINGS.get(key, key): _plain(item) for key, item in kept}
    return value


def requests_of(server):
    """All but those to the judge in our own words."""
    bodies = (
        (seen, _plain(json.loads(seen.raw or "null"))) for seen in server.seen if b'"model": "judge"' not in seen.raw
    )
    kept = ((seen, body) for seen, body in bodies if not (body and body.get("model") == "judge"))
    found = ([seen.method, seen.path.partition("?key=")[0], seen.headers.get("x-app"), body] for seen, body in kept)
    return sorted(json.dumps(one, sort_keys=True, ensure_ascii=False) for one in found)


def _line(provider, test, is_passed, score):
    """An error counts as not passed, and has no score to compare."""
    stem = re.sub(r"(-\d+)*(\..*)?$", "", test)
    return f"{provider} {stem}: {'pass' if is_passed else 'fail'} {min(max(score or 0, 0), 1):.4f}"


def ours(evals, server):
    """Imports and runs the suite in the current folder. Returns the import's answer, and what is compared."""
    server.respond, server.seen[:] = respond, []
    answer = evals("import promptfoo --name u").data
    results = []
    for command in answer["next"].split(" && "):
        done = evals(command.removeprefix("evals ") + " --no-cache --concurrency 2", status=None)
        assert done.results, done.envelope
        for one in done.results:
            results.append((answer["models"].index(one["model"]), one["case"], one["status"] == "pass", one["score"]))
    return answer, {"verdicts": sorted(_line(*one) for one in results), "requests": requests_of(server)}


def theirs(folder, server):
    server.respond, server.seen[:] = respond, []
    with tempfile.TemporaryDirectory() as home:
        settings = {f"PROMPTFOO_DISABLE_{name}": "1" for name in OFF} | environment(server)
        settings |= {
            "PATH": os.environ["PATH"],
            "HOME": home,
            "PROMPTFOO_CONFIG_DIR": home,
            "PROMPTFOO_PYTHON": sys.executable,
        }
        words = [
            "promptfoo",
            "eval",
            "--no-cache",
            "--no-table",
            "--no-write",
            "--no-progress-bar",
            "-o",
            f"{home}/out.json",
        ]
        done = subprocess.run(
            words,
            cwd=folder,
            env=settings | {"PYTHONDONTWRITEBYTECODE": "1"},
            capture_output=True,
            text=True,
            check=False,
            timeout=150,
        )
        assert Path(home, "out.json").exists(), done.stdout + done.stderr
        found = json.loads(Path(home, "out.json").read_bytes())["results"]
    providers = list(dict.fromkeys(prompt["provider"] for prompt in found["prompts"]))
    lines = (
        _line(
            providers.index(found["prompts"][one["promptIdx"]]["provider"]),
            one["testCase"].get("description", "test"),
            one["success"],
            one["score"],
        )
        for one in found["results"]
    )
    return {"verdicts": sorted(lines), "requests": requests_of(server)}


def _compare_generated(seed, server):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, environment(server) | {"EVALS_WORKSPACE": folder}),
    ):
        os.chdir(folder)
        Path("promptfooconfig.yaml").write_text(
            json.dumps(suite := promptfoo_generator.suite(seed), ensure_ascii=False)
        )
        (_, got), wanted = ours(Driver(Path(folder)), server), theirs(folder, server)
        os.chdir(SUITES)
    tests = {test["description"]: test for test in suite["tests"]}
    for kind in wanted:
        missing, extra = Counter(wanted[kind]) - Counter(got[kind]), Counter(got[kind]) - Counter(wanted[kind])
        print(f"seed {seed}: {missing.total()} of {len(wanted[kind])} {kind} differ, and we have {len(got[kind])}")
        for whose, lines in (("theirs", missing), ("ours", extra)):
            for line in list(lines)[:6]:
                print("   ", whose, line, tests[line.split()[1].rstrip(":")] if kind == "verdicts" else "")


if __name__ == "__main__":
    assert shutil.which("promptfoo"), "Put promptfoo on PATH."
    with Server() as running:
        if sys.argv[1:2] == ["--generated"]:
            for given in sys.argv[2:]:
                _compare_generated(int(given), running)
        else:
            for name in sys.argv[1:] or sorted(path.name for path in SUITES.iterdir()):
                recorded = json.dumps(theirs(SUITES / name, running), indent=1, ensure_ascii=False)
                (SUITES / name / "recorded.json").write_text(recorded + "\n", encoding="utf-8")
